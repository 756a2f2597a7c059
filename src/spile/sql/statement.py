"""A statement with its tables, and the look-ups that the passes over its tree share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from sqlglot import exp

from spile.core.plan import Touch
from spile.core.result_set import Column
from spile.sql.parsing import DIALECT
from spile.sql.tables import SqlColumn, Table


@dataclass(slots=True)
class Statement:
    """A SELECT whose names are bound. Each table and each CTE has a name that nothing else in it has."""

    text: str
    tree: exp.Query
    tables: dict[str, Table]  # by their names in the tree and in the engine
    # Named as DuckDB names those of the statement as it was typed. Empty where a PIVOT's rows decide them.
    columns: list[Column] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)  # of the names that were typed, by folded name
    # Every `*` is expanded, and every alias replaced by what it stands for. Not so with PIVOT or COLUMNS.
    is_expanded: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def touches(self) -> list[Touch]:
        return list(dict.fromkeys(touch for table in self.tables.values() for touch in table.touches()))

    def sql(self, node: exp.Expr | None = None) -> str:
        """The text for the engine of the whole tree, or of any other that names its tables."""
        return (node or self.tree).sql(DIALECT)

    def table_of(self, source: exp.Expr | None) -> Table | None:
        """The table that an item of a FROM clause names."""
        return self.tables.get(source.name) if isinstance(source, exp.Table) else None

    def query_of(self, source: exp.Expr | None) -> exp.Expr | None:
        """The query behind a derived table, or behind the name of a CTE."""
        if isinstance(source, exp.Subquery):
            return source.unnest()
        if not isinstance(source, exp.Table):
            return None
        cte = self.cte_named(source.name)
        return cte.this.unnest() if cte else None

    def cte_named(self, name: str) -> exp.CTE | None:
        if name in self.tables:
            return None
        outermost_first = chain(self.tree.ctes, self.tree.find_all(exp.CTE))  # which spares most walks
        return next((cte for cte in outermost_first if cte.alias == name), None)

    def origin(self, node: exp.Expr) -> tuple[Table, SqlColumn] | None:
        """The table's column that a column shows unchanged, through any derived tables and CTEs."""
        node = node.unalias().unnest()
        if not isinstance(node, exp.Column) or not (source := source_of(node)) or source.args.get("pivots"):
            return None
        if table := self.table_of(source):
            column = None if source.alias_column_names else table.columns.get(node.name)
            return column and (table, column)
        query = self.query_of(source)
        if not isinstance(query, exp.Select) or (isinstance(source, exp.Table) and source.alias_column_names):
            return None
        shown = next((each for each in query.selects if each.alias_or_name == node.name), None)
        return self.origin(shown) if shown else None


def sources_of(select: exp.Expr) -> Iterator[exp.Expr]:
    """The items of a FROM clause and its joins, also those within parentheses."""
    for clause in filter(None, [select.args.get("from_"), *(select.args.get("joins") or ())]):
        yield (source := clause.this)
        while isinstance(source, exp.Subquery) and isinstance(source.this, exp.Table | exp.Subquery):
            yield (source := source.this)
            yield from sources_of(source)


def source_of(column: exp.Column) -> exp.Expr | None:
    """The item of a FROM clause that a qualified column belongs to."""
    return source_named(column.table, column) if column.table else None


def source_named(name: str, node: exp.Expr) -> exp.Expr | None:
    """The nearest item of a FROM clause that a node can see under this name."""
    select = node.parent_select
    while select:
        for source in sources_of(select):
            if source.alias_or_name == name and not _is_within(node, source):
                return source
        select = select.parent_select
    return None


def _is_within(node: exp.Expr, source: exp.Expr) -> bool:
    """Whether a node is in a derived table, from where that table's own name cannot be seen."""
    while node.parent and node.parent is not source:
        node = node.parent
    return node.parent is source and node.arg_key == "this"
