"""How many requests of an ABAP call follow one another, on a process's first call and on a repeated one."""

from functools import partial

import pytest

from benchmarks.suite.tool_calls import ABAP
from benchmarks.waits import abap_agent, first_and_repeated
from tests.support.abap import PRICING, failure
from tests.support.waits import waits_of

WAITS = {
    "sap_read_source, one method": [3, 2],
    "sap_check_syntax": [5, 4],
    "sap_run_atc": [6, 5],
    "sap_write_source": [12, 10],
    "complete_approval of sap_activate": [10, 9],
    "complete_approval of sap_delete_object": [13, 12],
}


@pytest.mark.parametrize("title", WAITS)
async def test_requests_that_need_no_answer_go_side_by_side(sap, tmp_path, title):
    found = await first_and_repeated(partial(abap_agent, sap), ABAP[title], tmp_path)
    assert [each.count for each in found] == WAITS[title], found


async def test_several_names_are_looked_up_at_once(developer):
    await developer.call("sap_test_connection")
    names = [PRICING, "ZSANDBOX_REPORT", "ZIF_SANDBOX_ROUNDING"]
    waits = await waits_of(developer.error("sap_activate", objectName=names))
    assert ["quickSearch" in each for each in waits.rounds[0]] == [True] * 3, waits


async def test_the_failure_to_read_an_include_counts_only_if_the_class_has_it(developer, sap):
    sap.on("/includes/macros", failure(500))
    assert (await developer.error("sap_check_syntax", objectName=PRICING))["code"] == "backend_error"

    def without_macros(request):
        response = sap.simulator.handle(request)
        return response._replace(body=response.body.replace(b'includeType="macros"', b'includeType="main"'))

    sap.on(f"GET /oo/classes/{PRICING.lower()}?", without_macros)
    assert (await developer.call("sap_check_syntax", objectName=PRICING))["syntax"] == "ok"
