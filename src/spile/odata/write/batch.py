"""OData `$batch`: several requests sent as one atomic changeset, and the responses read from its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesParser
from typing import NamedTuple, cast
from uuid import uuid4

from spile.connect.messages import HttpResponse, outcome_unknown
from spile.connect.outcome import InconclusiveResponseError, proves_refusal, proves_success
from spile.connect.session import Session
from spile.errors import SpileError
from spile.odata.model import Model
from spile.odata.responses.errors import error_messages, raise_for_status

ROW_BY_ROW = "Make them one by one, or use bulk_change for many rows under one confirmation and one undo."

_MAX_PARTS, _MAX_LINES = 20_000, 500_000  # of an answer; the parser is slow for each
_STATUS_LINE = re.compile(rb"\s*HTTP/\d\.\d (\d{3})[^\n]*\n?")
_HEAD_END = re.compile(rb"(?:^|\n)\r?\n")
_CONTENT_ID = re.compile(rb'ContentID(?:"\s*:\s*"|>)(\d{1,6})')


class ODataResponse(NamedTuple):
    """The response to one OData request, sent alone or in a batch."""

    status: int
    headers: Mapping[str, str]  # look names up in lower case
    body: bytes
    content_id: str = ""

    def as_http(self) -> HttpResponse:
        return HttpResponse(self.status, self.headers, self.body)


@dataclass(slots=True)
class ODataRequest:
    """One OData write request, to be sent alone or in a batch."""

    method: str
    target: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    response: ODataResponse | None = None  # once it has succeeded


class ChangesetError(Exception):
    """A refused request, which rolled back the rest. `number` is None if the service does not name it."""

    def __init__(self, error: SpileError, number: int | None) -> None:
        self.error = error
        self.number = number


async def send_alone(session: Session, model: Model, request: ODataRequest) -> ODataResponse:
    """Send one request. Returns a success or a refusal, and raises `outcome_unknown` for anything else."""
    try:
        response = await session.write(
            request.method, request.target, headers=request.headers, body=request.body
        )
    except InconclusiveResponseError as error:
        raise inconclusive_error(model, error.response) from None
    return ODataResponse(response.status, response.headers, response.body)


def inconclusive_error(model: Model, response: HttpResponse) -> SpileError:
    """The `outcome_unknown` for a response that proves nothing, with the service's messages."""
    if messages := error_messages(response.headers, response.body, model)[0]:
        return outcome_unknown(f"The service answered {response.status}: {' | '.join(messages).rstrip('.')}.")
    return InconclusiveResponseError(response)


async def send_changeset(
    session: Session, model: Model, requests: Mapping[int, ODataRequest]
) -> list[ODataResponse]:
    """Send the requests as one changeset, and return their responses in the order of the requests."""
    if any(request.method == "GET" for request in requests.values()):
        raise not_atomic_error("one is an action that is called by GET, which no changeset may hold")
    response = await _post_batch(session, model, [requests])
    if response.status in (404, 405, 501):
        raise not_atomic_error(f"the service answered {response.status} to $batch", ROW_BY_ROW)
    _raise_failure(model, response)
    responses = _responses_in(response)
    failed = [response for response in responses if not proves_success(response.as_http())]
    if failed and len(failed) == len(responses):
        for part in map(ODataResponse.as_http, failed):
            if not proves_refusal(part, may_be_unsupported=True):
                raise inconclusive_error(model, part)
        _raise_failure(model, next((response for response in failed if response.status != 424), failed[0]))
    if failed or len(responses) != len(requests):
        raise _partial_failure_error(model, responses, failed, len(requests))
    by_id = {response.content_id: response for response in responses}
    if by_id.keys() == set(map(str, requests)):  # then they may come in any order
        return [by_id[str(number)] for number in requests]
    return responses


async def send_in_order(
    session: Session, model: Model, writes: Sequence[ODataRequest], reads: Sequence[ODataRequest]
) -> list[ODataResponse] | ODataResponse:
    """Send a changeset for each write, then the reads. Returns their responses or the batch's refusal."""
    changesets = [{number: each} for number, each in enumerate(writes, 1)]
    response = await _post_batch(session, model, [*changesets, *reads])
    if not proves_success(response.as_http()):
        return response
    if not response.headers.get("content-type", "").lower().startswith("multipart/"):
        raise inconclusive_error(model, response.as_http())
    return _responses_in(response)


async def _post_batch(
    session: Session, model: Model, parts: Sequence[ODataRequest | Mapping[int, ODataRequest]]
) -> ODataResponse:
    media_type, body = serialize_batch(parts)
    headers = {"Content-Type": media_type, "Accept": "multipart/mixed"}
    return await send_alone(session, model, ODataRequest("POST", "$batch", headers, body))


def _responses_in(answer: ODataResponse) -> list[ODataResponse]:
    try:
        return read_batch_responses(answer.headers.get("content-type", ""), answer.body)
    except ValueError as error:
        raise SpileError("outcome_unknown", f"The answer to the batch cannot be read: {error}.") from None


def not_atomic_error(why: str, way_out: str = "") -> SpileError:
    """The error for changes that cannot be made all or none."""
    message = f"These changes cannot be made as one, so none was made: {why}. {way_out}"
    return SpileError("unsupported", message.rstrip())


def _raise_failure(model: Model, response: ODataResponse) -> None:
    try:
        raise_for_status(response.status, response.headers, response.body, model)
    except SpileError as error:
        in_body = _CONTENT_ID.search(response.body)
        content_id = response.content_id or (in_body[1].decode() if in_body else "")
        raise ChangesetError(error, int(content_id) if content_id.isdecimal() else None) from None


def _partial_failure_error(
    model: Model, responses: list[ODataResponse], failed: list[ODataResponse], request_count: int
) -> SpileError:
    succeeded = len(responses) - len(failed)
    message = f"The service reports success for {succeeded} of {request_count} requests in the changeset."
    try:
        for response in failed:
            _raise_failure(model, response)
    except ChangesetError as failure:
        message += f" {failure.error.message}"
    return SpileError("outcome_unknown", message)


def serialize_batch(parts: Sequence[ODataRequest | Mapping[int, ODataRequest]]) -> tuple[str, bytes]:
    """The media type and body of a batch of reads, and of changesets with their requests by `Content-ID`."""
    batch, chunks = f"batch_{uuid4().hex}", []
    for part in parts:
        if isinstance(part, ODataRequest):
            chunks.append(_request_part(batch, part, {}))
            continue
        changeset = f"changeset_{uuid4().hex}"
        chunks.append(_header_block(f"--{batch}", {"Content-Type": f"multipart/mixed; boundary={changeset}"}))
        chunks += [
            _request_part(changeset, each, {"Content-ID": str(number)}) for number, each in part.items()
        ]
        chunks.append(f"--{changeset}--\r\n\r\n".encode())
    return f"multipart/mixed; boundary={batch}", b"".join([*chunks, f"--{batch}--\r\n".encode()])


def _request_part(boundary: str, request: ODataRequest, more: Mapping[str, str]) -> bytes:
    part = {"Content-Type": "application/http", "Content-Transfer-Encoding": "binary", **more}
    length = {"Content-Length": str(len(request.body))} if request.body else {}
    head = _header_block(f"{request.method} {request.target} HTTP/1.1", request.headers | length)
    # Gateway wants an empty line where there is no body.
    return _header_block(f"--{boundary}", part) + head + (request.body or b"\r\n") + b"\r\n"


def _header_block(first: str, headers: Mapping[str, str]) -> bytes:
    return "\r\n".join([first, *(f"{name}: {value}" for name, value in headers.items()), "", ""]).encode()


def read_batch_responses(media_type: str, body: bytes) -> list[ODataResponse]:
    """The responses in a batch, in order. Raises ValueError for a body that is no batch or is cut off."""
    return [response for part in read_batch_parts(media_type, body) for response in part]


def read_batch_parts(media_type: str, body: bytes) -> list[list[ODataResponse]]:
    """The same responses, in a list for each read or changeset of the batch."""
    if body.count(b"\n--") > _MAX_PARTS or max(body.count(b"\n"), body.count(b"\r")) > _MAX_LINES:
        raise ValueError(f"it has more than {_MAX_PARTS:,} parts or {_MAX_LINES:,} lines")
    try:
        batch = BytesParser().parsebytes(f"Content-Type: {media_type}\r\n\r\n".encode() + body)
        return [list(_responses_of(part)) for part in _inner_parts(batch)]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _inner_parts(part: Message) -> list[Message]:
    if part.defects or not part.is_multipart():
        raise ValueError("it is not a complete multipart document")
    return cast(list[Message], part.get_payload())


def _responses_of(part: Message) -> Iterator[ODataResponse]:
    if part.get_content_maintype() == "multipart":
        for inner in _inner_parts(part):
            yield from _responses_of(inner)
    else:
        yield _parse_response(
            cast(bytes, part.get_payload(decode=True) or b""), str(part.get("content-id", ""))
        )


def _parse_response(message: bytes, content_id: str) -> ODataResponse:
    if not (status := _STATUS_LINE.match(message)):
        raise ValueError("a part has no status line")
    head, *body = _HEAD_END.split(message[status.end() :], 1)
    parsed = BytesParser().parsebytes(head, headersonly=True)
    headers = {
        name.lower(): value.encode("ascii", "surrogateescape").decode(errors="replace").strip()
        for name, value in parsed.raw_items()
    }
    return ODataResponse(
        int(status[1]), headers, b"".join(body), content_id.strip() or headers.get("content-id", "")
    )
