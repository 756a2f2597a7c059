"""The flaws of hand-written services, one at a time, each with its right answer."""

from contextlib import asynccontextmanager

import pytest

from tests.support.careless_service import CarelessSet, Refusal, careless_service, sample_rows
from tests.support.harness import agent_for, failure
from tests.support.intercepting_proxy import options_of
from tests.support.simple_odata_server import running_simple_odata_server

ROWS = sample_rows(500)
TOTAL = sum(row["Weight"] for row in ROWS)
CUSTOMER = "Customer eq '0000001000'"


def ids(test):
    return [[row["ID"]] for row in ROWS if test(row)]


class Client:
    """An agent's calls on the set `Items`."""

    def __init__(self, agent, requests):
        self.agent, self.requests = agent, requests

    async def page(self, **arguments):
        return await self.agent.call("query_entity", entitySet="Items", select="ID", **arguments)

    async def total(self, measure, condition=None):
        answer = await self.agent.call(
            "aggregate_entity", entitySet="Items", measures=measure, filter=condition
        )
        return answer["rows"][0][0], answer.get("notes", [])


@pytest.fixture
def client_of(tmp_path):
    @asynccontextmanager
    async def connect(items, version=2):
        with careless_service({"Items": items}, version) as service:
            async with agent_for(tmp_path, service.url) as agent:
                yield Client(agent, service.requests)

    return connect


@pytest.mark.parametrize(
    ("flaws", "condition", "wanted", "doubted"),
    [
        (
            {"strips_zeros": True, "uncoded": ("Status",)},
            f"{CUSTOMER} and Status eq 'open'",
            lambda row: (row["Customer"], row["Status"]) == ("0000001000", "open"),
            False,
        ),
        (
            {"strips_zeros": True, "operators": "ne as eq"},
            CUSTOMER,
            lambda row: row["Customer"] == "0000001000",
            False,
        ),
        ({"operators": "ne as eq"}, "Status ne 'open'", lambda row: row["Status"] != "open", False),
        ({"operators": "low only"}, "Plant in ('2000','3000')", lambda row: row["Plant"] != "1000", False),
        ({"operators": "low only"}, "ID ge 450 and ID le 460", lambda row: 450 <= row["ID"] <= 460, False),
        ({"operators": "eq only"}, "ID le 40", lambda row: row["ID"] <= 40, False),
        ({"inline_count": "unfiltered"}, "ID eq 7", lambda row: row["ID"] == 7, False),
        ({"inline_count": "unfiltered"}, "ID le 40", lambda row: row["ID"] <= 40, False),
        ({"refused": {"contains": 501}}, "contains(Name,'bolt')", lambda row: "bolt" in row["Name"], False),
        ({"dumps_on_unknown": True}, "Plant eq '2000'", lambda row: row["Plant"] == "2000", False),
        ({"blank_plant": True}, "Plant eq '2000'", lambda row: row["Plant"] == "2000", True),
        (
            {"blank_plant": True, "needs_plant": True},
            "Plant eq '2000'",
            lambda row: row["Plant"] == "2000",
            True,
        ),
        ({"status_codes": True}, "Status eq 'held'", lambda row: row["Status"] == "held", True),
    ],
)
async def test_rows_count_and_sum_are_right(client_of, flaws, condition, wanted, doubted):
    async with client_of(CarelessSet(ROWS, **flaws)) as client:
        count, _ = await client.total("count()", condition)
        page = await client.page(filter=condition)
        total, notes = await client.total("sum(Weight)", condition)
    assert (page["rows"], page["count"], count) == (ids(wanted)[:25], len(ids(wanted)), len(ids(wanted)))
    assert total == sum(row["Weight"] for row in ROWS if wanted(row))
    assert [note.startswith("In doubt") and condition in note for note in notes] == [True] * doubted


async def test_a_zero_that_rows_cannot_show_names_the_doubt(client_of):
    async with client_of(CarelessSet(ROWS, blank_plant=True, uncoded=("Plant",))) as client:
        count, notes = await client.total("count()", "Plant eq '1000'")
    assert (count, notes[0]) == (0, "In doubt: `Plant eq '1000'`. That field is blank in every row.")


async def test_probes_keep_the_declared_restrictions(client_of):
    items = CarelessSet(ROWS, needs_plant=True, uncoded=("Status",))
    async with client_of(items) as client:
        page = await client.page(filter="Plant eq '1000' and Status eq 'open'", orderBy="Weight")
    assert page["count"] == len(ids(lambda row: (row["Plant"], row["Status"]) == ("1000", "open")))
    assert items.dumps == 0


async def test_a_probe_that_dumps_is_sent_once(client_of):
    items = CarelessSet(sample_rows(3000), dumps_on_unknown=True)
    async with client_of(items) as client:
        pages = [await client.page(filter="Plant eq '1000'") for _ in range(2)]
    assert items.dumps == 1
    for page in pages:
        assert (len(page["rows"]), page.get("count")) == (25, None)
        assert any(note.startswith("In doubt") and "Plant eq '1000'" in note for note in page["notes"])


@pytest.mark.parametrize("inline_count", ["right", "none", "page", "capped"])
@pytest.mark.parametrize("count_alone", ["right", "none"])
async def test_a_sum_goes_on_past_a_page_that_is_cut_short(client_of, inline_count, count_alone):
    items = CarelessSet(ROWS, page_limit=100, inline_count=inline_count, count_alone=count_alone)
    async with client_of(items) as client:
        assert await client.total("sum(Weight)") == (TOTAL, [])
        assert await client.total("count()") == (500, [])


@pytest.mark.parametrize("flaws", [{"reach": 100}, {"page_limit": 100, "ignored": ("$skip",)}])
@pytest.mark.parametrize("inline_count", ["right", "none"])
async def test_no_sum_is_given_of_rows_that_are_out_of_reach(client_of, flaws, inline_count):
    async with client_of(CarelessSet(ROWS, inline_count=inline_count, **flaws)) as client:
        error = await client.agent.error("aggregate_entity", entitySet="Items", measures="sum(Weight)")
    assert error["code"] == "unsupported"
    assert "sent 100 " in error["message"]


async def test_a_capped_count_is_not_passed_on(client_of):
    items = CarelessSet(sample_rows(5200), inline_count="capped", count_alone="capped", cap=5000)
    async with client_of(items, version=4) as client:
        page = await client.page()
        assert await client.total("count()") == (5200, [])
        assert "5000" not in await client.agent.text("list_entity_sets", counts=True)
    assert "count" not in page
    assert "counts 5000 rows, but may stop there" in page["notes"][0]


@pytest.mark.parametrize("status", [400, 501])
@pytest.mark.parametrize("option", ["$top", "$skip", "$orderby", "$count", "$select", "$search", "contains"])
async def test_a_refused_option_is_done_another_way_and_not_sent_again(client_of, option, status):
    query = {"filter": "contains(Name,'e')", "search": "pump", "orderBy": "Weight desc", "skip": 3, "top": 4}
    rows = sorted(
        (row for row in ROWS if "e" in row["Name"] and "pump" in row["Name"]), key=lambda row: -row["Weight"]
    )
    async with client_of(CarelessSet(ROWS, refused={option: status}), version=4) as client:
        first = await client.page(**query)
        client.requests.clear()
        second = await client.page(**query)
    for page in (first, second):
        assert (page["rows"], page["count"]) == ([[row["ID"]] for row in rows[3:7]], len(rows))
    sent = [options_of(request) for request in client.requests]
    assert not [each for each in sent if option in each or option in each.get("$filter", "")]


@pytest.mark.parametrize("refused", [("$filter",), ("$filter", "$top", "$select"), ("ge",)])
async def test_a_refused_filter_is_applied_by_spile(client_of, refused):
    condition = "Status eq 'open' and Weight ge 500"
    wanted = ids(lambda row: row["Status"] == "open" and row["Weight"] >= 500)
    async with client_of(CarelessSet(ROWS, refused=dict.fromkeys(refused, 501))) as client:
        page = await client.page(filter=condition)
        client.requests.clear()
        total = await client.total("count()", condition)
    assert (page["rows"], page["count"]) == (wanted[:25], len(wanted))
    assert total == (len(wanted), ["The service refuses this filter, so Spile applied it."])
    sent = {options_of(request).get("$filter") for request in client.requests}
    assert sent == {"Status eq 'open'" if refused == ("ge",) else None}


@pytest.mark.parametrize(
    ("message", "applied"),
    [("Filtering by Status is not supported", True), ("Invalid value for Status in the filter", False)],
)
async def test_a_400_takes_the_filter_away_only_if_it_calls_it_unsupported(client_of, message, applied):
    class Objecting(CarelessSet):
        def answer(self, given, counting, version):
            if "$filter" in given:
                raise Refusal(400, message)
            return super().answer(given, counting, version)

    async with client_of(Objecting(ROWS)) as client:
        if applied:
            page = await client.page(filter="Status eq 'held'")
            assert page["count"] == len(ids(lambda row: row["Status"] == "held"))
        else:
            assert message in (await failure(client.page(filter="Status eq 'held'"))).message
            assert all("$filter" in options_of(request) for request in client.requests)


@pytest.mark.parametrize(("measure", "wanted"), [("count()", 500), ("sum(Weight)", TOTAL)])
async def test_an_empty_part_of_a_long_list_does_not_say_that_no_row_is_left(client_of, measure, wanted):
    async with client_of(CarelessSet(ROWS, uncoded=("ID",))) as client:
        total, notes = await client.total(measure, f"ID in ({','.join(map(str, range(1, 1200)))})")
    assert total == wanted
    assert not [note for note in notes if "none is left" in note]


async def test_an_empty_range_has_one_doubt_until_a_range_has_worked(client_of):
    empty = "Weight ge 1000 and Weight lt 2000"
    async with client_of(CarelessSet(ROWS)) as client:
        _, notes = await client.total("count()", empty)
        await client.page(filter="Weight ge 1 and Weight lt 20")
        assert await client.total("count()", empty) == (0, [])
    assert [note.startswith("In doubt") and "a range on Weight" in note for note in notes] == [True]


async def test_what_was_learnt_gives_way_to_the_rows_in_hand(client_of):
    items = CarelessSet(ROWS)
    wanted = len(ids(lambda row: row["Status"] == ROWS[0]["Status"]))
    async with client_of(items) as client:
        for uncoded in ((), ("Status",), ()):
            items.uncoded = uncoded
            count, notes = await client.total("count()", f"Status eq '{ROWS[0]['Status']}'")
            assert (count, bool(notes)) == (wanted, bool(uncoded))


@pytest.mark.slow
async def test_simple_odata_server_has_no_search_and_no_404(tmp_path):
    products = [{"_id": f"p{n:02}", "name": "Pump" if n % 20 == 7 else "Hose", "stock": n} for n in range(60)]
    with running_simple_odata_server(products) as url:
        async with agent_for(tmp_path, url) as agent:
            found = await agent.call("query_entity", entitySet="Products", search="pump", select="_id")
            total = await agent.call(
                "aggregate_entity", entitySet="Products", measures="sum(stock),count()", filter="stock ge 10"
            )
            page = await agent.call(
                "query_entity",
                entitySet="Products",
                select="stock",
                filter="stock lt 50",
                orderBy="stock desc",
                skip=2,
                top=2,
            )
            row = await agent.text("get_entity", entitySet="Products", key="p07")
            missing = await agent.error("get_entity", entitySet="Products", key="none")
    assert (found["rows"], found["count"]) == ([["p07"], ["p27"], ["p47"]], 3)
    assert total["rows"] == [[sum(range(10, 60)), 50]]
    assert (page["rows"], page["count"]) == ([[47], [46]], 50)
    assert '"name":"Pump"' in row
    assert missing["code"] == "not_found"


@pytest.mark.parametrize("cap", [50, 200, 255, 2000])
async def test_a_count_that_stops_at_another_limit_ends_no_list_and_no_total(client_of, cap):
    rows = sample_rows(cap + 70)
    flaws = {"inline_count": "capped", "count_alone": "capped", "cap": cap, "page_limit": cap}
    async with client_of(CarelessSet(rows, **flaws)) as client:
        page = await client.page()
        assert page.get("count") == len(rows) or ("count" not in page and "In doubt" in page["notes"][0])
        assert await client.total("sum(Weight)") == (sum(row["Weight"] for row in rows), [])
        assert await client.total("count()") == (len(rows), [])


async def test_a_filtered_count_that_stops_at_500_is_not_passed_on(client_of):
    async with client_of(CarelessSet(sample_rows(900), inline_count="capped", cap=500)) as client:
        assert (await client.page(filter="ID le 40"))["count"] == 40
        assert (await client.page(filter="ID le 700"))["count"] == 700


@pytest.mark.parametrize("cap", [150, 500])
@pytest.mark.parametrize("count_alone", ["right", "capped"])
async def test_a_whole_count_that_stops_at_a_round_number_is_not_passed_on(client_of, cap, count_alone):
    items = CarelessSet(sample_rows(900), inline_count="capped", count_alone=count_alone, cap=cap)
    async with client_of(items) as client:
        assert (await client.page())["count"] == 900
        assert await client.total("count()") == (900, [])
        assert str(cap) not in await client.agent.text("list_entity_sets", counts=True)


async def test_a_count_that_rows_have_passed_is_not_trusted_again(client_of):
    async with client_of(CarelessSet(ROWS, inline_count="capped", cap=77)) as client:
        assert (await client.page(top=90))["count"] == 500
        assert (await client.page())["count"] == 500


@pytest.mark.parametrize("change", [{"operators": "eq only"}, {"inline_count": "unfiltered"}])
@pytest.mark.parametrize("earlier", [["ID le 40"], [None, "ID le 300"]])
async def test_a_surprising_count_has_a_proven_filter_proven_again(client_of, change, earlier):
    async with client_of(items := CarelessSet(sample_rows(470))) as client:
        for condition in earlier:
            await client.page(filter=condition)
        vars(items).update(change)
        for _ in range(2):
            assert (await client.page(filter="ID le 40"))["count"] == 40


async def test_a_filter_that_every_row_meets_is_proven_again_only_once(client_of):
    async with client_of(CarelessSet(sample_rows(470))) as client:
        for condition in (None, "ID le 40", "ID le 900", "ID le 900"):
            client.requests.clear()
            page = await client.page(filter=condition)
        assert (page["count"], len(client.requests)) == (470, 1)


async def test_a_later_page_that_repeats_the_first_shows_that_skipping_has_stopped(client_of):
    async with client_of(items := CarelessSet(ROWS)) as client:
        await client.page(skip=25)
        items.ignored = ("$skip",)
        assert (await client.page(skip=50, top=2))["rows"] == [[51], [52]]
