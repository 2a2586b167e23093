"""What would start a waiting subject, and when it starts if nothing is done."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from moorage.explaining import capacity, concessions, moves
from moorage.explaining.copies import Copies
from moorage.explaining.edits import Templates
from moorage.explaining.ladders import Change, Ladder
from moorage.explaining.subjects import Subject
from moorage.explaining.trail import Trail
from moorage.explaining.trials import Run, play
from moorage.kube.pod import Pod
from moorage.simulation.driver import Simulation

MOVES = "moves"

TRIAL_SECONDS = 30 * 60
"""Enough for nodes to boot and for victims to leave."""
FORECAST_SECONDS = 30 * 24 * 3600
_MOST_MOVES = 100
_TRIAL_CPU_SECONDS = 2
_FORECAST_CPU_SECONDS = 3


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
    server = simulation.server
    templates = Templates(trail, server)
    trials = _Trials(trail, copies, unaided, _twins(trail, simulation))
    # Moves and preemption both need this index, and a copy would build it for itself alone.
    simulation.engine.core.preemption.planner.residents.refresh()
    searches: list[Callable[[], Remedy | None]] = [
        lambda: trials.first("resume", concessions.resumed(trail, server)),
        lambda: trials.first("queue", capacity.open_queue(trail, simulation)),
        lambda: trials.first("quota", capacity.more_quota(trail, simulation, copies)),
        lambda: trials.first("nodes", capacity.more_nodes(trail, simulation)),
        lambda: copies.run(trials.moves) if trail.unseated else None,
        lambda: trials.first("priority", concessions.higher_priority(trail, templates, server)),
        lambda: trials.first("toleration", concessions.tolerations(trail, templates, simulation)),
        lambda: trials.first("request", concessions.smaller_request(trail, templates)),
    ]
    return [each for each in copies.side_by_side(searches) if each is not None]


@dataclass(frozen=True, slots=True)
class _Trials:
    trail: Trail
    copies: Copies
    unaided: Run
    twins: set[str]

    def first(self, kind: str, ladders: Iterator[Ladder]) -> Remedy | None:
        def works(change: Change) -> Remedy | None:
            return self.copies.run(partial(self._play, kind, change))

        return next(filter(None, (ladder.climb(works) for ladder in ladders)), None)

    def moves(self, copy: Simulation) -> Remedy | None:
        begun = moves.begin_moves(self.trail, copy)
        if not 0 < len(begun) <= _MOST_MOVES:
            return None
        return self._play(MOVES, Change(moves.told(begun), ()), copy)

    def _play(self, kind: str, change: Change, copy: Simulation) -> Remedy | None:
        seconds = min(TRIAL_SECONDS, (self.unaided.starts_after or FORECAST_SECONDS) - 1)
        run = play(copy, self.trail, change.edits, seconds=seconds, cpu_seconds=_TRIAL_CPU_SECONDS)
        evicts = [name for name, at in run.evicted.items() if self.unaided.evicted.get(name) != at]
        # A pod that starts by evicting its own twin has gained nothing.
        if run.starts_after is None or (kind != MOVES and not self.twins.isdisjoint(evicts)):
            return None
        return Remedy(kind, change, run.starts_after, tuple(evicts))


def _twins(trail: Trail, simulation: Simulation) -> set[str]:
    """For a pod, all that have its controller."""
    if trail.subject.kind != Pod.KIND.name or not (owner := trail.pending[0].metadata.controller):
        return set()
    parent = Subject(owner.kind, trail.subject.namespace, owner.name)
    return {str(pod.ref) for pod in parent.pods(simulation.server)}
