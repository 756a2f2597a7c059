"""The recovery of rows whose write has an unknown outcome, as far as reads can prove what happened.

A row is sent again only if a read shows that the write did not happen. In doubt it stays unknown.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from spile.errors import SpileError
from spile.odata.bulk.attempt import RowAttempt, concerns_all_rows, row_version
from spile.odata.bulk.records import RowState
from spile.odata.model import ACTIVE
from spile.odata.paths import Scope
from spile.odata.read.capabilities import Capabilities
from spile.odata.read.source import RowSource
from spile.odata.responses.payload import ResponsePage
from spile.odata.urls import parse_key, row_address, url_segment
from spile.odata.write.context import WriteContext
from spile.odata.write.drafts import discard_request, has_drafts, is_draft
from spile.odata.write.edits import RowEdit
from spile.odata.write.row_step import RowStep
from spile.odata.write.rows import (
    BackendRow,
    decode_rows,
    identifying_keys,
    is_audit_field,
    part_navigations,
    part_paths,
    row_identity,
)
from spile.odata.write.verification import has_values, search_new_row

Finding = Literal["written", "not written", "unclear"]

_MAX_NEWEST_ROWS = 1000
_NUMBER = re.compile(r"([^\W\d]\D*)?\d+")  # also with a prefix, such as SO-17


def lacks_key(attempt: RowAttempt) -> bool:
    """Whether the step creates a row whose key the service chooses."""
    if not isinstance(step := attempt.step, RowStep) or step.edit.op != "create":
        return False
    return not step.edit.key.keys() >= set(identifying_keys(step.edit.scope.type))


def key_rank(row: BackendRow) -> str:
    """A text by which rows sort in the order in which a service numbers them."""
    return "".join(f"{len(text):04}{text}" for text in map(str, row_identity(row.scope, row.key)))


class NewestRows(NamedTuple):
    """The rows of a set with the highest keys."""

    rows: list[BackendRow]
    are_all: bool
    set_size: int | None  # as the service counts it


async def newest_rows(context: WriteContext, scope: Scope, count: int) -> NewestRows | None:
    """Up to `count` rows with the highest keys; None if the service does not list them by number."""
    if has_drafts(scope) or not scope.entity_set.topable:
        return None
    source = _source(context, scope)
    page = await _highest_first(source, source.count_options() | source.paging_options(0, count))
    if page is None:
        return None
    rows = decode_rows(scope, page.rows, {})
    ranks = [*map(key_rank, rows)]
    is_numbered = all(_NUMBER.fullmatch(str(value)) for row in rows for value in row.key.values())
    if not is_numbered or ranks != sorted(set(ranks), reverse=True):
        return None
    return NewestRows(rows, len(rows) < count and not page.next_link, page.count)


def _source(context: WriteContext, scope: Scope) -> RowSource:
    address = url_segment(scope.entity_set.name)
    return RowSource(context.session, scope, address, Capabilities(), _MAX_NEWEST_ROWS)


async def _highest_first(source: RowSource, options: dict[str, str]) -> ResponsePage | None:
    order = ",".join(f"{name} desc" for name in source.scope.type.keys)
    try:
        return await source.page({"$orderby": order} | options)
    except SpileError as error:
        if concerns_all_rows(error):
            raise
        return None


async def _proven_size(context: WriteContext, scope: Scope, size: int | None) -> int | None:
    """The size that the service gave, if its rows end there. A count may stop at a limit."""
    if size is None:
        return None
    page = await _highest_first(_source(context, scope), {"$skip": str(max(size - 1, 0)), "$top": "2"})
    return size if page and len(page.rows) == min(size, 1) else None


async def examine(
    attempts: Mapping[int, RowAttempt], states: Sequence[RowState], context: WriteContext
) -> dict[int, Finding]:
    """Find out whether each attempt was written. They were planned again from their recorded reads."""
    keyless = {index: each for index, each in attempts.items() if lacks_key(each)}
    keyed = [index for index in attempts if index not in keyless]
    findings = dict(
        zip(keyed, await asyncio.gather(*(_examine(attempts[each]) for each in keyed)), strict=True)
    )
    return findings | await _examine_keyless(keyless, states, context) if keyless else findings


async def _examine(attempt: RowAttempt) -> Finding:
    """Whether a write to a row with a known key was made, by comparing the row with what it was before."""
    step = attempt.step
    if not isinstance(step, RowStep):  # no read shows whether an action has run
        return "unclear"
    edit = step.edit
    if edit.op == "create":
        edit.key = parse_key(edit.scope, edit.key)
    if await attempt.find(edit.scope, edit.key) is None:
        findings: dict[str, Finding] = {"create": "not written", "delete": "written", "update": "unclear"}
        return findings[edit.op]
    await step.finish()
    if step.after is None:
        return "unclear"
    if edit.before:
        deep = edit.op != "delete"
        if row_version(step.after, deep)[0] == row_version(edit.before, deep)[0] or not step.took_effect:
            return "not written"
    target, row = attempt.target, attempt.row_after()
    is_own = attempt.chose_key or not (row and target) or has_values(row, target.values)
    return "written" if is_own and not step.shortfall else "unclear"


async def _examine_keyless(
    attempts: Mapping[int, RowAttempt], states: Sequence[RowState], context: WriteContext
) -> dict[int, Finding]:
    """Find the new rows whose key is unknown: each has the values sent and a key higher than any before.

    A row may also have got a lower key and other values, so it is missing only if no lower row was added.
    """
    steps = {index: each.step for index, each in attempts.items() if isinstance(each.step, RowStep)}
    scope = next(iter(steps.values())).edit.scope
    newest = await newest_rows(context, scope, _MAX_NEWEST_ROWS) or NewestRows([], False, None)
    newest = newest._replace(set_size=await _proven_size(context, scope, newest.set_size))
    claimed = {state.rank for state in states}  # the ranks of the rows that this job is known to have made
    unclaimed = {rank: row for row in reversed(newest.rows) if (rank := key_rank(row)) not in claimed}
    findings: dict[int, Finding] = dict.fromkeys(attempts, "unclear")
    highest_before = {index: high for index in steps if (high := states[index].newest) is not None}
    # The row with the most values chooses first, since it would also match a row that gives only some.
    for index in sorted(highest_before, key=lambda each: -len(steps[each].edit.values)):
        edit, before = steps[index].edit, highest_before[index]
        matching = (rank for rank, row in unclaimed.items() if rank > before and has_values(row, edit.values))
        if (found := next(matching, None)) is not None:
            edit.key = unclaimed.pop(found).key
            claimed.add(found)
            findings[index] = await _examine(attempts[index])
    for index, before in highest_before.items():
        # A newer row that matches nothing may be this one, with values that the service has replaced.
        may_be_altered = any(rank > before for rank in unclaimed)
        if (
            lacks_key(attempts[index])  # no row has matched it
            and not may_be_altered
            and _has_all_added_rows(newest, before, states[index].set_size)
            and await _all_alike_are_claimed(context, steps[index].edit, claimed)
        ):
            findings[index] = "not written"
    return findings


def _has_all_added_rows(newest: NewestRows, highest_before: str, size_before: int | None) -> bool:
    """Whether the newest rows reach back to the highest key before a write, and explain the set's growth."""
    ranks = [*map(key_rank, newest.rows)]
    reach_back = newest.are_all or (bool(ranks) and ranks[-1] <= highest_before)
    added = sum(rank > highest_before for rank in ranks)
    return reach_back and newest.set_size is not None and newest.set_size - added == size_before


async def _all_alike_are_claimed(context: WriteContext, edit: RowEdit, claimed: set[str]) -> bool:
    """Whether a search proves that every row with the values of this create belongs to another write."""
    alike, are_all = await search_new_row(context, edit) or ([], False)
    return are_all and all(key_rank(row) in claimed for row in alike)


async def discard_own_draft(attempt: RowAttempt) -> None:
    """Discard the draft that an interrupted write has left, if it holds nothing but that write."""
    step, context = attempt.step, attempt.context
    if not isinstance(step, RowStep) or not has_drafts(step.edit.scope) or step.edit.op == "delete":
        return
    edit, scope = step.edit, step.edit.scope
    paths, address = part_paths(scope, part_navigations(scope)), row_address(scope, edit.key)
    has_own_key = "DraftUUID" in scope.type.keys
    draft_address = (
        f"{address}/SiblingEntity" if has_own_key else row_address(scope, edit.key | {ACTIVE: False})
    )
    draft = await context.find(scope, draft_address, paths)
    if draft and is_draft(draft) and _holds_only(draft, await context.find(scope, address, paths), edit):
        await context.send(discard_request(draft))


def _holds_only(draft: BackendRow, active: BackendRow | None, edit: RowEdit | None) -> bool:
    """Whether a draft differs from its active row by no more than the edit."""
    scope, sources = draft.scope, (active.values if active else {}, edit.values if edit else {})
    for name, field in scope.type.properties.items():
        if not field.updatable or field.bookkeeping or name in scope.type.keys or is_audit_field(scope, name):
            continue
        known = [values[name] for values in sources if name in values]
        if known and not any(has_values(draft, {name: each}) for each in known):
            return False
    for name, children in draft.nested.items():
        before = active.nested.get(name, []) if active else []
        if not _children_hold_only(children, before, edit.children.get(name, []) if edit else []):
            return False
    return True


def _children_hold_only(
    children: Sequence[BackendRow], before: Sequence[BackendRow], edits: Sequence[RowEdit]
) -> bool:
    """Whether a draft's children differ from the active ones by no more than the edits."""
    edited = {row_identity(each.scope, each.key): each for each in edits if each.before}
    old = {row_identity(each.scope, each.key): each for each in before}
    for child in children:
        identity = row_identity(child.scope, child.key)
        if identity in old:
            if not _holds_only(child, old.pop(identity), edited.get(identity)):
                return False
        elif not any(each.op == "create" and _holds_only(child, None, each) for each in edits):
            return False
    return all(identity in edited and edited[identity].op == "delete" for identity in old)
