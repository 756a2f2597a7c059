"""The passes that tie each column to its table, and find the columns that a statement uses."""

import re
from contextlib import suppress

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.pushdown_projections import pushdown_projections
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from spile.sql.parsing import DIALECT, sql_error
from spile.sql.statement import Statement, source_of, sources_of
from spile.sql.tables import fold

_MAX_NODES = 200_000  # aliases that build on each other can double a tree with each one
_GENERATED_NAME = re.compile(r"_col_\d+")


def qualify_columns(statement: Statement) -> None:
    """Fold all names and qualify the columns. Where sqlglot can tell what `*` holds, expand it too."""
    _name_outputs(statement.tree)
    for name in statement.tree.find_all(exp.Identifier):
        statement.spellings[fold(name.name)] = name.meta["typed"] = name.name
    schema = MappingSchema(
        {
            name: {key: column.type for key, column in table.columns.items()} or {"#": "BOOLEAN"}
            for name, table in statement.tables.items()
        },
        dialect=DIALECT,
        normalize=False,
    )

    if not any(map(_has_unknown_columns, statement.tree.walk())):
        with suppress(OptimizeError):
            tree = _qualified(statement.tree.copy(), schema, expand=True)
            if not any(map(_is_star, tree.walk())):
                statement.tree, statement.is_expanded = tree, True
                return
    _qualify_without_expanding(statement, schema)


def _qualified(tree: exp.Query, schema: MappingSchema, *, expand: bool) -> exp.Query:
    tree = qualify(
        tree,
        dialect=DIALECT,
        schema=schema,
        expand_alias_refs=expand,
        expand_stars=expand,
        allow_partial_qualification=True,
        validate_qualify_columns=False,
        max_nodes=_MAX_NODES,
    )
    _drop_later_tables(tree)
    return tree


def _qualify_without_expanding(statement: Statement, schema: MappingSchema) -> None:
    """Qualify the columns, and undo each other change for which sqlglot would have to know all columns."""
    joins = [(join, join.copy()) for join in statement.tree.find_all(exp.Join) if not join.args.get("on")]
    # Only the engine knows which output has a number.
    numbers = [
        (each, each.replace(exp.var(each.name)))
        for each in list(statement.tree.find_all(exp.Literal))
        if each.is_int and isinstance(each.parent, exp.Ordered | exp.Group) and _has_unknown_outputs(each)
    ]
    try:
        _qualified(statement.tree, schema, expand=False)
    except OptimizeError as error:
        raise sql_error(None, f"{str(error)[:300]}. Give each table and column a name of its own.") from None
    for number, placeholder in numbers:
        placeholder.replace(number)
    # With `*` left in place, USING and NATURAL still decide its columns.
    for join, typed in joins:
        for key in ("using", "method", "on"):
            join.set(key, typed.args.get(key))
    for alias in list(statement.tree.find_all(exp.Alias)):
        if _GENERATED_NAME.fullmatch(alias.alias):
            alias.replace(alias.this)


def _drop_later_tables(tree: exp.Query) -> None:
    """Take the tables of later joins out of each COALESCE that sqlglot has made of a name in USING."""
    for join in list(tree.find_all(exp.Join)):
        if not (join.parent and (condition := join.args.get("on"))):
            continue
        later = {each.alias_or_name for each in join.parent.args["joins"][(join.index or 0) + 1 :]}
        if not later:
            continue
        for merged in list(condition.find_all(exp.Coalesce)):
            columns = [merged.this, *merged.expressions]
            is_made = all(isinstance(each, exp.Column) and "typed" not in each.this.meta for each in columns)
            if is_made and merged.parent_select is join.parent_select:
                first, *others = [each for each in columns if each.table not in later] or columns
                merged.replace(exp.Coalesce(this=first, expressions=others) if others else first)


def restore_spellings(statement: Statement) -> None:
    """Give their letter case back to the names that become part of a value, or of a PIVOT's columns."""
    for node in statement.tree.find_all(exp.PropertyEQ, exp.Alias):
        name = node.args["alias"] if isinstance(node, exp.Alias) else node.this
        is_shown = isinstance(node, exp.PropertyEQ) or isinstance(node.parent, exp.Pivot)
        if is_shown and isinstance(name, exp.Identifier):
            name.set("this", name.meta.get("typed", name.name))


def _name_outputs(tree: exp.Query) -> None:
    """Name what has no name as DuckDB would. sqlglot names a cast after its column, which hides that."""
    for node in list(tree.find_all(exp.Select, exp.Values)):
        if isinstance(node, exp.Values) and not node.alias_column_names:
            alias = node.args.get("alias") or exp.TableAlias()
            alias.set(
                "columns", [exp.to_identifier(f"col{n}") for n in range(len(node.expressions[0].expressions))]
            )
            node.set("alias", alias)
        if not isinstance(node, exp.Select):
            continue
        for each in list(node.selects):
            named = isinstance(each, exp.Alias | exp.Column | exp.Dot | exp.Explode)
            if not named and not any(
                isinstance(inner, exp.Columns) or _is_star(inner) for inner in each.walk()
            ):
                alias = each.replace(exp.Alias(alias=exp.to_identifier(each.sql(DIALECT), quoted=True)))
                alias.set("this", each)


def _is_star(node: exp.Expr) -> bool:
    return isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)


def _has_unknown_columns(node: exp.Expr) -> bool:
    """Whether a node makes or names columns in a way that sqlglot does not follow."""
    return isinstance(node, exp.Pivot | exp.Columns | exp.PositionalColumn) or _is_chained_call(node)


def _has_unknown_outputs(term: exp.Expr) -> bool:
    query = term.find_ancestor(exp.Query)
    nodes = (node for each in (query.selects if query else ()) for node in each.walk())
    return any(isinstance(node, exp.Columns) or _is_star(node) for node in nodes)


def _is_chained_call(node: exp.Expr) -> bool:
    return isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func)


def drop_unused_outputs(statement: Statement) -> None:
    """Take out of subqueries the columns that nothing reads, such as most of a view's."""
    tree = statement.tree
    nested = [select for select in tree.find_all(exp.Select) if select is not tree]
    if not statement.is_expanded or not nested:
        return
    for exists in tree.find_all(exp.Exists):
        select = exists.this
        if isinstance(select, exp.Select) and _only_filters(select):
            select.set("expressions", [exp.alias_(exp.Literal.number(1), "found")])
    unqualified = (each for each in tree.find_all(exp.Column) if not each.table)
    sorts_by_all = any(isinstance(each.this, exp.Var) for each in tree.find_all(exp.Ordered))
    if not sorts_by_all and all(each.find_ancestor(exp.Order, exp.Distinct) for each in unqualified):
        pushdown_projections(tree)


def _only_filters(select: exp.Select) -> bool:
    clauses = {key for key, value in select.args.items() if value}
    plain = all(isinstance(each.unalias(), exp.Column) for each in select.selects)
    return plain and clauses <= {"expressions", "from_", "joins", "where"}


def mark_used_columns(statement: Statement) -> None:
    """Tell each table which columns to read. A name that is tied to no table counts for all that have it."""
    loose: set[str] = set()
    whole: list[exp.Expr | None] = []
    for node in statement.tree.walk():
        select = (
            node.parent_select if isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn) else None
        )
        if isinstance(node, exp.Column) and (source := source_of(node)):
            if node.is_star:
                whole.append(source)
            elif table := statement.table_of(source):
                table.use([node.name])
        elif isinstance(node, exp.Column | exp.TableColumn):
            if not _is_output_name(node):
                loose.update(each.name for each in node.find_all(exp.Identifier))
        elif _is_chained_call(node):
            loose.update(each.name for each in node.this.find_all(exp.Identifier))
        elif select and not isinstance(node.parent, exp.Column) and (_is_star(node) or not node.is_star):
            whole += sources_of(select)
        elif isinstance(node, exp.Join) and node.parent:
            loose.update(fold(each.name) for each in node.args.get("using") or ())
            whole += sources_of(node.parent) if node.method == "NATURAL" else ()
        elif isinstance(node, exp.Pivot) and not node.args.get("group"):
            whole += [node.this, node.parent, *sources_of(node.parent_select or node)]
    for node in statement.tree.find_all(exp.Table):
        if table := statement.table_of(node):
            as_a_whole = node.alias in loose or node.alias_column_names or any(node is each for each in whole)
            table.use(table.columns if as_a_whole else loose)


def _is_output_name(column: exp.Expr) -> bool:
    """Whether a column is a term of ORDER BY that names one of the query's own outputs."""
    query = column.parent and column.parent.parent and column.parent.parent.parent
    is_term = isinstance(column.parent, exp.Ordered)
    return is_term and isinstance(query, exp.Query) and column.name in query.named_selects
