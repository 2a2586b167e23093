"""Plays long runs to their summary, beside an earlier commit: `python -m benchmarks.replay LOG`.

Both get the same file of queued Jobs, and run the whole `moorage simulate` command at one time.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from benchmarks import busy
from benchmarks.earlier import Cost, checkout_of, side_by_side
from benchmarks.figures import figure, heading
from moorage.kube.meta import Json
from moorage.reading.batch_logs.manifests import IMPLIED, manifests_of
from moorage.reading.paths import read_batch_log

PARTS = ("log", "week")

_PROBE = """
from moorage.cli import main
from moorage.kube.job import Job
from moorage.simulation.driver import Simulation

def tell(old, new):
    if old and new and new.view.status.start_time and not old.view.status.start_time:
        print("started", new.ref, new.view.status.start_time)

def run(simulation, run=Simulation.run):
    simulation.server[Job].listen(tell)
    run(simulation)

Simulation.run = run
main()
"""
"""The command, which also prints when each Job starts."""


def main() -> None:
    options = _options()
    with checkout_of(options.beside) as earlier, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.json")
        for part in options.parts:
            # A child's peak memory starts at its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as maker:
                heading(maker.submit(_write, path, part, options).result())
            flags = ["--scoring", "pack", "--until", "168h"] if part == "week" else []
            old, new = side_by_side(earlier, ["-c", _PROBE, "simulate", str(path), *flags])
            _report(old, new, options.beside, has_targets=part == "log")


def _write(path: Path, part: str, options: argparse.Namespace) -> str:
    """Write one part's input, and return its title."""
    items: list[Json]
    if part == "week":
        items = busy.week(options.nodes, options.jobs, 1)
        title = f"A busy week: {options.jobs:,} Jobs on {options.nodes:,} nodes"
    else:
        log = read_batch_log(options.log)
        log = log._replace(jobs=log.jobs[: options.first])
        items = [each for each, _ in manifests_of(log)]
        for each in items:
            each["metadata"].get("annotations", {}).pop(IMPLIED, None)
        pods = sum(job.nodes for job in log.jobs)
        title = f"{options.log.name}: {len(log.jobs):,} queued Jobs with {pods:,} pods"
    path.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))
    return title


def _report(old: Cost, new: Cost, commit: str, *, has_targets: bool) -> None:
    figure(f"CPU time at {commit}", old.cpu_seconds, "s")
    figure("CPU time here", new.cpu_seconds, "s")
    figure("speed", old.cpu_seconds / new.cpu_seconds, "times", at_least=3 if has_targets else None)
    figure(f"peak memory at {commit}", old.peak_bytes / 2**20, "MiB")
    figure("peak memory here", new.peak_bytes / 2**20, "MiB", at_most=500 if has_targets else None)
    before, after = _starts(old), _starts(new)
    figure("starts of Jobs", len(after))
    if has_targets:
        figure("starts that only one of the two has", len(before ^ after), at_most=0)


def _starts(cost: Cost) -> set[str]:
    return {line for line in cost.output.splitlines() if line.startswith("started ")}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="such as KTH-SP2.swf.gz")
    parser.add_argument("--beside", default="fdcf61f", metavar="COMMIT")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--first", type=int, metavar="JOBS", help="of the log, only so many")
    parser.add_argument("--nodes", type=int, default=2000, help="in the busy week")
    parser.add_argument("--jobs", type=int, default=5000, help="in the busy week")
    return parser.parse_args()


if __name__ == "__main__":
    main()
