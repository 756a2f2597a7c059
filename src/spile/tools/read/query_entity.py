"""The planner of `query_entity`."""

from functools import partial

from spile.core.plan import Answer, Plan
from spile.core.result_set import ResultSet
from spile.odata.paths import PathStep
from spile.odata.read.amounts import with_units
from spile.odata.read.asked_conditions import apply_conditions, with_search_fallback
from spile.odata.read.continuation import ContinuedPage
from spile.odata.read.effective_dates import related_period_notes
from spile.odata.read.empty_result import empty_result_hints
from spile.odata.read.list_selection import ListFields, list_selection
from spile.odata.read.location import locate
from spile.odata.read.ordering import parse_order
from spile.odata.read.query import PageQuery
from spile.odata.read.source import RowPair
from spile.odata.services.registry import EntitySetTarget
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
    call.workspace.expect_read_versions()
    target = await find_target(call, arguments)
    if target.entity_set.singleton and arguments.keys().isdisjoint(("navigation", "filter", "search")):
        return await get_entity.plan(call, arguments, as_page=True)
    query = _EntityQuery(call, target, arguments)
    return Plan(query.run, read_touches(target, query.fields_read))


class _EntityQuery:
    """One call of `query_entity`. Building it checks the arguments against the model, and reads nothing."""

    def __init__(self, call: ToolCall, target: EntitySetTarget, arguments: Arguments) -> None:
        self._call, self._target, self._arguments = call, target, arguments
        self._location = locate(
            target.scope, arguments.get("parameters"), arguments.get("key"), arguments.get("navigation")
        )
        self._source = source = open_source(call, target, self._location)
        self._may_read = read_check(call, target)
        self._search = arguments.get("search", "")
        self._with_drafts = arguments.get("includeDrafts", False)
        self._as_objects = arguments.get("format") == "objects"
        filtered_by = self._apply_conditions()
        self._sorts = parse_order(source.scope, arguments.get("orderBy"))
        fields = ListFields(
            arguments.get("select", ()), arguments.get("expand", ()), self._as_objects, self._with_drafts
        )
        self._amounts = with_units(list_selection(source, fields, self._sorts), self._may_read)
        steps = [*self._amounts.selection.steps(), *filtered_by]
        source.notes += related_period_notes(source.scope, source.custom_options, steps)
        self._skip = arguments.get("skip", 0)
        self._top = page_size(call, arguments, call.workspace.settings.default_top, source.notes)
        self._pager = Pager(call, target, source, arguments)
        sorted_by = (step for sort in self._sorts for step in sort.path)
        self.fields_read = [*self._location.steps, *steps, *sorted_by]

    async def run(self) -> Answer:
        """Read as many rows as are likely to fill an answer, and read again if they fall short of that."""
        size, limit = self._top, self._call.workspace.settings.max_response_bytes
        if not self._call.client.takes_result_sets:
            size = rows_to_read(self._top, self._amounts.selection, self._as_objects, limit)
        while True:
            read = partial(self._read_page, size)
            page = await (
                with_search_fallback(self._source, read, self._apply_conditions) if self._search else read()
            )
            result = self._result_of(page)
            if size == self._top or not result.more or (filling := rows_to_fill(result, limit)) <= size:
                return Answer({}, result=result, on_shown=partial(self._remember_shown, page))
            size = min(filling, self._top)

    def _apply_conditions(self) -> list[PathStep]:
        return apply_conditions(
            self._source,
            self._location,
            self._arguments.get("filter"),
            self._search,
            self._with_drafts,
            self._may_read,
            self._arguments.get("parameters"),
        )

    async def _read_page(self, size: int) -> ContinuedPage[RowPair]:
        source, sorts, skip = self._source, self._sorts, self._skip
        return await self._amounts.read(
            lambda selection: self._pager.page_of_rows(PageQuery(source, selection, sorts, skip, size))
        )

    def _result_of(self, page: ContinuedPage[RowPair]) -> ResultSet:
        source, selection, found = self._source, self._amounts.selection, page.window
        notes = [*dict.fromkeys(source.notes), *self._amounts.notes, *page.notes]
        if found.count is None:
            notes.append("The service gives no count.")
        elif not found.count:
            notes += empty_result_hints(source.model, source.filter)
        notes += truncated_expand_notes(selection, [raw for raw, _ in found.items])
        return ResultSet(
            selection.fact("columns", lambda: columns_of(selection, source.scope.type.keys)),
            project_rows(selection, [row for _, row in found.items]),
            notes,
            skip=self._skip,
            count=found.count,
            more=found.more,
            foldable=not self._as_objects,
            entity_set=source.scope.entity_set.name,
        )

    async def _remember_shown(self, page: ContinuedPage[RowPair], shown: int) -> None:
        """Record the versions of the rows that the client gets, and the bookmark after them."""
        location, found = self._location, page.window
        is_filtered = self._search or self._arguments.get("filter")
        is_part = is_filtered or self._skip or found.more or shown < len(found.items)
        whole_list = location.steps[-1].field if location.parents and not is_part else ""
        async with recording_versions(self._call, self._target.service) as versions:
            if versions:
                raws = [raw for raw, _ in found.items[:shown]]
                versions.remember_read(self._amounts.selection, raws, None, location.parents, whole_list)
        await self._pager.remember(page, shown)
