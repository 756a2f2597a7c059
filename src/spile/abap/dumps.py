"""Reading short dumps, without the chapters that hold the values of variables."""

import re
from dataclasses import dataclass, field
from html import unescape
from urllib.parse import quote, unquote

from spile.abap.client import AdtClient, media_type
from spile.abap.documents import SourcePosition, parse_root, position_of, text_at
from spile.abap.objects import ADT, CLASS, MAIN, ObjectReference, object_of_program, object_of_uri
from spile.abap.text_edits import lines_of
from spile.errors import SpileError
from spile.util.xmlio import attributes

# Short text, what happened, error analysis, where terminated, source extract.
_SHOWN_CHAPTERS = ("kap0", "kap1", "kap3", "kap7", "kap8")
_CALL_STACK = "kap11"
# Number, kind of procedure, program, include and line. The next row names the procedure.
_FRAME = re.compile(r"\s*[0-9]+\s+(\S+(?: \(\w+\))?)\s+(\S+)\s+(\S+)\s+([0-9]{1,9})")
_CLASS_INCLUDES = {
    "CCDEF": "definitions",
    "CCIMP": "implementations",
    "CCMAC": "macros",
    "CCAU": "testclasses",
}
_SUMMARY_SECTION = re.compile(r"(?=<(?:h[1-6]|table)\b)", re.IGNORECASE)
_SUMMARY_FRAME = re.compile(
    r"<td><code>(?:<a\b[^<>]*>)?[0-9]+(?:</a>)?</code></td>" + r"<td><code>([^<>]*)</code></td>" * 4
)
_SHOWN_SECTION = re.compile(r"""<h[1-6][^<>]*\bid=["']?(WHATHAPPENED|ERROR|TERMINATION)\b""", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Dump:
    """A short dump's entry in the list of dumps."""

    id: str
    time: str
    user: str
    error: str
    program: str
    summary: str = ""  # HTML


@dataclass(frozen=True, slots=True)
class CallFrame:
    """One call of a dump's call stack."""

    procedure: str  # such as `METHOD ZCL_X=>RUN`
    owner: tuple[str, str]  # the name and type of the object whose program it runs in
    position: SourcePosition


@dataclass(frozen=True, slots=True)
class DumpDetail:
    """A short dump with the object in which it terminated and its table of chapters."""

    dump: Dump
    terminated_in: ObjectReference | None
    position: SourcePosition
    chapters: dict[int, str] = field(default_factory=dict)  # by their first line in the formatted text


async def list_dumps(adt: AdtClient, user: str, limit: int) -> list[Dump]:
    query = {"$top": str(limit)} | ({"$query": f"and(equals(user,{user}))"} if user else {})
    response = await adt.get(f"{ADT}/runtime/dumps", query, accept="application/atom+xml;type=feed")
    return parse_dumps(response.body)


def parse_dumps(document: bytes) -> list[Dump]:
    dumps = []
    for entry in parse_root(document, "feed").iter("{*}entry"):
        # Error and program are told apart by their order; the labels are translated.
        error, program, *_ = [each.get("term", "") for each in entry.iterfind("{*}category")] + ["", ""]
        address = attributes(entry.find("{*}link[@rel='self']")).get("href") or text_at(entry, "id")
        time, user = text_at(entry, "published"), text_at(entry, "author/name")
        dumps.append(Dump(address.rpartition("/")[2], time, user, error, program, text_at(entry, "summary")))
    return dumps


def _dump_uri(dump_id: str) -> str:
    plain = unquote(dump_id.strip())
    if not plain or re.search(r"[/\\?#]", plain):
        raise SpileError("path_outside_adt", f"{dump_id[:100]!r} is not the id of a dump.")
    return f"{ADT}/runtime/dump/{quote(plain, safe='')}"


async def read_dump(adt: AdtClient, dump_id: str) -> DumpDetail:
    response = await adt.get(_dump_uri(dump_id), accept=media_type("runtime.dump.v1"))
    return parse_dump(response.body, dump_id)


def parse_dump(document: bytes, dump_id: str) -> DumpDetail:
    root = parse_root(document, "dump")
    values = (root.get(name, "") for name in ("datetime", "author", "error", "terminatedProgram"))
    links = {
        each.get("relation", "").rpartition("/")[2]: each.get("uri", "") for each in root.iter("{*}link")
    }
    starts = [(each.get("line", ""), each.get("name", "")) for each in root.iter("{*}chapter")]
    return DumpDetail(
        Dump(dump_id, *values),
        *_termination(links.get("termination", "")),
        {int(line): name for line, name in starts if re.fullmatch(r"[0-9]{1,9}", line)},
    )


def _termination(link: str) -> tuple[ObjectReference | None, SourcePosition]:
    uri = re.sub(r"^\w+://[^/]*", "", link)
    return object_of_uri(uri), position_of(uri)


def detail_from_list(dump: Dump) -> DumpDetail:
    """Return what the list of dumps tells of one. Release 7.50 has no more than that."""
    link = re.search(r"""href=["']([^"'<>]*[#;]start=[^"'<>]*)""", dump.summary)
    return DumpDetail(dump, *_termination(unescape(link[1]) if link else ""))


def summary_without_values(summary: str) -> list[str]:
    """Return the lines of a summary's opening text, and of the sections known to hold no variables."""
    opening, *sections = _SUMMARY_SECTION.split(summary)
    shown = "<br>".join([opening, *filter(_SHOWN_SECTION.match, sections)])
    lines = re.split(r"(?i)<br\s*/?>|</(?:p|h[1-6]|li|div)>", shown)
    return [text for line in lines if (text := " ".join(unescape(re.sub("<[^<>]*>", "", line)).split()))]


def summary_call_stack(summary: str) -> list[CallFrame]:
    """Return the call stack in a summary's table of events, programs, includes and lines."""
    rows = (map(unescape, each) for each in _SUMMARY_FRAME.findall(summary.partition('id="STACK"')[2]))
    return [
        _frame("", name, program, include, int(line))
        for name, program, include, line in rows
        if re.fullmatch("[0-9]{1,9}", line)
    ]


async def read_dump_text(adt: AdtClient, detail: DumpDetail) -> tuple[list[str], list[CallFrame]]:
    """Return a dump's text without the values of variables, and its call stack."""
    text = (await adt.get(f"{_dump_uri(detail.dump.id)}/formatted", accept="text/plain")).text
    stack = chapter_lines(text, detail.chapters, (_CALL_STACK,))
    return chapter_lines(text, detail.chapters), parse_call_stack(stack)


def chapter_lines(
    formatted: str, chapters: dict[int, str], wanted: tuple[str, ...] = _SHOWN_CHAPTERS
) -> list[str]:
    """Return the lines of some chapters, by default of those that hold no values of variables.

    A chapter is drawn as a box, which ends at an empty line or where the next one starts.
    """
    shown, showing = [], False
    for number, line in enumerate(lines_of(formatted), 1):
        showing = chapters[number] in wanted if number in chapters else showing and bool(line.strip())
        if showing and (text := line.removeprefix("|").removesuffix("|").rstrip()).strip("-"):
            shown.append(text)
    return shown


def parse_call_stack(lines: list[str]) -> list[CallFrame]:
    frames = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if found := _FRAME.fullmatch(line):
            kind, program, include, number = found.groups()
            name = "" if _FRAME.fullmatch(following) else following.strip()
            frames.append(_frame(kind, name, program, include, int(number)))
    return frames


def _frame(kind: str, procedure: str, program: str, include: str, line: int) -> CallFrame:
    owner = object_of_program(program)
    return CallFrame(f"{kind} {procedure}".strip(), owner, _frame_position(owner, include, procedure, line))


def _frame_position(owner: tuple[str, str], include: str, procedure: str, line: int) -> SourcePosition:
    if owner[1] != CLASS:
        return SourcePosition(include, line=line)
    suffix = include[30:] or include.rpartition("=")[2]
    if suffix.startswith("CM"):  # each method is an include of its own
        return SourcePosition(owner[0], method=procedure.rpartition(">")[2], line_in_method=line)
    return SourcePosition(
        owner[0], _CLASS_INCLUDES.get(suffix, MAIN), line if suffix in _CLASS_INCLUDES else None
    )
