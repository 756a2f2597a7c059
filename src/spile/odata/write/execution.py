"""Execution of a write's steps, once the gate has allowed its plan."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from spile.core.plan import Change, SetTouch
from spile.errors import SpileError
from spile.odata.responses.errors import BackendError
from spile.odata.write.batch import ROW_BY_ROW, ChangesetError, ODataRequest, not_atomic_error
from spile.odata.write.context import WriteContext
from spile.odata.write.update_methods import send_requests
from spile.util.concurrency import gather_settled

if TYPE_CHECKING:
    from spile.store.locks import Lease

log = logging.getLogger(__name__)

_FRESH_SECONDS = 0.25


class WriteStep(ABC):
    """One planned change, to a row or as an action, with what a plan needs to show it and to run it."""

    context: WriteContext
    numbers: list[int]  # of the change requests that it serves, in order
    address = ""  # of the existing row that it writes
    once = False  # whether running it twice would do it twice
    shortfall = ""  # what `finish` found to be missing of the change, in sentences
    took_effect = True  # False if `finish` found nothing of it

    @abstractmethod
    def touches(self) -> list[SetTouch]:
        """The operations that the policy must allow."""

    @abstractmethod
    def describe(self, for_caller: bool) -> list[Change]:
        """The changes as the caller's preview, or else an approver, sees them."""

    @abstractmethod
    def audit_rows(self) -> list[str]:
        """The operation on each row, for `Plan.audit_rows`. After `finish`, new rows have their keys."""

    @abstractmethod
    def why_not_undoable(self) -> str:
        """The reason that it cannot be undone, or an empty string."""

    @abstractmethod
    def planned_state(self) -> list[str]:
        """The visible state of the rows that this step read. An approval lapses when it changes."""

    @abstractmethod
    def requests(self) -> list[ODataRequest]:
        """The HTTP requests that make the change."""

    @abstractmethod
    def lock_names(self) -> Iterable[str]:
        """The locks that keep other writers from its rows, from the recheck until it has finished."""

    @abstractmethod
    async def recheck(self) -> None:
        """Raise `conflict` if what no ETag guards has changed since the plan was made."""

    async def send_without_changeset(self) -> bool:
        """Make a change that no changeset can hold. Returns False if `requests` are to be sent instead."""
        return False

    @abstractmethod
    async def finish(self) -> None:
        """Read what the write has stored. The write has happened, so this does not fail."""

    @abstractmethod
    def result(self, number: int) -> dict[str, Any]:
        """The answer to the change request of that number."""

    @abstractmethod
    async def read_back(self) -> dict[str, Any]:
        """Read the rows of a write whose response was lost."""

    @abstractmethod
    async def find_conflict(self) -> SpileError | None:
        """After a refused ETag: the `conflict` error with the current values, if the row has changed."""


class StepExecutor:
    """The runner of one plan's steps: it locks and rechecks their rows, sends them and builds the answer."""

    def __init__(self, context: WriteContext, steps: Sequence[WriteStep], as_list: bool) -> None:
        """With `as_list`, the answer is a list of results even for one change."""
        self._context = context
        self._as_list = as_list
        self._steps = {step.numbers[0]: step for step in steps}
        self._step_by_request = {number: step for step in steps for number in step.numbers}
        self._requests, self._step_number_by_content_id = self._number_requests()
        # The store may have taken its time to load since the rows were read.
        self._planned_at = context.read_at or time.monotonic()
        self._no_approval_wait = False

    def _number_requests(self) -> tuple[dict[int, ODataRequest], dict[int, int]]:
        """The HTTP requests by `Content-ID`, and the number of the step that each belongs to.

        A step's first request has the step's number, which is what `$1` refers to.
        """
        requests, step_numbers, last_id = {}, {}, len(self._step_by_request)
        for number, step in self._steps.items():
            for index, request in enumerate(step.requests()):
                if index:
                    last_id += 1
                content_id = last_id if index else number
                requests[content_id], step_numbers[content_id] = request, number
        return requests, step_numbers

    def note_no_approval_wait(self) -> None:
        """Record that no person was asked since planning, so the rows read then may still be fresh."""
        self._no_approval_wait = True

    def _is_fresh(self, lease: "Lease") -> bool:
        """Whether the plan's own read was just before the write, with no writer of any process between."""
        undisturbed = lease.previous_holder_left_at < self._context.started_at
        return self._no_approval_wait and undisturbed and time.monotonic() - self._planned_at < _FRESH_SECONDS

    async def run(self) -> dict[str, Any]:
        """Make the changes, and return the answer's value."""
        names = {name for step in self._steps.values() for name in step.lock_names()}
        async with self._context.store.locks.hold(names) as lease:
            try:
                await self._write(lease)
                return self._answer()
            finally:
                await self._context.read_versions.store.save()

    async def _write(self, lease: "Lease") -> None:
        if not self._is_fresh(lease):
            await gather_settled([step.recheck for step in self._steps.values()])
        lease.require_held()
        await self.send()

    async def send(self) -> None:
        """Send the steps and read their results. Their rows must be locked, and checked since."""
        try:
            await self._send()
        except ChangesetError as failure:
            number = self._step_number_by_content_id.get(failure.number or 0)
            raise self._name_failed_change(await self._explain(failure.error, number), number) from None
        except SpileError as error:
            raise await self._explain(error, None) from None
        with _logging_failure():
            await gather_settled([step.finish for step in self._steps.values()])
        await self._check_effect()

    async def _check_effect(self) -> None:
        """Raise if the rows show nothing of the write, or not all of an undo."""
        steps = self._steps.values()
        shortfall = " ".join(step.shortfall for step in steps if step.shortfall)
        if shortfall and (self._context.is_undo or not any(step.took_effect for step in steps)):
            message = f"The service reported success, but a read shows otherwise. {shortfall}"
            raise await self._explain(SpileError("outcome_unknown", message), None)

    def audit_rows(self) -> list[str]:
        with _logging_failure():
            return [row for step in self._steps.values() for row in step.audit_rows()]
        return []

    def _result(self, number: int) -> dict[str, Any]:
        with _logging_failure():
            return self._step_by_request[number].result(number)
        return {"notes": ["The change was made, but Spile failed to describe it. A read shows the result."]}

    def _answer(self) -> dict[str, Any]:
        results = [self._result(number) for number in sorted(self._step_by_request)]
        value: dict[str, Any] = {"results": results} if self._as_list else results[0]
        if messages := self._context.messages:
            value["messages"] = list(dict.fromkeys(messages))
        return value

    async def _send(self) -> None:
        if len(self._steps) == 1 and await self._steps[1].send_without_changeset():
            return
        if len(self._requests) > 1 and not self._context.model.batch_supported:
            raise not_atomic_error("the service has no $batch", ROW_BY_ROW)
        if self._requests:
            await send_requests(self._context, self._requests)

    async def _explain(self, error: SpileError, number: int | None) -> SpileError:
        """Add a read-back to an unknown outcome, and say what a 412 or 428 means."""
        if error.code == "outcome_unknown":
            found = await gather_settled([partial(_read_back, step) for step in self._steps.values()])
            error.details["readBack"] = found if self._as_list else found[0]
        elif isinstance(error, BackendError) and error.status == 412:
            for step in [self._steps[number]] if number else self._steps.values():
                with suppress(SpileError):
                    if conflict := await step.find_conflict():
                        return conflict
        elif isinstance(error, BackendError) and error.status == 428:
            cause = "It wants an ETag but gave the row none, and Spile never writes with If-Match: *."
            return SpileError("unsupported", f"{error.message}. {cause}")
        return error

    def _name_failed_change(self, error: SpileError, number: int | None) -> SpileError:
        if (count := len(self._step_by_request)) == 1:
            return error
        number = number and self._context.undone_numbers.get(number, number)
        which = f"Change {number} failed." if number else "The service does not say which failed."
        error.message = f"None of the {count} changes was made. {which} {error.message}"
        if number:
            error.details["failedChange"] = number
        return error


async def _read_back(step: WriteStep) -> dict[str, Any]:
    with _logging_failure(), suppress(SpileError):
        return await step.read_back()
    return {"state": "Reading back failed too."}


@contextmanager
def _logging_failure() -> Iterator[None]:
    """Log an exception and go on: once a write is sent, no failure may hide what became of it."""
    try:
        yield
    except Exception:
        log.exception("Spile failed after sending a write")
