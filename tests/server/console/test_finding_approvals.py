"""A person finds the call that the agent named, and is shown enough to decide on it."""

from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from tests.support.console import acting_as, console_of, signed_in
from tests.support.gate import PASSPHRASE, AnsweringClient, identity, pending_approval, write_policy
from tests.support.harness import agent_for

LIMIT = {"entitySet": "Customers", "operations": "update", "fields": "CreditLimit", "effect": "approve"}
IDS, FIELDS = "//table//a[@class='id']", "//table[@class='fields']/tbody/tr/*"


@pytest.fixture
def console_with(demo, tmp_path):
    @asynccontextmanager
    async def open_console(rules=None, **settings):
        policy = write_policy(tmp_path, {"identity": identity("LEAD"), **({"rules": rules} if rules else {})})
        settings.setdefault("services", {"sales": {"url": demo.sales_url}})
        async with (
            agent_for(tmp_path, write_enabled=True, policy_file=policy, **settings) as agent,
            console_of(agent) as console,
        ):
            yield console

    return open_console


def long_batch(demo, customer):
    notes = [
        {"op": "update", "entitySet": "Orders", "key": each["OrderID"], "data": {"Note": "Checked"}}
        for each in demo.rows("Orders")[1:]
    ]
    limit = {"op": "update", "entitySet": "Customers", "key": customer, "data": {"CreditLimit": 5_000_000}}
    delete = {"op": "delete", "entitySet": "Orders", "key": demo.rows("Orders")[0]["OrderID"]}
    return [*notes[:7], delete, *notes[7:12], limit, *notes[12:]]


async def test_rows_tell_calls_apart_and_a_search_finds_each(console, demo, customer, change):
    agent, name, unit = console.agent, customer()["Name"], customer()["Currency"]
    low, high = [
        await pending_approval(agent, "update_entity", **change(CreditLimit=n)) for n in (7e4, 999000)
    ]
    city = await pending_approval(agent, "update_entity", **change(City="Köln"))
    operator = await console.operator()
    rows = (await operator.open()).texts("//tbody/tr")
    for text in high.id, "sales", name, f"999,000.00 {unit}", "To approve: LEAD or SECOND":
        assert text in rows[1]
    await (await operator.open(f"/approvals/{low.id}")).press("Reject")
    for query, found in {
        f" {high.id.upper()} ": [high],
        high.id[:10]: [high],
        "999000": [high],
        "999,000": [high],
        "koln": [city],
        f"{name.lower()} creditlimit": [high, low],
        "rejected": [low],
        "<b>%_\x00": [],
    }.items():
        assert (await operator.open(q=query)).texts(IDS) == [each.id for each in found], query
    assert (await (await console.user("bob")).open(q=high.id)).texts(IDS) == []


async def test_a_search_tells_nothing_of_a_value_that_is_not_shown(console, customer, change):
    approval = await pending_approval(
        acting_as(console.agent, signed_in("blind")), "update_entity", **change(City="Bonn")
    )
    visitor = await console.user("blind")
    assert (await visitor.open(q="Bonn")).texts(IDS) == [approval.id]
    assert (await visitor.open(q=customer()["City"])).texts(IDS) == []


async def test_a_card_names_the_row_and_writes_amounts_alike(console, demo, customer, change):
    demo.put("Customers", customer() | {"CreditLimit": "90000.00", "Currency": "EUR"})
    await pending_approval(console.agent, "update_entity", **change(CreditLimit=999000))
    page = await (await console.operator()).open()
    assert page.texts(FIELDS) == ["CreditLimit", "90,000.00 EUR", "999,000.00 EUR +1,010%"]
    assert page.texts("//*[@class='name']") == [customer()["Name"]]
    assert "The policy wants an approver for changing CreditLimit of Customers." in page.text
    assert ("rules[" in page.text, "Production" in page.text) == (False, False)


async def test_a_new_currency_goes_with_the_new_amount(console, demo, customer, change):
    demo.put("Customers", customer() | {"CreditLimit": "1000.50", "Currency": "EUR"})
    await pending_approval(console.agent, "update_entity", **change(CreditLimit=2000, Currency="JPY"))
    page = await (await console.operator()).open()
    assert page.texts(FIELDS)[:3] == ["CreditLimit", "1,000.50 EUR", "2,000.00 JPY"]


@pytest.mark.parametrize("guard", ["none", "rule", "redaction"])
async def test_names_and_deleted_parts_are_shown_as_far_as_they_may_be(console_with, demo, customer, guard):
    item, kept = demo.rows("OrderItems")[0], ["Name", "ProductID"]
    deny = [{"operations": "read", "fields": kept, "effect": "deny"}] * (guard == "rule")
    rules, redacted = (
        [*deny, {"operations": "delete", "effect": "confirm"}, {"effect": "allow"}],
        guard == "redaction",
    )
    async with console_with([LIMIT, *rules], redact_fields=kept * redacted) as console:
        agent, operator = console.agent, await console.operator("LEAD")
        agent.client = AnsweringClient(None)
        delete = await pending_approval(agent, "delete_entity", entitySet="Orders", key=item["OrderID"])
        update = await pending_approval(
            agent,
            "update_entity",
            entitySet="Customers",
            key=customer()["CustomerID"],
            data={"CreditLimit": 1},
        )
        parts = (await operator.open(f"/approvals/{delete.id}")).texts("//ul[@class='parts']")[0]
        for text in parts, agent.client.questions[0]:
            assert f"NetAmount {float(item['NetAmount']):,.2f} {item['Currency']}" in text
            assert (item["ProductID"] in text) == (guard == "none")
        for page in await operator.open(), await operator.open(f"/approvals/{update.id}"):
            assert (customer()["Name"] in page.text) == (guard == "none")


async def test_many_deleted_parts_are_counted_and_listed(console_with, demo):
    item = demo.rows("OrderItems")[0]
    for number in range(100, 130):
        demo.put("OrderItems", item | {"ItemID": f"{number:06}"})
    count = sum(each["OrderID"] == item["OrderID"] for each in demo.rows("OrderItems"))
    async with console_with() as console:
        await pending_approval(console.agent, "delete_entity", entitySet="Orders", key=item["OrderID"])
        page = await (await console.operator()).open()
    assert f"{count} rows go with" in page.text
    assert len(page.all("//ul[@class='parts']//p")) == count


async def test_production_is_marked_whichever_rule_asks(console_with, demo, change):
    services = {"sales": {"url": demo.sales_url, "production": True}}
    async with console_with([LIMIT, {"effect": "allow"}], services=services) as console:
        approval = await pending_approval(console.agent, "update_entity", **change(CreditLimit=1))
        operator = await console.operator()
        for page in await operator.open(), await operator.open(q=approval.id):
            assert page.texts("//*[@class='badge production']") == ["Production"]


async def test_the_same_call_is_known_to_have_been_rejected_before(console, demo, customer, change):
    agent, operator = console.agent, await console.operator()
    first = await pending_approval(agent, "update_entity", **change(City="Bonn"))
    await (await operator.open()).press("Reject", reason="Wrong town")
    demo.put("Customers", customer() | {"City": "Elsewhere"})
    agent.client = AnsweringClient(None)
    again = await pending_approval(agent, "update_entity", **change(City="Bonn"))
    other = await pending_approval(agent, "update_entity", **change(City="Graz"))
    text = (await operator.open(f"/approvals/{again.id}")).text
    assert all(each in text for each in ("rejected the same call before", "Wrong town", first.id))
    assert "rejected" not in (await operator.open(f"/approvals/{other.id}")).text
    assert ["Wrong town" in each for each in agent.client.questions] == [True, False]
    await pending_approval(acting_as(agent, signed_in("ann")), "update_entity", **change(City="Bonn"))
    assert "Wrong town" not in (await (await console.user("ann")).open()).text + agent.client.questions[-1]


async def test_a_batch_is_summed_up_with_its_cause_and_its_delete_first(console, demo, customer):
    await pending_approval(console.agent, "apply_changes", changes=long_batch(demo, customer()["CustomerID"]))
    page = await (await console.operator()).open()
    assert page.texts("//*[@aria-label='Summary']/h3") == [
        "21 steps: delete 1 in Orders, update 1 in Customers, update 19 in Orders"
    ]
    first, second = page.texts("//article/section[@class='change']/h3")
    assert first.endswith("step 14 Needs the approval")
    assert second.endswith("step 8 Destroys data")
    assert page.texts("//details/summary") == ["The other 19 steps, which set Note"]
    assert len(page.all("//details/section")) == 19


async def test_a_mass_change_has_the_same_page_with_names_and_amounts(console, customer):
    sql = "select CustomerID, CreditLimit * 10 as CreditLimit from Customers"
    approval = await pending_approval(
        console.agent, "bulk_change", entitySet="Customers", op="update", sql=sql
    )
    lead = await console.user("LEAD")
    assert "rows will be updated" in (await lead.open(q=approval.id)).texts("//tbody/tr")[0]
    whole = await (await lead.open()).follow("Open the whole list")
    assert customer()["Name"] in whole.texts("//*[@class='name']")
    assert f"{float(customer()['CreditLimit']) * 10:,.2f} {customer()['Currency']} +900%" in whole.texts(
        FIELDS
    )
    await whole.press("Approve")
    await console.agent.call("complete_approval", approvalId=approval.id)
    assert "It ran." in (await lead.open(f"/approvals/{approval.id}")).text


@pytest.mark.slow
async def test_one_call_among_forty_is_found_and_rejected_on_a_phone(
    console, demo, customer, change, new_page
):
    agent = console.agent
    batch = await pending_approval(agent, "apply_changes", changes=long_batch(demo, customer()["CustomerID"]))
    calls = [
        await pending_approval(agent, "update_entity", **change(CreditLimit=n * 1111)) for n in range(1, 40)
    ]
    page = await new_page(viewport={"width": 360, "height": 740})
    await page.goto(await console.link())
    await expect(page.locator("tbody a.id")).to_have_count(40)
    assert (await page.locator("tbody tr").first.bounding_box())["y"] < 370

    for key in "Tab", "Enter", "Tab":  # past the navigation, into the search
        await page.keyboard.press(key)
    await page.keyboard.type("18887")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody a.id")).to_have_text([calls[16].id])
    await page.locator("tbody a.id").click()
    await page.get_by_label("Approver").fill("LEAD")
    await page.get_by_label("Passphrase").fill(PASSPHRASE)
    await page.get_by_label("Reason").fill("No")
    await page.get_by_label("Reason").press("Enter")  # which must not approve
    await page.get_by_role("button", name="Reject").dblclick()
    await expect(page.get_by_role("status")).to_contain_text("Rejected by LEAD")
    await expect(page.get_by_role("alert")).to_have_count(0)

    for path in "", f"/approvals/{batch.id}":
        await page.goto(f"{console.origin}/console{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await expect(page.get_by_label("Summary")).to_contain_text("5,000,000.00")
    await expect(page.get_by_label("Summary")).to_have_css("border-top-style", "solid")
    assert await page.evaluate("document.documentElement.scrollHeight") < 4 * 740
