"""Helper columns: facts about a value, such as its currency, carried beside it through subqueries.

A helper column is added only where a check asks for it, and never changes which rows a query gives.
"""

from itertools import count

from sqlglot import exp

from spile.sql import lineage
from spile.sql.expressions import Build
from spile.sql.lineage import Node, Origin

PREFIX = "_spile_"


class HelperColumns:
    """The helper columns that have been added to the queries of one statement."""

    def __init__(self) -> None:
        self._numbers = count()
        self._added: list[tuple[Node, list[Node], str]] = []

    @staticmethod
    def can_carry(query: Node) -> bool:
        query = lineage.unwrapped(query)
        if isinstance(query, exp.Union) and not query.args.get("distinct"):
            return HelperColumns.can_carry(query.this) and HelperColumns.can_carry(query.expression)
        return isinstance(query, exp.Select)

    def add(self, query: Node, values: dict[int, Node]) -> str:
        """Add a column to a query and return its name. `values` has an expression by `id` of a branch."""
        branches = lineage.branches(query)
        wanted = [values.get(id(branch)) or exp.Null() for branch in branches]
        for owner, added, name in self._added:
            if owner is query and added == wanted:
                return name
        name = f"{PREFIX}{next(self._numbers)}"
        self._added.append((query, [each.copy() for each in wanted], name))
        for branch, value in zip(branches, wanted, strict=True):
            distinct = branch.args.get("distinct")
            if distinct and not distinct.args.get("on"):
                positions = [exp.Literal.number(index + 1) for index in range(len(branch.expressions))]
                distinct.set("on", exp.Tuple(expressions=positions))
            branch.append("expressions", exp.Alias(this=value, alias=exp.to_identifier(name)))
        return name

    def carry(self, origin: Origin, builds: list[tuple[Node, Build]]) -> Node:
        """A column of the origin's item that holds, for each of its outputs given, what is built for it."""
        name = self.add(origin.relation, {id(output.parent): build() for output, build in builds})
        return exp.column(name, origin.item.alias_or_name, quoted=True)
