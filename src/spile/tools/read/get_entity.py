"""The planner of `get_entity`."""

from typing import Any

from spile.core.plan import Answer, Plan, SetTouch
from spile.core.result_set import ResultSet
from spile.errors import SpileError
from spile.odata.read.amounts import SelectionWithUnits, with_units
from spile.odata.read.default_columns import WIDE_FIELDS
from spile.odata.read.effective_dates import dates_for_row
from spile.odata.read.single_row import fetch_attachment, fetch_row, find_attachment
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
    asked = select(scope, arguments.get("select", ()), arguments.get("expand", ()))
    as_objects, skip = arguments.get("format") == "objects", 0 if as_page else arguments.get("skip", 0)
    if skip and len(asked.members) != 1:
        message = "skip reads on in one long value or list; name just that one in select."
        raise SpileError("invalid_argument", message, target="skip")
    amounts = (
        SelectionWithUnits(asked, asked, [], []) if skip else with_units(asked, read_check(call, target))
    )
    dates = dates_for_row(scope, arguments.get("parameters"), key, amounts.selection.steps())

    async def run() -> Answer:
        session = target.service.session(call.caller)
        found = await amounts.read(lambda selection: fetch_row(session, selection, key, dates.options))
        selection = amounts.selection
        row = project_row(selection, found.values)
        notes = [
            *target.notes,
            *found.notes,
            *dates.notes,
            *amounts.notes,
            *truncated_expand_notes(selection, [found.raw]),
        ]
        if as_page:
            result = ResultSet(
                columns_of(selection),
                [row],
                notes,
                count=1,
                foldable=not as_objects,
                entity_set=scope.entity_set.name,
            )
        else:
            result = ResultSet(
                columns_of(selection, scope.type.keys),
                [_skipped(row, skip) if skip else row],
                notes,
                "row",
                skip,
                etag=None if scope.entity_set.etag_withheld else found.etag,
                foldable=not (skip or as_objects or selection.has_named_fields) and _is_wide(selection),
            )

        async def on_shown(shown: int) -> None:
            async with recording_versions(call, target.service) as versions:
                if versions:
                    versions.remember_read(selection, [found.raw], found.etag)

        return Answer({}, result=result, on_shown=on_shown)

    return Plan(run, read_touches(target, [*map(scope.step, key), *amounts.selection.steps()]))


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
