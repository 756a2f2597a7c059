"""The version of each row or source that each caller last read, kept as keyed fingerprints.

A write compares the current state with it, so that it cannot overwrite a change that its caller never saw.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

import msgspec
import sqlalchemy as sql

from spile.core.caller import Caller
from spile.core.system_identity import SystemIdentity
from spile.errors import SpileError
from spile.store.database import READ_VERSIONS_LOCK, Database, StoreDownError, select_by_keys
from spile.store.tables import read_versions, released_read_versions
from spile.util.concurrency import cancel_all

RETENTION_SECONDS = 30 * 86_400
_RENEW_AFTER_SECONDS = 86_400  # until then, reading the same version again writes nothing
_MAX_UNSAVED = 20_000
_RETRY_SECONDS = 0.5
_MAX_VIEWS = 8
_MAX_PROCESSES_PER_VIEW = 64

_UPSERT = sql.text(
    f"INSERT INTO {read_versions.name} (key, expires, record) VALUES (:key, :expires, :record) "
    "ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, record = excluded.record"
)

Fingerprints = dict[bytes, bytes]  # of the values of parts, by a digest of the part's name


class ReadVersion:
    """The version of a row or source that one caller last read: a fingerprint of each part."""

    def __init__(
        self, salt: bytes, fingerprints: Fingerprints, *, expired: bool = False, inherited: bool = False
    ) -> None:
        self.fingerprints = fingerprints
        self.expired = expired  # it was read, too long ago to tell which version
        self.inherited = inherited  # only other processes have shown it
        self._salted = blake2b(salt, digest_size=8)

    @property
    def was_read(self) -> bool:
        return self.expired or bool(self.fingerprints)

    def has(self, part: str) -> bool:
        return _part_id(part) in self.fingerprints

    def differs(self, part: str, value: str) -> bool:
        """Whether the part was read, and had another value."""
        return self.has(part) and not self._matches(_part_id(part), value)

    def any_differs(self, value: str) -> bool:
        return not all(self._matches(part_id, value) for part_id in self.fingerprints)

    def update(self, values: Mapping[str, str]) -> None:
        for part, value in values.items():
            part_id = _part_id(part)
            self.fingerprints[part_id] = self._fingerprint(part_id, value)

    def replace(self, old: str, new: str) -> None:
        """Give every part that has the value `old` the value `new`."""
        for part_id in self.fingerprints:
            if self._matches(part_id, old):
                self.fingerprints[part_id] = self._fingerprint(part_id, new)

    def discard(self, part: str) -> None:
        self.fingerprints.pop(_part_id(part), None)

    def clear(self) -> None:
        self.fingerprints.clear()

    def _matches(self, part_id: bytes, value: str) -> bool:
        return self.fingerprints[part_id] == self._fingerprint(part_id, value)

    def _fingerprint(self, part_id: bytes, value: str) -> bytes:
        hasher = self._salted.copy()
        hasher.update(part_id + value.encode("utf-8", "surrogatepass"))
        return hasher.digest()


@lru_cache(50_000)
def _part_id(part: str) -> bytes:
    return blake2b(part.encode(), digest_size=6).digest()


VersionKey = tuple[Caller, SystemIdentity, str]  # the text names a row or source within its system
VersionUpdate = Callable[[ReadVersion], None]


class _ProcessView(msgspec.Struct, array_like=True, gc=False):
    """The version that some processes last showed. A stored record is a list of these, the newest last.

    Each chat of one user has a process of its own, and what one chat reads or writes, the others have not
    seen. So a process goes by its own view, and by the newest for the parts that it has not shown.
    """

    processes: list[bytes]
    fingerprints: Fingerprints


_decode_views = msgspec.msgpack.Decoder(list[_ProcessView]).decode


class ReadVersionStore:
    """The read versions of all callers. Memory holds only the updates that are not saved yet."""

    def __init__(self, database: Database, state_key: Callable[[], bytes], process: bytes) -> None:
        """Replicas serve the same clients, so they all give the same `process`."""
        self._database = database
        self._state_key = state_key
        self._process = process
        self._key = b""
        self._unsaved: list[tuple[VersionKey, VersionUpdate]] = []
        self._save_lock = asyncio.Lock()
        self._retry: asyncio.Task[None] | None = None

    def record(self, key: VersionKey, update: VersionUpdate) -> None:
        """Queue an update of a version. Await `save` before the answer that showed it goes out."""
        self._unsaved.append((key, update))

    def require_room(self) -> None:
        """Refuse a read whose versions could not be kept, as a later write would go unchecked."""
        if len(self._unsaved) > _MAX_UNSAVED and not self._database.is_up():
            raise StoreDownError("no more reads can be recorded for later writes")

    async def save(self) -> None:
        """Save the queued updates. While the store is down, that goes on in the background."""
        if not await self._try_save() and (self._retry is None or self._retry.done()):
            self._retry = asyncio.create_task(self._save_when_up())

    async def get(self, keys: Sequence[VersionKey]) -> list[ReadVersion]:
        """The version for each key. Raises if the store is down, since a write must not go unchecked."""
        await self._save()
        secret = await self._secret()
        ids = _identify(secret, keys)
        stored = await self._database.run(
            lambda connection: select_by_keys(connection, read_versions, [name for name, _ in ids])
        )
        return [
            self._version(salt, _views(stored[name].record) if name in stored else None) for name, salt in ids
        ]

    async def get_released(self, keys: Collection[str]) -> dict[str, bytes]:
        """The records that the first release kept for replicas, which expire a week after its last read."""
        if not self._database.shared:
            return {}
        rows = await self._database.run(
            lambda connection: select_by_keys(connection, released_read_versions, keys)
        )
        return {key: row.record for key, row in rows.items()}

    async def aclose(self) -> None:
        await cancel_all([self._retry] if self._retry else [])
        with suppress(SpileError):
            await self._save()

    async def _try_save(self) -> bool:
        if self._database.is_up():
            with suppress(SpileError):
                await self._save()
                return True
        return False

    async def _save_when_up(self) -> None:
        while not await self._try_save():
            await asyncio.sleep(_RETRY_SECONDS)

    async def _save(self) -> None:
        async with self._save_lock:
            if updates := list(self._unsaved):
                secret = await self._secret()
                await self._database.run(
                    lambda connection: self._apply(connection, secret, updates), lock=READ_VERSIONS_LOCK
                )
                del self._unsaved[: len(updates)]

    async def _secret(self) -> bytes:
        try:
            self._key = self._key or await asyncio.to_thread(self._state_key)
        except OSError:
            raise StoreDownError from None
        return self._key

    def _apply(
        self, connection: sql.Connection, secret: bytes, updates: list[tuple[VersionKey, VersionUpdate]]
    ) -> None:
        ids = _identify(secret, [key for key, _ in updates])
        stored = select_by_keys(connection, read_versions, {name for name, _ in ids}).values()
        before = {name: _views(record) for name, _, record in stored}
        views = dict(before)
        for (name, salt), (_, update) in zip(ids, updates, strict=True):
            version = self._version(salt, views.get(name))
            update(version)
            views[name] = self._with_view(views.get(name, []), version.fingerprints)
        expires = time.time() + RETENTION_SECONDS
        recent = {name for name, old_expiry, _ in stored if old_expiry > expires - _RENEW_AFTER_SECONDS}
        if changed := [
            {"key": name, "expires": expires, "record": msgspec.msgpack.encode(each)}
            for name, each in views.items()
            if name not in recent or each != before[name]
        ]:
            connection.execute(_UPSERT, changed)

    def _version(self, salt: bytes, views: list[_ProcessView] | None) -> ReadVersion:
        """`views` is None if nothing is stored."""
        if not views:
            return ReadVersion(salt, {}, expired=views is not None, inherited=True)
        for view in views:
            if self._process in view.processes:
                return ReadVersion(salt, views[-1].fingerprints | view.fingerprints)
        return ReadVersion(salt, dict(views[-1].fingerprints), inherited=True)

    def _with_view(self, views: list[_ProcessView], fingerprints: Fingerprints) -> list[_ProcessView]:
        """The views with these fingerprints as this process's view, and as the newest."""
        if not views or (len(views) == 1 and views[0].processes == [self._process]):  # the usual case
            return [_ProcessView([self._process], fingerprints)]
        others, alike = [], []
        for view in views:
            processes = [each for each in view.processes if each != self._process]
            if view.fingerprints == fingerprints:
                alike += processes
            elif processes:
                others.append(_ProcessView(processes, view.fingerprints))
        # Those that came first stay: a server outlives the commands that pass by, one process each.
        newest = _ProcessView([*alike[: _MAX_PROCESSES_PER_VIEW - 1], self._process], fingerprints)
        half = _MAX_VIEWS // 2
        return [*others[:half], *others[half:][1 - half :], newest]


def _views(record: bytes) -> list[_ProcessView]:
    """The views in a record. One that has expired or is damaged has none."""
    try:
        return _decode_views(record) if record else []
    except msgspec.DecodeError:
        return []


def _identify(secret: bytes, keys: Sequence[VersionKey]) -> list[tuple[str, bytes]]:
    """Each version's key in the table and the salt of its fingerprints. Both depend on the state key."""
    keyed, ids = blake2b(key=secret, person=b"read versions", digest_size=32), []
    for caller, system, subject in keys:
        hasher = keyed.copy()
        hasher.update(repr((caller.id, system.data_fingerprint, subject)).encode())
        digest = hasher.digest()
        ids.append((digest[:16].hex(), digest[16:]))
    return ids
