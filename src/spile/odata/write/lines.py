"""A document's lines, where a service keeps them as a list of complex values and not as rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from spile.odata.model import Model, Property
from spile.odata.write.comparison import comparable_key, same_value
from spile.odata.write.edits import RowEdit

Line = Mapping[str, Any]
LineOp = Literal["create", "update", "delete", "delete with its line"]


def dropped_lines(edit: RowEdit) -> dict[str, int]:
    """How many present lines an update leaves out, and so deletes, by the name of their list."""
    model = edit.scope.model
    if edit.before is None or not model.dialect.merges_lines:
        return {}
    changes = _line_changes(model, edit.scope.type.name, edit.before.values, edit.values)
    return dict(Counter(name for name, op in changes if op == "delete"))


def count_changed_lines(edit: RowEdit) -> int:
    """How many lines an edit adds, changes or deletes, at any depth."""
    model, type_name = edit.scope.model, edit.scope.type.name
    if not model.dialect.merges_lines:
        return 0
    present = edit.before.values if edit.before else {}
    sent = dict.fromkeys(present) if edit.op == "delete" else edit.values
    return sum(1 for _ in _line_changes(model, type_name, present, sent))


def _is_list_of_lines(model: Model, type_name: str, name: str) -> bool:
    field = model.types[type_name].properties.get(name)
    return field is not None and field.collection and field.type in model.types


def _line_changes(model: Model, type_name: str, present: Line, sent: Line) -> Iterator[tuple[str, LineOp]]:
    """Each line that `sent` changes, with the name of the outermost list that holds it."""
    for name, lines in sent.items():
        if _is_list_of_lines(model, type_name, name):
            field = model.types[type_name].properties[name]
            yield from (
                (name, op) for op in _list_changes(model, field, present.get(name) or [], lines or [])
            )


def _list_changes(model: Model, field: Property, present: list[Line], sent: list[Line]) -> Iterator[LineOp]:
    """Without a field that tells the lines apart, a changed line may be a new one, so it counts as that."""

    def within(old: Line, new: Line) -> Iterator[LineOp]:
        return (op for _, op in _line_changes(model, field.type, old, new))

    key = _line_key(model, field, present)
    unmatched = [line for line in sent if line]
    for line in filter(None, present):
        named = {key: line[key]} if key else None
        found = next(
            (
                each
                for each in unmatched
                if (same_value(model, field, named, each) if named else same_value(model, field, each, line))
            ),
            None,
        )
        if found is None:
            yield "delete"
            for _ in within(line, dict.fromkeys(line)):
                yield "delete with its line"
            continue
        unmatched.remove(found)
        own = {name: each for name, each in found.items() if not _is_list_of_lines(model, field.type, name)}
        if not same_value(model, field, own, line):
            yield "update"
        yield from within(line, found)
    for line in unmatched:
        yield "create"
        yield from within({}, line)


def _line_key(model: Model, field: Property, lines: list[Line]) -> str:
    """The field that tells these lines apart, or an empty string. `$metadata` declares none."""
    fields = model.types[field.type].properties
    for name in (each for each in model.dialect.line_keys if each in fields):
        values = {comparable_key(model, fields[name], line.get(name)) for line in lines if line}
        if None not in values and len(values) == len(lines):
            return name
    return ""
