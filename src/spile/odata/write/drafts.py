"""Writes to draft-enabled sets: the cycle of edit, change, prepare and activate, always on the draft's root.

The names of the draft actions come from the service's annotations.
"""

from contextlib import suppress

from spile.connect.outcome import MAY_HAVE_BEEN_MADE
from spile.errors import SpileError
from spile.odata.model import ACTIVE, Draft, Navigation, Operation
from spile.odata.operations import operation_address
from spile.odata.paths import Scope
from spile.odata.selection import MAX_EXPAND_DEPTH
from spile.odata.urls import Key, attachment_address, parse_key, row_address, url_segment
from spile.odata.write.acknowledgement import key_in_headers
from spile.odata.write.batch import ODataRequest, ODataResponse
from spile.odata.write.changes import ChildChange, RowChange, RowData
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit
from spile.odata.write.rows import (
    BackendRow,
    child_scope,
    identifying_keys,
    inherited_fields,
    parent_navigation,
    part_navigations,
    returns_stored_row,
    row_identity,
)
from spile.odata.write.sequence import RequestSequence
from spile.odata.write.serializer import (
    build_request,
    child_address,
    inlined_navigations,
    operation_request,
    row_request,
    upload_request,
)
from spile.util.concurrency import both

# Without PreserveChanges, an edit overwrites another user's draft once their lock has expired.
_ACTION_PARAMETERS = {"PreserveChanges": True, "SideEffectsQualifier": ""}


def has_drafts(scope: Scope) -> bool:
    return ACTIVE in scope.type.keys or scope.entity_set.draft is not None


def sets_outside_draft(root: RowEdit) -> list[str]:
    """The sets of written parts that a draft of the root does not hold, such as CAP's translations."""
    written = (each.scope for each in root.walk() if each.changes_own_row and has_drafts(root.scope))
    return list(dict.fromkeys(scope.entity_set.name for scope in written if not has_drafts(scope)))


def is_draft(row: BackendRow) -> bool:
    return row.key.get(ACTIVE) is False


def discard_request(draft: BackendRow) -> ODataRequest:
    if name := (draft.scope.entity_set.draft or Draft()).discard:
        return _action_request(draft, name)
    return build_request(draft.scope.model, "DELETE", row_address(draft.scope, draft.key), draft.etag)


def _action_request(row: BackendRow, name: str) -> ODataRequest:
    operation = _find_draft_action(row.scope, name)
    parameters = {
        each.name: _ACTION_PARAMETERS[each.name]
        for each in operation.parameters
        if each.name in _ACTION_PARAMETERS
    }
    address = operation_address(row.scope.model, operation, row.scope, row.key, parameters)
    return operation_request(row.scope.model, operation, address, parameters, row.etag)


def _find_draft_action(scope: Scope, name: str) -> Operation:
    types = scope.model.type_and_bases(scope.type.name)
    for operation in scope.model.operations:
        if name in (operation.qualified, operation.name) and operation.bound_to in types:
            return operation
    raise SpileError("unsupported", f"The metadata names the draft action {name}, but does not define it.")


class DraftCycle:
    """One edit made through a draft, which is discarded if a step fails.

    The changes, the preparation and the activation share a `$batch` as far as none needs another's answer.
    The request that opens the draft never does: were it refused, the rest would reach someone else's draft.
    """

    def __init__(self, context: WriteContext, edit: RowEdit, paths: list[str]) -> None:
        self.read_back: BackendRow | None = None  # the active row, if a read of it went with the activation
        self._context = context
        self._edit = edit
        self._paths = paths
        self._actions = edit.scope.entity_set.draft or Draft()
        self._sequence = RequestSequence(context)
        self._untouched: BackendRow | None = None  # the draft, until a step may have changed its ETag

    async def run(self, keep: bool) -> BackendRow:
        """Open, fill and activate the draft. Returns the active row, or the draft if it is to be kept."""
        edit = self._edit
        active_address = row_address(edit.scope, edit.key) if edit.before else ""
        draft, _ = await both(self._open(), self._sequence.probe(edit.scope, active_address))
        self._untouched = draft if returns_stored_row(draft.scope.model) else None
        try:
            await self._write_changes(draft)
            if keep or not is_draft(draft):
                await self._sequence.send()
                return draft
            if self._actions.prepare:
                await self._add(_action_request(await self._with_current_etag(draft), self._actions.prepare))
            activation = _action_request(await self._with_current_etag(draft), self._actions.activate)
            if not self._sequence.stops_at_failure:
                await self._sequence.send()
        except SpileError as error:
            raise await self._abandon(draft, error) from None
        return await self._activate(draft, activation)

    async def _add(self, request: ODataRequest, once: bool = False) -> None:
        self._untouched = None
        await self._sequence.add(request, once=once)

    async def _send(self, request: ODataRequest) -> ODataResponse:
        """Send a step in a request of its own, after those that wait."""
        self._untouched = None
        await self._sequence.send()
        return await self._context.send(request)

    async def _open(self) -> BackendRow:
        context, edit = self._context, self._edit
        if edit.before:
            request = _action_request(edit.before, self._actions.edit)
        else:
            explicit = {ACTIVE: False} if context.model.dialect.create_may_skip_draft else None
            request = row_request(edit, url_segment(edit.scope.entity_set.name), None, False, explicit)
        try:
            return await self._created_row(
                edit.scope, await context.send(request), edit.key | {ACTIVE: False}
            )
        except SpileError as error:
            if error.code == "outcome_unknown":
                error.message += " Nothing was activated, but an empty or unchanged draft may be left."
            raise

    async def _created_row(self, scope: Scope, response: ODataResponse, expected: Key) -> BackendRow:
        """The row in a response, or else the one read by the key in its headers or by the `expected` key."""
        with suppress(SpileError):
            row = self._context.parse_row(scope, response)
            if row and row.key.keys() >= set(scope.type.keys):
                return row
        key = key_in_headers(scope, response) or expected
        if key.keys() >= set(scope.type.keys) and scope.entity_set.name in scope.model.sets:
            with suppress(SpileError):
                return await self._context.read(scope, row_address(scope, key))
        raise SpileError("outcome_unknown", "The service's answer does not name the row that it made.")

    async def _write_changes(self, draft: BackendRow) -> None:
        context, edit, address = self._context, self._edit, row_address(draft.scope, draft.key)
        if edit.before and edit.children:  # a child's draft may have a key of its own
            draft = self._untouched = await context.read(draft.scope, address, self._paths)
        await self._apply(edit, draft, address)

    async def _apply(self, edit: RowEdit, row: BackendRow, address: str) -> None:
        context = self._context
        is_changed = edit.op == "update" and (edit.values or edit.links or inlined_navigations(edit))
        if edit.op == "delete" or is_changed:
            etag = (await self._with_current_etag(row, address)).etag
            request = row_request(edit, address, etag, deep=False)
            await self._add(request, once=edit.op == "delete" or bool(inlined_navigations(edit)))
        await self._upload(edit, row, address)
        for name, children in () if edit.op == "delete" else edit.children.items():
            for child in children:
                child_url = child_address(edit.scope, address, name, None)
                if name in inlined_navigations(edit):
                    if child.upload:
                        await self._sequence.send()
                        await self._upload(child, await context.read(child.scope, child_url), child_url)
                    continue
                if child.op == "create" and not (child.children or child.upload):  # nothing needs its key
                    await self._add(row_request(child, child_url, None, deep=False), once=True)
                    continue
                if child.op == "create":
                    response = await self._send(row_request(child, child_url, None, deep=False))
                    expected = child.key | {ACTIVE: False}
                    found: BackendRow | None = await self._created_row(child.scope, response, expected)
                else:
                    found = row.child(name, row_identity(child.scope, child.key))
                if found is None:
                    raise SpileError("conflict", f"A row of {name} was deleted meanwhile.")
                await self._apply(child, found, child_address(edit.scope, address, name, found.key))

    async def _upload(self, edit: RowEdit, row: BackendRow, address: str) -> None:
        if upload := edit.upload:
            etag = (await self._with_current_etag(row, address)).etag
            target = attachment_address(address, upload.field)
            await self._send(upload_request(row.scope.model, "PUT", target, upload, etag))

    async def _with_current_etag(self, row: BackendRow, address: str = "") -> BackendRow:
        """The row with its latest ETag. Any step may change that, and only we edit this draft."""
        if row is self._untouched if row.etag else not row.scope.entity_set.has_etag:
            return row
        address = address or row_address(row.scope, row.key)
        found = await self._sequence.send_and_read(row.scope, address, [])
        return found or await self._context.read(row.scope, address)

    async def _activate(self, draft: BackendRow, activation: ODataRequest) -> BackendRow:
        edit = self._edit
        if not edit.before:
            edit.key = draft.key | {ACTIVE: True}
        stored = None
        try:
            await self._add(activation)
            if self._paths or not returns_stored_row(draft.scope.model):
                address = row_address(edit.scope, edit.key)
                stored = await self._sequence.send_and_read(edit.scope, address, self._paths)
            await self._sequence.send()
            assert activation.response is not None
            active = await self._created_row(draft.scope, activation.response, edit.key)
        except SpileError as error:
            if error.code != "outcome_unknown" or not self._sequence.may_have_run(activation):
                raise await self._abandon(draft, error) from None
            if not await self._was_activated():
                error.message = self._with_messages(error.message) + await self._discard(draft)
            raise
        if is_draft(active):
            raise await self._abandon(
                draft, SpileError("backend_error", "The service did not activate the draft.")
            )
        self.read_back = stored if stored and stored.key == active.key else None
        return active

    async def _was_activated(self) -> bool:
        """Whether the active row has changed.

        Our draft locked it, so only the activation can have changed it. Any draft after that is not ours.
        """
        context, edit = self._context, self._edit
        try:
            row = await context.find(edit.scope, row_address(edit.scope, edit.key), self._paths)
        except SpileError:
            return False
        before = context.visible_state(edit.before.walk()) if edit.before else None
        return row is not None and context.visible_state(row.walk()) != before

    async def _abandon(self, draft: BackendRow, error: SpileError) -> SpileError:
        """Discard the draft, and return the error with what became of it."""
        if not is_draft(draft):
            return SpileError(
                "outcome_unknown", f"The service made the row active at once, then: {error.message}"
            )
        if error.code == "outcome_unknown":  # whatever the step did, it did to the draft alone
            error.code = "backend_error"
        cause = self._with_messages(error.message.removesuffix(MAY_HAVE_BEEN_MADE))
        error.message = f"Nothing was activated. {cause}{await self._discard(draft)}"
        return error

    def _with_messages(self, cause: str) -> str:
        said = (each for each in dict.fromkeys(self._context.messages) if each not in cause)
        return " | ".join([cause, *said])

    async def _discard(self, draft: BackendRow) -> str:
        """Discard the draft, and return a sentence that says whether it is gone."""
        self._sequence.drop_pending()
        try:
            await self._context.send(discard_request(await self._with_current_etag(draft)))
        except SpileError as error:
            if error.code == "not_found":
                return " No draft is left."
            label = self._context.label(draft.scope, draft.key)
            return f" The draft {label} may be left; discard it in the app."
        return " The draft was discarded."


async def rebase_on_draft_root(context: WriteContext, change: RowChange) -> RowChange:
    """Turn a change to a draft's part into a change to its root, since parts are written through it."""
    for _ in range(MAX_EXPAND_DEPTH):
        scope = context.unredacted_scope(change.entity_set)
        draft = scope.entity_set.draft
        is_usable_root = (
            draft and draft.root and ACTIVE in scope.type.keys and (draft.activate or change.op == "delete")
        )
        if is_usable_root or not has_drafts(scope):
            return change
        if draft is None or draft.root or (owner := _draft_parent(scope)) is None:
            break
        parent, navigation = owner
        if context.visible_scope(parent) is None:
            raise SpileError(
                "unsupported", f"{scope.entity_set.name} is edited through a set that is withheld."
            )
        key = await _parent_key(context, change, scope, parent, navigation)
        change.data.values |= {
            name: change.key[name] for name in identifying_keys(scope.type) if name in change.key
        }
        parent_data = RowData(singles=[ChildChange(navigation.name, change.op, change.data)])
        change = RowChange(
            "update",
            parent.entity_set.name,
            key,
            parent_data,
            etag=change.etag,
            keep_draft=change.keep_draft,
            upload=change.upload,
            targets=change.targets,
        )
    raise SpileError(
        "unsupported",
        f"{change.entity_set} has drafts, but its metadata does not say how to activate them.",
    )


async def _parent_key(
    context: WriteContext, change: RowChange, scope: Scope, parent: Scope, navigation: Navigation
) -> Key:
    known, names = change.key | change.data.values, inherited_fields(parent, navigation)
    key = {
        parent_field: known[own_field]
        for own_field, parent_field in names.items()
        if known.get(own_field) is not None
    }
    if key.keys() >= set(identifying_keys(parent.type)) and change.op == "create":
        return parse_key(parent, key)
    to_parent = parent_navigation(parent, navigation)
    if change.op != "create" and to_parent is not None:
        row = await context.read_existing(scope, change.key, [to_parent.name])
        if found := row.nested.get(to_parent.name):
            return found[0].key
    raise SpileError(
        "invalid_argument",
        f"A row of {scope.entity_set.name} is written through its parent: entitySet {parent.entity_set.name} "
        f"with its key and {navigation.name}.",
        target="entitySet",
    )


def _draft_parent(scope: Scope) -> tuple[Scope, Navigation] | None:
    """The set whose drafts hold the drafts of this one, and its navigation to them."""
    for entity_set in scope.model.sets.values():
        if entity_set.draft is None or entity_set.name == scope.entity_set.name:
            continue
        parent = Scope.of(scope.model, entity_set)
        for name in part_navigations(parent):
            if child_scope(parent, name).entity_set.name == scope.entity_set.name:
                return parent, parent.type.navigations[name]
    return None
