"""`spile approver`: list someone in the policy as an approver."""

import json
import shutil
from pathlib import Path
from typing import Any

import click
import msgspec

from spile.cli.escaping import printable
from spile.cli.passphrase import passphrase_option, read_passphrase
from spile.errors import SetupError
from spile.gate.approvals.signatures import make_approver_key
from spile.gate.policy.loader import parse_policy, read_policy_text
from spile.gate.policy.model import Policy


@click.group("approver")
def command() -> None:
    """Manage who may approve."""


@command.command()
@click.argument("name")
@click.option(
    "--policy",
    "path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    envvar=["SPILE_POLICY_FILE", "SAP_MCP_POLICY_FILE"],
    help="The policy to change; it is made if it does not exist.",
)
@click.option("--replace", is_flag=True, help="Give an approver who has a passphrase a new one.")
@passphrase_option
def add(name: str, path: Path, replace: bool, passphrase_stdin: bool) -> None:
    """List NAME as an approver, with a public key that their passphrase unlocks."""
    name, path = name.strip(), path.expanduser()
    if not (name[:1].isalnum() and name.isprintable()):
        raise SetupError(
            "An approver's name starts with a letter or a digit, and holds no control character."
        )
    if _read(path)[1].identity.key_of(name) and not replace:
        raise SetupError(f"{name} already has a passphrase; --replace sets a new one.")
    key = make_approver_key(read_passphrase(name, passphrase_stdin, twice=True))
    document, policy = _read(path)  # again: typing takes time
    identity = document.setdefault("identity", {})
    if not policy.identity.lists_approver(name):
        identity.setdefault("approvers", []).append(name)
    keys = identity.get("keys", {})
    others = {owner: each for owner, each in keys.items() if owner.strip().casefold() != name.casefold()}
    identity["keys"] = {**others, name: msgspec.to_builtins(key)}
    _save(path.resolve(), json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    click.echo(printable(f"{name} is an approver in {path}."))


def _read(path: Path) -> tuple[dict[str, Any], Policy]:
    text = read_policy_text(path) if path.exists() else "{}"
    policy = parse_policy(text, path)
    return json.loads(text), policy


def _save(path: Path, text: str) -> None:
    """Replace the file in one step, since a running server reads it whenever it changes."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_text(text, encoding="utf-8")
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise SetupError(f"Cannot write the policy {path}: {error.strerror}.") from None
