"""A mass change of 5,000 rows over a slow line, beside a peer that makes one call for each row."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.compare.run import Run, Seconds
from benchmarks.driver.approvals import approval_id
from benchmarks.driver.backends import ReverseProxy, served
from benchmarks.driver.clients import CallFailed, compact
from benchmarks.driver.report import table
from benchmarks.driver.servers import PROXY, proxy_for, running, spile, temporary_folder
from benchmarks.driver.tokens import count_tokens
from benchmarks.driver.usage import measure_usage
from benchmarks.suite.attempts import Attempt
from benchmarks.suite.peers import PEER_CLASSES, Write
from tests.support.cap import running_cap
from tests.support.simulated.services import running_services

ROWS = 5_000
_PEER_ROWS = 100  # its calls come one after another, so their time is scaled to all rows
_DELAY_SECONDS = 0.05
_CALL = {
    "entitySet": "Orders",
    "op": "update",
    "sql": "select ID, ifnull(netAmount, 0) + 1 netAmount from Orders",
}
_CENTS = "select ID, cast(round(ifnull(netAmount, 0) * 100) as integer) from sales_Orders order by 1"

Query = Callable[[str], list[tuple[Any, ...]]]


@contextmanager
def _backend(name: str, rows: int) -> Iterator[tuple[str, str, Query]]:
    """Yield a backend's origin, the path of its sales service, and a way to query its rows."""
    if name == "simulator":
        with running_services(rows) as simulator:
            yield simulator.url.removesuffix("/odata/v2"), "/odata/v2/sales", simulator.sql
    else:
        with running_cap(rows, on_disk=True) as cap:
            yield cap.url, f"/odata/{name[-2:].lower()}/sales", cap.sql


def _through_spile(url: str) -> tuple[Attempt, float]:
    """Ask, confirm on the command line, and complete. Returns the calls, and Spile's CPU seconds."""
    server = spile(url, write_enabled=True, files_dir="files")
    with temporary_folder() as folder, running(server, folder) as client:
        client.call("query_entity", entitySet="Orders", top=1)
        made, began = Attempt(client), time.perf_counter()
        with measure_usage(client.process) as usage:
            try:
                raise RuntimeError(f"Spile asked for no confirmation: {client.call('bulk_change', **_CALL)}")
            except CallFailed as asked:
                made.calls, made.seconds = 1, time.perf_counter() - began
                made.texts += ["bulk_change" + compact(_CALL), str(asked)]
                approval = approval_id(asked)
            confirm = [*server.command, "approvals", "approve", approval]
            variables = os.environ | server.variables
            subprocess.run(confirm, cwd=folder, env=variables, input=b"y\n", capture_output=True, check=True)
            answer = made.json("complete_approval", approvalId=approval)
            while answer["state"] == "running":
                answer = made.json("bulk_change", changeId=answer["changeId"])
    return made, usage.cpu


def _through_peer(url: str, keys: list[int], needs_csrf: bool) -> Attempt:
    server = proxy_for({url: {"Orders": ["update"]}})
    if needs_csrf:
        config = server.files["api-config.json"]
        server.files["api-config.json"] = config.replace('"csrfProtected": false', '"csrfProtected": true')
    with running(server) as client:
        PEER_CLASSES[PROXY](client, url).write(Write("PATCH", "Orders", f"({keys[0]})", {"orderNo": "warm"}))
        peer = PEER_CLASSES[PROXY](made := Attempt(client), url)
        for key in keys:
            peer.write(Write("PATCH", "Orders", f"({key})", {"netAmount": "0.07"}))
    return made


def measure(run: Run) -> None:
    count, found = run.size(ROWS), []
    for name in "CAP V4", "CAP V2", "simulator":
        with (
            _backend(name, count) as (origin, path, sql),
            served(ReverseProxy(origin, _DELAY_SECONDS)) as slow,
        ):
            before = sql(_CENTS)
            ours, cpu = _through_spile(slow + path)
            if sql(_CENTS) != [(key, cents + 100) for key, cents in before]:
                raise RuntimeError(f"Spile did not change each row once on {name}: {ours.texts[-1]}")
            keys = [key for key, _ in before[: run.size(_PEER_ROWS)]]
            theirs = _through_peer(slow + path, keys, needs_csrf=name == "simulator")
            if {cents for _, cents in sql(_CENTS)[: theirs.calls]} != {7}:
                raise RuntimeError(f"{PROXY} did not change its rows on {name}: {theirs.texts[-1]}")
        scale, (our_tokens, their_tokens) = count / theirs.calls, count_tokens([ours.texts, theirs.texts])
        found.append((name, "Spile", ours.calls, ours.seconds, our_tokens, cpu))
        found.append((name, PROXY, count, theirs.seconds * scale, round(their_tokens * scale), ""))
        if name.startswith("CAP"):
            run.seconds["bulk", int(name[-1])] = Seconds(ours.seconds, theirs.seconds * scale)
        run.targets.at_most(f"Mass change on {name}, time", ours.seconds / (theirs.seconds * scale), 0.1)
        run.targets.at_most(f"Mass change on {name}, tokens", our_tokens, 1000, "")
    note = (
        f"Each request is delayed by 50 ms. The peer is timed on {run.size(_PEER_ROWS)} rows and scaled. "
        "Its read of the rows, a model's time between calls and the person's confirmation are left out."
    )
    table(
        f"Updates of {count:,} rows",
        ("Backend", "Server", "Calls", "Seconds", "Tokens", "CPU seconds"),
        found,
        note,
    )
