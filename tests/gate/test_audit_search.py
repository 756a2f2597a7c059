import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spile.cli.audit_csv import write_csv
from spile.gate.audit.file_log import FileAuditLog
from spile.gate.audit.lines import decode_detailed_line
from spile.gate.audit.logged_call import LoggedCall
from spile.gate.audit.query import AuditQuery, AuditSearch
from spile.gate.audit.search_words import parse_search
from spile.util import jsonio
from spile.util.formulas import escape_formula
from tests.support.gate import gate_agent, gate_of

RELEASED = Path(__file__).parents[1] / "upgrade/8964004/state"


def line_with(*changes, **fields):
    resolved = {"service": "sales", "changes": changes}
    line = {"seq": 1, "time": "2025-01-01T00:00:00Z", "type": "decision", "params": {"resolved": resolved}}
    return decode_detailed_line(jsonio.encode(line | fields))


@pytest.mark.parametrize(
    ("words", "with_reads", "entries"),
    [
        ("0000001001", False, [7]),
        ("1001", True, [7, 1]),
        ("pump-10", False, [11, 9]),
        ("pump-1", False, []),
        ("orderitems 11 30", False, [23]),
        ("c27cbc327c682669", False, [11, 9]),
        ("devk900010", False, [17]),
        ("zcl_other", False, [5]),
    ],
)
def test_the_lines_of_the_first_release_are_searched(words, with_reads, entries):
    log = FileAuditLog(RELEASED / "audit.jsonl", RELEASED, bytes, 1)
    calls = AuditSearch(log, AuditQuery(search=words, with_reads=with_reads)).calls()
    assert [each.line.seq for each in calls] == entries


async def test_a_search_pairs_each_call_with_its_result_in_either_store(tmp_path, fake_system, store):
    async with gate_agent(tmp_path, fake_system, **store) as agent:
        for key in "7", "Jürgen\\1", "70":
            await agent.call("update", key=key)
        for words, entries in ("007", [1, 2]), ("JÜRGEN", [3, 4]), ("jürgen\\1", [3, 4]):
            search = AuditSearch(gate_of(agent).audit, AuditQuery(search=words))
            assert [(call.entries, call.ending) for call in search.calls()] == [(entries, "done")]
            assert [json.loads(line)["seq"] for line in search.lines()] == entries


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"rule": "preview"}, "nothing written"),
        ({"rule": "operation_not_allowed", "systems": {"sales": "url"}}, "nothing written"),  # in dry-run
        ({"rule": "operation_not_allowed", "systems": {"sales": "url"}, "changeId": "1"}, "done"),
        ({"rule": "allowed"}, "done"),  # an extension's tool
    ],
)
def test_only_a_call_that_surely_wrote_nothing_says_so(fields, ending):
    result = b'{"seq":2,"time":"2025-01-01T00:00:00Z","type":"result","success":true}'
    assert LoggedCall(line_with("update Orders(1)", effective="allow", **fields), result).ending == ending


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("CustomerID=1008", [0]),
        ("Customers(CustomerID='0000001008')", [0]),
        ("customerid eq '1008'", [0]),
        ("OrderID = 10", [1]),
        ("Items(OrderID='20',ItemID='10')", [2]),
        ("100*", [0]),
        ("*08", [0]),
        ("PUMP-1*", [3]),
        ("delete 10", [1]),
        ("YQ==", [4]),
        ("a=b", [5]),
    ],
)
def test_a_key_is_found_with_its_field_a_wildcard_or_its_operation(words, found):
    changes = [
        "update Customers('0000001008')",
        "delete Items(OrderID='0010',ItemID='0020')",
        "create Items(OrderID='0020',ItemID='0010')",
        *(f"update Products('{key}')" for key in ("PUMP-10", "YQ==", "a=b")),
    ]
    call = LoggedCall(line_with(*changes))
    call.matches(parse_search(words), with_reads=False)
    assert list(map(str, call.found)) == [changes[index] for index in found]


@given(
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], max_codepoint=255), min_size=1, max_size=12)
)
@example("a')/items('b")
def test_any_key_is_found_by_itself_unless_its_set_is_closed(key):
    line, words = (
        line_with(f"update Orders({key!r})/items({key!r})"),
        parse_search(f"Orders({key!r})".replace("\\\\", "\\")),
    )
    assert LoggedCall(line).matches(words, with_reads=False)
    for closed in "Orders", "Orders/items":
        call = LoggedCall(line, key_check=lambda _, entity_set, closed=closed: entity_set != closed)
        assert list(map(str, call.targets)) == ["update Orders (key withheld)"]


def test_a_service_is_found_by_its_name_and_its_version_is_no_key():
    resolved = {"service": "erp/ZSALES_SRV_0001", "changes": ["update Orders(2)"]}
    call = LoggedCall(line_with(params={"resolved": resolved}))
    assert call.matches(parse_search("zsales 2"), with_reads=False)
    assert not call.matches(parse_search("orders 1"), with_reads=False)


def test_a_reason_loses_the_key_of_a_closed_set():
    params = {"resolved": {"touches": [{"service": "sales", "entitySet": "Orders"}]}}
    line = line_with(params=params, reason="Orders('7') has parts in a hidden set.")
    assert LoggedCall(line, key_check=lambda *_: False).reason == "Orders has parts in a hidden set."


@given(
    st.lists(
        st.text() | st.sampled_from(["-1", "-a", "null", "=1", "a:b"]) | st.none() | st.integers(), min_size=1
    )
)
def test_each_value_becomes_one_cell_that_is_no_formula(values):
    output = io.BytesIO()
    write_csv([jsonio.encode({"user": each, "params": {"a": each}}) for each in values], output)
    rows = list(csv.DictReader(io.StringIO(output.getvalue().decode(), newline="")))
    assert [(row["user"], json.loads(row["params"])["a"]) for row in rows] == [
        ("" if each is None else escape_formula(str(each)), each) for each in values
    ]
