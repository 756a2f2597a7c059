"""The journal's links from an undo to its change and from a write to its approval, and how a write ended."""

import json

import sqlalchemy as sql
from alembic import op
from sqlalchemy import Boolean, Column, LargeBinary, Text

revision = "7"
down_revision = "6"

_journal = sql.table(
    "spile_journal", *map(sql.column, ("id", "time", "caller", "state", "summary", "undoes", "was_undone"))
)


def upgrade() -> None:
    for name in "undoes", "approval", "awaited_approval":
        op.add_column("spile_journal", Column(name, Text, index=True))
    op.add_column("spile_journal", Column("was_undone", Boolean))
    op.add_column("spile_journal", Column("failure", LargeBinary))
    op.add_column("spile_journal", Column("inactive", LargeBinary))
    _link_undos(op.get_bind())
    op.execute(_journal.update().where(_journal.c.state == "undone").values(state="done", was_undone=True))


def _link_undos(connection: sql.Connection) -> None:
    """Link each undo to the newest undone change of its caller with the same rows and fields.

    An undo that matches none stays unlinked, and its change then stays undone.
    """
    ended = _journal.select().where(_journal.c.state.in_(("done", "undone"))).order_by(_journal.c.time)
    undone: dict[tuple[str, frozenset[object]], list[str]] = {}
    for row in connection.execute(ended).all():
        try:
            summary = json.loads(bytes(row.summary))
        except ValueError:  # a damaged entry must not keep the others from opening
            continue
        touched = frozenset(
            (each["system"], each["target"], frozenset(field["field"] for field in each.get("fields", ())))
            if each["op"] == "update"
            else (each["system"], each["target"])
            for each in summary["changes"]
        )
        alike = undone.setdefault((row.caller, touched), [])
        if summary["tool"] == "undo_change" and alike:
            connection.execute(_journal.update().where(_journal.c.id == row.id).values(undoes=alike.pop()))
        if row.state == "undone":
            alike.append(row.id)
