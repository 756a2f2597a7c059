"""DuckDB's errors in a statement as Spile's own, with nearest names and a position in the text as typed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sqlglot import exp

from spile.errors import SpileError, nearest
from spile.odata.paths import resolve
from spile.sql.engine.pool import EngineError
from spile.sql.parsing import located, sql_error
from spile.sql.statement import Statement, sources_of
from spile.sql.tables import Table, fold

_MISSING_COLUMN = re.compile(
    r'(?:[Cc]olumn "?(?P<a>[^"]+?)"? (?:in \w+ list )?(?:was )?(?:not found|does not exist)'
    r'|does not have a column named "(?P<b>[^"]+)"|Could not find key "(?P<c>[^"]+)"'
    r'|Referenced table "(?P<d>[^"]+)" not found)'
)
_NUMBERED_NAME = re.compile(r'#\d+(?=["\s.!]|$)')


@contextmanager
def explaining_errors(statement: Statement, sql: str) -> Iterator[None]:
    """Turn the engine's errors in `sql`, the statement as it was sent, into errors in the caller's text."""
    try:
        yield
    except EngineError as error:
        message = _NUMBERED_NAME.sub("", error.message)
        position = _position(statement.text, sql, error.offset)
        raise _missing_column(statement, message) or sql_error(position, message) from None


def _position(text: str, sql: str, offset: int) -> int | None:
    """Find the word at an offset of `sql` in the text, by how often it came before."""
    start = len(sql.encode()[:offset].decode(errors="ignore"))
    if offset < 0 or not (word := re.compile(r"\w+|[^\w\s\"']").search(sql, start)):
        return None
    pattern = re.compile(rf"\b{word[0]}\b" if word[0].isidentifier() else re.escape(word[0]), re.IGNORECASE)
    found = [each.start() + 1 for each in pattern.finditer(text)]
    return found[min(len(pattern.findall(sql, 0, word.start())), len(found) - 1)] if found else None


def _missing_column(statement: Statement, message: str) -> SpileError | None:
    if not (found := _MISSING_COLUMN.search(message)):
        return None
    name = fold(next(filter(None, found.groups())))
    typed = (each for each in statement.tree.find_all(exp.Identifier) if fold(each.name) == name)
    errors = [(each, error) for each in typed if (error := _column_error(statement, each))]
    if found["d"]:  # a navigation or a withheld field with a name after it, or else a wrong alias
        errors = [(each, error) for each, error in errors if not error.valid_options]
    return located(errors[0][1], errors[0][0]) if errors else None


def _column_error(statement: Statement, name: exp.Identifier) -> SpileError | None:
    """The error for a name that no table in its reach has."""
    if not isinstance(name.parent, exp.Column | exp.Join | exp.Dot) or not (select := name.parent_select):
        return None
    parts = [each.name for each in name.parent.parts] if isinstance(name.parent, exp.Column) else [name.name]
    parts = parts[: parts.index(name.name) + 1]
    sources: list[exp.Expr] = [each for each in select.find_all(exp.Table) if each.parent_select is select]
    sources += [each for each in sources_of(select) if not isinstance(each, exp.Table)]
    if len(parts) > 1 and (named := [each for each in sources if fold(each.alias) == fold(parts[0])]):
        sources, parts = named, parts[1:]
    tables = [table for each in sources if (table := statement.table_of(each))]
    if len(parts) > 1:
        return _inner_field_error(tables, parts)
    lacking = [table for table in tables if fold(name.name) not in table.columns]
    if len(lacking) < len(tables) and not (lacking and isinstance(name.parent, exp.Join)):
        return None
    errors = [table.missing_column(name.name) for table in lacking]
    # A withheld field or a navigation has an error of its own.
    if special := next((each for each in errors if not each.valid_options), None):
        return special
    if len(sources) == len(errors) == 1:
        return errors[0]
    known = [column.name for table in tables for column in table.columns.values()]
    for query in (statement.query_of(each) for each in sources):
        known += query.named_selects if isinstance(query, exp.Query) else ()
        if isinstance(query, exp.Query) and query.is_star:
            inner = [table for each in query.find_all(exp.Table) if (table := statement.table_of(each))]
            known += [column.name for table in inner for column in table.columns.values()]
            withheld = (table.missing_column(name.name) for table in inner)
            if special := next((each for each in withheld if each.code == "redacted_field"), None):
                return special
    options = nearest(name.name, [each for each in known if each != "*"])
    message = f"No table here has a column {name.name[:100]!r}."
    return SpileError("unknown_field", message, target=name.name[:100], valid_options=options)


def _inner_field_error(tables: list[Table], parts: list[str]) -> SpileError | None:
    for table in tables:
        if (column := table.columns.get(fold(parts[0]))) and column.path:
            try:
                resolve(column.path[0].scope, "/".join(parts))
            except SpileError as error:
                return error
    return None
