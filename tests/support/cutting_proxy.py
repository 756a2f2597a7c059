"""A proxy on loopback that logs requests, and can break the connection at a chosen write."""

import http.client
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal
from urllib.parse import urlsplit

from spile.demo.http import SimulatedRequest

# before: the backend gets nothing. during: it gets half the request. after: it acts, and no answer comes.
# answering: half the answer comes. silence: it acts, and the connection stays open.
Cut = Literal["before", "during", "after", "answering", "silence"]


def is_write(request: SimulatedRequest) -> bool:
    if request.path.endswith("$batch"):
        return b"boundary=changeset" in request.body
    return request.method not in ("GET", "HEAD")


class CuttingProxy:
    """A proxy's record of requests, and the writes that it is to break."""

    def __init__(self, upstream: str) -> None:
        self.upstream = urlsplit(upstream).netloc
        self.url = ""
        self.requests: list[SimulatedRequest] = []
        self.before_write: Callable[[], None] = lambda: None
        self.closing = threading.Event()
        self._cuts: dict[int, Cut] = {}

    @property
    def writes(self) -> list[SimulatedRequest]:
        return [each for each in self.requests if is_write(each)]

    def cut(self, how: Cut, write: int = 1) -> None:
        """Break the `write`-th write from now."""
        self._cuts[len(self.writes) + write] = how

    def admit(self, request: SimulatedRequest) -> Cut | None:
        self.requests.append(request)
        if not is_write(request):
            return None
        self.before_write()
        return self._cuts.pop(len(self.writes), None)


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _relay(self) -> None:
        proxy: CuttingProxy = self.server.proxy
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        cut = proxy.admit(SimulatedRequest(self.command, path, query, self.headers, body))
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        message = f"{self.requestline}\r\n{head}\r\n".encode("latin-1") + body
        answer = b"" if cut == "before" else self._exchange(proxy, message, cut == "during")
        if cut == "silence":
            proxy.closing.wait()
        with suppress(OSError):
            self.wfile.write({None: answer, "answering": answer[:-3]}.get(cut, b""))
        self.close_connection = cut is not None

    def _exchange(self, proxy: CuttingProxy, message: bytes, partly: bool) -> bytes:
        host, port = proxy.upstream.split(":")
        with closing(socket.create_connection((host, int(port)))) as upstream:
            upstream.sendall(message[:-3] if partly else message)
            if partly:
                return b""
            response = http.client.HTTPResponse(upstream, method=self.command)
            response.begin()
            body = response.read()
        framing = ("content-length", "transfer-encoding", "connection", "keep-alive")
        headers = [(name, value) for name, value in response.getheaders() if name.lower() not in framing]
        head = "".join(f"{name}: {value}\r\n" for name, value in [*headers, ("Content-Length", len(body))])
        return f"HTTP/1.1 {response.status} {response.reason}\r\n{head}\r\n".encode("latin-1") + body

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_MERGE = do_DELETE = _relay

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def cutting_proxy(upstream: str) -> Iterator[CuttingProxy]:
    """`Proxy.url` is `upstream` with the proxy's address."""
    proxy = CuttingProxy(upstream)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as server:
        server.proxy, server.block_on_close = proxy, False
        proxy.url = f"http://127.0.0.1:{server.server_address[1]}{urlsplit(upstream).path}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            server.shutdown()
