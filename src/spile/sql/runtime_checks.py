"""Checks that run with a statement, such as whether one sum holds two currencies.

A check is part of the expression that it watches, so it sees just the rows that this expression does, in
any subquery or window. Where its condition holds, it advances a sequence, which is read afterwards.
"""

from sqlglot import exp

from spile.errors import SpileError
from spile.sql.engine.pool import Engine
from spile.sql.expressions import call, when
from spile.sql.helper_columns import PREFIX
from spile.sql.lineage import Node, is_aggregate


def _places_for(node: Node) -> list[Node]:
    """The nodes that hold the check of a node. DuckDB refuses one in the keys of a window."""
    part = node
    while (parent := part.parent) and not isinstance(parent, exp.Query) and not is_aggregate(parent):
        if isinstance(parent, exp.Window) and part.arg_key in ("order", "partition_by"):
            return _uses_of(parent)
        part = parent
    return [node]


def _uses_of(window: exp.Window) -> list[Node]:
    """A window function itself, or for a named window the functions that are computed over it."""
    if window.arg_key != "windows" or not (select := window.parent):
        return [window]
    named = (each for each in select.find_all(exp.Window) if each.alias.lower() == window.name.lower())
    return [use for each in named if each.parent_select is select for use in _uses_of(each)]


class RuntimeChecks:
    """The checks of one statement. A finding is a note, or an error that refuses the statement."""

    def __init__(self) -> None:
        self._findings: dict[str, tuple[str, str | SpileError]] = {}  # by its text, with its sequence
        self._pending: list[tuple[Node, Node, str]] = []

    def add(self, node: Node, condition: Node, finding: str | SpileError) -> None:
        """Add a check that gives the finding if the condition holds where the node is evaluated."""
        sequence, _ = self._findings.setdefault(str(finding), (f"{PREFIX}{len(self._findings)}", finding))
        self._pending += [(each, condition.copy(), sequence) for each in _places_for(node)]

    def install(self) -> None:
        """Put the checks into the statement. This comes last, so that no check holds a copy of another."""
        for node, condition, sequence in self._pending:
            advanced = when(condition, call("nextval", exp.Literal.string(sequence)))
            never = exp.LT(this=advanced, expression=exp.Literal.number(0))
            node.replace(when(never, exp.Null())).set("default", node)

    def setup(self) -> list[str]:
        """The statements that must run before the one that is checked."""
        return [f"CREATE TEMP SEQUENCE {sequence}" for sequence, _ in self._findings.values()]

    async def notes(self, engine: Engine) -> list[str]:
        """The notes that the statement's run gave rise to. Raises if it is refused."""
        if not self._findings:
            return []
        tests = ", ".join(f"nextval('{sequence}') > 1" for sequence, _ in self._findings.values())
        [held] = await engine.rows(f"SELECT {tests}")
        found = [finding for (_, finding), holds in zip(self._findings.values(), held, strict=True) if holds]
        for finding in found:
            if isinstance(finding, SpileError):
                raise finding
        return [str(each) for each in found]
