"""Literals such as '1008', where a service finds '0000001008' by them. The engine must then find it too."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator

from sqlglot import exp

from spile.sql.column_types import family_at, quote
from spile.sql.engine.pool import Engine
from spile.sql.statement import Statement
from spile.sql.tables import fold

_COMPARED_WITH = "compared with"  # a literal's table and column; it stays with the literal's copies

# Whether the service finds the rows that show the second value when a column is filtered by the first.
FindsAs = Callable[[str, str, str], Awaitable[bool]]


class DigitLiterals:
    """The strings of digits that a statement compares text columns with."""

    def __init__(self, statement: Statement) -> None:
        self._values: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        names = {table: name for name, table in statement.tables.items()}
        for subject, literal in _compared(statement.tree):
            table, column = statement.origin(subject) or (None, None)
            if table and column and column.path and family_at(column.path) == "string":
                literal.meta[_COMPARED_WITH] = place = names[table], fold(column.name)
                self._values[place].add(literal.name)

    async def respell(
        self,
        engine: Engine,
        table: str,
        columns: Container[str],
        finds_as: FindsAs,
        trees: Iterable[exp.Expr],
    ) -> None:
        """Spell the literals in `trees` as a loaded table shows them, where its service takes them so."""
        spellings: dict[tuple[tuple[str, str], str], str] = {}
        for place, typed in self._values.items():
            if place[0] != table or place[1] not in columns:
                continue
            column, numbers = quote(place[1]), ", ".join(f"'{each.lstrip('0')}'" for each in typed)
            query = f"SELECT DISTINCT {column} FROM {quote(table)} WHERE ltrim({column}, '0') IN ({numbers})"
            shown = {value for (value,) in await engine.rows(query)}
            by_number = {value.lstrip("0"): value for value in shown}
            pairs = [
                (each, by_number[each.lstrip("0")])
                for each in sorted(typed - shown)
                if each.lstrip("0") in by_number
            ]
            if pairs and await finds_as(place[1], *pairs[0]):
                spellings |= {(place, literal): value for literal, value in pairs}
        if not spellings:
            return
        for tree in trees:
            for literal in tree.find_all(exp.Literal):
                if spelling := spellings.get((literal.meta.get(_COMPARED_WITH, ("", "")), literal.name)):
                    literal.set("this", spelling)


def _compared(tree: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Each string of digits that is tested for equality, with what it is compared with."""
    for literal in tree.find_all(exp.Literal):
        test = literal.parent
        if not (test and literal.is_string and literal.name.isascii() and literal.name.isdecimal()):
            continue
        if isinstance(test, exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ | exp.In):
            subject = test.expression if test.this is literal else test.this
        else:  # CASE subject WHEN literal
            subject = test.parent.this if isinstance(test.parent, exp.Case) and test.this is literal else None
        if subject:
            yield subject, literal
