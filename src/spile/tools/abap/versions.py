"""What `sap_read_source` shows of a source's history: its versions, an earlier one, and differences."""

import asyncio
import re

from spile.abap.diff import unified_diff
from spile.abap.objects import ObjectReference
from spile.abap.source import ACTIVE, INACTIVE, SourceRevision, label_of
from spile.abap.text_edits import lines_of
from spile.abap.versions import list_versions, read_earlier_version, version_name
from spile.errors import SpileError, invalid_argument
from spile.tools.abap.context import AbapContext
from spile.tools.answers.size_limit import page_of_lines
from spile.tools.arguments import Arguments

LIST = "list"


def version_argument(arguments: Arguments, name: str, *more: str) -> str:
    """Return the version that an argument names, or nothing."""
    value: str = arguments.get(name, "").strip().lower()
    if re.fullmatch("[0-9]{1,5}", value):
        return version_name(value)
    if value not in ("", *(options := (ACTIVE, INACTIVE, *more))):
        message = f"{name} cannot be {value[:100]!r}. Give one of these, or a version's number."
        raise invalid_argument(name, message, options)
    return value


async def version_list(context: AbapContext, target: ObjectReference, include: str, skip: int) -> str:
    versions = await list_versions(context.adt, target, include)
    lines = [" ".join(filter(None, (each.name, each.time, each.author, each.transport))) for each in versions]
    head = f"{label_of(target, include)} has {len(lines)} versions: version, time, author, transport request"
    return page_of_lines(head, lines, skip, context.max_bytes)


async def source_of(
    context: AbapContext, target: ObjectReference, revision: SourceRevision, version: str
) -> str:
    if not version.isdecimal():
        return revision.active if version == ACTIVE else revision.latest
    versions = {each.name: each for each in await list_versions(context.adt, target, revision.include)}
    if version not in versions:
        message = f"{label_of(target, revision.include)} has no version {version}."
        raise SpileError("not_found", message, target="version", valid_options=versions)
    return await read_earlier_version(context.adt, target, versions[version])


async def difference(
    context: AbapContext, target: ObjectReference, revision: SourceRevision, old: str, new: str, skip: int
) -> str:
    label, new = label_of(target, revision.include), new or (INACTIVE if revision.is_inactive else ACTIVE)
    before, after = [await source_of(context, target, revision, each) for each in (old, new)]
    diff = lines_of(await asyncio.to_thread(unified_diff, before, after, label))[2:]
    head = f"{label}, from version {old} to version {new}" + ("" if diff else ": no difference")
    return page_of_lines(head, diff, skip, context.max_bytes)
