"""The table of commands."""

from typing import Annotated

import typer

from moorage.cli.check import check
from moorage.cli.compare import compare
from moorage.cli.crds import crds
from moorage.cli.demo import demo
from moorage.cli.deschedule import deschedule
from moorage.cli.explain import explain
from moorage.cli.hand_back import hand_back
from moorage.cli.import_ import ImportCommand, import_
from moorage.cli.jobs import jobs
from moorage.cli.queues import queues
from moorage.cli.reserve import reserve
from moorage.cli.run import run
from moorage.cli.sandbox import sandbox
from moorage.cli.shapes import shapes
from moorage.cli.simulate import simulate
from moorage.cli.ui import ui
from moorage.cli.usage import usage

app = typer.Typer(
    name="moorage",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"moorage {version('moorage')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A Kubernetes scheduler for shared batch and GPU clusters."""


app.command()(demo)
app.command()(simulate)
app.command()(compare)
app.command()(explain)
app.command()(jobs)
app.command()(queues)
app.command()(usage)
app.command()(ui)
app.command()(reserve)
app.command()(check)
app.command()(shapes)
app.command("import", cls=ImportCommand)(import_)
app.command("hand-back")(hand_back)
app.command()(deschedule)
app.command()(run)
app.command()(sandbox)
app.command()(crds)
