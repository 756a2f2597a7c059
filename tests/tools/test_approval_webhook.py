import json
import logging
import random
import re
import string
import unicodedata

import pytest
from msgspec.structs import replace

from spile.core.caller import Caller
from spile.demo.http import SimulatedResponse
from spile.tools.notices.messages import Notice, notice_of, webhook_payload
from tests.support.chat_webhooks import SECRET, SLACK_PATH, running_webhooks
from tests.support.demo import running_demo
from tests.support.gate import AnsweringClient, FakeSystem, gate_agent, pending_approval
from tests.support.http_server import RawMcpClient, run_spile, running_spile, web

APPROVE = {"rules": [{"operations": "update", "effect": "approve"}, {"effect": "confirm"}]}
CHANGE = {"key": "the-secret-key", "value": "the-secret-value"}


@pytest.fixture
def webhooks():
    with running_webhooks() as running:
        yield running


@pytest.fixture
def open_agent(tmp_path):
    """Notices are all sent, or given up, once the agent is closed."""
    return lambda url, **settings: gate_agent(
        tmp_path, FakeSystem(), APPROVE, approval_webhook=url, **settings
    )


@pytest.mark.parametrize("product", ["slack", "teams"])
async def test_a_waiting_call_is_posted_with_a_link_and_without_its_data(webhooks, open_agent, product):
    async with open_agent(getattr(webhooks, product), public_url="https://spile.example/mcp") as agent:
        approval = await pending_approval(agent, "update", **CHANGE)
    (message,) = webhooks.posted
    link, card = (
        f"https://spile.example/console/approvals/{approval.id}",
        message["attachments"][0]["content"],
    )
    text = (
        f"Spile: a call by agent waits for an approver. It is approval {approval.id}, update on Orders"
        f" in sales, and expires at {approval.proposal.expires:%Y-%m-%d %H:%M} UTC."
    )
    assert (message["text"], card["body"][0]["text"], card["actions"][0]["url"]) == (
        f"{text}\n{link}",
        text,
        link,
    )
    assert "secret" not in json.dumps(message)


def test_slack_itself_gets_only_what_it_documents():
    payload = webhook_payload(
        Notice("Waits.", "https://spile.example/console"), f"https://HOOKS.slack.com{SLACK_PATH}"
    )
    assert payload == {"text": "Waits.\nhttps://spile.example/console"}


@pytest.mark.parametrize(
    ("port", "ending"),
    [
        (
            4000,
            ', or "spile console --port 4000" to use the link.\nhttp://127.0.0.1:4000/console/approvals/ID',
        ),
        (0, ' or "spile console".'),
    ],
)
async def test_beside_a_stdio_server_the_notice_names_the_commands(webhooks, open_agent, port, ending):
    async with open_agent(webhooks.teams, port=port) as agent:
        approval = await pending_approval(agent, "update", **CHANGE)
    assert (
        webhooks.posted[0]["text"].replace(approval.id, "ID").endswith(f'"spile approvals show ID"{ending}')
    )


async def test_only_a_call_that_is_left_waiting_is_posted_and_only_once(webhooks, open_agent):
    for _ in range(2):  # as by two processes
        async with open_agent(webhooks.slack) as agent:
            for _ in range(3):
                await pending_approval(agent, "update", **CHANGE)
            await agent.call("update", key="2", value="x", preview=True)
            await pending_approval(agent, "delete", key="3")
            agent.client = AnsweringClient(True)
            await agent.call("delete", key="4")
    waits = sorted(re.search(r"waits for ([\w ]+)", each["text"])[1] for each in webhooks.posted)
    assert waits == ["an approver", "their confirmation"]


async def test_a_burst_is_ten_notices_and_a_count_of_the_rest(webhooks, open_agent):
    async with open_agent(webhooks.slack, public_url="https://spile.example") as agent:
        for number in range(25):
            await pending_approval(agent, "update", key=str(number), value="x")
    texts = [each["text"] for each in webhooks.posted]
    assert len(texts) == 11
    assert "Spile: 15 more calls have asked for a decision.\nhttps://spile.example/console" in texts


async def test_names_stay_text(webhooks, open_agent):
    names = [
        "<!channel> <@U1> @here #general",
        "[pay](https://evil.example) www.evil.example",
        "<at>Ann</at> &lt;",
    ]
    names += ["*a* _b_ ~c~ `d` :smile: {{DATE(x)}}", "ann@example.com", "Zoë O'Neil-A_B"]
    draw = random.Random(20)
    names += ["".join(draw.choices(string.punctuation + "ab ", k=30)) for _ in range(200)]
    async with open_agent(webhooks.slack) as agent:
        agent.caller = Caller("a\n# b\u202e" + "x" * 50_000)
        proposal, settings = (
            (await pending_approval(agent, "update")).proposal,
            agent.toolbox.workspace.settings,
        )
    assert re.search(r"by a\S+ b\S+x… waits", webhooks.posted[0]["text"])[0].isprintable()
    for name in names:
        touches = [replace(proposal.touches[0], entity_set=name)]
        text = notice_of(
            replace(proposal, user=name, touches=touches), settings, "https://spile.example"
        ).text
        for shown in re.search(r"by (.*) waits .* update on (.*) in sales", text).groups():
            assert not re.search(r"[<>&@#*~`\[\]{}:.\\]|\b_|_\b", shown)
            assert unicodedata.normalize("NFKC", shown) == name


@pytest.mark.parametrize(
    ("failure", "logged"),
    [
        (SimulatedResponse(404, [], b"no_service"), "status 404 (no_service)."),
        (SimulatedResponse(500, [], f"Cannot POST {SLACK_PATH}".encode()), "status 500."),
        (SimulatedResponse(302, [("Location", SLACK_PATH)]), "status 302."),
        (SimulatedResponse(200, [], b"x" * 200_000), "larger than the limit"),
    ],
)
async def test_a_refusal_is_logged_without_the_url(webhooks, open_agent, caplog, failure, logged):
    caplog.set_level(logging.DEBUG, "spile")
    webhooks.failures = [failure] * 3
    async with open_agent(webhooks.slack) as agent:
        await pending_approval(agent, "update", **CHANGE)
    assert (logged in caplog.text, SECRET in caplog.text, webhooks.posted) == (True, False, [])


async def test_a_busy_webhook_is_tried_again(webhooks, open_agent):
    webhooks.failures = [SimulatedResponse(429, [("Retry-After", "0")], b"rate_limited")]
    async with open_agent(webhooks.slack) as agent:
        await pending_approval(agent, "update", **CHANGE)
    assert len(webhooks.posted) == 1


async def test_a_webhook_that_is_down_fails_no_call(open_agent, caplog):
    with running_webhooks() as stopped:
        pass
    async with open_agent(stopped.teams) as agent:
        await pending_approval(agent, "update", **CHANGE)
    assert ("cannot be reached" in caplog.text, SECRET in caplog.text) == (True, False)


async def test_a_webhook_that_never_answers_holds_up_no_call(webhooks, open_agent, caplog, monkeypatch):
    monkeypatch.setattr("spile.tools.notices.webhook._CLOSING_SECONDS", 0)
    webhooks.may_answer.clear()
    async with open_agent(webhooks.slack) as agent:
        await pending_approval(agent, "update", **CHANGE)
        assert "approval_webhook" not in caplog.text
    assert "had not answered" in caplog.text


@pytest.mark.slow
async def test_the_commands_post_and_keep_the_url_to_themselves(webhooks, tmp_path):
    env = {"SPILE_APPROVAL_WEBHOOK": webhooks.teams, "SPILE_LOG_LEVEL": "debug"}
    with running_demo(orders=2) as demo:
        flags = ("--url", demo.sales_url, "--write")
        first, second = ({"entitySet": "Orders", "key": row["OrderID"]} for row in demo.rows("Orders"))
        called = run_spile(tmp_path, "call", "delete_entity", json.dumps(first), *flags, env=env)
        assert json.loads(called.stdout)["error"]["approvalId"] in webhooks.posted[0]["text"]
        checked = run_spile(tmp_path, "check", *flags, env=env)
        with running_spile(tmp_path, *flags, env=env) as served:
            async with web() as http:
                error = (await RawMcpClient(http, served.url).call("delete_entity", **second))["error"]
    assert webhooks.posted[1]["text"].endswith(f"\n{served.url}/console/approvals/{error['approvalId']}")
    assert "approval notices go to 127.0.0.1" in checked.stdout
    output = called.stderr + checked.stdout + checked.stderr + served.log
    assert (SECRET in output, SECRET[::-1] in output) == (False, False)
