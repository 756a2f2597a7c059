"""The tables of a statement: entity sets, and rows that are at hand already."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from spile.core.plan import SetTouch, Touch
from spile.errors import SpileError, nearest
from spile.odata.model import ACTIVE, Navigation
from spile.odata.paths import Path, PathStep, Scope, path_text, touches_of
from spile.odata.read.location import Location, locate
from spile.odata.read.source import RowSource
from spile.odata.selection import plain_fields
from spile.odata.services.registry import EntitySetTarget
from spile.sql.column_types import inner_paths, sql_type

_LOWER_CASE = str.maketrans(ascii_uppercase, ascii_lowercase)


def fold(name: str) -> str:
    """A name as a bound tree has it. DuckDB ignores letter case only in ASCII."""
    return name.translate(_LOWER_CASE)


class SqlColumn(NamedTuple):
    """A column of a table."""

    name: str
    type: str  # the engine's
    path: Path = ()  # of the field behind it


class Table:
    """A source of rows for a statement. Its columns are kept by their folded names."""

    def __init__(self, label: str, columns: Iterable[SqlColumn]) -> None:
        self.label = label  # its name in messages
        self.columns: dict[str, SqlColumn] = {}
        self.used: dict[str, SqlColumn] = {}  # only these are read and loaded
        for column in columns:
            self.add(column)

    def add(self, column: SqlColumn) -> str:
        """Add a column, and return its folded name. A name that is taken gets `_1`."""
        while fold(column.name) in self.columns:
            column = column._replace(name=f"{column.name}_1")
        self.columns[fold(column.name)] = column
        return fold(column.name)

    def use(self, names: Iterable[str]) -> None:
        """Mark these columns as used, as far as the table has them."""
        wanted = {*self.used, *names}
        self.used = {name: column for name, column in self.columns.items() if name in wanted}

    def touches(self) -> Sequence[Touch]:
        """What the policy must allow before the used columns are read."""
        return []

    def missing_column(self, name: str) -> SpileError:
        """The error for a column that the table lacks."""
        options = nearest(name, [each.name for each in self.columns.values()])
        message = f"{self.label} has no column {name[:100]!r}."
        return SpileError("unknown_field", message, target=name[:100], valid_options=options)


class RowsTable(Table):
    """A table whose rows are at hand, as values that the engine casts to the columns' types."""

    def __init__(self, label: str, columns: Iterable[SqlColumn], rows: Sequence[Sequence[Any]]) -> None:
        super().__init__(label, columns)
        self.rows = rows


class SetTable(Table):
    """The active rows of an entity set, or of a view with its parameters."""

    def __init__(
        self,
        target: EntitySetTarget,
        parameters: Mapping[str, Any],
        open_source: Callable[[Location], RowSource],
        may_read: Callable[[list[PathStep]], bool],
    ) -> None:
        scope = target.scope
        paths = [(PathStep(scope, field),) for field in plain_fields(scope)]
        super().__init__(target.name, (SqlColumn(path_text(each), sql_type(each), each) for each in paths))
        self.target, self.parameters = target, parameters
        self.location = (
            Location(scope, scope.entity_set.name)
            if scope.entity_set.singleton and not parameters
            else locate(scope, parameters)
        )
        self.may_read = may_read  # asked before a field is read that the statement does not name
        self._open_source = open_source

    @property
    def scope(self) -> Scope:
        return self.target.scope

    def open_source(self) -> RowSource:
        return self._open_source(self.location)

    def use_path(self, path: Path) -> str:
        """Mark a field as used, also one behind a to-one navigation, and return its column's folded name."""
        text = path_text(path)
        known = (name for name, each in self.columns.items() if path_text(each.path) == text)
        name = next(known, None) or self.add(SqlColumn(text, sql_type(path), path))
        self.use([name])
        return name

    def touches(self) -> Sequence[Touch]:
        service, own = self.target.service.name, self.scope.entity_set.name
        touches = touches_of(service, [step for each in self.used.values() for step in _steps(each.path)])
        return touches or [SetTouch(service, own, "read")]

    def missing_column(self, name: str) -> SpileError:
        try:
            step = self.scope.step(name)
        except SpileError as error:
            return error
        if step.field == ACTIVE:
            return SpileError(
                "unknown_field", f"Drafts are left out, so {self.label} has no {ACTIVE}.", target=name
            )
        if not isinstance(link := step.member, Navigation):
            return super().missing_column(name)
        near, other = self.scope.entity_set.name, step.inner().entity_set.name
        pairs = " AND ".join(f"{near}.{own} = {other}.{far}" for own, far in link.constraints.items())
        message = f"{step.field} is a navigation of {self.label}; join {other} instead"
        return SpileError("unknown_field", f"{message}{f', on {pairs}' if pairs else ''}.", target=name)


def _steps(path: Path) -> list[PathStep]:
    """The steps to a field, and to all that it holds."""
    return [*path, *(step for inner in inner_paths(path) for step in _steps(inner))]
