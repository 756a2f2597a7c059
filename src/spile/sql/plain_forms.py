"""The pass that rewrites what the checks cannot follow, such as UNION and PIVOT, into forms that they can."""

from sqlglot import exp, parse_one

from spile.sql import lineage
from spile.sql.expressions import call
from spile.sql.helper_columns import PREFIX
from spile.sql.lineage import Node, group_keys, parts_of
from spile.sql.parsing import DIALECT
from spile.sql.pivots import expose_pivots
from spile.sql.statement import Statement, sources_of

_SCHEMAS = ("main", "system", "pg_catalog")
_OPERATORS: dict[str, type[exp.Binary]] = {"add": exp.Add, "subtract": exp.Sub, "multiply": exp.Mul}


def to_plain_forms(statement: Statement, query: exp.Query) -> exp.Query:
    """Rewrite the forms that can take no further column into equal ones that can."""
    for spelt in reversed(list(query.find_all(exp.Dot, exp.Anonymous, exp.WithinGroup, bfs=False))):
        if plain := _plain_call(spelt):
            spelt.replace(plain)
    if not statement.is_expanded:
        _expand_stars(statement, query)
        _qualify_columns(statement, query)
        expose_pivots(statement, query)
    for row in list(query.find_all(exp.TableColumn)):
        _list_row_fields(row)
    for node in reversed(list(query.find_all(exp.Select, exp.SetOperation, bfs=False))):
        if isinstance(node, exp.Select):
            _list_group_keys(node)
            _list_order_keys(node)
        elif _can_be_select(node, is_root=node is query):
            place = node.replace(exp.Null()) if node.parent else None
            select = _as_select(node)
            query = select if node is query else query
            if place:
                place.replace(select)
    return query


def _plain_call(node: Node) -> Node | None:
    """The usual spelling of `amount.sum()`, `main.sum(amount)`, `add(a, b)`, `arbitrary` and WITHIN GROUP."""
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Anonymous):
        is_schema = node.this.name in _SCHEMAS
        arguments = [*([] if is_schema else [node.this]), *node.expression.expressions]
        return parse_one(call(node.expression.name, *arguments).sql(DIALECT), dialect=DIALECT)
    if isinstance(node, exp.WithinGroup) and isinstance(node.this, exp.PercentileCont):
        ordered = node.expression.expressions[0]
        return (
            None
            if ordered.args.get("desc")
            else exp.PercentileCont(this=ordered.this, expression=node.this.this)
        )
    if lineage.called_function(node) == "arbitrary" and len(node.expressions) == 1:
        return exp.First(this=node.expressions[0])
    if (operator := _OPERATORS.get(lineage.called_function(node))) and len(node.expressions) == 2:
        left, right = (exp.Paren(this=each) for each in node.expressions)
        return exp.Paren(this=operator(this=left, expression=right))
    return None


def _list_row_fields(row: exp.TableColumn) -> None:
    """Spell out a subquery's row that is used as a value, so that no helper column becomes part of it."""
    items = sources_of(row.parent_select) if row.parent_select else ()
    names = next((lineage.item_columns(each) for each in items if each.alias == row.name), [])
    fields = [
        exp.PropertyEQ(
            this=exp.to_identifier(each, quoted=True), expression=exp.column(each, row.name, quoted=True)
        )
        for each in names
    ]
    if fields and len(set(names)) == len(names) and "*" not in names:
        row.replace(exp.Struct(expressions=fields))


def _qualify_columns(statement: Statement, query: exp.Query) -> None:
    """Qualify the names that were left beside a PIVOT or COLUMNS, where only one item has them."""
    for column in query.find_all(exp.Column):
        select = column.parent_select
        if column.table or not select or lineage.is_pivoted(column) or column.find_ancestor(exp.Order):
            continue
        items = list(sources_of(select))
        owners = [each for each in items if column.name in lineage.columns_of(statement, each)]
        is_plain = not any(each.args.get("pivots") for each in items)
        if len(items) > 1 and len(owners) == 1 and owners[0].alias and is_plain:
            column.set("table", exp.to_identifier(owners[0].alias, quoted=True))


def _list_order_keys(select: exp.Select) -> None:
    """Replace ORDER BY ALL with the position of each output."""
    order = select.args.get("order")
    if order and isinstance((first := order.expressions[0]).this, exp.Var) and lineage.lists_outputs(select):
        positions = range(1, len(select.selects) + 1)
        order.set(
            "expressions", [exp.Ordered(**first.args | {"this": exp.Literal.number(n)}) for n in positions]
        )


def _list_group_keys(select: exp.Select) -> None:
    """Replace the positions and the ALL of a GROUP BY with the outputs that they stand for."""
    group = select.args.get("group")
    if not group or not lineage.lists_outputs(select):
        return
    for key in group_keys(select):
        if key.is_int and 0 < int(key.name) <= len(select.selects):
            output = select.selects[int(key.name) - 1].unalias()
            key.replace(output.copy() if output.find(exp.Column) else key)
    if group.args.get("all"):
        keys = [
            each.unalias().copy()
            for each in select.selects
            if each.find(exp.Column)
            and not any(lineage.is_aggregate(part) or isinstance(part, exp.Window) for part in parts_of(each))
        ]
        if keys:
            select.set("group", exp.Group(expressions=keys))


def _can_be_select(operation: Node, is_root: bool) -> bool:
    order, cte = operation.args.get("order"), operation.find_ancestor(exp.CTE)
    if cte and any(table.name == cte.alias for table in operation.find_all(exp.Table)):
        return False
    if order and any(column.table for column in order.find_all(exp.Column)):
        return False
    is_union_all = isinstance(operation, exp.Union) and not operation.args.get("distinct")
    return lineage.lists_outputs(operation) and bool(
        operation.args.get("distinct") or (is_union_all and (is_root or order))
    )


def _as_select(operation: Node) -> exp.Select:
    """A set operation as a SELECT from a UNION ALL, or from a semi or anti join."""
    names = lineage.output_names(operation, folded=False)
    inner = [f"c{index}" for index in range(len(names))]

    def item(query: Node, alias: str) -> Node:
        columns = [exp.to_identifier(each) for each in inner]
        return exp.Subquery(this=query, alias=exp.TableAlias(this=exp.to_identifier(alias), columns=columns))

    left, right = f"{PREFIX}left", f"{PREFIX}right"
    select = exp.Select(
        expressions=[
            exp.column(own, left).as_(name, quoted=True) for own, name in zip(inner, names, strict=True)
        ],
        distinct=exp.Distinct() if operation.args.get("distinct") else None,
    )
    for clause in ("with_", "order", "limit", "offset"):
        if found := operation.args.get(clause):
            select.set(clause, found.pop())
    if isinstance(operation, exp.Union):
        operation.set("distinct", False)
        select.set("from_", exp.From(this=item(operation, left)))
        return select
    same = [exp.NullSafeEQ(this=exp.column(each, left), expression=exp.column(each, right)) for each in inner]
    kind = "ANTI" if isinstance(operation, exp.Except) else "SEMI"
    select.set("from_", exp.From(this=item(operation.this, left)))
    select.append("joins", exp.Join(this=item(operation.expression, right), kind=kind, on=exp.and_(*same)))
    return select


def _expand_stars(statement: Statement, query: exp.Query) -> None:
    """Expand each plain `*` over one item, which qualifying leaves in a statement with PIVOT or COLUMNS."""
    pending = [each for each in query.find_all(exp.Star) if isinstance(each.parent, exp.Select)]
    while known := [(star, found) for star in pending if (found := _star_columns(statement, star))]:
        for star, columns in known:
            pending = [each for each in pending if each is not star]
            star.replace(columns)


def _star_columns(statement: Statement, star: exp.Star) -> list[Node]:
    items = list(sources_of(star.parent)) if star.parent else []
    if len(items) != 1 or items[0].args.get("pivots") or any(star.args.values()):
        return []
    names = lineage.columns_of(statement, items[0])
    is_clear = all(names) and len(set(names)) == len(names)
    return [exp.column(name, items[0].alias or None, quoted=True) for name in names if is_clear]
