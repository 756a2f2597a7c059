"""The check that a service sorts as it is asked to. A page can be in order by chance."""

import asyncio
from collections.abc import Sequence

from spile.odata.read.ordering import Row, Sort, out_of_order, value_at
from spile.odata.read.source import SAMPLE_ROWS, Probe, RowSource, list_options, order_option
from spile.odata.selection import Selection


def _opposite(sorts: Sequence[Sort]) -> list[Sort]:
    return [sort._replace(descending=not sort.descending) for sort in sorts]


def _order_probe(
    source: RowSource, selection: Selection, order: Sequence[Sort], ties_descend: bool = False
) -> Probe:
    options = list_options(source, selection, order, ties_descend)
    return Probe(("sorts", order_option(order)), options, sample=SAMPLE_ROWS)


def likely_order_probes(source: RowSource, selection: Selection, sorts: Sequence[Sort]) -> list[Probe]:
    """The probes that `order_is_applied` will send for a first page, on an order's first use."""
    if order_is_known(source, sorts) or not source.capabilities.is_first_use(("sorts", order_option(sorts))):
        return []
    return [_order_probe(source, selection, _opposite(sorts))]


def order_is_known(source: RowSource, sorts: Sequence[Sort]) -> bool:
    """Whether the service is known to sort by these fields, so that `order_is_applied` sends nothing."""
    return not sorts or not source.may_ignore_options or order_option(sorts) in source.capabilities.sorts_by


async def order_is_applied(
    source: RowSource, selection: Selection, sorts: Sequence[Sort], leading: Sequence[Row] | None
) -> bool | None:
    """Whether the service sorts by these fields; None if unknown. `leading` are its first rows, if in hand.

    If it does, the opposite order starts with another row, although ties are broken in the same way.
    """
    known, option = source.capabilities, order_option(sorts)
    sorted_list = option, hash(source.filter_text())
    if order_is_known(source, sorts) or known.all_rows_tie.get(sorted_list):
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
        known.sorts_by.add(option)
        return True
    if len(values_of([*first, *last])) > 1:
        return False
    # Either every row has these values, or only the first ones do and the order is ignored.
    if first[0] == last[0] and not (last := await first_rows(opposite, ties_descend=True)):
        return None
    known.all_rows_tie[sorted_list] = first[0] != last[0] and len(values_of([*first, *last])) == 1
    return known.all_rows_tie[sorted_list]
