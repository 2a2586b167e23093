"""`moorage simulate`"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli.configuration import Config, ProtectAfter, Scoring, configuration, protected
from moorage.cli.connection import Context, Files, Kubeconfig, read_cluster
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
from moorage.kube.errors import InputError, shown

if TYPE_CHECKING:
    from moorage.simulation.driver import Simulation
    from moorage.simulation.options import Options

Format = Literal["table", "json", "yaml"]
Output = Annotated[Format, typer.Option("--output", "-o", help="A summary, or the final objects.")]
ReportFile = Annotated[
    str | None, typer.Option("--report", metavar="FILE", help="Also write an HTML page of the run.")
]


def simulate(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Files or folders; - is standard input."),
    ] = None,
    files: Files = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="[default: the newest timestamp in the input]"),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Such as 10m.  [default: until nothing is due]"),
    ] = None,
    scoring: Scoring = "spread",
    compare: Annotated[
        str | None,
        typer.Option(metavar="spread,pack", help="Run under each scoring, and print both."),
    ] = None,
    output: Output = "table",
    report: ReportFile = None,
    fail_on_pending: Annotated[
        bool, typer.Option("--fail-on-pending", help="Exit 1 if anything is left waiting.")
    ] = False,
    config: Config = None,
    protect_after: ProtectAfter = None,
    from_cluster: Annotated[
        bool, typer.Option("--from-cluster", help="Start from a live cluster, which is only read.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what would run where, and why the rest would not."""
    prepare_process()
    from moorage.reading import read_paths
    from moorage.report.page.file import check_destination
    from moorage.report.pending import all_pending
    from moorage.simulation.driver import Simulation
    from moorage.simulation.options import options_from

    paths = [*(files or ()), *(paths or ())]
    options = options_from(start, until, scoring, "--")
    rivals = [] if compare is None else _rivals(options, compare, output)
    if report is not None:
        if rivals:
            raise InputError("--report shows one run; drop --compare, and run each --scoring")
        check_destination(report)
    if not from_cluster and not paths:
        raise InputError("there is nothing to simulate; give a PATH, or --from-cluster")
    if not from_cluster and (kubeconfig or context):
        raise InputError("--kubeconfig and --context need --from-cluster; add it, or drop them")
    given = [*configuration(config or []), *(read_paths(paths) if paths else ())]
    given = protected(given, protect_after)
    existing = read_cluster(kubeconfig, context, given) if from_cluster else []
    simulations = [Simulation([*existing, *given], each) for each in rivals or [options]]
    if rivals:
        _run_side_by_side(simulations)
    else:
        with reporting(simulations[0], report):
            run_and_print(simulations[0], output)
    if fail_on_pending and any(map(all_pending, simulations)):
        raise typer.Exit(1)


def _rivals(options: "Options", names: str, output: Format) -> list["Options"]:
    scorings = dict.fromkeys(name.strip() for name in names.split(","))
    if len(scorings) < 2 or not scorings.keys() <= {"spread", "pack"}:
        raise InputError(f"--compare: {shown(names)} is not a list of scorings; write spread,pack")
    if output != "table":
        raise InputError(f"--compare prints a table; for -o {output}, run each --scoring in turn")
    return [options._replace(scoring=name) for name in scorings]


def _run_side_by_side(simulations: list["Simulation"]) -> None:
    from moorage.report.comparison import outcome, side_by_side
    from moorage.report.progress import showing_progress
    from moorage.report.summary import not_modelled
    from moorage.report.usage import Usage

    columns = {}
    for simulation in simulations:
        usage = Usage(simulation)
        with showing_progress(simulation):
            simulation.run()
        columns[simulation.settings.scoring] = outcome(simulation, usage)
    for note in not_modelled(simulations[0]):
        warn(f"not modelled: {note}")
    print_lines(side_by_side(columns))


@contextmanager
def reporting(simulation: "Simulation", file: str | None) -> Iterator[None]:
    """Follows the run that the block makes, and then writes its page, if one is asked for."""
    if file is None:
        yield
        return
    from moorage.report.page.file import save
    from moorage.report.page.recorder import Recorder

    recorder = Recorder(simulation)
    yield
    save(file, recorder.html())
    warn(f"wrote {file}")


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
