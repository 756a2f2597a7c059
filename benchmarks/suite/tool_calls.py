"""An everyday call of each tool, on the sales service and on the ADT simulator.

A case gives the call. It gets another process's agent, to set up what the call needs, and a number that no
other run of a case on that backend has had.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.suite.tasks import QUOTE
from tests.support.abap import PRICING, approved
from tests.support.bulk import bulk, save_csv
from tests.support.harness import Agent

Call = tuple[str, dict[str, Any]]
CallCase = Callable[[Agent, int], Awaitable[Call]]

_JOIN = "select o.orderNo, c.name from Orders o join Customers c on c.ID = o.customer_ID where o.ID <= 5"
_SANDBOX = {"package": "ZMCP_SANDBOX", "transport": "DEVK900010"}


def _plain(tool: str, /, **arguments: Any) -> CallCase:
    """A call that needs no set-up. An argument that is a function is called with the number."""

    async def case(helper: Agent, number: int) -> Call:
        return tool, {name: each(number) if callable(each) else each for name, each in arguments.items()}

    return case


def _after(first: CallCase, then: CallCase) -> CallCase:
    async def case(helper: Agent, number: int) -> Call:
        tool, arguments = await first(helper, number)
        await helper.call(tool, **arguments)
        return await then(helper, number)

    return case


def _undo(change: CallCase) -> CallCase:
    async def case(helper: Agent, number: int) -> Call:
        tool, arguments = await change(helper, number)
        return "undo_change", {"changeId": (await helper.call(tool, **arguments))["changeId"]}

    return case


def _completed(change: CallCase) -> CallCase:
    async def case(helper: Agent, number: int) -> Call:
        tool, arguments = await change(helper, number)
        return "complete_approval", {"approvalId": await approved(helper, tool, **arguments)}

    return case


def _order(number: int) -> dict[str, Any]:
    items = [{"pos": pos, "product_ID": "P-001", "quantity": 2} for pos in (10, 20)]
    return {"ID": number, "orderNo": f"N-{number}", "customer_ID": 7, "currency": "USD", "items": items}


def _two_updates(number: int) -> list[dict[str, Any]]:
    return [
        {"op": "update", "entitySet": "Customers", "key": key, "data": {"city": f"Town {number}"}}
        for key in (1, 2)
    ]


def _cities(number: int) -> list[tuple[Any, ...]]:
    return [("ID", "city"), *((key, f"Town {number}") for key in range(1, 11))]


async def _mass_update(helper: Agent, number: int) -> Call:
    return "bulk_change", {
        "entitySet": "Customers",
        "op": "update",
        "file": save_csv(helper, _cities(number)),
    }


async def _mass_undo(helper: Agent, number: int) -> Call:
    return "undo_change", {
        "changeId": (await bulk(helper, "Customers", "update", _cities(number)))["changeId"]
    }


_update = _plain("update_entity", entitySet="Customers", key=7, data=lambda n: {"city": f"Town {n}"})
_create = _plain("create_entity", entitySet="Notes", data=lambda n: {"code": f"note {n}", "text": "new"})
_deep_create = _plain("create_entity", entitySet="Orders", data=_order)
_delete = _after(_deep_create, _plain("delete_entity", entitySet="Orders", key=lambda n: n))
_draft_create = _plain("create_entity", entitySet="Quotes", data=lambda n: {"title": f"Q{n}"})
_ship = _after(_deep_create, _plain("invoke_action", name="ship", entitySet="Orders", key=lambda n: n))
_guarded = _plain("update_entity", entitySet="Products", key="P-001", data=lambda n: {"name": f"Part {n}"})

ODATA_RULES = [{"entitySet": "Products", "operations": "update", "effect": "approve"}, {"effect": "allow"}]
ODATA: dict[str, CallCase] = {
    "search_model": _plain("search_model", query="credit limit"),
    "list_entity_sets": _plain("list_entity_sets"),
    "list_entity_sets, with counts": _plain("list_entity_sets", counts=True),
    "describe_entity": _plain("describe_entity", entitySet="Orders"),
    "refresh_metadata": _plain("refresh_metadata"),
    "query_entity": _plain("query_entity", entitySet="Orders"),
    "query_entity, filtered and sorted": _plain(
        "query_entity", entitySet="Orders", filter="status eq 'open'", orderBy="netAmount desc", top=5
    ),
    "query_entity, with items": _plain("query_entity", entitySet="Orders", expand="items", top=5),
    "get_entity": _plain("get_entity", entitySet="Customers", key=7),
    "aggregate_entity": _plain(
        "aggregate_entity", entitySet="Orders", groupBy="currency", measures="sum(netAmount) as total"
    ),
    "query_sql, one set": _plain("query_sql", sql=lambda n: f"select name from Customers where ID < {n}"),
    "query_sql, a join": _plain("query_sql", sql=lambda n: f"{_JOIN} and o.ID < {n}"),
    "export_file": _plain("export_file", sql="select * from Customers", file=lambda n: f"{n}.csv"),
    "invoke_function": _plain("invoke_function", name="echo", parameters={"text": "a"}),
    "create_entity": _create,
    "create_entity, with items": _deep_create,
    "create_entity, through a draft": _draft_create,
    "create_entity, through a draft with ten items": _plain(
        "create_entity",
        entitySet="Quotes",
        data=lambda n: {"title": f"Q{n}", "items": [{"quantity": 1}] * 10},
    ),
    "update_entity": _update,
    "update_entity, without an ETag": _plain(
        "update_entity", entitySet="Orders", key=3, data=lambda n: {"orderNo": f"U-{n}"}
    ),
    "update_entity, through a draft": _plain(
        "update_entity", entitySet="Quotes", key=QUOTE, data=lambda n: {"title": f"Offer {n}"}
    ),
    "delete_entity": _delete,
    "invoke_action": _plain("invoke_action", name="sendReminders", repeat=True),
    "invoke_action, on a row": _ship,
    "apply_changes, two updates": _plain("apply_changes", changes=_two_updates),
    "bulk_change, ten updates": _mass_update,
    "undo_change of an update": _undo(_update),
    "undo_change of a create": _undo(_create),
    "undo_change of a delete": _undo(_delete),
    "undo_change of a mass change": _mass_undo,
    "complete_approval of an update": _completed(_guarded),
}

_write = _plain(
    "sap_write_source", objectName=PRICING, method="net_amount", source=lambda n: f"rv_net = {n}."
)
_new_program = _plain(
    "sap_create_object",
    objectName=lambda n: f"ZNEW_{n}",
    objectType="PROG",
    description="New",
    source=lambda n: f"REPORT znew_{n}.\nWRITE {n}.",
    **_SANDBOX,
)
_new_binding = _plain(
    "sap_create_object",
    objects=lambda n: [
        {"objectName": f"ZUI_{n}", "objectType": "SRVB", "serviceDefinition": "ZUI_SANDBOX_ORDER"}
    ],
    **_SANDBOX,
)


async def _release(helper: Agent, number: int) -> Call:
    request = (await helper.call("sap_create_transport", description=f"Work {number}"))["transport"]
    _, arguments = await _new_program(helper, number)
    await helper.call("sap_create_object", **arguments | {"transport": request})
    await helper.call(
        "complete_approval", approvalId=await approved(helper, "sap_activate", objectName=f"ZNEW_{number}")
    )
    return "sap_release_transport", {"transport": request}


ABAP: dict[str, CallCase] = {
    "sap_test_connection": _plain("sap_test_connection"),
    "sap_search_objects": _plain("sap_search_objects", pattern="ZCL_*"),
    "sap_search_objects, in source text": _plain(
        "sap_search_objects", text="discount", package="ZMCP_SANDBOX"
    ),
    "sap_read_metadata": _plain("sap_read_metadata", objectName=PRICING),
    "sap_read_source": _plain("sap_read_source", objectName=PRICING),
    "sap_read_source, one method": _plain("sap_read_source", objectName=PRICING, method="net_amount"),
    "sap_where_used": _plain("sap_where_used", objectName=PRICING),
    "sap_check_syntax": _plain("sap_check_syntax", objectName=PRICING),
    "sap_run_unit_tests": _plain("sap_run_unit_tests", objectName=PRICING),
    "sap_run_atc": _plain("sap_run_atc", objectName=PRICING),
    "sap_read_dumps": _plain("sap_read_dumps"),
    "sap_list_transports": _plain("sap_list_transports"),
    "sap_write_source": _write,
    "complete_approval of sap_activate": _completed(
        _after(_write, _plain("sap_activate", objectName=PRICING))
    ),
    "sap_create_object": _new_program,
    "complete_approval of sap_delete_object": _completed(
        _after(_new_program, _plain("sap_delete_object", objectName=lambda n: f"ZNEW_{n}"))
    ),
    "sap_create_transport": _plain("sap_create_transport", description=lambda n: f"Work {n}"),
    "complete_approval of sap_release_transport": _completed(_release),
    "complete_approval of sap_publish_service": _completed(
        _after(_new_binding, _plain("sap_publish_service", objectName=lambda n: f"ZUI_{n}"))
    ),
    "undo_change of sap_write_source": _undo(_write),
}
