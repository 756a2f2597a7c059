"""One row of a mass change, planned and sent by the code of a single write."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from uuid import NAMESPACE_OID, uuid5

import msgspec

from spile.connect.messages import HttpResponse, TransportError
from spile.connect.session import Session
from spile.errors import SpileError
from spile.odata.bulk.batching import RequestBatcher, UnansweredError
from spile.odata.bulk.records import ChangeList, ListedRow, RecordedRead
from spile.odata.paths import Scope
from spile.odata.responses.errors import BackendError
from spile.odata.urls import Key, row_address
from spile.odata.write.action_step import ActionStep
from spile.odata.write.batch import ODataRequest
from spile.odata.write.changes import ActionCall, ChangeRequest, RowChange, RowData
from spile.odata.write.comparison import field_text
from spile.odata.write.context import WriteContext, resolve_scope
from spile.odata.write.edits import RowEdit
from spile.odata.write.planner import check_key_is_free, plan_step
from spile.odata.write.reporting import locate_row
from spile.odata.write.row_locks import tree_lock_names
from spile.odata.write.row_step import RowStep
from spile.odata.write.rows import BackendRow, identifying_keys, is_audit_field
from spile.odata.write.undo import recreate_data, restore_data
from spile.odata.write.validation import RequestValidator
from spile.store.database import StoreDownError
from spile.store.records import decode_record, encode_record

ROWS_AT_ONCE = 500  # that are checked side by side
_UNAVAILABLE = (429, 502, 503, 504)


@dataclass(slots=True)
class RowRequests:
    """What one row's requests have shown so far."""

    batcher: RequestBatcher
    reads: dict[str, RecordedRead] | None  # by target, while the row is planned
    has_written: bool = False
    is_unanswered: bool = False  # a write may still be running


@dataclass(frozen=True, slots=True, kw_only=True)
class RowSession(Session):
    """One row's session, whose requests are joined with those of other rows."""

    row: RowRequests

    async def read(
        self,
        target: str,
        *,
        headers: Mapping[str, str] | None = None,
        method: Literal["GET", "HEAD", "POST"] = "GET",
        body: bytes | None = None,
        max_bytes: int | None = None,
    ) -> HttpResponse:
        batcher, reads = self.row.batcher, self.row.reads
        if method != "GET" or max_bytes:
            return await batcher.session.read(
                target, headers=headers, method=method, body=body, max_bytes=max_bytes
            )
        if reads and (known := reads.get(target)):
            return HttpResponse(known.status, {"etag": known.etag}, known.body)
        response = await batcher.read(ODataRequest(method, target, dict(headers or {})))
        if reads is not None:
            reads[target] = RecordedRead(response.status, response.headers.get("etag", ""), response.body)
        return response

    async def write(
        self, method: str, target: str, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> HttpResponse:
        try:
            response = await self.row.batcher.write(ODataRequest(method, target, dict(headers or {}), body))
        except UnansweredError:
            self.row.is_unanswered = True
            raise
        self.row.has_written |= response.status < 300
        return response


class RowAttempt:
    """One attempt at one row: its planned step, and the requests that it has made."""

    step: RowStep | ActionStep

    def __init__(
        self, context: WriteContext, batcher: RequestBatcher, reads: Mapping[str, RecordedRead] | None = None
    ) -> None:
        """With the `reads` of an earlier attempt, it plans the step that was planned then."""
        self.requests = RowRequests(batcher, dict(reads or {}))
        shared = {each.name: getattr(context.session, each.name) for each in dataclasses.fields(Session)}
        session = RowSession(**shared, row=self.requests)
        self.context = dataclasses.replace(
            context, session=session, messages=[], checks_read_versions=False, joins_requests=False
        )
        self.chose_key = False

    async def find(self, scope: Scope, key: Key) -> BackendRow | None:
        self.requests.batcher.expect_row(scope, key)
        return await self.context.find(scope, row_address(scope, key))

    async def plan(self, change: RowChange | ActionCall) -> None:
        context = self.context
        if change.key:
            self.requests.batcher.expect_row(context.unredacted_scope(change.entity_set), change.key)
        self.step = step = await plan_step(context, change)
        if isinstance(step, RowStep) and step.edit.op == "create":  # one found after a crash is then our own
            await check_key_is_free(context, step)

    async def plan_listed(self, listed: ChangeList, row: ListedRow) -> None:
        """Plan a stored change. Raises `conflict` if its row is not as it was when that was stored."""
        change = decode_record(bytes(row.change), RowChange)
        change.targets = {1: change.data}
        try:
            await self.plan(self._action(listed, change) if listed.op == "action" else change)
        except SpileError as error:
            if error.code == "not_found":
                raise SpileError("conflict", f"{row.label} was deleted meanwhile.") from None
            raise
        if row.version and not await self._has_version(row.version):
            since = "that change" if listed.undoes else "the change was checked"
            raise SpileError("conflict", f"{row.label} has changed since {since}, so it was not written.")

    async def try_plan_listed(self, listed: ChangeList, row: ListedRow) -> SpileError | None:
        """The same as `plan_listed`, but an error that concerns only this row is returned."""
        try:
            await self.plan_listed(listed, row)
        except SpileError as error:
            if concerns_all_rows(error):
                raise
            return error
        return None

    def _action(self, listed: ChangeList, change: RowChange) -> RowChange | ActionCall:
        scope = resolve_scope(self.context.model, listed.entity_set) if listed.entity_set else None
        request = ChangeRequest(None, scope, change.key or None, change.data.values, listed.action)
        return RequestValidator(self.context.model, [request]).changes[0]

    async def _has_version(self, stored: list[str]) -> bool:
        if (row := self.row) is None:
            return False
        current = self.version()[: len(stored)]
        if current[0] != stored[0] or current == stored:
            return current == stored
        # Only fields that the service computes differ. That says nothing if they differ from read to read.
        again = await RowAttempt(self.context, self.requests.batcher).find(row.scope, row.key)
        return again is not None and row_version(again, deep=False) != row_version(row, deep=False)

    @property
    def target(self) -> RowEdit | None:
        """The edit of the row that the change names, which may be a part of a draft's root."""
        step = self.step
        return step.edit.find(step.change.targets[1]) if isinstance(step, RowStep) else None

    @property
    def row(self) -> BackendRow | None:
        """The row that the change names, as it was read."""
        if isinstance(self.step, ActionStep):
            return self.step.row
        return self.target.before if self.target else None

    def version(self) -> list[str]:
        deletes = self.target is not None and self.target.op == "delete"
        return row_version(self.row, deep=deletes) if self.row else []

    def choose_key(self, seed: str) -> None:
        """Give a new row a UUID that follows from `seed`, so that it can be found if its response is lost."""
        if (edit := self.target) is None or edit.op != "create":
            return
        keys = [edit.scope.type.properties.get(name) for name in identifying_keys(edit.scope.type)]
        key = keys[0] if len(keys) == 1 and edit.scope.model.dialect.client_assigns_uuid_keys else None
        if key and key.type == "Edm.Guid" and key.creatable and key.name not in edit.key:
            edit.values[key.name] = edit.key[key.name] = str(uuid5(NAMESPACE_OID, seed))
            self.chose_key = True

    def end_planning(self) -> dict[str, RecordedRead]:
        """Return the reads that the plan was made from. Any further read goes to the service."""
        reads, self.requests.reads = self.requests.reads or {}, None
        return reads

    def row_after(self) -> BackendRow | None:
        """The row that the change names, as it was read after the write."""
        step, target = self.step, self.target
        if not (isinstance(step, RowStep) and step.after and target):
            return None
        found = locate_row(self.context, step.edit, step.after, target)
        return found[0] if found else None

    def undo_row(self, row: ListedRow, index: int, label: str) -> ListedRow | None:
        """The change that reverses the step, which has run; None if there is none."""
        step, target, after = self.step, self.target, self.row_after()
        if not isinstance(step, RowStep) or target is None or step.why_not_undoable():
            return None
        version: list[str] = []
        if target is step.edit:
            change = step.undo_change()
        else:  # an undo of the whole draft would meet the job's changes to the other parts
            change = _undo_of_part(target, after)
            version = row_version(after, deep=target.op == "create")[:1] if after else []
        if change is None:
            return None
        locks = {*row.locks, *(tree_lock_names(self.context.system, step.after) if step.after else ())}
        return ListedRow(row.numbers, label, stored_change(change), sorted(locks), version, reverses=index)


def _undo_of_part(edit: RowEdit, after: BackendRow | None) -> RowChange | None:
    name = edit.scope.entity_set.name
    if edit.before and edit.op == "delete":
        return RowChange("create", name, data=recreate_data(edit.before))
    if after is None:
        return None
    if edit.before:
        return RowChange("update", name, after.key, restore_data(edit, edit.before))
    return RowChange("delete", name, after.key)


def stored_change(change: RowChange | ActionCall) -> msgspec.Raw:
    """A validated change as `ListedRow` holds it."""
    if isinstance(change, ActionCall):
        change = RowChange("update", change.entity_set, change.key or {}, RowData(change.parameters))
    return msgspec.Raw(encode_record(msgspec.structs.replace(change, targets={})))


def row_version(row: BackendRow, deep: bool) -> list[str]:
    """A digest of the fields that a client can set, and one of those that the service computes.

    The ETag and the audit fields are left out, since the job's write to a sibling can change them.
    """
    digests = hashlib.blake2b(digest_size=8), hashlib.blake2b(digest_size=8)
    rows = row.walk() if deep else [row]
    for each in rows:
        for name, is_computed in _compared_fields(each.scope):
            text = field_text(each.scope, name, each.values.get(name))
            digests[is_computed].update(f"{text}\n".encode(errors="surrogatepass"))
    return [digest.hexdigest() for digest in digests]


def _compared_fields(scope: Scope) -> list[tuple[str, bool]]:
    facts, key = scope.model.derived_facts, ("compared fields", scope.entity_set.name)
    if key not in facts:
        facts[key] = [
            (name, not (field.creatable or field.updatable))
            for name, field in scope.type.properties.items()
            if not (field.bookkeeping or is_audit_field(scope, name))
        ]
    fields: list[tuple[str, bool]] = facts[key]
    return fields


def concerns_all_rows(error: SpileError) -> bool:
    """Whether an error says that the system cannot be used just now, and nothing about one row."""
    if isinstance(error, BackendError):
        return error.status in _UNAVAILABLE
    is_unreachable = isinstance(error, TransportError | StoreDownError)
    return is_unreachable or error.code in ("auth_failed", "writes_disabled")
