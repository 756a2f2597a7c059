"""The context of one write, and the only holder of the unredacted model.

A write needs that model to restore a deleted row whole, to keep the redacted fields of a complex value that
it replaces, and to find parts in hidden sets. `WriteContext.unredacted_scope` hands it out as scopes, which
rows and edits carry. Their names and values must pass `label`, `visible_*` or `readable_values` before they
reach an answer, a preview or an error. Only the backend and the undo journal get them whole.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from spile.connect.session import Session
from spile.core.caller import Caller
from spile.core.plan import SetTouch
from spile.core.system_identity import SystemIdentity
from spile.errors import SpileError
from spile.odata.model import ACTIVE, Model
from spile.odata.paths import Scope, resolve
from spile.odata.read.single_row import fetch_attachment
from spile.odata.read.source import fetch
from spile.odata.responses.errors import header_messages, is_error_document, raise_for_status
from spile.odata.responses.payload import read_headers, read_row
from spile.odata.selection import select
from spile.odata.services.service import Service
from spile.odata.urls import Key, key_label, query_string, row_address
from spile.odata.write.batch import (
    ODataRequest,
    ODataResponse,
    inconclusive_error,
    send_alone,
    send_changeset,
)
from spile.odata.write.changes import Upload
from spile.odata.write.read_versions import RowReadVersions, RowVersion
from spile.odata.write.rows import BackendRow, RowId, decode_rows, expand_tree, field_paths, project
from spile.util import jsonio

if TYPE_CHECKING:
    from spile.store.state import StateStore


def resolve_scope(model: Model, entity_set: str) -> Scope:
    """The scope of an entity set, or of `Parent/path`, the name of rows that have no set of their own."""
    name, _, path = entity_set.partition("/")
    if name not in model.sets:
        raise SpileError("unknown_entity", "The service no longer offers the entity set of this change.")
    scope = Scope.of(model, model.sets[name])
    return resolve(scope, path)[-1].inner() if path else scope


def fingerprint(state: list[str]) -> str:
    """A SHA-256 digest of these texts, or an empty string if there are none."""
    return hashlib.sha256(jsonio.encode(state)).hexdigest() if state else ""


@dataclass(slots=True)
class WriteContext:
    """One write call's access to its service: the caller's session, the models and the read versions."""

    service_name: str
    system: SystemIdentity
    caller: Caller
    session: Session
    model: Model  # without hidden sets and redacted fields
    _unredacted_model: Model
    store: "StateStore"
    may_read: Callable[[SetTouch], bool]
    max_attachment_bytes: int
    started_at: float = field(default_factory=time.time)  # before its first read
    read_at: float = 0.0  # by the monotonic clock, when it last got a row
    is_undo: bool = False  # then the values to write are old ones, which the caller may not know
    # An undo runs backwards. For each of its changes, the number that the caller gave the one it reverses.
    undone_numbers: Mapping[int, int] = field(default_factory=dict)
    checks_read_versions: bool = True  # a mass change checks those of all its rows at once
    joins_requests: bool = True  # in a `$batch`; a mass change joins those of many rows instead
    messages: list[str] = field(default_factory=list)  # what the service said along with its successes

    @classmethod
    async def open(
        cls,
        service: Service,
        system: SystemIdentity,
        caller: Caller,
        store: "StateStore",
        may_read: Callable[[SetTouch], bool],
        max_attachment_bytes: int,
    ) -> "WriteContext":
        """Load the service's models for this caller, and begin to open the store, which no read waits for."""
        store.start_opening()
        return cls(
            service.name,
            system,
            caller,
            service.session(caller).for_writing(),
            await service.model(caller),
            await service.full_model(caller),
            store,
            may_read,
            max_attachment_bytes,
        )

    # The way into the unredacted model.

    def unredacted_scope(self, entity_set: str) -> Scope:
        """An entity set's scope with its redacted fields and its parts in hidden sets."""
        return resolve_scope(self._unredacted_model, entity_set)

    # The ways out: what may be said of an unredacted scope or row.

    def visible_scope(self, scope: Scope) -> Scope | None:
        """The same entity set in the visible model, or None if it is hidden."""
        try:
            return resolve_scope(self.model, scope.entity_set.name)
        except SpileError:
            return None

    def label(self, scope: Scope, key: Key) -> str:
        """A row's name for a message, such as `Orders(7)`, without redacted key fields."""
        visible = self.visible_scope(scope)
        return (
            key_label(visible, project(self.model, visible.type.name, key)) if visible else "a withheld row"
        )

    def field_names(self, scope: Scope, names: Iterable[str]) -> str:
        """The names for a message, with one phrase in place of all that are redacted."""
        visible = self.visible_scope(scope)
        shown = {each.name for each in visible.type.members()} if visible else set()
        return ", ".join(dict.fromkeys(name if name in shown else "withheld fields" for name in names))

    def visible_etag(self, row: BackendRow) -> dict[str, str]:
        """The `etag` member of an answer. It is left out where the ETag could spell out a redacted field."""
        visible = self.visible_scope(row.scope)
        return {"etag": row.etag} if row.etag and visible and not visible.entity_set.etag_withheld else {}

    def visible_values(self, scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values without redacted fields, as an approver sees them."""
        visible = self.visible_scope(scope)
        return project(self.model, visible.type.name, values) if visible else {}

    def readable_values(self, scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values that the caller could also get from a read: a write is no way round a read rule."""
        if self.visible_scope(scope) is None:
            return {}
        visible = self.visible_values(scope, values)

        def may_read(fields: Mapping[str, Any]) -> bool:
            return self.may_read(
                SetTouch(self.service_name, scope.entity_set.name, "read", field_paths(fields))
            )

        if may_read(visible):
            return visible
        return {name: value for name, value in visible.items() if may_read({name: value})}

    def visible_state(self, rows: Iterable[BackendRow]) -> list[str]:
        """Each row's ETag and values as text, to compare or to fingerprint.

        No redacted value goes in, since a short one could be guessed from the fingerprint.
        """
        return [
            jsonio.to_text((self.visible_etag(row), self.visible_values(row.scope, row.values)))
            if self.visible_scope(row.scope)
            else ""
            for row in rows
        ]

    # What this caller last read.

    @property
    def read_versions(self) -> RowReadVersions:
        return RowReadVersions(self.store.read_versions, self.caller, self.system, self.service_name)

    async def last_read(self, rows: Iterable[BackendRow]) -> dict[RowId, RowVersion]:
        """Compare each row that the caller has read with the version that they read."""
        if not self.checks_read_versions:
            return {}
        visible = [(scope, row) for row in rows if (scope := self.visible_scope(row.scope))]
        await self.store.open_read_versions()
        return await self.read_versions.compare(visible)

    def remember_version(self, row: BackendRow, fields: Iterable[str], lists: Iterable[str] = ()) -> None:
        """Record that the caller knows these fields and child lists of the row."""
        if scope := self.visible_scope(row.scope):
            self.read_versions.remember_row(scope, row, fields, lists)

    def remember_sent(self, row: BackendRow, values: Mapping[str, Any], links: Iterable[str] = ()) -> None:
        """Record the values and links that the caller wrote to a row which could not be read back."""
        if scope := self.visible_scope(row.scope):
            self.read_versions.remember_sent(scope, row, self.visible_values(row.scope, values), links)

    # Requests.

    def read_request(
        self, scope: Scope, address: str, paths: list[str] | None = None, locale: str = ""
    ) -> ODataRequest:
        """The request for the row at an address, with the navigations in `paths` expanded."""
        options = select(scope, expand=paths or ()).query_options() | (
            {"sap-locale": locale} if locale else {}
        )
        if scope.type.messages and self.model.version == 4 and f"{ACTIVE}=false" in address:
            options["$select"] = f"*,{scope.type.messages}"
        return ODataRequest("GET", address + query_string(options), read_headers(self.model))

    async def read(
        self, scope: Scope, address: str, paths: list[str] | None = None, locale: str = ""
    ) -> BackendRow:
        """Read the row at an address, with the navigations in `paths` expanded."""
        target = self.read_request(scope, address, paths, locale).target
        response = await fetch(self.session, self.model, target, [])
        self.read_at = time.monotonic()
        row = self.parse_row(scope, ODataResponse(response.status, response.headers, response.body), paths)
        if row is None:
            raise SpileError("not_found", "The service has no such row.")
        return row

    async def find(self, scope: Scope, address: str, paths: list[str] | None = None) -> BackendRow | None:
        """Like `read`, but returns None if there is no such row."""
        try:
            return await self.read(scope, address, paths)
        except SpileError as error:
            if error.code == "not_found":
                return None
            raise

    async def read_existing(self, scope: Scope, key: Key, paths: list[str] | None = None) -> BackendRow:
        """Read the row that has this key, or raise a `not_found` that names it."""
        if (row := await self.find(scope, row_address(scope, key), paths)) is None:
            raise SpileError("not_found", f"{self.label(scope, key)} does not exist.", target="key")
        row.key = key | row.key
        return row

    async def read_attachment(self, row: BackendRow, field: str) -> Upload | None:
        """The content that an upload would replace; None if it cannot be read, or is too large to keep."""
        scope = self.visible_scope(row.scope) or row.scope
        try:
            found = await fetch_attachment(self.session, scope, row.key, field, self.max_attachment_bytes)
        except SpileError as error:
            return Upload(field) if error.code == "not_found" else None
        return Upload(field, found.content, found.media_type)

    def parse_row(
        self, scope: Scope, response: ODataResponse, paths: list[str] | None = None
    ) -> BackendRow | None:
        """The row in a response, or None if it has no fields."""
        if (raw := read_row(response.body, scope.model, scope.type)) is None:
            return None
        row = decode_rows(scope, [raw], expand_tree(paths or []))[0]
        row.etag = response.headers.get("etag") or row.etag
        return row

    async def send(self, request: ODataRequest) -> ODataResponse:
        """Send one write request, and raise if the service refuses it."""
        return self.accept(request, await send_alone(self.session, self.model, request))

    async def send_atomically(self, requests: Mapping[int, ODataRequest]) -> None:
        """Send numbered requests as one changeset. Raises `ChangesetError` if the service refuses one."""
        responses = await send_changeset(self.session, self.model, requests)
        for request, response in zip(requests.values(), responses, strict=True):
            self.accept(request, response)

    def accept(self, request: ODataRequest, response: ODataResponse) -> ODataResponse:
        """Keep the response to a write and its messages, or raise if it is a refusal."""
        raise_for_status(response.status, response.headers, response.body, self.model)
        if is_error_document(response.body):  # although its status says success
            raise inconclusive_error(self.model, response.as_http())
        self.messages += header_messages(response.headers, self.model)
        request.response = response
        return response
