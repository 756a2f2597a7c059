"""Writes against the strict Gateway V2 simulator, which is our own reading of Gateway."""

import asyncio
import json

import pytest

from spile.demo.gateway.application import CONTENT
from tests.support.demo import running_demo
from tests.support.harness import refusal
from tests.support.writing import writer_for

ORDER, CUSTOMER, QUOTE = "0000000001", "0000001001", "0000000001"


@pytest.fixture
def demo():
    with running_demo(orders=6) as running:
        yield running


@pytest.fixture
async def writer(tmp_path, demo):
    async with writer_for(tmp_path, demo.sales_url) as made:
        yield made


def one(demo, entity_set, **wanted):
    [row] = [row for row in demo.rows(entity_set) if row.items() >= wanted.items()]
    return row


def items(demo, order=ORDER):
    return {row["ItemID"]: row["Quantity"] for row in demo.rows("OrderItems") if row["OrderID"] == order}


async def test_an_update_is_a_merge_with_a_token_and_a_typed_body(writer, demo):
    data = {
        "Price": 12.5,
        "Weight": 0.5,
        "LeadDays": "3",
        "OrderCutoff": "13:20",
        "Barcode": 42,
        "Name": "01",
    }
    await writer.update("Products", "PUMP-10", data)
    [sent] = writer.proxy.writes
    assert (sent.method, len(sent.headers["X-CSRF-Token"])) == ("MERGE", 24)
    assert json.loads(sent.body) == {
        "Price": "12.5",
        "Weight": "0.5",
        "LeadDays": 3,
        "OrderCutoff": "PT13H20M00S",
        "Barcode": "42",
        "Name": "01",
    }
    stored = one(demo, "Products", ProductID="PUMP-10")
    assert (stored["Name"], stored["OrderCutoff"], stored["Category"]) == ("01", "13:20:00", "Pumps")


async def test_an_expired_token_is_renewed_and_each_parallel_create_happens_once(writer, demo):
    await writer.update("Orders", ORDER, {"Note": "first"})
    demo.gateway.expire_tokens()
    notes = [f"parallel {number}" for number in range(8)]
    await asyncio.gather(*(writer.create("Orders", {"CustomerID": CUSTOMER, "Note": note}) for note in notes))
    assert sorted(row["Note"] for row in demo.rows("Orders") if "parallel" in row["Note"]) == notes


async def test_a_deep_insert_gets_its_keys_from_the_service(writer, demo):
    lines = [{"ProductID": "PUMP-10", "Quantity": 2}, {"ProductID": "HOSE-05", "Quantity": "1.5"}]
    answer = await writer.create("Orders", {"Customer": CUSTOMER, "OrderDate": "2026-01-31", "Items": lines})
    assert json.loads(writer.proxy.writes[0].body)["OrderDate"] == "/Date(1769817600000)/"
    assert [item["ItemID"] for item in answer["row"]["Items"]] == list(items(demo, answer["row"]["OrderID"]))
    await writer.undo(answer)
    assert (len(demo.rows("Orders")), items(demo, answer["row"]["OrderID"])) == (6, {})


async def test_a_deep_update_goes_as_one_changeset(writer, demo):
    before = demo.rows("OrderItems")
    lines = [{"ItemID": "000010", "Quantity": 9}, {"ItemID": "000090", "ProductID": "PUMP-10", "Quantity": 1}]
    answer = await writer.update("Orders", ORDER, {"Note": "deep", "Items": lines})
    assert [each.path.rpartition("/")[2] for each in writer.proxy.writes] == ["$batch"]
    assert {key: float(value) for key, value in items(demo).items()} == {"000010": 9, "000090": 1}
    await writer.undo(answer)
    assert sorted(map(str, demo.rows("OrderItems"))) == sorted(map(str, before))
    lines[1]["ProductID"] = "NONE"
    assert (
        "'NONE' does not exist"
        in (await refusal(writer.update("Orders", ORDER, {"Items": lines})))["message"]
    )
    assert sorted(map(str, demo.rows("OrderItems"))) == sorted(map(str, before))


async def test_every_error_detail_and_warning_is_passed_on(writer):
    error = await refusal(writer.create("Orders", {"CustomerID": "9", "Status": "odd"}))
    assert "Customer '" in error["message"]
    assert "Status 'odd' is not defined" in error["message"]
    answer = await writer.update("Orders", ORDER, {"NetAmount": 9_000_000})
    assert answer["messages"] == ["warning: The order exceeds the customer's credit limit"]


async def test_later_changes_refer_to_keys_that_the_service_assigns(writer, demo):
    changes = [
        {"op": "create", "entitySet": "Orders", "data": {"CustomerID": CUSTOMER}},
        {
            "op": "create",
            "entitySet": "Orders",
            "key": "$1",
            "navigation": "Items",
            "data": {"ProductID": "PUMP-10"},
        },
        {"op": "delete", "entitySet": "Orders", "key": ORDER},
    ]
    order, item, _ = (await writer.call("apply_changes", changes=changes))["results"]
    assert list(items(demo, order["row"]["OrderID"])) == [item["row"]["ItemID"]]
    assert items(demo) == {}


async def test_a_function_import_takes_typed_parameters(writer, demo):
    order = next(row["OrderID"] for row in demo.rows("Orders") if row["Status"] == "open")
    parameters = {"OrderID": order, "Reason": "it's 5 + 5 & more"}
    answer = await writer.call("invoke_action", name="CancelOrder", parameters=parameters)
    assert answer["row"]["Note"] == one(demo, "Orders", OrderID=order)["Note"] == "it's 5 + 5 & more"
    await writer.call("invoke_action", name="CancelOrdersBefore", parameters={"Date": "2030-01-01"})
    assert "datetime'2030-01-01T00" in writer.proxy.writes[-1].query
    assert "open" not in [row["Status"] for row in demo.rows("Orders")]


@pytest.mark.usefixtures("step_by_step")
async def test_a_v2_draft_is_activated_or_discarded(writer, demo):
    assert (await writer.update("Quotes", QUOTE, {"Title": "New"}))["active"] is True
    steps = [each.path.rpartition("/")[2].partition("(")[0] for each in writer.proxy.writes]
    assert steps == ["QuotesEdit", "Quotes", "QuotesPreparation", "QuotesActivation"]
    assert "PreserveChanges=true" in writer.proxy.writes[0].query
    assert "does not exist" in (await refusal(writer.update("Quotes", QUOTE, {"CustomerID": "9"})))["message"]
    made = await writer.create("Quotes", {"Title": "Made", "CustomerID": CUSTOMER})
    assert one(demo, "Quotes", QuoteID=made["row"]["QuoteID"])["Title"] == "Made"
    assert (
        one(demo, "Quotes", QuoteID=QUOTE)["Title"],
        one(demo, "Quotes", QuoteID=QUOTE)["HasDraftEntity"],
    ) == ("New", False)


async def test_a_media_entity_is_created_by_its_content(writer, demo):
    answer = await writer.create("Attachments", None, attachment={"name": "notes.txt", "text": "one"})
    key = answer["row"]["AttachmentID"]
    assert (answer["row"]["FileName"], answer["row"]["MimeType"]) == ("notes.txt", "text/plain")
    replaced = await writer.update("Attachments", key, attachment={"text": "two"})
    assert one(demo, "Attachments", AttachmentID=key)[CONTENT] == b"two"
    await writer.undo(replaced)
    assert one(demo, "Attachments", AttachmentID=key)[CONTENT] == b"one"
    preview = await writer.delete("Attachments", key, preview=True)
    assert preview["preview"][0]["note"] == "No undo: its attachment is not kept."
