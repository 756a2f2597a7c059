"""The read of only those rows of a set that a statement's ORDER BY and LIMIT can leave."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from spile.odata.filter import all_of, compare
from spile.odata.filter.tree import TRUE, Node, join, terms_of
from spile.odata.paths import path_text
from spile.odata.read.ordering import Row, Sort, value_at
from spile.odata.read.query import QueryPage
from spile.odata.read.source import RowSource
from spile.odata.selection import Selection
from spile.odata.units import units_of
from spile.sql.column_types import family_at
from spile.sql.pushdown.filters import FilterTranslator, filterable_path
from spile.sql.pushdown.limits import LeadingRows
from spile.sql.tables import SetTable, fold


@dataclass(frozen=True, slots=True)
class LeadingRowsReader:
    """A reader of the leading rows of a set that a statement uses once."""

    table: SetTable
    selection: Selection
    own_filter: Node
    translator: FilterTranslator
    source_for: Callable[[Node], RowSource]  # the set's rows under a filter
    first_page: Callable[[RowSource, Sequence[Sort], int], Awaitable[QueryPage]]

    async def read(self, leading: LeadingRows, source: RowSource) -> list[Row] | None:
        """The rows that the LIMIT can leave, and perhaps more.

        None if a page cannot show them. The source must then be scanned, and may have got a narrower filter.
        """
        count, sort, column = leading.size, leading.sort, leading.column
        if sort is None or column is None:
            return (await self.first_page(source, (), max(count, 1))).rows
        restricted = source.scope.entity_set.filter_restrictions
        can_filter = filterable_path(self.table, column.name) and path_text(sort.path) not in restricted
        # SQL puts nulls last in both directions, and a service puts them at either end.
        not_null = self.translator.null_test(column, negated=True).root if sort.field.nullable else TRUE
        narrowed = self._source_with(not_null) if can_filter and not_null != TRUE else source
        page = await self.first_page(narrowed, [sort], count + 1)  # one more row shows a tie at the limit
        source.notes += narrowed.notes
        values = [value_at(row, sort.path) for row in page.rows]
        if not page.more and narrowed is source:
            return page.rows
        if len(values) < count or None in values:
            return None
        ties_at_limit = 0 < count < len(values) and values[count - 1] == values[count]
        if not (ties_at_limit and leading.breaks_ties):
            return await self._with_another_unit(page.rows, sort)
        # The further terms of the ORDER BY need all rows that tie, but none beyond them.
        if can_filter and family_at(sort.path) != "datetime":
            bound = compare(sort.path, "ge" if sort.descending else "le", values[count])
            source.filter = all_of(source.filter, bound)
        return None

    async def _with_another_unit(self, rows: list[Row], sort: Sort) -> list[Row] | None:
        """The rows, and one in a further currency or unit if the set has one; None if it cannot be asked.

        That row lets the engine see, and say in a note, that the statement ranks across units.
        """
        for unit in filter(self.selection.contains, units_of(sort.path).paths):
            seen = {value_at(row, unit) for row in rows}
            if len(seen) != 1 or (same := compare(unit, "eq", *seen)).root in terms_of(
                "and", self.own_filter
            ):
                continue
            is_restricted = unit[0].scope.entity_set.filter_restrictions
            if is_restricted or not filterable_path(self.table, fold(path_text(unit))):
                return None
            others = await self.first_page(self._source_with(compare(unit, "ne", *seen).root), [sort], 1)
            if further := [row for row in others.rows if not same.matches(row)]:
                return rows + further
        return rows

    def _source_with(self, condition: Node) -> RowSource:
        return self.source_for(join("and", [self.own_filter, condition]))
