"""Stand-ins for Slack's incoming webhooks and Teams' Workflows webhooks, by what is published about them."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spile.demo.http import SimulatedRequest, SimulatedResponse, serve

SECRET = "Zq7sXw2VbN4kLp9TfGh3JdMc"
SLACK_PATH = f"/services/T0000/B0000/{SECRET}"
TEAMS_PATH = f"/workflows/{SECRET[::-1]}/triggers/manual/paths/invoke"
TEAMS_QUERY = f"api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={SECRET}"
_MAX_TEAMS_BYTES = 28_000
_CARD_PARTS = {"TextBlock": {"text"}, "Action.OpenUrl": {"title", "url"}}


class ChatWebhooks:
    """Both webhooks at one address. `posted` has the messages that would reach the channel."""

    def __init__(self) -> None:
        self.origin = ""
        self.posted: list[dict[str, Any]] = []
        self.failures: list[SimulatedResponse] = []  # the answers to the next requests
        self.may_answer = threading.Event()
        self.may_answer.set()

    @property
    def slack(self) -> str:
        return self.origin + SLACK_PATH

    @property
    def teams(self) -> str:
        return f"{self.origin}{TEAMS_PATH}?{TEAMS_QUERY}"

    def handle(self, request: SimulatedRequest) -> SimulatedResponse:
        if self.failures:
            return self.failures.pop(0)
        if (request.method, request.headers.get_content_type()) != ("POST", "application/json"):
            return SimulatedResponse(400, [], b"invalid_payload")
        message = json.loads(request.body.decode())
        if request.path == SLACK_PATH:
            response, is_posted = self._slack(message)
        elif (request.path, request.query) != (TEAMS_PATH, TEAMS_QUERY) or "authorization" in request.headers:
            return SimulatedResponse(401, [])
        else:  # a workflow accepts first, and fails later and in silence
            response = SimulatedResponse(202, [])
            is_posted = len(request.body) <= _MAX_TEAMS_BYTES and _is_teams_message(message)
        if is_posted:
            self.posted.append(message)
        self.may_answer.wait()
        return response

    def _slack(self, message: dict[str, Any]) -> tuple[SimulatedResponse, bool]:
        if not (isinstance(message.get("text"), str) and 0 < len(message["text"]) <= 4000):
            return SimulatedResponse(400, [], b"no_text"), False
        return SimulatedResponse(200, [], b"ok"), True


def _is_teams_message(message: dict[str, Any]) -> bool:
    attachments = message.get("attachments") or []
    return message.get("type") == "message" and bool(attachments) and all(map(_is_card, attachments))


def _is_card(attachment: dict[str, Any]) -> bool:
    card = attachment.get("content", {})
    parts = [*card.get("body", ()), *card.get("actions", ())]
    return (
        attachment.get("contentType") == "application/vnd.microsoft.card.adaptive"
        and attachment.get("contentUrl", "") is None
        and card.get("type") == "AdaptiveCard"
        and card.get("version") in ("1.0", "1.1", "1.2", "1.3", "1.4")  # workflows show no later one
        and bool(parts)
        and all(part.get(name) for part in parts for name in _CARD_PARTS[part["type"]])
    )


@contextmanager
def running_webhooks() -> Iterator[ChatWebhooks]:
    webhooks = ChatWebhooks()
    with serve(webhooks.handle) as webhooks.origin:
        try:
            yield webhooks
        finally:
            webhooks.may_answer.set()
