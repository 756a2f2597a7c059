"""How many rows to read for a large `top`, so that a page is full and few are read that it cannot show."""

from spile.core.result_set import ResultSet
from spile.odata import edm
from spile.odata.model import Property
from spile.odata.selection import Selection
from spile.tools.answers.rendering import render
from spile.util import jsonio

_FEW_ROWS = 200  # so many are read however wide they are
_MARGIN = 1.25  # a second read costs more than some rows too many
_VALUE_BYTES = {"date": 13, "datetime": 23, "guid": 39, "decimal": 7}
_OTHER_VALUE_BYTES = 5
_UNBOUNDED_TEXT_LENGTH = 60


def rows_to_read(top: int, selection: Selection, as_objects: bool, limit: int) -> int:
    """As many of `top` rows as are likely to fill `limit` bytes, going by their fields' types."""
    if top <= _FEW_ROWS or not _has_bounded_size(selection):
        return min(top, _FEW_ROWS)
    return min(top, max(_FEW_ROWS, int(_MARGIN * limit / _likely_bytes(selection, as_objects))))


def rows_to_fill(result: ResultSet, limit: int) -> int:
    """How many rows like these would fill `limit` bytes; their own number if they do."""
    value, shown = render(result, limit)
    return len(result.rows) if shown < len(result.rows) else int(_MARGIN * shown * limit / jsonio.size(value))


def _has_bounded_size(selection: Selection) -> bool:
    """False for rows with a list or with binary data, of which only the first rows can show the size."""
    members = (step.member for level in selection.levels() for step in level.members.values())
    return not any(each.collection or each.type == "Edm.Binary" for each in members)


def _likely_bytes(level: Selection, as_objects: bool) -> int:
    total = len("[]")
    for name, step in level.members.items():
        size = _OTHER_VALUE_BYTES
        if child := level.children.get(name):
            size = _likely_bytes(child, as_objects)
        elif isinstance(field := step.member, Property) and not step.structured:
            if (family := edm.family(level.scope.model, field)) == "string":
                size = len('"",') + (field.max_length or _UNBOUNDED_TEXT_LENGTH) // 4  # most are part empty
            else:
                size = _VALUE_BYTES.get(family, size)
        total += size + (len(f'"{name}":') if as_objects else 0)
    return total
