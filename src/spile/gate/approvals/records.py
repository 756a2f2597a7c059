"""The records of an approval: the proposal that a person is shown, and what they decided."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from msgspec import UNSET, Struct, field

from spile.core.plan import Change, Plan, SetTouch, Touch
from spile.core.row_facts import PlanFacts
from spile.gate.policy.decision import ApprovalLevel, PolicyDecision
from spile.gate.request import GateRequest
from spile.settings.schema import Settings
from spile.store.records import decode_record, encode_record, fingerprint, new_id

# Whether an approval can still be given or used; `status.py` says what has become of it.
# `expired` is never stored: it is a pending or approved one whose time has run out.
ApprovalState = Literal["pending", "approved", "rejected", "used", "expired"]
OPEN_STATES = ("pending", "approved")
DecisionMethod = Literal["passphrase", "sign-in", "confirmation", "rejection"]


class ProposedSystem(Struct, frozen=True):
    """A system that a proposal is bound to."""

    name: str
    label: str  # `SystemIdentity.label`
    fingerprint: str  # `SystemIdentity.fingerprint`


class ProposalBackground(Struct, frozen=True, omit_defaults=True):
    """What helps a person to judge a proposal, and is no part of its fingerprint."""

    facts: PlanFacts = field(default_factory=PlanFacts)
    causes: list[SetTouch] = []  # the touches for which a rule asks, each with only the fields concerned
    production: list[str] = []  # of its systems
    visibility: str = ""  # the `visibility_fingerprint` under which it was planned
    is_undo: bool = False  # then a person may have asked for it, and no agent need be waiting


class Proposal(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The stored description of a call that waits for approval."""

    format: Literal[1]
    id: str
    created: datetime
    expires: datetime
    caller: str  # `Caller.id`
    user: str  # `Caller.name`
    tool: str
    base: str
    arguments: dict[str, Any]
    touches: Sequence[Touch]
    changes: Sequence[Change]
    basis: str
    irreversible: bool
    level: ApprovalLevel
    reason: str
    excluded: list[str]
    grantable: bool = False
    systems: list[ProposedSystem] | None = None  # None as version 0.1.0 stored it, which covers no call
    has_list: bool = False  # `changes` are the summary of a stored list, whose key is `basis`
    background: ProposalBackground = field(default_factory=ProposalBackground)  # version 0.1.0 stored none
    scopes: list[str] = []  # the caller's, by which rules can match

    @property
    def fingerprint(self) -> str:
        """The `plan_fingerprint` of the call that was proposed."""
        call = self.caller, self.tool, self.arguments
        return fingerprint(*call, self.touches, self.changes, self.basis, self.systems)

    @property
    def system_labels(self) -> dict[str, str]:
        return {each.name: each.label for each in self.systems or ()}

    @property
    def production(self) -> list[str]:
        return self.background.production

    @property
    def effect_fingerprint(self) -> str:
        """A hash that is equal for calls that ask for the same, whatever the data was at the time."""
        wanted = [
            (each.op, each.target, each.diff, sorted(_new_values(each).items())) for each in self.changes
        ]
        call = self.base, self.arguments
        return fingerprint(self.systems, call if self.has_list or not wanted else wanted)


WaitingObserver = Callable[[Proposal], None]


class ApprovalDecision(Struct, frozen=True, rename="camel"):
    """A person's stored decision on a proposal. `proof` is its signature."""

    format: Literal[1]
    how: DecisionMethod
    by: str
    time: datetime
    granted_until: datetime | None = None
    note: str = ""
    proof: bytes = b""


class ApprovalOutcome(Struct, frozen=True, omit_defaults=True):
    """How the last attempt to run an approval's call, or to plan it again, ended."""

    format: Literal[1]
    code: str = ""  # of the error; empty after a success
    message: str = ""
    stale: bool = False  # the call would not be the one that was shown, or the policy would stop it
    present: dict[str, dict[str, Any]] = {}  # by target and field: the values that differ from the old ones
    repeats: str = ""  # the id of the earlier change that answered it, so that nothing was sent


@dataclass(frozen=True, slots=True)
class Approval:
    """A proposal with its current state and decision."""

    proposal: Proposal
    digest: str  # of the stored proposal, and so of all that a person is shown
    state: ApprovalState
    decision: ApprovalDecision | None = None
    revocation: ApprovalDecision | None = None  # by which it was taken back, or its grant was ended
    outcome: ApprovalOutcome | None = None

    @property
    def id(self) -> str:
        return self.proposal.id

    @property
    def is_open(self) -> bool:
        """Whether it can still be decided or used."""
        return self.state in OPEN_STATES

    @property
    def is_stale(self) -> bool:
        """Whether the last check found that its call no longer fits the data or the policy."""
        return self.outcome is not None and self.outcome.stale

    @property
    def grants_until(self) -> datetime | None:
        """The end of its grant, while that lasts."""
        until = self.decision.granted_until if self.decision and not self.revocation else None
        return until if until and until > datetime.now(UTC) else None

    @property
    def rejection(self) -> ApprovalDecision | None:
        """The decision by which it can no longer be used."""
        return (self.revocation or self.decision) if self.state == "rejected" else None


def _new_values(change: Change) -> dict[str, Any]:
    return {each.field: each.new for each in change.fields if each.new is not UNSET}


def visibility_fingerprint(settings: Settings) -> str:
    """A hash of the settings that decide which values of a row a plan holds."""
    lists = settings.entity_allow, settings.entity_deny, settings.redact_fields, settings.reveal_fields
    return fingerprint(lists, sorted(filter(None, {each.language for each in settings.systems.values()})))


def plan_fingerprint(request: GateRequest, plan: Plan) -> str:
    """A hash of the caller, the call, its plan and its systems. An approval covers exactly one such hash."""
    call = request.caller.id, request.tool, request.arguments
    return fingerprint(*call, plan.touches, plan.changes, plan.state_fingerprint, proposed_systems(plan))


def proposed_systems(plan: Plan) -> list[ProposedSystem]:
    return [ProposedSystem(name, each.label, each.fingerprint) for name, each in sorted(plan.systems.items())]


def is_irreversible(plan: Plan) -> bool:
    return plan.writes and bool(plan.changes) and plan.undo is None


def encode_proposal(
    request: GateRequest,
    plan: Plan,
    policy_decision: PolicyDecision,
    background: ProposalBackground,
    minutes: float,
) -> bytes:
    """The stored form of a new proposal, which expires after `minutes`."""
    now = datetime.now(UTC)
    proposal = Proposal(
        format=1,
        id=new_id(),
        created=now,
        expires=now + timedelta(minutes=minutes),
        caller=request.caller.id,
        user=request.caller.name,
        tool=request.tool,
        base=request.base_tool,
        arguments=request.arguments,
        touches=plan.touches,
        changes=plan.changes,
        basis=plan.state_fingerprint,
        irreversible=is_irreversible(plan),
        level=policy_decision.level or "confirm",
        reason=policy_decision.reason,
        excluded=sorted(policy_decision.excluded),
        grantable=request.approval.grantable,
        systems=proposed_systems(plan),
        has_list=plan.job is not None,
        background=background,
        scopes=sorted(request.caller.scopes),
    )
    return encode_record(proposal)


def read_approval(
    stored: bytes,
    state: ApprovalState,
    decision: bytes | None = None,
    revocation: bytes | None = None,
    outcome: bytes | None = None,
) -> Approval:
    """An approval from its stored records."""
    proposal = decode_record(stored, Proposal)
    if state in OPEN_STATES and proposal.expires.timestamp() <= datetime.now(UTC).timestamp():
        state = "expired"
    return Approval(
        proposal,
        hashlib.sha256(stored).hexdigest(),
        state,
        decode_record(decision, ApprovalDecision) if decision else None,
        decode_record(revocation, ApprovalDecision) if revocation else None,
        decode_record(outcome, ApprovalOutcome) if outcome else None,
    )
