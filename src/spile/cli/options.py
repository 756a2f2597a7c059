"""The flags that commands share, the parsing of their values, and the loading of the settings from them."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import wraps
from typing import Any

import click

from spile.settings.load import load_settings
from spile.settings.schema import Settings
from spile.settings.sources import flag_name
from spile.telemetry import logs

log = logging.getLogger(__name__)

# Name: placeholder (None for a switch) and help. The values are checked with all other settings.
FLAGS = {
    "url": ("URL", "An OData service; with --project, where the application runs."),
    "metadata": ("FILE", "A saved $metadata document to read instead of the service's."),
    "config": ("FILE", "A spile.toml, in place of the one in your config folder."),
    "env_file": ("FILE", "A .env file to trust as much as the environment."),
    "policy": ("FILE", "A policy.json."),
    "write": (None, "Allow changes."),
    "transport": ("stdio|http", "How clients connect. Default: stdio."),
    "host": ("ADDRESS", "Where HTTP listens. Default: 127.0.0.1."),
    "port": ("NUMBER", "Default: 3333; 0 picks a free one."),
    "tool_mode": ("MODE", "generic (default), per-entity, auto or compact."),
    "project": ("DIR", "A CAP project."),
    "demo": (None, "Use the embedded sample system."),
    "log_level": ("LEVEL", "debug, info (default), warn, error or silent."),
}


def _only_value(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        raise click.BadParameter("is given twice, and only one file would be read.")
    return values[0] if values else None


# A second file would replace the first, and with it the guards that it sets.
_GUARD_FILES = ("config", "env_file", "policy")
_ONCE: dict[str, Any] = {"multiple": True, "callback": _only_value}


def with_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared flags to a command, and pass it their values as the first argument."""

    @wraps(command)
    def run(**arguments: Any) -> Any:
        flags = {name: arguments.pop(name) for name in FLAGS}
        return command(flags, **arguments)

    decorated: Callable[..., Any] = run
    for name, (placeholder, text) in reversed(FLAGS.items()):
        option = click.option(
            flag_name(name),
            metavar=placeholder,
            is_flag=placeholder is None,
            help=text,
            **(_ONCE if name in _GUARD_FILES else {}),
        )
        decorated = option(decorated)
    return decorated


@contextmanager
def settings_from(flags: dict[str, Any]) -> Iterator[Settings]:
    """Load the settings, set up logging and, with `--demo`, run the sample system meanwhile."""
    warnings: list[str] = []
    settings = load_settings(flags, warnings.append)
    logs.configure(settings)
    for warning in warnings:
        log.warning("%s", warning)
    _check_certificates(settings)
    if not settings.demo:
        yield settings
        return
    from spile.demo.system import demo_settings

    with demo_settings(settings) as with_demo:
        yield with_demo


def _check_certificates(settings: Settings) -> None:
    for system in settings.systems.values():
        if system.ca_file or system.client_cert:
            from spile.connect.tls import tls_context

            tls_context(system)


def with_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared flags to a command, and pass it the settings as the first argument."""

    @with_flags
    @wraps(command)
    def run(flags: dict[str, Any], /, **arguments: Any) -> Any:
        with settings_from(flags) as settings:
            return command(settings, **arguments)

    return run


_DURATION = re.compile(r"(\d{1,5}(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_duration(text: str) -> timedelta:
    """The length of time in a text such as `30m` or `2h`."""
    found = _DURATION.fullmatch(text.strip().lower())
    if not found:
        raise ValueError(f"{text!r} is not a length of time such as 30m or 2h.")
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2][0]])
