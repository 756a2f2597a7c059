"""The steps that the read planners share, from finding the entity set to typing its columns."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from spile.core.plan import SetTouch
from spile.core.result_set import UNTYPED, Column, Role, Row
from spile.odata.model import Property
from spile.odata.paths import PathStep, touches_of
from spile.odata.read.capabilities import CapabilityCache
from spile.odata.read.location import Location
from spile.odata.read.source import RowSource
from spile.odata.responses.payload import RawRow
from spile.odata.selection import Selection
from spile.odata.services.registry import EntitySetTarget
from spile.odata.services.service import Service
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read.view_names import suggesting_views
from spile.tools.workspace import Workspace

if TYPE_CHECKING:
    from spile.odata.write.read_versions import RowReadVersions


async def find_target(call: ToolCall, arguments: Arguments) -> EntitySetTarget:
    """The entity set that the call's arguments name."""
    name = arguments["entitySet"]
    with suggesting_views(call.workspace.settings, name):
        return await call.workspace.services.find_set(call.caller, name, arguments.get("service"))


def _capability_cache(workspace: Workspace) -> CapabilityCache:
    return CapabilityCache()


def open_source(call: ToolCall, target: EntitySetTarget, location: Location) -> RowSource:
    """The row source for a location, with the caller's session and the set's known capabilities."""
    # The rows behind a navigation come from other code in the service than the set's own.
    route = "/".join([target.entity_set.name, *(step.field for step in location.steps)])
    capabilities = call.workspace.component(_capability_cache).of(
        target.service.name, route, target.service.cache_user(call.caller)
    )
    session = target.service.session(call.caller)
    max_rows = call.workspace.settings.max_scan_rows
    return RowSource(
        session, location.scope, location.address, capabilities, max_rows, notes=list(target.notes)
    )


def read_touches(target: EntitySetTarget, steps: Iterable[PathStep]) -> list[SetTouch]:
    """What the policy must allow: a read of these fields, and of the target set itself."""
    touches = touches_of(target.service.name, steps)
    if all(touch.entity_set != target.entity_set.name for touch in touches):
        touches.append(SetTouch(target.service.name, target.entity_set.name, "read"))
    return touches


def read_check(call: ToolCall, target: EntitySetTarget) -> Callable[[list[PathStep]], bool]:
    """A test of whether the policy lets the caller read fields that Spile would add by itself."""
    gate = call.workspace.gate
    return lambda steps: all(gate.may_read(call.caller, touch) for touch in read_touches(target, steps))


def page_size(call: ToolCall, arguments: Arguments, default: int, notes: list[str]) -> int:
    """The call's `top` within `max_top`, with a note if it was lowered."""
    max_top = call.workspace.settings.max_top
    top: int = arguments.get("top", min(default, max_top))
    if top > max_top:
        notes.append(f"A page has at most {max_top} rows.")
    return min(top, max_top)


@asynccontextmanager
async def recording_versions(call: ToolCall, service: Service) -> AsyncIterator["RowReadVersions | None"]:
    """Yield the record of the rows that the caller is shown, by which a later write detects a change.

    None while writes are off.
    """
    async with call.workspace.recording_read_versions() as store:
        if store is None:
            yield None
            return
        from spile.odata.write.read_versions import RowReadVersions

        system = await call.workspace.services.identity_of(service.name)
        yield RowReadVersions(store, call.caller, system, service.name)


def truncated_expand_notes(selection: Selection, raws: Sequence[RawRow]) -> list[str]:
    return [
        f"The service sent only the first rows of {path}; query_entity with key and navigation lists all."
        for path in selection.truncated_expands(raws)
    ]


def project_rows(selection: Selection, rows: list[Row]) -> list[Row]:
    """The selected fields of rows that may hold more; one that a row lacks is null."""
    plain = None if selection.children else selection.members.keys()
    return [row if row.keys() == plain else project_row(selection, row) for row in rows]


def project_row(selection: Selection, row: Row) -> Row:
    shown = {}
    for name in selection.members:
        value, child = row.get(name), selection.children.get(name)
        if child is not None and value is not None:
            value = (
                [None if item is None else project_row(child, item) for item in value]
                if isinstance(value, list)
                else project_row(child, value)
            )
        shown[name] = value
    if selection.all_fields and selection.scope.type.open:
        return shown | {name: value for name, value in row.items() if selection.is_dynamic(name)}
    return shown


def columns_of(selection: Selection, keys: Collection[str] = ()) -> list[Column]:
    """The typed columns of a selection, in its order."""
    columns = []
    for name, step in selection.members.items():
        member = step.member
        if child := selection.children.get(name):
            nested, is_open = columns_of(child), child.scope.type.open
            columns.append(
                Column(
                    name,
                    member.type,
                    is_list=member.collection,
                    columns=nested,
                    is_open=is_open,
                    is_related=not isinstance(member, Property),
                )
            )
        elif isinstance(member, Property) and not step.structured:
            role: Role = "key" if name in keys else ""
            columns.append(Column(name, edm_type_of(member), member.unit, role, member.collection))
        else:  # a complex type that holds itself, below the depth that a selection describes
            columns.append(Column(name, UNTYPED, is_list=member.collection))
    return columns


def edm_type_of(field: Property) -> str:
    """The type of a field's canonical values. V2 has no date type, and marks a timestamp as one."""
    return "Edm.Date" if field.date_only and field.type == "Edm.DateTime" else field.type
