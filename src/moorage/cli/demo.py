"""`moorage demo`"""

from importlib import resources
from itertools import takewhile
from typing import Annotated

import typer

from moorage.cli.offline import prepare_process, print_lines
from moorage.cli.simulate import Output, run_and_print

_UNTIL_SECONDS = 30 * 60


def demo(
    output: Output = "table",
    manifests: Annotated[
        bool, typer.Option("--manifests", help="Print the scenario, to edit and simulate.")
    ] = False,
) -> None:
    """Simulate a small GPU cluster. It needs no files."""
    prepare_process()
    from moorage.reading import read_paths
    from moorage.simulation.driver import Simulation
    from moorage.simulation.options import Options

    scenario = resources.files("moorage.cli") / "demo.yaml"
    lines = scenario.read_text(encoding="utf-8").splitlines()
    if manifests:
        print_lines(lines)
        return
    if output == "table":
        story = takewhile(lambda line: line.startswith("#"), lines)
        print_lines([*(line[2:] for line in story), ""])
    with resources.as_file(scenario) as path:
        run_and_print(Simulation(read_paths([path]), Options(until_seconds=_UNTIL_SECONDS)), output)
