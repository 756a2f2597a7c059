import json
from decimal import Decimal

import pytest
from mcp import Client
from playwright.async_api import expect

from spile.server.mcp_server import McpServer
from tests.support.apps import WITH_APPS, Host
from tests.support.harness import agent_for

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)></script>"
TOTAL = "sum(netAmount) as total"


@pytest.fixture
async def host(cap, new_page, tmp_path):
    async with (
        agent_for(tmp_path, cap.v4) as agent,
        Client(McpServer(agent.toolbox), extensions=WITH_APPS) as client,
    ):
        yield Host(client, await new_page())


async def draw(host, answer, **facts):
    """An answer that the sample data would not give, and what Spile says of it in `_meta`."""
    await host.mount("query_entity")
    text = answer if isinstance(answer, str) else json.dumps(answer)
    meta = {f"spile/{name}": fact for name, fact in ({"types": {}} | facts).items()}
    await host.deliver({}, {"content": [{"type": "text", "text": text}], "_meta": meta})


async def bar_widths(host, figure=0):
    bars = await host.view.locator("figure").nth(figure).locator(".bar").all()
    return [(await each.bounding_box())["width"] for each in bars]


@pytest.mark.parametrize("style", ["table", "objects"])
async def test_rows_are_shown_with_their_partners_and_children(host, cap, style):
    await host.show(
        "query_entity",
        entitySet="Orders",
        select="ID,netAmount,customer/name,items/pos,items/product/name",
        filter="ID ge 97",
        top=8,
        format=style,
    )
    rows = cap.sql(
        "select o.ID, coalesce(c.name, ''), (select count(*) from sales_OrderItems where order_ID = o.ID)"
        " from sales_Orders o left join sales_Customers c on c.ID = customer_ID"
        " where o.ID >= 97 order by o.ID limit 8"
    )
    headings = await host.texts(".stage > table > thead th")
    assert headings == ["ID", "netAmount", "customer/name", "items", "currency"]
    assert await host.column("customer/name") == [name for _, name, _ in rows]
    assert [int(each.split()[0]) for each in await host.texts("summary")] == [items for *_, items in rows]
    await host.view.locator("summary").first.click()
    await expect(host.view.locator("details[open] th")).to_have_text(["pos", "product/name"])
    assert await host.texts("header .soft") == ["Rows 1–8 of 204"]
    assert "more rows" in (await host.texts("footer"))[0]


async def test_a_column_sorts_up_down_and_back_with_blanks_last(host):
    await host.show("query_entity", entitySet="Orders", select="ID,netAmount", top=45)
    first = await host.column("netAmount")
    amounts = sorted(filter(None, first), key=Decimal)
    for expected in [*amounts, ""], [*amounts[::-1], ""], first:
        await host.view.get_by_role("button", name="netAmount").press("Enter")
        assert await host.column("netAmount") == expected


async def test_values_sort_exactly_and_keep_every_digit(host):
    columns = {
        "exact": [
            "-10.5",
            "-9.75",
            "12345678901234567890.09",
            "12345678901234567890.1",
            "12345678901234567891",
        ],
        "whole": [-1, 9, 10, "9007199254740992", "9007199254740993"],
        "instant": [
            f"2025-01-01T{each}" for each in ("12:00:00+05:00", "08:00:00Z", "08:00:00.25Z", "08:00:00.5Z")
        ],
        "text": ["0000000009", "0000000010", "a2", "A10", "b"],
    }
    for name, values in columns.items():
        await draw(host, {"columns": [name], "rows": [[each] for each in values[::-1]]})
        await host.click(name)
        assert await host.column(name) == list(map(str, values))


async def test_folded_columns_notes_and_errors_are_shown(host):
    open_ones = "status eq 'open' and currency eq 'EUR'"
    await host.show("query_entity", entitySet="Orders", filter=open_ones, top=9999)
    footer = (await host.texts("footer"))[0]
    assert "status: open · currency: EUR" in footer
    assert "5000" in footer
    await draw(
        host, {"columns": ["a"], "rows": [[1]], "blankInTheseRows": ["b", "c"], "from": "an extension"}
    )
    assert await host.texts("footer p") == ["Blank in these rows: b, c", "from: an extension"]
    await host.show("query_entity", entitySet="Orders", filter="ID eq -1")
    assert await host.texts("header .soft") == ["No rows"]
    error = json.loads(await host.show("query_entity", entitySet="Orders", select="netAmout"))["error"]
    await expect(host.view.get_by_role("alert")).to_contain_text(error["message"])


async def test_business_text_stays_text(host):
    rows = [[HOSTILE, HOSTILE, "1.00"], ["a\u202eb", HOSTILE, "2.00"]]
    folded = {"sameInTheseRows": {HOSTILE: HOSTILE}, "notes": [HOSTILE]}
    answer = {"columns": [HOSTILE, "currency", "__proto__"], "rows": rows, **folded}
    await draw(host, answer, entitySet=HOSTILE, units=["currency"], measures=["__proto__"])
    assert await host.texts(".label") == [HOSTILE, "a\\u202eb"]
    assert await host.view.locator("img").count() == 0
    await host.click("Table")
    assert await host.column(HOSTILE) == [HOSTILE, "a\\u202eb"]
    assert await host.view.locator("img").count() == 0
    await draw(host, HOSTILE)
    assert await host.texts("pre") == [HOSTILE]


@pytest.mark.parametrize(
    "arguments",
    [
        {"groupBy": ["status"], "measures": f"{TOTAL}, count() as n"},
        {"group_by": "currency,status", "measures": [TOTAL, "count() as n"], "format": "objects"},
        {
            "groupBy": '["status"]',
            "measures": [{"op": "sum", "field": "netAmount", "as": "total"}, "count()"],
        },
    ],
)
async def test_each_currency_has_bars_of_its_own(host, cap, arguments):
    await host.show("aggregate_entity", entitySet="Orders", **arguments)
    currencies = await host.texts(".unit")
    assert sorted(currencies) == ["CHF", "EUR", "GBP", "USD"]
    for index, currency in enumerate(currencies):
        query = "select sum(netAmount) from sales_Orders where currency = ? group by status order by status"
        sums, widths = [total for (total,) in cap.sql(query, currency)], await bar_widths(host, index)
        assert [each / max(widths) for each in widths] == pytest.approx(
            [each / max(sums) for each in sums], abs=0.002
        )
        figures = await host.view.locator("figure").nth(index).locator(".number").all_text_contents()
        assert figures == [f"{each:,.2f}" for each in sums]


async def test_totals_by_unit_alone_are_figures_and_share_no_scale(host, cap):
    await host.show("aggregate_entity", entitySet="Orders", groupBy="currency as w", measures=TOTAL)
    totals = cap.sql("select currency, sum(netAmount) from sales_Orders group by 1 order by 1")
    assert await host.texts(".unit") == [currency for currency, _ in totals]
    assert await host.texts("figure strong") == [f"{total:,.2f}" for _, total in totals]
    assert await host.view.locator(".bar, svg").count() == 0


async def test_sizes_are_no_units(host):
    sizes = "CASE ID % 3 WHEN 0 THEN 'S' WHEN 1 THEN 'M' ELSE 'L' END"
    await host.show(
        "query_sql", sql=f"SELECT {sizes} AS unit, count(*) AS n FROM Orders GROUP BY 1 ORDER BY 1"
    )
    assert (await host.texts(".label"), await host.texts(".unit")) == (["L", "M", "S"], [])
    assert len(await bar_widths(host)) == 3


async def test_no_figure_breaks_or_overflows_on_a_phone(host):
    await host.page.set_viewport_size({"width": 360, "height": 740})
    rows = [["EUR", "1234567890.50"], ["USD", "12.00"], ["IDR", "-123456789012345678.99"]]
    await draw(host, {"columns": ["c", "total"], "rows": rows}, units=["c"], measures=["total"])
    boxes = await host.view.locator("strong").evaluate_all(
        "all => all.map(each => [...each.getClientRects()].map(box => box.right <= innerWidth - 16))"
    )
    assert boxes == [[True]] * 3


async def test_related_rows_are_headed_by_their_own_set(host):
    await host.show("query_entity", entitySet="Customers", key=1, navigation="orders")
    assert await host.texts("h1") == ["Orders"]
    await host.show("aggregate_entity", entitySet="orders", groupBy="status")
    assert await host.texts("h1") == ["Orders"]


async def test_text_of_digits_is_no_number(host):
    answer = {"columns": ["zip", "n", {"items": ["code"]}], "rows": [["10115", "7", [["12"]]]]}
    await draw(host, answer, types={"zip": "Edm.String", "n": "Edm.Int64", "items/code": "Edm.String"})
    assert await host.texts("td.number") == ["7"]


async def test_without_the_facts_totals_are_a_plain_table(host):
    await draw(host, {"columns": ["currency", "total"], "rows": [["EUR", "1.00"], ["JPY", "900"]]})
    assert (await host.column("total"), await host.view.locator("figure").count()) == (["1.00", "900"], 0)


async def test_a_host_that_drops_meta_gets_the_same_heading_and_chart(host):
    orders = {"entitySet": "Orders", "measures": TOTAL}
    months = orders | {"groupBy": ["month(orderDate) as m"], "filter": "orderDate ge 2025-10-01"}
    for arguments in (
        orders,
        orders | {"groupBy": "status"},
        orders | {"groupBy": '["currency as w", "status"]', "format": "objects"},
        months,
        months | {"orderBy": "m desc"},
        months | {"orderBy": "total desc"},
        {"entitySet": "Orders", "group_by": "year(orderDate)"},
    ):
        await host.show("aggregate_entity", **arguments)
        drawn = await host.view.locator("main").inner_html()
        result = await host.client.call_tool("aggregate_entity", arguments)
        await host.mount("aggregate_entity")
        content = [{"type": "text", "text": result.content[0].text}]
        await host.deliver(arguments, {"content": content, "_meta": {"host/id": 1}})
        assert ("<figure" in drawn, await host.view.locator("main").inner_html()) == (True, drawn), arguments


async def test_without_meta_sizes_are_no_units_and_related_rows_are_not_headed_by_their_parent(host):
    text = json.dumps({"columns": ["size", "count"], "rows": [["L", 1], ["M", 2], ["S", 3]]})
    for arguments, heading, labels in (
        ({"entitySet": "Shirts", "groupBy": "size"}, "Shirts", ["L", "M", "S"]),
        ({"entitySet": "Customers", "key": 1, "navigation": "orders"}, "orders", []),
    ):
        await host.mount("aggregate_entity")
        await host.deliver(arguments, {"content": [{"type": "text", "text": text}]})
        assert (await host.texts("h1"), await host.texts(".label")) == ([heading], labels)


async def test_a_ranking_of_months_is_bars_even_in_the_order_of_time(host):
    rows = "(VALUES (DATE '2025-03-05', 9), (DATE '2025-02-05', 5), (DATE '2025-01-05', 2)) t(day, n)"
    months = f"SELECT date_trunc('month', day) AS month, sum(n) AS total FROM {rows} GROUP BY 1"
    await host.show("query_sql", sql=f"{months} ORDER BY total DESC")
    assert await host.texts(".label") == ["2025-03", "2025-02", "2025-01"]
    await host.show("query_sql", sql=f"{months} ORDER BY month DESC")
    assert await host.view.locator("svg circle").count() == 3


async def test_the_model_tells_a_unit_that_neither_its_name_nor_its_codes_give_away(host):
    result = await host.client.call_tool(
        "aggregate_entity", {"entitySet": "Orders", "groupBy": "status,currency as pot", "measures": TOTAL}
    )
    rows = [["open", "shells", "9000"], ["open", "beads", "3"]]
    result.content[0].text = json.dumps({"columns": ["status", "pot", "total"], "rows": rows})
    await host.mount("aggregate_entity")
    sent = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    await host.deliver({"groupBy": "status,pot", "measures": TOTAL}, sent)
    assert await host.texts(".unit") == ["shells", "beads"]


async def test_months_are_lines_and_a_ranking_of_them_is_bars(host, cap):
    by_month = {"entitySet": "Orders", "groupBy": ["month(orderDate)"], "filter": "orderDate ne null"}
    await host.show("aggregate_entity", measures=TOTAL, **by_month)
    points = cap.sql(
        "select currency, substr(orderDate, 1, 7), sum(netAmount) as total from sales_Orders"
        " where orderDate is not null group by 1, 2 having total is not null"
    )
    for index, currency in enumerate(await host.texts(".unit")):
        tips = await host.view.locator("svg").nth(index).locator("title").all_text_contents()
        assert tips == [f"{month}: {total:,.2f}" for each, month, total in points if each == currency]
    assert await host.view.locator("svg").count() == 4
    await host.show("aggregate_entity", orderBy="count desc", top=8, **by_month)
    assert (await host.view.locator("svg").count(), len(await bar_widths(host))) == (0, 8)


async def test_a_statements_totals_are_drawn_for_each_currency_and_its_plain_rows_are_not(host, cap):
    await host.show(
        "query_sql",
        sql="SELECT date_trunc('month', orderDate) AS period, sum(netAmount) AS total, currency AS c"
        " FROM Orders WHERE orderDate IS NOT NULL AND netAmount IS NOT NULL GROUP BY ALL ORDER BY 1",
    )
    points = cap.sql(
        "select currency, substr(orderDate, 1, 7), sum(netAmount) from sales_Orders"
        " where orderDate is not null and netAmount is not null group by 1, 2"
    )
    currencies = await host.texts(".unit")
    assert sorted(currencies) == ["CHF", "EUR", "GBP", "USD"]
    for index, currency in enumerate(currencies):
        tips = await host.view.locator("svg").nth(index).locator("title").all_text_contents()
        assert tips == [f"{month}: {total:,.2f}" for each, month, total in points if each == currency]
    await host.show("query_sql", sql="SELECT ID, customer_ID FROM Orders ORDER BY ID LIMIT 3")
    assert await host.view.locator("figure").count() == 0
    assert await host.column("ID") == ["1", "2", "3"]


async def test_rows_without_a_date_are_named_beside_the_lines(host, cap):
    await host.show("aggregate_entity", entitySet="Orders", groupBy=["month(orderDate)"])
    ((undated,),) = cap.sql("select count(*) from sales_Orders where orderDate is null")
    assert await host.view.locator("svg circle").count() == 24
    assert await host.texts("figure p") == [f"Without a date: {undated}"]


async def test_a_negative_bar_runs_left_of_zero(host):
    await draw(
        host, {"columns": ["a", "count"], "rows": [["x", -1], ["y", 3], ["z", None]]}, measures=["count"]
    )
    loss, gain = [await each.bounding_box() for each in await host.view.locator(".bar").all()]
    assert loss["x"] + loss["width"] == pytest.approx(gain["x"], abs=1)
    assert gain["width"] == pytest.approx(3 * loss["width"], abs=1)
    assert await host.texts(".bars .number") == ["-1", "3", "no value"]


async def test_the_page_follows_the_hosts_theme_and_lifecycle(host):
    await host.mount("query_entity", theme="dark")
    body = host.view.locator("body")
    await expect(body).to_have_css("background-color", "rgb(23, 27, 34)")
    await host.page.evaluate("bridge.setHostContext({theme: 'light'})")
    await expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    styles = {"styles": {"variables": {"--color-text-primary": "rgb(1, 2, 3)"}}}
    await host.page.evaluate("context => bridge.setHostContext(context)", styles)
    await expect(body).to_have_css("color", "rgb(1, 2, 3)")
    await host.page.evaluate("bridge.sendToolCancelled({})")
    await expect(body).to_have_text("The call was cancelled.", use_inner_text=True)
    await host.page.wait_for_function("document.querySelector('iframe').offsetHeight > 40")
    assert await host.page.evaluate("bridge.teardownResource({})") == {}


async def test_a_line_is_dotted_over_a_missing_month(host):
    rows = [[month, "Opportunity", 1] for month in ("2024-12", "2025-01", "2025-02", "2025-04")]
    groups = ["month(day)", "OpportunityType"]
    await draw(host, {"columns": [*groups, "count"], "rows": rows}, times=groups[:1], measures=["count"])
    kinds = await host.view.locator("g line").evaluate_all("all => all.map(each => each.classList.value)")
    assert kinds == ["", "", "gap"]
    assert await host.texts(".legend li") == ["Opportunity"]
