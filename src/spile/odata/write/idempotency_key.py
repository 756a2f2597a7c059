"""The idempotency key, by which a repeated write is recognised however its call was spelled."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from spile.odata.model import Model, Property
from spile.odata.paths import Scope
from spile.odata.urls import Key
from spile.odata.write.changes import ActionCall, LinkTarget, RowChange, RowData
from spile.odata.write.comparison import comparable_key
from spile.odata.write.context import WriteContext, resolve_scope
from spile.odata.write.rows import child_scope, identifying_keys, inherited_fields
from spile.store.records import fingerprint


def canonical_text(value: Any) -> str:
    """A comparable value, or a tuple of them, as a text that equal values share."""
    if isinstance(value, tuple):
        return repr([*map(canonical_text, value)])
    if isinstance(value, Decimal | int | float) and not isinstance(value, bool):
        # `normalize` would round to the precision of the context.
        return re.sub(r"\.?0*e", "e", f"{Decimal(str(value)):e}") if value else "0"
    return repr(value)


class IdempotencyKey:
    """The digest of validated changes, which needs no read. Requests that mean the same get the same one."""

    def __init__(
        self,
        context: WriteContext,
        changes: Sequence[RowChange | ActionCall],
        generated_keys: Mapping[str, str],
    ) -> None:
        self._model: Model = context.model
        self._generated_keys = generated_keys
        self._has_references = bool(generated_keys)
        digests = {number: digest for change in changes for number, digest in self._requests(change)}
        # The numbers of the requests in an order that two spellings share. `$1` gives the order a meaning.
        self.order = sorted(digests, key=None if self._has_references else digests.__getitem__)
        self.digest = fingerprint(
            context.caller.id, context.system.data_fingerprint, [digests[each] for each in self.order]
        )

    def _requests(self, change: RowChange | ActionCall) -> list[tuple[int, str]]:
        """The number of each request that a change serves, with a digest of what it does."""
        if isinstance(change, ActionCall):
            return [(change.number, fingerprint(self._action(change)))]
        scope, upload = resolve_scope(self._model, change.entity_set), change.upload
        self._has_references |= change.under is not None
        options = change.keep_draft, change.under, upload and (upload.field, upload.digest())
        navigations = {id(each.data): each.navigation for each in change.data.singles}
        return [
            (number, fingerprint(options, self._row_change(scope, change, data, navigations.get(id(data)))))
            for number, data in change.targets.items()
        ]

    def _row_change(self, scope: Scope, change: RowChange, data: RowData, navigation: str | None) -> Any:
        key, op = change.key, change.op
        if navigation:  # the same as a create in the child's own set, if its fields name the parent
            names = inherited_fields(scope, scope.type.navigations[navigation])
            if names and set(names.values()) <= key.keys():
                from_parent = {own: key[of_parent] for own, of_parent in names.items()}
                data = RowData(from_parent | data.values, data.links, data.children)
                return self._row(child_scope(scope, navigation), "create", {}, data)
            return (
                self._key(scope, key),
                navigation,
                self._row(child_scope(scope, navigation), "create", {}, data),
            )
        return self._row(scope, op, key, data)

    def _row(self, scope: Scope, op: str, key: Key, data: RowData) -> Any:
        links = {
            name: sorted(self._link(child_scope(scope, name), each) for each in targets)
            for name, targets in data.links.items()
        }
        children = {
            name: sorted(fingerprint(self._row(child_scope(scope, name), op, {}, each)) for each in rows)
            for name, rows in data.children.items()
            if rows or op != "create"
        }
        values = self._values(scope.type.properties, data.values, null_is_absent=op == "create")
        return op, scope.entity_set.name, self._key(scope, key), values, links, children

    def _action(self, action: ActionCall) -> Any:
        operation = action.operation
        self._has_references |= bool(action.created_by)
        key = action.key and self._key(resolve_scope(self._model, action.entity_set), action.key)
        declared = {each.name: each for each in operation.parameters}
        parameters = self._values(declared, action.parameters, null_is_absent=True)
        return operation.qualified, operation.name, action.entity_set, key, action.created_by, parameters

    def _link(self, scope: Scope, target: LinkTarget) -> str:
        self._has_references |= isinstance(target, int)
        return f"${target}" if isinstance(target, int) else self._key(scope, target)

    def _key(self, scope: Scope, key: Key) -> str:
        own = {name: key.get(name) for name in identifying_keys(scope.type) if name in key}
        return fingerprint(self._values(scope.type.properties, own, null_is_absent=True))

    def _values(
        self, fields: Mapping[str, Property], values: Mapping[str, Any], null_is_absent: bool
    ) -> dict[str, Any]:
        return {
            name: self._value(fields[name], value, null_is_absent) if name in fields else value
            for name, value in values.items()
            if not (null_is_absent and value is None and name in fields and fields[name].default is None)
        }

    def _value(self, field: Property, value: Any, null_is_absent: bool) -> Any:
        if isinstance(value, list):
            return [self._value(field, each, null_is_absent) for each in value]
        if isinstance(value, dict):
            structure = self._model.types.get(field.type)
            return self._values(structure.properties, value, null_is_absent) if structure else value
        if isinstance(value, str) and value in self._generated_keys:
            return self._generated_keys[value]
        return canonical_text(comparable_key(self._model, field, value))
