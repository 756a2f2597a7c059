"""The check of every row of a table against the model and the service, which gives the list to approve.

Each row is planned as a single write would be, and nothing is sent. A row that needs no write, or that has
changed in SAP meanwhile, is listed as such. A row with a fault makes the whole table fail.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from spile.core.plan import SetTouch
from spile.core.result_set import Column
from spile.errors import SpileError, invalid_argument
from spile.odata.bulk.attempt import ROWS_AT_ONCE, RowAttempt, concerns_all_rows, stored_change
from spile.odata.bulk.baselines import Baselines, Comparison
from spile.odata.bulk.batching import RequestBatcher
from spile.odata.bulk.columns import GROUP, OUTCOME, ColumnMatcher, TargetField
from spile.odata.bulk.items import (
    HOW_TO_CLEAR,
    SourceTable,
    TableRow,
    Values,
    as_data,
    group_rows,
    nested_data,
    read_rows,
)
from spile.odata.bulk.records import ChangeList, ListedRow
from spile.odata.bulk.summary import ListSummary
from spile.odata.model import ACTIVE, Operation
from spile.odata.paths import Scope
from spile.odata.read.scan import Progress
from spile.odata.urls import Key, key_fields, parse_key
from spile.odata.write.changes import ChangeRequest
from spile.odata.write.comparison import canonical_text
from spile.odata.write.context import WriteContext
from spile.odata.write.planner import count_changed_rows
from spile.odata.write.read_versions import RowVersion
from spile.odata.write.row_locks import lock_names
from spile.odata.write.rows import BackendRow, foreign_keys, identifying_keys, is_audit_field, row_id_of
from spile.odata.write.validation import RequestValidator, check_set_allows
from spile.store.records import fingerprint
from spile.util.concurrency import gather_settled

MAX_ROWS = 50_000
_DONE_BEFORE = ("changed", "incomplete")  # in an outcome file, these mark a row that an earlier job wrote


class BadRowsError(Exception):
    """The problems of all bad rows, by row number."""

    def __init__(self, problems: dict[int, str]) -> None:
        self.problems = problems


@dataclass(slots=True)
class _Item:
    """The rows of the table that make one change: one row, or several for a create with children."""

    rows: list[TableRow]
    listed: ListedRow  # its entry in the list to approve
    attempt: RowAttempt | None = None  # once it is planned
    current: BackendRow | None = None  # the row as the service has it, if the table names one
    comparison: Comparison = field(default_factory=Comparison)


class TableChecker:
    """The checker of one table. Creating it converts the cells, and `check` reads the service."""

    def __init__(
        self,
        context: WriteContext,
        listed: ChangeList,
        scope: Scope | None,
        operation: Operation | None,
        matcher: ColumnMatcher,
        table: SourceTable,
    ) -> None:
        """`listed` says what is to be done, and gets its rows here."""
        self._context, self._listed, self._scope, self._matcher = context, listed, scope, matcher
        self._operation = operation
        self._targets, self._rows = read_rows(table, matcher, context.model)
        self._has_children = any(each.navigations for each in self._targets)
        names_rows = listed.op != "create" and (not operation or operation.bound_to_row)
        self._keyed_scope = scope if names_rows else None  # the set whose rows the table names by key
        self._check_columns()
        self._baselines = self._keyed_scope and Baselines(table, self._keyed_scope, matcher)
        self._unreadable = {each for each in self._targets if not context.may_read(self._touch("read", each))}
        self._first_by_row: dict[Any, _Item] = {}  # by row ID, the first item that names the row
        self._outdated_cells = 0
        self.notes: list[str] = []
        self.values_digest = _digest(self._rows)

    def _touch(self, operation: Any, *targets: TargetField) -> SetTouch:
        fields = tuple(each.name for each in targets if not each.navigations)
        return SetTouch(self._listed.service, self._listed.entity_set, operation, fields)

    def _check_columns(self) -> None:
        """Raise if the set does not allow the operation, or the table's columns do not fit it."""
        listed, scope, targets = self._listed, self._scope, self._targets
        if scope and listed.op != "action":
            check_set_allows(scope, listed.op)
        if listed.op != "create" and (children := [each for each in targets if each.navigations]):
            message = f"Only a create takes children. To change {children[0].name}, name its own entitySet."
            raise invalid_argument(children[0].name, message)
        if self._keyed_scope:
            given, needed = {each.name for each in targets}, identifying_keys(self._keyed_scope.type)
            if missing := [
                each.name for each in key_fields(self._keyed_scope) if each.name in set(needed) - given
            ]:
                raise invalid_argument(
                    missing[0], f"The table lacks the key column {', '.join(missing)}.", missing
                )
        if listed.op == "update" and all(each.is_key for each in targets):
            raise invalid_argument(
                "file", "The table has no column besides the key, so names nothing to change."
            )

    def likely_touches(self) -> list[SetTouch]:
        """Touches of which the policy must allow at least one, or no row could be written."""
        listed = self._listed
        if operation := self._operation:
            name = listed.entity_set if operation.bound_to else ""
            fields = tuple(each.name for each in self._targets if each.name in self._matcher.parameters)
            return [SetTouch(listed.service, name, "action", fields, operation.name)]
        if listed.op == "delete":
            return [self._touch("delete")]
        return [
            self._touch(listed.op, each) for each in self._targets if listed.op == "create" or not each.is_key
        ]

    async def check(self, batcher: RequestBatcher, summary: ListSummary, progress: Progress) -> None:
        """Fill the list and its summary. Raises `BadRowsError` once every row has been looked at."""
        if self._scope and self._has_children:
            groups = group_rows(self._scope, self._rows)
        else:
            groups = [[row] for row in self._rows]
        for start in range(0, len(groups), ROWS_AT_ONCE):
            await progress(start, len(groups))
            items = [
                _Item(rows, ListedRow([each.number for each in rows]))
                for rows in groups[start : start + ROWS_AT_ONCE]
            ]
            await gather_settled([partial(self._check_item, item, batcher) for item in items])
            await self._check_read_versions(items)
            for item in items:
                self._add(item, summary)
                await asyncio.sleep(0)  # lets other calls run
        if problems := {
            row.number: " ".join(dict.fromkeys(row.problems)) for row in self._rows if row.problems
        }:
            raise BadRowsError(problems)
        columns = [Column(each.name, self._column_type(each)) for each in self._targets]
        self._listed.columns = [*columns, Column(GROUP, "Edm.String")] if self._has_children else columns
        self._add_notes()

    def _column_type(self, target: TargetField) -> str:
        prop = self._matcher.properties[target]
        return "Edm.Date" if prop.date_only else "" if prop.collection else prop.type

    async def _check_item(self, item: _Item, batcher: RequestBatcher) -> None:
        """Plan an item's write. What stands in its way becomes its outcome, or a problem of its row."""
        first = item.rows[0]
        if all(row.outcome in _DONE_BEFORE for row in item.rows):
            item.listed.outcome, item.listed.message = "unchanged", "It was written before."
            return
        if first.outcome == "unknown" and self._listed.op in ("create", "action"):
            first.problems.append(
                f"It may have been written. Check that, then remove the row or its {OUTCOME}."
            )
        attempt = RowAttempt(self._context, batcher)
        try:
            if request := await self._request(item, attempt):
                change = RequestValidator(self._context.model, [request]).changes[0]
                item.listed.change = stored_change(change)
                if not any(row.invalid for row in item.rows):
                    await attempt.plan(change)
                    item.attempt = attempt
        except SpileError as error:
            if concerns_all_rows(error):
                raise
            if error.code == "conflict" and item.current:  # such as a draft that someone is editing
                item.listed.outcome, item.listed.message = "conflict", error.message
            elif not (first.invalid and self._listed.op != "update"):  # a field may only seem to be missing
                first.problems.append(error.message.partition("nothing was sent. ")[2] or error.message)

    async def _request(self, item: _Item, attempt: RowAttempt) -> ChangeRequest | None:
        """The item as a single write's request; None if there is nothing to send."""
        listed, scope, row = self._listed, self._scope, item.rows[0]
        if listed.op == "create":
            assert scope is not None
            return self._create_request(scope, item.rows)
        cells = {target: value for target, value in row.values.items() if not target.is_key}
        parameters = {
            target: value for target, value in cells.items() if target.name in self._matcher.parameters
        }
        key = None
        if self._keyed_scope and self._baselines:
            if any(each.is_key for each in row.invalid):
                return None
            current = await self._find(self._keyed_scope, row, attempt)
            fields = {target: value for target, value in cells.items() if target not in parameters}
            self._compare(item, current, fields, self._baselines)
            key = current.key
        if listed.op != "update":
            op = None if listed.op == "action" else listed.op
            return ChangeRequest(op, scope, key, self._as_data(parameters), listed.action)
        if not item.comparison.edited:
            item.listed.outcome = "unchanged"
            return None
        return ChangeRequest("update", scope, key, self._as_data(item.comparison.edited))

    def _as_data(self, cells: Values) -> dict[str, Any]:
        return as_data(cells, self._matcher.properties, self._context.model)

    def _compare(self, item: _Item, current: BackendRow, cells: Values, baselines: Baselines) -> None:
        """Give an item its row at the service, and find out which of its cells the user has edited."""
        item.current, item.listed.label = current, self._context.label(current.scope, current.key)
        baselines.drop_unedited_problems(item.rows[0], current)
        properties = self._matcher.properties
        fields = {target: value for target, value in cells.items() if not properties[target].bookkeeping}
        item.comparison = baselines.compare(fields, current, self._unreadable)

    def _create_request(self, scope: Scope, rows: list[TableRow]) -> ChangeRequest:
        for row in rows:
            row.values = {
                target: value for target, value in row.values.items() if not self._is_automatic(scope, target)
            }
        return ChangeRequest("create", scope, None, nested_data(scope, rows, self._matcher.properties))

    def _is_automatic(self, scope: Scope, target: TargetField) -> bool:
        """Whether the service sets this field itself. An export has such columns, which a create omits."""
        prop = self._matcher.properties[target]
        is_stamp = not target.navigations and not prop.creatable and is_audit_field(scope, target.name)
        return is_stamp or (prop.bookkeeping and prop.name != ACTIVE)

    async def _find(self, scope: Scope, row: TableRow, attempt: RowAttempt) -> BackendRow:
        """The service's row for the key as it was typed, or else for that key with leading zeros."""
        given = {each.name: value for each, value in row.values.items() if each.is_key}
        if missing := [name for name in identifying_keys(scope.type) if name not in given]:
            raise invalid_argument("key", f"The key {', '.join(missing)} is empty.")
        key, unredacted = parse_key(scope, given), self._context.unredacted_scope(scope.entity_set.name)
        padded = _padded(scope, key)
        spellings = [key] if padded == key else [key, padded]
        for spelling in spellings:
            if found := await attempt.find(unredacted, spelling):
                found.key = spelling | found.key
                return found
        raise SpileError("not_found", f"{self._context.label(scope, key)} does not exist.")

    async def _check_read_versions(self, items: Sequence[_Item]) -> None:
        """Mark as conflicts the rows that have changed since the source, or else the caller, saw them."""
        planned = [(each, each.current) for each in items if each.attempt and each.current]
        versions = await self._context.last_read(row for _, row in planned)
        for item, row in planned:
            changed, since = item.comparison.changed, item.comparison.since
            if self._listed.op == "delete" and item.comparison.outdated:
                changed, since = ["the row"], "the export"
            # An outcome file has told the caller of the conflict, and they have sent the row again.
            is_acknowledged = item.rows[0].outcome == "conflict"
            if not changed and not is_acknowledged and (version := versions.get(row.id)):
                changed, since = self._changed_since_read(item, row, version), "you last read it"
            if changed:
                message = f"{item.listed.label}: {', '.join(changed)} has changed since {since}."
                item.listed.outcome, item.listed.message = "conflict", message

    def _changed_since_read(self, item: _Item, row: BackendRow, version: RowVersion) -> list[str]:
        """What has changed since the caller read a row, as far as the source itself had not seen it."""
        if self._listed.op == "update":
            return [name for name in version.changed_fields if name in item.comparison.unseen]
        if self._baselines and not self._baselines.was_seen(row):
            return version.changed_fields or (["the row"] if version.other_etag else [])
        return []

    def _add(self, item: _Item, summary: ListSummary) -> None:
        """Put a checked item on the list, and into the summary if it is to be written."""
        listed, attempt = item.listed, item.attempt
        self._outdated_cells += item.comparison.outdated
        self._check_given_once(item)
        self._listed.rows.append(listed)
        listed.cells += [self._listed_cells(item, row) for row in item.rows]
        if attempt and listed.outcome == "pending":
            listed.locks = sorted({*attempt.step.lock_names(), *self._further_locks(attempt)})
            listed.version, listed.weight = attempt.version(), count_changed_rows(attempt.step)
            listed.audit_rows = attempt.step.audit_rows()
            summary.add(attempt)

    def _listed_cells(self, item: _Item, row: TableRow) -> list[Any]:
        """A row's cells in the list. An update has only the service's own key and the edited cells."""
        values = row.values
        if self._listed.op == "update" and item.current:
            key = {target: item.current.key[target.name] for target in values if target.is_key}
            values = key | item.comparison.edited
        group = [str(item.rows[0].number)] if self._has_children else []
        return [*(values.get(each) for each in self._targets), *group]

    def _check_given_once(self, item: _Item) -> None:
        """Mark a row that the table names again: as unchanged if its values agree, else as a problem."""
        target = item.attempt and item.attempt.target
        row_id = item.current.id if item.current else target and row_id_of(target.scope, target.key)
        if not row_id:
            return
        first = self._first_by_row.setdefault(row_id, _Item(item.rows, item.listed))
        if first.listed is item.listed:
            return
        number = first.rows[0].number
        if self._listed.op == "delete" or _cells_besides_key(first) == _cells_besides_key(item):
            item.listed.outcome, item.listed.message = "unchanged", f"It is the same as row {number}."
        else:
            item.rows[0].problems.append(f"Row {number} has the same key, with other values.")

    def _further_locks(self, attempt: RowAttempt) -> Iterable[str]:
        """Lock names that keep rows in their order where one may depend on another.

        All calls of an action that names no row share one. In a hierarchy, a row takes that of its parent.
        """
        system, edit = self._context.system, attempt.target
        if self._operation and not self._keyed_scope:
            yield f"{system.data_fingerprint} {self._operation.name}"
        if edit is None or edit.op == "update":
            return
        scope, values = edit.scope, edit.before.values if edit.before else edit.values
        for link in scope.type.navigations.values():
            if link.type == scope.type.name and not (link.collection or link.bookkeeping):
                pairs = foreign_keys(scope.model, scope.type, link).items()
                yield from lock_names(system, scope, {far: values.get(own) for own, far in pairs})

    def _add_notes(self) -> None:
        op, notes = self._listed.op, self.notes
        has_empty_cells = any(len(row.values) < len(self._targets) and not row.outcome for row in self._rows)
        if op == "update" and has_empty_cells:
            notes.append(HOW_TO_CLEAR)
        if op == "update" and (outdated := self._outdated_cells):
            notes.append(f"{outdated} unedited cells have changed in SAP since the export, and are not sent.")
        if done := sum(row.outcome in _DONE_BEFORE for row in self._rows):
            notes.append(f"{done} rows are left out, since their {OUTCOME} says that they were written.")
        unused = [
            each.name
            for each in self._targets
            if not each.is_key and each.name not in self._matcher.parameters
        ]
        if op in ("delete", "action") and unused:
            notes.append(f"These columns are not used, and choose no rows: {', '.join(unused)}.")


def _digest(rows: Sequence[TableRow]) -> str:
    """A fingerprint of the rows. It does not depend on how a table spells and orders its columns."""
    cells = [
        (row.group, row.outcome, {target.name: value for target, value in row.values.items()}) for row in rows
    ]
    return fingerprint(sorted(map(canonical_text, cells)))


def _cells_besides_key(item: _Item) -> list[Values]:
    return [{each: value for each, value in row.values.items() if not each.is_key} for row in item.rows]


def _padded(scope: Scope, key: Key) -> Key:
    """The key with the zeros that a spreadsheet program drops."""
    lengths = {name: scope.type.properties[name].max_length or 0 for name in key}
    return {
        name: value.zfill(lengths[name]) if isinstance(value, str) and value.isdigit() else value
        for name, value in key.items()
    }
