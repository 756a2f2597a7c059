"""The shorthands `--url` and `SAP_HOST`, each of which stands for one entry under `services` or `abap`."""

from dataclasses import replace
from pathlib import Path

from spile.errors import SetupError
from spile.settings.addresses import host_of, name_in_host, name_in_path, split_system_url
from spile.settings.entries import SAP_SYSTEM, URL_SYSTEM, SettingEntries, SettingEntry, entries_under
from spile.settings.sources import Warn, is_from_bridge


def expand_shorthand(entries: SettingEntries) -> SettingEntries:
    """Return the entries with each shorthand turned into a named system."""
    named = {key: entry for key, entry in entries.items() if key[0] not in (URL_SYSTEM, SAP_SYSTEM)}
    service, abap = entries_under(entries, URL_SYSTEM), entries_under(entries, SAP_SYSTEM)
    if name := _service_name(_texts(service), has_project=("project",) in entries):
        named = _with_system(named, "services", name, service)
    if (url := service.get(("url",))) and is_from_bridge(url):
        named.setdefault(("tool_mode",), replace(url, value="auto"))
    if host := abap.get(("host",)):
        named = _with_system(named, "abap", "dev", _abap_system(abap, host))
    return named


def without_stale_credentials(lower: SettingEntries, upper: SettingEntries, warn: Warn) -> SettingEntries:
    """Return `lower` without its credentials for an address that `upper` moves to another host."""
    for address in ((URL_SYSTEM, "url"), (SAP_SYSTEM, "host")):
        old, new = lower.get(address), upper.get(address)
        if (
            old
            and new
            and host_of(old.value) != host_of(new.value)
            and entries_under(lower, address[0], "auth")
        ):
            warn(f"The credentials for {old.source} are not used, since {new.source} names another host.")
            lower = {key: entry for key, entry in lower.items() if key[:2] != (address[0], "auth")}
    return lower


def _texts(system: SettingEntries) -> dict[str, str]:
    return {key[0]: str(entry.value) for key, entry in system.items() if len(key) == 1}


def _service_name(given: dict[str, str], *, has_project: bool) -> str | None:
    address = given.get("url") or given.get("destination") or Path(given.get("metadata", "")).name
    if not address:
        return None
    return name_in_path(address) or ("app" if has_project else name_in_host(address)) or "service"


def _with_system(entries: SettingEntries, table: str, name: str, system: SettingEntries) -> SettingEntries:
    """Add a system. It joins the entry that has its address, or else replaces the one with its name."""
    same = _name_with_same_address(entries_under(entries, table), system)
    prefix = (table, same or name)
    # What was set for another address, above all its credentials, is not carried over.
    dropped = (*prefix, "auth") if same else prefix
    if not same or entries_under(system, "auth"):
        entries = {key: entry for key, entry in entries.items() if key[: len(dropped)] != dropped}
    return entries | {(*prefix, *key): entry for key, entry in system.items()}


def _name_with_same_address(table: SettingEntries, system: SettingEntries) -> str | None:
    def address(of: SettingEntries) -> tuple[str, str | None, str | None]:
        parts = split_system_url({"url": "", **_texts(of)})
        return parts["url"], parts.get("destination"), parts.get("client")

    url, destination, client = address(system)
    for name in dict.fromkeys(key[0] for key in table if key):
        other = address(entries_under(table, name))
        if (url or destination) and other[:2] == (url, destination) and client in (None, other[2]):
            return name
    return None


def _abap_system(given: SettingEntries, host: SettingEntry) -> SettingEntries:
    system = dict(given)
    url = system.pop(("host",)).value.rstrip("/")
    protocol, port = system.pop(("protocol",), None), system.pop(("port",), None)
    if protocol and protocol.value.lower() not in ("http", "https"):
        raise SetupError(f"{protocol.source} must be http or https.")
    if port and not port.value.isdecimal():
        raise SetupError(f"{port.source} must be a number.")
    has_port = ":" in url and url.rpartition(":")[2].isdecimal()
    if not has_port and (port or "://" not in url):
        url += f":{port.value if port else 8000}"
    if "://" not in url:
        url = f"{protocol.value.lower() if protocol else 'http'}://{url}"
    return {("url",): replace(host, value=url), ("language",): replace(host, value="EN")} | system
