"""The ABAP tools that read: connection, search, source, metadata and dumps."""

import asyncio
import json
import re

import pytest
from mcp import Client

from spile.demo.http import SimulatedResponse
from spile.server.mcp_server import McpServer
from tests.support.abap import ANY_TYPE, EVERYDAY_POLICY, PRICING, developer_at, failure, query_of, recorded


async def test_the_tool_list_is_small(sap, tmp_path):
    systems = {"dev": sap.settings(), "sandbox": sap.settings()}
    async with developer_at(sap, tmp_path, abap=systems) as agent, Client(McpServer(agent.toolbox)) as client:
        tools = [
            each.model_dump(by_alias=True, exclude_none=True) for each in (await client.list_tools()).tools
        ]
    assert {"sap_write_source", "undo_change", "complete_approval"} <= {each["name"] for each in tools}
    assert len(tools) <= 19
    assert len(json.dumps(tools, separators=(",", ":"))) <= 8500
    assert sap.requests == []


async def test_eight_parallel_calls_on_a_fresh_connection_all_succeed(developer, sap):
    checks = [developer.call("sap_check_syntax", objectName=PRICING, source=f"DATA a{n}.") for n in range(8)]
    assert [each["syntax"] for each in await asyncio.gather(*checks)] == ["ok"] * 8
    assert [each.headers.get("X-CSRF-Token") for each in sap.requests].count("Fetch") == 1


async def test_a_refused_password_is_tried_once(sap, tmp_path):
    wrong = sap.settings(auth={"username": "DEV_USER", "password": "wrong"})
    async with developer_at(sap, tmp_path, abap={"dev": wrong}) as agent:
        errors = await asyncio.gather(*(agent.error("sap_read_source", objectName=PRICING) for _ in range(8)))
        errors.append(await agent.error("sap_test_connection"))
    assert ({each["code"] for each in errors}, len(sap.requests)) == ({"auth_failed"}, 1)


async def test_an_expired_session_is_renewed(developer, sap):
    await developer.call("sap_check_syntax", objectName=PRICING)
    sap.simulator.sessions.clear()
    assert (await developer.call("sap_check_syntax", objectName=PRICING))["syntax"] == "ok"


async def test_a_logon_page_with_status_200_is_a_failed_logon(developer, sap):
    sap.on(
        "GET",
        SimulatedResponse(200, [("Content-Type", "text/html")], b"<html><input type='password'></html>"),
    )
    assert (await developer.error("sap_read_source", objectName=PRICING))["code"] == "auth_failed"


async def test_with_several_systems_each_call_names_one(sap, tmp_path):
    async with developer_at(sap, tmp_path, abap={"dev": sap.settings(), "qa": sap.settings()}) as agent:
        assert (await agent.error("sap_test_connection"))["validOptions"] == ["dev", "qa"]
        answer = await agent.call("sap_test_connection", system="QA")
    assert (answer["system"], answer["user"], answer["client"], answer["release"]) == (
        "qa",
        "DEV_USER",
        "100",
        "758",
    )


async def test_calls_written_for_sap_mcp_server_work(developer):
    found = await developer.call("sap_search_objects", query="zcl_sandbox*", max_results=5)
    assert [row[0] for row in found["rows"]] == [PRICING]
    assert (await developer.call("sap_read_metadata", object_name=PRICING.lower()))[
        "package"
    ] == "ZMCP_SANDBOX"
    error = await developer.error("sap_release_transport", transport="DEVK900010", approver="LEAD")
    assert error["code"] == "approval_required"


@pytest.mark.parametrize(
    ("name", "type_", "text"),
    [
        ("zsandbox_report", "program", "REPORT zsandbox_report."),
        ("ZSANDBOX_REPORT_TOP", "PROG", "PARAMETERS"),
        (" zif_sandbox_rounding ", None, "INTERFACE zif"),
        ("ZSANDBOX_TOOLS", "FUGR", "INCLUDE lz"),
        ("Z_SANDBOX_PING", "function module", "FUNCTION z_"),
        ("LZSANDBOX_TOOLSTOP", None, "FUNCTION-POOL"),
        ("ZSANDBOX_ORDER", "TABL/DT", "define table"),
        ("ZI_SANDBOX_ORDER", "ddls", "define root view"),
        ("ZI_SANDBOX_ORDER", "BDEF", "define behavior"),
        ("ZUI_SANDBOX_ORDER", None, "define service"),
        ("/acme/cl_tax", None, "CLASS /acme/cl_tax DEF"),
    ],
)
async def test_each_kind_of_source_is_read_and_written(sap, tmp_path, name, type_, text):
    policy = ANY_TYPE | {"allowedNamespaces": ["Z", "/ACME/"], "allowedPackages": ["ZMCP_SANDBOX", "/ACME/*"]}
    named = {"objectName": name, "objectType": type_}
    async with developer_at(sap, tmp_path, policy) as agent:
        assert text in await agent.text("sap_read_source", **named)
        answer = await agent.call(
            "sap_write_source", **named, oldText=text, source=f" {text}", transport="DEVK900010"
        )
        assert (answer["added"], answer["syntax"]) == (1, "ok")
        assert f" {text}" in (await agent.text("sap_read_source", **named)).partition(" inactive, ")[2]


async def test_objects_of_one_name_need_a_type(sap, tmp_path):
    async with developer_at(sap, tmp_path, policy_file=EVERYDAY_POLICY) as agent:
        error = await agent.error("sap_read_source", objectName="ZI_SANDBOX_ORDER")
    assert error["validOptions"] == ["DDLS/DF", "BDEF/BDO"]


async def test_a_method_an_include_and_a_range_are_read_alone(developer, sap):
    async def lines(**arguments):
        return (await developer.text("sap_read_source", objectName=PRICING, **arguments)).split("\n")

    head, *method = await lines(method="NET_AMOUNT")
    assert "from line 19 of 22" in head
    assert method == sap.source().split("\r\n")[18:21] == (await lines(lines="19-21"))[1:]
    assert (await lines(lines="22-"))[1:] == (await lines(lines=22))[1:] == ["ENDCLASS."]
    assert (await lines(include="testclasses"))[1].startswith("CLASS ltc_pricing")
    assert (await lines(method="ltc_pricing->large_order"))[0].startswith(f"{PRICING} testclasses")


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ({"method": "calculate_discont"}, "not_found", "CALCULATE_DISCOUNT"),
        ({"lines": "30-40"}, "invalid_argument", "22 lines"),
        ({"lines": "9-3"}, "invalid_argument", "10-40"),
        ({"lines": "0"}, "invalid_argument", "10-40"),
        ({"skip": 22}, "invalid_argument", "past the end"),
        ({"lines": "1", "method": "m"}, "invalid_argument", "not both"),
        ({"objectType": "a class"}, "invalid_argument", "CLAS/OC"),
        ({"objectName": "ZSANDBOX_REPORT", "include": "macros"}, "invalid_argument", "not a class"),
    ],
)
async def test_a_bad_read_names_its_cause(developer, arguments, code, text):
    error = await developer.error("sap_read_source", **{"objectName": PRICING} | arguments)
    assert (error["code"], text in str(error)) == (code, True)


async def test_the_inactive_version_is_read_unless_the_active_one_is_asked_for(developer, sap):
    sap.edit("* 5", "* 6")
    assert re.search(r"\) inactive, (?s:.*)\* 6", await developer.text("sap_read_source", objectName=PRICING))
    active = await developer.text("sap_read_source", objectName=PRICING, version="active")
    assert ("an inactive version exists" in active, "* 5" in active) == (True, True)
    assert all("version" in query_of(each) for each in sap.sent("/source/main"))


async def test_a_large_source_is_paged_and_never_cut(developer, sap):
    source = [f"WRITE 'Zeile {n} – ü'." for n in range(20_000)]
    sap.add("ZBIG", "PROG/P", "\n".join(source))
    lines, skip = [], 0
    while skip is not None:
        text = await developer.text("sap_read_source", objectName="ZBIG", skip=skip)
        assert len(text.encode()) <= 50_000
        more = re.search(r"skip=(\d+)\]$", text)
        lines += text.split("\n")[1 : -1 if more else None]
        skip = int(more[1]) if more else None
    assert lines == source


async def test_a_class_has_an_outline_of_the_version_that_is_read(developer, sap):
    outline = (await developer.call("sap_read_metadata", objectName=PRICING))["outline"]
    assert outline[0] == ["CALCULATE_DISCOUNT", "public method", "3-5", "12-17"]
    sap.edit("    ENDIF.", "\r\n    ENDIF.")
    assert (await developer.call("sap_read_metadata", objectName=PRICING))["outline"][0][3] == "12-18"


async def test_a_package_is_listed_with_its_groups_opened(sap, tmp_path):
    async with developer_at(sap, tmp_path, policy_file=EVERYDAY_POLICY) as agent:
        listed = await agent.call("sap_search_objects", package="zmcp_sandbox")
        assert {PRICING, "ZMCP_SANDBOX_UTIL", "ZSANDBOX_ORDER"} <= {row[0] for row in listed["rows"]}
        second = await agent.call("sap_search_objects", package="ZMCP_SANDBOX", limit=2, skip=2)
        assert (second["rows"], second["nextSkip"]) == (listed["rows"][2:4], 4)
        packages = await agent.call(
            "sap_search_objects", pattern="Z*", objectType="DEVC/K", package="ZMCP_SANDBOX"
        )
        assert [row[0] for row in packages["rows"]] == ["ZMCP_SANDBOX_UTIL"]
        assert (await agent.call("sap_search_objects", package="ZMCP_SANDBOX_UTIL", objectType="PROG"))[
            "rows"
        ] == []
        assert (await agent.error("sap_search_objects", package="ZNONE"))["code"] == "object_unresolved"


async def test_a_search_that_sap_cut_short_says_so(developer, sap):
    for n in range(1001):
        sap.add(f"ZMANY{n}", "PROG/P", "")
    assert "stopped at 1000" in (await developer.call("sap_search_objects", pattern="ZMANY*"))["notes"][0]


@pytest.mark.parametrize("narrowing", [{}, {"package": "ZMCP_SANDBOX_UTIL"}])
async def test_the_allowed_packages_are_searched_past_saps_limit(sap, tmp_path, narrowing):
    for n in range(1000):
        sap.add(f"ZA{n}", "PROG/P", "", narrowing.get("package", "ZOTHER_PACKAGE"))
    sap.add("ZZ_LAST", "PROG/P", "", "ZMCP_SANDBOX_UTIL")
    async with developer_at(sap, tmp_path, policy_file=EVERYDAY_POLICY) as agent:
        assert "ZZ_LAST" in await agent.text("sap_search_objects", pattern="Z*", limit=2000, **narrowing)


async def test_a_dump_is_shown_without_variables(developer):
    [row] = (await developer.call("sap_read_dumps"))["rows"]
    text = await developer.text("sap_read_dumps", id=row[-1])
    assert ("Division by zero" in text, "where terminated" in text, "4711" in text) == (True, True, False)


async def test_a_media_type_that_the_release_dropped_is_negotiated(developer, sap):
    sap.on("/objectstructure", lambda request: failure(406) if request.headers["Accept"] != "*/*" else None)
    sap.on("/testruns", lambda request: failure(415) if "v4" in request.headers["Content-Type"] else None)
    assert (await developer.call("sap_read_metadata", objectName=PRICING))["outline"]
    assert (await developer.call("sap_run_unit_tests", objectName=PRICING))["passed"] == 2


async def test_on_an_old_release_a_table_is_read_as_a_structure_and_never_written(developer, sap):
    hit = (
        '<a:objectReferences xmlns:a="http://www.sap.com/adt/core"><a:objectReference a:type="TABL/DT" '
        'a:uri="/sap/bc/adt/vit/wb/object_type/tabldt/object_name/ZT" a:name="ZT (Datenbanktabelle)" '
        'a:packageName="ZMCP_SANDBOX"/></a:objectReferences>'
    )
    sap.on("/search", SimulatedResponse(200, [], hit.encode()))
    sap.on("GET /discovery", recorded("discovery-740.xml"))
    sap.add("ZT", "TABL/DS", "define type zt { }")
    assert "define type" in await developer.text("sap_read_source", objectName="ZT")
    assert (
        "into a structure"
        in (await developer.error("sap_write_source", objectName="ZT", source="x"))["message"]
    )
    assert sap.changes == []


async def test_release_740_gives_its_token_and_its_transports_elsewhere(developer, sap):
    document = recorded("discovery-740.xml")

    def discovery(request):
        return document._replace(headers=sap.simulator.handle(request).headers)

    def moved(request):
        return sap.simulator.handle(request._replace(path=request.path.replace("/bc/cts/", "/bc/adt/cts/")))

    sap.on("GET /core/discovery", SimulatedResponse(200, []))
    sap.on("GET /discovery", discovery)
    sap.on(" /cts/", SimulatedResponse(200, []))
    sap.on("/sap/bc/cts/", moved)
    assert (await developer.call("sap_list_transports"))["transports"][0]["number"] == "DEVK900010"
    assert (await developer.call("sap_check_syntax", objectName=PRICING))["syntax"] == "ok"


async def test_without_a_package_resource_the_path_comes_from_the_information_system(sap, tmp_path):
    sap.on("GET /packages/", recorded("error-404-endpoint-absent-750.xml", 404))
    sap.on("GET /discovery", recorded("discovery-onprem.xml"))
    sap.on("/objectproperties/values", recorded("package-path.xml"))
    async with developer_at(sap, tmp_path, {"readOnlyPackages": ["SABP_MAIN/**"]}) as agent:
        assert "CLASS" in await agent.text("sap_read_source", objectName="CL_ABAP_TYPEDESCR")


@pytest.mark.parametrize(("own", "opened"), [("SABP_RTTI", True), ("ELSEWHERE", False)])
async def test_on_740_the_path_comes_from_the_project_tree(sap, tmp_path, own, opened):
    steps = (("SABP_MAIN", "DEVC/K"), (own, "DEVC/K"), ("CL_ABAP_TYPEDESCR", "CLAS/OC"))
    links = "".join(f'<objectLinkReference a:name="{name}" a:type="{type_}"/>' for name, type_ in steps)
    tree = f'<nodepath xmlns:a="a"><objectLinkReferences>{links}</objectLinkReferences></nodepath>'
    sap.on("GET /packages/", SimulatedResponse(200, []))
    sap.on("GET /discovery", recorded("discovery-740.xml"))
    sap.on("POST /repository/nodepath", SimulatedResponse(200, [], tree.encode()))
    async with developer_at(sap, tmp_path, {"readOnlyPackages": ["SABP_MAIN/**"]}) as agent:
        assert (await agent.call("sap_search_objects", pattern="CL_ABAP_TYPEDESCR"))["count"] == opened


async def test_a_data_element_is_shown_by_its_content(sap, tmp_path):
    hit = '<objectReferences><objectReference type="DTEL/DE" name="MANDT"/></objectReferences>'
    sap.on("/search", SimulatedResponse(200, [], hit.encode()))
    sap.on("/ddic/dataelements/mandt", recorded("metadata-data-element-816.xml"))
    async with developer_at(sap, tmp_path, policy_file=EVERYDAY_POLICY) as agent:
        answer = await agent.call("sap_read_metadata", objectName="MANDT")
        assert (answer["package"], " dataType: CLNT" in answer["content"]) == ("SZS", True)
        assert '"dataType": "CLNT"' in await agent.text("sap_read_source", objectName="MANDT")
