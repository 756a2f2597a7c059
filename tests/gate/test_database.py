import asyncio

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from spile.errors import SetupError
from spile.gate.audit.query import AuditQuery, AuditSearch
from spile.gate.audit.verify import verify_chain
from spile.store import tables
from spile.store.database import Database
from spile.store.state import StateStore
from spile.tools.workspace import Workspace
from tests.support.gate import audit_lines, code_of, gate_agent, gate_of, pending_approval
from tests.support.harness import settings_in
from tests.support.postgres import PASSWORD


async def run_once(settings, work):
    store = Database(settings)
    try:
        return await store.run(work)
    finally:
        await store.aclose()


@pytest.mark.parametrize("by_migrations", [False, True])
async def test_a_new_store_gets_its_tables_even_when_processes_start_together(tmp_path, store, by_migrations):
    def inspect(connection):
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        for name, table in tables.metadata.tables.items():  # Alembic's comparison ignores the order
            assert [each["name"] for each in sql.inspect(connection).get_columns(name)] == table.c.keys()
        return context.get_current_revision(), compare_metadata(context, tables.metadata)

    def back_to_no_revision(connection):
        tables.metadata.drop_all(connection)
        connection.execute(sql.text(f"DELETE FROM {tables.VERSION_TABLE}"))

    if by_migrations:
        await run_once(settings_in(tmp_path, **store), back_to_no_revision)
    found = await asyncio.gather(*(run_once(settings_in(tmp_path, **store), inspect) for _ in range(3)))
    assert found == [(tables.REVISION, [])] * 3


async def test_a_store_from_a_newer_spile_is_left_alone(tmp_path):
    newer = sql.text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '99'")
    await run_once(settings_in(tmp_path), lambda connection: connection.execute(newer))
    with pytest.raises(SetupError, match="format 99, which needs a newer Spile"):
        await run_once(settings_in(tmp_path), lambda connection: None)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@127.0.0.1/db",
        "hunter2",
        "postgresql://me:a@hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/db",
    ],
)
def test_a_bad_database_url_stops_the_start_without_being_repeated(tmp_path, url):
    with pytest.raises(SetupError, match="database_url must be") as raised:
        Workspace(settings_in(tmp_path, database_url=url))
    assert "hunter2" not in raised.value.message


def test_a_short_state_key_stops_the_start(tmp_path):
    with pytest.raises(SetupError, match="state_key needs"):
        Workspace(settings_in(tmp_path, state_key="short"))


async def test_replicas_share_approvals_limits_and_one_chain_and_keep_no_file(
    tmp_path, fake_system, database_url
):
    policy = {"limits": {"callsPerMinute": 42}}
    async with (
        gate_agent(tmp_path / "one", fake_system, policy, database_url=database_url) as one,
        gate_agent(tmp_path / "other", fake_system, policy, database_url=database_url) as other,
    ):
        approval = await pending_approval(one, "delete")
        await gate_of(one).approvals.confirm(approval, "agent")
        await other.call("complete_approval", approvalId=approval.id)
        codes = await asyncio.gather(*(code_of(each.call("read")) for each in (one, other) * 25))
        assert (codes.count("succeeded"), fake_system.sent) == (40, ["delete 1"])
        found = verify_chain(gate_of(other).audit)
        assert (found.problem, found.lines) == ("", 108)
        assert [line.seq for line in AuditSearch(gate_of(one).audit, AuditQuery()).newest(2)] == [108, 107]
    assert list(tmp_path.glob("*/state")) == []


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE spile_audit SET line = replace(line, 'agent', 'other') WHERE seq = 2", "was edited"),
        ("DELETE FROM spile_audit WHERE seq = 2", "removed or reordered"),
        ("DELETE FROM spile_audit WHERE seq > 2", "cut off"),
        ("DELETE FROM spile_values WHERE name = 'audit head'", "head is missing"),
    ],
)
async def test_tampering_in_the_database_is_found(tmp_path, fake_system, database_url, statement, problem):
    async with gate_agent(tmp_path, fake_system, database_url=database_url) as agent:
        await agent.call("read")
        await agent.call("read")
        await run_once(
            agent.toolbox.workspace.settings, lambda connection: connection.execute(sql.text(statement))
        )
        assert problem in verify_chain(gate_of(agent).audit).problem


async def test_a_replica_with_another_key_writes_nothing(tmp_path, fake_system, database_url):
    async with (
        gate_agent(tmp_path, fake_system, database_url=database_url, state_key="a" * 32) as right,
        gate_agent(tmp_path, fake_system, database_url=database_url, state_key="b" * 32) as wrong,
    ):
        await right.call("read")
        assert await code_of(wrong.call("update")) == "backend_error"
        assert (verify_chain(gate_of(right).audit).problem, fake_system.sent) == ("", [])


@pytest.mark.slow
async def test_with_the_database_down_reads_go_on_and_writes_wait_for_its_return(
    tmp_path, fake_system, postgres, database_url, caplog
):
    async with gate_agent(
        tmp_path, fake_system, {"limits": {"callsPerMinute": 99}}, database_url=database_url
    ) as agent:
        await agent.call("update")
        postgres.stop()
        await agent.call("read")
        for tool in "update", "create", "delete":
            assert "store is not available" in (await agent.error(tool))["message"]
        await agent.call("read")
        assert len(fake_system.sent) == 1
        postgres.start()
        await agent.call("update")
        assert len(audit_lines(agent, type="result")) == 7
        assert not verify_chain(gate_of(agent).audit).problem
    assert "writes are refused" in caplog.text
    assert PASSWORD not in caplog.text


async def test_a_write_that_the_database_does_not_outlive_is_still_reported(
    tmp_path, fake_system, postgres, database_url
):
    async with gate_agent(tmp_path, fake_system, database_url=database_url) as agent:
        fake_system.release.clear()
        call = asyncio.create_task(agent.call("update"))
        await fake_system.entered.wait()
        postgres.stop()
        fake_system.release.set()
        assert "The change was made" in (await call)["notes"][0]
        postgres.start()


async def test_bookmarks_that_replicas_store_at_once_share_statements_and_reach_each_other(
    tmp_path, database_url
):
    one, other = stores = [StateStore(settings_in(tmp_path, database_url=database_url)) for _ in range(2)]
    records = {bytes([number]): bytes([number, 0, 255]) * number for number in range(50)}
    for _ in range(3):  # in opposite orders, which must not deadlock
        await asyncio.gather(
            *(one.bookmarks.put(*each) for each in records.items()),
            *(other.bookmarks.put(*each) for each in reversed(records.items())),
        )
    assert {key: await other.bookmarks.get(key) for key in records} == records
    writers = sql.text(f"SELECT count(DISTINCT xmin::text) FROM {tables.bookmarks.name}")
    assert await one.database.run(lambda connection: connection.scalar(writers)) == 1
    await asyncio.gather(one.bookmarks.put(b"key", b"older"), one.bookmarks.put(b"key", b"newer"))
    assert [await other.bookmarks.get(key) for key in (b"key", b"unknown")] == [b"newer", None]
    for store in stores:
        await store.aclose()


async def test_no_bookmark_is_lost_to_a_connection_that_a_restart_has_closed(
    tmp_path, database_url, postgres
):
    store = StateStore(settings_in(tmp_path, database_url=database_url))
    for _ in range(2):
        await store.bookmarks.put(b"key", b"before")
    postgres.stop()
    postgres.start()
    await store.bookmarks.put(b"key", b"after")
    assert await store.bookmarks.get(b"key") == b"after"
    await store.aclose()
