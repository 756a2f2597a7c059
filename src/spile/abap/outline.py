"""The outline of a class: its members, with the lines where each is declared and implemented."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from posixpath import dirname, join, normpath

from spile.abap.client import AdtClient, media_type, none_if_absent
from spile.abap.documents import Element, SourcePosition, parse_root, position_of
from spile.abap.objects import MAIN, ObjectReference
from spile.abap.source import read_latest
from spile.abap.text_edits import line_at, methods_of
from spile.util.xmlio import attributes

_KINDS = {
    "method": ("OM", "OO", "OLD", "OLI", "OND"),
    "attribute": ("OA", "OLA"),
    "type": ("OT", "OLT"),
    "event": ("OE", "OLE"),
    "class": ("OCL", "OL"),
    "interface": ("ON", "OLN", "OR"),
    "friend": ("OF", "OLF"),
    "macro": ("OK",),
}
_KIND_OF_TYPE = {f"CLAS/{code}": kind for kind, codes in _KINDS.items() for code in codes}
_TEXT_ELEMENTS = "CLAS/OCX"


@dataclass(frozen=True, slots=True)
class ClassMember:
    """A member of a class, with the positions of its declaration and its implementation."""

    name: str  # `LOCAL_CLASS->NAME` inside a local class
    kind: str
    declared: SourcePosition | None
    implemented: SourcePosition | None

    def to_row(self) -> list[str]:
        return [self.name, self.kind, _line_span(self.declared), _line_span(self.implemented)]


def _line_span(position: SourcePosition | None) -> str:
    if position is None:
        return ""
    include = "" if position.include == MAIN else f"{position.include} "
    last = f"-{position.last_line}" if position.last_line not in (None, position.line) else ""
    return f"{include}{position.line}{last}"


async def read_outline(adt: AdtClient, target: ObjectReference, version: str) -> list[ClassMember]:
    """Return a class's members. If SAP has no outline, return the methods found in the source."""
    accept = f"{media_type('objectstructure.v2')}, */*;q=0.8"
    response = await none_if_absent(
        adt.get(f"{target.uri}/objectstructure", {"version": version}, accept=accept)
    )
    if response and response.body.strip():
        return parse_outline(response.body)
    source = await read_latest(adt, target, MAIN) or ""
    return [
        ClassMember(
            each.name,
            "method",
            None,
            SourcePosition(line=line_at(source, each.start), last_line=line_at(source, each.end)),
        )
        for each in methods_of(source)
    ]


def parse_outline(document: bytes) -> list[ClassMember]:
    root = parse_root(document, "objectStructureElement")
    merged: dict[tuple[str, str], ClassMember] = {}
    for member in _members(root, attributes(root).get("base", ""), ""):
        # 7.50 lists a method twice: once with its declaration, once with its body.
        first = merged.setdefault((member.name, member.kind), member)
        merged[member.name, member.kind] = replace(
            first,
            declared=member.declared or first.declared,
            implemented=member.implemented or first.implemented,
        )
    return list(merged.values())


def _members(parent: Element, base: str, prefix: str) -> Iterator[ClassMember]:
    for element in parent.iterfind("{*}objectStructureElement"):
        found = attributes(element)
        if (type_ := found.get("type", "")) == _TEXT_ELEMENTS:
            continue
        blocks = {
            relation: position_of(normpath(join(dirname(base), link.get("href", ""))))
            for link in element.iterfind("{*}link")
            if (relation := link.get("rel", "").rpartition("/")[2]).endswith("Block")
        }
        static = "static" if found.get("level") == "static" else ""
        kind = " ".join(filter(None, (found.get("visibility"), static, _KIND_OF_TYPE.get(type_, type_))))
        name = prefix + found.get("name", "")
        yield ClassMember(name, kind, blocks.get("definitionBlock"), blocks.get("implementationBlock"))
        yield from _members(element, base, f"{name}->")
