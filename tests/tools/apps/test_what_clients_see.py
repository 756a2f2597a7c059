import re

import pytest
from mcp import Client
from mcp.client.extension import advertise
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID

from spile.server.mcp_server import McpServer
from spile.tools.apps import page_facts
from tests.support.apps import WITH_APPS
from tests.support.demo import running_demo
from tests.support.harness import agent_for

QUERY = {"entitySet": "Orders", "top": 2}


@pytest.fixture(scope="module")
def url():
    with running_demo(orders=10) as demo:
        yield demo.sales_url


async def client_view(agent, **options):
    async with Client(McpServer(agent.toolbox), **options) as client:
        tools, resources = (await client.list_tools()).tools, (await client.list_resources()).resources
        return tools, resources, await client.call_tool("query_entity", QUERY)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("extensions", [None, [advertise(EXTENSION_ID, {"mimeTypes": ["text/other"]})]])
async def test_other_clients_see_no_change(url, tmp_path, monkeypatch, mode, extensions):
    async with agent_for(tmp_path, url) as agent:
        offered = await client_view(agent, mode=mode, extensions=extensions)
    monkeypatch.setattr("spile.tools.apps.contribute", lambda registry, workspace: None)
    async with agent_for(tmp_path, url) as agent:
        assert offered == await client_view(agent, mode=mode, extensions=extensions)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_with_apps_gets_one_page_and_the_same_answer(url, tmp_path, mode):
    async with agent_for(tmp_path, url) as agent:
        tools, resources, result = await client_view(agent, mode=mode, extensions=WITH_APPS)
        assert result.content == (await client_view(agent, mode=mode))[2].content
        pages = {tool.name: tool.meta["ui"]["resourceUri"] for tool in tools if tool.meta}
        (uri,) = [each.uri for each in resources if each.mime_type == APP_MIME_TYPE]
        assert pages == {"query_entity": uri, "aggregate_entity": uri, "query_sql": uri}
        async with Client(McpServer(agent.toolbox), mode=mode, extensions=WITH_APPS) as client:
            assert EXTENSION_ID in client.server_capabilities.extensions
            (page,) = (await client.read_resource(uri)).contents
    assert (page.mime_type, page.meta) == (APP_MIME_TYPE, {"ui": {"prefersBorder": True}})
    assert re.findall(r"https?://[^\"' ]+|\b(?:src|href)=|url\(|@import", page.text) == [
        "http://www.w3.org/2000/svg"
    ]


async def test_only_a_client_with_apps_is_told_the_units(url, tmp_path):
    totals = {"entitySet": "Orders", "measures": "sum(NetAmount)"}
    async with agent_for(tmp_path, url) as agent:
        for extensions, units in ((WITH_APPS, ["Currency"]), (None, None)):
            async with Client(McpServer(agent.toolbox), extensions=extensions) as client:
                result = await client.call_tool("aggregate_entity", totals)
            assert (result.meta or {}).get("spile/units") == units


BY_MONTH = {"entitySet": "Orders", "groupBy": "Status,month(OrderDate) as m", "measures": "count() as n"}
TOTALS = "SELECT {} AS m, count(*) AS n FROM Orders GROUP BY 1"
MONTHS = TOTALS.format("date_trunc('month', OrderDate)")


async def facts_of(agent, tool, **arguments):
    return page_facts(await agent.toolbox.call(tool, arguments, agent.caller))


async def test_periods_are_a_time_axis_unless_a_total_ranks_them(url, tmp_path):
    async with agent_for(tmp_path, url) as agent:
        for order, times in {"m desc": ["m"], "m,n desc": ["m"], "n desc": None, "Status,n,m": None}.items():
            facts = await facts_of(agent, "aggregate_entity", orderBy=order, **BY_MONTH)
            assert facts.get("spile/times") == times, order


@pytest.mark.slow
async def test_so_are_those_of_a_statement(url, tmp_path):
    periods = ["OrderDate", "year(OrderDate)", "extract(year FROM OrderDate)", "date_part('year', OrderDate)"]
    periods += ["year(OrderDate)::TEXT", "substr(OrderDate::TEXT, 1, 7)"]
    along_time = [
        *map(TOTALS.format, [*periods, "strftime(OrderDate, '%Y-%m')"]),
        f"{MONTHS} ORDER BY m, n DESC",
        f"{MONTHS} ORDER BY date_trunc('month', OrderDate), 2",
        f"SELECT * FROM ({TOTALS.format('year(OrderDate)')} ORDER BY n DESC LIMIT 3) ORDER BY m",
    ]
    others = [
        *(f"{MONTHS} ORDER BY {order} LIMIT 3" for order in ("n DESC", "2, 1", "count(*)", "max(OrderID)")),
        f"WITH best AS ({MONTHS} ORDER BY n DESC LIMIT 3) SELECT * FROM best",
        f"WITH every AS ({MONTHS}) SELECT m, n FROM every ORDER BY every.n DESC",
        "SELECT 2000 + length(Status) AS year, count(*) FROM Orders GROUP BY 1",
    ]
    async with agent_for(tmp_path, url) as agent:
        found = {each: await facts_of(agent, "query_sql", sql=each) for each in along_time + others}
    assert [each for each, facts in found.items() if "spile/times" in facts] == along_time


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sql", "unit"),
    [
        ("PIVOT Orders ON Status USING sum(NetAmount) GROUP BY Currency", "Currency"),
        ("PIVOT (SELECT Status, Currency AS c, NetAmount FROM Orders) ON Status USING sum(NetAmount)", "c"),
    ],
)
async def test_a_pivots_currencies_share_no_scale(url, tmp_path, sql, unit):
    async with agent_for(tmp_path, url) as agent:
        assert (await facts_of(agent, "query_sql", sql=sql))["spile/units"] == [unit]


async def test_the_tools_of_single_entities_have_the_page_too(url, tmp_path):
    async with agent_for(tmp_path, url, tool_mode="per-entity") as agent:
        tools, _, _ = await client_view(agent, extensions=WITH_APPS)
    with_page = {tool.name for tool in tools if tool.meta}
    assert len(with_page) > 5
    assert with_page == {tool.name for tool in tools if tool.name.startswith(("query_", "aggregate_"))}
