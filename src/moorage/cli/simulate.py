"""`moorage simulate`"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli.configuration import Config, Scoring, configuration
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn

if TYPE_CHECKING:
    from moorage.simulation.driver import Simulation

Format = Literal["table", "json", "yaml"]
Output = Annotated[Format, typer.Option("--output", "-o", help="A summary, or the final objects.")]


def simulate(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files or folders; - is standard input."),
    ],
    start: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="[default: the newest timestamp in the input]"),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Such as 10m.  [default: until nothing is due]"),
    ] = None,
    scoring: Scoring = "spread",
    output: Output = "table",
    fail_on_pending: Annotated[
        bool, typer.Option("--fail-on-pending", help="Exit 1 if a pod is left without a node.")
    ] = False,
    config: Config = None,
) -> None:
    """Show what would run where, and why the rest would not."""
    prepare_process()
    from moorage.reading import read_paths
    from moorage.report.pending import pending_reasons
    from moorage.simulation.driver import Simulation
    from moorage.simulation.options import options_from

    options = options_from(start, until, scoring, "--")
    simulation = Simulation([*configuration(config or []), *read_paths(paths)], options)
    run_and_print(simulation, output)
    if fail_on_pending and pending_reasons(simulation.server):
        raise typer.Exit(1)


def run_and_print(simulation: "Simulation", output: Format) -> None:
    from moorage.report.manifests import json_list, yaml_list
    from moorage.report.progress import showing_progress
    from moorage.report.summary import not_modelled, summary
    from moorage.report.usage import Usage
    from moorage.simulation.output import final_objects

    usage = Usage(simulation) if output == "table" else None
    with showing_progress(simulation):
        simulation.run()
    if usage is not None:
        print_lines(summary(simulation, usage))
        return
    for note in not_modelled(simulation):
        warn(f"not modelled: {note}")
    print_bytes((json_list if output == "json" else yaml_list)(final_objects(simulation.server)))
