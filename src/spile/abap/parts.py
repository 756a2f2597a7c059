"""The parts of a program or function group, which have drafts of their own, and an include's programs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from urllib.parse import quote

from spile.abap.activation import inactive_objects
from spile.abap.client import AdtClient, none_if_absent
from spile.abap.documents import parse_references
from spile.abap.objects import (
    GROUP,
    INCLUDE,
    MAIN,
    ObjectReference,
    group_include,
    object_of_uri,
    reference_by_name,
)
from spile.abap.packages import group_parts
from spile.abap.source import SourceRevision, read_revision, read_revisions
from spile.abap.text_edits import statements
from spile.util.concurrency import map_concurrently

_INCLUDE_NAME = re.compile(r"(/\w+/)?\w+", re.ASCII)


@dataclass(frozen=True, slots=True)
class ObjectSources:
    """An object's own sources, and those of its includes and function modules."""

    target: ObjectReference
    own: list[SourceRevision]
    parts: dict[ObjectReference, SourceRevision]

    @property
    def revisions(self) -> list[SourceRevision]:
        return [*self.own, *self.parts.values()]

    @property
    def inactive_parts(self) -> list[ObjectReference]:
        return [part for part, revision in self.parts.items() if revision.is_inactive]

    @property
    def has_drafts(self) -> bool:
        return any(each.is_inactive for each in self.revisions)


async def read_sources(adt: AdtClient, target: ObjectReference) -> ObjectSources:
    own = await read_revisions(adt, target)
    texts = (text for each in own for text in (each.active, each.latest))
    return ObjectSources(target, own, await read_parts(adt, target, texts))


async def read_running_sources(adt: AdtClient, target: ObjectReference) -> ObjectSources:
    """Return the sources that a test or ATC run covers. For a group's part, those are the whole group's."""
    sources = await read_sources(adt, target)
    if not target.group:
        return sources
    group = await read_sources(adt, reference_by_name(target.group, GROUP))
    others = {part: each for part, each in group.parts.items() if part.key != target.key}
    return replace(sources, parts=sources.parts | others | {group.target: group.own[0]})


async def read_parts(
    adt: AdtClient, target: ObjectReference, sources: Iterable[str]
) -> dict[ObjectReference, SourceRevision]:
    """Return a group's modules and includes, and the includes that `sources` name, at any depth."""
    parts: dict[ObjectReference, SourceRevision] = {}
    if target.type[:4] not in ("PROG", "CLAS", "FUGR"):
        return parts
    pending = await _parts_of_group(adt, target) if target.type == GROUP else []
    seen = {target.name, *(each.name for each in pending), *_generated_includes(target)}
    names = _included(sources)
    while pending or names - seen:
        pending += [reference_by_name(name, INCLUDE) for name in sorted(names - seen)]
        seen |= names
        revisions = await map_concurrently(
            lambda each: none_if_absent(read_revision(adt, each, MAIN)), pending
        )
        found = {part: revision for part, revision in zip(pending, revisions, strict=True) if revision}
        parts |= found
        pending, names = [], _included(text for each in found.values() for text in (each.active, each.latest))
    return parts


async def _parts_of_group(adt: AdtClient, group: ObjectReference) -> list[ObjectReference]:
    """Return a group's parts from its tree, and from the inactive list, which also knows new ones."""
    drafts = [each for each in await none_if_absent(inactive_objects(adt)) or () if each.group == group.name]
    parts = {each.uri: each for each in drafts + (await none_if_absent(group_parts(adt, group)) or [])}
    return [parts[uri] for uri in sorted(parts)]


def _generated_includes(target: ObjectReference) -> list[str]:
    """Return the include through which a group holds its modules, which are read under their own names."""
    return [group_include(target.name, "UXX")] if target.type == GROUP else []


def _included(sources: Iterable[str]) -> set[str]:
    return {
        words[1]
        for source in set(sources)
        if "include" in source.lower()
        for words in statements(source)
        if words[0] == "INCLUDE"
        and words[2:] in ([], ["IF", "FOUND"])
        and _INCLUDE_NAME.fullmatch("".join(words[1:2]))
    }


async def main_programs(adt: AdtClient, target: ObjectReference) -> list[ObjectReference]:
    """Return the programs that hold an include. SAP checks and activates it only as part of one."""
    response = await none_if_absent(adt.get(f"{target.uri}/mainprograms")) if target.type == INCLUDE else None
    listed = parse_references(response.body) if response and response.body.strip() else []
    programs = (replace(object_of_uri(each.uri) or each, package=each.package) for each in listed)
    return sorted(programs, key=lambda each: each.uri)


def in_program(target: ObjectReference, program: ObjectReference | None) -> ObjectReference:
    """Return the reference to an include as a part of one main program."""
    if program is None or target.type != INCLUDE:
        return target
    return replace(target, uri=f"{target.uri}?context={quote(program.uri, safe='')}")
