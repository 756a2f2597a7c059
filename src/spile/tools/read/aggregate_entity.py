"""The planner of `aggregate_entity`."""

from functools import partial
from typing import Any, NamedTuple

from spile.core.plan import Answer, Plan
from spile.core.result_set import DATE_TYPES, INTEGER_TYPES, Column, ResultSet
from spile.odata.aggregate.compute import compute
from spile.odata.aggregate.presentation import Table, namesake_keys, page_end, table_notes
from spile.odata.aggregate.request import AggregateColumn, Aggregation, parse_aggregation
from spile.odata.read.asked_conditions import apply_conditions
from spile.odata.read.continuation import ContinuedPage, ListWindow
from spile.odata.read.effective_dates import related_period_notes
from spile.odata.read.empty_result import empty_result_hints
from spile.odata.read.location import locate
from spile.odata.services.registry import EntitySetTarget
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read.common import edm_type_of, find_target, open_source, page_size, read_check, read_touches
from spile.tools.read.finished_results import finished_result
from spile.tools.read.paging import Pager
from spile.tools.read.sql_advice import advising_sql

# Groups are short, and a year of months in a few currencies should come whole.
_DEFAULT_GROUPS = 100
_TYPE_BY_FUNCTION = {
    "year": "Edm.Int32",
    "quarter": "Edm.String",
    "month": "Edm.String",
    "day": "Edm.Date",
    "count": "Edm.Int64",
    "countdistinct": "Edm.Int64",
}


class _Groups(NamedTuple):
    """The computed groups, from which each page is cut."""

    rows: Table
    notes: list[str]
    needless: set[int]  # the added keys that tell no two groups apart
    partial: bool  # only the leading groups were fetched


async def plan(call: ToolCall, arguments: Arguments) -> Plan:
    target = await find_target(call, arguments)
    query = _TotalsQuery(call, target, arguments)
    return Plan(query.run, read_touches(target, query.fields_read))


class _TotalsQuery:
    """One call of `aggregate_entity`. Building it checks the arguments, and reads nothing."""

    def __init__(self, call: ToolCall, target: EntitySetTarget, arguments: Arguments) -> None:
        self._call, self._target = call, target
        parameters = arguments.get("parameters")
        location = locate(target.scope, parameters)
        self._source = source = open_source(call, target, location)
        with advising_sql(call.workspace, source.scope, arguments):
            filtered_by = apply_conditions(
                source, location, arguments.get("filter"), "", include_drafts=False, parameters=parameters
            )
            self._aggregation = parse_aggregation(
                source.scope,
                arguments.get("groupBy", ()),
                arguments.get("measures"),
                arguments.get("orderBy"),
                read_check(call, target),
            )
        self.fields_read = [*filtered_by, *(step for path in self._aggregation.paths for step in path)]
        source.notes += related_period_notes(source.scope, source.custom_options, self.fields_read)
        self._as_objects = arguments.get("format") == "objects"
        self._size_notes: list[str] = []
        self._skip = arguments.get("skip", 0)
        self._top = page_size(call, arguments, _DEFAULT_GROUPS, self._size_notes)
        self._pager = Pager(call, target, source, arguments)

    async def run(self) -> Answer:
        """Compute the groups, or take those that an earlier page has kept, and answer with one page."""
        call, columns = self._call, _columns(self._aggregation)
        # The policy and the model decide which columns are added, and either may have changed.
        question = self._pager.list_id, self._target.service.fingerprint(call.caller), *columns
        groups, kept_notes = await finished_result(
            call, question, self._skip, self._compute_groups, lambda found: not found.partial
        )
        page = await self._page_of(groups, is_kept=bool(kept_notes))
        shown = {index: each for index, each in enumerate(columns) if index not in groups.needless}
        result = ResultSet(
            list(shown.values()),
            [{each.name: group[index] for index, each in shown.items()} for group in page.window.items],
            self._size_notes + groups.notes + page.notes + kept_notes,
            skip=self._skip,
            count=page.window.count,
            more=page.window.more,
            foldable=not self._as_objects,
            entity_set=self._source.scope.entity_set.name,
        )
        return Answer({}, result=result, on_shown=partial(self._pager.remember, page))

    async def _compute_groups(self) -> _Groups:
        source, aggregation = self._source, self._aggregation
        totals = await compute(source, aggregation, self._skip + self._top, self._call.client.progress)
        rows = totals.table()
        keys = namesake_keys(aggregation, rows)
        notes = source.notes + aggregation.notes + table_notes(aggregation, rows, keys)
        if not totals.rows_matched:
            notes += empty_result_hints(source.model, source.filter)
        # A namesake may be among the groups that were not fetched.
        needless = set() if totals.partial else aggregation.added_keys.keys() - keys
        return _Groups(rows, notes, needless, totals.partial)

    async def _page_of(self, groups: _Groups, is_kept: bool) -> ContinuedPage[list[Any]]:
        """The page that was asked for. It may have more rows than `top`, as `page_end` says."""
        page = await self._pager.page(partial(self._window, groups), self._top, is_kept=is_kept)
        start = page.window.start
        end = page_end(self._aggregation, groups.rows, start, self._top)
        if (size := min(end - start, self._call.workspace.settings.max_top)) > self._top:
            page.window = await self._window(groups, start, size)
        return page

    async def _window(self, groups: _Groups, start: int, size: int) -> ListWindow[list[Any]]:
        aggregation, rows, count = self._aggregation, groups.rows[start : start + size], len(groups.rows)
        keys = (row[: len(aggregation.groups)] for row in rows)
        sort_values = ([row[index] for index, _ in aggregation.order] for row in rows)
        marks = self._pager.marks(keys, sort_values)
        return ListWindow(start, rows, marks, None if groups.partial else count, count > start + size)


def _columns(aggregation: Aggregation) -> list[Column]:
    units = {measure: aggregation.groups[own[0]].name for measure, own in aggregation.units.items()}
    unit_groups = {index for own in aggregation.units.values() for index in own}
    times = [bool(each.function) or _type_of(each) in DATE_TYPES for each in aggregation.groups]
    sorts = [index for index, _ in aggregation.order if index >= len(times) or times[index]]
    is_ranking = bool(sorts) and sorts[0] >= len(times)
    return [
        *(
            Column(
                each.name,
                _type_of(each),
                role="group",
                holds_unit=index in unit_groups,
                is_time_axis=times[index] and not is_ranking,
            )
            for index, each in enumerate(aggregation.groups)
        ),
        *(
            Column(each.name, _type_of(each), units.get(each.name, ""), "measure")
            for each in aggregation.measures
        ),
    ]


def _type_of(column: AggregateColumn) -> str:
    if column.function in _TYPE_BY_FUNCTION:
        return _TYPE_BY_FUNCTION[column.function]
    own = edm_type_of(column.field)
    return (
        {"sum": "Edm.Int64", "avg": "Edm.Decimal"}.get(column.function, own) if own in INTEGER_TYPES else own
    )
