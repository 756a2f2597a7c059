"""The `sap_list_transports` and `sap_release_transport` tools."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from spile.abap.activation import inactive_objects
from spile.abap.client import none_if_absent
from spile.abap.objects import GROUP, OBJECT_TYPES, ObjectReference
from spile.abap.packages import group_parts
from spile.abap.source import SourceRevision, read_revisions, revisions_fingerprint
from spile.abap.text_edits import fingerprint
from spile.abap.transports import (
    TransportEntry,
    TransportRequest,
    list_transports,
    read_transport,
    release_transport,
    transport_number,
)
from spile.core.plan import Answer, Change, ObjectTouch, Plan
from spile.errors import SpileError
from spile.gate.request import ApprovalDefaults
from spile.tools.abap.context import POLICY_FILTER_NOTE, AbapContext, without_empty
from spile.tools.abap.transport_contents import EntryKey, TransportedObject, identify_entries, touch_of
from spile.tools.answers.size_limit import count_that_fit
from spile.tools.arguments import SKIP, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util import jsonio
from spile.util.concurrency import both, map_concurrently

# SAP lists entries without their packages, so each one shown costs a look-up.
_REQUESTS_PER_PAGE = 10
_MAX_LISTED_ENTRIES = 20
_ENTRIES_PER_PAGE = 200
_WRAPPING_BYTES = 100


async def _labels(
    context: AbapContext,
    entries: list[TransportEntry],
    notes: list[str],
    whole_request: Iterable[TransportEntry] = (),
) -> dict[EntryKey, str]:
    """Return a label for each entry that the policy allows the caller to read, and note what is left out."""
    by_key = await identify_entries(context, entries, whole_request)
    readable = await context.filter_readable([each.target for each in by_key.values() if each.exists])
    shown = {each.key for each in readable}
    for held in (each for each in by_key.values() if each.kind in ("deleted", "generated")):
        touch = await touch_of(context, held, writes=False)
        shown |= {held.target.key} if touch is None or context.allows(touch) else set()
    left_out = {each.kind for each in by_key.values() if each.target.key not in shown}
    notes += [POLICY_FILTER_NOTE] if left_out - {"unknown"} else []
    if "unknown" in left_out:
        notes.append("Entries that are no repository objects, such as table contents, are left out.")
    return {key: each.label for key, each in by_key.items() if each.target.key in shown}


def _transport_header(transport: TransportRequest) -> dict[str, Any]:
    names = ("number", "description", "owner", "status", "target")
    return without_empty({name: getattr(transport, name) for name in names})


def _describe_transport(transport: TransportRequest, labels: dict[tuple[str, str], str]) -> dict[str, Any]:
    objects = sorted(
        {labels[entry.object_key()] for entry in transport.entries if entry.object_key() in labels}
    )
    tasks = [_describe_transport(task, labels) for task in transport.tasks]
    return without_empty(_transport_header(transport) | {"objects": objects, "tasks": tasks})


async def _list(call: ToolCall, arguments: Arguments) -> Plan:
    context, skip = AbapContext(call, arguments.get("system")), arguments.get("skip", 0)
    if not arguments.get("transport"):
        return Plan(lambda: _list_open(context, skip))
    transport = await read_transport(context.adt, transport_number(arguments["transport"]))
    return Plan(
        lambda: _list_contents(context, transport, skip), audit_details={"transport": transport.number}
    )


async def _list_open(context: AbapContext, skip: int) -> Answer:
    listed = await list_transports(context.adt, await context.adt.user())
    end = skip + _REQUESTS_PER_PAGE
    page = await map_concurrently(lambda each: _with_contents(context, each), listed[skip:end])
    long = [each.number for each in page if len(each.all_entries) > _MAX_LISTED_ENTRIES]
    entries = [entry for each in page if each.number not in long for entry in each.all_entries]
    notes: list[str] = []
    labels = await _labels(context, entries, notes)
    if long:
        notes.append(f"For the objects of {', '.join(long)}, give transport.")
    shown = [_describe_transport(each, {} if each.number in long else labels) for each in page]
    head = {"count": len(listed), "nextSkip": end if end < len(listed) else None, "notes": notes}
    return Answer(context.page(head, "transports", [*listed[:skip], *shown], skip))


async def _with_contents(context: AbapContext, listed: TransportRequest) -> TransportRequest:
    """Read a listed request on its own, as the list may leave objects out.

    A request that cannot be read on its own must not hide the others, so it stays as listed.
    """
    try:
        return await read_transport(context.adt, listed.number)
    except SpileError as error:
        if error.code in ("object_unresolved", "unsupported"):
            return listed
        raise


async def _list_contents(context: AbapContext, transport: TransportRequest, skip: int) -> Answer:
    by_key = {
        (each.number, entry.object_key()): entry
        for each in (transport, *transport.tasks)
        for entry in each.entries
    }
    held = list(by_key)
    window = held[skip : skip + _ENTRIES_PER_PAGE]
    notes: list[str] = []
    labels = await _labels(context, [by_key[each] for each in window], notes, transport.all_entries)
    # `skip` counts SAP's entries, refused ones too, so that a page needs only its own look-ups.
    rows = [
        (index, [number, labels[key]]) for index, (number, key) in enumerate(window, skip) if key in labels
    ]
    answer = _transport_header(transport) | {
        "tasks": [_transport_header(task) for task in transport.tasks],
        "columns": ["in", "object"],
    }
    shown = count_that_fit(
        [row for _, row in rows], context.max_bytes - jsonio.size(answer) - _WRAPPING_BYTES
    )
    end = rows[shown][0] if shown < len(rows) else skip + len(window)
    rest = {
        "nextSkip": end if end < len(held) else None,
        "notes": notes,
    }
    return Answer(without_empty(answer | rest) | {"rows": [row for _, row in rows[:shown]]})


async def _release(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    transport = await read_transport(context.adt, transport_number(arguments["transport"]))
    if transport.status != "open":
        raise SpileError("conflict", f"{transport.number} is not open; its status is: {transport.status}.")
    held, touches = await _authorize_contents(context, transport)
    objects = [each.target for each in held if each.exists]
    state, obstacle = await _read_state(context, transport, objects)

    async def run() -> Answer:
        async with context.write_lock() as lease:
            await _require_ready(context, transport, objects, state)
            lease.require_held()
            messages = await release_transport(context.adt, transport)
        return Answer(without_empty({"transport": transport.number, "released": True, "messages": messages}))

    note = f"{transport.description} (owner {transport.owner}, target {transport.target or 'none'})"
    changes = [Change("release", context.system.name, transport.number, note=note)]
    changes += [Change("transport", context.system.name, each.label, note=each.note) for each in held]
    return Plan(
        run,
        touches,
        writes=True,
        changes=changes,
        state_fingerprint=state,
        blocked_by=obstacle,
        developer=await context.adt.user(),
        audit_details={"transport": transport.number},
    )


async def _authorize_contents(
    context: AbapContext, transport: TransportRequest
) -> tuple[list[TransportedObject], list[ObjectTouch]]:
    """Return what a request holds and its touches. Raise unless all of it is open for writing."""
    by_key = await identify_entries(context, transport.all_entries)
    for entry in transport.all_entries:
        if by_key[entry.object_key()].kind == "unknown":
            message = (
                f"{transport.number} holds {entry.program_id} {entry.type} {entry.name}, which is no"
                " repository object that Spile can look up. A person has to release it, in transaction SE09."
            )
            raise SpileError("object_unresolved", message, target="transport")
    contents, touches = [], []
    for held in {each.target.key: each for each in by_key.values()}.values():
        if held.exists:
            held = replace(held, target=(await context.locate(held.target)).target)
        if touch := await touch_of(context, held, writes=True):
            context.call.check_policy([touch])
            touches.append(touch)
        elif not _has_approver(context):
            message = f"SAP does not tell the package of {held.label}, so releasing it needs an approver."
            raise SpileError("object_unresolved", message, target="transport")
        contents.append(held)
    return contents, touches


def _has_approver(context: AbapContext) -> bool:
    entry = (context.call.workspace.gate.policy.tools or {}).get("sap_release_transport")
    return entry is None or entry.requires_approval is not False or bool(entry.separation_of_duties)


async def _revisions(
    context: AbapContext, objects: list[ObjectReference]
) -> dict[ObjectReference, list[SourceRevision]]:
    targets = [each for each in objects if each.type in OBJECT_TYPES]
    for group in [each for each in targets if each.type == GROUP]:
        targets += await none_if_absent(group_parts(context.adt, group)) or ()
    revisions = await map_concurrently(lambda each: read_revisions(context.adt, each), targets)
    return dict(zip(targets, revisions, strict=True))


async def _read_state(
    context: AbapContext, transport: TransportRequest, objects: list[ObjectReference]
) -> tuple[str, str]:
    """Return a fingerprint of the request with its sources, and what has to happen before its release."""
    revisions, own = await both(_revisions(context, objects), none_if_absent(inactive_objects(context.adt)))
    sources = "".join(map(revisions_fingerprint, revisions.values()))
    return fingerprint(repr(transport.all_entries) + sources), _obstacle(revisions, own or ())


async def _require_ready(
    context: AbapContext, transport: TransportRequest, objects: list[ObjectReference], state: str
) -> None:
    present, obstacle = await _read_state(context, transport, objects)
    if present != state:
        raise SpileError(
            "conflict", f"An object in {transport.number} has just changed. Nothing was released."
        )
    if obstacle:
        raise SpileError("conflict", f"Nothing was released. {obstacle}")


def _obstacle(revisions: dict[ObjectReference, list[SourceRevision]], own: Iterable[ObjectReference]) -> str:
    """Return which objects to activate first, if any. Inactive objects would make the release hang."""
    listed = {name for each in own for name in (each.key, (each.group, GROUP))}
    inactive = dict.fromkeys(
        target.name
        for target, includes in revisions.items()
        if target.key in listed or any(each.is_inactive for each in includes)
    )
    return f"Activate {', '.join(inactive)} first." if inactive else ""


TOOLS = (
    Tool(
        "sap_list_transports",
        "The SAP user's open transport requests with tasks and objects, or one request.",
        (Argument("transport"), SKIP),
        _list,
    ),
    Tool(
        "sap_release_transport",
        "Release a request and its tasks, for good. Another person must approve.",
        # Some servers let the agent name the approver. Here only a signature counts.
        (Argument("transport", required=True), Argument("approver", listed=False)),
        _release,
        writes=True,
        destructive=True,
        approval=ApprovalDefaults(required=True, separation_of_duties=True),
    ),
)
