"""Mixed calls from many HTTP clients, every answer checked, while memory, sockets and files are watched.

python -m benchmarks.soak [--calls 100000] [--clients 50] [--seconds 300]

Writes and mass changes go to the real CAP runtime. Reads, SQL and exports go to a proxy that replays its
answers. Child processes count too. Exits with 1 on a miss.
"""

import asyncio
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import click
import psutil

from benchmarks.driver.approvals import confirmed
from benchmarks.driver.backends import ReverseProxy, served
from benchmarks.driver.clients import CallFailed
from benchmarks.driver.over_http import HttpSession, listening, sessions
from benchmarks.driver.report import Targets, table
from benchmarks.driver.servers import spile, temporary_folder
from benchmarks.suite.tasks import cents
from benchmarks.suite.through_spile import rows_of
from tests.support.cap import Cap, running_cap

STAGES = 10
ORDERS = "replayed.Orders"
JOB_ROWS = 20
# How much each may grow in the second half.
RESOURCES = {"MB": 1.03, "Child processes": 1, "MB of child processes": 1.1, "Sockets": 1.1, "Files": 1.1}


@dataclass
class User:
    """One client, whose methods each make a call and return whether its answer is right."""

    session: HttpSession
    number: int
    orders: list[tuple[Any, ...]]  # ID, customer_ID and netAmount, from SQL
    state_dir: Path
    notes: dict[str, str] = field(default_factory=dict)  # the text last written, by code
    rng: random.Random = field(init=False)

    def __post_init__(self) -> None:
        self.rng = random.Random(self.number)

    async def _json(self, tool: str, /, **arguments: Any) -> Any:
        return json.loads(await self.session.call(tool, **arguments))

    async def one_row(self) -> bool:
        key, customer, amount = self.rng.choice(self.orders)
        row = (await self._json("get_entity", entitySet=ORDERS, key=key))["row"]
        return (row["ID"], row["customer_ID"], cents(row["netAmount"])) == (key, customer, cents(amount))

    async def page(self) -> bool:
        skip = self.rng.randrange(len(self.orders))
        rows = rows_of(await self._json("query_entity", entitySet=ORDERS, skip=skip))
        return [(it["ID"], it["customer_ID"]) for it in rows] == [
            it[:2] for it in self.orders[skip : skip + 25]
        ]

    async def filtered(self) -> bool:
        customer = self.rng.randint(1, 40)
        page = await self._json(
            "query_entity", entitySet=ORDERS, filter=f"customer_ID eq {customer}", select="ID"
        )
        return bool(page["rows"] == [[it[0]] for it in self.orders if it[1] == customer])

    async def total(self) -> bool:
        customer = self.rng.randint(1, 40)
        arguments = {"filter": f"customer_ID eq {customer}", "measures": "sum(netAmount) as total"}
        (row,) = rows_of(await self._json("aggregate_entity", entitySet=ORDERS, **arguments))
        return cents(row["total"]) == sum(cents(it[2]) for it in self.orders if it[1] == customer)

    async def schema(self) -> bool:
        return "creditLimit" in await self.session.call("describe_entity", entitySet="replayed.Customers")

    async def search(self) -> bool:
        return bool(
            (await self._json("search_model", query="credit limit"))["matches"][0]["name"] == "Customers"
        )

    async def unknown_field_error(self) -> bool:
        name = f"field{self.rng.getrandbits(40)}"  # new each time, to show up any cache that has no bound
        try:
            await self.session.call("query_entity", entitySet=ORDERS, filter=f"{name} eq 1")
        except CallFailed as error:
            return "unknown_field" in str(error) and name in str(error)
        return False

    async def write(self) -> bool:
        text, code = f"text {self.rng.getrandbits(40)}", f"user {self.number}"
        if code in self.notes:
            done = await self._json("update_entity", entitySet="live.Notes", key=code, data={"text": text})
        else:
            done = await self._json(
                "create_entity", entitySet="live.Notes", data={"code": code, "text": text}
            )
        self.notes[code] = text
        return bool(done["row"] == {"code": code, "text": text})

    async def join(self) -> bool:
        customer, name = self.rng.randint(1, 40), f"n{self.rng.getrandbits(40)}"
        sql = (
            f"SELECT o.ID {name} FROM {ORDERS} o JOIN replayed.Customers c ON c.ID = o.customer_ID "
            f"WHERE c.ID = {customer} ORDER BY 1"
        )
        found = await self._json("query_sql", sql=sql)
        return bool(found["rows"] == [[it[0]] for it in self.orders if it[1] == customer])

    async def export(self) -> bool:
        """The file is checked by reading it back, which is a second call."""
        customer, kind = self.rng.randint(1, 40), self.rng.choice(["xlsx", "csv", "parquet"])
        sql = f"SELECT ID, netAmount FROM {ORDERS} WHERE customer_ID <= {customer}"
        made = await self._json("export_file", sql=sql, file=f"user {self.number}.{kind}")
        sql = f"SELECT count(*), sum(ID), sum(netAmount) FROM file('{made['file']}')"
        [[count, keys, amount]] = (await self._json("query_sql", sql=sql))["rows"]
        own = [it for it in self.orders if it[1] and it[1] <= customer]
        wanted = len(own), sum(it[0] for it in own), sum(cents(it[2]) for it in own)
        return (count, int(keys), cents(amount)) == wanted

    async def mass_change(self) -> bool:
        text, prefix = f"text {self.rng.getrandbits(40)}", f"job {self.number}/"
        sql = f"SELECT '{prefix}' || n AS code, '{text}' AS text FROM range({JOB_ROWS}) t(n)"
        op = "update" if f"{prefix}0" in self.notes else "create"
        try:
            await self.session.call("bulk_change", entitySet="live.Notes", op=op, sql=sql)
            return False  # it must wait for a person
        except CallFailed as asked:
            job = await self._json("complete_approval", approvalId=await confirmed(self.state_dir, asked))
        while job["state"] == "running":
            job = await self._json("bulk_change", changeId=job["changeId"])
        self.notes |= {f"{prefix}{number}": text for number in range(JOB_ROWS)}
        return (job["state"], job["changed"], job["failed"]) == ("done", JOB_ROWS, 0)


MIX: dict[Callable[[User], Awaitable[bool]], float] = {
    User.one_row: 28.4,
    User.page: 25,
    User.filtered: 20,
    User.total: 10,
    User.schema: 5,
    User.unknown_field_error: 5,
    User.search: 3,
    User.write: 2,
    User.join: 1.2,
    User.export: 0.2,
    User.mass_change: 0.2,
}


@dataclass
class CallCounter:
    """The number of calls made so far, and the wrong answers among them."""

    deadline: float
    calls: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)

    async def keep_calling(self, user: User, until: int) -> None:
        while self.calls < until and time.monotonic() < self.deadline:
            self.calls += 1
            (kind,) = user.rng.choices(list(MIX), list(MIX.values()))
            self.kinds[kind.__name__] += 1
            try:
                if not await kind(user):
                    self.wrong.append(kind.__name__)
            except CallFailed as failure:
                self.wrong.append(f"{kind.__name__}: {failure}")


def _resources(server: psutil.Process) -> tuple[float, ...]:
    """The values of `RESOURCES`, while no call runs."""
    family = [server, *server.children(recursive=True)]
    own, *children = (each.memory_info().rss / 1e6 for each in family)
    sockets = sum(len(each.net_connections("all")) for each in family)
    return own, len(children), sum(children), sockets, sum(len(each.open_files()) for each in family)


async def soak(
    origin: str, server: psutil.Process, cap: Cap, state_dir: Path, calls: int, clients: int, seconds: int
) -> bool:
    orders = cap.sql("select ID, customer_ID, netAmount from sales_Orders order by 1")
    began = time.monotonic()
    counter, stages = CallCounter(began + seconds), []
    async with sessions(origin, clients) as opened:
        users = [User(session, number, orders, state_dir) for number, session in enumerate(opened)]
        while counter.calls < calls and time.monotonic() < counter.deadline:
            until = min(counter.calls + max(calls // STAGES, 1), calls)
            await asyncio.gather(*(counter.keep_calling(each, until) for each in users))
            stages.append((counter.calls, round(time.monotonic() - began), *_resources(server)))
    made = ", ".join(f"{number:,} {kind}" for kind, number in counter.kinds.most_common())
    table(
        f"{clients} clients", ("Calls", "Seconds", *RESOURCES), stages, "\n".join([made, *counter.wrong[:5]])
    )
    stored = dict(cap.sql("select code, text from sales_Notes"))
    lost = sum(stored.get(code) != text for each in users for code, text in each.notes.items())
    targets = Targets()
    targets.add("Calls in the time given", f"{calls:,}", f"{counter.calls:,}", counter.calls == calls)
    targets.at_most("Wrong answers", len(counter.wrong), 0, "")
    targets.at_most("Rows that differ from their last write", lost, 0, "")
    half = len(stages) // 2 or 1
    for column, (name, limit) in enumerate(RESOURCES.items(), 2):
        at_end = median(each[column] for each in stages[-3:])  # a spare SQL engine comes and goes
        growth = at_end / max(1, *(each[column] for each in stages[:half]))
        targets.at_most(f"{name} at the end, against the most in the first half", growth, limit)
    return targets.show()


@click.command(help=__doc__)
@click.option("--calls", default=100_000)
@click.option("--clients", default=50)
@click.option("--seconds", default=300, help="Stop after this long.")
def main(calls: int, clients: int, seconds: int) -> None:
    with (
        running_cap(on_disk=True) as cap,
        served(ReverseProxy(cap.url, replays=True)) as proxy,
        temporary_folder() as folder,
    ):
        services = {
            "replayed": {"url": cap.v4.replace(cap.url, proxy)},
            "live": {"url": cap.v4, "write": True},
        }
        with listening(spile(services=services, write_enabled=True), folder) as (origin, server):
            met = asyncio.run(soak(origin, server, cap, folder / "state", calls, clients, seconds))
    sys.exit(not met)


if __name__ == "__main__":
    main()
