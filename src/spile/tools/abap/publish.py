"""The `sap_publish_service` tool, which also makes the service known to Spile's own OData tools."""

from typing import Any
from urllib.parse import urlsplit

from spile.abap.activation import activate
from spile.abap.diff import unified_diff
from spile.abap.forms.new_objects import BindingSettings
from spile.abap.objects import BINDING, MAIN, SERVICE_DEFINITION, ObjectReference
from spile.abap.polling import while_reads_may_lag
from spile.abap.publishing import BindingState, read_binding, read_service_path, set_published
from spile.abap.source import read_revision
from spile.abap.text_edits import fingerprint
from spile.core.plan import Answer, Change, Plan
from spile.errors import SpileError
from spile.gate.request import ApprovalDefaults
from spile.settings.systems import System
from spile.tools.abap.context import AbapContext, ResolvedObject, without_empty
from spile.tools.arguments import Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import both, map_concurrently


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    context, publish = AbapContext(call, arguments.get("system")), not arguments.get("unpublish", False)
    found = await context.resolve(arguments["objectName"], BINDING, writes=True)
    target, binding = found.target, await read_binding(context.adt, found.target)
    if not (binding.is_odata and binding.services):
        raise SpileError("unsupported", f"{target.name} binds no OData service.")
    if binding.published == publish:
        return Plan(lambda: _answer(context, target, binding, publish), [found.touch])
    names = dict.fromkeys(each.definition for each in binding.services) if publish else ()
    definitions = [await context.resolve(name, SERVICE_DEFINITION) for name in names]
    exposed = await _read_definitions(context, definitions)

    async def run() -> Answer:
        async with context.write_lock() as lease:
            now, sources = await both(
                read_binding(context.adt, target), _read_definitions(context, definitions)
            )
            if (now.services, sources) != (binding.services, exposed):
                raise SpileError(
                    "conflict", f"{target.name} has changed since it was shown. Nothing was done."
                )
            lease.require_held()
            if publish and now.inactive:
                await _activate_binding(context, target)
            # A V4 binding is one service group, which holds all its services.
            for service in binding.services[: 1 if binding.services[0].protocol == "V4" else None]:
                await set_published(context.adt, target, service, publish, call.client.progress)
        return await _answer(context, target, binding, publish)

    note = f"OData {binding.services[0].protocol}, in {target.package}."
    note += " The binding is activated first." if publish and binding.inactive else ""
    diff = "".join(unified_diff("", text, name) for name, text in exposed.items())
    return Plan(
        run,
        [found.touch, *(each.touch for each in definitions)],
        writes=True,
        changes=[
            Change(
                "publish" if publish else "unpublish", context.system.name, target.name, diff=diff, note=note
            )
        ],
        state_fingerprint=fingerprint(repr((binding.services, exposed))),
        no_undo="Call sap_publish_service again, with or without unpublish.",
        audit_details=found.audit_details,
    )


async def _read_definitions(context: AbapContext, definitions: list[ResolvedObject]) -> dict[str, str]:
    """Return the source of each service definition, which says what becomes reachable."""
    revisions = await map_concurrently(
        lambda each: read_revision(context.adt, each.target, MAIN), definitions
    )
    sources = {each.target.name: revision for each, revision in zip(definitions, revisions, strict=True)}
    if inactive := [name for name, each in sources.items() if each.is_inactive]:
        raise SpileError("conflict", f"Activate {', '.join(inactive)} first. Nothing was published.")
    return {name: each.active for name, each in sources.items()}


async def _activate_binding(context: AbapContext, target: ObjectReference) -> None:
    result = await activate(context.adt, [target])
    errors = [each.to_json() for each in result.messages if each.severity == "error"]
    if not (errors or result.preaudit_entries):
        async for _ in while_reads_may_lag():
            if not (await read_binding(context.adt, target)).inactive:
                return
    message = f"{target.name} could not be activated on its own; call sap_activate. Nothing was published."
    raise SpileError("backend_error", message, **without_empty({"messages": errors}))


async def _answer(
    context: AbapContext, target: ObjectReference, binding: BindingState, publish: bool
) -> Answer:
    answer: dict[str, Any] = {"object": target.name, "published": publish}
    if binding.published == publish:
        answer["changed"] = False
    try:
        places = [await _update_catalogs(context, target, each, publish) for each in binding.services]
    except SpileError as error:
        return Answer(answer | {"notes": [f"The service's address could not be read. {error.message}"]})
    if publish:
        answer |= {
            key: ", ".join(filter(None, column))
            for key, column in zip(("path", "service"), zip(*places, strict=True), strict=True)
        }
        if not answer["service"]:
            name = context.system.name
            answer["notes"] = [f"To query it here, name it in `services` of [abap.{name}] in the settings."]
    return Answer(without_empty(answer))


async def _update_catalogs(
    context: AbapContext, target: ObjectReference, service: BindingSettings, published: bool
) -> tuple[str, str]:
    """Tell the catalogs of this system of the service. Return its path, and its name where one opens it."""
    from spile.odata.services.catalog import CatalogEntry

    workspace, names = context.call.workspace, []
    path = await read_service_path(context.adt, target, service)
    version = int(service.version) if service.version.isdecimal() else 1
    entry = CatalogEntry(service.service.strip("/"), path, version=version)
    for name, gateway in workspace.settings.gateways.items():
        if path and _host_of(gateway) == _host_of(context.system.settings):
            group = workspace.services.gateways[name]
            names += await group.set_published(context.call.caller, entry, published)
    for name, single in workspace.settings.services.items():
        is_here = _host_of(single) == _host_of(context.system.settings)
        if path and is_here and urlsplit(single.url).path.rstrip("/").lower() == path.lower():
            names.append(name)
    return path, next(iter(names), "")


def _host_of(system: System) -> tuple[object, ...]:
    url = urlsplit(system.url.lower())
    return url.netloc or system.destination or system.auth.service_key_file, system.client


TOOLS = (
    Tool(
        "sap_publish_service",
        "Publish a service binding. Usually a person must approve.",
        (
            Argument("objectName", required=True),
            Argument("objectType", listed=False),
            Argument("unpublish", "boolean"),
        ),
        _plan,
        writes=True,
        destructive=True,
        approval=ApprovalDefaults(required=True),
    ),
)
