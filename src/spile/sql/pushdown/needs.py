"""The rows that a statement needs of each table: those that meet its conditions, or that a join can reach.

A row that fails a need can be left out with no change to the result. The engine still applies every
condition, so it does no harm to read more.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from spile.sql.lineage import has_clause
from spile.sql.statement import Statement, source_of

_MAX_VISITS = 500  # CTEs that each name the one before twice would double them each time
COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
_NULL_FOR_NULL = (
    *(exp.Paren, exp.Cast, exp.Year, exp.Extract, exp.Add, exp.Sub, exp.Mul),
    *(exp.Trim, exp.Pad, exp.Upper, exp.Lower, exp.Substring, exp.Left, exp.Right),
)
# A function that sqlglot does not know may be any of the others.
_NOT_OF_ONE_ROW = (
    exp.AggFunc,
    exp.Window,
    exp.Explode,
    exp.Unnest,
    exp.Query,
    exp.Anonymous,
    exp.Rand,
    exp.Uuid,
)


class KeyLink(NamedTuple):
    """A column that must hold one of the values that another part of the statement provides."""

    column: str
    provider: "RowNeeds | exp.Query"
    value: exp.Expr | None = None  # of a provider's row; a query has just one column


@dataclass(eq=False, slots=True)
class RowNeeds:
    """What one item of a FROM clause must give. Its conditions may also name other items."""

    source: exp.Expr
    conditions: list[exp.Expr] = field(default_factory=list)
    links: list[KeyLink] = field(default_factory=list)

    @property
    def alias(self) -> str:
        return self.source.alias

    def own_conditions(self) -> list[exp.Expr]:
        """The conditions that one row of this item settles."""
        return [each for each in self.conditions if is_of_one_row(each) and aliases_in(each) == {self.alias}]


def aliases_in(node: exp.Expr) -> set[str]:
    return {column.table for column in node.find_all(exp.Column)}


def is_of_one_row(node: exp.Expr) -> bool:
    """Whether an expression has one value for a row, which depends on nothing else."""
    return node.find(*_NOT_OF_ONE_ROW, exp.TableColumn, exp.Star, exp.Columns, exp.PositionalColumn) is None


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """The terms of a WHERE clause or a condition that must all hold."""
    found, rest = [], [condition.this if isinstance(condition, exp.Where) else condition] if condition else []
    while rest:
        node = rest.pop()
        if isinstance(node, exp.Paren | exp.And):
            rest += reversed(list(node.iter_expressions()))
        else:
            found.append(node)
    return found


def _is_null_without(node: exp.Expr, alias: str) -> bool:
    if isinstance(node, exp.Column):
        return node.table == alias
    return isinstance(node, _NULL_FOR_NULL) and any(
        _is_null_without(e, alias) for e in node.iter_expressions()
    )


def _rejects_nulls(node: exp.Expr, alias: str, negated: bool = False) -> bool:
    """Whether a condition fails for the row of nulls that an outer join puts in place of this item."""
    if isinstance(node, exp.Paren | exp.Not):
        return _rejects_nulls(node.this, alias, negated ^ isinstance(node, exp.Not))
    if isinstance(node, exp.And | exp.Or):
        quantify = any if isinstance(node, exp.And) != negated else all
        return quantify(_rejects_nulls(each, alias, negated) for each in node.flatten())
    if isinstance(node, exp.Is):
        is_not_null = negated != bool(node.args.get("negate")) and isinstance(node.expression, exp.Null)
        return is_not_null and _is_null_without(node.this, alias)
    if isinstance(node, exp.In | exp.Between):
        return (
            not node.args.get("query") and not node.args.get("field") and _is_null_without(node.this, alias)
        )
    if isinstance(node, (*COMPARISONS, exp.Like, exp.StartsWith)) and not node.find(exp.Any, exp.All):
        return any(_is_null_without(each, alias) for each in node.iter_expressions())
    return _is_null_without(node, alias)


def find_needs(statement: Statement) -> dict[str, list[RowNeeds]]:
    """For each table, the needs of each of its uses. It must give the rows that meet those of any one."""
    finder = _NeedsFinder(statement)
    finder.visit(statement.tree, None, {})
    if finder.visits > _MAX_VISITS:
        return {name: [RowNeeds(exp.table_(name))] for name in statement.tables}
    return {name: finder.found[name] for name in statement.tables}


class _OuterNeeds(NamedTuple):
    """The needs of a derived table or CTE, with the names that they have for its outputs."""

    needs: RowNeeds
    names: Sequence[str]


class _NeedsFinder:
    """A walk through a statement that passes each query's conditions down to its tables."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._open: list[exp.Expr] = []  # the CTEs that are being visited
        self.found: defaultdict[str, list[RowNeeds]] = defaultdict(list)
        self.visits = 0

    def visit(self, node: exp.Expr, outer_needs: _OuterNeeds | None, outer: Mapping[int, RowNeeds]) -> None:
        """`outer` has the needs of the enclosing queries' items, by the id of their nodes."""
        if isinstance(node, exp.Select):
            outer = {**outer, **self._select(node, outer_needs, outer)}
        elif isinstance(node, exp.Table):
            self._table(node, outer.get(id(node)) or RowNeeds(node))
        elif isinstance(node, exp.Subquery) and id(node) in outer:
            outer_needs = self._outer_needs(outer[id(node)], node.unnest())
        passes_on = isinstance(node, exp.Subquery | exp.SetOperation) and not has_clause(
            node, "limit", "offset", "by_name"
        )
        for child in _nearest_queries(node):
            is_body = child.parent is node and child.arg_key in ("this", "expression")
            self.visit(child, outer_needs if passes_on and is_body else None, outer)

    def _table(self, node: exp.Table, needs: RowNeeds) -> None:
        self.visits += 1
        if node.name in self._statement.tables:
            self.found[node.name].append(needs)
        elif (cte := self._statement.cte_named(node.name)) and self.visits <= _MAX_VISITS:
            if any(each is cte for each in self._open):
                return
            recursive = any(each.name == node.name for each in cte.find_all(exp.Table))
            self._open.append(cte)
            self.visit(cte.this, None if recursive else self._outer_needs(needs, cte), {})
            self._open.pop()

    def _outer_needs(self, needs: RowNeeds, query: exp.Expr) -> _OuterNeeds | None:
        body = query.this if isinstance(query, exp.CTE) else query
        if not self._statement.is_expanded or not isinstance(body, exp.Query) or body.find(exp.Pivot):
            return None
        renamed = query.alias_column_names or needs.source.alias_column_names
        return None if renamed else _OuterNeeds(needs, body.named_selects)

    def _select(
        self, select: exp.Select, outer_needs: _OuterNeeds | None, outer: Mapping[int, RowNeeds]
    ) -> dict[int, RowNeeds]:
        if not (start := select.args.get("from_")) or has_clause(select, "sample", "pivots", "laterals"):
            return {}
        joins: list[exp.Join] = select.args.get("joins") or []
        sources = [start.this, *(join.this for join in joins)]
        if any(join.method == "POSITIONAL" for join in joins) or not all(map(_is_plain, sources)):
            return {}
        items = [RowNeeds(source) for source in sources]
        by_alias = {each.alias: each for each in items}
        nullable: set[RowNeeds] = set()
        # Leaving out a row of an ASOF join's right side would match an earlier one.
        fixed = {right for join, right in zip(joins, items[1:], strict=True) if join.method == "ASOF"}

        def restrict(terms: Sequence[exp.Expr], restricted: Sequence[RowNeeds]) -> None:
            for term in terms:
                for item in restricted:
                    if item not in nullable or _rejects_nulls(term, item.alias):
                        item.conditions.append(term)
                    item.links.extend(self._links(term, item, by_alias, outer))

        for index, (join, right) in enumerate(zip(joins, items[1:], strict=True), 1):
            left = [each for each in items[:index] if each not in fixed]
            terms = conjuncts(join.args.get("on"))
            if join.side in ("", "LEFT"):
                restrict(terms, [right])
            if join.side in ("", "RIGHT") and join.kind != "ANTI" and join.method != "ASOF":
                restrict(terms, left)
            nullable.update([right] if join.side in ("LEFT", "FULL") else ())
            nullable.update(items[:index] if join.side in ("RIGHT", "FULL") else ())
        free = [each for each in items if each not in fixed]
        restrict(conjuncts(select.args.get("where")), free)
        if outer_needs and (outputs := _row_outputs(select, outer_needs.names)):
            restrict(list(_in_inner_terms(outer_needs.needs, outputs)), free)
            for link in outer_needs.needs.links:
                shown = outputs.get(link.column)
                if isinstance(shown, exp.Column) and (item := by_alias.get(shown.table)) and item in free:
                    item.links.append(link._replace(column=shown.name))
        return {id(each.source): each for each in items}

    def _links(
        self, term: exp.Expr, item: RowNeeds, siblings: Mapping[str, RowNeeds], outer: Mapping[int, RowNeeds]
    ) -> Iterator[KeyLink]:
        def is_own(node: exp.Expr) -> bool:
            return isinstance(node, exp.Column) and node.table == item.alias

        if isinstance(term, exp.In) and is_own(term.this) and (query := term.args.get("query")):
            yield KeyLink(term.this.name, query)
        if isinstance(term, exp.Exists) and isinstance(inner := term.this, exp.Select):
            yield from self._links_from_exists(inner, item)
        for own, other in _equalities(term):
            if not is_own(own):
                continue
            if isinstance(other, exp.Subquery):
                yield KeyLink(own.name, other)
            elif column := _only_column(other):
                provider = siblings.get(column.table) or outer.get(id(source_of(column)))
                if provider and provider is not item:
                    yield KeyLink(own.name, provider, other)

    def _links_from_exists(self, inner: exp.Select, item: RowNeeds) -> Iterator[KeyLink]:
        if not all(map(is_of_one_row, inner.selects)) or has_clause(inner, "group", "having"):
            return
        providers = {each.alias: each for each in self._select(inner, None, {}).values()}
        for term in conjuncts(inner.args.get("where")):
            for own, other in _equalities(term):
                is_own = isinstance(own, exp.Column) and source_of(own) is item.source
                if is_own and (column := _only_column(other)) and column.table in providers:
                    yield KeyLink(own.name, providers[column.table], other)


def _is_plain(source: exp.Expr) -> bool:
    """Whether an item of a FROM clause is one table, whose columns keep their names."""
    nested = isinstance(source, exp.Subquery) and isinstance(source.unnest(), exp.Table | exp.Pivot)
    renamed = (
        isinstance(source, exp.Table)
        and isinstance(source.this, exp.Identifier)
        and source.alias_column_names
    )
    return not (nested or renamed or has_clause(source, "pivots", "sample", "joins"))


def _nearest_queries(node: exp.Expr) -> Iterator[exp.Expr]:
    """The outermost queries and tables below a node. A CTE is reached only through its name."""
    kinds = (exp.Select, exp.SetOperation, exp.Subquery, exp.Table)
    below = node.walk(prune=lambda each: each is not node and isinstance(each, (*kinds, exp.With)))
    return (each for each in below if each is not node and isinstance(each, kinds))


def _equalities(term: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    return [(term.left, term.right), (term.right, term.left)] if isinstance(term, exp.EQ) else []


def _only_column(node: exp.Expr) -> exp.Column | None:
    """The one column that an expression is computed from, if a null in it makes the whole null."""
    columns = list(node.find_all(exp.Column))
    fits = len(columns) == 1 and is_of_one_row(node) and _is_null_without(node, columns[0].table)
    return columns[0] if fits else None


def _row_outputs(select: exp.Select, names: Sequence[str]) -> dict[str, exp.Expr]:
    """The outputs by which a query's input rows can be filtered in place of its own."""
    distinct = select.args.get("distinct")
    across_rows = select.find(exp.Window, exp.Rollup, exp.Cube, exp.GroupingSets)
    if (
        across_rows
        or has_clause(select, "limit", "offset", "qualify")
        or (distinct and distinct.args.get("on"))
    ):
        return {}
    outputs = zip(names, (each.unalias() for each in select.selects), strict=False)
    return {name: shown for name, shown in outputs if is_of_one_row(shown) and names.count(name) == 1}


def _in_inner_terms(needs: RowNeeds, outputs: Mapping[str, exp.Expr]) -> Iterator[exp.Expr]:
    def inner(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Column):
            return node
        shown = outputs[node.name]
        return shown.copy() if isinstance(shown, exp.Column) else exp.paren(shown)

    for condition in needs.own_conditions():
        if all(column.name in outputs for column in condition.find_all(exp.Column)):
            yield condition.transform(inner)
