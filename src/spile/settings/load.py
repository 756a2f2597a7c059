"""Loading settings from all sources: flags, then variables, then `.env`, then the settings file."""

import logging
import os
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from spile.settings import sources, trust
from spile.settings.dotenv_file import read_dotenv
from spile.settings.entries import SettingEntries
from spile.settings.folders import after_move, config_folder
from spile.settings.references import ReferenceResolver, variables_in, with_absolute_paths
from spile.settings.schema import Settings
from spile.settings.shorthand import expand_shorthand, without_stale_credentials
from spile.settings.validation import validate

log = logging.getLogger(__name__)
LOCAL_FILES = ("cap-mcp.config.json", ".env")


def default_config_file() -> Path:
    return config_folder() / "spile.toml"


def load_settings(flags: Mapping[str, Any], warn: sources.Warn = log.warning) -> Settings:
    """Merge and validate all sources.

    `flags` are named as on the command line, with underscores. None or False means not given.
    """
    env_file = after_move(Path(flags["env_file"]).absolute()) if flags.get("env_file") else None
    own_dotenv = read_dotenv(env_file) if env_file else {}
    variables = own_dotenv | dict(os.environ)
    layers = (
        sources.from_variables(own_dotenv, env_file),
        sources.from_variables(os.environ),
        sources.from_flags({name: value for name, value in flags.items() if name != "env_file"}),
    )
    given = _merge(warn, *layers)
    config_file = find_config_file(given)
    given.pop(("config",), None)
    from_file = sources.from_config(config_file) if config_file else {}
    own = _merge(warn, from_file, given)
    if ("sign_in", "issuer") not in own:
        own = sources.from_sign_in_binding() | own

    local_dotenv, local = _read_working_directory(warn, env_file, config_file)
    sources.check_variable_names(local_dotenv | variables, variables_in(own | local), warn)
    own = ReferenceResolver(variables, local_dotenv).resolve(own)
    local = trust.allowed_entries(
        without_stale_credentials(local, own, warn), own, local_dotenv, variables, warn
    )

    defaults = sources.bridge_defaults(*layers, from_file, local)
    dotenv_over_file = {key: entry for key, entry in local.items() if entry.is_variable and key not in given}
    merged = defaults | local | own | dotenv_over_file | trust.merged_deny_lists(local, own)
    return validate(expand_shorthand(merged))


def _merge(warn: sources.Warn, *layers: SettingEntries) -> SettingEntries:
    """Merge layers of entries. Later layers win, but add to the hidden sets and fields of earlier ones."""

    def merged(lower: SettingEntries, upper: SettingEntries) -> SettingEntries:
        return without_stale_credentials(lower, upper, warn) | upper | trust.merged_deny_lists(lower, upper)

    return reduce(merged, layers)


def find_config_file(given: SettingEntries) -> Path | None:
    """Return the settings file that the entries name, else the default one if it exists."""
    if named := given.get(("config",)):
        return Path(with_absolute_paths(("config",), named.value, named.folder))
    default = default_config_file()
    return default if default.is_file() else None


def _read_working_directory(warn: sources.Warn, *named: Path | None) -> tuple[dict[str, str], SettingEntries]:
    """Return the working directory's `.env` variables, and the entries of both its files.

    A file that the user has named is left out, since it is read as their own.
    """

    def found(name: str) -> Path | None:
        file = Path(name).absolute()
        return file if file.is_file() and not any(each and file.samefile(each) for each in named) else None

    bridge, dotenv = map(found, LOCAL_FILES)
    variables = read_dotenv(dotenv) if dotenv else {}
    entries = sources.from_config(bridge) if bridge else {}
    return variables, _merge(warn, entries, sources.from_variables(variables, dotenv))
