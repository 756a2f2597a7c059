"""The state folder that release 8964004 wrote opens whole. Never edit it: a change needs a migration."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import time_machine

from spile.core.caller import Caller
from spile.server.console import sign_in_link
from spile.util import jsonio
from tests.support.console import console_of
from tests.support.gate import gate_of
from tests.support.harness import agent_for
from tests.upgrade.record import CLASS, CUSTOMER, Installation, installation_in, make_history, read_history

RELEASE = Path(__file__).with_name("8964004")
RECORDED = json.loads((RELEASE / "recorded.json").read_text("utf-8"))
APPROVALS, CHANGES = RECORDED["ids"]["approvals"], RECORDED["ids"]["changes"]
AUDIT_LOG = (RELEASE / "state/audit.jsonl").read_text("utf-8")
WRITTEN = datetime.fromisoformat(json.loads(AUDIT_LOG.splitlines()[-1])["time"])


@pytest.fixture(autouse=True)
def clock():
    """A minute after the folder was written, so that nothing in it has expired, whatever the year."""
    with time_machine.travel(WRITTEN + timedelta(minutes=1)) as traveller:
        yield traveller


@pytest.fixture
def upgraded(tmp_path):
    """This version on a copy of the released state."""
    shutil.copytree(RELEASE, tmp_path / "upgraded")
    with installation_in(tmp_path / "upgraded") as installation:
        yield installation


@pytest.fixture
def with_backends(upgraded, tmp_path):
    """The same, with backends whose data is as the release left it."""
    replay = Installation(tmp_path / "replay", upgraded.abap_url)
    make_history(replay)
    (sample_rows,) = replay.state.glob("sample-*")
    shutil.copy(sample_rows, upgraded.state)
    # An ABAP undo names its system by URL, and the simulator's port differs in each run.
    with closing(sqlite3.connect(upgraded.state / "state.db")) as database, database:
        database.execute(
            "update spile_journal set undo = cast(replace(undo, ?, ?) as blob) where id = ?",
            (RECORDED["abapUrl"], upgraded.abap_url, CHANGES["source"]),
        )
    return upgraded


def states_of(installation):
    listed = json.loads(installation.run("approvals", "list", "--all", "--json"))
    return {
        name: next(each["state"] for each in listed if each["id"] == id_) for name, id_ in APPROVALS.items()
    }


@pytest.mark.parametrize("years", [0, 30])
def test_the_chain_verifies_and_every_line_is_read(upgraded, clock, years):
    clock.shift(timedelta(days=365 * years))
    assert "Intact: 46 lines" in upgraded.run("audit", "verify")
    assert upgraded.export() == AUDIT_LOG
    denied = map(json.loads, upgraded.export("--decision", "deny").splitlines())
    assert [(each["user"], each["tool"], each["rule"]) for each in denied] == [
        ("ann", "query_entity", "redacted_field"),
        ("ann", "sap_read_source", "package_not_allowed"),
    ]


def test_new_lines_continue_the_chain(upgraded):
    upgraded.call("get_entity", **CUSTOMER)
    assert "Intact: 48 lines" in upgraded.run("audit", "verify")
    assert upgraded.export().startswith(AUDIT_LOG)


def test_approvals_and_audit_lines_are_printed_as_the_release_printed_them(upgraded):
    assert read_history(upgraded, APPROVALS) == RECORDED["printed"]


def test_approvals_keep_their_states_until_they_expire(upgraded, clock):
    settled = {"used": "used", "action": "used", "rejected": "rejected"}
    open_ones = {"pending": "pending", "signed": "approved", "confirmed": "approved", "granted": "approved"}
    assert states_of(upgraded) == settled | open_ones
    clock.shift(timedelta(hours=4))
    assert states_of(upgraded) == settled | dict.fromkeys(open_ones, "expired")


async def test_every_approval_opens_in_the_console_and_none_promises_to_run(upgraded):
    async with agent_for(upgraded.folder) as agent, console_of(agent) as console:
        ann = console.stranger()
        listing = await ann.open(
            await sign_in_link(agent.toolbox.workspace.store, console.origin, Caller("ann"))
        )
        pages = {name: await ann.open(f"/approvals/{each}") for name, each in APPROVALS.items()}
    assert all(each in listing.text for each in APPROVALS.values())
    for name in "pending", "signed", "confirmed", "granted":
        assert "so it cannot run" in pages[name].text
        assert pages[name].texts("//*[@class='badge stale']") == ["Cannot run"]
        assert pages[name].texts("//main//button") in (["Reject"], ["Take back"])
    assert listing.texts("//*[@class='badge stale']") == ["Cannot run"] * 4
    assert "no record of how its call ended" in pages["used"].text
    assert "OrderItems(OrderID='0000000009',ItemID='000010')" in pages["used"].text
    assert "Rejected by ann" in pages["rejected"].text


async def test_every_journal_entry_is_read_with_its_stored_values(upgraded):
    with closing(sqlite3.connect(upgraded.state / "state.db")) as database:
        stored = database.execute(
            "select id, time, summary, undo from spile_journal order by time"
        ).fetchall()
    async with agent_for(upgraded.folder) as agent:
        entries = list(reversed(await gate_of(agent).journal.list()))
    assert [(each.caller, each.user, each.tool, each.state) for each in entries] == [
        ("ann", "ann", "update_entity", "done"),
        ("ann", "ann", "update_entity", "undone"),
        ("ann", "ann", "undo_change", "done"),
        ("ann", "ann", "create_entity", "failed"),
        ("ann", "ann", "sap_write_source", "done"),
        ("ann", "ann", "invoke_action", "done"),
        ("ann", "ann", "delete_entity", "done"),
    ]
    for entry, (change_id, time, summary, undo) in zip(entries, stored, strict=True):
        assert (entry.id, entry.time.timestamp()) == (change_id, time)
        assert json.loads(jsonio.encode(entry.changes)) == json.loads(summary)["changes"]
        assert json.loads(jsonio.encode(entry.undo)) == json.loads(undo or "null")
    (city,) = entries[0].changes[0].fields
    assert (city.field, city.old, city.new) == ("City", "Toledo", "Münster")


def test_the_journals_changes_are_undone(with_backends):
    call = with_backends.call

    def undo(name):
        return call("undo_change", changeId=CHANGES[name])

    order = {"entitySet": "Orders", "key": "9", "expand": "Items"}
    assert call("get_entity", **CUSTOMER)["row"]["City"] == "Münster"
    assert call("get_entity", **order)["code"] == "not_found"
    assert "* 6 / 100" in call("sap_read_source", objectName=CLASS)
    for name in "update", "delete", "source":
        assert undo(name)["undone"] == CHANGES[name]
    assert call("get_entity", **CUSTOMER)["row"]["City"] == "Toledo"
    restored = call("get_entity", **order)["row"]
    assert (restored["NetAmount"], [each["ProductID"] for each in restored["Items"]]) == (
        "23.10",
        ["HOSE-05"],
    )
    assert "* 5 / 100" in call("sap_read_source", objectName=CLASS)
    assert "undone already" in undo("undone")["message"]
    assert undo("action")["message"].endswith("cannot be undone. No undo: it is an action.")
    assert "Intact" in with_backends.run("audit", "verify")


async def test_a_released_undo_is_linked_to_its_change(upgraded):
    async with agent_for(upgraded.folder) as agent:
        links = {each.id: each.undoes for each in await gate_of(agent).journal.list() if each.undoes}
    assert links == {CHANGES["undo"]: CHANGES["undone"]}


def test_approvals_that_name_no_system_must_be_asked_for_again(with_backends):
    call = with_backends.call

    def complete(name):
        return call("complete_approval", approvalId=APPROVALS[name])

    assert "already used" in complete("used")["message"]
    assert "Wrong customer" in complete("rejected")["message"]
    for name in "signed", "confirmed", "pending", "granted":
        assert "does not say which system" in complete(name)["message"]
    assert call("sap_activate", objectName=CLASS)["code"] == "approval_required"
    asked_again = call("delete_entity", entitySet="Orders", key="10")["approvalId"]
    assert asked_again not in APPROVALS.values()
    assert "System sample/" in with_backends.run("approvals", "show", asked_again)
    with_backends.sign(asked_again)
    assert call("complete_approval", approvalId=asked_again)["deleted"] is True
    left = call("query_entity", entitySet="Orders", top=11, select="OrderID", format="objects")
    assert [int(each["OrderID"]) for each in left["rows"]] == [1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 13]
    assert "Intact" in with_backends.run("audit", "verify")
