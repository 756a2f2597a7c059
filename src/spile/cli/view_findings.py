"""The part of `spile check` that binds each view. No row is read."""

from collections.abc import AsyncIterator

from spile.connect.reachability import CheckStep
from spile.core.caller import Caller
from spile.core.plan import SetTouch, ToolClient
from spile.errors import SpileError
from spile.tools.definition import ToolCall
from spile.tools.read.view_names import find_view
from spile.tools.toolbox import Toolbox


async def view_steps(toolbox: Toolbox, caller: Caller) -> AsyncIterator[CheckStep]:
    """Yield the result for each view. It names the cause of a failure, which an agent is not told."""
    from spile.sql.views import UnusableView
    from spile.tools.read.statements import view_binder

    call = ToolCall(caller, ToolClient(), toolbox.workspace, toolbox, lambda _: None)
    binder = view_binder(call)
    for name in toolbox.workspace.settings.views:
        try:
            statement = await binder.bind(name)
            await find_view(call, name)
        except SpileError as error:
            cause = error.cause if isinstance(error, UnusableView) else error
            yield CheckStep(name, False, cause.sentences())
        else:
            sets = dict.fromkeys(each.entity_set for each in statement.touches if isinstance(each, SetTouch))
            unchecked = "" if statement.columns else "; a PIVOT without IN is checked only when it runs"
            yield CheckStep(name, True, f"reads {', '.join(sets) or 'no set'}{unchecked}")
