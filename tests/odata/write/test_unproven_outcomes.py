"""A proxy replaces the answer to a write that ran: it is reported as unknown or as run, never as failed."""

import json
from contextlib import asynccontextmanager

import pytest

from spile.demo.http import SimulatedResponse
from spile.odata.write.row_step import RowStep
from tests.support.harness import refusal
from tests.support.intercepting_proxy import intercepting_proxy
from tests.support.scripted_service import reply
from tests.support.simple_odata_server import running_simple_odata_server
from tests.support.writing import fresh_number, writer_for

HTML, TEXT = [("Content-Type", "text/html")], [("Content-Type", "text/plain")]
CRASH = reply(500, {"error": {"code": "500", "message": "Short dump"}})
UNPROVEN = {
    "500": CRASH,
    "503": reply(503, {"error": {"message": "Busy"}}, **{"Retry-After": "1"}),
    "408": SimulatedResponse(408, []),
    "firewall": SimulatedResponse(403, HTML, b"<html>Response blocked</html>"),
    "logon page": SimulatedResponse(200, HTML, b"<html>Log on <input type='password'></html>"),
    "logon redirect": SimulatedResponse(302, [("Location", "/saml/login")]),
    "error as 200": reply(200, {"error": {"code": "X", "message": "Failed"}}),
}


@pytest.fixture
def behind(tmp_path, services_url):
    """Gives a writer whose writes are answered by `answer(request, forward)`."""

    @asynccontextmanager
    async def opened(answer, service="sales", **settings):
        def intercept(request, forward):
            return forward(request) if request.method == "GET" else answer(request, forward)

        with intercepting_proxy(f"{services_url}/{service}", intercept) as proxy:
            async with writer_for(tmp_path, proxy.url, **settings) as writer:
                yield writer

    return opened


def runs_then(response):
    return lambda request, forward: forward(request) and response


@pytest.mark.parametrize("answer", UNPROVEN)
async def test_a_stored_create_is_unknown_and_not_stored_again(behind, projects_direct, answer):
    name = f"n{fresh_number()}"
    async with behind(runs_then(UNPROVEN[answer]), "projects") as writer:
        errors = [await refusal(writer.create("People", {"name": name})) for _ in range(2)]
    [stored] = [row for row in projects_direct.rows("People") if row["name"] == name]
    assert [each["code"] for each in errors] == ["outcome_unknown"] * 2
    assert errors[0]["readBack"]["row"]["ID"] == stored["ID"]


async def test_the_search_for_a_new_row_says_how_many_match(behind, projects_direct):
    data = {"name": f"n{fresh_number()}"}
    async with behind(lambda request, forward: CRASH, "projects") as writer:
        none = await refusal(writer.create("People", data))
        for _ in range(2):
            projects_direct.send("POST", "People", data)
        two = await refusal(writer.create("People", data, repeat=True))
    assert none["readBack"] == {"state": "No row of People has the values that were sent so far."}
    assert two["readBack"]["state"].startswith("2 rows have the values")
    assert "Short dump" in none["message"]


async def test_the_search_is_no_way_round_a_read_rule(behind):
    policy = {"rules": [{"operations": ["read"], "effect": "deny"}, {"effect": "allow"}]}
    async with behind(runs_then(CRASH), "projects", policy=policy) as writer:
        error = await refusal(writer.create("People", {"name": "unread"}))
    assert error["readBack"] == {"state": "Its key is not known; query People before creating it again."}


async def test_every_kind_of_write_is_read_back_after_a_500(behind, new_customer, new_order):
    async with behind(runs_then(CRASH)) as writer:
        errors = [
            await refusal(writer.update("Customers", new_customer, {"name": "New"})),
            await refusal(writer.delete("Orders", new_order)),
            await writer.error("invoke_action", name="sendReminders"),
            await refusal(
                writer.undo(
                    {"changeId": (await refusal(writer.delete("Customers", new_customer)))["changeId"]}
                )
            ),
        ]
    assert {each["code"] for each in errors} == {"outcome_unknown"}
    states = ["values that were sent", "is gone", "cannot be read back", "values that were sent"]
    assert all(state in error["readBack"]["state"] for state, error in zip(states, errors, strict=True))


@pytest.mark.parametrize(
    ("status", "code"), [(500, "outcome_unknown"), (302, "outcome_unknown"), (400, "backend_error")]
)
async def test_a_part_of_a_batch_must_prove_its_refusal_too(behind, status, code):
    part = f"--b\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 {status} X\r\n\r\n\r\n--b--\r\n"
    response = SimulatedResponse(200, [("Content-Type", "multipart/mixed; boundary=b")], part.encode())
    changes = [{"op": "create", "entitySet": "Orders", "data": {"ID": fresh_number()}} for _ in range(2)]
    async with behind(lambda request, forward: response) as writer:
        error = await writer.error("apply_changes", changes=changes)
    assert (error["code"], "readBack" in error) == (code, status != 400)


@pytest.mark.parametrize("step", [1, 2, 3, 4], ids=["edit", "change", "prepare", "activate"])
@pytest.mark.usefixtures("step_by_step")
async def test_a_500_in_a_draft_cycle_says_what_is_true(behind, sales_direct, new_quote, step):
    def crash_at_step(request, forward):
        response = forward(request)
        return CRASH if len(writer.proxy.writes) == step else response

    async with behind(crash_at_step) as writer:
        error = await refusal(writer.update("Quotes", new_quote, {"title": "New"}))
    title = sales_direct.get(f"Quotes(ID={new_quote},IsActiveEntity=true)")["title"]
    assert error["code"] == ("outcome_unknown" if step in (1, 4) else "backend_error")
    assert (title, "Nothing was activated" in error["message"]) == (
        ("New", False) if step == 4 else ("Old", True)
    )
    assert "Short dump" in error["message"]


def without_body(status, header=None):
    def answer(request, forward):
        response = forward(request)
        assert response.status < 300
        location = next((value for name, value in response.headers if name.lower() == "location"), "")
        return SimulatedResponse(status, [(header, location)] if header else [])

    return answer


@pytest.mark.parametrize(("status", "header"), [(204, "OData-EntityId"), (201, "Location"), (204, None)])
async def test_a_create_with_no_body_has_its_key_and_can_be_undone(behind, projects_direct, status, header):
    name = f"n{fresh_number()}"
    async with behind(without_body(status, header), "projects") as writer:
        answer = await writer.create("People", {"name": name})
        assert projects_direct.get(f"People({answer['row']['ID']})")["name"] == name
        await writer.undo(answer)
    assert projects_direct.get(f"People({answer['row']['ID']})") is None


async def test_a_new_row_is_not_guessed_among_equal_ones(behind, projects_direct):
    data = {"name": f"n{fresh_number()}"}
    projects_direct.send("POST", "People", data)
    async with behind(without_body(204), "projects") as writer:
        answer = await writer.create("People", data)
        assert (answer["row"], (await refusal(writer.undo(answer)))["code"]) == (data, "unsupported")


@pytest.mark.usefixtures("step_by_step")
async def test_a_draft_cycle_needs_no_bodies(behind, new_quote):
    async with behind(without_body(204)) as writer:
        answer = await writer.update("Quotes", new_quote, {"title": "New"})
    assert (answer["row"]["title"], answer["active"]) == ("New", True)


@pytest.mark.parametrize(
    ("response", "text"),
    [
        (SimulatedResponse(202, TEXT, b"task-7"), "task-7"),
        (reply(202, "task-7"), "task-7"),
        (reply(202, {"taskId": 7}), '{"taskId":7}'),
        (reply(202, Location="/tasks/7"), "/tasks/7"),
        (reply(202, {"task": {"iban": "XX00HUSH"}}), None),
        (SimulatedResponse(202, TEXT, b'{"contactEmail":"HUSH'), None),
    ],
)
async def test_a_write_that_is_only_accepted_is_reported_with_its_text(behind, new_customer, response, text):
    async with behind(lambda request, forward: response) as writer:
        answers = [
            await writer.create("Orders", {"ID": fresh_number()}),
            await writer.update("Customers", new_customer, {"name": "Later"}),
            await writer.call("invoke_action", name="sendReminders"),
        ]
    assert [(each["accepted"], each.get("result")) for each in answers] == [(True, text)] * 3
    assert ["incomplete" in each for each in answers] == [True, True, False]
    assert "HUSH" not in json.dumps(answers)


async def test_a_success_that_changed_nothing_is_none(behind, sales_direct, new_customer):
    async with behind(lambda request, forward: SimulatedResponse(200, [], b'{"d":{"ID')) as writer:
        errors = [
            await refusal(writer.create("Orders", {"ID": fresh_number()})),
            await refusal(writer.update("Customers", new_customer, {"name": "New"})),
        ]
        entries = await writer.toolbox.workspace.gate.journal.list()
    assert {(each["code"], "a read shows otherwise" in each["message"]) for each in errors} == {
        ("outcome_unknown", True)
    }
    assert [each.state for each in entries] == ["unknown"] * 2


async def test_a_field_that_is_ignored_makes_a_write_incomplete_and_an_undo_fail(
    behind, sales_direct, new_customer
):
    ignored = []

    def drop_fields(request, forward):
        body = {name: value for name, value in json.loads(request.body).items() if name not in ignored}
        return forward(request._replace(body=json.dumps(body).encode()))

    async with behind(drop_fields) as writer:
        whole = await writer.update("Customers", new_customer, {"name": "New", "city": "Bonn"})
        ignored.append("city")
        error = await refusal(writer.undo(whole))
        entry = await writer.toolbox.workspace.gate.journal.get(whole["changeId"], writer.caller)
        await writer.get("Customers", new_customer)
        partial = await writer.update("Customers", new_customer, {"name": "Newer", "city": "Kiel"})
        partial_entry = await writer.toolbox.workspace.gate.journal.get(partial["changeId"], writer.caller)
    assert (error["code"], entry.state, partial_entry.state) == (
        "outcome_unknown",
        "undo_unknown",
        "incomplete",
    )
    assert error["message"].endswith("differs from what was sent in city.")
    assert partial["incomplete"].endswith("differs from what was sent in city.")


@pytest.mark.backends("simulator")
@pytest.mark.parametrize("method", ["finish", "result", "undo_change"])
async def test_a_bug_after_sending_is_not_called_a_failed_write(
    sales_writer, sales_direct, monkeypatch, method
):
    key = fresh_number()
    sales_writer.proxy.before_write = lambda: monkeypatch.setattr(RowStep, method, lambda *_: 1 / 0)
    call = sales_writer.create("Orders", {"ID": key})
    answer = await (refusal(call) if method == "undo_change" else call)
    assert answer["changeId"]
    assert answer.get("code") == ("outcome_unknown" if method == "undo_change" else None)
    assert sales_direct.get(f"Orders({key})")


async def test_simple_odata_server_is_written_and_undone(tmp_path):
    with running_simple_odata_server() as url:
        async with writer_for(tmp_path, url) as writer:
            key = (await writer.create("Products", {"name": "Tap", "stock": 1}))["row"]["_id"]
            updated = await writer.update("Products", key, {"stock": 2})
            assert (await writer.undo(updated))["row"]["stock"] == 1
            deleted = await writer.delete("Products", key)
            assert (deleted["deleted"], await writer.rows("Products")) == (True, [])
            assert (await refusal(writer.update("Products", key, {"stock": 3})))["code"] == "not_found"
            assert (await refusal(writer.delete("Products", key)))["code"] == "not_found"
            assert (await writer.undo(deleted))["row"] == {"_id": key, "name": "Tap", "stock": 1}
