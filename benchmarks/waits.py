"""The waits of every tool: the longest chain of backend requests that follow one another.

python -m benchmarks.waits [WORD ...] [--on BACKEND] [--requests]

It counts the calls whose title holds a WORD, or all. The counts do not depend on the machine.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path

import click

from benchmarks.driver.report import table
from benchmarks.driver.servers import temporary_folder
from benchmarks.suite.tool_calls import ABAP, ODATA, ODATA_RULES, CallCase
from spile.demo.http import serve
from spile.odata.write import sequence
from tests.support.abap import Sap, developer_at
from tests.support.cap import running_cap
from tests.support.gate import identity, write_policy
from tests.support.harness import Agent, agent_for
from tests.support.simulated.services import running_services
from tests.support.travel_app import building_policy
from tests.support.waits import Waits, waits_of
from tests.support.writing import ConfirmingClient

Opener = Callable[[Path], AbstractAsyncContextManager[Agent]]
BACKENDS = {"v4": "CAP V4", "v2": "CAP V2", "simulator": "Gateway simulator", "abap": "ADT simulator"}
ORDERS = 307  # a round count could be a service's limit, which takes one more wait to rule out
_numbers = count(50_000)


@asynccontextmanager
async def odata_agent(url: str, folder: Path) -> AsyncIterator[Agent]:
    policy = write_policy(folder, {"identity": identity("LEAD"), "rules": ODATA_RULES})
    async with agent_for(folder, url, write_enabled=True, policy_file=policy) as agent:
        await agent.text("describe_entity", entitySet="Orders")
        yield Agent(agent.toolbox, client=ConfirmingClient())


@asynccontextmanager
async def abap_agent(sap: Sap, folder: Path) -> AsyncIterator[Agent]:
    async with developer_at(sap, folder, building_policy()) as agent:
        yield Agent(agent.toolbox, client=ConfirmingClient())


async def first_and_repeated(open_agent: Opener, case: CallCase, folder: Path) -> list[Waits]:
    """The waits of a process's first call, with the model loaded, and of a second such call."""
    found = []
    sequence._batch_support.clear()  # which a new process would not know
    async with open_agent(folder) as agent:
        for _ in range(2):
            async with open_agent(folder) as helper:
                tool, arguments = await case(helper, next(_numbers))
            found.append(await waits_of(agent.text(tool, **arguments)))
    return found


def _openers(stack: ExitStack) -> Callable[[str], Opener]:
    """A function that starts a backend when it is first asked for, and gives the way to an agent on it."""
    cap = cache(lambda: stack.enter_context(running_cap(ORDERS)))

    @cache
    def opener(backend: str) -> Opener:
        if backend == "abap":
            sap = Sap()
            sap.url = stack.enter_context(serve(sap.handle))
            return partial(abap_agent, sap)
        if backend == "simulator":
            return partial(odata_agent, f"{stack.enter_context(running_services(ORDERS)).url}/sales")
        return partial(odata_agent, getattr(cap(), backend))

    return opener


def _cells(title: str, case: CallCase, openers: dict[str, Opener], listed: bool) -> Iterator[str]:
    for backend, open_agent in openers.items():
        with temporary_folder() as folder:
            first, repeated = asyncio.run(first_and_repeated(open_agent, case, folder))
        if listed:
            print(f"{title}, {BACKENDS[backend]}\nFirst:\n{first}\nRepeated:\n{repeated}\n")
        yield f"{first.count}; {repeated.count}"


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("--on", multiple=True, type=click.Choice(list(BACKENDS)), help="Only on these backends.")
@click.option("--requests", "listed", is_flag=True, help="List the requests of each wait.")
def main(words: tuple[str, ...], on: tuple[str, ...], listed: bool) -> None:
    with ExitStack() as stack:
        opener = _openers(stack)
        for cases, backends in ((ODATA, ("v4", "v2", "simulator")), (ABAP, ("abap",))):
            titles = [each for each in cases if not words or any(word in each for word in words)]
            if titles and (openers := {each: opener(each) for each in backends if each in on or not on}):
                rows = [(title, *_cells(title, cases[title], openers, listed)) for title in titles]
                table("Waits: first call; repeated", ("Call", *map(BACKENDS.get, openers)), rows)


if __name__ == "__main__":
    main()
