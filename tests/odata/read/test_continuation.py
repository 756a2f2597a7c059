"""`nextSkip` after rows have come, gone or moved."""

import random

import pytest

from spile.odata.read.continuation import ListWindow, continue_list, row_marks
from tests.support.demo import running_demo
from tests.support.harness import Agent, agent_for
from tests.support.intercepting_proxy import intercepting_proxy
from tests.support.writing import writer_for

OPEN_ORDERS = {"entitySet": "Orders", "filter": "status eq 'open'", "select": "ID", "top": 5}
CHANGED = "Rows have changed; this page goes on after the last row shown."


def ids(page):
    return [row[0] for row in page["rows"]]


async def ship(agent, orders):
    for order in orders:
        await agent.call("get_entity", entitySet="Orders", key=order)
        await agent.call("update_entity", entitySet="Orders", key=order, data={"status": "shipped"})


@pytest.mark.parametrize("order", ["ID", "netAmount desc", "customer/name,orderDate desc"])
@pytest.mark.parametrize("leaving", [slice(5), slice(1), slice(4, 5)], ids=["all", "first", "last"])
async def test_rows_that_leave_make_no_others_go_missing(own_sales, tmp_path, order, leaving):
    query = OPEN_ORDERS | {"orderBy": order}
    async with writer_for(tmp_path, own_sales.url) as agent:
        wanted = ids(await agent.call("query_entity", **query | {"top": 15}))
        first = await agent.call("query_entity", **query)
        await ship(agent, ids(first)[leaving])
        second = await agent.call("query_entity", **query, skip=first["nextSkip"])
        third = await agent.call("query_entity", **query, skip=second["nextSkip"])
    assert ids(first) + ids(second) + ids(third) == wanted
    assert (second["nextSkip"], second["notes"], third.get("notes")) == (10, [CHANGED], None)


@pytest.mark.parametrize("ignore", [(), ("$filter", "$orderby")])
async def test_another_process_goes_on_from_the_same_row(tmp_path, ignore):
    query = {
        "entitySet": "Orders",
        "filter": "Status eq 'open'",
        "select": "OrderID",
        "orderBy": "OrderDate desc",
    }
    with running_demo(orders=300, ignore=ignore) as demo:
        async with agent_for(tmp_path, demo.sales_url) as agent:
            wanted = ids(await agent.call("query_entity", **query, top=10))
            first = await agent.call("query_entity", **query, top=5)
        for row in demo.rows("Orders"):
            if row["OrderID"] in ids(first):
                demo.put("Orders", row | {"Status": "shipped"})
        async with agent_for(tmp_path, demo.sales_url) as agent:
            second = await agent.call("query_entity", **query, top=5, skip=5)
            stranger = await Agent(agent.toolbox, "bob").call("query_entity", **query, top=5, skip=5)
    assert ids(first) + ids(second) == wanted
    assert "no record of the page before" in stranger["notes"][-1]


async def test_another_replica_goes_on_from_the_same_row(tmp_path, database_url, postgres):
    query = {"entitySet": "Orders", "filter": "Status eq 'open'", "select": "OrderID"}
    with running_demo(orders=300) as demo:
        async with (
            agent_for(tmp_path / "one", demo.sales_url, database_url=database_url) as one,
            agent_for(tmp_path / "other", demo.sales_url, database_url=database_url) as other,
        ):
            wanted = ids(await one.call("query_entity", **query, top=10))
            for _ in range(2):
                first = await one.call("query_entity", **query, top=5)
            for row in demo.rows("Orders"):
                if row["OrderID"] in ids(first):
                    demo.put("Orders", row | {"Status": "shipped"})
            second = await other.call("query_entity", **query, top=5, skip=5)
            postgres.stop()
            third = await one.call("query_entity", **query, top=5, skip=10)
            postgres.start()
    assert ids(first) + ids(second) == wanted
    assert "no record of the page before" in third["notes"][-1]


async def test_groups_go_on_after_the_last_one_shown(tmp_path):
    query = {
        "entitySet": "Orders",
        "filter": "Status eq 'open'",
        "groupBy": "CustomerID",
        "measures": "count()",
    }
    with running_demo(orders=300) as demo:
        async with agent_for(tmp_path, demo.sales_url) as agent:
            wanted = ids(await agent.call("aggregate_entity", **query, top=6))
            first = await agent.call("aggregate_entity", **query, top=3)
            for row in demo.rows("Orders"):
                if row["CustomerID"] in ids(first):
                    demo.put("Orders", row | {"Status": "shipped"})
            second = await agent.call("aggregate_entity", **query, top=3, skip=first["nextSkip"])
    assert len(wanted) == 6
    assert ids(first) + ids(second) == wanted


@pytest.mark.backends("v4")
async def test_an_unchanged_list_costs_one_request_a_page(sales, tmp_path):
    with intercepting_proxy(sales.url) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            pages = [await agent.call("query_entity", **OPEN_ORDERS, skip=skip) for skip in (0, 5, 10)]
    assert len(proxy.reads) == 3
    assert not any("notes" in page for page in pages)
    assert [(each,) for page in pages for each in ids(page)] == sales.sql(
        "select ID from sales_Orders where status = 'open' order by ID limit 15"
    )


@pytest.mark.parametrize("seed", range(300))
async def test_every_row_that_stays_in_its_place_is_shown_once(seed):
    chance = random.Random(seed)
    ranks = {key: chance.randrange(30) for key in range(1, 60)}
    steady, counted = set(ranks), chance.random() < 0.7

    async def read(start, size):
        keys = sorted(ranks, key=lambda key: (ranks[key], key))
        rows = keys[start : start + size]
        marks = row_marks(0, rows, map(ranks.get, rows))
        return ListWindow(start, rows, marks, len(keys) if counted else None, start + size < len(keys))

    shown, bookmark = [], None
    while True:
        page = await continue_list(read, len(shown), chance.randint(1, 8), bookmark)
        if not page.window.more and not page.window.items:
            break
        if any(key in shown for key in page.window.items):
            assert "An earlier page had" in page.notes[-1]
        shown += page.window.items
        bookmark = page.bookmark(len(page.window.items))
        if not page.window.more:
            break
        for key in chance.sample([*shown[-8:], *range(1, 90)], 3) + shown[-8:] * (chance.random() < 0.2):
            steady.discard(key)
            ranks[key] = chance.randrange(30)
            if chance.random() < 0.5:
                del ranks[key]
    missed = steady - set(shown)
    assert not missed
    assert all(shown.count(key) == 1 for key in steady)


async def test_a_row_that_enters_before_the_page_is_named_and_a_lost_place_is_admitted():
    keys = list(range(10, 40))

    async def read(start, size):
        rows = keys[start : start + size]
        return ListWindow(start, rows, row_marks(0, rows, None), len(keys), True)

    from_start, from_middle = [(await continue_list(read, skip, 5, None)).bookmark(5) for skip in (0, 10)]
    keys.insert(0, 1)
    page = await continue_list(read, 5, 5, from_start)
    assert page.window.items == [15, 16, 17, 18, 19]
    assert "Not shown so far: 1 that" in page.notes[0]
    keys[:] = [key for key in keys if not 20 <= key < 25]
    assert "cannot tell where" in (await continue_list(read, 15, 5, from_middle)).notes[0]
