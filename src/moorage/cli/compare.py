"""`moorage compare`"""

import gc
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli import runs
from moorage.cli.configuration import Config, ProtectAfter, Scoring
from moorage.cli.connection import Context, Files, Kubeconfig
from moorage.cli.offline import prepare_process, print_json, print_lines, warn
from moorage.kube.document import Document

if TYPE_CHECKING:
    from moorage.report.answers.compared import ComparedRun
    from moorage.simulation.options import Options

_BASE = "base"


def compare(
    paths: runs.Paths = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="PATH", help="A change to run on top of the input. Repeatable."
        ),
    ] = None,
    move_gpus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FROM:TO:COUNT[:FLAVOR]",
            help="A run in which GPU quota goes from one ClusterQueue to another. Repeatable.",
        ),
    ] = None,
    files: Files = None,
    start: runs.Start = None,
    until: runs.Until = None,
    runs_for: runs.RunsFor = None,
    scoring: Scoring = "spread",
    output: Annotated[Literal["table", "json"], typer.Option("--output", "-o")] = "table",
    report: runs.ReportFile = None,
    config: Config = None,
    protect_after: ProtectAfter = None,
    from_cluster: runs.FromCluster = False,
    replay: runs.Replay = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what a change would do to each queue.

    It runs the input, and again with each change on top, and sets the runs side by side.
    """
    prepare_process()
    from moorage.reading import read_paths
    from moorage.report.answers.compared import compared_html, compared_json, compared_lines
    from moorage.report.page.file import check_destination, save
    from moorage.simulation.options import options_from
    from moorage.simulation.what_if.changes import QuotaMove, dropped_settings, with_change

    paths = [*(files or ()), *(paths or ())]
    options = options_from(start, until, scoring, "--", runs_for=runs_for)
    moves = list(map(QuotaMove.parsed, move_gpus or ()))
    if report is not None:
        check_destination(report)
    cluster = runs.cluster_to_start_from(paths, kubeconfig, context, from_cluster=from_cluster)
    named = [(path, read_paths([path])) for path in changes or ()]
    base = runs.read_input(cluster, paths, config, protect_after)
    if replay:
        base, options = runs.replayed(base, options)
    for _, change in named:
        for note in dropped_settings(base, change):
            warn(note)
    named += [(str(each), each.change(base)) for each in moves]
    inputs = [(_BASE, base), *((name, with_change(base, change)) for name, change in named)]
    compared = _run_each(inputs, options)
    if report is not None:
        save(report, compared_html(compared))
        warn(f"wrote {report}")
    if output == "json":
        print_json(compared_json(compared))
    else:
        print_lines(compared_lines(compared))


def _run_each(inputs: list[tuple[str, list[Document]]], options: "Options") -> list["ComparedRun"]:
    from moorage.report.answers.compared import ComparedRun
    from moorage.report.answers.waits import RunTotals
    from moorage.report.progress import showing_progress
    from moorage.report.summary import not_modelled
    from moorage.simulation.driver import Simulation

    compared: list[ComparedRun] = []
    notes: dict[str, None] = {}
    for name, documents in inputs:
        simulation = Simulation(documents, options)
        # A change must not move the clock, whatever timestamps it brings.
        options = options._replace(start=simulation.start)
        simulation.engine.status().keep_record(simulation.start)
        simulation.forget_history()
        with showing_progress(simulation):
            simulation.run()
        compared.append(ComparedRun(name, RunTotals(simulation)))
        notes |= dict.fromkeys(not_modelled(simulation))
        # A simulation is full of cycles, and the next one should have its memory.
        del simulation
        gc.collect()
    for note in notes:
        warn(f"not modelled: {note}")
    if not any(each.totals.seconds for each in compared):
        warn("no time passed, as no work declares a run time; add --runs-for or --until")
    return compared
