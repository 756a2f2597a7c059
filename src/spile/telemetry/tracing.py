"""W3C trace context: what a caller sent is passed on to the backends."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

from spile.util.context_values import ContextValue

_PARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_STATE = re.compile(r"[ -~]{1,512}")
_headers: ContextVar[Mapping[str, str]] = ContextVar("trace_headers", default=MappingProxyType({}))


def trace_context(traceparent: object, tracestate: object = None) -> ContextValue:
    """Set the trace headers for the current call. A malformed value is dropped."""
    headers = {}
    if isinstance(traceparent, str) and _PARENT.fullmatch(traceparent):
        headers["traceparent"] = traceparent
        if isinstance(tracestate, str) and _STATE.fullmatch(tracestate):
            headers["tracestate"] = tracestate
    return ContextValue(_headers, headers)


def trace_headers() -> Mapping[str, str]:
    return _headers.get()


def trace_id() -> str | None:
    parent = _headers.get().get("traceparent")
    return parent.split("-")[1] if parent else None
