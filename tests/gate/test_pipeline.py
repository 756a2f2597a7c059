import asyncio
import os
import stat
import subprocess
import sys
import time

import pytest

from spile.core.idempotency import PossibleRepeat
from spile.core.permit import require_write_permit
from spile.core.plan import Answer, Change, Plan, SetTouch
from spile.errors import SpileError
from spile.store import idempotency
from spile.tools.arguments import Argument
from spile.tools.definition import McpResource, Tool
from tests.support.gate import (
    AnsweringClient,
    SameArguments,
    audit_lines,
    code_of,
    gate_agent,
    gate_of,
    write_policy,
)
from tests.support.harness import Agent
from tests.support.shared_data import ROOT


def add_tool(agent, name, work, *, writes, **plan_fields):
    async def plan(call, arguments):
        async def run():
            return Answer(await work(call) or {})

        return Plan(run, **{"writes": writes, **plan_fields})

    agent.toolbox.registry.tools[name] = tool = Tool(name, "", (), plan, writes=writes)
    return tool


async def write_directly(call):
    require_write_permit()


async def write_through_the_gate(call):
    return (await call.toolbox.call("update", {"value": "nested"}, call.caller, call.client)).value


@pytest.fixture
def skip_time(monkeypatch):
    now = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now() + seconds)


async def test_a_preview_is_checked_and_never_run(tmp_path, fake_system):
    policy = {
        "rules": [{"operations": "delete", "effect": "approve"}, {"operations": "update", "effect": "allow"}]
    }
    async with gate_agent(tmp_path, fake_system, policy) as agent:
        fields = [{"field": "status", "old": "open", "new": "paid"}]
        assert await agent.call("update", value="paid", preview=True) == {
            "preview": [{"op": "update", "system": "sales", "target": "Orders(1)", "fields": fields}]
        }
        needs, final = (await agent.call("delete", preview=True))["notes"]
        assert ("needs an approver" in needs, final) == (True, "This cannot be undone.")
        assert await code_of(agent.call("create", preview=True)) == "operation_not_allowed"
        assert (
            fake_system.sent
            == await gate_of(agent).approvals.list()
            == await gate_of(agent).journal.list()
            == []
        )


async def test_no_tool_writes_past_the_gate(tmp_path, fake_system):
    touches = [SetTouch("sales", "Orders", "update")]
    async with gate_agent(tmp_path, fake_system) as agent:
        add_tool(agent, "says_nothing", write_directly, writes=False)
        add_tool(agent, "names_no_system", write_directly, writes=True, changes=[Change("run", "", "tool")])
        add_tool(agent, "reader_calls_a_write", write_through_the_gate, writes=False)

        async def plan_a_write(call, arguments):
            return Plan(None, touches, writes=True)

        async def write_while_planning(call, arguments):
            require_write_permit()

        async def call_a_planner(call):
            await call.toolbox.call("eager", {}, call.caller)

        agent.toolbox.registry.tools["reader_plans_a_write"] = Tool(
            "reader_plans_a_write", "", (), plan_a_write
        )
        agent.toolbox.registry.tools["eager"] = Tool("eager", "", (), write_while_planning, writes=True)
        add_tool(agent, "lends_its_permit", call_a_planner, writes=True, touches=touches)
        for name in (
            "says_nothing",
            "names_no_system",
            "reader_calls_a_write",
            "reader_plans_a_write",
            "lends_its_permit",
        ):
            assert await code_of(agent.call(name)) == "writes_disabled", name
        assert fake_system.sent == []


async def test_each_inner_call_of_an_extension_passes_the_gate(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {}) as agent:
        add_tool(agent, "extension", write_through_the_gate, writes=True)
        answer = await agent.call("extension")
        outer, inner = audit_lines(agent, type="decision")
        assert (inner["parent"], inner["changeId"]) == (outer["call"], answer["changeId"])
        write_policy(tmp_path, {"rules": []})
        assert await code_of(agent.call("extension")) == "operation_not_allowed"
        assert fake_system.sent == ["update 1"]


async def test_resources_and_prompts_are_logged_and_limited_but_are_not_tools(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {"tools": {}, "limits": {"callsPerMinute": 2}}) as agent:
        toolbox, reader = agent.toolbox, agent.toolbox.registry.tools["read"]
        toolbox.registry.resources["a://b"] = McpResource("a://b", "b", "", reader)
        toolbox.registry.prompts["read"] = reader
        await toolbox.read_resource("a://b", agent.caller)
        await toolbox.get_prompt("read", {}, agent.caller)
        assert await code_of(toolbox.read_resource("a://b", agent.caller)) == "rate_limited"
        assert [line["kind"] for line in audit_lines(agent, decision="allow")] == ["resource", "prompt"]


async def test_a_policy_that_breaks_while_serving_refuses_calls_until_it_is_fixed(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {}, write_enabled=False) as agent:
        write_policy(tmp_path, {"rules": [{"effect": "denny"}]})
        assert await code_of(agent.call("read")) == "operation_not_allowed"
        write_policy(tmp_path, {"writeEnabled": True})
        assert await code_of(agent.call("read")) == "succeeded"
        assert await code_of(agent.call("update")) == "writes_disabled"


async def test_the_journal_holds_the_undo_before_anything_is_sent(tmp_path, fake_system, store):
    async with gate_agent(tmp_path, fake_system, **store) as agent:
        journal = gate_of(agent).journal
        fake_system.release.clear()
        call = asyncio.create_task(agent.call("update", value="paid"))
        await fake_system.entered.wait()
        (running,) = await journal.list()
        assert (running.state, running.undo.data) == ("running", {"old": "open"})
        assert audit_lines(agent, type="decision")[0]["changeId"] == running.id
        fake_system.release.set()
        done = await journal.get((await call)["changeId"].upper(), agent.caller)
        assert (done.state, done.undo.data) == ("done", {"old": "open", "new": "paid"})
        assert await code_of(journal.get(done.id, Agent(agent.toolbox, "someone else").caller)) == "not_found"
        assert await journal.list(before=done.time) == []


async def test_the_journal_forgets_after_its_retention(tmp_path, fake_system, skip_time):
    async with gate_agent(tmp_path, fake_system, journal_retention_days=2) as agent:
        change_id = (await agent.call("update", value="a value to forget"))["changeId"]
        skip_time(2 * 86_400 + 1)
        assert await code_of(gate_of(agent).journal.get(change_id, agent.caller)) == "not_found"
    assert not any(b"a value to forget" in path.read_bytes() for path in (tmp_path / "state").iterdir())


async def test_an_identical_call_gets_the_first_outcome_for_a_short_time(
    tmp_path, fake_system, store, skip_time
):
    async with gate_agent(tmp_path, fake_system, **store) as agent:
        first = await agent.call("create", key="2", value="new")
        again = await agent.call("create", value="new", key="2", repeat=False)
        assert (again["changeId"], again["repeated"]) == (first["changeId"], True)
        assert len(fake_system.sent) == 1
        second = await agent.call("create", key="2", value="new", repeat=True)
        await Agent(agent.toolbox, "someone else").call("create", key="2", value="new")
        await gate_of(agent).journal.mark_undone(second["changeId"])
        await agent.call("create", key="2", value="new")
        skip_time(idempotency.WINDOW_SECONDS + 1)
        await agent.call("create", key="2", value="new")
        assert len(fake_system.sent) == 5


async def test_identical_calls_at_the_same_moment_write_once(tmp_path, fake_system, store):
    async with (
        gate_agent(tmp_path, fake_system, **store) as one,
        gate_agent(tmp_path, fake_system, **store) as other,
    ):
        answers = await asyncio.gather(*(each.call("create", key="2") for each in (one, other) * 3))
        assert len({answer["changeId"] for answer in answers}) == len(fake_system.sent) == 1


async def test_a_repeat_is_known_even_if_it_can_no_longer_be_planned_or_would_ask_again(
    tmp_path, fake_system
):
    async with gate_agent(tmp_path, fake_system, {"rules": [{"effect": "confirm"}]}) as agent:
        agent.client = AnsweringClient(True)
        await agent.call("create", key="2")
        assert (await agent.call("create", key="2"))["repeated"]

        async def already_there(call, arguments):
            raise PossibleRepeat(
                SpileError("conflict", "It exists."), SameArguments(call.caller, {"key": "2"})
            )

        agent.toolbox.registry.tools["create"] = Tool(
            "create", "", [Argument("key")], already_there, writes=True
        )
        assert (await agent.call("create", key="2"))["repeated"]
        assert len(agent.client.questions) == len(fake_system.sent) == 1


@pytest.mark.parametrize(
    ("failure", "state", "second", "sent"),
    [
        (SpileError("backend_error", "Refused."), "failed", "succeeded", 2),
        (SpileError("outcome_unknown", "The line broke."), "unknown", "outcome_unknown", 1),
        (RuntimeError("a bug"), "unknown", "outcome_unknown", 1),
    ],
)
async def test_only_a_write_that_surely_failed_is_sent_again(
    tmp_path, fake_system, failure, state, second, sent
):
    async with gate_agent(tmp_path, fake_system) as agent:
        fake_system.failure = failure
        with pytest.raises(SpileError):
            await agent.call("create")
        assert [entry.state for entry in await gate_of(agent).journal.list()] == [state]
        fake_system.failure = None
        assert (await code_of(agent.call("create")), len(fake_system.sent)) == (second, sent)


async def test_a_repeat_of_a_call_that_never_ends_is_not_sent(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, timeout_ms=1) as agent:
        fake_system.release.clear()
        first = asyncio.create_task(agent.call("create"))
        await fake_system.entered.wait()
        assert await code_of(agent.call("create")) == "outcome_unknown"
        fake_system.release.set()
        await first
        assert len(fake_system.sent) == 1


async def test_a_write_that_has_begun_outlives_cancellation_and_shutdown_waits_for_it(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        fake_system.release.clear()
        call = asyncio.create_task(agent.call("update"))
        await fake_system.entered.wait()
        call.cancel()
        await asyncio.wait([call])
        closing = asyncio.create_task(gate_of(agent).aclose())
        await asyncio.sleep(0)
        assert "shutting down" in (await agent.error("create"))["message"]
        assert not closing.done()
        fake_system.release.set()
        await closing
        assert fake_system.sent == ["update 1"]
        assert audit_lines(agent, type="result", tool="update")[0]["success"]


async def test_a_call_cancelled_while_it_waits_for_a_person_writes_nothing(tmp_path, fake_system):
    asking = asyncio.Event()

    class Slow(AnsweringClient):
        async def confirm(self, question, approval_id):
            asking.set()
            await asyncio.Event().wait()

    async with gate_agent(tmp_path, fake_system) as agent:
        agent.client = Slow(True)
        call = asyncio.create_task(agent.call("delete"))
        await asking.wait()
        call.cancel()
        await asyncio.wait([call])
    assert (fake_system.sent, audit_lines(agent, type="result")[0]["code"]) == ([], "cancelled")


async def test_with_two_limits_each_refuses_in_its_own_words(tmp_path, fake_system, store):
    policy = {"limits": {"callsPerMinute": 3, "rowsPerHour": 2}}
    async with gate_agent(tmp_path, fake_system, policy, **store) as agent:
        await agent.call("read")
        await agent.call("read")
        assert "2 rows an hour" in (await agent.error("read"))["message"]
        assert "3 calls a minute" in (await agent.error("read"))["message"]


@pytest.mark.parametrize(
    ("limit", "tool", "seconds"),
    [("callsPerMinute", "read", 61), ("writesPerHour", "update", 3660), ("rowsPerHour", "read", 3660)],
)
async def test_limits_hold_per_caller_until_their_window_has_passed(
    tmp_path, fake_system, store, skip_time, limit, tool, seconds
):
    async with gate_agent(tmp_path, fake_system, {"limits": {limit: 2}}, **store) as agent:
        await agent.call(tool)
        await agent.call(tool)
        error = await agent.error(tool)
        assert error["code"] == "rate_limited"
        assert 0 < error["retryAfterSeconds"] <= seconds
        await Agent(agent.toolbox, "someone else").call(tool)
        skip_time(seconds)
        await agent.call(tool)


async def test_the_write_limit_holds_across_processes_and_under_a_race(tmp_path, fake_system, store):
    policy = {"limits": {"writesPerHour": 3}}
    async with (
        gate_agent(tmp_path, fake_system, policy, **store) as one,
        gate_agent(tmp_path, fake_system, policy, **store) as other,
    ):
        await asyncio.gather(*(code_of(each.call("update")) for each in (one, other) * 5))
        assert len(fake_system.sent) == 3


async def test_an_observer_hears_of_each_call_and_cannot_break_one(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        heard = []
        gate_of(agent).add_observer(lambda call: 1 / 0)
        gate_of(agent).add_observer(heard.append)
        for tool in "read", "update", "delete", "made_up":
            await code_of(agent.call(tool))
        assert [(call.tool, call.decision, call.code, call.rows, call.wrote) for call in heard] == [
            ("read", "allow", "", 1, False),
            ("update", "allow", "", 0, True),
            ("delete", "approval_required", "approval_required", 0, False),
            ("", "deny", "unknown_tool", 0, False),
        ]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
async def test_state_files_are_private(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {"auditLog": {"file": "logs/audit.jsonl"}}) as agent:
        await agent.call("update")
        paths = [tmp_path / "state", *(tmp_path / "state").rglob("*")]
        assert len(paths) > 5
        assert [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_plain_read_loads_no_store(tmp_path):
    script = """
import asyncio, pathlib, sys
from benchmarks.gate import POLICY, Settings, Workspace, read_request, json
policy = pathlib.Path(sys.argv[1], "policy.json")
policy.write_text(json.dumps(POLICY))
asyncio.run(Workspace(Settings(state_dir=sys.argv[1], policy_file=policy)).gate.run(read_request()))
print(sorted({"sqlalchemy", "alembic", "cryptography"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, cwd=ROOT)
    assert (done.stdout, done.stderr) == ("[]\n", "")
    assert len((tmp_path / "audit.jsonl").read_text().splitlines()) == 2
