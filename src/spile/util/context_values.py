"""A context variable's value for the length of a block."""

from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")


class ContextValue:
    """A context manager that sets a variable for its block, and for the tasks that the block starts."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[Value], value: Value) -> None:
        self._variable: ContextVar[Any] = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)
