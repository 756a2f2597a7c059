"""Repeats of an OData write: what is kept of it, whether its rows are unchanged, and its answer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from spile.core.idempotency import DELETE, Outcome, RepeatCheck
from spile.errors import SpileError
from spile.odata.paths import Scope
from spile.odata.urls import parse_key, row_address
from spile.odata.write.action_step import ActionStep, result_scope
from spile.odata.write.changes import ActionCall, RowChange
from spile.odata.write.comparison import differing_fields
from spile.odata.write.concurrency import check_unchanged_since_write
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit
from spile.odata.write.execution import WriteStep
from spile.odata.write.idempotency_key import IdempotencyKey, canonical_text
from spile.odata.write.reporting import locate_row
from spile.odata.write.row_step import RowStep
from spile.odata.write.rows import BackendRow, RowId, child_scope, identifying_keys, project, row_id_of
from spile.store.records import fingerprint
from spile.util import jsonio
from spile.util.concurrency import gather_settled

Json = dict[str, Any]
Changes = Sequence[RowChange | ActionCall]

_MAX_READ_BACK_BYTES = 1_000


class _WrittenRow(Struct):
    """A row as a write left it. It can hold redacted values, as the undo journal does."""

    entity_set: str
    address: str
    values: Json | None  # those that tell a later change, with the children; None if it was deleted
    paths: list[str] = []


class _WrittenChange(Struct):
    """One of a write's change requests, with the rows that tell whether its effect still stands."""

    number: int
    once: bool  # whether making it again would double it, even if the others are made anew
    rows: list[_WrittenRow] = []
    watched: dict[str, str] = {}  # its part of `Outcome.rows`


class _Evidence(Struct):
    """The data that is stored beside an answer, to tell whether a later call repeats the write."""

    changes: list[_WrittenChange]
    order: list[int]  # `IdempotencyKey.order`
    visibility: str  # a digest of what was hidden and redacted when the answer was made


def changed_rows(context: WriteContext, steps: Sequence[WriteStep]) -> dict[str, str]:
    """Return a write's operation on each row, for `Plan.changed_rows`."""
    found = {}
    for step in steps:
        for edit in step.edit.walk() if isinstance(step, RowStep) else ():
            if edit.before and edit.before.id and edit.changes_own_row:
                found[_row_key(context, edit.before.id)] = DELETE if edit.op == "delete" else edit.op
        if isinstance(step, ActionStep):
            found |= _action_rows(context, step.action)
    return found


class ODataRepeatCheck(RepeatCheck):
    """The repeat check of one call's validated changes."""

    def __init__(
        self, context: WriteContext, changes: Changes, generated_keys: Mapping[str, str], as_list: bool
    ) -> None:
        self.steps: Sequence[WriteStep] = ()  # once they are planned
        self._context = context
        self._changes = changes
        self._as_list = as_list
        self._key = IdempotencyKey(context, changes, generated_keys)
        self.key = self._key.digest
        self._scopes: dict[int, Scope] = {}  # of the row that each request names
        self._actions = {each.number: each for each in changes if isinstance(each, ActionCall)}
        for change in (each for each in changes if isinstance(each, RowChange)):
            scope = context.unredacted_scope(change.entity_set)
            children = {id(each.data): child_scope(scope, each.navigation) for each in change.data.singles}
            self._scopes |= {number: children.get(id(data), scope) for number, data in change.targets.items()}

    async def outcome(self, value: Json | str, *, known: bool) -> Outcome:
        changes: list[_WrittenChange] = []
        for number, step, target in self._targets():
            changes.append(change := _WrittenChange(number, target.op == "create" and not step.change.under))
            row_id = row_id_of(target.scope, target.key)
            if known and (found := self._written_row(step, target)):
                change.rows.append(found[0])
                row_id = found[1]
            elif not known and row_id and target.op == "create":
                change.rows += await self._read_now(target.scope, target.key)
            if row_id:
                change.watched[_row_key(self._context, row_id)] = ""
        for number, action in self._actions.items():
            named = _named_rows(self._context, action)
            changes.append(change := _WrittenChange(number, not action.created_by))
            change.watched = dict.fromkeys(
                _action_rows(self._context, action), "" if named else action.operation.name
            )
            if known and isinstance(value, dict):
                result = value["results"][number - 1] if self._as_list else value
                change.rows += await self._rows_after_action(action, named, result.get("row"))
        evidence = _Evidence(changes, self._key.order, self._visibility())
        watched = {key: operation for each in changes for key, operation in each.watched.items()}
        return Outcome(value, known, watched, msgspec.to_builtins(evidence))

    async def holds(self, earlier: Outcome, changed_rows: Collection[str]) -> bool:
        evidence = msgspec.convert(earlier.evidence, _Evidence)
        ended = {each.number for each in evidence.changes if not each.watched.keys().isdisjoint(changed_rows)}
        rows = [
            (each.number, row) for each in evidence.changes if each.number not in ended for row in each.rows
        ]
        unchanged = await gather_settled([partial(self._is_unchanged, row, earlier.known) for _, row in rows])
        ended |= {number for (number, _), same in zip(rows, unchanged, strict=True) if not same}
        standing = [each.number for each in evidence.changes if each.once and each.number not in ended]
        if ended and standing:
            in_this_call = dict(zip(evidence.order, self._key.order, strict=True))
            raise _partial_repeat_error([in_this_call[each] for each in standing])
        return not ended

    def answer(self, earlier: Outcome) -> Json:
        assert isinstance(earlier.value, dict)
        evidence, value = msgspec.convert(earlier.evidence, _Evidence), dict(earlier.value)
        # A service's texts can quote any value, so they go only where the same is withheld.
        same_visibility = evidence.visibility == self._visibility()
        if not same_visibility:
            value.pop("messages", None)
        if (results := value.pop("results", None)) is None:
            shared: Json = {name: value.pop(name) for name in ("messages", "changeId") if name in value}
            results, value = [value], shared
        shown = {
            number: self._visible_result(number, results[stored - 1], same_visibility)
            for number, stored in zip(self._key.order, evidence.order, strict=True)
        }
        return (
            {"results": [shown[each] for each in sorted(shown)], **value}
            if self._as_list
            else shown[1] | value
        )

    async def read_back(self) -> Any:
        steps = [each for each in self.steps if isinstance(each, RowStep) and not each.edit.before]
        if len(steps) == len(self._changes):  # the others would compare a row with its present self
            with suppress(SpileError):
                found = await gather_settled([each.read_back for each in steps])
                if jsonio.size(found) > _MAX_READ_BACK_BYTES:
                    found = [{"state": each["state"]} for each in found]
                return found if self._as_list else found[0]
        return {"state": "Read the rows to see whether it was done."}

    # What the write left.

    def _targets(self) -> Iterator[tuple[int, RowStep, RowEdit]]:
        for step in self.steps:
            if isinstance(step, RowStep):
                yield from (
                    (number, step, step.edit.find(data)) for number, data in step.change.targets.items()
                )

    def _written_row(self, step: RowStep, target: RowEdit) -> tuple[_WrittenRow, RowId] | None:
        name = target.scope.entity_set.name
        if target.op == "delete" and target is step.edit and target.before and not step.after:
            return _WrittenRow(name, step.address, None), target.before.id
        found = step.after and locate_row(self._context, step.edit, step.after, target)
        if not found or not found[1] or not found[0].key.keys() >= set(target.scope.type.keys):
            return None
        row, address = found
        if len(self._key.order) > 1:
            # The response to one request need not show what the others then did to its row.
            names = () if self._actions else target.values
            return _WrittenRow(name, address, {each: row.values.get(each) for each in names}), row.id
        lists = [each for each in target.data.children if each in row.nested]
        values = _writable_values(row) | {each: [*map(_writable_values, row.nested[each])] for each in lists}
        return _WrittenRow(name, address, values, lists), row.id

    async def _rows_after_action(
        self, action: ActionCall, named: list[tuple[Scope, Json]], returned: Json | None
    ) -> list[_WrittenRow]:
        """The rows that an action ran on or returned. They are read, since what it returns may be partial."""
        context = self._context
        wanted = named if len(named) == 1 else []
        if returned and (scope := result_scope(context, action)):
            wanted = [*wanted, (scope, returned)]
        by_id = {row_id_of(scope, values): (scope, values) for scope, values in wanted}
        found = await gather_settled(
            [partial(self._read_now, *each) for row_id, each in by_id.items() if row_id]
        )
        return [row for rows in found for row in rows]

    async def _read_now(self, scope: Scope, values: Json) -> list[_WrittenRow]:
        with suppress(SpileError):
            key = parse_key(scope, {name: values[name] for name in scope.type.keys if name in values})
            address = row_address(scope, key)
            read = (
                each.after for each in self.steps if isinstance(each, ActionStep) and each.address == address
            )
            row = next(read, None) or await self._context.read(scope, address)
            return [_WrittenRow(scope.entity_set.name, address, row.values)]
        return []

    async def _is_unchanged(self, written: _WrittenRow, known: bool) -> bool:
        """Whether a row is as the write left it. In doubt it is, since the other answer can write twice."""
        context = self._context
        try:
            scope = context.unredacted_scope(written.entity_set)
            row = await context.find(scope, written.address, written.paths)
            if row is None or written.values is None:
                return row is None and written.values is None
            # After an unknown outcome, a difference can be that write's own doing.
            if not known or self._has_values(row, written.values):
                return True
            again = await context.read(scope, written.address)
        except SpileError:
            return True
        volatile = differing_fields(scope, row.values, again.values)  # such as a countdown
        return self._has_values(
            row, {name: each for name, each in written.values.items() if name not in volatile}
        )

    def _has_values(self, row: BackendRow, values: Json) -> bool:
        try:
            check_unchanged_since_write(self._context, row, values)
        except SpileError:
            return False
        return True

    # What this process may show of it.

    def _visibility(self) -> str:
        model = self._context.model
        withheld = {name: sorted(each.withheld) for name, each in model.types.items() if each.withheld}
        return fingerprint(sorted(model.sets), withheld)

    def _visible_result(self, number: int, result: Json, same_visibility: bool) -> Json:
        context, shown = self._context, dict(result)
        if action := self._actions.get(number):
            scope = result_scope(context, action)
            returns = action.operation.returns.type if action.operation.returns else ""
        else:
            scope, returns = self._scopes[number], ""

        def visible(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(visible, value)]
            if not isinstance(value, dict):
                return value
            if scope:
                return _readable_tree(context, scope, value)
            if returns in context.model.types:
                return project(context.model, returns, value)
            return {name: visible(each) for name, each in value.items() if not context.model.withholds(name)}

        shown |= {name: visible(shown[name]) for name in ("row", "result") if name in shown}
        if not same_visibility:
            shown = {name: each for name, each in shown.items() if name not in ("etag", "notes")}
            if "incomplete" in shown:
                shown["incomplete"] = "The row was saved, but not all that was sent with it."
        return shown


def _partial_repeat_error(numbers: list[int]) -> SpileError:
    which = f"change{'s' if numbers[1:] else ''} {', '.join(map(str, sorted(numbers)))}"
    message = (
        "The same changes were sent before, and some of their rows have changed since. Sending them again"
        f" could double {which}, so nothing was written. Send only what is missing, or pass repeat: true."
    )
    return SpileError("conflict", message)


def _readable_tree(context: WriteContext, scope: Scope, row: Json) -> Json:
    """A row and its children, without what the caller could not read."""
    shown = context.readable_values(scope, row)
    visible = context.visible_scope(scope)
    for name, value in row.items():
        if visible and name in visible.type.navigations:
            tree = partial(_readable_tree, context, child_scope(scope, name))
            shown[name] = [*map(tree, value)] if isinstance(value, list) else value and tree(value)
    return shown


def _writable_values(row: BackendRow) -> Json:
    """The key and what a client can change. A service may compute the other fields after it has answered."""
    fields = row.scope.type.properties
    return {
        name: value
        for name, value in row.values.items()
        if name in row.key or (name in fields and fields[name].updatable)
    }


def _row_key(context: WriteContext, row_id: RowId) -> str:
    return fingerprint(context.system.data_fingerprint, canonical_text(row_id))


def _action_rows(context: WriteContext, action: ActionCall) -> dict[str, str]:
    """The rows that an action names, or else the service as a whole, each with the action's name."""
    ids = [row_id_of(scope, key) for scope, key in _named_rows(context, action)] or [()]
    return {_row_key(context, each): action.operation.name for each in ids if each is not None}


def _named_rows(context: WriteContext, action: ActionCall) -> list[tuple[Scope, Json]]:
    """The row that an action is bound to, or else those whose whole key is among its parameters."""
    if action.key is not None:
        return [(context.unredacted_scope(action.entity_set), action.key)]
    given = {name.casefold(): value for name, value in action.parameters.items() if value is not None}
    found = []
    for name, entity_set in context.model.sets.items() if given else ():
        keys = identifying_keys(context.model.types[entity_set.type])
        if keys and all(each.casefold() in given for each in keys):
            with suppress(SpileError):
                scope = context.unredacted_scope(name)
                found.append((scope, parse_key(scope, {each: given[each.casefold()] for each in keys})))
    return found
