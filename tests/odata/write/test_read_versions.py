"""What a caller has read guards their write, whatever happens to the process in between."""

import hashlib
import subprocess
import sys
from decimal import Decimal
from random import Random

import pytest

from spile.odata.write.comparison import canonical_text
from spile.store import read_versions, tables
from spile.util import jsonio
from tests.support.command import run
from tests.support.cutting_proxy import cutting_proxy
from tests.support.harness import agent_for, refusal
from tests.support.shared_data import ROOT
from tests.support.writing import Writer, fresh_number, writer_for

one_backend = pytest.mark.backends("simulator")


@pytest.fixture
def start(tmp_path, services_url):
    """Starts a Spile on the test's one state folder and one system."""
    with cutting_proxy(f"{services_url}/sales") as proxy:
        yield lambda **settings: writer_for(tmp_path, proxy, **settings)


async def code_of(call):
    return (await refusal(call))["code"]


async def in_store(writer, statement):
    return await writer.toolbox.workspace.store.database.run(lambda connection: connection.execute(statement))


@pytest.mark.parametrize(("entity_set", "field"), [("Customers", "city"), ("Orders", "orderNo")])
async def test_a_read_counts_after_a_restart(start, sales_direct, new_customer, new_order, entity_set, field):
    key = new_customer if entity_set == "Customers" else new_order
    async with start() as before:
        await before.get(entity_set, key)
    sales_direct.send("PATCH", f"{entity_set}({key})", {field: "theirs"})
    async with start() as after:
        error = await refusal(after.update(entity_set, key, {field: "ours"}))
        assert (error["code"], error["present"][field]) == ("conflict", "theirs")
        assert await code_of(after.delete(entity_set, key)) == "conflict"
        await after.get(entity_set, key)
    async with start() as later:
        assert (await later.update(entity_set, key, {field: "ours"}))["row"][field] == "ours"


@one_backend
async def test_a_read_counts_however_many_rows_follow(start, sales_direct, new_order):
    async with start() as writer:
        await writer.get("Orders", new_order)
        store, system = (
            writer.toolbox.workspace.store,
            await writer.toolbox.workspace.services.identity_of("sales"),
        )
        versions = await store.open_read_versions()
        for number in range(12_000):
            versions.record((writer.caller, system, str(number)), lambda version: version.update({"a": "b"}))
        await versions.save()
        sales_direct.send("PATCH", f"Orders({new_order})", {"orderNo": "theirs"})
        assert await code_of(writer.update("Orders", new_order, {"orderNo": "ours"})) == "conflict"


async def test_what_one_chat_writes_the_same_users_other_chat_has_not_seen(start, new_order):
    async with start() as one, start() as other:
        await one.get("Orders", new_order)
        for number in range(12):
            async with start() as passing:
                await passing.update("Orders", new_order, {"orderNo": str(number)})
        await other.update("Orders", new_order, {"orderNo": "theirs"})
        assert await code_of(one.update("Orders", new_order, {"orderNo": "ours"})) == "conflict"
        await one.get("Orders", new_order)
        assert (await one.update("Orders", new_order, {"orderNo": "ours"}))["row"]["orderNo"] == "ours"


@one_backend
async def test_versions_belong_to_a_caller_and_a_system_not_to_its_name(
    start, tmp_path, services_url, sales_direct, new_order
):
    async with start() as writer:
        await writer.get("Orders", new_order)
        sales_direct.send("PATCH", f"Orders({new_order})", {"orderNo": "theirs"})
        await Writer(writer.toolbox, "someone else").get("Orders", new_order)
    async with writer_for(tmp_path, f"{services_url}/sales") as at_another_address:
        await at_another_address.get("Orders", new_order)
    services = {"renamed": {"url": writer.proxy.url}}
    async with agent_for(tmp_path, services=services, write_enabled=True) as agent:
        assert (
            await code_of(Writer(agent.toolbox).update("Orders", new_order, {"orderNo": "ours"}))
            == "conflict"
        )


@pytest.mark.parametrize("how", [{"expand": "items"}, {"navigation": "items"}])
async def test_children_that_were_shown_are_guarded_after_a_restart(start, sales_direct, new_order, how):
    item = {"order_ID": new_order, "pos": 10}
    async with start() as before:
        await before.text(
            "get_entity" if "expand" in how else "query_entity", entitySet="Orders", key=new_order, **how
        )
    async with start() as after:
        sales_direct.send("POST", "OrderItems", {"order_ID": new_order, "pos": 30, "quantity": 1})
        error = await refusal(after.update("Orders", new_order, {"items": [{"pos": 10}, {"pos": 20}]}))
        assert (error["code"], "newer than your read" in error["message"]) == ("conflict", True)
        sales_direct.send("PATCH", f"OrderItems(order_ID={new_order},pos=10)", {"quantity": 9})
        assert await code_of(after.update("OrderItems", item, {"quantity": 2})) == "conflict"


async def test_a_row_that_a_write_showed_is_guarded_after_a_restart(start, sales_direct):
    key = fresh_number()
    async with start() as before:
        await before.create("Orders", {"ID": key, "orderNo": "new", "netAmount": "1.5"})
    sales_direct.send("PATCH", f"Orders({key})", {"orderNo": "theirs"})
    async with start() as after:
        assert await code_of(after.update("Orders", key, {"orderNo": "ours"})) == "conflict"
        assert (await after.update("Orders", key, {"netAmount": 2}))["row"]["netAmount"] is not None


async def test_rows_that_a_function_showed_are_guarded(start, sales_direct):
    async with start() as before:
        shown = await before.call("invoke_function", name="topCustomers", parameters={"count": 1})
    key = shown["result"][0]["ID"]
    sales_direct.send("PATCH", f"Customers({key})", {"name": f"theirs {fresh_number()}"})
    async with start() as after:
        assert await code_of(after.update("Customers", key, {"name": "ours"})) == "conflict"


@pytest.mark.backends("v4")
async def test_an_attachment_that_changed_since_it_was_read_is_not_replaced(start):
    key = f"A-{fresh_number()}"
    async with start() as writer:
        colleague = Writer(writer.toolbox, "colleague")
        await colleague.create("Products", {"ID": key, "name": "Pictured"}, attachment={"text": "first"})
        await writer.text("get_entity", entitySet="Products", key=key, attachment="image")
        for text in "second", "theirs":
            await colleague.update("Products", key, attachment={"text": text})
    async with start() as after:
        assert await code_of(after.update("Products", key, attachment={"text": "ours"})) == "conflict"
        await after.text("get_entity", entitySet="Products", key=key, attachment="image")
        assert "changeId" in await after.update("Products", key, attachment={"text": "ours"})


@one_backend
async def test_the_store_holds_no_value_that_was_read(start, tmp_path, sales_direct, new_order):
    sales_direct.send("PATCH", f"Orders({new_order})", {"orderNo": "QZX7731"})
    async with start() as writer:
        assert (await writer.get("Orders", new_order))["row"]["orderNo"] == "QZX7731"
        assert (await in_store(writer, tables.read_versions.update().values(expires=1e12))).rowcount == 1
    stored = b"".join(each.read_bytes() for each in (tmp_path / "state").glob("state.db*"))
    assert (b"spile_read_versions" in stored, b"QZX7731" in stored) == (True, False)


@one_backend
async def test_an_expired_version_asks_for_a_new_read(start, new_order):
    async with start() as before:
        await before.get("Orders", new_order)
        await in_store(before, tables.read_versions.update().values(expires=1))
    async with start() as after:
        error = await refusal(after.update("Orders", new_order, {"orderNo": "ours"}))
        assert (error["code"], "too long ago" in error["message"], after.proxy.writes) == (
            "conflict",
            True,
            [],
        )
        await after.get("Orders", new_order)
        assert (await after.update("Orders", new_order, {"orderNo": "ours"}))["row"]["orderNo"] == "ours"


@one_backend
async def test_reads_stop_when_too_many_versions_wait_for_the_store(
    start, postgres, database_url, new_order, monkeypatch
):
    monkeypatch.setattr(read_versions, "_MAX_UNSAVED", 2)
    async with start(database_url=database_url) as writer:
        postgres.stop()
        await writer.get("Orders", new_order, expand="items")
        assert "no more reads can be recorded" in (await refusal(writer.get("Orders", new_order)))["message"]
        assert await code_of(writer.update("Orders", new_order, {"orderNo": "ours"})) == "backend_error"
        postgres.start()


@one_backend
async def test_a_version_that_the_first_release_stored_still_counts(start, database_url, new_order):
    """The key and the record are as that release wrote them."""
    key = "1:" + hashlib.sha256(repr(("agent", "sales", ("Orders", (new_order,)))).encode()).hexdigest()
    record = jsonio.encode([{"ID": new_order, "orderNo": "earlier", "currency": "EUR"}, None, [], False])
    async with start(database_url=database_url) as writer:
        await in_store(
            writer, tables.released_read_versions.insert().values(key=key, expires=1e12, record=record)
        )
        assert (await writer.update("Orders", new_order, {"currency": "USD"}))["row"]["currency"] == "USD"
        assert await code_of(writer.update("Orders", new_order, {"orderNo": "ours"})) == "conflict"
        await writer.get("Orders", new_order)
        assert (await writer.update("Orders", new_order, {"orderNo": "ours"}))["row"]["orderNo"] == "ours"


@pytest.mark.slow
@one_backend
def test_a_read_by_one_command_guards_the_next_commands_write(services_url, sales_direct, new_order):
    def call(tool, **arguments):
        given = jsonio.to_text({"entitySet": "Orders", "key": new_order, **arguments})
        return run("call", tool, given, "--url", f"{services_url}/sales", "--write")

    assert call("get_entity").returncode == 0
    sales_direct.send("PATCH", f"Orders({new_order})", {"orderNo": "theirs"})
    refused = call("update_entity", data={"orderNo": "ours"})
    assert "A read counts only while writes are on." in refused.stdout + refused.stderr
    assert sales_direct.get(f"Orders({new_order})")["orderNo"] == "theirs"


@one_backend
def test_a_read_with_writes_off_loads_no_store(tmp_path, services_url, new_order):
    script = """
import asyncio, pathlib, sys
from tests.support.harness import agent_for
async def read():
    async with agent_for(pathlib.Path(sys.argv[1]), sys.argv[2]) as agent:
        await agent.call("get_entity", entitySet="Orders", key=sys.argv[3])
        print(len(await agent.rows("Orders", top=1)), "sqlalchemy" in sys.modules)
asyncio.run(read())
"""
    command = [sys.executable, "-c", script, tmp_path, f"{services_url}/sales", str(new_order)]
    assert subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout == "1 False\n"
    assert list(tmp_path.rglob("state.db")) == []


def test_canonical_texts_are_equal_exactly_for_equal_values():
    random = Random(14)

    def value(depth):
        digits = random.choice(["0", "-0", "1", "10", "1" * 40, "1" * 39 + "2"])
        plain = [None, digits, int(digits), Decimal(digits + random.choice(["", ".0", ".00", ".5", ".50"]))]
        nested = [[value(depth - 1) for _ in range(random.randrange(3))]] if depth else []
        return random.choice(plain + nested)

    values = [value(2) for _ in range(300)]
    texts = list(map(canonical_text, values))
    assert [[a == b for b in values] for a in values] == [[a == b for b in texts] for a in texts]


@pytest.mark.parametrize(
    ("entity_set", "field", "sql"),
    [
        ("Orders", "orderNo", "SELECT * FROM Orders WHERE ID = {0}"),
        ("Orders", "orderNo", "WITH o AS (FROM Orders) SELECT orderNo AS n, ID FROM o WHERE ID = {0}"),
        (
            "Orders",
            "orderNo",
            "SELECT a.ID, a.orderNo, b.orderNo FROM Orders a, Orders b WHERE a.ID={0} AND b.ID=1",
        ),
        ("Customers", "city", "SELECT * FROM Customers WHERE ID = {0}"),
    ],
)
async def test_a_row_that_sql_showed_counts_as_read(
    start, sales_direct, new_customer, new_order, entity_set, field, sql
):
    key = new_customer if entity_set == "Customers" else new_order
    async with start() as writer:
        await writer.call("query_sql", sql=sql.format(key))
        sales_direct.send("PATCH", f"{entity_set}({key})", {field: "theirs"})
        assert await code_of(writer.update(entity_set, key, {field: "ours"})) == "conflict"
        await writer.call("query_sql", sql=sql.format(key))
        await writer.call(
            "query_sql", sql=f"SELECT ID, upper({field}) AS {field} FROM {entity_set} WHERE ID = {key}"
        )
        assert (await writer.update(entity_set, key, {field: "ours"}))["row"][field] == "ours"


@pytest.mark.parametrize("entity_set", ["Samples", "Products"])
async def test_no_type_of_value_seems_changed_after_sql(start, entity_set):
    async with start() as writer:
        found = await writer.call("query_sql", sql=f"SELECT * FROM {entity_set} LIMIT 8", format="objects")
        assert found["rows"]
        for row in found["rows"]:
            planned = await writer.delete(entity_set, row["ID"], preview=True)
            assert planned["preview"][0]["op"] == "delete"
