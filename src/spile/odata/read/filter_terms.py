"""The terms of a source's filter, and its search, as Spile holds rows against them."""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from spile.odata.filter import Filter, lenient
from spile.odata.filter.tree import COMPARISONS, ORDERINGS, Apply, Field, Literal, Node, terms_of
from spile.odata.filter.variants import shape
from spile.odata.model import Model
from spile.odata.paths import Path, path_text
from spile.odata.read.ordering import Row, value_at
from spile.odata.read.source import RowSource
from spile.odata.selection import plain_fields
from spile.util.text import shortened, without_accents

_PHRASE = re.compile(r'"((?:[^"\\]|\\.)*)"')


class Condition(Filter):
    """One of the terms that a filter joins by `and`. A service may apply one and ignore the next."""

    def __init__(self, model: Model, root: Node) -> None:
        super().__init__(model, root)
        self.operator = ""  # set only where a field is compared with values
        self.values: list[Literal] = []
        match root:
            case Apply(name, (Field(), *terms)) if name in (*COMPARISONS, "in"):
                self.values = [each for each in terms if isinstance(each, Literal)]
                self.operator = name if self.values else ""

    @cached_property
    def shape(self) -> Hashable:
        return shape(self.root)

    @cached_property
    def fields(self) -> list[Path]:
        return self.paths()

    @property
    def label(self) -> str:
        return f"`{shortened(self.text(), 100)}`"

    @property
    def is_select_option(self) -> bool:
        """Whether the condition is one of the comparisons that every kind of service takes."""
        return self.operator in ("eq", "in", *ORDERINGS)

    @property
    def names_a_text(self) -> bool:
        """Whether the condition asks for certain text values, which a service may translate."""
        return self.operator in ("eq", "in") and self.values[0].type.type == "Edm.String"

    @property
    def is_yes_or_no(self) -> bool:
        """Whether the condition tests a flag or for null, or denies another: its variant is its opposite."""
        match self.root:
            case Field() | Apply("not", _):
                return True
        return any(each.value is None or isinstance(each.value, bool) for each in self.values)

    def shares_field_with(self, other: "Condition") -> bool:
        return not set(map(path_text, self.fields)).isdisjoint(map(path_text, other.fields))

    def values_in(self, row: Row) -> list[Any]:
        return [value_at(row, path) for path in self.fields]

    def is_shown_in(self, row: Row) -> bool:
        """Whether the row came with the fields that this reads."""
        return all(path[0].member.name in row for path in self.fields)

    def is_blank_in(self, rows: Sequence[Row]) -> bool:
        return all(lenient.is_initial(value) for row in rows for value in self.values_in(row))

    def varies_in(self, rows: Sequence[Row]) -> bool:
        return bool(rows) and any(map(self.values_in(rows[0]).__ne__, map(self.values_in, rows)))

    def has_only(self, value: Literal, rows: Sequence[Row]) -> bool:
        """Whether the compared field has this one value in every row."""
        assert isinstance(self.root, Apply)
        if self.varies_in(rows) or not self.is_shown_in(rows[0]):
            return False
        return not Filter(self.model, Apply("eq", (self.root.terms[0], value))).contradicts(rows[0])

    def questions(self, row: Row) -> bool:
        """Whether the row contradicts this, or has the value that it excludes but for leading zeros."""
        if self.operator == "ne" and isinstance(excluded := self.values[0].value, str):
            (own,) = self.values_in(row)
            if (
                isinstance(own, str)
                and excluded.isdecimal()
                and own
                and own.lstrip("0") == excluded.lstrip("0")
            ):
                return True
        return self.contradicts(row)

    def outcomes(self, row: Row) -> set[bool]:
        """The outcomes that backends could reach for a row that came with all of its children."""
        exact = self.matches(row)
        return {True, False} if self._could_be[not exact]({"": row}) else {exact}

    @cached_property
    def _could_be(self) -> dict[bool, lenient.RowTest]:
        return {
            outcome: lenient.compile_lenient(self.model, self.root, outcome, whole_lists=True)
            for outcome in (True, False)
        }


def conditions_of(source: RowSource) -> list[Condition]:
    terms = terms_of("and", source.filter.root) if source.filter else ()
    return [Condition(source.model, term) for term in terms]


class TextSearch:
    """The free-text search that a source leaves to the service, as far as a row's own text can show it."""

    def __init__(self, source: RowSource) -> None:
        ((option, text),) = source.search.items()
        quoted = source.model.version == 4
        terms = _PHRASE.findall(text) if quoted else text.split()
        self._terms = [_folded(term.replace("\\\\", "\\")) for term in terms]
        texts = [
            each.name
            for each in plain_fields(source.scope)
            if each.type == "Edm.String" and not each.collection
        ]
        self.fields = source.scope.paths_of(texts)
        self._names = texts
        self.for_nothing = {option: '"zqxjzqxj"' if quoted else "zqxjzqxj"}

    def matches(self, row: Row) -> bool:
        text = _folded("\n".join(str(row.get(name) or "") for name in self._names))
        return all(term in text for term in self._terms)


def _folded(text: str) -> str:
    return without_accents(text.casefold())
