"""The execution of a write that the policy and any approver have allowed."""

import logging
import time

from spile.core.partial_write import PartialWriteError
from spile.core.permit import write_permit
from spile.core.plan import Answer, Plan, SetTouch, Undo, with_notes
from spile.errors import SpileError
from spile.gate.change_status import WriteOutcome
from spile.gate.context import GateContext
from spile.gate.request import GateRequest

log = logging.getLogger(__name__)


class WriteRunner:
    """One allowed write: it is logged and journalled, sent under a permit, and its outcome is stored."""

    def __init__(self, context: GateContext, request: GateRequest, plan: Plan, change_id: str) -> None:
        self._context = context
        self._request = request
        self._plan = plan
        self._change_id = change_id
        self._started = time.time()

    async def run(self, decision_entry: bytes, approval_id: str) -> Answer:
        """Send the write once `decision_entry` and the journal entry are safely stored."""
        await self._record_start(decision_entry, approval_id)
        try:
            with write_permit():
                answer = await self._plan.run()
        except PartialWriteError as error:
            error.details["changeId"] = self._change_id
            unknown = error.code == "outcome_unknown"
            await self._record_outcome(
                error.message, "unknown" if unknown else "incomplete", error.undo, error
            )
            raise
        except SpileError as error:
            if error.code == "outcome_unknown":
                error.details.setdefault("changeId", self._change_id)
                await self._record_outcome(error.message, "unknown", error=error)
            else:
                await self._record_failure(error)
            raise
        except Exception as error:
            log.exception("Change %s failed inside Spile", self._change_id)
            message = "The call failed inside Spile, and may have written: read the data before trying again."
            await self._record_outcome(message, "unknown")
            raise SpileError("outcome_unknown", message, changeId=self._change_id) from error
        if self._plan.job:
            return answer
        undoable = answer.undo or self._plan.undo
        # For an activation, a release or a test run, an id would only invite a futile undo.
        on_rows = any(isinstance(each, SetTouch) for each in self._plan.touches)
        if isinstance(answer.value, dict) and (undoable or on_rows):
            answer.value = {**answer.value, "changeId": self._change_id}
        elif undoable:
            answer.value = f"{answer.value}\nchangeId: {self._change_id}"
        state: WriteOutcome = "incomplete" if answer.incomplete else "done"
        recorded = await self._record_outcome(answer.value, state, answer.undo)
        if not recorded and isinstance(answer.value, dict):
            note = "The change was made, but the journal missed its outcome, so undo may not work."
            answer.value = with_notes(answer.value, [note])
        return answer

    async def _record_start(self, decision_entry: bytes, approval_id: str) -> None:
        plan, request = self._plan, self._request
        try:
            await self._context.audit.commit(decision_entry)
            await self._context.journal.begin(
                self._change_id, request.caller, request.base_tool, plan, approval_id
            )
        except SpileError as error:
            await self._record_failure(error)
            raise

    async def _record_outcome(
        self,
        value: dict[str, object] | str,
        state: WriteOutcome,
        undo: Undo | None = None,
        error: SpileError | None = None,
    ) -> bool:
        """Store the outcome, and return whether that worked.

        It never raises: the write has happened, and the caller must hear of it.
        """
        known = state != "unknown"
        try:
            await self._context.journal.finish(self._change_id, state, undo, error)
            check, changed = self._plan.repeat_check, self._plan.changed_rows if known else {}
            outcome = await check.outcome(value, known=known) if check else None
            await self._context.store.idempotency.finish(self._change_id, outcome, changed, self._started)
        except Exception:
            log.exception("The outcome of change %s is not in the journal", self._change_id)
            return False
        return True

    async def _record_failure(self, error: SpileError) -> None:
        try:
            await self._context.journal.finish(self._change_id, "failed", error=error)
        except SpileError:
            log.warning("The failure of change %s is not in the journal", self._change_id)
