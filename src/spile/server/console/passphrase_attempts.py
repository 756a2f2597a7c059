"""The limit on guessing approvers' passphrases in the console."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cachetools import TTLCache

from spile.core.caller import MAX_USERS
from spile.errors import SpileError
from spile.server.console.request import ConsoleRequest
from spile.tools.workspace import Workspace

_LOCKOUT_MINUTES = 10
_MAX_FAILURES = 5  # of one person
_MAX_FAILURES_BY_LINKS = 20  # of all who came by a link, since a new link is a new person


class PassphraseAttempts:
    """The wrong passphrases in a row that each person has given for each approver.

    Counting by approver means that knowing one passphrase buys no guesses at another.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._lock = asyncio.Lock()
        self._failures: TTLCache[tuple[str, str], int] = TTLCache(MAX_USERS, _LOCKOUT_MINUTES * 60)

    @asynccontextmanager
    async def attempt(self, request: ConsoleRequest, approver: str) -> AsyncIterator[None]:
        """Guard a block that checks the approver's passphrase, and raises `auth_failed` if it is wrong."""
        limits = {(who, approver.casefold()): limit for who, limit in _limits(request).items()}
        async with self._lock:  # each check takes 128 MB
            if any(self._failures.get(key, 0) >= limit for key, limit in limits.items()):
                message = f"Too many wrong passphrases for {approver}. Wait {_LOCKOUT_MINUTES} minutes."
                raise SpileError("rate_limited", message)
            try:
                yield
            except SpileError as error:
                if error.code == "auth_failed":
                    self._failures.update({key: self._failures.get(key, 0) + 1 for key in limits})
                raise
            for key in limits:
                self._failures.pop(key, None)


def _limits(request: ConsoleRequest) -> dict[str, int]:
    """Whose failures an attempt counts among, and how many each may have."""
    if not request.user.is_operator:
        return {request.user.caller.id: _MAX_FAILURES}
    # Link users share one caller, so only their sessions tell them apart.
    return {request.form_token: _MAX_FAILURES, request.user.caller.id: _MAX_FAILURES_BY_LINKS}
