"""The planner of OData writes, which checks changes against the current rows and builds the `Plan`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from spile.core.idempotency import PossibleRepeat
from spile.core.plan import Answer, Change, Plan, SetTouch, Undo
from spile.errors import SpileError
from spile.odata.paths import Scope
from spile.odata.responses.errors import BackendError
from spile.odata.urls import parse_key, row_address
from spile.odata.write.action_step import ActionStep, plan_action
from spile.odata.write.batch import ROW_BY_ROW, not_atomic_error
from spile.odata.write.changes import ActionCall, ChangeRequest, RowChange
from spile.odata.write.concurrency import (
    changed_attachment_error,
    check_absent,
    check_no_draft,
    check_read_versions,
    check_unchanged_since_write,
)
from spile.odata.write.context import WriteContext, fingerprint, resolve_scope
from spile.odata.write.drafts import has_drafts, rebase_on_draft_root, sets_outside_draft
from spile.odata.write.edits import EditBuilder, RowEdit, deletion_of, unread_part_sets
from spile.odata.write.execution import StepExecutor, WriteStep
from spile.odata.write.field_checks import ValidationErrors
from spile.odata.write.idempotency import ODataRepeatCheck, changed_rows
from spile.odata.write.lines import count_changed_lines
from spile.odata.write.reporting import merge_touches, requested_touches
from spile.odata.write.row_facts import facts_of
from spile.odata.write.row_step import RowStep
from spile.odata.write.rows import BackendRow, identifying_keys, part_navigations, part_paths, row_identity
from spile.odata.write.serializer import needs_upsert
from spile.odata.write.undo import UndoRecord, encode_undo, read_untranslated
from spile.odata.write.validation import RequestValidator
from spile.util import jsonio
from spile.util.concurrency import gather_settled

_EXPAND_FAILURE_CODES = ("not_found", "too_large")


@dataclass(slots=True)
class WritePlanner:
    """The builder of a write's `Plan`, from change requests or from a record of the undo journal."""

    context: WriteContext
    screen: Callable[[Iterable[SetTouch]], None]  # raises if the policy denies these touches
    preview: bool = False
    repeat: bool = False

    async def plan_requests(self, requests: list[ChangeRequest], as_list: bool) -> Plan:
        """Validate and plan the requests. With `as_list`, even one is answered by a list of results."""
        validator = RequestValidator(self.context.model, requests)
        changes, generated_keys = validator.changes, validator.generated_keys
        repeats = ODataRepeatCheck(self.context, changes, generated_keys, as_list)
        repeats.on_purpose = self.repeat
        try:
            repeats.steps = steps = await self._plan_steps(changes, is_batch=len(requests) > 1)
            # A create has read nothing, and would fetch its token only once the store has loaded.
            if not (self.preview or self.context.store.start_opening().done()):
                await self.context.session.fetch_token()
        except SpileError as error:
            raise (error if self.preview else PossibleRepeat(error, repeats)) from None
        plan = await self._build_plan(steps, as_list, generated_keys)
        plan.repeat_check = repeats if any(step.once for step in steps) else None
        return plan

    async def plan_undo(self, record: UndoRecord) -> Plan:
        """Plan the changes that the journal stored to reverse a write."""
        context = self.context
        context.is_undo = True
        context.undone_numbers = dict(enumerate(record.numbers or range(len(record.intents), 0, -1), 1))
        for number, change in enumerate(record.intents, 1):
            resolve_scope(context.model, change.entity_set)  # it may have been hidden since
            change.targets = {number: change.data}
        is_batch = len(record.intents) > 1
        steps = await self._plan_steps(record.intents, is_batch)
        plan = await self._build_plan(steps, is_batch, {})
        if any(step.once for step in steps):  # a row that comes back may get a new key each time
            plan.repeat_check = repeats = ODataRepeatCheck(context, record.intents, {}, is_batch)
            repeats.steps, repeats.on_purpose = steps, self.repeat
        return plan

    async def _plan_steps(self, changes: Sequence[RowChange | ActionCall], is_batch: bool) -> list[WriteStep]:
        """Screen the changes by policy before any read, then plan a step for each."""
        self.screen(touch for change in changes for touch in requested_touches(self.context, change))
        failures: dict[int, SpileError] = {}

        async def plan(change: RowChange | ActionCall) -> WriteStep | None:
            try:
                return await plan_step(self.context, change)
            except SpileError as error:
                failures[self.context.undone_numbers.get(change.number, change.number)] = error
                return None

        steps = await gather_settled([partial(plan, change) for change in changes])
        if failures:
            raise _joined_failures(failures) if is_batch else failures[min(failures)]
        return [step for step in steps if step]

    async def _build_plan(
        self, steps: list[WriteStep], as_list: bool, generated_keys: Mapping[str, str]
    ) -> Plan:
        context = self.context
        executor = StepExecutor(context, steps, as_list)
        if len(steps) > 1 and not context.model.batch_supported:
            raise not_atomic_error("the service has no $batch", ROW_BY_ROW)

        async def run() -> Answer:
            value = await executor.run()
            incomplete = any(step.shortfall for step in steps)
            return Answer(value, undo=_undo_of(context, steps), incomplete=incomplete)

        changes = [change for step in steps for change in describe_step(step, self.preview)]
        if generated_keys:
            text = _with_references(jsonio.to_text(changes), generated_keys)
            changes = msgspec.json.decode(text, type=list[Change])
        plan = Plan(
            run,
            touches=merge_touches(touch for step in steps for touch in step.touches()),
            writes=True,
            changes=changes,
            state_fingerprint=fingerprint([part for step in steps for part in step.planned_state()]),
            preview=self.preview,
            row_count=max(1, sum(map(count_changed_rows, steps))),
            changed_rows=changed_rows(context, steps),
            undo=_undo_of(context, steps),
            no_undo=" ".join(filter(None, map(no_undo_note, steps))),
            entity_set_by_target=_entity_set_by_target(context, steps, generated_keys),
            facts=partial(facts_of, context, steps, partial(_with_references, generated_keys=generated_keys)),
            audit_details={"service": context.service_name},
            audit_rows=executor.audit_rows,
            on_no_approval_wait=executor.note_no_approval_wait,
        )
        if self.preview:
            await self._remember_previewed(steps)
        return plan

    async def _remember_previewed(self, steps: Iterable[WriteStep]) -> None:
        """Count a preview as a read: the write that follows it is meant for the version that it showed."""
        await self.context.store.open_read_versions()
        for step in steps:
            for edit in step.edit.walk() if isinstance(step, RowStep) else ():
                if row := edit.before:
                    shown = row.values if edit.op == "delete" else [*edit.values, *edit.links]
                    self.context.remember_version(row, shown, edit.data.children)
        await self.context.read_versions.store.save()


def _joined_failures(failures: Mapping[int, SpileError]) -> SpileError:
    """The error of the first change that failed, with the messages of all."""
    numbers_by_message: dict[str, list[str]] = {}
    for number, error in sorted(failures.items()):
        numbers_by_message.setdefault(error.message, []).append(str(number))
    first = failures[min(failures)]
    sentences = (
        f"Change{'s' * (len(numbers) > 1)} {', '.join(numbers)} failed. {message}"
        for message, numbers in numbers_by_message.items()
    )
    first.message = " ".join(["No change was made.", *sentences])
    first.details["failedChange"] = min(failures)
    if len(failures) > 1:
        first.details["failedChanges"] = sorted(failures)
    others = (each.details for _, each in sorted(failures.items())[1:] if each.details.get("changed"))
    if further := {each["row"]: {name: each["present"][name] for name in each["changed"]} for each in others}:
        first.details["furtherRows"] = further  # that stand in the way of an undo
    return first


def describe_step(step: WriteStep, for_caller: bool) -> list[Change]:
    first, *rest = step.describe(for_caller)
    if note := no_undo_note(step):
        first = replace(first, note=f"{first.note} {note}".strip())
    return [first, *rest]


def count_changed_rows(step: WriteStep) -> int:
    if not isinstance(step, RowStep):
        return 1
    return sum(edit.changes_own_row + count_changed_lines(edit) for edit in step.edit.walk())


def no_undo_note(step: WriteStep) -> str:
    reason = step.why_not_undoable()
    return reason and f"No undo: {reason}."


def _entity_set_by_target(
    context: WriteContext, steps: Sequence[WriteStep], generated_keys: Mapping[str, str]
) -> dict[str, str]:
    edits = (edit for step in steps if isinstance(step, RowStep) for edit in step.edit.walk())
    return {
        _with_references(context.label(edit.scope, edit.key), generated_keys): edit.scope.entity_set.name
        for edit in edits
    }


def _with_references(text: str, generated_keys: Mapping[str, str]) -> str:
    """The text with `$1` in place of each generated key, since that key differs from plan to plan."""
    for key, reference in generated_keys.items():
        text = text.replace(key, reference)
    return text


def _undo_of(context: WriteContext, steps: Sequence[WriteStep]) -> Undo | None:
    """The journal's record of how to reverse the steps, or None if one of them cannot be undone."""
    if any(step.why_not_undoable() for step in steps):
        return None
    row_steps = [step for step in steps if isinstance(step, RowStep)]
    # A row that was deleted with its parent comes back with it, and deleting a new parent deletes its parts.
    deleted_with_parent = {
        (part.scope.entity_set.name, row_identity(part.scope, part.key))
        for step in row_steps
        for part in list(step.edit.walk())[1:]
        if part.op == "delete"
    }
    changes: dict[int, RowChange] = {}
    for step in reversed(row_steps):
        row = step.edit.scope.entity_set.name, row_identity(step.edit.scope, step.edit.key)
        if step.change.under or row in deleted_with_parent:
            continue
        if (change := step.undo_change()) is None:
            return encode_undo(context, {})
        changes[step.numbers[0]] = change
    return encode_undo(context, changes)


async def plan_step(context: WriteContext, change: RowChange | ActionCall) -> RowStep | ActionStep:
    """Plan a validated change, alone, in a batch or as a row of a mass change."""
    if isinstance(change, ActionCall):
        return await plan_action(context, change)
    return await _plan_row(context, change)


async def _plan_row(context: WriteContext, requested: RowChange) -> RowStep:
    """Read the current rows, check the change against them, and return its step.

    An undo's values were the service's own, so they are not validated again.
    """
    change = await rebase_on_draft_root(context, requested)
    scope, errors = context.unredacted_scope(change.entity_set), ValidationErrors()
    builder = EditBuilder(errors, require_mandatory=not change.keep_draft)
    paths = _expand_paths(scope, change)
    if change.op == "create":
        edit = builder.build_create(scope, change.data)
    else:
        row = await _read_current(context, scope, change, paths)
        edit = deletion_of(row) if change.op == "delete" else builder.build_update(row, change.data)
    target = edit.find(change.targets[change.number])
    target.upload = change.upload
    step = RowStep(context, change, edit, target, paths)
    _check_no_hidden_parts(context, edit)
    if not context.is_undo:
        _check_rows_allow(context, edit, errors)
        for name in sets_outside_draft(edit) if edit.op != "delete" else ():
            errors.add(name, "is no part of the draft; write to that set itself.", "unsupported")
        errors.raise_if_any()
        await check_read_versions(context, edit, change.etag, target)
    if edit.op == "create" and (context.is_undo or has_drafts(scope) or needs_upsert(scope, "create")):
        await check_key_is_free(context, step)
    if change.former_key and not step.new_row_address:  # the delete may have left the row
        step.new_row_address = row_address(scope, change.former_key)
        await check_absent(context, scope, step.new_row_address)
    if edit.before and change.upload and target is edit:
        replaced = step.replaced_attachment = await context.read_attachment(edit.before, change.upload.field)
        if change.expected_upload and (not replaced or replaced.digest() != change.expected_upload):
            raise SpileError("conflict", f"{change.upload.field} has changed since that change.")
        by_version = not (context.is_undo or (change.etag and edit.before.etag))
        if by_version and replaced and await context.read_versions.attachment_differs(edit.before, replaced):
            raise changed_attachment_error(replaced.field)
    if edit.before and edit.op == "delete" and context.is_undo:
        await _check_no_new_attachment(context, edit.before, change)
    await read_untranslated(context, edit, step.address, paths)
    return step


def _check_no_hidden_parts(context: WriteContext, root: RowEdit) -> None:
    """Refuse a change that reaches a hidden set. Data cannot name one, but a delete would cascade to it."""
    for edit in root.walk():
        names = unread_part_sets(edit)
        if edit.changes_own_row:
            names.append(edit.scope.entity_set.name)
        if any(context.visible_scope(context.unredacted_scope(name)) is None for name in names):
            message = (
                f"{context.label(root.scope, root.key)} has parts in a hidden set, which Spile never changes."
            )
            raise SpileError("operation_not_allowed", message)


async def _check_no_new_attachment(context: WriteContext, row: BackendRow, change: RowChange) -> None:
    """Refuse to undo a create if the row has got an attachment since.

    An upload need not change any field, and nothing brings back a deleted attachment.
    """
    for field in (context.visible_scope(row.scope) or row.scope).type.attachments():
        found = await context.read_attachment(row, field)
        if found is None or (found.content and found.digest() != change.expected_upload):
            message = f"{context.label(row.scope, row.key)} has an attachment that is not from that change."
            raise SpileError("conflict", f"{message} delete_entity removes the row with it.")


def _expand_paths(scope: Scope, change: RowChange) -> list[str]:
    data = change.data
    if change.op != "update":
        return part_paths(scope, part_navigations(scope))
    names = dict.fromkeys([*data.children, *(each.navigation for each in data.singles)])
    return part_paths(scope, names) + [
        name for name in data.links if name not in scope.entity_set.non_expandable
    ]


async def _read_current(
    context: WriteContext, scope: Scope, change: RowChange, paths: list[str]
) -> BackendRow:
    try:
        row = await _read_with_parts(context, scope, change, paths)
    except SpileError as error:
        if error.code != "not_found" or change.expected is None:
            raise
        raise SpileError(
            "conflict", f"{context.label(scope, change.key)} is gone since that change."
        ) from None
    check_no_draft(context, row)
    if change.expected is not None:
        check_unchanged_since_write(context, row, change.expected, change.data.values)
    return row


async def _read_with_parts(
    context: WriteContext, scope: Scope, change: RowChange, paths: list[str]
) -> BackendRow:
    """Read the row with `paths` expanded.

    Many services cannot expand all that they declare. A delete then clears `paths`, and its preview says so.
    """
    try:
        return await context.read_existing(scope, change.key, paths)
    except SpileError as error:
        refused = isinstance(error, BackendError) and error.status in (400, 500, 501)
        if change.op != "delete" or not paths or not (refused or error.code in _EXPAND_FAILURE_CODES):
            raise
    paths.clear()
    return await context.read_existing(scope, change.key)


def _check_rows_allow(
    context: WriteContext, edit: RowEdit, errors: ValidationErrors, is_root: bool = True
) -> None:
    """Report the rows that the service says cannot be updated or deleted."""
    entity_set, deletes = edit.scope.entity_set, edit.op == "delete"
    if needs_upsert(edit.scope, edit.op) and is_root and (edit.children or edit.upload):
        errors.add(entity_set.name, "takes one row at a time, with no children or file.", "unsupported")
    if edit.before is None or has_drafts(edit.scope):  # for drafts, it is the draft's flags that count
        return
    for_this_row = edit.before.raw.get(entity_set.deletable_path if deletes else entity_set.updatable_path)
    for_the_set = entity_set.deletable if deletes else entity_set.updatable
    # The root's set was checked before.
    exempt = is_root or context.model.dialect.parent_overrides_child_restrictions
    allowed = for_this_row is not False and (for_the_set or exempt)
    if edit.changes_own_row and not allowed:
        errors.add(
            context.label(edit.scope, edit.key), f"cannot be {edit.op}d, says the service.", "unsupported"
        )
    for children in () if deletes else edit.children.values():
        for child in children:
            _check_rows_allow(context, child, errors, is_root=False)


async def check_key_is_free(context: WriteContext, step: RowStep) -> None:
    """Refuse a key that is taken: an upsert, a draft's activation or an undo could overwrite that row."""
    edit = step.edit
    if edit.key.keys() >= set(identifying_keys(edit.scope.type)):
        step.new_row_address = row_address(edit.scope, parse_key(edit.scope, edit.key))
        await check_absent(context, edit.scope, step.new_row_address)
    elif needs_upsert(edit.scope, "create"):
        missing = [name for name in edit.scope.type.keys if name not in edit.key]
        raise SpileError(
            "invalid_argument", f"data must hold the whole key; it lacks {', '.join(missing)}.", target="data"
        )
