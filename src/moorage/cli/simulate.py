"""`moorage simulate`"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli import runs
from moorage.cli.configuration import Config, ProtectAfter, Scoring
from moorage.cli.connection import Context, Files, Kubeconfig
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
from moorage.kube.errors import InputError, shown

if TYPE_CHECKING:
    from moorage.simulation.driver import Simulation

Format = Literal["table", "json", "yaml"]
Output = Annotated[Format, typer.Option("--output", "-o", help="A summary, or the final objects.")]


def simulate(
    paths: runs.Paths = None,
    files: Files = None,
    start: runs.Start = None,
    until: runs.Until = None,
    runs_for: runs.RunsFor = None,
    scoring: Scoring = "spread",
    compare: Annotated[
        str | None,
        typer.Option(metavar="spread,pack", help="Run under each scoring, and print both."),
    ] = None,
    output: Output = "table",
    story: Annotated[
        bool, typer.Option("--story", help="Tell the run in sentences, as the demo does.")
    ] = False,
    report: runs.ReportFile = None,
    fail_on_pending: Annotated[
        bool, typer.Option("--fail-on-pending", help="Exit 1 if anything is left waiting.")
    ] = False,
    config: Config = None,
    protect_after: ProtectAfter = None,
    from_cluster: runs.FromCluster = False,
    replay: runs.Replay = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what would run where, and why the rest would not."""
    prepare_process()
    from moorage.report.page.file import check_destination
    from moorage.report.pending import all_pending
    from moorage.simulation.driver import Simulation
    from moorage.simulation.options import options_from

    paths = [*(files or ()), *(paths or ())]
    options = options_from(start, until, scoring, "--", runs_for=runs_for)
    scorings = [] if compare is None else _scorings(compare, output)
    if story and (scorings or output != "table"):
        raise InputError("--story tells one run in sentences; drop it, or -o and --compare")
    if report is not None:
        if scorings:
            raise InputError("--report shows one run; drop --compare, and run each --scoring")
        check_destination(report)
    cluster = runs.cluster_to_start_from(paths, kubeconfig, context, from_cluster=from_cluster)
    documents = runs.read_input(cluster, paths, config, protect_after)
    if replay:
        documents, options = runs.replayed(documents, options)
    simulations = [
        Simulation(documents, options._replace(scoring=s)) for s in scorings or [scoring]
    ]
    del documents
    if scorings:
        _run_side_by_side(simulations)
    else:
        if output == "table" and report is None and not story:
            simulations[0].forget_history()
        with reporting(simulations[0], report):
            if story:
                _run_and_tell(simulations[0])
            else:
                run_and_print(simulations[0], output)
    if fail_on_pending and any(map(all_pending, simulations)):
        raise typer.Exit(1)


def _scorings(names: str, output: Format) -> list[str]:
    scorings = dict.fromkeys(name.strip() for name in names.split(","))
    if len(scorings) < 2 or not scorings.keys() <= {"spread", "pack"}:
        raise InputError(f"--compare: {shown(names)} is not a list of scorings; write spread,pack")
    if output != "table":
        raise InputError(f"--compare prints a table; for -o {output}, run each --scoring in turn")
    return list(scorings)


def _run_and_tell(simulation: "Simulation") -> None:
    from moorage.report.progress import showing_progress
    from moorage.report.story.whole import WholeStory
    from moorage.report.summary import not_modelled

    story = WholeStory(simulation)
    with showing_progress(simulation):
        simulation.run()
    for note in not_modelled(simulation):
        warn(f"not modelled: {note}")
    print_lines(story.lines())


def _run_side_by_side(simulations: list["Simulation"]) -> None:
    from moorage.report.progress import showing_progress
    from moorage.report.scorings import outcome, side_by_side
    from moorage.report.summary import not_modelled
    from moorage.report.usage import Usage

    columns = {}
    for simulation in simulations:
        usage = Usage(simulation)
        simulation.engine.status().keep_record(simulation.start)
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
    from moorage.report.summary import Summary, not_modelled
    from moorage.simulation.output import final_objects

    summary = Summary(simulation) if output == "table" else None
    with showing_progress(simulation):
        simulation.run()
    if summary is not None:
        print_lines(summary.lines())
        return
    for note in not_modelled(simulation):
        warn(f"not modelled: {note}")
    print_bytes((json_list if output == "json" else yaml_list)(final_objects(simulation.server)))
