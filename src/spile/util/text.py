"""String helpers that several packages use."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_DELIMITER = re.compile(r"'[^']*'|[(),;]")


def shortened(text: str, max_length: int) -> str:
    """The text cut to a length, with a count of the characters left out."""
    if len(text) <= max_length:
        return text
    return f"{text[:max_length]}… ({len(text) - max_length} more characters)"


def first_few(names: Sequence[str], limit: int) -> str:
    """The first names with a count of the others, as in `a, b and 3 more`."""
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest} more" if rest > 0 else "")


def without_accents(text: str) -> str:
    if text.isascii():
        return text
    return "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def name_words(name: str) -> list[str]:
    """Split a name such as `NetAmount2` or `NET_AMOUNT` into its words and numbers, in lower case."""
    return [word.lower() for word in _NAME_WORD.findall(name)]


def split_top_level(text: str, separator: str = ",") -> list[str]:
    """Split a list such as `a,b(c,d),'e,f'` outside its brackets and quotes, dropping blank parts."""
    parts, start, depth = [], 0, 0
    for delimiter in _DELIMITER.finditer(text):
        depth += (delimiter[0] == "(") - (delimiter[0] == ")")
        if delimiter[0] == separator and depth <= 0:
            parts.append(text[start : delimiter.start()])
            start = delimiter.end()
    return [stripped for part in (*parts, text[start:]) if (stripped := part.strip())]
