"""Builders of the expressions that the passes add to a statement."""

from collections.abc import Callable

from sqlglot import exp

from spile.sql.lineage import Node

Build = Callable[[], Node]  # makes a new expression each time, and adds the columns that it needs


def call(name: str, *arguments: Node) -> Node:
    return exp.Anonymous(this=name, expressions=list(arguments))


def when(condition: Node, value: Node, otherwise: Node | None = None) -> Node:
    return exp.Case(ifs=[exp.If(this=condition, true=value)], default=otherwise)


def cast_to(value: Node, kind: exp.DType) -> Node:
    """A cast around the node itself, where sqlglot's own `cast` may copy it or leave the cast out."""
    return exp.Cast(this=value, to=exp.DataType(this=kind))


def is_nonzero(amount: Node) -> Node:
    number = exp.TryCast(this=amount.copy(), to=exp.DataType(this=exp.DType.DOUBLE))
    return exp.NEQ(this=number, expression=exp.Literal.number(0))


def is_not_null(value: Node) -> Node:
    return exp.Not(this=exp.Is(this=exp.Paren(this=value.copy()), expression=exp.Null()))


def as_number(value: Node) -> Node:
    """A value as a number. A row, a struct or a list gives 1, so that its unit counts."""
    number = exp.TryCast(this=value.copy(), to=exp.DataType(this=exp.DType.DOUBLE))
    return exp.Coalesce(this=number, expressions=[when(is_not_null(value), exp.Literal.number(1))])
