"""The entry point to Spile's stored state."""

import asyncio
import hashlib
import hmac
import secrets
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from spile.errors import SetupError, SpileError
from spile.settings.schema import Settings
from spile.store.private_files import local_key
from spile.util.imports import import_in_thread

if TYPE_CHECKING:
    from spile.store.bookmarks import BookmarkFiles
    from spile.store.database import Database
    from spile.store.idempotency import IdempotencyStore
    from spile.store.jobs import JobStore
    from spile.store.locks import LockStore
    from spile.store.read_versions import ReadVersionStore
    from spile.store.reload_signal import ReloadSignal
    from spile.store.shared_bookmarks import BookmarkTable
    from spile.store.web_sessions import WebSessions

_MIN_STATE_KEY_LENGTH = 32


class StateStore:
    """The state key, the database, and the stores built on it.

    Each is opened on first use, so that a plain read does not import SQLAlchemy.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._key = b""
        self._database: Database | None = None
        self._opening: asyncio.Task[None] | None = None
        self.shared = settings.database_url is not None  # among replicas
        # Whoever can edit a database that holds the key can also forge what the key signs.
        self.key_is_outside_database = not self.shared or settings.state_key is not None
        if settings.state_key is not None:
            secret = settings.state_key.get_secret_value().strip()
            if len(secret) < _MIN_STATE_KEY_LENGTH:
                raise SetupError(f"state_key needs at least {_MIN_STATE_KEY_LENGTH} random characters.")
            self._key = hashlib.sha256(secret.encode()).digest()
        if self.shared:
            self.database  # noqa: B018 - a bad URL or a missing driver stops the start

    def key(self) -> bytes:
        """The state key, which signs the audit chain and confirmations. Blocks the first time."""
        if not self._key:
            self._key = self.database.shared_key() if self.shared else local_key(self._settings.state_dir)
        return self._key

    async def derive_key(self, purpose: str) -> bytes:
        """A key that all replicas share, and that serves this purpose alone."""
        return hmac.digest(await asyncio.to_thread(self.key), purpose.encode(), "sha256")

    async def import_database(self) -> None:
        """Import the database modules in a thread, as that takes long enough to hold up other calls."""
        if self._database is None:
            await import_in_thread("spile.store.database")

    def start_opening(self) -> asyncio.Task[None]:
        """Begin to load and open the database, which a call will need once its backend has answered."""
        self._opening = self._opening or asyncio.create_task(self._open())
        return self._opening

    async def _open(self) -> None:
        await self.import_database()
        if self.database.is_up():
            with suppress(SpileError):  # whoever needs the database hears of it then
                await self.database.run(lambda connection: None)

    async def open_read_versions(self) -> "ReadVersionStore":
        await asyncio.shield(self.start_opening())
        return self.read_versions

    @property
    def database(self) -> "Database":
        if self._database is None:
            from spile.store.database import Database

            self._database = Database(self._settings)
        return self._database

    @cached_property
    def idempotency(self) -> "IdempotencyStore":
        from spile.store.idempotency import IdempotencyStore

        return IdempotencyStore(self.database, timeout_seconds=self._settings.timeout_ms / 1000)

    @cached_property
    def jobs(self) -> "JobStore":
        from spile.store.jobs import JobStore

        return JobStore(self.database, self.key)

    @cached_property
    def web_sessions(self) -> "WebSessions":
        from spile.store.web_sessions import WebSessions

        return WebSessions(self.database, self.key)

    @cached_property
    def read_versions(self) -> "ReadVersionStore":
        """The read versions. Unless `open_read_versions` came first, loading them holds up other calls."""
        from spile.store.read_versions import ReadVersionStore

        return ReadVersionStore(self.database, self.key, b"" if self.shared else secrets.token_bytes(6))

    @cached_property
    def locks(self) -> "LockStore":
        from spile.store.locks import LockStore

        return LockStore(self.database, self.key, self._settings.timeout_ms / 1000)

    @cached_property
    def bookmarks(self) -> "BookmarkFiles | BookmarkTable":
        if self.shared:
            from spile.store.shared_bookmarks import BookmarkTable

            return BookmarkTable(self.database)
        from spile.store.bookmarks import BookmarkFiles

        return BookmarkFiles(self._settings.state_dir / "bookmarks")

    @cached_property
    def reload_signal(self) -> "ReloadSignal | None":
        """The signal to reload extensions; None unless replicas share the database."""
        if not self.shared:
            return None
        from spile.store.reload_signal import ReloadSignal

        return ReloadSignal(self.database)

    async def aclose(self) -> None:
        if self._opening:
            await asyncio.wait([self._opening])
        if "read_versions" in vars(self):
            await self.read_versions.aclose()
        if self._database:
            await self._database.aclose()
