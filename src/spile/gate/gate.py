"""The gate's public interface, which is the only way from a plan to its answer."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio

from spile.core.caller import Caller
from spile.core.plan import Answer, Plan, SetTouch, Touch
from spile.core.service_names import NamesLookup, no_names
from spile.errors import SpileError
from spile.gate.approvals.records import Approval, WaitingObserver
from spile.gate.audit.call_record import FinishedCall
from spile.gate.audit.log import AuditLog, encode_entry
from spile.gate.call_limits import CallLimits
from spile.gate.context import GateContext
from spile.gate.pipeline import CallPipeline
from spile.gate.policy.decision import PolicyDecision
from spile.gate.policy.model import Policy
from spile.gate.request import GateRequest
from spile.settings.schema import Settings
from spile.store.state import StateStore

if TYPE_CHECKING:
    from spile.gate.approvals.service import ApprovalService
    from spile.gate.journal import Journal


class Gate:
    """The checkpoint that runs every call: it applies the policy, gets approvals and writes the audit log."""

    def __init__(self, settings: Settings, store: StateStore, names_of: NamesLookup = no_names) -> None:
        """The gate closes `store` when it is closed itself, since its last writes still need it."""
        self._context = GateContext(settings, store, names_of)
        self._running_writes: dict[asyncio.Task[Answer], CallPipeline] = {}
        self._closing = False

    @property
    def policy(self) -> Policy:
        return self._context.policy_engine().policy

    @property
    def writes_enabled(self) -> bool:
        return self._context.policy_engine().writes_enabled

    @property
    def policy_fault(self) -> str:
        """Why every call is refused, while the policy file is broken; else empty."""
        return self._context.policy_engine().fault

    @property
    def keeps_audit_log(self) -> bool:
        """Whether calls are logged, which the policy settles at start-up."""
        return self._context.keeps_audit_log

    @property
    def approvals(self) -> "ApprovalService":
        return self._context.approval_service

    @property
    def journal(self) -> "Journal":
        return self._context.journal

    @property
    def accepts_sign_in_approvals(self) -> bool:
        """Whether a sign-in can approve. It cannot if the database holds the key that signs for it."""
        return self._context.store.key_is_outside_database

    @property
    def audit(self) -> AuditLog:
        """The audit log, for searching and verifying it."""
        return self._context.audit

    def add_observer(self, observer: Callable[[FinishedCall], None]) -> None:
        """Tell `observer` of each call as it ends, on the event loop."""
        self._context.observers.append(observer)

    def observe_waiting(self, observer: WaitingObserver) -> None:
        """Tell `observer` once of each call that is left waiting for a person. It must return at once."""
        self._context.on_waiting = observer

    def is_tool_listed(self, names: Iterable[str], writes: bool) -> bool:
        """Whether clients are shown a tool, given its own name and those of the tools behind it."""
        return self._context.policy_engine().is_tool_listed(tuple(names), writes)

    def may_read(self, caller: Caller, touch: Touch) -> bool:
        """Whether the caller may read this without approval. For filtering lists; nothing is logged."""
        return self._context.policy_engine().may_read(caller, touch)

    def no_rule_denies(self, caller: Caller, touch: SetTouch) -> bool:
        """Whether no rule denies this to the caller, as for showing it to an approver. Nothing is logged."""
        return self._context.policy_engine().no_rule_denies(caller, touch)

    def check_job(self, caller: Caller, touches: Iterable[Touch]) -> PolicyDecision:
        """Raise unless the policy, as it is now, allows these writes. Nothing is logged."""
        return self._context.policy_engine().check_job(caller, touches)

    async def finish_job(
        self,
        change_id: str,
        caller: Caller,
        counts: Mapping[str, int],
        unwritten: int,
        audit_details: Mapping[str, Any],
        refusal: SpileError | None,
    ) -> None:
        """Log and journal the end of a job, and refund the rows that were charged and not written.

        `refusal` says why no row was written, if every row that was tried failed.
        """
        context, entry = self._context, await self.journal.get(change_id, caller)
        if entry.status.outcome != "running":
            return
        succeeded = not counts.get("failed") and not counts.get("pending")
        await self.journal.finish(
            entry.id, "failed" if refusal else "done" if succeeded else "incomplete", error=refusal
        )
        facts = {"user": caller.name, "tool": entry.tool, "changeId": entry.id, "success": succeeded}
        facts |= {"subject": caller.subject} if caller.subject else {}
        where = {"systems": entry.systems, "params": {"resolved": audit_details}}
        context.audit.add(encode_entry("job", {**facts, **counts, **where}))
        await context.audit.persist()
        limits = CallLimits(context.rate_limiter, self.policy.limits, caller.id)
        await limits.refund_writes(unwritten, entry.time.timestamp())

    async def explain(self, request: GateRequest) -> tuple[PolicyDecision, dict[Touch, list[str]]]:
        """The policy's decision on a call, and the rules that match each touch.

        Nothing is logged or run. Raises the error that the call would be denied with.
        """
        plan, decision = await self.evaluate(request)
        engine = self._context.policy_engine()
        return decision, {touch: engine.rules_for(request.caller, touch) for touch in plan.touches}

    async def evaluate(self, request: GateRequest) -> tuple[Plan, PolicyDecision]:
        """A call's plan, which must not be run, and the policy's decision on it. Nothing is logged."""
        pipeline = CallPipeline(self._context, self._context.policy_engine(), request)
        pipeline.check_tool()
        return await pipeline.plan_and_evaluate(), pipeline.decision

    async def run(self, request: GateRequest) -> Answer:
        """Plan a call, check it, and run it if it is allowed. Every outcome is in the audit log."""
        return await self._run(request, None)

    async def complete(
        self,
        approval_id: str,
        caller: Caller,
        rebuild: Callable[[str, dict[str, Any]], Awaitable[GateRequest]],
    ) -> Answer:
        """Plan an approved call again from its tool and arguments, and run it if nothing differs."""
        approval = await self._context.approval_checker.get_for_completion(approval_id, caller)
        return await self._run(await rebuild(approval.proposal.tool, approval.proposal.arguments), approval)

    async def _run(self, request: GateRequest, approval: Approval | None) -> Answer:
        pipeline = CallPipeline(self._context, self._context.policy_engine(), request, approval)
        if not request.writes:
            return await pipeline.run()
        if self._closing and not pipeline.nested_in_write:
            raise _shutdown_error()
        # In a task of its own, a write that has begun outlives the cancellation of its call.
        task = asyncio.create_task(pipeline.run())
        self._running_writes[task] = pipeline
        task.add_done_callback(self._forget_write)
        try:
            await asyncio.wait([task])
        finally:
            if not pipeline.started:
                task.cancel()
        if task.cancelled():
            raise _shutdown_error()
        return task.result()

    def _forget_write(self, task: asyncio.Task[Answer]) -> None:
        del self._running_writes[task]
        if not task.cancelled():
            task.exception()  # it is in the audit log, even if no caller is left to hear of it

    async def aclose(self) -> None:
        """Let running writes finish, then close the audit log and the store."""
        self._closing = True
        closing = asyncio.create_task(self._close())
        # Clients close the input and soon send SIGTERM, which asks for what is happening already.
        with anyio.CancelScope(shield=True):
            while not closing.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([closing])
        closing.result()

    async def _close(self) -> None:
        for task, pipeline in self._running_writes.items():
            if not (pipeline.started or pipeline.nested_in_write):
                task.cancel()
        while self._running_writes:
            await asyncio.wait(list(self._running_writes))
        await self._context.aclose()


def _shutdown_error() -> SpileError:
    return SpileError("backend_error", "Spile is shutting down, so nothing was changed.")
