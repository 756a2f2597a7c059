"""The page of the connected systems, and of the policy that guards them."""

from dataclasses import dataclass

from starlette.responses import Response

from spile.errors import SpileError
from spile.server.console.connection_report import ConnectionReport, report_connection
from spile.server.console.request import ConsoleRequest
from spile.settings.schema import Settings
from spile.settings.systems import System


@dataclass(frozen=True, slots=True)
class SystemRow:
    """One system as the page lists it."""

    name: str
    kind: str
    system: System
    open_for_writing: bool


async def show_list(request: ConsoleRequest, report: ConnectionReport | None = None) -> Response:
    settings = request.toolbox.workspace.settings
    kinds = {
        "OData service": [*settings.services],
        "SAP Gateway": [*settings.gateways],
        "ABAP": [*settings.abap],
    }
    writes_enabled = request.gate.writes_enabled
    rows = [
        SystemRow(
            name,
            kind,
            settings.systems[name],
            writes_enabled and _accepts_writes(settings, name),
        )
        for kind, named in kinds.items()
        for name in named
    ]
    return await request.render("systems", rows=rows, settings=settings, report=report)


async def check(request: ConsoleRequest) -> Response:
    name = request.field("name")
    if name not in request.toolbox.workspace.settings.systems:
        raise SpileError("not_found", f"There is no system {name[:100]!r}.")
    return await show_list(request, await report_connection(request, name))


def _accepts_writes(settings: Settings, name: str) -> bool:
    system = settings.systems[name]
    return settings.marked_for_writing(system) and not (system.production and name in settings.abap)
