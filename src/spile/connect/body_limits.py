"""The limits on a response's body: its bytes, and the objects and values that parsing it would make.

90 MB of `{},` take gigabytes once they are parsed. So the marks that open an object or a value are counted
as the body arrives, whatever its format. Real documents have fewer in 100 MB than the limits allow.
"""

import aiohttp

from spile.connect.messages import HttpRequest, outcome_unknown
from spile.errors import SpileError

MAX_OBJECTS = 2_000_000
MAX_VALUES = 6_000_000
_OBJECT_MARKS = b"{[<"  # JSON's objects and lists, and XML's tags
_VALUE_MARKS = b",=\n"  # JSON's values, XML's attributes, and the lines of a text


async def read_body(reply: aiohttp.ClientResponse, request: HttpRequest) -> bytes:
    """Return the body, or raise as soon as it is past a limit. Bytes count after decompression."""
    if reply.method != "HEAD" and (reply.content_length or 0) > request.max_bytes:
        raise _past_limit(request, request.max_bytes, "bytes")
    chunks = []
    size = objects = values = counted = 0
    while chunk := await reply.content.readany():
        chunks.append(chunk)
        size += len(chunk)
        if size > request.max_bytes:
            raise _past_limit(request, request.max_bytes, "bytes")
        if size > MAX_OBJECTS and request.parsed:  # a smaller body cannot be past a limit
            new, counted = b"".join(chunks[counted:]), len(chunks)
            objects += _count(_OBJECT_MARKS, new)
            values += _count(_VALUE_MARKS, new)
            if objects > MAX_OBJECTS:
                raise _past_limit(request, MAX_OBJECTS, "objects or tags")
            if values > MAX_VALUES:
                raise _past_limit(request, MAX_VALUES, "values or lines")
    return b"".join(chunks)


def _count(marks: bytes, content: bytes) -> int:
    return len(content) - len(content.translate(None, marks))


def _past_limit(request: HttpRequest, limit: int, unit: str) -> SpileError:
    cause = f"The answer is larger than the limit of {limit:,} {unit}."
    return outcome_unknown(cause) if request.writes else SpileError("too_large", cause)
