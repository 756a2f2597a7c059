"""The loading of rows into the engine. They go as JSON, one array a column, which keeps decimals exact."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from spile.errors import SpileError
from spile.files.limits import MAX_DECIMAL_DIGITS
from spile.odata import edm
from spile.odata.aggregate.request import AggregateColumn
from spile.odata.aggregate.totals import values_of
from spile.odata.edm.temporal import duration_seconds
from spile.odata.paths import Path, path_text
from spile.odata.read.ordering import Row
from spile.odata.responses.payload import RawRow
from spile.sql.column_types import (
    declared_digits,
    family_at,
    field_at,
    inner_paths,
    quote,
    sql_type,
)
from spile.sql.engine.pool import Engine, EngineError
from spile.sql.pushdown.comparisons import GUID_LENGTH
from spile.sql.tables import SqlColumn
from spile.util import jsonio

_ROWS_PER_INSERT = 10_000


def create_table(name: str, columns: Iterable[SqlColumn]) -> str:
    """The statement that makes an empty table. One needs a column, even if only its rows are counted."""
    declared = ", ".join(f"{quote(each.name)} {each.type}" for each in columns)
    return f"CREATE TEMP TABLE {quote(name)} ({declared or quote('#') + ' BOOLEAN'})"


class TableBuffer:
    """The rows of a table on their way to the engine; also the sink of a scan.

    It widens a column's type where the rows go beyond what their service declares, so no value is rounded.
    """

    def __init__(self, label: str, columns: Iterable[SqlColumn]) -> None:
        self._label = label
        self._columns = list(columns)
        self._chunks: list[tuple[int, list[bytes]]] = []  # a number of rows, and each column's values
        self._digits: dict[str, tuple[Path, int, int]] = {}  # of each decimal, before and after the point
        self._types: dict[str, str] = {}
        self.count = 0

    def take(self, raws: list[RawRow], rows: list[Row]) -> None:
        self.add(len(rows), [values_of(AggregateColumn("", "", each.path), rows) for each in self._columns])

    def add(self, count: int, columns: Sequence[Sequence[Any]]) -> None:
        """Add `count` rows, as each column's values."""
        if not count:
            return
        try:
            fitted = [
                self._fit(each.path, values) for each, values in zip(self._columns, columns, strict=True)
            ]
        except edm.CONVERSION_ERRORS:
            raise self._wrong_type("") from None
        self._chunks.append((count, [jsonio.encode(values)[1:-1] for values in fitted]))
        self.count += count

    def extend(self, other: "TableBuffer") -> None:
        """Add the rows of another buffer of the same table."""
        self._chunks += other._chunks
        self.count += other.count
        self._types = other._types | self._types
        for path, whole, scale in other._digits.values():
            self._widen(path, whole, scale)

    def _fit(self, path: Path, values: Sequence[Any]) -> Sequence[Any]:
        if not path:
            return values
        if field_at(path).collection:
            return [items and self._fit_items(path, items) for items in values]
        return self._fit_items(path, values)

    def _fit_items(self, path: Path, values: Sequence[Any]) -> Sequence[Any]:
        family = family_at(path)
        if inner := inner_paths(path):
            names = [each[-1].member.name for each in inner]
            members = [
                self._fit(each, [(row or {}).get(name) for row in values])
                for each, name in zip(inner, names, strict=True)
            ]
            return [
                None if row is None else dict(zip(names, own, strict=True))
                for row, *own in zip(values, *members, strict=True)
            ]
        if family == "decimal":
            self._measure(path, values)
        elif family == "duration":
            return [value and f"{int(duration_seconds(value) * 1_000_000)} microseconds" for value in values]
        elif family == "guid" and any(value and len(value) != GUID_LENGTH for value in values):
            self._types[path_text(path)] = "VARCHAR"  # SQLite takes any text for a UUID
        return values

    def _measure(self, path: Path, values: Sequence[Any]) -> None:
        parts = [value.partition(".") for value in set(values) if value]
        wholes = [len(whole.lstrip("-0")) for whole, _, _ in parts]
        scales = [len(fraction.rstrip("0")) for fraction in {fraction for _, _, fraction in parts}]
        self._widen(path, max(wholes, default=0), max(scales, default=0))

    def _widen(self, path: Path, whole: int, scale: int) -> None:
        name = path_text(path)
        _, *before = self._digits.get(name, (path, 0, 0))
        whole, scale = max(whole, before[0]), max(scale, before[1])
        if whole + scale > MAX_DECIMAL_DIGITS:
            message = (
                f"{self._label}.{name} needs {whole + scale} digits, and SQL holds {MAX_DECIMAL_DIGITS}."
            )
            raise SpileError("unsupported", message, target=name)
        self._digits[name] = path, whole, scale
        declared = declared_digits(field_at(path))
        scale = min(max(scale, declared[1]), MAX_DECIMAL_DIGITS - whole)
        width = min(max(whole, declared[0], 1) + scale, MAX_DECIMAL_DIGITS)
        self._types[name] = f"DECIMAL({width},{scale})"

    def _wrong_type(self, detail: str) -> SpileError:
        message = f"{self._label} has a value that is not of its field's type. {detail}"
        return SpileError("backend_error", message.strip())

    async def load(self, engine: Engine, name: str) -> list[SqlColumn]:
        """Make the table and fill it. Returns its columns, with the types that they got."""
        columns = [
            each._replace(type=sql_type(each.path, self._types))
            if each.path and family_at(each.path) != "integer"
            else each
            for each in self._columns
        ]
        await engine.execute(create_table(name, columns))
        values = ", ".join(["unnest(from_json_strict(?, ?))"] * len(columns))
        try:
            if not columns:
                await engine.execute(f"INSERT INTO {quote(name)} SELECT NULL FROM range({self.count})")
            while columns and self._chunks:
                arrays = zip(*self._next_batch(), strict=True)
                pairs = (
                    (f"[{b','.join(parts).decode()}]", jsonio.to_text(f"{column.type}[]"))
                    for column, parts in zip(columns, arrays, strict=True)
                )
                await engine.execute(f"INSERT INTO {quote(name)} SELECT {values}", chain.from_iterable(pairs))
        except EngineError as error:
            raise self._wrong_type(error.message) from None
        return columns

    def _next_batch(self) -> list[list[bytes]]:
        batch, rows = [], 0
        while self._chunks and rows < _ROWS_PER_INSERT:
            count, arrays = self._chunks.pop(0)
            batch.append(arrays)
            rows += count
        return batch
