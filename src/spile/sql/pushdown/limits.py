"""The LIMIT of a SELECT over one set, as a page that the service can give."""

from typing import NamedTuple

from sqlglot import exp

from spile.errors import SpileError
from spile.odata.paths import path_text
from spile.odata.read.ordering import Sort, parse_order
from spile.sql.column_types import family_at
from spile.sql.lineage import has_clause
from spile.sql.pushdown.needs import RowNeeds, is_of_one_row
from spile.sql.tables import SetTable

# Text is left out, since each database has its own order for it.
_ORDERED_ALIKE = ("integer", "decimal", "date", "datetime", "time")
MAX_PAGE_ROWS = 5000  # more come from a scan, which knows no order but that of the key


class LeadingRows(NamedTuple):
    """The first rows in the order of one field, with its nulls last; any rows, with no `sort`."""

    size: int
    sort: Sort | None = None
    column: exp.Column | None = None  # the one that is sorted by
    breaks_ties: bool = False  # further terms decide among the rows that tie


def lone_select(needs: RowNeeds) -> exp.Select | None:
    """The SELECT that reads from this item and no other."""
    source, select = needs.source, needs.source.parent_select
    if not select or not isinstance(source.parent, exp.From) or source.parent.parent is not select:
        return None
    if source.alias_column_names or has_clause(source, "pivots", "sample", "joins"):
        return None
    return None if has_clause(select, "joins", "sample", "laterals", "pivots") else select


def leading_rows(table: SetTable, needs: RowNeeds) -> LeadingRows | None:
    """The rows that a LIMIT leaves of those that the conditions find, if a service can tell them."""
    select = lone_select(needs)
    if not select or not isinstance(limit := select.args.get("limit"), exp.Limit):
        return None
    offset, order = select.args.get("offset"), select.args.get("order")
    numbers = [each.expression for each in (limit, offset) if each]
    terms: list[exp.Ordered] = order.expressions if order else []
    if (
        has_clause(select, "group", "having", "distinct", "qualify")
        or limit.args.get("limit_options")
        or not all(isinstance(each, exp.Literal) and each.name.isdecimal() for each in numbers)
        or not all(map(is_of_one_row, [*select.selects, *terms]))
    ):
        return None
    count = sum(int(each.name) for each in numbers)
    if not terms:
        return LeadingRows(count)
    if count > MAX_PAGE_ROWS:
        return None
    column = terms[0].this
    if isinstance(column, exp.Column) and not column.table:
        column = next((each.unalias() for each in select.selects if each.alias == column.name), None)
    if not isinstance(column, exp.Column) or column.table != needs.alias or column.name not in table.columns:
        return None
    path = table.columns[column.name].path
    if terms[0].args.get("nulls_first") or family_at(path) not in _ORDERED_ALIKE:
        return None
    try:
        (sort,) = parse_order(table.scope, path_text(path))
    except SpileError:
        return None
    return LeadingRows(
        count, sort._replace(descending=bool(terms[0].args.get("desc"))), column, len(terms) > 1
    )
