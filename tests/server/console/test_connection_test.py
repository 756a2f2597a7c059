"""Test the connection, and what the console says while the policy is broken."""

from contextlib import ExitStack, asynccontextmanager
from urllib.request import urlopen

import pytest

from spile.demo.company import SALES_PATH
from spile.demo.http import SimulatedResponse, serve
from tests.support.abap import developer_at, failure
from tests.support.console import console_of
from tests.support.gate import audit_lines, write_policy
from tests.support.harness import agent_for, refusal


@pytest.fixture
def saved(demo, tmp_path):
    with urlopen(f"{demo.sales_url}/$metadata") as answer:
        (path := tmp_path / "sales.edmx").write_bytes(answer.read())
    return path


@asynccontextmanager
async def console_for(folder, service, **settings):
    async with (
        agent_for(folder, services={"sales": service}, max_retries=0, **settings) as agent,
        console_of(agent) as console,
    ):
        yield console


async def pressed(visitor, name="sales"):
    return await (await visitor.open("/systems")).press(f"Test the connection to {name}", name=name)


async def verdict(visitor, name="sales"):
    return (await pressed(visitor, name)).texts("//*[@role='status']")[0]


async def test_a_stopped_backend_fails_in_spite_of_saved_metadata(demo, saved, tmp_path):
    with ExitStack() as running:
        url = running.enter_context(serve(demo.handle))
        async with console_for(tmp_path, {"url": url + SALES_PATH, "metadata": saved}) as console:
            operator = await console.operator()
            page = await pressed(operator)
            steps = ["credentials", "DNS", "connection", "TLS", "logon", "metadata", "read"]
            assert (page.texts("//ol/li/span[2]"), "Reachable." in page.text) == (steps, True)
            running.close()
            assert "“connection”. Nothing answers at 127.0.0.1, port" in await verdict(operator)
            page = await pressed(await console.user("ann"))
            assert "Nothing answers at its address" in page.text
            assert not any(part in page.text for part in ("127.0.0.1", url.rpartition(":")[2]))


@pytest.mark.parametrize(
    ("status", "only_data", "step", "cause"),
    [
        (403, False, "logon", "403"),
        (403, True, "read", "403"),
        (401, False, "logon", "wants a logon"),
        (404, False, "read", "404"),
        (503, False, "read", "503"),
        (302, False, "logon", "redirects to"),
    ],
)
async def test_a_backend_that_refuses_reads_fails_and_a_user_sees_no_address(
    demo, saved, tmp_path, status, only_data, step, cause
):
    def handle(request):
        if only_data and request.path.rstrip("/") == SALES_PATH:
            return demo.handle(request)
        body = f'{{"error":{{"message":"No {SALES_PATH} on 127.0.0.1"}}}}'.encode()
        return SimulatedResponse(status, [("Content-Type", "application/json"), ("Location", demo.url)], body)

    with serve(handle) as url:
        async with console_for(tmp_path, {"url": url + SALES_PATH, "metadata": saved}) as console:
            for visitor in await console.operator(), await console.user("ann"):
                page = await pressed(visitor)
                assert (f"“{step}”" in page.text, cause in page.text, "Reachable" in page.text) == (
                    True,
                    True,
                    False,
                )
            assert page.text.count(cause) <= 2  # not once for each set that was tried
            assert not any(part in page.text for part in ("127.0.0.1", SALES_PATH, url.rpartition(":")[2]))


async def test_saved_metadata_alone_is_not_called_reachable(saved, tmp_path):
    async with console_for(tmp_path, {"metadata": saved}) as console:
        assert await verdict(await console.operator()) == "No step failed, but nothing was read."


@pytest.mark.parametrize(
    ("policy", "reads"),
    [
        ({"tools": {"get_entity": {}}}, True),
        ({"rules": [{"entitySet": "Products", "effect": "allow"}]}, True),
        ({"rules": [{"fields": "City", "effect": "deny"}, {"effect": "allow"}]}, True),
        ({"rules": [{"effect": "approve"}]}, False),
    ],
)
async def test_the_test_asks_for_nothing_that_the_policy_refuses(demo, tmp_path, policy, reads):
    policy_file = write_policy(tmp_path, policy)
    async with console_for(tmp_path, {"url": demo.sales_url}, policy_file=policy_file) as console:
        assert (await verdict(await console.operator())).startswith(
            "Reachable" if reads else "No step failed"
        )
        decisions = audit_lines(console.agent, type="decision") if reads else []
        assert [(each["kind"], each["decision"]) for each in decisions] == [("check", "allow")] * reads
        assert sum("$top" in each.query or "%24top" in each.query for each in demo.requests) == reads


async def test_the_tests_read_does_not_count_as_the_agents(console, demo, customer, change):
    await console.agent.call("get_entity", entitySet="Customers", key=customer()["CustomerID"])
    demo.put("Customers", customer() | {"Name": "Meanwhile"})
    page = await (await console.operator()).open("/systems")
    assert (
        "Customers answers"
        in (
            await page.press(page.texts("//article//button")[0], name=page.all("//article//button/@value")[0])
        ).text
    )
    assert (await refusal(console.agent.call("update_entity", **change(Name="Mine"))))["code"] == "conflict"


async def test_abap_is_tested_whatever_tools_the_policy_lists(sap, tmp_path):
    async with (
        developer_at(sap, tmp_path, {"tools": {"sap_read_source": {}}}) as agent,
        console_of(agent) as console,
    ):
        await agent.text("sap_read_source", objectName="ZCL_SANDBOX_PRICING")
        operator = await console.operator()
        assert (await verdict(operator, "dev")).startswith("Reachable.")
        sap.on("/oo/classes", failure(403))
        assert "S_DEVELOP" in await verdict(operator, "dev")
        assert audit_lines(agent, decision="deny") == []


async def test_pressing_again_sends_no_refused_password_again(sap, tmp_path):
    abap = {"dev": sap.settings(auth={"username": "DEV_USER", "password": "wrong"})}
    async with developer_at(sap, tmp_path, abap=abap) as agent, console_of(agent) as console:
        operator = await console.operator()
        assert all(["“logon”" in await verdict(operator, "dev") for _ in range(3)])
    assert sum("Authorization" in each.headers for each in sap.requests) == 1


async def test_a_broken_policy_is_named_on_every_page_until_it_is_mended(console):
    operator, ann = await console.operator(), await console.user("ann")
    policy = console.agent.toolbox.workspace.settings.policy_file
    whole = policy.read_text()
    policy.write_text('{\n"mode": "enforce",\n"rules": [{"effect": "denny"}]}')
    for path in "", "/audit", "/changes", "/files", "/systems":
        text = (await operator.open(path)).text
        assert all(each in text for each in ("Every call is refused", "line 3", "denny")), path
    assert not any(each in text for each in ("Enforced", "Open for writing", "No limit"))
    last_step = (await pressed(operator)).texts("//ol/li")[-1]
    assert last_step == "skipped read skipped, since the policy file is broken"
    text = (await ann.open("/systems")).text
    assert ("the policy file is broken" in text, policy.name in text) == (True, False)
    policy.write_text(whole)
    text = (await operator.open("/systems")).text
    assert ("Enforced" in text, "Open for writing" in text, "refused" in text) == (True, True, False)
