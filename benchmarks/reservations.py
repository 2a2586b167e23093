"""What live reservations cost the pods that own them, and those that do not.

Each figure is CPU time in a simulation, from when the pods exist until every binding and status
is written. Strangers are the owners' twins: the same pods, with another value in their label.
"""

import argparse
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

PODS_PER_TURN = 500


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
        compare(LAYOUTS[name], 5_000 // options.shrink)


def compare(layout: Layout, count: int) -> None:
    pods = count * layout.members
    heading(f"{count:,} nodes, {count:,} reservations ({layout.about}), {pods:,} pods")
    nodes = loads.nodes(count)
    booked = nodes + [_reservation(index, layout) for index in range(count)]
    strangers, owners = _pods(pods, layout, "other"), _pods(pods, layout, "app")
    with collector_paused():
        trials = [Trial(nodes, strangers), Trial(booked, strangers), Trial(booked, owners)]
        # In turns, so that a machine whose speed varies treats all three alike.
        for start in range(0, pods, PODS_PER_TURN):
            for trial in trials:
                trial.place(start)
    alone, beside, inside = (pods / trial.seconds for trial in trials)
    figure("strangers, with no reservations", alone, "pods/s")
    figure("strangers, among the reservations", beside, "pods/s")
    figure("owners", inside, "pods/s")
    figure("strangers are slowed by", 100 * (alone / beside - 1), "%", at_most=15)
    figure("owners' rate against strangers'", inside / beside, "times", at_least=0.5)
    # Speed counts for nothing unless every pod was placed, and placed lawfully.
    figure("pods placed", sum(trial.placed for trial in trials), at_least=3 * pods)
    figure("owners that joined a reservation", trials[2].members, at_least=pods)
    findings = [each for trial in trials[1:] for each in audit(trial.objects)]
    figure("findings of the auditor", len(findings), at_most=0)


class Trial:
    def __init__(self, cluster: list[Json], pods: list[Json]) -> None:
        options = options_from(None, None, "spread")
        self._simulation = Simulation(read_objects(cluster, "benchmark"), options)
        self._simulation.run()
        self._server = self._simulation.server
        assert all(each.view.status.phase == "Available" for each in self._server[Reservation])
        self._pods = pods
        self.seconds = 0.0

    @property
    def objects(self) -> list[Json]:
        return [each.body for each in self._server]

    @property
    def placed(self) -> int:
        return sum(bool(each.view.spec.node_name) for each in self._server[Pod])

    @property
    def members(self) -> int:
        return sum(ALLOCATED in each.view.metadata.annotations for each in self._server[Pod])

    def place(self, start: int) -> None:
        for pod in self._pods[start : start + PODS_PER_TURN]:
            self._server.create(pod)
        started = time.process_time()
        self._simulation.run()
        self.seconds += time.process_time() - started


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
    return parser.parse_args()


if __name__ == "__main__":
    main()
