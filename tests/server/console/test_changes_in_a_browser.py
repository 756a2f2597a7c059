from contextlib import ExitStack
from urllib.request import urlopen

import pytest
from playwright.async_api import expect

from spile.demo.company import SALES_PATH
from spile.demo.http import serve
from tests.support.abap import PRICING
from tests.support.console import console_of
from tests.support.harness import agent_for

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True}


async def fits(page):
    widest = "nodes => Math.max(...nodes.map(node => node.getBoundingClientRect().right))"
    return await page.locator("main *").evaluate_all(widest) <= 360


async def test_a_backend_that_is_stopped_fails_its_test(demo, new_page, tmp_path):
    with urlopen(f"{demo.sales_url}/$metadata") as answer:
        (saved := tmp_path / "sales.edmx").write_bytes(answer.read())
    with ExitStack() as running:
        services = {
            "sales": {"url": running.enter_context(serve(demo.handle)) + SALES_PATH, "metadata": saved}
        }
        async with (
            agent_for(tmp_path, services=services, max_retries=0) as agent,
            console_of(agent) as console,
        ):
            page = await new_page(**PHONE)
            await page.goto(await console.link())
            await page.get_by_role("link", name="Systems").click()
            await page.get_by_role("button", name="Test the connection").click()
            await expect(page.get_by_role("status")).to_contain_text("Reachable.")
            assert await fits(page)
            running.close()
            await page.get_by_role("button", name="Test the connection").click()
            await expect(page.get_by_role("status")).to_contain_text("Nothing answers at 127.0.0.1")
            await expect(page.locator(".steps li").last).to_have_text("failed connection")


async def test_activated_source_is_undone_and_put_back(sap, developer, new_page):
    async with console_of(developer) as console:
        await developer.call("sap_write_source", objectName=PRICING, oldText="* 5 /", source="* 7 /")
        sap.repository.named(PRICING).activate()
        page = await new_page(**PHONE)
        await page.goto(await console.link())
        for state in "Written as inactive; needs activating", "In force":
            await page.get_by_role("link", name="Changes", exact=True).click()
            await page.get_by_role("link", name="Undo…").first.click()
            await page.get_by_role("button", name="Undo this change").click()
            assert await fits(page)
            await page.get_by_role("link", name="All changes").click()
            await expect(page.locator(".list .badge").last).to_have_text(state)
            assert await fits(page)
