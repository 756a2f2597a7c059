"""The `spile` command under a sampling profiler, which notes in `samples.txt` whose code is using the CPU.

A sample counts for the innermost package in `OWNERS`, so a library's time counts for whoever called it.
"""

import signal
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TextIO

SAMPLES = "samples.txt"
SDK, LOOP = "The MCP SDK, with anyio and pydantic", "The event loop"
# Spile's own packages count under their names, except the one that runs the loop.
OWNERS = {"mcp": SDK, "mcp_types": SDK, "uvicorn": "uvicorn", "aiohttp": "aiohttp", "spile.cli": LOOP}


def owner_of(frame: FrameType | None) -> str:
    while frame:
        top, *inner = frame.f_globals.get("__name__", "").split(".")
        package = f"spile.{inner[0]}" if top == "spile" and inner else top
        if package in OWNERS or top == "spile":
            return OWNERS.get(package, package)
        frame = frame.f_back
    return LOOP


def _note(samples: TextIO, number: int, frame: FrameType | None) -> None:
    samples.write(f"{owner_of(frame)}\n")


if __name__ == "__main__":
    from spile.cli.main import main

    with Path(SAMPLES).open("w", buffering=1, encoding="utf-8") as file:
        signal.signal(signal.SIGPROF, partial(_note, file))
        signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
        main()
