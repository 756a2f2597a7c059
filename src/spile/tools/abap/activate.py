"""The `sap_activate` tool. It activates exactly the source that the approver saw, or reports a failure."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from spile.abap.activation import (
    ActivationResult,
    activate,
    inactive_entries,
    object_of_entry,
    objects_outside,
)
from spile.abap.client import none_if_absent
from spile.abap.diff import unified_diff
from spile.abap.documents import CheckMessage, has_error
from spile.abap.objects import GROUP, ObjectReference
from spile.abap.parts import in_program, read_parts
from spile.abap.polling import READ_BACK_FAILED, while_reads_may_lag
from spile.abap.positions import with_source_lines
from spile.abap.source import INACTIVE, SourceRevision, label_of, read_revisions, revisions_fingerprint
from spile.abap.syntax_check import check_syntax
from spile.abap.text_edits import fingerprint
from spile.abap.text_pools import (
    TEXT_POOL,
    TextPoolDraft,
    inactive_text_pool,
    read_text_pool_draft,
    text_pool_owner,
)
from spile.core.plan import Answer, Change, Plan
from spile.errors import SpileError
from spile.gate.request import ApprovalDefaults
from spile.tools.abap.checks import require_single_object
from spile.tools.abap.context import AbapContext, ResolvedObject, without_empty
from spile.tools.abap.messages import leading_messages
from spile.tools.abap.syntax import open_main_programs
from spile.tools.arguments import Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import both, map_concurrently


@dataclass(frozen=True, slots=True)
class _ActivationCandidate:
    """An object to activate, with its source as it was when the call was planned."""

    found: ResolvedObject
    revisions: list[SourceRevision]
    text_pool: TextPoolDraft | None
    programs: list[ObjectReference]  # the open main programs of an include

    @property
    def with_text_pool(self) -> list[SourceRevision]:
        return self.revisions + ([self.text_pool.revision] if self.text_pool else [])

    @property
    def target(self) -> ObjectReference:
        return self.found.target


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    named = await context.resolve_names(arguments["objectName"], arguments.get("objectType", ""))
    for found in named:
        require_single_object(found.target)
    notes: list[str] = []
    candidates = await _read_candidates(context, named, notes)
    objects = [each.found for each in candidates]
    details = [each.audit_details for each in objects]
    return Plan(
        lambda: _run(context, candidates, notes),
        [each.touch for each in objects],
        writes=True,
        changes=await asyncio.to_thread(_changes, context.system.name, candidates),
        row_count=len(objects),
        state_fingerprint=fingerprint(
            "".join(revisions_fingerprint(each.with_text_pool) for each in candidates)
        ),
        audit_details=details[0] if len(details) == 1 else {"objects": details},
    )


async def _read_candidates(
    context: AbapContext, named: list[ResolvedObject], notes: list[str]
) -> list[_ActivationCandidate]:
    """Read the named objects, and add their inactive includes and modules, which are drafts of theirs."""
    listed, revisions = await both(
        _inactive_entries(context), _read_all(context, [each.target for each in named])
    )

    async def read_text_pool(target: ObjectReference) -> TextPoolDraft | None:
        try:
            return await read_text_pool_draft(context.adt, target, listed)
        except SpileError as error:
            if error.details.get("status") not in (400, 403, 406, 500):
                raise
            notes.append(f"The text elements of {target.name} may still be inactive. {error.message}")
            return None

    async def complete(read: tuple[ResolvedObject, list[SourceRevision]]) -> _ActivationCandidate:
        target = read[0].target
        pool, programs = await both(read_text_pool(target), open_main_programs(context, target, notes))
        return _ActivationCandidate(*read, pool, programs)

    candidates = await map_concurrently(complete, zip(named, revisions, strict=True))
    added = await _inactive_parts(context, candidates, listed, notes)
    revisions = await _read_all(context, [each.target for each in added])
    return candidates + await map_concurrently(complete, zip(added, revisions, strict=True))


async def _inactive_parts(
    context: AbapContext,
    candidates: list[_ActivationCandidate],
    listed: list[ObjectReference],
    notes: list[str],
) -> list[ResolvedObject]:
    """Return the candidates' inactive includes and modules that the policy opens, and note the others."""
    keys = {each.target.key for each in candidates}
    parts = [each for each in map(object_of_entry, listed) if (each.group, GROUP) in keys]
    for sources in await map_concurrently(
        lambda each: read_parts(context.adt, each.target, (own.latest for own in each.revisions)), candidates
    ):
        parts += [part for part, revision in sources.items() if revision.is_inactive]
    added = []
    for part in sorted({each.uri: each for each in parts}.values(), key=lambda each: each.uri):
        if any(part.uri == each.target.uri for each in candidates):
            continue
        found = await context.locate(part, writes=True)
        if part.group or context.allows(found.touch):  # SAP activates a group only with its parts
            context.call.check_policy([found.touch])
            added.append(found)
        else:
            notes.append(
                f"The include {part.name} stays inactive, since the policy does not open it for writing."
            )
    return added


async def _inactive_entries(context: AbapContext) -> list[ObjectReference]:
    return await none_if_absent(inactive_entries(context.adt)) or []


def _changes(system: str, candidates: list[_ActivationCandidate]) -> list[Change]:
    changes = []
    for candidate in candidates:
        target = candidate.target
        note = f"{target.type} in {target.package}."
        inactive = [each for each in candidate.revisions if each.is_inactive]
        for revision in inactive:
            label = label_of(target, revision.include)
            diff = unified_diff(revision.active, revision.latest, label)
            changes.append(Change("activate", system, label, diff=diff, note=note))
        if not inactive:
            changes.append(
                Change("activate", system, target.name, note=f"{note} Its source does not change.")
            )
        if pool := candidate.text_pool:
            label = label_of(target, TEXT_POOL)
            diff = unified_diff(pool.revision.active, pool.revision.latest, label)
            changes.append(Change("activate", system, label, diff=diff, note="Its inactive text elements."))
    return changes


async def _run(context: AbapContext, candidates: list[_ActivationCandidate], notes: list[str]) -> Answer:
    targets = [each.target for each in candidates]
    async with context.write_lock() as lease:
        if changed := _changed_names(candidates, await _read_all(context, targets)):
            raise SpileError("conflict", f"{changed} has changed since it was shown. Nothing was activated.")
        await _require_valid_in_each_program(context, candidates, notes)
        lease.require_held()
        try:
            result = await _activate(context, candidates)
        except SpileError as error:
            if error.code == "outcome_unknown":
                error.details["readBack"] = {"state": await _read_back(context, candidates)}
            raise
        if not (dependencies := objects_outside(targets, result.preaudit_entries)):
            return await _verify_activation(context, candidates, result, notes)
    return await _activate_with_dependencies(context, targets, dependencies)


async def _require_valid_in_each_program(
    context: AbapContext, candidates: list[_ActivationCandidate], notes: list[str]
) -> None:
    """Check a shared include in each of its programs, since an activation checks it in only one."""
    shared = [
        (each.target, program) for each in candidates if len(each.programs) > 1 for program in each.programs
    ]
    results = await map_concurrently(
        lambda pair: check_syntax(context.adt, pair[0], INACTIVE, program=pair[1]), shared
    )
    for (include, program), messages in zip(shared, results, strict=True):
        if has_error(messages):
            raise _failure(context, f"{include.name} has errors in {program.name}.", messages, notes)


async def _activate(context: AbapContext, candidates: list[_ActivationCandidate]) -> ActivationResult:
    """Activate the objects, and then their text pools, which that leaves inactive."""
    keys = {each.target.key for each in candidates}
    references = [
        in_program(each.target, min(each.programs, key=lambda program: program.key not in keys, default=None))
        for each in candidates
    ]
    result = await activate(context.adt, references)
    pools = [each.text_pool.reference for each in candidates if each.text_pool]
    if not pools or result.preaudit_entries or has_error(result.messages):
        return result
    try:
        of_pools = await activate(context.adt, pools)
    except SpileError as error:
        error.message = (
            f"SAP took the source's activation, but not that of its text elements. {error.message}"
        )
        raise
    return replace(of_pools, messages=result.messages + of_pools.messages)


async def _read_back(context: AbapContext, candidates: list[_ActivationCandidate]) -> str:
    try:
        inactive, _ = await _read_inactive(context, candidates)
    except SpileError:
        return READ_BACK_FAILED
    return f"{', '.join(inactive)} is inactive so far." if inactive else "All the objects are active."


async def _read_inactive(
    context: AbapContext, candidates: list[_ActivationCandidate]
) -> tuple[list[str], list[list[SourceRevision]]]:
    """Return the names of what is inactive, and the present source of all candidates."""
    entries, now = await both(
        _inactive_entries(context), _read_all(context, [each.target for each in candidates])
    )
    listed = {object_of_entry(each).uri for each in entries if not text_pool_owner(each)}
    inactive = []
    for candidate, revisions in zip(candidates, now, strict=True):
        target = candidate.target
        replaced = {(each.include, each.active) for each in candidate.revisions if each.is_inactive}
        # SAP may go on listing a function group that it has activated.
        is_listed = target.uri in listed and target.type != GROUP
        if is_listed or any(
            each.is_inactive or (each.include, each.active) in replaced for each in revisions
        ):
            inactive.append(target.name)
        elif candidate.text_pool and await inactive_text_pool(context.adt, target, entries):
            inactive.append(f"the text pool (text elements) of {target.name}")
    return inactive, now


async def _read_all(context: AbapContext, targets: list[ObjectReference]) -> list[list[SourceRevision]]:
    return await map_concurrently(lambda target: read_revisions(context.adt, target), targets)


def _changed_names(candidates: list[_ActivationCandidate], now: list[list[SourceRevision]]) -> str:
    pairs = zip(candidates, now, strict=True)
    return ", ".join(
        each.target.name
        for each, revisions in pairs
        if revisions_fingerprint(revisions) != revisions_fingerprint(each.revisions)
    )


def _failure(context: AbapContext, reason: str, messages: list[CheckMessage], notes: list[str]) -> SpileError:
    shown = leading_messages(context, messages, notes)
    details = without_empty({"messages": shown, "notes": notes})
    return SpileError("backend_error", f"Activation failed: {reason}", activated=False, **details)


async def _verify_activation(
    context: AbapContext, candidates: list[_ActivationCandidate], result: ActivationResult, notes: list[str]
) -> Answer:
    """Read the objects back, and raise unless all are active."""
    refused = has_error(result.messages) or bool(result.preaudit_entries)
    reported = await with_source_lines(context.adt, result.messages, INACTIVE)
    try:
        async for _ in while_reads_may_lag():
            inactive, now = await _read_inactive(context, candidates)
            if refused or not inactive:
                break
    except SpileError as error:
        message = f"The activation was sent, and its outcome could not be read back: {error.message}"
        shown = leading_messages(context, reported, notes)
        raise SpileError("outcome_unknown", message, messages=shown) from None
    state = f"{', '.join(inactive)} is still inactive." if inactive else "SAP did not finish the activation."
    if refused or (inactive and result.did_nothing):
        raise _failure(context, state, reported, notes)
    messages = leading_messages(context, reported, notes)
    if inactive:
        message = f"SAP reported no error, but reads say that {state} They may lag; read it again later."
        raise SpileError("outcome_unknown", message, **without_empty({"messages": messages}))
    await _mark_active_in_journal(context, candidates)
    if changed := _changed_names(candidates, now):
        notes.append(f"The active text of {changed} differs from the one shown before; read it.")
    answer = {
        "activated": True,
        "objects": [each.target.name for each in candidates],
        "textElements": [each.target.name for each in candidates if each.text_pool],
        "mainPrograms": sorted({program.name for each in candidates for program in each.programs}),
        "messages": messages,
        "notes": notes,
    }
    return Answer(without_empty(answer))


async def _mark_active_in_journal(context: AbapContext, candidates: list[_ActivationCandidate]) -> None:
    """Record that the undos which waited for these objects' activation have taken effect."""
    with suppress(SpileError):  # the activation stands, and the console asks SAP too
        place = (await context.system.identity()).data_fingerprint
        active = {(place, *each.target.key) for each in candidates}
        journal = context.call.workspace.gate.journal
        await journal.mark_active(lambda source: (source.place, source.name, source.type) in active)


async def _activate_with_dependencies(
    context: AbapContext, targets: list[ObjectReference], dependencies: list[ObjectReference]
) -> Answer:
    """Activate the targets together with the objects that SAP says they need.

    That is a call of its own, so that the policy decides on it and an approver sees all of it.
    """
    if {each.key for each in dependencies} & {each.key for each in targets}:
        raise SpileError(
            "backend_error", "SAP asks for parts that Spile cannot place. Nothing was activated."
        )
    call = context.call
    arguments = {
        "objectName": [f"{each.name}:{each.type}" for each in targets + dependencies],
        "system": context.system.name,
    }
    try:
        return await call.toolbox.call("sap_activate", arguments, call.caller, call.client)
    except SpileError as error:
        names = ", ".join(each.name for each in dependencies)
        error.message = f"SAP activates this only together with {names}. {error.message}"
        raise


TOOLS = (
    Tool(
        "sap_activate",
        "Activate objects. Usually a person must approve the diff first.",
        (
            Argument("objectName", "list", "One, or A,B:BDEF to activate several together", required=True),
            Argument("objectType"),
        ),
        _plan,
        writes=True,
        destructive=True,
        approval=ApprovalDefaults(required=True, grantable=True),
    ),
)
