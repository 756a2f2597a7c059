"""The step that creates, updates or deletes one row and its parts."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from spile.core.plan import Change, SetTouch
from spile.errors import SpileError
from spile.odata.model import MEDIA
from spile.odata.responses.errors import body_messages
from spile.odata.responses.payload import read_page
from spile.odata.selection import plain_fields
from spile.odata.urls import attachment_address, row_address, url_segment
from spile.odata.write.acknowledgement import acknowledged, key_in_headers
from spile.odata.write.batch import ODataRequest
from spile.odata.write.changes import RowChange, Upload
from spile.odata.write.concurrency import (
    changed_attachment_error,
    check_absent,
    check_no_draft,
    check_unchanged,
    conflict_error,
)
from spile.odata.write.context import WriteContext
from spile.odata.write.drafts import DraftCycle, discard_request, has_drafts, is_draft
from spile.odata.write.edits import RowEdit
from spile.odata.write.execution import WriteStep
from spile.odata.write.reporting import (
    describe_edit,
    describe_read_back,
    describe_result,
    edit_touches,
    locate_row,
    name_edited_rows,
    returned_row,
)
from spile.odata.write.row_locks import lock_names, tree_lock_names
from spile.odata.write.rows import (
    BackendRow,
    ExpandTree,
    deep_merge,
    expand_tree,
    identifying_keys,
    part_navigations,
    part_paths,
    returns_stored_row,
)
from spile.odata.write.serializer import (
    UPSERT,
    build_request,
    edit_requests,
    is_deep_request,
    needs_upsert,
    row_request,
    upload_request,
)
from spile.odata.write.undo import recreate_data, restore_data, unrestorable_note, why_not_undoable
from spile.odata.write.verification import Verification, search_new_row


class RowStep(WriteStep):
    """The step that writes one edit tree.

    `target` is the row that the first request names: the root of `edit`, or one of its parts.
    `paths` are the navigations to expand when the row is read.
    """

    def __init__(
        self, context: WriteContext, change: RowChange, edit: RowEdit, target: RowEdit, paths: list[str]
    ) -> None:
        self.context = context
        self.numbers = list(change.targets)
        self.change = change
        self.edit = edit
        self.new_row_address = ""  # the address at which no row may exist
        self.replaced_attachment: Upload | None = None  # the attachment before the upload
        self.address = row_address(edit.scope, edit.key) if edit.before else ""
        self.once = target.op == "create" or any(each.op == "create" for each in change.data.singles)
        self._target = target
        self._paths = paths
        self._uses_drafts = has_drafts(edit.scope) and edit.op != "delete"
        self._returned: BackendRow | None = None  # the row in the write's own response
        self.after: BackendRow | None = None  # the row as read back
        self._incomplete = ""  # what failed after the row itself was saved
        self._is_absent = False  # whether a read after the write found no such row

    def why_not_undoable(self) -> str:
        edit = self.edit
        if self.change.keep_draft or self.change.under:  # undone by deleting the draft, or the parent
            return ""
        if self.change.upload and self._target.before and not self.replaced_attachment:
            return "the attachment's present content cannot be kept"
        if edit.before and is_draft(edit.before):
            return "it discards a draft"
        return why_not_undoable(edit)

    def touches(self) -> list[SetTouch]:
        saves_root = self._uses_drafts or not self.change.data.singles
        return edit_touches(self.context.service_name, self.edit, saves_root)

    def describe(self, for_caller: bool) -> list[Change]:
        context, edit = self.context, self.edit
        changes = list(describe_edit(context, edit, for_caller))
        if not changes:
            label = context.label(edit.scope, edit.key)
            return [Change("update", context.service_name, label, note="Nothing differs.")]
        if self.change.keep_draft:
            note = "Kept as a draft; no active row changes."
        elif under := self.change.under:
            note = f"Under ${under[0]}."
        else:
            note = "" if self.why_not_undoable() else unrestorable_note(context, edit)
        return [replace(changes[0], note=f"{changes[0].note} {note}".strip()), *changes[1:]]

    def audit_rows(self) -> list[str]:
        return list(name_edited_rows(self.context, self.edit, self.after or self._returned))

    def planned_state(self) -> list[str]:
        state = self.context.visible_state(self.edit.before.walk() if self.edit.before else ())
        return [*state, self.replaced_attachment.digest()] if self.replaced_attachment else state

    def requests(self) -> list[ODataRequest]:
        edit, under = self.edit, self.change.under
        if edit.before and is_draft(edit.before):
            return [discard_request(edit.before)]
        list_address = (
            f"${under[0]}/{url_segment(under[1])}" if under else url_segment(edit.scope.entity_set.name)
        )
        return list(edit_requests(edit, self.address or list_address, is_deep_request(edit)))

    def lock_names(self) -> Iterable[str]:
        edit, system = self.edit, self.context.system
        if edit.before:
            return tree_lock_names(system, edit.before)
        return lock_names(system, edit.scope, edit.values | edit.key)

    async def recheck(self) -> None:
        context, edit = self.context, self.edit
        if self.new_row_address:
            await check_absent(context, edit.scope, self.new_row_address)
        if edit.before and (not edit.before.etag or edit.children or has_drafts(edit.scope)):
            if (fresh := await context.find(edit.scope, self.address, self._paths)) is None:
                raise SpileError("conflict", f"{context.label(edit.scope, edit.key)} was deleted meanwhile.")
            check_no_draft(context, fresh)
            check_unchanged(context, edit, fresh)
            if replaced := self.replaced_attachment:
                current = await context.read_attachment(fresh, replaced.field)
                if current and current.digest() != replaced.digest():
                    raise changed_attachment_error(replaced.field)

    async def send_without_changeset(self) -> bool:
        context, edit = self.context, self.edit
        if self._uses_drafts:
            cycle = DraftCycle(context, edit, self._paths)
            self._returned = await cycle.run(self.change.keep_draft)
            self.after = cycle.read_back
        elif needs_upsert(edit.scope, edit.op):
            await _send_upsert(context, edit)
        elif edit.upload and edit.before and not (edit.values or edit.links or edit.children):
            await self._upload(edit.before, self.address, edit.upload)
        elif (
            edit.upload
            and edit.upload.field == MEDIA
            and not edit.before
            and not context.model.dialect.media_is_a_field
        ):
            await self._create_from_content(edit.upload)
        else:
            return False
        self._target.upload = None
        return True

    async def _upload(self, row: BackendRow, address: str, upload: Upload) -> None:
        target = attachment_address(address, upload.field)
        await self.context.send(upload_request(row.scope.model, "PUT", target, upload, row.etag))

    async def _create_from_content(self, upload: Upload) -> None:
        """Create a media entity: post its content first, and set its fields afterwards."""
        context, edit = self.context, self.edit
        edit.request = upload_request(
            edit.scope.model, "POST", url_segment(edit.scope.entity_set.name), upload
        )
        await context.send(edit.request)
        values = {name: value for name, value in edit.values.items() if name not in edit.scope.type.keys}
        try:
            if values or edit.links:
                if (row := await self._read_after()) is None:
                    raise SpileError("backend_error", "It could not be read back.")
                fields = RowEdit("update", row.scope, row.key, edit.data, values, row)
                await context.send(row_request(fields, row_address(row.scope, row.key), row.etag, deep=False))
        except SpileError as error:
            self._incomplete = (
                f"The row was created with its attachment, but not given its data. {error.message}"
            )

    async def finish(self) -> None:
        await self._complete()
        missed = [self._incomplete] if self._incomplete else []
        if self.after:
            found = Verification(self.context, self.edit, self.after)
            missed, self.took_effect = missed + found.missed, found.took_effect
            if self.context.is_undo and not await self._has_attachment(self.after):
                missed.append("The attachment is not the one that was sent.")
        elif self.edit.op == "create" and not returned_row(self.context, self.edit):
            response = self.edit.request and self.edit.request.response
            # Unlike a 201, a 200 with a body that makes no sense may come from anyone on the way.
            self.took_effect = not (response and response.status == 200 and response.body.strip(b"{} \r\n"))
            if self._is_absent or not self.took_effect:
                missed.append("A read does not find the new row so far.")
        self.took_effect |= bool(self._acknowledgement(self.edit))  # the service may still be at work
        self.shortfall = " ".join(missed)

    async def _has_attachment(self, row: BackendRow) -> bool:
        """False if a read shows another attachment than was uploaded."""
        upload = self.change.upload
        found = upload and await self.context.read_attachment(row, upload.field)
        return not (upload and found) or found.digest() == upload.digest()

    def _acknowledgement(self, edit: RowEdit) -> dict[str, Any]:
        response = edit.request.response if edit.request and not self._uses_drafts else None
        return acknowledged(self.context.model, response) if response else {}

    async def _complete(self) -> None:
        """Read the row back, and upload the attachment that had to wait for it."""
        if self.edit.op == "delete":
            with suppress(SpileError):
                self.after = await self.context.find(self.edit.scope, self.address)
            return
        self.after = self.after or await self._read_after()
        if upload := self._target.upload:
            try:
                found = self.after and locate_row(self.context, self.edit, self.after, self._target)
                if not found:
                    raise SpileError("backend_error", "The row could not be read back.")
                await self._upload(*found, upload)
            except SpileError as error:
                outcome = "may not have been" if error.code == "outcome_unknown" else "was not"
                self._incomplete = f"The row was saved, but the attachment {outcome}. {error.message}"
            self.after = await self._read_after()
        if self.after and is_draft(self.after):
            self.context.messages += body_messages(
                self.after.raw.get(self.edit.scope.type.messages), self.context.model
            )

    async def _read_after(self) -> BackendRow | None:
        """The row as stored: from the write's response where that is complete, or else by a read."""
        context, edit = self.context, self.edit
        for each in () if self._uses_drafts else edit.walk():
            if each.op == "create" and each.request and (response := each.request.response):
                each.key = each.key | key_in_headers(each.scope, response)
        returned = self._returned or returned_row(context, edit, self._paths)
        reliable = returned if returned and _is_complete(returned, edit) else None
        paths = (
            part_paths(edit.scope, part_navigations(edit.scope)) if self.change.keep_draft else self._paths
        )
        if self.change.under:  # it may have no address but through its parent
            return returned
        complete = reliable and (
            not paths or (edit.op == "create" and _has_all_parts(reliable, expand_tree(paths)))
        )
        if complete and not (self.change.upload or self.change.keep_draft):
            return reliable
        if address := await self._address_after(returned):
            for expand in [paths, []] if paths else [[]]:
                try:
                    return await context.read(edit.scope, address, expand)
                except SpileError as error:
                    self._is_absent = error.code == "not_found"
        return reliable

    async def _address_after(self, returned: BackendRow | None) -> str:
        """The address of the written row, or an empty string if no response or search tells it."""
        edit, keys = self.edit, set(self.edit.scope.type.keys)
        if returned and keys and returned.key.keys() >= keys:
            return row_address(edit.scope, returned.key)
        response = edit.request and edit.request.response
        # A row that is only accepted may not be there yet, and an older one could be taken for it.
        if not (edit.before or edit.key.keys() >= keys) and response and response.status != 202:
            rows, are_all = await search_new_row(self.context, edit) or ([], False)
            if len(rows) == 1 and are_all:
                edit.key = rows[0].key
        return row_address(edit.scope, edit.key) if edit.before or edit.key.keys() >= keys else ""

    def result(self, number: int) -> dict[str, Any]:
        target = self.edit.find(self.change.targets[number])
        result = describe_result(self.context, self.edit, target, self.after)
        if (upload := self.change.upload) and self.after and target is self.edit and not self._incomplete:
            versions = self.context.read_versions
            versions.remember_attachment(target.scope, self.after.key, upload.field, upload.content)
        if self._uses_drafts:
            result["active"] = not (self._returned and is_draft(self._returned))
        if self.change.etag and self.after and target is self.edit:
            result |= self.context.visible_etag(self.after)
        result |= self._acknowledgement(target if target.request else self.edit)
        return {"incomplete": self.shortfall, **result} if self.shortfall else result

    async def read_back(self) -> dict[str, Any]:
        return await describe_read_back(
            self.context, self.edit, self._paths if self.edit.op == "update" else []
        )

    async def find_conflict(self) -> SpileError | None:
        context, before = self.context, self.edit.before
        if before is None or (fresh := await context.find(before.scope, self.address, self._paths)) is None:
            return None
        same_state = context.visible_state(fresh.walk()) == context.visible_state(before.walk())
        if same_state and fresh.etag == before.etag:
            return None
        return conflict_error(context, fresh, self.edit.values)

    def undo_change(self) -> RowChange | None:
        """The change that reverses this one: as foreseen before it has run, and as found afterwards.

        None while the key of a new row is not known.
        """
        edit, before, after = self.edit, self.edit.before, self.after
        name = edit.scope.entity_set.name
        if before is None or self.change.keep_draft:
            if after is None:
                return None
            uploaded = self.change.upload.digest() if self.change.upload else ""
            expected = _expected_after_create(edit, after)
            return RowChange("delete", name, after.key, expected=expected, expected_upload=uploaded)
        if edit.op == "delete":
            data = recreate_data(before)
            keeps_key = data.values.keys() >= set(identifying_keys(edit.scope.type))
            return RowChange("create", name, data=data, former_key={} if keeps_key else before.key)
        # Until the row has been read back, its old children stand in: an undo then finds a conflict.
        expected = after.to_dict() if after else deep_merge(before.to_dict(), edit.values)
        if after and not after.nested.keys() >= before.nested.keys():
            expected = before.to_dict() | expected
        change = RowChange("update", name, edit.key, restore_data(edit, before), expected=expected)
        if self.replaced_attachment and (upload := self.change.upload) and not self._incomplete:
            change.upload, change.expected_upload = self.replaced_attachment, upload.digest()
        return change


def _expected_after_create(edit: RowEdit, after: BackendRow) -> dict[str, Any]:
    """The state that an undo expects. An unread list counts as empty, so no one else's rows are deleted."""
    return {name: [] for name in part_navigations(edit.scope)} | after.to_dict()


def _is_complete(returned: BackendRow, edit: RowEdit) -> bool:
    """Whether the row in a write's response can stand for the stored one."""
    before = edit.before
    if not returns_stored_row(returned.scope.model):
        return False
    if before is None:
        return bool(returned.key) and (bool(returned.etag) or not returned.scope.entity_set.has_etag)
    return returned.values.keys() >= before.values.keys() and bool(returned.etag) == bool(before.etag)


def _has_all_parts(row: BackendRow, tree: ExpandTree) -> bool:
    """Whether a create's response has all the row's parts, each with its fields and its ETag."""
    return all(
        name in row.nested
        and all(
            each.raw.keys() >= {field.name for field in plain_fields(each.scope)}
            and (each.etag or not each.scope.entity_set.has_etag)
            and _has_all_parts(each, deeper)
            for each in row.nested[name]
        )
        for name, deeper in tree.items()
    )


async def _send_upsert(context: WriteContext, edit: RowEdit) -> None:
    """Create or update a row through SuccessFactors' `upsert`, and raise if its result reports a failure."""
    metadata = {"__metadata": {"uri": row_address(edit.scope, edit.key), "type": edit.scope.type.name}}
    etag = edit.before.etag if edit.before else None
    response = await context.send(
        build_request(
            edit.scope.model,
            "POST",
            UPSERT,
            etag,
            lambda serializer: metadata | serializer.row(edit, False),
        )
    )
    try:
        results = read_page(response.body).rows
    except SpileError as error:
        raise SpileError("outcome_unknown", error.message) from None
    # The status of the response is 200 whatever became of the row.
    statuses = {str(result.get("status")).upper() for result in results}
    messages = body_messages(results, context.model)
    if "ERROR" in statuses:
        raise SpileError("backend_error", f"The service refused: {' | '.join(messages) or 'no reason given'}")
    if statuses != {"OK"}:
        raise SpileError("outcome_unknown", "The answer to the upsert does not say whether it succeeded.")
    context.messages += messages
