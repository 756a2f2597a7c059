"""The policy engine, which applies one policy to tools and plans."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from spile.core.caller import Caller
from spile.core.plan import (
    READ_OPERATIONS,
    Change,
    ObjectTouch,
    Plan,
    SetTouch,
    Touch,
    without_unreadable_values,
)
from spile.core.service_names import NamesLookup, no_names
from spile.errors import SpileError
from spile.gate.policy.abap_allow_lists import AbapAllowLists
from spile.gate.policy.decision import ApprovalLevel, PolicyDecision
from spile.gate.policy.model import Policy, ToolPolicy
from spile.gate.policy.odata_rules import ODataRules
from spile.gate.request import COMPLETE_APPROVAL, ApprovalDefaults, GateRequest
from spile.settings.schema import Settings
from spile.util.spelling import is_near_miss


class PolicyEngine:
    """The evaluator of one policy. It keeps no state and reaches no backend."""

    def __init__(
        self, policy: Policy, settings: Settings, names_of: NamesLookup = no_names, *, fault: str = ""
    ) -> None:
        """With a `fault`, which says why the policy file can no longer be read, every call is denied."""
        self.policy = policy
        self.fault = fault
        self.writes_enabled = settings.write_enabled if policy.write_enabled is None else policy.write_enabled
        self._settings = settings
        self._enforces = policy.mode == "enforce"
        self._tools = policy.tools or {}
        self._rules = None if policy.rules is None else ODataRules(policy.rules, names_of)
        self._allow_lists = AbapAllowLists(policy)

    def is_tool_listed(self, names: Sequence[str], writes: bool) -> bool:
        """Whether clients are shown a tool, given its own name and those of the tools behind it."""
        own, *bases = names
        if own == COMPLETE_APPROVAL:
            return self._may_need_approval()
        if self._enforces and not self._is_in_policy(names):
            return False
        writes = (
            writes
            or self._is_declared_write(own)
            or (bool(bases) and all(map(self._is_declared_write, bases)))
        )
        return self.writes_enabled or not writes

    def counts_as_write(self, request: GateRequest) -> bool:
        """Whether the tool's code or the policy declares that the call writes."""
        if request.base_tool == COMPLETE_APPROVAL:  # what it completes is checked as a call of its own
            return False
        return request.writes or any(each.access == "write" for each in self._tool_policies(request))

    def check_tool(self, request: GateRequest, decision: PolicyDecision) -> None:
        """Check a call by its tool's name alone, before anything is read for it."""
        if self.fault:
            raise SpileError(
                "operation_not_allowed", "The policy file is broken; Spile's log names the line."
            )
        governed = request.kind == "tool" and request.base_tool not in ("", COMPLETE_APPROVAL)
        if governed and not self._is_in_policy((request.tool, request.base_tool)):
            self._deny(
                SpileError("unknown_tool", f"The policy has no tool {request.tool[:100]!r}."), decision
            )
        if not self.writes_enabled and self.counts_as_write(request):
            closed = self.policy.write_enabled is False
            fix = "the policy says writeEnabled: false" if closed else "start it with --write to change data"
            raise SpileError("writes_disabled", f"Spile is read-only; {fix}.")

    def check_touches(self, caller: Caller, touches: Iterable[Touch], decision: PolicyDecision) -> None:
        """Check entity sets against the OData rules, and ABAP objects against the allow-lists."""
        for touch in touches:
            if isinstance(touch, SetTouch):
                self._check_set_touch(caller, touch, decision)
                continue
            if touch.writes:
                self._check_writable(touch.system, caller, decision)
            if denial := self._allow_lists.denial(touch):
                self._deny(denial, decision)

    def check_plan(
        self,
        request: GateRequest,
        plan: Plan,
        checked_touches: Sequence[Touch],
        decision: PolicyDecision,
    ) -> None:
        """Check what depends on the whole plan, once its touches have been checked."""
        if plan.writes and not request.writes:
            raise SpileError(
                "writes_disabled", f"{request.tool} only reads, and this call would change data."
            )
        if plan.writes and not any(map(touch_writes, plan.touches)):
            for system in systems_of(plan):  # such as an empty transport request
                self._check_writable(system, request.caller, decision)
        if plan.job and plan.job.confirmation:
            decision.require("confirm", plan.job.confirmation)
        entries = self._tool_policies(request)
        scoped = any(each.object_scoped for each in entries)
        if scoped and not any(isinstance(touch, ObjectTouch) for touch in checked_touches):
            message = f"The policy makes {request.tool} objectScoped, and this call names no ABAP object."
            self._deny(SpileError("object_unresolved", message), decision)
        approval, separation = _approval_requirements(entries, request.approval)
        if approval:
            decision.require("approve", f"{request.base_tool} needs an approver. {plan.blocked_by}".rstrip())
        if separation:
            decision.exclude(request.caller.name, *self._developers(plan))

    def check_job(self, caller: Caller, touches: Iterable[Touch]) -> PolicyDecision:
        """Check writes outside a call's own decision, such as those of a job that has outlasted its call."""
        if self.fault or not self.writes_enabled:
            raise SpileError("writes_disabled", "The policy file is broken, or has turned writes off.")
        self.check_touches(caller, touches, decision := PolicyDecision())
        return decision

    def may_read(self, caller: Caller, touch: Touch) -> bool:
        """Whether the caller may read this without approval."""
        decision = PolicyDecision()
        try:
            self.check_touches(caller, (touch,), decision)
        except SpileError:
            return False
        return decision.level is None

    def no_rule_denies(self, caller: Caller, touch: SetTouch) -> bool:
        """Whether no rule denies this to the caller, which is enough to show it to someone who decides."""
        effects = self._rules.effects(caller, touch) if self._rules and self._enforces else ()
        return not any(effect == "deny" and rule for effect, rule, _ in effects)

    def approval_causes(self, caller: Caller, plan: Plan, level: ApprovalLevel | None) -> list[SetTouch]:
        """The touches for which a rule asks for this level of approval, with only the fields concerned."""

        def asks(touch: SetTouch) -> bool:
            effects = self._rules.effects(caller, touch) if self._rules else ()
            return any(effect == level for effect, _, _ in effects)

        return [
            replace(
                touch, fields=tuple(name for name in touch.fields if asks(replace(touch, fields=(name,))))
            )
            for touch in plan.touches
            if isinstance(touch, SetTouch) and asks(touch)
        ]

    def rules_for(self, caller: Caller, touch: Touch) -> list[str]:
        """The rules that decide on a touch, each written like `rules[2] allow`."""
        effects = self._rules.effects(caller, touch) if self._rules and isinstance(touch, SetTouch) else ()
        return list(dict.fromkeys(f"{rule or 'no rule:'} {effect}" for effect, rule, _ in effects))

    def changes_visible_to_caller(self, request: GateRequest, plan: Plan) -> Sequence[Change]:
        """The plan's changes without the values that a rule forbids the caller to read.

        A confirmation prompt shows these, since it goes to the caller's client.
        """
        if self._rules is None or not self._enforces:
            return plan.changes
        sets = {(each.service, each.entity_set) for each in plan.touches if isinstance(each, SetTouch)}

        def is_readable(change: Change, field: str) -> bool:
            own = plan.entity_set_by_target.get(change.target)
            return all(
                self.no_rule_denies(request.caller, SetTouch(service, name, "read", (field,)))
                for service, name in ([(change.system, own)] if own else sets)
            )

        return without_unreadable_values(plan.changes, is_readable, is_undo=bool(plan.undoes))

    def _check_set_touch(self, caller: Caller, touch: SetTouch, decision: PolicyDecision) -> None:
        if touch_writes(touch):
            self._check_writable(touch.service, caller, decision)
        decided_by_rules = self._rules is not None
        # A delete can cascade into a hidden set, which the reason for asking must not name.
        deletes = touch.operation == "delete"
        for effect, rule, field in self._rules.effects(caller, touch) if self._rules else ():
            if effect == "deny":
                denies = f"The policy's {rule} denies" if rule else "No rule of the policy allows"
                hint = (
                    " Leave it out; select names the fields." if field and touch.operation == "read" else ""
                )
                message = f"{denies} {_describe_operation(touch, field)}.{hint}"
                self._deny(SpileError("operation_not_allowed", message), decision)
                decided_by_rules = False  # dry-run went on, and must not ask for less than no rules would
            elif effect != "allow":
                operation = "this delete" if deletes else _describe_operation(touch, field)
                decision.require(effect, f"The policy's {rule} says {effect} for {operation}.")
                if effect == "approve":
                    decision.exclude(caller.name)
        if not decided_by_rules and (touch.destructive or deletes):
            decision.require(
                "confirm",
                "This deletes data." if deletes else f"The {_describe_operation(touch, '')} is critical.",
            )

    def _check_writable(self, name: str, caller: Caller, decision: PolicyDecision) -> None:
        settings = self._settings
        system = settings.system(name)
        if system is None or not settings.marked_for_writing(system):
            raise SpileError("writes_disabled", f"{name} is read-only: its settings do not say write = true.")
        if system.production:
            if name in settings.abap:
                raise SpileError("writes_disabled", f"{name} is a production system; its code is read-only.")
            decision.require("approve", f"{name} is a production system.")
            decision.exclude(caller.name)

    def _developers(self, plan: Plan) -> list[str]:
        """The users who count as the developer under separation of duties."""
        systems = [self._settings.abap[name] for name in systems_of(plan) if name in self._settings.abap]
        logons = [system.auth.username or "" for system in systems]
        return [self.policy.developer, plan.developer, *logons]

    def _deny(self, denial: SpileError, decision: PolicyDecision) -> None:
        """Raise the denial, or in dry-run mode note it and go on."""
        if self._enforces or denial.code == "object_unresolved":
            raise denial
        decision.waived = decision.waived or denial

    def _is_in_policy(self, names: Iterable[str]) -> bool:
        return self.policy.tools is None or any(name in self._tools for name in names)

    def _is_declared_write(self, name: str) -> bool:
        return name in self._tools and self._tools[name].access == "write"

    def _tool_policies(self, request: GateRequest) -> list[ToolPolicy]:
        if not self._tools or request.kind != "tool" or request.base_tool == COMPLETE_APPROVAL:
            return []
        return [entry for name in {request.tool, request.base_tool} for entry in self._entries_for(name)]

    def _entries_for(self, tool: str) -> list[ToolPolicy]:
        """A tool's entry, or else what a near miss of its name demands, which never lifts a demand."""
        if tool in self._tools:
            return [self._tools[tool]]
        return [
            replace(
                entry,
                requires_approval=entry.requires_approval or None,
                separation_of_duties=entry.separation_of_duties or None,
            )
            for name, entry in self._tools.items()
            if entry != ToolPolicy() and is_near_miss(name, tool)
        ]

    def _may_need_approval(self) -> bool:
        rules, settings = self.policy.rules, self._settings
        if any(rule.effect in ("confirm", "approve") for rule in rules or ()):
            return True
        if any(each.requires_approval or each.separation_of_duties for each in self._tools.values()):
            return True
        production = any(system.production for system in settings.systems.values())
        return self.writes_enabled and (
            rules is None or not self._enforces or production or bool(settings.abap)
        )


def touch_writes(touch: Touch) -> bool:
    return touch.writes if isinstance(touch, ObjectTouch) else touch.operation not in READ_OPERATIONS


def systems_of(plan: Plan) -> set[str]:
    """The names of the systems that a plan touches, or else of those that its changes name."""
    touched = {each.system if isinstance(each, ObjectTouch) else each.service for each in plan.touches}
    return touched or {change.system for change in plan.changes if change.system}


def _approval_requirements(entries: Sequence[ToolPolicy], default: ApprovalDefaults) -> tuple[bool, bool]:
    """Whether a tool needs an approver, and whether that must be someone else."""
    approvals = [each.requires_approval for each in entries if each.requires_approval is not None]
    separations = [each.separation_of_duties for each in entries if each.separation_of_duties is not None]
    approval = any(separations) or (any(approvals) if approvals else default.required)
    separation = any(separations) if separations else default.separation_of_duties
    return approval, approval and separation


def _describe_operation(touch: SetTouch, field: str) -> str:
    what = f"{touch.operation} {touch.name}".rstrip()
    where = ".".join(filter(None, (touch.entity_set, field)))
    return f"{what} on {where}" if where else what
