"""A small call's latency while Spile does something large."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.compare.run import Run, behind_proxy, check_orders, service
from benchmarks.driver.approvals import confirmed
from benchmarks.driver.clients import CallFailed, StdioClient, text_of
from benchmarks.driver.generated import TOTALS, generated_orders
from benchmarks.driver.report import table
from benchmarks.driver.servers import SPILE, running, spile, temporary_folder
from benchmarks.driver.usage import percentile
from tests.support.cap import project_folder, running_cap
from tests.support.catalog_gateway import invented_service, running_gateway

PAUSE = 0.01  # between small calls, idle or not
Latencies = Iterator[float]
_ORDERS = """SELECT SalesOrder, SoldToParty, CreationDate, TotalNetAmount, TransactionCurrency
    FROM big.A_SalesOrder"""


def _small_call(client: StdioClient) -> float:
    time.sleep(PAUSE)
    began = time.perf_counter()
    check_orders(SPILE, client.call("query_entity", entitySet="sales.Orders"), 25)
    return (time.perf_counter() - began) * 1000


def _during(client: StdioClient, tool: str, **arguments: Any) -> Latencies:
    number = client.send("tools/call", name=tool, arguments=arguments)
    while number not in client.arrived:
        yield _small_call(client)
    text_of(client.receive(number))


def _scanning(client: StdioClient) -> Latencies:
    yield from _during(client, "aggregate_entity", **TOTALS | {"entitySet": "big.A_SalesOrder"})


def _indexing(client: StdioClient) -> Latencies:
    """Yield latencies while the index is built. The first search starts it, and has notes until it ends."""
    yield from _during(client, "search_model", query="sales order")
    while "notes" in client.json("search_model", query="sales order"):
        yield from (_small_call(client) for _ in range(20))


def _compiling(project: Path, client: StdioClient) -> Latencies:
    """Yield latencies during a compile, which an edit forces whatever was compiled before."""
    entities = "".join(f"entity Thing{number} {{ key ID : Integer; }}\n" for number in range(500))
    (project / "srv/added.cds").write_text(f"service Added {{\n{entities}}}")
    yield from _during(client, "get_service_endpoints")


def _exporting(kind: str, client: StdioClient) -> Latencies:
    yield from _during(client, "export_file", sql=_ORDERS, file=f"orders.{kind}")


def _querying(sql: str, client: StdioClient) -> Latencies:
    yield from _during(client, "query_sql", sql=sql)


def _changing(rows: int, state_dir: Path, client: StdioClient) -> Latencies:
    sql = f"SELECT 'busy ' || n AS code, 'new' AS text FROM range({rows}) t(n)"
    try:
        yield from _during(client, "bulk_change", entitySet="live.Notes", op="create", sql=sql)
    except CallFailed as asked:
        yield from _during(client, "complete_approval", approvalId=asyncio.run(confirmed(state_dir, asked)))


def _compare(url: str, work: Callable[[StdioClient], Latencies], **settings: Any) -> list[float]:
    with running(spile(url, **settings)) as client:
        idle = [_small_call(client) for _ in range(120)][20:]
        busy = list(work(client))
    return [mean(idle), len(busy), mean(busy), median(busy), percentile(busy, 95), max(busy)]


def measure(run: Run) -> None:
    rows, services = run.size(1_000_000), run.size(200)
    loaded, changed = run.size(100_000), run.size(2_000)
    documents: dict[str, bytes | int] = {f"API_{n}_SRV": invented_service(n) for n in range(services)}
    with (
        behind_proxy(run.cap, replays=True) as origin,
        generated_orders(rows) as big,
        running_gateway(documents) as gateway,
        project_folder() as project,
        generated_orders(loaded) as medium,
        running_cap() as live,
        temporary_folder() as folder,
    ):
        url = service(origin, 4)
        found = {
            f"a scan of {rows:,} rows": _compare(
                url, _scanning, services={"big": {"url": big}}, max_scan_rows=rows
            ),
            f"an index of {services} services": _compare(
                url, _indexing, gateways={"s4": {"url": gateway.url}}
            ),
            "a CAP compile": _compare(url, partial(_compiling, project), project=str(project)),
        }
        with_files = {
            f"SQL on {loaded:,} rows": partial(_querying, _ORDERS),
            "their export as a workbook": partial(_exporting, "xlsx"),
            "their export as CSV": partial(_exporting, "csv"),
            "the reading of that workbook": partial(_querying, "FROM file('orders.xlsx')"),
            "the reading of that CSV file": partial(_querying, "FROM file('orders.csv')"),
        }
        for name, work in with_files.items():
            found[name] = _compare(url, work, services={"big": {"url": medium}}, files_dir=str(folder))
        found[f"a mass change of {changed:,} rows"] = _compare(
            url,
            partial(_changing, changed, folder / "state"),
            services={"live": {"url": live.v4, "write": True}},
            write_enabled=True,
            state_dir=str(folder / "state"),
        )
    header = ("During", "Idle, mean ms", "Calls", "Mean ms", "Median", "95th percentile", "Slowest")
    note = "25 orders from another backend that answers at once, so that all waiting is Spile's."
    table("A small call beside large work", header, [(name, *each) for name, each in found.items()], note)
    # By the mean: a call that is held up throughout is a single sample, which a median would hide.
    for name, each in found.items():
        run.targets.at_most(f"A small call during {name}, mean against idle", each[2] / each[0], 3)
