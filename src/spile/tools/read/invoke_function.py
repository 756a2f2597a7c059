"""The planner of `invoke_function`."""

from collections.abc import Sequence
from typing import Any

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
from spile.odata.urls import parse_key
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read.common import columns_of, find_target, recording_versions
from spile.util.jsonio import as_list


async def plan(call: ToolCall, arguments: Arguments) -> Plan:
    services, settings = call.workspace.services, call.workspace.settings
    name, given, scope = arguments["name"], arguments.get("parameters", {}), None
    notes: list[str] = []
    if arguments.get("entitySet"):
        target = await find_target(call, arguments)
        service, model, scope = target.service, target.model, target.scope
        notes += target.notes
    else:
        qualified = f"{arguments['service']}.{name}" if arguments.get("service") else name
        service, name = await services.find_operation_service(call.caller, qualified, notes)
        model = await service.model(call.caller)
    operation = find_operation(model, name, "function", scope, given, "key" in arguments)
    on_row = scope is not None and operation.bound_to and not operation.bound_to_collection
    if "key" in arguments and not on_row:
        message = f"{operation.name} takes no key" + (
            " without entitySet." if operation.bound_to and scope is None else "; give its parameters."
        )
        raise SpileError("invalid_argument", message, target="key")
    key = parse_key(scope, arguments["key"]) if scope and "key" in arguments else None
    address = operation_address(model, operation, scope, key, check_parameters(model, operation, given))

    async def run() -> Answer:
        session = service.session(call.caller).for_functions()
        if result_sets := _result_sets(model, operation):
            call.workspace.expect_read_versions()
        # CAP wants a precondition even for a function, if its row has an ETag.
        headers = {"If-Match": "*"} if scope and on_row and scope.entity_set.has_etag else {}
        body = (await fetch(session, model, address, notes, headers)).body
        result, link = decode_first_page(model, operation, body)
        later_rows: Sequence[RawRow] = []
        if isinstance(result, list) and link and operation.returns:
            holder = _result_scope(model, operation)
            source = RowSource(
                session,
                holder,
                address.partition("?")[0],
                Capabilities(),
                settings.max_scan_rows,
                notes=notes,
            )
            later_rows = await _remaining_rows(source, link)
            result += decode_value(model, operation.returns, operation.entity_set, later_rows)
        skip = arguments.get("skip", 0)

        async def on_shown(shown: int) -> None:
            async with recording_versions(call, service) as versions:
                if versions:
                    raws = [*as_list(raw_result(model, operation, body)[0]), *later_rows]
                    rows = raws[skip : skip + shown] if isinstance(result, list) else raws
                    for name in result_sets:
                        versions.remember_result(Scope.of(model, model.sets[name]), rows)

        rendered = _result_set(model, operation, result, notes, skip)
        return Answer({}, result=rendered, on_shown=on_shown if result_sets else None)

    bound = (
        [scope.entity_set.name] if scope and operation.bound_to else model.sets_of_type(operation.bound_to)
    )
    touches = [SetTouch(service.name, each, "function", name=operation.name) for each in bound or [""]]
    return Plan(run, touches + _result_touches(service.name, model, operation))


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


async def _remaining_rows(source: RowSource, link: str) -> Sequence[RawRow]:
    rows: list[RawRow] = []
    async for page in source.pages_after(ResponsePage([], None, link)):
        rows += page.rows
        if len(rows) > source.max_scan_rows:
            raise too_many_rows(source, None, "The function's result goes on and on")
    return rows


def _result_set(model: Model, operation: Operation, result: Any, notes: list[str], skip: int) -> ResultSet:
    """A list of rows as it is, and any other result as one value. `skip` applies to a list or a text."""
    is_list = isinstance(result, list)
    rest: Any = result[skip:] if isinstance(result, list | str) else result
    if is_list and all(isinstance(item, dict) for item in result):
        scope = _result_scope(model, operation)
        return ResultSet(columns_of(select(scope), scope.type.keys), rest, notes, "list", skip)
    column = Column("result", operation.returns.type if operation.returns else UNTYPED, is_list=is_list)
    return ResultSet([column], [{"result": rest}], notes, "value", skip)
