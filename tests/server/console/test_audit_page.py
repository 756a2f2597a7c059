from datetime import UTC, date, datetime, timedelta

import pytest

from spile.core.caller import Caller
from spile.gate.audit.log import encode_entry
from spile.util import jsonio
from tests.support.console import acting_as, signed_in
from tests.support.gate import gate_of, pending_approval

CALLS = "//tbody/tr/td[@class='wide']"


@pytest.fixture(autouse=True)
def uncached_stats(monkeypatch):
    monkeypatch.setattr("spile.server.console.audit.stats._WAIT_SECONDS", 60)
    monkeypatch.setattr("spile.server.console.audit.stats._CACHE_FACTOR", 0)


def log_call(console, *, ago=timedelta(), **fields):
    line = {"time": datetime.now(UTC) - ago, "run": "0" * 12, "type": "decision", "user": "ann", "tool": "t"}
    outcome = {"decision": "allow", "effective": "allow", "rule": "allowed"}
    gate_of(console.agent).audit.add(jsonio.encode(line | outcome | fields))


def matches(page):
    return int(page.texts("//h2[@id='matches']")[0].split()[0].replace(",", ""))


def totals(page):
    return page.texts("//ul[@class='totals']/li")


async def test_each_call_is_one_row_with_its_result_and_is_counted(console, change):
    agent = console.agent
    await agent.call("query_entity", entitySet="Orders", top=3)
    await agent.error("query_entity", entitySet="Products")
    await agent.error("get_entity", entitySet="Orders", key="404")
    await agent.error("query_entity", entitySet="Nothing")
    await pending_approval(agent, "update_entity", **change(City="Bonn"))
    page = await (await console.operator()).open("/audit")
    assert page.texts("//tbody/tr/td[2]") == ["Held for a person", "Error", "Allowed", "Refused", "Allowed"]
    results = page.texts("//tbody/tr/td[5]")
    assert results[2].startswith("not_found")
    assert results[4].startswith("3 rows")
    assert "operation_not_allowed" in page.texts(CALLS)[3]
    assert totals(page) == ["2 Allowed", "1 Error", "1 Held for a person", "1 Refused"]
    assert "Chain intact 10 lines" in page.text


async def test_filters_take_whole_words_in_any_case_and_whole_days(console):
    log_call(console, ago=timedelta(days=3), tool="early")
    log_call(console, user="Jürgen", tool="umlaut")
    log_call(console, user='an"n', tool="quoted")
    log_call(console, user="anna", tool="refused", decision="deny", effective="deny", rule="rate_limited")
    log_call(console, user="bob", tool="decoy", params={"requested": {"user": "ann", "type": "result"}})
    operator, day = await console.operator(), str(date.today() - timedelta(days=2))
    for query, tools in [
        ({"user": " ANN "}, ["early"]),
        ({"user": "JÜRGEN"}, ["umlaut"]),
        ({"user": 'an"n'}, ["quoted"]),
        ({"tool": "Decoy"}, ["decoy"]),
        ({"decision": "deny", "rule": "rate_limited"}, ["refused"]),
        ({"decision": "deny", "user": "bob"}, []),
        ({"to": day}, ["early"]),
        ({"from": day}, ["decoy", "refused", "quoted", "umlaut"]),
    ]:
        assert (await operator.open("/audit", **query)).texts(f"{CALLS}/a") == tools, query
    for bad in "31.02.2025", "9999-12-31":
        page = await operator.open("/audit", to=bad)
        assert (page.status, "is not a date" in page.text) == (400, True)


async def test_paging_keeps_the_filter_and_is_not_moved_by_new_lines(console):
    for number in range(240):
        log_call(console, user=("ann", "bob")[number % 2], tool=f"t{number}")
    page, tools = await (await console.operator()).open("/audit", user="ann"), []
    while True:
        tools += page.texts(f"{CALLS}/a")
        if not page.all("//a[@rel='next']"):
            break
        log_call(console, tool="late")
        page = await page.follow("Older")
    assert tools == [f"t{number}" for number in range(238, -1, -2)]


async def test_the_chart_covers_its_period_and_counts_each_line_once(console):
    for hours in 24 * 40, 24 * 20, 24 * 3, 5:
        log_call(console, ago=timedelta(hours=hours))
    operator = await console.operator()
    for period, calls, bars in [("day", 1, 24), ("week", 2, 7), ("month", 3, 30)]:
        page = await operator.open("/audit", period=period)
        assert (totals(page)[0], len(page.all("//svg/g"))) == (f"{calls} Allowed", bars)
    log_call(console)
    titles = (await operator.open("/audit")).texts("//svg/g/title")
    assert [index for index, title in enumerate(titles) if "1 allowed" in title] in (
        [18, 23],
        [17, 23],
        [17, 22],
    )


async def test_a_user_sees_their_own_calls_and_an_approver_those_of_all(console, customer, change):
    done = await acting_as(console.agent, signed_in("ann")).call("update_entity", **change(Name="Renamed"))
    await acting_as(console.agent, Caller("ann", subject="issuer another")).call("list_entity_sets")
    own = await (await console.user("ann")).open("/audit")
    url = console.agent.toolbox.workspace.settings.services["sales"].url
    assert own.texts(CALLS) == [
        f"update_entity update Customers('{customer()['CustomerID']}') in sales, on {url} Fields: Name"
    ]
    assert totals(own)[0] == "1 Allowed"
    other = await (await console.user("bob")).open("/audit", user="ann")
    assert (other.texts(CALLS), totals(other)[0]) == ([], "0 Allowed")
    for privileged in await console.user("LEAD"), await console.operator():
        assert (await privileged.open("/audit")).texts(CALLS) == [
            "list_entity_sets",
            f"update_entity update Customers('{customer()['CustomerID']}') in sales Fields: Name"
            f" Change {done['changeId']}",
        ]


async def test_a_broken_chain_and_unreadable_lines_are_shown(console, tmp_path):
    for tool in "abc":
        log_call(console, tool=tool)
    operator, log = await console.operator(), tmp_path / "state" / "audit.jsonl"
    assert "Chain intact" in (await operator.open("/audit")).text
    first, second, third = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(
        first + second.replace(b"ann", b"bob") + b"\xff junk\n" + third.replace(b"ann", b"\xff") + b"x"
    )
    page = await operator.open("/audit")
    assert "The chain is broken after 1 good lines. audit.jsonl, line 2 was edited" in page.text
    assert "Unreadable lines were left out: 3" in page.text
    assert page.texts(f"{CALLS}/a") == ["b", "a"]


async def test_after_archiving_the_rest_is_checked_and_what_is_absent_is_named(console, tmp_path):
    for tool in "abcde":
        log_call(console, tool=tool)
    operator, log = await console.operator(), tmp_path / "state" / "audit.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[2:]))
    text = (await operator.open("/audit")).text
    assert "Intact from entry 3 3 lines" in text and "Entries up to 2 are not here" in text
    assert "Chain intact" not in text and "broken" not in text
    log.write_bytes(lines[2] + lines[4])
    assert "The chain is broken after 1 good lines" in (await operator.open("/audit")).text


async def test_a_log_that_cannot_be_read_whole_is_not_called_intact(console, tmp_path):
    for _ in range(60):
        log_call(console)
    (tmp_path / "state" / "audit.jsonl.000000000001").mkdir()
    page = await (await console.operator()).open("/audit")
    assert "The chain could not be checked. The audit log cannot be read" in page.text
    assert len(page.all(CALLS)) == 50


async def test_each_figure_and_bar_leads_to_as_many_rows_as_it_says(console):
    refused = {"decision": "deny", "effective": "deny", "rule": "rate_limited"}
    for hours in 24 * 40, 24 * 20, 24 * 3, 30, 5, 5, 0:
        log_call(console, ago=timedelta(hours=hours), **refused)
        log_call(console, ago=timedelta(hours=hours), user="bob")
    log_call(console, user="bob", **refused)
    log_call(console, decision="deny", rule="operation_not_allowed")
    attempt = {"user": "ann", "decision": "deny", "rule": "auth_failed"}
    gate_of(console.agent).audit.add(encode_entry("approval", attempt))
    operator = await console.operator()
    for query, figures in [
        ({}, [3, 0, 0, 1, 4]),
        ({"period": "month", "user": "ann", "from": "2001-01-01", "to": "2001-01-02"}, [0, 0, 0, 1, 6]),
        ({"period": "week", "rule": "rate_limited", "decision": "allow"}, [0, 0, 0, 6]),
    ]:
        page = await operator.open("/audit", **query)
        assert [int(each.split()[0]) for each in totals(page)] == figures
        for link, figure in zip(page.all("//ul[@class='totals']//a"), figures, strict=True):
            listed = await operator.open(f"{console.origin}/console/audit{link.get('href')}")
            label = link.find("span").text
            assert (matches(listed), listed.texts("//tbody/tr/td[2]")) == (figure, [label] * figure)
    for bar in (await operator.open("/audit")).all("//svg/g[a]"):
        said = [int(part.split()[0]) for part in bar.findtext("title").split(", ")[1:]]
        links = (f"{console.origin}/console/audit{each}" for each in bar.xpath("a/@href"))
        assert [matches(await operator.open(each)) for each in links] == said


async def test_an_id_is_a_link_only_if_its_page_opens(console, change):
    ann = acting_as(console.agent, signed_in("ann"))
    done = await ann.call("update_entity", **change(Name="Renamed"))
    confirming = await pending_approval(ann, "update_entity", **change(City="Bonn"))
    approving = await pending_approval(ann, "update_entity", **change(CreditLimit=5))
    log_call(console, rule="approved", approvalId="a" * 16, changeId="b" * 16, subject="issuer ann")
    for visitor, linked in [
        (await console.user("ann"), {confirming.id, approving.id}),
        (await console.user("LEAD"), {approving.id}),
        (await console.operator(), set()),
    ]:
        page = await visitor.open("/audit")
        assert set(page.texts("//tbody//a[contains(@href, '/approvals/')]")) == linked
        assert confirming.id in page.text and done["changeId"] in page.response.text
        for address in page.all("//tbody//a[starts-with(@href, '/')]/@href"):
            assert (await visitor.open(console.origin + address)).status == 200


@pytest.mark.parametrize(
    ("damage", "entry", "tools"),
    [
        (lambda line: line.replace(b'"t20"', b'"t2x"'), 21, ["t2x"]),
        (lambda line: b"", 22, ["t21"]),
        (lambda line: b"junk\n", 21, []),
    ],
)
async def test_a_broken_chain_links_to_its_row(console, tmp_path, damage, entry, tools):
    for number in range(100):
        log_call(console, tool=f"t{number}")
    log = tmp_path / "state" / "audit.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([*lines[:20], damage(lines[20]), *lines[21:]]))
    page = await (await (await console.operator()).open("/audit", q="t99")).follow(f"Go to entry {entry}")
    assert page.texts("//tr[@id='entry'][@class='broken']/td[4]/a") == tools
    assert ("The chain breaks here" if tools else "Entry 21 is absent, unreadable") in page.text
    assert "t19" in page.texts(f"{CALLS}/a")[:2]
