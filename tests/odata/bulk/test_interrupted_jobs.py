"""Jobs that are killed, cut off or stopped, and go on in another process with no row written twice."""

import asyncio
import json
import random
import sys
from collections import Counter
from uuid import uuid4

import pytest

from spile.demo.company import sales
from spile.store import locks
from tests.support.bulk import SHORT_LEASE_SECONDS, SHORT_TIMEOUT_MS, bulk, changes_in, counts, ended, undone
from tests.support.cutting_proxy import cutting_proxy
from tests.support.demo import running_demo
from tests.support.harness import refusal
from tests.support.shared_data import ROOT
from tests.support.writing import fresh_number, writer_for

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", SHORT_LEASE_SECONDS)


@pytest.fixture
def proxy(services_url):
    with cutting_proxy(f"{services_url}/sales") as running:
        yield running


def successor(folder, proxy, **settings):
    return writer_for(folder, proxy, timeout_ms=SHORT_TIMEOUT_MS, **settings)


def at_request(proxy, number, cut, then=lambda: None):
    """Break the request with changes of that number. Returns the requests that never reach the service."""
    seen, lost, admit = [], [], proxy.admit

    def admit_or_cut(request):
        admit(request)
        if request.method not in ("GET", "HEAD") and changes_in([request]):
            seen.append(request)
            if len(seen) == number:
                then()
                lost.extend([request] * (cut == "before"))
                return cut
        return None

    proxy.admit = admit_or_cut
    return lost


async def killed(folder, proxy, number, cut, **arguments):
    """Run the call in a process, and kill that while a request is on its way."""
    command = "-m", "tests.support.bulk", str(folder), proxy.url, json.dumps(arguments)
    process, loop = (
        await asyncio.create_subprocess_exec(sys.executable, *command, cwd=ROOT),
        asyncio.get_running_loop(),
    )
    lost = at_request(proxy, number, cut, lambda: loop.call_soon_threadsafe(process.kill))
    assert await process.wait() == (1 if sys.platform == "win32" else -9)
    return lost


def delivered(proxy, lost):
    return changes_in(proxy.writes) - changes_in(lost)


@pytest.mark.parametrize("seed", range(2))
async def test_a_killed_update_resumes_with_each_row_changed_once(
    tmp_path, proxy, new_products, backend_name, seed
):
    chance, products, lost = random.Random(f"{backend_name} {seed}"), new_products(130), []
    call = {
        "entitySet": "Products",
        "op": "update",
        "sql": f"select ID, price + 1000 as price {products.where}",
    }
    for cut in chance.sample(["before", "after"], 2):
        lost += await killed(tmp_path, proxy, chance.randint(1, 3) if not lost and seed else 1, cut, **call)
    async with successor(tmp_path, proxy) as writer:
        [entry] = await writer.toolbox.workspace.gate.journal.list(writer.caller)
        answer = await ended(writer, await writer.call("bulk_change", changeId=entry.id))
        assert (counts(answer), writer.client.questions) == (("done", 130, 0, 0), [])
        assert products.values() == list(range(1010, 1140))
        assert Counter(delivered(proxy, lost).values()) == {1: 130}
        assert counts(await undone(writer, answer)) == ("done", 130, 0, 0)
    assert products.values() == list(range(10, 140))


async def test_a_killed_job_is_undone_without_going_on(tmp_path, proxy, new_products):
    products = new_products(200)
    sql = f"select ID, price + 1000 as price {products.where}"
    await killed(tmp_path, proxy, 2, "after", entitySet="Products", op="update", sql=sql)
    async with successor(tmp_path, proxy) as writer:
        [entry] = await writer.toolbox.workspace.gate.journal.list(writer.caller)
        answer = await undone(writer, {"changeId": entry.id})
        stopped = await writer.call("bulk_change", changeId=entry.id)
    assert 0 < stopped["changed"] == answer["changed"] == 200 - stopped["pending"] < 200
    assert (answer["state"], stopped["state"]) == ("done", "partial")
    assert products.values() == list(range(10, 210))


@pytest.mark.parametrize("step", [1, 2, 4])
async def test_drafts_that_a_killed_job_left_are_discarded(tmp_path, proxy, sales_direct, step):
    title = f"Q{fresh_number()}"
    async with successor(tmp_path, proxy) as writer:
        await bulk(writer, "Quotes", "create", sql=f"select '{title}' title, unnest([1, 2, 3]) amount")
        call = {"entitySet": "Quotes", "op": "update"}
        call["sql"] = f"select ID, amount + 10 as amount from Quotes where title = '{title}'"
        await killed(tmp_path, proxy, step, "after", **call)
        answer = await ended(writer, await writer.call("bulk_change", **call))
    assert (counts(answer), answer["repeated"]) == (("done", 3, 0, 0), True)
    quotes = sales_direct.rows(f"Quotes?$filter=title eq '{title}'")
    assert sorted((float(each["amount"]), each["HasDraftEntity"]) for each in quotes) == [
        (n, False) for n in (11, 12, 13)
    ]


@pytest.mark.backends("v4", "v2")
@pytest.mark.parametrize("cut", ["before", "answering"])
async def test_creates_whose_answer_is_lost_are_made_once(tmp_path, services_url, projects_direct, cut):
    name = f"P{fresh_number()}"
    async with successor(tmp_path, f"{services_url}/projects") as writer:
        at_request(writer.proxy, 2, cut)
        answer = await bulk(writer, "People", "create", [["name"], *[[name]] * 50])
        assert counts(answer) == ("done", 50, 0, 0)
        assert len(projects_direct.rows(f"People?$filter=name eq '{name}'")) == 50
        assert counts(await undone(writer, answer)) == ("done", 50, 0, 0)
    assert not projects_direct.rows(f"People?$filter=name eq '{name}'")


@pytest.mark.parametrize("cut", ["before", "after"])
async def test_rows_that_the_service_numbers_are_made_once(tmp_path, cut):
    with running_demo(orders=5) as demo:
        old = demo.rows("Customers")
        async with successor(tmp_path, demo.sales_url) as writer:
            at_request(writer.proxy, 2, cut)
            rows = [["Name", "Country"], *([f"New {index % 25}", "DE"] for index in range(50))]
            answer = await bulk(writer, "Customers", "create", rows)
            assert (counts(answer), len(demo.rows("Customers"))) == (("done", 50, 0, 0), len(old) + 50)
            await undone(writer, answer)
        assert demo.rows("Customers") == old


@pytest.mark.parametrize(("cut", "unknown"), [("before", 0), ("after", 1)])
async def test_a_row_with_a_low_number_and_a_replaced_value_is_made_once(tmp_path, monkeypatch, cut, unknown):
    numbers, save = iter(range(1, 9)), sales.SalesApplication.before_save

    def in_low_range(self, set_name, row, is_new):
        return save(self, set_name, row | {"CustomerID": f"{next(numbers):010}", "Name": "Checked"}, is_new)

    with running_demo(orders=5) as demo:
        monkeypatch.setattr(sales.SalesApplication, "before_save", in_low_range)
        old = len(demo.rows("Customers"))
        async with successor(tmp_path, demo.sales_url) as writer:
            at_request(writer.proxy, 1, cut)
            answer = await bulk(writer, "Customers", "create", [["Name", "Country"], ["New", "DE"]])
        assert (len(demo.rows("Customers")), answer.get("unknown", 0)) == (old + 1, unknown)


@pytest.mark.backends("simulator")
async def test_an_action_whose_answer_is_lost_is_never_sent_again(tmp_path, proxy, sales_direct):
    before = sales_direct.get("reminderRuns()")["value"]
    async with successor(tmp_path, proxy) as writer:
        at_request(proxy, 2, "after")
        answer = await bulk(writer, "", "action", [["note"], *"abc"], name="sendReminders")
        assert (counts(answer), answer["unknown"]) == (("partial", 2, 0, 1), 1)
        error = await refusal(bulk(writer, "", "action", file=answer["file"], name="sendReminders"))
    assert "Row 3: It may have been written" in error["message"]
    assert sales_direct.get("reminderRuns()")["value"] == before + 3


@pytest.mark.backends("simulator")
async def test_a_job_outlasts_its_call_and_goes_on_at_another_replica(
    tmp_path, proxy, new_products, database_url, monkeypatch
):
    monkeypatch.setattr("spile.tools.bulk.jobs._MIN_WAIT_SECONDS", 0)
    products, shared = new_products(300), {"database_url": database_url, "state_key": "k" * 32}
    async with successor(tmp_path / "b", proxy, **shared) as second:
        async with successor(tmp_path / "a", proxy, **shared) as first:
            first.client.job_wait_seconds = 0
            sql = f"select ID, price + 1000 as price {products.where}"
            answer = await first.call("bulk_change", entitySet="Products", op="update", sql=sql)
            assert answer["state"] == "running"
            while not changes_in(proxy.writes):
                await asyncio.sleep(0.01)
        assert 0 < sum(each > 1000 for each in products.values()) < 300
        answer = await ended(second, answer)
    assert (counts(answer), products.values()) == (("done", 300, 0, 0), list(range(1010, 1310)))
    assert Counter(changes_in(proxy.writes).values()) == {1: 300}


@pytest.mark.backends("simulator", "v4")
async def test_the_undo_of_a_killed_create_leaves_no_draft(tmp_path, proxy, sales_direct):
    title = f"Q{fresh_number()}"
    keys = [str(uuid4()) for _ in range(3)]
    sql = f"select '{title}' title, unnest({keys}) ID"
    await killed(tmp_path, proxy, 1, "after", entitySet="Quotes", op="create", sql=sql)
    async with successor(tmp_path, proxy) as writer:
        [entry] = await writer.toolbox.workspace.gate.journal.list(writer.caller)
        assert sales_direct.get(f"Quotes(ID={keys[0]},IsActiveEntity=false)")
        assert (await undone(writer, {"changeId": entry.id}))["state"] == "done"
    assert not any(sales_direct.get(f"Quotes(ID={key},IsActiveEntity=false)") for key in keys)
