"""Row edits: a change compared with the current rows, to tell which are created, updated or deleted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from spile.errors import ErrorCode, SpileError
from spile.odata.paths import Scope
from spile.odata.urls import Key
from spile.odata.write.batch import ODataRequest
from spile.odata.write.changes import LinkTarget, RowData, RowOp, Upload
from spile.odata.write.comparison import differing_fields
from spile.odata.write.field_checks import ValidationErrors, check_mandatory, check_settable
from spile.odata.write.rows import (
    BackendRow,
    child_scope,
    identifying_keys,
    inherited_fields,
    part_navigations,
    part_sets,
    row_identity,
)

NO_LANGUAGE = "zxx"  # ISO 639 for "no linguistic content": the locale that reads untranslated texts


@dataclass(slots=True)
class RowEdit:
    """The create, update or delete of one row, as a node in the tree of all rows that a change affects."""

    op: RowOp
    scope: Scope
    key: Key  # of a new row, as far as it is known
    data: RowData = field(default_factory=RowData)  # as requested
    values: dict[str, Any] = field(default_factory=dict)  # as sent
    before: BackendRow | None = None  # as read while planning; None for a new row
    children: dict[str, list["RowEdit"]] = field(default_factory=dict)
    upload: Upload | None = None
    request: ODataRequest | None = None  # once it is serialized
    present: dict[str, Any] = field(default_factory=dict)  # for a PUT: all fields, as the service sent them

    def walk(self) -> Iterator["RowEdit"]:
        """This edit and all edits below it."""
        yield self
        for edits in self.children.values():
            for edit in edits:
                yield from edit.walk()

    def find(self, data: RowData) -> "RowEdit":
        """The edit in this tree that was built from `data`, or else the root."""
        return next((each for each in self.walk() if each.data is data), self)

    @property
    def changes_own_row(self) -> bool:
        """Whether the row itself is written, and not only its children."""
        return self.op != "update" or bool(self.values or self.links or self.upload)

    @property
    def links(self) -> dict[str, list[LinkTarget]]:
        return self.data.links


def deletion_of(row: BackendRow) -> RowEdit:
    """The edit that deletes a row with the children that were read with it."""
    children = {name: [deletion_of(each) for each in rows] for name, rows in row.nested.items()}
    return RowEdit("delete", row.scope, row.key, before=row, children=children)


class EditBuilder:
    """The builder of edit trees. It reports the problems that show only once the children are known."""

    def __init__(self, errors: ValidationErrors, require_mandatory: bool) -> None:
        self._errors = errors
        self._require_mandatory = require_mandatory

    def build_create(self, scope: Scope, data: RowData, given: Key | None = None, path: str = "") -> RowEdit:
        """The edit that creates a row and its children. `given` are the values that its parent supplies."""
        known = (given or {}) | data.values
        key = {name: known[name] for name in scope.type.keys if known.get(name) is not None}
        edit = RowEdit("create", scope, key, data, data.values)
        for name, rows in data.children.items():
            edit.children[name] = [
                self.build_create(
                    child_scope(scope, name),
                    row,
                    self._values_from_parent(scope, known, name, row, child_path),
                    child_path,
                )
                for child_path, row in _with_paths(path, name, rows)
            ]
        return edit

    def build_update(self, row: BackendRow, data: RowData, path: str = "") -> RowEdit:
        """The edit that updates a row, and creates, updates or deletes its children as `data` says."""
        values = {name: value for name, value in data.values.items() if name not in row.scope.type.keys}
        if path:  # a child that is listed only to keep it is not written
            changed = differing_fields(row.scope, values, row.values)
            values = {name: values[name] for name in changed}
            for name in values:
                check_settable(row.scope.type.properties[name], "update", path, self._errors)
        edit = RowEdit("update", row.scope, row.key, data, values, row)
        for name, rows in data.children.items():
            edit.children[name] = self._replace_list(row, name, rows, path)
        for single in data.singles:
            child_path = f"{path}{single.navigation}/"
            found = self._find_child(row, single.navigation, single.data, child_path)
            if (found is None) != (single.op == "create"):
                code: ErrorCode
                code, state = (
                    ("not_found", "does not exist") if found is None else ("conflict", "exists already")
                )
                raise SpileError(code, f"That row of {single.navigation} {state}.")
            if found is not None and single.op == "delete":
                child = deletion_of(found)
                child.data = single.data
            else:
                child = self._child_edit(row, single.navigation, single.data, found, child_path)
            edit.children.setdefault(single.navigation, []).append(child)
        return edit

    def _replace_list(self, parent: BackendRow, name: str, rows: list[RowData], path: str) -> list[RowEdit]:
        edits, kept = [], set[int]()
        for child_path, data in _with_paths(path, name, rows):
            found = self._find_child(parent, name, data, child_path)
            if found is not None and id(found) in kept:
                self._errors.add(child_path.rstrip("/"), "names a row that is in the list already.")
            if (
                found is None
                and _current_children(parent, name)
                and not parent.scope.type.navigations[name].collection
            ):
                # CAP would leave the old row behind, with no parent.
                self._errors.add(path + name, "has a row with another key. Set it to null first.")
            kept.add(id(found))
            edits.append(self._child_edit(parent, name, data, found, child_path))
        return [deletion_of(row) for row in _current_children(parent, name) if id(row) not in kept] + edits

    def _child_edit(
        self, parent: BackendRow, name: str, data: RowData, found: BackendRow | None, path: str
    ) -> RowEdit:
        if found is not None:
            return self.build_update(found, data, path)
        scope = child_scope(parent.scope, name)
        self._check_new_child(parent.scope, name, data, path)
        return self.build_create(
            scope, data, self._values_from_parent(parent.scope, parent.values, name, data), path
        )

    def _check_new_child(self, parent: Scope, name: str, data: RowData, path: str) -> None:
        scope, inherited = child_scope(parent, name), inherited_fields(parent, parent.type.navigations[name])
        for each in data.values:
            if each not in inherited:
                check_settable(scope.type.properties[each], "create", path, self._errors)
        if self._require_mandatory:
            check_mandatory(scope, {*data.values, *inherited}, path, self._errors)
        for inner, rows in data.children.items():
            for child_path, row in _with_paths(path, inner, rows):
                self._check_new_child(scope, inner, row, child_path)

    def _find_child(self, parent: BackendRow, name: str, data: RowData, path: str) -> BackendRow | None:
        scope, current = child_scope(parent.scope, name), _current_children(parent, name)
        known = self._values_from_parent(parent.scope, parent.values, name, data, path) | data.values
        if not parent.scope.type.navigations[name].collection and current:
            known = current[0].key | known
        if any(known.get(each) is None for each in identifying_keys(scope.type)):
            return None
        return parent.child(name, row_identity(scope, known))

    def _values_from_parent(
        self, parent: Scope, values: Key, name: str, data: RowData, path: str = ""
    ) -> Key:
        scope, names = child_scope(parent, name), inherited_fields(parent, parent.type.navigations[name])
        from_parent = {
            own_field: values[parent_field]
            for own_field, parent_field in names.items()
            if values.get(parent_field) is not None
        }
        if path:
            for each in differing_fields(scope, from_parent, from_parent | data.values):
                self._errors.add(path + each, "belongs to another parent; leave it out.")
        return from_parent


def _with_paths(path: str, name: str, rows: list[RowData]) -> Iterator[tuple[str, RowData]]:
    return ((f"{path}{name}[{index}]/", row) for index, row in enumerate(rows))


def _current_children(parent: BackendRow, name: str) -> list[BackendRow]:
    if name not in parent.nested:
        message = (
            f"The service did not send all present rows of {name}, so a list cannot safely replace them."
        )
        raise SpileError("unsupported", f"{message} Change those rows one by one.", target=name)
    return parent.nested[name]


def unread_part_sets(edit: RowEdit) -> list[str]:
    """The sets of parts that could not be read, and that a delete may cascade to."""
    if edit.op != "delete":
        return []
    unread = [name for name in part_navigations(edit.scope) if name not in edit.children]
    return [each for name in unread for each in part_sets(edit.scope, name)]


def localized_fields(edit: RowEdit) -> list[str]:
    """The localized fields that an edit overwrites or deletes.

    CAP reads such a field in the caller's language, but writes its untranslated text.
    """
    model, row_type = edit.scope.model, edit.scope.type
    if not model.dialect.localized_fields or "localized" not in row_type.navigations:
        return []
    texts = model.types[row_type.navigations["localized"].type].properties
    written = row_type.properties if edit.op == "delete" else edit.values
    return [name for name in written if name in texts and name not in row_type.keys]
