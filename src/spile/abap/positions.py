"""Turning lines that SAP counts from a METHOD statement into lines of the source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, TypeVar

from spile.abap.client import AdtClient
from spile.abap.documents import SourcePosition
from spile.abap.objects import CLASS, reference_by_name
from spile.abap.source import read_version
from spile.abap.text_edits import line_at, matching_methods, methods_of
from spile.errors import SpileError
from spile.util.concurrency import map_concurrently


class _HasPosition(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def position(self) -> SourcePosition: ...


Positioned = TypeVar("Positioned", bound=_HasPosition)


async def with_source_lines(adt: AdtClient, items: Sequence[Positioned], version: str) -> list[Positioned]:
    """Return the items with lines of their class's source. One whose method is not found stays as it is."""
    counted: dict[tuple[str, str], set[str]] = {}
    for position in (each.position for each in items if each.position.line_in_method):
        counted.setdefault((position.object, position.include), set()).add(position.method)
    starts = await map_concurrently(lambda key: _method_starts(adt, *key, counted[key], version), counted)
    by_source = dict(zip(counted, starts, strict=True))

    def placed(position: SourcePosition) -> SourcePosition:
        start = by_source.get((position.object, position.include), {}).get(position.method)
        if not (start and position.line_in_method):
            return position
        return replace(position, line=start + position.line_in_method - 1, line_in_method=None)

    return [replace(each, position=placed(each.position)) for each in items]


async def _method_starts(
    adt: AdtClient, name: str, include: str, wanted: set[str], version: str
) -> dict[str, int]:
    try:
        source = await read_version(adt, reference_by_name(name, CLASS), include, version)
    except SpileError:
        return {}
    methods = methods_of(source)
    found = {each: matching_methods(methods, each) for each in wanted}
    return {method: line_at(source, spans[0].start) for method, spans in found.items() if len(spans) == 1}
