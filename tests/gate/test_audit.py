import asyncio
import shutil
import subprocess
import sys
import time
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spile.errors import SpileError
from spile.gate.audit import chain as chain_module
from spile.gate.audit import file_log as file_module
from spile.gate.audit.argument_masking import mask_arguments
from spile.gate.audit.chain import ChainHead, HashChain
from spile.gate.audit.file_log import FileAuditLog
from spile.gate.audit.log import encode_entry
from spile.gate.audit.query import AuditQuery, AuditSearch
from spile.gate.audit.verify import verify_chain
from spile.util import jsonio
from tests.support.gate import audit_lines, code_of, gate_agent, gate_of
from tests.support.shared_data import ROOT

KEY = b"k" * 32


def log_in(folder, rotate_bytes=10**8, key=KEY) -> FileAuditLog:
    return FileAuditLog(folder / "audit.jsonl", folder, lambda: key, rotate_bytes)


def append(folder, count, text="", **options):
    log = log_in(folder, **options)
    for number in range(count):
        log.add(encode_entry("decision", {"user": f"user{number % 2}", "reason": text}))
    asyncio.run(log.aclose())


def rewrite(folder, change):
    path = folder / "audit.jsonl"
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


def head_of(folder):
    return next(folder.glob("*.head"))


async def test_each_call_has_a_decision_and_a_result(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {"mode": "dry-run", "rules": []}) as agent:
        await agent.call("update", value="paid")
        decision, result = audit_lines(agent)
    assert {"time", "run", "reason", "hash"} <= decision.keys()
    facts = [
        decision[name]
        for name in ("type", "user", "tool", "decision", "effective", "enforced", "rule", "mode")
    ]
    assert facts == [
        "decision",
        "agent",
        "update",
        "deny",
        "allow",
        False,
        "operation_not_allowed",
        "dry-run",
    ]
    assert decision["params"]["resolved"]["changes"] == ["update Orders(1)"]
    assert (result["type"], result["call"], result["success"]) == ("result", decision["call"], True)


async def test_a_write_does_not_happen_unless_its_decision_is_on_disk(tmp_path, fake_system):
    path = tmp_path / "elsewhere.jsonl"
    path.mkdir()
    async with gate_agent(tmp_path, fake_system, audit_file=path) as agent:
        assert "audit log cannot be written" in (await agent.error("create"))["message"]
        await agent.call("read")
        assert fake_system.sent == []
        path.rmdir()
        await agent.call("create")
        assert [line["type"] for line in audit_lines(agent)] == ["gap", "decision", "result"]
        assert not verify_chain(gate_of(agent).audit).problem


async def test_the_policy_can_switch_the_log_off(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system, {"auditLog": {"enabled": False}}) as agent:
        await agent.call("update")
    assert list(tmp_path.rglob("*.jsonl")) == []


async def test_no_error_message_but_a_rules_reaches_the_log(tmp_path, fake_system):
    async with gate_agent(tmp_path, fake_system) as agent:
        fake_system.failure = SpileError("backend_error", "IBAN DE89370400440532013000 is taken.")
        await code_of(agent.call("update", value="DE89370400440532013000"))
        await code_of(agent.call("update", preview="DE89370400440532013000"))
        await code_of(agent.call("iban eq DE89370400440532013000"))
        assert len(audit_lines(agent)) == 6
    assert "DE8937" not in (tmp_path / "state" / "audit.jsonl").read_text()


@pytest.mark.parametrize("understood", [True, False])
@pytest.mark.parametrize(
    "arguments",
    [
        {"filter": "iban eq 'hunter2'"},
        {"filter": "password eq hunter2"},
        {"filter": {"field": "iban", "op": "eq", "value": "hunter2"}},
        {"key": "hunter2", "etag": "hunter2", "search": "hunter2", "query": "hunter2"},
        {"data": {"password": "hunter2", "bank": [{"iban": "hunter2"}]}},
        {"data": '{"password": "hunter2"}'},
        {"changes": [{"op": "create", "data": {"password": "hunter2"}}]},
        {"expand": "bank($filter=iban eq 'hunter2')"},
        {"attachment": {"content": "hunter2"}, "source": "hunter2"},
        {"name": "hunter2", "password": "hunter2", "pin": 2222, "approvalId": "hunter2"},
        {"iban eq 'hunter2'": True},
    ],
)
def test_values_are_withheld(arguments, understood):
    kept = jsonio.to_text(mask_arguments("create_Customers", arguments, understood=understood))
    assert "hunter2" not in kept
    assert "2222" not in kept


def test_names_are_kept():
    arguments = {"entitySet": "Orders", "select": "ID, customer/name", "top": 5, "preview": True}
    assert mask_arguments("query_entity", arguments, understood=True) == arguments
    assert mask_arguments("x", {"object_name": "/NS/CL_A", "data": {"a": 1}}, understood=False) == {
        "object_name": "/NS/CL_A",
        "data": {"a": "[withheld]"},
    }


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda lines: [lines[0], lines[1].replace(b"user1", b"user0"), *lines[2:]], "line 2 was edited"),
        (lambda lines: [*lines[:2], *lines[3:]], "line 3: entry 4 stands where 3 should"),
        (lambda lines: lines[1:], "line 1: entry 2 stands where 1 should"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "removed or reordered"),
        (lambda lines: [*lines, lines[-1]], "line 6"),
        (lambda lines: [*lines, b"{}\n"], "line 6 was edited"),
        (lambda lines: lines[:-1], "The end is cut off"),
        (lambda lines: [*lines[:-1], lines[-1][:40]], "The end is cut off"),
        (lambda lines: [], "The end is cut off"),
    ],
)
def test_tampering_is_found_and_later_lines_do_not_heal_it(tmp_path, change, problem):
    append(tmp_path, 5)
    rewrite(tmp_path, change)
    assert problem in verify_chain(log_in(tmp_path)).problem
    append(tmp_path, 2)
    assert verify_chain(log_in(tmp_path)).problem


def test_a_cut_cannot_be_hidden_by_removing_the_head_or_by_another_key(tmp_path):
    append(tmp_path, 5)
    assert "line 1 was edited" in verify_chain(log_in(tmp_path, key=b"x" * 32)).problem
    rewrite(tmp_path, lambda lines: lines[:3])
    head_of(tmp_path).unlink()
    assert "head is missing" in verify_chain(log_in(tmp_path)).problem
    append(tmp_path, 1)
    assert "starts anew" in verify_chain(log_in(tmp_path)).problem


@pytest.mark.parametrize("earlier", [0, 3])
def test_a_crash_at_any_byte_of_a_line_is_told_from_tampering(tmp_path, earlier):
    start = tmp_path / "start"
    append(start, earlier or 1)
    path = start / "audit.jsonl"
    whole = path.read_bytes() if earlier else b""
    head = head_of(start).read_bytes() if earlier else HashChain(KEY).write_head(ChainHead())
    if earlier:
        append(start, 1)
    last = path.read_bytes()[len(whole) :]
    for written in 0, 1, 50, len(last) - 1, len(last):
        folder = shutil.copytree(start, tmp_path / str(written))
        (folder / "audit.jsonl").write_bytes(whole + last[:written])
        head_of(folder).write_bytes(head)
        found = verify_chain(log_in(folder))
        assert (found.problem, found.torn) == ("", 0 < written < len(last))
        append(folder, 1)
        found = verify_chain(log_in(folder))
        assert (found.problem, found.torn, found.lines) == ("", False, earlier + 1 + bool(written))


def test_a_head_that_a_power_cut_left_behind_catches_up_but_one_of_another_chain_does_not(tmp_path):
    append(tmp_path, 2)
    append(other := tmp_path / "other", 2)
    behind = head_of(tmp_path).read_bytes()
    append(tmp_path, 5)
    foreign, blank = head_of(other).read_bytes(), HashChain(KEY).write_head(ChainHead())
    for name, head in {"behind": behind, "foreign": foreign, "blank": blank}.items():
        (folder := tmp_path / name).mkdir()
        shutil.copy(tmp_path / "audit.jsonl", folder)
        (folder / head_of(tmp_path).name).write_bytes(head)
        assert (not verify_chain(log_in(folder)).problem) == (name == "behind")
        append(folder, 1)
        assert (not verify_chain(log_in(folder)).problem) == (name == "behind")


def restart_the_machine(monkeypatch):
    started = time.time() + 60
    monkeypatch.setattr(chain_module, "boot_time", lambda: started)


@pytest.mark.parametrize("rest", [b"", b'{"format":1,"se', b"\0" * 300])
@pytest.mark.parametrize("rotate_bytes", [10**8, 400])
async def test_a_power_cut_may_lose_only_lines_that_were_not_flushed(
    tmp_path, monkeypatch, rest, rotate_bytes
):
    live = log_in(tmp_path / "live", rotate_bytes)
    for _ in range(3):
        await live.commit(encode_entry("decision", {}))
    for _ in range(2):
        live.add(encode_entry("result", {}))
    folder, too_much = (shutil.copytree(tmp_path / "live", tmp_path / name) for name in ("cut", "too much"))
    await live.aclose()
    rewrite(folder, lambda lines: [*lines[:-2], rest])
    assert "cut off" in verify_chain(log_in(folder)).problem

    restart_the_machine(monkeypatch)
    rewrite(too_much, lambda lines: lines[:-3])
    for rotated in too_much.glob("audit.jsonl.*"):
        rotated.unlink()
    assert "cut off" in verify_chain(log_in(too_much)).problem
    found = verify_chain(log_in(folder))
    assert (found.problem, found.lines, found.lost) == ("", 3, 2)
    await asyncio.to_thread(append, folder, 1)
    found = verify_chain(log_in(folder))
    assert (found.problem, found.lines, found.lost) == ("", 5, 0)
    (repair,) = AuditSearch(log_in(folder), AuditQuery(type="repair")).newest(9)
    assert "lost 2 lines" in repair.reason


@pytest.mark.parametrize("closed", [True, False])
async def test_a_restart_excuses_no_cut_once_the_log_is_flushed(tmp_path, monkeypatch, closed):
    monkeypatch.setattr(file_module, "_FLUSH_SECONDS", 0)
    log = log_in(tmp_path)
    log.add(encode_entry("decision", {}))
    await (log.aclose() if closed else log.persist())
    async with asyncio.timeout(60):
        while not HashChain(KEY).read_head(head_of(tmp_path).read_bytes()).flushed:
            await asyncio.sleep(0.01)
    restart_the_machine(monkeypatch)
    rewrite(tmp_path, lambda lines: [])
    assert "cut off" in verify_chain(log_in(tmp_path)).problem
    await log.aclose()


@pytest.mark.slow
def test_the_chain_runs_across_rotation_and_processes(tmp_path):
    script = "import sys, pathlib; from tests.gate.test_audit import append;"
    script += "append(pathlib.Path(sys.argv[1]), 1500, rotate_bytes=100_000)"
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=ROOT) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    found = verify_chain(log_in(tmp_path))
    assert (found.problem, found.lines) == ("", 4500)
    assert [line.seq for line in AuditSearch(log_in(tmp_path), AuditQuery()).newest(9999)] == list(
        range(4500, 0, -1)
    )

    oldest = min(tmp_path.glob("audit.jsonl.*"))
    oldest.unlink()
    archived = int(oldest.suffix[1:])
    assert verify_chain(log_in(tmp_path)).problem
    assert verify_chain(log_in(tmp_path), from_seq=archived).problem
    assert not verify_chain(log_in(tmp_path), from_seq=archived + 1).problem


def test_lines_added_while_verifying_raise_no_alarm(tmp_path):
    append(tmp_path, 3)
    with log_in(tmp_path).snapshot() as snapshot:
        append(tmp_path, 20, rotate_bytes=1000)
        assert [len(list(lines)) for _, lines in snapshot.files] == [3]


def test_a_search_filters_and_says_what_it_could_not_read(tmp_path):
    append(tmp_path, 6, "long " * 30_000)
    rewrite(tmp_path, lambda lines: [b"\xff not an entry\n", *lines])

    def found(**query):
        return [line.seq for line in AuditSearch(log_in(tmp_path), AuditQuery(**query)).newest(9)]

    now = datetime.now(UTC)
    assert found(user="USER1", before_seq=6) == [4, 2]
    assert found(since=now) == found(until=now - timedelta(hours=1)) == found(type="result") == []
    search = AuditSearch(log_in(tmp_path), AuditQuery(until=now))
    assert (len(list(search.lines())), search.unreadable) == (6, 1)


def test_reading_a_log_takes_a_small_part_of_its_size(tmp_path):
    append(tmp_path, 5_000, "x" * 2_000)
    tracemalloc.start()
    assert verify_chain(log_in(tmp_path)).lines == 5_000
    assert AuditSearch(log_in(tmp_path), AuditQuery(user="nobody")).newest(50) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


@given(st.text(), st.data())
def test_a_line_is_json_and_no_changed_byte_goes_unnoticed(text, data):
    chain = HashChain(KEY)
    line, head = chain.next_line(encode_entry("decision", {"reason": text}), ChainHead(7))
    assert (jsonio.decode(line)["reason"], line.count(b"\n")) == (text, 1)
    assert chain.read_link(line) == (8, ChainHead().hash, head.hash)
    changed = bytearray(line)
    changed[data.draw(st.integers(0, len(line) - 1))] ^= data.draw(st.integers(1, 255))
    assert chain.read_link(bytes(changed)) is None


async def test_a_held_entry_is_written_with_the_next_in_its_order(tmp_path):
    log = log_in(tmp_path)
    for number in range(3):
        log.hold(encode_entry("decision", {"call": number}))
        log.add(encode_entry("result", {"call": number}))
    written = [jsonio.decode(line) for line in (tmp_path / "audit.jsonl").read_bytes().splitlines()]
    assert [(each["type"], each["call"]) for each in written] == [
        (kind, number) for number in range(3) for kind in ("decision", "result")
    ]
    await log.aclose()
    assert not verify_chain(log).problem


@pytest.mark.parametrize("ending", ["close", "wait"])
async def test_a_held_entry_is_written_although_none_follows(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(file_module, "_FLUSH_SECONDS", 0.001 if ending == "wait" else 60)
    log = log_in(tmp_path)
    log.hold(encode_entry("decision", {}))
    if ending == "close":
        await log.aclose()
    async with asyncio.timeout(30):
        while not (tmp_path / "audit.jsonl").exists():
            await asyncio.sleep(0.005)
    assert len((tmp_path / "audit.jsonl").read_bytes().splitlines()) == 1
    await log.aclose()
