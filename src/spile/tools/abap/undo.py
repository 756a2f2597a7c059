"""Undo of an ABAP write. Earlier text, or a deleted object, comes back as the inactive version."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from spile.abap.objects import MAIN, OBJECT_TYPES
from spile.abap.repository import find_by_name
from spile.abap.saving import SourceEdit
from spile.abap.source import label_of, read_revision, source_uri
from spile.abap.text_edits import fingerprint
from spile.abap.transports import read_recording
from spile.core.caller import Caller
from spile.core.plan import InactiveSource, Plan
from spile.errors import SpileError
from spile.tools.abap.build_undo import CreationUndo, DeletionUndo
from spile.tools.abap.context import AbapContext
from spile.tools.abap.delete import plan_creation_undo, plan_deletion_undo
from spile.tools.abap.write import SourceUndo, plan_edit
from spile.tools.workspace import Workspace
from spile.util.concurrency import both, map_concurrently

AbapUndo = SourceUndo | CreationUndo | DeletionUndo

_ACTIVATION_CHECK_SECONDS = 3


def decode_abap_undo(data: dict[str, Any]) -> AbapUndo:
    undo: AbapUndo = msgspec.convert(data, CreationUndo | DeletionUndo if "kind" in data else SourceUndo)
    return undo


async def plan_abap_undo(context: AbapContext, undo: AbapUndo) -> Plan:
    if isinstance(undo, CreationUndo):
        return await plan_creation_undo(context, undo)
    if isinstance(undo, DeletionUndo):
        plan = await plan_deletion_undo(context, undo)
        created = {change.target for change in plan.changes}
        sources = [(*each.key, MAIN) for each in undo.objects if each.name in created]
        return await _leaving_inactive(context, plan, sources)
    return await plan_source_undo(context, undo)


async def plan_source_undo(context: AbapContext, undo: SourceUndo) -> Plan:
    """Plan the write of the earlier text, unless the source has changed since."""
    found = await context.resolve(undo.name, undo.type, writes=True)
    target = found.target
    uri = source_uri(target, undo.include)
    revision, recording = await both(
        read_revision(context.adt, target, undo.include), read_recording(context.adt, target, uri)
    )
    current = revision.latest
    if fingerprint(current) not in (undo.expect, fingerprint(undo.restore)):
        label = label_of(target, undo.include)
        raise SpileError("conflict", f"{label} has changed since that write, so undoing it would lose work.")
    if recording.choices is not None and not recording.request and undo.transport not in recording.choices:
        message = (
            f"{undo.transport} no longer holds {target.name}. Write the earlier source with a new request."
        )
        raise SpileError("conflict", message)
    transport = undo.transport if recording.choices and not recording.request else ""
    edit = SourceEdit(target, undo.include, current, undo.restore, recording, transport, is_undo=True)
    plan = await plan_edit(context, found, edit)
    if fingerprint(revision.active) == fingerprint(undo.restore):
        return plan
    return await _leaving_inactive(context, plan, [(*target.key, undo.include)])


async def _leaving_inactive(
    context: AbapContext, plan: Plan, sources: Iterable[tuple[str, str, str]]
) -> Plan:
    """The plan, marked as writing these sources, each a name, a type and an include, as inactive."""
    place = (await context.system.identity()).data_fingerprint
    plan.leaves_inactive = [
        InactiveSource(context.system.name, place, name, type_, include)
        for name, type_, include in sources
        if OBJECT_TYPES[type_].has_drafts
    ]
    if plan.leaves_inactive:
        first, *rest = plan.changes
        note = f"{first.note} It is written as inactive, which changes no running code.".lstrip()
        plan.changes = [msgspec.structs.replace(first, note=note), *rest]
    return plan


async def notice_activations(workspace: Workspace, caller: Caller, sources: Iterable[InactiveSource]) -> None:
    """Ask SAP which of these sources were activated elsewhere, such as in Eclipse, and tell the journal.

    Where SAP does not answer soon, the journal stays as it is.
    """
    active: set[InactiveSource] = set()

    async def check(source: InactiveSource) -> None:
        with suppress(SpileError):
            system = workspace.abap_systems.find(source.system)
            if (await system.identity()).data_fingerprint != source.place:
                return
            adt = system.adt(caller)
            hits = await find_by_name(adt, source.name, source.type)
            if hits and not (await read_revision(adt, hits[0], source.include)).is_inactive:
                active.add(source)

    with suppress(TimeoutError):
        async with asyncio.timeout(_ACTIVATION_CHECK_SECONDS):
            await map_concurrently(check, set(sources))
    if active:
        await workspace.gate.journal.mark_active(active.__contains__)
