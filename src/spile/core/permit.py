"""The gate's permission to change a backend. Without it `connect` sends no write."""

from contextvars import ContextVar

from spile.errors import SpileError
from spile.util.context_values import ContextValue

_granted: ContextVar[bool] = ContextVar("write_permit", default=False)


def write_permit(granted: bool = True) -> ContextValue:
    """Grant or withdraw the permit for the current task and those that it starts."""
    return ContextValue(_granted, granted)


def require_write_permit() -> None:
    if not _granted.get():
        raise SpileError("writes_disabled", "This call was not cleared to change anything.")
