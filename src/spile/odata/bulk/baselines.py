"""The rows as an export or a statement saw them. They tell a user's edit from a later change in SAP."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.bulk.columns import ColumnMatcher, TargetField
from spile.odata.bulk.items import SourceTable, TableRow, Values, read_rows, same_value, value_at
from spile.odata.edm.numbers import DOUBLE_DIGITS
from spile.odata.model import Property
from spile.odata.paths import Scope
from spile.odata.write.rows import BackendRow, is_audit_field, row_identity

# The engine keeps these as they came; a time or a double may lose its last digits.
_EXACT_FAMILIES = ("string", "integer", "decimal", "boolean", "date", "guid")
_TO_THE_SECOND = len("2024-12-31T23:59:59")
_WITH_FRACTION = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\.(\d+)(Z?)")


@dataclass(slots=True)
class Comparison:
    """One source row beside the row as it is now."""

    edited: Values = field(default_factory=dict)  # the cells to write
    outdated: int = 0  # cells that nobody edited, and whose field has changed since the export
    changed: list[str] = field(default_factory=list)  # fields that have changed since the source saw them
    since: str = ""
    unseen: list[str] = field(default_factory=list)  # edited fields of which the source knew no value


class Baselines:
    """The rows of the set as an export wrote them, or as a statement read them."""

    def __init__(self, table: SourceTable, scope: Scope, matcher: ColumnMatcher) -> None:
        self._scope, self._properties, self._is_file = scope, matcher.properties, table.is_file
        self._read = {row_identity(scope, each): each for each in table.read_rows}
        self._exported: dict[tuple[Any, ...], TableRow] = {}
        self._copied: set[TargetField] = set()
        if (exported := table.exported) is not None:
            # A computed column is an edit, even if nobody has touched it.
            self._copied = {
                target
                for heading, name in table.copied_fields.items()
                for target in matcher.candidates(heading)
                if target.name == name
            }
            exported.exported = exported  # so that its further columns are no error
            with suppress(SpileError):
                for row in read_rows(exported, matcher, scope.model)[1]:
                    key = {each.name: value for each, value in row.values.items() if each.is_key}
                    self._exported[row_identity(scope, key)] = row
        targets = {each.name: each for each in self._copied}
        for cells in table.written:  # the file's next edit starts from these
            key = {name: value for name, value in cells.items() if name in scope.type.keys}
            if known := self._exported.get(row_identity(scope, key)):
                known.values |= {targets[name]: value for name, value in cells.items() if name in targets}

    def drop_unedited_problems(self, row: TableRow, current: BackendRow) -> None:
        """Drop the problems of unedited cells. A service may hold a value such as `#N/A`."""
        if exported := self._exported.get(row_identity(self._scope, current.key)):
            for target, problem in row.invalid.items() & exported.invalid.items():
                if target in self._copied:
                    del row.invalid[target]
                    row.problems.remove(problem)

    def compare(self, cells: Values, row: BackendRow, unreadable: set[TargetField]) -> Comparison:
        """A cell that the caller may not read is always written, or the counts would give its value away."""
        identity, found = row_identity(self._scope, row.key), Comparison()
        exported, read = self._exported.get(identity), self._read.get(identity, {})
        outdated: set[str] = set()
        for target, cell in cells.items():
            present = value_at(row.values, target.path)
            if target not in unreadable and self._is_same(target, cell, present):
                continue
            if exported and target in self._copied:
                if self._is_same(target, cell, old := exported.values.get(target)):
                    found.outdated += not is_audit_field(self._scope, target.name)
                    outdated.add(target.name)
                    continue
                if not (self._is_same(target, old, present) or (old is None and present in ("", []))):
                    found.changed.append(target.name)
                    found.since = "the export"
            elif is_audit_field(self._scope, target.name) and not self._properties[target].updatable:
                if str(cell)[:_TO_THE_SECOND] != str(present)[:_TO_THE_SECOND] and target not in unreadable:
                    found.changed.append(target.name)
                    found.since = "the table was made"
                continue
            elif target.path[0] not in read:
                found.unseen.append(target.path[0])
            found.edited[target] = cell
        for target in self._copied - cells.keys():  # the file may have lost the column of a unit
            old = exported.values.get(target) if exported else None
            if (
                old
                and target not in unreadable
                and not self._is_same(target, old, value_at(row.values, target.path))
            ):
                outdated.add(target.name)
        if units := outdated & {self._properties[each].unit for each in found.edited}:
            found.changed += sorted(units)  # the amount was typed for another currency or unit
            found.since = "the export"
        if changed := self._changed_since_read(read, row):
            found.changed, found.since = changed, "the statement read it"
        return found

    def was_seen(self, row: BackendRow) -> bool:
        identity = row_identity(self._scope, row.key)
        return identity in self._read or (identity in self._exported and bool(self._copied))

    def _is_same(self, target: TargetField, cell: Any, present: Any) -> bool:
        if self._is_file and cell is not None and cell in _as_saved(present, self._properties[target]):
            return True
        return same_value(self._scope.model, self._properties[target], cell, present)

    def _changed_since_read(self, read: Mapping[str, Any], row: BackendRow) -> list[str]:
        model, changed = self._scope.model, []
        for name, value in read.items():
            prop = self._scope.type.properties[name]
            if prop.collection or edm.family(model, prop) not in _EXACT_FAMILIES:
                continue
            present = row.values.get(name)
            with suppress(SpileError):
                if (value or present) and not same_value(
                    model, prop, edm.coerce(model, prop, value), present
                ):
                    changed.append(name)
        return changed


def _as_saved(value: Any, prop: Property) -> list[Any]:
    """What a spreadsheet program can make of a value that nobody edits."""
    if isinstance(value, float):
        return [float(f"{value:.{DOUBLE_DIGITS}g}")]
    if prop.type.startswith("Edm.DateTime") and (found := _WITH_FRACTION.fullmatch(str(value))):
        whole = datetime.fromisoformat(found[1])
        rounded = whole + timedelta(seconds=found[2] >= "5" and whole.year < datetime.max.year)
        return [f"{each.isoformat()}{found[3]}" for each in (whole, rounded)]
    if isinstance(value, str):
        return [value.lstrip("0") if value.isdigit() else re.sub("\r\n?", "\n", value)]
    return []
