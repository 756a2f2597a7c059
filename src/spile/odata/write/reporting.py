"""Descriptions of a write: touches for the policy, changes for a preview, and results for the caller."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from spile.core.plan import Change, FieldChange, SetTouch
from spile.errors import SpileError
from spile.odata.urls import row_address
from spile.odata.write.changes import ActionCall, LinkTarget, RowChange, Upload
from spile.odata.write.comparison import differing_fields
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit, localized_fields, unread_part_sets
from spile.odata.write.lines import dropped_lines
from spile.odata.write.rows import (
    MAX_SMALL_ROW_FIELDS,
    BackendRow,
    child_scope,
    field_paths,
    filled_fields,
    identifying_keys,
    inherited_fields,
    is_audit_field,
    row_identity,
)
from spile.odata.write.serializer import child_address
from spile.odata.write.verification import search_new_row

_MAX_CASCADE_ROWS_LISTED = 20  # of the rows deleted with a parent; more are only counted
_MAX_CHILDREN_SHOWN = 25
_MAX_MATCHES_SHOWN = 5


def requested_touches(context: WriteContext, change: RowChange | ActionCall) -> list[SetTouch]:
    """The touches that are known from the change alone, so that the policy can refuse it before any read."""
    service = context.service_name
    if isinstance(change, ActionCall):
        operation, fields = change.operation, field_paths(change.parameters)
        return [SetTouch(service, change.entity_set, "action", fields, operation.name, operation.critical)]
    parent, data = context.unredacted_scope(change.entity_set), change.data
    if data.singles and not (data.values or data.links or data.children):
        children = ((child_scope(parent, each.navigation), each) for each in data.singles)
        return [
            SetTouch(service, scope.entity_set.name, each.op, field_paths(each.data.values))
            for scope, each in children
        ]
    upload = [change.upload.field] if change.upload else []
    fields = (*field_paths(data.values), *data.links, *data.children, *upload)
    return [SetTouch(service, change.entity_set, change.op, fields, destructive=change.op == "delete")]


def edit_touches(service: str, root: RowEdit, saves_root: bool) -> list[SetTouch]:
    """The touches of an edit tree. With `saves_root`, the root counts even if none of its fields change."""
    found = []
    for edit in root.walk():
        name = edit.scope.entity_set.name
        if edit.changes_own_row or (edit is root and saves_root):
            related = () if edit.op == "delete" else (*edit.links, *edit.children)
            fields = (*field_paths(edit.values), *related, *([edit.upload.field] if edit.upload else ()))
            found.append(SetTouch(service, name, edit.op, fields, destructive=edit.op == "delete"))
        deleted_from = [*unread_part_sets(edit), *([name] if dropped_lines(edit) else ())]
        found += [SetTouch(service, each, "delete", destructive=True) for each in deleted_from]
    return merge_touches(found)


def merge_touches(touches: Iterable[SetTouch]) -> list[SetTouch]:
    """One touch for each operation on a set, with the fields of all such touches."""
    fields: dict[SetTouch, dict[str, None]] = {}
    for each in touches:
        fields.setdefault(replace(each, fields=()), {}).update(dict.fromkeys(each.fields))
    return [replace(touch, fields=tuple(names)) for touch, names in fields.items()]


def describe_edit(
    context: WriteContext, edit: RowEdit, for_caller: bool, note: str = "", target: str = ""
) -> Iterator[Change]:
    """An edit tree as `Change`s. An approver sees old values; the caller only those they may read."""
    target = target or context.label(edit.scope, edit.key)
    if edit.changes_own_row:
        yield Change(
            edit.op, context.service_name, target, _field_changes(context, edit, for_caller), note=note
        )
    if edit.op == "delete":
        yield from _cascaded_deletes(context, edit, target)
        return
    for name, count in dropped_lines(edit).items():
        lines = "1 line is" if count == 1 else f"{count} lines are"
        list_name = context.field_names(edit.scope, [name])
        yield Change("delete", context.service_name, f"{target}/{list_name}", note=f"{lines} left out.")
    for name, children in edit.children.items():
        for child in children:
            why = f"Left out of {name}." if child.op == "delete" and name in edit.data.children else ""
            yield from describe_edit(
                context, child, for_caller, why, child_label(context, edit, target, child)
            )


def child_label(context: WriteContext, parent: RowEdit, target: str, child: RowEdit) -> str:
    """A child's label. A contained row is named through its parent: `Orders(1)/items(10)`."""
    label, parent_set = context.label(child.scope, child.key), parent.scope.entity_set.name
    return target + label.removeprefix(parent_set) if label.startswith(f"{parent_set}/") else label


def _descendants(context: WriteContext, edit: RowEdit, target: str) -> Iterator[tuple[RowEdit, str]]:
    for children in edit.children.values():
        for child in children:
            yield child, (label := child_label(context, edit, target, child))
            yield from _descendants(context, child, label)


def name_edited_rows(
    context: WriteContext, edit: RowEdit, after: BackendRow | None, target: str = ""
) -> Iterator[str]:
    """The operation and label of the root and of each row that changes below it.

    `after` is the row as read back, which tells the keys that the service has assigned.
    """
    edit = _with_stored_key(context, edit, after)
    if edit.changes_own_row or not target:
        yield f"{edit.op} {(target := target or context.label(edit.scope, edit.key))}"
    for name, children in edit.children.items():
        stored = after.nested.get(name, ()) if after else ()
        new_rows = [
            row
            for row in stored
            if not (edit.before and edit.before.child(name, row_identity(row.scope, row.key)))
        ]
        if new_rows and any(each.op == "create" for each in children):
            children = [*(each for each in children if each.op != "create"), *map(_creation_of, new_rows)]
        for child in (_with_stored_key(context, each, None) for each in children):
            row = after and after.child(name, row_identity(child.scope, child.key))
            yield from name_edited_rows(context, child, row, child_label(context, edit, target, child))


def _with_stored_key(context: WriteContext, edit: RowEdit, after: BackendRow | None) -> RowEdit:
    row = (after or returned_row(context, edit)) if edit.op == "create" else None
    return dataclasses.replace(edit, key=edit.key | row.key) if row else edit


def _creation_of(row: BackendRow) -> RowEdit:
    children = {name: list(map(_creation_of, rows)) for name, rows in row.nested.items()}
    return RowEdit("create", row.scope, row.key, children=children)


def _cascaded_deletes(context: WriteContext, edit: RowEdit, target: str) -> Iterator[Change]:
    by_set: dict[str, list[str]] = {}
    for child, label in _descendants(context, edit, target):
        by_set.setdefault(child.scope.entity_set.name, []).append(label)
    for name, labels in by_set.items():
        if len(labels) > _MAX_CASCADE_ROWS_LISTED:
            yield Change("delete", context.service_name, name, note=f"{len(labels)} rows go with {target}.")
        else:
            yield from (
                Change("delete", context.service_name, label, note=f"Goes with {target}.") for label in labels
            )
    if any(map(unread_part_sets, edit.walk())):
        yield Change(
            "delete", context.service_name, "rows that could not be read", note=f"They may go with {target}."
        )


def _field_changes(context: WriteContext, edit: RowEdit, for_caller: bool) -> tuple[FieldChange, ...]:
    if (visible := context.visible_scope(edit.scope)) is None:
        return ()
    before = edit.before.values if edit.before else {}
    redact = context.readable_values if for_caller else context.visible_values
    old = redact(edit.scope, before)
    if edit.op == "delete":
        return tuple(FieldChange(name, value) for name, value in old.items() if value not in (None, ""))
    sent = context.visible_values(edit.scope, edit.values)
    new = context.readable_values(edit.scope, sent) if for_caller and context.is_undo else sent
    fields = [*_old_and_new(old, new), *(FieldChange(name) for name in sent if name not in new)]
    for name, links in edit.links.items():
        touch = SetTouch(context.service_name, visible.entity_set.name, "read", (name,))
        if for_caller and not context.may_read(touch):
            fields.append(FieldChange(name))
            continue
        linked = edit.before.nested.get(name, ()) if edit.before else ()
        old_labels = ", ".join(context.label(row.scope, row.key) for row in linked)
        new_labels = ", ".join(_link_label(context, edit, name, each) for each in links)
        fields.append(FieldChange(name, old_labels or UNSET, new_labels))
    if edit.upload:
        fields.append(FieldChange(edit.upload.field, new=_describe_upload(edit.upload)))
    return tuple(fields)


def _old_and_new(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[FieldChange]:
    for name, value in new.items():
        before = old.get(name, UNSET)
        if isinstance(value, dict) and isinstance(before, dict):
            yield from _old_and_new(before, value, f"{prefix}{name}/")
        else:
            yield FieldChange(prefix + name, before, value)


def _link_label(context: WriteContext, edit: RowEdit, name: str, link: LinkTarget) -> str:
    return f"${link}" if isinstance(link, int) else context.label(child_scope(edit.scope, name), link)


def _describe_upload(upload: Upload) -> str | None:
    if upload.content is None:
        return None
    facts = (upload.name, upload.media_type, f"{len(upload.content)} bytes", f"sha256 {upload.digest()[:16]}")
    return ", ".join(filter(None, facts))


def returned_row(context: WriteContext, edit: RowEdit, paths: list[str] | None = None) -> BackendRow | None:
    """The row in the response to an edit's request, if there is a readable one."""
    response = edit.request.response if edit.request else None
    try:
        return context.parse_row(edit.scope, response, paths) if response else None
    except SpileError:
        return None


def locate_row(
    context: WriteContext, edit: RowEdit, row: BackendRow, target: RowEdit, address: str = ""
) -> tuple[BackendRow, str] | None:
    """The row that `target` has become, and its address, in the tree that was read back."""
    address = address or ("" if "/" in row.scope.entity_set.name else row_address(row.scope, row.key))
    if edit is target:
        return row, address
    for name, children in edit.children.items():
        for child in children:
            if not any(each is target for each in child.walk()):
                continue
            returned = returned_row(context, child) if child.op == "create" else None
            found = row.child(name, row_identity(child.scope, returned.key if returned else child.key))
            if not edit.scope.type.navigations[name].collection:
                found = next(iter(row.nested.get(name, ())), None)
            if found:
                return locate_row(
                    context, child, found, target, child_address(edit.scope, address, name, found.key)
                )
    return None


def describe_result(
    context: WriteContext, root: RowEdit, target: RowEdit, after: BackendRow | None
) -> dict[str, Any]:
    """The answer for the row that a request names. It also records the versions that it shows."""
    for edit in root.walk():
        if edit.before and edit.op == "delete":
            context.read_versions.forget(edit.before)
        elif edit.before and edit.changes_own_row and after is None:
            context.remember_sent(edit.before, edit.values, edit.links)
    if after and target is not root:  # a part's change gives the root a new version too
        audit_fields = [name for name in _changed_fields(after, root) if is_audit_field(after.scope, name)]
        context.remember_version(after, audit_fields)
    own_key = {
        name: value for name, value in target.key.items() if name in identifying_keys(target.scope.type)
    }
    found = locate_row(context, root, after, target) if after else None
    if target.op == "delete":
        result = {"row": context.readable_values(target.scope, own_key), "deleted": not found}
        note = "The service reported success, but still has the row. It may only have marked it."
        return result | {"notes": [note]} if found else result
    if (row := found[0] if found else returned_row(context, target)) is None:
        note = "Saved, but the row could not be read back; these are the values sent."
        return {
            "row": context.readable_values(target.scope, own_key | target.values | own_key),
            "notes": [note],
        }
    notes: list[str] = []
    shown = _result_row(context, row, target, notes)
    other = [name for name in differing_fields(row.scope, target.values, row.values) if name in shown]
    if translated := [name for name in other if name in localized_fields(target)]:
        notes.append(f"{', '.join(translated)}: the untranslated text was saved; texts holds the one shown.")
    if other := [name for name in other if name not in translated]:
        notes.append(f"The service stored another value than was sent for {', '.join(other)}.")
    return {"row": shown, "notes": list(dict.fromkeys(notes))} if notes else {"row": shown}


def _changed_fields(row: BackendRow, edit: RowEdit | None) -> list[str]:
    before = edit.before.values if edit and edit.before else {}
    return differing_fields(row.scope, row.values, before)


def _fields_to_show(row: BackendRow, edit: RowEdit | None, notes: list[str]) -> tuple[set[str], set[str]]:
    """The fields that an answer shows beside the key, and those that the caller then knows."""
    sent = set(edit.values if edit else ())
    if edit and edit.before:
        changed = _changed_fields(row, edit)
        shown = sent | {name for name in changed if not is_audit_field(row.scope, name)}
        return shown, {*sent, *changed, *edit.links}
    if len(row.values) <= MAX_SMALL_ROW_FIELDS:
        return sent | set(filled_fields(row.scope, row.values)), sent | set(row.values)
    notes.append("get_entity has the other fields.")
    return sent, sent


def _result_row(
    context: WriteContext,
    row: BackendRow,
    edit: RowEdit | None,
    notes: list[str],
    inherited: Collection[str] = (),
) -> dict[str, Any]:
    """A row and its edited children as an answer shows them, without the fields `inherited` from a parent."""
    to_show, known = _fields_to_show(row, edit, notes)
    names = [name for name in (*row.key, *row.values) if name in to_show or name in row.key]
    values = {name: row.values[name] for name in names if name in row.values and name not in inherited}
    shown, lists = context.readable_values(row.scope, values), []
    for name, edits in edit.children.items() if edit else ():
        rows = row.nested.get(name)
        if rows is None or context.visible_scope(row.scope.step(name).inner()) is None:
            continue
        by_identity = {row_identity(each.scope, each.key): each for each in edits}
        of_parent = inherited_fields(row.scope, row.scope.type.navigations[name])
        children = [
            _result_row(context, each, by_identity.get(row_identity(each.scope, each.key)), notes, of_parent)
            for each in rows
        ]
        lists.append(name)
        sent_count = sum(each.op != "delete" for each in edits)
        if edit and name in edit.data.children and sent_count != len(rows):
            notes.append(f"The service has {len(rows)} rows in {name}, where {sent_count} were sent.")
        if len(children) > _MAX_CHILDREN_SHOWN:
            notes.append(
                f"{name} now has {len(children)} rows; query_entity with key and navigation lists them."
            )
        elif row.scope.type.navigations[name].collection:
            shown[name] = children
        else:
            shown[name] = next(iter(children), None)
    context.remember_version(row, known, lists)
    return shown


async def _describe_search(context: WriteContext, edit: RowEdit) -> dict[str, Any]:
    """The rows that could be a new one whose key is not known."""
    name = edit.scope.entity_set.name
    rows, are_all = await search_new_row(context, edit) or ([], False)
    if not rows and are_all:
        return {"state": f"No row of {name} has the values that were sent so far."}
    if not rows:
        return {"state": f"Its key is not known; query {name} before creating it again."}
    if len(rows) == 1:
        label = context.label(edit.scope, rows[0].key)
        state = f"{label} has the values that were sent; it may be the new row, or an older one."
        return {"state": state, "row": _result_row(context, rows[0], edit, [])}
    count = f"{len(rows)}" if are_all else f"At least {len(rows)}"
    labels = ", ".join(context.label(edit.scope, row.key) for row in rows[-_MAX_MATCHES_SHOWN:])
    return {"state": f"{count} rows have the values that were sent, among them {labels}."}


async def describe_read_back(context: WriteContext, edit: RowEdit, paths: list[str]) -> dict[str, Any]:
    """Describe the rows that were read after a lost response.

    It claims no more, since the request may still be on its way, and another writer may have come.
    """
    scope = edit.scope
    if (not edit.before and not edit.key.keys() >= set(scope.type.keys)) or "/" in scope.entity_set.name:
        return await _describe_search(context, edit)
    label = context.label(scope, edit.key)
    if (row := await context.find(scope, row_address(scope, edit.key), paths)) is None:
        return {"state": f"{label} is gone." if edit.before else f"{label} does not exist so far."}

    def state_from(top: BackendRow) -> list[str]:
        return context.visible_state(top.walk() if paths else [top])

    if edit.before and state_from(row) == state_from(edit.before):
        state = "looks unchanged so far"
    elif edit.values and not differing_fields(scope, edit.values, row.values):
        state = "has the values that were sent"
    else:
        state = "has changed" if edit.before else "exists, with other values than were sent"
    return {"state": f"{label} {state}.", "row": _result_row(context, row, edit, [])}
