"""The step that calls a V4 action, or a V2 function import that changes data."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from spile.core.plan import Change, FieldChange, SetTouch
from spile.errors import SpileError
from spile.odata.operations import operation_address
from spile.odata.paths import Scope
from spile.odata.responses.payload import raw_result
from spile.odata.selection import decode_result
from spile.odata.urls import row_address, url_segment
from spile.odata.write.acknowledgement import acknowledged, key_in_headers
from spile.odata.write.batch import ODataRequest
from spile.odata.write.changes import ActionCall
from spile.odata.write.comparison import differing_fields
from spile.odata.write.concurrency import check_version, conflict_error
from spile.odata.write.context import WriteContext
from spile.odata.write.execution import WriteStep
from spile.odata.write.reporting import requested_touches
from spile.odata.write.row_locks import tree_lock_names
from spile.odata.write.rows import BackendRow, filled_fields
from spile.odata.write.sequence import RequestSequence
from spile.odata.write.serializer import operation_request
from spile.util.jsonio import as_list


async def plan_action(context: WriteContext, action: ActionCall) -> "ActionStep":
    """Read the row that an action is bound to, check its version, and return the step."""
    if action.key is None or action.created_by:
        return ActionStep(context, action, None)
    row = await context.read_existing(context.unredacted_scope(action.entity_set), action.key)
    version = (await context.last_read([row])).get(row.id)
    check_version(context, row, action.etag, version, ())
    return ActionStep(context, action, row, was_read=version is not None)


def result_scope(context: WriteContext, action: ActionCall) -> Scope | None:
    """The entity set of the rows that an action returns, if it returns any."""
    operation = action.operation
    sets = context.model.sets_of_type(operation.returns.type) if operation.returns else []
    name = next((each for each in (operation.entity_set, action.entity_set, *sets) if each in sets), None)
    return context.unredacted_scope(name) if name else None


class ActionStep(WriteStep):
    """The step that calls one action."""

    once = True

    def __init__(
        self, context: WriteContext, action: ActionCall, row: BackendRow | None, was_read: bool = False
    ) -> None:
        self.context = context
        self.numbers = [action.number]
        self.action = action
        self.row = row
        self.after: BackendRow | None = None  # the row as a read has shown it since the action
        self._was_read = was_read
        self._scope = context.unredacted_scope(action.entity_set) if action.entity_set else None
        self.address = row_address(row.scope, row.key) if row else ""
        operation = action.operation
        if action.created_by:
            address = f"${action.created_by}/{url_segment(operation.qualified)}"
        else:
            model = self._scope.model if self._scope else context.model
            address = operation_address(model, operation, self._scope, action.key, action.parameters)
        etag = row.etag if row else None
        self._request = operation_request(context.model, operation, address, action.parameters, etag)

    def touches(self) -> list[SetTouch]:
        return requested_touches(self.context, self.action)

    def describe(self, for_caller: bool) -> list[Change]:
        action = self.action
        target = self.context.label(self._scope, action.key or {}) if self._scope else ""
        if action.created_by:
            target = f"${action.created_by}"
        fields = tuple(FieldChange(name, new=value) for name, value in action.parameters.items())
        return [
            Change(
                "action", self.context.service_name, f"{target}/{action.operation.name}".lstrip("/"), fields
            )
        ]

    def audit_rows(self) -> list[str]:
        """The action, and the rows that it returned: it may have created or changed them."""
        context, response = self.context, self._request.response
        scope, result = result_scope(context, self.action), None
        if scope and response:
            with suppress(SpileError):
                result = decode_result(context.model, self.action.operation, response.body)
                result = key_in_headers(scope, response) if result is None else result
        keys = (
            {name: row[name] for name in scope.type.keys if row.get(name) is not None}
            for row in as_list(result)
            if scope and isinstance(row, dict)
        )
        own = context.label(self.row.scope, self.row.key) if self.row else ""
        labels = (context.label(scope, key) for key in keys if scope and key)
        return [
            f"action {self.describe(False)[0].target}",
            *(f"return {each}" for each in labels if each != own),
        ]

    def why_not_undoable(self) -> str:
        return "it is an action"

    def planned_state(self) -> list[str]:
        return self.context.visible_state([self.row] if self.row else [])

    def requests(self) -> list[ODataRequest]:
        return [self._request]

    def lock_names(self) -> Iterable[str]:
        return tree_lock_names(self.context.system, self.row) if self.row else ()

    async def recheck(self) -> None:
        if self.row and not self.row.etag and (changed := await self.find_conflict()):
            raise changed

    async def send_without_changeset(self) -> bool:
        """Send the action with the read that must follow it, to tell a repeat of this call later."""
        if self.row is None:
            return False
        sequence, scope = RequestSequence(self.context), self.row.scope
        await sequence.add(self._request)
        found = await sequence.send_and_read(scope, self.address, [])
        self.after = found or await sequence.probe(scope, self.address)
        return True

    async def finish(self) -> None:
        """Record the row's new version, so that the action's own change is no conflict for the next write."""
        context, before = self.context, self.row
        if before is None:
            return
        after, fields = None, list[str]()
        with suppress(SpileError):
            if after := self._returned_row(before):
                fields = list(after.values)
            elif self._was_read:
                after = self.after = self.after or await context.find(before.scope, self.address)
                fields = differing_fields(before.scope, after.values, before.values) if after else []
        if after:
            context.remember_version(after, fields)

    def _returned_row(self, before: BackendRow) -> BackendRow | None:
        """The row that the action ran on, if its response holds that row."""
        returns, response = self.action.operation.returns, self._request.response
        if not response or not returns or returns.collection or returns.type != before.scope.type.name:
            return None
        row = self.context.parse_row(before.scope, response)
        return row if row and row.id == before.id else None

    def result(self, number: int) -> dict[str, Any]:
        answer, response = self._declared_result(), self._request.response
        said = acknowledged(self.context.model, response) if response else {}
        if answer.get("row") or answer.get("result") not in (None, {}):
            said.pop("result", None)
        return said if "result" in said else answer | said

    def _declared_result(self) -> dict[str, Any]:
        """The result of the type that the metadata declares, or that row's key from a header."""
        context, operation, response = self.context, self.action.operation, self._request.response
        try:
            result = decode_result(context.model, operation, response.body if response else b"")
        except SpileError as error:
            return {"notes": [f"The action has run. {error.message}"]}
        scope = result_scope(context, self.action)
        if scope and result is None and response:
            result = key_in_headers(scope, response) or None
        if scope is None or result is None:
            return {"result": result}
        if response and (visible := context.visible_scope(scope)):
            context.read_versions.remember_result(
                visible, raw_result(context.model, operation, response.body)[0]
            )
        if isinstance(result, list):
            return {"result": [context.readable_values(scope, filled_fields(scope, each)) for each in result]}
        return {"row": context.readable_values(scope, filled_fields(scope, result))}

    async def read_back(self) -> dict[str, Any]:
        row = await self.context.find(self.row.scope, self.address) if self.row else None
        if row is None or self.row is None:
            return {"state": "What an action did cannot be read back."}
        changed = self.context.visible_state([row]) != self.planned_state()
        state = "has changed" if changed else "looks unchanged so far"
        return {
            "state": f"{self.context.label(row.scope, row.key)} {state}.",
            "row": self.context.readable_values(row.scope, row.values),
        }

    async def find_conflict(self) -> SpileError | None:
        row = await self.context.find(self.row.scope, self.address) if self.row else None
        return (
            conflict_error(self.context, row, ())
            if row and self.context.visible_state([row]) != self.planned_state()
            else None
        )
