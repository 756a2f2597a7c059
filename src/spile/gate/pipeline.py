"""The stages of one call: policy checks, rate limits, planning, approval, execution and audit."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from spile.core.idempotency import PossibleRepeat, RepeatCheck
from spile.core.permit import write_permit
from spile.core.plan import Answer, JobTerms, Plan, Touch, with_notes
from spile.errors import SpileError
from spile.gate.approvals.records import Approval, ProposalBackground, is_irreversible, visibility_fingerprint
from spile.gate.audit.call_record import CallRecord
from spile.gate.call_limits import CallLimits
from spile.gate.context import GateContext
from spile.gate.idempotency import EarlierWrite, find_earlier_write
from spile.gate.policy.decision import DENIAL_CODES, PolicyDecision, plain_reason
from spile.gate.policy.engine import PolicyEngine, systems_of
from spile.gate.request import (
    COMPLETE_APPROVAL,
    ApprovedList,
    GateRequest,
    OuterCall,
    as_outer_call,
    is_inside_write,
    outer_call,
)
from spile.gate.write_runner import WriteRunner
from spile.store.records import new_id
from spile.util.concurrency import call_scope


class CallPipeline:
    """One call on its way through the gate."""

    def __init__(
        self,
        context: GateContext,
        engine: PolicyEngine,
        request: GateRequest,
        approval: Approval | None = None,
    ) -> None:
        """With an `approval`, this call completes that approval."""
        self.started = False  # once true, a write runs to its end even if its call is cancelled
        self.nested_in_write = is_inside_write()
        self.decision = PolicyDecision()
        self._context = context
        self._store = context.store
        self._engine = engine
        self._request = request
        self._completing = approval
        self._asked_person = False  # between planning and running
        self._approval = approval  # that it runs under, unless that is a grant
        self._has_used_approval = False
        self._repeats = ""  # the id of the change whose outcome it is answered with
        self._outer = outer_call()
        self._record = CallRecord(request, engine.policy.mode, self._outer, context.system_labels)
        self._limits = CallLimits(context.rate_limiter, engine.policy.limits, request.caller.id)
        self._unplanned: RepeatCheck | None = None  # of a write that could not be planned

    async def run(self) -> Answer:
        """Take the call through every stage, and log its decision and its result however it ends."""
        try:
            # An inner call does not plan under the outer one's permit.
            with write_permit(False), call_scope(self):
                answer = await self._run_stages()
        except BaseException as error:
            if not self._record.decided:
                self._context.audit.add(self._record.stopped_entry(error, self.decision.reason))
            if isinstance(error, SpileError) and self._record.touches:  # and not again in an outer call
                await self._limits.charge_conflict(error)
            await self._finish(error, 0)
            raise
        await self._finish(None, answer.rows)
        return answer

    def check_tool(self) -> None:
        """Check the call by its tool's name, before anything is read for it."""
        request, outer = self._request, self._outer
        self._engine.check_tool(request, self.decision)
        if outer and not outer.may_write and request.writes and request.base_tool != COMPLETE_APPROVAL:
            raise SpileError("writes_disabled", f"{outer.tool} only reads, so it cannot call {request.tool}.")

    async def plan_and_evaluate(self) -> Plan:
        """Build the plan and check it against the policy, which fills `decision`."""
        self._request.approved_list = self._find_approved_list
        self._request.row_allowance = self._limits.row_allowance
        try:
            plan = self._record.plan = await self._request.plan(self._check_touches)
        except PossibleRepeat as failure:
            self._unplanned = failure.check
            raise failure.error from None
        self._check_touches(plan.touches)
        self._engine.check_plan(self._request, plan, list(self._record.touches), self.decision)
        return plan

    async def _find_approved_list(self) -> ApprovedList | None:
        return await self._context.approval_checker.find_list(self._request, self._completing)

    def _check_touches(self, touches: Iterable[Touch]) -> None:
        listed = dict.fromkeys(touches)
        self._record.touches.update(listed)
        self._engine.check_touches(self._request.caller, listed, self.decision)

    async def _run_stages(self) -> Answer:
        self.check_tool()
        await self._limits.admit(counts_as_call=not self._completing, reads=not self._request.writes)
        try:
            plan = await self.plan_and_evaluate()
        except SpileError as error:
            # The first call's own effect can be what stops its repeat from being planned.
            if error.code not in DENIAL_CODES and (earlier := await self._find_unplanned_repeat()):
                return await self._replay(earlier)
            raise
        if plan.preview:
            rows = await self._limits.charge_preview(plan)
            self._log_allowed("preview", "Shown, and not run.")
            facts = (
                await plan.job.preview(self._limits.row_allowance) if plan.job and plan.job.preview else {}
            )
            return Answer(_preview(plan, self.decision, facts), rows, rows)
        if plan.job and plan.job.resumes and self.decision.level in ("confirm", plan.job.approval_level):
            self.decision.level = None  # a person has given as much for these very rows
        if plan.writes or self.decision.level or self._completing:
            await self._store.import_database()
            await self._identify_systems(plan)
        if self.decision.level and not self._completing:
            if earlier := await self._find_repeat(plan.repeat_check):
                return await self._replay(earlier)
            if _changes_data(plan):
                await self._limits.check_write(plan)
        approval, is_grant = await self._obtain_approval(plan)
        self._approval = None if is_grant else approval
        if not self._asked_person:
            plan.on_no_approval_wait()
        self.started = True
        return await self._execute(plan, approval, is_grant)

    async def _identify_systems(self, plan: Plan) -> None:
        """Resolve the plan's systems. One that names none, as an extension's, is approved for them all."""
        configured, names = self._context.system_labels, systems_of(plan)
        if not names and (self.decision.level or self._completing):
            names = set(configured)
        assert self._request.identify is not None
        plan.systems = {
            name: await self._request.identify(name)
            for name in sorted(names)
            if name.partition("/")[0] in configured
        }

    async def _obtain_approval(self, plan: Plan) -> tuple[Approval | None, bool]:
        """The approval that lets the plan run, if it needs one, and whether that is a grant."""
        request, decision, approval = self._request, self.decision, self._completing
        if approval is None and decision.level is None:
            return None, False
        checker, is_new = self._context.approval_checker, False
        if approval is None:
            if found := await checker.find(request, plan, decision):
                return found
            approval, is_new = await checker.create(request, plan, decision, self._background(plan))
        self._record.approval["approvalId"] = approval.id
        if approval.state == "pending":
            self._asked_person = True
            shown = self._engine.changes_visible_to_caller(request, plan)
            may_read = partial(self._engine.may_read, request.caller)
            on_waiting = self._context.on_waiting if is_new else None
            approval = await checker.ask_client(approval, request, shown, may_read, on_waiting)
            await self._identify_systems(plan)  # a destination can change while a person decides
        await checker.check(approval, request, plan, decision)
        return approval, False

    def _background(self, plan: Plan) -> ProposalBackground:
        settings = self._context.settings
        return ProposalBackground(
            facts=plan.facts(),
            causes=self._engine.approval_causes(self._request.caller, plan, self.decision.level),
            production=[
                name for name in plan.systems if (system := settings.system(name)) and system.production
            ],
            visibility=visibility_fingerprint(settings),
            is_undo=bool(plan.undoes),
        )

    async def _execute(self, plan: Plan, approval: Approval | None, is_grant: bool) -> Answer:
        if plan.blocked_by:
            raise SpileError("conflict", f"Nothing was done. {plan.blocked_by}")
        plan.row_allowance = self._limits.row_allowance
        with as_outer_call(self._as_outer_call()):
            if job := plan.job:
                job.approval_level = self.decision.level or job.approval_level
                if job.resumes and plan.writes:
                    return await self._resume(plan, job, approval)
            if _changes_data(plan):
                return await self._write(plan, approval, is_grant)
            rule, reason = await self._consume_approval(approval, is_grant)
            if self._engine.counts_as_write(self._request):
                await self._context.audit.commit(
                    self._record.allowed_entry(rule, reason, self.decision.waived)
                )
            else:
                self._log_allowed(rule, reason)
            answer = await plan.run()
        if (unpaid := answer.rows - answer.rows_charged) > 0:
            answer.rows_charged += await self._limits.charge_rows(
                unpaid, 0 if self._request.writes else unpaid
            )
        return answer

    async def _consume_approval(self, approval: Approval | None, is_grant: bool) -> tuple[str, str]:
        """Use up the approval, unless it is a grant. Returns the rule and the reason for the audit log."""
        if approval is None or approval.decision is None:
            return "allowed", "The policy allows it."
        self._record.approval = {"approvalId": approval.id, "approver": approval.decision.by}
        if not is_grant:
            await self._context.approval_checker.consume(approval, approval.decision)
            self._has_used_approval = True
        return "granted" if is_grant else "approved", f"Settled by {approval.decision.how}."

    async def _write(self, plan: Plan, approval: Approval | None, is_grant: bool) -> Answer:
        change_id = new_id()
        if plan.job:
            plan.job.change_id = change_id
        if earlier := await self._find_repeat(plan.repeat_check, change_id):
            if self._completing:  # it is settled either way, and only one completion of it may succeed
                await self._consume_approval(approval, is_grant)
            return await self._replay(earlier)
        try:
            async with self._limits.charging_write(plan):
                rule, reason = await self._consume_approval(approval, is_grant)
                self._record.change_id = change_id
                decision_entry = self._record.allowed_entry(rule, reason, self.decision.waived)
                return await WriteRunner(self._context, self._request, plan, change_id).run(
                    decision_entry, approval.id if approval else ""
                )
        except SpileError as error:
            if plan.repeat_check and error.code != "outcome_unknown":
                with suppress(SpileError):
                    await self._store.idempotency.release(change_id)
            raise

    async def _resume(self, plan: Plan, job: JobTerms, approval: Approval | None) -> Answer:
        """Let a job go on that was approved, charged and journalled when it began."""
        self._record.change_id = job.change_id
        grounds = (
            await self._consume_approval(approval, False) if approval else ("resumed", "It has begun before.")
        )
        await self._context.audit.commit(self._record.allowed_entry(*grounds, self.decision.waived))
        with write_permit():
            return await plan.run()

    def _as_outer_call(self) -> OuterCall:
        request, outer = self._request, self._outer
        writes = request.writes and request.base_tool != COMPLETE_APPROVAL
        may_write = writes or (request.base_tool == COMPLETE_APPROVAL and (outer is None or outer.may_write))
        return OuterCall(self._record.id, request.tool, may_write, writes or self.nested_in_write)

    def _log_allowed(self, rule: str, reason: str) -> None:
        self._context.audit.hold(self._record.allowed_entry(rule, reason, self.decision.waived))

    async def _replay(self, earlier: EarlierWrite) -> Answer:
        self._repeats = earlier.change_id
        self._log_allowed(
            "repeated", f"Answered with the outcome of change {earlier.change_id}; nothing was sent."
        )
        return await earlier.replay()

    async def _find_repeat(self, check: RepeatCheck | None, claim_as: str = "") -> EarlierWrite | None:
        return await find_earlier_write(self._store.idempotency, check, claim_as) if check else None

    async def _find_unplanned_repeat(self) -> EarlierWrite | None:
        if self._unplanned and not self._completing:
            await self._store.import_database()
            with suppress(SpileError):
                return await self._find_repeat(self._unplanned)
        return None

    async def _finish(self, error: BaseException | None, rows: int) -> None:
        self._context.audit.add(self._record.result_entry(error, rows))
        if self._context.observers:
            self._context.notify_observers(self._record.summary(error, rows))
        if not isinstance(error, asyncio.CancelledError):
            await self._context.audit.persist()
        if self._approval and (error is None or isinstance(error, SpileError)):
            await self._context.approval_checker.store_outcome(
                self._approval,
                self._record.plan,
                error,
                has_started=self.started,
                used=self._has_used_approval,
                repeats=self._repeats,
            )


def _changes_data(plan: Plan) -> bool:
    """A plan that names no system, as an extension's, gets no permit: only its inner calls can write."""
    return plan.writes and bool(systems_of(plan))


def _preview(plan: Plan, decision: PolicyDecision, facts: dict[str, Any]) -> dict[str, Any]:
    notes = []
    if decision.level:
        needed = "the user's confirmation" if decision.level == "confirm" else "an approver"
        notes.append(f"The real call needs {needed}. {plain_reason(decision.reason)}")
    if is_irreversible(plan):
        notes.append("This cannot be undone.")
    return with_notes({"preview": msgspec.to_builtins(plan.changes), **facts}, notes)
