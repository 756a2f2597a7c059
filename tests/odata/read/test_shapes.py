"""Derived and open types, withheld keys and nested tables, on small models with scripted answers."""

import csv
import io
import json
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import pytest

from spile.cli import table_output
from spile.cli.call import TerminalClient
from spile.core.plan import Answer
from tests.support.backend import backend, json_answer
from tests.support.documents import SENSITIVE, entity, entity_set, field, navigation, v4
from tests.support.harness import agent_for, read_all_pages


def derived(name, *members):
    return f'<EntityType Name="{name}" BaseType="S.Person">{"".join(members)}</EntityType>'


STAFF = v4(
    entity("Person", field("name"), navigation("safe", "S.Safe"), attributes='OpenType="true"')
    + derived(
        "Boss", field("budget", "Edm.Int64"), field("since"), field("grade"), navigation("car", "S.Car")
    )
    + derived("Clerk", field("since"), field("grade", inner=SENSITIVE))
    + entity("Car", field("plate"))
    + entity("Safe", field("code")),
    entity_set("People", "Person", safe="Safes") + entity_set("Safes", "Safe") + entity_set("Cars", "Car"),
)
PEOPLE = [
    {"ID": 1, "name": "a", "budget": "7", "since": "x", "car": {"ID": 1, "plate": "UL"}},
    {"ID": 2, "name": "b", "since": "y", "grade": "private", "safe": {"ID": 1, "code": "private"}},
]


@asynccontextmanager
async def service(folder, document, answer, **settings):
    """Gives an agent, and the query options of each request."""
    (saved := folder / "service.edmx").write_bytes(document)
    asked = []

    def handle(request):
        asked.append(dict(parse_qsl(request.query)))
        return answer(asked[-1]) if callable(answer) else json_answer({"value": answer})

    with backend(handle) as running:
        async with agent_for(folder, f"{running.url}/s", service={"metadata": saved}, **settings) as agent:
            yield agent, asked


async def test_a_derived_types_field_is_described_selected_filtered_sorted_and_expanded(tmp_path):
    async with service(tmp_path, STAFF, PEOPLE[:1], entity_deny=["Safes"]) as (agent, asked):
        schema = await agent.text("describe_entity", entitySet="People")
        rows = await agent.rows(
            "People", select="budget,since,car/plate", filter="BUDGET gt 5", orderBy="budget"
        )
        in_two_types = await agent.error("query_entity", entitySet="People", filter="since eq 'x'")
    assert "budget int64, in Boss\nsince string, in Boss|Clerk\ncar -> Cars, in Boss" in schema
    assert rows == [{"budget": 7, "since": "x", "car": {"plate": "UL"}}]
    # The probes that are sent beside the page may arrive before it.
    sent = [(each.get("$filter"), each.get("$orderby"), each.get("$expand")) for each in asked]
    assert ("my.shop.Boss/budget gt 5", "my.shop.Boss/budget,ID", "my.shop.Boss/car($select=plate)") in sent
    assert in_two_types["code"] == "unsupported"


async def test_a_sibling_type_or_an_unasked_expand_shows_nothing_withheld(tmp_path):
    async with service(tmp_path, STAFF, PEOPLE, entity_deny=["Safes"]) as (agent, asked):
        text = await agent.text("query_entity", entitySet="People")
        refused = await agent.error("query_entity", entitySet="People", filter="grade eq 'a'")
        await agent.text("query_entity", entitySet="People", search="b")
    assert '"y"' in text
    assert "private" not in text
    assert refused["code"] == "redacted_field"
    assert not [options for options in asked if "$search" in options]


async def test_a_message_with_the_label_of_a_redacted_field_is_not_passed_on(tmp_path):
    label = '<Annotation Term="Common.Label" String="Date of Birth"/>'
    document = v4(entity("Person", field("gbdat", inner=label)), entity_set("People", "Person"))
    refusal = json_answer({"error": {"message": "Date of birth 1980-02-30 is invalid"}}, 400)
    async with service(tmp_path, document, lambda _: refusal) as (agent, _):
        assert "1980" not in str(await agent.error("query_entity", entitySet="People"))


async def test_a_withheld_key_does_not_order_the_rows_but_tells_them_apart(tmp_path):
    card = f'<EntityType Name="Card"><Key><PropertyRef Name="ssn"/></Key>{field("ssn")}{field("holder")}'
    cards = [{"ssn": str(9 - number), "holder": f"h{number}"} for number in range(6)]

    def ignoring_top(options):
        start = int(options.get("$skiptoken", 0))
        select = options.get("$select", "ssn,holder")
        rows = [{name: each[name] for name in select.split(",")} for each in cards]
        link = f"Cards?$select={select}&$skiptoken={start + 2}" if start < 4 else None
        return json_answer({"value": rows[start : start + 2], "@odata.nextLink": link})

    document = v4(f"{card}</EntityType>", entity_set("Cards", "Card"))
    async with service(tmp_path, document, ignoring_top) as (agent, asked):
        assert await read_all_pages(agent, entitySet="Cards", top=2) == [
            {"holder": each["holder"]} for each in cards
        ]
        assert (await agent.call("aggregate_entity", entitySet="Cards", groupBy="holder"))["count"] == 6
    assert asked[0]["$orderby"] == "holder,ssn"


NESTED = v4(
    entity("Node", field("name"), navigation("up", "S.Node"), navigation("down", "Collection(S.Node)")),
    entity_set("Nodes", "Node", up="Nodes", down="Nodes"),
)


@pytest.mark.parametrize(
    ("select", "row", "cells"),
    [
        ("up/up/name", {"up": {"up": {"name": "a"}}}, {"up/up/name": "a"}),
        ("up/down/name", {"up": {"down": [{"name": "a"}]}}, {"up/down": '[{"name":"a"}]'}),
        ("down/up/name", {"down": [{"up": {"name": "a"}}]}, {"down": '[{"up":{"name":"a"}}]'}),
        ("down/down/name", {"down": [{"down": [{"name": "a"}]}]}, {"down": '[{"down":[{"name":"a"}]}]'}),
        ("down/name", {"down": [{}]}, {"down": '[{"name":null}]'}),
        ("up/name", {"up": {"name": "a"}}, {"up/name": "a"}),
    ],
)
async def test_the_dense_form_of_nested_rows_reads_back_one_way(select, row, cells, tmp_path, capsys):
    async with service(tmp_path, NESTED, [row, {"up": None, "down": []}]) as (agent, _):
        query = {"entitySet": "Nodes", "select": select}
        dense = Answer(await agent.call("query_entity", **query))
        typed = await agent.toolbox.call(
            "query_entity", query, agent.caller, TerminalClient(prints_rows=True)
        )
    for answer in (dense, typed):
        table_output.print_csv(answer)
        assert next(csv.DictReader(io.StringIO(capsys.readouterr().out))) == cells


async def test_a_next_link_that_is_no_url_is_no_crash(tmp_path):
    page = json_answer({"value": [], "@odata.nextLink": "http://[/s/Nodes"})
    async with service(tmp_path, NESTED, lambda _: page) as (agent, _):
        assert (await agent.error("query_entity", entitySet="Nodes"))["code"] == "backend_error"


@pytest.mark.parametrize(("denied", "option"), [("grade", "$filter"), ("other", "$search")])
async def test_the_services_search_is_not_used_next_to_a_field_that_the_policy_denies(
    denied, option, tmp_path
):
    types = entity("Team", field("name"), navigation("boss", "S.Boss")) + entity("Boss", field("grade"))
    document = v4(types, entity_set("Teams", "Team", boss="Staff") + entity_set("Staff", "Boss"))
    rules = [
        {"entitySet": "Staff", "operations": ["read"], "fields": [denied], "effect": "deny"},
        {"operations": ["read"], "effect": "allow"},
    ]
    (policy := tmp_path / "policy.json").write_text(json.dumps({"rules": rules}))
    async with service(tmp_path, document, [], policy_file=policy) as (agent, asked):
        await agent.rows("Teams", search="a")
    assert asked[0].keys() & {"$filter", "$search"} == {option}
