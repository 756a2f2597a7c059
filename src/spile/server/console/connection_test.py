"""The console's test of a connection: the steps of `spile check`, as far as a user may see them."""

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
class ConnectionTest:
    """The steps that were tried on one system."""

    system: str
    steps: Sequence[CheckStep]
    has_read: bool  # otherwise the steps prove nothing about reading data

    @property
    def failures(self) -> list[CheckStep]:
        return [step for step in self.steps if not step[1]]

    @property
    def verdict(self) -> str:
        if failures := self.failures:
            return " ".join([f"Failed at the step “{failures[0][0]}”.", *(each[2] for each in failures)])
        return "Reachable. A read was answered." if self.has_read else "No step failed, but nothing was read."


async def run_connection_test(request: ConsoleRequest, name: str) -> ConnectionTest:
    from spile.tools.connection_check import SKIPPED, connection_steps

    steps = [step async for step in connection_steps(request.toolbox, name, request.user.caller)]
    last, passed, detail = steps[-1]
    has_read = last == "read" and passed and not detail.startswith(SKIPPED)
    if not request.user.sees_all_calls(request.identity):
        hidden = await _address_pattern(request, name)
        steps = [
            (
                step,
                passed,
                "" if passed else _PLAIN_CAUSES.get(step) or hidden.sub("(address hidden)", detail),
            )
            for step, passed, detail in steps
        ]
    return ConnectionTest(name, steps, has_read)


async def _address_pattern(request: ConsoleRequest, name: str) -> re.Pattern[str]:
    """A pattern for each word that holds a URL, or the system's host, path, proxy, destination or file."""
    workspace = request.toolbox.workspace
    system, service = workspace.settings.systems[name], workspace.settings.services.get(name)
    urls, names = (
        [system.url or ""],
        [system.destination, service and service.metadata and str(service.metadata)],
    )
    if system.url or system.destination or system.auth.service_key_file:
        with suppress(SpileError):
            route = await workspace.connection_of(name).route(request.user.caller)
            urls += [route.origin + route.path, route.proxy.url if route.proxy else ""]
    names += [part for url in map(urlsplit, urls) for part in (url.hostname, url.path.rstrip("/"))]
    known = (rf"(?<!\w)(?i:{re.escape(each)})(?!\w)" for each in names if each)
    return re.compile(rf"(?<!\S)\S*?(?:{'|'.join(['://', *known])})(?:\S*[^\s.,;:])?")
