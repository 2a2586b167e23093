"""`moorage demo`"""

from importlib import resources
from typing import Annotated

import typer

from moorage.cli.offline import prepare_process, print_lines
from moorage.cli.runs import ReportFile
from moorage.cli.simulate import Output, reporting, run_and_print

_UNTIL_SECONDS = 30 * 60
_NEXT_STEPS = (
    "For charts:  moorage demo --report demo.html",
    "To edit it:  moorage demo --manifests > demo.yaml; moorage simulate demo.yaml --until 30m",
)


def demo(
    output: Output = "table",
    report: ReportFile = None,
    manifests: Annotated[
        bool, typer.Option("--manifests", help="Print the scenario, to edit and simulate.")
    ] = False,
) -> None:
    """Simulate a small GPU cluster. It needs no files."""
    prepare_process()
    from moorage.reading import read_paths
    from moorage.report.page.file import check_destination
    from moorage.report.story.telling import Story
    from moorage.simulation.driver import Simulation
    from moorage.simulation.options import Options

    scenario = resources.files("moorage.cli") / "demo.yaml"
    if manifests:
        print_lines(scenario.read_text(encoding="utf-8").splitlines())
        return
    if report is not None:
        check_destination(report)
    with resources.as_file(scenario) as path:
        simulation = Simulation(read_paths([path]), Options(until_seconds=_UNTIL_SECONDS))
    with reporting(simulation, report):
        if output != "table":
            run_and_print(simulation, output)
            return
        story = Story(simulation)
        simulation.run()
        print_lines([*story.lines(), "", *_NEXT_STEPS[report is not None :]])
