"""The typed result of a read: columns, rows and notes, before any folding or size limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

Row = dict[str, Any]
Role = Literal["", "key", "group", "measure"]

UNTYPED = "Edm.Untyped"
INTEGER_TYPES = frozenset({"Edm.Byte", "Edm.SByte", "Edm.Int16", "Edm.Int32", "Edm.Int64"})
FRACTIONAL_TYPES = frozenset({"Edm.Decimal", "Edm.Double", "Edm.Single"})
DATE_TYPES = frozenset({"Edm.Date", "Edm.DateTime", "Edm.DateTimeOffset"})


class Column(Struct, frozen=True):
    """A named, typed column. One that holds related rows or a complex value has columns of its own."""

    name: str
    type: str = ""  # an Edm type or one of the model's own; empty if unknown
    unit: str = ""  # the path of the field with its currency or unit, which need not be selected
    role: Role = ""
    is_list: bool = False
    columns: "Sequence[Column] | None" = None
    is_open: bool = False  # its rows may have fields besides `columns`
    is_related: bool = False  # it holds rows of an entity set, and not a complex value
    holds_unit: bool = False  # of a measure, which may have several besides its `unit`
    is_time_axis: bool = False  # a group of dates or periods, unless a measure ranks the rows first


@dataclass(slots=True)
class ResultSet:
    """The rows that a read found, as canonical values by column name.

    Rows of an open type may have more fields than there are columns. `shape` is what the call asked for:

    - `page`: some rows of a query or an aggregation
    - `row`: one row by its key
    - `list`: the rows that a function returned
    - `value`: any other result of a function, as the one cell of the one row
    """

    columns: Sequence[Column]
    rows: list[Row]
    notes: Sequence[str] = ()
    shape: Literal["page", "row", "list", "value"] = "page"
    skip: int = 0  # the rows before these; for a `row` or a `value`, the characters or items before it
    count: int | None = None  # of all matching rows, if known
    more: bool = False  # rows follow these
    etag: str | None = None
    foldable: bool = False  # blank and constant fields may be left out of the rows to save space
    entity_set: str = ""  # that a page's rows or totals come from, if it is one


def unit_columns(columns: Sequence[Column]) -> list[str]:
    """The names of the columns that hold the currency or unit of a measure."""
    units = {column.unit for column in columns if column.role == "measure"}
    return [column.name for column in columns if column.holds_unit or column.name in units]
