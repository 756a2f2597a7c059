"""Searching and exporting on the audit page."""

import csv
import io
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect
from python_calamine import CalamineWorkbook

from spile.core.caller import Caller
from tests.support.abap import PRICING
from tests.support.bulk import bulk
from tests.support.console import acting_as, console_of, signed_in
from tests.support.gate import gate_of, identity, write_policy
from tests.support.harness import agent_for
from tests.support.writing import ConfirmingClient

KEY = "0000001008"
LONG_NAME = "maximiliane.oberhausener@subsidiary.example"


def update(key, **data):
    return {"entitySet": "Customers", "key": key, "data": data}


def user(console, name):
    agent = acting_as(console.agent, signed_in(name))
    agent.client = ConfirmingClient()
    return agent


async def found(visitor, words, **query):
    """The user and tool of each row, which must be as many as the page counts."""
    page = await visitor.open("/audit", q=words, **query)
    rows = list(zip(page.texts("//tbody/tr/td[3]"), page.texts("//tbody/tr/td[4]/a[code]"), strict=True))
    assert page.texts("//h2[@id='matches']")[0].split()[0] == str(len(rows))
    return rows


@pytest.fixture
async def history(console, demo):
    """Three people change the customer, among calls that do not. Gives the answer to the first change."""
    keys = [row["CustomerID"] for row in demo.rows("Customers")]
    first = await user(console, "ann").call("update_entity", **update("1008", Name="One"))
    batch = [{"op": "update", **update(key, Name="Two")} for key in keys]
    await user(console, LONG_NAME).call("apply_changes", changes=batch)
    await user(console, "bob").call("get_entity", entitySet="Customers", key="1008")
    await user(console, "bob").call("update_entity", **update("1007", Name="Other"))
    await bulk(
        user(console, "cem"),
        "Customers",
        "update",
        [["CustomerID", "Name"], *([key, "Three"] for key in keys)],
    )
    return first


CHANGES = [("cem", "bulk_change"), (LONG_NAME, "apply_changes"), ("ann", "update_entity")]


async def test_a_key_finds_each_change_of_its_row_however_it_is_typed(console, history):
    operator = await console.operator()
    assert await found(await console.user("LEAD"), KEY) == CHANGES
    for typed in KEY, " 1008 ", "001008\u200b", f"Customers('{KEY}')", "customer\u00a01008", "CUSTOMERS/1008":
        assert await found(operator, typed) == CHANGES, typed
    for typed in "008", "100", "10080", "orders 1008", "%", ".*", "\\", "\x00":
        assert await found(operator, typed) == [], typed
    for typed in "ANN 1008", history["changeId"].upper(), history["changeId"][:8]:
        assert await found(operator, typed) == CHANGES[2:], typed
    assert await found(operator, "Apply") == CHANGES[1:2]
    assert ("bob", "get_entity") in await found(operator, KEY, reads="1")
    assert await found(await console.user("ann"), KEY) == CHANGES[2:]
    assert (await operator.open("/audit", q="x" * 501)).status == 400


async def test_no_row_of_a_call_is_out_of_reach(console, demo):
    keys = [row["OrderID"] for row in demo.rows("Orders")]
    await user(console, "bob").call(
        "apply_changes", changes=[{"op": "delete", "entitySet": "Orders", "key": key} for key in keys[:8]]
    )
    page = await (await console.operator()).open("/audit", q=f"orders {keys[7]}")
    assert page.texts("//mark") == [f"Orders('{keys[7]}')"]
    (more,) = page.texts("//a[@class='all']")
    whole = (await page.follow(more)).texts("//tr[@id='entry']//li")
    assert more == f"Show all {len(whole)} rows"
    assert {f"delete Orders('{key}')" for key in keys[:8]} <= set(whole)


async def test_a_preview_and_a_repeat_are_not_shown_as_changes(console):
    ann, order = user(console, "ann"), {"entitySet": "Orders", "data": {"CustomerID": KEY}}
    await ann.call("update_entity", **update(KEY, Name="One"), preview=True)
    await ann.call("update_entity", **update(KEY, Name="One", Country="DE"))
    await ann.call("create_entity", **order)
    await ann.call("create_entity", **order)
    page = await (await console.operator()).open("/audit")
    assert [each == "nothing written" for each in page.texts("//tbody/tr/td[5]")] == [
        True,
        False,
        False,
        True,
    ]
    text = (await page.follow("Export as CSV")).response.content.decode("utf-8-sig")
    assert [(row["Result"], row["Updated fields"]) for row in csv.DictReader(io.StringIO(text))] == [
        ("nothing written", ""),
        ("done", ""),
        ("done", "Name, Country"),
        ("nothing written", "Name"),
    ]


async def test_the_end_of_a_mass_change_counts_its_rows(console, customer):
    same = [customer()["CustomerID"], customer()["Name"]]
    await bulk(user(console, "cem"), "Customers", "update", [["CustomerID", "Name"], same, [KEY, "New"]])
    page = await (await console.operator()).open("/audit", decision="job")
    assert "1 changed, 1 unchanged." in page.texts("//tbody/tr")[0]


async def test_a_key_is_logged_however_its_argument_is_spelt(console):
    await user(console, "bob").call("get_entity", entitySet="Customers", Key=KEY)
    assert await found(await console.operator(), KEY, reads="1") == [("bob", "get_entity")]


async def test_a_broken_policy_opens_no_key(console):
    await user(console, "ann").call("update_entity", **update(KEY, Name="One"))
    lead = await console.user("LEAD")
    console.agent.toolbox.workspace.settings.policy_file.write_text('{"rules": [{"effect": "denny"}]}')
    assert await found(lead, KEY) == []
    assert (await lead.open("/audit")).texts("//tbody//li") == ["update Customers (key withheld)"]


CLOSED = {
    "a rule on the set": ({"entitySet": "Customers"}, {}),
    "a rule on the key": ({"entitySet": "Customers", "fields": "CustomerID"}, {}),
    "a redacted key": ({"entitySet": "Products"}, {"redact_fields": ["Customers.CustomerID"]}),
    "a hidden set": ({"entitySet": "Products"}, {"entity_deny": ["Customers"]}),
}


@pytest.fixture
def restarted(tmp_path, demo):
    """Opens a console on the same state, with one rule that denies reads, and other settings."""

    @asynccontextmanager
    async def start(rule, settings, url=demo.sales_url):
        rules = [{**rule, "operations": "read", "callers": "LEAD", "effect": "deny"}, {"effect": "allow"}]
        policy = write_policy(tmp_path, {"identity": identity("LEAD"), "rules": rules})
        async with (
            agent_for(tmp_path, url, policy_file=policy, **settings) as agent,
            console_of(agent) as console,
        ):
            yield console

    return start


@pytest.mark.parametrize("closed", CLOSED)
async def test_a_key_that_the_viewer_may_not_read_is_neither_shown_nor_found(console, restarted, closed):
    await user(console, "ann").call("update_entity", **update(KEY, Name="One"))
    await user(console, "ann").call("get_entity", entitySet="Customers", key=KEY)
    async with restarted(*CLOSED[closed]) as later:
        lead = await later.user("LEAD")
        hit, miss = [
            (await lead.open("/audit", q=key, reads="1")).response.text for key in (KEY, "0000001009")
        ]
        assert (
            hit.replace(KEY, "0000001009").split('<form class="card')[1] == miss.split('<form class="card')[1]
        )
        page = await lead.open("/audit")
        assert page.texts("//tbody//li") == ["Customers (key withheld)", "update Customers (key withheld)"]
        exported = (await lead.open("/audit/export", format="csv")).response.text
        assert (exported.count("(key withheld)"), KEY in exported) == (2, False)
        assert len(await found(lead, "customers")) == 2
        assert await found(await later.operator("LEAD"), KEY) == []
        assert len(await found(await later.operator(), KEY)) == closed.startswith("a rule")


@pytest.mark.parametrize(("rule", "rows"), [({"entitySet": "Products"}, 1), ({"fields": "CustomerID"}, 0)])
async def test_without_the_model_a_key_is_shown_only_if_nothing_could_close_it(
    console, restarted, rule, rows
):
    await user(console, "ann").call("update_entity", **update(KEY, Name="One"))
    async with restarted(rule, {}, None) as later:
        assert len(await found(await later.user("LEAD"), KEY)) == rows


async def test_an_export_has_the_matching_calls_and_keeps_text_as_text(console, history):
    for name in "=cmd|' /C calc'!A0", "0012345":
        await acting_as(console.agent, Caller(name)).call("update_entity", **update(KEY, Name=name))
    page = await (await console.operator()).open("/audit", q=KEY)
    users = ["0012345", "=cmd|' /C calc'!A0", "cem", LONG_NAME, "ann"]
    text = (await page.follow("Export as CSV")).response.content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["User"] for row in rows] == [users[0], f"'{users[1]}", *users[2:]]
    assert all(row["Rows and objects"].startswith(f"update Customers('{KEY}')") for row in rows)
    assert (rows[-1]["Change"], rows[-1]["Result"]) == (history["changeId"], "done")
    book = io.BytesIO((await page.follow("Export to Excel")).response.content)
    header, *cells = (
        CalamineWorkbook.from_filelike(book).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    assert [row[header.index("User")] for row in cells] == users
    own = (await (await console.user("ann")).open("/audit/export", format="csv")).response.text
    assert len(own.splitlines()) == 2


async def test_an_abap_object_is_found_with_its_write_and_its_undo(sap, developer):
    async with console_of(developer) as console:
        done = await developer.call("sap_write_source", objectName=PRICING, oldText="* 5 /", source="* 7 /")
        await developer.call("undo_change", changeId=done["changeId"])
        for typed in PRICING.lower(), "pricing", done["changeId"]:
            tools = [tool for _, tool in await found(await console.operator(), typed)]
            assert tools == ["undo_change", "sap_write_source"]


async def test_an_approval_id_finds_the_call_and_its_decision(console):
    held = await console.agent.error("update_entity", **update(KEY, City="Bonn"))
    approvals = gate_of(console.agent).approvals
    await approvals.confirm(await approvals.get(held["approvalId"]), "ann")
    await console.agent.call("complete_approval", approvalId=held["approvalId"])
    page = await (await console.operator()).open("/audit", q=f" {held['approvalId'].upper()}")
    assert page.texts("//tbody/tr/td[2]") == [
        "Allowed",
        "Approval used",
        "Allowed",
        "Approved",
        "Held for a person",
    ]


@pytest.mark.slow
async def test_an_approver_finds_who_changed_a_customer_in_a_browser(console, history, new_page):
    page = await new_page(viewport={"width": 820, "height": 1000})
    await page.goto(await console.link("LEAD"))
    await page.get_by_role("link", name="Audit").click()
    await page.get_by_role("searchbox").fill("1008")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="3 matches")).to_be_visible()
    await expect(page.locator("td.user")).to_have_text([name for name, _ in CHANGES])
    await expect(page.locator("mark")).to_have_text([f"Customers('{KEY}')"] * 3)
    for width, least in (820, 280), (360, 280):
        await page.set_viewport_size({"width": width, "height": 1000})
        assert (await page.locator("td.wide").first.bounding_box())["width"] > least
        widest = "nodes => Math.max(...nodes.map(node => node.getBoundingClientRect().right))"
        assert await page.locator("main *").evaluate_all(widest) <= width
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Export as CSV").click()
    assert len((await (await download.value).path()).read_text("utf-8").splitlines()) == 4
