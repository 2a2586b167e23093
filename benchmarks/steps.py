"""What one demanding object costs everybody else.

offline  The longest step in CPU time: as the object arrives, after a restart, and as it goes.
live     On a real control plane: the longest that another pod waits for its bind while the object
         is dealt with, and the longest time between two renewals of the Lease.

No controller makes a Job's pods. It all takes about five minutes.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count, pairwise
from pathlib import Path

import uvloop

from benchmarks import long_inputs
from benchmarks.figures import figure, heading
from benchmarks.live_http import PODS, post_all
from benchmarks.long_inputs import INPUTS, POD_BY_POD, LongInput
from benchmarks.stepping import Story
from moorage.kube import crds
from moorage.kube.rbac import LEASE_NAMESPACE
from moorage.sandbox.plane import ControlPlane

STEP_SECONDS = 0.5
BIND_SECONDS = 1.0
RENEWAL_SECONDS = 3.0
"""A renewal is due every two seconds."""

_KNOWN = INPUTS | POD_BY_POD
_WATCHED_SECONDS = 6
_PATIENCE_SECONDS = 120
_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{LEASE_NAMESPACE}/leases/moorage"


def offline(options: argparse.Namespace) -> None:
    for nodes in options.sizes:
        heading(f"The longest step on {nodes:,} nodes")
        for name in options.inputs:
            for phase, seconds in _longest_steps(_KNOWN[name](nodes), nodes).items():
                figure(f"{name}: {phase}", seconds, "s", at_most=STEP_SECONDS)


def _longest_steps(given: LongInput, nodes: int) -> dict[str, float]:
    seconds: list[float] = []

    @contextmanager
    def stopwatch() -> Iterator[None]:
        start = time.thread_time()
        yield
        seconds.append(time.thread_time() - start)

    story = Story([*long_inputs.nodes(nodes), *given.before], given.culprit, stopwatch)
    longest = {}
    for phase in (story.arrive, story.restart, story.delete):
        # As `run` does once it has listed. The in-memory cluster is no cost of the engine.
        gc.freeze()
        seconds.clear()
        phase()
        longest[phase.__name__] = max(seconds)
    gc.unfreeze()
    return longest


def live(options: argparse.Namespace) -> None:
    heading(f"Other pods and the Lease, on {options.nodes:,} nodes")
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
        data = Path(folder, "nodes")
        with ControlPlane() as plane:
            plane.install_crds(crds.definitions(with_foreign=True))
            requests = (("/api/v1/nodes", node) for node in long_inputs.nodes(options.nodes))
            uvloop.run(post_all(plane.kubeconfig(), requests))
            plane.save(data)
        for name in options.inputs:
            with ControlPlane(data) as plane:
                wait, gap = _live_trial(plane, _KNOWN[name](options.nodes))
            figure(f"{name}: another bind", wait, "s", at_most=BIND_SECONDS)
            figure(f"{name}: renewals", gap, "s apart", at_most=RENEWAL_SECONDS)


def _live_trial(plane: ControlPlane, given: LongInput) -> tuple[float, float]:
    """Bind one pod after another. Return the longest wait, and the longest gap in the Lease."""
    uvloop.run(
        post_all(plane.kubeconfig(), ((PODS, b) for b in given.before if b["kind"] == "Pod"))
    )
    for body in given.before:
        if body["kind"] != "Pod":
            plane.admin.create(body)
    flags = (f"--kubeconfig={plane.kubeconfig('moorage')}", "--enable=queueing,provisioning")
    moorage = plane.family.start(
        "moorage", sys.executable, "-m", "moorage", "run", "--listen=127.0.0.1:0", *flags
    )
    renewals: set[float] = set()
    names = (f"other-{number}" for number in count())

    def bind_another() -> float:
        name, start = next(names), time.monotonic()
        plane.admin.create(long_inputs.pod(name))
        while not plane.admin.request("GET", f"{PODS}/{name}")["spec"].get("nodeName"):
            moorage.check()
            if time.monotonic() > start + _PATIENCE_SECONDS:
                raise TimeoutError(f"{name} is not bound:\n{moorage.last_words()}")
            time.sleep(0.02)
        return time.monotonic() - start

    def note_renewal() -> None:
        renewed = plane.admin.request("GET", _LEASE)["spec"]["renewTime"]
        renewals.add(datetime.fromisoformat(renewed).timestamp())

    bind_another()
    note_renewal()
    plane.admin.create(given.culprit)
    waits, end = [], time.monotonic() + _WATCHED_SECONDS
    while time.monotonic() < end:
        waits.append(bind_another())
        note_renewal()
    moorage.kill()
    return max(waits), max(b - a for a, b in pairwise([*sorted(renewals), time.time()]))


PARTS = {"offline": offline, "live": live}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=[*PARTS], default=[*PARTS])
    parser.add_argument("--inputs", nargs="+", choices=[*_KNOWN], default=[*INPUTS])
    parser.add_argument("--sizes", nargs="+", type=int, default=[500, 2000], help="nodes, offline")
    parser.add_argument("--nodes", type=int, default=2000, help="nodes, live (2,000)")
    options = parser.parse_args()
    if min(options.nodes, *options.sizes) < 1:
        parser.error("--nodes and --sizes must be at least 1")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
