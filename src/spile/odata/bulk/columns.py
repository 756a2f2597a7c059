"""The matching of a table's headings to fields, by technical name or by label."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spile.errors import SpileError, invalid_argument, nearest
from spile.odata.model import Property
from spile.odata.paths import Scope, resolve
from spile.odata.write.rows import child_scope, foreign_keys, inherited_fields, part_navigations

# Headings that name no field. An outcome file has the first four.
ROW, OUTCOME, MESSAGE, KEY, GROUP = RESERVED_HEADINGS = "(row)", "(outcome)", "(message)", "(key)", "(group)"

# The ways in which a heading can name a field, the best first. Only a full name must match letter by letter.
_FULL_NAME, _LABEL, _NAME, _CHILDS_NAME, _CHILDS_LABEL = range(5)
_MAX_DEPTH = 3
_NAME_IN_BRACKETS = re.compile(r".*[\[(]\s*([\w/.]+)\s*[\])]")


class TargetField(NamedTuple):
    """A field that a column can set: of the row, of a complex value in it, or of a child."""

    navigations: tuple[str, ...]  # to the child
    path: tuple[str, ...]  # within that row
    is_key: bool

    @property
    def name(self) -> str:
        return "/".join((*self.navigations, *self.path))


class ColumnMatcher:
    """The fields that headings can name. A name comes before a label, and a row before its children."""

    def __init__(self, scope: Scope | None, parameters: Sequence[Property] = ()) -> None:
        """`parameters` are an action's. With no `scope`, they are all that there is."""
        self.properties: dict[TargetField, Property] = {}
        self._scope = scope
        self._ranked: defaultdict[tuple[int, str], dict[TargetField, None]] = defaultdict(dict)
        keys = scope.type.keys if scope else ()
        self.parameters = {each.name for each in parameters if each.name not in keys}
        for each in parameters:
            if each.name in self.parameters:
                self._add(TargetField((), (each.name,), False), each)
        if scope:
            self._add_row(scope, (), {})

    def _add_row(self, scope: Scope, navigations: tuple[str, ...], inherited: dict[str, TargetField]) -> None:
        own: dict[str, TargetField] = {}
        for path, prop in _leaves(scope, ()):
            if navigations or path[0] not in self.parameters:
                field = TargetField(navigations, path, path[0] in scope.type.keys)
                own[field.path[0]] = self._add(field, prop, inherited.get(path[0]))
        parts = part_navigations(scope)
        for name, navigation in scope.type.navigations.items():
            keys = [*foreign_keys(scope.model, scope.type, navigation)]
            if name in parts and len(navigations) < _MAX_DEPTH and name not in navigations:
                from_here = {a: own[b] for a, b in inherited_fields(scope, navigation).items() if b in own}
                self._add_row(child_scope(scope, name), (*navigations, name), from_here)
            elif len(keys) == 1 and keys[0] in own and not navigation.collection:
                # `customer` stands for `customer_ID`.
                self._ranked[_FULL_NAME, "/".join((*navigations, name)).casefold()][own[keys[0]]] = None
                self._ranked[_CHILDS_NAME if navigations else _NAME, _plain(name)][own[keys[0]]] = None

    def _add(self, field: TargetField, prop: Property, same_as: TargetField | None = None) -> TargetField:
        """Add a field's names. One that a child takes from its parent stands for the parent's."""
        meant = same_as or field
        self.properties.setdefault(meant, prop)
        is_own = not field.navigations
        self._ranked[_FULL_NAME, field.name.casefold()][meant] = None
        self._ranked[_LABEL if is_own else _CHILDS_LABEL, _plain(prop.label)][meant] = None
        self._ranked[_NAME if is_own else _CHILDS_NAME, _plain("/".join(field.path))][meant] = None
        return meant

    def candidates(self, heading: str) -> list[TargetField]:
        """The fields that a heading names best."""
        names = [heading, *(found.groups() if (found := _NAME_IN_BRACKETS.fullmatch(heading)) else ())]
        tried = [(_FULL_NAME, name.strip().replace(".", "/").casefold()) for name in names]
        ranks = _LABEL, _NAME, _CHILDS_NAME, _CHILDS_LABEL
        tried += [(rank, _plain(name)) for name in reversed(names) for rank in ranks if _plain(name)]
        return next(([*self._ranked[each]] for each in tried if each in self._ranked), [])

    def is_heading(self, heading: str) -> bool:
        return heading.casefold() in RESERVED_HEADINGS or bool(self.candidates(heading))

    def match(self, heading: str) -> TargetField:
        """The one field that a heading names."""
        if len(found := self.candidates(heading)) == 1:
            return found[0]
        if found:
            message = f"The column {heading[:100]!r} can mean several fields; give it the technical name."
            raise invalid_argument(heading[:100], message, [each.name for each in found])
        try:
            if self._scope:
                resolve(self._scope, heading)
        except SpileError as error:
            if error.code == "redacted_field":
                raise
        message = f"The column {heading[:100]!r} names no field; rename or remove it."
        options = nearest(heading, self._names())
        raise SpileError("unknown_field", message, target=heading[:100], valid_options=options)

    def _names(self) -> Iterable[str]:
        return (field.name for field, prop in self.properties.items() if not prop.bookkeeping)


def _leaves(scope: Scope, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Property]]:
    """Each field, and then the fields of its complex value."""
    for name, prop in scope.type.properties.items():
        yield (*path, name), prop
        if prop.type in scope.model.types and not prop.collection and len(path) < _MAX_DEPTH:
            yield from _leaves(scope.step(name).inner(), (*path, name))


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()
