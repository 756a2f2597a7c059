"""The `sap_search_objects` tool: objects by name, a package's contents, and the inactive objects."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from spile.abap.activation import inactive_objects
from spile.abap.client import none_if_absent
from spile.abap.objects import GROUP, MODULE, PACKAGE, ObjectReference, is_of_type, object_type
from spile.abap.packages import group_parts, package_contents
from spile.abap.repository import search
from spile.core.plan import Answer, Plan
from spile.errors import invalid_argument
from spile.tools.abap.context import POLICY_FILTER_NOTE, AbapContext
from spile.tools.abap.scope import allowed_package_contents, resolve_package
from spile.tools.abap.text_search import find_text
from spile.tools.arguments import LIMIT, SKIP, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import map_concurrently

_DEFAULT_HITS = 50
_MAX_HITS = 1000
_PATTERN = re.compile(r"[\w/$*+=<>-]{1,120}", re.ASCII)


@dataclass(frozen=True, slots=True)
class _ObjectQuery:
    """The name pattern, type and package that hits must have. Each may be empty."""

    pattern: str
    type: str
    package: str

    def matches(self, hit: ObjectReference) -> bool:
        return is_of_type(hit.type, self.type) and fnmatchcase(
            hit.name, self.pattern.replace("+", "?") or "*"
        )


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    pattern = arguments.get("pattern", "").strip().upper()
    type_ = object_type(arguments.get("objectType", ""))
    text, inactive = arguments.get("text", ""), arguments.get("inactive")
    is_valid = _PATTERN.fullmatch(pattern) if pattern else arguments.get("package") or text or inactive
    if not is_valid:
        message = "Give a package, or a pattern of name characters and *, such as ZCL_SALES*."
        raise invalid_argument("pattern", message)
    if text and inactive:
        raise invalid_argument("text", "Give text or inactive, not both.")
    package = await resolve_package(context, arguments["package"]) if arguments.get("package") else None
    query = _ObjectQuery(pattern, type_, package.target.name if package else "")
    skip = arguments.get("skip", 0)
    end = skip + (arguments.get("limit") or _DEFAULT_HITS)

    async def run() -> Answer:
        notes: list[str] = []
        if text:
            columns = ["name", "type", "include", "line", "text"]
            rows, complete = await find_text(context, text, query.package, query.matches, end + 1, notes)
        else:
            batches = _inactive(context, query) if inactive else _by_name(context, query, notes)
            hits, complete = await _first_readable(context, batches, end + 1, notes)
            width = 4 if any(each.description for each in hits) else 3
            columns = ["name", "type", "package", "description"][:width]
            rows = [[each.name, each.type, each.package, each.description][:width] for each in hits]
        head: dict[str, Any] = {"columns": columns, "count": len(rows) if complete else None}
        head |= {"notes": list(dict.fromkeys(notes)), "nextSkip": end if end < len(rows) else None}
        return Answer(context.page(head, "rows", rows[:end], skip))

    return Plan(run, [package.touch], audit_details=package.audit_details) if package else Plan(run)


async def _first_readable(
    context: AbapContext,
    batches: AsyncIterator[tuple[list[ObjectReference], bool]],
    wanted: int,
    notes: list[str],
) -> tuple[list[ObjectReference], bool]:
    """Return the first readable hits, and whether those are all. Each batch says whether it is the last."""
    shown: list[ObjectReference] = []
    seen: set[tuple[str, str]] = set()
    async for batch, is_last in batches:
        fresh = [each for each in batch if each.key not in seen]
        seen.update(each.key for each in fresh)
        readable, undecided = await context.first_readable(fresh, max(wanted - len(shown), 1))
        shown += readable
        notes += [POLICY_FILTER_NOTE] if len(readable) + undecided < len(fresh) else []
        if len(shown) >= wanted:
            return shown, is_last and not undecided
    return shown, True


async def _inactive(
    context: AbapContext, query: _ObjectQuery
) -> AsyncIterator[tuple[list[ObjectReference], bool]]:
    hits = sorted(filter(query.matches, await inactive_objects(context.adt)), key=lambda each: each.key)
    if query.package:
        hits = [each for each in await context.filter_readable(hits) if each.package == query.package]
    yield hits, True


async def _by_name(
    context: AbapContext, query: _ObjectQuery, notes: list[str]
) -> AsyncIterator[tuple[list[ObjectReference], bool]]:
    # SAP's search ignores a package when it looks for packages, and keeps modules under their groups.
    not_searchable = query.type and (is_of_type(PACKAGE, query.type) or is_of_type(MODULE, query.type))
    if query.package and (query.pattern in ("", "*") or not_searchable):
        yield await _matching(context, query, await package_contents(context.adt, query.package)), True
        return
    hits, more = await search(context.adt, query.pattern, query.type, query.package, _MAX_HITS)
    if not more:
        yield hits, True
        return
    notes.append(f"SAP stopped at {_MAX_HITS} hits, so there may be more; narrow the search.")
    # SAP cannot page a search, and other objects must not crowd out those that the agent works on.
    described = {each.key: each for each in hits}
    packages = allowed_package_contents(context, query.package)
    async for contents in packages:
        yield [described.get(each.key, each) for each in await _matching(context, query, contents)], False
        break
    yield hits, False
    async for contents in packages:
        yield await _matching(context, query, contents), False


async def _matching(
    context: AbapContext, query: _ObjectQuery, contents: list[ObjectReference]
) -> list[ObjectReference]:
    """Return a package's matching objects, with the function modules that SAP lists under their groups."""
    groups = [each for each in contents if each.type == GROUP and is_of_type(MODULE, query.type)]
    parts = await map_concurrently(lambda group: none_if_absent(group_parts(context.adt, group)), groups)
    modules = [part for each in parts for part in each or () if part.type == MODULE]
    return list({each.key: each for each in contents + modules if query.matches(each)}.values())


TOOLS = (
    Tool(
        "sap_search_objects",
        "Find ABAP objects by name or by source text, or list a package or your inactive objects.",
        (
            Argument("pattern", description="ZCL_SALES*"),
            Argument("objectType", description="CLAS, INTF, PROG, FUNC, TABL, DDLS…"),
            Argument("package"),
            Argument("text"),
            Argument("inactive", "boolean"),
            LIMIT,
            SKIP,
        ),
        _plan,
    ),
)
