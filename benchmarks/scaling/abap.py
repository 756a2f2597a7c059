"""A long class and a large package on the ADT simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from benchmarks.driver.servers import ServerCommand, spile, temporary_folder
from benchmarks.scaling.scenario import CONSTANT, Meter, Scenario, expect
from spile.demo.http import serve
from tests.support.abap import PRICING, Sap
from tests.support.gate import write_policy
from tests.support.travel_app import BINDING, REQUEST, SANDBOX, new, travel_app

NAME = "ZCL_LONG"
_WITHOUT_APPROVAL = {"requiresApproval": False, "separationOfDuties": False}
_GUARDED = "sap_activate", "sap_delete_object", "sap_publish_service", "sap_release_transport"
_POLICY = {"mode": "dry-run", "tools": dict.fromkeys(_GUARDED, _WITHOUT_APPROVAL)}
_numbers = count()


@contextmanager
def _server_for(sap: Sap) -> Iterator[ServerCommand]:
    with serve(sap.handle) as sap.url, temporary_folder() as folder:
        policy = str(write_policy(folder, _POLICY))
        yield spile(abap={"dev": sap.settings()}, write_enabled=True, policy_file=policy)


def _class(methods: int) -> str:
    """Twenty lines a method."""
    declared = "".join(f"    METHODS m{n} RETURNING VALUE(rv) TYPE i.\n" for n in range(methods))
    body = "".join(f"    rv = rv + {step}.\n" for step in range(17))
    implemented = "".join(f"  METHOD m{n}.\n{body}  ENDMETHOD.\n" for n in range(methods))
    return (
        f"CLASS {NAME} DEFINITION PUBLIC FINAL CREATE PUBLIC.\n  PUBLIC SECTION.\n{declared}ENDCLASS.\n"
        f"CLASS {NAME} IMPLEMENTATION.\n{implemented}ENDCLASS.\n"
    )


@contextmanager
def long_class(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.read("sap_read_source, one method", objectName=NAME, method="m50")
        for each in "read_source", "read_metadata", "check_syntax":
            meter.read(f"sap_{each}", objectName=NAME)
        body = f"rv = {next(_numbers)}."
        meter.call("sap_write_source", objectName=NAME, method="m50", source=body, transport=REQUEST)
        meter.read("sap_read_source, a difference", objectName=NAME, diffFrom="active")
        meter.call("sap_activate", objectName=NAME)

    sap = Sap()
    sap.add(NAME, "CLAS/OC", _class(100 * scale))
    with _server_for(sap) as server:
        yield Scenario("A class of 2,000 and 20,000 lines, on the simulator", server, steps)


def _report(name: str) -> str:
    return f"REPORT {name}.\nDATA pricing TYPE REF TO {PRICING}.\n" + "WRITE 'a line'.\n" * 50


def _build(meter: Meter, objects: int) -> None:
    """Create objects in a new request, activate and delete them, and release the request."""
    run = next(_numbers)
    names = [f"ZNEW{run}_{number}" for number in range(objects)]
    request = meter.json("sap_create_transport", CONSTANT, description=f"Run {run}")["transport"]
    reports = [new(name, "PROG/P", _report(name)) for name in names]
    made = meter.json("sap_create_object", objects=reports, package=SANDBOX, transport=request)
    expect(len(made["created"]), objects)
    meter.call("sap_activate, many", objectName=made["toActivate"])
    meter.read("sap_list_transports, one", transport=request)
    meter.call("sap_delete_object", objectName=made["created"])
    expect(meter.json("sap_release_transport", transport=request)["released"], True)


@contextmanager
def large_package(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.read("sap_test_connection", CONSTANT)
        meter.read("sap_search_objects", pattern="ZREPORT*", limit=20 * scale)
        meter.read("sap_search_objects, a text", text=PRICING, limit=20 * scale)
        meter.read("sap_where_used", objectName=PRICING)
        meter.call("sap_run_atc", package=SANDBOX)
        meter.call("sap_run_unit_tests", package=SANDBOX)
        meter.read("sap_read_dumps")
        meter.read("sap_read_dumps, one", id="0")
        _build(meter, 8 * scale)
        if not any(each.name == BINDING for each in sap.repository.items):
            app = meter.client.json(
                "sap_create_object", objects=travel_app()[:-1], package=SANDBOX, transport=REQUEST
            )
            meter.client.call("sap_activate", objectName=app["toActivate"])
        sap.repository.named(BINDING).published = False
        meter.call("sap_publish_service", CONSTANT, objectName=BINDING)
        meter.command("abap setup-sandbox --create", CONSTANT, "--name", "$ZBENCHMARK")

    sap = Sap()
    for number in range(20 * scale):
        sap.add(f"ZREPORT{number}", "PROG/P", _report(f"ZREPORT{number}"))
    dump = sap.repository.dumps[0]
    sap.repository.dumps = [replace(dump, id=str(n), stack=dump.stack * 5 * scale) for n in range(5 * scale)]
    with _server_for(sap) as server:
        title = "20 and 200 ABAP objects, 8 and 80 new ones, 5 and 50 dumps, on the simulator"
        yield Scenario(title, server, steps)
