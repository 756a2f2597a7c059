"""The words of a search in the audit log, matched as people type them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from spile.errors import SpileError

MAX_SEARCH_LENGTH = 500
_MIN_ID_PREFIX = 6  # a shorter word would begin some id by chance
_TEXTS_REMEMBERED = 4096  # the users, tools and sets of most calls repeat
_WORD = re.compile(r"""[^\s()\[\]{}'"`‘’“”„,;=/]+""")
_NOT_AFTER_LETTER = r"(?<![^\W_])"
_WORD_START = rf"(?:{_NOT_AFTER_LETTER}|(?<=[a-z])(?=[A-Z]))"


class SearchWord:
    """One word of a search.

    A number matches a whole number, with any leading zeros. Other text matches from the start of a word, in
    any letter case, but not into the middle of a number: `PUMP-1` does not find `PUMP-10`.
    """

    def __init__(self, text: str) -> None:
        self._id_prefix = text.lower() if len(text) >= _MIN_ID_PREFIX else None
        self.is_number = text.isascii() and text.isdigit()
        if self.is_number:
            text = text.lstrip("0") or "0"
            pattern = rf"{_NOT_AFTER_LETTER}0*{text}(?![^\W_])"
        else:
            escaped = re.escape(text).replace(r"\\", r"\\{1,2}")  # a row's label doubles a backslash
            pattern = f"{_WORD_START * text[0].isalnum()}(?i:{escaped})" + r"(?!\d)" * text[-1].isdigit()
        self.search = lru_cache(_TEXTS_REMEMBERED)(re.compile(pattern).search)
        # Any line that matches holds these bytes, once it is in lower case.
        self.needle = max(re.findall(rb"[a-z0-9_.-]*", text.encode().lower()), key=len)

    def begins_one_of(self, ids: Iterable[str]) -> bool:
        prefix = self._id_prefix
        return prefix is not None and any(each.startswith(prefix) for each in ids)


def parse_search(text: str) -> Sequence[SearchWord]:
    """The words in a search such as `customers 1008` or `Customers('0000001008')`."""
    if len(text) > MAX_SEARCH_LENGTH:
        raise SpileError("invalid_argument", f"A search may have {MAX_SEARCH_LENGTH} characters.")
    # Text that is pasted from a mail or a sheet brings invisible characters along.
    plain = "".join(
        each for each in unicodedata.normalize("NFC", text) if unicodedata.category(each) not in ("Cf", "Cs")
    )
    words = [word for each in _WORD.findall(plain) if (word := each.strip("*#.:"))]
    return [SearchWord(each) for each in dict.fromkeys(words or plain.split())]
