"""Answers that other projects recorded, mostly from real systems, parse to the right values."""

import pytest

from spile.abap.activation import object_of_entry, parse_activation, parse_inactive
from spile.abap.atc import parse_atc_run, parse_default_variant, parse_worklist
from spile.abap.client import parse_adt_error, parse_discovery
from spile.abap.documents import parse_check_reports, parse_references, parse_root
from spile.abap.dumps import chapter_lines, parse_dump, parse_dumps
from spile.abap.objects import ADT, OBJECT_TYPES, object_of_uri
from spile.abap.outline import parse_outline
from spile.abap.packages import parse_nodes, parse_package_path
from spile.abap.repository import parse_metadata
from spile.abap.saving import AdtLock, parse_lock
from spile.abap.syntax_check import parse_syntax_check
from spile.abap.transports import ChangeRecording, parse_recording, parse_transports
from spile.abap.unit_tests import parse_unit_run
from spile.abap.where_used import parse_usages
from spile.connect.sap_paths import LOGOFF
from spile.errors import SpileError
from tests.support.abap import PRICING, developer_at, recorded, recording
from tests.support.shared_data import shared


def places(messages):
    return [(each.severity, each.position.line, each.position.column) for each in messages]


def test_every_recording_is_named_in_this_file(request):
    files = {path.name for path in shared("adt-recordings").iterdir() if path.suffix in (".xml", ".txt")}
    tests = request.path.read_text()
    assert len(files) > 70
    assert [name for name in sorted(files) if f'"{name}"' not in tests] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("activation-success.xml", []),
        ("activation-nothing-done.xml", []),
        ("activation-class-missing.xml", [("error", None, None), ("info", None, None)]),
        ("activation-syntax-error.xml", [("warning", None, None), ("error", 2, 7)]),
        ("activation-table-failed.xml", [("error", None, None), ("error", 10, 3), ("error", 6, 14)]),
    ],
)
def test_activation_messages_take_their_position_from_the_link(name, expected):
    outcome = parse_activation(recording(name))
    assert (places(outcome.messages), outcome.preaudit_entries) == (expected, [])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("inactive-objects-local.xml", ["ZADTPY_ACT1"]),
        ("inactive-objects-with-transports.xml", ["ZC_FBCLUBTP", "ZARC1_TEST"]),
        (
            "inactive-objects-flat-750.xml",
            ["ZARC1_DTCV1_8BGO62", "ZARC1_DTCV1_8CUFJ2", "ZCL_ARC1_TEST", "ZARC1_TEST_REPORT"],
        ),
    ],
)
def test_inactive_objects_are_listed_without_their_transports(name, expected):
    entries = parse_inactive(recording(name))
    assert [each.name for each in entries] == expected
    assert [object_of_entry(each).key for each in entries] == [each.key for each in entries]


def test_syntax_checks():
    assert parse_syntax_check(recording("syntax-clean.xml")) == []
    [message] = parse_syntax_check(recording("syntax-error.xml"))
    assert (message.text, *places([message])) == ('Field "UNDEFINED_VAR" is unknown.', ("error", 9, 13))


def test_atc():
    assert parse_default_variant(recording("atc-customizing.xml")) == "DEFAULT_CHECK_VARIANT"
    assert parse_atc_run(recording("atc-run.xml")) == []
    one = parse_worklist(recording("atc-worklist-one-finding.xml"))
    assert (len(one.objects), one.complete, places(one.findings)) == (1, True, [("warning", 86, 1)])
    assert one.findings[0].text.startswith("Search DB Operations: DB Operation INSERT")
    two = parse_worklist(recording("atc-worklist.xml"))
    assert (len(two.objects), places(two.findings)) == (2, [("info", 10, 1), ("info", 15, 1)])


@pytest.mark.parametrize(
    ("name", "status", "passed", "failed", "skipped"),
    [
        ("unit-pass.xml", "passed", 4, 0, []),
        ("unit-failed-assertion.xml", "failed", 1, 1, []),
        ("unit-critical-warning.xml", "failed", 1, 1, []),
        ("unit-skipped-risk-level.xml", "no tests ran", 0, 0, ["LCL_ICF_ACTIVATOR"]),
    ],
)
def test_unit_runs(name, status, passed, failed, skipped):
    run = parse_unit_run(recording(name))
    assert (run.status, run.passed, run.failed, run.skipped) == (status, passed, failed, skipped)


def test_a_failed_assertion_has_its_nested_details_and_its_line():
    [alert] = parse_unit_run(recording("unit-failed-assertion.xml")).alerts
    assert (alert.test, alert.position.include, alert.position.line) == ("LTC->FAILS", "testclasses", 11)
    assert "Expected [5] Actual [3]" in alert.text
    assert [each.fails for each in parse_unit_run(recording("unit-critical-warning.xml")).alerts] == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("class-structure-758.xml", ["HELLO", "public method", "3-5", "14-16"]),
        ("class-structure-750.xml", ["DESCRIBE_BY_DATA", "public static method", "61-65", "198-240"]),
        ("class-structure-750.xml", ["ABSOLUTE_NAME", "public attribute", "11", ""]),
        ("class-structure-btp.xml", ["ABORT", "public static method", "9-21", "438-480"]),
        ("class-structure-btp.xml", ["SORTER->SORT", "public method", "implementations 305-306", ""]),
        (
            "class-structure-btp.xml",
            [
                "INTERNAL_ISSUE->CONSTRUCTOR",
                "public method",
                "implementations 17-20",
                "implementations 2244-2247",
            ],
        ),
    ],
)
def test_an_outline_has_each_member_once(name, row):
    members = parse_outline(recording(name))
    assert [each.to_row() for each in members if each.name == row[0]] == [row]
    assert [each.kind for each in members if "CLAS/" in each.kind] == []


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("discovery-740.xml", "/sap/bc/cts/transportrequests", f"{ADT}/ddic/tables"),
        ("discovery-onprem.xml", f"{ADT}/ddic/tables", "/sap/bc/cts/transportrequests"),
        (
            "discovery-btp.xml",
            f"{ADT}/cts/transportrequests/searchconfiguration/configurations",
            "/sap/bc/cts",
        ),
    ],
)
def test_discovery(name, present, absent):
    collections = parse_discovery(recording(name))
    assert (present in collections, absent in collections) == (True, False)
    assert not [each for each in collections if each.startswith("http")]


def test_a_real_system_serves_every_collection_that_spile_addresses():
    ours = {ADT + kind.collection for kind in OBJECT_TYPES.values() if "{" not in kind.collection}
    assert ours - parse_discovery(recording("discovery-onprem.xml")) == set()


def test_the_logoff_path_is_the_one_that_sap_names():
    links = parse_root(recording("security-session.xml")).iter("{*}link")
    assert [each.get("href") for each in links if each.get("rel").endswith("/logoff")] == [LOGOFF]


def test_dumps():
    first, second = parse_dumps(recording("dump-list.xml"))
    assert (first.error, first.program, first.user) == (
        "STRING_OFFSET_TOO_LARGE",
        "SAPLSUSR_CERTRULE",
        "DEVELOPER",
    )
    assert first.id.endswith("%20DEVELOPER%20001%2019")
    assert (second.id[:14], second.time) == ("20260327150000", "2026-03-27T15:00:00Z")
    detail = parse_dump(recording("dump-detail.xml"), "ID")
    assert (detail.terminated_in.key, detail.terminated_in.group) == (
        ("LSUSR_CERTRULEF01", "FUGR/I"),
        "SUSR_CERTRULE",
    )
    lines = chapter_lines(recording("dump-formatted.txt").decode(), detail.chapters)
    assert (lines[0], lines[2], len(lines)) == ("Short Text", "What happened?", 7)


@pytest.mark.parametrize(
    ("name", "status", "code", "text"),
    [
        ("error-400-name-missing.xml", 400, "backend_error", "Parameter classname"),
        ("error-403-locked-by-other.xml", 403, "conflict", "Locked by DEVELOPER2"),
        ("error-404-endpoint-absent-750.xml", 404, "not_found", "this release lacks"),
        ("error-404-no-text-750.xml", 404, "not_found", "404: ExceptionResourceNotFound."),
        ("error-404-object.xml", 404, "not_found", "Z_ADTPY_MISSING"),
        ("error-404-package.xml", 404, "not_found", "ZNONEXISTENT123"),
        ("error-404-plain-text.txt", 404, "not_found", "No suitable resource"),
        ("error-423-invalid-lock-handle.xml", 423, "backend_error", "Below release 7.51"),
        ("error-500-uri-mapping-750.xml", 500, "backend_error", "No URI-Mapping"),
        ("package-path-object-missing.xml", 422, "backend_error", "semantic errors"),
    ],
)
def test_errors_keep_their_message_and_lose_their_html(name, status, code, text):
    error = parse_adt_error(status, recording(name))
    assert (error.code, text in error.message, "<" in error.message) == (code, True, False)


def test_locks():
    assert parse_lock(recording("lock-local-object.xml")) == AdtLock(
        "0123456789ABCDEF" * 2 + "01234567", "", True
    )
    assert parse_lock(recording("object-transports.xml")) == AdtLock("", "A4HK900123", False)


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("metadata-behavior-definition.xml", "ZMOCK_BDEF BDEF/BDO $TMP"),
        ("metadata-class-750.xml", "CL_ABAP_TYPEDESCR CLAS/OC SABP_RTTI"),
        ("metadata-class-758.xml", "CL_ABAP_TYPEDESCR CLAS/OC SABP_RTTI"),
        ("metadata-class-816.xml", "CL_ABAP_TYPEDESCR CLAS/OC SABP_RTTI"),
        ("metadata-class-behavior-pool.xml", "ZBP_DM_PROJECT CLAS/OC ZDEMO_MIG_RAP"),
        ("metadata-data-element-750.xml", "MANDT DTEL/DE SZS"),
        ("metadata-data-element-816.xml", "MANDT DTEL/DE SZS"),
        ("metadata-domain-758.xml", "MANDT DOMA/DD SABP"),
        ("metadata-domain-fixed-values.xml", "BAPI_MTYPE DOMA/DD SBF_BAPI"),
        ("metadata-function-group-750.xml", "SUNI FUGR/F SFUNC"),
        ("metadata-function-group-758.xml", "SUNI FUGR/F SFUNC"),
        ("metadata-include.xml", "ZTEST_INCLUDE PROG/I $TMP"),
        ("metadata-interface.xml", "ZIF_SAMPLE_INTERFACE INTF/OI $TMP"),
        ("metadata-message-class-758.xml", "00 MSAG/N SDYN"),
        ("metadata-service-binding.xml", "/DMO/UI_TRAVEL_D_D_O4 SRVB/SVB /DMO/FLIGHT_DRAFT"),
        ("package-tmp.xml", "$TMP DEVC/K "),
        ("package-with-subpackages.xml", "/DMO/FLIGHT DEVC/K /DMO/FLIGHT"),
    ],
)
def test_metadata_names_the_object_and_its_package(name, facts):
    metadata = parse_metadata(recording(name))
    assert f"{metadata.name} {metadata.type} {metadata.package}" == facts


def test_metadata_details():
    old = parse_metadata(recording("metadata-class-750.xml"))
    assert (old.includes, old.properties["version"], old.properties["responsible"]) == (
        ["localtypes", "main"],
        "active",
        "SAP",
    )
    assert " dataType: CLNT" in parse_metadata(recording("metadata-data-element-816.xml")).content
    assert "    text: Warning" in parse_metadata(recording("metadata-domain-fixed-values.xml")).content
    assert (
        "msgno=002 msgtext=Enter a valid value"
        in parse_metadata(recording("metadata-message-class-758.xml")).content[2]
    )
    assert parse_metadata(recording("package-tmp.xml")).super_package == ""
    assert (
        parse_metadata(recording("package-with-subpackages.xml")).super_package == ""
    )  # its other references are not above it


def test_packages():
    assert parse_package_path(recording("package-path.xml")) == ["SABP_RTTI", "SABP_MAIN", "BASIS"]
    objects, groups = parse_nodes(recording("nodestructure-subpackages.xml"), "SABP_UNIT")
    assert (len(objects), objects[0].key, objects[0].package) == (
        5,
        ("SABP_UNIT_CORE", "DEVC/K"),
        "SABP_UNIT_CORE",
    )
    assert groups == []


def test_searches():
    assert parse_references(recording("search-empty.xml")) == []
    [hit] = parse_references(recording("search-one-hit.xml"))
    assert (hit.key, hit.package, object_of_uri(hit.uri).uri) == (
        ("CL_ABAP_TYPEDESCR", "CLAS/OC"),
        "SABP_RTTI",
        hit.uri,
    )
    assert [each.name for each in parse_references(recording("search-packages.xml"))] == [
        "Z001",
        "Z002",
        "Z003",
    ]
    hits = parse_references(recording("search-by-package.xml"))
    assert (hits[0].type, {each.package for each in hits}) == ("SUSH", {"ZDEMO_MIG", "ZDEMO_MIG_RAP"})


async def test_a_recorded_source_reaches_the_agent_line_for_line(sap, tmp_path):
    sap.on("/source/main", recorded("source-interface.txt"))
    async with developer_at(sap, tmp_path) as agent:
        text = await agent.text("sap_read_source", objectName=PRICING)
    assert text.split("\n")[1:] == recording("source-interface.txt").decode().splitlines()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("transport-check-local.xml", ChangeRecording(local=True)),
        ("transport-check-choose-request.xml", ChangeRecording(choices=["EC1K900294", "EC1K900295"])),
        (
            "transport-check-already-in-request.xml",
            ChangeRecording(request="A4HK900160", tasks=("A4HK900161",)),
        ),
    ],
)
def test_transport_checks(name, expected):
    assert parse_recording(recording(name)) == expected


def test_transport_lists_and_contents():
    listed = parse_transports(recording("transport-list-btp.xml"))
    assert len(listed) == recording("transport-list-btp.xml").count(b"<tm:request ")
    assert (listed[0].number, listed[0].status, listed[0].tasks[0].number) == (
        "TRLK900454",
        "open",
        "TRLK900455",
    )
    assert [each.number for each in parse_transports(recording("transport-list-with-targets-btp.xml"))] == [
        "TRLK900438"
    ]
    [request] = parse_transports(recording("transport-request.xml"))
    assert (request.target, [task.status for task in request.tasks]) == ("PRD", ["open", "released"])
    assert request.object_keys == {
        ("ZCL_TEST_CLASS", "CLAS"),
        ("ZTEST_FUNCTION_GROUP", "FUGR/F"),
        ("ZTEST_REPORT", "PROG"),
    }


async def test_a_task_is_found_beside_its_request(sap, tmp_path):
    sap.add("ZCL_TEST_CLASS", "CLAS/OC", "")
    sap.on("transportrequests/DEVK900002", recorded("transport-task.xml"))
    async with developer_at(sap, tmp_path) as agent:
        answer = await agent.call("sap_list_transports", transport="DEVK900002")
    assert (answer["description"], answer["rows"]) == (
        "Development task",
        [["DEVK900002", "CLAS/OC ZCL_TEST_CLASS"]],
    )


@pytest.mark.parametrize(
    ("name", "status", "word"),
    [
        ("transport-release-success.xml", "released", ""),
        ("transport-release-empty-task.xml", "abortrelapifail", "unclassified"),
        ("transport-release-export-error.xml", "abortrelapifail", "pre-export"),
        ("transport-release-task-still-open.xml", "abortrelapifail", "A4HK900161"),
    ],
)
def test_release_reports(name, status, word):
    [report] = parse_check_reports(recording(name))
    assert (report.status, [word in each.text for each in report.messages]) == (status, [True] * bool(word))


def test_where_used_counts_what_sap_counts():
    usages = parse_usages(recording("where-used-class-btp.xml"))
    assert len(usages) == 187
    by_name = {each.used_by.name: each for each in usages}
    assert (by_name["SZA0"].used_by.package, by_name["SZA0"].parts) == ("SZAD", ["LSZA0T99"])
    assert by_name["/DMO/BP_BOOKING_D"].parts == ["Local Test Classes"]
    assert [each.used_by.type for each in parse_usages(recording("where-used-cds.xml"))] == [
        "DCLS/DL",
        "SKTD/TYP",
    ]


def test_another_document_is_not_taken_for_an_empty_result():
    with pytest.raises(SpileError, match="not <usageReferenceResult>"):
        parse_usages(recording("where-used-scope-btp.xml"))
