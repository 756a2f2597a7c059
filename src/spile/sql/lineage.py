"""Where the columns of a qualified statement come from, and which expressions pass a value through."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from spile.sql.parsing import function_name
from spile.sql.statement import Statement, source_of, sources_of

Node = exp.Expr

# Each of these gives the value of its first argument, of this row or another, or that with the other sign.
_PASS_THROUGH = (
    *(exp.Alias, exp.Paren, exp.Neg, exp.Abs, exp.Nullif, exp.Try, exp.Order),
    *(exp.Window, exp.Filter, exp.IgnoreNulls, exp.RespectNulls),
)
PICKING_FUNCTIONS = (
    *(exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.AnyValue, exp.First, exp.Last, exp.Mode),
    *(exp.FirstValue, exp.LastValue, exp.NthValue, exp.Lag, exp.Lead, exp.PercentileDisc),
)
ROUNDINGS = (exp.Round, exp.Trunc, exp.Floor, exp.Ceil)
SUMS = frozenset({"sum", "fsum", "kahan_sum", "sumkahan"})
AVERAGES = frozenset({"avg", "mean", "favg"})
SUMS_AND_AVERAGES = SUMS | AVERAGES
_OTHER_AGGREGATES = frozenset(
    {"weighted_avg", "wavg", "decimal_average", "arbitrary", "product", "geomean"}
    | {"geometric_mean", "sem", "reservoir_quantile"}
)


class Origin(NamedTuple):
    """The item of a FROM clause that a column names, and what that item stands for."""

    item: Node
    relation: Node  # the item itself if it is a set, else a query or VALUES
    position: int | None  # of the column among the outputs of a query or VALUES

    def outputs(self) -> list[Node]:
        """The expressions that give the column. A set's column has none."""
        return [] if self.position is None else outputs(self.relation, self.position)


def called_function(node: Node) -> str:
    """The name of the function that a node calls; empty for any other node."""
    return function_name(node) if isinstance(node, exp.Func) else ""


def is_aggregate(node: Node) -> bool:
    name = called_function(node)
    return isinstance(node, exp.AggFunc) or name in SUMS_AND_AVERAGES or name in _OTHER_AGGREGATES


def is_pivoted(aggregate: Node) -> bool:
    """Whether this is the aggregate of a PIVOT, which takes exactly one."""
    return isinstance(aggregate.find_ancestor(exp.Pivot, exp.Select), exp.Pivot)


def first_argument(function: Node) -> Node:
    """A function's first argument, without a DISTINCT or an ORDER BY around it."""
    argument: Node = function.expressions[0] if isinstance(function, exp.Anonymous) else function.this
    while isinstance(argument, (exp.Order, exp.Distinct, exp.IgnoreNulls)):
        argument = argument.this or argument.expressions[0]
    return argument


def whole_call(function: Node) -> Node:
    """An aggregate or window function with its FILTER and OVER clauses."""
    wrappers = (exp.Window, exp.Filter, exp.IgnoreNulls, exp.RespectNulls)
    while isinstance(function.parent, wrappers) and function.arg_key == "this":
        function = function.parent
    return function


def with_clauses_of(function: Node, other: Node, condition: Node | None = None) -> Node:
    """Give another function the FILTER and OVER clauses of this one, and a further condition in FILTER."""
    call = whole_call(function)
    own = function.parent.expression.this.copy() if isinstance(function.parent, exp.Filter) else None
    if own or condition:
        other = exp.Filter(this=other, expression=exp.Where(this=exp.and_(own, condition, copy=False)))
    if isinstance(call, exp.Window):
        call = call.copy()
        call.set("this", other)
        return call
    return other


def passed_through(node: Node) -> Node | None:
    """The one operand whose value the node passes through, if it has one."""
    return node.this if isinstance(node, _PASS_THROUGH) else None


def extracted_field(node: Node) -> str:
    """The name of the field that a node takes out of a struct, as `s.a` and `s['a']` do; else empty."""
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return node.name
    keys = (
        node.expressions
        if isinstance(node, exp.Bracket)
        else [node.expression] * isinstance(node, exp.StructExtract)
    )
    return str(keys[0].name) if keys and keys[0].is_string else ""


def alternatives(node: Node) -> list[Node]:
    """The operands of which the node gives one; empty if it is no such choice."""
    if isinstance(node, exp.Case):
        found = [*(each.args["true"] for each in node.args["ifs"]), node.args.get("default")]
    elif isinstance(node, exp.If) and node.arg_key != "ifs":
        found = [node.args["true"], node.args.get("false")]
    elif isinstance(node, (exp.Coalesce, exp.Greatest, exp.Least)):
        found = [node.this, *node.expressions]
    else:
        return []
    return [each for each in found if each]


def unwrapped(query: Node) -> Node:
    while isinstance(query, (exp.Subquery, exp.Lateral)):
        query = query.this
    return query


def branches(query: Node) -> list[Node]:
    """The SELECTs and VALUES whose rows a query gives."""
    query = unwrapped(query)
    if isinstance(query, exp.SetOperation):
        return branches(query.this) + branches(query.expression)
    return [query]


def outputs(query: Node, position: int) -> list[Node]:
    """The expressions that give a query's column: one for each branch, or for each row of VALUES."""
    query = unwrapped(query)
    if isinstance(query, exp.SetOperation):
        if query.args.get("by_name"):
            name = output_names(query)[position]
            sides = [(side, output_names(side)) for side in (query.this, query.expression)]
            return [each for side, own in sides if name in own for each in outputs(side, own.index(name))]
        return outputs(query.this, position) + outputs(query.expression, position)
    rows = query.expressions if isinstance(query, exp.Values) else [query]
    return [row.expressions[position] for row in rows if position < len(row.expressions)]


def output_names(query: Node, folded: bool = True) -> list[str]:
    """The names of a query's columns, in lower case if `folded`."""
    query = unwrapped(query)
    if isinstance(query, exp.SetOperation):
        more = output_names(query.expression, folded) if query.args.get("by_name") else []
        taken = output_names(query.this) if more else []
        return output_names(query.this, folded) + [name for name in more if name.lower() not in taken]
    names = [each.output_name for each in query.expressions] if isinstance(query, exp.Select) else []
    return [name.lower() for name in names] if folded else names


def lists_outputs(query: Node) -> bool:
    """Whether each expression that a query selects is one column, unlike `*` and COLUMNS."""
    selected = [each for branch in branches(query) for each in branch.expressions]
    return bool(output_names(query)) and not any(each.is_star or each.find(exp.Columns) for each in selected)


def origin_of(column: Node) -> Origin | None:
    """Find what a column names. A pivot's column, an output's name and any other node have no origin."""
    if not isinstance(column, exp.Column):
        return None
    item = source_of(column)
    if not column.table and (select := column.parent_select) and named_output(column) is column:
        items = list(sources_of(select))
        item = items[0] if len(items) == 1 else None
    if item is None or item.args.get("pivots") or is_pivoted(column):
        return None
    return _origin_in(item, column.name.lower())


def item_columns(item: Node) -> list[str]:
    """The names of the columns of a derived table, a CTE or VALUES."""
    cte = cte_behind(item)
    names = output_names(cte.this if cte else item)
    for renaming in filter(None, (cte, item)):
        given = [each.lower() for each in renaming.alias_column_names]
        names = given + names[len(given) :]
    return names


def columns_of(statement: Statement, item: Node) -> list[str]:
    """The columns of an item of a FROM clause, before any PIVOT; empty if they are not known."""
    if table := statement.table_of(item):
        own = [name for name, each in table.used.items() if len(each.path) <= 1]
        return [] if item.alias_column_names else own
    return item_columns(item) if lists_outputs(relation_of(item)) else []


def _origin_in(item: Node, name: str) -> Origin | None:
    relation = relation_of(item)
    if relation is item and isinstance(item, exp.Table):
        return Origin(item, item, None)
    names = item_columns(item)
    is_query = isinstance(relation, (exp.Select, exp.SetOperation)) and lists_outputs(relation)
    if name in names and (is_query or isinstance(relation, exp.Values)):
        return Origin(item, relation, names.index(name))
    return None


def relation_of(item: Node) -> Node:
    """What an item of a FROM clause stands for: the query of a derived table or a CTE, or else itself."""
    cte = cte_behind(item)
    return unwrapped(cte.this if cte else item)


def cte_behind(item: Node) -> exp.CTE | None:
    """The CTE that an item of a FROM clause names. Binding has given each a name of its own."""
    node = item.parent if isinstance(item, exp.Table) else None
    while node:
        defined: list[exp.CTE] = node.args["with_"].expressions if node.args.get("with_") else []
        for cte in defined:
            if cte.alias == item.name:
                return cte
        node = node.parent
    return None


def named_output(node: Node) -> Node:
    """The output that a bare name or a position stands for, as in ORDER BY; any other node itself."""
    if isinstance(node.parent, exp.Ordered) and node.is_int and (select := node.parent_select):
        is_own = node.parent.parent is select.args.get("order") and 0 < int(node.name) <= len(select.selects)
        return select.selects[int(node.name) - 1].unalias() if is_own else node
    if isinstance(node, exp.Column) and not node.table and (select := node.parent_select):
        for each in select.expressions:
            if each.alias.lower() == node.name.lower() and not any(part is node for part in each.walk()):
                return each.unalias()  # type: ignore[no-any-return]
    return node


def stored_columns(node: Node) -> list[tuple[exp.Table, str]]:
    """The columns of sets whose values an expression gives unchanged."""
    found, pending, seen = [], [node], set()
    while pending:
        if id(node := named_output(pending.pop())) in seen:
            continue
        seen.add(id(node))
        origin = origin_of(node)
        if origin and origin.position is not None:
            pending += origin.outputs()
        elif origin and isinstance(origin.relation, exp.Table):
            found.append((origin.relation, node.name))
        elif isinstance(node, (exp.Alias, exp.Paren)):
            pending.append(node.this)
        elif isinstance(node, exp.Coalesce):
            pending += alternatives(node)
    return found


def group_keys(select: Node) -> list[Node]:
    """The expressions in GROUP BY, also those in a rollup, a cube or grouping sets."""
    group = select.args.get("group")
    lists = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple, exp.Paren)
    parts = group.walk(prune=lambda each: not isinstance(each, lists)) if group else ()
    return [each for each in parts if not isinstance(each, lists)]


def is_plain_aggregate(node: Node) -> bool:
    return is_aggregate(node) and not isinstance(whole_call(node), exp.Window)


def parts_of(node: Node) -> Iterator[Node]:
    """An expression and its parts, without those of its subqueries."""
    return node.walk(prune=lambda each: isinstance(each, exp.Query))


def as_group_key(node: Node, select: Node | None) -> Node | None:
    """The key in GROUP BY that a node stands for, if the node is evaluated once for each group."""
    if select is None or not select.args.get("group"):
        return None
    key = next((each for each in group_keys(select) if each == node), None)
    while key and node.parent and node.parent is not select:
        node = node.parent
        is_own = node.parent_select is select
        if is_own and is_plain_aggregate(node.this if isinstance(node, exp.Filter) else node):
            return None
    return key if node.arg_key in ("expressions", "having", "qualify", "order") else None


def has_clause(node: Node, *clauses: str) -> bool:
    """Whether a query or an item of a FROM clause has any of these clauses, by sqlglot's names."""
    return any(map(node.args.get, clauses))
