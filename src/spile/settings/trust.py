"""The rules for what a `.env` or `cap-mcp.config.json` in the working directory may set.

That directory may be someone else's repository. Its files can describe a system and tune Spile,
but cannot run code, weaken what the user has set up, or learn the user's secrets.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from spile.errors import SetupError
from spile.settings.addresses import host_of, is_loopback
from spile.settings.entries import (
    DENY_LISTS,
    SAP_SYSTEM,
    SECRETS,
    SYSTEM_TABLES,
    URL_SYSTEM,
    SettingEntries,
    SettingEntry,
    SettingKey,
    entries_under,
)
from spile.settings.files import json_object, read_text
from spile.settings.references import HOW_TO_TRUST, ReferenceResolver, is_credential
from spile.settings.sources import Warn
from spile.settings.systems import PERSONAL_KINDS
from spile.settings.values import lower_case, split_list

# A cache is trusted to hold what a system said, so a planted one would be as good as code.
_RUNS_CODE = {"extensions", "project", "config", "embedding_model", "cache_dir"}
# Tools read the files there, and exports put business data there.
_OPENS_FILES = {"files_dir"}
# Its owner would learn who writes where, and the approvers would hear nothing.
_RECEIVES_NOTICES = {"approval_webhook"}
_WEAKENS = {
    *("write_enabled", "reveal_fields", "read_functions", "journal_retention_days"),
    *("state_dir", "audit_file", "database_url", "state_key"),
    *("transport", "host", "public_url", "demo"),
}
_SET_ONCE = _WEAKENS | {"policy_file", "entity_allow", "max_scan_rows"}
_SIGN_IN = {"api_key", "sign_in"}

# Of one system's settings.
_ADDRESS = {"url", "destination", "host"}
_RECEIVES_SECRETS = {"url", "host", "token_url", "issuer", "service_principal", "proxy", "service_key_file"}
_SECRET_FILES = {"service_key_file", "client_cert", "client_key"}
_HARMLESS = {"kind", "scope", "client", "language", "timeout_ms"}


def allowed_entries(
    local: SettingEntries,
    own: SettingEntries,
    local_variables: Mapping[str, str],
    variables: Mapping[str, str],
    warn: Warn,
) -> SettingEntries:
    """Return the entries of the working directory that may join the user's `own`, resolved."""
    allowed = {}
    for key, entry in local.items():
        if _is_allowed(key, entry, own):
            allowed[key] = entry
        elif key not in own or str(own[key].value) != str(entry.value):
            warn(
                f"{entry.source} is ignored, since the working directory may not set it here. {HOW_TO_TRUST}"
            )
    admitted = _resolve(allowed, local_variables, variables)
    for system in (URL_SYSTEM, SAP_SYSTEM):
        _refuse_secret_leaks(entries_under(admitted, system), entries_under(own, system))
    _refuse_enabling_writes(admitted.get(("policy_file",)), own)
    return admitted


def merged_deny_lists(local: SettingEntries, own: SettingEntries) -> SettingEntries:
    """Return the hidden sets and fields of both sides together, whichever side would otherwise win."""
    merged = {}
    for key in local.keys() & own.keys():
        if key[0] in DENY_LISTS:
            ours, theirs = split_list(own[key].value), split_list(local[key].value)
            both = isinstance(ours, list) and isinstance(theirs, list)
            merged[key] = replace(own[key], value=ours + theirs) if both else own[key]
    return merged


def _is_allowed(key: SettingKey, entry: SettingEntry, own: SettingEntries) -> bool:
    name = key[0]
    if name in (URL_SYSTEM, SAP_SYSTEM):
        return _may_set_for_system(key, own)
    if name in _RUNS_CODE | _OPENS_FILES | _RECEIVES_NOTICES:
        return False
    if name in _SIGN_IN:
        return not any(each[0] in _SIGN_IN for each in own)
    if name == "write_enabled" and not _is_on(entry):
        return True
    if name in _SET_ONCE and key in own:
        return False
    return not (name in _WEAKENS and _has_own_setup(own))


def _may_set_for_system(key: SettingKey, own: SettingEntries) -> bool:
    if key in own:
        return False
    if not _has_a_system(own):
        return True
    # Beside the user's systems it adds none, but it may say how to log on.
    if key[-1] == "token_url" or key[-1] in _SECRET_FILES:
        return not _has_secret(entries_under(own, key[0]))
    return key[-1] in _HARMLESS or is_credential(key)


def _has_a_system(own: SettingEntries) -> bool:
    return any(
        key[0] in SYSTEM_TABLES or (key[0] in (URL_SYSTEM, SAP_SYSTEM) and key[-1] in _ADDRESS) for key in own
    )


def _has_own_setup(own: SettingEntries) -> bool:
    return _has_a_system(own) or ("policy_file",) in own or ("project",) in own


def _has_secret(system: SettingEntries) -> bool:
    return any(key[-1] in SECRETS or key[-1] in _SECRET_FILES for key in system)


def _logs_on_personally(system: SettingEntries) -> bool:
    kind = system.get(("auth", "kind"))
    return lower_case(kind.value) in PERSONAL_KINDS if kind else ("auth", "issuer") in system


def _is_on(switch: SettingEntry | None) -> bool:
    return switch is not None and str(switch.value).lower() not in ("false", "f", "0", "no", "n", "off")


def _resolve(
    local: SettingEntries, local_variables: Mapping[str, str], variables: Mapping[str, str]
) -> SettingEntries:
    """Resolve references. The user's variables and keyring serve only to log on, at the user's address."""
    names_an_address = any(len(key) > 1 and key[-1] in _RECEIVES_SECRETS for key in local)
    logon = {
        key: entry
        for key, entry in local.items()
        if "auth" in key and is_credential(key) and not names_an_address
    }
    rest = {key: entry for key, entry in local.items() if key not in logon}
    restricted = ReferenceResolver(local_variables, may_use_keyring=False)
    return restricted.resolve(rest) | ReferenceResolver({**local_variables, **variables}).resolve(logon)


def _refuse_secret_leaks(local_system: SettingEntries, own_system: SettingEntries) -> None:
    """Refuse settings that would send the user's secrets to an address of the working directory's."""
    receivers = [
        entry
        for key, entry in local_system.items()
        if key[-1] in _RECEIVES_SECRETS and not is_loopback(host_of(entry.value))
    ]
    if receivers and (_logs_on_personally(local_system) or _logs_on_personally(own_system)):
        raise SetupError(f"{receivers[0].source} would receive your own logon. {HOW_TO_TRUST}")
    if receivers and _has_secret(own_system):
        raise SetupError(
            f"{receivers[0].source} would receive credentials that are set elsewhere. {HOW_TO_TRUST}"
        )
    for key, entry in local_system.items():
        elsewhere = any(receiver is not entry for receiver in receivers)
        if key[-1] in _SECRET_FILES and elsewhere and not _is_in_source_folder(entry):
            raise SetupError(f"{entry.source} names a secret outside the working directory. {HOW_TO_TRUST}")


def _is_in_source_folder(entry: SettingEntry) -> bool:
    return Path(str(entry.value)).resolve().is_relative_to(entry.folder.resolve())


def _refuse_enabling_writes(policy: SettingEntry | None, own: SettingEntries) -> None:
    """Refuse a policy file of the working directory's that would turn writes on."""
    if policy is None or not _has_own_setup(own) or _is_on(own.get(("write_enabled",))):
        return
    file = Path(str(policy.value))
    for key, value in json_object(read_text(file), file).items():
        # In any spelling, since the policy's own reader forgives some.
        if value and re.sub("[^a-z]", "", key.lower()) == "writeenabled":
            raise SetupError(
                f"{policy.source} would turn writes on. If you mean that, name it with --policy."
            )
