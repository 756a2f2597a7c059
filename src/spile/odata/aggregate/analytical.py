"""Aggregation on V2's analytical sets, which total their measures over the selected dimensions."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from spile.odata import edm
from spile.odata.aggregate.request import AggregateColumn, Aggregation
from spile.odata.paths import Path
from spile.odata.read.ordering import value_at
from spile.odata.read.source import RowSource
from spile.odata.responses.errors import BackendError
from spile.odata.selection import Selection
from spile.odata.units import units_of

_MAX_PARTS = 100
_MAX_DIMENSIONS_TRIED = 3
_TOLERANCE = Decimal("0.001")  # parts are rounded one by one, and data may move between two requests

ValuesByUnit = dict[object, list[Decimal]]


async def extra_dimensions(
    source: RowSource, aggregation: Aggregation, filtered: Sequence[Path]
) -> list[Path]:
    """The dimensions to select besides the groups: none if the service's totals can be added, else all."""
    plain = [*filtered, *(group.path for group in aggregation.groups)]
    by_dimensions = all(len(path) == 1 and getattr(path[0].member, "role", "") != "measure" for path in plain)
    sums = all(each.function == "sum" and each.field.role == "measure" for each in aggregation.measures)
    if not (by_dimensions and sums):
        source.notes.append("This set is analytical: a row is one combination of all its dimensions.")
        return _dimensions(source)
    are_sums = await asyncio.gather(*(_is_summed(source, each) for each in aggregation.measures))
    others = [
        each.field.name for each, summed in zip(aggregation.measures, are_sums, strict=True) if not summed
    ]
    if not others:
        return []
    source.notes.append(
        f"The service's own total of {', '.join(others)} is not a sum; query_entity with select gives it. "
        "This adds up its finest rows."
    )
    return _dimensions(source)


def _dimensions(source: RowSource) -> list[Path]:
    fields = source.scope.type.properties
    return [(source.scope.step(name),) for name, each in fields.items() if each.role == "dimension"]


async def _is_summed(source: RowSource, measure: AggregateColumn) -> bool:
    """Whether the service sums this measure. Metadata does not say, but only a sum equals its parts."""
    sums, name = source.capabilities.sums, measure.field.name
    if name not in sums:
        is_sum = None
        with suppress(BackendError, *edm.CONVERSION_ERRORS):
            is_sum = await _equals_its_parts(source, measure)
        if is_sum is None and source.filter:  # other rows may show it
            return True
        sums[name] = is_sum is not False
    return sums[name]


async def _equals_its_parts(source: RowSource, measure: AggregateColumn) -> bool | None:
    """Whether a total equals the sum of its parts by some dimension; None if the data cannot show it."""
    units = units_of(measure.path).paths
    if not (wholes := await _values_by_unit(source, measure, units, None)):
        return None
    # A short code has few values.
    others = [each for each in _dimensions(source) if each not in units]
    others.sort(key=lambda each: AggregateColumn("", "", each).field.max_length or _MAX_PARTS)
    for dimension in others[:_MAX_DIMENSIONS_TRIED]:
        split = await _values_by_unit(source, measure, units, dimension)
        if divided := {key: parts for key, parts in split.items() if len(parts) > 1}:
            return all(_add_up_to(parts, sum(wholes[key], Decimal())) for key, parts in divided.items())
    return None


def _add_up_to(parts: list[Decimal], whole: Decimal) -> bool:
    return (whole - sum(parts)).copy_abs() <= _TOLERANCE * sum(each.copy_abs() for each in parts)


async def _values_by_unit(
    source: RowSource, measure: AggregateColumn, units: Sequence[Path], dimension: Path | None
) -> ValuesByUnit:
    """The measure's non-zero values for each unit, split by `dimension`; empty if there are too many."""
    selection = Selection(source.scope).with_paths(filter(None, (measure.path, *units, dimension)))
    page = await source.window(selection.query_options() | source.conditions(), 0, _MAX_PARTS)
    values: ValuesByUnit = defaultdict(list)
    for row in map(selection.decode, page.rows if len(page.rows) < _MAX_PARTS else ()):
        if value := Decimal(str(value_at(row, measure.path) or 0)):
            values[tuple(value_at(row, unit) for unit in units)].append(value)
    return values
