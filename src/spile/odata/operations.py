"""Functions and actions: finding an overload, checking its parameters, and building its URL."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace

from spile.errors import SpileError, match_name, nearest
from spile.odata import edm
from spile.odata.model import EntitySet, Model, Operation, Property, simple_name
from spile.odata.paths import Scope
from spile.odata.urls import Key, match_fields, query_string, row_address, url_segment
from spile.util import jsonio

OperationKind = Literal["function", "action"]
_TOOLS = {"function": "invoke_function", "action": "invoke_action, which needs --write"}


def find_operation(
    model: Model,
    name: str,
    kind: OperationKind,
    scope: Scope | None,
    given: Mapping[str, Any] | None = None,
    keyed: bool | None = None,
) -> Operation:
    """Return the overload that best suits the `given` parameters and whether a key came (`keyed`)."""
    usable = [each for each in model.operations if not each.bookkeeping]
    known_names = {text for each in usable for text in (each.name, each.qualified) if text}
    # CAP's V2 adapter puts the set's name before that of a bound operation.
    matched_name = match_name(name, known_names) or (
        scope and match_name(f"{scope.entity_set.name}_{name}", known_names)
    )
    named = [each for each in usable if matched_name in (each.name, each.qualified)]
    if not named:
        raise SpileError(
            "unknown_entity",
            f"There is no {kind} {name[:100]!r}.",
            target="name",
            valid_options=nearest(name, [each.name for each in usable if each.kind == kind]),
        )
    if not (of_kind := [each for each in named if each.kind == kind]):
        other = named[0].kind
        article = "an" if other == "action" else "a"
        message = f"{matched_name} is {article} {other}; call it with {_TOOLS[other]}."
        if other == "action" and named[0].http_method == "GET":
            message += " Its name says that it changes data. If it only reads, list it in read_functions."
        raise SpileError("invalid_argument", message, target="name")
    lineage = model.type_and_bases(scope.type.name) if scope else []
    candidates = [each for each in of_kind if each.bound_to in lineage] or [
        # V2 takes the keys of a bound operation as parameters, so it can do without a set.
        each
        for each in of_kind
        if not each.bound_to or (not each.binding_parameter and scope is None)
    ]
    if not candidates:
        bound = {each.bound_to for each in of_kind}
        raise SpileError(
            "invalid_argument",
            f"{matched_name} is bound: name its entitySet"
            + ("." if of_kind[0].bound_to_collection else " and key."),
            target="entitySet",
            valid_options=[
                each.name for each in model.sets.values() if bound & {*model.type_and_bases(each.type)}
            ],
        )
    names = {each.casefold() for each in given or ()}

    def distance(each: Operation) -> tuple[bool, int, int]:
        own = {parameter.name.casefold() for parameter in each.parameters}
        return each.bound_to_collection is keyed, len(names - own), len(own - names)

    return min(candidates, key=distance)


def check_parameters(model: Model, operation: Operation, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return canonical values under the declared names. A bound V2 operation's keys may be left out."""
    named = match_fields(
        operation.parameters, given, "parameters", lambda name: f"{operation.name} has no parameter {name}."
    )
    values = {declared.name: _coerce_parameter(model, declared, value) for declared, value in named}
    bound = model.types.get(operation.bound_to)
    from_key = bound.keys if bound and not operation.binding_parameter else ()
    needed = [each for each in operation.parameters if each.name not in from_key and _is_required(each)]
    if missing := [each for each in needed if values.get(each.name) is None]:
        raise _missing_parameters_error(operation, missing)
    return values


def _is_required(parameter: Property) -> bool:
    return parameter.mandatory or (not parameter.nullable and parameter.default is None)


def _missing_parameters_error(operation: Operation, missing: list[Property]) -> SpileError:
    listed = ", ".join(f"{each.name} ({simple_name(each.type)})" for each in missing)
    return SpileError(
        "invalid_argument", f"{operation.name} needs the parameters {listed}.", target="parameters"
    )


def _coerce_parameter(model: Model, declaration: Property, value: Any, item: bool = False) -> Any:
    if value is None:
        return None
    if declaration.collection and not item:
        return [_coerce_parameter(model, declaration, each, True) for each in jsonio.as_list(value)]
    if declaration.type not in model.types:
        return edm.coerce(model, declaration, value, facets=True)
    if not isinstance(value, dict):
        raise SpileError(
            "invalid_argument", f"{declaration.name} must be a JSON object.", target=declaration.name
        )
    scope = Scope(model, EntitySet(declaration.name, declaration.type), model.types[declaration.type])
    members = [(scope.step(name).member, inner) for name, inner in value.items()]
    return {
        member.name: _coerce_parameter(model, Property(member.name, member.type, member.collection), inner)
        if member.type in model.types
        else _coerce_parameter(model, scope.type.properties[member.name], inner)
        for member, inner in members
    }


def wire_value(model: Model, declaration: Property, value: Any, plain: Callable[[Property, Any], Any]) -> Any:
    """Convert a checked value for a JSON body. `plain` converts each part that is no list or structure."""
    if isinstance(value, list) and declaration.collection:
        item = replace(declaration, collection=False)
        return [wire_value(model, item, each, plain) for each in value]
    if not isinstance(value, dict) or declaration.type not in model.types:
        return plain(declaration, value)
    kind = model.types[declaration.type]
    members = {name: each.as_property() for name, each in kind.navigations.items()} | kind.properties
    # A value that was read, and goes back in an undo, can hold the undeclared fields of an open type.
    return {
        name: wire_value(model, members[name], inner, plain) if name in members else inner
        for name, inner in value.items()
    }


def operation_address(
    model: Model, operation: Operation, scope: Scope | None, key: Key | None, parameters: Mapping[str, Any]
) -> str:
    """Return an operation's URL with its parameters, except those of a V4 action, which go in the body."""
    if model.version == 2 and not operation.binding_parameter:
        return _v2_address(model, operation, {**(key or {}), **parameters})
    address = url_segment(operation.name)
    if operation.bound_to and scope is not None:
        if key is None and not operation.bound_to_collection and not scope.entity_set.singleton:
            raise SpileError("invalid_argument", f"{operation.name} needs the key of a row.", target="key")
        on = (
            url_segment(scope.entity_set.name)
            if operation.bound_to_collection
            else row_address(scope, key or {})
        )
        address = f"{on}/{url_segment(operation.qualified if model.version == 4 else operation.name)}"
    if operation.kind == "action" and operation.http_method != "GET":
        return address
    if model.version == 2:  # V3, whose operations can be bound
        return address + _v2_address(model, operation, parameters).removeprefix(url_segment(operation.name))
    inline, aliased = [], {}
    for each in operation.parameters:
        value = parameters.get(each.name)
        if value is None and each.default is not None:
            continue
        if value is not None and (each.collection or each.type in model.types):
            aliased[f"@{each.name}"] = jsonio.to_text(
                wire_value(model, each, value, partial(edm.to_wire, model))
            )
            inline.append(f"{url_segment(each.name)}=@{url_segment(each.name)}")
        else:
            inline.append(f"{url_segment(each.name)}={url_segment(edm.literal(model, each, value))}")
    return f"{address}({','.join(inline)}){query_string(aliased)}"


def _v2_address(model: Model, operation: Operation, values: Mapping[str, Any]) -> str:
    bound = model.types.get(operation.bound_to)
    keys = [each for each in operation.parameters if bound and each.name in bound.keys]
    if missing := [each for each in keys if values.get(each.name) is None]:
        raise _missing_parameters_error(operation, missing)
    given = [each for each in operation.parameters if values.get(each.name) is not None]
    if several := [each.name for each in given if each.collection]:
        raise SpileError("unsupported", "OData V2 cannot take a list as a parameter.", target=several[0])
    literals = {each.name: edm.literal(model, each, values[each.name]) for each in given}
    return url_segment(operation.name) + query_string(literals)
