"""A large `top`: bytes bound the page, and the service's own pages are read side by side."""

import json

import pytest

from spile.odata.read.long_pages import SHIFT_NOTE
from tests.support.backend import json_answer
from tests.support.careless_service import CarelessSet, careless_service, sample_rows
from tests.support.harness import agent_for, read_all_pages
from tests.support.waits import waits_of

IDS = {"entitySet": "Items", "select": "ID"}


def ids(page):
    return [row[0] for row in page["rows"]]


@pytest.mark.parametrize(
    ("paging", "first", "again"),
    [
        ({}, 1, 1),
        ({"page_limit": 1000, "next_links": True}, 2, 1),
        ({"page_limit": 1000}, 2, 1),
        ({"page_limit": 100, "next_links": True}, 4, 4),  # eight requests of a call run at once
    ],
)
async def test_thousands_of_ids_come_in_one_call(tmp_path, paging, first, again):
    with careless_service({"Items": CarelessSet(sample_rows(2100), **paging)}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.text("describe_entity", entitySet="Items")
            for most in first, again:
                assert (await waits_of(agent.call("query_entity", **IDS, top=5000))).count <= most
            page = await agent.call("query_entity", **IDS, top=5000)
    assert page == {"columns": ["ID"], "rows": [[each] for each in range(1, 2101)], "count": 2100}


@pytest.mark.parametrize(
    "flaws",
    [
        {},
        {"ignored": ("$skip",)},
        {"refused": {"$skip": 501}},
        {"ignored": ("$top",)},
        {"inline_count": "none"},
        {"inline_count": "page"},
        {"inline_count": "capped"},
    ],
)
async def test_a_long_page_has_each_row_once_however_the_service_pages(tmp_path, flaws):
    items = CarelessSet(sample_rows(730), page_limit=100, next_links=True, **flaws)
    with careless_service({"Items": items}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            for top in 450, 199, 298, 730, 5000:
                page = await agent.call("query_entity", **IDS, top=top)
                assert ids(page) == list(range(1, min(top, 730) + 1))
                assert page.get("nextSkip") == (top if top < 730 else None)
            assert [row["ID"] for row in await read_all_pages(agent, **IDS, top=310)] == list(range(1, 731))


async def test_parts_that_do_not_join_are_not_used(tmp_path):
    class Shifting(CarelessSet):
        def answer(self, given, counting, version):
            if given.get("$skip") == "198":  # as if a row before had gone meanwhile
                given["$skip"] = "199"
            return super().answer(given, counting, version)

    with careless_service({"Items": Shifting(sample_rows(430), page_limit=100, next_links=True)}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            assert ids(await agent.call("query_entity", **IDS, top=5000)) == list(range(1, 431))


class Changing(CarelessSet):
    """A set that gains or loses a first row after each of its next `changes` answers with a first page."""

    changes, grows = 0, False

    def answer(self, given, counting, version):
        response = super().answer(given, counting, version)
        if self.changes and not given.keys() & {"$skip", "$skiptoken"}:
            self.changes -= 1
            first = self.rows[0]
            self.rows[:1] = [first | {"ID": first["ID"] - 1}, first] if self.grows else []
        return response


async def ids_while_changing(tmp_path, size, changes, grows, **paging):
    items = Changing(sample_rows(size), **{"page_limit": 100} | paging)
    items.changes, items.grows = changes, grows
    with careless_service({"Items": items}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            return await agent.call("query_entity", **IDS, top=5000)


@pytest.mark.parametrize("grows", [True, False])
@pytest.mark.parametrize("size", [150, 330])
@pytest.mark.parametrize(
    "paging",
    [
        {},
        {"next_links": True},
        {"next_links": True, "inline_count": "none"},
        {"next_links": True, "ignored": ("$skip",)},
    ],
)
async def test_a_change_between_two_parts_loses_and_repeats_no_row(tmp_path, paging, size, grows):
    page = await ids_while_changing(tmp_path, size, 1, grows, **paging)
    assert [each for each in ids(page) if each > 1] == list(range(2, size + 1))


@pytest.mark.parametrize("grows", [True, False])
async def test_a_page_whose_rows_keep_changing_says_so(tmp_path, grows):
    assert SHIFT_NOTE in (await ids_while_changing(tmp_path, 330, 9, grows, next_links=True))["notes"]


@pytest.mark.parametrize("grows", [True, False])
@pytest.mark.parametrize("count", ["right", "none"])
async def test_a_change_between_pages_that_are_cut_at_an_odd_size_is_noted(tmp_path, grows, count):
    page = await ids_while_changing(tmp_path, 130, 1, grows, page_limit=37, inline_count=count)
    assert (SHIFT_NOTE in page["notes"], ids(page)[-1]) == (True, 130)


async def test_rows_with_lists_are_not_read_by_the_thousand(sales, tmp_path):
    async with agent_for(tmp_path, sales.url) as agent:
        await agent.text("describe_entity", entitySet="Orders")
        call = agent.call("query_entity", entitySet="Orders", select="ID,items/quantity", top=5000)
        assert "$top=201" in (await waits_of(call)).rounds[0][0]


async def test_a_short_list_costs_one_request_whatever_the_top(tmp_path):
    with careless_service(
        {"Items": CarelessSet(sample_rows(430), page_limit=100, next_links=True)}
    ) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.call("query_entity", **IDS, top=5000)
            service.requests.clear()
            assert ids(await agent.call("query_entity", **IDS, top=5000, filter="ID eq 7")) == [7]
            assert len(service.requests) == 1


@pytest.mark.parametrize("form", ["table", "objects"])
async def test_few_more_rows_are_read_than_fit(tmp_path, form):
    with careless_service({"Items": CarelessSet(sample_rows(5100))}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            page = await agent.call("query_entity", entitySet="Items", top=5000, format=form)
    (request,) = service.requests
    shown, asked = len(page["rows"]), int(request.query.rpartition("top=")[2])
    assert 200 < shown < asked < 2 * shown
    assert page["notes"] == [f"Only {shown} rows fit the size limit; go on with skip={shown}."]


async def test_rows_that_are_shorter_than_their_types_suggest_still_fill_the_page(tmp_path):
    rows = [row | {"Name": "", "Customer": "", "Plant": "", "Status": ""} for row in sample_rows(2600)]
    with careless_service({"Items": CarelessSet(rows)}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            page = await agent.call("query_entity", entitySet="Items", top=2500)
    assert (ids(page), page["nextSkip"]) == (list(range(1, 2501)), 2500)


@pytest.mark.parametrize("count", [1998, 1999, 2000])
async def test_a_list_that_ends_with_a_full_part_takes_no_further_wait(tmp_path, count):
    class LinkingLikeCap(CarelessSet):
        def answer(self, given, counting, version):
            body = json.loads(super().answer(given, counting, version).body)
            if len(body["value"]) == self.page_limit:
                body.setdefault("@odata.nextLink", "Items?$skip=9999")
            return json_answer(body)

    items = LinkingLikeCap(sample_rows(count), page_limit=1000, next_links=True)
    with careless_service({"Items": items}, version=4) as service:
        async with agent_for(tmp_path, service.url) as agent:
            assert ids(await agent.call("query_entity", **IDS, top=5000)) == list(range(1, count + 1))
            assert (await waits_of(agent.call("query_entity", **IDS, top=5000))).count == 1
