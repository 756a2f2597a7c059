"""`spile audit`: read, check and export the audit log."""

import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, BinaryIO, TypeVar

import click

from spile.cli.audit_csv import write_csv
from spile.cli.escaping import printable
from spile.cli.gate_access import print_columns, with_gate
from spile.cli.options import parse_duration, with_settings
from spile.errors import SetupError
from spile.gate.audit.lines import DetailedAuditLine
from spile.gate.audit.log import AuditLog
from spile.gate.audit.logged_call import LoggedCall
from spile.gate.audit.query import AuditQuery, AuditSearch, time_bound
from spile.gate.audit.search_words import SearchWord, parse_search
from spile.gate.audit.verify import verify_chain as verify_log
from spile.gate.gate import Gate
from spile.settings.schema import Settings
from spile.util.text import local_time

Result = TypeVar("Result")

_DECISIONS = ("allow", "deny", "approval_required", "error", "approved", "rejected", "used", "revoked")
_MAX_TARGETS = 50
_MAX_TARGETS_BESIDE_A_MATCH = 12


def _parse_time(text: str) -> datetime:
    try:
        return datetime.now(UTC) - parse_duration(text)
    except ValueError:
        pass
    try:
        return time_bound(datetime.fromisoformat(text.strip().upper()))
    except ValueError:
        raise ValueError(
            f"{text!r} is neither a time such as 2025-03-31T14:00 nor an age such as 2h."
        ) from None


def _with_filters(run: Callable[..., None]) -> Callable[..., None]:
    decisions = click.Choice(_DECISIONS, False)
    for option in (
        click.option("--until", type=_parse_time, metavar="TIME", help="Only lines before this."),
        click.option("--since", type=_parse_time, metavar="TIME", help="ISO 8601, or an age such as 2h."),
        click.option("--rule", metavar="NAME"),
        click.option("--decision", type=decisions),
        click.option("--call", metavar="ID", help="The two lines of one call."),
        click.option("--tool", metavar="NAME"),
        click.option("--user", metavar="NAME"),
        click.option(
            "--type", type=click.Choice(["decision", "result", "approval", "job", "repair", "gap"], False)
        ),
        click.option(
            "--reads", "with_reads", is_flag=True, help="Also search the keys of rows that were read."
        ),
        click.option("--search", "-q", metavar="WORDS", help="A key, set, object, user, tool or id."),
    ):
        run = option(run)
    return run


@click.group("audit")
def command() -> None:
    """Read, check and export the audit log."""


@command.command("list")
@_with_filters
@click.option(
    "--limit", type=click.IntRange(1), default=50, show_default=True, help="How many of the newest."
)
@with_settings
def list_lines(settings: Settings, limit: int, **filters: Any) -> None:
    """Show the newest lines, oldest of them first."""
    found, calls_found = _with_search(
        settings, filters, lambda search: (search.newest(limit + 1), search.calls_found)
    )
    if not found:
        click.echo("No lines match.")
        if filters["search"] and not filters["with_reads"]:
            click.echo("A key finds writes. Add --reads for the calls that only read its row.", err=True)
        return
    words = parse_search(filters["search"] or "")
    print_columns(
        ("SEQ", "TIME", "USER", "TOOL", "OUTCOME", "DETAIL"),
        [_row(each, words) for each in found[:limit][::-1]],
    )
    if calls_found:
        click.echo(f"The search finds {calls_found:,} {'call' if calls_found == 1 else 'calls'}.", err=True)
    if len(found) > limit:
        click.echo("Older lines match too; raise --limit, or use `spile audit export`.", err=True)


@command.command()
@click.option("--from-seq", type=click.IntRange(1), default=1, help="The entries before this were archived.")
@with_settings
def verify(settings: Settings, from_seq: int) -> None:
    """Check the chain. Exits 1 if a line was edited, removed or reordered, or the end is cut off."""
    location, found = _with_log(settings, lambda log: (log.location, verify_log(log, from_seq)))
    if found.problem:
        click.echo(printable(f"Broken after {found.lines} good lines. {found.problem}"))
        sys.exit(1)
    empty = f"No lines in {location}. If the server's policy names another file, pass that --policy."
    click.echo(printable(f"Intact: {found.lines} lines in {location}." if found.lines else empty))
    if found.lost:
        click.echo(f"A power cut lost the last {found.lost} lines. No write was sent on any of them.")
    elif found.torn:
        click.echo("The last line is torn, as a crash leaves it. Its call did not go on.")


@command.command()
@_with_filters
@click.option("--format", "style", type=click.Choice(["jsonl", "csv"], False), default="jsonl")
@click.option("--csv", "as_csv", is_flag=True, help="Short for --format csv.")
@click.option("--output", "-o", type=click.File("wb"), default="-", help="Default: standard output.")
@with_settings
def export(settings: Settings, style: str, as_csv: bool, output: BinaryIO, **filters: Any) -> None:
    """Write the lines as JSON Lines, exactly as stored, or as CSV."""
    if as_csv or style == "csv":
        _with_search(settings, filters, lambda search: write_csv(search.lines(), output))
    else:
        _with_search(settings, filters, lambda search: output.writelines(search.lines()))


def _with_log(settings: Settings, read: Callable[[AuditLog], Result]) -> Result:
    async def open_log(gate: Gate) -> Result:
        if not gate.policy.audit_log.enabled:
            raise SetupError("The policy switches the audit log off.")
        try:
            return read(gate.audit)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise SetupError(f"Cannot read the audit log: {error}.") from None

    return with_gate(settings, open_log)


def _with_search(settings: Settings, filters: dict[str, Any], use: Callable[[AuditSearch], Result]) -> Result:
    def read(log: AuditLog) -> Result:
        search = AuditSearch(log, AuditQuery(**filters))
        result = use(search)
        if search.unreadable:
            click.echo(f"Left out {search.unreadable} unreadable lines; run `spile audit verify`.", err=True)
        return result

    return _with_log(settings, read)


def _row(line: DetailedAuditLine, search: Sequence[SearchWord]) -> list[str]:
    targets = _targets(line, search)
    change = f"change {line.change_id}" if line.change_id else ""
    if line.type == "job":
        outcome, detail = (
            "job: " + ("done" if line.success else "partial"),
            " ".join((*targets, line.job_summary, change)),
        )
    elif line.type == "result":
        outcome = "done" if line.success else f"failed: {line.code}"
        detail = " ".join((*targets, ", ".join(filter(None, (f"{line.duration_ms} ms", change)))))
    else:
        waived = " (dry-run)" if line.effective not in ("", line.decision) else ""
        words = filter(None, (line.decision or line.type, line.rule))
        outcome = ": ".join(dict.fromkeys(words)) + waived
        reason = line.reason if line.rule != "allowed" else ""
        detail = " ".join(filter(None, (*targets, reason, line.approval_id)))
    return [str(line.seq), local_time(line.time), line.user, line.tool, outcome, detail]


def _targets(line: DetailedAuditLine, words: Sequence[SearchWord]) -> list[str]:
    """The rows and objects of a line, with those first that the words find."""
    call = LoggedCall(line)
    if words:
        call.matches(words, with_reads=True)
    names = list(map(str, call.targets))
    shown = max(_MAX_TARGETS_BESIDE_A_MATCH, len(call.found)) if call.found else _MAX_TARGETS
    if len(names) > shown:
        names[shown:] = [f"{len(names):,} in all, which `spile audit export` has"]
    return [f"[{', '.join(names)}]"] if names else []
