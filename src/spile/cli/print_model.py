"""The option `--print-model`, which prints the parsed models, sorted so that two runs can be compared."""

import asyncio
import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import click
import msgspec
from pydantic.alias_generators import to_camel

from spile.cli.escaping import printable
from spile.core.caller import local_caller
from spile.errors import SetupError, SpileError
from spile.odata.model import EntitySet, Model, Operation, StructuredType
from spile.odata.services.registry import EntitySetTarget, ServiceRegistry
from spile.odata.services.service import Service
from spile.settings.schema import Settings
from spile.tools.explore.describe import describe_set
from spile.tools.explore.formatting import format_type, operation_fields, signature, structure_lines
from spile.tools.workspace import Workspace

Style = Literal["text", "json", "mermaid"]
LoadedService = tuple[Service, Model]


def print_model(settings: Settings, style: Style) -> None:
    """Print the services that can be read, then raise for those that cannot."""
    if not (settings.services or settings.gateways):
        raise SetupError("--print-model needs a service: give --url, --metadata or --config.")
    loaded, failures = asyncio.run(_load_all(settings))
    if loaded or not failures:
        if style == "json":
            click.echo(json.dumps({"services": [_service_json(*each) for each in loaded]}, indent=2))
        else:
            click.echo(printable("\n".join(_text(loaded) if style == "text" else _diagram(loaded))))
    if failures:
        raise SpileError(failures[0].code, "\n".join(each.message for each in failures))


async def _load_all(settings: Settings) -> tuple[list[LoadedService], list[SpileError]]:
    # What is printed is what the service says now, so the cache is always checked.
    workspace = Workspace(settings.model_copy(update={"metadata_ttl_ms": 0}))
    try:
        return await _load_services(workspace.services)
    finally:
        await workspace.aclose()


async def _load_services(service_registry: ServiceRegistry) -> tuple[list[LoadedService], list[SpileError]]:
    caller = local_caller()
    await asyncio.gather(*(each.refresh(caller) for each in service_registry.gateways.values()))
    services = await service_registry.list_services(caller)
    loaded = []
    failures = [
        SpileError("backend_error", each) for each in service_registry.listing_errors(caller).values()
    ]
    for service in sorted(services, key=lambda each: each.name):
        try:
            model = await service.model(caller)
        except SpileError as error:
            failures.append(error)
            continue
        if problem := service.load_error(caller):
            failures.append(problem)
        else:
            loaded.append((service, model))
    return loaded, failures


def _sets(model: Model) -> list[EntitySet]:
    return sorted(model.sets.values(), key=lambda each: each.name)


def _operations(model: Model) -> list[Operation]:
    return sorted(model.operations, key=lambda each: (each.name, each.bound_to, len(each.parameters)))


def _text(loaded: list[LoadedService]) -> Iterator[str]:
    for service, model in loaded:
        yield f"# {service.name}: OData {model.odata_version}, {len(model.sets)} entity sets"
        yield from (f"Warning: {warning}" for warning in model.warnings)
        for entity_set in _sets(model):
            head, *lines = describe_set(EntitySetTarget(service, model, entity_set), full=True)
            yield from ("", f"## {head}", *lines)
        if unbound := [each for each in _operations(model) if not each.bound_to]:
            yield from ("", "## Operations", *(signature(model, each) for each in unbound))
            yield from structure_lines(model, operation_fields(model, unbound)).values()
        yield ""


def _service_json(service: Service, model: Model) -> dict[str, Any]:
    sets = _sets(model)
    in_sets = {each.type for each in sets}
    return {
        "name": service.name,
        "odataVersion": model.odata_version,
        "vendor": model.vendor,
        "declared": model.declared,
        "entitySets": [_set_json(model, each) for each in sets if not each.singleton],
        "singletons": [_set_json(model, each) for each in sets if each.singleton],
        "operations": _to_json(_operations(model)),
        "types": [_type_json(each) for name, each in sorted(model.types.items()) if name not in in_sets],
        "enums": [_to_json(each) for _, each in sorted(model.enums.items())],
        "warnings": model.warnings,
    }


def _set_json(model: Model, entity_set: EntitySet) -> dict[str, Any]:
    own: dict[str, Any] = _to_json(entity_set)
    return own | {
        name: value for name, value in _type_json(model.type_of(entity_set)).items() if name not in own
    }


def _type_json(structure: StructuredType) -> dict[str, Any]:
    plain: dict[str, Any] = _to_json(structure)
    return plain | {
        "properties": _to_json(list(structure.properties.values())),
        "navigations": _to_json(list(structure.navigations.values())),
        "withheld": list(structure.withheld),
    }


def _to_json(value: Any) -> Any:
    """Return plain JSON with attributes in camel case, and without those that are at their default."""
    if isinstance(value, msgspec.Struct):
        return {to_camel(name): _to_json(getattr(value, name)) for name in msgspec.to_builtins(value)}
    if isinstance(value, dict):
        return {name: _to_json(each) for name, each in value.items()}
    return [_to_json(each) for each in value] if isinstance(value, list | tuple) else value


def _diagram(loaded: list[LoadedService]) -> Iterator[str]:
    yield "erDiagram"
    for service, model in loaded:
        prefix = f"{service.name}." if len(loaded) > 1 else ""
        for entity_set in _sets(model):
            if not entity_set.bookkeeping:
                yield from _diagram_of_set(model, entity_set, prefix)


def _diagram_of_set(model: Model, entity_set: EntitySet, prefix: str) -> Iterator[str]:
    name, rows = _mermaid_quoted(prefix + entity_set.name), model.type_of(entity_set)
    yield f"    {name} {{"
    for field in rows.properties.values():
        if not field.bookkeeping:
            kind = _mermaid_identifier(format_type(field).partition("(")[0])
            key = " PK" if field.name in rows.keys else ""
            yield f"        {kind} {_mermaid_identifier(field.name)}{key}"
    yield "    }"
    for path, navigation in rows.navigations.items():
        if not navigation.bookkeeping:
            target = _mermaid_quoted(prefix + model.navigation_target(entity_set, path, navigation).name)
            own = "||" if navigation.composition else "}o"
            one = "o|" if navigation.nullable else "||"
            far = "o{" if navigation.collection else one
            yield f"    {name} {own}--{far} {target} : {_mermaid_quoted(path)}"


def _mermaid_identifier(text: str) -> str:
    """Return a name that is safe as an attribute: Mermaid has no escapes, and reserves PK, FK and UK."""
    word = re.sub(r"\W", "_", text)
    return f"_{word}" if word.upper() in ("PK", "FK", "UK") or word[:1].isdigit() else word


def _mermaid_quoted(text: str) -> str:
    """Quote a name for Mermaid, which finds its keyword `direction` even within quotes."""
    return '"{}"'.format(re.sub(r"(?i)[^\w ./;=~-]|(?<=direction) ", "_", text))
