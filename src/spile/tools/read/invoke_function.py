"""The planner of `invoke_function`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from spile.connect.session import Session
from spile.core.plan import Answer, Plan, SetTouch
from spile.core.result_set import UNTYPED, Column, ResultSet
from spile.errors import SpileError
from spile.odata.model import EntitySet, Model, Operation, StructuredType
from spile.odata.operations import check_parameters, find_operation, operation_address
from spile.odata.paths import Scope, touches_of
from spile.odata.read.capabilities import Capabilities
from spile.odata.read.scan import too_many_rows
from spile.odata.read.source import RowSource, fetch
from spile.odata.responses.payload import RawRow, ResponsePage, raw_result
from spile.odata.selection import decode_first_page, decode_value, select
from spile.odata.services.service import Service
from spile.odata.urls import Key, parse_key
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read.common import columns_of, find_target, recording_versions
from spile.util.jsonio import as_list


async def plan(call: ToolCall, arguments: Arguments) -> Plan:
    name, scope = arguments["name"], None
    notes: list[str] = []
    if arguments.get("entitySet"):
        target = await find_target(call, arguments)
        service, model, scope = target.service, target.model, target.scope
        notes += target.notes
    else:
        qualified = f"{arguments['service']}.{name}" if arguments.get("service") else name
        service, name = await call.workspace.services.find_operation_service(call.caller, qualified, notes)
        model = await service.model(call.caller)
    given = arguments.get("parameters", {})
    operation = find_operation(model, name, "function", scope, given, "key" in arguments)
    function = _FunctionCall(call, service, model, operation, scope, arguments, notes)
    return Plan(function.run, function.touches())


class _FunctionCall:
    """One call of `invoke_function`. Building it checks the key and the parameters, and reads nothing."""

    def __init__(
        self,
        call: ToolCall,
        service: Service,
        model: Model,
        operation: Operation,
        scope: Scope | None,
        arguments: Arguments,
        notes: list[str],
    ) -> None:
        """`scope` is the entity set that the call names, if it names one."""
        self._call, self._service, self._model, self._operation = call, service, model, operation
        self._scope, self._notes, self._skip = scope, notes, arguments.get("skip", 0)
        self._row_scope = scope if operation.bound_to_row else None
        key = self._parse_key(arguments["key"]) if "key" in arguments else None
        parameters = check_parameters(model, operation, arguments.get("parameters", {}))
        self._address = operation_address(model, operation, scope, key, parameters)

    def _parse_key(self, given: Any) -> Key:
        if self._row_scope:
            return parse_key(self._row_scope, given)
        lacks_set = self._operation.bound_to and self._scope is None
        advice = " without entitySet." if lacks_set else "; give its parameters."
        raise SpileError("invalid_argument", f"{self._operation.name} takes no key{advice}", target="key")

    def touches(self) -> list[SetTouch]:
        """The function on each set that it may be bound to, and the rows that it returns."""
        service, operation = self._service.name, self._operation
        if self._scope and operation.bound_to:
            bound_to: Sequence[str] = [self._scope.entity_set.name]
        else:
            bound_to = self._model.sets_of_type(operation.bound_to) or [""]
        touches = [SetTouch(service, each, "function", name=operation.name) for each in bound_to]
        return touches + _result_touches(service, self._model, operation)

    async def run(self) -> Answer:
        model, operation = self._model, self._operation
        session = self._service.session(self._call.caller).for_functions()
        if returns_rows := bool(_result_sets(model, operation)):
            self._call.workspace.expect_read_versions()
        # CAP wants a precondition even for a function, if its row has an ETag.
        headers = {"If-Match": "*"} if self._row_scope and self._row_scope.entity_set.has_etag else {}
        body = (await fetch(session, model, self._address, self._notes, headers)).body
        result, link = decode_first_page(model, operation, body)
        later_rows: Sequence[RawRow] = []
        if isinstance(result, list) and link and operation.returns:
            later_rows = await self._rows_after(session, link)
            result += decode_value(model, operation.returns, operation.entity_set, later_rows)
        remember = partial(self._remember_shown, body, later_rows, isinstance(result, list))
        rendered = _result_set(model, operation, result, self._notes, self._skip)
        return Answer({}, result=rendered, on_shown=remember if returns_rows else None)

    async def _rows_after(self, session: Session, link: str) -> list[RawRow]:
        """The rows of the further pages that the result's next link leads to."""
        scope, address = _result_scope(self._model, self._operation), self._address.partition("?")[0]
        max_rows = self._call.workspace.settings.max_scan_rows
        source = RowSource(session, scope, address, Capabilities(), max_rows, notes=self._notes)
        rows: list[RawRow] = []
        async for page in source.pages_after(ResponsePage([], None, link)):
            rows += page.rows
            if len(rows) > max_rows:
                raise too_many_rows(source, None, "The function's result goes on and on")
        return rows

    async def _remember_shown(
        self, body: bytes, later_rows: Sequence[RawRow], is_list: bool, shown: int
    ) -> None:
        """Record the versions of the rows that the client gets."""
        model, operation = self._model, self._operation
        async with recording_versions(self._call, self._service) as versions:
            if versions:
                raws = [*as_list(raw_result(model, operation, body)[0]), *later_rows]
                rows = raws[self._skip : self._skip + shown] if is_list else raws
                for name in _result_sets(model, operation):
                    versions.remember_result(Scope.of(model, model.sets[name]), rows)


def _result_scope(model: Model, operation: Operation) -> Scope:
    name = operation.returns.type if operation.returns else ""
    return Scope(model, EntitySet(operation.name, name), model.types.get(name) or StructuredType(name))


def _result_sets(model: Model, operation: Operation) -> Sequence[str]:
    """The entity sets that the rows which a function returns may belong to."""
    if operation.returns is None:
        return []
    if operation.entity_set in model.sets:
        return [operation.entity_set]
    return model.sets_of_type(operation.returns.type)


def _result_touches(service: str, model: Model, operation: Operation) -> list[SetTouch]:
    """The touches for the rows that a function returns, which the policy treats as read."""
    scopes = (Scope.of(model, model.sets[name]) for name in _result_sets(model, operation))
    return touches_of(service, (step for scope in scopes for step in select(scope).steps()))


def _result_set(model: Model, operation: Operation, result: Any, notes: list[str], skip: int) -> ResultSet:
    """A list of rows as it is, and any other result as one value. `skip` applies to a list or a text."""
    is_list = isinstance(result, list)
    rest: Any = result[skip:] if isinstance(result, list | str) else result
    if is_list and all(isinstance(item, dict) for item in result):
        scope = _result_scope(model, operation)
        return ResultSet(columns_of(select(scope), scope.type.keys), rest, notes, "list", skip)
    column = Column("result", operation.returns.type if operation.returns else UNTYPED, is_list=is_list)
    return ResultSet([column], [{"result": rest}], notes, "value", skip)
