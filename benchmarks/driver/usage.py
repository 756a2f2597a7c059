"""Measuring the time, CPU and memory that a process uses."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass
class ResourceUsage:
    """The time, CPU and peak memory that a process used."""

    wall: float = 0  # seconds
    cpu: float = 0
    peak: float = 0  # resident MB


def _sum_with_children(process: psutil.Process, measure: Callable[[psutil.Process], float]) -> float:
    """Spile's SQL engine runs in child processes, which count as its own."""
    total = measure(process)
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += measure(child)
    return total


def cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of a process and of its child processes, running or waited for."""
    return _sum_with_children(process, lambda each: sum(each.cpu_times()[:4]))


def megabytes(process: psutil.Process) -> float:
    return _sum_with_children(process, lambda each: each.memory_info().rss / 1e6)


@contextmanager
def measure_usage(process: psutil.Process) -> Iterator[ResourceUsage]:
    """Yield a record of the process's usage, which is filled in when the block ends."""
    usage, ended = ResourceUsage(peak=megabytes(process)), threading.Event()

    def sample() -> None:
        with suppress(psutil.Error):
            while not ended.wait(0.02):
                usage.peak = max(usage.peak, megabytes(process))

    (sampler := threading.Thread(target=sample, daemon=True)).start()
    cpu, began = cpu_seconds(process), time.perf_counter()
    try:
        yield usage
    finally:
        ended.set()
    usage.wall, usage.cpu = time.perf_counter() - began, cpu_seconds(process) - cpu
    sampler.join()  # or its last sample could change the record after the caller has it
    usage.peak = max(usage.peak, megabytes(process))


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(int(len(values) * percent / 100), len(values) - 1)]
