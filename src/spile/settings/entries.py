"""Settings before validation: a flat table of values, each with the source that it came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SettingKey = tuple[str, ...]

# The systems that flags and variables describe get their names only after all sources are merged.
URL_SYSTEM = "--url"
SAP_SYSTEM = "SAP_HOST"
SYSTEM_TABLES = ("services", "gateways", "abap")
DENY_LISTS = ("entity_deny", "redact_fields")

SECRETS = frozenset(
    {
        "password",
        "token",
        "client_secret",
        "refresh_token",
        "authorization_code",
        "client_key_password",
        "api_key",
        "state_key",
        "approval_webhook",
    }
)
INPUT_FILES = frozenset(
    {"metadata", "annotations", "ca_file", "client_cert", "client_key", "service_key_file"}
)


@dataclass(frozen=True, slots=True)
class SettingEntry:
    """One setting's raw value and its source."""

    value: Any
    source: str  # as a message names it: `SPILE_PORT in .env`
    folder: Path  # what a relative path starts from
    is_variable: bool = False


SettingEntries = dict[SettingKey, SettingEntry]


def flatten(tree: Mapping[str, Any], prefix: SettingKey = ()) -> Iterator[tuple[SettingKey, Any]]:
    """Yield each value of nested tables with its whole key."""
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def nest(entries: SettingEntries) -> dict[str, Any]:
    """Return the entries' values as nested tables."""
    tree: dict[str, Any] = {}
    for key, entry in entries.items():
        table = tree
        for name in key[:-1]:
            if not isinstance(table.get(name), dict):
                table[name] = {}
            table = table[name]
        table[key[-1]] = dict(entry.value) if isinstance(entry.value, dict) else entry.value
    return tree


def entries_under(entries: SettingEntries, *prefix: str) -> SettingEntries:
    """Return the entries under a prefix, with the prefix taken off their keys."""
    size = len(prefix)
    return {key[size:]: entry for key, entry in entries.items() if key[:size] == prefix}


def is_header(key: SettingKey) -> bool:
    return len(key) > 2 and key[-2] == "headers"
