"""The search in source text. SAP's index names the objects, and the lines come from their latest source."""

from collections.abc import Callable
from functools import partial
from typing import Any

from spile.abap.activation import inactive_objects
from spile.abap.client import none_if_absent
from spile.abap.objects import GROUP, MAIN, ObjectReference, object_of_program
from spile.abap.packages import group_parts
from spile.abap.repository import complete_reference, search_text
from spile.abap.source import for_each_include, read_latest
from spile.abap.text_edits import lines_of
from spile.errors import SpileError, invalid_argument
from spile.tools.abap.context import POLICY_FILTER_NOTE, AbapContext
from spile.tools.abap.scope import MAX_RUN_OBJECTS, allowed_package_contents
from spile.util.concurrency import map_concurrently
from spile.util.text import shortened

_MAX_LINE_LENGTH = 255
_OBJECTS_PER_STEP = 10
_ONLY_NAMED = (
    f"SAP has over {MAX_RUN_OBJECTS} hits, so only the packages that allowedPackages names were searched."
    " Give package to search another."
)


async def find_text(
    context: AbapContext,
    text: str,
    package: str,
    matches: Callable[[ObjectReference], bool],
    wanted: int,
    notes: list[str],
) -> tuple[list[list[Any]], bool]:
    """Return at least the first `wanted` lines with a text, in any letter case, and whether those are all."""
    if not (text.strip() and text.isprintable() and len(text) <= _MAX_LINE_LENGTH):
        raise invalid_argument(
            "text", f"text must be a part of one line, of up to {_MAX_LINE_LENGTH} characters."
        )
    candidates = await _candidates(context, text, package, notes)
    if len(candidates) > MAX_RUN_OBJECTS:
        notes.append(
            f"Only {MAX_RUN_OBJECTS} of {len(candidates)} objects were searched; name a smaller package."
        )
    rows: list[list[Any]] = []
    seen: set[tuple[str, str]] = set()
    for start in range(0, min(len(candidates), MAX_RUN_OBJECTS), _OBJECTS_PER_STEP):
        if len(rows) >= wanted:
            return rows, False
        found = await map_concurrently(
            lambda each: _with_parts(context, each), candidates[start : start + _OBJECTS_PER_STEP]
        )
        fresh = {
            each.key: each for parts in found for each in parts if matches(each) and each.key not in seen
        }
        seen.update(fresh)
        readable = await context.filter_readable(list(fresh.values()))
        notes += [POLICY_FILTER_NOTE] if len(readable) < len(fresh) else []
        readable = [each for each in readable if package in ("", each.package)]
        for lines in await map_concurrently(lambda each: _matching_lines(context, each, text), readable):
            rows += lines
    return rows, True


async def _candidates(
    context: AbapContext, text: str, package: str, notes: list[str]
) -> list[ObjectReference]:
    try:
        hits, more = await search_text(context.adt, text, package, MAX_RUN_OBJECTS)
    except SpileError as error:
        if error.code != "unsupported" and "status" not in error.details:
            raise
        if not package:
            notes.append(
                "SAP's text search is off, so only the packages that allowedPackages names were read."
            )
        return [
            each
            async for contents in allowed_package_contents(context, package)
            for each in contents
            if each.has_source
        ]
    if more and not package and (named := await _hits_in_named_packages(context, text)) is not None:
        notes.append(_ONLY_NAMED)
        hits, more = named
    notes += [f"SAP stopped at {MAX_RUN_OBJECTS} hits, so there may be more; name a package."] if more else []
    # The index may know only active sources.
    drafts = await none_if_absent(inactive_objects(context.adt)) or ()
    return sorted(drafts, key=lambda each: each.key) + hits


async def _hits_in_named_packages(
    context: AbapContext, text: str
) -> tuple[list[ObjectReference], bool] | None:
    """Search each package that the policy allows by name, which a common word's first hits would miss."""
    packages = {
        each.package
        async for contents in allowed_package_contents(context)
        for each in contents
        if each.has_source
    }
    results = await map_concurrently(
        lambda name: search_text(context.adt, text, name, MAX_RUN_OBJECTS), sorted(packages)
    )
    return (
        ([hit for hits, _ in results for hit in hits], any(more for _, more in results)) if results else None
    )


async def _with_parts(context: AbapContext, hit: ObjectReference) -> list[ObjectReference]:
    name, type_ = hit.key if hit.type else (object_of_program(hit.name)[0], "")
    found = hit if hit.uri else await context.find_unique(name, type_)
    if found is None or not found.has_source:
        return []
    if found.type != GROUP:
        return [found]
    group = await complete_reference(context.adt, found)
    return [group, *(await none_if_absent(group_parts(context.adt, group)) or ())]


async def _matching_lines(context: AbapContext, hit: ObjectReference, text: str) -> list[list[Any]]:
    target = await complete_reference(context.adt, hit)
    sources = await for_each_include(context.adt, target, partial(read_latest, context.adt, target))
    return [
        [
            target.name,
            target.type,
            "" if include == MAIN else include,
            number,
            shortened(line.strip(), _MAX_LINE_LENGTH),
        ]
        for include, source in sources.items()
        for number, line in enumerate(lines_of(source or ""), 1)
        if text.casefold() in line.casefold()
    ]
