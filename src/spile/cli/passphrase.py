"""An approver's passphrase, from the terminal or from standard input."""

import sys

import click

passphrase_option = click.option(
    "--passphrase-stdin", is_flag=True, help="Read the passphrase from the first line of standard input."
)


def read_passphrase(name: str, from_stdin: bool, *, twice: bool = False) -> str:
    """Ask for a passphrase at the terminal, or read it from the first line of standard input."""
    if from_stdin or not sys.stdin.isatty():
        return sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n")
    return str(click.prompt(f"Passphrase of {name}", hide_input=True, confirmation_prompt=twice, err=True))
