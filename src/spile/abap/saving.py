"""Saving source code: lock, write and unlock, in a stateful session of their own."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from spile.abap.client import TEXT, AdtClient, asx_type
from spile.abap.documents import asx_data, text_at
from spile.abap.forms.text_elements import TEXT_PARTS, text_media_type
from spile.abap.objects import OBJECT_TYPES, TABLE, ObjectReference, text_pool_uri, uri_of
from spile.abap.polling import READ_BACK_FAILED, while_reads_may_lag
from spile.abap.source import TEST_CLASSES, label_of, read_latest, read_revision, source_uri
from spile.abap.text_edits import fingerprint
from spile.abap.transports import ChangeRecording
from spile.abap.xml_writing import put_document
from spile.connect.outcome import MAY_HAVE_BEEN_MADE
from spile.errors import SpileError

_LOCK_RESULT = f"{asx_type('com.sap.adt.lock.result')}, application/*;q=0.8"
_MIN_SHARE_KEPT = 0.8  # of the words that were sent, in a text that counts as reformatted
_STORED_WORD_FOR_WORD = ("PROG", "CLAS", "INTF")  # SAP regenerates a table, and a module's signature
_WORD = re.compile(r"\w+|\S")
_COMMENT_LINE = re.compile(r'^(\*|[ \t]*").*', re.MULTILINE)
_LOCK_MAY_REMAIN = "SAP confirmed neither the unlock nor the logoff; if the lock remains, delete it in SM12."


@dataclass(frozen=True, slots=True)
class SourceEdit:
    """A planned change to the source of one include."""

    target: ObjectReference
    include: str
    before: str
    after: str
    recording: ChangeRecording
    transport: str  # as the caller named it
    is_undo: bool = False  # then `after` is SAP's own text, which it has no reason to reformat
    is_first: bool = False  # the object has just been created, and may not be readable yet
    document: str = ""  # the XML of a deleted object, from which it gets what its JSON lacks


@dataclass(frozen=True, slots=True)
class AdtLock:
    """SAP's answer to a lock request."""

    handle: str
    request: str
    local: bool

    def query(self, transport: str) -> dict[str, str]:
        """Return the query of a write under this lock, which `transport` records if there is one."""
        return {"lockHandle": self.handle} | ({"corrNr": transport} if transport else {})


@dataclass(frozen=True, slots=True)
class SavedSource:
    """The result of saving a source."""

    text: str  # as SAP stored it, which may have reformatted it
    transport: str
    notes: list[str]


def parse_lock(document: bytes) -> AdtLock:
    # MODIFICATION_SUPPORT is about the Modification Assistant and says nothing of being writable.
    data = asx_data(document)
    return AdtLock(text_at(data, "LOCK_HANDLE"), text_at(data, "CORRNR"), text_at(data, "IS_LOCAL") == "X")


def require_writable(target: ObjectReference) -> None:
    if not (target.has_source or target.form):
        raise SpileError("unsupported", f"{target.name} is a {target.type}, which has no source code.")
    if target.type == TABLE and target.uri != uri_of(target.name, TABLE):
        raise SpileError(
            "unsupported", f"On this release, a write would turn {target.name} into a structure."
        )


def stale_source_error(label: str) -> SpileError:
    return SpileError(
        "conflict", f"{label} has changed since it was read. Nothing was written; read it again."
    )


async def save_source(
    adt: AdtClient, edit: SourceEdit, on_saved: Callable[[], object] = lambda: None
) -> SavedSource:
    """Lock the object, save the edit as its inactive version if the source is unchanged, and unlock it.

    `on_saved` is called before the unlock, for work that need not wait for it.
    """
    notes: list[str] = []
    # A text pool has a lock of its own.
    held = replace(edit.target, uri=text_pool_uri(edit.target)) if edit.include in TEXT_PARTS else edit.target
    try:
        async with adt.stateful() as stateful, locked(stateful, held, notes) as lock:
            saved = SavedSource(*await _write(stateful, edit, lock, notes), notes)
            on_saved()
            return saved
    except SpileError as error:
        error.message = " ".join([error.message, *notes])
        if error.code == "outcome_unknown":
            error.details["readBack"] = {"state": await _read_back(adt, edit)}
        raise


async def _read_back(adt: AdtClient, edit: SourceEdit) -> str:
    try:
        digest = fingerprint(await read_latest(adt, edit.target, edit.include) or "")
    except SpileError:
        return READ_BACK_FAILED
    states = {
        fingerprint(edit.before): "looks unchanged so far",
        fingerprint(edit.after): "has the source that was sent",
    }
    return f"{label_of(edit.target, edit.include)} {states.get(digest, 'has changed')}."


@asynccontextmanager
async def locked(stateful: AdtClient, target: ObjectReference, notes: list[str]) -> AsyncIterator[AdtLock]:
    """Hold SAP's lock on an object, and end the stateful session afterwards."""
    handle, may_hold = "", True
    try:
        try:
            query = {"_action": "LOCK", "accessMode": "MODIFY"}
            response = await stateful.write(target.uri, query, accept=_LOCK_RESULT, locks=target.name)
            lock = parse_lock(response.body)
        except SpileError as error:
            may_hold = error.code == "outcome_unknown"
            if may_hold:
                cause = error.message.removesuffix(MAY_HAVE_BEEN_MADE)
                message = f"SAP did not confirm the lock. {cause} Nothing was written."
                raise SpileError("backend_error", message) from error
            raise
        if not (handle := lock.handle):
            raise SpileError("backend_error", f"SAP gave no lock for {target.name}; it is read-only there.")
        yield lock
    finally:
        unlocked = await _unlock(stateful, target, handle)
        # This also frees a lock whose handle never arrived.
        if not await stateful.end_session() and may_hold and not unlocked:
            notes.append(_LOCK_MAY_REMAIN)


async def _unlock(stateful: AdtClient, target: ObjectReference, handle: str) -> bool:
    try:
        return bool(handle and await stateful.write(target.uri, {"_action": "UNLOCK", "lockHandle": handle}))
    except SpileError:
        return False


async def _write(stateful: AdtClient, edit: SourceEdit, lock: AdtLock, notes: list[str]) -> tuple[str, str]:
    target, include = edit.target, edit.include
    checked = (edit.recording.request, *edit.recording.tasks)
    same_request = checked if lock.request in ("", *checked) else ()
    recording = ChangeRecording(lock.local, lock.request or edit.recording.request, same_request)
    transport = recording.transport_for(target.name, edit.transport)
    # Only under the lock is it certain that nobody else writes between this read and the PUT.
    current = edit.before if edit.is_first else await read_latest(stateful, target, include)
    if fingerprint(current or "") != fingerprint(edit.before):
        raise stale_source_error(label_of(target, include))
    uri = source_uri(target, include)
    query = lock.query(transport)
    if current is None and include == TEST_CLASSES:
        await stateful.write(uri, query)
    objection = None
    try:
        await _put(stateful, edit, uri, query)
    except SpileError as error:
        if error.code != "outcome_unknown" or "status" not in error.details:
            raise
        objection = error  # an exception with status 200: the read decides
    try:
        stored = await _read_saved(stateful, edit)
    except SpileError as error:
        if objection:
            raise objection from None
        notes.append(f"SAP accepted the source, but it could not be read back. {error.message}")
        return edit.after, transport
    if stored is None:
        message = "SAP reported success, but a read shows another source: it saved none, or undid the change."
        raise objection or SpileError("outcome_unknown", message)
    notes += [objection.message.removesuffix(MAY_HAVE_BEEN_MADE)] if objection else []
    return stored, transport


async def _put(stateful: AdtClient, edit: SourceEdit, uri: str, query: dict[str, str]) -> None:
    if edit.target.form:
        media = OBJECT_TYPES[edit.target.type].creation.media
        await put_document(stateful, edit.target, media, edit.after, query, edit.document)
    elif edit.include in TEXT_PARTS:
        media = text_media_type(edit.include)
        await stateful.write(
            uri, query, edit.after, method="PUT", content_type=f"{media}; charset=UTF-8", accept=media
        )
    else:
        await stateful.write(uri, query, edit.after, method="PUT", content_type=TEXT)


async def _read_saved(stateful: AdtClient, edit: SourceEdit) -> str | None:
    """Return the edit's text as SAP stored it, or None if reads keep showing another."""
    has_read = False
    async for _ in while_reads_may_lag():
        try:
            stored = await read_latest(stateful, edit.target, edit.include) or ""
            if fingerprint(stored) == fingerprint(edit.after):
                return stored
            has_read = True
            has_drafts = OBJECT_TYPES[edit.target.type].has_drafts
            active = (await read_revision(stateful, edit.target, edit.include)).active if has_drafts else ""
        except SpileError:
            if has_read:
                return None
            raise
        if await asyncio.to_thread(_is_reformatted, edit, stored, active):
            return stored
    return None


def _code_words(source: str) -> Counter[str]:
    return Counter(_WORD.findall(_COMMENT_LINE.sub("", source).casefold()))


def _is_reformatted(edit: SourceEdit, stored: str, active: str) -> bool:
    """Whether a text is the edit's in SAP's layout, in which SAP may also add or move a few words."""
    from rapidfuzz.distance import Indel, LCSseq

    if fingerprint(stored) == fingerprint(edit.before):
        return False
    if edit.target.form:
        return edit.target.form.agree(stored, edit.after)
    if edit.is_undo:
        return stored.split() == edit.after.split()
    if edit.target.type[:4] in _STORED_WORD_FOR_WORD and _code_words(edit.after) - _code_words(stored):
        return False
    before, sent, found = (_WORD.findall(each.casefold()) for each in (edit.before, edit.after, stored))
    return found == sent or (
        fingerprint(stored) != fingerprint(active)
        and Indel.distance(found, sent) < Indel.distance(found, before)
        and LCSseq.similarity(found, sent) >= _MIN_SHARE_KEPT * len(sent)
    )
