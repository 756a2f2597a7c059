"""The `sap_read_source` tool, which reads a whole source, one include, one method or some lines."""

import re
from functools import partial

from spile.abap.objects import CLASS, MAIN, ObjectReference
from spile.abap.read_versions import EXCERPT, WHOLE, record_other_version, record_read
from spile.abap.source import (
    ACTIVE,
    INACTIVE,
    SourceRevision,
    label_of,
    read_revision,
    read_revisions,
)
from spile.abap.text_edits import (
    MethodSpan,
    find_method,
    fingerprint,
    line_at,
    lines_of,
    matching_methods,
    methods_of,
)
from spile.core.plan import Answer, Plan
from spile.errors import invalid_argument
from spile.tools.abap.context import INCLUDE, OBJECT_ARGUMENTS, AbapContext
from spile.tools.abap.versions import LIST, difference, source_of, version_argument, version_list
from spile.tools.answers.size_limit import page_of_lines
from spile.tools.arguments import SKIP, Argument, Arguments
from spile.tools.definition import Tool, ToolCall

ETAG_LENGTH = 10
_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:(-|–|\.\.|:|,)\s*([0-9]{1,9})?\s*)?")


async def revision_for(context: AbapContext, target: ObjectReference, arguments: Arguments) -> SourceRevision:
    """Read the include that was named, else the one that holds the method, trying the main one first."""

    def holds_method(revision: SourceRevision) -> bool:
        return bool(matching_methods(methods_of(revision.latest), arguments["method"]))

    first = await read_revision(context.adt, target, arguments.get("include", MAIN))
    if "include" in arguments or not arguments.get("method") or target.type != CLASS or holds_method(first):
        return first
    holding = [*filter(holds_method, await read_revisions(context.adt, target))]
    if len(holding) > 1:
        message = f"Several includes have a method {arguments['method']}; name one."
        options = [each.include for each in holding]
        raise invalid_argument("include", message, options)
    return holding[0] if holding else first


def _line_range(text: str) -> tuple[int, int | None]:
    if found := _RANGE.fullmatch(text):
        first = int(found[1])
        last = int(found[3] or first)
        if 1 <= first <= last:
            to_the_end = found[2] and not found[3]
            return first, None if to_the_end else last
    raise invalid_argument("lines", "lines must be a range from line 1 on, such as 10-40.")


def _method_lines(source: str, method: MethodSpan) -> tuple[int, list[str]]:
    before = source[source.rfind("\n", 0, method.start) + 1 : method.start]
    indent = "" if before.strip() else before
    return line_at(source, method.start), lines_of(indent + source[method.start : method.end])


async def _read_source(call: ToolCall, arguments: Arguments) -> Plan:
    if arguments.get("method") and arguments.get("lines"):
        raise invalid_argument("lines", "Give method or lines, not both.")
    wanted = _line_range(arguments["lines"]) if arguments.get("lines") else None
    version, compared = version_argument(arguments, "version", LIST), version_argument(arguments, "diffFrom")
    if compared and (wanted or version == LIST or arguments.get("method")):
        raise invalid_argument("diffFrom", "diffFrom compares two whole versions.")
    call.workspace.expect_read_versions()
    context = AbapContext(call, arguments.get("system"))
    found = await context.resolve_arguments(arguments)

    async def run() -> Answer:
        target, skip = found.target, arguments.get("skip", 0)
        if version == LIST and not arguments.get("method"):
            return Answer(await version_list(context, target, arguments.get("include", MAIN), skip))
        revision = await revision_for(context, target, arguments)
        if version == LIST:
            return Answer(await version_list(context, target, revision.include, skip))
        if compared:
            return Answer(await difference(context, target, revision, compared, version, skip))
        return Answer(await _source_page(context, target, revision, arguments | {"version": version}, wanted))

    return Plan(run, [found.touch], audit_details=found.audit_details)


async def _source_page(
    context: AbapContext,
    target: ObjectReference,
    revision: SourceRevision,
    arguments: Arguments,
    wanted: tuple[int, int | None] | None,
) -> str:
    include, skip, asked = revision.include, arguments.get("skip", 0), arguments["version"]
    inactive = revision.is_inactive and asked != ACTIVE
    source = await source_of(context, target, revision, asked)
    every_line = lines_of(source)
    first, lines, part = 1, every_line, EXCERPT if skip else WHOLE
    if arguments.get("method"):
        method = find_method(methods_of(source), arguments["method"])
        (first, lines), part = _method_lines(source, method), method.full_name
    elif wanted:
        first, lines, part = wanted[0], every_line[wanted[0] - 1 : wanted[1]], EXCERPT
    if skip >= len(lines) and (skip or wanted):
        message = f"That is past the end; {label_of(target, include)} has {len(every_line)} lines."
        raise invalid_argument("skip" if lines else "lines", message)

    digest = fingerprint(source)
    version = INACTIVE if inactive else ACTIVE
    if asked.isdecimal() or (revision.is_inactive and not inactive):
        version = f"version {asked}" if asked.isdecimal() else f"{ACTIVE} (an inactive version exists)"
        update = partial(record_other_version, digest)
    else:
        update = partial(record_read, part, digest)
    async with context.call.workspace.recording_read_versions() as versions:
        if versions:
            versions.record(await context.read_version_key(target, include), update)

    position = f"from line {first + skip} of {len(every_line)}" if lines else "empty"
    head = f"{label_of(target, include)} ({target.type}, {target.package}) {version}, {position}"
    return page_of_lines(f"{head}, etag {digest[:ETAG_LENGTH]}", lines, skip, context.max_bytes)


TOOLS = (
    Tool(
        "sap_read_source",
        "Read source code, after one line of facts. The inactive version, if there is one.",
        (
            *OBJECT_ARGUMENTS,
            Argument("method", description="name, or local_class->name"),
            Argument("lines", description="10-40"),
            INCLUDE,
            Argument("version", description="active, a number, or list"),
            Argument("diffFrom", description="A version"),
            SKIP,
        ),
        _read_source,
    ),
)
