"""The waits of a statement, once the sizes of its sets are known from an earlier one."""

from tests.support.careless_service import CarelessSet, careless_service, sample_rows
from tests.support.harness import agent_for
from tests.support.waits import waits_of

JOIN = "SELECT count(*) FROM Lines JOIN Parts ON Parts.ID = Lines.ID WHERE Lines.Weight >= {}"


def linked(count):
    return CarelessSet(sample_rows(count), page_limit=1000, next_links=True)


def heavy(rows, weight):
    return sum(row["Weight"] >= weight for row in rows)


async def test_a_join_of_sets_of_known_size_takes_one_wait(tmp_path):
    sets = {"Lines": linked(3100), "Parts": linked(1300)}
    with careless_service(sets) as service:
        async with agent_for(tmp_path, service.url) as agent:
            await agent.call("query_sql", sql=JOIN.format(100))
            waits = await waits_of(agent.call("query_sql", sql=JOIN.format(110)))
            assert (waits.count, waits.requests) == (1, 5), waits
            # The sizes are wrong for this one, which costs requests and nothing else.
            answer = await agent.call("query_sql", sql=JOIN.format(890))
    assert answer["rows"] == [[heavy(sets["Lines"].rows[:1300], 890)]]


async def test_a_set_that_has_grown_or_shrunk_is_read_whole(tmp_path):
    items = linked(2300)
    with careless_service({"Items": items}) as service:
        async with agent_for(tmp_path, service.url) as agent:
            for count in 2300, 4100, 1999, 1000, 30:
                items.rows = sample_rows(count)
                answer = await agent.call(
                    "query_sql", sql="SELECT count(DISTINCT ID * 2), median(1) FROM Items"
                )
                assert answer["rows"][0][0] == count
