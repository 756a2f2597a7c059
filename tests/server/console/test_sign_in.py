import asyncio
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.support.console import Visitor, console_of
from tests.support.gate import PASSPHRASE, gate_of, identity, pending_approval, write_policy
from tests.support.harness import agent_for
from tests.support.http_server import RawMcpClient, bearer, run_spile, running_spile, spile_environment, web

PAGES = ["", "/", "/audit", "/changes", "/systems"]
KEY = "an-api-key-that-the-agent-holds-0123456789"


async def test_nothing_opens_without_a_sign_in(console, change):
    approval = await pending_approval(console.agent, "update_entity", **change(City="Secretville"))
    stranger = console.stranger()
    for path in [*PAGES, f"/approvals/{approval.id}", "/enter", "/enter?token=ü", "/callback?name=LEAD"]:
        page = await stranger.open(path)
        assert page.status == 401, path
        assert "Secretville" not in page.response.text
    refused = await stranger.http.post(f"/console/approvals/{approval.id}/approve")
    assert refused.status_code == 401


async def test_a_link_works_once_even_in_a_race(console):
    link = await console.link()
    assert (await console.stranger().http.head(link)).status_code == 401
    pages = await asyncio.gather(*(console.stranger().open(link) for _ in range(6)))
    assert sorted(page.status for page in pages) == [200, 401, 401, 401, 401, 401]


async def test_links_and_sessions_expire(console):
    link, operator, user = await console.link(), await console.operator(), await console.user("ann")
    with patch("spile.store.web_sessions.time") as clock:
        clock.time.return_value = time.time() + 3700
        assert "has been used or has expired" in (await console.stranger().open(link)).text
        assert [(await each.open()).status for each in (operator, user)] == [200, 401]
        clock.time.return_value += 12 * 3600
        assert (await operator.open()).status == 401


def session_cookie(origin):
    return f"spile-session-{origin.rpartition(':')[2]}"


async def test_a_used_link_says_so_and_names_who_is_still_signed_in(console):
    link, visitor = await console.link("LEAD"), await console.operator("SECOND")
    await console.stranger().open(link)
    page = await visitor.open(link)
    assert page.status == 401
    assert "This link has been used or has expired. You are still signed in as SECOND." in page.text
    assert "SECOND" in (await page.follow("Continue under that name")).texts("//header")[0]
    assert "still signed in as SECOND" in (await visitor.open("/callback", name="LEAD")).text
    assert "LEAD" in (await visitor.open(await console.link("LEAD"))).texts("//header")[0]


async def test_one_browser_stays_signed_in_to_two_consoles(console):
    async with console_of(console.agent) as other:
        visitor = await console.operator("LEAD")
        second = await visitor.open(await other.link("SECOND"))
        assert "SECOND" in second.texts("//header")[0]
        assert "LEAD" in (await visitor.open()).texts("//header")[0]
        await (await visitor.open()).press("Sign out")
        assert (await visitor.open(f"{other.origin}/console")).status == 200


async def test_the_bare_address_leads_to_the_console(console):
    page = await (await console.operator()).open(f"{console.origin}/")
    assert (page.status, page.response.url.path) == (200, "/console")


async def test_the_sign_in_page_remembers_a_search(console):
    (login,) = (await console.stranger().open("/audit", q="a b")).all("//a[contains(., 'Sign in')]/@href")
    assert login == "/console/login?next=/audit%3Fq%3Da%2Bb"


async def test_a_link_is_no_session_cookie(console):
    cookie = f"{session_cookie(console.origin)}={(await console.link()).partition('token=')[2]}"
    assert (await console.stranger().http.get("/console", headers={"cookie": cookie})).status_code == 401


async def test_signing_out_ends_the_session_for_a_copied_cookie_too(console):
    operator, copy = await console.operator(), console.stranger()
    copy.http.cookies.update(dict(operator.http.cookies))
    assert (await copy.open()).status == 200
    assert (await (await operator.open()).press("Sign out")).status == 401
    assert (await copy.open()).status == 401


async def test_editing_the_store_neither_reveals_nor_prolongs_a_session(console, tmp_path):
    user = await console.user("annabelle")
    with closing(sqlite3.connect(tmp_path / "state" / "state.db")) as store, store:
        stored = repr(store.execute("select * from spile_sessions").fetchall())
        store.execute("update spile_sessions set expires = expires + 1000")
    assert "annabelle" not in stored
    assert user.http.cookies[session_cookie(console.origin)] not in stored
    assert (await user.open()).status == 401


async def test_a_form_needs_its_token_and_its_own_origin(console, change):
    approval = await pending_approval(console.agent, "update_entity", **change(City="Bonn"))
    operator, other = await console.operator(), await console.operator()
    action, fields = (await operator.open()).form("Confirm")
    foreign_token = (await other.open()).form("Confirm")[1]["csrf"]
    for token, headers in [
        ("", {}),
        ("ü", {}),
        (foreign_token, {}),
        (fields["csrf"], {"origin": "http://127.0.0.1:1"}),
        (fields["csrf"], {"origin": "null"}),
        (fields["csrf"], {"sec-fetch-site": "same-site"}),
    ]:
        response = await operator.http.post(action, data=fields | {"csrf": token}, headers=headers)
        assert response.status_code == 403
    assert (await operator.http.get(action, params=fields)).status_code == 405
    assert (await operator.http.post(action, data=fields | {"x": "y" * 40_000})).status_code == 413
    assert (await operator.http.get("/console", headers={"host": "other.example"})).status_code == 421
    assert (await gate_of(console.agent).approvals.get(approval.id)).state == "pending"


async def test_every_answer_forbids_scripts_frames_and_caching(console):
    operator = await console.operator()
    for path in [*PAGES, "/nowhere", "/approvals/%00", "/changes/x", "/audit?before=-1"]:
        response = (await operator.open(path)).response
        assert response.status_code < 500
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none';")
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


async def test_behind_https_the_cookie_is_secure_and_bound_to_the_host(tmp_path):
    async with (
        agent_for(tmp_path, public_url="https://spile.example/mcp") as agent,
        console_of(agent) as console,
    ):
        http = console.stranger().http
        cookie = (await http.get(await console.link(), follow_redirects=False)).headers["set-cookie"]
        provider = (await http.get("/console/login", follow_redirects=False)).headers["location"]
    assert cookie.startswith("__Host-spile-session=")
    assert {"Secure", "HttpOnly", "Path=/", "SameSite=lax"} <= set(cookie.split("; "))
    assert provider == "https://spile.example/console/callback"


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/audit", "/console/audit"),
        ("/audit?q=a+b%26c/.", "/console/audit?q=a+b%26c%2F."),
        ("/../../x", "/console"),
        ("@other", "/console"),
        ("/\r\nx", "/console/%0D%0Ax"),
    ],
)
async def test_a_sign_in_leads_back_only_into_the_console(console, wanted, reached):
    http = console.stranger().http
    await http.get("/console/login", params={"next": wanted}, follow_redirects=False)
    response = await http.get("/console/callback?name=ann", follow_redirects=False)
    assert response.headers["location"] == reached


async def test_replicas_share_links_and_sessions(demo, change, database_url, tmp_path):
    shared = {"database_url": database_url, "state_key": "k" * 32, "write_enabled": True}
    shared["public_url"] = "http://spile.example"
    async with (
        agent_for(tmp_path / "one", demo.sales_url, **shared) as one,
        agent_for(tmp_path / "two", demo.sales_url, **shared) as two,
        console_of(one) as first,
        console_of(two) as second,
    ):
        approval = await pending_approval(
            one, "delete_entity", entitySet="Orders", key=demo.rows("Orders")[0]["OrderID"]
        )
        link, visitor = await first.link(), second.stranger()
        action, fields = (await visitor.open(link.replace(first.origin, second.origin))).form("Confirm")
        assert (await first.stranger().open(link)).status == 401
        assert "Confirmed" in (await visitor.http.post(first.origin + action, data=fields)).text
        await two.call("complete_approval", approvalId=approval.id)
        audit_page = await visitor.open("/audit", decision="approved")
        assert len(audit_page.all("//tbody/tr")) == 1
    assert len(demo.rows("Orders")) == 19


async def test_without_a_state_key_a_signed_in_approver_is_asked_for_their_passphrase(
    demo, customer, change, database_url, tmp_path
):
    policy = write_policy(tmp_path, {"identity": identity("LEAD"), "rules": [{"effect": "approve"}]})
    settings = {"database_url": database_url, "policy_file": policy, "write_enabled": True}
    async with agent_for(tmp_path, demo.sales_url, **settings) as agent, console_of(agent) as console:
        approval = await pending_approval(agent, "update_entity", **change(City="Bonn"))
        page = await (await console.user("LEAD")).open()
        assert page.all("//input[@type='password']")
        await page.press("Approve", name="LEAD", passphrase=PASSPHRASE)
        await agent.call("complete_approval", approvalId=approval.id)
    assert customer()["City"] == "Bonn"


@pytest.mark.slow
async def test_the_command_prints_a_link_and_serves_it(tmp_path):
    command = [sys.executable, "-m", "spile", "console"]
    options = {"cwd": tmp_path, "env": spile_environment(tmp_path), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            link = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/console/enter\?token=[\w-]{43}", link)
            visitor = Visitor(link.partition("/console")[0])
            async with visitor.http:
                assert "Nothing waits for you" in (await visitor.open(link)).text
                assert "No systems" in (await visitor.open("/systems")).text
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_command_refuses_other_addresses_and_a_wrong_passphrase(tmp_path):
    policy = write_policy(tmp_path, {"identity": identity("LEAD")})
    wide = run_spile(tmp_path, "console", "--host", "0.0.0.0")
    assert (wide.returncode, "this machine alone" in wide.stderr) == (1, True)
    as_lead = ("console", "--link", "--as", "lead", "--policy", str(policy), "--passphrase-stdin")
    wrong = run_spile(tmp_path, *as_lead, typed="guess\n")
    assert (wrong.returncode, wrong.stdout) == (1, "")
    assert run_spile(tmp_path, *as_lead, typed=PASSPHRASE).stdout.startswith("http://127.0.0.1:3333/console/")


@pytest.mark.slow
async def test_the_api_key_opens_nothing_but_the_operator_confirms_its_calls(demo, tmp_path):
    with running_spile(tmp_path, "--url", demo.sales_url, "--write", env={"SPILE_API_KEY": KEY}) as served:
        visitor = Visitor(served.url)
        async with web(headers=bearer(KEY)) as http, visitor.http:
            agent = RawMcpClient(http, served.url)
            asking = await agent.call(
                "delete_entity", entitySet="Orders", key=demo.rows("Orders")[0]["OrderID"]
            )
            for path in ["", f"/enter?token={KEY}"]:
                cookie = {"cookie": f"{session_cookie(served.url)}={KEY}"}
                assert (await http.get(f"{served.url}/console{path}", headers=cookie)).status_code == 401
            assert "spile console --link" in (await visitor.open(f"{served.url}/")).text
            assert (await visitor.http.post("/", json={})).headers["www-authenticate"]
            link = run_spile(tmp_path, "console", "--link", "--port", served.url.rpartition(":")[2]).stdout
            await (await visitor.open(link.strip())).press("Confirm")
            await agent.call("complete_approval", approvalId=asking["error"]["approvalId"])
            assert len(demo.rows("Orders")) == 19
            await (await (await visitor.open("/changes")).follow("Undo…")).press("Undo this change")
            assert len(demo.rows("Orders")) == 20
