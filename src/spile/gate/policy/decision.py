"""The policy's decision on a call, and the error codes that count as denials."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from spile.errors import DenialCode, SpileError

ApprovalLevel = Literal["confirm", "approve"]

# Denials by rule, as opposed to calls that failed.
DENIAL_CODES: frozenset[DenialCode] = frozenset(get_args(DenialCode))

_ASKED_BY_RULE = re.compile(r"The policy's rules\[\d+\] says (approve|confirm) for (?:(\w+) on )?(.*)\.")
_DENIED_BY_RULE = re.compile(r"The policy's rules\[\d+\] denies")
_DOING = {"read": "reading", "export": "exporting", "create": "creating", "update": "changing"}


@dataclass(slots=True)
class PolicyDecision:
    """The policy's requirements for one call, filled in as the call is checked.

    A denial that is enforced is raised as an error instead.
    """

    waived: SpileError | None = None  # the first denial that dry-run let pass
    level: ApprovalLevel | None = None  # the approval that the plan needs
    reason: str = ""  # why it needs that
    excluded: set[str] = field(default_factory=set)  # who may not approve, case-folded

    def require(self, level: ApprovalLevel, reason: str) -> None:
        """Require this level of approval, unless as much is already required."""
        if self.level is None or (self.level, level) == ("confirm", "approve"):
            self.level, self.reason = level, reason

    def exclude(self, *names: str) -> None:
        """Forbid these users to approve the call."""
        self.excluded.update(name.casefold() for name in names if name)


def plain_reason(text: str) -> str:
    """The text without the index of the rule that it cites, which suits only the policy's author."""
    return _DENIED_BY_RULE.sub("The policy denies", _ASKED_BY_RULE.sub(_what_is_wanted, text))


def _what_is_wanted(found: re.Match[str]) -> str:
    effect, operation, subject = found.groups()
    if operation:
        entity_set, _, name = subject.partition(".")
        what = f"{name} of {entity_set}" if name else entity_set
        subject = f"{_DOING.get(operation, operation)} {what}"
    return f"The policy wants {'an approver' if effect == 'approve' else 'a confirmation'} for {subject}."
