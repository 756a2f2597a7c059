"""The comparison of a write with the rows read after it, and the search for a new row with no known key."""

from collections.abc import Mapping
from typing import Any

from spile.core.plan import SetTouch
from spile.errors import SpileError
from spile.odata.filter import all_of, compare
from spile.odata.read.source import fetch
from spile.odata.responses.payload import read_page
from spile.odata.urls import query_string, url_segment
from spile.odata.write.comparison import differing_fields
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit, localized_fields
from spile.odata.write.rows import BackendRow, decode_rows, field_paths, is_audit_field, row_identity

_MAX_ROWS_SEARCHED = 200
_MAX_CONDITIONS = 8
_MAX_CONDITION_LENGTH = 200


class Verification:
    """The result of comparing a write with the rows read after it.

    A service may store a value in a form of its own, so a field counts as missed only if it has kept its
    old value. An undo sends the service's own values, so there every difference counts.
    """

    def __init__(self, context: WriteContext, edit: RowEdit, after: BackendRow) -> None:
        self.missed: list[str] = []  # in sentences
        self.took_effect = False  # whether any part of the write shows, or cannot be checked
        self._context = context
        self._root = edit
        self._check(edit, after)

    def _check(self, edit: RowEdit, row: BackendRow) -> None:
        label = self._context.label(row.scope, row.key)
        if edit.op == "delete":
            self.took_effect |= (
                edit is self._root
            )  # a service may only mark it, in a field that it does not show
            self.missed.append(f"{label} is still there.")
            return
        self.took_effect |= edit.op == "create" or edit.upload is not None
        if names := [*self._missed_fields(edit, row), *self._missed_links(edit, row)]:
            self.missed.append(
                f"{label} differs from what was sent in {self._context.field_names(row.scope, names)}."
            )
        for name, children in edit.children.items():
            if name in row.nested:
                self._check_children(row, name, children)
            else:
                self.took_effect = True

    def _missed_fields(self, edit: RowEdit, row: BackendRow) -> list[str]:
        scope, before = row.scope, edit.before.values if edit.before else {}
        ignored = {*localized_fields(edit), *scope.type.keys}
        sent = {
            name: value
            for name, value in edit.values.items()
            if name in row.values and name not in ignored and not is_audit_field(scope, name)
        }
        changed = differing_fields(scope, before, row.values)
        self.took_effect |= len(sent) < len(edit.values) or any(name in changed for name in sent)
        return [
            name
            for name in differing_fields(scope, sent, row.values)
            if self._context.is_undo
            or _lacks_or_keeps_lines(edit, sent[name], row.values[name])
            or (name in before and name not in changed and not _is_respelt(sent[name], row.values[name]))
        ]

    def _missed_links(self, edit: RowEdit, row: BackendRow) -> list[str]:
        missed = []
        for name, links in edit.links.items():
            linked = row.nested.get(name)
            scope = row.scope.step(name).inner()
            keys = [each for each in links if not isinstance(each, int)]
            if linked is not None and not all(row.child(name, row_identity(scope, key)) for key in keys):
                missed.append(name)
            else:
                self.took_effect = True
        return missed

    def _check_children(self, row: BackendRow, name: str, children: list[RowEdit]) -> None:
        unnamed = 0  # new children, which may have got a key that Spile does not know
        for child in children:
            if found := row.child(name, row_identity(child.scope, child.key)):
                self._check(child, found)
            elif child.op == "create":
                unnamed += 1
            elif child.op == "delete":
                self.took_effect = True
            else:
                self.missed.append(f"{self._context.label(child.scope, child.key)} is gone.")
        named = {row_identity(each.scope, each.key) for each in children}
        others = sum(row_identity(each.scope, each.key) not in named for each in row.nested[name])
        self.took_effect |= bool(unnamed and others)
        if others < unnamed:
            label = self._context.label(row.scope, row.key)
            self.missed.append(f"{label} lacks {unnamed - others} of the new rows in {name}.")


def _lacks_or_keeps_lines(edit: RowEdit, sent: Any, stored: Any) -> bool:
    """Whether a stored list is too short, or too long after an update. A new row may get further lines."""
    surplus = len(stored or ()) - len(sent) if isinstance(sent, list) else 0
    return surplus < 0 or (surplus > 0 and edit.op == "update")


def _is_respelt(sent: Any, stored: Any) -> bool:
    """Whether the stored value is the one sent, but for letter case, padding, or the form of nothing."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        return all(_is_respelt(value, stored.get(name)) for name, value in sent.items())
    if isinstance(sent, list) and isinstance(stored, list):
        return all(any(_is_respelt(one, other) for other in stored) for one in sent)
    if sent is None:
        return not stored or not str(stored).strip("0. ")
    return str(sent).strip().lstrip("0").casefold() == str(stored or "").strip().lstrip("0").casefold() or (
        sent == stored
    )


async def search_new_row(context: WriteContext, edit: RowEdit) -> tuple[list[BackendRow], bool] | None:
    """The rows that have the values of a create, and whether they are all such rows.

    None if there is nothing to search by, or the caller or the service allows no such read.
    """
    scope, name = edit.scope, edit.scope.entity_set.name
    values = {each: value for each, value in edit.values.items() if value not in (None, "", [])}
    values = context.visible_values(scope, values)
    touch = SetTouch(context.service_name, name, "read", (*scope.type.keys, *field_paths(values)))
    if not values or "/" in name or not context.may_read(touch):
        return None
    outcome = None
    # The filter misses a value that the service has respelt, which the newest rows may still show.
    for options in filter(None, (_filter_options(edit, values), _newest_first_options(edit))):
        top = {"$top": str(_MAX_ROWS_SEARCHED)} if scope.entity_set.topable else {}
        try:
            response = await fetch(
                context.session, context.model, url_segment(name) + query_string(options | top), []
            )
            page = read_page(response.body, scope.model)
            rows = decode_rows(scope, page.rows, {})
        except SpileError:
            continue
        found = [row for row in rows if has_values(row, values)]
        are_all = len(rows) < _MAX_ROWS_SEARCHED and not page.next_link
        if found:
            return found, are_all
        outcome = outcome or (found, are_all)
    return outcome


def _filter_options(edit: RowEdit, values: Mapping[str, Any]) -> dict[str, str]:
    scope = edit.scope
    names = [
        name
        for name, value in values.items()
        if scope.type.properties[name].filterable
        and name not in scope.entity_set.non_filterable
        and not isinstance(value, dict | list)
        and len(str(value)) <= _MAX_CONDITION_LENGTH
    ]
    condition = all_of(
        *(compare((scope.step(name),), "eq", values[name]) for name in names[:_MAX_CONDITIONS])
    )
    return {"$filter": condition.text()} if condition else {}


def _newest_first_options(edit: RowEdit) -> dict[str, str]:
    """The order in which a service that numbers its rows lists the new one first."""
    return (
        {"$orderby": ",".join(f"{name} desc" for name in edit.scope.type.keys)}
        if edit.scope.type.keys
        else {}
    )


def has_values(row: BackendRow, values: Mapping[str, Any]) -> bool:
    """Whether the row has these values, in whatever spelling the service keeps them."""
    return all(
        _is_respelt(values[name], row.values.get(name))
        for name in differing_fields(row.scope, values, row.values)
    )
