"""Audit lines as CSV, with a column for each field."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import BinaryIO

import msgspec
from msgspec.structs import astuple

from spile.util import jsonio
from spile.util.formulas import escape_formula

_COLUMNS = (
    *("seq", "time", "run", "type", "call", "parent", "user", "subject", "tool", "base", "kind", "params"),
    *("decision", "effective", "enforced", "rule", "reason", "mode", "approvalId", "approver"),
    *("grantedUntil", "changeId", "success", "code", "rows", "durationMs", "prev", "hash"),
)
_BATCH_LINES = 250
_decode_fields = msgspec.json.Decoder(
    msgspec.defstruct("AuditFields", [(name, msgspec.Raw, msgspec.Raw(b"")) for name in _COLUMNS], gc=False)
).decode
_PLAIN = bytes(each for each in range(128) if chr(each).isalnum()) + b'"\n:._-'
_needs_quotes = re.compile('[",\r\n]').search


def write_csv(lines: Iterable[bytes], output: BinaryIO) -> None:
    """Write readable audit lines. Cells are made a column at a time, which is several times as quick."""
    output.write(",".join(_COLUMNS).encode() + b"\r\n")
    rows = map(astuple, map(_decode_fields, lines))
    while batch := list(islice(rows, _BATCH_LINES)):
        columns = map(_cells, zip(*batch, strict=True))
        output.write(b"\r\n".join(map(b",".join, zip(*columns, strict=True))) + b"\r\n")


def _cells(values: Sequence[msgspec.Raw]) -> list[bytes]:
    """The cells for one column's JSON values, of which absent ones are empty."""
    joined = b"\n" + b"\n".join(values)
    if not (joined.translate(None, _PLAIN) or b'\n"-' in joined or b"\nnull" in joined):
        return joined.replace(b'"', b"").split(b"\n")[1:]  # numbers, times, ids and names
    texts = joined.split(b"\n")[1:]
    cells = {text: _cell(text) for text in set(texts)}
    return list(map(cells.__getitem__, texts))


def _cell(value: bytes) -> bytes:
    if value.startswith(b'{"'):
        return b'"%b"' % value.replace(b'"', b'""')
    text = "" if value in (b"", b"null") else escape_formula(jsonio.as_text(jsonio.decode(value)))
    return ('"{}"'.format(text.replace('"', '""')) if _needs_quotes(text) else text).encode()
