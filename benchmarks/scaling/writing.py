"""Large writes on the real CAP runtime, and the state that months of use leave behind."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.driver.generated import generated_orders
from benchmarks.driver.servers import running, spile, temporary_folder
from benchmarks.gate import read_request
from benchmarks.scaling.scenario import CONSTANT, LINEAR, STREAMED, Meter, Scenario, expect
from spile.settings.schema import Settings
from spile.tools.workspace import Workspace
from tests.support.cap import running_cap
from tests.support.gate import write_policy

_keys = count(10_000)
_COPY_AN_ENTRY = """
create temp table copies as
with recursive n(i) as (select 1 union all select i + 1 from n where i < {})
select entry.* from n, (select * from spile_journal limit 1) entry;
update copies set id = lower(hex(randomblob(8))), time = time - rowid;
insert into spile_journal select * from copies;
"""


def _note() -> dict[str, Any]:
    return {"entitySet": "Notes", "data": {"code": f"note {next(_keys)}", "text": "new"}}


@contextmanager
def full_journal(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.read("invoke_function", name="echo", parameters={"text": "x" * 200 * scale})
        meter.read("invoke_action", CONSTANT, name="sendReminders", repeat=True)
        change = meter.json("create_entity", CONSTANT, **_note())["changeId"]
        meter.pages(CONSTANT, "changes", f"changes/{change}")
        meter.command("undo --preview", CONSTANT, change)
        meter.call("undo_change", CONSTANT, changeId=change)
        order = {"entitySet": "Orders", "key": (key := next(_keys))}
        first, second = ([{"pos": pos, "quantity": each} for pos in range(20 * scale)] for each in (1, 2))
        meter.call("create_entity, with items", entitySet="Orders", data={"ID": key, "items": first})
        meter.call("update_entity, with items", **order, data={"items": second})
        meter.call("delete_entity, with items", **order)
        done = meter.json("apply_changes", changes=[{"op": "create", **_note()} for _ in range(10 * scale)])
        meter.call("undo_change, of a batch", changeId=done["changeId"])

    with running_cap() as cap, temporary_folder() as state:
        policy = write_policy(state, {"rules": [{"effect": "allow"}]})
        server = spile(cap.v4, write_enabled=True, state_dir=str(state), policy_file=str(policy))
        with running(server) as client:
            client.call("create_entity", **_note())
        with closing(sqlite3.connect(state / "state.db")) as database, database:
            database.executescript(_COPY_AN_ENTRY.format(20_000 * scale))
        title = "20 and 200 items, 10 and 100 changes; 20,000 and 200,000 journal entries"
        yield Scenario(title, server, steps)


def _finished(meter: Meter, job: dict[str, Any]) -> dict[str, Any]:
    """Wait for a job that outlasts its call. That call's CPU time then covers only a part of it."""
    while job["state"] == "running":
        job = meter.client.json("bulk_change", changeId=job["changeId"])
    return job


@contextmanager
def mass_changes(scale: int) -> Iterator[Scenario]:
    rows, total = 150 * scale, "select sum(cast(round(netAmount * 100) as integer)) from sales_Orders"

    def steps(meter: Meter) -> None:
        update = {"entitySet": "Orders", "op": "update"}
        raised, before = "SELECT ID, ifnull(netAmount, 0) + 1 netAmount FROM Orders", cap.sql(total)
        approval = meter.ask("bulk_change, from SQL", **update, sql=raised)
        meter.pages(LINEAR, "", f"approvals/{approval}")
        meter.command("approvals list", CONSTANT)
        meter.command("approvals show --all", LINEAR, approval)
        meter.confirm(approval)
        job = _finished(meter, meter.json("complete_approval", approvalId=approval))
        expect(cap.sql(total), [(before[0][0] + 100 * rows,)])
        meter.read("bulk_change, its state", changeId=job["changeId"])
        _finished(meter, meter.json("undo_change, of a job", changeId=job["changeId"]))
        expect(cap.sql(total), before)
        notes = f"SELECT 'note ' || n AS code, 'new' AS text FROM range({rows}) t(n)"
        meter.client.call("export_file", sql=notes, file="notes.csv")
        approval = meter.ask("bulk_change, from a file", entitySet="Notes", op="create", file="notes.csv")
        meter.command("approvals reject", LINEAR, approval)
        meter.command("bulk --preview", LINEAR, "Notes", "--op", "create", "--file", "notes.csv")

    with running_cap(rows, on_disk=True) as cap:
        server = spile(cap.v4, write_enabled=True, files_dir="files")
        yield Scenario("Mass changes of 150 and 1,500 rows", server, steps)


async def _fill_log(state: Path, lines: int) -> None:
    request = read_request()
    async with aclosing(Workspace(Settings(state_dir=state)).gate) as gate:
        for _ in range(lines // 2):
            await gate.run(request)


@contextmanager
def long_log(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.call("query_entity, first", CONSTANT, entitySet="A_SalesOrder")
        meter.command("audit list", CONSTANT)
        meter.command("audit list, no match", STREAMED, "--user", "nobody")
        for command in "audit verify", "audit export", "audit export --csv":
            meter.command(command, STREAMED)

    with generated_orders(25) as url, temporary_folder() as state:
        asyncio.run(_fill_log(state, 50_000 * scale))
        yield Scenario("An audit log of 50,000 and 500,000 lines", spile(url, state_dir=str(state)), steps)
