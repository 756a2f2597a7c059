"""The workspace, which holds the settings, store, gate and backends that all tool calls share."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from spile.core.caller import Caller
from spile.core.system_identity import SystemIdentity
from spile.gate.gate import Gate
from spile.settings.schema import Settings
from spile.store.state import StateStore
from spile.util.concurrency import cancel_all

if TYPE_CHECKING:
    from spile.abap.system import AbapSystems
    from spile.cap.project import CapProject
    from spile.connect.connection import Connection
    from spile.files.caller_files import CallerFiles
    from spile.odata.services.registry import ServiceRegistry
    from spile.search.engine import SearchEngine
    from spile.store.read_versions import ReadVersionStore
    from spile.tools.notices.webhook import ApprovalWebhook

log = logging.getLogger(__name__)
Component = TypeVar("Component")


class Workspace:
    """The long-lived objects that tools use. Each backend is imported and built on its first use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = StateStore(settings)
        self.gate = Gate(settings, self.store, names_of=lambda service: self.services.names_of(service))
        self.http_origin = ""  # at which clients reach Spile, while it serves HTTP
        self.export_folder: Path | None = None  # in place of `files_dir`, for a command that names a path
        self._components: dict[Callable[[Workspace], Any], Any] = {}
        self._background: set[asyncio.Task[Any]] = set()
        if settings.approval_webhook:
            self.gate.observe_waiting(lambda proposal: self._webhook.announce(proposal))

    @property
    def has_odata(self) -> bool:
        return bool(self.settings.services or self.settings.gateways)

    @cached_property
    def services(self) -> "ServiceRegistry":
        """The registry of the configured and discovered OData services."""
        from spile.odata.services.registry import ServiceRegistry

        discover = None
        if self.settings.project:
            from spile.tools.project.services import service_discovery

            discover = service_discovery(self.project, self.settings, lambda: self.services)
        return self.component(lambda workspace: ServiceRegistry(workspace.settings, discover))

    @cached_property
    def abap_systems(self) -> "AbapSystems":
        from spile.abap.system import AbapSystems

        return self.component(lambda workspace: AbapSystems(workspace.settings))

    async def identity_of(self, name: str) -> SystemIdentity:
        """Return where the name of a configured system, or of one of its services, leads."""
        if name in self.settings.abap:
            return await self.abap_systems.find(name).identity()
        system = self.settings.system(name)
        if system and not system.has_address:
            return system.identity  # it can only be described
        return await self.services.identity_of(name)

    def connection_of(self, system: str) -> "Connection":
        owner = (
            self.abap_systems.find(system) if system in self.settings.abap else self.services.group_of(system)
        )
        return owner.connection

    def files_of(self, caller: Caller) -> "CallerFiles":
        """The caller's files: over HTTP their own, in the database, and otherwise those in `files_dir`."""
        from spile.files.caller_files import files_in_database, files_in_folder

        if self.http_origin:
            return files_in_database(self.store.database, caller, f"{self.http_origin}/console/files")
        return files_in_folder(self.settings)

    def expect_read_versions(self) -> None:
        """Say that a read has begun whose versions may be recorded, so that the store opens meanwhile."""
        if self.gate.writes_enabled:
            self.store.start_opening()

    @asynccontextmanager
    async def recording_read_versions(self) -> AsyncIterator["ReadVersionStore | None"]:
        """Yield the store for what a read has shown, and save it afterwards. None while writes are off."""
        if not self.gate.writes_enabled:
            yield None
            return
        versions = await self.store.open_read_versions()
        versions.require_room()
        yield versions
        await versions.save()

    @cached_property
    def project(self) -> "CapProject":
        """The CAP project. Only for use when the settings name one."""
        from spile.tools.project.services import open_project

        return open_project(self.settings)

    @cached_property
    def search_engine(self) -> "SearchEngine":
        """The search engine over the index in `cache_dir`."""
        from spile.search.engine import SearchEngine

        settings = self.settings
        return self.component(lambda _: SearchEngine(settings.cache_dir, settings.embedding_model))

    @cached_property
    def _webhook(self) -> "ApprovalWebhook":
        from spile.tools.notices.webhook import ApprovalWebhook

        return self.component(lambda _: ApprovalWebhook(self.settings, self.http_origin))

    def component(self, factory: Callable[["Workspace"], Component]) -> Component:
        """Return the one object that `factory` builds. Its `aclose`, if any, is awaited at the end."""
        if factory not in self._components:
            self._components[factory] = factory(self)
        return cast(Component, self._components[factory])

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        """Run work in the background until it ends or the workspace closes."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)

    async def aclose(self) -> None:
        await cancel_all(self._background)
        await self.gate.aclose()
        for component in reversed(self._components.values()):
            if close := getattr(component, "aclose", None):
                await close()
