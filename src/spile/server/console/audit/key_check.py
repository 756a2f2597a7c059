"""The check of which rows' keys a console user may see in the audit log."""

import asyncio
from contextlib import suppress
from functools import cache

from spile.core.plan import SetTouch
from spile.errors import SpileError
from spile.gate.audit.logged_call import KeyCheck
from spile.odata.model import Model
from spile.odata.write.context import resolve_scope
from spile.server.console.request import ConsoleUser
from spile.tools.workspace import Workspace

_MODEL_WAIT_SECONDS = 3


def key_check_for(workspace: Workspace, user: ConsoleUser) -> KeyCheck:
    """The check for one request. It blocks, so it must be called in another thread than this one.

    It goes by the policy and the visible model as they are now, since a key may have been closed after it
    was logged. A broken policy opens no key, as its edit may have been meant to close one.
    """
    loop, gate, settings = asyncio.get_running_loop(), workspace.gate, workspace.services.settings
    # Only a service's model tells whether a hidden set, a redacted field or a rule's field concerns a key.
    needs_model = bool(settings.entity_deny or settings.redact_fields) or any(
        rule.effect != "allow" and rule.fields for rule in gate.policy.rules or ()
    )

    async def load_model(service: str) -> Model | None:
        with suppress(SpileError, TimeoutError):
            async with asyncio.timeout(_MODEL_WAIT_SECONDS):
                return await (await workspace.services.find_service(user.caller, service)).model(user.caller)
        return None

    async def may_read_key(service: str, entity_set: str, model: Model | None) -> bool:
        if gate.policy_fault:
            return False
        if model is None:
            return not needs_model and gate.may_read(user.reader, SetTouch(service, entity_set, "read"))
        try:
            row_type = resolve_scope(model, entity_set).type
        except SpileError:  # it is hidden
            return False
        touch = SetTouch(service, entity_set, "read", tuple(row_type.keys))
        return row_type.withheld.keys().isdisjoint(row_type.keys) and gate.may_read(user.reader, touch)

    @cache
    def model_of(service: str) -> Model | None:
        return asyncio.run_coroutine_threadsafe(load_model(service), loop).result()

    @cache
    def check(service: str, entity_set: str) -> bool:
        checking = may_read_key(service, entity_set, model_of(service))
        return asyncio.run_coroutine_threadsafe(checking, loop).result()

    return check
