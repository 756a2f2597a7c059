"""The pass that binds each name in a FROM clause to a CTE, to a table, or to the query of a view."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

from sqlglot import exp

from spile.errors import SpileError
from spile.sql.parsing import DIALECT, function_name, located, sql_error
from spile.sql.statement import Statement
from spile.sql.tables import Table, fold
from spile.util.concurrency import map_concurrently

MAX_TABLE_NAMES = 200  # in a statement with its views; it also ends a view that names itself
_ROW_GENERATORS = ("range", "generate_series", "unnest", "explode", "json_each")


class TableName(NamedTuple):
    """A name in a FROM clause, with the constants in parentheses after it, if any."""

    name: str  # its parts, joined by dots
    arguments: tuple[Any, ...] = ()
    parameters: tuple[tuple[str, Any], ...] = ()  # the arguments that have a name
    is_call: bool = False


# Gives the table of a name, the same object each time, or a new tree of the query that the name stands for.
TableResolver = Callable[[TableName], Awaitable[Table | exp.Query]]


async def bind_tables(text: str, tree: exp.Query, resolve: TableResolver) -> Statement:
    """Replace every table's name, so that the engine sees none that it could look up by itself."""
    statement = Statement(text, tree, {})
    numbers, bound = count(1), count(1)

    async def bind(query: exp.Query) -> None:
        _name_subquery_outputs(query)
        await map_concurrently(bind_name, _outside_ctes(query, numbers))

    async def bind_name(node: exp.Table) -> None:
        if next(bound) > MAX_TABLE_NAMES:
            message = f"A statement may name {MAX_TABLE_NAMES} tables, with those of its views."
            raise sql_error(node, message, "too_large")
        name = _table_name(node)
        try:
            found = await resolve(name)
        except SpileError as error:
            raise located(error, node) from None
        _ensure_alias(node, name.name)
        if isinstance(found, Table):
            own = next((key for key, table in statement.tables.items() if table is found), None)
            own = own or f"{fold(found.label)}#{next(numbers)}"
            statement.tables[own] = found
            _rename(node, own)
        else:
            await bind(found)
            kept = {key: node.args.get(key) for key in ("alias", "pivots", "joins", "sample")}
            node.replace(exp.Subquery(this=found, **kept))

    await bind(tree)
    return statement


def _name_subquery_outputs(query: exp.Query) -> None:
    """Name the outputs that read a table as they were typed. DuckDB would show bound names and views' SQL."""
    for select in list(query.find_all(exp.Select)):
        for output in list(select.selects):
            own = output.walk(prune=lambda node: isinstance(node, exp.Query))
            is_several = isinstance(output, exp.Star | exp.Column) or any(
                isinstance(each, exp.Columns) for each in own
            )
            if output.find(exp.Table) and not (is_several or isinstance(output, exp.Alias)):
                alias = output.replace(exp.Alias(alias=exp.to_identifier(output.sql(DIALECT), quoted=True)))
                alias.set("this", output)


def _outside_ctes(query: exp.Query, numbers: Iterator[int]) -> list[exp.Table]:
    """Give each CTE a name of its own, and return the names in FROM clauses that mean no CTE."""
    for lateral in query.find_all(exp.Lateral):
        if not isinstance(lateral.this, exp.Subquery | exp.Unnest) and not _generates_rows(lateral.this):
            raise sql_error(lateral, "LATERAL takes a SELECT, unnest, range or generate_series.")
    named = [(node, _cte_of(node)) for node in query.find_all(exp.Table) if not _generates_rows(node.this)]
    for each in query.find_all(exp.CTE):
        each.args["alias"].set("this", exp.to_identifier(f"{fold(each.alias)}#{next(numbers)}", quoted=True))
    for node, cte in named:
        if cte:
            _ensure_alias(node, node.name)
            _rename(node, cte.alias)
    return [node for node, cte in named if not cte]


def _generates_rows(node: exp.Expr | None) -> bool:
    return isinstance(node, exp.Func) and function_name(node) in _ROW_GENERATORS


def _cte_of(table: exp.Table) -> exp.CTE | None:
    """The CTE that a name means: the nearest that is defined before it, or that is recursive."""
    if table.db or not isinstance(table.this, exp.Identifier):
        return None
    node: exp.Expr = table
    while parent := node.parent:
        visible: list[exp.CTE] = []
        if isinstance(parent, exp.With) and node.index is not None:
            recursive = parent.recursive and isinstance(node.this.unnest(), exp.Union)
            visible = parent.expressions[: node.index + recursive]
        elif (defined := parent.args.get("with_")) and defined is not node:
            visible = defined.expressions
        if found := next((cte for cte in visible if fold(cte.alias) == fold(table.name)), None):
            return found
        node = parent
    return None


def _table_name(node: exp.Table) -> TableName:
    *qualifiers, last = node.parts or [node]
    if not isinstance(last, exp.Identifier | exp.Anonymous):
        raise sql_error(node, "A table is an entity set or a view. The engine reads nothing by itself.")
    name = ".".join(each.name for each in (*qualifiers, last))
    named = (exp.PropertyEQ, exp.Kwarg, exp.EQ)
    return TableName(
        name,
        tuple(_constant(each) for each in last.expressions if not isinstance(each, named)),
        tuple(
            (each.this.name, _constant(each.expression))
            for each in last.expressions
            if isinstance(each, named)
        ),
        isinstance(last, exp.Anonymous),
    )


def _constant(node: exp.Expr) -> Any:
    """The value of an argument. A number stays text, which keeps all its digits."""
    if isinstance(node, exp.Cast) and node.this.is_string:  # DATE '2025-01-31'
        return node.this.name
    if isinstance(node, exp.Boolean):
        return node.this
    if isinstance(node, exp.Literal) or node.is_number:
        return node.name if node.is_string else node.sql()
    raise sql_error(node, "A table's parameter is a plain value: Set(P_Currency := 'EUR').")


def _ensure_alias(node: exp.Table, name: str) -> None:
    """Let columns go on naming a table as they did, with or without its service."""
    if node.alias:
        return
    own = node.parts[-1].name.rpartition(".")[2]
    node.set("alias", exp.TableAlias(this=exp.to_identifier(own, quoted=True)))
    for column in (node.parent_select or node).find_all(exp.Column):
        if fold(".".join(part.name for part in column.parts[:-1])) == fold(name):
            _rename(column, own, "table")


def _rename(node: exp.Table | exp.Column, name: str, part: str = "this") -> None:
    node.set(part, exp.to_identifier(name, quoted=True))
    node.set("db", None)
    node.set("catalog", None)
