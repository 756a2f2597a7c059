"""`spile console`: the web console on this machine, or a link into a running server's."""

from typing import Any

import click

from spile.cli.options import settings_from, with_flags
from spile.cli.passphrase import passphrase_option, read_passphrase
from spile.cli.runner import run_with_toolbox
from spile.core.caller import local_caller
from spile.errors import SetupError, SpileError
from spile.gate.policy.loader import load_policy
from spile.settings.addresses import is_loopback, local_url
from spile.settings.schema import Settings
from spile.tools.toolbox import Toolbox

_LOOPBACK = "127.0.0.1"


@click.command("console")
@click.option("--link", "only_link", is_flag=True, help="Only print a link to the HTTP server's console.")
@click.option("--as", "name", metavar="NAME", help="Also see what waits for this approver.")
@passphrase_option
@with_flags
def command(flags: dict[str, Any], only_link: bool, name: str | None, passphrase_stdin: bool) -> None:
    """Open the web console, and print a one-time sign-in link.

    Give it the server's settings and policy. Without --port it takes a free one.
    """
    if flags["host"] and not only_link and not is_loopback(flags["host"]):
        raise SetupError(
            "`spile console` serves this machine alone. The HTTP server has /console for others."
        )
    with settings_from(flags) as settings:
        approver = _authenticate_approver(settings, name.strip(), passphrase_stdin) if name else ""

        async def run(toolbox: Toolbox) -> None:
            if only_link:
                await _print_link(toolbox, _server_origin(settings), approver)
            else:
                host = settings.host if flags["host"] else _LOOPBACK
                await _serve(toolbox, host, settings.port if flags["port"] else 0, approver)

        # A console of its own is not behind the server's proxy, so its cookies need no HTTPS.
        run_with_toolbox(settings.model_copy(update={"public_url": None}), run)


def _authenticate_approver(settings: Settings, name: str, from_stdin: bool) -> str:
    from spile.gate.approvals.signatures import unlock_private_key

    identity = load_policy(settings.policy_file).identity
    if not identity.lists_approver(name) or (key := identity.key_of(name)) is None:
        message = f"The policy (--policy FILE) lists no approver {name} with a passphrase."
        raise SpileError("approver_not_listed", message)
    unlock_private_key(name, key, read_passphrase(name, from_stdin))
    return name


def _server_origin(settings: Settings) -> str:
    from spile.server.http.origin_guard import public_origin

    if settings.public_url:
        return public_origin(settings.public_url)
    if not settings.port:
        raise SetupError("Give the port that the server took, with --port.")
    return local_url(settings.host, settings.port, _LOOPBACK)


async def _print_link(toolbox: Toolbox, origin: str, approver: str) -> None:
    from spile.server.console.sign_in import LINK_MINUTES, sign_in_link

    link = await sign_in_link(toolbox.workspace.store, origin, local_caller(), approver)
    click.echo(f"Open this link within {LINK_MINUTES} minutes. It works once.", err=True)
    click.echo(link)


async def _serve(toolbox: Toolbox, host: str, port: int, approver: str) -> None:
    from spile.server.console import console_app
    from spile.server.http.origin_guard import AllowedOrigins, OriginGuard
    from spile.server.http.web_server import listen, origin_of, run_web_server

    with listen(host, port) as listener:
        origin = origin_of(listener)
        await _print_link(toolbox, origin, approver)
        await run_web_server(OriginGuard(console_app(toolbox), AllowedOrigins(origin)), listener)
