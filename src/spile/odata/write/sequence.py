"""Requests that must run in order and need no answer in between, sent as one `$batch` where that is safe.

Each write is a changeset of its own: a changeset has no order, and Gateway by default takes one operation.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from spile.connect.outcome import InconclusiveResponseError, proves_refusal, proves_success
from spile.errors import SpileError
from spile.odata.paths import Scope
from spile.odata.write.batch import ODataRequest, ODataResponse, inconclusive_error, send_in_order
from spile.odata.write.context import WriteContext
from spile.odata.write.rows import BackendRow
from spile.odata.write.serializer import UpdateRequest
from spile.odata.write.update_methods import first_method, send_requests

_NOT_IN_THIS_FORM = (405, 501)
# With such a status, an answer that proves nothing still says that the request is not running any more.
_ENDED = (200, 201, 204, 400, 403, 404, 406)
_MAX_WRITES = 20  # in one batch, which has to end within the timeout of one request
_NOT_THIS_TIME = (413, 429)

# Whether the last such batch worked in this process, by system and service.
_batch_worked: dict[tuple[str, str], bool] = {}


class RequestSequence:
    """Writes that wait until an answer is needed, and then go together with the read that gives it."""

    def __init__(
        self, context: WriteContext, can_repeat: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """A firewall may answer each `$batch` with a page, which does not prove that nothing has run.

        The writes then go one by one if `can_repeat` finds that safe. Without it, they share a batch only
        once the service has answered one.
        """
        self._context = context
        self._service = context.system.fingerprint, context.service_name
        self._can_repeat = can_repeat
        self._pending: list[ODataRequest] = []
        self._reached: list[ODataRequest] = []
        self._only_once: list[ODataRequest] = []

    @property
    def joins(self) -> bool:
        """Whether requests go together."""
        context = self._context
        worked = _batch_worked.get(self._service, self._can_repeat is not None)
        return worked and context.joins_requests and context.model.batch_supported

    @property
    def stops_at_failure(self) -> bool:
        """Whether nothing runs after a request that fails. V4 prescribes that for a batch; V2 goes on."""
        return self._context.model.version == 4 or not self.joins

    async def add(self, request: ODataRequest, *, once: bool = False) -> None:
        """A write that must run only `once` shares a batch only if the service has answered one before."""
        alone = once and not _batch_worked.get(self._service)
        if alone or len(self._pending) >= _MAX_WRITES:
            await self.send()
        self._pending.append(request)
        self._only_once += [request] if once else []
        if alone:
            await self.send()

    async def try_batch(self, scope: Scope, address: str, paths: list[str]) -> BackendRow | None:
        """Find out by a read whether the service takes a batch, unless that is known. Returns its row."""
        if self.joins and self._service not in _batch_worked:
            with suppress(SpileError):
                responses = await self._send_batch([], self._context.read_request(scope, address, paths))
                return self._row_in(next(iter(responses), None), scope, paths)
        return None

    def may_have_run(self, request: ODataRequest) -> bool:
        """False for a request that was not sent, or that the service did not get to."""
        return _holds(self._reached, request)

    def take_back(self) -> None:
        """Drop the writes that have not been sent."""
        self._pending.clear()

    async def send(self) -> None:
        """Send the waiting writes, and raise the first failure."""
        await self._send(None)

    async def send_and_read(self, scope: Scope, address: str, paths: list[str]) -> BackendRow | None:
        """Like `send`. Returns the row as it is afterwards, if reading it took no request of its own."""
        response = await self._send(self._context.read_request(scope, address, paths))
        return self._row_in(response, scope, paths)

    def _row_in(self, response: ODataResponse | None, scope: Scope, paths: list[str]) -> BackendRow | None:
        with suppress(SpileError):
            if response and response.status == 200:
                return self._context.parse_row(scope, response, paths)
        return None

    async def _send(self, read: ODataRequest | None) -> ODataResponse | None:
        writes, self._pending = self._pending, []
        if writes and len(writes) + bool(read) > 1 and self._can_join(writes):
            responses = await self._send_batch(writes, read)
            if (done := self._accept(writes, responses)) == len(writes):
                return next(iter(responses[done:]), None)
            writes = [each for each in writes[done:] if not (each.response and _holds(self._only_once, each))]
        for request in writes:
            self._reached.append(request)
            await send_requests(self._context, {1: request})
        return None

    def _can_join(self, writes: list[ODataRequest]) -> bool:
        if not self.joins or any(each.method == "GET" for each in writes):
            return False
        for update in (each for each in writes if isinstance(each, UpdateRequest)):
            if (method := first_method(self._context, update)) == "PUT":  # which needs a read first
                return False
            update.use(method)
        return True

    async def _send_batch(self, writes: list[ODataRequest], read: ODataRequest | None) -> list[ODataResponse]:
        """Return the responses, or none if the batch was refused as a whole."""
        context = self._context
        try:
            answer = await send_in_order(context.session, context.model, writes, read)
        except SpileError as error:
            if error.code == "outcome_unknown":
                _batch_worked[self._service] = False
                ended = isinstance(error, InconclusiveResponseError) and error.response.status in _ENDED
                repeatable = not any(_holds(self._only_once, each) for each in writes)
                if ended and repeatable and self._can_repeat and await self._can_repeat():
                    return []
                self._reached += writes
            raise
        if isinstance(answer, list):
            _batch_worked[self._service] = True
            return answer
        if answer.status not in _NOT_THIS_TIME:
            _batch_worked[self._service] = False
        return []

    def _accept(self, writes: list[ODataRequest], responses: list[ODataResponse]) -> int:
        """Return how many of the writes are done, or raise the failure that the next one would meet again."""
        model = self._context.model
        self._reached += writes[: len(responses)]
        for done, (request, response) in enumerate(zip(writes, responses, strict=False)):
            if proves_success(response.as_http()):
                self._context.accept(request, response)
                continue
            later = responses[done + 1 : len(writes)]
            if model.version == 4 and not all(proves_refusal(each.as_http()) for each in later):
                cause = f"The service went on after it had answered a step with {response.status}."
                raise SpileError("outcome_unknown", cause)
            if not proves_refusal(response.as_http(), may_be_unsupported=isinstance(request, UpdateRequest)):
                raise inconclusive_error(model, response.as_http())
            if response.status in _NOT_IN_THIS_FORM:
                self._accept_later(writes[done + 1 :], later)
                return done
            self._context.accept(request, response)
        if 0 < len(responses) < len(writes):
            self._reached += writes
            raise SpileError("outcome_unknown", "The answer to the batch leaves out some of its requests.")
        return min(len(responses), len(writes))

    def _accept_later(self, writes: list[ODataRequest], responses: list[ODataResponse]) -> None:
        """Keep what V2 has done after a refused write, so that none of it is done twice."""
        for request, response in zip(writes, responses, strict=False):
            if proves_success(response.as_http()):
                self._context.accept(request, response)
            elif not proves_refusal(
                response.as_http(), may_be_unsupported=isinstance(request, UpdateRequest)
            ):
                raise inconclusive_error(self._context.model, response.as_http())


def _holds(requests: list[ODataRequest], request: ODataRequest) -> bool:
    """Whether it is this very request: two new rows can be alike in all that is sent."""
    return any(each is request for each in requests)
