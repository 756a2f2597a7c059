"""Spile's commands, each in a process of its own."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.driver.clients import CallFailed, Client, compact
from benchmarks.driver.servers import ServerCommand
from benchmarks.driver.usage import ResourceUsage, megabytes


def _childrens_cpu() -> float:
    return float(sum(psutil.Process().cpu_times()[2:4]))


class CommandLine(Client):
    """A client that runs each call as a command."""

    def __init__(self, server: ServerCommand, folder: Path) -> None:
        self._server, self._folder = server, folder
        self.usage = ResourceUsage()  # of the last command

    def call(self, tool: str, /, **arguments: Any) -> str:
        return self.run(["call", tool, "-"], compact(arguments))

    def run(self, arguments: Sequence[str], given: str = "") -> str:
        self.usage, cpu, began = ResourceUsage(), _childrens_cpu(), time.perf_counter()
        with self._server.start(self._folder, *arguments) as child, ThreadPoolExecutor(1) as pool:
            process, finished = psutil.Process(child.pid), pool.submit(child.communicate, given.encode())
            with suppress(psutil.Error):
                while not wait([finished], timeout=0.03).done:
                    self.usage.peak = max(self.usage.peak, megabytes(process))
            output = finished.result()[0].decode()
        self.usage.cpu, self.usage.wall = _childrens_cpu() - cpu, time.perf_counter() - began
        if child.returncode:
            raise CallFailed(output, (self._folder / "stderr.log").read_text("utf-8")[-500:])
        return output
