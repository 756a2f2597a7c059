"""What an entity set was seen to do with query options: its cache, and the check of a sort order.

Metadata does not say whether a service ignores an option, and a page that fits proves little about the rows
that are not in it. What is cached only saves probes: every page is still held against its request.
"""

import asyncio
from collections.abc import Sequence

from cachetools import TTLCache

from spile.odata.model import Property
from spile.odata.paths import Path
from spile.odata.read.ordering import Row, Sort, out_of_order, value_at
from spile.odata.read.source import (
    SAMPLE_ROWS,
    Capabilities,
    ListSizes,
    Probe,
    RowSource,
    list_options,
    order_option,
)
from spile.odata.selection import Selection

_MAX_SETS = 5000
_TTL_SECONDS = 24 * 3600  # a service can be fixed with no change to its metadata


class CapabilityCache:
    """A cache of the capabilities and sizes observed for each entity set."""

    def __init__(self) -> None:
        self._sets: TTLCache[tuple[str, str, str], tuple[Capabilities, ListSizes]] = TTLCache(
            _MAX_SETS, _TTL_SECONDS
        )

    def of(self, service: str, entity_set: str, viewer: str = "") -> tuple[Capabilities, ListSizes]:
        """The set's capabilities per viewer, as one user's rows and rights prove nothing for another."""
        return self._sets.setdefault((service, entity_set, viewer), ({}, ListSizes()))


def verifiable_paths(source: RowSource, paths: Sequence[Path]) -> list[Path]:
    """The paths whose values are worth fetching with each row, to check it against the request."""
    return [
        path
        for path in paths
        if not any(
            step.member.collection or step.field in step.scope.entity_set.non_expandable for step in path
        )
        if isinstance(path[-1].member, Property) and (len(path) == 1 or source.may_ignore_options)
    ]


def _opposite(sorts: Sequence[Sort]) -> list[Sort]:
    return [sort._replace(descending=not sort.descending) for sort in sorts]


def _order_probe(
    source: RowSource, selection: Selection, order: Sequence[Sort], ties_descend: bool = False
) -> Probe:
    options = list_options(source, selection, order, ties_descend)
    return Probe(("sorts", order_option(order)), options, sample=SAMPLE_ROWS)


def likely_order_probes(source: RowSource, selection: Selection, sorts: Sequence[Sort]) -> list[Probe]:
    """The probes that `order_is_applied` will send for a first page, on an order's first use."""
    if not sorts or not source.is_first_use(("sorts", order_option(sorts))):
        return []
    return [_order_probe(source, selection, _opposite(sorts))]


def order_is_known(source: RowSource, sorts: Sequence[Sort]) -> bool:
    """Whether the service is known to sort by these fields, so that `order_is_applied` sends nothing."""
    return (
        not sorts
        or not source.may_ignore_options
        or source.capabilities.get(("sorts", order_option(sorts)), False)
    )


async def order_is_applied(
    source: RowSource, selection: Selection, sorts: Sequence[Sort], leading: Sequence[Row] | None
) -> bool | None:
    """Whether the service sorts by these fields; None if unknown. `leading` are its first rows, if in hand.

    If it does, the opposite order starts with another row, although ties are broken in the same way.
    """
    capability = "sorts", order_option(sorts)
    all_tie = *capability, hash(source.filter_text())
    if order_is_known(source, sorts) or source.capabilities.get(all_tie):
        return True
    opposite = _opposite(sorts)

    async def first_rows(order: Sequence[Sort], ties_descend: bool = False) -> Sequence[Row] | None:
        if order is sorts and leading:
            return leading
        page = await source.probe(*_order_probe(source, selection, order, ties_descend))
        return page and list(map(selection.decode, page.rows))

    def values_of(rows: Sequence[Row]) -> set[str]:
        return {repr([value_at(row, sort.path) for sort in sorts]) for row in rows}

    first, last = await asyncio.gather(first_rows(sorts), first_rows(opposite))
    if not first or not last:
        return None
    # Each direction's rows lie before the other's first, which a number that is sorted as text does not.
    if out_of_order([*first, last[0]], sorts) or out_of_order([*last, first[0]], opposite):
        return False
    if len(values_of([first[0], last[0]])) > 1:
        source.capabilities[capability] = True
        return True
    if len(values_of([*first, *last])) > 1:
        return False
    # Either every row has these values, or only the first ones do and the order is ignored.
    if first[0] == last[0] and not (last := await first_rows(opposite, ties_descend=True)):
        return None
    source.capabilities[all_tie] = first[0] != last[0] and len(values_of([*first, *last])) == 1
    return source.capabilities[all_tie]
