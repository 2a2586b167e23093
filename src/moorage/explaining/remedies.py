"""What would start a waiting subject, and when it starts if nothing is done."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from moorage.explaining.changes import (
    cluster,
    limits,
    moves,
    queues,
    topology,
    workload,
)
from moorage.explaining.changes.edits import Templates
from moorage.explaining.changes.sized import Change, SizedChange
from moorage.explaining.copies import Copies
from moorage.explaining.names import Names
from moorage.explaining.subjects import Subject
from moorage.explaining.trail import Trail
from moorage.explaining.trials import Run, Victim, play
from moorage.kube.pod import Pod
from moorage.simulation.driver import Simulation

MOVES = "moves"
_KINDS = (
    "resume",
    "queue",
    "uncordon",
    "limit",
    "quota",
    "nodes",
    MOVES,
    "priority",
    "toleration",
    "topology",
    "request",
    "pods",
)

TRIAL_SECONDS = 30 * 60
"""Enough for nodes to boot and for victims to leave."""
FORECAST_SECONDS = 30 * 24 * 3600
_MOST_MOVES = 100
_TRIAL_WORK = 15_000
_FORECAST_WORK = 25_000
"""In `play`'s units. Ten thousand take a second or two."""


class Remedy(NamedTuple):
    """A change that starts the subject, with how soon and whom that evicts."""

    kind: str
    change: Change
    starts_after: float
    evicts: tuple[Victim, ...]


class Prospects(NamedTuple):
    """What happens to a subject if nothing is done, and the remedies that were found."""

    unaided: Run
    remedies: Sequence[Remedy] = ()
    """Of each kind the first that works, which means that it starts sooner than it would anyway."""
    cut_short: Sequence[str] = ()
    """The kinds with no remedy of which some trial was not played to its end."""


def prospects(trail: Trail, simulation: Simulation, copies: Copies) -> Prospects:
    server = simulation.server
    templates, twins = Templates(trail, simulation), _twins(trail, simulation)
    # The search for moves is the slowest, so it runs beside all else.
    moved = copies.start(partial(_try_moves, trail)) if trail.unseated else lambda: None
    unaided = copies.run(
        lambda copy: play(copy, trail, seconds=FORECAST_SECONDS, most_work=_FORECAST_WORK)
    )
    trials = _Trials(trail, copies, unaided, twins)

    def higher_priority() -> Iterator[SizedChange]:
        if trail.waiting is None:
            # A pod's preemption needs this index, and each trial would build it for itself alone.
            simulation.engine.core.preemption.candidates.refresh()
        yield from workload.higher_priority(trail, templates, server)

    changes = {
        "resume": workload.resumed(trail, server),
        "queue": queues.usable_queue(trail, templates, server),
        "uncordon": cluster.uncordoned(trail, simulation),
        "limit": limits.shorter_limit(trail, templates, simulation),
        "quota": cluster.more_quota(trail, simulation, copies),
        "nodes": cluster.more_nodes(trail, simulation),
        "priority": higher_priority(),
        "toleration": workload.tolerations(trail, templates, simulation),
        "topology": topology.looser_level(trail, templates, server),
        "request": workload.smaller_request(trail, templates),
        "pods": workload.fewer_pods(trail, templates, server),
    }
    if unaided.starts_after == 0:
        changes = {}
    searches = [partial(trials.first, *each) for each in changes.items()]
    found = dict(zip(changes, copies.side_by_side(searches), strict=True))
    if (tried := moved()) is not None:
        found[MOVES] = trials.judge(MOVES, *tried)
    in_order = [(kind, found[kind]) for kind in _KINDS if kind in found]
    working = [each.remedy for _, each in in_order if each.remedy]
    return Prospects(unaided, working, [kind for kind, each in in_order if each.is_cut_short])


def _try_moves(trail: Trail, copy: Simulation) -> tuple[Change, Run] | None:
    begun = moves.begin_moves(trail, copy)
    if not 0 < len(begun) <= _MOST_MOVES:
        return None
    text = Names(copy).translated(moves.told(begun))
    run = play(copy, trail, seconds=TRIAL_SECONDS, most_work=_TRIAL_WORK)
    return Change(text, ()), run


class _Finding(NamedTuple):
    """The outcome of the search for one kind of remedy."""

    remedy: Remedy | None
    is_cut_short: bool = False


@dataclass(frozen=True, slots=True)
class _Trials:
    """Tries changes on copies of the cluster, and judges whether each is a remedy."""

    trail: Trail
    copies: Copies
    unaided: Run
    twins: set[str]

    @property
    def _seconds(self) -> float:
        anyway = self.unaided.starts_after
        return TRIAL_SECONDS if anyway is None else min(TRIAL_SECONDS, anyway - 1)

    def first(self, kind: str, changes: Iterator[SizedChange]) -> _Finding:
        tried: list[_Finding] = []

        def works(change: Change) -> Remedy | None:
            tried.append(self.judge(kind, change, self.copies.run(partial(self._play, change))))
            return tried[-1].remedy

        remedy = next(filter(None, (sized.smallest(works) for sized in changes)), None)
        return _Finding(remedy, remedy is None and any(each.is_cut_short for each in tried))

    def judge(self, kind: str, change: Change, run: Run) -> _Finding:
        if run.starts_after is None or run.starts_after > self._seconds:
            return _Finding(None, run.is_cut_short and run.played < self._seconds)
        evicts = [each for each, at in run.evicted.items() if self.unaided.evicted.get(each) != at]
        # A pod that starts by evicting its own twin has gained nothing.
        if kind != MOVES and not self.twins.isdisjoint(each.name for each in evicts):
            return _Finding(None)
        return _Finding(Remedy(kind, change, run.starts_after, tuple(evicts)))

    def _play(self, change: Change, copy: Simulation) -> Run:
        return play(copy, self.trail, change.edits, seconds=self._seconds, most_work=_TRIAL_WORK)


def _twins(trail: Trail, simulation: Simulation) -> set[str]:
    """For a subject that is a pod, find all pods that have its controller."""
    if trail.subject.kind != Pod.KIND.name or not (owner := trail.pending[0].metadata.controller):
        return set()
    parent = Subject(owner.kind, trail.subject.namespace, owner.name)
    return {str(pod.ref) for pod in parent.pods(simulation.server)}
