"""How many requests of a write follow one another, and what happens when those that share a `$batch` fail."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager

import pytest

from spile.demo.http import SimulatedResponse
from spile.store.database import Database
from tests.support.abap import approved
from tests.support.cutting_proxy import is_write
from tests.support.gate import identity
from tests.support.harness import refusal
from tests.support.intercepting_proxy import intercepting_proxy
from tests.support.scripted_service import reply
from tests.support.waits import waits_of
from tests.support.writing import cap_only, fresh_number, writer_for

HTML = [("Content-Type", "text/html")]
FIREWALL = SimulatedResponse(403, HTML, b"<html>Blocked</html>")
CRASH = reply(500, {"error": {"code": "500", "message": "Short dump"}})


@pytest.fixture(autouse=True)
def unprobed_services(monkeypatch):
    """A proxy may get the port of an earlier test's, and with it what the process found out there."""
    monkeypatch.setattr("spile.odata.write.sequence._batch_support", {})


@pytest.fixture
async def ready(sales_writer):
    """A writer that has loaded the model, and has not written yet."""
    await sales_writer.text("describe_entity", entitySet="Orders")
    return sales_writer


@pytest.fixture
def behind(tmp_path, services_url):
    """Gives a writer whose requests are answered by `intercept(request, forward)`."""

    @asynccontextmanager
    async def opened(intercept):
        with intercepting_proxy(f"{services_url}/sales", intercept) as proxy:
            async with writer_for(tmp_path, proxy.url) as writer:
                yield writer

    return opened


def for_batches(answer):
    return lambda request, forward: answer(request, forward) if is_batch(request) else forward(request)


def is_batch(request):
    return request.path.endswith("$batch")


def is_activation(request):
    return b"draftActivate" in request.path.encode() + request.body


def state(direct, key):
    row = direct.get(f"Quotes(ID={key},IsActiveEntity=true)")
    return row["title"], row["HasDraftEntity"]


async def test_the_first_update_gets_its_token_with_its_read(ready, new_customer, backend_name):
    waits = await waits_of(ready.update("Customers", new_customer, {"city": "Bonn"}))
    # Gateway's answer to an update is empty, so the row is read back.
    assert waits.count == waits.requests == (3 if backend_name == "simulator" else 2), waits


@pytest.mark.backends("simulator")
@pytest.mark.parametrize("says_so", [True, False])
async def test_a_token_that_only_the_root_gives_is_fetched_there(behind, sales_direct, new_customer, says_so):
    def intercept(request, forward):
        response = forward(request)
        keeps = request.path.endswith("/sales/") or (says_so and response.status == 403)
        return response._replace(headers=[h for h in response.headers if keeps or h[0] != "x-csrf-token"])

    async with behind(intercept) as writer:
        for city in "Bonn", "Jena":
            await writer.update("Customers", new_customer, {"city": city})
    assert sales_direct.get(f"Customers({new_customer})")["city"] == "Jena"
    assert len(writer.proxy.writes) == 3


@pytest.mark.backends("v4")
async def test_a_refusal_by_a_service_without_tokens_is_not_sent_again(behind, new_customer):
    denied = reply(403, {"error": {"code": "403", "message": "Not yours"}})
    async with behind(lambda request, forward: denied if request.body else forward(request)) as writer:
        error = await refusal(writer.update("Customers", new_customer, {"city": "Bonn"}))
    assert ("Not yours" in error["message"], len(writer.proxy.writes)) == (True, 1)


@pytest.mark.backends("simulator")
@pytest.mark.parametrize("op", ["update", "create"])
async def test_the_first_request_does_not_wait_for_the_store(ready, new_customer, monkeypatch, op):
    opened, migrate, before = threading.Event(), Database._migrate_and_purge, len(ready.proxy.requests)
    monkeypatch.setattr(Database, "_migrate_and_purge", lambda it: opened.wait(30) and migrate(it))
    call = asyncio.ensure_future(
        ready.update("Customers", new_customer, {"city": "Bonn"})
        if op == "update"
        else ready.create("Orders", {"ID": fresh_number()})
    )
    try:
        async with asyncio.timeout(20):
            while len(ready.proxy.requests) == before:
                await asyncio.sleep(0.01)
        assert ready.proxy.writes == []
    finally:
        opened.set()
    assert "changeId" in await call


async def test_the_steps_of_a_draft_share_a_batch(ready, sales_direct, new_quote, backend_name):
    waits = await waits_of(ready.update("Quotes", new_quote, {"title": "New"}))
    # Gateway's V2 goes on after a step that fails, so its activation waits for the answer to the change.
    assert waits.count == (4 if backend_name == "simulator" else 3), waits
    assert state(sales_direct, new_quote) == ("New", False)


async def test_each_action_after_the_first_goes_with_its_read_back(ready, sales_direct):
    for expected in 3, 2:
        key = sales_direct.send("POST", "Orders", {"ID": fresh_number()})["ID"]
        call = {"name": "ship", "entitySet": "Orders", "key": key}
        waits = await waits_of(ready.call("invoke_action", **call))
        assert waits.count == waits.requests == expected, waits
        assert (await ready.call("invoke_action", **call))["repeated"]
    assert (await ready.error("invoke_action", **call, repeat=True))["code"] != "outcome_unknown"


async def test_actions_work_where_no_batch_does(behind, sales_direct):
    async with behind(for_batches(lambda request, forward: FIREWALL)) as writer:
        for _ in range(2):
            key = sales_direct.send("POST", "Orders", {"ID": fresh_number()})["ID"]
            for repeated in None, True:
                answer = await writer.call("invoke_action", name="ship", entitySet="Orders", key=key)
                assert answer.get("repeated") is repeated
    assert (len(writer.proxy.writes), sum(map(is_batch, writer.proxy.requests))) == (2, 1)


@cap_only
async def test_each_etag_of_a_draft_is_read_with_the_step_before(projects_writer):
    key = (await projects_writer.create("Trips", {"name": "North"}))["row"]["ID"]
    waits = await waits_of(projects_writer.update("Trips", key, {"name": "South"}))
    assert waits.count == 5, waits


@pytest.mark.parametrize(
    "answer",
    [*(reply(status, {}) for status in (200, 302, 400, 403, 404, 405, 500, 501, 502)), FIREWALL],
    ids=lambda it: it.status,
)
async def test_a_refused_batch_is_tried_once(behind, sales_direct, new_quote, answer):
    async with behind(for_batches(lambda request, forward: answer)) as writer:
        for title in "New", "Newer":
            await writer.update("Quotes", new_quote, {"title": title})
            assert state(sales_direct, new_quote) == (title, False)
    assert sum(map(is_batch, writer.proxy.requests)) == 1


@pytest.mark.parametrize("answer", [CRASH, FIREWALL], ids=["500", "firewall"])
async def test_an_activation_whose_answer_is_replaced_is_not_sent_again(
    behind, sales_direct, new_quote, answer
):
    def replace(request, forward):
        response = forward(request)
        return answer if is_activation(request) else response

    async with behind(replace) as writer:
        error = await refusal(writer.update("Quotes", new_quote, {"title": "New"}))
    assert (error["code"], state(sales_direct, new_quote)) == ("outcome_unknown", ("New", False))
    assert is_activation(writer.proxy.writes[-1])


async def test_a_row_that_gets_its_key_on_activation_is_not_called_missing(behind):
    def numbering_late(request, forward):
        if request.method == "GET" and "IsActiveEntity=true" in request.path:
            return reply(404, {})
        response = forward(request)
        return FIREWALL if is_activation(request) else response

    async with behind(numbering_late) as writer:
        error = await refusal(writer.create("Quotes", {"title": "Late"}))
    assert (error["code"], "Nothing was activated" in error["message"]) == ("outcome_unknown", False)


@pytest.mark.parametrize("cut", ["before", "after"])
async def test_a_batch_whose_connection_breaks_leaves_no_draft(
    ready, sales_direct, new_quote, cut, backend_name
):
    ready.proxy.cut(cut, 3 if backend_name == "simulator" else 2)
    error = await refusal(ready.update("Quotes", new_quote, {"title": "New"}))
    assert error["code"] == "outcome_unknown"
    assert state(sales_direct, new_quote) == ("New" if cut == "after" else "Old", False)


def with_bad_change(request, forward):
    return forward(request._replace(body=request.body.replace(b'"title":', b'"tytle":')))


async def test_a_change_that_fails_in_the_batch_activates_nothing(behind, sales_direct, new_quote):
    async with behind(with_bad_change) as writer:
        error = await refusal(writer.update("Quotes", new_quote, {"title": "New"}))
    for said in "Nothing was activated", "tytle", "The draft was discarded":
        assert said in error["message"]
    assert state(sales_direct, new_quote) == ("Old", False)


def going_on(request, forward):
    request.headers["Prefer"] = "odata.continue-on-error"
    return with_bad_change(request, forward)


@cap_only
async def test_a_service_that_goes_on_after_a_failure_activates_no_half_changed_draft(
    behind, sales_direct, new_quote
):
    async with behind(for_batches(going_on)) as writer:
        error = await refusal(writer.update("Quotes", new_quote, {"title": "New", "items": []}))
    assert "Nothing was activated" in error["message"]
    assert not any(map(is_activation, writer.proxy.writes))
    assert len(sales_direct.get(f"Quotes(ID={new_quote},IsActiveEntity=true)?$expand=items")["items"]) == 2


@cap_only
async def test_a_service_that_goes_on_although_the_probe_stopped_is_not_believed(behind, new_quote):
    async with behind(lambda it, forward: going_on(it, forward) if is_write(it) else forward(it)) as writer:
        error = await refusal(writer.update("Quotes", new_quote, {"title": "New"}))
    assert (error["code"], "Nothing was activated" in error["message"]) == ("outcome_unknown", False)


@pytest.mark.backends("v4")
async def test_a_crash_in_a_step_before_the_activation_is_a_failure(behind, sales_direct, new_quote):
    def crashing(request, forward):
        response = with_bad_change(request, forward)
        return response._replace(body=response.body.replace(b"HTTP/1.1 400", b"HTTP/1.1 500"))

    async with behind(crashing) as writer:
        error = await refusal(writer.update("Quotes", new_quote, {"title": "New"}))
    assert (error["code"], state(sales_direct, new_quote)) == ("backend_error", ("Old", False))


@pytest.mark.backends("simulator")
async def test_a_read_that_has_aged_while_the_store_loaded_is_checked_again(
    ready, sales_direct, new_order, monkeypatch
):
    migrate, before = Database._migrate_and_purge, len(ready.proxy.requests)

    def slowly(database):
        while len(ready.proxy.requests) == before:
            time.sleep(0.01)
        time.sleep(0.3)
        sales_direct.send("PATCH", f"Orders({new_order})", {"orderNo": "theirs"})
        migrate(database)

    monkeypatch.setattr(Database, "_migrate_and_purge", slowly)
    assert (await refusal(ready.update("Orders", new_order, {"orderNo": "mine"})))["code"] == "conflict"


@pytest.mark.backends("v4")
async def test_completing_an_approval_reads_the_row_once(tmp_path, services_url, new_order):
    policy = {"identity": identity("LEAD"), "rules": [{"operations": "update", "effect": "approve"}]}
    async with writer_for(tmp_path, f"{services_url}/sales", policy) as writer:
        change = {"entitySet": "Orders", "key": new_order, "data": {"orderNo": "new"}}
        approval = await approved(writer, "update_entity", **change)
        waits = await waits_of(writer.call("complete_approval", approvalId=approval))
    assert waits.count == 2, waits


async def test_the_new_children_of_a_draft_share_a_batch(ready, sales_direct, backend_name):
    for token_waits in 1, 0:
        data = {"title": (title := f"Q{fresh_number()}"), "items": [{"quantity": 1}] * 10}
        waits = await waits_of(ready.create("Quotes", data))
        assert waits.count == (3 if backend_name == "simulator" else 2) + token_waits, waits
        [quote] = [each for each in sales_direct.rows("Quotes?$expand=items") if each["title"] == title]
        assert len(quote["items"]) == 10


async def test_more_children_than_a_batch_takes_are_each_made_once(ready, sales_direct, new_quote):
    await ready.update("Quotes", new_quote, {"items": [{"quantity": each} for each in range(1, 26)]})
    items = sales_direct.get(f"Quotes(ID={new_quote},IsActiveEntity=true)?$expand=items")["items"]
    assert sorted(each["quantity"] for each in items) == list(range(1, 26))


@pytest.mark.parametrize("fault", ["firewall", "method"])
async def test_no_child_is_made_twice_when_steps_are_sent_again(behind, sales_direct, new_quote, fault):
    def refusing_the_update(request, forward):
        if b'"title"' not in request.body:
            return forward(request)
        response = with_bad_change(request, forward)
        return response._replace(body=response.body.replace(b"HTTP/1.1 400", b"HTTP/1.1 405"))

    async with behind(
        for_batches(refusing_the_update if fault == "method" else lambda *_: FIREWALL)
    ) as writer:
        await writer.update("Quotes", new_quote, {"title": "New", "items": [{"quantity": 7}] * 2})
    stored = sales_direct.get(f"Quotes(ID={new_quote},IsActiveEntity=true)?$expand=items")
    assert (stored["title"], [each["quantity"] for each in stored["items"]]) == ("New", [7, 7])
