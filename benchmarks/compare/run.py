"""The state and helpers that the sections of one comparison share."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from benchmarks.driver.backends import ReverseProxy, served
from benchmarks.driver.clients import Client
from benchmarks.driver.report import Targets
from benchmarks.driver.servers import BARE, PASS_THROUGH, PROXY, SPILE, UNIVERSAL
from tests.support.cap import Cap, running_cap


class Seconds(NamedTuple):
    """The time of some tasks with a delay, through Spile and through the best peer."""

    ours: float
    theirs: float

    def __str__(self) -> str:
        return f"{self.ours:.2f} / {self.theirs:.2f} = {self.ours / self.theirs:.2f}"


@dataclass
class Run:
    """One run of the comparison: its size, its CAP server and its targets."""

    quick: bool
    stack: ExitStack
    targets: Targets = field(default_factory=Targets)
    seconds: dict[tuple[str, int], Seconds] = field(default_factory=dict)  # by part and OData version

    def size(self, full: int) -> int:
        return max(full // 10, 1) if self.quick else full

    @cached_property
    def cap(self) -> Cap:
        return self.stack.enter_context(running_cap(self.size(20_000), on_disk=True))


@contextmanager
def behind_proxy(cap: Cap, **behaviour: Any) -> Iterator[str]:
    """Yield the origin of a reverse proxy in front of CAP."""
    with served(ReverseProxy(cap.url, **behaviour)) as origin:
        yield origin


def service(origin: str, version: int) -> str:
    return f"{origin}/odata/v{version}/sales"


def orders_query(name: str, url: str, top: int) -> tuple[str, dict[str, Any]]:
    """Return the tool and arguments with which a server reads the first orders."""
    calls: dict[str, tuple[str, dict[str, Any]]] = {
        SPILE: ("query_entity", {"entitySet": "Orders", "top": top}),
        BARE: ("nothing", {}),
        PROXY: ("Orders_list", {"path": f"?$top={top}"}),
        PASS_THROUGH: ("sap_query", {"entity_set": "Orders", "top": top}),
        UNIVERSAL: ("sap_query", {"service": urlsplit(url).path, "entity_set": "Orders", "top": top}),
    }
    return calls[name]


def check_orders(name: str, text: str, top: int) -> str:
    if name != BARE and f"SO-{top:06}" not in text:
        raise RuntimeError(f"{name} did not give {top} orders: {text[:300]}")
    return text


def read_orders(client: Client, name: str, url: str, top: int) -> str:
    tool, arguments = orders_query(name, url, top)
    return check_orders(name, client.call(tool, **arguments), top)
