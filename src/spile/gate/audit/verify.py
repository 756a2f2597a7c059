"""Verification of the audit log's whole hash chain, a line at a time."""

from dataclasses import dataclass

from spile.gate.audit.chain import ChainHead, ChainLink
from spile.gate.audit.log import AuditLog, AuditSnapshot


@dataclass(frozen=True, slots=True)
class ChainVerification:
    """The result of verifying the chain. It is intact if `problem` is empty."""

    lines: int  # found in order, up to the end or the problem
    problem: str = ""
    torn: bool = False  # a crash left half a line at the very end; the next writer removes it
    lost: int = 0  # lines at the very end that a power cut kept from the disk; none is a write's decision
    entry: int = 0  # at which the problem shows; 0 if no line is left


def verify_chain(log: AuditLog, from_seq: int = 1) -> ChainVerification:
    """Verify the chain. Lines before `from_seq` may be missing, because they were archived. Blocks."""
    with log.snapshot() as snapshot:
        return _verify_snapshot(snapshot, from_seq) if snapshot else ChainVerification(0)


def _verify_snapshot(snapshot: AuditSnapshot, from_seq: int) -> ChainVerification:
    head = snapshot.chain.read_head(snapshot.head)
    count, last, torn, past_head = 0, ChainLink(0, b"", ChainHead().hash), "", False
    for name, lines in snapshot.files:
        for number, line in enumerate(lines, 1):
            if torn:
                return ChainVerification(
                    count, f"{torn} is cut off, and more follows it.", entry=last.seq + 1
                )
            if not line.endswith(b"\n"):
                torn = f"{name}, line {number}"
                continue
            link = snapshot.chain.read_link(line)
            if link is None:
                return ChainVerification(
                    count,
                    f"{name}, line {number} was edited, or not written with this key.",
                    entry=max(last.seq + 1, from_seq * (not count)),
                )
            follows = link.seq == last.seq + 1 and link.previous == last.hash
            if not follows and (count or link.seq > from_seq):
                return ChainVerification(
                    count, f"{name}, line {number}: {_describe_break(link, last, from_seq)}", entry=link.seq
                )
            count, last = count + 1, link
            past_head = past_head or (head is not None and link.follows(head))
    if head and head.may_run_ahead_of(last.seq):
        return ChainVerification(count, "", bool(torn), head.seq - last.seq)
    lagging = head is not None and past_head and head.may_lag_behind(last)
    problem = "" if lagging else _problem_at_end(head, last, from_seq)
    return ChainVerification(count, problem, bool(torn), entry=last.seq if problem else 0)


def _describe_break(link: ChainLink, last: ChainLink, from_seq: int) -> str:
    if link.seq == last.seq + 1:
        return "it comes from another chain."
    if link.seq == 1:
        return "the chain starts anew, so its head was removed or altered."
    expected = last.seq + 1 if last.seq else from_seq
    return f"entry {link.seq} stands where {expected} should, so lines were removed or reordered."


def _problem_at_end(head: ChainHead | None, last: ChainLink, from_seq: int) -> str:
    if head is None:
        return "The chain's head is missing or altered, so the end of the log cannot be trusted."
    if last.hash == head.hash or (not last.seq and head.seq < from_seq):
        return ""
    if last.seq < head.seq:
        return f"The end is cut off: the log stops at entry {last.seq}, and its head names {head.seq}."
    return f"The head names entry {head.seq} of another chain; the log ends at {last.seq}."
