import pytest
from hypothesis import given
from hypothesis import strategies as st

from spile.abap.diff import unified_diff
from spile.server.console.side_by_side import side_by_side
from tests.support.abap import PRICING
from tests.support.console import acting_as, console_of, signed_in
from tests.support.gate import PASSPHRASE, audit_lines, gate_of, pending_approval


async def state_of(console, approval):
    return (await gate_of(console.agent).approvals.get(approval.id)).state


async def test_a_confirmation_shows_old_beside_new_and_lets_the_call_run(console, customer, change):
    old = customer()["City"]
    approval = await pending_approval(console.agent, "update_entity", **change(City="Bonn"))
    page = await (await console.operator()).open()
    assert page.texts("//table[@class='fields']/tbody/tr/*") == ["City", old, "Bonn"]
    assert f"System sales: {console.agent.toolbox.workspace.settings.services['sales'].url}" in page.text
    assert "Confirmed by" in (await page.press("Confirm")).text
    assert customer()["City"] == old
    await console.agent.call("complete_approval", approvalId=approval.id)
    assert customer()["City"] == "Bonn"
    again = await page.press("Confirm")
    assert (again.status, "It ran." in again.text) == (200, True)
    assert len(audit_lines(console.agent, decision="approved")) == 1


async def test_a_confirmation_holds_only_for_what_was_shown(console, change):
    approval = await pending_approval(console.agent, "update_entity", **change(City="Bonn"))
    page = await (await console.operator()).open()
    assert [(await page.press("Confirm", shown=other)).status for other in ("", "0" * 64)] == [409, 409]
    assert await state_of(console, approval) == "pending"


async def test_the_reason_for_a_rejection_reaches_the_agent(console, change):
    approval = await pending_approval(console.agent, "update_entity", **change(City="Bonn"))
    await (await (await console.operator()).open()).press("Reject", reason="Falsche Stadt: Köln")
    error = await console.agent.error("complete_approval", approvalId=approval.id)
    assert "Falsche Stadt: Köln" in error["message"]


@pytest.mark.slow
async def test_an_approval_needs_a_listed_approvers_passphrase(console, customer, change):
    approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit="1.00"))
    page = await (await console.operator()).open()
    for name, passphrase in [("", ""), ("LEAD", ""), ("LEAD", "a wrong guess"), ("mallory", PASSPHRASE)]:
        refused = await page.press("Approve", name=name, passphrase=passphrase)
        assert refused.status == 403
        assert not passphrase or passphrase not in refused.response.text
    assert await state_of(console, approval) == "pending"
    assert "Approved by lead" in (await page.press("Approve", name=" lead ", passphrase=PASSPHRASE)).text
    await console.agent.call("complete_approval", approvalId=approval.id)
    assert customer()["CreditLimit"] == "1.00"


async def test_an_approver_uses_their_own_sign_in_but_never_for_their_own_call(console, customer, change):
    lead = acting_as(console.agent, signed_in("LEAD"))
    approval = await pending_approval(lead, "update_entity", **change(CreditLimit="2.00"))
    own = await (await console.user("LEAD")).open()
    assert (await own.press("Approve")).status == 403
    assert "someone else must" in (await own.press("Approve", name="LEAD", passphrase=PASSPHRASE)).text
    page = await (await console.user("SECOND")).open()
    assert not page.all("//input[@type='password']")
    await page.press("Approve")
    await lead.call("complete_approval", approvalId=approval.id)
    assert customer()["CreditLimit"] == "2.00"
    assert audit_lines(lead, decision="approved")[0]["rule"] == "sign-in"


@pytest.mark.slow
async def test_only_the_caller_and_its_approvers_see_or_decide_a_call(console, change):
    ann = acting_as(console.agent, signed_in("ann"))
    to_confirm = await pending_approval(ann, "update_entity", **change(City="Bonn"))
    to_approve = await pending_approval(ann, "update_entity", **change(CreditLimit="3.00"))
    for visitor, visible in [
        (await console.user("ann"), [to_confirm, to_approve]),
        (await console.user("bob"), []),
        (await console.operator(), []),
        (await console.user("LEAD"), [to_approve]),
        (await console.operator("LEAD"), [to_approve]),
    ]:
        listing = await visitor.open()
        token = listing.form("Sign out")[1]
        for approval in to_confirm, to_approve:
            assert (approval.id in listing.text) == (approval in visible)
            if approval in visible:
                continue
            path = f"/approvals/{approval.id}"
            assert (await visitor.open(path)).status == 404
            for verb in "approve", "reject":
                posted = await visitor.http.post(
                    f"/console{path}/{verb}", data=token | {"shown": approval.digest}
                )
                assert posted.status_code == 404
    assert {await state_of(console, each) for each in (to_confirm, to_approve)} == {"pending"}


async def test_an_old_value_that_the_caller_may_not_read_is_not_shown_to_them(console, customer, change):
    old, blind = customer()["City"], acting_as(console.agent, signed_in("blind"))
    approval = await pending_approval(blind, "update_entity", **change(City="Bonn"))
    visitor = await console.user("blind")
    page = await visitor.open()
    assert page.texts("//table[@class='fields']/tbody/tr/*") == ["City", "not shown", "Bonn"]
    await page.press("Confirm")
    done = await blind.call("complete_approval", approvalId=approval.id)
    written = await visitor.open(f"/changes/{done['changeId']}")
    preview = await written.follow("Undo…")
    await preview.press("Undo this change")
    assert customer()["City"] == old
    undoing = await (await visitor.open("/changes")).follow("undo_change")
    assert not any(old in each.text for each in (written, preview, undoing))


async def test_every_waiting_call_is_listed(console, change):
    approvals = [
        await pending_approval(console.agent, "update_entity", **change(City=f"Town {n}")) for n in range(12)
    ]
    page = await (await console.operator()).open()
    assert page.texts("//*[@class='count']") == ["12"]
    assert all(each.id in page.response.text for each in approvals)


async def test_an_activation_shows_its_diff_and_can_be_granted_and_taken_back(sap, developer):
    async with console_of(developer) as console:
        sap.edit("* 5 /", "* 7 /")
        await pending_approval(developer, "sap_activate", objectName=PRICING)
        page = await (await console.operator()).open()
        assert page.texts("//tr[@class='changed']/td[contains(@class, 'number')]") == ["15", "15"]
        assert page.texts("//mark") == ["5", "7"]
        granted = await page.press("Approve", name="LEAD", passphrase=PASSPHRASE, grant="30 minutes")
        for rate in "78":
            sap.edit("* 7 /", f"* {rate} /")
            await developer.call("sap_activate", objectName=PRICING)
        await granted.press("Take back")
        sap.edit("* 8 /", "* 9 /")
        await pending_approval(developer, "sap_activate", objectName=PRICING)


_LINES = st.lists(
    st.sampled_from(["a", "b", "ab", " a", "-- x", "++ x", "@@ -1 +1 @@", "", "c", "d"]), max_size=30
)


@given(_LINES, _LINES)
def test_each_side_of_a_diff_is_its_source_and_no_difference_is_left_out(old, new):
    diff = unified_diff(*("".join(f"{line}\n" for line in side) for side in (old, new)), "label")
    rows = list(side_by_side(diff)) if diff else []
    unchanged = []
    for name, source in ("old", old), ("new", new):
        sides = [(row.kind, side) for row in rows if (side := getattr(row, name))]
        assert all("".join(side[1:]) == source[side.number - 1] for _, side in sides)
        changed = {side.number for kind, side in sides if kind == "changed"}
        unchanged.append([line for number, line in enumerate(source, 1) if number not in changed])
    assert unchanged[0] == unchanged[1]
