"""The masking of a call's arguments for the audit log.

Any value could be a redacted one: in a key, a filter, a row or an attachment, and most of all in a call that
is refused for naming a redacted field. So a value is kept only where it is known to be a name, or a key that
the visible model has accepted: a row whose key is redacted cannot be addressed.
"""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from spile.util import jsonio

WITHHELD = "[withheld]"

_NAME = r"[A-Za-z_/$*][\w/.$*-]{0,127}"
_is_name = re.compile(_NAME).fullmatch
_is_names = re.compile(rf"{_NAME}(, ?{_NAME}){{0,99}}").fullmatch
_is_id = re.compile(r"[0-9a-f]{16}").fullmatch
# No quote and no `=`, so no literal and no nested filter.
_is_name_list = re.compile(r"[\w/.$*(), -]{0,1000}").fullmatch

_TARGETS = {"entityset", "entityname", "objectname"}
_IDS = {"changeid", "approvalid"}
_NUMBERS = {"top", "skip", "limit"}
_SWITCHES = {"preview", "repeat", "keepdraft", "includedrafts", "explain"}
_ROWS = {"data", "parameters"}
# Kept only once the tool has understood the call.
_NAME_LISTS = {
    *("service", "serviceid", "select", "expand", "orderby", "groupby", "measures", "navigation", "format"),
    *("operation", "op", "system", "objecttype", "method", "pattern", "transport"),
}
_MAX_ENTRIES = 100
_MAX_KEY_SIZE = 1000


def mask_arguments(
    tool: str, arguments: Mapping[str, Any], *, understood: bool, addresses_rows: bool = False
) -> dict[str, Any]:
    """The arguments, with `WITHHELD` for each value that is not known to be safe.

    `understood` says that the tool has accepted the arguments, and `addresses_rows` that it touches an entity
    set.
    """
    kept = {}
    for name, value in islice(arguments.items(), _MAX_ENTRIES):
        plain_name = name.replace("_", "").lower()
        if addresses_rows and plain_name == "key" and _is_short_key(value):
            kept[plain_name] = value
        elif addresses_rows and plain_name == "changes" and isinstance(value, list):
            changes = (each for each in value if isinstance(each, dict))
            kept[plain_name] = [
                mask_arguments(tool, each, understood=True, addresses_rows=True) for each in changes
            ]
        else:
            kept[mask_unless_name(name)] = _mask_value(tool, plain_name, value, understood)
    return kept


def mask_unless_name(text: str) -> str:
    return text if _is_name(text) else WITHHELD


def _is_short_key(key: Any) -> bool:
    try:
        return jsonio.size(key) <= _MAX_KEY_SIZE
    except (UnicodeError, RecursionError):
        return False


def _mask_value(tool: str, name: str, value: Any, understood: bool) -> Any:
    if isinstance(value, str):
        if name in _TARGETS or (name == "name" and understood and tool.startswith("invoke_")):
            return value if _is_names(value) else WITHHELD
        if name in _IDS and _is_id(value):
            return value
        if understood and name in _NAME_LISTS and _is_name_list(value):
            return value
    elif isinstance(value, bool):
        if name in _SWITCHES:
            return value
    elif isinstance(value, int):
        if understood and name in _NUMBERS:
            return value
    elif isinstance(value, list):
        if name in _NAME_LISTS | _TARGETS and all(isinstance(each, str) for each in value):
            return _mask_value(tool, name, ",".join(value), understood)
    elif isinstance(value, dict) and name in _ROWS:
        return {mask_unless_name(field): WITHHELD for field in islice(value, _MAX_ENTRIES)}
    return None if value is None else WITHHELD
