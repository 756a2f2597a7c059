"""The registry of all configured services, which finds a service, entity set or operation by name."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from spile.core.caller import Caller
from spile.core.service_names import ServiceNames
from spile.core.system_identity import SystemIdentity
from spile.errors import SpileError, nearest
from spile.odata.model import EntitySet, Model
from spile.odata.paths import Scope
from spile.odata.services.catalog import CatalogEntry
from spile.odata.services.groups import GatewayServiceGroup, ServiceGroup
from spile.odata.services.model_cache import ModelCache
from spile.odata.services.name_resolution import (
    NameKind,
    ambiguous_name,
    match_services,
    may_have_set,
    names_or_count,
    report_unread_services,
    resolve_set_name,
    services_with,
    split_service,
    unknown_name,
)
from spile.odata.services.service import Service
from spile.settings.schema import Settings
from spile.settings.systems import ServiceSettings

# Returns the services' names and paths if a configured URL is an application's address, else None.
ServiceDiscovery = Callable[[str, ServiceSettings], Awaitable[Mapping[str, str] | None]]

SHORT_TIMEOUT_SECONDS = 2.0  # for a slow service, while another may have what is asked for
LONG_TIMEOUT_SECONDS = 8.0  # when none of the others has it
MAX_IMPLICIT_LOADS = 100  # catalog services that may be loaded just to find one name


@dataclass(frozen=True, slots=True)
class EntitySetTarget:
    """An entity set that a name resolved to, with its service and model."""

    service: Service
    model: Model
    entity_set: EntitySet
    qualified: bool = False  # another service has, or may have, a set of this name
    notes: tuple[str, ...] = ()  # for the answer's notes: the name may have been meant for another service

    @property
    def scope(self) -> Scope:
        return Scope.of(self.model, self.entity_set)

    @property
    def name(self) -> str:
        """The set's name, qualified by its service where another service may have the same."""
        return f"{self.service.name}.{self.entity_set.name}" if self.qualified else self.entity_set.name


class ServiceRegistry:
    """All configured services: single ones, those of an application, and those in Gateway catalogs."""

    def __init__(self, settings: Settings, discover: ServiceDiscovery | None = None) -> None:
        self._cache = ModelCache(settings)
        self._discover = discover
        self._entries = settings.services
        self._groups = {
            name: ServiceGroup(name, entry, self._cache) for name, entry in settings.services.items()
        }
        self._single_services = {
            name: Service(name, entry, self._groups[name].connection, self._cache)
            for name, entry in settings.services.items()
        }
        self.gateways = {
            name: GatewayServiceGroup(name, entry, self._cache) for name, entry in settings.gateways.items()
        }
        self._discovery_errors: dict[str, SpileError] = {}
        self._unresolved_destinations = [
            each.connection
            for name, each in (self._groups | self.gateways).items()
            if settings.systems[name].destination
        ]
        self._stored_logons = [
            each.connection
            for name, each in (self._groups | self.gateways).items()
            if settings.systems[name].has_stored_logon
        ]

    @property
    def settings(self) -> Settings:
        return self._cache.settings

    def update_settings(self, settings: Settings) -> None:
        """Hide and redact by new settings, such as those extended from a CAP project's model."""
        self._cache.update_settings(settings)

    def names_of(self, service: str) -> ServiceNames | None:
        """Return the names in a service's model, if that is in memory."""
        loaded = self._cache.last_used.get(service)
        return loaded.names if loaded else None

    def hold_models(self, reason: str) -> None:
        """Refuse new and changed metadata with this message; an empty one takes it again."""
        self._cache.held_because = reason

    async def list_services(self, caller: Caller, *, refresh: bool = False) -> list[Service]:
        """Return all services. Never raises: see `listing_errors`.

        With `refresh`, stale catalogs are read before the call returns.
        """
        if self._unresolved_destinations:
            await self._cache.tasks.join("destinations", self._resolve_destinations).wait(
                LONG_TIMEOUT_SECONDS
            )
        for connection in self._stored_logons:
            await connection.notice_logon()
        found = [each for name in self._entries for each in await self._services_of_entry(name)]
        alone = len(self._entries) + len(self.gateways) == 1
        timeout = None if alone else _timeout(refresh)
        requests = [each.services(caller, timeout, refresh=refresh) for each in self.gateways.values()]
        for listed in (
            await asyncio.gather(*requests) if len(requests) > 1 else [await each for each in requests]
        ):
            found += listed
        return found

    async def identity_of(self, name: str) -> SystemIdentity:
        """Return where a configured system's name leads, or that of one of its services."""
        system, _, own = name.partition("/")
        group = self.group_of(system)
        return await group.connection.identity(group.path_of(own))

    def group_of(self, system: str) -> ServiceGroup:
        return self._groups.get(system) or self.gateways[system]

    def listing_errors(self, caller: Caller) -> dict[str, str]:
        """Return an error message for each system whose services could not be listed."""
        return {name: error.message for name, error in self._failures(caller).items()}

    async def find_services(self, caller: Caller, name: str) -> list[Service]:
        """Return the services that a name means: one, all of a Gateway's, or the versions of one."""
        for refresh in (False, True):
            services = await self.list_services(caller, refresh=refresh)
            if found := match_services(services, name):
                return found
        self.raise_if_none_listed(caller, services)
        raise SpileError(
            "invalid_argument",
            " ".join((f"There is no service {name[:100]!r}.", *self.listing_errors(caller).values())),
            target="service",
            valid_options=nearest(name, [each.name for each in services]),
        )

    async def find_service(self, caller: Caller, name: str) -> Service:
        """Return the one service that a name means, or raise."""
        if len(found := await self.find_services(caller, name)) > 1:
            raise ambiguous_name("service", name, [each.name for each in found])
        return found[0]

    async def find_set(
        self, caller: Caller, name: str, service: str | None = None, *, strict: bool = False
    ) -> EntitySetTarget:
        """Resolve an entity set's name. With `strict`, raise if an unread service may have it too."""
        ambiguity_notes: list[str] = []
        owner, bare_name, others = await self._find(
            caller, name, service, "entity set", None if strict else ambiguity_notes
        )
        model = await owner.model(caller)
        if bare_name not in model.sets:
            bare_name = resolve_set_name(model, name, bare_name, f"{owner.name}." if others else "")
        qualified = bool(ambiguity_notes) or any(may_have_set(each, caller, bare_name) for each in others)
        return EntitySetTarget(owner, model, model.sets[bare_name], qualified, tuple(ambiguity_notes))

    async def find_operation_service(
        self, caller: Caller, name: str, ambiguity_notes: list[str] | None = None
    ) -> tuple[Service, str]:
        """Return the service that has an operation, and the operation's name without the service.

        If an unread service may have the name too, this adds to `ambiguity_notes`, or raises where that is
        None.
        """
        owner, bare_name, _ = await self._find(caller, name, None, "operation", ambiguity_notes)
        return owner, bare_name

    async def load_outlines(
        self,
        caller: Caller,
        services: Sequence[Service],
        *,
        refresh: bool,
        timeout: float = SHORT_TIMEOUT_SECONDS,
    ) -> None:
        """Load the missing outlines, and with `refresh` the stale ones. Large catalogs are skipped."""
        due = [each for each in services if each.needs_outline(caller, refresh=refresh)]
        if sum(each.entry is not None for each in due) > MAX_IMPLICIT_LOADS:
            due = [each for each in due if each.entry is None]
        job = object()

        async def load(service: Service) -> None:
            async with service.request_limit.slot(job) if service.entry else nullcontext():
                await service.load_outline(caller, timeout)

        if due:
            await asyncio.gather(*map(load, due))

    async def aclose(self) -> None:
        await self._cache.tasks.aclose()
        for group in (*self._groups.values(), *self.gateways.values()):
            await group.connection.aclose()

    async def _resolve_destinations(self) -> None:
        """Look up the BTP destinations, whose type decides whether models are cached per user."""
        await asyncio.gather(*(each.load_destination() for each in self._unresolved_destinations))
        self._unresolved_destinations = []

    async def _services_of_entry(self, name: str) -> list[Service]:
        try:
            paths = await self._discover(name, self._entries[name]) if self._discover else None
        except SpileError as error:
            self._discovery_errors[name] = error
            return []
        self._discovery_errors.pop(name, None)
        if paths is None:
            return [self._single_services[name]]
        return self._groups[name].services_for(CatalogEntry(own, path) for own, path in paths.items())

    def _failures(self, caller: Caller) -> dict[str, SpileError]:
        catalogs = {
            name: error for name, each in self.gateways.items() if (error := each.listing_error(caller))
        }
        return self._discovery_errors | catalogs

    def _unlisted_systems(self, caller: Caller, services: Sequence[Service]) -> list[str]:
        """Return the systems of which no service could be listed."""
        return [
            system
            for system in self._failures(caller)
            if not any(each.name.startswith(f"{system}/") for each in services)
        ]

    def raise_if_none_listed(self, caller: Caller, services: Sequence[Service]) -> None:
        """Raise the listing errors if they left no service at all."""
        if not services and (failures := list(self._failures(caller).values())):
            raise SpileError(failures[0].code, " ".join(each.message for each in failures))

    async def _find(
        self,
        caller: Caller,
        name: str,
        service: str | None,
        kind: NameKind,
        ambiguity_notes: list[str] | None,
    ) -> tuple[Service, str, list[Service]]:
        """Return the service that has a name, the name without its service, and the other services."""
        name = name.strip()
        for refresh in (False, True):
            services = await self.list_services(caller, refresh=refresh)
            candidates = await self.find_services(caller, service) if service else services
            candidates, bare_name = split_service(candidates, name)
            found = candidates
            unlisted = self._unlisted_systems(caller, services) if bare_name == name and not service else []
            if len(candidates) != 1 or (bare_name == name and not service and self._failures(caller)):
                await self.load_outlines(caller, candidates, refresh=refresh, timeout=_timeout(refresh))
                found = await services_with(candidates, caller, bare_name, kind)
            if len(found) == 1:
                unread = [
                    each.name for each in candidates if each is not found[0] and not each.outline(caller)
                ]
                report_unread_services(
                    name, f"{found[0].name}.{bare_name}", unlisted + unread, ambiguity_notes
                )
                return found[0], bare_name, [each for each in services if each is not found[0]]
            if found:
                raise ambiguous_name(kind, name, [f"{each.name}.{bare_name}" for each in found])
        self.raise_if_none_listed(caller, services)
        raise self._not_found(caller, candidates, name, bare_name, kind)

    def _not_found(
        self, caller: Caller, candidates: Sequence[Service], name: str, bare_name: str, kind: NameKind
    ) -> SpileError:
        unread = [each for each in candidates if each.outline(caller) is None]
        failed = [error for each in unread if (error := each.load_error(caller))]
        if candidates and len(failed) == len(candidates):
            return SpileError(failed[0].code, " ".join(each.message for each in failed[:5]))
        notes = [*self.listing_errors(caller).values(), *(each.message for each in failed[:5])]
        if waiting := [each.name for each in unread if each.load_error(caller) is None]:
            notes.append(
                f"Not read yet: {names_or_count(waiting)}. "
                "Use search_model, or name the service: service.Name."
            )
        known = (each.known_sets(caller) or () for each in candidates) if kind == "entity set" else ()
        return unknown_name(
            kind, name, nearest(bare_name, (each for names in known for each in names)), notes
        )


def _timeout(refresh: bool) -> float:
    return LONG_TIMEOUT_SECONDS if refresh else SHORT_TIMEOUT_SECONDS
