"""Approval by sign-in, in Chromium, at the real OpenID provider, on replicas that share a PostgreSQL."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.chat_webhooks import running_webhooks
from tests.support.gate import write_policy
from tests.support.http_server import TIMEOUT_SECONDS, RawMcpClient, bearer, run_spile, web
from tests.support.openid import SigningKey, console_client, running_provider
from tests.support.ports import free_port
from tests.support.replicas import running_replicas

pytestmark = pytest.mark.slow

KEY = SigningKey()


@pytest.fixture
def webhooks():
    with running_webhooks() as running:
        yield running


@pytest.fixture
def cluster(demo, database_url, webhooks, tmp_path):
    port = free_port()
    client = console_client(f"http://127.0.0.1:{port}")
    rules = [{"operations": "update", "effect": "approve"}, {"effect": "allow"}]
    policy = write_policy(tmp_path, {"identity": {"approvers": ["lead", "ann"]}, "rules": rules})
    with running_provider(KEY, [client]) as issuer:
        env = {
            "SPILE_POLICY": str(policy),
            "SPILE_APPROVAL_WEBHOOK": webhooks.teams,
            "SPILE_SIGN_IN_ISSUER": issuer,
            "SPILE_SIGN_IN_AUDIENCE": f"http://127.0.0.1:{port}/mcp",
            "SPILE_SIGN_IN_CLIENT_ID": client["client_id"],
            "SPILE_SIGN_IN_CLIENT_SECRET": client["client_secret"],
        }
        flags = ("--url", demo.sales_url, "--write")
        with running_replicas(tmp_path, 2, database_url, *flags, env=env, port=port) as running:
            yield running


async def signed_in_page(new_page, address, name):
    page = await new_page()
    await page.goto(address)
    await page.get_by_role("link", name="Sign in").click()
    await page.fill("[name=login]", name)
    await page.fill("[name=password]", "any")
    await page.get_by_role("button", name="Sign-in").click()
    await page.get_by_role("button", name="Continue").click()
    await page.wait_for_url(address)
    return page


async def links_posted(webhooks, count):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while len(webhooks.posted) < count:
            await asyncio.sleep(0.05)
    return [each["attachments"][0]["content"]["actions"][0]["url"] for each in webhooks.posted]


async def test_a_notice_leads_to_a_sign_in_and_a_decision_that_every_replica_accepts(
    cluster, webhooks, customer, change, new_page, tmp_path
):
    token = KEY.sign(sub="ann", iss=cluster.env["SPILE_SIGN_IN_ISSUER"], aud=f"{cluster.url}/mcp")
    async with web(headers=bearer(token)) as http:
        replicas = [RawMcpClient(http, each.url) for each in cluster.replicas]
        asked = [await each.call("update_entity", **change(CreditLimit="999000.00")) for each in replicas]
        (approval_id,) = {each["error"]["approvalId"] for each in asked}
        (link,) = await links_posted(webhooks, 1)
        assert link == f"{cluster.url}/console/approvals/{approval_id}"

        own = await signed_in_page(new_page, link, "ann")
        await expect(own.get_by_label("Passphrase")).to_be_visible()  # her sign-in cannot approve her call

        page = await signed_in_page(new_page, link, "lead")
        assert len({(await page.reload()).headers["x-replica"] for _ in range(8)}) == 2
        await expect(page.locator("td.new")).to_contain_text("999")
        await expect(page.get_by_label("Passphrase")).to_have_count(0)
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_role("status")).to_contain_text("Approved by lead")
        completed = await asyncio.gather(
            *(each.call("complete_approval", approvalId=approval_id) for each in replicas)
        )
        assert sorted(each.get("error", {}).get("code", "") for each in completed) == ["", "conflict"]
        await page.reload()
        await expect(page.get_by_role("status")).to_contain_text("Approved by lead")
        await expect(page.locator("article > header .badge")).to_have_text("Ran")

        second = (await replicas[1].call("update_entity", **change(CreditLimit="5.00")))["error"][
            "approvalId"
        ]
        await page.goto((await links_posted(webhooks, 2))[1])
        await page.get_by_label("Reason").fill("Too low")
        await page.get_by_role("button", name="Reject").click()
        await expect(page.get_by_role("status")).to_contain_text("Rejected by lead")
        refused = await replicas[0].call("complete_approval", approvalId=second)
        assert refused["error"]["message"] == f"lead rejected approval {second}. Too low"
    assert (customer()["CreditLimit"], len(webhooks.posted)) == ("999000.00", 2)
    verified = run_spile(tmp_path, "audit", "verify", env=cluster.env)
    assert verified.returncode == 0, verified.stderr
