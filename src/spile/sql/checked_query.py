"""A statement as the engine runs it: with its checks, the units of its amounts, and exact arithmetic."""

import re
from typing import NamedTuple

from sqlglot import exp

from spile.odata.units import units_of
from spile.sql import lineage
from spile.sql.amount_tracing import AmountTracer
from spile.sql.amounts import combined_values
from spile.sql.column_types import leaf_paths
from spile.sql.decimals import keep_exact
from spile.sql.helper_columns import HelperColumns
from spile.sql.mixed_units import check_units
from spile.sql.parsing import DIALECT, sql_error
from spile.sql.plain_forms import to_plain_forms
from spile.sql.repeated_rows import check_repeats
from spile.sql.result_columns import Outputs, describe_outputs
from spile.sql.runtime_checks import RuntimeChecks
from spile.sql.statement import Statement


class CheckedQuery(NamedTuple):
    """The text for the engine, the checks in it, and what is known of its columns."""

    sql: str
    checks: RuntimeChecks
    outputs: Outputs


def use_unit_fields(statement: Statement) -> None:
    """The pass that marks as used the unit fields that the checks and the answer need."""
    fields = [each.path for table in statement.tables.values() for each in table.used.values() if each.path]
    units = ((path, units_of(path)) for each in fields for path in leaf_paths(each))
    amounts = [path[-1].field for path, unit in units if unit.paths or unit.withheld]
    if amounts:
        _refuse_totals_by_pattern(statement, amounts)
        _with_unit_checks(statement)


def checked_query(statement: Statement) -> CheckedQuery:
    """Rewrite a statement whose tables are loaded. Its own tree stays as it is."""
    query, checks, outputs = _with_unit_checks(statement, with_repeats=True)
    checks.install()
    outputs = outputs._replace(numbers=keep_exact(statement, query))
    return CheckedQuery(query.sql(DIALECT, copy=False), checks, outputs)


def _with_unit_checks(
    statement: Statement, with_repeats: bool = False
) -> tuple[exp.Query, RuntimeChecks, Outputs]:
    query = to_plain_forms(statement, statement.tree.copy())
    nodes, helpers, checks = list(query.dfs()), HelperColumns(), RuntimeChecks()
    amounts = AmountTracer(statement, helpers)
    outputs = describe_outputs(query, amounts, helpers)
    check_units(nodes, amounts, checks)
    if with_repeats:
        check_repeats(nodes, amounts.rates, helpers, checks)
    return query, checks, outputs


def _is_totalled(select: exp.Select, tree: exp.Query) -> bool:
    """Whether a SELECT is a subquery, and the statement has a total outside it."""
    if not select.find_ancestor(exp.Subquery, exp.CTE):
        return False
    return any(map(combined_values, tree.walk(prune=lambda node: node is select)))


def _refuse_totals_by_pattern(statement: Statement, amounts: list[str]) -> None:
    """Refuse `sum(COLUMNS(…))` if it may hold an amount, and a total over a subquery that selects COLUMNS.

    No check could follow the unit there.
    """
    if statement.is_expanded:
        return
    for columns in statement.tree.find_all(exp.Columns):
        select = columns.parent_select
        if select and _is_totalled(select, statement.tree) and not lineage.lists_outputs(select):
            message = f"COLUMNS in a subquery hides the currency or unit of {amounts[0]}. Name the columns."
            raise sql_error(columns, message, "unsupported")
        total = columns.find_ancestor(exp.AggFunc, exp.Anonymous, exp.Select)
        if not total or not combined_values(total):
            continue
        pattern = lineage.unwrapped(columns.this)
        is_word = pattern.is_string and re.fullmatch(r"\w+", pattern.name)
        if held := [each for each in amounts if not is_word or pattern.name.lower() in each.lower()]:
            message = f"COLUMNS may hold {held[0]}, which has a currency or unit. Name the columns to total."
            raise sql_error(columns, message, "unsupported")
