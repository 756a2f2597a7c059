"""Reading source code, active and not yet active."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from spile.abap.client import AdtClient, none_if_absent
from spile.abap.forms.text_elements import TEXT_PARTS, canonical_texts, text_media_type
from spile.abap.objects import CLASS, MAIN, OBJECT_TYPES, ObjectReference, text_pool_uri
from spile.abap.repository import parse_metadata, read_metadata
from spile.abap.text_edits import fingerprint
from spile.connect.messages import HttpResponse
from spile.errors import SpileError, invalid_argument
from spile.util.concurrency import both, cancel_all, map_concurrently

ACTIVE, INACTIVE = "active", "inactive"
TEST_CLASSES = "testclasses"
_USUAL_INCLUDES = (MAIN, "definitions", "implementations", "macros", TEST_CLASSES)
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class SourceRevision:
    """The texts of one include. `latest` is the inactive text if there is one, else the active text."""

    include: str
    active: str
    latest: str

    @property
    def is_inactive(self) -> bool:
        return fingerprint(self.active) != fingerprint(self.latest)


def source_uri(target: ObjectReference, include: str) -> str:
    if include == MAIN:
        return target.uri if target.form else f"{target.uri}/source/main"
    if include in TEXT_PARTS:
        if include not in OBJECT_TYPES[target.type].text_parts:
            raise invalid_argument("include", f"A {target.type} has no {include}.")
        return f"{text_pool_uri(target)}/source/{include}"
    if target.type != CLASS:
        message = f"{target.name} is not a class. Any other include is an object with a name of its own."
        raise invalid_argument("include", message)
    return f"{target.uri}/includes/{include}"


def label_of(target: ObjectReference, include: str) -> str:
    return target.name if include == MAIN else f"{target.name} {include}"


async def _get(adt: AdtClient, target: ObjectReference, include: str, version: str) -> HttpResponse:
    accept = text_media_type(include) if include in TEXT_PARTS else "*/*" if target.form else "text/plain"
    return await adt.get(source_uri(target, include), {"version": version}, accept=accept)


def canonical_source(type_: str, include: str, text: str, before: str) -> str:
    """Return a caller's text as it is to be saved. JSON and text elements are checked and laid out."""
    if include in TEXT_PARTS:
        return canonical_texts(include, text)
    form = OBJECT_TYPES[type_].form
    return form.canonical(text, before) if form else text


def text_of(target: ObjectReference, response: HttpResponse) -> str:
    return target.form.read(response.body) if target.form else decode_source(response)


def decode_source(response: HttpResponse) -> str:
    if "json" in response.headers.get("Content-Type", ""):  # such as a proxy's notice
        raise SpileError("backend_error", "SAP answered with JSON, not with source code.")
    try:
        return response.body.decode()
    except UnicodeDecodeError:
        raise SpileError("backend_error", "SAP sent source code that is not UTF-8.") from None


async def _get_latest(adt: AdtClient, target: ObjectReference, include: str) -> HttpResponse | None:
    request = _get(adt, target, include, INACTIVE)
    return await (request if include == MAIN else none_if_absent(request))


async def read_version(adt: AdtClient, target: ObjectReference, include: str, version: str) -> str:
    return text_of(target, await _get(adt, target, include, version))


async def read_latest(adt: AdtClient, target: ObjectReference, include: str) -> str | None:
    """Return an include's inactive text, else its active text. None if the class has no such include."""
    response = await _get_latest(adt, target, include)
    return text_of(target, response) if response else None


async def read_revision(adt: AdtClient, target: ObjectReference, include: str) -> SourceRevision:
    """Return an include's active and latest text. An object without source code gives its settings."""
    if target.type not in OBJECT_TYPES:
        raise SpileError("unsupported", f"Spile cannot read a {target.type}, such as {target.name}.")
    if include == MAIN and not target.has_source:
        return await _read_settings(adt, target)

    async def get_active() -> HttpResponse | None:  # what was never activated has no active version
        return await none_if_absent(_get(adt, target, include, ACTIVE))

    latest, active = await both(_get_latest(adt, target, include), get_active())
    if latest is None:
        return SourceRevision(include, "", "")
    return SourceRevision(include, decode_source(active) if active else "", decode_source(latest))


async def _read_settings(adt: AdtClient, target: ObjectReference) -> SourceRevision:
    def text(document: bytes) -> str:
        return target.form.read(document) if target.form else "\n".join(parse_metadata(document).content)

    active, latest = await map_concurrently(
        lambda version: adt.get(target.uri, {"version": version}), (ACTIVE, INACTIVE)
    )
    # Of what was never activated, SAP gives the inactive version either way.
    was_activated = parse_metadata(active.body).properties.get("version") not in (INACTIVE, "new")
    return SourceRevision(MAIN, text(active.body) if was_activated else "", text(latest.body))


async def for_each_include(
    adt: AdtClient, target: ObjectReference, read: Callable[[str], Awaitable[Result]]
) -> dict[str, Result]:
    """Return what `read` gives for each of an object's includes, the main one first."""
    if target.type != CLASS:
        return {MAIN: await read(MAIN)}
    # Nearly every class has the same includes, so those are read while SAP lists them.
    listing = asyncio.ensure_future(read_metadata(adt, target))
    early = {each: asyncio.ensure_future(read(each)) for each in _USUAL_INCLUDES}
    try:
        # The test include comes later than its class, so it is asked for even if this version lists none.
        includes = [MAIN, *sorted({TEST_CLASSES, *(await listing).includes} - {MAIN, ""})]
        found = await map_concurrently(lambda each: early.get(each) or read(each), includes)
    finally:
        await cancel_all([listing, *early.values()])
    return dict(zip(includes, found, strict=True))


async def read_revisions(adt: AdtClient, target: ObjectReference) -> list[SourceRevision]:
    return [*(await for_each_include(adt, target, partial(read_revision, adt, target))).values()]


def revisions_fingerprint(revisions: list[SourceRevision]) -> str:
    """Return a fingerprint of the latest text of a whole object."""
    return fingerprint(" ".join(f"{each.include}={fingerprint(each.latest)}" for each in revisions))
