"""The engine's type for each field of a set."""

from collections.abc import Mapping
from functools import lru_cache

from sqlglot import exp

from spile.files.limits import MAX_DECIMAL_DIGITS
from spile.odata import edm
from spile.odata.model import Property
from spile.odata.paths import Path, PathStep, path_text
from spile.odata.selection import MAX_EXPAND_DEPTH, plain_fields

_USUAL_DECIMAL_DIGITS = 28  # where the service states no size; the rows read then widen it
_TYPES: dict[edm.TypeFamily, str] = {
    "string": "VARCHAR",
    "enum": "VARCHAR",
    "binary": "VARCHAR",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "guid": "UUID",
    "date": "DATE",
    "time": "TIME",
    "duration": "INTERVAL",
}


@lru_cache(1000)
def quote(name: str) -> str:
    """A name as the engine's SQL spells it."""
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def field_at(path: Path) -> Property:
    member = path[-1].member
    assert isinstance(member, Property)
    return member


def family_at(path: Path) -> edm.TypeFamily:
    return edm.family(path[-1].scope.model, field_at(path))


def inner_paths(path: Path) -> list[Path]:
    """The paths of a complex field's own fields; none for any other field."""
    if not path[-1].structured or len(path) > MAX_EXPAND_DEPTH:
        return []
    scope = path[-1].inner()
    return [(*path, PathStep(scope, field)) for field in plain_fields(scope)]


def leaf_paths(path: Path) -> list[Path]:
    """The paths of all plain fields within a complex one, at any depth; a plain field's own."""
    return [leaf for inner in inner_paths(path) for leaf in leaf_paths(inner)] or [path]


def declared_digits(field: Property) -> tuple[int, int]:
    """The digits that a decimal is declared to have before and after the point."""
    if not field.precision or field.precision > MAX_DECIMAL_DIGITS:
        scale = min(field.scale or 0, 18)
        return _USUAL_DECIMAL_DIGITS - scale, scale
    return max(field.precision - (field.scale or 0), 0), field.scale or 0


def sql_type(path: Path, observed: Mapping[str, str] = {}) -> str:
    """The type of the field at `path`. `observed` has the types, by path, that the rows read call for."""
    field, family = field_at(path), family_at(path)
    if inner := inner_paths(path):
        members = (f"{quote(each[-1].member.name)} {sql_type(each, observed)}" for each in inner)
        name = f"STRUCT({', '.join(members)})"
    elif path_text(path) in observed:
        name = observed[path_text(path)]
    elif family == "decimal":
        whole, scale = declared_digits(field)
        name = f"DECIMAL({min(whole + scale, MAX_DECIMAL_DIGITS)},{scale})"
    elif family == "integer":
        name = "BIGINT" if field.type == "Edm.Int64" else "INTEGER"
    elif family == "datetime":
        name = "TIMESTAMP" if field.type == "Edm.DateTime" else "TIMESTAMPTZ"
    else:
        name = _TYPES.get(family, "JSON")
    return f"{name}[]" if field.collection else name
