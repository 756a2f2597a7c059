"""The rows that the audit log names for a write, on CAP and on the Gateway simulator."""

from spile.gate.audit.query import AuditQuery, AuditSearch
from tests.support.bulk import bulk, undone
from tests.support.gate import gate_of
from tests.support.writing import cap_only, fresh_number


def found(writer, words):
    """The tool of each call that the words find, newest first, with the operation on each row found."""
    calls = AuditSearch(gate_of(writer).audit, AuditQuery(search=words)).calls()
    return [(call.line.tool, *(each.operation for each in call.found)) for call in calls]


@cap_only
async def test_keys_that_the_service_assigns_are_found_at_any_depth(projects_writer, projects_direct):
    folder = (await projects_writer.create("Folders", {"folders": [{"folders": [{}]}]}))["row"]["ID"]
    (child,) = projects_direct.get(f"Folders({folder})?$expand=folders($expand=folders)")["folders"]
    for key in folder, child["ID"], child["folders"][0]["ID"]:
        assert found(projects_writer, f"folders {key}".upper()) == [("create_entity", "create")]


async def test_a_row_is_found_by_changes_to_its_children_by_actions_and_by_undos(sales_writer, new_order):
    await sales_writer.undo(await sales_writer.update("Orders", new_order, {"items": [{"pos": 10}]}))
    await sales_writer.call("invoke_action", name="ship", entitySet="Orders", key=new_order)
    assert found(sales_writer, f"Orders({new_order})") == [
        ("invoke_action", "action"),
        ("undo_change", "update"),
        ("update_entity", "update"),
    ]
    assert found(sales_writer, f"items {new_order} 20") == [
        ("undo_change", "create"),
        ("update_entity", "delete"),
    ]


async def test_each_row_of_a_large_cascade_is_found(sales_writer, sales_direct):
    order = {"ID": fresh_number(), "items": [{"pos": pos} for pos in range(1, 26)]}
    await sales_writer.delete("Orders", sales_direct.send("POST", "Orders", order)["ID"])
    assert found(sales_writer, f"items {order['ID']} 25") == [("delete_entity", "delete")]


async def test_a_mass_change_names_its_rows_and_those_that_it_did_not_write(sales_writer, sales_direct):
    keys = [fresh_number() for _ in range(8)]
    done = await bulk(sales_writer, "Orders", "create", [["ID", "orderNo"], *([key, "new"] for key in keys)])
    sales_direct.send(
        "PATCH",
        f"Orders({keys[1]})",
        {"orderNo": "theirs"},
    )
    sales_writer.client.meanwhile = lambda: sales_direct.send(
        "PATCH", f"Orders({keys[2]})", {"orderNo": "theirs"}
    )
    await undone(sales_writer, done)
    assert found(sales_writer, str(keys[4])) == [("undo_change", "delete"), ("bulk_change", "create")]
    assert found(sales_writer, str(keys[1])) == [("bulk_change", "create")]
    assert found(sales_writer, str(keys[2]))[:2] == [
        ("undo_change", "not written"),
        ("undo_change", "delete"),
    ]


@cap_only
async def test_keys_that_the_service_assigns_in_a_mass_change_are_found(projects_writer, projects_direct):
    parent = projects_direct.send("POST", "Folders", {})["ID"]
    await bulk(projects_writer, "Folders", "create", [["parent_ID"], [parent]])
    (child,) = projects_direct.get(f"Folders({parent})?$expand=folders")["folders"]
    assert found(projects_writer, child["ID"]) == [("bulk_change", "create")]
