"""Joins on a file's keys, from which a spreadsheet program has dropped the leading zeros.

A file's column that is compared with text is text too. Once both tables are loaded, each number in it
takes the spelling that the other table has.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sqlglot import exp

from spile.errors import SpileError
from spile.files.cells import digits_of
from spile.sql import lineage
from spile.sql.column_types import field_at, quote
from spile.sql.engine.pool import Engine
from spile.sql.file_tables import KeyJoin, SheetTable, sheet_tables
from spile.sql.leading_zeros_in_joins import compared_pairs
from spile.sql.pushdown.comparisons import MAX_PADDED_LENGTH
from spile.sql.qualifying import qualify_columns
from spile.sql.statement import Statement
from spile.util import jsonio

_WIDEST_NUMBER = 18  # of SAP's padded numbers: a material's, whose field may be longer


async def find_key_joins(statement: Statement) -> None:
    """Find the columns of files that are compared with text. It comes before DuckDB checks the types."""
    if (files := sheet_tables(statement)) and len(statement.tables) > 1:
        await asyncio.to_thread(_add_key_joins, statement, files)


def _add_key_joins(statement: Statement, files: dict[str, SheetTable]) -> None:
    qualified = replace(statement, tree=statement.tree.copy(), spellings={})
    with suppress(SpileError):  # DuckDB's check says what is wrong
        qualify_columns(qualified)

    def stored(node: exp.Expr) -> list[tuple[str, str]]:
        while isinstance(node, exp.Alias) or (
            isinstance(node, exp.Cast) and node.to.is_type("varchar", "text")
        ):
            node = node.this
        found = ((item.name, name) for item, name in lineage.stored_columns(node))
        return [
            (table, name)
            for table, name in found
            if table in statement.tables and name in statement.tables[table].columns
        ]

    pairs = [
        (a, b) for left, right in compared_pairs(qualified.tree) for a in stored(left) for b in stored(right)
    ]
    for (own, column), (other, key) in dict.fromkeys([*pairs, *(pair[::-1] for pair in pairs)]):
        if own in files and own != other and statement.tables[other].columns[key].type == "VARCHAR":
            files[own].add_key_join(KeyJoin(column, other, key))


def padded_spellings(statement: Statement, table: str, column: str, keys: Sequence[Any]) -> list[str]:
    """The other spellings that a set may have of these keys, if a file's column is joined to its column."""
    joins = (join for each in sheet_tables(statement).values() for join in each.key_joins)
    if not any((join.other_table, join.other_column) == (table, column) for join in joins):
        return []
    length = field_at(statement.tables[table].columns[column].path).max_length or _WIDEST_NUMBER
    widths = set(range(1, min(length, _WIDEST_NUMBER) + 1))
    if length <= MAX_PADDED_LENGTH:
        widths.add(length)
    numbers = {key: digits_of(key) for key in keys if isinstance(key, str) and not key.startswith("0")}
    return [
        digits.zfill(width)
        for key, digits in numbers.items()
        for width in sorted({*widths, len(digits)})
        if digits and width >= len(digits) and digits.zfill(width) != key
    ]


async def respell_keys(statement: Statement, engine: Engine, loaded: Collection[str], newest: str) -> None:
    """Give the numbers in files the spelling of the tables that they are joined to, as those arrive."""
    for name, table in sheet_tables(statement).items():
        for join in table.key_joins:
            column, other, key = join
            is_due = (newest == name and other in loaded) or (newest == other and name in loaded)
            if is_due and column in table.used and key in statement.tables[other].used:
                await _respell_column(engine, name, table, join)


async def _respell_column(engine: Engine, name: str, table: SheetTable, join: KeyJoin) -> None:
    update = f"UPDATE {quote(name)} SET {quote(join.column)}"
    own = f"{quote(name)}.{quote(join.column)}"
    theirs = f"SELECT {quote(join.other_column)} AS v FROM {quote(join.other_table)}"
    index = list(table.columns).index(join.column)
    texts = {row[index] for row in table.rows if isinstance(row[index], str)}
    formatted = {text: digits for text in texts if (digits := digits_of(text)) and digits != text}
    if formatted:
        await engine.execute(
            f"{update} = plain.digits FROM (SELECT "
            "unnest(?::JSON::VARCHAR[]) AS text, unnest(?::JSON::VARCHAR[]) AS digits) AS plain "
            f"WHERE {own} = plain.text AND NOT EXISTS (FROM ({theirs}) WHERE v = plain.text) "
            f"AND plain.digits IN (SELECT ltrim(v, '0') FROM ({theirs}))",
            [jsonio.to_text([*formatted]), jsonio.to_text([*formatted.values()])],
        )
    # The shortest spelling, so a number that is there as it stands keeps it.
    await engine.execute(
        f"{update} = spelled.text FROM ("
        "SELECT regexp_extract(v, '^0*([0-9]+)$', 1) AS number, arg_min(v, length(v)) AS text "
        f"FROM ({theirs}) WHERE regexp_full_match(v, '[0-9]+') GROUP BY 1) AS spelled "
        f"WHERE {own} = spelled.number"
    )
