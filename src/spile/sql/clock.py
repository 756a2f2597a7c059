"""The pass that reads the clock once, so that the services' filters and the engine see the same time."""

from datetime import UTC, datetime

from sqlglot import exp

from spile.sql.parsing import function_name
from spile.sql.statement import Statement

_TYPES = {
    **dict.fromkeys(("current_date", "today"), "date"),
    **dict.fromkeys(
        ("current_timestamp", "now", "get_current_timestamp", "transaction_timestamp"), "timestamptz"
    ),
    **dict.fromkeys(("localtimestamp", "current_localtimestamp"), "timestamp"),
}


def freeze_clock(statement: Statement) -> None:
    now = datetime.now(UTC).replace(tzinfo=None).isoformat(" ", "milliseconds")
    for call in list(statement.tree.find_all(exp.Func)):
        if (kind := _TYPES.get(function_name(call))) and not any(call.iter_expressions()):
            call.replace(
                exp.cast(exp.Literal.string(now[:10] if kind == "date" else now), kind, dialect="duckdb")
            )
