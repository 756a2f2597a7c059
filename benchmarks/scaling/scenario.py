"""The scenarios of the scaling benchmark, and the meter with which they make their calls."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from benchmarks.driver.approvals import approval_id
from benchmarks.driver.clients import CallFailed, Client, compact
from benchmarks.driver.servers import ServerCommand
from benchmarks.driver.usage import ResourceUsage, measure_usage, megabytes
from benchmarks.scaling.command_line import CommandLine

_REPEATS = 2


class Growth(NamedTuple):
    """How many times more there is to do, and to keep in memory, on the large input."""

    work: int
    memory: int


LINEAR, STREAMED, CONSTANT = Growth(10, 10), Growth(10, 1), Growth(1, 1)


class Measurement(NamedTuple):
    """What one call or command used. Its title starts with the name of the tool or the command."""

    title: str
    growth: Growth
    usage: ResourceUsage


class Meter:
    """A client that measures each call: of a running server if it has one, and else as a command."""

    def __init__(self, commands: CommandLine, server: Client | None = None, origin: str = "") -> None:
        self.commands, self.client = commands, server or commands
        self._server, self._origin = server, origin
        self.found: list[Measurement] = []

    def call(self, title: str, growth: Growth = LINEAR, /, **arguments: Any) -> str:
        """Measure one call of the tool whose name stands before the title's comma."""
        return self._measure(title, growth, lambda: self.client.call(title.partition(",")[0], **arguments))

    def json(self, title: str, growth: Growth = LINEAR, /, **arguments: Any) -> Any:
        return json.loads(self.call(title, growth, **arguments))

    def read(self, title: str, growth: Growth = LINEAR, /, **arguments: Any) -> str:
        """Measure a call that can be repeated. A server's CPU time is that of the repeats."""
        answer = self.call(title, growth, **arguments)
        if self._server:
            with measure_usage(self._server.process) as later:
                for _ in range(_REPEATS):
                    self._server.call(title.partition(",")[0], **arguments)
            self.found[-1].usage.cpu = later.cpu / _REPEATS
        return answer

    def ask(self, title: str, growth: Growth = LINEAR, /, **arguments: Any) -> str:
        """Measure a call that needs a person's yes, and return the id of its approval."""

        def asked() -> str:
            try:
                answer = self.client.call(title.partition(",")[0], **arguments)
            except CallFailed as refusal:
                return approval_id(refusal)
            raise CallFailed(f"{title} asked for no approval: {answer}")

        return self._measure(title, growth, asked)

    def command(self, title: str, growth: Growth = LINEAR, *more: str, given: str = "") -> None:
        """Measure the command before the title's comma, with `more` arguments. A server's run skips it."""
        if not self._server:
            arguments = [*title.partition(",")[0].split(), *more]
            self._measure(title, growth, lambda: self.commands.run(arguments, given))

    def confirm(self, approval: str) -> None:
        """Say yes on the command line, which a server's run needs too."""
        if self._server:
            self.commands.run(["approvals", "approve", approval], "y\n")
        self.command("approvals approve", LINEAR, approval, given="y\n")

    def pages(self, growth: Growth, *paths: str) -> None:
        """Measure pages of the console, which only the HTTP server has."""
        if not self._origin:
            return
        link = self.commands.run(["console", "--link", "--port", self._origin.rpartition(":")[2]])
        browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

        def visit(address: str) -> str:
            with browser.open(address) as page:
                return str(page.read().decode())

        visit(link.strip())
        for path in paths:
            page, slash, _ = path.partition("/")
            title = f"console, page /{page}" + ("/ID" if slash else "")
            self._measure(title, growth, lambda: visit(f"{self._origin}/console/{path}"))  # noqa: B023

    def _measure(self, title: str, growth: Growth, work: Callable[[], str]) -> str:
        if self._server:
            before = megabytes(self._server.process)
            with measure_usage(self._server.process) as usage:
                answer = work()
            usage.peak -= before
        else:
            answer, usage = work(), self.commands.usage
        self.found.append(Measurement(title, growth, usage))
        return answer


@dataclass(frozen=True)
class Scenario:
    """A server on an input of one size, with the steps to measure on it."""

    title: str
    server: ServerCommand
    steps: Callable[[Meter], None]


def expect(found: object, wanted: object) -> None:
    """Raise unless a step did its work, since one that does nothing scales well."""
    if found != wanted:
        raise CallFailed(f"Expected {compact(wanted)}, and found {compact(found)[:500]}.")
