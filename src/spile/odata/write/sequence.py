"""Requests that must run in order and need no answer in between, sent as one `$batch` where that is safe.

Each write is a changeset of its own: a changeset has no order, and Gateway by default takes one operation.
Writes share a batch only after a probe, which holds only reads, has shown how the service treats one.
"""

from contextlib import suppress
from enum import Enum, auto

from spile.connect.outcome import proves_refusal, proves_success
from spile.errors import SpileError
from spile.odata.paths import Scope
from spile.odata.responses.payload import read_headers
from spile.odata.urls import url_segment
from spile.odata.write.batch import ODataRequest, ODataResponse, inconclusive_error, send_in_order
from spile.odata.write.context import WriteContext
from spile.odata.write.rows import BackendRow
from spile.odata.write.serializer import UpdateRequest
from spile.odata.write.update_methods import first_method, send_requests

_FORM_REFUSED = (405, 501)  # the request may work with another method, or by itself
_REFUSED_FOR_NOW = (413, 429)  # the next batch may work
_MAX_WRITES = 20  # in one batch, which has to end within the timeout of one request


class _BatchSupport(Enum):
    """What a service does with a `$batch`."""

    NONE = auto()
    GOES_ON_AFTER_FAILURE = auto()
    STOPS_AT_FAILURE = auto()


# What this process has found out, by system and service.
_batch_support: dict[tuple[str, str], _BatchSupport] = {}


class RequestSequence:
    """Writes that wait until an answer is needed, and then go together with the read that gives it."""

    def __init__(self, context: WriteContext) -> None:
        self._context = context
        self._service = context.system.fingerprint, context.service_name
        # Kept for the whole sequence, so that no other call's finding changes its rules halfway.
        self._support = _batch_support.get(self._service)
        if not (context.joins_requests and context.model.batch_supported):
            self._support = _BatchSupport.NONE
        self._pending: list[ODataRequest] = []  # the writes that have not been sent
        self._reached: list[ODataRequest] = []  # those that the service may have run
        self._only_once: list[ODataRequest] = []  # those that must not be repeated once they have worked

    @property
    def joins(self) -> bool:
        """Whether requests share a `$batch`."""
        return self._support not in (None, _BatchSupport.NONE)

    @property
    def stops_at_failure(self) -> bool:
        """Whether nothing runs after a request that fails."""
        return self._support is _BatchSupport.STOPS_AT_FAILURE or not self.joins

    async def probe(self, scope: Scope, address: str) -> BackendRow | None:
        """Find out what the service does with a batch, unless that is known.

        Returns the row at the address, if there is an address and the probe has read the row.
        """
        if self._support is not None:
            return None
        context, model = self._context, self._context.model

        def top(count: str) -> ODataRequest:
            target = f"{url_segment(scope.entity_set.name)}?$top={count}"
            return ODataRequest("GET", target, read_headers(model))

        read = context.read_request(scope, address) if address else top("1")
        # V4 prescribes that a batch stops and V2 that it goes on, but either can be set up otherwise.
        # An invalid `$top` makes a read fail. If a second one gets no response, the batch has stopped.
        failing = [] if model.dialect.logs_failed_requests else [top("probe")] * 2
        responses = []
        with suppress(SpileError):
            responses = await self._send_batch([], [read, *failing])
        if not responses:
            return None
        failed = [each.status >= 400 for each in responses]
        stops = (failed == [False, True]) if failing else (model.version == 4)
        self._remember(_BatchSupport.STOPS_AT_FAILURE if stops else _BatchSupport.GOES_ON_AFTER_FAILURE)
        return self._row_in(responses[:1], scope, []) if address else None

    async def add(self, request: ODataRequest, *, once: bool = False) -> None:
        """Add a write. One that must run only `once` is left out if the steps before it are sent again."""
        if len(self._pending) >= _MAX_WRITES:
            await self.send()
        self._pending.append(request)
        if once:
            self._only_once.append(request)

    def may_have_run(self, request: ODataRequest) -> bool:
        """False for a request that was not sent, or that the service did not get to."""
        return _contains(self._reached, request)

    def drop_pending(self) -> None:
        """Drop the writes that have not been sent."""
        self._pending.clear()

    async def send(self) -> None:
        """Send the waiting writes, and raise the first failure."""
        await self._send([])

    async def send_and_read(self, scope: Scope, address: str, paths: list[str]) -> BackendRow | None:
        """Like `send`. Returns the row as it is afterwards, if reading it took no request of its own."""
        responses = await self._send([self._context.read_request(scope, address, paths)])
        return self._row_in(responses, scope, paths)

    def _remember(self, support: _BatchSupport) -> None:
        self._support = _batch_support[self._service] = support

    def _row_in(self, responses: list[ODataResponse], scope: Scope, paths: list[str]) -> BackendRow | None:
        with suppress(SpileError):
            if responses and responses[0].status == 200:
                return self._context.parse_row(scope, responses[0], paths)
        return None

    async def _send(self, reads: list[ODataRequest]) -> list[ODataResponse]:
        """Send the waiting writes: in one batch with the reads if possible, and what is left one by one.

        Returns the responses to the reads, or none if they did not go with the writes.
        """
        writes, self._pending = self._pending, []
        if writes and len(writes) + len(reads) > 1 and self._can_join(writes):
            responses = await self._send_batch(writes, reads)
            if (done := self._accept(writes, responses)) == len(writes):
                return responses[done:]
            writes = [
                each for each in writes[done:] if not (each.response and _contains(self._only_once, each))
            ]
        for request in writes:
            self._reached.append(request)
            await send_requests(self._context, {1: request})
        return []

    def _can_join(self, writes: list[ODataRequest]) -> bool:
        """Whether these writes may share a batch. It also gives each update its HTTP method."""
        if not self.joins or any(each.method == "GET" for each in writes):
            return False
        for update in (each for each in writes if isinstance(each, UpdateRequest)):
            if (method := first_method(self._context, update)) == "PUT":  # which needs a read first
                return False
            update.use(method)
        return True

    async def _send_batch(self, writes: list[ODataRequest], reads: list[ODataRequest]) -> list[ODataResponse]:
        """Return the responses, or none if the batch was refused as a whole."""
        context = self._context
        try:
            answer = await send_in_order(context.session, context.model, writes, reads)
        except SpileError as error:
            if error.code == "outcome_unknown":
                self._remember(_BatchSupport.NONE)
                self._reached += writes
            raise
        if isinstance(answer, list):
            return answer
        if answer.status not in _REFUSED_FOR_NOW:
            self._remember(_BatchSupport.NONE)
        return []

    def _accept(self, writes: list[ODataRequest], responses: list[ODataResponse]) -> int:
        """Return how many of the writes are done, or raise the failure that the next one would meet again."""
        answered = list(zip(writes, responses, strict=False))
        self._reached += writes[: len(answered)]
        for done, (request, response) in enumerate(answered):
            if self._accept_success(request, response):
                continue
            later = answered[done + 1 :]
            if self.stops_at_failure and not all(proves_refusal(each.as_http()) for _, each in later):
                self._remember(_BatchSupport.GOES_ON_AFTER_FAILURE)
                cause = f"The service went on after it had answered a step with {response.status}."
                raise SpileError("outcome_unknown", cause)
            if response.status in _FORM_REFUSED:
                for each in later:  # so that nothing that the service went on to do is done twice
                    self._accept_success(*each)
                return done
            self._context.accept(request, response)
        if 0 < len(answered) < len(writes):
            self._reached += writes
            raise SpileError("outcome_unknown", "The answer to the batch leaves out some of its requests.")
        return len(answered)

    def _accept_success(self, request: ODataRequest, response: ODataResponse) -> bool:
        """Keep a success, return False for a refusal, and raise for a response that proves neither."""
        if proves_success(response.as_http()):
            self._context.accept(request, response)
            return True
        if proves_refusal(response.as_http(), may_be_unsupported=isinstance(request, UpdateRequest)):
            return False
        raise inconclusive_error(self._context.model, response.as_http())


def _contains(requests: list[ODataRequest], request: ODataRequest) -> bool:
    """Whether this very request is listed: two new rows can be alike in all that is sent."""
    return any(each is request for each in requests)
