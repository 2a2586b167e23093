"""What live reservations cost the pods that own them, and those that do not.

Each figure is CPU time in a simulation, from when the pods exist until every binding and status
is written. Strangers are the owners' twins: the same pods, with another value in their label.
"""

import argparse
import gc
import time
from typing import NamedTuple

from benchmarks import loads
from benchmarks.figures import figure, heading
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.reservation import ALLOCATED, Reservation
from moorage.reading import read_objects
from moorage.reading.objects import collector_paused
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.support.auditor import audit


class Layout(NamedTuple):
    about: str
    per_app: int
    """How many reservations have the same owners."""
    members: int
    """How many pods each is sized for. With 1 it is single-use."""


LAYOUTS = {
    "pool": Layout("reusable, 100 to an app", 100, 4),
    "own": Layout("reusable, each for its own app", 1, 4),
    "single": Layout("single-use, 100 to an app", 100, 1),
}


def main() -> None:
    options = _options()
    for name in options.layout:
        compare(LAYOUTS[name], 5_000 // options.shrink, options.repeat)


def compare(layout: Layout, count: int, repeat: int) -> None:
    pods = count * layout.members
    heading(f"{count:,} nodes, {count:,} reservations ({layout.about}), {pods:,} pods")
    nodes = loads.nodes(count)
    booked = nodes + [_reservation(index, layout) for index in range(count)]
    strangers, owners = _pods(pods, layout, "other"), _pods(pods, layout, "app")
    trials = ((nodes, strangers, 0), (booked, strangers, 0), (booked, owners, pods))
    rounds = [[_rate(*trial, is_audited=not n) for trial in trials] for n in range(repeat)]
    alone, beside, inside = map(max, zip(*rounds, strict=True))
    figure("strangers, with no reservations", alone, "pods/s")
    figure("strangers, among the reservations", beside, "pods/s")
    figure("owners", inside, "pods/s")
    figure("strangers are slowed by", 100 * (alone / beside - 1), "%", at_most=15)
    figure("owners' rate against strangers'", inside / beside, "times", at_least=0.5)


def _rate(cluster: list[Json], pods: list[Json], members: int, *, is_audited: bool) -> float:
    simulation = Simulation(read_objects(cluster, "benchmark"), options_from(None, None, "spread"))
    simulation.run()
    server = simulation.server
    assert all(each.view.status.phase == "Available" for each in server[Reservation])
    for pod in pods:
        server.create(pod)
    gc.collect()
    with collector_paused():
        started = time.process_time()
        simulation.run()
        seconds = time.process_time() - started
    # Speed counts for nothing unless every pod was placed, and placed lawfully.
    assert all(each.view.spec.node_name for each in server[Pod])
    assert sum(ALLOCATED in each.view.metadata.annotations for each in server[Pod]) == members
    assert not (is_audited and (findings := audit([each.body for each in server]))), findings
    return len(pods) / seconds


def _reservation(index: int, layout: Layout) -> Json:
    requests = {"cpu": f"{500 * layout.members}m", "memory": f"{layout.members}Gi"}
    container = {"name": "main", "image": "app:1", "resources": {"requests": requests}}
    return {
        "apiVersion": Reservation.KIND.api_version(),
        "kind": "Reservation",
        "metadata": {"name": f"reservation-{index:05}"},
        "spec": {
            "allocateOnce": layout.members == 1,
            "owners": [
                {"labelSelector": {"matchLabels": {"app": f"app-{index // layout.per_app}"}}}
            ],
            "template": {"spec": {"containers": [container]}},
        },
    }


def _pods(count: int, layout: Layout, prefix: str) -> list[Json]:
    pods = loads.identical(count)
    for index, pod in enumerate(pods):
        pod["metadata"]["labels"] = {
            "app": f"{prefix}-{index // (layout.members * layout.per_app)}"
        }
    return pods


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reservations", description=__doc__)
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide every count by N, to profile"
    )
    parser.add_argument("--repeat", type=int, default=2, metavar="N", help="take the best of N")
    return parser.parse_args()


if __name__ == "__main__":
    main()
