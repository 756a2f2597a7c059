"""The `sap_write_source` tool, which replaces a source, methods or passages."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from spile.abap.client import none_if_absent
from spile.abap.diff import count_changes, unified_diff
from spile.abap.documents import has_error
from spile.abap.forms.text_elements import TEXT_PARTS
from spile.abap.objects import MAIN, OBJECT_TYPES, ObjectReference
from spile.abap.parts import read_parts
from spile.abap.read_versions import EXCERPT, WHOLE, is_stale, record_write
from spile.abap.repository import read_metadata
from spile.abap.saving import SavedSource, SourceEdit, require_writable, save_source, stale_source_error
from spile.abap.source import (
    ACTIVE,
    INACTIVE,
    SourceRevision,
    canonical_source,
    label_of,
    source_uri,
)
from spile.abap.text_edits import find_method, fingerprint, lines_of, methods_of
from spile.abap.transports import optional_transport_number, read_recording
from spile.core.plan import Answer, Change, Plan, Undo
from spile.core.system_identity import SystemIdentity
from spile.errors import SpileError, invalid_argument
from spile.tools.abap.context import INCLUDE, OBJECT_ARGUMENTS, AbapContext, ResolvedObject, without_empty
from spile.tools.abap.messages import leading_messages
from spile.tools.abap.read import ETAG_LENGTH, revision_for
from spile.tools.abap.source_arguments import TextEdit, apply_edit, parse_edits
from spile.tools.abap.syntax import check_object
from spile.tools.answers.size_limit import page_of_lines
from spile.tools.arguments import UNLISTED_SKIP, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import both, cancel_all

if TYPE_CHECKING:
    from spile.store.read_versions import ReadVersion

_PREVIEW_WRAPPING_BYTES = 200


class SourceUndo(msgspec.Struct, frozen=True):
    """The data that reverses a source write, as the journal stores it."""

    system: str
    place: list[str]  # `SystemIdentity.parts`
    name: str
    type: str
    include: str
    restore: str
    expect: str  # the fingerprint of what the write left
    transport: str


async def _write_source(call: ToolCall, arguments: Arguments) -> Plan:
    edits = parse_edits(arguments)
    transport = optional_transport_number(arguments.get("transport"))
    context = AbapContext(call, arguments.get("system"))
    call.workspace.store.start_opening()
    found = await context.resolve_arguments(arguments, writes=True)
    target = found.target
    require_writable(target)
    method = next((each.method for each in edits if each.method), "")
    likely = source_uri(target, arguments.get("include", MAIN))
    revision, recording = await both(
        revision_for(context, target, arguments | {"method": method}),
        read_recording(context.adt, target, likely),
    )
    include, before = revision.include, revision.latest
    versions = await call.workspace.store.open_read_versions()
    [version] = await versions.get([await context.read_version_key(target, include)])
    after = _edited_source(version, found, include, before, edits, arguments)
    only_passages = all(each.old_text is not None for each in edits)
    if not (version.was_read or only_passages or arguments.get("etag", "").strip()):
        await _require_no_unread_changes(context, target, revision)
    if (uri := source_uri(target, include)) != likely:
        recording = await read_recording(context.adt, target, uri)
    plan = await plan_edit(context, found, SourceEdit(target, include, before, after, recording, transport))
    return _as_preview(context, plan, arguments)


async def _require_no_unread_changes(
    context: AbapContext, target: ObjectReference, revision: SourceRevision
) -> None:
    """Raise if another user has inactive changes that the caller has not read.

    An object has one inactive version for all users, and SAP keeps no history of it.
    """
    if not revision.is_inactive:
        return
    metadata = await none_if_absent(read_metadata(context.adt, target, INACTIVE))
    if metadata and (others := metadata.inactive_changed_by - {(await context.adt.user()).upper()}):
        raise SpileError(
            "conflict",
            f"{label_of(target, revision.include)} has inactive changes by {', '.join(sorted(others))}. "
            "Nothing was written; read it first, and pass its etag.",
        )


def _as_preview(context: AbapContext, plan: Plan, arguments: Arguments) -> Plan:
    """Return the plan as a preview with one page of the diff, if asked. An approver gets the whole diff."""
    if not arguments.get("preview"):
        return plan
    [change] = plan.changes
    page = page_of_lines(
        "", lines_of(change.diff), arguments.get("skip", 0), context.max_bytes - _PREVIEW_WRAPPING_BYTES
    )
    return replace(plan, preview=True, changes=[msgspec.structs.replace(change, diff=page)])


def _edited_source(
    version: "ReadVersion",
    found: ResolvedObject,
    include: str,
    before: str,
    edits: list[TextEdit],
    arguments: Arguments,
) -> str:
    """Return the source after all the edits, each made on the result of the one before."""
    digest, etag, source = fingerprint(before), arguments.get("etag", "").strip().lower(), before
    for number, edit in enumerate(edits, 1):
        try:
            method = find_method(methods_of(source), edit.method) if edit.method else None
            part = EXCERPT if edit.old_text is not None else method.full_name if method else WHOLE
            has_changed = etag != digest[:ETAG_LENGTH] if etag else is_stale(version, part, digest)
            if has_changed:
                raise stale_source_error(label_of(found.target, include))
            source = apply_edit(source, edit, method)
        except SpileError as error:
            if len(edits) > 1 and error.code != "conflict":
                error.message = f"Edit {number}: {error.message} Nothing was written."
            raise
    if include == MAIN and not source.strip():
        raise invalid_argument("source", "source is empty, which would wipe the object.")
    return source if source == before else canonical_source(found.target.type, include, source, before)


async def plan_edit(context: AbapContext, found: ResolvedObject, edit: SourceEdit) -> Plan:
    """Return the plan that saves an edit, for a write or for its undo."""
    label = label_of(edit.target, edit.include)
    transport = edit.recording.transport_for(edit.target.name, edit.transport)
    diff = await asyncio.to_thread(unified_diff, edit.before, edit.after, label)
    recorded = f"Recorded in {transport}." if transport else ""
    note = recorded if diff else "No change."

    system = await context.system.identity()

    async def run() -> Answer:
        if not diff:
            return Answer({"object": label, "changed": False})
        version_key = await context.read_version_key(edit.target, edit.include)
        remarks: list[str] = []
        saved, syntax = await _save_and_check(context, edit, remarks)
        digest = fingerprint(saved.text)
        versions = await context.call.workspace.store.open_read_versions()
        update = partial(record_write, fingerprint(edit.before), digest)
        versions.record(version_key, update)
        await versions.save()
        notes = list(saved.notes)
        if edit.transport and not saved.transport:
            notes.append(f"{edit.target.name} is local, so nothing was recorded in {edit.transport}.")
        if digest != fingerprint(edit.after):
            notes.append("SAP reformatted the text as it saved it.")
        version = INACTIVE if OBJECT_TYPES[edit.target.type].has_drafts else ACTIVE
        answer = {"object": label, "saved": version, **count_changes(diff), "transport": saved.transport}
        answer |= {"etag": digest[:ETAG_LENGTH], **syntax, "notes": notes + remarks}
        return Answer(without_empty(answer), undo=_undo(context, system, edit, digest, saved.transport))

    return Plan(
        run,
        [found.touch],
        writes=True,
        changes=[Change("write", context.system.name, label, diff=diff, note=note)],
        state_fingerprint=fingerprint(edit.before),
        undo=_undo(context, system, edit, fingerprint(edit.after), transport) if diff else None,
        audit_details=found.audit_details | {"transport": transport},
    )


async def _save_and_check(
    context: AbapContext, edit: SourceEdit, notes: list[str]
) -> tuple[SavedSource, dict[str, Any]]:
    """Save the edit, and check the syntax of code while the lock and the session are given back."""
    checks: list[asyncio.Task[dict[str, Any]]] = []

    def start_check() -> None:
        if edit.target.has_source and edit.include not in TEXT_PARTS:
            checks.append(
                asyncio.create_task(check_syntax_after_write(context, edit.target, edit.after, notes))
            )

    try:
        async with context.write_lock():
            saved = await save_source(context.adt, edit, start_check)
        return saved, await checks[0] if checks else {}
    finally:
        await cancel_all(checks)


def _undo(
    context: AbapContext, system: SystemIdentity, edit: SourceEdit, digest: str, transport: str
) -> Undo:
    target = edit.target
    data = SourceUndo(
        context.system.name,
        system.parts,
        target.name,
        target.type,
        edit.include,
        edit.before,
        digest,
        transport,
    )
    return Undo("abap", msgspec.to_builtins(data))


async def check_syntax_after_write(
    context: AbapContext, target: ObjectReference, source: str, notes: list[str]
) -> dict[str, Any]:
    """Check the syntax of what was saved. SAP saves broken code too, and the write stands either way."""
    try:
        parts = await read_parts(context.adt, target, [source])
        drafts = [part for part, revision in parts.items() if revision.is_inactive]
        result = await check_object(context, target, INACTIVE, drafts)
    except SpileError as error:
        notes.append(error.message)
        return {"syntax": "not checked"}
    notes += result.notes
    shown = leading_messages(context, result.messages, notes)
    syntax = "errors" if has_error(result.messages) else "ok"
    return {"syntax": syntax, "mainPrograms": result.programs, "messages": shown}


TOOLS = (
    Tool(
        "sap_write_source",
        "Save source as the inactive version and check its syntax. Replaces oldText if given, else the "
        "method if given, else everything.",
        (
            *OBJECT_ARGUMENTS,
            Argument("source", description="With method: METHOD…ENDMETHOD, or the body"),
            Argument("method"),
            Argument("oldText", description="An exact passage that occurs once"),
            Argument("replaceAll", "boolean"),
            Argument("edits", "objects", "Several at once: [{source,oldText,method,replaceAll}]"),
            INCLUDE,
            Argument("transport", description="Only if no request holds the object yet"),
            Argument("etag"),
            Argument("preview", "boolean", "Only show the diff"),
            UNLISTED_SKIP,
        ),
        _write_source,
        writes=True,
        destructive=True,
    ),
)
