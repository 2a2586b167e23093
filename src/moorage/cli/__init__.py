"""The command line: one small module per command, which imports heavy modules only when run."""

import sys
from collections.abc import Callable

import typer

from moorage.cli.app import app
from moorage.kube.errors import InputError
from moorage.kube.text import printable


def main() -> None:
    run_app(app)


def run_app(command: Callable[[], object]) -> None:
    try:
        command()
    except InputError as error:
        typer.echo(f"moorage: {printable(str(error), keep_lines=True)}", err=True)
        sys.exit(2)
