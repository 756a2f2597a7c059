"""Answers with which SAP misleads: none may turn into a false success, or into a false failure."""

import pytest

from spile.abap.unit_tests import runnable_test_classes
from spile.demo.adt.protocol import AdtFault, asx, fields, logon_page, plain, tag, xml
from spile.demo.adt.repository import EnqueueLock, RepositoryObject
from spile.demo.http import SimulatedResponse
from tests.support.abap import ANY_TYPE, EVERYDAY_POLICY, PRICING, approved, developer_at, failure, query_of
from tests.support.gate import identity, pending_approval

CLASS, REQUEST = {"objectName": PRICING}, {"transport": "DEVK900010"}
SIX_PERCENT = CLASS | {"oldText": "* 5", "source": "* 6"}
REPORT, TOP, GROUP, MODULE = "ZSANDBOX_REPORT", "ZSANDBOX_REPORT_TOP", "ZSANDBOX_TOOLS", "Z_SANDBOX_PING"
EXCEPTION_WITH_200 = AdtFault(200, "ResourceSaveFailure", "Could not save").response


def unit_test_class(name, risk="RISK LEVEL HARMLESS"):
    return (
        f"CLASS {name} DEFINITION FOR TESTING {risk}. PRIVATE SECTION. METHODS t FOR TESTING. ENDCLASS.\n"
        f"CLASS {name} IMPLEMENTATION. METHOD t. ENDMETHOD. ENDCLASS.\n"
    )


@pytest.fixture
async def agent(sap, tmp_path):
    async with developer_at(sap, tmp_path, ANY_TYPE | {"identity": identity("LEAD")}, max_retries=3) as agent:
        yield agent


async def activation(agent, name, outcome="call"):
    approval = await approved(agent, "sap_activate", objectName=name)
    return await getattr(agent, outcome)("complete_approval", approvalId=approval)


def lag(sap, after, reads, text):
    """After a request, that many reads of the class's main source still show `text`."""
    left = [reads]

    def stale(request):
        if sap.sent(after) and left[0]:
            left[0] -= 1
            return plain(text(request))
        return None

    sap.on(f"GET /oo/classes/{PRICING.lower()}/source/main", stale)


@pytest.mark.parametrize("risk", ["RISK LEVEL DANGEROUS", "RISK LEVEL CRITICAL", ""])
@pytest.mark.parametrize(
    ("name", "holder", "include"),
    [(PRICING, PRICING, "testclasses"), (REPORT, TOP, "main"), (GROUP, "LZSANDBOX_TOOLSTOP", "main")],
)
async def test_a_test_class_that_sap_omits_is_named(developer, sap, risk, name, holder, include):
    sap.repository.named(holder).active[include] += unit_test_class("ltc_safe") + unit_test_class(
        "ltc_risky", risk
    )
    answer = await developer.call("sap_run_unit_tests", objectName=name)
    assert (answer["status"], answer["skipped"]) == ("incomplete", ["LTC_RISKY"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("CLASS a DEFINITION FOR TESTING. METHODS: setup, t FOR\r\n TESTING. ENDCLASS.", ["A"]),
        (
            "CLASS double DEFINITION FOR TESTING INHERITING FROM zcl_real. METHODS m REDEFINITION. ENDCLASS.",
            [],
        ),
        ("CLASS a DEFINITION FOR TESTING INHERITING FROM zcl_tests RISK LEVEL DANGEROUS. ENDCLASS.", ["A"]),
        (
            "CLASS b DEFINITION ABSTRACT FOR TESTING. METHODS t FOR TESTING. ENDCLASS."
            " CLASS c DEFINITION FOR TESTING INHERITING FROM b. ENDCLASS.",
            ["C"],
        ),
        (
            "CLASS a DEFINITION DEFERRED.\n* CLASS a DEFINITION FOR TESTING.\nx = 'METHODS t FOR TESTING.'.",
            [],
        ),
        ("CLASS a DEFINITION FOR TESTING INHERITING FROM a. ENDCLASS.", []),
    ],
)
def test_only_classes_with_tests_are_expected_to_run(source, expected):
    assert runnable_test_classes([source], ["harmless"]) == expected


@pytest.mark.parametrize(
    ("whole", "part"), [(REPORT, TOP), (REPORT, "ZNESTED"), (GROUP, MODULE), (GROUP, "LZSANDBOX_TOOLSTOP")]
)
async def test_the_drafts_of_its_parts_are_an_objects_drafts(developer, sap, whole, part):
    sap.add("ZNESTED", "PROG/I", "DATA a.\n")
    sap.repository.named(TOP).active["main"] += "INCLUDE znested.\n"
    sap.repository.named(whole).active["main"] += unit_test_class("ltc")
    item = sap.repository.named(part)
    item.inactive["main"], item.changed_by = item.active["main"] + "nonsense here.", "OTHER_DEV"
    check = await developer.call("sap_check_syntax", objectName=whole)
    assert (check["syntax"], check["inactiveParts"], check["messages"][0]["object"]) == (
        "errors",
        [part],
        part,
    )
    atc, tests = [
        await developer.call(tool, objectName=whole) for tool in ("sap_run_atc", "sap_run_unit_tests")
    ]
    assert (atc["status"], tests["status"], part in tests["notes"][0]) == ("incomplete", "outdated", True)
    written = await developer.call(
        "sap_write_source", objectName=whole, oldText="CLASS ltc DEF", source=" CLASS ltc DEF", **REQUEST
    )
    assert written["syntax"] == "errors"


async def test_a_module_that_the_groups_tree_lacks_is_found_among_the_drafts(developer, sap):
    sap.on("/nodestructure", SimulatedResponse(200, []))
    sap.edit("ENDFUNCTION.", "", MODULE)
    assert (await developer.call("sap_check_syntax", objectName=GROUP))["syntax"] == "errors"


async def test_a_run_on_a_module_covers_the_drafts_of_its_group(agent, sap):
    sap.edit("POOL", "POOL ", "LZSANDBOX_TOOLSTOP")
    assert (await agent.call("sap_run_atc", objectName=MODULE))["status"] == "incomplete"


async def test_an_error_in_an_include_of_a_closed_package_counts_without_its_text(agent, sap):
    sap.repository.named(TOP).package = "ZOTHER_PACKAGE"
    sap.edit("PARAMETERS", "SECRETWORD", TOP)
    answer = await agent.call("sap_check_syntax", objectName=REPORT)
    assert (answer["syntax"], "SECRETWORD" in str(answer)) == ("errors", False)


async def test_an_inactive_include_is_activated_with_its_program_or_said(agent, sap):
    sap.edit("DECIMALS 2", "DECIMALS 3", TOP)
    sap.repository.named(TOP).package = "ZOTHER_PACKAGE"
    assert f"{TOP} stays inactive" in (await activation(agent, REPORT))["notes"][0]
    sap.repository.named(TOP).package = "ZMCP_SANDBOX"
    assert (await activation(agent, REPORT))["objects"] == [REPORT, TOP]
    assert sap.repository.named(TOP).inactive == {}


@pytest.mark.parametrize(
    "answer", [SimulatedResponse(200, []), EXCEPTION_WITH_200], ids=["empty", "exception"]
)
@pytest.mark.parametrize(("old", "new"), [("* 5", "* 6"), ("Large orders", "LARGE ORDERS"), ("* 5", "*  5")])
async def test_a_write_that_leaves_the_old_text_is_an_error(developer, sap, answer, old, new):
    sap.on("PUT ", answer)
    error = await developer.error("sap_write_source", **CLASS, oldText=old, source=new)
    assert (error["code"], "looks unchanged" in error["readBack"]["state"]) == ("outcome_unknown", True)
    assert ("Could not save" in error["message"], sap.repository.locks) == (answer is EXCEPTION_WITH_200, {})


@pytest.mark.parametrize("shown", ["draft", "active", "nothing"])
@pytest.mark.parametrize("with_exception", [False, True])
async def test_a_write_whose_read_lags_succeeds_and_can_be_undone(
    developer, sap, monkeypatch, shown, with_exception
):
    monkeypatch.setattr("spile.abap.polling.LAG_SECONDS", 30)  # the lag ends by a count of reads, not by time
    active = sap.source()
    sap.edit(">= 1000", ">= 900")
    before = sap.source()
    lag(sap, "PUT ", 4, lambda request: {"draft": before, "active": active, "nothing": ""}[shown])
    sap.on("PUT ", lambda request: with_exception and sap.simulator.handle(request) and EXCEPTION_WITH_200)
    written = await developer.call("sap_write_source", **SIX_PERCENT)
    assert "reformatted" not in str(written)
    await developer.call("undo_change", changeId=written["changeId"])
    assert sap.source() == before


@pytest.mark.parametrize(
    "layout", [str.upper, lambda text: text + "* added by SAP\r\n"], ids=["case", "addition"]
)
async def test_a_text_that_sap_reformats_is_saved(developer, sap, layout):
    sap.on(
        "PUT ",
        lambda request: sap.simulator.handle(request._replace(body=layout(request.body.decode()).encode())),
    )
    assert "reformatted" in (await developer.call("sap_write_source", **SIX_PERCENT))["notes"][0]


async def test_an_exception_with_status_200_is_neither_source_nor_a_lock(developer, sap):
    sap.on("=LOCK", AdtFault(200, "ResourceNoAccess", "Editing", "EU", "510", "OTHER_DEV").response)
    assert (await developer.error("sap_write_source", **SIX_PERCENT))["lockedBy"] == "OTHER_DEV"
    sap.on("/source/main", EXCEPTION_WITH_200)
    assert "Could not save" in (await developer.error("sap_read_source", **CLASS))["message"]


@pytest.fixture
def shared_include(sap):
    for name, package in (("ZA_CLOSED", "ZOTHER_PACKAGE"), ("ZZ_OPEN", "ZMCP_SANDBOX")):
        sap.add(name, "PROG/P", f"REPORT x.\nINCLUDE {TOP}.\n", package)
    sap.edit("DECIMALS 2", "DECIMALS 3", TOP)


async def test_an_include_is_checked_and_activated_in_its_open_programs(agent, sap, shared_include):
    answers = [
        await agent.call("sap_check_syntax", objectName=TOP),
        await agent.call("sap_write_source", objectName=TOP, oldText="3", source="4", **REQUEST),
        await activation(agent, TOP),
    ]
    assert [each["mainPrograms"] for each in answers] == [[REPORT, "ZZ_OPEN"]] * 3
    assert all("policy closes" in each["notes"][0] and "ZA_CLOSED" not in str(each) for each in answers)
    assert not [each for each in sap.requests if b"za_closed" in each.body]


async def test_an_include_that_breaks_its_second_program_is_not_activated(agent, sap, shared_include):
    message = tag("chkrun:checkMessage", chkrun_type="E", chkrun_shortText="Declared twice")
    report = xml(tag("chkrun:checkRunReports", tag("chkrun:checkReport", message, chkrun_status="processed")))
    sap.on("/checkruns", lambda request: report if b"zz_open" in request.body else None)
    [shown] = (await agent.call("sap_check_syntax", objectName=TOP))["messages"]
    error = await activation(agent, TOP, "error")
    assert (shown["text"], error["activated"]) == ("Declared twice (in ZZ_OPEN)", False)
    assert ("ZZ_OPEN" in error["message"], sap.sent("POST /activation")) == (True, [])


async def test_an_include_of_closed_programs_only_is_refused(agent, sap):
    sap.repository.named(REPORT).package = "ZOTHER_PACKAGE"
    for tool in ("sap_check_syntax", "sap_activate"):
        assert (await agent.error(tool, objectName=TOP))["code"] == "package_not_allowed"
    assert sap.sent("/checkruns") == []


@pytest.mark.parametrize("keeps_draft", [True, False])
@pytest.mark.parametrize("reads", [4, 1000])
async def test_reads_that_lag_after_an_activation_are_repeated(developer, sap, keeps_draft, reads):
    old = sap.source()
    sap.edit("* 5", "* 6")
    draft = sap.source()
    lag(
        sap,
        "POST /activation",
        reads,
        lambda request: draft if keeps_draft and "=inactive" in request.query else old,
    )
    if reads == 4:
        assert await activation(developer, PRICING) == {"activated": True, "objects": [PRICING]}
    else:
        error = await activation(developer, PRICING, "error")
        assert (error["code"], "activated" in error) == ("outcome_unknown", False)


async def test_a_function_group_that_stays_listed_is_active(agent, sap):
    listed = tag("adtcore:objectReference", **sap.repository.named(GROUP).reference())
    sap.on("/inactiveobjects", xml(tag("adtcore:objectReferences", listed)))
    sap.edit("pong", "ping", MODULE)
    assert (await activation(agent, GROUP))["objects"] == [GROUP, MODULE]


@pytest.mark.parametrize("name", [PRICING, REPORT, GROUP])
@pytest.mark.parametrize("changed_by", ["DEV_USER", "OTHER_DEV"])
async def test_an_inactive_text_pool_is_shown_and_activated_along(developer, sap, name, changed_by):
    item = sap.repository.named(name)
    item.inactive_texts, item.changed_by = {"symbols": "001=Hello"}, changed_by
    changes = (await pending_approval(developer, "sap_activate", objectName=name)).proposal.changes
    assert "+001=Hello" in changes[-1].diff
    assert (await activation(developer, name))["textElements"] == [name]
    assert (item.texts, item.inactive_texts) == ({"symbols": "001=Hello"}, {})


async def test_a_text_pool_that_stays_inactive_is_no_success(developer, sap):
    sap.repository.named(REPORT).inactive_texts = {"symbols": "001=Hello"}
    sap.on(
        "POST /activation", lambda request: b"/textelements/" in request.body and SimulatedResponse(200, [])
    )
    assert "text pool" in (await activation(developer, REPORT, "error"))["message"]


async def test_atc_goes_by_its_list_and_not_by_its_count(developer, sap):
    answers = []
    sap.on("POST /atc/runs", lambda request: answers.append(sap.simulator.handle(request)) or answers[0])
    assert (await developer.call("sap_run_atc", **CLASS))["status"] == "clean"
    assert b"0,0,44" in answers[0].body


async def test_a_variant_that_sap_would_replace_silently_is_refused(developer, sap):
    assert (await developer.error("sap_run_atc", **CLASS, variant="DEFUALT"))["target"] == "variant"
    assert (await developer.call("sap_run_atc", **CLASS, variant="default"))["status"] == "clean"


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (
            "source/main#type=CLAS%2FOM;name=CALCULATE_DISCOUNT;start=2",
            {"method": "CALCULATE_DISCOUNT", "line": 13},
        ),
        ("methods/calculate_discount#start=2", {"method": "CALCULATE_DISCOUNT", "line": 13}),
        ("source/main#start=2;type=CLAS%2fOM;name=NET_AMOUNT", {"method": "NET_AMOUNT", "line": 20}),
        (
            "includes/testclasses#type=CLAS%2FOLD;name=LTC_PRICING%20%20LARGE_ORDER;start=3",
            {"include": "testclasses", "method": "LTC_PRICING->LARGE_ORDER", "line": 15},
        ),
        ("source/main#type=CLAS%2FOM;name=GONE;start=2", {"method": "GONE", "lineInMethod": 2}),
        ("source/main#start=2", {"line": 2}),
    ],
)
async def test_a_line_that_counts_from_its_method_becomes_a_line_of_the_source(
    developer, sap, place, expected
):
    uri = f"{sap.repository.named(PRICING).uri}/{place}"
    finding = tag("object", tag("finding", location=uri, priority=1))
    message = tag("checkMessage", type="E", uri=uri)
    sap.on("GET /atc/worklists/", xml(tag("worklist", tag("objects", finding))))
    sap.on("/checkruns", xml(tag("checkRunReports", tag("checkReport", message, status="processed"))))
    for tool in ("sap_run_atc", "sap_check_syntax"):
        [shown] = (await developer.call(tool, **CLASS))["messages"]
        assert shown == {"severity": "error", "text": shown["text"], "object": PRICING, **expected}


@pytest.mark.parametrize("how", [504, 502, "dropped"])
async def test_an_atc_run_whose_answer_is_lost_is_started_once_and_polled(agent, sap, how):
    def lose(request):
        sap.simulator.handle(request)
        if how == "dropped":
            raise ConnectionError
        return SimulatedResponse(how, [], b"<html>Gateway Timeout</html>")

    early = xml(tag("worklist", tag("objects", tag("object")), objectSetIsComplete="true"))
    sap.on("POST /atc/runs", lose)
    sap.on("GET /atc/worklists/", lambda request: early if len(sap.sent("GET /atc/worklists/")) < 3 else None)
    assert (await agent.call("sap_run_atc", objectName=REPORT))["status"] == "findings"
    assert len(sap.sent("POST /atc/runs")) == 1


def record(sap, *entries):
    sap.repository.requests[0].tasks[0].items += [RepositoryObject(*each, "ZMCP_SANDBOX") for each in entries]


def with_binding(sap, package="ZMCP_SANDBOX", defaults_in="ZMCP_SANDBOX"):
    hits = {"ZUI_X_O4": ("SRVB/SVB", package), "0FF61628HT": ("SUSH", defaults_in)}

    def search(request):
        name, wanted = query_of(request)["query"], query_of(request).get("objectType", "")
        if name not in hits or not hits[name][0].startswith(wanted):
            return None
        hit = tag("objectReference", name=name, type=hits[name][0], packageName=hits[name][1])
        return xml(tag("objectReferences", hit))

    sap.on("/search", search)
    sap.on("/businessservices/bindings/", xml(tag("serviceBinding")))
    record(
        sap,
        ("ZUI_X_O4", "SRVB"),
        ("ZUI_X_O4", "G4BA"),
        ("0FF61628HT", "SUSH"),
        ("ZUI_X_O4      0001", "IWSV"),
    )


async def test_generated_and_deleted_entries_are_shown_as_what_they_are_and_released(agent, sap):
    with_binding(sap)
    record(sap, ("ZCL_GONE", "CLAS/OC"), ("Z_GONE", "FUGR/FF"))
    changes = (await pending_approval(agent, "sap_release_transport", **REQUEST)).proposal.changes
    notes = {each.target: each.note for each in changes}
    assert "service group" in notes["G4BA ZUI_X_O4 (generated)"]
    assert "authorization defaults" in notes["SUSH 0FF61628HT (generated)"]
    assert "deletes it" in notes["CLAS/OC ZCL_GONE (deleted)"]
    listed = await agent.call("sap_list_transports", **REQUEST)
    assert ({row[1] for row in listed["rows"]}, "notes" in listed) == (set(notes) - {"DEVK900010"}, False)
    approval = await approved(agent, "sap_release_transport", **REQUEST)
    assert (await agent.call("complete_approval", approvalId=approval))["released"]


@pytest.mark.parametrize(
    ("prepare", "code"),
    [
        (lambda sap: with_binding(sap, package="ZOTHER_PACKAGE"), "package_not_allowed"),
        (lambda sap: with_binding(sap, defaults_in="ZOTHER_PACKAGE"), "package_not_allowed"),
        (lambda sap: record(sap, ("ABC123HT", "SUSH")), "object_unresolved"),
        (lambda sap: record(sap, ("CL_GONE", "CLAS/OC")), "namespace_not_allowed"),
        (
            lambda sap: (
                record(sap, ("ZGONE", "PROG/P")),
                sap.on("/transportchecks", asx(fields(TADIRDEVC="ZOTHER"))),
            ),
            "package_not_allowed",
        ),
    ],
)
async def test_generated_and_deleted_entries_pass_the_policy_too(agent, sap, prepare, code):
    prepare(sap)
    assert ((await agent.error("sap_release_transport", **REQUEST))["code"], sap.changes) == (code, [])


async def test_a_deleted_object_of_an_unknown_package_is_never_released_unseen(sap, tmp_path):
    record(sap, ("ZCL_GONE", "CLAS/OC"))
    sap.on("/transportchecks", failure(404))
    policy = {"tools": {"sap_release_transport": {"requiresApproval": False}}}
    async with developer_at(sap, tmp_path, policy) as agent:
        assert "needs an approver" in (await agent.error("sap_release_transport", **REQUEST))["message"]
    assert sap.changes == []


async def test_release_740_is_asked_for_a_class_by_its_media_type(developer, sap):
    sap.repository.release = 740
    assert (await developer.call("sap_read_metadata", **CLASS))["package"] == "ZMCP_SANDBOX"
    assert (await developer.call("sap_check_syntax", **CLASS))["syntax"] == "ok"


@pytest.mark.parametrize("status", [400, 403])
async def test_a_discovery_that_refuses_the_stateful_header_still_gives_its_token(developer, sap, status):
    sap.on(
        "discovery",
        lambda request: request.headers["X-sap-adt-sessiontype"] == "stateful" and failure(status),
    )
    assert (await developer.call("sap_write_source", **SIX_PERCENT))["saved"] == "inactive"


async def test_a_reissued_session_cookie_replaces_the_configured_one(sap, tmp_path):
    system = sap.settings(headers={"Cookie": "MYSAPSSO2=ticket; SAP_SESSIONID_DEV_100=lapsed"})
    async with developer_at(sap, tmp_path, abap={"dev": system}) as agent:
        assert (await agent.call("sap_write_source", **SIX_PERCENT))["syntax"] == "ok"
    cookie = sap.sent("PUT ")[0].headers["Cookie"]
    assert ("MYSAPSSO2=ticket" in cookie, "lapsed" in cookie) == (True, False)


@pytest.mark.parametrize(("release", "text"), [(740, "release 7.40"), (750, "release 7.50")])
async def test_a_lock_that_an_old_release_drops_names_the_release_and_the_remedy(
    developer, sap, release, text
):
    sap.repository.release = release
    message = (await developer.error("sap_write_source", **SIX_PERCENT))["message"]
    assert (text in message, "abapfs_extensions" in message) == (True, True)


@pytest.mark.parametrize("status", [400, 401, 403])
async def test_a_logon_page_in_place_of_a_lock_conflict_is_a_conflict(developer, sap, status):
    sap.repository.release = 750
    sap.repository.locks[sap.repository.named(PRICING)] = EnqueueLock("H", "OTHER_DEV", "theirs")
    sap.on("=LOCK", lambda request: status != 401 and logon_page(status))
    sap.on("POST /activation", logon_page(status))
    for error in (
        await developer.error("sap_write_source", **SIX_PERCENT),
        await activation(developer, PRICING, "error"),
    ):
        assert (error["code"], "locked" in error["message"]) == ("conflict", True)
    assert "* 5" in await developer.text("sap_read_source", **CLASS)


async def test_release_750_shows_what_its_list_has_of_a_dump(developer, sap):
    sap.repository.release = 750
    listed = await developer.call("sap_read_dumps")
    text = await developer.text("sap_read_dumps", id=listed["rows"][0][-1])
    assert (
        "24 hours" in listed["notes"][-1],
        "COMPUTE_INT_ZERODIVIDE" in text,
        "Division by zero" in text,
    ) == (True, True, True)
    closed = await developer.error("sap_read_dumps", id=sap.repository.dumps[1].id)
    assert (closed["code"], (await developer.error("sap_read_dumps", id="1"))["code"]) == (
        "package_not_allowed",
        "not_found",
    )


async def test_function_modules_are_listed_with_their_package_and_their_group(agent):
    for narrowing in ({}, {"objectType": "FUNC"}, {"objectType": "FUNC", "pattern": "Z_*"}):
        rows = (await agent.call("sap_search_objects", package="ZMCP_SANDBOX", **narrowing))["rows"]
        assert [MODULE, "FUGR/FF", "ZMCP_SANDBOX"] in rows
    assert [MODULE, "FUGR/FF"] in (await agent.call("sap_read_metadata", objectName=GROUP))["parts"]


@pytest.mark.parametrize(
    ("above", "every"),
    [("", 0), ("ZMCP_SANDBOX", 1), ("ZMCP_SANDBOX_UTIL", 1), ("ZMCP_SANDBOX", 100)],
    ids=["closed", "open", "deep", "few open"],
)
async def test_a_short_page_of_many_hits_takes_few_requests(sap, tmp_path, above, every):
    is_open = [bool(every) and n % every == every - 1 for n in range(300)]
    sap.repository.items += [
        RepositoryObject(f"ZPK{n}", "DEVC/K", above if is_open[n] else "") for n in range(300)
    ]
    for n in range(1000):
        sap.add(f"ZMANY{n:04}", "PROG/P", "", f"ZPK{n % 300}")
    expected = [f"ZMANY{n:04}" for n in range(1000) if is_open[n % 300]]
    async with developer_at(sap, tmp_path, policy_file=EVERYDAY_POLICY) as agent:
        first = await agent.call("sap_search_objects", pattern="ZMANY*", limit=5)
        assert len(sap.requests) < 30
        second = await agent.call("sap_search_objects", pattern="ZMANY*", limit=5, skip=5)
    assert [row[0] for row in first["rows"] + second["rows"]] == expected[:10]
    assert first.get("nextSkip") == (5 if expected else None)


@pytest.mark.parametrize("status", [400, 403, 500])
async def test_a_text_pool_that_cannot_be_read_is_said(developer, sap, status):
    sap.on("GET /textelements/", failure(status))
    assert "may still be inactive" in (await activation(developer, REPORT))["notes"][0]


async def test_a_status_that_lags_after_a_release_is_read_again(developer, sap):
    request = sap.repository.requests[0]
    stale = [xml(tag("tm:root", tag("tm:request", tm_number=request.number, tm_status="D")))] * 2
    sap.on(
        f"GET /cts/transportrequests/{request.number}",
        lambda sent: request.status == "R" and stale and stale.pop(),
    )
    approval = await approved(developer, "sap_release_transport", **REQUEST)
    assert ((await developer.call("complete_approval", approvalId=approval))["released"], stale) == (True, [])


async def test_hits_that_were_left_undecided_are_not_called_closed(sap, tmp_path):
    for n in range(30):
        sap.add(f"Z_MANY{n}", "FUGR/FF", "").group = sap.repository.named(GROUP)
    async with developer_at(sap, tmp_path, ANY_TYPE) as agent:
        answer = await agent.call("sap_search_objects", pattern="Z_MANY*", limit=2)
    assert (answer["nextSkip"], {"notes", "count"} & set(answer)) == (2, set())


@pytest.mark.parametrize("lose", [lambda text: text[:-12], lambda text: text.replace("€", "#")])
async def test_a_text_that_lost_code_is_not_called_reformatted(developer, sap, lose):
    sap.on(
        "PUT ",
        lambda request: sap.simulator.handle(request._replace(body=lose(request.body.decode()).encode())),
    )
    error = await developer.error("sap_write_source", **CLASS, oldText="* 5", source="* 6 * strlen( '€' )")
    assert (error["code"], "has changed" in error["readBack"]["state"]) == ("outcome_unknown", True)


async def test_atc_on_a_package_is_not_clean_if_sap_names_only_some_objects(agent, sap):
    sap.on("GET /atc/worklists/", xml(tag("worklist", tag("objects", tag("object", name=PRICING)))))
    answer = await agent.call("sap_run_atc", package="ZMCP_SANDBOX")
    assert (answer["status"], REPORT in answer["notes"][0], PRICING in answer["notes"][0]) == (
        "incomplete",
        True,
        False,
    )


async def test_the_tests_of_a_request_cover_the_programs_of_its_includes(agent, sap):
    sap.repository.named(TOP).active["main"] += unit_test_class("ltc_risky", "RISK LEVEL DANGEROUS")
    record(sap, (TOP, "PROG/I"))
    answer = await agent.call("sap_run_unit_tests", **REQUEST)
    assert (answer["status"], answer["skipped"]) == ("incomplete", [f"{REPORT}: LTC_RISKY"])


async def test_a_service_group_is_judged_as_the_binding_of_its_name(agent, sap):
    with_binding(sap)
    sap.repository.items.append(RepositoryObject("ZUI_THEIRS", "SRVB/SVB", "ZOTHER_PACKAGE"))
    record(sap, ("ZUI_THEIRS", "G4BA"))
    assert (await agent.error("sap_release_transport", **REQUEST))["code"] == "package_not_allowed"


async def test_generated_entries_are_known_without_their_binding_in_the_request(agent, sap):
    with_binding(sap)
    items = sap.repository.requests[0].tasks[0].items
    items[:] = [each for each in items if each.type != "SRVB"]
    changes = (await pending_approval(agent, "sap_release_transport", **REQUEST)).proposal.changes
    assert "SUSH 0FF61628HT (generated)" in [each.target for each in changes]


@pytest.mark.parametrize(("is_gone", "label"), [(True, f"{PRICING} (deleted)"), (False, PRICING)])
async def test_an_entry_marked_as_deleted_is_read_though_the_search_finds_it(agent, sap, is_gone, label):
    def marked(request):
        answer = sap.simulator.handle(request)
        return SimulatedResponse(200, [], answer.body.replace(b"tm:pgmid", b'tm:obj_func="D" tm:pgmid'))

    sap.on("GET /cts/transportrequests/", marked)
    sap.on("GET /oo/classes/", lambda request: is_gone and failure(404))
    changes = (await pending_approval(agent, "sap_release_transport", **REQUEST)).proposal.changes
    assert changes[1].target == f"CLAS/OC {label}"


async def test_a_tables_technical_settings_are_activated_as_a_part_of_it(developer, sap):
    table = sap.repository.named("ZSANDBOX_ORDER")
    table.inactive["main"] = table.active["main"] + "// changed"
    settings = tag(
        "ref", uri="/sap/bc/adt/ddic/db/settings/x", type="TABL/DTT", name=table.name, parentUri=table.uri
    )
    references = tag("ref", uri=table.uri, type=table.type, name=table.name), settings
    asked = xml(tag("inactiveObjects", [tag("entry", tag("object", each)) for each in references]))

    def confirm(request):
        table.active, table.inactive = table.latest, {}
        return SimulatedResponse(200, [])

    sap.on("preauditRequested=true", asked)
    sap.on("preauditRequested=false", confirm)
    assert (await activation(developer, table.name))["objects"] == [table.name]
    assert b"TABL/DTT" in sap.sent("preauditRequested=false")[0].body
