"""The joining of many rows' requests into few, in the forms and sizes that the service takes.

Each write is a changeset of its own. So a row that fails takes no other with it, and Gateway's default of
one operation in a changeset holds.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from spile.connect.messages import HttpRequest, HttpResponse, TransportError, outcome_unknown
from spile.connect.outcome import InconclusiveResponseError, proves_success, require_conclusive
from spile.connect.session import Session
from spile.errors import SpileError
from spile.odata.filter import Filter, all_of, compare
from spile.odata.filter.tree import join
from spile.odata.model import ACTIVE, Model
from spile.odata.paths import Scope
from spile.odata.read.source import fetch
from spile.odata.responses.payload import RawRow, raw_etag, read_page
from spile.odata.urls import Key, query_string, row_address, url_segment
from spile.odata.write.batch import ODataRequest, ODataResponse, read_batch_parts, serialize_batch
from spile.odata.write.rows import identifying_keys, key_of, row_identity
from spile.odata.write.serializer import UPSERT
from spile.util import jsonio

MAX_BATCH_REQUESTS = 100  # SuccessFactors takes 180
_MAX_BATCH_BYTES = 90_000  # CAP takes 100 kB
_BYTES_PER_PART = 600  # for its boundaries and headers
_MAX_FILTER_BYTES = 5_000
_FIRST_WRITE_SIZE = 20
_SHARE_OF_TIMEOUT = 1 / 6  # that one batch of writes should take
_NO_BATCH = (404, 405, 501)
_BATCH_HEADERS = {"Accept": "multipart/mixed", "Prefer": "odata.continue-on-error"}


class UnansweredError(SpileError):
    """The `outcome_unknown` for a write that got no response of its own, and may still be running."""

    def __init__(self, error: SpileError) -> None:
        super().__init__(error.code, error.message)


@dataclass(slots=True, eq=False)
class _Queued:
    request: ODataRequest
    response: asyncio.Future[HttpResponse] = field(default_factory=asyncio.Future)

    def answer(self, response: HttpResponse) -> None:
        if not self.response.done():
            self.response.set_result(response)


_Sender = Callable[[list[_Queued]], Awaitable[None]]


class _RequestQueue:
    """A queue that hands its requests to `send` once no task adds any more."""

    def __init__(self, send: _Sender) -> None:
        self._send = send
        self._queued: list[_Queued] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def add(self, request: ODataRequest) -> HttpResponse:
        self._queued.append(queued := _Queued(request))
        if len(self._queued) == 1:
            self._tasks.add(task := asyncio.create_task(self._flush()))
            task.add_done_callback(self._tasks.discard)
        return await queued.response

    async def _flush(self) -> None:
        count = 0
        while count < len(self._queued):
            count = len(self._queued)
            await asyncio.sleep(0)
        queued, self._queued = self._queued, []
        await _side_by_side(self._send, [queued])


async def _side_by_side(send: _Sender, groups: Iterable[list[_Queued]]) -> None:
    """Send each group. Its failure is that of its requests which have no response yet."""

    async def send_group(group: list[_Queued]) -> None:
        try:
            await send(group)
        except Exception as error:
            for each in group:
                if not each.response.done():
                    each.response.set_exception(_own_copy(error))

    await asyncio.gather(*map(send_group, groups))


def _own_copy(error: Exception) -> Exception:
    """A copy for one row, whose code may add to the message."""
    copied = type(error).__new__(type(error))
    vars(copied).update(vars(error))
    copied.args, copied.__cause__ = error.args, error
    if isinstance(copied, SpileError):
        copied.details = dict(copied.details)
    return copied


def _groups(
    queued: list[_Queued], count: int, size_of: Callable[[ODataRequest], float]
) -> Iterator[list[_Queued]]:
    """Groups of at most `count` requests, whose sizes add up to at most 1."""
    group: list[_Queued] = []
    size = 0.0
    for each in queued:
        if group and (len(group) >= count or size + size_of(each.request) > 1):
            yield group
            group, size = [], 0
        group.append(each)
        size += size_of(each.request)
    if group:
        yield group


def _share_of_batch(request: ODataRequest) -> float:
    return (len(request.target) + len(request.body or b"") + _BYTES_PER_PART) / _MAX_BATCH_BYTES


def _share_of_filter(request: ODataRequest) -> float:
    predicate = request.target.partition("?")[0].partition("(")[2]
    return (len(predicate) + 40 * (1 + predicate.count("="))) / _MAX_FILTER_BYTES


class RequestBatcher:
    """The sender of the requests that concurrent rows make of one service."""

    def __init__(self, session: Session, model: Model, timeout_seconds: float, *, joins: bool = True) -> None:
        """Without `joins`, every request is sent alone."""
        self.session = session
        self._model = model
        self._batch_seconds = timeout_seconds * _SHARE_OF_TIMEOUT
        self._max_requests = MAX_BATCH_REQUESTS if joins and model.batch_supported else 1
        self._max_upserts = MAX_BATCH_REQUESTS if joins else 1
        self._write_size = _FIRST_WRITE_SIZE
        # Code that is written by hand may fill fewer fields in a list than for one row.
        self._lists_rows = not model.dialect.hand_coded_filters
        self._keys: dict[str, tuple[Scope, Key]] = {}
        self._reads = _RequestQueue(self._send_reads)
        self._writes = _RequestQueue(self._send_writes)

    @property
    def write_size(self) -> int:
        """How many writes the service is expected to do in good time as one request."""
        upserts = self._max_upserts if self._model.dialect.upsert_function else 1
        return min(self._write_size, max(self._max_requests, upserts))

    def expect_row(self, scope: Scope, key: Key) -> None:
        """Say that a row should exist, so that it can be read in a list with others."""
        if self._lists_rows and key and all(step.filterable for (step,) in scope.paths_of(key)):
            self._keys[row_address(scope, key)] = scope, key

    async def read(self, request: ODataRequest) -> HttpResponse:
        return await self._reads.add(request)

    async def write(self, request: ODataRequest) -> HttpResponse:
        """Send a write, with the contract of `Session.write`."""
        return await self._writes.add(request)

    # Reads.

    async def _send_reads(self, queued: list[_Queued]) -> None:
        lists: defaultdict[tuple[str, str], list[_Queued]] = defaultdict(list)
        for each in queued:
            address, _, query = each.request.target.partition("?")
            if self._lists_rows and address in self._keys:
                lists[self._keys[address][0].entity_set.name, query].append(each)
        groups = (_groups(each, MAX_BATCH_REQUESTS, _share_of_filter) for each in lists.values())
        await _side_by_side(self._read_as_list, (each for some in groups for each in some if len(each) > 1))
        await self._read_in_batches([each for each in queued if not each.response.done()])

    async def _read_as_list(self, group: list[_Queued]) -> None:
        """Answer the reads whose rows a filter finds. Only a read by its key proves that a row is missing."""
        keyed = [self._keys[each.request.target.partition("?")[0]] for each in group]
        scope, query = keyed[0][0], group[0].request.target.partition("?")[2]
        condition = query_string({"$filter": _any_key(scope, [key for _, key in keyed]).text()})
        target = url_segment(scope.entity_set.name) + condition + (query and f"&{query}")
        try:
            raws = read_page((await fetch(self.session, self._model, target, [])).body, self._model).rows
        except SpileError:
            self._lists_rows = False
            return
        found = {row_identity(scope, key_of(scope, raw)): raw for raw in raws if raw.get(ACTIVE) is not False}
        for each, (_, key) in zip(group, keyed, strict=True):
            raw = found.get(row_identity(scope, key))
            if raw and (raw_etag(raw) or not scope.entity_set.has_etag):
                each.answer(
                    HttpResponse(200, {}, jsonio.encode(raw if self._model.version == 4 else {"d": raw}))
                )

    async def _read_in_batches(self, queued: list[_Queued]) -> None:
        # A batch has one language for all its requests.
        alone = [each for each in queued if "sap-locale=" in each.request.target]
        joined = [each for each in queued if "sap-locale=" not in each.request.target]
        groups = _groups(joined, min(self._max_requests, MAX_BATCH_REQUESTS // 2), _share_of_batch)
        await _side_by_side(self._read_batch, [*groups, *([each] for each in alone)])

    async def _read_batch(self, group: list[_Queued]) -> None:
        if len(group) == 1:
            request = group[0].request
            group[0].answer(await self.session.read(request.target, headers=request.headers))
            return
        media_type, body = serialize_batch([each.request for each in group])
        headers = _BATCH_HEADERS | {"Content-Type": media_type}
        status, responses = 0, []
        with suppress(TransportError, ValueError):  # a smaller request then succeeds, or names the cause
            answer = await self.session.read("$batch", headers=headers, method="POST", body=body)
            status, responses = answer.status, _responses_in(answer, len(group))
        for each, response in zip(group, responses, strict=False):
            if response:
                each.answer(response.as_http())
        rest = [each for each in group if not each.response.done()]
        if len(rest) == len(group):
            self._lower_limit(len(group), status)
        await self._read_in_batches(rest)

    def _lower_limit(self, refused: int, status: int) -> None:
        self._max_requests = min(self._max_requests, 1 if status in _NO_BATCH else refused // 2)

    # Writes.

    async def _send_writes(self, queued: list[_Queued]) -> None:
        kinds: defaultdict[str, list[_Queued]] = defaultdict(list)
        for each in queued:
            kinds[_write_kind(each.request)].append(each)
        limits = {"alone": 1, "batch": self._max_requests, "upsert": self._max_upserts}
        groups = (
            _groups(some, min(limits[kind], self._write_size), _share_of_batch)
            for kind, some in kinds.items()
        )
        await _side_by_side(self._write_group, (each for some in groups for each in some))

    async def _write_group(self, group: list[_Queued]) -> None:
        first, started = group[0].request, time.monotonic()
        if len(group) == 1:
            return group[0].answer(await self._write_alone(first))
        try:
            await (self._write_upserts(group) if first.target == UPSERT else self._write_batch(group))
        except SpileError as error:
            if error.code != "outcome_unknown":
                raise
            self._lower_limit(len(group), 0)  # its size may be why it broke or took too long
            raise UnansweredError(error) from None
        if rest := [each for each in group if not each.response.done()]:  # the service has not run these
            return await self._send_writes(rest)
        fitting = len(group) * self._batch_seconds / max(time.monotonic() - started, 0.001)
        self._write_size = max(2, min(int(fitting), 2 * self._write_size, MAX_BATCH_REQUESTS))
        return None

    async def _write_alone(self, request: ODataRequest) -> HttpResponse:
        try:
            return await self.session.write(
                request.method, request.target, headers=request.headers, body=request.body
            )
        except SpileError as error:
            answered = isinstance(error, InconclusiveResponseError) and error.response.has_backend_error
            raise error if answered or error.code != "outcome_unknown" else UnansweredError(error) from None

    async def _write_batch(self, group: list[_Queued]) -> None:
        media_type, body = serialize_batch([{number: each.request} for number, each in enumerate(group, 1)])
        headers = _BATCH_HEADERS | {"Content-Type": media_type}
        answer = await self.session.write("POST", "$batch", headers=headers, body=body)
        if not proves_success(answer):
            return self._lower_limit(len(group), answer.status)
        try:
            responses = _responses_in(answer, len(group))
        except ValueError as error:
            raise outcome_unknown(f"The answer to the batch cannot be read: {error}.") from None
        for each, response in zip(group, responses, strict=True):
            if response:
                _answer_write(each, response.as_http())
        if None in responses and not _stopped_at_error(responses):
            raise outcome_unknown("The answer to the batch leaves this row out.")
        return None

    async def _write_upserts(self, group: list[_Queued]) -> None:
        """Send the rows as one list, and give each its own result as if it had been sent alone."""
        body = b"[" + b",".join(each.request.body or b"" for each in group) + b"]"
        answer = await self.session.write("POST", UPSERT, headers=group[0].request.headers, body=body)
        if not proves_success(answer):
            self._max_upserts = min(self._max_upserts, len(group) // 2)
            return
        results: dict[str, list[RawRow]] = defaultdict(list)
        with suppress(SpileError):
            found = read_page(answer.body).rows
            for place, result in enumerate(found):
                results[str(result.get("index", place if len(found) == len(group) else None))].append(result)
        for index, each in enumerate(group):
            if own := results.get(str(index)):
                each.answer(HttpResponse(200, {}, jsonio.encode({"d": own})))
        if not all(each.response.done() for each in group):
            raise outcome_unknown("The answer to the upsert leaves this row out.")


def _write_kind(request: ODataRequest) -> str:
    """How a write can be sent: `alone`, in a `batch`, or in the list of an `upsert`."""
    if request.method == "GET" or request.target == "$batch":
        return "alone"
    if request.target == UPSERT:
        return "alone" if "If-Match" in request.headers else "upsert"
    return "batch"


def _answer_write(queued: _Queued, response: HttpResponse) -> None:
    request = queued.request
    headers = {name.lower(): value for name, value in request.headers.items()}
    try:
        require_conclusive(HttpRequest(request.method, request.target, headers), response)
    except SpileError as error:
        queued.response.set_exception(error)
    else:
        queued.answer(response)


def _responses_in(answer: HttpResponse, count: int) -> list[ODataResponse | None]:
    """The response to each request of a batch: by its `Content-ID`, or else by its place."""
    responses: list[ODataResponse | None] = [None] * count
    for place, part in enumerate(read_batch_parts(answer.headers.get("content-type", ""), answer.body)):
        named = part[0].content_id if part else ""
        index = int(named) - 1 if named.isdecimal() else place
        if len(part) != 1 or not 0 <= index < count or responses[index]:
            raise ValueError("its parts are not those that were sent")
        responses[index] = part[0]
    return responses


def _stopped_at_error(responses: list[ODataResponse | None]) -> bool:
    """Whether the responses end with an error. Such a service has run nothing after it."""
    count = responses.index(None)
    last = responses[count - 1] if count else None
    return last is not None and last.status >= 400 and not any(responses[count:])


def _any_key(scope: Scope, keys: Sequence[Key]) -> Filter:
    names = identifying_keys(scope.type)
    each_key = (all_of(*(compare((scope.step(name),), "eq", key[name]) for name in names)) for key in keys)
    listed = Filter(scope.model, join("or", [each.root for each in each_key if each]))
    active = compare((scope.step(ACTIVE),), "eq", True) if ACTIVE in scope.type.keys else None
    return all_of(active, listed) or listed
