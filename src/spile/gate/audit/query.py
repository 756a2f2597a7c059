"""Searches of the audit log, for the command line and the console."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Protocol

from spile.gate.audit.lines import (
    DECISION_BY_OUTCOME,
    UNREADABLE_LINE,
    AuditLine,
    DetailedAuditLine,
    decode_detailed_line,
    decode_line,
)
from spile.gate.audit.log import AuditLog
from spile.gate.audit.logged_call import KeyCheck, LoggedCall, any_keys
from spile.gate.audit.search_words import parse_search
from spile.util import jsonio

_TEXT_FIELDS = ("type", "user", "tool", "call", "decision", "rule", "outcome")
_line_start = re.compile(
    rb'\{"format":1,"seq":(\d{1,19}),"time":"([^"]*)","run":"[^"]*","type":"([^"]*)"(?:,"call":"([^"]*)")?'
).match
_TIME_LENGTH = len(b"2025-01-31T00:00:00")


@dataclass(frozen=True, slots=True)
class AuditQuery:
    """A filter on audit lines. Texts match whole, in any letter case. Times must carry a zone."""

    type: str | None = None
    user: str | None = None
    tool: str | None = None
    call: str | None = None
    decision: str | None = None
    rule: str | None = None
    outcome: str | None = None  # `AuditLine.outcome`
    since: datetime | None = None
    until: datetime | None = None
    before_seq: int | None = None  # for paging backwards
    caller_id: str | None = None  # only the lines about this caller's calls
    search: str | None = None  # words, which match a call by both its lines
    with_reads: bool = False  # whether the words also find the key of a row that was only read


class CallFields(Protocol):
    """An audit line, or anything else that has the fields which a query names."""

    @property
    def type(self) -> str: ...

    @property
    def caller_id(self) -> str: ...


def time_bound(moment: datetime) -> datetime:
    """A time as `since` or `until` takes it. One without a zone is local."""
    # Windows converts no local time outside these years, and no line was written outside them.
    if not 1971 <= moment.year <= 2999:
        return datetime(min(max(moment.year, 1971), 2999), 1, 1, tzinfo=UTC)
    return moment.astimezone()


class AuditSearch:
    """One query on one audit log. Every method blocks.

    `unreadable` counts the lines that were skipped because they are no audit entries. `calls_found`
    counts the calls that the query's words have found for `lines` or `newest`.
    """

    def __init__(self, log: AuditLog, query: AuditQuery, key_check: KeyCheck = any_keys) -> None:
        """`key_check` holds for `calls`. The other methods give whole lines."""
        self._log = log
        self._query = query
        self._key_check = key_check
        self._texts = {name: text.strip() for name in _TEXT_FIELDS if (text := getattr(query, name))}
        self._folded = [(name, text.casefold()) for name, text in self._texts.items()]
        self._words = parse_search(query.search or "")
        self.unreadable = 0
        self.calls_found = 0

    def lines(self) -> Iterator[bytes]:
        """The matching lines, oldest first, exactly as they are stored."""
        with self._log.snapshot() as snapshot:
            yield from self._matching(
                line for _, lines in (snapshot.files if snapshot else ()) for line in lines
            )

    def newest(self, limit: int) -> list[DetailedAuditLine]:
        """The matching lines, newest first."""
        with closing(self._log.newest_first()) as lines:
            return list(islice(filter(None, map(self._detailed, self._matching(lines))), limit))

    def calls(self) -> Generator[LoggedCall, None, None]:
        """The matching lines other than results, newest first, each with the result of its call.

        A page waits for this, so lines that cannot match are not decoded, nor counted as unreadable.
        """
        words, with_reads = self._words, self._query.with_reads
        with closing(self._log.newest_first()) as lines:
            for raw, result in self._candidates(lines):
                if (line := self._detailed(raw)) and self._passes_filters(line):
                    call = LoggedCall(line, result, self._key_check)
                    if not words or call.matches(words, with_reads=with_reads):
                        yield call

    def matches_call(self, line: CallFields) -> bool:
        """Whether a line has the caller and the texts that are asked for, whenever it was written."""
        caller_id = self._query.caller_id
        if caller_id is not None and (line.type not in ("decision", "job") or line.caller_id != caller_id):
            return False
        return not self._folded or all(getattr(line, name).casefold() == text for name, text in self._folded)

    def _passes_filters(self, line: AuditLine) -> bool:
        query = self._query
        if (query.since and line.time < query.since) or (query.until and line.time >= query.until):
            return False
        return (query.before_seq is None or line.seq < query.before_seq) and self.matches_call(line)

    def _matching(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for raw in self._found_by_words(lines) if self._words else lines:
            try:
                line = decode_line(raw)
                raw.decode()  # the fields that were skipped must be UTF-8 too
            except UNREADABLE_LINE:
                self.unreadable += 1
                continue
            if self._passes_filters(line):
                yield raw

    def _found_by_words(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Both lines of each call that the words find. That takes a pass of its own, to pair them."""
        by_words = AuditSearch(self._log, replace(self._query, type=None))
        entries: set[bytes] = set()
        for call in by_words.calls():
            entries.update(b"%d" % each for each in call.entries)
            self.calls_found += 1
        self.unreadable += by_words.unreadable
        for raw in lines if entries else ():
            if (start := _line_start(raw)) and start[1] in entries:
                yield raw

    def _detailed(self, raw: bytes) -> DetailedAuditLine | None:
        try:
            return decode_detailed_line(raw)
        except UNREADABLE_LINE:
            self.unreadable += 1
            return None

    def _candidates(self, newest_first: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The lines whose bytes allow a match, each with its result line if it has one."""
        query = self._query
        before_seq, needles = query.before_seq, self._needles()
        since = _stored_time(query.since) if query.since else b""
        until = _stored_time(query.until) + b"~" if query.until else b"~"  # keeps that last second
        results: dict[bytes, bytes] = {}  # by call, until its decision is reached
        for raw in newest_first:
            if (start := _line_start(raw)) is None:
                self.unreadable += 1
                continue
            seq, time, kind, call = start.groups()
            if kind == b"result":
                results[call] = raw
                continue
            result = results.pop(call, b"")
            if (before_seq and int(seq) >= before_seq) or not since <= time < until:
                continue
            text = (raw + result).lower() if needles else b""
            for needle in needles:
                if needle not in text:
                    break
            else:
                yield raw, result

    def _needles(self) -> list[bytes]:
        """The bytes that the lines of a matching call hold, in lower case."""
        values = [
            DECISION_BY_OUTCOME.get(text.lower(), text) if name == "outcome" else text
            for name, text in self._texts.items()
        ]
        values += filter(None, [self._query.caller_id])
        return [
            *(word.needle for word in self._words),
            *(jsonio.encode(text).lower() for text in values if text.isascii()),
        ]


def _stored_time(moment: datetime) -> bytes:
    return moment.astimezone(UTC).isoformat().encode()[:_TIME_LENGTH]
