"""What a statement asks its services for, on a V2 service with the habits of SAP Gateway."""

import re
import threading
from contextlib import asynccontextmanager
from urllib.parse import unquote

import pytest

from spile.demo.gateway.application import GatewayApplication, GatewayQuirks
from spile.demo.gateway.simulator import GatewaySimulator
from spile.demo.http import SimulatedResponse, serve
from spile.util import jsonio
from tests.support.backend import backend
from tests.support.documents import entity, entity_set, field, v2
from tests.support.harness import agent_for
from tests.support.product_mocks import SuccessFactors
from tests.support.shared_data import shared

ITEMS = 3000
DAY = field("Day", "Edm.DateTime", attributes='sap:display-format="Date"')
DOCUMENT = v2(
    entity("Order", field("Customer", attributes='MaxLength="10"'), field("Zip"), field("Note"), DAY)
    + entity(
        "Item", field("OrderID", "Edm.Int32"), field("Ratio", "Edm.Decimal", attributes='Scale="1"'), DAY
    )
    + entity(
        "Entry",
        field("OrderID", "Edm.Int32", attributes='sap:required-in-filter="true"'),
        field("Year", "Edm.Int32", attributes='sap:filter-restriction="single-value"'),
    ),
    entity_set("Orders", "Order") + entity_set("Items", "Item") + entity_set("Entries", "Entry"),
).replace(b'<Schema Namespace="my.shop"', b'<Schema sap:schema-version="1" Namespace="my.shop"')
ROWS = {
    "Orders": [
        {
            "ID": n,
            "Customer": str(1000 + n % 3),
            "Zip": "01000"[n % 2 :],
            "Note": "x",
            "Day": f"2025-01-{n % 28 + 1:02}",
        }
        for n in range(600)
    ],
    "Items": [{"ID": n, "OrderID": n // 5, "Ratio": f"{n}.125", "Day": None} for n in range(ITEMS)],
    "Entries": [{"ID": n, "OrderID": n // 3, "Year": 2023 + n % 3} for n in range(90)],
}


class Shop:
    """The service. It takes a customer's number with leading zeros too, and refuses a filter on Note."""

    def __init__(self, ignore=(), page_size=5000):
        tables = {name: rows.copy for name, rows in ROWS.items()}
        application = GatewayApplication("shop", "/shop", "", DOCUMENT, tables)
        self.gateway = GatewaySimulator([application], GatewayQuirks(page_size, frozenset(ignore)))
        self.requests, self.sent, self.before = [], dict.fromkeys(ROWS, 0), lambda: None

    def handle(self, request):
        name, query = request.path.removeprefix("/shop/"), unquote(request.query)
        if name != "$metadata":
            self.requests.append(f"{name}?{query}")
            self.before()
        if "Note eq" in query:
            return SimulatedResponse(400, [], b'{"error":{"message":{"value":"No filter on Note"}}}')
        response = self.gateway.handle(
            request._replace(query=re.sub("(Customer%20..%20(?:'|%27))0+", r"\1", request.query))
        )
        if name in ROWS and response.status == 200:
            self.sent[name] += len(jsonio.decode(response.body)["d"]["results"])
        return response


@pytest.fixture
def shop_with(tmp_path):
    @asynccontextmanager
    async def start(ignore=(), page_size=5000, **settings):
        shop = Shop(ignore, page_size)
        with serve(shop.handle) as origin:
            async with agent_for(tmp_path, f"{origin}/shop", **settings) as shop.agent:
                yield shop

    return start


@pytest.fixture
async def shop(shop_with):
    async with shop_with(max_scan_rows=1000) as running:
        yield running


async def rows(shop, sql):
    answer = await shop.agent.call("query_sql", sql=sql, format="objects")
    return [tuple(row.values()) for row in answer["rows"]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM Orders o JOIN Items i ON i.OrderID = o.ID WHERE o.ID BETWEEN 11 AND 15",
        "SELECT count(*) FROM Items i, Orders o WHERE i.OrderID = o.ID AND o.ID < 5",
        "SELECT count(i.ID) FROM Orders o LEFT JOIN Items i ON i.OrderID = o.ID WHERE o.ID < 5",
        "SELECT count(*) FROM Items WHERE OrderID IN (SELECT ID FROM Orders WHERE ID < 5)",
        "SELECT count(*) FROM Items i WHERE EXISTS (FROM Orders o WHERE o.ID = i.OrderID AND o.ID < 5)",
        "SELECT sum((SELECT count(*) FROM Items WHERE OrderID = o.ID)) FROM Orders o WHERE o.ID < 5",
        "WITH t AS (FROM Orders ORDER BY ID DESC LIMIT 5) SELECT count(*) FROM t, Items WHERE OrderID = t.ID",
        "SELECT sum(n) FROM Orders JOIN (SELECT OrderID, count(*) n FROM Items GROUP BY 1) ON OrderID = ID "
        "WHERE ID < 5",
        "SELECT count(*) FROM (VALUES (1), (2), (3), (4), (5)) t(k) JOIN Items ON OrderID = k",
        "SELECT count(*) FROM (FROM Items) WHERE OrderID < 2 + 3",
        "SELECT count(*) FROM (FROM Items LIMIT 25)",
    ],
)
async def test_five_orders_read_a_few_dozen_of_many_items(shop, sql):
    assert await rows(shop, sql) == [(25,)]
    assert shop.sent["Items"] < 60


async def test_many_keys_go_in_several_requests(shop):
    assert await rows(shop, "SELECT count(*) FROM range(550, 1500) t(k) JOIN Items ON OrderID = k") == [
        (250,)
    ]
    assert max(map(len, shop.requests)) < 7000


async def test_only_the_used_columns_are_read_and_a_set_named_twice_is_read_once(shop):
    sql = "WITH o AS (FROM Orders) SELECT a.Zip FROM o a, sales.Orders b WHERE a.ID = 1 AND b.ID = 2"
    assert await rows(shop, sql) == [("1000",)]
    assert "$select=ID,Zip&$filter=ID eq 1 or ID eq 2&" in shop.requests[0]
    assert sum("$inlinecount" in each for each in shop.requests) == 1


async def test_sets_that_do_not_depend_on_each_other_are_read_side_by_side(shop):
    both = threading.Barrier(2, timeout=20)
    shop.before = lambda: len(shop.requests) <= 2 and both.wait()
    assert await rows(shop, "SELECT ID FROM Orders WHERE ID = 1 UNION SELECT ID FROM Items WHERE ID = 1") == [
        (1,)
    ]
    assert not both.broken


async def test_a_count_is_the_services_own(shop):
    assert await rows(shop, "SELECT count(*) FROM Items WHERE OrderID >= 100") == [(ITEMS - 500,)]
    assert shop.sent["Items"] < 60


@pytest.mark.parametrize(
    ("rest", "count", "first"),
    [
        ("LIMIT 250", 250, 0),
        ("LIMIT 1000", 1000, 0),
        ("LIMIT 200 OFFSET 50", 200, 50),
        ("WHERE OrderID >= 100 LIMIT 300", 300, 500),
        ("WHERE OrderID >= 590 LIMIT 300", 50, 2950),
    ],
)
async def test_a_limit_of_several_pages_reads_no_further(shop_with, monkeypatch, rest, count, first):
    monkeypatch.setattr("spile.sql.set_reader.MAX_PAGE_ROWS", 100)
    async with shop_with(page_size=100, max_scan_rows=1000) as shop:
        found = await rows(shop, f"SELECT count(DISTINCT ID), min(ID) FROM (SELECT ID FROM Items {rest})")
    assert found == [(count, first)]
    assert shop.sent["Items"] < ITEMS * 0.7


async def test_a_limit_past_max_scan_rows_is_refused_only_if_the_set_is_too(shop):
    assert await rows(shop, "SELECT count(*) FROM (SELECT ID FROM Orders LIMIT 9000)") == [(600,)]
    assert (await shop.agent.error("query_sql", sql="SELECT ID FROM Items LIMIT 9000"))["code"] == "too_large"


async def test_a_limit_reads_all_rows_that_tie_with_its_last(shop):
    assert await rows(shop, "SELECT ID FROM Orders ORDER BY Day DESC, ID DESC LIMIT 2") == [(587,), (559,)]
    assert shop.sent["Orders"] < 150


async def test_a_decimal_with_more_places_than_declared_keeps_them(shop):
    assert await rows(shop, "SELECT Ratio FROM Items WHERE ID = 7") == [("7.125",)]


async def test_keys_give_a_set_the_filter_that_it_requires(shop):
    error = await shop.agent.error("query_sql", sql="FROM Entries")
    assert (error["code"], error["validOptions"], shop.requests) == ("invalid_filter", ["OrderID"], [])
    sql = "SELECT count(*) FROM Entries e JOIN Orders o ON e.OrderID = o.ID WHERE o.ID < 4"
    assert await rows(shop, sql) == [(12,)]


@pytest.mark.parametrize("years", ["Year IN (2023, 2025)", "Year <> 2024"])
async def test_a_field_that_takes_a_single_value_gets_no_other_form(shop, years):
    assert await rows(shop, f"SELECT count(*) FROM Entries WHERE OrderID < 4 AND {years}") == [(8,)]


async def test_a_filter_that_is_refused_or_ignored_is_applied_by_the_engine(shop_with):
    async with shop_with() as shop:
        assert await rows(shop, "SELECT count(*) FROM Orders WHERE Note = 'x' AND ID < 7") == [(7,)]
    async with shop_with(ignore=["$filter"]) as shop:
        sql = "SELECT count(*) FROM Orders o JOIN Items ON OrderID = o.ID WHERE o.ID < 5"
        assert await rows(shop, sql) == [(25,)]


@pytest.mark.parametrize(
    ("sql", "count"),
    [
        ("SELECT count(ID) FROM Orders WHERE Customer = '0000001000'", 200),
        ("SELECT count(*) FROM Orders WHERE Customer = '0000001000'", 200),
        ("SELECT count(ID) FROM Orders WHERE Customer IN ('0000001000', '0000001001')", 400),
        ("SELECT count(ID) FROM Orders WHERE Customer <> '0000001000'", 400),
        ("SELECT count(*) FILTER (c = '0000001000') FROM (SELECT Customer c FROM Orders)", 200),
        ("SELECT count(ID) FROM Orders WHERE Customer = 1000", 200),
        ("SELECT count(ID) FROM Orders WHERE Zip = '001000'", 0),
        ("SELECT count(*) FILTER (Zip = '01000') FROM Orders WHERE ID % 2 = 1", 0),
    ],
)
async def test_leading_zeros_count_where_they_do_for_the_service(shop, sql, count):
    assert await rows(shop, sql) == [(count,)]


async def test_too_many_rows_are_refused_early_with_the_set_its_size_and_a_filter(shop):
    error = await shop.agent.error(
        "query_sql", sql="SELECT o.Zip FROM Orders o JOIN Items i ON i.Ratio + 1 = o.ID + 1"
    )
    assert (error["code"], error["target"]) == ("too_large", "Items")
    assert f"{ITEMS} rows of Items" in error["message"] and "Day >=" in error["message"]
    assert sum(each.startswith("Items") for each in shop.requests) == 1


async def test_max_scan_rows_bounds_all_sets_together(shop):
    sql = "SELECT ID FROM Orders UNION SELECT ID FROM Items WHERE ID < {}"
    assert (await shop.agent.call("query_sql", sql=sql.format(400)))["count"] == 600
    error = await shop.agent.error("query_sql", sql=sql.format(401))
    assert "600 rows of Orders, besides 401 of Items" in error["message"]


async def test_explain_shows_requests_and_sizes_and_reads_no_row(shop):
    sql = "SELECT Ratio FROM Orders o JOIN Items ON OrderID = o.ID WHERE o.ID < 5"
    orders, items = (await shop.agent.call("query_sql", sql=sql, explain=True))["rows"]
    assert orders["request"].startswith("Orders?$select=ID&$filter=ID lt 5")
    assert (orders["expectedRows"], items["expectedRows"]) == (5, ITEMS)
    assert "OrderID from Orders" in items["note"]
    assert not any(shop.sent.values())


async def test_an_analytical_sets_rows_do_not_depend_on_the_columns_used(gateway_reader):
    async def value(sql):
        return (await gateway_reader.call("query_sql", sql=sql))["rows"][0][0]

    finest = (await gateway_reader.call("query_sql", sql="FROM SalesFigures"))["count"]
    assert (await gateway_reader.call("query_sql", sql="SELECT Country FROM SalesFigures"))["count"] == finest
    assert await value("SELECT count(*) FROM SalesFigures") == finest
    total = "SELECT sum(NetAmount) FROM {} WHERE Currency = 'EUR'"
    assert await value(total.format("SalesFigures")) == await value(total.format("Orders"))


async def test_drafts_are_left_out(own_sales, tmp_path):
    own_sales.direct.send("POST", "Quotes", {"title": "A draft", "IsActiveEntity": False})
    async with agent_for(tmp_path, own_sales.url) as agent:
        active = len(await agent.rows("Quotes"))
        assert len(await agent.rows("Quotes", includeDrafts=True)) > active
        assert (await agent.call("query_sql", sql="SELECT title FROM Quotes"))["count"] == active
        error = await agent.error("query_sql", sql="FROM Quotes WHERE NOT IsActiveEntity")
        assert "Drafts are left out" in error["message"]


@pytest.mark.backends("v4")
async def test_totals_of_one_set_are_the_services_own(sales, tmp_path):
    sql = "SELECT status, count(*), count(netAmount), max(ID) FROM {} WHERE ID > 9 GROUP BY 1 ORDER BY 1"
    async with agent_for(tmp_path, sales.url, max_scan_rows=20) as agent:
        answer = await agent.call("query_sql", sql=sql.format("Orders"))
    assert list(map(tuple, answer["rows"])) == sales.sql(sql.format("sales_Orders"))


async def test_the_keys_of_a_whole_set_are_not_waited_for_and_known_sizes_are_not_asked_again(shop_with):
    sql = "SELECT count(*) FROM Orders o JOIN Items ON OrderID = o.ID"
    async with shop_with() as shop:
        assert await rows(shop, sql) == [(ITEMS,)]
        assert not any("$filter" in each for each in shop.requests)
        shop.requests.clear()
        assert await rows(shop, sql) == [(ITEMS,)]
        assert sum("$inlinecount" in each for each in shop.requests) == 2


async def test_conditions_do_not_change_which_periods_a_set_has(tmp_path):
    fields = "userId", "startDate", "endDate", "jobTitle", "seqNumber"
    periods = ("ann", "2010-02-01", "2013-12-31", "Clerk", 1), ("ann", "2014-01-01", "9999-12-31", "Head", 1)
    metadata = shared("corpus/metadata/sfsf-v2-ECEmploymentInformation.xml").read_bytes()
    mock = SuccessFactors(metadata, EmpJob=[dict(zip(fields, each, strict=True)) for each in periods])
    sql = "SELECT jobTitle FROM EmpJob{} WHERE startDate < '2020-01-01' ORDER BY 1"
    with backend(mock) as running:
        async with agent_for(tmp_path, f"{running.url}/service") as agent:
            today = await agent.call("query_sql", sql=sql.format(""))
            ever = await agent.call("query_sql", sql=sql.format("(fromDate := '1900-01-01')"))
    assert today["rows"] == [["Head"]] and "only today's" in today["notes"][0]
    assert ever["rows"] == [["Clerk"], ["Head"]]


async def test_a_condition_that_finds_nothing_gets_the_hint_of_query_entity(gateway_reader):
    answer = await gateway_reader.call("query_sql", sql="FROM Orders WHERE CustomerID = '1001'")
    assert answer["count"] == 0 and "try '0000001001'" in answer["notes"][0]


async def test_a_limit_that_gives_keys_needs_no_field_that_was_not_planned(gateway_reader):
    first = "(FROM Orders ORDER BY Status LIMIT 5)"
    sql = f"SELECT o.OrderID FROM {first} o SEMI JOIN OrderItems USING (OrderID) WHERE o.NetAmount > 0"
    assert (await gateway_reader.call("query_sql", sql=sql))["count"] == 5


async def test_a_hint_on_letter_case_is_in_sql(gateway_reader):
    answer = await gateway_reader.call("query_sql", sql="FROM Customers WHERE City = 'toledo'")
    assert answer["notes"][0].endswith("'Toledo' or ILIKE.")


async def test_a_filtered_set_is_read_without_asking_for_its_size(shop):
    sql = "SELECT count(*) FROM Orders o JOIN Items ON OrderID = o.ID WHERE o.ID < 60"
    assert await rows(shop, sql) == [(300,)]
    assert shop.sent["Orders"] == 60


async def test_a_filtered_set_that_proves_large_waits_for_keys(shop_with):
    async with shop_with(page_size=100, max_scan_rows=1000) as shop:
        sql = "SELECT count(*) FROM Orders o JOIN Items i ON i.ID = o.ID WHERE i.OrderID >= 100"
        assert await rows(shop, sql) == [(100,)]
        assert shop.sent["Items"] < 300


async def test_the_pages_of_a_set_of_known_size_are_asked_for_together(shop_with):
    sql = "SELECT sum(o.ID) FROM Items i JOIN Orders o ON o.ID = OrderID WHERE i.ID >= 1"
    second, in_time = threading.Event(), []
    async with shop_with(page_size=100) as shop:
        expected = [(5 * sum(range(600)),)]
        assert await rows(shop, sql) == expected
        handle = shop.gateway.handle

        def holding_the_first_page(request):
            if request.path.endswith("Orders"):
                second.set() if "skip" in request.query else in_time.append(second.wait(20))
            return handle(request)

        shop.gateway.handle = holding_the_first_page
        assert await rows(shop, sql) == expected
        assert in_time == [True]
        shop.gateway = Shop(page_size=30).gateway  # the pages that were asked for ahead no longer fit
        assert await rows(shop, sql) == expected


@pytest.mark.backends("v4")
async def test_a_total_of_the_services_own_is_refused_if_it_mixes_currencies(sales, tmp_path):
    async with agent_for(tmp_path, sales.url, max_scan_rows=20) as agent:
        error = await agent.error("query_sql", sql="SELECT status, sum(netAmount) FROM Orders GROUP BY 1")
    assert error["code"] == "mixed_units"
