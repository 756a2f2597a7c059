"""OData filters: parsed to one tree, checked against the model, then printed or evaluated."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.filter import lenient, restrictions
from spile.odata.filter.bounds import closed_intervals
from spile.odata.filter.check import check
from spile.odata.filter.evaluate import Evaluator, FilterCompiler
from spile.odata.filter.operands import type_at
from spile.odata.filter.parser import parse
from spile.odata.filter.printer import FilterPrinter
from spile.odata.filter.structured import from_structure
from spile.odata.filter.tree import COMPARISONS, TRUE, Apply, Field, Literal, Node, fields_in, join, walk
from spile.odata.model import Model
from spile.odata.paths import Path, Scope, path_text

__all__ = ["Filter", "all_of", "build_filter", "check_restrictions", "compare", "within_restrictions"]


class Filter:
    """A checked condition on rows, which can be printed as `$filter` text or evaluated on a row."""

    def __init__(self, model: Model, root: Node) -> None:
        self.model = model
        self.root = root
        self._text = ""

    def text(self) -> str:
        """The `$filter` text in the model's OData version, not yet percent-encoded."""
        self._text = self._text or FilterPrinter(self.model).text(self.root)
        return self._text

    def paths(self) -> list[Path]:
        """The path of every field that the filter reads. A path may end in a navigation."""
        return list({path_text(field.path): field.path for field in fields_in(self.root)}.values())

    def comparisons(self, functions: Collection[str] = ()) -> list[tuple[Path, str, Any]]:
        """Each comparison of a field with a value, also by `functions`; `in` gives an `eq` per value."""
        found: list[tuple[Path, str, Any]] = []
        for node in walk(self.root):
            match node:
                case Apply(name, (Field(path=path), *values)) if name in (*COMPARISONS, "in", *functions):
                    operator = "eq" if name == "in" else name
                    found += [(path, operator, each.value) for each in values if isinstance(each, Literal)]
        return found

    def matches(self, row: Mapping[str, Any]) -> bool:
        """Whether a canonical row, with its navigations nested, matches. A missing field counts as null."""
        try:
            return bool(self._exact({"": row}))
        except edm.CONVERSION_ERRORS:
            message = (
                "The service sent a value that is not of its field's type, so Spile cannot filter by it."
            )
            raise SpileError("backend_error", message) from None

    def contradicts(self, row: Mapping[str, Any]) -> bool:
        """Whether no backend could rightly have matched the row. A missing field counts as unknown."""
        try:
            return not (self._exact({"": row}) or self._lenient({"": row}))
        except edm.CONVERSION_ERRORS:
            return False

    @cached_property
    def _exact(self) -> Evaluator:
        return FilterCompiler(self.model).compile(self.root)

    @cached_property
    def _lenient(self) -> lenient.RowTest:
        return lenient.compile_lenient(self.model, self.root)


def build_filter(scope: Scope, raw: Any) -> Filter:
    """Parse filter text or the structured form, and check it against the model."""
    read = parse if isinstance(raw, str) else from_structure
    return Filter(scope.model, check(scope, read(raw, scope.model.version)))


def compare(path: Path, operator: str, canonical: Any) -> Filter:
    """A comparison that Spile adds itself, so the field need not be filterable."""
    prop = type_at(path)
    field = Field(tuple(step.member.name for step in path), path=path, type=prop)
    return Filter(path[0].scope.model, Apply(operator, (field, Literal(canonical, type=prop))))


def all_of(*filters: Filter | None) -> Filter | None:
    """The filters joined by `and`; None if that leaves no condition."""
    given = [each for each in filters if each]
    root = join("and", [each.root for each in given])
    return Filter(given[0].model, root) if given and root != TRUE else None


def within_restrictions(scope: Scope, condition: Filter | None) -> Filter | None:
    """The filter in a form that the entity set's restrictions allow. Raises if it has none."""
    if condition and scope.entity_set.filter_restrictions:
        condition = Filter(scope.model, closed_intervals(scope, condition.root))
    check_restrictions(scope, condition)
    return condition


def check_restrictions(scope: Scope, condition: Filter | None) -> None:
    """Raise unless the filter meets the entity set's required fields and allowed operators."""
    restrictions.check(scope, condition.root if condition else TRUE)
