"""The readers of each source of settings: flags, variables, `.env`, bindings and settings files."""

import re
from collections.abc import Callable, Container, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from spile.errors import SetupError, nearest
from spile.settings.bindings import find_binding
from spile.settings.entries import (
    DENY_LISTS,
    SAP_SYSTEM,
    SYSTEM_TABLES,
    URL_SYSTEM,
    SettingEntries,
    SettingEntry,
    SettingKey,
    flatten,
)
from spile.settings.files import json_object, read_text, read_toml
from spile.settings.schema import VIEWS, Settings, SignIn
from spile.settings.systems import Auth, ServiceSettings
from spile.util.spelling import is_near_miss

Warn = Callable[[str], None]

# No variable has their names, so a file in the working directory cannot define a view.
_TABLES = (*SYSTEM_TABLES, "sign_in", VIEWS)
_NAMES: dict[str, SettingKey] = {
    **{name: (URL_SYSTEM, name) for name in ServiceSettings.model_fields if name != "headers"},
    **{name: (URL_SYSTEM, "auth", name) for name in Auth.model_fields if name != "kind"},
    **{name: (name,) for name in Settings.model_fields if name not in _TABLES},
    **{f"sign_in_{name}": ("sign_in", name) for name in SignIn.model_fields},
    "auth": (URL_SYSTEM, "auth", "kind"),
    "write": ("write_enabled",),
    "policy": ("policy_file",),
    "config": ("config",),
}
_SAP_VARIABLES: dict[str, SettingKey] = {
    **{
        f"SAP_{name.upper()}": (SAP_SYSTEM, name)
        for name in ("host", "port", "protocol", "client", "language")
    },
    "SAP_USER": (SAP_SYSTEM, "auth", "username"),
    "SAP_PASSWORD": (SAP_SYSTEM, "auth", "password"),
    "SAP_TIMEOUT_MS": (SAP_SYSTEM, "timeout_ms"),
    "SAP_MCP_POLICY_FILE": ("policy_file",),
    "SAP_MCP_AUDIT_FILE": ("audit_file",),
}
# Ignoring a variable that is meant to protect something would leave it open.
_GUARDS = {
    "redact|mask|sensitive|withh[eo]ld": "redact_fields",
    "deny|denied|hide|hidden|block|exclude": "entity_deny",
    "allow|whitelist": "entity_allow",
    "read_?only": "write_enabled",
    "policy": "policy_file",
    "^prod": "production",
    "api_?key": "api_key",
}
_ISSUER_PATHS = {"xsuaa": ("/oauth/token", "/token_keys"), "identity": ("", "/oauth2/certs")}
_BRIDGE_PREFIX = "CAP_MCP_"
_BRIDGE_MAX_TOP = 200
_PREFIXES = (_BRIDGE_PREFIX, "SPILE_")
# Later ones win.
VARIABLES = _SAP_VARIABLES | {
    prefix + name.upper(): key for prefix in _PREFIXES for name, key in _NAMES.items()
}
_GUARD_VARIABLES = [name for name, key in VARIABLES.items() if key[-1] in _GUARDS.values()]
_BRIDGE_KEYS = {re.sub("_(.)", lambda found: found[1].upper(), name): key for name, key in _NAMES.items()}
_BRIDGE_KEYS |= {f"auth.{name}": key for name, key in _BRIDGE_KEYS.items() if key[1:2] == ("auth",)}
_BRIDGE_KEYS["auth.kind"] = _NAMES["auth"]


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def from_flags(flags: Mapping[str, Any]) -> SettingEntries:
    return {
        _NAMES[name]: SettingEntry(value, flag_name(name), Path.cwd(), is_variable=True)
        for name, value in flags.items()
        if value is not None and value is not False
    }


def from_variables(variables: Mapping[str, str], file: Path | None = None) -> SettingEntries:
    """Return the entries that variables give. `file` is the `.env` that they came from, if any."""
    folder, where = (file.parent, f" in {file}") if file else (Path.cwd(), "")
    entries: SettingEntries = {}
    for name, key in VARIABLES.items():
        value = variables.get(name)
        # Kubernetes sets SPILE_PORT=tcp://… for a service that is named spile.
        if value is None or value.startswith("tcp://"):
            continue
        if key[-1] == "password" or (value := value.strip()):
            entry = SettingEntry(value, name + where, folder, is_variable=True)
            # Another prefix is another source, which may replace anything but a list that withholds.
            if key in entries and (entries[key].source[:4] == name[:4] or key[0] in DENY_LISTS):
                _refuse_repeat(entries[key], entry)
            entries[key] = entry
    return _without_lone_empty_passwords(entries)


def _refuse_repeat(first: SettingEntry, second: SettingEntry) -> None:
    if first.value != second.value:
        raise SetupError(f"One setting is given twice, as {first.source} and {second.source}. Keep one.")


def _without_lone_empty_passwords(entries: SettingEntries) -> SettingEntries:
    """Drop empty values, but keep the empty password of a user who has none."""
    return {key: entry for key, entry in entries.items() if entry.value or (*key[:-1], "username") in entries}


def check_variable_names(variables: Mapping[str, str], referred_to: Container[str], warn: Warn) -> None:
    """Warn of unknown variables with Spile's prefix, and refuse likely mistakes.

    Other programs share the environment, so only a near miss or a guard's name is taken for a mistake.
    """
    for name in variables:
        # A `.env` gives each name in upper case too.
        if name in VARIABLES or name in referred_to or (name != name.upper() and name.upper() in variables):
            continue
        if not (prefix := next((each for each in _PREFIXES if name.startswith(each)), None)):
            if meant := _misspelt_guard(name):
                raise SetupError(f"{name} is not a setting. Did you mean {meant}?")
            continue
        own = name.removeprefix(prefix).lower()
        guards = [setting for word, setting in _GUARDS.items() if re.search(word, own) and "test_" not in own]
        if close := get_close_matches(own, _NAMES, n=1, cutoff=0.8) or guards:
            raise SetupError(f"{name} is not a setting. Did you mean {prefix}{close[0].upper()}?")
        if not re.search(r"_TEST_|_SERVICE_(HOST|PORT)|_PORT_\d|_PORT$", name):
            warn(f"{name} is not a setting, and is ignored.")


def _misspelt_guard(name: str) -> str | None:
    """Return the guard's variable that a name with a wrong prefix, separator or letter case resembles."""
    if name.upper().startswith("SAP_MCP_POL"):
        return "SAP_MCP_POLICY_FILE"
    if not re.match("(?i)[scp].{2,8}(redact|entity|polic|api.?key|production)", name):
        return None
    return next((each for each in _GUARD_VARIABLES if is_near_miss(name, each)), None)


def from_sign_in_binding() -> SettingEntries:
    """Return the `sign_in` entries that a bound XSUAA or IAS service implies."""
    for label, (issuer_path, keys_path) in _ISSUER_PATHS.items():
        if binding := find_binding(label):
            url = binding.address("url")
            values = {
                "issuer": url + issuer_path,
                "jwks_url": url + keys_path,
                "audience": binding.required("clientid"),
                "client_id": binding.required("clientid"),
                "client_secret": binding.credentials.get("clientsecret"),
            }
            source = f"The {label} binding {binding.name}"
            return {
                ("sign_in", name): SettingEntry(value, source, Path.cwd(), is_variable=True)
                for name, value in values.items()
                if value
            }
    return {}


def from_config(file: Path) -> SettingEntries:
    """Return the entries of a TOML settings file, or of cap-mcp-bridge's JSON file."""
    if file.suffix.lower() == ".json":
        return _from_bridge_config(file)
    entries = {
        key: SettingEntry(value, f"{'.'.join(key)} in {file}", file.parent)
        for key, value in flatten(read_toml(file))
    }
    if ("url",) in entries:
        raise SetupError(f"url in {file} belongs under a heading such as [services.sales].")
    return entries


def _from_bridge_config(file: Path) -> SettingEntries:
    entries: SettingEntries = {}
    for path, value in flatten(json_object(read_text(file), file)):
        name = ".".join(path)
        if name == "$schema" or (name == "auth" and not value):
            continue
        if name not in _BRIDGE_KEYS:
            raise SetupError(
                f"{name} in {file} is not a setting. Did you mean {nearest(name, _BRIDGE_KEYS)[0]}?"
            )
        if value is not None:
            entry = SettingEntry(value, f"{name} in {file}", file.parent)
            _refuse_repeat(entries.setdefault(_BRIDGE_KEYS[name], entry), entry)
    return entries


def is_from_bridge(entry: SettingEntry) -> bool:
    """Whether cap-mcp-bridge's variables or its file gave this."""
    return entry.source.startswith(_BRIDGE_PREFIX) or entry.source.lower().endswith(".json")


def bridge_defaults(*layers: SettingEntries) -> SettingEntries:
    """Return cap-mcp-bridge's own page limit if any entry is one of its settings, even an overridden one."""
    found = next((entry for layer in layers for entry in layer.values() if is_from_bridge(entry)), None)
    return {("max_top",): SettingEntry(_BRIDGE_MAX_TOP, found.source, found.folder)} if found else {}
