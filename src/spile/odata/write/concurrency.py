"""Optimistic concurrency checks: a write goes ahead only on the version of the row that it was meant for."""

from collections.abc import Iterable, Mapping
from typing import Any

from spile.errors import SpileError
from spile.odata.model import ACTIVE
from spile.odata.paths import Scope
from spile.odata.write.comparison import differing_fields
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit
from spile.odata.write.read_versions import RowVersion, bare_etag
from spile.odata.write.rows import MAX_SMALL_ROW_FIELDS, BackendRow, RowId, is_audit_field, row_identity

_MAX_VALUE_LENGTH = 1000
# For whoever runs one command per call, and gives --write only to the writes.
_ONLY_WITH_WRITES = "A read counts only while writes are on."


def conflict_error(context: WriteContext, row: BackendRow, fields: Iterable[str]) -> SpileError:
    """The refusal of a write to a row that has changed since it was read."""
    fields = list(dict.fromkeys(fields))
    error = _changed_row_error(context, row, fields, "it was read")
    links = [name for name in fields if name in row.scope.type.navigations]
    expand = f" with {context.field_names(row.scope, links)} expanded" if links else ""
    error.message += f" Read it again{expand}, then decide."
    return error


def _changed_row_error(context: WriteContext, row: BackendRow, fields: list[str], since: str) -> SpileError:
    """A `conflict` error with the current values: all those of a small row, or else those of `fields`."""
    small = len(row.values) <= MAX_SMALL_ROW_FIELDS
    wanted = row.values if small else {name: row.values[name] for name in fields if name in row.values}
    readable = context.readable_values(row.scope, wanted)
    present = {name: value for name, value in readable.items() if len(str(value)) <= _MAX_VALUE_LENGTH}
    message = f"{context.label(row.scope, row.key)} has changed since {since}, so nothing was written."
    if too_long := [name for name in readable if name not in present]:
        message += f" Too long to show: {', '.join(too_long)}."
    details: dict[str, Any] = {"present": present, **context.visible_etag(row)}
    return SpileError("conflict", message, **details)


def changed_attachment_error(field: str) -> SpileError:
    message = f"The attachment {field} has changed since it was read, so nothing was written."
    return SpileError("conflict", f"{message} Read it again, then decide.")


def _expired_error(context: WriteContext, row: BackendRow) -> SpileError:
    message = f"{context.label(row.scope, row.key)} was read too long ago to tell whether it has changed"
    return SpileError("conflict", f"{message}, so nothing was written. Read it again. {_ONLY_WITH_WRITES}")


def check_version(
    context: WriteContext,
    row: BackendRow,
    etag: str | None,
    version: RowVersion | None,
    fields: Iterable[str],
) -> None:
    """Raise `conflict` if the row differs from the ETag given, or else from what this caller last read."""
    fields = list(fields)
    if etag and row.etag:
        if bare_etag(etag) != bare_etag(row.etag):
            raise conflict_error(context, row, fields)
        return
    if version and version.expired:
        raise _expired_error(context, row)
    if version and (version.other_etag or set(version.changed_fields) & set(fields)):
        error = conflict_error(context, row, [*fields, *version.changed_fields])
        error.message += f" {_ONLY_WITH_WRITES}" if version.inherited else ""
        raise error
    if etag and row.scope.entity_set.has_etag:
        row.etag = etag  # the service sent none, so only the service can check this one


async def check_read_versions(
    context: WriteContext, root: RowEdit, etag: str | None, target: RowEdit
) -> None:
    """Check the version of each row written, since a parent's ETag need not change with its children.

    `target` is the row that the call names, which `etag` belongs to.
    """
    if root.before is None:
        return
    versions = await context.last_read(each.before for each in root.walk() if each.before)
    for edit in root.walk():
        if (row := edit.before) is None:
            continue
        if edit.changes_own_row or edit is target:
            check_version(
                context, row, etag if edit is target else None, versions.get(row.id), _affected_fields(edit)
            )
        _check_no_unread_children(context, edit, row, versions)


def _check_no_unread_children(
    context: WriteContext, edit: RowEdit, row: BackendRow, versions: Mapping[RowId, RowVersion]
) -> None:
    """Refuse to delete a child that was added after the caller read its list."""
    if row.id in versions and versions[row.id].expired and edit.data.children:
        raise _expired_error(context, row)
    for name in versions[row.id].lists if row.id in versions else ():
        if edit.op != "delete" and name not in edit.data.children:
            continue
        for child in edit.children.get(name, ()):
            old = child.before if child.op == "delete" else None
            if old and old.id and old.id not in versions:
                message = f"{context.label(old.scope, old.key)} is newer than your read, and would be lost."
                raise SpileError(
                    "conflict", f"{message} Read {context.label(row.scope, row.key)} again with {name}."
                )


def _affected_fields(edit: RowEdit) -> Iterable[str]:
    return edit.before.values if edit.before and edit.op == "delete" else (*edit.values, *edit.links)


def _linked_rows(row: BackendRow, name: str) -> list[tuple[Any, ...]]:
    return [row_identity(each.scope, each.key) for each in row.nested.get(name, ())]


def check_unchanged(context: WriteContext, edit: RowEdit, fresh: BackendRow) -> None:
    """Raise `conflict` if rows read just before the write differ from those that the plan was made from.

    This covers what no ETag guards.
    """
    if (before := edit.before) is None:
        return
    affected = {name: before.values.get(name) for name in _affected_fields(edit)}
    relinked = [name for name in edit.links if _linked_rows(before, name) != _linked_rows(fresh, name)]
    if changed := differing_fields(edit.scope, affected, fresh.values) + relinked:
        raise conflict_error(context, fresh, changed)
    for name, children in edit.children.items():
        replaces_list = edit.op == "delete" or name in edit.data.children
        if replaces_list and len(fresh.nested.get(name, ())) != len(before.nested[name]):
            raise conflict_error(context, fresh, ())
        for child in (each for each in children if each.before):
            if (found := fresh.child(name, row_identity(child.scope, child.key))) is None:
                raise conflict_error(context, fresh, ())
            check_unchanged(context, child, found)


def _changed_since_write(context: WriteContext, row: BackendRow, names: list[str]) -> SpileError:
    """The refusal of an undo. `changed` tells which `present` values of the `row` stand in its way."""
    error = _changed_row_error(context, row, names, "that change")
    error.message += f" Changed: {context.field_names(row.scope, names)}."
    error.details["row"] = context.label(row.scope, row.key)
    error.details["changed"] = [name for name in names if name in error.details["present"]]
    return error


def check_unchanged_since_write(
    context: WriteContext, row: BackendRow, expected: Mapping[str, Any], restored: Iterable[str] = ()
) -> None:
    """Before an undo, raise `conflict` if the row or its children are not as the write left them."""
    wanted = {
        name: value
        for name, value in expected.items()
        if name in restored or not is_audit_field(row.scope, name)
    }
    if changed := differing_fields(row.scope, wanted, row.values):
        raise _changed_since_write(context, row, changed)
    for name, rows in row.nested.items():
        if name not in expected:
            continue
        if len(rows) != len(expected[name]):
            raise _changed_since_write(context, row, [name])
        for each in expected[name]:
            if (found := row.child(name, row_identity(rows[0].scope, each))) is None:
                raise _changed_since_write(context, row, [name])
            check_unchanged_since_write(context, found, each)


def check_no_draft(context: WriteContext, row: BackendRow) -> None:
    """Refuse a row that has a draft: an edit could overwrite the draft, and a delete would remove it."""
    if row.raw.get("HasDraftEntity") is True and row.key.get(ACTIVE) is not False:
        message = (
            f"{context.label(row.scope, row.key)} has a draft, which Spile never overwrites or discards."
        )
        raise SpileError("conflict", f"{message} Its owner must save or discard it first.")


async def check_absent(context: WriteContext, scope: Scope, address: str) -> None:
    """Raise `conflict` if a row exists at this address."""
    if row := await context.find(scope, address):
        raise SpileError(
            "conflict", f"{context.label(scope, row.key)} exists already, so nothing was written."
        )
