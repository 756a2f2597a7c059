"""The two audit entries of a call: the decision before it runs, and the result after it."""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from spile.core.plan import Plan, SetTouch, Touch
from spile.errors import ErrorCode, SpileError
from spile.gate.audit.argument_masking import mask_arguments, mask_unless_name
from spile.gate.audit.log import encode_entry
from spile.gate.policy.decision import DENIAL_CODES
from spile.gate.request import ConfirmationPending, GateRequest, OuterCall
from spile.store.records import new_id

_MAX_REASON_LENGTH = 600


@dataclass(frozen=True, slots=True)
class FinishedCall:
    """A summary of a call that has ended, for observers such as metrics."""

    user: str
    tool: str  # the one that did the work, and empty if there is none: a small set, fit for a label
    kind: str
    decision: str  # allow, deny, approval_required or error
    code: str  # empty after a success
    seconds: float
    rows: int
    wrote: bool


class CallRecord:
    """The facts that are collected about one call, from which its audit entries are built."""

    def __init__(
        self, request: GateRequest, mode: str, outer: OuterCall | None, system_labels: Mapping[str, str]
    ) -> None:
        """`system_labels` are those of the configured systems, for a call that has not resolved its own."""
        self.id = new_id()
        self.touches: dict[Touch, None] = {}  # all that were checked, in order
        self.plan: Plan | None = None
        self.approval: dict[str, str] = {}
        self.change_id = ""
        self._request = request
        self._mode = mode
        self._system_labels = system_labels
        self._started = time.perf_counter()
        self._effective = ""
        self._logged_changes: Collection[str] = ()
        tool = mask_unless_name(request.tool) if request.base_tool in ("", request.tool) else request.tool
        self._common_fields = {"call": self.id, "user": request.caller.name, "tool": tool}
        self._context: dict[str, str] = {"parent": outer.call_id} if outer else {}

    @property
    def decided(self) -> bool:
        """Whether the decision entry has been built."""
        return bool(self._effective)

    def allowed_entry(self, rule: str, reason: str, waived: SpileError | None) -> bytes:
        """The decision entry of a call that goes ahead. `waived` is a denial that dry-run let pass."""
        if waived:
            return self._decision_entry("deny", "allow", waived.code, waived.message)
        return self._decision_entry("allow", "allow", rule, reason)

    def stopped_entry(self, error: BaseException, approval_reason: str) -> bytes:
        """The decision entry of a call that was denied, awaits approval, or failed before it ran."""
        code = self._code(error)
        if code == "approval_required":
            return self._decision_entry(
                code, code, code, approval_reason or "A person must settle this call first."
            )
        if code == "unknown_tool":
            return self._decision_entry(
                "deny", "deny", code, "There is no such tool, or the policy does not list it."
            )
        if isinstance(error, SpileError) and code in DENIAL_CODES:
            return self._decision_entry("deny", "deny", code, error.message)
        # Any other message may repeat what the agent sent.
        if code == "redacted_field":
            return self._decision_entry("deny", "deny", code, "The call names a redacted field.")
        return self._decision_entry("error", "error", code, "The call failed before it ran.")

    def result_entry(self, error: BaseException | None, rows: int) -> bytes:
        fields: dict[str, Any] = {**self._common_fields, "success": error is None}
        if error:
            fields["code"] = self._code(error)
        if rows:
            fields["rows"] = rows
        if self.change_id:
            fields["changeId"] = self.change_id
            rows_written = dict.fromkeys(self.plan.audit_rows() if self.plan else ())
            if rows_written.keys() - self._logged_changes:
                fields["params"] = {"resolved": {"changes": list(rows_written)}}
        fields["durationMs"] = round((time.perf_counter() - self._started) * 1000)
        return encode_entry("result", fields)

    def summary(self, error: BaseException | None, rows: int) -> FinishedCall:
        code = self._code(error) if error else ""
        request = self._request
        return FinishedCall(
            user=request.caller.name,
            tool="" if code == "unknown_tool" else request.base_tool,
            kind=request.kind,
            decision=self._effective,
            code=code,
            seconds=time.perf_counter() - self._started,
            rows=rows,
            wrote=bool(self.change_id) and error is None,
        )

    def _code(self, error: BaseException) -> ErrorCode | Literal["cancelled"]:
        if isinstance(error, SpileError):
            return error.code
        if isinstance(error, asyncio.CancelledError):
            return "cancelled"
        return "approval_required" if isinstance(error, ConfirmationPending) else "internal_error"

    def _decision_entry(self, decision: str, effective: str, rule: str, reason: str) -> bytes:
        request = self._request
        self._effective = effective
        understood = self.plan is not None or bool(self.touches)
        on_rows = any(isinstance(touch, SetTouch) for touch in self.touches)
        given = mask_arguments(
            request.base_tool, request.arguments, understood=understood, addresses_rows=on_rows
        )
        fields = {
            **self._common_fields,
            "params": {"requested": given, "resolved": self._resolved()},
            "decision": decision,
            "effective": effective,
            "enforced": decision == effective and (self._mode == "enforce" or decision != "allow"),
            "rule": rule,
            "reason": reason[:_MAX_REASON_LENGTH].encode(errors="replace").decode(),
            "mode": self._mode,
            **self._context,
            **self.approval,
        }
        if systems := self._systems():
            fields["systems"] = systems
        if request.kind != "tool":
            fields["kind"] = request.kind
        if request.base_tool not in ("", request.tool):
            fields["base"] = request.base_tool
        if request.caller.subject:
            fields["subject"] = request.caller.subject
        if self.change_id:
            fields["changeId"] = self.change_id
        return encode_entry("decision", fields)

    def _systems(self) -> dict[str, str]:
        if self.plan and self.plan.systems:
            return {name: each.label for name, each in self.plan.systems.items()}
        names = (each.service if isinstance(each, SetTouch) else each.system for each in self.touches)
        return {name: label for name in names if (label := self._system_labels.get(name.partition("/")[0]))}

    def _resolved(self) -> dict[str, Any]:
        resolved: dict[str, Any] = {}
        if plan := self.plan:
            resolved.update(plan.audit_details)
            if plan.developer:
                resolved["developer"] = plan.developer
            if plan.undoes:
                resolved["undoes"] = plan.undoes
        if self.touches:
            resolved["touches"] = list(self.touches)
        if plan and plan.changes:
            changes = [f"{change.op} {change.target}" for change in plan.changes]
            if self.change_id:
                shown = set(changes)
                changes += [each for each in dict.fromkeys(plan.audit_rows()) if each not in shown]
            resolved["changes"] = self._logged_changes = changes
        return resolved
