"""Questions over several services: Spile answers one statement, and a peer's agent fetches the rows."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from statistics import median
from typing import Any

import duckdb

from benchmarks.compare.run import Run, Seconds
from benchmarks.driver.backends import ReverseProxy, requests_through, served
from benchmarks.driver.clients import Client
from benchmarks.driver.generated import CUSTOMERS, TOTALS, generated_orders
from benchmarks.driver.report import table
from benchmarks.driver.servers import (
    PROXY,
    SPILE,
    UNIVERSAL,
    ServerCommand,
    proxy_for,
    running,
    server_command,
    spile,
)
from benchmarks.driver.tokens import count_tokens
from benchmarks.driver.usage import ResourceUsage, cpu_seconds, measure_usage
from benchmarks.suite.attempts import Attempt, initial_context
from benchmarks.suite.peers import PEER_CLASSES, Row
from benchmarks.suite.sql_questions import QUESTIONS, Question, Read
from benchmarks.suite.through_spile import rows_of
from tests.support.tpch import SERVICE_OF, TABLES, Tpch, column_types, differences, running_tpch, service_urls

DELAY = 0.05
ROWS = 100_000
PEERS = (PROXY, UNIVERSAL)  # the fastest, and the one with the shortest answers
_KEYS_PER_REQUEST = 200
_SELECTIVE = """SELECT o_orderkey, o_orderdate, sum(l_extendedprice * (1 - l_discount)) AS net
    FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE o_custkey = {} GROUP BY ALL ORDER BY 1"""
# The median keeps the service from doing the totals.
_LOAD = """SELECT SoldToParty, TransactionCurrency, sum(TotalNetAmount), median(TotalNetAmount),
    count(*) AS count FROM A_SalesOrder GROUP BY ALL"""


def _command(name: str, origin: str) -> ServerCommand:
    urls = service_urls(origin)
    if name == SPILE:
        return spile(services={service: {"url": url} for service, url in urls.items()})
    if name == PROXY:
        return proxy_for(
            {urls[service]: {each: ["list"] for each in sets} for service, sets in TABLES.items()}
        )
    return server_command(name, urls["sales"])


def _conditions(read: Read, fetched: duckdb.DuckDBPyConnection) -> Iterator[str]:
    """Yield the filter of each list that a read takes."""
    if not read.keys:
        yield read.filter
        return
    field, keys = read.select.partition(",")[0], sorted({*fetched.execute(read.keys).fetchall()})
    for start in range(0, len(keys), _KEYS_PER_REQUEST):
        wanted = " or ".join(f"{field} eq {key}" for (key,) in keys[start : start + _KEYS_PER_REQUEST])
        yield f"{read.filter} and ({wanted})" if read.filter else wanted


def _fetch(name: str, client: Client, origin: str, read: Read, condition: str) -> list[Row]:
    url = service_urls(origin)[SERVICE_OF[read.entity_set]]
    peer = PEER_CLASSES[name](client, url.replace("/v4/", "/v2/") if name == UNIVERSAL else url)
    if peer.v2:
        condition = re.sub(r"\d{4}-\d\d-\d\d", r"datetime'\g<0>T00:00:00'", condition)
    elif read.summed:
        groups, _, field = read.select.rpartition(",")
        apply = f"filter({condition})/groupby(({groups}),aggregate({field} with sum as total))"
        return [
            row | {field: row["total"]} for row in peer.read_all(read.entity_set, apply=apply, orderby=groups)
        ]
    return peer.read_all(read.entity_set, select=read.select, **{"filter": condition} if condition else {})


def _plain(value: Any) -> Any:
    found = re.fullmatch(r"/Date\((\d+)\)/", str(value))
    return datetime.fromtimestamp(int(found[1]) / 1000, UTC).date().isoformat() if found else value


def _through_peer(name: str, client: Client, origin: str, question: Question) -> list[Any]:
    """Fetch the rows, and join them as a script would: at no cost in time or tokens."""
    with duckdb.connect() as fetched:
        for read in question.reads:
            # A field that was only filtered on is not fetched. Any value that passes the filter will do.
            fixed = dict(re.findall(r"(\w+) (?:eq|ge) '?([\w-]+)", read.filter))
            rows = [
                fixed | {field: _plain(row[field]) for field in read.select.split(",")}
                for condition in _conditions(read, fetched)
                for row in _fetch(name, client, origin, read, condition)
            ]
            fetched.execute(
                f"CREATE TABLE {read.entity_set} AS SELECT unnest(from_json(?, ?), recursive := true)",
                [json.dumps(rows), json.dumps([column_types(read.entity_set)])],
            )
        return [
            [None if each is None else str(each) for each in row]
            for row in fetched.execute(question.sql).fetchall()
        ]


def _through_spile(client: Client, question: Question) -> list[Any]:
    answer = client.json("query_sql", sql=" ".join(question.sql.split()), top=200)
    return [list(row.values()) for row in rows_of(answer)]


def _ask_all(name: str, tpch: Tpch, origin: str) -> list[tuple[int, int, float]]:
    """Return the calls, tokens and milliseconds of each question, and last those of the tool list."""
    attempts = []
    with running(_command(name, origin)) as client:
        for title in (next(iter(QUESTIONS)), *QUESTIONS):  # once more, to warm up
            question, made = QUESTIONS[title], Attempt(client)
            rows = (
                _through_spile(made, question)
                if name == SPILE
                else _through_peer(name, made, origin, question)
            )
            if wrong := differences(rows, tpch.database.execute(question.sql).fetchall()):
                raise RuntimeError(f"{title}: the answer through {name} is wrong: {wrong[:3]}")
            attempts.append(made)
        attempts = [*attempts[1:], Attempt(client, initial_context(client))]
    tokens = count_tokens([each.texts for each in attempts])
    return [(each.calls, used, each.seconds * 1000) for each, used in zip(attempts, tokens, strict=True)]


def _questions(run: Run, tpch: Tpch) -> None:
    with served(ReverseProxy(tpch.url, DELAY)) as origin:
        found = {name: _ask_all(name, tpch, origin) for name in (SPILE, *PEERS)}
    for figures in found.values():
        figures.append(tuple(map(sum, zip(*figures, strict=True))))
    rows = [
        (title, *("{}; {:,}; {:,.0f}".format(*each) for each in cells))
        for title, *cells in zip([*QUESTIONS, "Tool list", "All"], *found.values(), strict=True)
    ]
    note = (
        "Calls; tokens; ms with 50 ms of delay, on TPC-H's tables in two V2 services and one V4 service. "
        "A peer selects, filters, sends key lists and uses `$apply` on V4; joining its rows costs nothing. "
        "The questions are asked in this order on one server, each once, after the first has warmed it up."
    )
    table("Questions over several services", ("Question", *found), rows, note)
    for what, column, limit in ("tokens", 1, 1 / 20), ("time", 2, 1 / 3):
        best = min(found[peer][-1][column] for peer in PEERS)
        run.targets.at_most(
            f"SQL questions, {what}, against the best peer", found[SPILE][-1][column] / best, limit
        )
    ours, *theirs = (figures[-1][2] / 1000 for figures in found.values())
    run.seconds["sql", 4] = run.seconds["sql", 2] = Seconds(ours, min(theirs))


def _selective(run: Run, tpch: Tpch) -> None:
    """Each statement has another literal, so that none is answered from a cache."""
    statements = [_SELECTIVE.format(1 + 3 * number) for number in range(max(run.size(100), 20))]
    with served(ReverseProxy(tpch.url)) as origin, running(_command(SPILE, origin)) as client:
        client.call("query_sql", sql=_SELECTIVE.format(2))
        before, sent = cpu_seconds(client.process), requests_through(origin)
        for statement in statements:
            client.call("query_sql", sql=statement)
        cost = (cpu_seconds(client.process) - before) * 1000 / len(statements)
        requests = (requests_through(origin) - sent) / len(statements)
    table("A warm, selective join", ("CPU ms, with its requests", "Requests"), [(cost, requests)])
    run.targets.at_most("CPU of a warm, selective statement, with its requests", cost, 25, " ms")


def _load(run: Run) -> None:
    total = run.size(ROWS)
    calls = {"aggregate_entity": TOTALS, "query_sql": {"sql": _LOAD}}
    usages: dict[str, list[ResourceUsage]] = {tool: [] for tool in calls}
    with generated_orders(total) as url, ExitStack() as stack:
        clients = {tool: stack.enter_context(running(spile(url))) for tool in calls}
        for tool in [*calls] * 4:
            with measure_usage(clients[tool].process) as usage:
                rows = rows_of(clients[tool].json(tool, **calls[tool], top=CUSTOMERS))
            if sum(row["count"] for row in rows) != total:
                raise RuntimeError(f"{tool} did not count {total} rows: {rows}")
            usages[tool].append(usage)
    found = {
        tool: (
            median(it.wall for it in each[1:]),
            median(it.cpu for it in each[1:]),
            max(it.peak for it in each),
        )
        for tool, each in usages.items()
    }
    note = "Medians of three calls after a first, on generated rows of S/4HANA's sales order API."
    table(
        f"Loading {total:,} rows",
        ("Tool", "Seconds", "CPU seconds", "Peak MB"),
        [(tool, *each) for tool, each in found.items()],
        note,
    )
    run.targets.at_most(
        "Time to load the rows, against a scan", found["query_sql"][0] / found["aggregate_entity"][0], 1.25
    )
    run.targets.at_most("Memory while loading them", found["query_sql"][2], 300, " MB")


def measure(run: Run) -> None:
    with running_tpch() as tpch:
        _questions(run, tpch)
        _selective(run, tpch)
    _load(run)
