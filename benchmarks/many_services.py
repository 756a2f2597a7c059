"""Indexing, start, search and memory with 1,000 services and 25,000 sets behind a simulated catalog.

python -m benchmarks.many_services [--services 1000]

Spile runs as its own process, over stdio. All times are that process's CPU time.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.discovery import written_questions
from benchmarks.driver.clients import StdioClient
from benchmarks.driver.servers import ServerCommand, running, spile, temporary_folder
from benchmarks.driver.usage import cpu_seconds, measure_usage, megabytes
from benchmarks.scaling.command_line import CommandLine
from tests.support.catalog_gateway import invented_service, running_gateway

STARTS = 7
FIRST_QUERY = "sales order items"


def index(server: ServerCommand) -> str:
    with temporary_folder() as folder:
        commands = CommandLine(server, folder)
        report = commands.run(["index"]).strip()
    return f"{commands.usage.cpu:5.1f} s, {commands.usage.peak:3.0f} MB; {report}"


def start_cost(server: ServerCommand) -> float:
    with running(server) as client:
        return cpu_seconds(client.process)


def search_seconds(client: StdioClient, queries: list[str]) -> float:
    """The mean CPU time of these searches."""
    before = cpu_seconds(client.process)
    for query in queries:
        client.call("search_model", query=query)
    return (cpu_seconds(client.process) - before) / len(queries)


def searches(server: ServerCommand) -> None:
    queries = [each.query for each in written_questions("model")]
    with running(server) as client:
        print(f"first search, which loads the index: {search_seconds(client, [FIRST_QUERY]):.2f} s")
        assert "notes" not in client.json("search_model", query=FIRST_QUERY)  # the index is complete
        print(f"search: {search_seconds(client, queries) * 1000:.1f} ms on average over {len(queries)}")
        print(f"the longest question: {search_seconds(client, [max(queries, key=len)] * 50) * 1000:.1f} ms")
        print(f"memory: {megabytes(client.process):.0f} MB")


def cold_server(server: ServerCommand) -> None:
    with running(server) as client:
        began = time.monotonic()
        answer = client.json("search_model", query=FIRST_QUERY)
        print(f"with no index: first answer after {time.monotonic() - began:.1f} s of wall time")
        waits = []
        with measure_usage(client.process) as usage:
            while "notes" in answer:
                for _ in range(20):
                    time.sleep(0.1)
                    began = time.monotonic()
                    client.request("ping")
                    waits.append(time.monotonic() - began)
                answer = client.json("search_model", query=FIRST_QUERY)
        print(f"filled in the background: {cpu_seconds(client.process):.1f} s, {usage.peak:.0f} MB")
        if waits:
            print(f"a ping meanwhile: median {statistics.median(waits) * 1000:.0f} ms of wall time")


def configure(folder: Path, url: str) -> ServerCommand:
    """A server that keeps its state and its index in `folder`, from one start to the next."""
    folders = {"state_dir": str(folder / "state"), "cache_dir": str(folder / "cache")}
    return spile(None, gateways={"s4": {"url": url}}, log_level="error", **folders)


def main(root: Path, total: int) -> None:
    documents = {f"API_{number}_SRV": invented_service(number) for number in range(total)}
    with running_gateway({}) as gateway:
        servers = {}
        for count in (1, total // 4, total // 2, total):
            gateway.services = dict(list(documents.items())[:count])
            servers[count] = configure(root / str(count), gateway.url)
            print(f"index {count:>5} services: {index(servers[count])}")
        print(f"index them again:     {index(servers[total])}")
        rounds = [(start_cost(servers[1]), start_cost(servers[total])) for _ in range(STARTS)]
        one, many = map(statistics.median, zip(*rounds, strict=True))
        print(f"warm start: {one:.2f} s with 1 service, {many:.2f} s with {total} ({many / one:.2f}x)")
        searches(servers[total])
        cold_server(configure(root / "cold", gateway.url))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--services", type=int, default=1000)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().services)
