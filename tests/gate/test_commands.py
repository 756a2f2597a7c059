import asyncio
import csv
import io
import json

import pytest
from click.testing import CliRunner

from spile.cli.main import spile
from spile.core.caller import local_caller
from spile.errors import SpileError
from spile.gate.policy.loader import load_policy, policy_schema
from tests.support.gate import PASSPHRASE, code_of, gate_agent, identity, pending_approval, write_policy
from tests.support.harness import Agent


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A command's exit code and output; a refusal is its code and message."""
    monkeypatch.setenv("SPILE_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr("spile.telemetry.logs.configure", lambda settings: None)
    monkeypatch.chdir(tmp_path)

    def invoke(line, typed):
        try:
            result = CliRunner().invoke(spile, line.split(), input=typed, catch_exceptions=False)
        except SpileError as error:
            return error.code, error.message
        return result.exit_code, result.stdout

    return lambda line, typed="": asyncio.to_thread(invoke, line, typed)


async def test_an_approver_is_added_to_a_running_server_and_signs(tmp_path, fake_system, run):
    async with gate_agent(
        tmp_path, fake_system, {"_note": "für alle", "identity": {"approvers": ["lead"]}}
    ) as agent:
        approval = await pending_approval(agent, "sap_activate", objectName="ZA", source="-old\n+new")
        signing = f"approvals approve {approval.id} --as LEAD --policy policy.json --passphrase-stdin"
        assert (await run(signing, PASSPHRASE))[0] == "approver_not_listed"

        adding = "approver add LEAD --policy policy.json --passphrase-stdin"
        assert "at least 8" in (await run(adding, "short\n"))[1]
        assert (await run(adding, f"{PASSPHRASE}\r\n"))[0] == 0
        assert "--replace" in (await run(adding, "somebody else's\n"))[1]
        text = (tmp_path / "policy.json").read_text(encoding="utf-8")
        assert ("für alle" in text, PASSPHRASE in text) == (True, False)
        assert load_policy(tmp_path / "policy.json").identity.approvers == ["lead"]

        assert (await run(f"approvals approve {approval.id}", "y\n"))[1].endswith("(approver_missing)")
        assert (await run(f"{signing} --for 30", PASSPHRASE))[0] == 2
        code, shown = await run(f"{signing} --for 30min", PASSPHRASE)
        assert (code, "  -old\n  +new\n" in shown) == (0, True)
        await agent.call("complete_approval", approvalId=approval.id)
        assert "ran, granted until" in (await run("approvals list"))[1]
        assert (await run(f"approvals reject {approval.id}"))[0] == 0
        await pending_approval(agent, "sap_activate", objectName="ZA")


@pytest.mark.slow
async def test_a_rejection_names_an_approver_only_by_their_passphrase(tmp_path, fake_system, run):
    async with gate_agent(tmp_path, fake_system, {"identity": identity("LEAD")}) as agent:
        proven, claimed = [
            await pending_approval(agent, "sap_activate", objectName=each) for each in ("ZA", "ZB")
        ]
        rejecting = f"approvals reject {proven.id} --as LEAD --policy policy.json --passphrase-stdin"
        assert (await run(rejecting, "a wrong guess"))[0] == "auth_failed"
        assert (await run(rejecting, PASSPHRASE))[0] == 0
        assert (await run(f"approvals reject {claimed.id} --as LEAD"))[0] == 0
        for approval, name in (proven, "LEAD"), (claimed, f"{local_caller().name} for LEAD"):
            told = await agent.error("complete_approval", approvalId=approval.id)
            assert told["message"] == f"{name} rejected approval {approval.id}."


async def test_a_confirmation_takes_a_yes_on_the_terminal(tmp_path, fake_system, run):
    async with gate_agent(tmp_path, fake_system) as agent:
        approval = await pending_approval(
            agent, "delete", key="\x1b[2J", value="<img src=x onerror=alert(1)>"
        )
        listed, shown = (await run("approvals list"))[1], (await run(f"approvals show {approval.id}"))[1]
        assert approval.id in listed
        assert "<img src=x onerror=alert(1)>" in shown
        assert "Orders(\\x1b[2J)" in listed
        assert json.loads((await run("approvals list --json"))[1])[0]["state"] == "pending"
        for typed in "", "\n", "n\n":
            assert (await run(f"approvals approve {approval.id}", typed))[0] == 1
        assert await code_of(agent.call("complete_approval", approvalId=approval.id)) == "approval_required"
        assert (await run(f"approvals approve {approval.id}", "y\n"))[0] == 0
        assert await code_of(agent.call("complete_approval", approvalId=approval.id)) == "succeeded"
        assert (await run("approvals show nonsense"))[0] == "not_found"


async def test_the_audit_log_is_listed_exported_and_verified(tmp_path, fake_system, run):
    assert (await run("audit verify"))[1].startswith("No lines")
    async with gate_agent(
        tmp_path, fake_system, {"rules": [{"operations": "read", "effect": "allow"}]}
    ) as agent:
        await agent.call("read")
        await code_of(Agent(agent.toolbox, "=cmd|' /C calc'!A0").call("update"))
    log = tmp_path / "state" / "audit.jsonl"

    _, denied = (await run("audit list --decision DENY --since 1h --until 2999-01-01"))[1].splitlines()
    assert "deny: operation_not_allowed" in denied
    assert (await run("audit list --since 31.01.2025"))[0] == 2
    assert (await run("audit export"))[1] == log.read_text()
    rows = list(csv.DictReader(io.StringIO((await run("audit export --format csv --type decision"))[1])))
    assert [(row["user"], row["enforced"]) for row in rows] == [
        ("agent", "true"),
        ("'=cmd|' /C calc'!A0", "true"),
    ]

    assert await run("audit verify") == (0, f"Intact: 4 lines in {log}.\n")
    with log.open("a") as file:
        file.write('{"format":1,"se')
    code, said = await run("audit verify")
    assert (code, "torn" in said) == (0, True)
    log.write_text(log.read_text().replace("deny", "allow"))
    code, said = await run("audit verify")
    assert (code, "line 3 was edited" in said) == (1, True)


async def test_the_audit_log_is_searched_by_key(tmp_path, fake_system, run):
    async with gate_agent(tmp_path, fake_system) as agent:
        for key in "0000001008", "10080", "21008":
            await agent.call("update", key=key)
    _, decision, result = (await run("audit list --search 1008"))[1].splitlines()
    assert ("Orders(0000001008)" in decision, " done " in result) == (True, True)
    exported = [json.loads(each) for each in (await run("audit export -q orders(01008)"))[1].splitlines()]
    assert [each["seq"] for each in exported] == [1, 2]
    by_id = (await run(f"audit export --csv --type result -q {exported[0]['changeId'].upper()}"))[1]
    assert [row["seq"] for row in csv.DictReader(io.StringIO(by_id))] == ["2"]
    assert await run("audit list -q 100") == (0, "No lines match.\n")


async def test_explain_shows_the_decision_and_runs_nothing(tmp_path, fake_system, run, monkeypatch):
    monkeypatch.setattr("spile.tools.toolbox.build_registry", fake_system.build_registry)
    (tmp_path / "spile.toml").write_text('[services.sales]\nurl = "http://127.0.0.1/sales"')
    rules = [{"callers": "scope:sales", "operations": "update", "effect": "approve"}]
    write_policy(tmp_path, {"identity": identity("LEAD"), "rules": rules})
    explaining = 'policy explain update {"key":"1"} --config spile.toml --policy policy.json --write --as ann'
    assert (await run(f"{explaining} --scope sales"))[1].splitlines() == [
        "decision: approve",
        "rule:     approval_required",
        "reason:   The policy's rules[0] says approve for update on Orders.",
        "not by:   ann",
        "touches:  update sales.Orders (status) <- rules[0] approve",
    ]
    assert "rule:     operation_not_allowed" in (await run(explaining))[1]
    assert (await run("policy explain update [1"))[0] == "invalid_argument"
    assert "Give --url" in (await run("policy explain update"))[1]
    assert (fake_system.sent, (tmp_path / "state").exists()) == ([], False)


async def test_the_schema_is_printed(run):
    assert json.loads((await run("policy schema"))[1]) == policy_schema()
