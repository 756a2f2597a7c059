"""The sender of notices to `approval_webhook`, which works in the background."""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from spile.connect.messages import HttpRequest
from spile.connect.route import proxy_for
from spile.connect.tls import tls_context
from spile.connect.transport import HttpTransport
from spile.errors import SpileError
from spile.gate.approvals.records import Proposal
from spile.settings.schema import Settings
from spile.settings.systems import System
from spile.settings.values import reveal
from spile.tools.notices.messages import Notice, notice_of, summary_notice, webhook_payload
from spile.util import jsonio
from spile.util.concurrency import cancel_all

log = logging.getLogger(__name__)

_MAX_NOTICES = 10  # in a window; one summary stands for the rest
_WINDOW_SECONDS = 60
_TIMEOUT_SECONDS = 30
_RETRIES = 2
_CLOSING_SECONDS = 2
_MAX_ANSWER_BYTES = 100_000
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")  # as Slack answers; other text might quote the URL


class ApprovalWebhook:
    """A webhook that is told of waiting calls. A failure is logged, without the URL, which is a secret."""

    def __init__(self, settings: Settings, origin: str) -> None:
        self._settings = settings
        self._origin = origin
        self._url = reveal(settings.approval_webhook)
        self._transport = HttpTransport(_TIMEOUT_SECONDS, _RETRIES)
        self._sending: set[asyncio.Task[None]] = set()
        self._sent_at: deque[float] = deque(maxlen=_MAX_NOTICES)
        self._held_back = 0
        self._closing = asyncio.Event()

    def announce(self, proposal: Proposal) -> None:
        """Begin to post a notice of a new approval, and return at once."""
        now = time.monotonic()
        if len(self._sent_at) < _MAX_NOTICES or now - self._sent_at[0] >= _WINDOW_SECONDS:
            self._sent_at.append(now)
            self._start(self._post(notice_of(proposal, self._settings, self._origin)))
            return
        self._held_back += 1
        if self._held_back == 1:
            self._start(self._post_summary())

    async def aclose(self) -> None:
        """Give unsent notices a moment, since a one-shot command ends right after its call."""
        self._closing.set()
        if self._sending:
            await asyncio.wait(self._sending, timeout=_CLOSING_SECONDS)
        if self._sending:
            log.warning("approval_webhook had not answered when Spile ended, so a notice may be lost.")
            await cancel_all(self._sending)
        await self._transport.aclose()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def _post_summary(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), _WINDOW_SECONDS)
        count, self._held_back = self._held_back, 0
        await self._post(summary_notice(count, self._settings, self._origin))

    async def _post(self, notice: Notice) -> None:
        url, headers = self._url, {"content-type": "application/json"}
        body = jsonio.encode(webhook_payload(notice, url))
        request = HttpRequest("POST", url, headers, body, _MAX_ANSWER_BYTES, has_secret_path=True)
        try:
            tls = await asyncio.to_thread(tls_context, System()) if url.startswith("https:") else None
            response = await self._transport.send_with_retries(request, tls, proxy_for(System(), url))
        except SpileError as error:
            log.warning("A notice did not reach approval_webhook. %s", error.message)
            return
        if response.status >= 300:
            code = f" ({response.text})" if _ERROR_CODE.fullmatch(response.text) else ""
            log.warning("approval_webhook refused a notice with status %d%s.", response.status, code)
