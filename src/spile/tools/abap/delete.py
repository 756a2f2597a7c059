"""The `sap_delete_object` tool, and the undo of a creation, which deletes too."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from spile.abap.client import none_if_absent
from spile.abap.deletion import content_fingerprint, delete_object, read_backup, written_parts
from spile.abap.diff import unified_diff
from spile.abap.forms.new_objects import NewObject
from spile.abap.objects import BINDING, GROUP, OBJECT_TYPES, PACKAGE, TABLE, ObjectReference
from spile.abap.packages import package_contents
from spile.abap.publishing import read_binding
from spile.abap.repository import find_by_name
from spile.abap.source import label_of
from spile.abap.text_edits import fingerprint
from spile.abap.transports import optional_transport_number, read_recording
from spile.abap.where_used import find_usages
from spile.core.partial_write import PartialWriteError
from spile.core.plan import Answer, Change, Plan
from spile.errors import SpileError
from spile.gate.request import ApprovalDefaults
from spile.tools.abap.build_undo import CreationUndo, DeletionUndo, transport_of
from spile.tools.abap.context import AbapContext, ResolvedObject, without_empty
from spile.tools.abap.create import plan_creation
from spile.tools.abap.new_objects import in_dependency_order
from spile.tools.arguments import PREVIEW, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import both, map_concurrently

_MAX_NAMED_USERS = 50


@dataclass(frozen=True, slots=True)
class _DeletionStep:
    """An object to delete, as it was when the call was planned."""

    found: ResolvedObject
    backup: NewObject
    active: dict[tuple[str, str], str]  # a fingerprint of its active version, and of those of its parts
    parts: list[NewObject]  # a function group's modules and includes, which go with it
    users: list[ObjectReference] | None  # outside this call; None if SAP has no where-used list
    transport: str


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    transport = optional_transport_number(arguments.get("transport"))
    context, preview = AbapContext(call, arguments.get("system")), arguments.get("preview", False)
    objects = await context.resolve_names(arguments["objectName"], arguments.get("objectType", ""))
    return await _plan_deletion(context, await _plan_steps(context, objects, transport, False), preview)


async def plan_creation_undo(context: AbapContext, undo: CreationUndo) -> Plan:
    """Plan the deletion of what a call made, unless it has changed since."""
    hits = await map_concurrently(lambda each: find_by_name(context.adt, each.name, each.type), undo.objects)
    objects = [await context.authorize(found[0], writes=True) for found in hits if found]
    if not objects:
        raise SpileError(
            "conflict", "None of the objects of that change exists, so there is nothing to undo."
        )
    steps = await _plan_steps(context, objects, undo.transport, True)
    made = {(each.name, each.type): each for each in undo.objects}
    for step in steps:
        left = {each.key: made[each.key].content for each in _backups([step]) if each.key in made}
        now = {each.key: content_fingerprint(each) for each in _backups([step])}
        if all(left.values()) and left != now:
            message = f"{step.backup.name} has changed since it was created, so undoing that would lose work."
            raise SpileError("conflict", f"{message} sap_delete_object deletes it all the same.")
    plan = await _plan_deletion(context, steps, preview=True)
    plan.preview = False
    was_active = {key: each.active for key, each in made.items()}
    if any(each.users or not each.active.items() <= was_active.items() for each in steps):
        # What has been activated can hold data and have users, so that is a deletion like any other.
        call, names = context.call, [each.backup.label for each in steps]
        transport = next((each.transport for each in steps if each.transport), "")
        arguments = {"objectName": names, "transport": transport, "system": context.system.name}
        plan.run = lambda: call.toolbox.call("sap_delete_object", arguments, call.caller, call.client)
        plan.row_count = 0
    return plan


async def plan_deletion_undo(context: AbapContext, undo: DeletionUndo) -> Plan:
    """Plan the creation of what a call deleted. An object whose deletion was in doubt may still be there."""

    async def is_unchanged(backup: NewObject) -> bool:
        if not (hits := await find_by_name(context.adt, *backup.key)):
            return False
        target = (await context.authorize(hits[0], writes=True)).target
        now, _ = await read_backup(context.adt, target)
        return content_fingerprint(now) == content_fingerprint(backup)

    unchanged = await map_concurrently(is_unchanged, undo.objects)
    if all(unchanged):
        raise SpileError("conflict", "All the objects of that change exist, so there is nothing to undo.")
    gone = [each for each, is_there in zip(undo.objects, unchanged, strict=True) if not is_there]
    return await plan_creation(context, gone, undo.transport, is_undo=True)


async def _plan_steps(
    context: AbapContext, objects: Sequence[ResolvedObject], transport: str, is_undo: bool
) -> list[_DeletionStep]:
    adt, keys = context.adt, {each.target.key for each in objects}

    async def read_restorable(target: ObjectReference) -> tuple[NewObject, str]:
        backup, active = await read_backup(adt, target)
        if not backup.package:
            raise SpileError(
                "unsupported", f"{target.name} is a top package, which Spile could not bring back."
            )
        return backup, active

    async def step_for(found: ResolvedObject) -> _DeletionStep:
        target = found.target
        await _require_deletable(context, target, keys)
        parts = await _resolve_parts(context, target) if target.type == GROUP else []
        used = [] if target.type == PACKAGE else [target, *parts]
        ((backup, active), *read_parts), (lists, recording) = await both(
            map_concurrently(read_restorable, [target, *parts]),
            both(
                map_concurrently(lambda each: none_if_absent(find_usages(adt, each)), used),
                read_recording(adt, target, target.uri),
            ),
        )
        users = {each.used_by.key: each.used_by for listed in lists for each in listed or ()}
        outside = (
            None if None in lists else [users[key] for key in sorted(users) if _is_outside(users[key], keys)]
        )
        request = transport_of(recording, target.name, transport, is_undo)
        actives = {backup.key: active} | {each.key: digest for each, digest in read_parts}
        return _DeletionStep(found, backup, actives, [each for each, _ in read_parts], outside, request)

    # A group takes its modules with it.
    wholes = [each for each in objects if (each.target.group, GROUP) not in keys]
    steps = {each.backup.key: each for each in await map_concurrently(step_for, wholes)}
    return [
        steps[each.key] for each in reversed(in_dependency_order([each.backup for each in steps.values()]))
    ]


def _is_outside(other: ObjectReference, keys: set[tuple[str, str]]) -> bool:
    """Whether an object is neither among those to delete, nor a part of a function group among them."""
    return other.key not in keys and (other.group, GROUP) not in keys


async def _resolve_parts(context: AbapContext, group: ObjectReference) -> list[ObjectReference]:
    parts = await written_parts(context.adt, group)
    return [(await context.authorize(each, writes=True)).target for each in parts]


async def _require_deletable(
    context: AbapContext, target: ObjectReference, keys: set[tuple[str, str]]
) -> None:
    if target.type not in OBJECT_TYPES:
        raise SpileError(
            "unsupported", f"Spile cannot delete a {target.type}, as it could not bring it back."
        )
    if target.type == BINDING:
        binding = await read_binding(context.adt, target)
        if binding.published:
            message = f"{target.name} is published. First call sap_publish_service with unpublish."
            raise SpileError("conflict", message)
        if binding.settings is None:
            message = f"{target.name} does not bind one OData service, so Spile could not bring it back."
            raise SpileError("unsupported", message)
    if target.type == PACKAGE:
        contents = await package_contents(context.adt, target.name)
        if any(_is_outside(each, keys) for each in contents):
            raise SpileError("conflict", f"The package {target.name} is not empty. Nothing was deleted.")


async def _plan_deletion(context: AbapContext, steps: list[_DeletionStep], preview: bool) -> Plan:
    transport = next((each.transport for each in steps if each.transport), "")
    undo = DeletionUndo(
        context.system.name, (await context.system.identity()).parts, transport, _backups(steps)
    )
    return Plan(
        lambda: _run(context, steps, undo),
        [each.found.touch for each in steps],
        writes=True,
        changes=[await _change(context, each, for_caller=preview) for each in steps],
        state_fingerprint=fingerprint(
            "".join([*map(content_fingerprint, undo.objects), *(repr(each.active) for each in steps)])
        ),
        preview=preview,
        row_count=len(undo.objects),
        undo=undo.record(),
        audit_details={"objects": [each.label for each in undo.objects], "transport": transport},
    )


def _backups(steps: Sequence[_DeletionStep]) -> list[NewObject]:
    return [backup for each in steps for backup in (each.backup, *each.parts)]


async def _change(context: AbapContext, step: _DeletionStep, *, for_caller: bool) -> Change:
    """Describe a deletion. An approver sees the users that the policy closes to the caller, too."""
    users = step.users or []
    shown = (await context.filter_readable(users) if for_caller else users)[:_MAX_NAMED_USERS]
    names = [f"{each.type} {each.name} ({each.package})" for each in shown]
    names += [f"{len(users) - len(shown)} not shown"] if len(users) > len(shown) else []
    usage = f"Used by {', '.join(names)}." if users else "Nothing else uses it."
    notes = [
        f"{step.backup.type} in {step.backup.package}.",
        "This release cannot say where it is used." if step.users is None else usage,
        "Its rows are lost for good." if step.backup.type == TABLE else "",
        f"Recorded in {step.transport}." if step.transport else "",
    ]
    diffs = [
        unified_diff(text, "", label_of(ObjectReference(*backup.key), include))
        for backup in _backups([step])
        for include, text in backup.sources.items()
    ]
    note = " ".join(filter(None, notes))
    return Change("delete", context.system.name, step.backup.name, diff="".join(diffs), note=note)


async def _run(context: AbapContext, steps: list[_DeletionStep], undo: DeletionUndo) -> Answer:
    notes: list[str] = []
    async with context.write_lock() as lease:
        for index, step in enumerate(steps):
            try:
                lease.require_held()
                await _require_same_parts(context, step)
                await delete_object(context.adt, step.found.target, step.backup, step.transport, notes)
            except SpileError as error:
                raise _failure(error, steps, index, undo) from None
    deleted = [each.label for each in undo.objects]
    return Answer(without_empty({"deleted": deleted, "transport": undo.transport, "notes": notes}))


async def _require_same_parts(context: AbapContext, step: _DeletionStep) -> None:
    if step.backup.type == GROUP:
        parts = await _resolve_parts(context, step.found.target)
        now = await map_concurrently(lambda each: read_backup(context.adt, each), parts)
        if [content_fingerprint(each) for each, _ in now] != list(map(content_fingerprint, step.parts)):
            raise SpileError("conflict", f"{step.backup.name} has just changed, and was not deleted.")


def _failure(error: SpileError, steps: list[_DeletionStep], index: int, undo: DeletionUndo) -> SpileError:
    """Return the error with exactly what is gone now."""
    end = index + 1 if error.code == "outcome_unknown" else index
    error.details |= {
        "deleted": [each.label for each in _backups(steps[:index])],
        "failed": steps[index].backup.label,
    }
    error.details |= without_empty({"notDeleted": [each.label for each in _backups(steps[end:])]})
    if index:
        error.message += " What is listed as deleted is gone; undo_change brings it back."
    if not end:
        return error
    return PartialWriteError(error, msgspec.structs.replace(undo, objects=_backups(steps[:end])).record())


TOOLS = (
    Tool(
        "sap_delete_object",
        "Delete objects. Usually a person must approve.",
        (
            Argument("objectName", "list", "One, or A,B:BDEF", required=True),
            Argument("objectType"),
            Argument("transport"),
            PREVIEW,
        ),
        _plan,
        writes=True,
        destructive=True,
        approval=ApprovalDefaults(required=True),
    ),
)
