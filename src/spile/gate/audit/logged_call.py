"""A call as the audit log holds it: its lines, and the rows and objects that they name."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from spile.core.plan import READ_OPERATIONS
from spile.gate.audit.lines import UNREADABLE_LINE, DetailedAuditLine, decode_detailed_line
from spile.gate.audit.search_words import SearchWord
from spile.gate.policy.decision import plain_reason
from spile.util import jsonio

# Says whether a reader may see the keys of a service's entity set.
KeyCheck = Callable[[str, str], bool]

NOTHING_WRITTEN = "nothing written"  # the `ending` of a preview or a repeat
_UNWRITTEN = "not written"  # the operation on a row that a job left as it was
_KEY = re.compile(r"""\((?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^)])*+\)?""")


def any_keys(service: str, entity_set: str) -> bool:
    """The `KeyCheck` of a reader who has the log's files."""
    return True


class LoggedTarget(NamedTuple):
    """A row or object that a call names, with what the call does to it."""

    operation: str
    label: str
    key_withheld: bool = False

    def __str__(self) -> str:
        text = f"{self.operation} {self.label}".strip()
        return f"{text} (key withheld)" if self.key_withheld else text


class LoggedCall:
    """A line other than a result, with the result of its call, as one reader may see them.

    A key that the reader may not see is taken out before anything is shown or searched.
    """

    def __init__(self, line: DetailedAuditLine, result: bytes = b"", key_check: KeyCheck = any_keys) -> None:
        self.line = line
        self.found: Sequence[LoggedTarget] = ()  # the targets by which a search matched
        self._result = result
        self._key_check = key_check

    @cached_property
    def result(self) -> DetailedAuditLine | None:
        with suppress(*UNREADABLE_LINE):
            return decode_detailed_line(self._result)
        return None

    @property
    def entries(self) -> list[int]:
        """The positions of its lines in the log."""
        return [each.seq for each in (self.line, self.result) if each]

    @property
    def ending(self) -> str:
        """`done`, `NOTHING_WRITTEN` for a preview or a repeat, or the code of its failure.

        It is empty if the call did not run, or its result is not in the log.
        """
        line = self.line
        if line.type == "job":
            return "done" if line.success else "partial"
        if line.effective not in ("allow", "error") or not self.result:
            return ""
        # Dry-run hides the rule. An extension's call has no system and no change, as its inner calls write.
        was_only_planned = line.rule in ("preview", "repeated") or (
            line.params.resolved.changes and line.systems and not line.change_id
        )
        return self.result.code or (NOTHING_WRITTEN if was_only_planned else "done")

    @property
    def reason(self) -> str:
        """The reason for the decision, which can name a row."""
        reason = plain_reason(self.line.reason)
        return _KEY.sub("", reason) if "(" in reason and not self._may_see_touched_keys() else reason

    @property
    def targets(self) -> list[LoggedTarget]:
        """What it changed, or else the rows that it asked for, or else the sets and objects that it touched.

        Those that a search found come first.
        """
        named = self._changed or self._requested()
        touched = (LoggedTarget("", name) for name in self.line.touched_names)
        return list(dict.fromkeys([*self.found, *(named or touched)]))

    def matches(self, words: Sequence[SearchWord], *, with_reads: bool) -> bool:
        """Whether each word names the call itself, or else all the other words name one of its targets."""
        line = self.line
        requested, resolved = line.params.requested, line.params.resolved
        call_names = f"{line.user} {line.approver} {line.tool} {line.base} {line.rule}"
        ids = [line.call, line.approval_id, line.change_id, resolved.undoes]
        ids += [str(requested[name]) for name in ("approvalId", "changeId") if name in requested]
        rest = [each for each in words if not (each.search(call_names) or each.begins_one_of(ids))]
        # A number in a service's name is its version, and must not be taken for a key.
        rest = [each for each in rest if each.is_number or not each.search(line.service)]
        names = f"{' '.join(line.touched_names)} {resolved.transport or ''}"
        if all(word.search(names) for word in rest):
            return True
        reads = all(each.operation in READ_OPERATIONS for each in resolved.touches)
        self.found = _matching(self._changed, rest)
        if not self.found and (with_reads or not reads):
            self.found = _matching(self._requested(), rest)
        return bool(self.found)

    @cached_property
    def _changed(self) -> list[LoggedTarget]:
        resolved = self.line.params.resolved
        # A result names the rows again if it knows more of them, such as the keys that the service assigned.
        final = self.result.params.resolved.changes if self.line.change_id and self.result else ()
        listed = final or resolved.changes
        # A summary names a set, or its totals, beside its rows.
        with_rows = {each.partition("(")[0] for each in listed if "(" in each}
        changes = (each.partition(" ") for each in listed if each not in with_rows)
        return [
            *(
                self._visible_target(operation, label)
                for operation, _, label in changes
                if operation != "total"
            ),
            *(self._visible_target(_UNWRITTEN, each.partition(" ")[2]) for each in resolved.unwritten),
        ]

    def _visible_target(self, operation: str, label: str) -> LoggedTarget:
        """The target, without its key if the reader may not see that."""
        service = self.line.service
        if not service or all(self._key_check(service, each) for each in _keyed_sets(label)):
            return LoggedTarget(operation, label)
        return LoggedTarget(operation, label.partition("(")[0], key_withheld=True)

    def _may_see_touched_keys(self) -> bool:
        touches = self.line.params.resolved.touches
        return all(self._key_check(each.service, each.entity_set) for each in touches if each.entity_set)

    def _requested(self) -> list[LoggedTarget]:
        """The rows by their keys as the caller gave them, which is all that a read or a refusal has."""
        requested = self.line.params.requested
        touches = [each for each in self.line.params.resolved.touches if each.entity_set]
        steps = requested.get("changes")
        keyed = [
            each
            for each in (steps if isinstance(steps, list) else [requested])
            if isinstance(each, dict) and each.get("key") is not None
        ]
        if not (keyed and touches):
            return []
        # The caller's name for the set may be any spelling, so each touched set has to be open.
        shown = self._may_see_touched_keys()
        return [
            LoggedTarget(
                str(each.get("op", "")),
                f"{each.get('entitySet', touches[0].entity_set)}{_key_text(each['key']) if shown else ''}",
                key_withheld=not shown,
            )
            for each in keyed
        ]


def _matching(targets: list[LoggedTarget], words: Sequence[SearchWord]) -> list[LoggedTarget]:
    for word in words:
        # A mass change has too many rows to try each with the pattern.
        needle = word.needle.decode()
        targets = [
            each
            for each in targets
            if each.operation == word.text or (needle in each.label.lower() and word.search(each.label))
        ]
    return targets


def _keyed_sets(label: str) -> Iterable[str]:
    """The sets whose keys a label holds: `Orders` and `Orders/items` for `Orders(1)/items(10)`."""
    if label.count("(") == 1:  # as nearly all are, and a mass change has thousands
        return [label.partition("(")[0]]
    return accumulate(_KEY.split(label)[:-1])


def _key_text(key: Any) -> str:
    parts: Iterable[str] = (
        (f"{name}={jsonio.as_text(value)}" for name, value in key.items())
        if isinstance(key, dict)
        else [jsonio.as_text(key)]
    )
    return f"({','.join(parts)})"
