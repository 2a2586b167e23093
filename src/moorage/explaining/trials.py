"""Plays a cluster forward, changed or as it is, until a subject starts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorage.explaining.changes.edits import Edit, apply
from moorage.explaining.names import Names
from moorage.explaining.progress import Progress
from moorage.explaining.subjects import Subject
from moorage.explaining.trail import Trail
from moorage.kube.cluster_api import MachineDeployment, MachinePool
from moorage.kube.errors import BadValue
from moorage.kube.job import Job
from moorage.kube.karpenter import NodeClaim
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.simulation.actors.kubelets import Kubelets
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored

_IDLE_MOMENTS_IN_FULL = 10
_IDLE_STRIDE = 0.05
"""Of the time played so far. Periodic passes that change nothing are taken in such strides."""
_ROUND_WORK = 2
_BUSY_ROUND_WORK = 50
"""Of a step of the engine that wrote nothing and has more to do. A write is one unit of work."""


class Victim(NamedTuple):
    """A pod that a run evicted, or a Workload that runs none."""

    name: str
    job: str
    """What its user knows it as."""
    is_simulated: bool = False


class Run(NamedTuple):
    """The outcome of playing a cluster forward: whether and when the subject started."""

    starts_after: float | None
    played: float
    """In seconds, as is `starts_after`."""
    is_cut_short: bool = False
    """There was more to play, but it took too much work."""
    evicted: Mapping[Victim, float] = {}
    """Others' pods, and Workloads that run none, with the time of each."""
    has_ended: bool = False
    """The subject failed or expired while it waited."""


def come_to_rest(simulation: Simulation) -> None:
    """Let the engine decide all that it can at this moment. No pod starts or ends."""
    server = simulation.server
    # What a dump's Jobs and node groups do next depends on what moorage decides.
    for type_ in (Job, MachineDeployment, MachinePool, NodeClaim):
        for each in list(server[type_]):
            if not (isinstance(each.view, Job) and (each.view.ending or each.view.spec.suspend)):
                server.amend(each, dict(each.body), each.view)
    for kind in server.job_kinds:
        for each in list(server[kind.object_type]) if kind.object_type.KIND.is_operated else ():
            if not (kind.verdict(each.view) or kind.is_suspended(each.view)):
                server.amend(each, dict(each.body), each.view)
    simulation.settle()
    # They only set their timers now, once for all the copies that are played.
    Kubelets(server, overdue_run_on=True)


def play(
    simulation: Simulation,
    trail: Trail,
    edits: Sequence[Edit] = (),
    *,
    seconds: float,
    most_work: int,
) -> Run:
    """Apply the edits, and play until the subject starts or the time or the work runs out.

    This uses the simulation up. The limit is on work, so that no answer depends on the machine.
    """
    server, start, subject = simulation.server, simulation.now, trail.subject
    progress, evicted = Progress(subject, simulation, trail.pods), dict[Victim, float]()
    names = Names(simulation)

    def note_eviction(old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if old is None or not old.view.spec.node_name or old.view.is_leaving:
            return
        is_ousted = (new is None or new.view.is_leaving) and not old.view.is_finished
        if is_ousted and not subject.has(old.view, server):
            pod = old.view
            evicted[Victim(str(pod.ref), names.of(pod), names.is_simulated(pod))] = simulation.now

    def note_preemption(old: Stored[Workload] | None, new: Stored[Workload] | None) -> None:
        if old is None or new is None or old.view.has("Evicted") or not new.view.has("Evicted"):
            return
        runs_pods = old.view.has("Admitted") and old.view.metadata.owner_references
        if not runs_pods and Subject.of(new.view) != subject:
            name = str(Subject.of(new.view))
            evicted[Victim(name, names.translated(name))] = simulation.now

    server[Pod].listen(note_eviction)
    server[Workload].listen(note_preemption)
    try:
        apply(edits, server)
    except BadValue:
        return Run(None, 0)
    meter, idle = _Meter(simulation), 0
    while True:
        version = server.version
        simulation.settle()
        played = simulation.now - start
        if progress.has_started:
            return Run(played, played, evicted=evicted)
        if progress.ending:
            return Run(None, played, evicted=evicted, has_ended=True)
        idle = idle + 1 if server.version == version else 0
        moment = _next_moment(simulation, played * _IDLE_STRIDE * (idle > _IDLE_MOMENTS_IN_FULL))
        is_over = moment is None or moment > start + seconds
        if moment is None or is_over or meter.work > most_work:
            return Run(None, played, not is_over, evicted)
        server.clock.now = moment


class _Meter:
    """Counts the work that a run has done, against its limit."""

    def __init__(self, simulation: Simulation) -> None:
        self.work = 0
        self._simulation = simulation
        self._version = simulation.server.version
        simulation.round_listeners.append(self._on_round)

    def _on_round(self) -> None:
        version = self._simulation.server.version
        writes, self._version = version - self._version, version
        is_thinking = not writes and self._simulation.engine.is_busy
        self.work += writes + (_BUSY_ROUND_WORK if is_thinking else _ROUND_WORK)


def _next_moment(simulation: Simulation, stride: float) -> float | None:
    engine = simulation.engine
    wake_at = None if engine.wake_at is None else max(engine.wake_at, simulation.now + stride)
    moments = (wake_at, engine.awaited_at, simulation.server.clock.next_at)
    return min((each for each in moments if each is not None), default=None)
