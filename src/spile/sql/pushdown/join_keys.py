"""The queries that give a table's join keys from the tables that are loaded already."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from sqlglot import exp

from spile.sql.engine.messages import EngineRequest
from spile.sql.engine.pool import Engine, EngineError
from spile.sql.lineage import has_clause
from spile.sql.pushdown.constants import Constant
from spile.sql.pushdown.needs import KeyLink, RowNeeds
from spile.sql.statement import Statement, source_of

_MAX_NESTING = 2
# These may give other rows in the statement itself: by chance, by the order of rows or by rounding.
_NOT_REPEATABLE = (
    exp.Window,
    exp.TableSample,
    exp.Rand,
    exp.Uuid,
    exp.Anonymous,
    exp.Div,
    exp.Pivot,
    exp.Explode,
)
_REPEATABLE_TOTALS = (exp.Sum, exp.Count, exp.Min, exp.Max)


class KeyFinder:
    """The finder of the values that a link's provider has, by which the linked table can be filtered."""

    def __init__(self, statement: Statement, engine: Engine) -> None:
        self._statement, self._engine = statement, engine

    def tables_behind(self, link: KeyLink) -> set[str] | None:
        """The tables that must be loaded first; None if the provider cannot be run by itself."""
        parts = list(self._parts(_provider_node(link)))
        if not all(map(self._is_repeatable, parts)):
            return None
        named = (table.name for part in parts for table in part.find_all(exp.Table))
        return self._statement.tables.keys() & named

    def narrows(self, link: KeyLink) -> bool:
        """Whether the provider may give few rows even of large tables."""
        parts = self._parts(_provider_node(link))
        return not isinstance(link.provider, RowNeeds) or any(
            part.find(exp.Limit, exp.Having) for part in parts
        )

    def _parts(self, node: exp.Expr) -> Iterator[exp.Expr]:
        """A node, and the CTEs outside it that it names, directly or not."""
        parts, seen = [node], {cte.alias for cte in node.find_all(exp.CTE)}
        for part in parts:
            for table in part.find_all(exp.Table):
                if table.name not in seen and (cte := self._statement.cte_named(table.name)):
                    seen.update(each.alias for each in cte.find_all(exp.CTE))
                    parts.append(cte)
        return iter(parts)

    def _is_repeatable(self, part: exp.Expr) -> bool:
        inside = {id(each): each for each in part.walk()}
        for node in inside.values():
            if isinstance(node, exp.AggFunc) and not isinstance(node, _REPEATABLE_TOTALS):
                return False
            if isinstance(node, _NOT_REPEATABLE) or (isinstance(node, exp.Distinct) and node.args.get("on")):
                return False
            if isinstance(node, exp.Column) and node.table and id(source_of(node)) not in inside:
                return False
            is_cut = isinstance(node, exp.Limit | exp.Offset | exp.Fetch)
            if is_cut and not (self._statement.is_expanded and isinstance(node.parent, exp.Select)):
                return False
        return True

    async def values(self, link: KeyLink, loaded: Collection[str], limit: int) -> list[Constant] | None:
        """The link's values; None if there are more than `limit`, or if the engine cannot tell."""
        parts: list[exp.Expr] = []
        query = self._query(link, loaded, parts, _MAX_NESTING)
        ctes = {part.alias: part for part in parts if isinstance(part, exp.CTE)}
        # Each CTE must follow those that it names.
        ordered = [
            each.copy() for each in _in_order_of_definition(self._statement.tree) if each.alias in ctes
        ]
        keys = exp.select("k").distinct().from_(query.subquery("keys", copy=False)).where("k IS NOT NULL")
        keys.args["from_"].this.args["alias"].set("columns", [exp.to_identifier("k")])
        if ordered:
            keys.set(
                "with_",
                exp.With(
                    expressions=ordered,
                    recursive=any(each.recursive for each in self._statement.tree.find_all(exp.With)),
                ),
            )
        with suppress(EngineError):
            reply = await self._engine.send(
                EngineRequest(query=f"{self._statement.sql(keys)} ORDER BY k LIMIT {limit + 1}")
            )
            if len(reply.rows) <= limit and not reply.columns[0].is_list:
                return [Constant(reply.columns[0].type, value) for (value,) in reply.rows]
        return None

    def _query(self, link: KeyLink, loaded: Collection[str], parts: list[exp.Expr], depth: int) -> exp.Query:
        own = list(self._parts(_provider_node(link)))
        parts += own
        for part in own:
            _break_ties(part)
        provider = link.provider
        if not isinstance(provider, RowNeeds):
            return provider.unnest().copy()  # type: ignore[return-value]
        assert link.value
        conditions = [each.copy() for each in provider.own_conditions() if not each.find(exp.Div)]
        further_links = provider.links if depth else []
        for further in further_links:
            behind = self.tables_behind(further)
            if behind is not None and behind.issubset(loaded):
                column = exp.column(further.column, provider.alias, quoted=True)
                conditions.append(
                    column.isin(query=self._query(further, loaded, parts, depth - 1), copy=False)
                )
        select = exp.Select(expressions=[link.value.copy()], from_=exp.From(this=provider.source.copy()))
        return select.where(*conditions, copy=False) if conditions else select


def _provider_node(link: KeyLink) -> exp.Expr:
    return link.provider.source if isinstance(link.provider, RowNeeds) else link.provider


def _in_order_of_definition(node: exp.Expr) -> list[exp.CTE]:
    defined = node.args.get("with_")
    children = (
        [defined, *(each for each in node.iter_expressions() if each is not defined)]
        if defined
        else node.iter_expressions()
    )
    found = [cte for child in children for cte in _in_order_of_definition(child)]
    return [*found, node] if isinstance(node, exp.CTE) else found


def _break_ties(part: exp.Expr) -> None:
    """Order by all outputs before a LIMIT, so that the keys and the statement get the same rows."""
    for select in part.find_all(exp.Select):
        order = select.args.get("order")
        by_all = order and any(isinstance(each.this, exp.Var) for each in order.expressions)
        if has_clause(select, "limit", "offset") and not by_all and not select.meta.get("ties"):
            select.meta["ties"] = True
            # By their hash, as an order by an amount would count as a ranking.
            outputs = exp.Tuple(expressions=[each.unalias().copy() for each in select.selects])
            select.order_by(exp.MD5(this=exp.cast(outputs, "varchar")), copy=False)
