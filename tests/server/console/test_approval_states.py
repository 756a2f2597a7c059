"""What the console, the command line and the agent say of an approval is what really happened."""

import asyncio
import json
from dataclasses import replace

import pytest

from spile.core.caller import local_caller
from tests.server.console.conftest import RULES
from tests.support.abap import PRICING
from tests.support.command import run
from tests.support.console import acting_as, console_of, signed_in
from tests.support.demo import running_demo
from tests.support.gate import PASSPHRASE, audit_lines, gate_of, identity, pending_approval, write_policy
from tests.support.harness import agent_for

BADGE, STATUS = "//article/header/*[contains(@class, 'badge')]", "//*[@role='status']"
RAISE_LIMITS = "select CustomerID, CreditLimit + 1 as CreditLimit from Customers limit 2"


@pytest.fixture
def set_limit(demo, customer):
    return lambda limit: demo.put("Customers", customer() | {"CreditLimit": limit})


async def card_of(visitor, approval):
    return await visitor.open(f"/approvals/{approval.id}")


@pytest.mark.parametrize("has_read", [False, True])
async def test_a_stale_card_shows_the_present_value_and_cannot_be_approved(
    console, customer, change, set_limit, has_read
):
    agent, unit = console.agent, customer()["Currency"]
    set_limit("90000.00")
    if has_read:
        await agent.call("get_entity", entitySet="Customers", key=customer()["CustomerID"])
    approval = await pending_approval(agent, "update_entity", **change(CreditLimit=999000))
    lead = await console.user("LEAD")
    fresh = await card_of(lead, approval)
    set_limit("30000.00")

    refused = await fresh.press("Approve")
    assert (refused.status, "Approved by" in refused.text) == (409, False)
    for page in refused, await card_of(lead, approval):
        assert page.texts(BADGE) == ["Stale"]
        assert page.texts("//td[@class='old']") == [f"90,000.00 {unit} Now 30,000.00 {unit}"]
        assert page.texts("//main//button") == ["Reject"]
    assert "Stale" in (await lead.open(q=approval.id)).text
    told = await agent.error("complete_approval", approvalId=approval.id)
    assert (told["code"], "is stale" in told["message"]) == ("conflict", True)
    # Looking at the card is no read of the agent's.
    if has_read:
        assert (await agent.error("update_entity", **change(CreditLimit=1)))["code"] == "conflict"
    assert customer()["CreditLimit"] == "30000.00"


async def test_after_a_conflict_nothing_says_that_it_runs(console, change, set_limit):
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=999000))
    lead = await console.user("LEAD")
    assert "It runs when the agent" in (await (await card_of(lead, approval)).press("Approve")).text
    set_limit("30000.00")
    assert (await console.agent.error("complete_approval", approvalId=approval.id))["code"] == "conflict"
    assert (await lead.open()).texts("//td//*[contains(@class, 'badge')]") == ["Stale"]
    page = await card_of(lead, approval)
    assert (page.texts(BADGE), "It runs" in page.text, "30,000.00" in page.text) == (["Stale"], False, True)


async def test_an_approval_is_fresh_again_when_the_data_is(console, customer, change, set_limit):
    before = customer()["CreditLimit"]
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=5))
    lead = await console.user("LEAD")
    set_limit("1.00")
    assert (await card_of(lead, approval)).texts(BADGE) == ["Stale"]
    set_limit(before)
    await (await card_of(lead, approval)).press("Approve")
    await console.agent.call("complete_approval", approvalId=approval.id)
    assert (await card_of(lead, approval)).texts(BADGE) == ["Ran"]


async def test_a_present_value_that_the_caller_may_not_read_is_not_shown(console, demo, customer, change):
    blind = acting_as(console.agent, signed_in("blind"))
    approval = await pending_approval(blind, "update_entity", **change(City="Bonn"))
    demo.put("Customers", customer() | {"City": "Secretville"})
    visitor = await console.user("blind")
    page = await card_of(visitor, approval)
    assert (page.texts(BADGE), "Secretville" in page.response.text) == (["Stale"], False)
    assert "Secretville" not in str(await blind.error("complete_approval", approvalId=approval.id))


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize(
    ("asked", "now", "shown"), [(None, "Disputed", "empty Now Disputed"), ("Old", "", "Old Now empty")]
)
async def test_a_stale_delete_shows_a_field_that_was_filled_or_emptied(
    tmp_path, demo, has_read, asked, now, shown
):
    order = demo.rows("Orders")[0]
    demo.put("Orders", order | {"Note": asked})
    row = {"entitySet": "Orders", "key": order["OrderID"]}
    async with agent_for(tmp_path, demo.sales_url, write_enabled=True) as agent, console_of(agent) as console:
        if has_read:
            await agent.call("get_entity", **row)
        approval = await pending_approval(agent, "delete_entity", **row)
        demo.put("Orders", order | {"Note": now})
        page = await card_of(await console.operator(), approval)
    assert page.texts(BADGE) == ["Stale"]
    assert page.texts("//tr[.//*[@class='present']]/*") == ["Note", shown, "removed"]


@pytest.mark.parametrize(("name", "sees_it"), [("ann", True), ("blind", False)])
async def test_a_field_filled_since_a_delete_is_shown_only_to_who_may_read_it(tmp_path, demo, name, sees_it):
    order = demo.rows("Orders")[0]
    demo.put("Orders", order | {"Note": None})
    rules = [
        {"operations": "read", "fields": "Note", "callers": "blind", "effect": "deny"},
        {"operations": "delete", "effect": "confirm"},
        {"effect": "allow"},
    ]
    settings = {"write_enabled": True, "policy_file": write_policy(tmp_path, {"rules": rules})}
    async with agent_for(tmp_path, demo.sales_url, **settings) as agent, console_of(agent) as console:
        caller = acting_as(agent, signed_in(name))
        approval = await pending_approval(caller, "delete_entity", entitySet="Orders", key=order["OrderID"])
        demo.put("Orders", order | {"Note": "Disputed"})
        visitor = await console.user(name)
        page, found = await card_of(visitor, approval), await visitor.open(q="disputed")
    assert (page.texts(BADGE), "Disputed" in page.response.text) == (["Stale"], sees_it)
    assert sees_it or approval.id not in found.text


async def test_a_stale_card_gives_a_person_no_advice_meant_for_the_agent(tmp_path, demo):
    item = demo.rows("OrderItems")[0]
    row = {"entitySet": "Orders", "key": item["OrderID"]}
    async with agent_for(tmp_path, demo.sales_url, write_enabled=True) as agent, console_of(agent) as console:
        await agent.call("get_entity", **row, expand="Items")
        approval = await pending_approval(agent, "delete_entity", **row)
        demo.put("OrderItems", item | {"ItemID": "000990"})
        page = await card_of(await console.operator(), approval)
    assert page.texts(STATUS)[0].endswith("would be lost. Nothing was done. The call must be made anew.")


async def test_edited_source_makes_an_activation_stale(sap, developer):
    async with console_of(developer) as console:
        sap.edit("* 5 /", "* 7 /")
        approval = await pending_approval(developer, "sap_activate", objectName=PRICING)
        operator = await console.operator()
        assert (await card_of(operator, approval)).texts(BADGE) == ["Needs an approver"]
        sap.edit("* 7 /", "* 70 /")
        assert (await card_of(operator, approval)).texts(BADGE) == ["Stale"]


@pytest.mark.parametrize("difference", ["redaction", "system", "down"])
async def test_a_card_that_cannot_be_checked_says_so_and_is_not_stale(tmp_path, difference):
    settings = {"write_enabled": True, "max_retries": 0}
    with running_demo(orders=2) as other:
        with running_demo(orders=2) as demo:
            async with agent_for(tmp_path, demo.sales_url, **settings) as agent, console_of(agent):
                approval = await pending_approval(agent, "delete_entity", entitySet="Orders", key="1")
        url = other.sales_url if difference == "system" else demo.sales_url
        settings["redact_fields"] = ["Status"] if difference == "redaction" else []
        async with agent_for(tmp_path, url, **settings) as agent, console_of(agent) as console:
            page = await card_of(await console.operator(), approval)
        assert not other.requests
    cause = "gave no answer" if difference == "down" else "are not the server's"
    assert (page.texts(BADGE), cause in page.text) == (["Needs your confirmation"], True)


@pytest.mark.slow
async def test_a_rejection_is_by_the_approver_whose_passphrase_was_typed(console, change):
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=1))
    page = await card_of(await console.operator(), approval)
    for name, passphrase in (
        ("LEAD", ""),
        ("LEAD", "a wrong guess"),
        ("", PASSPHRASE),
        ("mallory", PASSPHRASE),
    ):
        assert (await page.press("Reject", name=name, passphrase=passphrase)).status == 403
    rejected = await page.press("Reject", name="LEAD", passphrase=PASSPHRASE, reason="Too\r\nlow")
    assert "Rejected by LEAD" in rejected.text
    assert [line["user"] for line in audit_lines(console.agent, decision="rejected")] == ["LEAD"]
    told = await console.agent.error("complete_approval", approvalId=approval.id)
    assert told["message"] == f"LEAD rejected approval {approval.id}. Too low"


async def test_with_no_name_typed_the_caller_withdraws_the_call(console, change):
    ann = acting_as(console.agent, signed_in("ann"))
    approval = await pending_approval(ann, "update_entity", **change(CreditLimit=1))
    page = await card_of(await console.user("ann"), approval)
    assert "Rejected by ann" in (await page.press("Reject")).text


@pytest.mark.parametrize("how", ["completed", "by the grant", "not at all"])
async def test_taking_a_grant_back_leaves_what_ran_and_who_approved_it(sap, developer, how):
    async with console_of(developer) as console:
        sap.edit("* 5 /", "* 7 /")
        approval = await pending_approval(developer, "sap_activate", objectName=PRICING)
        lead = await console.user("LEAD")
        granted = await (await card_of(lead, approval)).press("Approve", grant="30 minutes")
        if how == "completed":
            await developer.call("complete_approval", approvalId=approval.id)
        elif how == "by the grant":
            sap.edit("* 7 /", "* 8 /")
            await developer.call("sap_activate", objectName=PRICING)
        page = await granted.press("Take back")
        ran = how != "not at all"
        assert page.texts(BADGE) == ["Ran, grant ended" if ran else "Taken back"]
        assert ("Approved by LEAD" in page.text, "Rejected" in page.text) == (True, False)
        assert audit_lines(developer, type="approval")[-1]["decision"] == ("revoked" if ran else "rejected")
        sap.edit("/ 100", "/ 10")
        await pending_approval(developer, "sap_activate", objectName=PRICING)


async def test_a_delete_that_sap_refuses_has_failed_with_its_reason_and_its_change(demo, tmp_path):
    reason = "A customer who has orders cannot be deleted"
    async with agent_for(tmp_path, demo.sales_url, write_enabled=True) as agent, console_of(agent) as console:
        key = demo.rows("Orders")[0]["CustomerID"]
        approval = await pending_approval(agent, "delete_entity", entitySet="Customers", key=key)
        operator = await console.operator()
        await (await card_of(operator, approval)).press("Confirm")
        await agent.error("complete_approval", approvalId=approval.id)
        page = await card_of(operator, approval)
        assert (page.texts(BADGE), reason in page.texts(STATUS)[0]) == (["Failed"], True)
        assert (await operator.open()).texts("//td//*[contains(@class, 'badge')]") == ["Failed"]
        (entry,) = await gate_of(agent).journal.list()
        assert entry.id in (await page.follow("Open the change")).text
        again = await agent.error("complete_approval", approvalId=approval.id)
        assert (reason in again["message"], again["changeId"]) == (True, entry.id)


@pytest.mark.parametrize(
    ("button", "typed"),
    [
        ("Approve", {}),
        ("Reject", {}),
        pytest.param("Approve", {"name": "lead", "passphrase": PASSPHRASE}, marks=pytest.mark.slow),
    ],
)
async def test_a_double_click_decides_once_and_shows_no_error(console, change, button, typed):
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=1))
    page = await card_of(await (console.operator() if typed else console.user("LEAD")), approval)
    others = await card_of(await console.user("SECOND"), approval)
    for each in await asyncio.gather(*(page.press(button, **typed) for _ in range(2))):
        assert (each.status, each.all("//*[@role='alert']")) == (200, [])
    assert len(audit_lines(console.agent, type="approval")) == 1
    assert (await others.press(button)).status == 409


@pytest.mark.slow
async def test_a_wrong_passphrase_keeps_the_form_and_none_is_ever_repeated(sap, developer, caplog):
    async with console_of(developer) as console:
        sap.edit("* 5 /", "* 7 /")
        approval = await pending_approval(developer, "sap_activate", objectName=PRICING)
        page = await card_of(await console.operator(), approval)
        typed = {"name": "LEAD", "grant": "2 hours", "reason": "Fine"}
        refused = await page.press("Approve", passphrase="a wrong guess", **typed)
        assert refused.form("Approve")[1].items() >= typed.items()
        for button in "Approve", "Reject":
            swapped = await page.press(button, name=PASSPHRASE, passphrase="LEAD")
            assert (swapped.status, PASSPHRASE in swapped.response.text) == (403, False)
        assert PASSPHRASE not in json.dumps(audit_lines(developer)) + caplog.text


@pytest.mark.slow
async def test_the_command_line_tells_the_same(demo):
    def spile(*arguments, **options):
        return run(*arguments, "--url", demo.sales_url, "--write", **options)

    order = demo.rows("Orders")[0]
    call = json.dumps({"entitySet": "Orders", "key": order["OrderID"]})
    spile("call", "delete_entity", call)
    (listed,) = json.loads(spile("approvals", "list", "--json").stdout)
    demo.put("Orders", order | {"NetAmount": "12345.00"})
    refused = spile("approvals", "approve", listed["id"], input="y\n")
    assert (refused.returncode != 0, "is stale" in refused.stderr) == (True, True)
    assert f"it is now 12,345.00 {order['Currency']}" in refused.stdout
    assert "Holds: ProductID" in refused.stdout
    assert " stale " in spile("approvals", "list").stdout


def rewrite_policy(tmp_path, *first_rules, approvers=("LEAD", "SECOND"), **more):
    write_policy(tmp_path, {"identity": identity(*approvers), "rules": [*first_rules, *RULES], **more})


@pytest.mark.parametrize("tool", ["update_entity", "bulk_change"])
@pytest.mark.parametrize(
    ("rules", "more", "said"),
    [
        ([{"entitySet": "Customers", "effect": "deny"}], {}, "no longer allowed. The policy denies"),
        ([], {"writeEnabled": False}, "no longer allowed"),
        ([], {"approvers": ["SECOND"]}, "does not let LEAD approve"),
    ],
)
async def test_an_approval_that_the_policy_has_overtaken_does_not_say_that_it_runs(
    console, demo, change, tmp_path, tool, rules, more, said
):
    statement = {"entitySet": "Customers", "op": "update", "sql": RAISE_LIMITS}
    arguments = change(CreditLimit=1) if tool == "update_entity" else statement
    approval = await pending_approval(console.agent, tool, **arguments)
    await gate_of(console.agent).approvals.approve_signed_in(approval, signed_in("LEAD"))
    operator = await console.operator()
    rewrite_policy(tmp_path, *rules, **more)
    demo.requests.clear()
    page = await card_of(operator, approval)
    assert (page.texts(BADGE), said in page.text, "It runs" in page.text) == (["Stale"], True, False)
    assert "approvers" in more or not demo.requests
    rewrite_policy(tmp_path)
    assert (await card_of(operator, approval)).texts(BADGE) == ["Approved"]
    await console.agent.call("complete_approval", approvalId=approval.id)


async def test_a_confirmation_is_stale_once_the_policy_wants_an_approver(console, change, tmp_path):
    approval = await pending_approval(console.agent, "update_entity", **change(City="Bonn"))
    page = await card_of(await console.operator(), approval)
    rewrite_policy(tmp_path, {"operations": "update", "effect": "approve"})
    refused = await page.press("Confirm")
    assert (refused.status, "wants an approver for it" in refused.text) == (409, True)


async def test_a_card_is_checked_with_the_scopes_of_its_caller(console, change, tmp_path):
    by_scope = {"callers": "scope:sales", "operations": "update", "effect": "approve"}
    rewrite_policy(tmp_path, by_scope, {"operations": "update", "effect": "deny"})
    ann = acting_as(console.agent, replace(signed_in("ann"), scopes=frozenset({"sales"})))
    approval = await pending_approval(ann, "update_entity", **change(Name="New"))
    assert (await card_of(await console.user("LEAD"), approval)).texts(BADGE) == ["Needs an approver"]


async def test_a_rule_that_denies_an_approver_a_field_holds_on_the_card(console, change, set_limit, tmp_path):
    rewrite_policy(tmp_path, {"callers": "LEAD", "fields": "CreditLimit", "effect": "deny"})
    set_limit("777.00")
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=5))
    set_limit("888.00")
    for name, sees in ("LEAD", False), ("SECOND", True):
        visitor = await console.user(name)
        text = (await card_of(visitor, approval)).text
        assert ("777.00" in text, "888.00" in text, "5.00" in text) == (sees, sees, True)
        assert (approval.id in (await visitor.open(q="777.00")).text) == sees


async def test_no_one_is_told_the_index_of_a_rule(console, change):
    agent, operator = console.agent, await console.operator()
    told = await agent.error("update_entity", **change(CreditLimit=5))
    await (await (await console.user("LEAD")).open()).press("Approve")
    done = await agent.call("complete_approval", approvalId=told["approvalId"])
    await agent.error("query_entity", entitySet="Products")
    pages = [await operator.open(each) for each in (f"/changes/{done['changeId']}/undo", "/audit")]
    for text in told["message"], *(each.text for each in pages):
        assert ("wants an approver for changing CreditLimit" in text, "rules[" in text) == (True, False)
    assert "The policy denies read on Products" in pages[1].text


async def test_an_approval_says_that_its_change_was_undone(console, change):
    approval = await pending_approval(console.agent, "update_entity", **change(City="Bonn"))
    operator = await console.operator()
    await (await card_of(operator, approval)).press("Confirm")
    await console.agent.call("complete_approval", approvalId=approval.id)
    await (await (await operator.open("/changes")).follow("Undo…")).press("Undo this change")
    assert "It ran. This change has been undone." in (await card_of(operator, approval)).text


@pytest.mark.parametrize(("new", "ratio"), [(5, "-99.9%"), (0, "-100%"), (398_001, "up under 0.1%")])
async def test_a_ratio_is_not_rounded_to_all_or_nothing(console, change, set_limit, new, ratio):
    set_limit("398000.00")
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=new))
    assert (await card_of(await console.operator(), approval)).texts("//*[@class='ratio']") == [ratio]


async def test_an_approval_that_only_repeated_a_change_does_not_say_that_it_ran(console, tmp_path):
    rewrite_policy(tmp_path, {"operations": "create", "effect": "confirm"})
    agent, operator = console.agent, await console.operator()
    call = {"entitySet": "Customers", "data": {"Name": "Twice", "Country": "DE"}}
    both = [
        await pending_approval(agent, "create_entity", **call, **more) for more in ({}, {"preview": False})
    ]
    for each in both:
        await (await card_of(operator, each)).press("Confirm")
    for each in both:
        await agent.call("complete_approval", approvalId=each.id)
    (entry,), page = await gate_of(agent).journal.list(), await card_of(operator, both[1])
    assert (page.texts(BADGE), f"repeats change {entry.id}" in page.text) == (["Not sent twice"], True)


async def test_a_console_of_its_own_checks_a_service_from_a_catalog(demo, customer, change, tmp_path):
    policy = write_policy(tmp_path, {"rules": RULES})
    settings = {"gateways": {"erp": {"url": demo.url, "write": True}}, "policy_file": policy}
    async with agent_for(tmp_path, write_enabled=True, **settings) as server:
        server.caller = local_caller()
        approval = await pending_approval(server, "update_entity", **change(City="Bonn"))
    demo.put("Customers", customer() | {"City": "Ulm"})
    async with agent_for(tmp_path, write_enabled=True, **settings) as agent, console_of(agent) as console:
        page = await card_of(await console.operator(), approval)
    assert (page.texts(BADGE), page.texts("//*[@class='present']")) == (["Stale"], ["Now Ulm"])


async def test_a_batch_whose_row_is_gone_is_stale_and_has_not_failed(console, change):
    steps = [{"op": "update", **change(City="Bonn")}, {"op": "delete", "entitySet": "Orders", "key": "1"}]
    approval = await pending_approval(console.agent, "apply_changes", changes=steps)
    await console.agent.call("delete_entity", entitySet="Orders", key="1")
    (said,) = (await card_of(await console.operator(), approval)).texts(STATUS)
    assert said.startswith("It can no longer run. Step 2: Orders('1') does not exist.")
