"""Edits leave every other byte as it was, and a diff leads from the old text to the new."""

import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from spile.abap.diff import count_changes, unified_diff
from spile.abap.text_edits import find_method, lines_of, methods_of, replace_method, replace_passage
from spile.errors import SpileError

DECOYS = [
    "* ENDMETHOD.",
    '  " METHOD other. ENDMETHOD.',
    "  text = 'a. ENDMETHOD. it''s \"'.",
    "  text = `. METHOD other. `.",
    "  text = |. ENDMETHOD. { f( '|' ) } \\| . ENDMETHOD. { |x. ENDMETHOD.| }|.",
    "  text = |{ a\n    }. ENDMETHOD.|.",
    "  CALL METHOD other.",
    "  method = row-endmethod.",
    "  DATA: a TYPE i, method TYPE i.",
    "  text = 'größe \u2028 \x0c 😀'.  ",
    "",
]
bodies = st.lists(st.sampled_from(DECOYS), max_size=4).map(
    lambda lines: "".join(f"{each}\n" for each in lines)
)
line_ends = st.sampled_from(["\n", "\r\n"])


@st.composite
def classes(draw):
    """The text before one method, the method, the text after it, and the line end."""
    keyword = draw(st.sampled_from([str.upper, str.lower, str.title]))
    blocks = [f'{keyword("method")} m{n}. "why\n{draw(bodies)}  {keyword("endmethod")}.' for n in range(3)]
    before = (
        f"CLASS c IMPLEMENTATION.\n{blocks[0]}{draw(st.sampled_from([' ', chr(10) + '* note' + chr(10)]))}"
    )
    end = draw(line_ends)
    return [*(part.replace("\n", end) for part in (before, blocks[1], f' "m1\n{blocks[2]}\nENDCLASS.')), end]


@given(classes(), bodies)
def test_replacing_a_method_leaves_every_other_byte(parts, body):
    before, old, after, end = parts
    source = before + old + after
    assert [each.name for each in methods_of(source)] == ["M0", "M1", "M2"]
    method, new = find_method(methods_of(source), "m1"), f"METHOD m1.\n{body}ENDMETHOD."
    assert replace_method(source, method, f"  {new}\n") == before + new.replace("\n", end) + after
    head, tail = old[: old.index(end) + len(end)], old[old.rindex(end) + len(end) :]
    assert replace_method(source, method, body) == before + head + body.replace("\n", end) + tail + after


pieces = st.lists(st.sampled_from(["a", "b", " ", "ü", "\n", "\r\n"]), max_size=12).map("".join)


@given(pieces, pieces, pieces, st.text("xy", max_size=3), line_ends)
def test_replacing_a_passage_leaves_every_other_byte(before, middle, after, new, end):
    old = f"{middle}#{middle}"
    source = before + old + after
    assert replace_passage(source, re.sub(r"\r?\n", end, old), new) == before + new + after


@pytest.mark.parametrize(
    ("old", "cause"),
    [("aa", "lines 2 and 2"), ("x", "lines 1 and 3"), ("X", "not in the source"), ("", "empty")],
)
def test_a_passage_must_stand_exactly_once(old, cause):
    with pytest.raises(SpileError, match=cause):
        replace_passage("x\r\naaa\r\nx", old, "")


@pytest.mark.parametrize(
    "text",
    [
        "METHOD other.\nENDMETHOD.",
        "METHOD m.\n  a = 1.",
        "a = 1.\nENDMETHOD.",
        "METHOD m.\nENDMETHOD.\nMETHOD n.\nENDMETHOD.",
        'METHOD m.\nENDMETHOD. " hides what follows on the line',
    ],
)
def test_a_replacement_cannot_reach_beyond_its_method(text):
    source = "METHOD m. ENDMETHOD. METHOD n. ENDMETHOD."
    with pytest.raises(SpileError, match="body alone"):
        replace_method(source, methods_of(source)[0], text)


def test_methods_are_found_by_class_and_interface_and_in_sqlscript():
    methods = methods_of(
        "CLASS a IMPLEMENTATION. METHOD /n/if_x~run. ENDMETHOD. METHOD go. ENDMETHOD. ENDCLASS.\n"
        "CLASS b IMPLEMENTATION. METHOD go BY DATABASE PROCEDURE FOR HDB LANGUAGE SQLSCRIPT.\n"
        "  out = select t.a || t.b from t; -- it's SQL\nENDMETHOD. ENDCLASS."
    )
    assert [find_method(methods, name).full_name for name in ("run", " B=>Go ")] == [
        "A->/N/IF_X~RUN",
        "B->GO",
    ]
    with pytest.raises(SpileError) as raised:
        find_method(methods, "go")
    assert raised.value.valid_options == ["A->GO", "B->GO"]


def patched(old: list[str], diff: str) -> list[str]:
    new, taken = [], 0
    for line in diff.split("\n")[2:-1]:
        if hunk := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            new, taken = new + old[taken:start], start
            continue
        if line[0] != "+":
            assert old[taken] == line[1:]
            taken += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[taken:]


texts = st.lists(st.sampled_from(["a", "b", "", "+c", "--- d", "\x0c"]), max_size=30).map("\n".join)


@given(texts, texts)
def test_a_diff_leads_from_the_old_text_to_the_new(old, new):
    assume(lines_of(old) != lines_of(new))
    diff = unified_diff(old, new, "X")
    assert patched(lines_of(old), diff) == lines_of(new)
    counts = count_changes(diff)
    assert counts["added"] - counts["removed"] == len(lines_of(new)) - len(lines_of(old))


def test_line_ends_alone_make_no_diff():
    assert unified_diff("a\r\nb\r\n", "a\nb", "X") == ""
