"""The console on loopback in the test's own process, and a visitor who fills in its forms."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx2
from lxml import html

from spile.core.caller import Caller, local_caller
from spile.server.console import console_app, sign_in_link
from spile.server.http.origin_guard import AllowedOrigins, OriginGuard
from spile.server.http.web_server import listen, origin_of, run_web_server
from tests.support.harness import Agent
from tests.support.http_server import web


def signed_in(name: str) -> Caller:
    return Caller(name, subject=f"issuer {name}")


def acting_as(agent: Agent, caller: Caller) -> Agent:
    other = Agent(agent.toolbox)
    other.caller = caller
    return other


class _Provider:
    """Believes whatever name the callback is given."""

    async def start(self, redirect_uri):
        return redirect_uri, {"state": "kept"}

    async def finish(self, redirect_uri, query, remembered):
        assert remembered == {"state": "kept"}
        return signed_in(query["name"])


@dataclass
class Page:
    """A console response, parsed as HTML."""

    http: httpx2.AsyncClient
    response: httpx2.Response

    @property
    def status(self) -> int:
        return self.response.status_code

    def all(self, path: str) -> list:
        return html.fromstring(self.response.text).xpath(path)

    def texts(self, path: str) -> list[str]:
        return [" ".join(each.text_content().split()) for each in self.all(path)]

    @property
    def text(self) -> str:
        return self.texts("//main")[0]

    def form(self, button: str) -> tuple[str, dict[str, str]]:
        pressed = self.all(f"//form//button[normalize-space()='{button}']")[0]
        form = next(pressed.iterancestors("form"))
        return pressed.get("formaction", form.action), dict(form.form_values())

    async def press(self, button: str, **typed: str) -> "Page":
        action, fields = self.form(button)
        return Page(self.http, await self.http.post(action, data=fields | typed))

    async def follow(self, link: str) -> "Page":
        (address, *_) = self.all(f"//main//a[normalize-space()='{link}']/@href")
        return Page(self.http, await self.http.get(self.response.url.join(address)))


class Visitor:
    """A console user with cookies of their own."""

    def __init__(self, origin: str) -> None:
        self.http = web(base_url=origin, follow_redirects=True)

    async def open(self, path: str = "", **query: str) -> Page:
        address = path if path.startswith("http") else f"/console{path}"
        return Page(self.http, await self.http.get(address, params=query or None))


class Console:
    """A running console, which opens sessions for its users."""

    def __init__(self, agent: Agent, origin: str) -> None:
        self.agent, self.origin = agent, origin
        self.visitors: list[Visitor] = []

    async def link(self, approver: str = "") -> str:
        return await sign_in_link(self.agent.toolbox.workspace.store, self.origin, local_caller(), approver)

    def stranger(self) -> Visitor:
        self.visitors.append(Visitor(self.origin))
        return self.visitors[-1]

    async def operator(self, approver: str = "") -> Visitor:
        visitor = self.stranger()
        assert (await visitor.open(await self.link(approver))).status == 200
        return visitor

    async def user(self, name: str) -> Visitor:
        visitor = self.stranger()
        await visitor.http.get("/console/login", follow_redirects=False)
        assert (await visitor.open("/callback", name=name)).status == 200
        return visitor


@asynccontextmanager
async def console_of(agent: Agent) -> AsyncIterator[Console]:
    """The agent then calls as the user of this machine, as it does over stdio."""
    agent.caller = local_caller()
    with listen("127.0.0.1", 0) as listener:
        console = Console(agent, origin_of(listener))
        app = OriginGuard(console_app(agent.toolbox, _Provider()), AllowedOrigins(console.origin))
        serving = asyncio.create_task(run_web_server(app, listener))
        try:
            yield console
        finally:
            for visitor in console.visitors:
                await visitor.http.aclose()
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving
