"""The components that all calls through one gate share."""

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from spile.core.service_names import NamesLookup
from spile.errors import SetupError
from spile.gate.approvals.records import WaitingObserver
from spile.gate.audit.call_record import FinishedCall
from spile.gate.audit.log import AuditLog
from spile.gate.policy.engine import PolicyEngine
from spile.gate.policy.loader import load_policy
from spile.gate.rate_limits import RateLimiter
from spile.settings.schema import Settings
from spile.store.state import StateStore

if TYPE_CHECKING:
    from spile.gate.approvals.checker import ApprovalChecker
    from spile.gate.approvals.service import ApprovalService
    from spile.gate.journal import Journal

log = logging.getLogger(__name__)


class GateContext:
    """The policy engine, audit log, journal, approvals and rate limiter of one gate.

    Each component that needs the database is built on first use, so that a plain read does not import it.
    """

    def __init__(self, settings: Settings, store: StateStore, names_of: NamesLookup) -> None:
        self.settings = settings
        self._names_of = names_of
        self._stamp = self._policy_stamp()
        self._engine = self._startup_engine = PolicyEngine(
            load_policy(settings.policy_file), settings, names_of
        )
        self.store = store
        self.keeps_audit_log = self._engine.policy.audit_log.enabled
        self.system_labels = {name: each.identity.label for name, each in settings.systems.items()}
        self.rate_limiter = RateLimiter(self.store)
        self.observers: list[Callable[[FinishedCall], None]] = []
        self.on_waiting: WaitingObserver | None = None

    def policy_engine(self) -> PolicyEngine:
        """The engine for the policy file as it is now.

        An edit to the file can turn writes off, but turning them on takes a restart.
        """
        if (stamp := self._policy_stamp()) != self._stamp:
            self._stamp = stamp
            self._engine = self._reload_policy()
            self._engine.writes_enabled &= self._startup_engine.writes_enabled
        return self._engine

    def _reload_policy(self) -> PolicyEngine:
        try:
            return PolicyEngine(load_policy(self.settings.policy_file), self.settings, self._names_of)
        except SetupError as error:
            # The edit may have been meant to forbid something, so the old policy must not go on.
            log.error("Calls are refused until the policy is mended. %s", error.message)
            return PolicyEngine(self._engine.policy, self.settings, fault=error.message)

    def _policy_stamp(self) -> tuple[int, ...]:
        """A value that changes whenever the policy file does."""
        try:
            status = self.settings.policy_file.stat() if self.settings.policy_file else None
        except OSError:
            status = None
        return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()

    @cached_property
    def audit(self) -> AuditLog:
        """The audit log that the policy named at start-up."""
        options, store = self._startup_engine.policy.audit_log, self.store
        if not options.enabled:
            return AuditLog()
        if store.shared:
            from spile.gate.audit.database_log import DatabaseAuditLog

            return DatabaseAuditLog(store.database, store.key)
        from spile.gate.audit.file_log import FileAuditLog

        folder = self.settings.state_dir
        path = self.settings.audit_file or folder / Path(options.file).expanduser()
        return FileAuditLog(path, folder, store.key, options.rotate_bytes)

    @cached_property
    def journal(self) -> "Journal":
        from spile.gate.journal import Journal

        return Journal(self.store.database)

    @cached_property
    def approval_service(self) -> "ApprovalService":
        from spile.gate.approvals.service import ApprovalService

        return ApprovalService(self.store, self.audit, lambda: self.policy_engine().policy.identity)

    @cached_property
    def approval_checker(self) -> "ApprovalChecker":
        from spile.gate.approvals.checker import ApprovalChecker

        return ApprovalChecker(
            self.store, self.audit, self.approval_service, lambda: self.policy_engine().policy
        )

    def notify_observers(self, call: FinishedCall) -> None:
        for observer in self.observers:
            try:
                observer(call)
            except Exception:  # the call has happened, and its answer must still get out
                log.exception("An observer of calls failed")

    async def aclose(self) -> None:
        """Close the audit log, and then the store that it may write to."""
        if "audit" in vars(self):
            await self.audit.aclose()
        await self.store.aclose()
