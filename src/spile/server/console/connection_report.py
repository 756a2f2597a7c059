"""What the console shows of a connection check: its steps, without addresses that the user may not see."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from spile.connect.reachability import CheckStep
from spile.errors import SpileError
from spile.server.console.request import ConsoleRequest

# What is said of these steps in place of their details, which are all about addresses and credentials.
_PLAIN_CAUSES = {
    "credentials": "Spile has no usable credentials for the system.",
    "destination": "Its destination could not be used.",
    "DNS": "No address is known for its host.",
    "connection": "Nothing answers at its address. It may be down.",
    "TLS": "No trusted TLS connection could be made.",
}


@dataclass(frozen=True, slots=True)
class ConnectionReport:
    """The steps that were tried on one system."""

    system: str
    steps: Sequence[CheckStep]
    has_read: bool  # otherwise the steps prove nothing about reading data

    @property
    def failures(self) -> list[CheckStep]:
        return [step for step in self.steps if not step.passed]

    @property
    def summary(self) -> str:
        if failures := self.failures:
            return " ".join(
                [f"Failed at the step “{failures[0].name}”.", *(each.detail for each in failures)]
            )
        return "Reachable. A read was answered." if self.has_read else "No step failed, but nothing was read."


async def report_connection(request: ConsoleRequest, name: str) -> ConnectionReport:
    from spile.tools.connection_check import SKIPPED, connection_steps

    steps = [step async for step in connection_steps(request.toolbox, name, request.user.caller)]
    has_read = steps[-1].name == "read" and steps[-1].passed and not steps[-1].detail.startswith(SKIPPED)
    if not request.sees_all_calls:
        addresses = await _address_pattern(request, name)
        steps = [_without_addresses(step, addresses) for step in steps]
    return ConnectionReport(name, steps, has_read)


def _without_addresses(step: CheckStep, addresses: re.Pattern[str]) -> CheckStep:
    if step.passed:
        return step._replace(detail="")
    return step._replace(
        detail=_PLAIN_CAUSES.get(step.name) or addresses.sub("(address hidden)", step.detail)
    )


async def _address_pattern(request: ConsoleRequest, name: str) -> re.Pattern[str]:
    """A pattern for each word that holds a URL, or the system's host, path, proxy, destination or file."""
    workspace = request.toolbox.workspace
    system, service = workspace.settings.systems[name], workspace.settings.services.get(name)
    urls = [system.url or ""]
    names = [system.destination, str(service.metadata) if service and service.metadata else None]
    if system.has_address:
        with suppress(SpileError):
            route = await workspace.connection_of(name).route(request.user.caller)
            urls += [route.origin + route.path, route.proxy.url if route.proxy else ""]
    names += [part for url in map(urlsplit, urls) for part in (url.hostname, url.path.rstrip("/"))]
    known = (rf"(?<!\w)(?i:{re.escape(each)})(?!\w)" for each in names if each)
    return re.compile(rf"(?<!\S)\S*?(?:{'|'.join(['://', *known])})(?:\S*[^\s.,;:])?")
