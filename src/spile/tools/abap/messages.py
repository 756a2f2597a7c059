"""The messages of checks and runs in an answer, the most severe first."""

from collections.abc import Sequence
from typing import Any

from spile.abap.documents import CheckMessage
from spile.abap.unit_tests import UnitAlert
from spile.tools.abap.context import AbapContext
from spile.tools.answers.size_limit import count_that_fit

_SEVERITY_ORDER = {"error": 0, "warning": 1, "info": 2}


def worst_first(messages: Sequence[CheckMessage | UnitAlert]) -> list[dict[str, Any]]:
    return sorted(
        (each.to_json() for each in messages), key=lambda each: _SEVERITY_ORDER[str(each["severity"])]
    )


def leading_messages(
    context: AbapContext,
    messages: Sequence[CheckMessage | UnitAlert],
    notes: list[str],
    advice: str = "sap_check_syntax lists all",
) -> list[dict[str, Any]]:
    """Return the most severe messages that fit, and add a note if some do not.

    This is for the answer of a write, which cannot be repeated to get a next page.
    """
    listed = worst_first(messages)
    shown = count_that_fit(listed, context.max_bytes // 2)
    if shown < len(listed):
        notes.append(f"{len(listed) - shown} more messages did not fit; {advice}.")
    return listed[:shown]
