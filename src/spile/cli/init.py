"""The command `spile init`, which finds out what is at an address and writes the first settings."""

import asyncio
import re
from contextlib import aclosing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from spile.cli import client_config
from spile.cli.escaping import printable
from spile.cli.toml_output import toml_key, toml_value
from spile.connect.connection import Connection
from spile.connect.logon import is_html_page
from spile.connect.personal.detection import anonymous_answer, logon_kind
from spile.connect.route import split_address
from spile.connect.sap_paths import ADT_CORE_DISCOVERY, V2_CATALOG
from spile.errors import SetupError
from spile.odata.services.catalog import V4_CATALOG
from spile.settings.addresses import name_in_host, name_in_path, split_system_url
from spile.settings.bindings import read_service_key
from spile.settings.load import default_config_file
from spile.settings.references import KEYRING_PREFIX, keyring_command
from spile.settings.schema import Settings
from spile.settings.systems import Auth, AuthKind, System, login_command

# A launchpad, SAP GUI for HTML, ADT or a catalog: the address of a system, and not of one service.
_SYSTEM_PAGE = re.compile(
    r"(/ui|/sap/bc|/sap/public|/sap/opu/odata4/iwfnd)(/.*)?|/sap/opu/odata/iwfnd/catalogservice.*"
    r"|/sap(/opu(/odata4?(/sap)?)?)?|",
    re.I,
)
# A Gateway asks for a logon at any path, so only its form shows where a service's root ends.
_BELOW_GATEWAY_ROOT = re.compile(r"(/sap/opu/(?:odata(?:/[^/?]+){2}|odata4(?:/[^/?]+){6}))/[^?]*", re.I)
_FOUND = {"services": "an OData service", "gateways": "a catalog of OData services", "abap": "ADT"}


@click.command("init")
@click.argument("address", required=False)
@click.option("--config", type=Path, envvar="SPILE_CONFIG", metavar="FILE", help="The file to write.")
@click.option("--ca-file", type=Path, metavar="FILE", help="Authorities to trust, as ca_file.")
@click.option(
    "--client",
    type=client_config.CLIENTS,
    default="claude-desktop",
    metavar="CLIENT",
    help="The MCP client, as for client-config. Default: claude-desktop.",
)
@click.pass_context
def command(
    context: click.Context, address: str | None, config: Path | None, ca_file: Path | None, client: str
) -> None:
    """Find out what is at ADDRESS and how it logs on, and write spile.toml."""
    system = _system_at(address or click.prompt("The address of your system or service", err=True), ca_file)
    found, kind = asyncio.run(_explore(system))
    _say(f"Found {' and '.join(_FOUND[table] for table in found)}. The logon is of kind {kind}.")
    base = name_in_path(found.get("services", "")) or name_in_host(system.url) or "sap"
    names = {table: f"{base}-abap" if table == "abap" and len(found) > 1 else base for table in found}
    auth = _ask_for_auth(kind, base)
    common = {
        "client": system.client,
        "language": system.language,
        "ca_file": system.ca_file and str(system.ca_file),
        "auth": auth,
    }
    text = "\n".join(_table(table, names[table], {"url": url, **common}) for table, url in found.items())
    file = (config or default_config_file()).expanduser().absolute()
    _write_new(file, text)
    _say(f"Wrote {file}.")
    if kind == "kerberos" and not find_spec("spnego"):
        _say('Kerberos needs Spile installed as `spile-mcp[kerberos]`. Or set kind = "browser" in that file.')
    if "password" in auth:
        _say(f"Next, store your password: {keyring_command(base)}")
    elif auth:
        _say(f"Next, run {login_command(base)}" + (" with the same --config." if config else "."))
    arguments = [client, *(["--config", str(file)] if config else [])]
    with client_config.command.make_context("client-config", arguments, context) as inner:
        client_config.command.invoke(inner)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _system_at(typed: str, ca_file: Path | None) -> System:
    address = typed.strip().strip("\"'<>")
    given = split_system_url({"url": address if "://" in address else f"https://{address}"})
    given["url"] = _BELOW_GATEWAY_ROOT.sub(r"\1", given["url"])
    if "auth" in given:
        raise SetupError("Take the user and password out of the address.")
    try:
        return System.model_validate(given | {"ca_file": ca_file and ca_file.expanduser().absolute()})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SetupError(f"The address or its client is not valid: {cause}.") from None


async def _explore(system: System) -> tuple[dict[str, str], AuthKind]:
    """Return the URL for each table of the settings that the address can fill, and how it logs on."""
    origin, path, _ = split_address(system.url)
    if _SYSTEM_PAGE.fullmatch(path):
        url = origin
        candidates = [
            ("gateways", f"{V2_CATALOG}/"),
            ("gateways", f"{V4_CATALOG}/"),
            ("abap", ADT_CORE_DISCOVERY),
        ]
    else:
        url, candidates = system.url, []
    async with aclosing(Connection("init", system, Settings())) as connection:
        site = await connection.logon_site()
        kinds: dict[str, AuthKind] = {}
        for table, probed in [*candidates, ("services", f"{path}/$metadata")]:
            if table in kinds or (table == "services" and kinds):
                continue
            request, response = await anonymous_answer(site, probed)
            kind = await logon_kind(site, request, response)
            if kind != "none" or (response.status == 200 and not is_html_page(response)):
                kinds[table] = kind
    if not kinds:
        raise SetupError(
            f"{origin} has no OData service, catalog or ADT there (status {response.status})."
            " Give the root of a service, the part before /$metadata, or the address of an ABAP system."
        )
    kind = next((each for each in kinds.values() if each != "none"), "none")
    return {table: system.url if table == "services" else url for table in kinds}, kind


def _ask_for_auth(kind: AuthKind, name: str) -> dict[str, str]:
    if kind == "basic":
        # A system that takes certificates asks for a password if it is shown none.
        question = "Your user name, or nothing if you have no password and log on in your browser"
        user = click.prompt(question, default="", show_default=False, err=True).strip()
        return {"username": user, "password": KEYRING_PREFIX + name} if user else {"kind": "browser"}
    if kind != "oauth2-code":
        return {} if kind == "none" else {"kind": kind}
    source = click.prompt("The file of a BTP service key, or the issuer's URL", err=True).strip().strip("\"'")
    if "://" not in source:
        read_service_key(file := Path(source).expanduser().absolute())
        return {"kind": kind, "service_key_file": str(file)}
    auth = {"kind": kind, "issuer": source, "client_id": click.prompt("The client id", err=True).strip()}
    try:
        Auth.model_validate(auth)
    except ValidationError:
        raise SetupError("The issuer must be a URL that starts with https://, with a client id.") from None
    return auth


def _table(table: str, name: str, values: dict[str, Any]) -> str:
    lines = [f"{key} = {toml_value(value)}" for key, value in values.items() if value]
    return "\n".join([f"[{table}.{toml_key(name)}]", *lines, ""])


def _write_new(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        if not file.is_file():
            raise SetupError(f"Cannot write {file}: {error.strerror}.") from None
        click.echo(text)
        raise SetupError(f"{file} exists, and is left as it is. Add the lines above to it.") from None
