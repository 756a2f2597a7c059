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
    as_number = exp.TryCast(this=amount.copy(), to=exp.DataType(this=exp.DType.DOUBLE))
    return exp.NEQ(this=as_number, expression=exp.Literal.number(0))
