"""The typed form of audit lines, through which everything that reads the log decodes them."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Struct, field

# The labels for `AuditLine.outcome`.
OUTCOME_LABELS = {
    "allow": "Allowed",
    "deny": "Refused",
    "dry_run": "Would be refused",
    "approval_required": "Held for a person",
    "error": "Error",
    "approved": "Approved",
    "rejected": "Rejected",
    "used": "Approval used",
    "revoked": "Grant ended",
    "approval_refused": "Approval not accepted",
    "job": "Job ended",
}
# For each outcome that is not written in its lines, the decision that they have.
DECISION_BY_OUTCOME = {"approval_refused": "deny", "dry_run": "deny"}


def outcome_label(outcome: str) -> str:
    return OUTCOME_LABELS.get(outcome, outcome.replace("_", " ").capitalize())


class AuditLine(Struct, rename="camel", gc=False):
    """The fields by which lines are searched and counted. Skipping the others keeps a long scan quick."""

    seq: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    type: str
    call: str = ""
    user: str = ""
    subject: str = ""
    tool: str = ""
    decision: str = ""
    effective: str = ""
    rule: str = ""
    approval_id: str = ""

    @property
    def caller_id(self) -> str:
        """The `Caller.id` of a decision line."""
        return self.subject or self.user

    @property
    def outcome(self) -> str:
        """The one word by which a line is labelled, counted and filtered."""
        if self.decision == "deny" and self.type == "approval":
            return "approval_refused"
        if self.decision == "deny" and self.effective == "allow":
            return "dry_run"
        return self.decision or self.type


class _LoggedTouch(Struct, rename="camel", gc=False):
    service: str = ""
    entity_set: str = ""
    operation: str = ""
    name: str = ""
    fields: tuple[str, ...] = ()


class _ResolvedParams(Struct):
    service: str = ""
    touches: list[_LoggedTouch] = []
    changes: list[str] = []  # each an operation and its target
    unwritten: list[str] = []  # those of a job's changes that were not made
    undoes: str = ""
    transport: str | None = None


class _CallParams(Struct):
    requested: dict[str, Any] = {}
    resolved: _ResolvedParams = field(default_factory=_ResolvedParams)


class DetailedAuditLine(AuditLine):
    """An audit line with the further fields that a listing shows."""

    params: _CallParams = field(default_factory=_CallParams)
    systems: dict[str, str] = {}
    base: str = ""
    reason: str = ""
    approver: str = ""
    change_id: str = ""
    success: bool = False
    code: str = ""
    rows: int = 0
    duration_ms: int = 0
    changed: int = 0  # this and the next three count a job's rows
    unchanged: int = 0
    failed: int = 0
    pending: int = 0

    @property
    def job_summary(self) -> str:
        """What became of the rows of the job that this line ends; empty for other lines."""
        counts = {"unchanged": self.unchanged, "failed": self.failed, "not sent": self.pending}
        others = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
        return f"{self.changed:,} changed{others}." if self.type == "job" else ""

    @property
    def updated_fields(self) -> list[str]:
        """The fields that the call sets in existing rows, each once."""
        touches = (each for each in self.params.resolved.touches if each.operation == "update")
        return list(dict.fromkeys(name for each in touches for name in each.fields))

    @property
    def touched_names(self) -> list[str]:
        """The entity sets and objects that the call touched, each once."""
        names = (name for each in self.params.resolved.touches for name in (each.entity_set, each.name))
        return list(dict.fromkeys(filter(None, names)))

    @property
    def service(self) -> str:
        """The OData service of the rows that the call names; empty if it has none."""
        resolved = self.params.resolved
        return resolved.service or (resolved.touches[0].service if resolved.touches else "")


# What the decoders raise for a line that is no audit entry.
UNREADABLE_LINE = (ValueError, msgspec.DecodeError)

decode_line = msgspec.json.Decoder(AuditLine).decode
decode_detailed_line = msgspec.json.Decoder(DetailedAuditLine, float_hook=Decimal).decode
