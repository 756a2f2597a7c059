"""The engine's results as typed columns and canonical values."""

import base64
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from spile.core.result_set import UNTYPED, Column
from spile.odata.edm.numbers import read_float, read_integer
from spile.odata.edm.temporal import accept_time, accept_timestamp, accept_zoneless
from spile.util import jsonio

Convert = Callable[[Any], Any]


class _Conversion(NamedTuple):
    """How the values of one type leave the engine."""

    column: Column
    cast: str  # the type to fetch them as, which Python holds without loss
    convert: Convert


def _or_as_it_is(convert: Convert) -> Convert:
    """For text that may be beyond OData's range, such as `infinity` or a year of five digits."""

    def tolerant(text: str) -> Any:
        try:
            return convert(text)
        except (ValueError, OverflowError):
            return text

    return tolerant


def _timestamp(accept: Convert, zone: str) -> Convert:
    """The conversion of DuckDB's text. Whole seconds in UTC, the usual case, need no parsing."""
    parse = _or_as_it_is(accept)

    def convert(text: str) -> Any:
        if text[10:11] == " " and text[19:] in ("", "+00") and text[13:14] == ":":
            return f"{text[:10]}T{text[11:19]}{zone}"
        return parse(text)

    return convert


def _decimal(text: str) -> str:
    """DuckDB leaves out the zero before the point if the type has no digit there."""
    return f"{Decimal(text):f}" if text.startswith((".", "-.")) else text


def _duration(text: str) -> str:
    """`1 year 2 days 03:00:00` in ISO 8601."""
    words = text.split()
    clock = words.pop() if ":" in words[-1] else "0:0:0"
    days = [(Decimal(amount), unit[0].upper()) for amount, unit in zip(words[::2], words[1::2], strict=True)]
    sign = -1 if clock.startswith("-") else 1
    time = [(sign * Decimal(n), unit) for n, unit in zip(clock.lstrip("-").split(":"), "HMS", strict=True)]
    negative = all(n <= 0 for n, _ in (*days, *time))
    before, after = (
        "".join(f"{-n if negative else n}{unit}" for n, unit in each if n) for each in (days, time)
    )
    if not before and not after:
        return "PT0S"
    return ("-P" if negative else "P") + before + (f"T{after}" if after else "")


_SMALL_INTEGERS = ("tinyint", "smallint", "integer", "utinyint", "usmallint")
_LARGE_INTEGERS = ("bigint", "hugeint", "uinteger", "ubigint", "uhugeint", "bignum")
_TIMESTAMPS = ("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns")
# By DuckDB's id of a type: the Edm type, the cast and the conversion. Any other type is read as text.
_PLAIN: dict[str, tuple[str, str, Convert]] = {
    **dict.fromkeys(_SMALL_INTEGERS, ("Edm.Int32", "INTEGER", int)),
    **dict.fromkeys(_LARGE_INTEGERS, ("Edm.Int64", "VARCHAR", read_integer)),
    **dict.fromkeys(("float", "double"), ("Edm.Double", "VARCHAR", read_float)),
    **dict.fromkeys(_TIMESTAMPS, ("Edm.DateTime", "VARCHAR", _timestamp(accept_zoneless, ""))),
    "timestamp with time zone": ("Edm.DateTimeOffset", "VARCHAR", _timestamp(accept_timestamp, "Z")),
    "boolean": ("Edm.Boolean", "BOOLEAN", bool),
    "decimal": ("Edm.Decimal", "VARCHAR", _decimal),
    "date": ("Edm.Date", "VARCHAR", str),
    "time": ("Edm.TimeOfDay", "VARCHAR", accept_time),
    "interval": ("Edm.Duration", "VARCHAR", _duration),
    "uuid": ("Edm.Guid", "VARCHAR", str),
    "blob": ("Edm.Binary", "BLOB", lambda value: base64.b64encode(value).decode()),
}


def _unchanged(value: Any) -> Any:
    return value


def _nullable(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def _conversion(name: str, kind: DuckDBPyType) -> _Conversion:
    children: list[Any] = kind.children if kind.id in ("list", "array", "struct") else []
    if kind.id in ("list", "array"):
        item = _conversion(name, children[0][1])
        column = Column(name, UNTYPED) if item.column.is_list else item.column
        column = msgspec.structs.replace(column, is_list=True)
        return _Conversion(column, f"{item.cast}[]", _nullable(lambda items: list(map(item.convert, items))))
    if children and all(key for key, _ in children):
        members = {key: _conversion(key, each) for key, each in children}
        casts = ", ".join(
            '"{}" {}'.format(key.replace('"', '""'), each.cast) for key, each in members.items()
        )
        return _Conversion(
            Column(name, UNTYPED, columns=[each.column for each in members.values()]),
            f"STRUCT({casts})",
            _nullable(lambda row: {key: each.convert(row[key]) for key, each in members.items()}),
        )
    if kind.id == "map" or str(kind) == "JSON":
        return _Conversion(Column(name, UNTYPED), "JSON", _nullable(_or_as_it_is(jsonio.decode)))
    edm_type, cast, convert = _PLAIN.get(kind.id, ("Edm.String", "VARCHAR", str))
    return _Conversion(Column(name, edm_type), cast, _unchanged if convert is str else _nullable(convert))


def read_relation(relation: DuckDBPyRelation, columns_only: bool) -> tuple[list[Column], list[Sequence[Any]]]:
    """The columns of a query, and the values of each."""
    conversions = [_conversion(*each) for each in zip(relation.columns, relation.types, strict=True)]
    casts = ", ".join(f"CAST(#{number} AS {each.cast})" for number, each in enumerate(conversions, 1))
    fetched = [] if columns_only else relation.project(casts).fetchall()
    columns: list[Sequence[Any]] = [
        values if each.convert is _unchanged else list(map(each.convert, values))
        for each, values in zip(conversions, zip(*fetched, strict=True), strict=False)
    ]
    return [each.column for each in conversions], columns
