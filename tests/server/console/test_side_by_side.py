from spile.abap.diff import unified_diff
from spile.server.console.side_by_side import side_by_side


def rows_of(diff):
    def text(side):
        return side and "".join(side[1:])

    return [row.label or (text(row.old), text(row.new)) for row in side_by_side(diff) if row.kind != "same"]


def test_a_changed_line_stands_beside_its_old_version_whatever_is_added_or_removed_around_it():
    old = "METHOD net.\n  CLEAR log.\n  rate = amount * 5 / 100.\n  result = amount - rate.\nENDMETHOD.\n"
    new = (
        'METHOD net.\n  rate = amount * 7 / 100.\n  " Never below zero\n  CHECK ok.\n'
        "  RESULT = amount + rate.\nENDMETHOD.\n"
    )
    assert rows_of(unified_diff(old, new, "Z")) == [
        ("  CLEAR log.", None),
        ("  rate = amount * 5 / 100.", "  rate = amount * 7 / 100."),
        (None, '  " Never below zero'),
        (None, "  CHECK ok."),
        ("  result = amount - rate.", "  RESULT = amount + rate."),
    ]


def test_a_line_that_takes_the_place_of_an_unlike_one_stands_beside_it():
    assert rows_of(unified_diff("A.\nCLEAR x.\n", "A.\nRETURN.\n", "Z")) == [("CLEAR x.", "RETURN.")]


def test_each_source_of_a_diff_is_named_and_its_header_is_no_line_of_code():
    diff = unified_diff("", "CLASS z.\n", "Z") + unified_diff("", "CLASS test.\n", "Z testclasses")
    assert rows_of(diff) == ["Z", (None, "CLASS z."), "Z testclasses", (None, "CLASS test.")]
