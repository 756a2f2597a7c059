"""The words of a search in the audit log, matched as people type them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from spile.errors import SpileError

MAX_SEARCH_LENGTH = 500
_MIN_ID_PREFIX = 6  # a shorter word would begin some id by chance
_TEXTS_REMEMBERED = 4096  # the users, tools and sets of most calls repeat
_QUOTES = "'\"`‘’“”„"
_WORD = re.compile(rf"(?:\b(\w+)(?:\s*=|\s+eq\s)\s*[{_QUOTES}]?)?([^\s()\[\]{{}}{_QUOTES},;=/]+)")
_NOT_AFTER_LETTER = r"(?<![^\W_])"
_WORD_START = rf"(?:{_NOT_AFTER_LETTER}|(?<=[a-z])(?=[A-Z]))"


class SearchWord:
    """One word of a search.

    A number matches a whole number, with any leading zeros. Other text matches from the start of a word, in
    any letter case, but not into the middle of a number: `PUMP-1` does not find `PUMP-10`. A `*` at either
    end stands for any text. A word with a `field` matches that part of a key, or a key of one part, whose
    label has no field name.
    """

    def __init__(self, typed: str, field: str = "") -> None:
        text = typed.strip("*#.:") or typed
        self.text = text.lower()
        self.is_number = text.isascii() and text.isdigit()
        if self.is_number:
            text = text.lstrip("0") or "0"
            start, body, end = f"{_NOT_AFTER_LETTER}0*", text, r"(?![^\W_])"
        else:
            escaped = re.escape(text).replace(r"\\", r"\\{1,2}")  # a row's label doubles a backslash
            start = _WORD_START if text[0].isalnum() else ""
            body, end = f"(?i:{escaped})", r"(?!\d)" if text[-1].isdigit() else ""
        if typed.startswith("*"):
            start = ""
        elif field:
            start = rf"(?:\((?!\w+=)|\b(?i:{field})\s*(?:=|eq))\W*{start}"
        if typed.endswith("*"):
            end = ""
        self.search = lru_cache(_TEXTS_REMEMBERED)(re.compile(start + body + end).search)
        # Any line that matches holds these bytes, once it is in lower case.
        self.needle = max(re.findall(rb"[a-z0-9_.-]*", text.encode().lower()), key=len)

    def begins_one_of(self, ids: Iterable[str]) -> bool:
        return len(self.text) >= _MIN_ID_PREFIX and any(each.startswith(self.text) for each in ids)


def parse_search(text: str) -> Sequence[SearchWord]:
    """The words in a search such as `customers 1008` or `Customers(CustomerID='0000001008')`."""
    if len(text) > MAX_SEARCH_LENGTH:
        raise SpileError("invalid_argument", f"A search may have {MAX_SEARCH_LENGTH} characters.")
    # Text that is pasted from a mail or a sheet brings invisible characters along.
    plain = "".join(
        each for each in unicodedata.normalize("NFC", text) if unicodedata.category(each) not in ("Cf", "Cs")
    )
    words = [(each, field) for field, each in _WORD.findall(plain) if each.strip("*#.:")]
    return [SearchWord(*each) for each in dict.fromkeys(words or [(each, "") for each in plain.split()])]
