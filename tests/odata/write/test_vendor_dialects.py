"""Real metadata of RAP, Gateway, S/4HANA and SuccessFactors, with scripted and recorded answers."""

import json
from contextlib import asynccontextmanager
from urllib.parse import unquote

import pytest

from spile.demo.http import SimulatedResponse
from tests.support.harness import refusal
from tests.support.scripted_service import recorded, reply, scripted_service
from tests.support.writing import writer_for

UUID, OTHER, NO_DRAFT = (f"00000000-0000-0000-0000-00000000000{n}" for n in (1, 2, 0))
RAP = "com.sap.gateway.srvd.dmo.sd_travel_mduu.v0001"


@pytest.fixture
def service(tmp_path):
    @asynccontextmanager
    async def opened(document, **settings):
        with scripted_service(document) as script:
            async with writer_for(tmp_path, script.url, **settings) as writer:
                yield script, writer

    return opened


def sent(writer):
    return [f"{each.method} {unquote(each.path).removeprefix('/service/')}" for each in writer.proxy.writes]


def script_travel(script):
    active = {"TravelUUID": UUID, "IsActiveEntity": True, "Memo": "old", "@odata.etag": 'W/"active"'}
    draft = active | {"IsActiveEntity": False, "@odata.etag": 'W/"draft"'}
    script.on(r"GET Travel.*true", active)
    script.on(r"(GET Travel.*false|POST .*Edit|PATCH)", draft)
    script.on(r"POST .*(Prepare|Discard)", reply(204))
    script.on(r"POST .*Activate", active | {"Memo": "new"})
    return draft


@pytest.mark.usefixtures("step_by_step")
async def test_a_rap_draft_takes_its_action_names_from_the_annotations(service):
    async with service("rap-v4-DMO_SD_TRAVEL_MDUU") as (script, writer):
        script_travel(script)
        answer = await writer.update("Travel", UUID, {"Memo": "new"})
    active, draft = (f"Travel(TravelUUID={UUID},IsActiveEntity={flag})" for flag in ("true", "false"))
    assert sent(writer) == [
        f"POST {active}/{RAP}.Edit",
        f"PATCH {draft}",
        f"POST {draft}/{RAP}.Prepare",
        f"POST {draft}/{RAP}.Activate",
    ]
    assert json.loads(writer.proxy.writes[0].body) == {"PreserveChanges": True}
    assert [each.headers["If-Match"] for each in writer.proxy.writes] == ['W/"active"'] + ['W/"draft"'] * 3
    assert (answer["row"]["Memo"], answer["active"]) == ("new", True)


async def test_a_refused_rap_draft_goes_by_its_discard_action_with_the_messages_of_prepare(service):
    async with service("rap-v4-DMO_SD_TRAVEL_MDUU") as (script, writer):
        script_travel(script)
        said = json.dumps([{"message": "The end lies before the start", "numericSeverity": 4}])
        script.on(r"POST .*Prepare", reply(204, **{"sap-messages": said}))
        script.on(r"POST .*Activate", recorded(400, "error-v4-olingo-details.json"))
        error = await refusal(writer.update("Travel", UUID, {"Memo": "new"}))
    details = json.loads(recorded(400, "error-v4-olingo-details.json").body)["error"]["details"]
    for text in ("The end lies before the start", "discarded", *(each["message"] for each in details)):
        assert text in error["message"]
    assert sent(writer)[-1].endswith(f"IsActiveEntity=false)/{RAP}.Discard")


async def test_an_activation_that_crashes_after_saving_is_not_called_a_failure(service):
    async with service("rap-v4-DMO_SD_TRAVEL_MDUU") as (script, writer):
        script_travel(script)
        script.on(r"POST .*Activate", reply(500))
        saved = {"TravelUUID": UUID, "IsActiveEntity": True, "Memo": "new"}
        writer.proxy.before_write = lambda: script.on(r"GET Travel.*true", saved)
        error = await refusal(writer.update("Travel", UUID, {"Memo": "new"}))
    assert error["code"] == "outcome_unknown"
    assert "has the values that were sent" in error["readBack"]["state"]


async def test_a_kept_rap_draft_shows_its_state_messages(service):
    async with service("rap-v4-DMO_SD_TRAVEL_MDUU") as (script, writer):
        draft = script_travel(script)
        messages = [{"message": "Enter an agency", "numericSeverity": 3}]
        script.on(r"GET .*select=\*,SAP__Messages", draft | {"Memo": "new", "SAP__Messages": messages})
        answer = await writer.update("Travel", UUID, {"Memo": "new"}, keepDraft=True)
    assert (answer["active"], answer["messages"]) == (False, ["warning: Enter an agency"])


@pytest.mark.parametrize("activates", [True, False])
@pytest.mark.usefixtures("step_by_step")
async def test_a_v2_draft_is_addressed_by_the_keys_of_each_reply(service, activates):
    name = "SEPMRA_C_PD_Product"
    active = {"Product": "HT-1", "DraftUUID": NO_DRAFT, "IsActiveEntity": True, "Price": "1.00"}
    draft = active | {"DraftUUID": OTHER, "IsActiveEntity": False}
    async with service("fiori-v2-SEPMRA_PROD_MAN") as (script, writer):
        script.on("GET SEPMRA", {"d": active})
        script.on("POST", {"d": draft})
        script.on("MERGE|DELETE", reply(204))
        script.on("POST .*Activation", {"d": active if activates else draft})
        writer.proxy.before_write = lambda: script.on("GET SEPMRA", {"d": active | {"Price": "1.99"}})
        update = writer.update(name, "HT-1", {"Price": 2})
        answer = await (update if activates else refusal(update))
    address = f"{name}(Product='HT-1',DraftUUID=guid'{OTHER}',IsActiveEntity=false)"
    cycle = [f"POST {name}Edit", f"MERGE {address}", f"POST {name}Preparation", f"POST {name}Activation"]
    assert sent(writer) == (cycle if activates else [*cycle, f"DELETE {address}"])
    assert writer.proxy.writes[3].query == f"Product='HT-1'&DraftUUID=guid'{OTHER}'&IsActiveEntity=false"
    assert ("another value than was sent for Price" if activates else "did not activate") in json.dumps(
        answer
    )


async def test_drafts_that_the_metadata_does_not_explain_are_not_written(service):
    async with service("fiori-v2-SEPMRA_SO_MAN") as (_, writer):
        error = await refusal(
            writer.call(
                "delete_entity",
                entitySet="SEPMRA_C_SalesOrder",
                key={"SalesOrderDraftUUID": UUID, "ActiveSalesOrder": "1"},
            )
        )
    assert (error["code"], sent(writer)) == ("unsupported", [])


EMAIL_KEY = {"emailType": "8448", "personIdExternal": "p1"}
EMAIL = EMAIL_KEY | {"emailAddress": "old@example.com", "isPrimary": True}


def upserted(status, message=None):
    edit, code = ("UPSERTED", 200) if status == "OK" else (None, 500)
    result = {"key": "PerEmail/…", "status": status, "editStatus": edit, "message": message}
    return {"d": [result | {"index": 0, "httpCode": code, "inlineResults": None}]}


async def test_successfactors_is_updated_by_upsert(service):
    async with service("sfsf-v2-ECPersonalInformation", reveal_fields=["*"]) as (script, writer):
        script.on("GET PerEmail", {"d": EMAIL})
        writer.proxy.before_write = lambda: script.on("GET PerEmail", {"d": EMAIL | {"isPrimary": False}})
        script.on("POST upsert", upserted("OK"))
        answer = await writer.update("PerEmail", EMAIL_KEY, {"isPrimary": False})
    named = {"uri": "PerEmail(emailType='8448',personIdExternal='p1')", "type": "SFOData.PerEmail"}
    assert json.loads(writer.proxy.writes[0].body) == {"__metadata": named, "isPrimary": False}
    assert answer["row"]["isPrimary"] is False


@pytest.mark.parametrize(
    ("answer", "code", "said"),
    [
        (upserted("ERROR", "No such type"), "backend_error", "No such type"),
        ({"d": []}, "outcome_unknown", "upsert"),
    ],
)
async def test_an_upserts_200_can_hold_a_failure(service, answer, code, said):
    async with service("sfsf-v2-ECPersonalInformation", reveal_fields=["*"]) as (script, writer):
        script.on("POST upsert", answer)
        error = await refusal(writer.create("PerEmail", EMAIL))
    assert (error["code"], sent(writer)) == (code, ["POST upsert"])
    assert said in error["message"]


async def test_a_create_by_upsert_never_overwrites_and_is_never_batched(service):
    async with service("sfsf-v2-ECPersonalInformation", reveal_fields=["*"]) as (script, writer):
        script.on("GET PerEmail", {"d": EMAIL})
        assert (await refusal(writer.create("PerEmail", EMAIL)))["code"] == "conflict"
        changes = [
            {"op": "create", "entitySet": "PerEmail", "data": EMAIL | {"emailType": kind}} for kind in "12"
        ]
        assert (await writer.error("apply_changes", changes=changes))["code"] == "unsupported"
    assert sent(writer) == []


PARTNER = {
    "BusinessPartnerID": "1",
    "Address": {"City": "Ulm", "Street": "Hush Lane"},
    "__metadata": {"etag": 'W/"1"'},
}


async def test_a_merge_keeps_the_rest_of_a_complex_value_without_showing_it(service):
    async with service("gateway-v2-GWSAMPLE_BASIC", redact_fields=["Street"]) as (script, writer):
        moved = PARTNER | {"Address": {"City": "Bonn", "Street": "Hush Lane"}}
        script.on("GET BusinessPartnerSet", {"d": PARTNER})
        script.on("MERGE", reply(204))
        writer.proxy.before_write = lambda: script.on("GET BusinessPartnerSet", {"d": moved})
        said = [
            await writer.update("BusinessPartnerSet", "1", {"Address": {"City": "Bonn"}}, preview=each)
            for each in (True, False)
        ]
    assert json.loads(writer.proxy.writes[0].body) == {"Address": {"City": "Bonn", "Street": "Hush Lane"}}
    assert said[0]["preview"][0]["fields"] == [{"field": "Address/City", "old": "Ulm", "new": "Bonn"}]
    assert "Hush" not in json.dumps(said)


@pytest.mark.parametrize(
    "name", ["error-v2-gateway-errordetails.json", "error-v2-gateway-errordetails-no-envelope.json"]
)
async def test_every_detail_of_a_recorded_error_is_passed_on(service, name):
    answer = recorded(400, name)
    document = json.loads(answer.body)
    details = document.get("error", document)["innererror"]["errordetails"]
    async with service("gateway-v2-GWSAMPLE_BASIC") as (script, writer):
        script.on("POST", answer)
        error = await refusal(writer.create("BusinessPartnerSet", {"CompanyName": "x"}))
    assert details
    assert all(" ".join(each["message"].split())[:1000] in error["message"] for each in details)


@pytest.mark.parametrize(
    ("answer", "code", "said"),
    [
        (
            "batch-v2-gateway-patch-404.txt",
            "not_found",
            "None of the 2 changes was made. The service does not say which",
        ),
        ("batch-v2-gateway-patch-success.txt", "outcome_unknown", "success for 1 of 2"),
        ("batch-v4-changeset-error.txt", "outcome_unknown", "success for 1 of 2"),
        (
            SimulatedResponse(202, [("Content-Type", "text/plain")], b"done"),
            "outcome_unknown",
            "cannot be read",
        ),
        (reply(501), "unsupported", "cannot be made as one"),
        (reply(500, {"error": {"message": "Short dump"}}), "outcome_unknown", "Short dump"),
    ],
)
async def test_a_batchs_outer_status_proves_nothing(service, answer, code, said):
    async with service("gateway-v2-GWSAMPLE_BASIC") as (script, writer):
        script.on("POST", recorded(202, answer) if isinstance(answer, str) else answer)
        changes = [
            {"op": "create", "entitySet": "BusinessPartnerSet", "data": {"CompanyName": name}}
            for name in "ab"
        ]
        error = await writer.error("apply_changes", changes=changes)
    assert error["code"] == code
    assert said in error["message"]


async def test_a_create_that_answers_with_only_a_location_is_read_from_there(service):
    async with service("gateway-v2-GWSAMPLE_BASIC") as (script, writer):
        script.on("POST", reply(204, Location="https://inside.example/service/BusinessPartnerSet('1')"))
        script.on(r"GET BusinessPartnerSet\('1'\)", {"d": PARTNER})
        assert (await writer.create("BusinessPartnerSet", {}))["row"]["BusinessPartnerID"] == "1"


async def test_a_write_that_cannot_be_read_back_is_still_a_success(service):
    async with service("gateway-v2-GWSAMPLE_BASIC") as (script, writer):
        script.on("GET BusinessPartnerSet", {"d": PARTNER}, reply(403))
        script.on("MERGE", reply(204))
        answer = await writer.update("BusinessPartnerSet", "1", {"CompanyName": "x"})
    assert answer["row"] == {"BusinessPartnerID": "1", "CompanyName": "x"}
    assert "could not be read back" in answer["notes"][0]


async def test_a_delete_that_leaves_the_row_is_not_called_one(service):
    async with service("gateway-v2-GWSAMPLE_BASIC") as (script, writer):
        script.on("GET BusinessPartnerSet", {"d": PARTNER})
        script.on("DELETE", reply(204))
        answer = await writer.delete("BusinessPartnerSet", "1")
    assert (answer["deleted"], answer["incomplete"]) == (False, "BusinessPartnerSet('1') is still there.")


def recorded_sales_order():
    return json.loads(recorded(200, "data-v2-s4-sales-orders.json").body)["d"]["results"][0]


async def test_an_s4_delete_counts_the_undeclared_parts_even_when_they_cannot_be_read(service):
    policy = {"rules": [{"entitySet": "A_SalesOrderItem", "effect": "deny"}, {"effect": "allow"}]}
    async with service("s4-v2-API_SALES_ORDER_SRV", policy=policy) as (script, writer):
        order = recorded_sales_order()
        script.on("GET A_SalesOrder", {"d": order})
        script.on(r"GET .*expand", reply(501))
        error = await refusal(writer.delete("A_SalesOrder", order["SalesOrder"]))
    assert (error["code"], sent(writer)) == ("operation_not_allowed", [])


async def test_a_wide_row_is_answered_with_its_key_and_what_changed(service):
    async with service("s4-v2-API_SALES_ORDER_SRV") as (script, writer):
        before = recorded_sales_order()
        before["__metadata"]["etag"] = 'W/"1"'
        changed = {"PurchaseOrderByCustomer": "new", "TotalNetAmount": "1.23"}
        script.on("GET A_SalesOrder", {"d": before}, {"d": before | changed})
        script.on("MERGE", reply(204))
        answer = await writer.update("A_SalesOrder", before["SalesOrder"], {"PurchaseOrderByCustomer": "new"})
    assert answer["row"] == {"SalesOrder": before["SalesOrder"], **changed}


async def test_a_list_that_came_only_in_part_replaces_nothing(service):
    async with service("s4-v2-API_SALES_ORDER_SRV") as (script, writer):
        script.on(
            "GET A_SalesOrder", {"d": {"SalesOrder": "1", "to_Item": {"results": [], "__next": "more"}}}
        )
        error = await refusal(writer.update("A_SalesOrder", "1", {"to_Item": []}))
    assert (error["code"], sent(writer)) == ("unsupported", [])


async def test_a_link_with_no_foreign_key_is_bound_and_undone(service):
    async with service("odataorg-v4-TripPin") as (script, writer):
        old, new = ({"UserName": "ann", "Photo": {"Id": n}, "@odata.etag": f'W/"{n}"'} for n in (1, 2))
        script.on("GET People", old, new, new, old)
        script.on("PATCH", reply(204))
        await writer.undo(await writer.update("People", "ann", {"Photo": 2}))
    bodies = [json.loads(each.body) for each in writer.proxy.writes]
    assert bodies == [{"Photo@odata.bind": "Photos(2)"}, {"Photo@odata.bind": "Photos(1)"}]
