"""Reading the files that settings come from, with one clear message for each way that can fail."""

import json
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from spile.errors import SetupError

COMMENT_KEY = re.compile(r"^(_|\$|//|comments?$|description$)")  # in a JSON file
_MAX_BYTES = 1_000_000
_ASCII_ASSIGNMENT = re.compile(rb"\w{6} *=")


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise SetupError(f"{file} is larger than the limit of {_MAX_BYTES:,} bytes for settings.")
        # Names the UTF encoding from the first bytes, for any text that starts in ASCII or with a BOM.
        encoding = json.detect_encoding(content)
        text = content.decode(encoding)
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{file} is not Unicode text. Save it as UTF-8.") from None
    # A shell's `>>` appends in its own encoding, and such a line would be passed over.
    if "\0" in text or (not encoding.startswith("utf-8") and _ASCII_ASSIGNMENT.search(content)):
        raise SetupError(f"{file} mixes UTF-8 and UTF-16, or holds a null character. Save it as UTF-8.")
    return text


def syntax_hint(text: str, line: int, column: int) -> str:
    """A sentence on what stands at a syntax error, if it is a usual slip. It quotes nothing secret."""
    lines = text.split("\n")
    before, rest = "".join(lines[: line - 1]) + lines[line - 1][: column - 1], lines[line - 1][column - 1 :]
    if not text.strip():
        return " It is empty."
    if rest.startswith("```"):
        return " Remove the lines with ```."
    if rest.startswith(("//", "/*", "#")):
        return " Remove the comment."
    if rest.startswith(("}", "]")) and before.rstrip().endswith(","):
        return " Remove the comma before this bracket."
    if not rest[:1].isascii() and not rest[0].isalnum():
        return f" Replace the {unicodedata.name(rest[0], 'special character').lower()} with a plain one."
    return " Save it with LF or CRLF line ends." if rest.startswith("\r") and rest[1:] else ""


def read_toml(file: Path) -> dict[str, Any]:
    text = read_text(file)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"line (\d+), column (\d+)\)$", str(error))
        hint = syntax_hint(text, int(place[1]), int(place[2])) if place else ""
        if not hint and ("\\" in str(error) or "hex" in str(error)):
            hint = " Put a Windows path in single quotes."
        raise SetupError(f"{file} is not valid TOML: {error}.{hint}") from None


def parse_json(text: str, source: object) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if values.setdefault(key, value) != value and not COMMENT_KEY.match(key):
                raise SetupError(f"{key[:100]} is given twice in {source}. Keep one.")
        return values

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        hint = syntax_hint(text, error.lineno, error.colno) if isinstance(error, json.JSONDecodeError) else ""
        raise SetupError(f"{source} is not valid JSON: {error}.{hint}") from None


def json_object(text: str, source: object) -> dict[str, Any]:
    if not isinstance(value := parse_json(text, source), dict):
        raise SetupError(f"{source} must hold a JSON object.")
    return value
