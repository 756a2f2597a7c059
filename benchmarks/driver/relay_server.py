"""Spile's MCP layer with one tool call that only relays rows: the least CPU that a query can take here."""

from functools import cache
from typing import Any
from unittest.mock import patch

import aiohttp

from spile.cli.main import spile
from spile.core.plan import Answer
from spile.tools.toolbox import Toolbox
from spile.util import jsonio

_session = cache(aiohttp.ClientSession)


async def _relay(toolbox: Toolbox, tool: str, arguments: dict[str, Any], *_: object) -> Answer:
    url = toolbox.workspace.settings.services["sales"].url
    async with _session().get(f"{url}/{arguments['entitySet']}?$top={arguments['top']}") as reply:
        return Answer(jsonio.decode(await reply.read()))


if __name__ == "__main__":
    with patch.object(Toolbox, "call", _relay):
        spile()
