"""The chat messages that say that calls wait for a person. They hold no key and no value."""

import re
from typing import Any, NamedTuple

from spile.core.plan import SetTouch
from spile.gate.approvals.proposal_text import escape_unprintable
from spile.gate.approvals.records import Proposal
from spile.settings.addresses import host_of, local_url
from spile.settings.schema import Settings

_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_MAX_NAME_LENGTH = 80
# What Slack or Teams may read as markup, a mention or part of an address. `_` is not, inside a word.
_MARKUP = re.compile(r"[!#&*.:<>@\[\\\]`{|}~]|(?<![^\W_])_|_(?![^\W_])")
_FULL_WIDTH_OFFSET = 0xFEE0


class Notice(NamedTuple):
    """A few sentences, and the console's page for them if its address is known."""

    text: str
    link: str


def notice_of(proposal: Proposal, settings: Settings, origin: str) -> Notice:
    """The notice of one approval. `origin` is that of the HTTP server, if this process is one."""
    who = "an approver" if proposal.level == "approve" else "their confirmation"
    call = _without_markup(proposal.base) + _sets_and_systems(proposal)
    text = (
        f"Spile: a call by {_without_markup(proposal.user)} waits for {who}. It is approval {proposal.id},"
        f" {call}, and expires at {proposal.expires:%Y-%m-%d %H:%M} UTC."
    )
    return _with_directions(text, f"/approvals/{proposal.id}", f"show {proposal.id}", settings, origin)


def summary_notice(count: int, settings: Settings, origin: str) -> Notice:
    """The notice that stands for approvals which got none of their own."""
    text = f"Spile: {count} more {'call has' if count == 1 else 'calls have'} asked for a decision."
    return _with_directions(text, "", "list", settings, origin)


def webhook_payload(notice: Notice, url: str) -> dict[str, Any]:
    """The JSON to post. Slack reads `text`, and a Teams workflow the Adaptive Card."""
    text = f"{notice.text}\n{notice.link}".rstrip()
    if host_of(url) in _SLACK_HOSTS:  # its `attachments` are something else
        return {"text": text}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "TextBlock", "text": notice.text, "wrap": True}],
    }
    if notice.link:
        card["actions"] = [{"type": "Action.OpenUrl", "title": "Open in the console", "url": notice.link}]
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "text": text, "attachments": [attachment]}


def _with_directions(text: str, page: str, command: str, settings: Settings, origin: str) -> Notice:
    """Add the way to the approvals. Beside a stdio server, someone has to start a console first."""
    origin = origin or (settings.public_url or "").rstrip("/").removesuffix("/mcp")
    if not origin:
        text += f' On that machine, run "spile approvals {command}"'
        if not settings.port:
            return Notice(f'{text} or "spile console".', "")
        text += f', or "spile console --port {settings.port}" to use the link.'
        origin = local_url("127.0.0.1", settings.port)
    return Notice(text, f"{origin}/console{page}")


def _sets_and_systems(proposal: Proposal) -> str:
    """The set that the call is about, and its systems. An ABAP object is not named, as that is its key."""
    sets = [each for each in proposal.touches if isinstance(each, SetTouch) and each.entity_set]
    written = [each for each in sets if each.operation != "read"]
    names = list(dict.fromkeys(each.entity_set for each in written or sets))
    place = f" on {_without_markup(names[0])}{' and other sets' if names[1:] else ''}" if names else ""
    return f"{place} in {_without_markup(', '.join(proposal.system_labels))}" if proposal.systems else place


def _without_markup(name: str) -> str:
    """A name with look-alikes in place of markup. Slack and Teams share no escape, and link bare domains."""
    shown = escape_unprintable(name)
    shown = shown if len(shown) <= _MAX_NAME_LENGTH else f"{shown[:_MAX_NAME_LENGTH]}…"
    return _MARKUP.sub(_look_alike, shown)


def _look_alike(found: re.Match[str]) -> str:
    # A full-width stop still separates the parts of a domain.
    return "\N{ONE DOT LEADER}" if found[0] == "." else chr(ord(found[0]) + _FULL_WIDTH_OFFSET)
