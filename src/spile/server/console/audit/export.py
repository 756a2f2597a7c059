"""The audit page's export: the calls that it lists, as a workbook or as CSV."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from spile.core.result_set import Column
from spile.files.caller_files import writer_for
from spile.files.writing import BATCH_ROWS
from spile.gate.audit.lines import outcome_label
from spile.gate.audit.logged_call import LoggedCall

_MAX_CELL_LENGTH = 16_000  # Excel takes 32,767 units of UTF-16
_TEXTS = (
    *("Decision", "User", "Tool", "Rows and objects", "Updated fields", "Service", "Result"),
    *("Rule", "Reason", "Approver", "Approval", "Change", "Call"),
)
_COLUMNS = [
    Column("Entry", "Edm.Int64"),
    Column("Time", "Edm.DateTimeOffset"),
    *(Column(name, "Edm.String") for name in _TEXTS),
]


def write_export(calls: Iterable[LoggedCall], name: str, scratch: Path, about: Mapping[str, str]) -> Path:
    """Write the calls to a file in `scratch`, in the format that `name` ends with. Blocks."""
    rows = (row for call in calls for row in _rows(call))
    with writer_for(name, _COLUMNS, scratch, about) as writer:
        while batch := list(islice(rows, BATCH_ROWS)):
            writer.write(list(zip(*batch, strict=True)))
        return writer.finish()


def _rows(call: LoggedCall) -> Iterator[tuple[Any, ...]]:
    """The call's row, which is repeated if one cell cannot hold all its targets."""
    line = call.line
    first = (line.seq, f"{line.time:%Y-%m-%dT%H:%M:%SZ}", outcome_label(line.outcome), line.user, line.tool)
    last = (
        ", ".join(line.updated_fields),
        line.service,
        call.ending,
        line.rule,
        call.reason or line.job_summary,
        line.approver,
        line.approval_id,
        line.change_id,
    )
    return ((*first, cell, *last, line.call) for cell in _cells(map(str, call.targets)))


def _cells(texts: Iterable[str]) -> Iterator[str]:
    cell = ""
    for text in texts:
        if cell and len(cell) + len(text) > _MAX_CELL_LENGTH:
            yield cell
            cell = ""
        cell += f"; {text}" if cell else text
    yield cell
