"""The network steps of `spile check`, one layer at a time."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from typing import NamedTuple
from urllib.parse import urlsplit

from spile.connect.route import Route
from spile.connect.tls import explain_tls


class CheckStep(NamedTuple):
    """The result of one step of a check."""

    name: str
    passed: bool
    detail: str  # what was found, or the fix


async def network_steps(route: Route, timeout: float) -> AsyncIterator[CheckStep]:
    """Check DNS, the TCP connection and TLS, and stop at the first failure.

    Behind a proxy, only the proxy can be checked.
    """
    address = urlsplit(route.proxy.url if route.proxy else route.origin)
    host, port = address.hostname or "", address.port or (443 if address.scheme == "https" else 80)
    label = f"the proxy {host}" if route.proxy else host
    try:
        found = await asyncio.wait_for(_look_up(host, port), timeout)
    except (OSError, UnicodeError):
        yield CheckStep(
            "DNS",
            False,
            f"No address is known for {label}. Check its spelling, and whether you need a VPN.",
        )
        return
    yield CheckStep("DNS", True, f"{label} is {found}")
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), timeout)
    except OSError:
        yield CheckStep(
            "connection",
            False,
            f"Nothing answers at {label}, port {port}. Check the port, that the system runs,"
            " and whether you need a VPN or a proxy (HTTPS_PROXY).",
        )
        return
    try:
        yield CheckStep("connection", True, f"port {port} is open")
        if route.proxy is None:
            yield await _tls_step(writer, route.tls, host, timeout)
    finally:
        writer.transport.abort()


async def _look_up(host: str, port: int) -> str:
    addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return str(addresses[0][4][0])


async def _tls_step(
    writer: asyncio.StreamWriter, tls: ssl.SSLContext | None, host: str, timeout: float
) -> CheckStep:
    if tls is None:
        return CheckStep("TLS", True, "not used")
    try:
        await writer.start_tls(tls, server_hostname=host, ssl_handshake_timeout=timeout)
    except OSError as error:
        return CheckStep("TLS", False, explain_tls(error, host))
    return CheckStep(
        "TLS", True, f"{writer.get_extra_info('ssl_object').version()}, the certificate is trusted"
    )
