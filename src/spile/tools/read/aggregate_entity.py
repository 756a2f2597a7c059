"""The planner of `aggregate_entity`."""

from functools import partial
from typing import Any, NamedTuple

from spile.core.plan import Answer, Plan
from spile.core.result_set import DATE_TYPES, INTEGER_TYPES, Column, ResultSet
from spile.odata.aggregate.compute import compute
from spile.odata.aggregate.presentation import Table, namesake_keys, page_end, table_notes
from spile.odata.aggregate.request import AggregateColumn, Aggregation, parse_aggregation
from spile.odata.read.asked_conditions import apply_conditions
from spile.odata.read.continuation import ListWindow
from spile.odata.read.effective_dates import related_period_notes
from spile.odata.read.empty_result import empty_result_hints
from spile.odata.read.location import locate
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
    location = locate(target.scope, arguments.get("parameters"))
    source = open_source(call, target, location)
    with advising_sql(call.workspace, source.scope, arguments):
        conditions = apply_conditions(
            source,
            location,
            arguments.get("filter"),
            "",
            include_drafts=False,
            parameters=arguments.get("parameters"),
        )
        aggregation = parse_aggregation(
            source.scope,
            arguments.get("groupBy", ()),
            arguments.get("measures"),
            arguments.get("orderBy"),
            read_check(call, target),
        )
    steps = [*conditions, *(step for path in aggregation.paths for step in path)]
    source.notes += related_period_notes(source.scope, source.custom_options, steps)
    size_notes: list[str] = []
    skip, top = arguments.get("skip", 0), page_size(call, arguments, _DEFAULT_GROUPS, size_notes)
    pager = Pager(call, target, source, arguments)

    async def read_groups() -> _Groups:
        totals = await compute(source, aggregation, skip + top, call.client.progress)
        groups = totals.table()
        keys = namesake_keys(aggregation, groups)
        notes = source.notes + aggregation.notes + table_notes(aggregation, groups, keys)
        if not totals.rows_matched:
            notes += empty_result_hints(source.model, source.filter)
        # A namesake may be among the groups that were not fetched.
        needless = set() if totals.partial else aggregation.added_keys.keys() - keys
        return _Groups(groups, notes, needless, totals.partial)

    async def run() -> Answer:
        # The policy and the model decide which columns are added, and either may have changed.
        question = pager.list_id, target.service.fingerprint(call.caller), *_columns(aggregation)
        (groups, notes, needless, is_partial), kept_notes = await finished_result(
            call, question, skip, read_groups, lambda found: not found.partial
        )
        columns = {index: each for index, each in enumerate(_columns(aggregation)) if index not in needless}

        async def read(start: int, size: int) -> ListWindow[list[Any]]:
            rows, width = groups[start : start + size], len(aggregation.groups)
            places = ([row[index] for index, _ in aggregation.order] for row in rows)
            marks = pager.marks((row[:width] for row in rows), places)
            return ListWindow(
                start, rows, marks, None if is_partial else len(groups), len(groups) > start + size
            )

        page = await pager.page(read, top, is_kept=bool(kept_notes))
        start = page.window.start
        size = min(page_end(aggregation, groups, start, top) - start, call.workspace.settings.max_top)
        if size > top:
            page.window = await read(start, size)
        result = ResultSet(
            list(columns.values()),
            [{each.name: group[index] for index, each in columns.items()} for group in page.window.items],
            size_notes + notes + page.notes + kept_notes,
            skip=skip,
            count=page.window.count,
            more=page.window.more,
            foldable=arguments.get("format") != "objects",
            entity_set=source.scope.entity_set.name,
        )
        return Answer({}, result=result, on_shown=partial(pager.remember, page))

    return Plan(run, read_touches(target, steps))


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
