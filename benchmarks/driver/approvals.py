"""The person who confirms a mass change."""

import json
from contextlib import aclosing
from pathlib import Path

from benchmarks.driver.clients import CallFailed
from spile.settings.schema import Settings
from spile.tools.workspace import Workspace


def approval_id(refusal: CallFailed) -> str:
    """Return the id of the approval that a call waits for, or raise any other refusal."""
    if "approvalId" not in refusal.args[0]:
        raise refusal
    return str(json.loads(refusal.args[0])["error"]["approvalId"])


async def confirmed(state_dir: Path, refusal: CallFailed) -> str:
    """Confirm the call as `spile approvals approve` does, and return the id of its approval."""
    async with aclosing(Workspace(Settings(state_dir=state_dir)).gate) as gate:
        approval = await gate.approvals.get(approval_id(refusal))
        return (await gate.approvals.confirm(approval, "benchmark")).id
