"""The `sap_read_dumps` tool, which shows the short dumps of programs that the policy allows."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from spile.abap.client import none_if_absent
from spile.abap.dumps import (
    CallFrame,
    Dump,
    DumpDetail,
    detail_from_list,
    list_dumps,
    read_dump,
    read_dump_text,
    summary_call_stack,
    summary_without_values,
)
from spile.abap.objects import object_of_program
from spile.abap.positions import with_source_lines
from spile.abap.source import ACTIVE
from spile.core.plan import Answer, Plan
from spile.errors import SpileError, invalid_argument
from spile.tools.abap.context import POLICY_FILTER_NOTE, AbapContext
from spile.tools.answers.size_limit import page_of_lines
from spile.tools.arguments import SKIP, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import map_concurrently

_MAX_DUMPS = 50
_CLOSED_CALLS = "    (calls in objects that the policy closes)"
_ONLY_LISTED = "This release gives only a dump's summary; transaction ST22 shows the rest."
_WITHHELD = "The values of variables are left out; transaction ST22 shows them."


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    context, skip = AbapContext(call, arguments.get("system")), arguments.get("skip", 0)
    if arguments.get("id"):
        return await _plan_one(context, arguments["id"], skip)
    user = arguments.get("user", "").strip().upper().removeprefix("*")
    if not re.fullmatch(r"[\w.@/-]{0,40}", user):
        raise invalid_argument("user", f"{user[:100]!r} is not the name of an SAP user.")
    return Plan(lambda: _list(context, user, skip))


async def _newest(context: AbapContext, user: str) -> tuple[list[Dump], bool]:
    """Return one user's newest dumps, or else everyone's and the SAP user's, and whether SAP has more."""
    users = [user] if user else dict.fromkeys(("", await context.adt.user()))
    lists = await map_concurrently(lambda each: list_dumps(context.adt, each, _MAX_DUMPS), users)
    dumps = {each.id: each for listed in lists for each in listed if user in ("", each.user.upper())}
    more = any(len(each) >= _MAX_DUMPS for each in lists)
    return sorted(dumps.values(), key=lambda each: each.time, reverse=True), more


async def _readable(context: AbapContext, owners: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return those of these names and types whose object the policy allows."""
    keys = sorted(set(owners))
    found = await map_concurrently(lambda key: context.find_unique(*key), keys)
    shown = {each.key for each in await context.filter_readable([each for each in found if each])}
    return {key for key, each in zip(keys, found, strict=True) if each and each.key in shown}


async def _list(context: AbapContext, user: str, skip: int) -> Answer:
    dumps, more = await _newest(context, user)
    owners = {each.program: object_of_program(each.program) for each in dumps}
    shown = await _readable(context, owners.values())
    rows = [
        [each.time, each.error, owners[each.program][0], each.user, each.id]
        for each in dumps
        if owners[each.program] in shown
    ]
    notes = [POLICY_FILTER_NOTE] if len(rows) < len(dumps) else []
    if more:
        notes.append(f"Only the newest {_MAX_DUMPS} dumps were looked at; transaction ST22 has the rest.")
    if 0 < await context.adt.release() < 753:
        notes.append("Below release 7.53, SAP lists only the last 24 hours.")
    head = {"columns": ["time", "error", "object", "user", "id"], "notes": notes}
    return Answer(context.page(head, "rows", rows, skip))


async def _from_list(context: AbapContext, dump_id: str) -> DumpDetail:
    for dump in (await _newest(context, ""))[0]:
        if unquote(dump.id) == unquote(dump_id.strip()):
            return detail_from_list(dump)
    raise SpileError("not_found", "SAP has no such dump; sap_read_dumps lists them.", target="id")


async def _call_stack(context: AbapContext, frames: list[CallFrame]) -> list[str]:
    shown = await _readable(context, (each.owner for each in frames))
    placed = iter(
        await with_source_lines(context.adt, [each for each in frames if each.owner in shown], ACTIVE)
    )
    lines = ["Call stack, the innermost call first"] if frames else []
    for frame in frames:
        if frame.owner in shown:
            lines.append(f"    {frame.procedure}: {next(placed).position}")
        elif lines[-1] != _CLOSED_CALLS:
            lines.append(_CLOSED_CALLS)
    return lines


async def _plan_one(context: AbapContext, dump_id: str, skip: int) -> Plan:
    whole = await none_if_absent(read_dump(context.adt, dump_id))
    detail = whole or await _from_list(context, dump_id)
    # The source extract is that of the include, which may lie in another package than the program.
    owners = [
        object_of_program(detail.dump.program),
        *([detail.terminated_in.key] if detail.terminated_in else []),
    ]
    objects = []
    for owner in owners:
        if (hit := await context.find_unique(*owner)) is None:
            raise SpileError("object_unresolved", "The program of this dump cannot be found.", target="id")
        objects.append(await context.authorize(hit))

    async def run() -> Answer:
        [placed] = await with_source_lines(context.adt, [detail], ACTIVE)
        dump, where = detail.dump, f" It ended in {placed.position}." if placed.position.object else ""
        head = f"{dump.error} in {objects[0].target.name} at {dump.time}, user {dump.user}.{where}"
        if whole and (chapters := await none_if_absent(read_dump_text(context.adt, detail))):
            head, (text, frames) = f"{head} {_WITHHELD}", chapters
        else:
            head = f"{head} {_ONLY_LISTED}"
            text, frames = summary_without_values(dump.summary), summary_call_stack(dump.summary)
        lines = text + await _call_stack(context, frames)
        return Answer(page_of_lines(head, lines, skip, context.max_bytes))

    return Plan(run, [each.touch for each in objects], audit_details=objects[0].audit_details)


TOOLS = (
    Tool("sap_read_dumps", "List short dumps, or read one.", (Argument("id"), Argument("user"), SKIP), _plan),
)
