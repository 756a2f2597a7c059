"""Parsing and editing ABAP source text. An edit leaves every other byte as it was."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from spile.errors import SpileError, invalid_argument, nearest

_LINE_END = re.compile(r"\r?\n")
# Comments and literals. A string template is taken piece by piece, from `|` or `}` to `{` or `|`,
# so that the code embedded in it needs no stack.
_NOT_CODE = re.compile(
    r"""^\*[^\r\n]*|"[^\r\n]*|'[^'\r\n]*'?|`[^`\r\n]*`?|[|}](?:\\.|[^|{\\\r\n])*[|{]?""", re.MULTILINE
)
# ENDMETHOD counts wherever it stands: neither SQLScript nor broken code has a period before it.
_BOUNDARY = re.compile(
    r"(?:\A|(?<=\.))\s*+(?:(?P<start>METHOD)\s++(?P<method>[\w/~]++)[^.]*+\.?"
    r"|CLASS\s++(?P<owner>[\w/]++)\s++IMPLEMENTATION\b)"
    r"|(?<![\w/~>-])(?P<end>ENDMETHOD)\s*+(?:\#\#\w++\s*+)*+\.",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class MethodSpan:
    """A method in a source: the offsets of `METHOD`, the body, `ENDMETHOD`, and what follows its period."""

    class_name: str
    name: str
    start: int
    body_start: int
    body_end: int
    end: int

    @property
    def full_name(self) -> str:
        return f"{self.class_name}->{self.name}"


def lines_of(text: str) -> list[str]:
    """Split text into lines as SAP does: a form feed or a Unicode separator in a literal ends no line."""
    lines = text.replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def fingerprint(text: str) -> str:
    """Return a hash of the text that ignores how lines end, which SAP does not store."""
    return hashlib.sha256(text.replace("\r\n", "\n").rstrip("\n").encode()).hexdigest()


def with_line_ends_of(source: str, text: str) -> str:
    """Return `text` with the line ends that most of `source` has."""
    crlf = source.count("\r\n") * 2 >= source.count("\n")
    return _LINE_END.sub("\r\n" if crlf else "\n", text)


def _code_only(source: str) -> str:
    return _NOT_CODE.sub(lambda found: " " * len(found[0]), source)


def statements(source: str) -> Iterator[list[str]]:
    """Yield the words of each statement, in upper case and without literals. A chain gives one per link."""
    for text in _code_only(source).upper().split("."):
        head, _, links = text.partition(":")
        for link in links.split(","):
            if words := [*head.split(), *link.split()]:
                yield words


def methods_of(source: str) -> list[MethodSpan]:
    methods, owner, opening = [], "", None
    for found in _BOUNDARY.finditer(_code_only(source)):
        if found["owner"]:
            owner, opening = found["owner"].upper(), None
        elif found["start"]:
            opening = found
        elif opening:
            start, name = opening.start("start"), opening["method"].upper()
            methods.append(MethodSpan(owner, name, start, opening.end(), found.start("end"), found.end()))
            opening = None
    return methods


def matching_methods(methods: list[MethodSpan], name: str) -> list[MethodSpan]:
    """Return the methods that `method` or `class->method` names. `interface~` may be left out."""
    owner, _, wanted = name.strip().upper().replace("=>", "->").rpartition("->")
    candidates = [each for each in methods if owner in ("", each.class_name)]
    exact = [each for each in candidates if each.name == wanted]
    return exact or [each for each in candidates if each.name.endswith(f"~{wanted}")]


def find_method(methods: list[MethodSpan], name: str) -> MethodSpan:
    found = matching_methods(methods, name)
    if len(found) == 1:
        return found[0]
    if found:
        options = [each.full_name for each in found]
        message = f"Several methods are called {name[:100]!r}."
        raise invalid_argument("method", message, options)
    options = nearest(name, [each.name for each in methods])
    message = f"There is no METHOD {name[:100]} ... ENDMETHOD in this source."
    raise SpileError("not_found", message, target="method", valid_options=options)


def replace_method(source: str, method: MethodSpan, text: str) -> str:
    """Replace a method. `text` is the whole method, from METHOD to ENDMETHOD, or its body alone."""
    if not _BOUNDARY.search(_code_only(text)):
        return _replace_body(source, method, text)
    whole = text.strip()
    given = methods_of(whole)
    if len(given) != 1 or (given[0].start, given[0].end) != (0, len(whole)) or given[0].name != method.name:
        raise invalid_argument(
            "source",
            f"With method, source is the body alone, or one block from METHOD {method.name.lower()} to "
            "ENDMETHOD with nothing around it. To add or rename a method, use oldText.",
        )
    return source[: method.start] + with_line_ends_of(source, whole) + source[method.end :]


def _replace_body(source: str, method: MethodSpan, text: str) -> str:
    old = source[method.body_start : method.body_end]
    # A comment on the METHOD line, and the indentation of ENDMETHOD, are not the body.
    head = re.match(r'[ \t]*(?:"[^\r\n]*)?(?=\r?\n)', old)
    indent = old.rpartition("\n")[2]
    body = "".join(f"\n{line}" for line in lines_of(text)) + "\n"
    return (
        source[: method.body_start + (head.end() if head else 0)]
        + with_line_ends_of(source, body)
        + source[method.body_end - (0 if indent.strip() else len(indent)) :]
    )


def replace_passage(
    source: str, old: str, new: str, within: MethodSpan | None = None, *, every: bool = False
) -> str:
    """Replace the one occurrence of `old`, or `every` one, however its lines end."""
    if not old:
        raise invalid_argument("oldText", "oldText is empty.")
    start, end = (within.start, within.end) if within else (0, len(source))
    area, wanted = source[start:end], old.replace("\r\n", "\n")
    plain = area.replace("\r\n", "\n")
    if (first := plain.find(wanted)) < 0:
        message = "oldText is not in the source. Spaces and letter case must match."
        raise invalid_argument("oldText", message)
    if every:
        pattern = r"\r?\n".join(map(re.escape, wanted.split("\n")))
        replacement = with_line_ends_of(source, new)
        return source[:start] + replacement.join(re.split(pattern, area)) + source[end:]
    if (second := plain.find(wanted, first + 1)) >= 0:
        lines = " and ".join(str(line_at(source, start + _offset(area, plain, at))) for at in (first, second))
        message = f"oldText stands more than once, first in lines {lines}. Give more text, or replaceAll."
        raise invalid_argument("oldText", message)
    head, tail = (start + _offset(area, plain, at) for at in (first, first + len(wanted)))
    return source[:head] + with_line_ends_of(source, new) + source[tail:]


def _offset(text: str, plain: str, offset: int) -> int:
    """Map an offset in `plain` to `text`. `plain` is the same text with LF for CRLF."""
    rest = text.split("\n", plain.count("\n", 0, offset))[-1]
    return len(text) - len(rest) + offset - (plain.rfind("\n", 0, offset) + 1)


def line_at(source: str, offset: int) -> int:
    return source.count("\n", 0, offset) + 1
