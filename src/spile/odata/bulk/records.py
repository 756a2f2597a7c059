"""The stored records of a mass change. Their field names are a stored format."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Raw, Struct, field

from spile.core.plan import Change, SetTouch
from spile.core.result_set import Column
from spile.core.row_facts import PlanFacts
from spile.errors import SpileError

if TYPE_CHECKING:
    from spile.store.jobs import JobStore

BulkOp = Literal["create", "update", "delete", "action"]
# `incomplete`: the row was written, but a read shows only a part of what was sent.
RowOutcome = Literal[
    "pending", "sending", "changed", "unchanged", "incomplete", "conflict", "failed", "unknown"
]
UNFINISHED: tuple[RowOutcome, ...] = ("pending", "sending")
FAILURES: tuple[RowOutcome, ...] = ("incomplete", "conflict", "failed", "unknown")


class ListedRow(Struct, omit_defaults=True):
    """One change of a list. It can hold redacted values, as the undo journal does."""

    numbers: list[int]  # of the source's rows that it was made from
    label: str = ""
    change: Raw = Raw(b"null")  # a `RowChange`; for an action, its key and parameters in that form
    locks: list[str] = []  # rows that share one are not independent
    version: list[str] = []  # `row_version` of the row as it must still be
    cells: list[list[Any]] = []  # for each of `numbers`, its values under `ChangeList.columns`
    outcome: RowOutcome = "pending"
    message: str = ""
    weight: int = 1  # the rows that it changes, children included
    audit_rows: list[str] = []  # `WriteStep.audit_rows`, as planned
    reverses: int = -1  # in an undo, the index of the row in the list that is undone


class ChangeList(Struct, omit_defaults=True, kw_only=True):
    """All that a mass change will do, with its computed values. An approval covers one such list."""

    format: Literal[1]
    service: str
    system: str  # `SystemIdentity.fingerprint`
    entity_set: str
    op: BulkOp
    action: str = ""
    rows: list[ListedRow] = []
    columns: list[Column] = []
    touches: list[SetTouch] = []
    summary: list[Change] = []
    changes: list[Change] = []  # the whole list, as an approver sees it
    facts: PlanFacts = field(default_factory=PlanFacts)
    no_undo: str = ""
    notes: list[str] = []  # on how the source was read
    reads: list[SetTouch] = []  # of the statement that computed the values
    source: str = ""  # a digest of the file's cells
    repeat_keys: list[str] = []
    export_key: str = ""  # the same for all jobs from one exported file
    undoes: str = ""  # the id of the job that it reverses
    earlier_undos: int = 0  # of that job

    @property
    def subject(self) -> str:
        """The set that it changes, or else the action that it runs."""
        return self.entity_set or self.action


class RecordedRead(Struct, array_like=True):
    """The response to a read that a row's plan was made from."""

    status: int
    etag: str
    body: bytes


class RowState(Struct, omit_defaults=True):
    """What has become of one row of a job."""

    index: int
    outcome: RowOutcome
    message: str = ""
    label: str = ""  # of a new row, whose key the service may have chosen
    rank: str = ""  # `key_rank` of a new row
    undo: ListedRow | None = None
    audit_rows: list[str] = []  # those that its `ListedRow` lacks, such as new rows with their keys
    # While it is `sending`:
    time: float = 0
    reads: dict[str, RecordedRead] = {}
    newest: str | None = None  # the highest `key_rank` before a row with no known key was sent
    set_size: int | None = None  # how many rows the set had then
    answered: bool = False  # the service has ended the request, with an error that proves nothing


class JobLog:
    """The state of each row of one job. Every change of it is stored before anything depends on it."""

    def __init__(self, store: "JobStore", change_id: str, listed: ChangeList) -> None:
        self.change_id = change_id
        self.listed = listed
        self.states = [RowState(index, row.outcome, row.message) for index, row in enumerate(listed.rows)]
        self.length = 0
        self._store = store
        self._name = f"log {change_id}"
        self._lock = asyncio.Lock()

    def counts(self) -> Counter[RowOutcome]:
        return Counter(state.outcome for state in self.states)

    @property
    def unfinished(self) -> int:
        """The number of rows that are not settled."""
        return sum(state.outcome in UNFINISHED for state in self.states)

    def written_cells(self) -> Iterator[dict[str, Any]]:
        """For each row that an update has changed, its key and the values sent, by field name."""
        for state in self.states:
            if state.outcome == "changed":
                cells = zip(self.listed.columns, self.listed.rows[state.index].cells[0], strict=True)
                yield {column.name: cell for column, cell in cells if cell is not None}

    async def refresh(self) -> None:
        """Take in what other processes have logged."""
        async with self._lock:
            for states in await self._store.read(self._name, list[RowState], self.length):
                self._apply(states)

    async def append(self, states: list[RowState]) -> None:
        """Store new states. Raises if another process has logged since, so that only one goes on."""
        if states:
            async with self._lock:
                if not await self._store.append(self._name, self.length, states):
                    raise SpileError("conflict", "Another process has taken this job over.")
                self._apply(states)

    def _apply(self, states: list[RowState]) -> None:
        self.length += 1
        for state in states:
            self.states[state.index] = state
