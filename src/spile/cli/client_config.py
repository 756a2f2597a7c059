"""The command `spile client-config`, which prints how an MCP client starts Spile with these flags."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from spile.cli.escaping import printable
from spile.cli.options import with_flags
from spile.cli.toml_output import toml_value
from spile.errors import SetupError
from spile.settings import sources
from spile.settings.addresses import host_of, local_url
from spile.settings.entries import SECRETS, SettingEntries, SettingKey, is_header
from spile.settings.load import LOCAL_FILES, find_config_file
from spile.settings.references import KEYRING_PREFIX, keyring_command, variables_in, with_absolute_paths
from spile.settings.validation import validate

_INSTRUCTIONS = {
    "claude-desktop": "Add this to claude_desktop_config.json (Settings > Developer > Edit Config).",
    "claude-code": "Run this (on Windows, in PowerShell).",
    "vscode": "Add this to .vscode/mcp.json.",
    "cursor": "Add this to ~/.cursor/mcp.json.",
    "gemini-cli": "Add this to ~/.gemini/settings.json.",
    "codex": "Add this to ~/.codex/config.toml.",
}
_PASSWORD_IN_URL = re.compile(r"://[^/]*@")
_OTHER_NAMES = {"vs-code": "vscode", "gemini": "gemini-cli", "codex-cli": "codex"}
_PLAIN_IN_POWERSHELL = re.compile(r"(--)?[A-Za-z][A-Za-z-]*")
_HTTP_SETTINGS = ("transport", "host", "port", "public_url", "api_key")


class _ClientChoice(click.Choice[str]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        name = re.sub(r"[ _]", "-", str(choice).lower())
        return _OTHER_NAMES.get(name, name)


CLIENTS = _ClientChoice(list(_INSTRUCTIONS))


@click.command("client-config")
@click.argument("client", type=CLIENTS, metavar="CLIENT")
@with_flags
def command(flags: dict[str, Any], client: str) -> None:
    """Print the snippet that connects CLIENT.

    CLIENT is claude-desktop, claude-code, vscode, cursor, gemini-cli or codex.
    """
    env_file = flags.pop("env_file")
    given = sources.from_variables(os.environ) | sources.from_flags(flags)
    config_file = find_config_file(given)
    configured = sources.from_config(config_file) if config_file else {}
    transport = (configured | given).get(("transport",))
    notes = [_INSTRUCTIONS[client]]
    if transport and str(transport.value).lower() != "stdio":
        server = _http_server(configured | given, client)
    else:
        arguments = _arguments(flags) + (["--env-file", str(Path(env_file).absolute())] if env_file else [])
        server = _stdio_server(arguments, _variables(configured, notes))
        named = (Path(each).name for each in (env_file, config_file) if each)
        for name in sorted(filter(os.path.isfile, set(LOCAL_FILES).difference(named))):
            flag = "--env-file" if name == ".env" else "--config"
            notes.append(
                f"A client may start Spile in another folder. If it needs {name}, add {flag} {name}."
            )
    click.echo(printable("\n".join(notes)), err=True)
    click.echo(_snippet(client, server))


def _arguments(flags: dict[str, Any]) -> list[str]:
    arguments: list[str] = []
    for key, entry in sources.from_flags(flags).items():
        if _PASSWORD_IN_URL.search(str(entry.value)):
            raise SetupError(
                "Take the user and password out of the URL, and set SPILE_USERNAME and SPILE_PASSWORD."
            )
        arguments += (
            [entry.source]
            if entry.value is True
            else [entry.source, with_absolute_paths(key, entry.value, entry.folder)]
        )
    return arguments


def _variables(configured: SettingEntries, notes: list[str]) -> dict[str, str]:
    """Return the variables that this shell sets for Spile or the settings file refers to.

    A client passes on neither by itself. Secrets are replaced by references to the keyring.
    """
    wanted = {name: key for name, key in sources.VARIABLES.items() if os.environ.get(name)}
    variables = {}
    for name, key in (wanted | variables_in(configured)).items():
        value = os.environ.get(name, "")
        if _is_secret(key, value) and not value.startswith(KEYRING_PREFIX):
            value = KEYRING_PREFIX + name
            notes.append(f"Store the secret first: {keyring_command(name)}")
        elif not value:
            notes.append(f"Fill in {name}.")
        elif name in wanted:
            path = with_absolute_paths(key, value, Path.cwd())
            value = ",".join(path) if isinstance(path, list) else path
        variables[name] = value
    return variables


def _is_secret(key: SettingKey, value: str) -> bool:
    return (
        key[-1] in (*SECRETS, "proxy", "database_url")
        or is_header(key)
        or bool(_PASSWORD_IN_URL.search(value))
    )


def _stdio_server(arguments: list[str], variables: dict[str, str]) -> dict[str, Any]:
    # By its full path: a desktop application does not have the shell's PATH.
    program = Path(sys.executable).with_name("spile.exe" if sys.platform == "win32" else "spile")
    start = [str(program)] if program.is_file() else [sys.executable, "-m", "spile"]
    return {"command": start[0], "args": start[1:] + arguments} | ({"env": variables} if variables else {})


def _http_server(entries: SettingEntries, client: str) -> dict[str, Any]:
    settings = validate({key: entry for key, entry in entries.items() if key[0] in _HTTP_SETTINGS})
    if settings.port == 0 and not settings.public_url:
        raise SetupError("A client needs a fixed port, not 0.")
    base = settings.public_url or local_url(settings.host, settings.port)
    url = base.rstrip("/").removesuffix("/mcp") + "/mcp"
    headers = {"Authorization": "Bearer YOUR_API_KEY"} if settings.api_key else {}
    if client == "claude-desktop":
        return _relayed_server(url, headers)
    url_key = "httpUrl" if client == "gemini-cli" else "url"
    headers_key = "http_headers" if client == "codex" else "headers"
    return {url_key: url} | ({headers_key: headers} if headers else {})


def _relayed_server(url: str, headers: dict[str, str]) -> dict[str, Any]:
    """Return the entry for mcp-remote, which relays for a client whose file takes only programs."""
    arguments = ["-y", "mcp-remote", url]
    if url.lower().startswith("http:") and host_of(url) not in ("localhost", "127.0.0.1"):
        arguments.append("--allow-http")
    # On Windows the client splits an argument at its spaces, so mcp-remote fills the value in.
    for name in headers:
        arguments += ["--header", f"{name}:${{{name.upper()}}}"]
    variables = {name.upper(): value for name, value in headers.items()}
    return {"command": "npx", "args": arguments} | ({"env": variables} if variables else {})


def _header_flags(headers: dict[str, str]) -> list[str]:
    return [word for name, value in headers.items() for word in ("--header", f"{name}: {value}")]


def _snippet(client: str, server: dict[str, Any]) -> str:
    if client == "vscode":
        typed = {"type": "http" if "url" in server else "stdio", **server}
        return json.dumps({"servers": {"spile": typed}}, indent=2)
    if client == "codex":
        # Codex waits 10 s by default, which a first start on a laptop can exceed.
        entries = server | {"startup_timeout_sec": 60}
        return "\n".join(
            ["[mcp_servers.spile]", *(f"{key} = {toml_value(each)}" for key, each in entries.items())]
        )
    if client != "claude-code":
        return json.dumps({"mcpServers": {"spile": server}}, indent=2)
    if "url" in server:
        words = ["--transport", "http", "spile", server["url"], *_header_flags(server.get("headers", {}))]
    else:
        variables = [
            word for name, value in server.get("env", {}).items() for word in ("--env", f"{name}={value}")
        ]
        words = ["spile", *variables, "--", server["command"], *server["args"]]
    return " ".join(map(_quoted, ["claude", "mcp", "add", *words]))


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    # PowerShell swallows a bare --, splits at commas, reads 001 as a number and takes curly quotes as quotes.
    return word if _PLAIN_IN_POWERSHELL.fullmatch(word) else "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'"
