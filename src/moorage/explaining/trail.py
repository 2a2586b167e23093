"""Follows an object through queue, quota, checks, provisioning, gang and nodes.

The words are those that each feature recorded when it refused.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from moorage.explaining.autoscalers import Advice, Autoscalers
from moorage.explaining.names import Names
from moorage.explaining.nearest import Miss, nearest_nodes
from moorage.explaining.progress import Progress
from moorage.explaining.subjects import Subject, workload_of
from moorage.kube import kueue
from moorage.kube.conditions import find_condition, find_true, is_true
from moorage.kube.controllers import StatefulSet
from moorage.kube.job import Job
from moorage.kube.job_objects import JobObject
from moorage.kube.meta import ApiObject
from moorage.kube.node import Node
from moorage.kube.planning import planned_start
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GROUP_TYPES, gang_key
from moorage.kube.provisioning import FAILED, PROVISIONED, ProvisioningRequest, consumed_request
from moorage.kube.quantity import format_amount
from moorage.kube.reservation import NOMINATED, Reservation
from moorage.kube.times import format_time
from moorage.kube.workload import Workload
from moorage.kube.writes import Event
from moorage.placement.units import PodSet, Unit
from moorage.provisioning.scale_up.estimates import why_no_group_helps
from moorage.queueing.workloads import refusal as queueing
from moorage.report.text import counted, rounded_amount, some_of
from moorage.reservations.spec import read_spec
from moorage.simulation.driver import Simulation
from moorage.simulation.merging import dig
from moorage.simulation.shelf import Stored


class Stage(Enum):
    """A step on a subject's way to running, at which it may wait."""

    OWNER = "owner"
    """It is suspended or gated, or has no pods."""
    QUEUE = "queue"
    QUOTA = "quota"
    CHECKS = "checks"
    PROVISIONING = "provisioning"
    GANG = "gang"
    NODES = "nodes"
    PREEMPTION = "preemption"
    STARTED = "started"
    ENDED = "ended"


_OF_QUEUEING = {
    queueing.AdmissionStage.FLAVOR: Stage.QUOTA,
    queueing.AdmissionStage.QUOTA: Stage.QUOTA,
    queueing.AdmissionStage.ROOM: Stage.NODES,
    queueing.AdmissionStage.PREEMPTION: Stage.PREEMPTION,
    queueing.AdmissionStage.CHECKS: Stage.CHECKS,
}
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")


@dataclass(slots=True)
class Trail:
    """The stages that a subject has passed, and what keeps it at the last."""

    subject: Subject
    pods: list[Pod]
    stage: Stage = Stage.STARTED
    steps: list[tuple[Stage, str]] = field(default_factory=list)
    nearest: list[Miss] = field(default_factory=list)
    pending: list[Pod] = field(default_factory=list)
    waiting: queueing.WaitingWorkload | None = None
    """Of its Workload, while that is not admitted."""
    unseated: Sequence[PodSet] = ()
    """The pods that found no room."""
    promised_start: float | None = None
    """Of its plan, if it has one. Infinity is an unknown time."""
    is_stuck_on_node: bool = False
    """It has its nodes, but a kubelet cannot run one of its containers."""
    is_booking: bool = False
    """It is a Reservation whose start is still ahead, so getting a node only books it."""

    @property
    def is_waiting(self) -> bool:
        return self.stage not in (Stage.STARTED, Stage.ENDED)

    def passes(self, stage: Stage, text: str) -> None:
        self.steps.append((stage, text))

    def stops(self, stage: Stage, text: str) -> None:
        self.stage = stage
        self.steps.append((stage, text))


def follow(progress: Progress, simulation: Simulation) -> Trail:
    """Trace a subject to where it waits. The engine must have come to rest."""
    names = Names(simulation)
    trail = Trail(progress.subject, [*progress.pods.values()])
    _Tracer(trail, simulation, names).follow(progress)
    for advice in _on_autoscalers(trail, simulation):
        trail.passes(Stage.PROVISIONING, str(advice))
    trail.steps = [(stage, names.translated(text)) for stage, text in trail.steps]
    misses = nearest_nodes(simulation.engine.core.placer, trail.unseated, names.of)
    trail.nearest = [each._replace(why=names.translated(each.why)) for each in misses]
    return trail


def _on_autoscalers(trail: Trail, simulation: Simulation) -> Iterable[Advice]:
    if not trail.unseated:
        return ()
    if trail.waiting is not None:
        return Autoscalers(simulation).for_workload(trail.waiting)
    who, is_gang = trail.unseated[0].who, trail.stage is Stage.GANG
    return Autoscalers(simulation).for_others(who, is_gang=is_gang)


class _Tracer:
    """Builds one trail, stage by stage."""

    def __init__(self, trail: Trail, simulation: Simulation, names: Names) -> None:
        self.trail = trail
        self._names = names
        self._simulation = simulation
        self._server = simulation.server
        self._engine = simulation.engine
        self._core = simulation.engine.core

    def follow(self, progress: Progress) -> None:
        trail = self.trail
        stored = trail.subject.stored(self._server)
        view = stored.view if stored else None
        if isinstance(view, ProvisioningRequest):
            return self._request(view)
        if isinstance(view, Reservation):
            expiry = read_spec(view, self._core.cluster).expiry
            if expiry and expiry.warning:
                trail.passes(Stage.OWNER, expiry.warning)
        if ending := progress.ending:
            return trail.stops(Stage.ENDED, ending)
        if isinstance(view, Reservation):
            return self._reservation(view)
        pods = trail.pods
        if view and (why := self._last_told(view, lambda event: event.reason == "NotQueued")):
            trail.passes(Stage.QUEUE, why)
        if view and (cause := self._server.stalled_jobs.get(view.ref)) and not pods:
            return trail.stops(Stage.OWNER, cause)
        if progress.has_started:
            return self._started(pods)
        return self._waits(stored)

    def _waits(self, stored: Stored[Any] | None) -> None:
        trail, pods, view = self.trail, self.trail.pods, stored.view if stored else None
        trail.pending = [pod for pod in pods if pod.is_pending]
        is_set = isinstance(view, StatefulSet) and kueue.QUEUE_NAME in view.metadata.labels
        is_whole = is_set or isinstance(view, Job | Workload | JobObject)
        queued = view if is_whole else next(iter(trail.pending), None)
        if queued is not None and not self._is_admitted(queued):
            return None
        if trail.pending:
            return self._pods(pods)
        kind = self._server.job_kinds.of(view.KIND) if view else None
        if (isinstance(view, Job) and view.spec.suspend) or (
            view and kind and kind.is_suspended(view)
        ):
            return trail.stops(Stage.OWNER, "it is suspended, and in no queue that would resume it")
        if stored and dig(stored.body, "spec", "replicas") == 0:
            return trail.stops(Stage.OWNER, "it is scaled to 0 replicas")
        if pods and all(pod.is_finished for pod in pods):
            return trail.stops(Stage.ENDED, "all its pods have finished")
        return trail.stops(Stage.OWNER, "it has no pod that waits for a node; see its controller")

    def _started(self, pods: list[Pod]) -> None:
        trail = self.trail
        trail.stops(Stage.STARTED, _whereabouts(pods))
        named = dict.fromkeys(pod.spec.node_name for pod in pods if not pod.is_finished)
        if gone := [name for name in named if name and not self._server[Node].get(name)]:
            trail.passes(Stage.STARTED, f"there is no Node named {some_of(gone)}")
        if stuck := next(filter(None, map(_stuck_container, pods)), ""):
            trail.is_stuck_on_node = True
            trail.passes(Stage.STARTED, stuck)

    def _is_admitted(self, of: ApiObject) -> bool:
        """Whether the subject is admitted, or needs no admission."""
        workload = of if isinstance(of, Workload) else workload_of(of, self._server)
        if workload is None:
            if queue := of.metadata.labels.get(kueue.QUEUE_NAME):
                why = self._last_told(of, lambda event: event.type == "Warning")
                why = why or self._outside_the_pool(of, queue) or "its group is not complete"
                self.trail.stops(Stage.QUEUE, f"it has no Workload in LocalQueue {queue}: {why}")
            return not queue
        if (waiting := self._simulation.engine.status().quota.waiting_for(workload)) is not None:
            self._queue(workload, waiting)
            return False
        if evicted := find_true(workload.status.conditions, "Evicted"):
            self.trail.stops(Stage.QUEUE, f"Workload {workload.ref} is evicted: {evicted.message}")
            return False
        if admission := workload.status.admission:
            queue = admission.cluster_queue
            self.trail.passes(Stage.QUEUE, f"Workload {workload.ref} is admitted by {queue}")
        return True

    def _outside_the_pool(self, of: ApiObject, queue: str) -> str:
        if self._engine.status().quota.serves(of.metadata.namespace, queue):
            return ""
        return "that queue is missing, or its flavors do not lie in the scheduler's node pool"

    def _queue(self, workload: Workload, waiting: queueing.WaitingWorkload) -> None:
        trail, refusal = self.trail, waiting.refusal
        trail.waiting, trail.unseated = waiting, refusal.unseated
        self._note_promise(workload)
        stage = _OF_QUEUEING.get(refusal.stage, Stage.QUEUE)
        trail.passes(Stage.QUEUE, _place(waiting))
        if stage is Stage.CHECKS:
            trail.passes(Stage.QUOTA, "it is reserved")
        trail.stops(stage, refusal.message)
        if waiting.cause:
            trail.passes(stage, waiting.cause)
        if refusal.may_order and (requests := self._engine.requests):
            groups = requests.supply.estimator.verdicts(refusal.unseated[0])
            trail.passes(Stage.PROVISIONING, why_no_group_helps(groups))
        for shortage in refusal.shortages:
            trail.passes(Stage.QUOTA, _shortage(shortage, waiting.holders))
        for standing in waiting.standings:
            trail.passes(Stage.QUOTA, standing)
        if refusal.waits_for:
            trail.passes(stage, f"it waits for {some_of([*map(str, refusal.waits_for)])}")
        for each in self._server[ProvisioningRequest] if stage is Stage.CHECKS else ():
            owner, conditions = each.view.metadata.controller, each.view.status.conditions
            is_open = not (is_true(conditions, PROVISIONED) or is_true(conditions, FAILED))
            if is_open and owner and owner.uid == workload.metadata.uid:
                self._request(each.view)

    def _request(self, request: ProvisioningRequest) -> None:
        trail, requests, conditions = self.trail, self._engine.requests, request.status.conditions
        assert requests is not None
        is_subject = Subject.of(request) == trail.subject
        lead = "" if is_subject else f"ProvisioningRequest {request.ref}: "
        stage = Stage.PROVISIONING
        if is_subject and is_true(conditions, FAILED):
            stage = Stage.ENDED
        elif is_subject and is_true(conditions, PROVISIONED):
            stage = Stage.STARTED
        if request.ref not in requests.refs(waiting_only=False):
            name = request.spec.provisioning_class_name
            return trail.stops(stage, f"{lead}another controller answers the class {name}")
        _, message, unmet = requests.judge(request.ref)
        trail.stops(stage, lead + (unmet.headline if unmet else message))
        if unmet is not None and unmet.groups is not None:
            trail.passes(stage, why_no_group_helps(unmet.groups))
        if unmet is not None and unmet.shortfall.pod_set is not None:
            trail.unseated = [unmet.shortfall.pod_set]
        return None

    def _reservation(self, reservation: Reservation) -> None:
        trail, status = self.trail, reservation.status
        start = read_spec(reservation, self._core.cluster).span.start
        trail.is_booking = start > self._core.cluster.clock.now
        if status.node_name:
            when = f", from {format_time(start)}" if trail.is_booking else ""
            return trail.stops(Stage.STARTED, f"{status.phase} on node {status.node_name}{when}")
        self._note_promise(reservation)
        refused = find_condition(status.conditions, "Scheduled")
        message = (refused and refused.message) or "it has not been tried"
        if NOMINATED in reservation.metadata.annotations:
            return trail.stops(Stage.PREEMPTION, message)
        stage = Stage.GANG if message.startswith("gang ") else Stage.NODES
        return self._room(reservation, stage, message)

    def _pods(self, pods: list[Pod]) -> None:
        trail, pod = self.trail, self.trail.pending[0]
        if trail.subject.kind != Pod.KIND.name:
            live = sum(not (each.is_finished or each.is_leaving) for each in pods)
            text = f"{len(trail.pending):,} of {counted(live, 'pod')} without a node"
            known = next((p for p in trail.pending if not self._names.is_simulated(p)), None)
            trail.passes(Stage.OWNER, f"{text}, such as {known.metadata.name}" if known else text)
        if gates := ", ".join(gate.name for gate in pod.spec.scheduling_gates):
            return trail.stops(Stage.OWNER, f"waiting for scheduling gates: {gates}")
        key = gang_key(pod)
        group = key and self._server[GROUP_TYPES[key.dialect]].get(key.name, key.namespace)
        for each in (*([group.view] if group else ()), *trail.pending):
            self._note_promise(each)
        judgement = self._engine.explain(pod)
        refused = find_condition(pod.status.conditions, "PodScheduled")
        message = (refused and refused.message) or judgement.message
        if node := pod.status.nominated_node_name:
            trail.stops(Stage.PREEMPTION, message)
            return trail.passes(Stage.PREEMPTION, self._awaited_on(node))
        gang = judgement.gang
        is_short = gang is not None and gang.fitting < max(1, gang.needed)
        self._room(pod, Stage.GANG if is_short else Stage.NODES, message)
        name = consumed_request(pod.metadata.annotations) or ""
        request = self._server[ProvisioningRequest].get(name, pod.ref.namespace)
        if request and not is_true(request.view.status.conditions, PROVISIONED):
            self._request(request.view)
        return None

    def _room(self, of: Pod | Reservation, stage: Stage, message: str) -> None:
        trail = self.trail
        trail.stops(stage, message)
        units = (each.unit for each in self._core.refused())
        if (unit := next((each for each in units if _is_in(of, each)), None)) is None:
            return
        trail.unseated = unit.pod_sets
        if ordered := self._nodes_on_order(unit):
            trail.stops(Stage.PROVISIONING, f"it has room on {counted(ordered, 'node')} on order")
        elif why := self._last_told(of, lambda event: event.reason == "NotTriggerScaleUp"):
            trail.passes(Stage.PROVISIONING, why)

    def _note_promise(self, of: ApiObject) -> None:
        self.trail.promised_start = self.trail.promised_start or planned_start(of)

    def _nodes_on_order(self, unit: Unit) -> int:
        held = self._engine.status().held_room()
        return sum(each.ordered_nodes for each in held if each.owner == unit.owner)

    def _awaited_on(self, node: str) -> str:
        row = self._core.ledger.nodes.get(node)
        leaving = [
            str(each.pod.ref) for each in (row.occupants if row else ()) if each.pod.is_leaving
        ]
        return f"its room on {node} is kept; yet to leave: {some_of(leaving) or 'none there'}"

    def _last_told(self, of: ApiObject, is_wanted: Callable[[Event], bool]) -> str:
        events = (event for event, *_ in reversed(self._server.events))
        told = (each for each in events if each.target == of.ref and is_wanted(each))
        return next((each.message for each in told), "")


def _is_in(of: Pod | Reservation, unit: Unit) -> bool:
    uid = of.metadata.uid
    return unit.owner.uid == uid or any(each.who.pod.metadata.uid == uid for each in unit.pod_sets)


def _stuck_container(pod: Pod) -> str:
    status = pod.status
    for each in (*status.init_container_statuses, *status.container_statuses):
        reason = each.state.waiting.reason if each.state.waiting else ""
        if reason not in _ON_ITS_WAY and not (pod.is_finished or pod.is_leaving):
            return f"container {each.name} of {pod.ref} waits: {reason}; see kubectl describe pod"
    return ""


def _whereabouts(pods: list[Pod]) -> str:
    bound = [pod for pod in pods if pod.spec.node_name and not (pod.is_finished or pod.is_leaving)]
    nodes = some_of(list(dict.fromkeys(pod.spec.node_name for pod in bound)))
    if len(pods) <= 1:
        return f"on node {nodes}" if pods else "admitted"
    more = sum(pod.is_pending for pod in pods)
    return f"{counted(len(bound), 'pod')} on {nodes}" + (f"; {more:,} more pending" if more else "")


def _place(waiting: queueing.WaitingWorkload) -> str:
    where = f"LocalQueue {waiting.local_queue}"
    if waiting.cluster_queue:
        where = f"ClusterQueue {waiting.cluster_queue}"
    number = f"number {waiting.position:,} " if waiting.position else ""
    return f"Workload {waiting.workload} is {number}in {where}, at priority {waiting.priority}"


def _shortage(shortage: queueing.Shortage, holders: Sequence[queueing.QuotaHolder]) -> str:
    (flavor, resource), wanted, available, most = shortage
    free, whole = (rounded_amount(resource, max(0, each)) for each in (available, most))
    text = f"it needs {format_amount(resource, wanted)} {resource} of {flavor}"
    text += f", and {free} of {whole} is free"
    held = [
        f"{each.workload} ({rounded_amount(resource, each.amount)} in {each.cluster_queue}"
        + (f", which borrows {rounded_amount(resource, each.borrowed)})" if each.borrowed else ")")
        for each in holders
        if each.flavor_resource == shortage.flavor_resource
    ]
    return f"{text}; held by {', '.join(held[:3])}{', ...' * (len(held) > 3)}" if held else text
