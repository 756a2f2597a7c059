"""The check of one system, layer by layer, for `spile check` and the console."""

from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import islice

from spile.connect.connection import Connection
from spile.connect.personal.detection import anonymous_answer, logon_kind
from spile.connect.personal.reentrance import first_path
from spile.connect.reachability import CheckStep, network_steps
from spile.core.caller import Caller
from spile.core.plan import Answer, Plan, SetTouch
from spile.errors import SetupError, SpileError
from spile.odata.model import EntitySet, Model
from spile.odata.services.service import Service
from spile.settings.systems import PERSONAL_KINDS, System, login_command
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.toolbox import Toolbox

SKIPPED = "skipped"  # begins the detail of a step that passed without being tried
_MAX_SETS_TRIED = 3
_FORBIDDEN = (
    "The system answered 403, so the user has no access. Give the user the service's role or scope"
    " (on Gateway: S_SERVICE), and check that the service is active (/IWFND/MAINT_SERVICE)."
)


async def connection_steps(toolbox: Toolbox, name: str, caller: Caller) -> AsyncIterator[CheckStep]:
    """Yield the result of each check of one system, up to the first failure.

    It uses the agents' connection, which remembers a refused password and so locks no account.
    """
    settings, connection = toolbox.workspace.settings, toolbox.workspace.connection_of(name)
    system = settings.systems[name]
    if system.has_address:
        async for step in _network_steps(connection, system, caller):
            yield step
            if not step.passed:
                return
    if name in settings.abap:
        from spile.abap.connection_check import check_steps

        rest = check_steps(name, settings, caller)
    else:
        rest = _odata_steps(toolbox, connection if system.has_address else None, name, caller)
    async for step in rest:
        yield step
        if step.name == "logon" and not step.passed and (advice := await _sign_on_advice(connection, system)):
            yield CheckStep("sign-on", False, advice)


async def _sign_on_advice(connection: Connection, system: System) -> str:
    """Return what to set if the system wants single sign-on, else an empty string.

    Its requests carry no password, so they cannot lock a user whose password was just refused.
    """
    if not system.has_address or system.has_personal_logon or system.destination:
        return ""
    try:
        site = await connection.logon_site()
        kind = await logon_kind(site, *await anonymous_answer(site, first_path(site)))
    except SpileError:
        return ""
    if kind not in PERSONAL_KINDS:
        return ""
    more = ", with service_key_file or with issuer and client_id" if kind == "oauth2-code" else ""
    return (
        f'The system offers single sign-on. To log on as yourself, set auth = {{ kind = "{kind}" }}'
        f" (SPILE_AUTH={kind}){more}, and run {login_command(connection.name)}."
    )


async def _network_steps(connection: Connection, system: System, caller: Caller) -> AsyncIterator[CheckStep]:
    name = "destination" if system.destination else "credentials"
    try:
        route = await connection.route(caller)
    except SpileError as error:
        yield CheckStep(name, False, error.message)
        return
    yield CheckStep(name, True, route.origin + route.path if system.destination else system.auth_method)
    async for step in network_steps(route, connection.timeout):
        yield step


async def _odata_steps(
    toolbox: Toolbox, connection: Connection | None, name: str, caller: Caller
) -> AsyncIterator[CheckStep]:
    service_registry = toolbox.workspace.services
    step = "logon"
    try:
        if gateway := service_registry.gateways.get(name):
            await gateway.refresh(caller)
            if (problem := gateway.listing_error(caller)) and problem.code == "auth_failed":
                raise problem
        services = [
            each
            for each in await service_registry.list_services(caller)
            if each.name.partition("/")[0] == name
        ]
        if connection and services:
            yield CheckStep(step, True, await _log_on(services[0], caller))
        step, listing_error = "services", service_registry.listing_errors(caller).get(name, "")
        if not services:
            raise SetupError(listing_error or "None was found, or none matches `services`.")
        if services[0].name != name:
            yield CheckStep(step, True, f"{len(services)} found. {listing_error}".strip())
        step = "metadata"
        _, model = await services[0].refresh(caller)
        saved = toolbox.workspace.settings.services.get(name)
        source = ", from the saved file" if saved and saved.metadata else ""
        yield CheckStep(
            step, True, f"{services[0].name}: OData V{model.version}, {len(model.sets)} entity sets{source}"
        )
        step = "read"
        if connection:
            yield CheckStep(step, True, await _read_one(toolbox, services[0], model, caller))
    except SpileError as error:
        yield CheckStep(step, False, error.message)


async def _log_on(service: Service, caller: Caller) -> str:
    status = (await service.session(caller).read("", headers={"Accept": "application/json"})).status
    if status == 403:
        raise SpileError("auth_failed", _FORBIDDEN)
    return "accepted" if status < 400 else f"not refused, but the service's root answers {status}"


async def _read_one(toolbox: Toolbox, service: Service, model: Model, caller: Caller) -> str:
    """Read one row. A user is seldom allowed every set, so a few are tried."""
    gate = toolbox.workspace.gate
    if gate.policy_fault:
        return f"{SKIPPED}, since the policy file is broken"
    sets_by_problem: dict[str, list[str]] = {}
    plain = [each for each in model.sets.values() if _needs_no_arguments(each)]
    reads = (SetTouch(service.name, each.name, "read", _visible_keys(model, each)) for each in plain)
    for read in islice((each for each in reads if gate.may_read(caller, each)), _MAX_SETS_TRIED):
        try:
            await _read_key(toolbox, read, caller)
        except SpileError as error:
            sets_by_problem.setdefault(error.message, []).append(read.entity_set)
        else:
            return f"{read.entity_set} answers"
    if problems := [f"{', '.join(sets)}: {problem}" for problem, sets in sets_by_problem.items()]:
        raise SpileError("backend_error", " ".join(problems))
    return (
        f"{SKIPPED}, since {'the policy opens no set' if plain else 'no set can be read without arguments'}"
    )


def _visible_keys(model: Model, entity_set: EntitySet) -> tuple[str, ...]:
    row = model.type_of(entity_set)
    return tuple(name for name in row.keys if name in row.properties)


async def _read_key(toolbox: Toolbox, read: SetTouch, caller: Caller) -> None:
    """Read one row's key through the gate. It is no call of a tool, so the policy need not list one."""
    query = toolbox.registry.tools["query_entity"]

    async def plan(call: ToolCall, arguments: Arguments) -> Plan:
        planned = await query.plan(call, arguments)

        async def run() -> Answer:
            await planned.run()
            return Answer({})  # nobody sees the row, so it must not count as read before a write

        return replace(planned, run=run)

    select = {"select": ",".join(read.fields)} if read.fields else {}
    arguments = {"entitySet": f"{read.service}.{read.entity_set}", "top": 1, **select}
    await toolbox.workspace.gate.run(
        toolbox.request_for_tool(replace(query, plan=plan), arguments, caller, kind="check")
    )


def _needs_no_arguments(entity_set: EntitySet) -> bool:
    unfit = entity_set.needs_arguments or entity_set.bookkeeping or entity_set.singleton
    return entity_set.addressable and not unfit
