"""The planner of `query_entity`."""

from functools import partial

from spile.core.plan import Answer, Plan
from spile.core.result_set import ResultSet
from spile.odata.read.amounts import with_units
from spile.odata.read.conditions import apply_conditions, with_search_fallback
from spile.odata.read.continuation import ContinuedPage
from spile.odata.read.effective_dates import related_period_notes
from spile.odata.read.empty_result import empty_result_hints
from spile.odata.read.list_selection import ListFields, list_selection
from spile.odata.read.location import locate
from spile.odata.read.ordering import parse_order
from spile.odata.read.query import PageQuery
from spile.odata.read.source import RowPair
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read import get_entity
from spile.tools.read.common import (
    columns_of,
    find_target,
    open_source,
    page_size,
    project_rows,
    read_check,
    read_touches,
    recording_versions,
    truncated_expand_notes,
)
from spile.tools.read.paging import Pager
from spile.tools.read.rows_to_read import rows_to_fill, rows_to_read


async def plan(call: ToolCall, arguments: Arguments) -> Plan:
    settings = call.workspace.settings
    call.workspace.expect_read_versions()
    target = await find_target(call, arguments)
    if target.entity_set.singleton and arguments.keys().isdisjoint(("navigation", "filter", "search")):
        return await get_entity.plan(call, arguments, as_page=True)
    location = locate(
        target.scope, arguments.get("parameters"), arguments.get("key"), arguments.get("navigation")
    )
    source = open_source(call, target, location)
    with_drafts = arguments.get("includeDrafts", False)
    may_read = read_check(call, target)
    search = arguments.get("search", "")
    apply = partial(
        apply_conditions,
        source,
        location,
        arguments.get("filter"),
        search,
        with_drafts,
        may_read,
        arguments.get("parameters"),
    )
    conditions = apply()
    sorts = parse_order(source.scope, arguments.get("orderBy"))
    as_objects, limit = arguments.get("format") == "objects", settings.max_response_bytes
    fields = ListFields(arguments.get("select", ()), arguments.get("expand", ()), as_objects, with_drafts)
    amounts = with_units(list_selection(source, fields, sorts), may_read)
    steps = [*amounts.selection.steps(), *conditions]
    source.notes += related_period_notes(source.scope, source.custom_options, steps)
    skip, top = arguments.get("skip", 0), page_size(call, arguments, settings.default_top, source.notes)

    pager = Pager(call, target, source, arguments)

    async def read(size: int) -> ContinuedPage[RowPair]:
        return await amounts.read(
            lambda selection: pager.page_of_rows(PageQuery(source, selection, sorts, skip, size))
        )

    def result_of(page: ContinuedPage[RowPair]) -> ResultSet:
        found, raws = page.window, [raw for raw, _ in page.window.items]
        selection, notes = amounts.selection, [*dict.fromkeys(source.notes), *amounts.notes, *page.notes]
        if found.count is None:
            notes.append("The service gives no count.")
        elif not found.count:
            notes += empty_result_hints(source.model, source.filter)
        notes += truncated_expand_notes(selection, raws)
        rows = project_rows(selection, [row for _, row in found.items])
        return ResultSet(
            selection.fact("columns", lambda: columns_of(selection, source.scope.type.keys)),
            rows,
            notes,
            skip=skip,
            count=found.count,
            more=found.more,
            foldable=not as_objects,
            entity_set=source.scope.entity_set.name,
        )

    async def run() -> Answer:
        size = (
            top if call.client.takes_result_sets else rows_to_read(top, amounts.selection, as_objects, limit)
        )
        while True:
            page = await (with_search_fallback(source, partial(read, size), apply) if search else read(size))
            result = result_of(page)
            if size == top or not result.more or (filling := rows_to_fill(result, limit)) <= size:
                break
            size = min(filling, top)

        async def on_shown(shown: int) -> None:
            is_part = skip or result.more or search or arguments.get("filter") or shown < len(result.rows)
            whole_list = location.steps[-1].field if location.parents and not is_part else ""
            async with recording_versions(call, target.service) as versions:
                if versions:
                    raws = [raw for raw, _ in page.window.items[:shown]]
                    versions.remember_read(amounts.selection, raws, None, location.parents, whole_list)
            await pager.remember(page, shown)

        return Answer({}, result=result, on_shown=on_shown)

    sorted_by = (step for sort in sorts for step in sort.path)
    return Plan(run, read_touches(target, [*location.steps, *steps, *sorted_by]))
