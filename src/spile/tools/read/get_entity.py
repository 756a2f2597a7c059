"""The planner of `get_entity`."""

from functools import partial
from typing import Any

from spile.core.plan import Answer, Plan, SetTouch
from spile.core.result_set import ResultSet, Row
from spile.errors import SpileError
from spile.odata.read.amounts import SelectionWithUnits, with_units
from spile.odata.read.default_columns import WIDE_FIELDS
from spile.odata.read.effective_dates import dates_for_row
from spile.odata.read.single_row import FetchedRow, fetch_attachment, fetch_row, find_attachment
from spile.odata.selection import Selection, select
from spile.odata.services.registry import EntitySetTarget
from spile.odata.urls import Key, parse_key
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read.common import (
    columns_of,
    find_target,
    project_row,
    read_check,
    read_touches,
    recording_versions,
    truncated_expand_notes,
)


async def plan(call: ToolCall, arguments: Arguments, as_page: bool = False) -> Plan:
    """Plan the read of one row. With `as_page` it answers as `query_entity` does, for a singleton."""
    call.workspace.expect_read_versions()
    target = await find_target(call, arguments)
    scope = target.scope
    if scope.entity_set.view:
        message = f"{scope.entity_set.name} needs parameters; use query_entity with them and a filter."
        raise SpileError("unsupported", message, target="entitySet")
    key = parse_key(scope, arguments.get("key"))
    if name := arguments.get("attachment"):
        return _plan_attachment(call, target, key, find_attachment(scope, name))
    query = _RowQuery(call, target, key, arguments, as_page)
    return Plan(query.run, read_touches(target, query.fields_read))


class _RowQuery:
    """One call of `get_entity` for a row. Building it checks the arguments, and reads nothing."""

    def __init__(
        self, call: ToolCall, target: EntitySetTarget, key: Key, arguments: Arguments, as_page: bool
    ) -> None:
        self._call, self._target, self._key, self._as_page = call, target, key, as_page
        self._as_objects = arguments.get("format") == "objects"
        self._skip = 0 if as_page else arguments.get("skip", 0)
        asked = select(target.scope, arguments.get("select", ()), arguments.get("expand", ()))
        if not self._skip:
            self._amounts = with_units(asked, read_check(call, target))
        elif len(asked.members) == 1:
            self._amounts = SelectionWithUnits(asked, asked, [], [])
        else:
            message = "skip reads on in one long value or list; name just that one in select."
            raise SpileError("invalid_argument", message, target="skip")
        selection = self._amounts.selection
        self._dates = dates_for_row(target.scope, arguments.get("parameters"), key, selection.steps())
        self.fields_read = [*map(target.scope.step, key), *selection.steps()]

    async def run(self) -> Answer:
        session = self._target.service.session(self._call.caller)
        found = await self._amounts.read(
            lambda selection: fetch_row(session, selection, self._key, self._dates.options)
        )
        selection = self._amounts.selection
        row = project_row(selection, found.values)
        notes = [*self._target.notes, *found.notes, *self._dates.notes, *self._amounts.notes]
        notes += truncated_expand_notes(selection, [found.raw])
        result = self._page_result(row, notes) if self._as_page else self._row_result(row, notes, found.etag)
        return Answer({}, result=result, on_shown=partial(self._remember_shown, found))

    def _page_result(self, row: Row, notes: list[str]) -> ResultSet:
        columns, name = columns_of(self._amounts.selection), self._target.scope.entity_set.name
        return ResultSet(columns, [row], notes, count=1, foldable=not self._as_objects, entity_set=name)

    def _row_result(self, row: Row, notes: list[str], etag: str | None) -> ResultSet:
        scope, selection, skip = self._target.scope, self._amounts.selection, self._skip
        return ResultSet(
            columns_of(selection, scope.type.keys),
            [_skipped(row, skip) if skip else row],
            notes,
            "row",
            skip,
            etag=None if scope.entity_set.etag_withheld else etag,
            foldable=not (skip or self._as_objects or selection.has_named_fields) and _is_wide(selection),
        )

    async def _remember_shown(self, found: FetchedRow, shown: int) -> None:
        """Record the version of the row that the client gets."""
        async with recording_versions(self._call, self._target.service) as versions:
            if versions:
                versions.remember_read(self._amounts.selection, [found.raw], found.etag)


def _skipped(value: Any, skip: int) -> Any:
    """The value with the first `skip` characters or items of its text or list left out."""
    if isinstance(value, dict):
        return {name: _skipped(inner, skip) for name, inner in value.items()}
    return value[skip:] if isinstance(value, str | list) else value


def _is_wide(selection: Selection) -> bool:
    """Whether the row or a child has so many fields that most will be blank."""
    return any(len(level.members) > WIDE_FIELDS for level in selection.levels())


def _plan_attachment(call: ToolCall, target: EntitySetTarget, key: Key, name: str) -> Plan:
    async def run() -> Answer:
        session, max_bytes = target.service.session(call.caller), call.workspace.settings.max_attachment_bytes
        found = await fetch_attachment(session, target.scope, key, name, max_bytes)
        async with recording_versions(call, target.service) as versions:
            if versions:
                versions.remember_attachment(target.scope, key, name, found.content)
        facts = {"attachment": name, "mediaType": found.media_type, "bytes": len(found.content)}
        return Answer(facts, rows=1, attachment=found)

    return Plan(run, [SetTouch(target.service.name, target.entity_set.name, "read", (*key, name))])
