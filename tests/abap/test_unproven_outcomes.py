"""An ABAP write whose answer proves nothing is read back, and one that left no trace is no success."""

import pytest

from spile.demo.http import SimulatedResponse
from tests.support.abap import PRICING, approved, failure

SIX_PERCENT = {"objectName": PRICING, "oldText": "* 5", "source": "* 6"}
PAGE = SimulatedResponse(200, [("Content-Type", "text/html")], b"<html>Thank you</html>")


@pytest.mark.parametrize("answer", [failure(500), PAGE], ids=["500", "page"])
@pytest.mark.parametrize("saved", [True, False])
async def test_a_source_write_is_read_back(developer, sap, answer, saved):
    sap.on("PUT ", lambda request: (saved and sap.simulator.handle(request) and answer) or answer)
    error = await developer.error("sap_write_source", **SIX_PERCENT)
    state = "has the source that was sent" if saved else "looks unchanged so far"
    assert (error["code"], error["readBack"]["state"]) == ("outcome_unknown", f"{PRICING} {state}.")
    assert (len(sap.sent("PUT ")), sap.repository.locks) == (1, {})


@pytest.mark.slow
async def test_a_write_or_an_undo_that_sap_ignores_is_no_success(developer, sap):
    written = await developer.call("sap_write_source", **SIX_PERCENT)
    sap.on("PUT ", SimulatedResponse(200, []))
    errors = [
        await developer.error("undo_change", changeId=written["changeId"]),
        await developer.error("sap_write_source", objectName=PRICING, oldText="* 6", source="* 7"),
    ]
    entry = await developer.toolbox.workspace.gate.journal.get(written["changeId"], developer.caller)
    assert ([each["code"] for each in errors], entry.state) == (["outcome_unknown"] * 2, "undo_unknown")


@pytest.mark.parametrize("answer", [failure(500), SimulatedResponse(200, [], b"<cut")], ids=["500", "cut"])
async def test_an_activation_is_read_back(developer, sap, answer):
    sap.edit("* 5", "* 6")
    sap.on("POST /activation?", lambda request: sap.simulator.handle(request) and answer)
    approval = await approved(developer, "sap_activate", objectName=PRICING)
    error = await developer.error("complete_approval", approvalId=approval)
    assert (error["code"], error["readBack"]["state"]) == ("outcome_unknown", "All the objects are active.")
