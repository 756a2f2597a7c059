"""The audit page: the state of the chain, a chart of calls, and a list of them to search and export."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from urllib.parse import urlencode

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from spile.errors import SpileError
from spile.gate.audit.lines import OUTCOME_LABELS, outcome_label
from spile.gate.audit.logged_call import NOTHING_WRITTEN, LoggedCall, LoggedTarget
from spile.gate.audit.query import AuditQuery, AuditSearch, time_bound
from spile.gate.audit.search_words import MAX_SEARCH_LENGTH
from spile.server.console.access import find_approval, find_change
from spile.server.console.audit.chart import CHARTED, PERIODS, draw_chart
from spile.server.console.audit.export import write_export
from spile.server.console.audit.key_check import key_check_for
from spile.server.console.audit.stats import AuditStats, failure_message
from spile.server.console.request import ConsoleRequest
from spile.tools.workspace import Workspace

Result = TypeVar("Result")

_PAGE_SIZE = 50
_FILTERS = ("q", "reads", "user", "tool", "decision", "rule", "from", "to", "since", "until")


@dataclass(slots=True)
class _ListedCalls:
    """One page of the calls that match."""

    rows: list[tuple[LoggedCall, list[LoggedTarget]]] = field(default_factory=list)
    has_older: bool = False
    total: int = 0  # on all pages, if they were counted


async def show(request: ConsoleRequest) -> Response:
    query, entry, filters = _query(request), request.number("entry"), _filters(request)
    before = request.number("before") or (entry and entry + 1)
    search = _search(request, query if filters else replace(query, before_seq=before or None))
    listed = await _read_calls(
        request, search, lambda calls: _list_page(calls, before, count_all=bool(filters))
    )
    stats = request.toolbox.workspace.component(AuditStats)
    call_counts, chain = await asyncio.gather(stats.call_counts.get(), stats.chain.get())
    period = request.field("period") if request.field("period") in PERIODS else "day"
    # The figures differ from the list only in the decision and the times, which their links set.
    counted = AuditSearch(request.gate.audit, replace(query, outcome=None)).matches_call
    lines = [call.line for call, _ in listed.rows]
    kept = filters | ({"period": period} if period != "day" else {})

    def link(**changed: object) -> str:
        """The query string of this page, with some of its fields changed."""
        return "?" + urlencode({name: value for name, value in (kept | changed).items() if value})

    return await request.render(
        "audit",
        listed=listed,
        entry=entry,
        asked=next((call for call, _ in listed.rows if entry in call.entries), None),
        query=query,
        filters=filters,
        # A damaged line is noticed only if it holds the words, which may be a key that is withheld.
        unreadable=0 if query.search else search.unreadable,
        open_approvals=await _openable({each.approval_id for each in lines}, request, find_approval),
        open_changes=await _openable({each.change_id for each in lines}, request, find_change),
        chain=chain,
        failure=stats.chain.failure or stats.call_counts.failure,
        chart=call_counts and draw_chart(call_counts, period, counted),
        period=period,
        periods=PERIODS,
        charted=CHARTED,
        outcomes=OUTCOME_LABELS,
        outcome_label=outcome_label,
        nothing_written=NOTHING_WRITTEN,
        max_search_length=MAX_SEARCH_LENGTH,
        zone=f"{datetime.now().astimezone():%Z}",
        link=link,
    )


async def export(request: ConsoleRequest) -> Response:
    search = _search(request, _query(request))
    name = f"audit-{datetime.now():%Y-%m-%d}.{'xlsx' if request.field('format') == 'xlsx' else 'csv'}"
    about = {"Exported by": request.user.name, **_filters(request)}
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(TemporaryDirectory(prefix="spile-")))
        path = await _read_calls(request, search, lambda calls: write_export(calls, name, scratch, about))
        return FileResponse(path, filename=name, background=BackgroundTask(cleanup.pop_all().close))


def _search(request: ConsoleRequest, query: AuditQuery) -> AuditSearch:
    if not request.gate.policy.audit_log.enabled:
        raise SpileError("not_found", "The policy switches the audit log off.")
    key_check = key_check_for(request.toolbox.workspace, request.user)
    return AuditSearch(request.gate.audit, query, key_check)


async def _read_calls(
    request: ConsoleRequest, search: AuditSearch, use: Callable[[Iterable[LoggedCall]], Result]
) -> Result:
    def read() -> Result:
        with closing(search.calls()) as calls:
            return use(calls)

    async with request.toolbox.workspace.component(_search_lock):
        try:
            return await asyncio.to_thread(read)
        except OSError as error:
            raise SpileError("backend_error", failure_message(error)) from None


def _search_lock(_: Workspace) -> asyncio.Lock:
    """The lock that runs searches one at a time, so that they cannot take the threads that writes need."""
    return asyncio.Lock()


def _list_page(calls: Iterable[LoggedCall], before: int, *, count_all: bool) -> _ListedCalls:
    listed = _ListedCalls()
    for call in calls:
        listed.total += 1
        if before and call.line.seq >= before:
            continue
        if len(listed.rows) < _PAGE_SIZE:
            listed.rows.append((call, call.targets))
            continue
        listed.has_older = True
        if not count_all:
            break
    return listed


async def _openable(
    ids: set[str], request: ConsoleRequest, find: Callable[[ConsoleRequest, str], Awaitable[object]]
) -> set[str]:
    """Those of the ids that have a page for this user."""
    found = set()
    for each in filter(None, ids):
        with suppress(SpileError):
            await find(request, each)
            found.add(each)
    return found


def _filters(request: ConsoleRequest) -> dict[str, str]:
    return {name: text for name in _FILTERS if (text := request.field(name))}


def _query(request: ConsoleRequest) -> AuditQuery:
    return AuditQuery(
        search=request.field("q"),
        with_reads=bool(request.field("reads")),
        user=request.field("user"),
        tool=request.field("tool"),
        outcome=request.field("decision"),
        rule=request.field("rule"),
        since=_midnight(request, "from") or _moment(request, "since"),
        until=_midnight(request, "to", days_later=1) or _moment(request, "until"),
        caller_id=None if request.sees_all_calls else request.user.caller.id,
    )


def _midnight(request: ConsoleRequest, name: str, days_later: int = 0) -> datetime | None:
    def parse(text: str) -> datetime:
        return datetime.combine(date.fromisoformat(text) + timedelta(days_later), time())

    return _time_field(request, name, parse, "a date such as 2025-03-31")


def _moment(request: ConsoleRequest, name: str) -> datetime | None:
    return _time_field(request, name, datetime.fromisoformat, "a time such as 2025-03-31T14:00")


def _time_field(
    request: ConsoleRequest, name: str, parse: Callable[[str], datetime], expected: str
) -> datetime | None:
    if not (text := request.field(name)):
        return None
    try:
        return time_bound(parse(text))
    except (ValueError, OverflowError):
        raise SpileError("invalid_argument", f"{text[:40]!r} is not {expected}.") from None
