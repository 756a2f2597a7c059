import asyncio
from datetime import timedelta

import pytest

from spile.core.caller import Caller
from spile.gate.approvals import repository
from spile.gate.approvals.proposal_text import proposal_lines
from spile.store.database import Database
from spile.store.tables import approvals, audit
from spile.tools.arguments import input_schema
from spile.util import jsonio
from tests.support.gate import (
    PASSPHRASE,
    AnsweringClient,
    audit_lines,
    code_of,
    gate_agent,
    gate_of,
    identity,
    pending_approval,
    write_policy,
)
from tests.support.harness import Agent

LEAD = Caller("lead", subject="issuer lead")


def approving(**more):
    return {"identity": identity("LEAD", "agent"), "rules": [{"effect": "approve"}], **more}


def complete(agent, approval):
    return code_of(agent.call("complete_approval", approvalId=approval.id))


async def in_store(agent, statement):
    store = Database(agent.toolbox.workspace.settings)
    try:
        return await store.run(
            lambda connection: (result := connection.execute(statement)).returns_rows and result.one()
        )
    finally:
        await store.aclose()


def stored(approval):
    return approvals.select().where(approvals.c.id == approval.id)


def edit(approval, **values):
    return approvals.update().where(approvals.c.id == approval.id).values(values)


async def test_the_person_at_the_client_sees_the_real_change_and_confirms_it(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        agent.client = AnsweringClient(True)
        await agent.call("delete", key="1")
        assert fake_system.sent == ["delete 1"]
        assert (
            'delete Orders(1) in sales\n  status: "open" -> null\nThis cannot be undone.'
            in agent.client.questions[0]
        )
        assert audit_lines(agent, type="decision")[0]["rule"] == "approved"
        agent.client.answer = None
        await pending_approval(agent, "delete", key="1")


@pytest.mark.parametrize("answer", [False, None])
async def test_a_declined_or_unanswered_prompt_does_nothing_and_leaves_the_approval_pending(
    tmp_path, fake_system, answer
):
    async with gate_agent(tmp_path, fake_system) as agent:
        agent.client = AnsweringClient(answer)
        approval = await pending_approval(agent, "delete")
        assert (await pending_approval(agent, "delete")).id == approval.id
        assert await complete(agent, approval) == "approval_required"
        assert fake_system.sent == []
        await gate_of(agent).approvals.confirm(approval, "someone")
        assert await complete(agent, approval) == "succeeded"
        assert fake_system.sent == ["delete 1"]


async def test_a_change_too_long_for_a_prompt_is_not_confirmed_unseen(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        agent.client = AnsweringClient(True)
        await pending_approval(agent, "delete", value="x" * 10_000)
        assert agent.client.questions == []


async def test_an_approval_survives_a_restart_and_runs_once_among_racing_processes(
    tmp_path, fake_system, store
):
    async with gate_agent(tmp_path, fake_system, approving(), **store) as agent:
        agent.client = AnsweringClient(True)
        approval = await pending_approval(agent, "update", value=1.10)
        assert agent.client.questions == []
        await gate_of(agent).approvals.approve(approval, "lead", PASSPHRASE)
    async with (
        gate_agent(tmp_path, fake_system, approving(), **store) as one,
        gate_agent(tmp_path, fake_system, approving(), **store) as other,
    ):
        outcomes = await asyncio.gather(*(complete(each, approval) for each in (one, other) * 3))
        assert sorted(outcomes) == ["conflict"] * 5 + ["succeeded"]
        assert fake_system.sent == ["update 1"]
        assert audit_lines(one, rule="approved")[0]["approver"] == "lead"


async def test_making_the_same_call_again_uses_its_approval(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, approving()) as agent:
        approval = await pending_approval(agent, "update", value="open")
        await gate_of(agent).approvals.approve_signed_in(approval, LEAD)
        await pending_approval(agent, "update", value="another")
        await pending_approval(Agent(agent.toolbox, "someone else"), "update", value="open")
        await agent.call("update", value="open")
        assert (await pending_approval(agent, "update", value="open")).id != approval.id
        assert fake_system.sent == ["update 1"]


async def test_only_a_listed_approver_other_than_the_caller_can_approve(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, approving()) as agent:
        approval, approvals = await pending_approval(agent, "update"), gate_of(agent).approvals
        assert await code_of(approvals.confirm(approval, "lead")) == "approver_missing"
        assert await code_of(approvals.approve(approval, "AGENT", PASSPHRASE)) == "self_approval"
        assert await code_of(approvals.approve(approval, "nobody", PASSPHRASE)) == "approver_not_listed"
        assert await code_of(approvals.approve(approval, "lead", "a wrong passphrase")) == "auth_failed"
        assert await code_of(approvals.approve_signed_in(approval, Caller("lead"))) == "approver_not_listed"
        assert (
            await code_of(approvals.approve_signed_in(approval, Caller("x", subject="x")))
            == "approver_not_listed"
        )
        assert (
            await code_of(approvals.approve_signed_in(approval, Caller("lead", subject="agent")))
            == "self_approval"
        )
        refused = [
            (line["user"], line["rule"]) for line in audit_lines(agent, type="approval", decision="deny")
        ]
        assert refused[1:4] == [
            ("AGENT", "self_approval"),
            ("", "approver_not_listed"),
            ("lead", "auth_failed"),
        ]
        assert await code_of(approvals.get(approval.id, shown="another digest")) == "conflict"
        assert await complete(agent, approval) == "approval_required"
        assert fake_system.sent == []


async def test_an_approval_is_bound_to_its_caller_its_data_and_its_time(tmp_path, fake_system, store, later):
    async with gate_agent(tmp_path, fake_system, approving(), **store) as agent:
        approval = await pending_approval(agent, "update", value="shipped")
        await gate_of(agent).approvals.approve_signed_in(approval, LEAD)
        assert await complete(Agent(agent.toolbox, "someone else"), approval) == "not_found"
        assert await code_of(agent.call("complete_approval", approvalId="\x00' or 1=1")) == "not_found"
        fake_system.rows["1"] = "cancelled"
        assert await complete(agent, approval) == "conflict"
        fake_system.rows["1"] = "open"
        later(timedelta(hours=5))
        assert "has expired" in (await agent.error("complete_approval", approvalId=approval.id))["message"]
        assert fake_system.sent == []


@pytest.mark.parametrize(
    ("edited", "code"),
    [
        ({"rules": [{"effect": "deny"}]}, "operation_not_allowed"),
        ({"writeEnabled": False}, "writes_disabled"),
        ({"identity": {"approvers": ["another"]}}, "approver_not_listed"),
    ],
)
async def test_the_policy_of_the_moment_of_completion_decides(tmp_path, fake_system, edited, code):
    async with gate_agent(tmp_path, fake_system, approving()) as agent:
        approval = await pending_approval(agent, "update")
        await gate_of(agent).approvals.approve_signed_in(approval, LEAD)
        write_policy(tmp_path, approving(**edited))
        assert await complete(agent, approval) == code


async def test_a_confirmation_does_not_do_where_the_policy_now_wants_an_approver(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {}) as agent:
        approval = await gate_of(agent).approvals.confirm(await pending_approval(agent, "delete"), "agent")
        write_policy(tmp_path, approving())
        assert await complete(agent, approval) == "approver_missing"


async def test_a_rejection_reaches_the_agent_and_is_final(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        approval, approvals = await pending_approval(agent, "delete"), gate_of(agent).approvals
        await approvals.reject(approval, "lead", "Not this one.")
        assert "Not this one." in (await agent.error("complete_approval", approvalId=approval.id))["message"]
        assert await code_of(approvals.confirm(approval, "agent")) == "conflict"
        assert await approvals.list() == []
        assert [each.state for each in await approvals.list(only_open=False)] == ["rejected"]


@pytest.mark.parametrize("how", ["passphrase", "sign-in"])
async def test_editing_the_store_forges_no_approval(tmp_path, fake_system, store, how):
    async with gate_agent(tmp_path, fake_system, approving(), **store) as agent:
        approvals = gate_of(agent).approvals
        harmless, harmful = (
            await pending_approval(agent, "update", value="fine"),
            await pending_approval(agent, "update", value="evil"),
        )
        await (
            approvals.approve(harmless, "lead", PASSPHRASE)
            if how == "passphrase"
            else approvals.approve_signed_in(harmless, LEAD)
        )
        signed = await in_store(agent, stored(harmless))

        await in_store(agent, edit(harmful, state="approved"))
        assert await complete(agent, harmful) == "approver_missing"
        await in_store(agent, edit(harmful, decision=signed.decision))
        assert await complete(agent, harmful) == "approver_not_listed"
        await pending_approval(agent, "update", value="evil")
        await in_store(agent, edit(harmful, proposal=signed.proposal))
        assert await complete(agent, harmful) == "conflict"
        await in_store(agent, edit(harmless, proposal=signed.proposal.replace(b"fine", b"evil")))
        assert await complete(agent, harmless) == "approver_not_listed"
        assert fake_system.sent == []

        await in_store(agent, edit(harmless, proposal=signed.proposal))
        assert await complete(agent, harmless) == "succeeded"
        fake_system.rows["1"] = "open"
        await in_store(agent, edit(harmless, state="approved"))
        assert await complete(agent, harmless) == "conflict"


@pytest.mark.parametrize("end", ["used", "rejected"])
async def test_rolling_the_store_back_revives_no_approval_in_any_process(tmp_path, fake_system, store, end):
    policy = approving(auditLog={"rotateBytes": 1000})
    async with gate_agent(tmp_path, fake_system, policy, **store) as agent:
        approvals = gate_of(agent).approvals
        approval = await approvals.approve_signed_in(
            await pending_approval(agent, "update", value="open"), LEAD
        )
        signed = await in_store(agent, stored(approval))
        await (complete(agent, approval) if end == "used" else approvals.reject(approval, "lead"))
    async with gate_agent(tmp_path, fake_system, policy, **store) as other:
        revive = edit(approval, state="approved", decision=signed.decision)
        await in_store(other, revive)
        if store:
            await in_store(other, audit.delete().where(audit.c.line.contains(f'"decision":"{end}"')))
        error = await other.error("complete_approval", approvalId=approval.id)
        assert ("chain is broken" if store else "already used or taken back") in error["message"]
        await in_store(other, revive)
        assert await code_of(other.call("update", value="open")) == "conflict"
        assert len(fake_system.sent) == (end == "used")

        fresh = await gate_of(other).approvals.approve_signed_in(
            await pending_approval(other, "update", value="open"), LEAD
        )
        assert await complete(other, fresh) == "succeeded"


async def test_a_database_that_holds_its_own_key_accepts_no_approval_by_sign_in(
    tmp_path, fake_system, database_url
):
    async with gate_agent(tmp_path, fake_system, approving(), database_url=database_url) as agent:
        approval, approvals = await pending_approval(agent, "update"), gate_of(agent).approvals
        assert await code_of(approvals.approve_signed_in(approval, LEAD)) == "unsupported"
        await approvals.approve(approval, "lead", PASSPHRASE)
        assert await complete(agent, approval) == "succeeded"


async def test_a_grant_covers_the_same_objects_and_caller_for_its_time(tmp_path, fake_system, store, later):
    async with gate_agent(tmp_path, fake_system, {"identity": identity("LEAD")}, **store) as agent:
        approvals = gate_of(agent).approvals
        approval = await pending_approval(agent, "sap_activate", objectName="ZA,ZB", source="first")
        await approvals.approve(approval, "LEAD", PASSPHRASE, grant=timedelta(minutes=30))
        assert await complete(agent, approval) == "succeeded"
        await agent.call("sap_activate", objectName="ZA", source="second")
        await agent.call("sap_activate", objectName="ZA", source="third")
        assert len(audit_lines(agent, rule="granted")) == 2
        await pending_approval(agent, "sap_activate", objectName="ZA,ZC")
        await pending_approval(agent, "sap_release_transport", objectName="ZA")
        await pending_approval(Agent(agent.toolbox, "someone else"), "sap_activate", objectName="ZA")
        later(timedelta(minutes=31))
        await pending_approval(agent, "sap_activate", objectName="ZA")
        later(timedelta())
        granted = await in_store(agent, stored(approval))
        await approvals.reject(await approvals.get(approval.id), "LEAD")
        await pending_approval(agent, "sap_activate", objectName="ZA")
        await in_store(agent, edit(approval, **granted._asdict()))
        await pending_approval(agent, "sap_activate", objectName="ZA")
        assert len(fake_system.sent) == 3


async def test_a_grant_is_for_activation_alone_and_cannot_be_stretched(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {"identity": identity("LEAD")}) as agent:
        approvals = gate_of(agent).approvals
        release = await pending_approval(agent, "sap_release_transport", objectName="ZA")
        activation = await pending_approval(agent, "sap_activate", objectName="ZA")
        for approval, hours in (release, 1), (activation, 9), (activation, 0):
            refused = approvals.approve_signed_in(approval, LEAD, grant=timedelta(hours=hours))
            assert await code_of(refused) == "invalid_argument"
        await approvals.approve_signed_in(activation, LEAD)
        decision = jsonio.decode((await in_store(agent, stored(activation))).decision)
        stretched = jsonio.encode(decision | {"grantedUntil": "2999-01-01T00:00:00Z"})
        await in_store(agent, edit(activation, decision=stretched, granted_until=3e10))
        await pending_approval(agent, "sap_activate", objectName="ZA", source="edited")


async def test_a_read_can_need_approval_on_a_read_only_server(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, approving(), write_enabled=False) as agent:
        approval = await gate_of(agent).approvals.approve_signed_in(
            await pending_approval(agent, "read"), LEAD
        )
        assert await agent.call("complete_approval", approvalId=approval.id) == {"rows": {"1": "open"}}


async def test_one_caller_cannot_flood_the_approvers(tmp_path, fake_system, monkeypatch):
    monkeypatch.setattr(repository, "MAX_PENDING", 2)
    async with gate_agent(tmp_path, fake_system) as agent:
        codes = [await code_of(agent.call("delete", key=key)) for key in "123"]
        assert codes == ["approval_required", "approval_required", "rate_limited"]
        await pending_approval(Agent(agent.toolbox, "someone else"), "delete")


async def test_business_text_cannot_add_lines_or_escapes_to_a_proposal(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        approval = await pending_approval(agent, "delete", key="1\nApproved", value="\x1b[2J\u202e\n")
        lines = proposal_lines(approval, lambda touch: True)
        assert all(line.isprintable() for line in lines)
        assert lines[2] == "delete Orders(1\\nApproved) in sales"


async def test_complete_approval_takes_at_most_300_bytes_of_the_list(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        tool = agent.toolbox.registry.tools["complete_approval"]
        hints = {"readOnlyHint": False, "destructiveHint": True}
        listed = {"name": tool.name, "description": tool.description, "annotations": hints}
        assert len(jsonio.encode({**listed, "inputSchema": input_schema(tool.arguments)})) <= 300
