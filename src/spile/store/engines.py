"""The SQLAlchemy engines for SQLite and PostgreSQL, with their locks and migration."""

import os
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from filelock import FileLock

from spile.errors import SetupError
from spile.store.private_files import open_private
from spile.store.tables import REVISION, VERSION_TABLE, metadata

# A database that has gone silent must turn into an error, not a hang.
_POSTGRES_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
# Alembic's own table, in the form that it gives it.
_version = sql.Table(
    VERSION_TABLE,
    sql.MetaData(),
    sql.Column("version_num", sql.String(32)),
    sql.PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)


def sqlite_engine(state_dir: Path) -> sql.Engine:
    path = state_dir / "state.db"
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 30, "isolation_level": None},
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "do_connect")
    def create_private(*_: Any) -> None:
        # Closing any descriptor of a database drops the process's SQLite locks on it.
        if not path.exists():
            os.close(open_private(path, os.O_RDWR))

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A change of journal mode does not wait for SQLite's own lock.
        with FileLock(state_dir / "state.lock", mode=0o600):
            connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # only macOS needs it
        connection.execute("PRAGMA secure_delete = ON")

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def postgres_engine(database_url: str) -> sql.Engine:
    try:
        url = sql.make_url(database_url.strip())
    except (sql.exc.ArgumentError, ValueError):
        url = None
    # An @ in the password would make its tail the host, which errors then repeat.
    if url is None or url.get_backend_name() not in ("postgres", "postgresql") or "@" in (url.host or ""):
        raise SetupError("database_url must be postgresql://USER:PASSWORD@HOST/DATABASE, percent-encoded.")
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_TIMEOUTS, **url.query})
    try:
        engine = sql.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except ImportError:
        raise SetupError("database_url needs Spile installed with its extra `postgres`.") from None

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A replica that freezes while it holds a lock must not stop the others.
        connection.execute("SET idle_in_transaction_session_timeout = '20s'; SET lock_timeout = '30s'")
        connection.commit()

    return engine


def acquire_lock(connection: sql.Connection, name: str) -> None:
    """Hold the named lock until the transaction ends. SQLite needs none, as it runs one at a time."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(
            "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (f"spile:{name}",)
        )


def _create_tables(connection: sql.Connection) -> None:
    metadata.create_all(connection)
    _version.create(connection)
    connection.execute(_version.insert(), {"version_num": REVISION})


def migrate(connection: sql.Connection) -> None:
    """Bring the tables up to `REVISION`. Alembic is slow to load, and is needed only if they are behind."""
    acquire_lock(connection, "migration")
    if not sql.inspect(connection).has_table(VERSION_TABLE):
        _create_tables(connection)
    found = connection.scalar(sql.select(_version.c.version_num))
    if found == REVISION:
        return
    from alembic import command, config, util

    setup = config.Config(attributes={"connection": connection})
    setup.set_main_option("script_location", "spile.store:migrations")
    try:
        command.upgrade(setup, "head")
    except util.CommandError:
        raise SetupError(f"The state store has format {found}, which needs a newer Spile.") from None
