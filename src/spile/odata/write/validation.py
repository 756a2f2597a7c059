"""Validation of change requests: keys, `$1` references, and what one changeset can hold. It sends nothing."""

import re
from typing import Any
from uuid import uuid4

from spile.errors import SpileError, invalid_argument, match_name
from spile.odata.model import ACTIVE, Model, Navigation
from spile.odata.operations import check_parameters, find_operation, operation_address
from spile.odata.paths import Scope
from spile.odata.urls import Key, parse_key
from spile.odata.write.batch import ROW_BY_ROW, not_atomic_error
from spile.odata.write.changes import (
    ActionCall,
    ChangeRequest,
    ChildChange,
    LinkTarget,
    RowChange,
    RowData,
    RowOp,
)
from spile.odata.write.comparison import differing_fields
from spile.odata.write.context import resolve_scope
from spile.odata.write.drafts import has_drafts
from spile.odata.write.field_checks import FieldChecker, ValidationErrors
from spile.odata.write.rows import (
    child_scope,
    deep_merge,
    identifying_keys,
    inherited_fields,
    is_part,
    part_navigations,
    row_identity,
)
from spile.odata.write.serializer import needs_upsert

_REFERENCE = re.compile(r"\$(\d{1,4})")


class RequestValidator:
    """The validator of one call's change requests. Creating it raises all their problems as one error."""

    def __init__(self, model: Model, requests: list[ChangeRequest]) -> None:
        self._model = model
        self._is_batch = len(requests) > 1
        self._errors = ValidationErrors()
        self._number_by_row: dict[tuple[Any, ...], int] = {}
        self._by_number: dict[int, RowChange | ActionCall] = {}
        self._creates_with_action: set[int] = set()  # the creates that an action follows
        self.generated_keys: dict[str, str] = {}  # a generated UUID -> the `$1` that stands for it
        for number, request in enumerate(requests, 1):
            self._number = number
            self._path = f"change {number}/" if self._is_batch else ""
            with self._errors.collect(self._path):
                self._by_number[number] = (
                    self._validate_row(request, request.op) if request.op else self._validate_action(request)
                )
        self._errors.raise_if_any()

    @property
    def changes(self) -> list[RowChange | ActionCall]:
        """The validated changes, each once, in the order of their first requests."""
        return [change for number, change in self._by_number.items() if change.number == number]

    def _validate_row(self, request: ChangeRequest, op: RowOp) -> RowChange:
        scope = request.scope
        assert scope is not None
        if request.keep_draft and not has_drafts(scope):
            raise invalid_argument("keepDraft", f"{scope.entity_set.name} has no drafts.")
        if self._is_batch and has_drafts(scope) and not (op == "delete" and _is_draft_root(scope)):
            raise not_atomic_error(
                f"{scope.entity_set.name} is edited through drafts, in several requests", ROW_BY_ROW
            )
        if self._is_batch and needs_upsert(scope, op):
            raise not_atomic_error(
                f"{scope.entity_set.name} takes only upserts, which can fail one by one", ROW_BY_ROW
            )
        if request.navigation:
            return self._validate_child(request, scope)
        with self._errors.collect(self._path):
            check_set_allows(scope, op)
        change = RowChange(
            op, scope.entity_set.name, etag=request.etag, keep_draft=request.keep_draft, upload=request.upload
        )
        if op == "create":
            change.data = self._new_row_data(scope, request)
            return self._add_target(self._register_row(scope, change, change.data.values), change.data)
        change.data = self._field_checker(request).check_row(scope, request.data, "update", self._path)
        if op == "update" and not request.data and not request.upload:
            raise invalid_argument("data", "data names no field to change.")
        key, earlier = self._resolve_key(scope, request.key)
        self._remove_key_fields(scope, change.data, key)
        change.key = key
        change = self._merge_into(earlier, change) if earlier else self._register_row(scope, change, key)
        return self._add_target(change, change.data)

    def _add_target(self, change: RowChange, target: RowData) -> RowChange:
        """Record that this change serves the current request, which names the row of `target`."""
        change.targets[self._number] = target
        return change

    def _field_checker(self, request: ChangeRequest) -> FieldChecker:
        return FieldChecker(
            self._errors,
            self._resolve_reference if self._is_batch else None,
            require_mandatory=not request.keep_draft,
        )

    def _new_row_data(self, scope: Scope, request: ChangeRequest) -> RowData:
        key = {} if request.key is None else parse_key(scope, request.key)
        own = {name: key[name] for name in identifying_keys(scope.type) if name in key}
        from_key = {name: value for name, value in own.items() if not match_name(name, request.data)}
        data = self._field_checker(request).check_row(scope, from_key | request.data, "create", self._path)
        for name in differing_fields(scope, own, own | data.values):
            self._errors.add(self._path + name, "differs between key and data.")
        return data

    def _remove_key_fields(self, scope: Scope, data: RowData, key: Key) -> None:
        given = {name: data.values.pop(name) for name in scope.type.keys if name in data.values}
        for name in differing_fields(scope, given, key):
            self._errors.add(self._path + name, "is part of the key, which cannot be changed.")

    def _validate_child(self, request: ChangeRequest, scope: Scope) -> RowChange:
        """Validate the create of a child under the `navigation` of the row that the request names."""
        navigation = scope.step(request.navigation).member
        if not isinstance(navigation, Navigation) or not is_part(scope, navigation):
            message = (
                f"{navigation.name} holds no parts of {scope.entity_set.name}; create the row in its own set."
            )
            raise SpileError(
                "invalid_argument", message, target="navigation", valid_options=part_navigations(scope)
            )
        name, child = navigation.name, child_scope(scope, navigation.name)
        if name in scope.entity_set.non_insertable:
            raise SpileError(
                "unsupported", f"The service creates no rows through {name}.", target="navigation"
            )
        data = self._field_checker(request).check_row(
            child, request.data, "create", self._path, inherited_fields(scope, navigation)
        )
        key, earlier = self._resolve_key(scope, request.key)
        if earlier and self._earlier_change(earlier).op == "create":
            change = RowChange("create", child.entity_set.name, data=data, under=(earlier, name))
            return self._add_target(change, data)
        parent_data = RowData(singles=[ChildChange(name, "create", data)])
        change = RowChange(
            "update", scope.entity_set.name, key, parent_data, None, request.keep_draft, request.upload
        )
        change = self._merge_into(earlier, change) if earlier else self._register_row(scope, change, key)
        return self._add_target(change, data)

    def _validate_action(self, request: ChangeRequest) -> ActionCall:
        scope, model = request.scope, self._model
        operation = find_operation(
            model, request.name, "action", scope, request.data, request.key is not None
        )
        parameters = check_parameters(model, operation, request.data)
        if scope is None and operation.bound_to:
            scope = _only_set_of(model, operation.bound_to)
        if request.key is not None and not operation.bound_to_row:
            raise invalid_argument("key", f"{operation.name} is not bound to a row; give it only parameters.")
        if scope is None or not operation.bound_to_row:
            operation_address(model, operation, scope, None, parameters)  # only for the errors it raises
            bound = scope.entity_set.name if scope and operation.bound_to else ""
            return ActionCall(self._number, operation, bound, None, parameters)
        in_parameters = {name: parameters.pop(name) for name in scope.type.keys if name in parameters}
        if operation.binding_parameter or model.version == 4:
            parameters, in_parameters = parameters | in_parameters, {}
        key, earlier = self._resolve_key(scope, in_parameters if request.key is None else request.key)
        if differing_fields(scope, in_parameters, key):
            raise invalid_argument("key", "key and parameters name different rows.")
        # A service may run a changeset in any order, and CAP runs it all at once. Only `$1/…` has to wait.
        if earlier and (model.version == 2 or self._earlier_change(earlier).op != "create"):
            raise not_atomic_error(f"the action might run before change {earlier}, which is to the same row")
        if earlier and scope.entity_set.has_etag:
            raise not_atomic_error(
                f"the action would need the ETag that change {earlier} has yet to give the row"
            )
        if earlier in self._creates_with_action:
            raise not_atomic_error("two actions on one row might run in either order")
        self._creates_with_action |= {earlier} - {0}
        self._number_by_row.setdefault(_row_lookup_key(scope, key), self._number)
        return ActionCall(
            self._number, operation, scope.entity_set.name, key, parameters, request.etag, earlier
        )

    def _resolve_key(self, scope: Scope, raw: Any) -> tuple[Key, int]:
        """The key as far as it is known, and the number of an earlier request to the same row, or 0."""
        if number := self._referenced_number(scope, raw):
            return self._known_key(scope, number) or {}, number
        key = parse_key(scope, raw)
        if key.get(ACTIVE) is False:
            message = (
                "A draft belongs to whoever is editing it, so Spile leaves it alone. Finish it in the app."
            )
            raise SpileError("conflict", message, target="key")
        return key, self._number_by_row.get(_row_lookup_key(scope, key), 0)

    def _referenced_number(self, scope: Scope, raw: Any) -> int:
        """The number of the request that creates the row which `$1` stands for; 0 for any other value."""
        found = _REFERENCE.fullmatch(raw.strip()) if self._is_batch and isinstance(raw, str) else None
        if found is None:
            return 0
        change = self._by_number.get(int(found[1]))
        if (
            not isinstance(change, RowChange)
            or change.op != "create"
            or change.entity_set != scope.entity_set.name
        ):
            raise invalid_argument(
                "key", f"{found[0]} must be an earlier change that creates a row of {scope.entity_set.name}."
            )
        return change.number

    def _earlier_change(self, number: int) -> RowChange:
        change = self._by_number[number]
        if not isinstance(change, RowChange) or change.op == "delete":
            raise not_atomic_error(f"change {number} deletes this row or runs an action on it")
        return change

    def _known_key(self, scope: Scope, number: int) -> Key | None:
        values = self._earlier_change(number).data.values
        known = all(values.get(name) is not None for name in scope.type.keys)
        return {name: values[name] for name in scope.type.keys} if known else None

    def _resolve_reference(self, target: Scope, raw: Any) -> LinkTarget | None:
        if not (number := self._referenced_number(target, raw)):
            return None
        keys = [target.type.properties.get(name) for name in target.type.keys]
        if (
            self._model.dialect.client_assigns_uuid_keys
            and len(keys) == 1
            and keys[0]
            and keys[0].type == "Edm.Guid"
        ):
            values = self._earlier_change(number).data.values
            if keys[0].name not in values:
                values[keys[0].name] = generated = str(uuid4())
                self.generated_keys[generated] = f"${number}"
        return self._known_key(target, number) or number

    def _register_row(self, scope: Scope, change: RowChange, key: Key) -> RowChange:
        """Record which request writes this row, and refuse a second one."""
        row = _row_lookup_key(scope, key)
        if None not in row and self._number_by_row.setdefault(row, self._number) != self._number:
            raise not_atomic_error(f"change {self._number_by_row[row]} is to the same row")
        return change

    def _merge_into(self, number: int, later: RowChange) -> RowChange:
        """Merge a change into the earlier one to the same row, and return that."""
        earlier = self._earlier_change(number)
        has_action = number in self._creates_with_action
        lists = [*earlier.data.children, *later.data.children]
        singles = [each.navigation for each in (*earlier.data.singles, *later.data.singles)]
        if later.op == "delete" or has_action or set(lists) & set(singles) or len(set(lists)) < len(lists):
            raise not_atomic_error(f"change {number} is to the same row, and the two cannot be joined")
        if later.etag and earlier.etag not in (None, later.etag):
            raise invalid_argument("etag", f"Change {number} gives another etag for the same row.")
        earlier.etag = earlier.etag or later.etag
        earlier.data.values = deep_merge(earlier.data.values, later.data.values)
        earlier.data.links |= later.data.links
        earlier.data.children |= later.data.children
        earlier.data.singles += later.data.singles
        return earlier


def _row_lookup_key(scope: Scope, key: Key) -> tuple[Any, ...]:
    return scope.entity_set.name, *row_identity(scope, key)


def _is_draft_root(scope: Scope) -> bool:
    return scope.entity_set.draft is not None and scope.entity_set.draft.root


def _only_set_of(model: Model, type_name: str) -> Scope:
    names = [each.name for each in model.sets.values() if type_name in model.type_and_bases(each.type)]
    if len(names) != 1:
        raise SpileError(
            "invalid_argument", "Name the action's entitySet.", target="entitySet", valid_options=names
        )
    return resolve_scope(model, names[0])


def check_set_allows(scope: Scope, op: RowOp) -> None:
    entity_set = scope.entity_set
    allowed = entity_set.allows(op)
    if entity_set.singleton and op != "update":
        allowed = False
    if has_drafts(scope) and not _is_draft_root(scope) and op == "create":
        allowed = True  # it is created through its parent
    if not allowed and not needs_upsert(scope, op):
        hint = (
            " Try its parent's entitySet with key and navigation."
            if op == "create" and len(scope.type.keys) > 1
            else ""
        )
        raise SpileError(
            "unsupported", f"The service does not {op} rows of {entity_set.name}.{hint}", target="entitySet"
        )
