"""One OData service, and the loading and revalidation of its model."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from cachetools import LRUCache
from msgspec.structs import replace

from spile.connect.connection import Connection
from spile.connect.session import Session
from spile.core.caller import MAX_USERS, Caller
from spile.errors import SpileError
from spile.odata.model import Model
from spile.odata.services.annotation_files import BackendAnnotations
from spile.odata.services.catalog import CatalogEntry
from spile.odata.services.metadata_source import (
    AnnotationsUnavailableError,
    CacheValidators,
    MetadataDocuments,
    MetadataSource,
    fingerprints_of,
)
from spile.odata.services.model_cache import (
    LoadedModel,
    ModelCache,
    ModelOutline,
    StoredModel,
    cache_key_for,
    outline_of,
)
from spile.odata.visibility import visible_model, visible_sets
from spile.settings.schema import Settings
from spile.settings.systems import ServiceSettings, System
from spile.util.concurrency import SharedTask

log = logging.getLogger(__name__)
RETRY_SECONDS = 10


@dataclass(slots=True)
class _ServiceState:
    """The outline and the last load error of a service, for one user or for everyone."""

    key: str
    outline: ModelOutline | None
    annotations: BackendAnnotations
    error: SpileError | None = None
    closed: bool = False  # the error rules out what was read before
    failed_at: float = 0.0
    known_sets: tuple[ModelOutline, Settings, list[str]] | None = None  # with what they were found from

    @property
    def backing_off(self) -> bool:
        return self.error is not None and time.monotonic() - self.failed_at < RETRY_SECONDS

    def lacks(self, annotations: list[bytes]) -> bool:
        """Whether there is a model, and it was made without one of these annotation files."""
        return bool(
            self.outline and set(fingerprints_of(annotations)) - {*self.outline.annotation_fingerprints}
        )


class Service:
    """An OData service: its connection, and its model, which is loaded on first use and cached."""

    def __init__(
        self,
        name: str,
        system: System,
        connection: Connection,
        cache: ModelCache,
        entry: CatalogEntry | None = None,
    ) -> None:
        self.name = name
        self.settings = system
        self.entry = entry
        self.request_limit = connection.request_limit
        self._connection = connection
        self._cache = cache
        self._source = MetadataSource()
        if isinstance(system, ServiceSettings) and entry is None:
            self._source = MetadataSource(system.metadata, system.annotations)

    @property
    def label(self) -> str:
        return self.entry.label if self.entry else ""

    @property
    def version_stamp(self) -> str:
        """A text that changes with the metadata and needs no request; empty if there is none."""
        if self._source.metadata_file:
            return self._source.file_stamp()
        return self.entry.updated if self.entry else ""

    def session(self, caller: Caller) -> Session:
        return self._connection.session(caller, self.entry.path if self.entry else "")

    def cache_user(self, caller: Caller) -> str:
        """Return the user to key cached data by; empty where the backend shows everyone the same."""
        return self._connection.cache_user(caller)

    async def model(self, caller: Caller) -> Model:
        """Return the model without hidden sets and redacted fields."""
        return (await self._current_model(caller)).visible

    async def full_model(self, caller: Caller) -> Model:
        """Return the model with hidden sets and redacted fields. Nothing of it may reach an answer."""
        return (await self._current_model(caller)).full

    @contextmanager
    def transient_model(self, caller: Caller) -> Iterator[None]:
        """Drop a model from memory if this block loaded it, so that it does not evict those in use."""
        key = self.name, self.cache_key(caller)
        in_use = key in self._cache.models
        try:
            yield
        finally:
            if not in_use:
                self._cache.models.pop(key, None)

    async def refresh(self, caller: Caller) -> tuple[Model | None, Model]:
        """Read the metadata again, whatever its age. Returns the model before, if any, and after."""
        state = self._state(caller)
        before = await self._cached_model(state)
        await self._start_revalidation(caller, state, unconditional=True).result()
        return before.visible if before else None, await self.model(caller)

    async def revalidate(self, caller: Caller) -> str:
        """Revalidate the metadata with a conditional request, and return its fingerprint."""
        state = self._state(caller)
        await self._start_revalidation(caller, state).result()
        return self.fingerprint(caller)

    def cache_key(self, caller: Caller) -> str:
        return self._state(caller).key

    def fingerprint(self, caller: Caller) -> str:
        """Return the fingerprint of the metadata as last read; empty if it was never read."""
        outline = self._state(caller).outline
        return outline.fingerprint if outline else ""

    def load_error(self, caller: Caller) -> SpileError | None:
        """Return the error of the last attempt to read the metadata, if that failed."""
        return self._state(caller).error

    def is_closed(self, caller: Caller) -> bool:
        """Whether the cached model is withheld: the caller was refused, or annotations are unavailable."""
        return self._state(caller).closed

    def annotation_notes(self, caller: Caller) -> list[str]:
        """Return a note for each annotation file that the last check could not read."""
        return [f"{self.name}: {each}" for each in self._state(caller).annotations.notes]

    def known_sets(self, caller: Caller) -> list[str] | None:
        """Return the visible sets as last read, with no request; None if the service was never read."""
        state, settings = self._state(caller), self._cache.settings
        if (outline := state.outline) is None:
            return None
        if not (state.known_sets and state.known_sets[0] is outline and state.known_sets[1] is settings):
            sets = visible_sets(
                outline.sets, outline.operations, self.name, settings, self._cache.service_names
            )
            state.known_sets = outline, settings, sets
        return state.known_sets[2]

    def outline(self, caller: Caller) -> ModelOutline | None:
        return self._state(caller).outline

    def needs_outline(self, caller: Caller, *, refresh: bool) -> bool:
        """Whether there is no outline and no load was tried; with `refresh`, also if one failed or is old."""
        state = self._state(caller)
        if state.error and not refresh:
            return False
        state.outline = state.outline or self._stored_outline(state.key)  # another process may have read it
        return state.outline is None or (refresh and not self._cache.is_fresh(state.outline.checked_at))

    async def load_outline(self, caller: Caller, timeout: float) -> None:
        """Try to get a fresh outline. Never raises, and a load that times out goes on in the background."""
        await self._start_revalidation(caller, self._state(caller)).wait(
            None if self._source.metadata_file else timeout
        )

    @cached_property
    def _states(self) -> LRUCache[str, _ServiceState]:
        return LRUCache(MAX_USERS)

    @cached_property
    def _shared_state(self) -> _ServiceState:
        return self._new_state("")

    def _state(self, caller: Caller) -> _ServiceState:
        if self._source.metadata_file or not (user := self._connection.cache_user(caller)):
            return self._shared_state
        if (state := self._states.get(user)) is None:
            state = self._states[user] = self._new_state(user)
        return state

    def _new_state(self, user: str) -> _ServiceState:
        files = [
            each.absolute() for each in (self._source.metadata_file, *self._source.annotation_files) if each
        ]
        key = cache_key_for(
            self.settings, self._connection.target_stamp, self.entry and self.entry.path, files, user
        )
        # Saved annotations, even an empty list of them, stand in for those that cannot be read.
        required = "annotations" not in self.settings.model_fields_set
        annotations = BackendAnnotations(self._cache.disk, key, required=required)
        return _ServiceState(key, self._stored_outline(key), annotations)

    def _stored_outline(self, key: str) -> ModelOutline | None:
        outline = self._cache.disk.read(f"{key}.outline", ModelOutline)
        return outline if outline and outline.file_stamp == self._source.file_stamp() else None

    async def _current_model(self, caller: Caller) -> LoadedModel:
        state = self._state(caller)
        loaded = self._in_memory(state)
        if loaded is None or not self._is_current(state):
            task = self._cache.tasks.join((self.name, state.key, "load"), lambda: self._load(caller, state))
            loaded = await task.result()
        self._cache.last_used[self.name] = loaded
        # More may have been hidden while it was loading.
        return loaded if loaded.settings is self._cache.settings else await self._current_model(caller)

    def _is_current(self, state: _ServiceState) -> bool:
        return state.outline is not None and (
            self._cache.is_fresh(state.outline.checked_at) or state.backing_off
        )

    def _in_memory(self, state: _ServiceState) -> LoadedModel | None:
        loaded = self._cache.models.get((self.name, state.key))
        current = loaded and state.outline and loaded.fingerprint == state.outline.fingerprint
        return loaded if loaded and current and loaded.settings is self._cache.settings else None

    async def _load(self, caller: Caller, state: _ServiceState) -> LoadedModel:
        state.outline = state.outline or self._stored_outline(state.key)
        loaded = None
        if not self._is_current(state):
            try:
                loaded = await self._start_revalidation(caller, state).result()
            except SpileError as error:
                # The last model serves while the backend is down, unless the service is closed.
                if (loaded := await self._cached_model(state)) is None:
                    raise
                log.warning("%s The model that was read before stays in use.", error.message)
        loaded = (
            loaded
            or await self._cached_model(state)
            or await self._start_revalidation(caller, state, unconditional=True).result()
        )
        assert loaded is not None  # an unconditional check always brings one
        return loaded

    async def _cached_model(self, state: _ServiceState) -> LoadedModel | None:
        """Return the model that matches the outline, from memory or disk."""
        if (loaded := self._in_memory(state)) or (outline := state.outline) is None:
            return loaded
        async with self._cache.parse_semaphore:
            loaded = await asyncio.to_thread(self._read_stored_model, state.key, outline.fingerprint)
        if loaded:
            self._cache.models[self.name, state.key] = loaded
        return loaded

    def _read_stored_model(self, key: str, fingerprint: str) -> LoadedModel | None:
        stored = self._cache.disk.read(f"{key}.model", StoredModel)
        return self._with_visible(stored) if stored and stored.fingerprint == fingerprint else None

    def _with_visible(self, stored: StoredModel) -> LoadedModel:
        settings, services = self._cache.settings, self._cache.service_names
        visible = visible_model(stored.model, self.name, settings, services)
        return LoadedModel(stored.fingerprint, stored.model, visible, settings, self.name, services)

    def _start_revalidation(
        self, caller: Caller, state: _ServiceState, unconditional: bool = False
    ) -> SharedTask[LoadedModel | None]:
        async def check() -> LoadedModel | None:
            try:
                loaded = await self._update_outline(caller, state, unconditional)
            except SpileError as error:
                state.failed_at = time.monotonic()
                state.error = SpileError(error.code, f"Cannot load the model of {self.name}. {error.message}")
                if error.code == "auth_failed" or isinstance(error, AnnotationsUnavailableError):
                    state.closed, state.outline = True, None
                    self._cache.disk.remove(f"{state.key}.outline")
                elif state.outline and (stored := self._stored_outline(state.key)):
                    # Another process may have seen newer annotations since.
                    state.outline = max(state.outline, stored, key=lambda each: each.checked_at)
                raise state.error from None
            state.error, state.closed = None, False
            return loaded

        return self._cache.tasks.join((self.name, state.key, unconditional), check)

    async def _update_outline(
        self, caller: Caller, state: _ServiceState, unconditional: bool
    ) -> LoadedModel | None:
        """Bring the outline up to date. Returns the model if it had to be parsed."""
        known = None if unconditional else state.outline
        stamp = self._source.file_stamp()
        validators = known.validators if known and known.file_stamp == stamp else CacheValidators()
        read_metadata = partial(self._source.read_metadata, partial(self.session, caller))
        annotations = await self._source.read_saved_annotations()
        documents = None

        async def read_references() -> Sequence[str]:
            nonlocal documents
            documents = await read_metadata(validators)
            return source.references if (source := documents or known) else ()

        try:
            annotations = [*await self._backend_annotations(caller, state, read_references), *annotations]
            if not documents and known and known.annotation_fingerprints != fingerprints_of(annotations):
                documents = await read_metadata(CacheValidators())
            if documents:
                documents.annotations = annotations
            return await self._accept(state, known, documents, stamp)
        except AnnotationsUnavailableError:
            raise
        except SpileError as error:
            if state.lacks(annotations) and error.code != "auth_failed":
                raise AnnotationsUnavailableError(
                    f"Its annotation files have changed. {error.message}"
                ) from None
            raise

    async def _backend_annotations(
        self, caller: Caller, state: _ServiceState, read_references: Callable[[], Awaitable[Sequence[str]]]
    ) -> list[bytes]:
        if self._source.metadata_file:  # its model needs no backend
            await read_references()
            return []
        route = await self._connection.route(caller)
        url = route.origin + (self.entry.path if self.entry else route.path)
        annotations = await state.annotations.read(self.session(caller), self.entry, url, read_references())
        for note in self.annotation_notes(caller):
            log.warning("%s", note)
        return annotations

    async def _accept(
        self,
        state: _ServiceState,
        known: ModelOutline | None,
        documents: MetadataDocuments | None,
        stamp: str,
    ) -> LoadedModel | None:
        """Store the outline of the documents that were read, and return their model if it is new."""
        loaded = None
        if known and (
            documents is None or await asyncio.to_thread(documents.fingerprint) == known.fingerprint
        ):
            validators = documents.validators if documents else known.validators
            outline = replace(known, checked_at=time.time(), validators=validators, file_stamp=stamp)
        else:
            assert documents is not None  # only a known document can be unchanged
            if self._cache.held_because and not (
                state.outline and state.outline.fingerprint == documents.fingerprint()
            ):
                raise SpileError("backend_error", self._cache.held_because)
            async with self._cache.parse_semaphore:
                loaded = await asyncio.to_thread(self._parse, state.key, documents)
            self._cache.models[self.name, state.key] = loaded
            outline = outline_of(loaded, documents, stamp)
        state.outline = outline
        await asyncio.to_thread(self._cache.disk.write, f"{state.key}.outline", outline)
        return loaded

    def _parse(self, key: str, documents: MetadataDocuments) -> LoadedModel:
        from spile.odata.edmx import parse_model  # lxml is slow to import, and a warm start needs none

        model = parse_model(documents.metadata, documents.annotations)
        stored = StoredModel(documents.fingerprint(), model)
        self._cache.disk.write(f"{key}.model", stored)
        loaded = self._with_visible(stored)
        if warnings := loaded.visible.warnings:
            log.warning("%s: %s (1 of %d; --print-model shows all)", self.name, warnings[0], len(warnings))
        return loaded
