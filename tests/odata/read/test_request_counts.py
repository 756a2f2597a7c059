"""What the checks cost a well-behaved service, in requests, beside what the first release sent."""

import pytest

from tests.support.careless_service import CarelessSet, careless_service, sample_rows
from tests.support.harness import agent_for
from tests.support.waits import counting_waits, waits_of

OPEN, RANGE = "Status eq 'open'", "Weight ge 100 and Weight le 600"
# The arguments, and the requests that the release sent for a first call and for the same call again:
# to a service that sends whole pages, and to one that links pages of 40 rows.
CALLS = [
    ({}, (1, 1), (1, 1)),
    ({"skip": 25}, (2, 1), (2, 1)),
    ({"skip": 900}, (2, 2), (2, 2)),
    ({"top": 200}, (1, 1), (6, 6)),
    ({"filter": "ID eq 7"}, (1, 1), (1, 1)),
    ({"filter": "ID in (7,8,9)"}, (1, 1), (1, 1)),
    ({"filter": "ID eq 9999"}, (1, 1), (1, 1)),
    ({"filter": "Weight gt 9999"}, (2, 1), (2, 1)),  # one more than the release: its probe goes out with it
    ({"filter": OPEN}, (3, 1), (3, 1)),
    ({"filter": OPEN, "top": 0}, (3, 1), (3, 1)),
    ({"filter": RANGE}, (3, 1), (3, 1)),
    ({"filter": "Status ne 'open' and contains(Name,'pump')"}, (5, 1), (5, 1)),
    ({"filter": f"{OPEN} and {RANGE} and Plant in ('1000','2000')"}, (7, 1), (7, 1)),
    ({"orderBy": "Weight desc", "top": 1}, (3, 1), (3, 1)),
    ({"filter": OPEN, "orderBy": "Weight desc"}, (5, 1), (5, 1)),
    ({"filter": OPEN, "orderBy": "Status"}, (5, 1), (5, 1)),
    ({"filter": OPEN, "orderBy": "Name, Weight desc", "skip": 25}, (6, 1), (6, 1)),
    ({"measures": "count()"}, (1, 1), (1, 1)),
    ({"measures": "count()", "filter": RANGE}, (3, 1), (3, 1)),
    ({"measures": "sum(Weight)"}, (1, 1), (13, 13)),
    ({"measures": "sum(Weight)", "filter": f"{OPEN} and {RANGE}", "groupBy": "Plant"}, (1, 1), (4, 4)),
]
# Answers that a careless service would give too, so that only a probe tells them apart. Each has the number
# of rows, the calls, the requests that the release sent, and how many more they cost the first time.
PROBED = [
    (1000, [{"search": "pump"}], 1, 1),  # more hits than one request fetches: is the count of the hits?
    (100, [{}], 1, 1),  # the count may stop there
    (500, [{}], 1, 1),
    (1000, [{"measures": "count()"}], 1, 1),
    (500, [{"filter": "ID in (7,9999)"}], 1, 1),  # only the first value may have been read
    (500, [{"filter": "ID ge 500"}], 1, 2),
    # Each operator is proven by itself, where the release proved a field once.
    (500, [{"filter": OPEN}, {"filter": "Status ne 'open'"}, {"filter": "Status gt 'd'"}], 5, 1),
    (500, [{"filter": OPEN, "skip": 900}], 2, 2),  # an empty page shows nothing of the filter
    # These prove to be whole in one page, but their probes have gone out beside it.
    (500, [{"filter": "ID le 9", "orderBy": "Weight"}], 1, 2),
    (500, [{"search": "pump", "filter": "ID le 90", "select": "ID"}], 1, 2),
]


@pytest.mark.parametrize(("size", "calls", "released", "extra"), PROBED)
async def test_an_answer_that_needs_a_probe_costs_more_only_once(tmp_path, size, calls, released, extra):
    with careless_service({"Items": CarelessSet(sample_rows(size))}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.text("describe_entity", entitySet="Items")
            sent = []
            for _ in range(2):
                async with counting_waits() as waits:
                    for arguments in calls:
                        tool = "aggregate_entity" if "measures" in arguments else "query_entity"
                        assert "In doubt" not in await agent.text(tool, entitySet="Items", **arguments)
                sent.append(waits.requests)
    assert sent == [released + extra, sum(1 + ("skip" in each) for each in calls)]


@pytest.mark.parametrize("linked", [False, True])
async def test_a_well_behaved_service_gets_no_more_requests_than_before(tmp_path, linked):
    paging = {"page_limit": 40, "next_links": True} if linked else {}
    sets = {f"Set{number}": CarelessSet(sample_rows(499), **paging) for number in range(len(CALLS))}
    with careless_service(sets) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.text("describe_entity", entitySet="Set0")
            for name, (arguments, *before) in zip(sets, CALLS, strict=True):
                tool = "aggregate_entity" if "measures" in arguments else "query_entity"
                for limit in before[linked]:
                    waits = await waits_of(agent.call(tool, entitySet=name, **arguments))
                    assert 0 < waits.requests <= limit, arguments


@pytest.mark.parametrize("version", [2, 4])
async def test_the_first_use_of_a_filter_an_order_or_a_search_takes_one_wait(tmp_path, version):
    calls = [
        {"filter": OPEN, "orderBy": "Weight desc"},
        {"filter": f"{OPEN} and {RANGE} and Plant in ('1000','2000')", "orderBy": "Name, Weight desc"},
        {"filter": "Status ge 'd' and contains(Name,'pump')"},
        {"filter": OPEN, "top": 0},
        {"search": "pump"},
        {"measures": "count()", "filter": RANGE},
        {"measures": "sum(Weight)" if version == 2 else "count()", "filter": OPEN},
    ]
    sets = {f"Set{number}": CarelessSet(sample_rows(990)) for number in range(len(calls))}
    with careless_service(sets, version) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.text("describe_entity", entitySet="Set0")
            for name, arguments in zip(sets, calls, strict=True):
                tool = "aggregate_entity" if "measures" in arguments else "query_entity"
                waits = await waits_of(agent.call(tool, entitySet=name, **arguments))
                assert waits.count == 1, waits


async def test_the_opposite_of_a_rare_condition_is_not_read_on_a_guess(tmp_path):
    class WithoutNulls(CarelessSet):
        def answer(self, given, counting, version):
            return super().answer(given | {"$filter": "ID eq 0"}, counting, version)

    with careless_service({"Items": WithoutNulls(sample_rows(60))}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.text("describe_entity", entitySet="Items")
            waits = await waits_of(agent.call("query_entity", entitySet="Items", filter="Name eq null"))
    assert waits.requests == 1, waits
