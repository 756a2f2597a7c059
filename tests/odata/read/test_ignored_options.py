"""Services that ignore query options, on the Gateway simulator."""

from decimal import Decimal
from itertools import combinations

import pytest

from tests.support.backend import json_answer
from tests.support.demo import running_demo
from tests.support.harness import agent_for, read_all_pages
from tests.support.intercepting_proxy import intercepting_proxy, options_of, without
from tests.support.scripted_service import scripted_agent

OPTIONS = ("$filter", "$orderby", "$top", "$skip", "$inlinecount")
IGNORED = [*(chosen for size in (0, 1, 2) for chosen in combinations(OPTIONS, size)), OPTIONS]


@pytest.mark.parametrize("ignored", IGNORED, ids=" ".join)
async def test_every_page_is_right_whatever_the_service_ignores(tmp_path, ignored):
    with running_demo(orders=130, page_size=40, ignore=ignored) as demo:
        opened = [row for row in demo.rows("Orders") if row["Status"] == "open"]
        wanted = [row["OrderID"] for row in sorted(opened, key=lambda row: -Decimal(row["NetAmount"]))]
        query = {
            "entitySet": "Orders",
            "filter": "Status eq 'open'",
            "orderBy": "NetAmount desc",
            "select": "OrderID",
        }
        async with agent_for(tmp_path, demo.sales_url) as agent:
            assert [row["OrderID"] for row in await read_all_pages(agent, top=7, **query)] == wanted
        async with agent_for(tmp_path, demo.sales_url) as fresh:
            page = await fresh.call("query_entity", top=3, skip=14, **query)
            assert (page["rows"], page["count"]) == ([[each] for each in wanted[14:17]], len(wanted))


async def test_a_count_is_right_when_the_first_rows_happen_to_match_an_ignored_filter(tmp_path):
    with running_demo(ignore={"$filter"}) as demo:
        wanted = sum(row["OrderDate"] < "2024-07-01" for row in demo.rows("Orders"))
        async with agent_for(tmp_path, demo.sales_url) as agent:
            page = await agent.call(
                "query_entity", entitySet="Orders", filter="OrderDate lt 2024-07-01", top=1
            )
    assert page["count"] == wanted < 500
    assert "ignores this filter" in page["notes"][0]


async def test_the_latest_row_is_right_when_two_rows_happen_to_be_in_an_ignored_order(tmp_path):
    with running_demo(orders=2000, ignore={"$orderby"}) as demo:
        async with agent_for(tmp_path, demo.sales_url) as agent:
            (row,) = await agent.rows("Orders", orderBy="OrderDate desc", top=1)
        assert row["OrderDate"] == max(each["OrderDate"] for each in demo.rows("Orders"))


async def test_work_past_max_scan_rows_fails_and_says_why(tmp_path):
    with running_demo(ignore={"$filter"}) as demo:
        async with agent_for(tmp_path, demo.sales_url, max_scan_rows=100) as agent:
            error = await agent.error("query_entity", entitySet="Orders", filter="Status eq 'open'")
    assert error["code"] == "too_large"
    assert "ignores this filter" in error["message"]
    assert "500 rows" in error["message"]


async def test_a_service_that_has_proven_itself_costs_one_request_a_page(sample_system, tmp_path):
    query = {"filter": "Status eq 'open'", "orderBy": "NetAmount", "top": 5}
    with intercepting_proxy(sample_system.sales_url) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            await agent.rows("Orders", skip=5, **query)
            proxy.requests.clear()
            await agent.rows("Orders", skip=10, **query)
    assert len(proxy.requests) == 1


async def test_a_service_that_refuses_to_sort_by_key_is_asked_without(sample_system, tmp_path):
    def refuse(request, forward):
        refusal = json_answer({"error": {"message": {"value": "No sorting"}}}, 400)
        return refusal if "$orderby" in options_of(request) else forward(request)

    with intercepting_proxy(sample_system.sales_url, refuse) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            assert len(await read_all_pages(agent, entitySet="Orders", select="OrderID", top=200)) == 500
            (row,) = await agent.rows("Orders", orderBy="OrderDate desc", top=1)
    assert row["OrderDate"] == max(each["OrderDate"] for each in sample_system.rows("Orders"))


async def test_a_count_of_just_the_page_is_not_believed(sample_system, tmp_path):
    def count_the_page(request, forward):
        answer = forward(request)
        return answer._replace(body=answer.body.replace(b'"__count":"500"', b'"__count":"26"'))

    with intercepting_proxy(sample_system.sales_url, count_the_page) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            assert (await agent.call("query_entity", entitySet="Orders"))["count"] == 500
    assert any(each.path.endswith("/$count") for each in proxy.requests)


async def test_a_v4_service_is_checked_too(cap, tmp_path):
    with intercepting_proxy(
        cap.v4, lambda request, forward: forward(without(request, ("$filter", "$orderby")))
    ) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            rows = await read_all_pages(
                agent,
                entitySet="Orders",
                filter="status eq 'open' and customer/country eq 'DE'",
                orderBy="netAmount desc",
            )
    assert [(row["ID"],) for row in rows] == cap.sql(
        "select o.ID from sales_Orders o join sales_Customers c on c.ID = customer_ID "
        "where status = 'open' and country = 'DE' order by netAmount desc, o.ID"
    )


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"filter": "SoldToParty eq '0000000017'"}, ["17"]),
        ({"filter": "SoldToParty eq '17'"}, ["0000000017"]),
        ({"filter": "SoldToParty eq 'acme'"}, ["ACME"]),
        ({"orderBy": "SoldToParty"}, ["9", "10", "ACME"]),
        ({"orderBy": "SoldToParty"}, ["Äpfel", "apfelsine", "Birne", "de Wit", "Dewald"][:3]),
    ],
)
async def test_what_sap_rightly_matches_or_sorts_is_not_rejected(tmp_path, arguments, names):
    rows = [{"SalesOrder": str(number), "SoldToParty": name} for number, name in enumerate(names)]

    def answer(request):
        return json_answer(
            {"d": {"results": [] if " ne " in options_of(request).get("$filter", "") else rows}}
        )

    async with scripted_agent(tmp_path, "s4-v2-API_SALES_ORDER_SRV", answer) as (agent, _):
        page = await agent.call("query_entity", entitySet="A_SalesOrder", select="SoldToParty", **arguments)
    assert page == {"columns": ["SoldToParty"], "rows": [[name] for name in names], "count": len(names)}


async def test_a_view_takes_its_parameters(gateway_reader):
    error = await gateway_reader.error("query_entity", entitySet="OrderValues")
    assert (error["code"], error["validOptions"]) == ("invalid_argument", ["P_Currency"])
    page = await gateway_reader.call(
        "query_entity", entitySet="OrderValues", parameters={"p_currency": "EUR"}
    )
    assert page["count"] == 500


async def test_an_analytical_set_never_adds_currencies_together(gateway_reader, sample_system):
    rows = await gateway_reader.rows("SalesFigures", select="NetAmount")
    orders = sample_system.rows("Orders")
    assert {row["Currency"]: Decimal(row["NetAmount"]) for row in rows} == {
        currency: sum(Decimal(row["NetAmount"]) for row in orders if row["Currency"] == currency)
        for currency in ("EUR", "USD")
    }


@pytest.mark.parametrize("condition", ["Currency eq 'EUR'", "Currency eq 'EUR' and Status eq 'open'"])
async def test_an_analytical_set_that_ignores_a_filter_on_a_dimension_not_selected(tmp_path, condition):
    with running_demo(ignore={"$filter"}) as demo:
        orders = [row for row in demo.rows("Orders") if row["Currency"] == "EUR"]
        async with agent_for(tmp_path, demo.sales_url) as agent:
            (row,) = await agent.rows("SalesFigures", select="NetAmount", filter=condition)
            split = await agent.error(
                "query_entity", entitySet="SalesFigures", select="NetAmount", filter="Status ne 'open'"
            )
    wanted = [each for each in orders if "Status" not in condition or each["Status"] == "open"]
    assert Decimal(row["NetAmount"]) == sum(Decimal(each["NetAmount"]) for each in wanted)
    assert split["code"] == "unsupported"
    assert "Add Status to select" in split["message"]


async def test_a_condition_on_children_is_applied_with_the_rest_of_an_ignored_filter(cap, tmp_path):
    query = {
        "entitySet": "Orders",
        "select": "ID",
        "filter": "status eq 'open' and items/any(i:i/quantity gt 15)",
    }
    async with agent_for(tmp_path, cap.v4) as agent:
        wanted = await read_all_pages(agent, **query)
        opened = await read_all_pages(agent, **query | {"filter": "status eq 'open'"})
    with intercepting_proxy(cap.v4, lambda request, forward: forward(without(request, ["$filter"]))) as proxy:
        async with agent_for(tmp_path, proxy.url) as agent:
            assert await read_all_pages(agent, **query) == wanted
    assert 0 < len(wanted) < len(opened)
