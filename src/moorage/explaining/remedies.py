"""What would start a waiting subject, and when it starts if nothing is done."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from moorage.explaining import capacity, concessions
from moorage.explaining.copies import Copies
from moorage.explaining.edits import Templates
from moorage.explaining.ladders import Change, Ladder
from moorage.explaining.subjects import Subject
from moorage.explaining.trail import Trail
from moorage.explaining.trials import Run, play
from moorage.kube.pod import Pod
from moorage.simulation.driver import Simulation

TRIAL_SECONDS = 30 * 60
"""Enough for nodes to boot and for victims to leave."""
FORECAST_SECONDS = 30 * 24 * 3600
_TRIAL_CPU_SECONDS = 2
_FORECAST_CPU_SECONDS = 10


class Remedy(NamedTuple):
    kind: str
    change: Change
    starts_after: float
    evicts: tuple[str, ...]


def forecast(trail: Trail, copies: Copies) -> Run:
    limits = {"seconds": FORECAST_SECONDS, "cpu_seconds": _FORECAST_CPU_SECONDS}
    return copies.run(lambda copy: play(copy, trail, (), **limits))


def remedies(trail: Trail, simulation: Simulation, copies: Copies, unaided: Run) -> list[Remedy]:
    """Of each kind the first that works, which means that it starts sooner than it would anyway."""
    if unaided.starts_after == 0:
        return []
    seconds = min(TRIAL_SECONDS, (unaided.starts_after or FORECAST_SECONDS) - 1)
    limits = {"seconds": seconds, "cpu_seconds": _TRIAL_CPU_SECONDS}
    twins = _twins(trail, simulation)

    def works(kind: str, change: Change) -> Remedy | None:
        run = copies.run(lambda copy: play(copy, trail, change.edits, **limits))
        if run.starts_after is None:
            return None
        evicts = [name for name, at in run.evicted.items() if unaided.evicted.get(name) != at]
        # A pod that starts by evicting its own twin has gained nothing.
        if not twins.isdisjoint(evicts):
            return None
        return Remedy(kind, change, run.starts_after, tuple(evicts))

    found = []
    for kind, ladders in _candidates(trail, simulation, copies).items():
        results = (ladder.climb(partial(works, kind)) for ladder in ladders)
        if (remedy := next(filter(None, results), None)) is not None:
            found.append(remedy)
    return found


def _twins(trail: Trail, simulation: Simulation) -> set[str]:
    """For a pod, all that have its controller."""
    if trail.subject.kind != Pod.KIND.name or not (owner := trail.pending[0].metadata.controller):
        return set()
    parent = Subject(owner.kind, trail.subject.namespace, owner.name)
    return {str(pod.ref) for pod in parent.pods(simulation.server)}


def _candidates(
    trail: Trail, simulation: Simulation, copies: Copies
) -> dict[str, Iterator[Ladder]]:
    server = simulation.server
    templates = Templates(trail, server)
    return {
        "resume": concessions.resumed(trail, server),
        "queue": capacity.open_queue(trail, simulation),
        "quota": capacity.more_quota(trail, simulation, copies),
        "nodes": capacity.more_nodes(trail, simulation),
        "priority": concessions.higher_priority(trail, templates, server),
        "toleration": concessions.tolerations(trail, templates, simulation),
        "request": concessions.smaller_request(trail, templates),
    }
