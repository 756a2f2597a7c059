"""The items of a mass change: a table's rows as values by field, and the rows that make one parent."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spile.errors import SpileError, invalid_argument
from spile.odata.bulk.columns import GROUP, OUTCOME, RESERVED_HEADINGS, ColumnMatcher, TargetField
from spile.odata.model import Model, Property
from spile.odata.paths import Scope
from spile.odata.write.comparison import canonical_text, comparable_key
from spile.odata.write.field_checks import ValidationErrors
from spile.odata.write.rows import child_scope, identifying_keys

CLEAR = "(clear)"  # a cell that empties its field; an empty cell changes nothing
HOW_TO_CLEAR = f"An empty cell changes nothing; write {CLEAR} to empty a field."

Values = dict[TargetField, Any]
# Gives each cell of a column as the field's canonical value, as None if it is empty, or as its error.
ColumnConverter = Callable[[list[Any], Model, Property, bool], list[Any]]


@dataclass(slots=True)
class SourceTable:
    """The cells that a mass change is made from: those of a file, or the result of a statement."""

    columns: Sequence[str]
    row_numbers: Sequence[int]
    rows: Sequence[Sequence[Any]]
    convert: ColumnConverter
    is_file: bool = False
    exported: "SourceTable | None" = None  # the same file before anyone edited it
    copied_fields: Mapping[str, str] = field(default_factory=dict)  # of an export: columns that show a field
    written: Sequence[Mapping[str, Any]] = ()  # of an export: the cells that earlier jobs wrote from it
    read_rows: Sequence[Mapping[str, Any]] = ()  # of the set to change, as the statement read them


@dataclass(slots=True)
class TableRow:
    """One row of the table."""

    number: int
    values: Values = field(default_factory=dict)  # of the cells that are filled and valid
    problems: list[str] = field(default_factory=list)
    invalid: dict[TargetField, str] = field(default_factory=dict)  # with the problem of each such cell
    outcome: str = ""  # of an earlier job, if the table is its outcome file
    group: str = ""


def read_rows(
    table: SourceTable, matcher: ColumnMatcher, model: Model
) -> tuple[list[TargetField], list[TableRow]]:
    """The fields that the table's columns name, and its rows. Raises for all bad headings at once."""
    rows, errors = [TableRow(number) for number in table.row_numbers], ValidationErrors()
    headings: dict[TargetField, str] = {}
    for index, heading in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        if (mark := heading.casefold()) in RESERVED_HEADINGS:
            _read_reserved_column(mark, cells, rows)
        elif not matcher.candidates(heading) and table.exported and heading in table.exported.columns:
            _check_unedited(table.exported, heading, cells, rows)
        else:
            with errors.collect(""):
                target = matcher.match(heading)
                if headings.setdefault(target, heading) != heading and not target.is_key:
                    message = f"The columns {headings[target]!r} and {heading!r} both name {target.name}."
                    raise invalid_argument(heading, message)
                _read_column(table, cells, model, target, matcher.properties[target], rows)
    errors.raise_if_any()
    return list(headings), rows


def _read_reserved_column(heading: str, cells: list[Any], rows: list[TableRow]) -> None:
    for row, cell in zip(rows, cells, strict=True):
        text = "" if cell is None else str(cell).strip()
        if heading == OUTCOME:
            row.outcome = text.casefold()
        elif heading == GROUP:
            row.group = text


def _check_unedited(exported: SourceTable, heading: str, cells: list[Any], rows: list[TableRow]) -> None:
    """Report the edited cells of an exported column that is no field of the set, and so cannot be written."""
    index = exported.columns.index(heading)
    known = {form(row[index]) for row in exported.rows for form in (_number, _comparable_text)}
    for row, cell in zip(rows, cells, strict=True):
        if cell is not None and (_number(cell) or _comparable_text(cell)) not in known:
            row.problems.append(f"{heading} was edited, but is no field of this set.")


def _number(cell: Any) -> str:
    try:
        return f"{float(cell):.14e}"
    except (TypeError, ValueError):
        return ""


def _comparable_text(cell: Any) -> str:
    """A text that stays the same when a spreadsheet program saves the cell again."""
    return "".join(sorted(each for each in str(cell).casefold() if each.isalnum() and each != "0"))


def _read_column(
    table: SourceTable,
    cells: list[Any],
    model: Model,
    target: TargetField,
    prop: Property,
    rows: list[TableRow],
) -> None:
    clears = [isinstance(cell, str) and cell.strip().casefold() == CLEAR for cell in cells]
    cells = [None if is_clear else cell for cell, is_clear in zip(cells, clears, strict=True)]
    converted = table.convert(cells, model, prop, target.is_key)
    for row, value, is_clear in zip(rows, converted, clears, strict=True):
        if is_clear:
            value = invalid_argument("", "A key cannot be cleared.") if target.is_key else CLEAR
        if isinstance(value, SpileError):
            problem = value.message if prop.name in value.message else f"{target.name}: {value.message}"
            row.problems.append(problem)
            row.invalid[target] = problem
        elif value is not None and row.values.setdefault(target, value) != value:
            row.problems.append(f"{target.name} is given twice, with different values.")


def same_value(model: Model, prop: Property, one: Any, other: Any) -> bool:
    if CLEAR in (one, other):
        return all(each in (None, "", [], CLEAR) for each in (one, other))
    return bool(comparable_key(model, prop, one) == comparable_key(model, prop, other))


def value_at(values: Mapping[str, Any], path: Sequence[str]) -> Any:
    found: Any = values
    for name in path:
        found = found.get(name) if isinstance(found, Mapping) else None
    return found


def as_data(values: Values, properties: Mapping[TargetField, Property], model: Model) -> dict[str, Any]:
    """The values of one row as the `data` of a write tool."""
    data: dict[str, Any] = {}
    for target, value in values.items():
        level, prop = data, properties[target]
        for name in target.path[:-1]:
            level = level.setdefault(name, {})
        level[target.path[-1]] = _empty_value(model, prop) if value == CLEAR else value
    return data


def _empty_value(model: Model, prop: Property) -> Any:
    if prop.collection:
        return []
    has_no_null = not prop.nullable or (model.version == 2 and model.dialect.pads_numeric_strings)
    return "" if prop.type == "Edm.String" and has_no_null else None


def group_rows(
    scope: Scope, rows: Iterable[TableRow], navigations: tuple[str, ...] = ()
) -> list[list[TableRow]]:
    """The rows of a flat sheet in groups, each of which makes one row at this level.

    Rows belong together by `(group)`, by their key, or else by equal cells. A row with no cell of this level
    goes with the one above it.
    """
    groups: defaultdict[str, list[TableRow]] = defaultdict(list)
    keys, name = identifying_keys(scope.type), ""
    for row in rows:
        own = {each.name: value for each, value in row.values.items() if each.navigations == navigations}
        key = {each.name: own[each.name] for each in row.values if each.name in own and each.path[0] in keys}
        if row.group and not navigations:
            name = f"group {row.group}"
        elif own or not name or any(each.navigations == navigations for each in row.invalid):
            name = canonical_text(key or own)
        groups[name].append(row)
    return list(groups.values())


def nested_data(
    scope: Scope,
    rows: list[TableRow],
    properties: Mapping[TargetField, Property],
    navigations: tuple[str, ...] = (),
) -> dict[str, Any]:
    """The `data` of the row that a group makes, with its children. Cells that disagree become problems."""
    own: Values = {}
    children: defaultdict[str, list[TableRow]] = defaultdict(list)
    depth = len(navigations)
    for row in rows:
        for target, value in row.values.items():
            first = own.setdefault(target, value) if target.navigations == navigations else value
            if not same_value(scope.model, properties[target], first, value):
                row.problems.append(f"{target.name} differs from row {rows[0].number}, which it belongs to.")
        for name in {each.navigations[depth] for each in row.values if _is_below(each, navigations)}:
            children[name].append(row)
    data = as_data(own, properties, scope.model)
    for name in sorted(children):
        below, child = (*navigations, name), child_scope(scope, name)
        if not scope.type.navigations[name].collection:
            data[name] = nested_data(child, children[name], properties, below)
            continue
        # Lines that are alike are two lines, unless they have a key or children that tell otherwise.
        used = {each for row in children[name] for each in row.values}
        merges = any(_is_below(each, below) or (each.navigations == below and each.is_key) for each in used)
        groups = group_rows(child, children[name], below) if merges else [[row] for row in children[name]]
        data[name] = [nested_data(child, group, properties, below) for group in groups]
    return data


def _is_below(target: TargetField, navigations: tuple[str, ...]) -> bool:
    return (
        len(target.navigations) > len(navigations) and target.navigations[: len(navigations)] == navigations
    )
