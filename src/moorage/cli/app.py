"""The table of commands."""

import typer

from moorage.cli.crds import crds
from moorage.cli.demo import demo
from moorage.cli.deschedule import deschedule
from moorage.cli.explain import explain
from moorage.cli.import_ import ImportCommand, import_
from moorage.cli.queues import queues
from moorage.cli.run import run
from moorage.cli.sandbox import sandbox
from moorage.cli.simulate import simulate

app = typer.Typer(
    name="moorage",
    help="A Kubernetes scheduler for shared batch and GPU clusters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(demo)
app.command()(simulate)
app.command()(explain)
app.command()(queues)
app.command("import", cls=ImportCommand)(import_)
app.command()(deschedule)
app.command()(run)
app.command()(sandbox)
app.command()(crds)
