"""The comparison of field values, however a service spells them."""

from collections.abc import Callable, Mapping
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any

from spile.odata import edm
from spile.odata.edm.table import Convert
from spile.odata.model import Model, Property
from spile.odata.paths import Scope

_EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


def comparable_key(model: Model, prop: Property, value: Any) -> Any:
    """A value in a form that all its spellings share."""
    return to_comparable_key(model, prop)(value)


def to_comparable_key(model: Model, prop: Property) -> Convert:
    comparable = _to_comparable(model, prop)
    if not prop.digits:
        return comparable
    # SAP pads an item number such as `10` with zeros, and reads both spellings as one.
    return lambda value: value.lstrip("0") if isinstance(value, str) else comparable(value)


def _to_comparable(model: Model, prop: Property) -> Convert:
    sort_key = edm.sort_key(model, prop)

    def comparable(value: Any) -> Any:
        try:
            return value if value is None or value == "NaN" else sort_key(value)
        except edm.CONVERSION_ERRORS:
            return value

    return comparable


def same_value(model: Model, prop: Property, one: Any, other: Any) -> bool:
    """Whether two values are equal. Of a complex value, only the members that `one` has are compared."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(
            same_value(model, prop, a, b) for a, b in zip(one, other, strict=True)
        )
    if prop.type in model.types and isinstance(one, dict) and isinstance(other, dict):
        return not _differing(model, prop.type, one, other)
    comparable = _to_comparable(model, prop)
    return bool(comparable(one) == comparable(other))


def field_text(scope: Scope, name: str, value: Any) -> str:
    """A field's value as a text that is the same for equal values, however the service spells them."""
    return to_field_text(scope, name)(value)


def to_field_text(scope: Scope, name: str) -> Callable[[Any], str]:
    """The function that gives `field_text` for the values of one field."""
    model, prop = scope.model, scope.type.properties.get(name)
    if prop is None or prop.type in ("Edm.String", "Edm.Date"):
        return canonical_text
    is_nested = prop.collection or prop.type in model.types
    comparable = partial(_comparable_tree, model, prop) if is_nested else _to_comparable(model, prop)
    return lambda value: canonical_text(comparable(value))


def _comparable_tree(model: Model, prop: Property | None, value: Any) -> Any:
    if prop is None or value is None or prop.type == "Edm.String":
        return value
    if isinstance(value, list):
        return [_comparable_tree(model, prop, each) for each in value]
    if prop.type in model.types and isinstance(value, dict):
        fields = model.types[prop.type].properties
        return {name: _comparable_tree(model, fields.get(name), each) for name, each in value.items()}
    return _to_comparable(model, prop)(value)


def canonical_text(value: Any) -> str:
    """A text that is the same for equal comparable values. A null member counts as one that is left out."""
    if value is None or isinstance(value, str):
        return repr(value)
    if isinstance(value, (Decimal, int)) and not isinstance(value, bool):
        return str(_EXACT.normalize(value or 0))
    if isinstance(value, dict):
        members = (f"{name!r}:{canonical_text(each)}" for name, each in value.items() if each is not None)
        return f"{{{','.join(sorted(members))}}}"
    return f"[{','.join(map(canonical_text, value))}]" if isinstance(value, (list, tuple)) else repr(value)


def differing_fields(scope: Scope, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    """The fields of `expected` that have another value in `actual`."""
    return _differing(scope.model, scope.type.name, expected, actual)


def _differing(
    model: Model, type_name: str, expected: Mapping[str, Any], actual: Mapping[str, Any]
) -> list[str]:
    fields = model.types[type_name].properties
    return [
        name
        for name, value in expected.items()
        if name in fields and not same_value(model, fields[name], value, actual.get(name))
    ]
