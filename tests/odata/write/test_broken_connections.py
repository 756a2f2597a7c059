"""A proxy breaks the connection to the backend: nothing is written twice or wrongly claimed."""

import pytest

from tests.support.harness import refusal
from tests.support.writing import cap_only, fresh_number, writer_for

CUTS = pytest.mark.parametrize(
    ("cut", "written"), [("before", False), ("during", False), ("after", True), ("answering", True)]
)


async def unknown(writer, cut, call, write=1):
    writer.proxy.cut(cut, write)
    error = await refusal(call)
    assert error["code"] == "outcome_unknown"
    return error


@CUTS
async def test_a_create_is_sent_once_even_when_the_call_is_resent(sales_writer, sales_direct, cut, written):
    data = {"ID": fresh_number(), "orderNo": "cut"}
    error = await unknown(sales_writer, cut, sales_writer.create("Orders", data))
    state = "has the values that were sent" if written else "does not exist so far"
    assert error["readBack"]["state"] == f"Orders({data['ID']}) {state}."
    assert (await refusal(sales_writer.create("Orders", data)))["repeated"] is True
    assert (sales_direct.get(f"Orders({data['ID']})") is not None) == written
    assert len(sales_writer.proxy.writes) == 1
    assert (await refusal(sales_writer.undo(error)))["code"] == "unsupported"


async def test_a_create_whose_key_the_service_assigns_is_searched_for(projects_writer):
    name = f"cut {fresh_number()}"
    error = await unknown(projects_writer, "after", projects_writer.create("People", {"name": name}))
    assert error["readBack"]["state"].endswith("it may be the new row, or an older one.")
    assert error["readBack"]["row"]["name"] == name


@CUTS
async def test_an_update_is_read_back_and_can_be_undone_if_it_happened(
    sales_writer, sales_direct, new_customer, cut, written
):
    path = f"Customers({new_customer})"
    error = await unknown(sales_writer, cut, sales_writer.update("Customers", new_customer, {"name": "New"}))
    assert error["readBack"]["row"]["name"] == sales_direct.get(path)["name"] == ("New" if written else "Old")
    assert ("unchanged" in error["readBack"]["state"]) != written
    assert len(sales_writer.proxy.writes) == 1
    if written:
        await sales_writer.undo(error)
    else:
        assert (await refusal(sales_writer.undo(error)))["code"] == "conflict"
    assert sales_direct.get(path)["name"] == "Old"


@pytest.mark.parametrize(("cut", "written"), [("before", False), ("after", True)])
async def test_a_delete_is_read_back(sales_writer, sales_direct, new_order, cut, written):
    error = await unknown(sales_writer, cut, sales_writer.delete("Orders", new_order))
    assert (
        ("is gone" in error["readBack"]["state"])
        == (sales_direct.get(f"Orders({new_order})") is None)
        == written
    )


@CUTS
async def test_a_batch_is_read_back_change_by_change(sales_writer, sales_direct, new_order, cut, written):
    key = fresh_number()
    changes = [
        {"op": "create", "entitySet": "Orders", "data": {"ID": key}},
        {"op": "update", "entitySet": "Orders", "key": new_order, "data": {"orderNo": "new"}},
    ]
    error = await unknown(sales_writer, cut, sales_writer.call("apply_changes", changes=changes))
    assert ["that were sent" in each["state"] for each in error["readBack"]] == [written, written]
    assert (sales_direct.get(f"Orders({key})") is not None, len(sales_writer.proxy.writes)) == (written, 1)


@pytest.mark.slow
async def test_an_action_that_times_out_runs_once(tmp_path, services_url, sales_direct):
    runs = sales_direct.get("reminderRuns()")["value"]
    async with writer_for(tmp_path, f"{services_url}/sales", timeout_ms=2000) as writer:
        await unknown(writer, "silence", writer.call("invoke_action", name="sendReminders"))
        assert (await writer.error("invoke_action", name="sendReminders"))["repeated"] is True
    assert sales_direct.get("reminderRuns()")["value"] == runs + 1


@pytest.mark.parametrize("cut", ["before", "after"])
@pytest.mark.parametrize("step", ["edit", "change", "prepare", "activate"])
@pytest.mark.usefixtures("step_by_step")
async def test_a_draft_cycle_that_breaks_says_what_is_left(sales_writer, sales_direct, new_quote, step, cut):
    sales_writer.proxy.cut(cut, ["edit", "change", "prepare", "activate"].index(step) + 1)
    error = await refusal(sales_writer.update("Quotes", new_quote, {"title": "New"}))
    active = sales_direct.get(f"Quotes(ID={new_quote},IsActiveEntity=true)")
    assert error["code"] == ("outcome_unknown" if step in ("edit", "activate") else "backend_error")
    assert active["title"] == ("New" if (step, cut) == ("activate", "after") else "Old")
    # A draft whose making was never answered could as well be someone else's, so it stays.
    assert active["HasDraftEntity"] == ((step, cut) == ("edit", "after"))
    assert ("draft may be left" in error["message"]) == (step == "edit")
    assert ("Nothing was activated" in error["message"]) == (step != "activate")


@cap_only
async def test_an_upload_that_fails_after_the_create_is_told_apart_from_it(sales_writer, sales_direct):
    key = f"C{fresh_number()}"
    sales_writer.proxy.cut("before", 2)
    answer = await sales_writer.create("Products", {"ID": key}, attachment={"text": "x"})
    assert answer["incomplete"].startswith("The row was saved, but the attachment may not have been.")
    await sales_writer.undo(answer)
    assert sales_direct.get(f"Products('{key}')") is None
