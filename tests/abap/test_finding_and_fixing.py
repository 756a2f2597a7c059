"""Text search, where-used lines, versions, dumps, runs on several objects, and several edits in one write."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spile.abap.dumps import parse_call_stack, parse_dump, summary_call_stack, summary_without_values
from spile.abap.repository import parse_text_search
from spile.abap.text_edits import replace_passage
from spile.abap.unit_tests import parse_run_status, parse_unit_run
from spile.abap.versions import parse_versions, parse_versions_link
from spile.abap.where_used import parse_usage_lines, parse_usages
from spile.core.plan import ToolClient
from spile.demo.adt.protocol import plain, tag, xml
from spile.demo.http import SimulatedResponse
from tests.support.abap import EVERYDAY_POLICY, PRICING, approved, developer_at, failure, query_of, recording

CLASS, STATISTICS = {"objectName": PRICING}, "ZCL_ORDER_STATISTICS"


@pytest.fixture
async def everyday(sap, tmp_path):
    async with developer_at(sap, tmp_path, policy_file=EVERYDAY_POLICY) as agent:
        yield agent


async def activate(agent, name):
    return await agent.call(
        "complete_approval", approvalId=await approved(agent, "sap_activate", objectName=name)
    )


async def test_the_samples_dump_leads_to_a_bug_that_a_test_shows_and_an_edit_fixes(developer):
    [(_, error, name, _, dump_id)] = (await developer.call("sap_read_dumps"))["rows"]
    dump = await developer.text("sap_read_dumps", id=dump_id)
    assert (error, f"It ended in {STATISTICS}, line 15." in dump) == ("COMPUTE_INT_ZERODIVIDE", True)
    assert dump.endswith(f"=>AVERAGE_WITH_FEES: {STATISTICS}, line 20, method AVERAGE_WITH_FEES")
    named = {"objectName": name}
    line = (await developer.text("sap_read_source", **named, lines="15")).split("\n")[1]
    assert line.strip() == "rv_average = iv_total / iv_orders."
    assert (await developer.call("sap_run_unit_tests", **named))["status"] == "passed"

    test = (
        "METHOD no_orders. DATA(it) = NEW zcl_order_statistics( ).\n"
        "DATA(average) = it->average_with_fees( iv_total = 0 iv_orders = 0 ).\n"
        "cl_abap_unit_assert=>assert_equals( act = average exp = 0 ). ENDMETHOD.\n"
    )
    edits = [
        {"oldText": "METHODS busy_day", "source": "METHODS no_orders FOR TESTING. METHODS busy_day"},
        {"oldText": "METHOD busy_day", "source": f"{test}METHOD busy_day"},
    ]
    await developer.call(
        "sap_write_source", **named, include="testclasses", edits=edits, transport="DEVK900010"
    )
    await activate(developer, name)
    assert "CX_SY_ZERODIVIDE" in (await developer.call("sap_run_unit_tests", **named))["messages"][0]["text"]

    await developer.call(
        "sap_write_source", **named, oldText=line, source=f"IF iv_orders > 0.\n{line}\nENDIF."
    )
    await activate(developer, name)
    assert await developer.call("sap_run_unit_tests", **named) == {
        "status": "passed",
        "passed": 2,
        "failed": 0,
    }


async def test_other_users_dumps_are_listed_in_open_packages_without_closed_calls(developer, sap):
    own, closed = sap.repository.dumps
    theirs = replace(own, id="2", user="OTHER_DEV", stack=own.stack + closed.stack)
    sap.repository.dumps += [theirs, replace(closed, id="3", user="OTHER_DEV")]
    assert [row[3] for row in (await developer.call("sap_read_dumps"))["rows"]] == ["DEV_USER", "OTHER_DEV"]
    assert [row[4] for row in (await developer.call("sap_read_dumps", user="other_dev"))["rows"]] == ["2"]
    text = await developer.text("sap_read_dumps", id="2")
    assert ("ZCL_OTHER" in text, "4711" in text, text.endswith("policy closes)")) == (False, False, True)
    assert (await developer.error("sap_read_dumps", user="a),or(x"))["target"] == "user"


@pytest.mark.parametrize("index", ["on", "off", "absent"])
async def test_a_text_is_found_with_its_line_in_open_objects(everyday, sap, index):
    sap.on("/textsearch", lambda request: index == "off" and failure(500))
    sap.repository.release = 750 if index == "absent" else 758
    sap.edit("'pong'", "Net_Amount", "Z_SANDBOX_PING")
    rows = (await everyday.call("sap_search_objects", text="net_amount"))["rows"]
    assert sorted(tuple(row[:1] + row[2:4]) for row in rows) == [
        (PRICING, "", 6),
        (PRICING, "", 19),
        (PRICING, "testclasses", 15),
        ("Z_SANDBOX_PING", "", 3),
    ]
    page = await everyday.call("sap_search_objects", text="net_amount", limit=2, skip=1)
    assert (page["rows"], page["nextSkip"]) == (rows[1:3], 3)
    for narrowing, count in (
        ({"objectType": "FUNC"}, 1),
        ({"pattern": "ZCL*"}, 3),
        ({"package": "ZMCP_SANDBOX_UTIL"}, 0),
    ):
        assert (await everyday.call("sap_search_objects", text="net_amount", **narrowing))["count"] == count
    assert sap.sent("zcl_other/source") == []


async def test_where_used_gives_the_lines_of_open_users(everyday, sap):
    source = sap.repository.named(STATISTICS).active
    source["main"] = source["main"].replace("iv_total / iv_orders", f"{PRICING}=>rate")
    answer = await everyday.call("sap_where_used", **CLASS)
    lines = {row[0]: row[4] for row in answer["rows"]}
    assert lines[STATISTICS] == [f"line 15, method AVERAGE_AMOUNT: rv_average = {PRICING}=>rate."]
    assert lines["ZSANDBOX_REPORT"][0].startswith("line 7: DATA(discount)")
    assert b"zcl_other" not in sap.sent("/usageSnippets")[0].body
    for status in 404, 500:
        sap.on("/usageSnippets", failure(status))
        assert "does not give the lines" in (await everyday.call("sap_where_used", **CLASS))["notes"][-1]


@pytest.mark.parametrize(
    ("name", "include", "old"),
    [(PRICING, "main", "* 5"), (PRICING, "testclasses", "1900"), ("ZSANDBOX_REPORT", "main", "p_amount")],
)
async def test_versions_are_listed_read_and_compared(developer, sap, name, include, old):
    async def read(**arguments):
        return (await developer.text("sap_read_source", objectName=name, include=include, **arguments)).split(
            "\n"
        )

    first = sap.source(name, include)
    sap.edit(old, "second", name, include)
    sap.repository.named(name).activate()
    sap.edit("second", "third", name, include)
    assert [line.split()[0] for line in (await read(version="list"))[1:]] == ["inactive", "active", "1"]
    assert (await read(version="00001"))[1:] == (await read(version=1))[1:] == first.splitlines()
    for arguments, removed, added in (
        ({"diffFrom": "1", "version": "active"}, old, "second"),
        ({"diffFrom": "active"}, "second", "third"),
    ):
        minus, plus = [line for line in await read(**arguments) if line[:1] in ("+", "-")]
        assert (minus[0], removed in minus, plus[0], added in plus) == ("-", True, "+", True)
    error = await developer.error("sap_read_source", objectName=name, include=include, version="7")
    assert error["validOptions"] == ["inactive", "active", "1"]


async def test_reading_an_earlier_version_is_not_reading_the_present_one(developer, sap):
    sap.edit("* 5", "* 6")
    sap.repository.named(PRICING).activate()
    await developer.text("sap_read_source", **CLASS, version="1")
    assert (await developer.error("sap_write_source", **CLASS, source="DATA a."))["code"] == "conflict"


async def test_a_version_link_to_another_object_is_not_followed(developer, sap):
    content = tag("content", src="/sap/bc/adt/oo/classes/zcl_other/source/main")
    sap.on("/versions?", xml(tag("feed", tag("entry", [content, tag("id", "00001")]))))
    sap.on("zcl_other", plain("secret"))
    assert "leads away" in (await developer.error("sap_read_source", **CLASS, version="1"))["message"]


async def test_the_users_inactive_objects_are_listed(everyday, sap):
    sap.edit("* 5", "* 6")
    sap.edit("( 1 )", "( 2 )", "ZCL_OTHER")
    sap.repository.named("ZSANDBOX_REPORT").inactive_texts["symbols"] = "001=New"
    answer = await everyday.call("sap_search_objects", inactive=True)
    assert ([row[0] for row in answer["rows"]], "left out" in answer["notes"][0]) == (
        [PRICING, "ZSANDBOX_REPORT"],
        True,
    )
    assert (await everyday.call("sap_search_objects", inactive=True, package="ZMCP_SANDBOX_UTIL"))[
        "rows"
    ] == []


class ProgressClient(ToolClient):
    def __init__(self):
        self.steps = []

    async def progress(self, done, total=None, message=None):
        self.steps.append(message)


@pytest.mark.parametrize("release", [758, 750])
async def test_tests_and_atc_run_on_a_package_with_progress(everyday, sap, release):
    sap.repository.release, everyday.client = release, ProgressClient()
    tests = await everyday.call("sap_run_unit_tests", package="zmcp_sandbox")
    assert (tests, bool(everyday.client.steps)) == (
        {"status": "passed", "objects": 5, "passed": 3, "failed": 0},
        True,
    )
    atc = await everyday.call("sap_run_atc", objectName="ZMCP_SANDBOX")
    assert (atc["status"], atc["messages"][0]["object"]) == ("findings", "ZSANDBOX_REPORT")
    assert (len(sap.sent("POST /atc/runs")), everyday.client.steps[-1][:4]) == (1, "ATC:")
    assert not [each for each in sap.requests if b"/packages/" in each.body]

    sources = sap.repository.named(STATISTICS).active
    sources["testclasses"] = (
        sources["testclasses"].replace("HARMLESS", "CRITICAL").replace("ltc_statistics", "ltc_pricing")
    )
    tests = await everyday.call("sap_run_unit_tests", package="ZMCP_SANDBOX")
    assert (tests["status"], tests["skipped"]) == ("incomplete", [f"{STATISTICS}: LTC_PRICING"])


async def test_a_run_on_a_request_leaves_out_closed_objects_and_is_then_incomplete(developer, sap):
    async def statuses():
        return [
            (await developer.call(tool, transport="DEVK900010"))["status"]
            for tool in ("sap_run_unit_tests", "sap_run_atc")
        ]

    assert await statuses() == ["passed", "clean"]
    sap.repository.requests[0].tasks[0].items.append(sap.repository.named("ZCL_OTHER"))
    assert await statuses() == ["incomplete", "incomplete"]
    assert (await developer.error("sap_run_unit_tests", transport="DEVK900020"))[
        "code"
    ] == "package_not_allowed"
    assert not [each for each in sap.requests if b"zcl_other" in each.body.lower()]
    assert "one of" in (await developer.error("sap_run_atc", **CLASS, transport="DEVK900010"))["message"]


async def test_several_edits_are_one_write_with_one_undo(developer, sap):
    before = sap.source()
    edits = [
        {"oldText": "iv_amount", "source": "iv_gross", "replaceAll": True},
        {"method": "net_amount", "source": "    rv_net = 1."},
        {"old_string": "iv_gross * 5", "new_string": "iv_gross * 6"},
    ]
    written = await developer.call("sap_write_source", **CLASS, edits=edits)
    expected = before.replace("iv_amount - calculate_discount( iv_amount )", "1").replace(
        "iv_amount", "iv_gross"
    )
    assert (sap.source(), len(sap.sent("PUT "))) == (expected.replace("* 5", "* 6"), 1)
    await developer.call("undo_change", changeId=written["changeId"])
    assert sap.source() == before


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (
            {"edits": [{"oldText": "* 5", "source": "* 6"}, {"oldText": "* 5", "source": "* 7"}]},
            "Edit 2: oldText is not",
        ),
        ({"edits": [{"oldText": "* 5"}]}, "Edit 1 needs source"),
        ({"edits": [{"source": "DATA a."}]}, "oldText or method"),
        ({"edits": []}, "1 to 100"),
        ({"edits": [{"oldText": "* 5", "source": "* 6"}], "source": "x"}, "into each edit"),
        ({"source": "x", "replaceAll": True}, "needs oldText"),
        ({"oldText": " ", "source": "x" * 1_000_000, "replaceAll": True}, "10,000,000"),
        ({}, "needs source"),
    ],
)
async def test_a_bad_edit_names_its_cause_and_writes_nothing(developer, sap, arguments, text):
    assert text in (await developer.error("sap_write_source", **CLASS, **arguments))["message"]
    assert sap.changes == []


@settings(max_examples=100)
@given(*[st.text("a.\\*\n", min_size=1, max_size=size) for size in (20, 2, 3)])
def test_replacing_all_agrees_with_python_whatever_the_line_ends(rest, old, new):
    source = f"{rest}\n{old}"
    replaced = replace_passage(source.replace("\n", "\r\n"), old, new, every=True)
    assert replaced == source.replace(old, new).replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("name", "include", "link"),
    [
        ("metadata-class-758.xml", "macros", "includes/macros/versions"),
        ("metadata-class-750.xml", "main", "includes/main/versions"),
        ("metadata-class-758.xml", "testclasses", ""),
        ("metadata-function-group-758.xml", "main", "source/main/versions"),
        ("metadata-domain-758.xml", "main", "versions"),
    ],
)
def test_recorded_metadata_links_to_the_versions(name, include, link):
    assert parse_versions_link(recording(name), include) == link


def test_recorded_answers_give_identifiers_lines_and_test_classes():
    usages = {each.used_by.name: each for each in parse_usages(recording("where-used-class-btp.xml"))}
    assert usages["SZA0"].identifiers == ["ABAPFullName;SAPLSZA0;LSZA0T99;\\TY:CL_ABAP_UNIT_ASSERT"]
    assert str(parse_dump(recording("dump-detail.xml"), "ID").position) == "LSUSR_CERTRULEF01, line 27"
    assert parse_unit_run(recording("unit-pass.xml")).listed == {("ZCL_ABAPGIT_HASH", "LTCL_TEST")}


# The shared recordings hold none of the answers below. These follow the form that other clients publish.


def test_a_call_stack_is_read_by_its_columns():
    pool = f"{'ZCL_A':=<30}"
    rows = [
        "No.   Ty.          Program                             Include                             Line",
        "      Name",
        f"    4 METHOD       {pool}CP    {pool}CM043    97",
        "      ZCL_A=>ZIF_B~RUN",
        f"    3 METHOD       {pool}CP    {pool}CCIMP   266",
        "      LCL_APP=>START",
        "    2 FUNCTION     SAPLZFG                             LZFGU01  8",
        "      Z_RUN",
        "    1 MODULE (PBO) SAPMZDEMO                           MZDEMOO01                              10",
    ]
    assert [(each.owner[0], str(each.position)) for each in parse_call_stack(rows)] == [
        ("ZCL_A", "ZCL_A, line 97 of method ZIF_B~RUN"),
        ("ZCL_A", "ZCL_A implementations, line 266"),
        ("ZFG", "LZFGU01, line 8"),
        ("SAPMZDEMO", "MZDEMOO01, line 10"),
    ]


def test_a_dumps_summary_keeps_only_sections_without_variables():
    summary = (
        '<p>Oops &amp; more</p><h4 id="ERROR">Analysis</h4>Zero<h4>Variablen</h4>4711<table>4712</table>'
    )
    assert summary_without_values(summary) == ["Oops & more", "Analysis", "Zero"]


def test_snippets_versions_text_hits_and_run_states_are_parsed():
    uri = "/sap/bc/adt/oo/classes/zcl_a/source/main#type=CLAS%2FOM;name=RUN;start=2,10;end=2,17"
    snippets = tag("codeSnippets", tag("codeSnippet", tag("content", "  DATA a TYPE zx."), uri=uri))
    [line] = parse_usage_lines(
        tag(
            "usageSnippetResult", tag("codeSnippetObject", [tag("objectIdentifier", "ID"), snippets])
        ).encode()
    )
    assert (line.identifier, str(line.position), line.text) == (
        "ID",
        "ZCL_A, line 2 of method RUN",
        "DATA a TYPE zx.",
    )
    link = tag("link", href="/sap/bc/adt/cts/transportrequests/A4HK900123")
    [version] = parse_versions(tag("feed", tag("entry", [link, tag("id", "00012")])).encode())
    assert (version.name, version.transport) == ("12", "A4HK900123")
    hit = tag(
        "textSearchObject",
        [tag("adtMainObject", name="ZCL_A", type="CLAS/OC"), tag("textLine")],
        uri="/p?content=objectName%3AZCL_A%2CobjectType%3ACLAS",
    )
    found = parse_text_search(
        tag("textSearchResult", [hit, tag("textSearchObject", uri="/packages/z")]).encode()
    )
    assert [each.key for each in found] == [("ZCL_A", "CLAS/OC")]
    assert parse_run_status(tag("run", tag("progress", status="RUNNING", percentage=50)).encode()) == (
        "RUNNING",
        "50",
    )


def test_the_active_version_is_listed_once_however_often_sap_repeats_it():
    def entry(number, *more):
        return tag("entry", [tag("id", number), *more])

    entries = [entry("00000"), entry("00000", tag("updated", "2026")), entry("00000"), entry("00001")]
    listed = parse_versions(tag("feed", entries).encode())
    assert [(each.name, each.time) for each in listed] == [("active", "2026"), ("1", "")]


async def test_the_versions_of_a_program_are_not_shown_as_those_of_its_texts(developer):
    error = await developer.error(
        "sap_read_source", objectName="ZSANDBOX_REPORT", include="symbols", version="list"
    )
    assert error["code"] == "unsupported"


async def test_an_earlier_version_of_a_domain_is_json_too(everyday, sap):
    domain, uri = recording("metadata-domain-758.xml"), "/sap/bc/adt/ddic/domains/zstate"
    sap.add("ZSTATE", "DOMA/DD", "")
    entry = tag("entry", [tag("id", "00001"), tag("content", src=f"{uri}/versions/1/00001/content")])
    sap.on("/domains/zstate/versions?", xml(tag("feed", entry)))
    sap.on(
        "/domains/zstate",
        lambda request: (
            failure(406) if request.headers["Accept"] == "text/plain" else SimulatedResponse(200, [], domain)
        ),
    )
    assert "no difference" in await everyday.text("sap_read_source", objectName="ZSTATE", diffFrom="1")


def test_a_text_hit_that_is_a_method_names_its_class():
    hit = tag(
        "textSearchObject",
        [tag("adtMainObject", name="RUN", type="CLAS/OM"), tag("textLine")],
        uri="/sap/bc/adt/oo/classes/zcl_a/source/main#type=CLAS%2FOM;name=RUN",
    )
    assert [each.key for each in parse_text_search(tag("textSearchResult", hit).encode())] == [
        ("ZCL_A", "CLAS/OC")
    ]


async def test_a_common_text_is_found_in_the_open_packages_with_few_requests(everyday, sap):
    for number in range(600):
        sap.add(f"ZMANY{number}", "PROG/P", "WRITE 'needle'.", "ZOTHER_PACKAGE")
    sap.add("ZOWN", "PROG/P", "WRITE 'needle'.", "ZMCP_SANDBOX_UTIL")
    answer = await everyday.call("sap_search_objects", text="needle", limit=5)
    assert ([row[0] for row in answer["rows"]], "over 500 hits" in answer["notes"][0]) == (["ZOWN"], True)
    assert len(sap.requests) < 30


async def test_a_dump_without_its_text_still_names_its_line(developer, sap):
    sap.on("/formatted", failure(404))
    assert "line 15" in await developer.text("sap_read_dumps", id=sap.repository.dumps[0].id)


async def test_a_test_run_that_sap_aborts_is_not_waited_for(developer, sap):
    sap.on("GET /abapunit/runs/", xml(tag("run", tag("progress", status="ABORTED"))))
    error = await developer.error("sap_run_unit_tests", package="ZMCP_SANDBOX")
    assert ("ABORTED" in error["message"], len(sap.sent("GET /abapunit/runs/"))) == (True, 1)


@pytest.mark.parametrize("system", ["discovery-onprem.xml", "discovery-btp.xml"])
async def test_text_search_and_atc_send_the_parameters_that_recorded_systems_declare(everyday, sap, system):
    declared = recording(system).decode()
    await everyday.call("sap_search_objects", text="amount", package="ZMCP_SANDBOX")
    await everyday.call("sap_run_atc", package="ZMCP_SANDBOX")
    for request in sap.sent("/textsearch?")[0], sap.sent("POST /atc/runs?")[0]:
        [template] = re.findall(f'template="{request.path}({{[^"]*)"', declared)
        assert {*query_of(request)} - {"sap-client"} <= {*re.findall(r"\w+", template)}


def test_a_summary_gives_its_call_stack():
    def row(number, *cells):
        link = f'<a href="adt://DEV/sap/bc/adt/x#start=1">{number}</a>'
        return f"<tr>{''.join(f'<td><code>{each}</code></td>' for each in (link, *cells))}</tr>"

    pool = "ZCL_A".ljust(30, "=")
    rows = row(2, "ZIF_A~RUN", f"{pool}CP", f"{pool}CM001", 5) + row(1, "START", "ZREP", "ZREP_F01", 12)
    frames = summary_call_stack(f'<h4 id="STACK">Calls</h4><table>{rows}</table>')
    assert [(each.owner[0], str(each.position)) for each in frames] == [
        ("ZCL_A", "ZCL_A, line 5 of method ZIF_A~RUN"),
        ("ZREP", "ZREP_F01, line 12"),
    ]
