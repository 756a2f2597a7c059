"""query_entity on CAP and on the Gateway simulator, checked against their data with SQL."""

import pytest

from tests.support.harness import agent_for, read_all_pages
from tests.support.intercepting_proxy import intercepting_proxy


async def test_the_first_page_has_25_rows_a_count_and_fits_in_1900_bytes(reader, sales):
    text = await reader.text("query_entity", entitySet="Orders")
    page = await reader.call("query_entity", entitySet="Orders")
    assert len(text.encode()) <= 1900
    assert len(page["columns"]) == 7
    assert [tuple(row[:2]) for row in page["rows"]] == sales.sql(
        "select ID, orderNo from sales_Orders limit 25"
    )
    assert (page["count"], page["nextSkip"]) == (300, 25)


async def test_walking_next_skip_yields_each_row_once_in_an_order_with_many_ties(reader, sales):
    rows = await read_all_pages(reader, entitySet="Orders", select="ID", orderBy="status desc", top=37)
    assert [(row["ID"],) for row in rows] == sales.sql("select ID from sales_Orders order by status desc, ID")


@pytest.mark.parametrize("form", ["objects", "table"])
async def test_a_page_that_the_size_limit_cuts_goes_on_at_the_first_row_not_shown(sales, tmp_path, form):
    seen, skip = [], 0
    async with agent_for(tmp_path, sales.url, max_response_bytes=4000) as agent:
        while skip is not None:
            arguments = {"entitySet": "Orders", "expand": "items", "top": 40, "skip": skip, "format": form}
            assert len((await agent.text("query_entity", **arguments)).encode()) <= 4000
            page = await agent.call("query_entity", **arguments)
            seen += [row["ID"] if form == "objects" else row[0] for row in page["rows"]]
            skip = page.get("nextSkip")
            assert skip is None or len(page["rows"]) == 40 or "size limit" in page["notes"][-1]
    assert seen == list(range(1, 301))


async def test_a_page_has_at_most_max_top_rows_and_says_so(sales, tmp_path):
    async with agent_for(tmp_path, sales.url, max_top=200) as agent:
        page = await agent.call("query_entity", entitySet="Orders", top=5000, select="ID")
    assert (len(page["rows"]), page["nextSkip"], page["notes"]) == (
        200,
        200,
        ["A page has at most 200 rows."],
    )


async def test_top_zero_counts_and_a_skip_past_the_end_is_empty(reader, sales):
    ((opened,),) = sales.sql("select count(*) from sales_Orders where status = 'open'")
    counted = await reader.call(
        "query_entity", entitySet="Orders", top=0, filter="status eq 'open'", select="ID"
    )
    assert counted == {"columns": ["ID"], "rows": [], "count": opened}
    past = await reader.call("query_entity", entitySet="Orders", skip=999, select="ID")
    assert past == {"columns": ["ID"], "rows": [], "count": 300}


async def test_filter_and_order_reach_through_a_navigation(reader, sales):
    rows = await reader.rows(
        "Orders",
        filter={
            "and": [
                {"field": "customer/country", "op": "eq", "value": "DE"},
                {"field": "netAmount", "op": "gt", "value": "5000"},
            ]
        },
        orderBy=[{"field": "customer/name", "dir": "desc"}, {"field": "netAmount"}],
        select=["ID", "customer/name"],
        top=200,
    )
    assert [(row["ID"], row["customer"]["name"]) for row in rows] == sales.sql(
        "select o.ID, c.name from sales_Orders o join sales_Customers c on c.ID = o.customer_ID "
        "where c.country = 'DE' and o.netAmount > 5000 order by c.name desc, o.netAmount, o.ID"
    )
    assert rows[0].keys() == {"ID", "customer"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"select": "ID,items/pos,items/product/name"},
        {"select": "id", "expand": "items($select=pos;$expand=product($select=name))"},
    ],
)
async def test_children_nest_under_their_navigation(reader, sales, arguments):
    page = await reader.call("query_entity", entitySet="Orders", top=1, **arguments)
    items = sales.sql(
        "select pos, name from sales_OrderItems join sales_Products p on p.ID = product_ID where order_ID = 1"
    )
    assert page["columns"] == ["ID", {"items": ["pos", {"product": ["name"]}]}]
    assert page["rows"] == [[1, [[pos, [name]] for pos, name in sorted(items)]]]


async def test_key_with_navigation_lists_one_rows_children(reader, sales):
    rows = await read_all_pages(reader, entitySet="Customers", key=3, navigation="orders", select="ID", top=4)
    assert (
        [(row["ID"],) for row in rows] == sales.sql("select ID from sales_Orders where customer_ID = 3") != []
    )


@pytest.mark.cap10("rounds long numbers that it reads from SQLite")
async def test_no_digit_is_lost_and_times_are_iso_in_both_versions(reader):
    first, second = (await reader.rows("Samples"))[:2]
    assert (first["big"], second["big"]) == ("9007199254740993", "-9223372036854775807")
    assert first["huge"] == "123456789012345678901234.0123456789"
    assert (second["day"], second["moment"]) == ("1969-12-31", "1969-12-31T23:59:59Z")
    assert (first["clock"], first["instant"]) == ("23:59:58", "2025-03-30T01:30:00.123Z")


async def test_a_column_with_one_value_is_said_once_but_not_for_objects(reader):
    arguments = {"entitySet": "Orders", "filter": "status eq 'open' and netAmount ne null"}
    page = await reader.call("query_entity", **arguments)
    assert page["sameInTheseRows"] == {"status": "open"}
    assert "status" not in page["columns"]
    assert {
        row["status"] for row in (await reader.call("query_entity", format="objects", **arguments))["rows"]
    } == {"open"}


async def test_search_finds_every_word(reader, sales):
    rows = await reader.rows("Products", search="premium syrup", select="ID")
    wanted = sales.sql("select ID from sales_Products where name like '%premium%' and name like '%syrup%'")
    assert [(row["ID"],) for row in rows] == wanted != []
    assert [(row["ID"],) for row in await reader.rows("Products", search='"syrup, premium"')] == wanted


async def test_an_empty_result_says_what_probably_went_wrong(reader):
    async def notes(entity_set, condition):
        return (await reader.call("query_entity", entitySet=entity_set, filter=condition))["notes"]

    assert await notes("Orders", "status eq 'Open'") == ["status has no code 'Open'; try 'open'."]
    assert "open, shipped" in (await notes("Orders", "status eq 'pending'"))[0]
    assert await notes("Customers", "country eq 'de'") == ["country is stored in upper case; try 'DE'."]


@pytest.mark.backends("v4", "v2")
async def test_a_singleton_is_a_page_of_one_row(reader, sales):
    assert [(row["name"],) for row in await reader.rows("Company")] == sales.sql(
        "select name from sales_Company"
    )


MISTAKES = [
    ({"entitySet": "Ordrs"}, "unknown_entity", "Orders"),
    ({"select": "netAmmount"}, "unknown_field", "netAmount"),
    ({"select": "customer/nam"}, "unknown_field", "name"),
    ({"select": "status/code"}, "unknown_field", "status"),
    ({"expand": "item"}, "unknown_field", "items"),
    ({"expand": "status"}, "invalid_argument", "items"),
    ({"expand": "items($top=1)"}, "unsupported", None),
    ({"expand": "items/order/items/order/items/order"}, "too_large", None),
    ({"orderBy": "items/pos"}, "not_sortable", "netAmount"),
    ({"orderBy": "ID downwards"}, "invalid_argument", None),
    ({"filter": "staus eq 'open'"}, "unknown_field", "status"),
    ({"filter": "ID eq"}, "invalid_filter", None),
    ({"top": -1}, "invalid_argument", None),
    ({"top": "many"}, "invalid_argument", None),
    ({"fliter": "ID eq 1"}, "invalid_argument", "filter"),
    ({"format": "csv"}, "invalid_argument", "objects"),
    ({"key": 1}, "invalid_argument", "items"),
    ({"key": 1, "navigation": "customer"}, "invalid_argument", "items"),
    ({"navigation": "items"}, "invalid_argument", "ID"),
    ({"parameters": {"year": 2025}}, "invalid_argument", None),
]


async def test_a_mistake_is_refused_before_any_request_with_the_nearest_names(sales, tmp_path):
    with intercepting_proxy(sales.url) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            for arguments, code, option in MISTAKES:
                error = await agent.error("query_entity", **{"entitySet": "Orders"} | arguments)
                assert error["code"] == code, arguments
                assert option is None or option in error["validOptions"], arguments
    assert proxy.reads == []


async def test_arguments_are_read_as_other_servers_and_people_spell_them(reader):
    plain = await reader.text(
        "query_entity", entitySet="Orders", select="ID,orderNo", orderBy="ID desc", top=2
    )
    spelled = {
        "entity_name": " orders ",
        "$select": '["id", "ORDERNO"]',
        "orderby": "-ID",
        "topN": "2",
        "skip": None,
    }
    assert await reader.text("execute_odata_query", **spelled) == plain
