import pytest
from playwright.async_api import expect

from tests.support.abap import PRICING
from tests.support.console import console_of
from tests.support.gate import PASSPHRASE, identity, pending_approval, write_policy
from tests.support.harness import agent_for
from tests.support.http_server import RawMcpClient, bearer, running_spile, web
from tests.support.openid import SigningKey, console_client, running_provider
from tests.support.ports import free_port

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True}


async def tab_to(page, control):
    for _ in range(30):
        await page.keyboard.press("Tab")
        if await control.evaluate("node => node === document.activeElement"):
            return
    pytest.fail("The keyboard does not reach it")


async def test_a_change_on_cap_is_approved_and_undone_by_keyboard_alone(own_cap, new_page, tmp_path):
    def name():
        return own_cap.sql("select name from sales_Customers where ID = 1")[0][0]

    rules = [{"operations": "update", "effect": "approve"}, {"effect": "allow"}]
    policy, before = write_policy(tmp_path, {"identity": identity("LEAD"), "rules": rules}), name()
    async with (
        agent_for(tmp_path, own_cap.v4, write_enabled=True, policy_file=policy) as agent,
        console_of(agent) as console,
    ):
        data = {"name": f"{HOSTILE}\u202e!"}
        approval = await pending_approval(agent, "update_entity", entitySet="Customers", key=1, data=data)
        page, requested = await new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        await page.goto(await console.link())
        await expect(page.locator("td.old")).to_have_text(before)
        await expect(page.locator("td.new")).to_have_text(f"{HOSTILE}\\u202e!")
        old, new = await page.locator("td.old").bounding_box(), await page.locator("td.new").bounding_box()
        assert (old["y"], old["x"] < new["x"]) == (new["y"], True)

        async def press(role, label):
            await tab_to(page, page.get_by_role(role, name=label))
            async with page.expect_navigation():
                await page.keyboard.press("Enter")

        async def approve():
            await tab_to(page, page.get_by_label("Approver"))
            await page.keyboard.type("LEAD")
            await page.keyboard.press("Tab")
            await page.keyboard.type(PASSPHRASE)
            await press("button", "Approve")
            await expect(page.get_by_role("status")).to_contain_text("Approved by LEAD")

        await approve()
        await agent.call("complete_approval", approvalId=approval.id)
        assert name() == data["name"]
        await press("link", "Changes")
        await press("link", "Undo…")
        await press("button", "Undo this change")
        await approve()
        await press("link", "Go on with the undo")
        await press("button", "Undo this change")
        await expect(page.get_by_role("status")).to_have_text("This change has been undone.")
        assert name() == before
        assert all(url.startswith(f"{console.origin}/console") for url in requested)


async def test_every_page_fits_a_phone_in_the_dark(sap, developer, new_page):
    async with console_of(developer) as console:
        long_line = f'* 7 / 100. " {HOSTILE}{"x" * 150}'
        done = await developer.call(
            "sap_write_source", objectName=PRICING, oldText="* 5 / 100.", source=long_line
        )
        await pending_approval(developer, "sap_activate", objectName=PRICING)
        page = await new_page(color_scheme="dark", **PHONE)
        await page.goto(await console.link())
        await expect(page.locator(".changed .code.new")).to_contain_text(HOSTILE)
        for path in "", "/audit", "/changes", f"/changes/{done['changeId']}/undo", "/systems":
            assert (await page.goto(f"{console.origin}/console{path}")).ok
            widest = "nodes => Math.max(...nodes.map(node => node.getBoundingClientRect().right))"
            assert await page.locator("body *").evaluate_all(widest) <= 360, path
        await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")


async def test_a_wrong_passphrase_is_reported_in_view_on_a_long_page(console, demo, new_page):
    changes = [
        {"op": "update", "entitySet": "Customers", "key": each["CustomerID"], "data": {"CreditLimit": 1}}
        for each in demo.rows("Customers")
    ]
    await pending_approval(console.agent, "apply_changes", changes=changes)
    page = await new_page(**PHONE)
    await page.goto(await console.link())
    await page.get_by_label("Approver").fill("LEAD")
    await page.get_by_label("Passphrase").fill("a typo")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_label("Passphrase")).to_be_focused()
    await expect(page.get_by_text("That is not the passphrase of LEAD.").last).to_be_in_viewport()


async def test_an_approver_signs_in_at_a_real_provider_and_an_agents_token_opens_nothing(
    demo, new_page, tmp_path
):
    key, origin = SigningKey(), f"http://127.0.0.1:{free_port()}"
    client = console_client(origin)
    rules = [{"operations": "delete", "effect": "approve"}, {"effect": "allow"}]
    policy = write_policy(tmp_path, {"identity": {"approvers": ["lead"]}, "rules": rules})
    with running_provider(key, [client]) as issuer:
        (config := tmp_path / "server.toml").write_text(
            f'[sign_in]\nissuer = "{issuer}"\naudience = "{origin}/mcp"\n'
            'client_id = "spile"\nclient_secret = "the-client-secret"\n'
        )
        flags = ("--url", demo.sales_url, "--write", "--config", str(config), "--policy", str(policy))
        with running_spile(tmp_path, *flags, "--port", origin.rpartition(":")[2]):
            ann, lead = (
                bearer(key.sign(sub=name, iss=issuer, aud=f"{origin}/mcp")) for name in ("ann", "lead")
            )
            async with web(headers=ann) as http:
                agent, order = RawMcpClient(http, origin), demo.rows("Orders")[0]["OrderID"]
                approval_id = (await agent.call("delete_entity", entitySet="Orders", key=order))["error"][
                    "approvalId"
                ]
                address = f"{origin}/console/approvals/{approval_id}"
                assert (await http.get(address, headers=lead)).status_code == 401
                assert (await http.post(f"{address}/approve", headers=lead)).status_code == 401

                page = await new_page()
                await page.goto(address)
                await page.get_by_role("link", name="Sign in").click()
                await page.fill("[name=login]", "lead")
                await page.fill("[name=password]", "any")
                await page.get_by_role("button", name="Sign-in").click()
                await page.get_by_role("button", name="Continue").click()
                await page.get_by_role("button", name="Approve").click()
                await expect(page.get_by_role("status")).to_contain_text("Approved by lead")
                assert "changeId" in await agent.call("complete_approval", approvalId=approval_id)
    assert len(demo.rows("Orders")) == 19
