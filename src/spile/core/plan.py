"""The plan of a call and its answer. Tools build plans; only the gate runs them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

from spile.core.idempotency import RepeatCheck
from spile.core.result_set import Column, ResultSet
from spile.core.row_facts import PlanFacts
from spile.core.system_identity import SystemIdentity
from spile.util import jsonio

Operation = Literal["read", "export", "function", "create", "update", "delete", "action"]
READ_OPERATIONS = ("read", "export", "function")  # those that change nothing in a backend
# Charges rows to the caller's limit, and returns how many of them may leave. It takes how many are wanted,
# and the fewest that are of use; it raises `rate_limited` if not even those are left.
RowAllowance = Callable[[int, int], Awaitable[int]]


class SetTouch(Struct, frozen=True, omit_defaults=True, rename="camel", tag_field="kind", tag="set"):
    """One operation on one OData entity set, which is empty for an unbound function or action."""

    service: str
    entity_set: str
    operation: Operation
    fields: tuple[str, ...] = ()
    name: str = ""  # of the function or action
    destructive: bool = False


# As an `ObjectTouch`'s type: a new transport request, which has the name of the package that it is for.
TRANSPORT_REQUEST = "REQUEST"


class ObjectTouch(Struct, frozen=True, omit_defaults=True, rename="camel", tag_field="kind", tag="object"):
    """One ABAP object, as the system itself names it."""

    system: str
    name: str
    type: str
    packages: tuple[str, ...]  # its own first, then the ones above it
    writes: bool = False


Touch = SetTouch | ObjectTouch


class FieldChange(Struct, frozen=True, omit_defaults=True):
    """One field of a change, with its old and its new value where they may be shown."""

    field: str
    old: Any = UNSET
    new: Any = UNSET


class Change(Struct, frozen=True, omit_defaults=True):
    """One step of a write, as a preview and an approver see it. It never holds a redacted value."""

    op: str
    system: str
    target: str
    fields: tuple[FieldChange, ...] = ()
    diff: str = ""  # unified, for source code
    note: str = ""


def without_unreadable_values(
    changes: Sequence[Change], is_readable: Callable[[Change, str], bool], *, is_undo: bool
) -> list[Change]:
    """The changes without the system's values of the fields that `is_readable` refuses.

    A write must be no way round a rule on reading. New values are the caller's own, except in an undo.
    """

    def shown(change: Change, each: FieldChange) -> FieldChange:
        if is_readable(change, each.field):
            return each
        return FieldChange(each.field, new=UNSET if is_undo else each.new)

    return [
        replace(change, fields=tuple(shown(change, each) for each in change.fields)) for change in changes
    ]


class Undo(Struct, frozen=True):
    """The record that reverses a write. `data` is plain JSON, read only by the backend of `kind`."""

    kind: Literal["odata", "abap", "job"]
    data: Any


class InactiveSource(Struct, frozen=True):
    """ABAP source that an undo wrote, which takes effect once it is activated. The journal stores it."""

    system: str
    place: str  # `SystemIdentity.data_fingerprint`
    name: str
    type: str
    include: str


class Attachment(Struct, frozen=True):
    """A file that comes with an answer."""

    name: str
    media_type: str
    content: bytes


@dataclass(slots=True)
class Answer:
    """The outcome of a plan that has run.

    A read's planner gives only `result`. Before the answer leaves the gate, that is rendered into `value`
    and dropped, unless the client takes result sets: then `value` holds just the count, paging and notes.
    """

    value: dict[str, Any] | str
    rows: int = 0  # of business data that it holds, expanded ones included
    rows_charged: int = 0  # to the row limit so far
    attachment: Attachment | None = None
    undo: Undo | None = None  # replaces the plan's, now that the outcome is known
    incomplete: bool = False  # a part of the write failed, or does not show in a read
    result: ResultSet | None = None
    # Called with how many of the result's rows the client gets, which the size limit can lower.
    on_shown: Callable[[int], Awaitable[None]] | None = None
    columns: Sequence[Column] = ()  # of the rows in `value`, for tables and charts; never sent to the model
    entity_set: str = ""  # that they come from; likewise

    @property
    def text(self) -> str:
        return jsonio.as_text(self.value)


@dataclass(slots=True)
class JobTerms:
    """The terms of a write that runs as a job, which can outlast its call and journals its own end.

    Its plan's `changes` are a summary, and its `state_fingerprint` is the key of the whole, stored list.
    """

    confirmation: str = ""  # why a person must confirm it, whatever the policy says
    # Gives what a preview shows beside the summary.
    preview: Callable[[RowAllowance | None], Awaitable[dict[str, Any]]] | None = None
    resumes: bool = False  # it was approved, charged and journalled before
    # The gate fills these in, unless it resumes.
    change_id: str = ""
    approval_level: str = ""


@dataclass(slots=True)
class Plan:
    """What a call will touch and change, with the function that does it.

    It is the whole contract between a tool and the gate: the gate decides by these fields alone.
    """

    run: Callable[[], Awaitable[Answer]]
    touches: Sequence[Touch] = ()
    writes: bool = False
    changes: Sequence[Change] = ()
    # A fingerprint of the backend state that the plan read. An approval lapses when it differs.
    state_fingerprint: str = ""
    preview: bool = False  # checked by the policy and shown, never run
    repeat_check: RepeatCheck | None = None  # with one, the same write soon after gets this one's outcome
    row_count: int = 1  # of the rows or objects that it changes, for the write limit
    # What it does to existing rows, by a digest of each. That ends the repeats of earlier writes to them.
    changed_rows: Mapping[str, str] = field(default_factory=dict)
    undo: Undo | None = None  # journalled before anything is sent
    no_undo: str = ""  # why there is no `undo`, in sentences for the user
    undoes: str = ""  # the id of the change that this plan reverses
    leaves_inactive: Sequence[InactiveSource] = ()  # of an undo
    developer: str = ""  # the backend user who, under separation of duties, may not approve
    # The set whose read rules cover a change's fields. For a change not listed, every touched set's do.
    entity_set_by_target: Mapping[str, str] = field(default_factory=dict)
    # Gives the rows' names and units. It is called only if a person is asked, or the write runs.
    facts: Callable[[], PlanFacts] = PlanFacts
    # Names for the audit log, never business values. Nothing is decided by them.
    audit_details: Mapping[str, Any] = field(default_factory=dict)
    # Gives the operation on each row that it writes, such as `update Orders(7)`, also where `changes` only
    # counts rows. The audit log asks again after the run, for the keys that the service has assigned.
    audit_rows: Callable[[], Iterable[str]] = field(default=lambda: ())
    # The gate calls this if no person was asked since planning, so that what was read may still be fresh.
    on_no_approval_wait: Callable[[], None] = field(default=lambda: None)
    # What has to happen first. The call can be approved meanwhile, and keeps its approval until it runs.
    blocked_by: str = ""
    job: JobTerms | None = None
    # The gate fills in the rest. Where its systems' names lead, if it writes or needs approval:
    systems: Mapping[str, SystemIdentity] = field(default_factory=dict)
    row_allowance: RowAllowance | None = None  # None without a row limit


def with_notes(answer: dict[str, Any], notes: Sequence[str]) -> dict[str, Any]:
    """The answer with these notes after its own."""
    return answer | {"notes": [*answer.get("notes", ()), *notes]} if notes else answer


def constant_plan(value: dict[str, Any] | str) -> Plan:
    """The plan of a call that needs no business data."""

    async def run() -> Answer:
        return Answer(value)

    return Plan(run)


class ToolClient:
    """The client of a tool call, for progress and confirmations. This base class supports neither."""

    takes_result_sets = False  # it prints rows itself, so they are neither folded nor fitted
    job_wait_seconds: float = 25  # after which a job answers that it is running; clients give up at 30 or 60

    def has_answer(self, approval_id: str) -> bool:
        """Whether the call comes with the user's answer to the prompt for this approval."""
        return False

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the client how far a long call has come."""

    async def confirm(self, question: str, approval_id: str) -> bool | None:
        """Ask the user to confirm. Returns their yes or no, or None if they gave neither."""
        return None
