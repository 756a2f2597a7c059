"""The rendering of a result set for its client: folded into dense JSON and fitted to the size limit."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any

from spile.core.plan import Answer, Plan, SetTouch, ToolClient, with_notes
from spile.core.result_set import UNTYPED, Column, ResultSet, Row
from spile.tools.answers.row_limit import (
    count_related_rows,
    has_related_rows,
    limit_action_results,
    within_allowance,
)
from spile.tools.answers.size_limit import count_that_fit, cut_to_fit, page_from
from spile.util import jsonio

Json = dict[str, Any]
Header = str | dict[str, list["Header"]]  # a column's name, with the headers of its nested rows if it has any

_MIN_VALUES_TO_FOLD = 30  # smaller tables read more plainly as they are, and would gain little
_BYTES_FOR_NOTES = 250
_BLANK = (None, "")


async def run_and_render(
    plan: Plan, run: Callable[[], Awaitable[Answer]], client: ToolClient, limit: int
) -> Answer:
    """Call a plan's `run`, and put its result set in the form that the client takes.

    The gate calls this in place of the plan's own `run`, so the audit log, the row limit and the read
    versions all count the rows that the client really gets.
    """
    answer, allowance = await run(), plan.row_allowance
    if (result := answer.result) is None:
        if allowance and any(
            isinstance(each, SetTouch) and each.operation == "action" for each in plan.touches
        ):
            await limit_action_results(answer, allowance)
        return answer
    as_result_set = client.takes_result_sets and result.shape != "value"

    def present(result: ResultSet) -> tuple[Json, int, list[int]]:
        if as_result_set:
            return _facts(result, len(result.rows)), len(result.rows), _row_costs(result, result.rows)
        value, shown = render(result, limit)
        return value, shown, _row_costs(result, _rows_shown(result, value, shown))

    (value, shown, costs), charged = present(result), 0
    if allowance and costs:
        allowed, charged = await within_allowance(result, costs, allowance)
        if allowed is not result:
            value, shown, costs = present(result := allowed)
    if answer.on_shown:
        await answer.on_shown(shown)
    return Answer(
        value,
        sum(costs),
        charged,
        result=result if as_result_set else None,
        columns=result.columns,
        entity_set=result.entity_set,
    )


def _rows_shown(result: ResultSet, value: Json, shown: int) -> Sequence[Any]:
    """The rows in a rendered answer. A single one may have lost related rows to the size limit."""
    if result.shape == "value":
        return value["result"] if isinstance(value["result"], list) else [value["result"]]
    if shown == 1 and has_related_rows(result.columns) and (unfolded := result_from_json(value)):
        return unfolded.rows
    return result.rows[:shown]


def _row_costs(result: ResultSet, rows: Sequence[Any]) -> list[int]:
    """For each row, how many rows leave with it."""
    if not has_related_rows(result.columns):
        return [1] * len(rows)
    return [1 + count_related_rows(result.columns, row) for row in rows]


def render(result: ResultSet, limit: int) -> tuple[Json, int]:
    """The result as JSON of at most `limit` bytes, and how many of its rows that shows."""
    if result.shape == "page":
        return _render_page(result, limit)
    if result.shape == "row":
        return _render_row(result, limit), 1
    rendered = _render_function_result(result, limit)
    return rendered, len(rendered["result"]) if result.shape == "list" else 1


def _facts(result: ResultSet, shown: int, cuts: Sequence[str] = ()) -> Json:
    """What an answer says besides its first `shown` rows."""
    facts: Json = {} if result.count is None else {"count": result.count}
    if result.more and shown:
        facts["nextSkip"] = result.skip + shown
    if result.etag:
        facts["etag"] = result.etag
    if result.notes or cuts:
        facts["notes"] = [*result.notes, *cuts]
    return facts


def _render_page(result: ResultSet, limit: int) -> tuple[Json, int]:
    whole = _page(result, result.rows)
    size = jsonio.size(whole)
    if size <= limit or not result.rows:
        return whole, len(result.rows)
    room = limit - (size - jsonio.size(whole["rows"])) - _BYTES_FOR_NOTES
    shown = count_that_fit(whole["rows"], room)
    if shown < len(result.rows):
        note = f"Only {shown} rows fit the size limit; go on with skip={result.skip + shown}."
        result = replace(result, more=True, notes=[*result.notes, note])
    # The folding of the longer page holds for its first rows too.
    page = whole | {"rows": whole["rows"][:shown]} | _facts(result, shown)
    if jsonio.size(page) <= limit:
        return page, shown
    return cut_to_fit(result.rows[0], lambda row, cuts: _page(result, [row], cuts), limit), 1


def _render_row(result: ResultSet, limit: int) -> Json:
    result = without_blank_fields(result)
    return cut_to_fit(
        result.rows[0], lambda row, cuts: {"row": row} | _facts(result, 1, cuts), limit, start=result.skip
    )


def _render_function_result(result: ResultSet, limit: int) -> Json:
    value: Any = result.rows if result.shape == "list" else result.rows[0]["result"]
    answer = with_notes({}, result.notes)
    if isinstance(value, list):
        answer = page_from(answer, "result", value, result.skip, limit)
    else:
        answer = {"result": value} | answer

    def with_cuts(shown: Row, cuts: list[str]) -> Json:
        return with_notes(answer | shown, cuts)

    is_text = isinstance(value, str)
    advice = "the same call with skip={end} reads on" if is_text else "narrow the call to get the rest"
    return cut_to_fit({"result": answer["result"]}, with_cuts, limit, advice, result.skip if is_text else 0)


def without_blank_fields(result: ResultSet) -> ResultSet:
    """A foldable single row without its blank fields, at any depth, and with a note if it had any."""

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: filled(inner) for name, inner in value.items() if inner not in _BLANK}
        return [filled(item) for item in value] if isinstance(value, list) else value

    if not result.foldable or (rows := filled(result.rows)) == result.rows:
        return result
    return replace(result, rows=rows, notes=[*result.notes, "Blank fields are left out."])


def _page(result: ResultSet, rows: list[Row], cuts: Sequence[str] = ()) -> Json:
    body = _fold(result.columns, rows) if result.foldable else {"rows": rows}
    return body | _facts(result, len(rows), cuts)


def _fold(declared: Sequence[Column], rows: list[Row]) -> Json:
    """Rows in the dense form: names once, cells in lists, and blank and constant columns set aside."""
    columns = declared
    if wider := [row for row in rows if len(row) > len(declared)]:  # of an open type
        known = {column.name for column in declared}
        others = dict.fromkeys(name for row in wider for name in row if name not in known)
        columns = [*declared, *map(Column, others)]
    blank, same = _constant_columns(columns, rows)
    if blank or same:
        columns = [each for each in columns if each.name not in blank and each.name not in same]
    names = [each.name for each in columns]
    headers = [each.name if each.columns is None else _header(each) for each in columns]
    if headers == names:
        cells = _plain_cells(names, rows)
    else:
        cells = [list(map(_cell, headers, map(row.get, names))) for row in rows]
    folded: Json = {"columns": headers, "rows": cells}
    if same:
        folded["sameInTheseRows"] = same
    if blank:
        folded["blankInTheseRows"] = blank
    return folded


def _plain_cells(names: list[str], rows: list[Row]) -> list[list[Any]]:
    if len(names) > 1:  # with one name, `itemgetter` gives no tuple
        with suppress(KeyError):  # rows of an open type can lack a column
            return list(map(list, map(itemgetter(*names), rows)))
    return [[*map(row.get, names)] for row in rows]


def _constant_columns(columns: Sequence[Column], rows: list[Row]) -> tuple[list[str], Row]:
    """The columns that are blank in all rows, and those with one value. Never the first, a key or a total."""
    blank: list[str] = []
    same: Row = {}
    if len(columns) * len(rows) < _MIN_VALUES_TO_FOLD:
        return blank, same
    for column in columns[1:]:
        name = column.name
        first = rows[0].get(name)
        if column.role or isinstance(first, (dict, list)):
            continue
        if first in _BLANK:
            if all(row.get(name) in _BLANK for row in rows):
                blank.append(name)
        # Most columns differ at once, which spares them the loop.
        elif len(rows) > 2 and rows[1].get(name) == first and all(row.get(name) == first for row in rows):
            same[name] = first
    return blank, same


def _header(column: Column) -> Header:
    if column.columns is None or column.is_open:  # open rows differ in their fields, so those stay named
        return column.name
    # A list of rows holds only lists. One row must hold a plain value, or it would look the same.
    if not column.is_list and not any(map(_is_plain, column.columns)):
        return column.name
    return {column.name: [_header(inner) for inner in column.columns]}


def _is_plain(column: Column) -> bool:
    return column.columns is None and not column.is_list and column.type != UNTYPED


def _cell(header: Header, value: Any) -> Any:
    if isinstance(header, str) or value is None:
        return value
    if isinstance(value, list):
        return [_cell(header, item) for item in value]
    (headers,) = header.values()
    return [_cell(inner, each) for inner, each in zip(headers, value.values(), strict=True)]


def result_from_json(value: Json | str, known: Sequence[Column] = ()) -> ResultSet | None:
    """The rows in an answer that is only JSON, such as an extension's or a search's; None if it has none.

    `known` are the columns of the read that an extension passed on. They restore what JSON does not
    show: types, units, and the places of the folded columns.
    """
    if isinstance(value, str):
        return None
    rows = [value["row"]] if "row" in value else value.get("rows", value.get("matches", value.get("result")))
    if not isinstance(rows, list):
        return None
    names: list[str] = []
    if "columns" in value and all(isinstance(cells, list) for cells in rows):
        names = [_unfold(header, None)[0] for header in value["columns"]]
        folded = value.get("sameInTheseRows", {}) | dict.fromkeys(value.get("blankInTheseRows", ()))
        rows = [dict(map(_unfold, value["columns"], cells)) | folded for cells in rows]
        if [each.name for each in known if each.name not in folded] == names:
            names = [each.name for each in known]
    if not all(isinstance(row, dict) for row in rows):
        return None
    by_name = {column.name: column for column in known}
    found = dict.fromkeys([*names, *(name for row in rows for name in row)])
    columns = [by_name.get(name) or Column(name) for name in found]
    return ResultSet(columns, rows, shape="row" if "row" in value else "page")


def _unfold(header: Header, cell: Any) -> tuple[str, Any]:
    """A cell of the dense form as a name and a plain value."""
    if isinstance(header, str):
        return header, cell
    ((name, inner),) = header.items()
    if not cell:
        return name, cell
    is_one_row = len(cell) == len(inner) and not all(isinstance(value, list) for value in cell)
    rows = [each and dict(map(_unfold, inner, each)) for each in ([cell] if is_one_row else cell)]
    return name, rows[0] if is_one_row else rows
