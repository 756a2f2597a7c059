"""What a mass change tells its caller: bad rows, a job's state, and the files of its list and outcomes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from spile.core.plan import RowAllowance, SetTouch, with_notes
from spile.core.result_set import Column, Row
from spile.errors import SpileError
from spile.odata.bulk.columns import KEY, MESSAGE, OUTCOME, ROW
from spile.odata.bulk.records import FAILURES, ChangeList, JobLog
from spile.tools.definition import ToolCall
from spile.util import jsonio
from spile.util.text import shortened

_MAX_FAILURES_SHOWN = 5
_MAX_PROBLEMS_SHOWN = 50
_MAX_MESSAGE_LENGTH = 300
_MAX_NUMBERS_LENGTH = 2_000
_ROW_COLUMN = Column(ROW, "Edm.Int32")


def _texts(*names: str) -> list[Column]:
    return [Column(name, "Edm.String") for name in names]


async def bad_rows_error(call: ToolCall, listed: ChangeList, problems: Mapping[int, str]) -> SpileError:
    """One error for all bad rows. Where they are many, a file has the messages of all.

    The messages on a statement's rows quote what it read, so they count as rows read and as an export.
    """
    numbers: dict[str, list[int]] = {}
    for number, problem in problems.items():
        numbers.setdefault(problem, []).append(number)
    shown = list(numbers.items())[:_MAX_PROBLEMS_SHOWN]
    if listed.reads and call.row_allowance:
        shown = shown[: await call.row_allowance(len(shown), 1)]
    count = f"{len(problems)} rows are" if len(problems) > 1 else "1 row is"
    sentences = [f"{count} bad, so nothing was sent."]
    sentences += (f"Row {_ranges(rows)}: {shortened(text, _MAX_MESSAGE_LENGTH)}" for text, rows in shown)
    file: dict[str, Any] = {}
    rest = sorted(problems.keys() - {number for _, rows in shown for number in rows})
    are_many = len(problems) > _MAX_PROBLEMS_SHOWN
    if are_many and await _may_export(call, listed.reads, len(rest), call.row_allowance):
        rows = ({ROW: number, MESSAGE: text} for number, text in problems.items())
        name = f"{listed.subject} problems"
        file = await _save(call, name, [_ROW_COLUMN, *_texts(MESSAGE)], rows)
    if rest:
        lead = "The file also has the problems of" if "file" in file else "There are also problems in"
        sentences.append(f"{lead} row {_ranges(rest)}.")
    return SpileError("invalid_argument", " ".join(sentences), **file)


def _ranges(numbers: Sequence[int]) -> str:
    runs = (
        [number for _, number in run]
        for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])
    )
    texts = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return shortened(", ".join(texts), _MAX_NUMBERS_LENGTH)


def job_counts(job: JobLog) -> dict[str, int]:
    """The number of rows with each outcome. `failed` counts all that ended badly, whatever the cause."""
    counts = job.counts()
    details = {
        "conflicts": counts["conflict"],
        "unknown": counts["unknown"],
        "pending": counts["pending"] + counts["sending"],
    }
    failed = sum(counts[each] for each in FAILURES)
    shown = {"changed": counts["changed"], "unchanged": counts["unchanged"], "failed": failed}
    return shown | {name: count for name, count in details.items() if count}


def job_answer(
    job: JobLog, *, is_running: bool, more: Mapping[str, Any], notes: Sequence[str]
) -> dict[str, Any]:
    counts = job_counts(job)
    state = "running" if is_running else "partial" if counts["failed"] or "pending" in counts else "done"
    answer: dict[str, Any] = {"changeId": job.change_id, "state": state, **counts}
    if job.listed.undoes:
        answer["undone" if state == "done" else "undoes"] = job.listed.undoes
    failures = [
        {
            "row": (row := job.listed.rows[each.index]).numbers[0],
            **({"key": row.label} if row.label not in each.message else {}),
            "outcome": each.outcome,
            "message": shortened(each.message, _MAX_MESSAGE_LENGTH),
        }
        for each in job.states
        if each.outcome in FAILURES
    ]
    answer |= {"failures": failures[:_MAX_FAILURES_SHOWN]} if failures else {}
    return with_notes(answer | dict(more), notes)


async def save_outcomes(call: ToolCall, job: JobLog, allowance: RowAllowance | None) -> dict[str, Any]:
    """Write each row with its outcome, in a form that can be mended and sent again."""
    listed, states = job.listed, job.states
    with_values = not listed.undoes and await _may_export(call, listed.reads, len(states), allowance)
    if not with_values:
        states = [each for each in states if each.outcome in FAILURES]
    columns = listed.columns if with_values else []

    def rows() -> Iterator[Row]:
        for state in states:
            row = listed.rows[state.index]
            marks = {
                OUTCOME: state.outcome,
                MESSAGE: state.message or None,
                KEY: state.label or row.label or None,
            }
            for place, number in enumerate(row.numbers):
                cells = zip(columns, row.cells[place], strict=True) if with_values else ()
                yield {column.name: cell for column, cell in cells} | {ROW: number} | marks

    if not states:
        return {}
    name = f"{listed.subject} outcome {job.change_id}"
    return await _save(call, name, [*columns, _ROW_COLUMN, *_texts(OUTCOME, MESSAGE, KEY)], rows())


async def preview_facts(call: ToolCall, listed: ChangeList, allowance: RowAllowance | None) -> dict[str, Any]:
    """The counts of a preview, and the file that holds its whole list."""
    outcomes = [row.outcome for row in listed.rows]
    facts: dict[str, Any] = {"toChange": outcomes.count("pending"), "unchanged": outcomes.count("unchanged")}
    if skipped := [row for row in listed.rows if row.outcome == "conflict"]:
        first = [{"row": row.numbers[0], "message": row.message} for row in skipped[:_MAX_FAILURES_SHOWN]]
        facts |= {"conflicts": len(skipped), "failures": first}
    if listed.undoes or not listed.changes:
        return facts
    shown: dict[str, dict[str, None]] = {}
    for change in listed.changes:
        if fields := [each.field for each in change.fields if each.old is not UNSET]:
            shown.setdefault(change.target.partition("(")[0], {}).update(dict.fromkeys(fields))
    reads = [
        *listed.reads,
        *(SetTouch(listed.service, name, "read", tuple(each)) for name, each in shown.items()),
    ]
    if not await _may_export(call, reads, len(listed.changes), allowance):
        return with_notes(
            facts, ["The policy allows no file of the whole list. Whoever approves can open it."]
        )
    rows = (
        {"change": change.op, "row": change.target, "note": change.note or None}
        | ({"field": field.field, "old": _text(field.old), "new": _text(field.new)} if field else {})
        for change in listed.changes
        for field in change.fields or [None]
    )
    columns = _texts("change", "row", "field", "old", "new", "note")
    return facts | await _save(call, f"{listed.subject} preview", columns, rows)


def _text(value: Any) -> str | None:
    return None if value is UNSET or value is None else jsonio.as_text(value)


async def _may_export(
    call: ToolCall, reads: Sequence[SetTouch], rows: int, allowance: RowAllowance | None
) -> bool:
    """Whether values from these reads may go into a file. The rows are then charged as an export's are."""
    exports = (replace(each, operation="export") for each in reads)
    if not all(call.workspace.gate.may_read(call.caller, each) for each in exports):
        return False
    try:
        return not (reads and allowance) or await allowance(rows, rows) == rows
    except SpileError:
        return False


async def _save(call: ToolCall, name: str, columns: Sequence[Column], rows: Iterable[Row]) -> dict[str, Any]:
    """Save a workbook. A failure becomes a note, since the rest of the answer still counts."""
    try:
        return await call.workspace.files_of(call.caller).save_rows(f"{name}.xlsx", columns, rows)
    except SpileError as error:
        return {"notes": [f"No file could be written. {error.message}"]}
