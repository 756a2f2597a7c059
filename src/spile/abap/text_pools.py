"""The text pool of a program, class or function group, which has a draft of its own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from spile.abap.client import AdtClient, none_if_absent
from spile.abap.forms.text_elements import text_media_type
from spile.abap.objects import (
    ADT,
    CLASS,
    GROUP,
    OBJECT_TYPES,
    PROGRAM,
    ObjectReference,
    object_of_program,
    reference_by_name,
    text_pool_uri,
)
from spile.abap.repository import parse_metadata
from spile.abap.source import ACTIVE, INACTIVE, SourceRevision, decode_source
from spile.util.concurrency import map_concurrently

TEXT_POOL = "textelements"
_POOL_TYPES = {PROGRAM: "PROG/PX", CLASS: "CLAS/OCX", GROUP: "FUGR/PX"}


@dataclass(frozen=True, slots=True)
class TextPoolDraft:
    """An inactive text pool, with its texts where the release lets them be read."""

    reference: ObjectReference
    revision: SourceRevision


def text_pool_owner(entry: ObjectReference) -> ObjectReference | None:
    """Return the object whose text pool an entry of SAP's lists is, if it is one."""
    for type_, pool_type in _POOL_TYPES.items():
        if found := re.match(f"{ADT}/textelements/{OBJECT_TYPES[type_].text_pool}/([^/?#]+)", entry.uri):
            name = unquote(found[1]).upper()
        elif entry.type == pool_type:  # 7.50 links to SAP GUI, and names a group by its main program
            name, owner_type = object_of_program(entry.name)
            type_ = owner_type if owner_type in _POOL_TYPES else type_
        else:
            continue
        return reference_by_name(name, type_)
    return None


async def inactive_text_pool(
    adt: AdtClient, owner: ObjectReference, listed: Iterable[ObjectReference]
) -> ObjectReference | None:
    """Return an object's text pool if it is inactive. `listed` are the SAP user's inactive entries."""
    if owner.type not in _POOL_TYPES:
        return None
    for entry in listed:
        if (found := text_pool_owner(entry)) and found.key == owner.key:
            return entry
    pool_type, uri = _POOL_TYPES[owner.type], text_pool_uri(owner)
    response = await none_if_absent(adt.get(uri, {"version": INACTIVE}))
    inactive = response and response.body.strip() and parse_metadata(response.body).inactive
    return ObjectReference(owner.name, pool_type, uri) if inactive else None


async def read_text_pool_draft(
    adt: AdtClient, owner: ObjectReference, listed: Iterable[ObjectReference]
) -> TextPoolDraft | None:
    if (pool := await inactive_text_pool(adt, owner, listed)) is None:
        return None

    async def read(version: str) -> str:
        async def read_part(part: str) -> str:
            accept = text_media_type(part)
            response = await none_if_absent(
                adt.get(f"{pool.uri}/source/{part}", {"version": version}, accept=accept)
            )
            return decode_source(response) if response else ""

        parts = OBJECT_TYPES[owner.type].text_parts
        return "\n".join(await map_concurrently(read_part, parts if "/textelements/" in pool.uri else ()))

    return TextPoolDraft(pool, SourceRevision(TEXT_POOL, *await map_concurrently(read, (ACTIVE, INACTIVE))))
