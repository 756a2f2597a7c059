"""A service's error responses and warning messages, with withheld data taken out."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from http.client import responses
from typing import Any
from urllib.parse import unquote

import msgspec

from spile.errors import ErrorCode, SpileError
from spile.odata.model import Model
from spile.util import jsonio
from spile.util.text import shortened
from spile.util.xmlio import parse_xml

_ERROR_CODES: dict[int, ErrorCode] = {
    403: "auth_failed",
    404: "not_found",
    405: "unsupported",
    409: "conflict",
    412: "conflict",
    423: "conflict",
    428: "conflict",
    429: "rate_limited",
    501: "unsupported",
}
_MAX_ERROR_BYTES = 1_000_000
_SEVERITIES = {"1": "success", "2": "info", "3": "warning", "4": "error"}
_MAX_MESSAGE_LENGTH = 2000
_MAX_MESSAGES = 100
_WORD = re.compile(r"[^\W_]+")
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b")
_ERROR_DOCUMENT = re.compile(
    rb'\s*(\{\s*"(odata\.)?error"\s*:\s*\{\s*"(code|message)"|(<\?xml[^>]*>\s*)?<(\w+:)?error[\s>])'
)
_WITHHELD = "(a message about withheld data)"


class BackendError(SpileError):
    """An error response from an OData service, with its HTTP status and its messages."""

    def __init__(self, status: int, messages: list[str], target: str | None = None, allow: str = "") -> None:
        """`allow` is the response's `Allow` header."""
        message_text = " | ".join(messages) or responses.get(status, "no reason given")
        code = _ERROR_CODES.get(status, "backend_error")
        super().__init__(code, f"The service answered {status}: {message_text}", target=target)
        self.status = status
        self.messages = messages
        self.allowed_methods = allow.upper().replace(",", " ").split()


def raise_for_status(status: int, headers: Mapping[str, str], body: bytes, model: Model | None) -> None:
    """Raise a `BackendError` with all the messages of a response, unless its status is 2xx."""
    if not 200 <= status < 300:
        raise BackendError(status, *error_messages(headers, body, model), headers.get("allow", ""))


def is_error_document(body: bytes) -> bool:
    """Whether a body starts as OData's error does, in JSON or XML."""
    return _ERROR_DOCUMENT.match(body.removeprefix(BOM_UTF8)) is not None


def error_messages(
    headers: Mapping[str, str], body: bytes, model: Model | None
) -> tuple[list[str], str | None]:
    """Return all the messages in the body of an error response, and the first field that they name."""
    error = _parse_error_body(body, headers.get("content-type", ""))
    found = list(_messages(error, model))
    # The top-level message repeats one of the details, without its target.
    targeted = {text.removeprefix(f"{target}: ") for text, target in found if text.startswith(f"{target}: ")}
    texts = list(dict.fromkeys(text for text, _ in found if text not in targeted))
    if len(texts) > _MAX_MESSAGES:
        texts[_MAX_MESSAGES:] = [f"and {len(texts) - _MAX_MESSAGES} more messages"]
    return texts, next((target for _, target in found if target), None)


def header_messages(headers: Mapping[str, str], model: Model | None) -> list[str]:
    """Return the messages in a response's `sap-message` header, each with its severity."""
    if not (header := headers.get("sap-message") or headers.get("sap-messages")):
        return []
    if header.startswith("%"):
        header = unquote(header)
    return body_messages(_parse_error_body(header.encode(errors="replace"), "text/plain"), model)


def body_messages(container: Any, model: Model | None) -> list[str]:
    """Return the messages in a part of a body, such as the field that `Common.Messages` names."""
    return list(dict.fromkeys(text for text, _ in _messages(container, model, severities=True)))


def _parse_error_body(body: bytes, media_type: str) -> Any:
    if len(body) > _MAX_ERROR_BYTES:
        return {
            "message": f"Its text is left out, as it is larger than the limit of {_MAX_ERROR_BYTES:,} bytes."
        }
    body = body.removeprefix(BOM_UTF8).strip()
    try:
        if body.startswith(b"<"):
            return _from_xml(body)
        document = jsonio.decode(body)
    except (SpileError, msgspec.DecodeError, RecursionError, UnicodeDecodeError, ArithmeticError):
        plain = media_type.startswith("text/plain") and b"</" not in body
        return {"message": body.decode(errors="replace")} if plain else None
    return (
        (document.get("error") or document.get("odata.error") or document)
        if isinstance(document, dict)
        else document
    )


def _from_xml(body: bytes) -> list[dict[str, str | None]]:
    return [
        {name: element.findtext(f"{{*}}{name}") for name in ("message", "code", "target", "severity")}
        for element in parse_xml(body).iter("{*}error", "{*}errordetail", "{*}notification", "{*}detail")
    ]


def _messages(
    entry: Any, model: Model | None, severities: bool = False, depth: int = 0
) -> Iterator[tuple[str, str | None]]:
    if isinstance(entry, str):
        entry = {"message": entry}
    if depth > 8 or not isinstance(entry, dict | list):
        return
    if isinstance(entry, list):
        inner = entry
    else:
        if message := _message(entry, model, severities):
            yield message
        names = ("details", "innererror", "errordetails", "errordetail", "internalexception")
        inner = [entry.get(name) for name in names]
    for each in inner:
        yield from _messages(each, model, severities, depth + 1)


def _message(entry: dict[str, Any], model: Model | None, severities: bool) -> tuple[str, str | None] | None:
    text = entry.get("message")
    text = text.get("value") if isinstance(text, dict) else text
    if not isinstance(text, str) or not (text := " ".join(text.split())):
        return None
    text = shortened(text, _MAX_MESSAGE_LENGTH)
    target = str(entry.get("target") or entry.get("propertyref") or "")
    target = target.removeprefix("/#TRANSIENT#").removeprefix("in/")
    if model is not None and _concerns_withheld(model, f"{target} {text}"):
        text, target = _WITHHELD, ""
    if model is None or model.withholds("IBAN"):
        text = _IBAN.sub("(withheld)", text)
    if target and target.rpartition("/")[2] not in text:
        text = f"{target}: {text}"
    severity = entry.get("severity") or _SEVERITIES.get(str(entry.get("numericSeverity")))
    return f"{severity}: {text}" if severities and severity else text, target or None


def _concerns_withheld(model: Model, text: str) -> bool:
    """Whether a message names a hidden set, or a redacted field, whose value it may then quote."""
    fields = [field for kind in model.types.values() for field in kind.withheld.values()]
    names = {name for field in fields for name in (field.name, field.label) if name}
    message_text = _words(text)
    return any(_words(name) in message_text for name in (*names, *model.hidden_names))


def _words(text: str) -> str:
    """Return the words between spaces, so that a name is also found within a table's: `app_Secrets`."""
    return f" {' '.join(_WORD.findall(text.casefold()))} "
