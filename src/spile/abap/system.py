"""The configured ABAP systems, and what Spile keeps of each between calls."""

from spile.abap.client import DISCOVERY, AdtCache, AdtClient
from spile.connect.connection import Connection
from spile.connect.sap_paths import ADT_CORE_DISCOVERY
from spile.core.caller import Caller
from spile.core.system_identity import SystemIdentity
from spile.errors import invalid_argument, match_name
from spile.settings.schema import Settings


class AbapSystem:
    """One configured ABAP system, with its connection and caches."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings.abap[name]
        self._cache = AdtCache()
        self.connection = Connection(name, self.settings, settings)

    def adt(self, caller: Caller) -> AdtClient:
        session = self.connection.session(caller).with_csrf_from(ADT_CORE_DISCOVERY, DISCOVERY).for_writing()
        return AdtClient(self.settings, self._cache, self.connection.timeout, session)

    async def identity(self) -> SystemIdentity:
        return await self.connection.identity()

    async def aclose(self) -> None:
        await self.connection.aclose()


class AbapSystems:
    """The configured ABAP systems, by name."""

    def __init__(self, settings: Settings) -> None:
        self._systems = {name: AbapSystem(name, settings) for name in settings.abap}

    def find(self, name: str | None) -> AbapSystem:
        """Return the system of this name, which may be left out if there is only one."""
        if not name and len(self._systems) == 1:
            return next(iter(self._systems.values()))
        if found := match_name(name or "", self._systems):
            return self._systems[found]
        message = f"There is no ABAP system {name[:100]!r}." if name else "Name the ABAP system."
        raise invalid_argument("system", message, self._systems)

    async def aclose(self) -> None:
        for system in self._systems.values():
            await system.aclose()
