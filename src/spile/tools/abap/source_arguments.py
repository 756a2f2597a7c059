"""The arguments that hold new source text: a whole source, or the edits of one `sap_write_source` call."""

import re
from dataclasses import dataclass

from spile.abap.text_edits import MethodSpan, replace_method, replace_passage, with_line_ends_of
from spile.errors import SpileError, invalid_argument
from spile.tools.arguments import Argument, Arguments, parse_arguments

_MAX_EDITS = 100
_EDIT_ARGUMENTS = (
    Argument("source", required=True),
    Argument("oldText"),
    Argument("method"),
    Argument("replaceAll", "boolean"),
)


@dataclass(frozen=True, slots=True)
class TextEdit:
    """New text for a passage, else for a method, else for the whole source."""

    text: str
    old_text: str | None
    method: str
    replace_all: bool


def parse_edits(arguments: Arguments) -> list[TextEdit]:
    own = {each.name: arguments[each.name] for each in _EDIT_ARGUMENTS if each.name in arguments}
    if "edits" not in arguments:
        return [_parse_edit("sap_write_source", own)]
    if given := [name for name, value in own.items() if value]:
        raise invalid_argument(given[0], f"With edits, {given[0]} belongs into each edit.")
    if not 0 < len(arguments["edits"]) <= _MAX_EDITS:
        raise invalid_argument("edits", f"Give 1 to {_MAX_EDITS} edits.")
    edits = [_parse_edit(f"Edit {number}", each) for number, each in enumerate(arguments["edits"], 1)]
    if any(each.old_text is None and not each.method for each in edits):
        raise invalid_argument("edits", "Each edit needs oldText or method.")
    return edits


def _parse_edit(label: str, given: Arguments) -> TextEdit:
    values = parse_arguments(label, _EDIT_ARGUMENTS, given)
    if (replace_all := values.get("replaceAll", False)) and "oldText" not in values:
        raise invalid_argument("replaceAll", "replaceAll needs oldText.")
    return TextEdit(
        validate_source(values["source"]), values.get("oldText"), values.get("method", ""), replace_all
    )


def apply_edit(source: str, edit: TextEdit, method: MethodSpan | None) -> str:
    if edit.old_text is not None:
        places = (
            source.replace("\r\n", "\n").count(edit.old_text.replace("\r\n", "\n"))
            if edit.replace_all and edit.old_text
            else 1
        )
        require_source_size(len(source) + places * (len(edit.text) - len(edit.old_text)))
        return replace_passage(source, edit.old_text, edit.text, method, every=edit.replace_all)
    return replace_method(source, method, edit.text) if method else with_line_ends_of(source, edit.text)


_MAX_SOURCE_CHARACTERS = 10_000_000
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


def require_source_size(characters: int) -> None:
    if characters > _MAX_SOURCE_CHARACTERS:
        raise SpileError(
            "too_large", f"source has over {_MAX_SOURCE_CHARACTERS:,} characters.", target="source"
        )


def validate_source(text: str) -> str:
    """Return the `source` argument without a byte order mark. Raise if it is too long or not text."""
    require_source_size(len(text))
    if found := _NOT_TEXT.search(text):
        message = f"source holds U+{ord(found[0]):04X}, which is not text."
        raise SpileError("invalid_argument", message, target="source")
    return text.removeprefix("\ufeff")
