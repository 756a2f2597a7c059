"""The reads that a statement would make, with the rows to expect. Only counts are asked for."""

from urllib.parse import unquote

from spile.core.result_set import Column, ResultSet, Row
from spile.odata.paths import path_text
from spile.odata.read.scan import Progress
from spile.odata.read.source import RowSource, list_options
from spile.odata.urls import query_string
from spile.sql.engine.pool import Engine
from spile.sql.set_reader import SetReader
from spile.sql.statement import Statement
from spile.sql.statement_reader import StatementReader
from spile.util.concurrency import map_concurrently

_COLUMNS = [
    Column("set", "Edm.String"),
    Column("request", "Edm.String"),
    Column("expectedRows", "Edm.Int64"),
    Column("note", "Edm.String"),
]
_MAX_REQUEST_LENGTH = 1000


async def explain(statement: Statement, engine: Engine, max_scan_rows: int, progress: Progress) -> ResultSet:
    """A row for each list that the statement would read."""
    reading = StatementReader(statement, engine, max_scan_rows, progress)
    await reading.plan()

    async def rows_for(name: str) -> list[Row]:
        reader = reading.readers[name]
        links = reading.links[name]
        joins = dict.fromkeys(
            f"{reader.table.columns[each.link.column].name} from "
            + (", ".join(sorted(statement.tables[other].label for other in each.tables)) or "the statement")
            for each in links
        )
        keys = f"Fewer if the keys of a smaller side are sent too: {'; '.join(joins)}." if links else ""
        if reader.lacks_filter():
            note = f"It requires a filter, which these keys give: {'; '.join(joins)}."
            return [_row(reader, reader.table.open_source(), None, note)]
        sources = reader.sources()
        counts = await map_concurrently(_count, sources)
        return [_row(reader, source, count, keys) for source, count in zip(sources, counts, strict=True)]

    rows = [row for found in await map_concurrently(rows_for, reading.readers) for row in found]
    total = sum(row["expectedRows"] or 0 for row in rows)
    notes = ["No rows were read."]
    if total > max_scan_rows:
        notes.append(f"That is {total} rows, and max_scan_rows allows {max_scan_rows}.")
    return ResultSet(_COLUMNS, rows, notes, count=len(rows))


async def _count(source: RowSource) -> int | None:
    return 1 if source.scope.entity_set.singleton else await source.count_alone()


def _row(reader: SetReader, source: RowSource, count: int | None, note: str) -> Row:
    leading = reader.leading
    options = list_options(source, reader.selection, [leading.sort] if leading and leading.sort else ())
    if leading:
        options |= source.paging_options(0, leading.size)
        count = leading.size if count is None else min(count, leading.size)
    if reader.totals:
        aggregation = reader.totals.aggregation
        groups = ", ".join(path_text(each.path) for each in aggregation.groups)
        totals = ", ".join(each.expression for each in aggregation.measures) + (
            f" by {groups}" if groups else ""
        )
        note = f"The service is asked for {totals}, in place of its {count or 'single'} rows. {note}"
        options, count = source.conditions(), None if groups else 1
    request = unquote(source.address + query_string({**options, **source.custom_options}))
    if len(request) > _MAX_REQUEST_LENGTH:
        request = f"{request[:_MAX_REQUEST_LENGTH]}…"
    return {"set": reader.table.label, "request": request, "expectedRows": count, "note": note.strip()}
