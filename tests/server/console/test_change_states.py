"""Each change is shown in the state that it is really in, whatever undos followed it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spile.gate.change_status import ChangeStatus
from tests.support.abap import PRICING, developer_at, failure
from tests.support.command import run
from tests.support.console import acting_as, console_of, signed_in
from tests.support.gate import PASSPHRASE, gate_of, pending_approval
from tests.support.harness import refusal
from tests.support.travel_app import building_policy

EDITED_SINCE = "Nothing was undone, because the data has been edited since this change."
UNDO = "Undo this change"
INACTIVE = "Written as inactive; needs activating"


async def states(visitor):
    """The states under Changes, oldest first."""
    return (await visitor.open("/changes")).texts("//table[@class='list']//span[contains(@class,'badge')]")[
        ::-1
    ]


async def undo(agent, answer):
    return await agent.call("undo_change", changeId=answer["changeId"])


async def approved(agent, tool, **arguments):
    approval = await pending_approval(agent, tool, **arguments)
    await gate_of(agent).approvals.approve(approval, "LEAD", PASSPHRASE)
    return await agent.call("complete_approval", approvalId=approval.id)


def status(outcome="done", *undos, was_undone=None):
    marked = any(each.outcome == "done" for each in undos) if was_undone is None else was_undone
    return ChangeStatus("id", outcome, outcome).after(undos, was_undone=marked)


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (status("done", status("failed")), "done"),
        (status("done", status("unknown")), "undo_unknown"),
        (status("done", status("running")), "undo_unknown"),
        (status("done", status("unknown"), status("done")), "undone"),
        (status("done", status("unknown", status("done"))), "in_force"),
        (status("done", status("incomplete")), "partly_undone"),
        (status("done", status("incomplete"), status("done")), "undone"),
        (status("done", status("incomplete"), status("done"), was_undone=False), "partly_undone"),
        (status("done", status("incomplete", status("done")), status("done")), "partly_undone"),
        (status("done", status("done", status("failed"))), "undone"),
        (status("done", status("done", status("unknown"))), "undo_unknown"),
        (status("done", status("done", status("incomplete"))), "partly_undone"),
        (status("incomplete", status("done", status("done"))), "incomplete"),
        (status("unknown", status("done")), "undone"),
        (status("done", was_undone=True), "undone"),
    ],
)
def test_an_undo_counts_as_far_as_it_is_known_to_stand(change, state):
    assert change.state == state


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_a_chain_of_undos_alternates_whatever_failed_between_them(failures):
    change = status()
    for failed in failures:
        change = status("done", *[status("failed")] * failed, change)
    assert change.state == ("undone" if len(failures) % 2 else "in_force")


async def test_a_change_whose_undo_is_undone_is_in_force_and_can_be_undone_again(console, customer, change):
    agent, visitor, old = console.agent, await console.operator(), customer()["Name"]
    first = await agent.call("update_entity", **change(Name="Renamed"))
    second = await undo(agent, first)
    assert await states(visitor) == ["Undone", "Done"]
    await undo(agent, second)
    assert (await states(visitor), customer()["Name"]) == (["In force", "Undone", "Done"], "Renamed")
    assert "undone already" in (await refusal(undo(agent, second)))["message"]
    assert (await undo(agent, first))["undone"] == first["changeId"]
    assert (await states(visitor), customer()["Name"]) == (["Undone", "In force", "Undone", "Done"], old)
    await (await visitor.open(f"/changes/{second['changeId']}/undo")).press(UNDO)
    assert ((await states(visitor))[:2], customer()["Name"]) == (["In force", "Undone"], "Renamed")


async def test_a_row_that_came_back_with_a_new_key_is_deleted_by_undoing_its_create(console, demo, customer):
    agent, data = console.agent, {"CustomerID": customer()["CustomerID"], "Currency": "EUR"}
    created, visitor = (
        await agent.call("create_entity", entitySet="Orders", data=data),
        await console.operator(),
    )
    await undo(agent, await undo(agent, created))
    assert (len(demo.rows("Orders")), (await states(visitor))[0]) == (21, "In force")
    await undo(agent, created)
    assert (len(demo.rows("Orders")), (await states(visitor))[0]) == (20, "Undone")


async def test_a_mass_change_is_undone_as_far_as_its_rows_are(console, demo):
    def customers():
        return sorted(demo.rows("Customers"), key=lambda row: row["CustomerID"])

    def names():
        return [row["Name"] for row in customers()[:2]]

    def rename(index, name):
        demo.put("Customers", customers()[index] | {"Name": name})

    async def press_undo(change_id):
        await (await visitor.open(f"/changes/{change_id}/undo")).press(UNDO)
        return await states(visitor)

    agent, visitor, before = console.agent, await console.operator(), names()
    sql = "select CustomerID, 'Mass' as Name from Customers order by CustomerID limit 2"
    approval = await pending_approval(agent, "bulk_change", entitySet="Customers", op="update", sql=sql)
    await gate_of(agent).approvals.confirm(approval, "me")
    change_id = (await agent.call("complete_approval", approvalId=approval.id))["changeId"]
    assert "Fields: Name" in (await visitor.open("/changes")).text
    rename(0, "Other")
    rename(1, "Other")
    assert await press_undo(change_id) == ["Done", "Failed"]
    rename(0, "Mass")
    assert await press_undo(change_id) == ["Partly undone", "Failed", "Incomplete"]
    rename(1, "Mass")
    assert (await press_undo(change_id), names()) == (["Undone", "Failed", "Incomplete", "Done"], before)
    last, partial, *_ = await gate_of(agent).journal.list()
    assert (await press_undo(last.id))[0] == "Partly undone"
    assert ((await press_undo(partial.id))[0], names()) == ("In force", ["Mass", "Mass"])
    await press_undo(change_id)
    assert ((await press_undo(change_id))[0], names()) == ("Undone", before)


async def test_a_refused_undo_shows_the_field_and_its_present_value(console, demo, customer, change):
    await console.agent.call("update_entity", **change(Name="Renamed", Country="FR"))
    listing = await (await console.operator()).open("/changes")
    assert listing.texts("//td[@class='wide']//strong") == ["Name, Country"]
    demo.put("Customers", customer() | {"Name": "Meanwhile"})
    refused = await listing.follow("Undo…")
    assert refused.status == 409
    assert refused.texts("//section[@class='card']//tbody/tr/*") == ["Name", "Meanwhile"]
    assert refused.texts("//*[@role='alert']") == [EDITED_SINCE]


async def test_the_list_names_the_system_of_each_change(console, change):
    done = await console.agent.call("update_entity", **change(Name="Renamed"))
    entry = await gate_of(console.agent).journal.find(done["changeId"])
    listing = await (await console.operator()).open("/changes")
    assert listing.texts("//*[@class='soft system']") == [f"in {entry.changes[0].system}"]


async def test_a_refused_undo_keeps_a_value_from_one_who_may_not_read_it(console, demo, customer, change):
    blind = acting_as(console.agent, signed_in("blind"))
    approval = await pending_approval(blind, "update_entity", **change(City="Bonn"))
    await gate_of(blind).approvals.confirm(approval, "blind")
    await blind.call("complete_approval", approvalId=approval.id)
    demo.put("Customers", customer() | {"City": "Hushville"})
    refused = await (await (await console.user("blind")).open("/changes")).follow("Undo…")
    assert (refused.status, "Hushville" in refused.text) == (409, False)
    assert "Read it again" not in refused.text


async def test_the_owner_is_told_to_finish_an_approved_undo_however_it_was_asked(console, customer, change):
    ann, before = acting_as(console.agent, signed_in("ann")), customer()["CreditLimit"]
    done = await approved(ann, "update_entity", **change(CreditLimit="1.00"))
    approval = await pending_approval(ann, "undo_change", changeId=done["changeId"].upper(), preview=False)
    owner, lead = await console.user("ann"), await console.user("LEAD")
    assert "Finish the undo" not in (await owner.open("/files")).text
    await gate_of(ann).approvals.approve_signed_in(approval, signed_in("LEAD"))
    assert "Finish the undo" not in (await lead.open("/files")).text
    finished = await (await (await owner.open("/files")).follow("Finish the undo")).press(UNDO)
    assert ("has been undone" in finished.text, "Finish the undo" in finished.text) == (True, False)
    assert customer()["CreditLimit"] == before


async def test_an_approver_opens_a_change_that_needed_approval_but_cannot_undo_it(console, change):
    ann = acting_as(console.agent, signed_in("ann"))
    path = f"/changes/{(await approved(ann, 'update_entity', **change(CreditLimit='1.00')))['changeId']}"
    lead = await console.user("LEAD")
    assert "Only ann can undo it" in (await lead.open(path)).text
    assert (await lead.open(f"{path}/undo")).status == 403
    assert (await (await console.user("bob")).open(path)).status == 404


async def write(developer):
    return await developer.call("sap_write_source", objectName=PRICING, oldText="* 5 /", source="* 7 /")


async def test_the_undo_of_activated_source_needs_activating_until_it_is_activated(sap, developer):
    async with console_of(developer) as console:
        visitor, written = await console.operator(), await write(developer)
        await approved(developer, "sap_activate", objectName=PRICING)
        undone = await undo(developer, written)
        assert f"only when {PRICING} is activated" in undone["notes"][-1]
        assert await states(visitor) == [INACTIVE, "Done", INACTIVE]
        assert "written as inactive" in (await refusal(undo(developer, written)))["message"]
        await approved(developer, "sap_activate", objectName=PRICING)
        await write(developer)  # a new draft is not the undo's
        assert await states(visitor) == ["Undone", "Done", "Done", "Done", "Done"]


async def test_source_needs_no_activating_where_the_active_text_comes_back(sap, developer):
    async with console_of(developer) as console:
        visitor = await console.operator()
        assert "notes" not in await undo(developer, await write(developer))
        assert await states(visitor) == ["Undone", "Done"]
        written = await write(developer)
        sap.repository.named(PRICING).activate()
        await undo(developer, await undo(developer, written))
        assert (await states(visitor))[2:] == ["In force", "Undone", "Done"]


async def test_an_activation_outside_spile_is_noticed_once_sap_answers(sap, developer):
    async with console_of(developer) as console:
        visitor, written = await console.operator(), await write(developer)
        sap.repository.named(PRICING).activate()
        await undo(developer, written)
        sap.repository.named(PRICING).activate()
        sap.on("/source/main", failure(500))
        assert await states(visitor) == [INACTIVE, INACTIVE]
        sap.on("/source/main", lambda request: None)
        assert await states(visitor) == ["Undone", "Done"]


async def test_an_undo_that_deletes_an_activated_object_is_finished_by_its_owner(sap, tmp_path):
    async with developer_at(sap, tmp_path, building_policy()) as builder, console_of(builder) as console:
        visitor, new = await console.operator(), {"objectName": "ZMCP_NEW", "objectType": "PROG/P"}
        await builder.call(
            "sap_create_object",
            **new,
            package="ZMCP_SANDBOX",
            transport="DEVK900010",
            description="New",
            source="REPORT zmcp_new.",
        )
        sap.repository.named("ZMCP_NEW").activate()
        await (await (await visitor.open("/changes")).follow("Undo…")).press(UNDO)
        assert await states(visitor) == ["Done", "Stopped for approval"]
        [approval] = await gate_of(builder).approvals.list(None, only_open=True, limit=9)
        await gate_of(builder).approvals.approve(approval, "LEAD", PASSPHRASE)
        finished = await (await (await visitor.open("/files")).follow("Finish the undo")).press(UNDO)
        assert "has been undone" in finished.text
        deletion, *_ = await gate_of(builder).journal.list()
        await builder.call("undo_change", changeId=deletion.id)
        assert (await states(visitor))[-2:] == [INACTIVE, INACTIVE]


async def test_a_write_that_the_backend_refuses_shows_its_reason(sap, developer):
    async with console_of(developer) as console:
        sap.on("PUT ", failure(400))
        await refusal(write(developer))
        listing = await (await console.operator()).open("/changes")
        page = await listing.follow("sap_write_source")
        assert ("Failed" in listing.text, "Made to fail" in page.text, "Undo…" in page.text) == (
            True,
            True,
            False,
        )


@pytest.mark.slow
def test_with_demo_an_abap_write_is_undone_from_another_process():
    def spile(*arguments):
        return run(*arguments, "--demo", "--write").stdout

    edit = {"objectName": PRICING, "oldText": "* 5 /", "source": "* 7 /"}
    change_id = json.loads(spile("call", "sap_write_source", json.dumps(edit)))["changeId"]
    assert json.loads(spile("undo", change_id))["undone"] == change_id
    assert "* 5 /" in spile("call", "sap_read_source", json.dumps({"objectName": PRICING}))


async def test_a_change_and_its_undo_name_the_row_and_write_amounts_alike(console, demo, customer, change):
    demo.put("Customers", customer() | {"CreditLimit": "90000.00"})
    ann, unit = acting_as(console.agent, signed_in("ann")), customer()["Currency"]
    done = await approved(ann, "update_entity", **change(CreditLimit=999000))
    page = await (await console.user("ann")).open(f"/changes/{done['changeId']}")
    amounts = [f"90,000.00 {unit}", f"999,000.00 {unit}"]
    for each, order in (page, amounts), (await page.follow("Undo…"), amounts[::-1]):
        assert each.texts("//*[@class='value']") == order
        assert each.texts("//h3/*[@class='name']") == [customer()["Name"]]
    address = demo.sales_url.rstrip("/")
    for_approver = await (await console.user("LEAD")).open(f"/changes/{done['changeId']}")
    assert (address in page.text, address in for_approver.text) == (False, True)


async def test_a_mass_change_says_how_its_rows_fared(console, demo):
    agent, statement = console.agent, "select CustomerID, 'Mass' as Name from Customers order by 1 limit 3"
    approval = await pending_approval(agent, "bulk_change", entitySet="Customers", op="update", sql=statement)
    demo.put("Customers", min(demo.rows("Customers"), key=lambda row: row["CustomerID"]) | {"Name": "Other"})
    await gate_of(agent).approvals.confirm(approval, "me")
    done = await agent.call("complete_approval", approvalId=approval.id)
    page = await (await console.operator()).open(f"/changes/{done['changeId']}")
    assert "Rows: 2 changed, 0 unchanged, 1 failed, 1 of those skipped as changed meanwhile" in page.text


async def test_a_refused_undo_of_a_batch_shows_every_row_in_its_way(console, demo):
    rows = demo.rows("Customers")[:3]
    changes = [
        {"op": "update", "entitySet": "Customers", "key": each["CustomerID"], "data": {"Name": "Batch"}}
        for each in rows
    ]
    await console.agent.call("apply_changes", changes=changes)
    for number in 0, 2:
        demo.put("Customers", rows[number] | {"Name": f"Other {number}"})
    refused = await (await (await console.operator()).open("/changes")).follow("Undo…")
    assert refused.texts("//section[@class='card']//td") == ["Other 0", "Other 2"]
    assert refused.texts("//*[@role='alert']") == [EDITED_SINCE]
    assert rows[2]["CustomerID"] in refused.texts("//section[@class='card']//h3")[1]
