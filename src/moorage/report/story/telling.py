"""Tells a simulation in sentences, each from something that happened in it."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from moorage.holds.policy import RESERVATION
from moorage.kube.conditions import is_true
from moorage.kube.gpu import FULL, WHOLE_GPU, gpu_percent
from moorage.kube.job import Job
from moorage.kube.meta import Ref
from moorage.kube.node import Node
from moorage.kube.provisioning import PROVISIONED, ProvisioningRequest
from moorage.kube.quantity import CPU
from moorage.kube.reservation import ALLOCATED
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.kube.writes import Event
from moorage.ledger.occupants import Occupant
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.report.story.gpu_map import gpu_map_lines
from moorage.report.text import counted, rounded_amount, rounded_number, some_of
from moorage.reservations.spec import read_spec
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored
from moorage.status.history import JobName
from moorage.status.listing import why_pending
from moorage.status.naming import job_of, with_job_names
from moorage.status.sizes import size_of

_WIDTH = 100
_UNITS = {WHOLE_GPU: "GPU", CPU: "CPU"}
Told = tuple[str, str]
"""The feature, and the sentence."""


class Story:
    """Collects the sentences of the demo's run. Make it before the simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._server = simulation.server
        self._core = simulation.engine.core
        self._ledger = self._core.ledger
        self._told: list[tuple[float, str, str]] = []
        self._news: list[Told] = []
        self._events: list[Event] = []
        self._waiting: set[Ref] = set()
        self._promised: set[Ref] = set()
        self._server[Node].listen(self._on_change)
        self._server[ProvisioningRequest].listen(self._on_change)
        self._server.event_listeners.append(self._events.append)
        simulation.moment_listeners.append(self._tell_moment)

    def lines(self) -> Iterator[str]:
        length = format_duration(self._simulation.now - self._simulation.start)
        yield f"{length} in the life of a small GPU cluster, with every feature on one ledger."
        yield "It is simulated by the engine that `moorage run` uses, and told as it happened."
        yield ""
        yield from self._sentences(len(self._told))
        yield ""
        yield from self._gpu_map()

    def _sentences(self, most: int) -> Iterator[str]:
        last, told = None, self._told[:most]
        width = max([7, *(len(format_duration(seconds)) for seconds, _, _ in told)])
        for seconds, feature, sentence in told:
            start = (
                f"{'' if seconds == last else format_duration(seconds):>{width}}  {feature:<13} "
            )
            for line in textwrap.wrap(printable(sentence), _WIDTH - len(start)):
                yield start + line
                start = " " * len(start)
            last = seconds

    def _gpu_map(self) -> Iterator[str]:
        return gpu_map_lines(self._simulation.engine, _WIDTH)

    def _on_change(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if old is None or new is None:
            return
        was, now = old.view, new.view
        name = now.metadata.name
        if isinstance(now, Node):
            for taint in (each for each in now.spec.taints if each not in was.spec.taints):
                self._news.append(("", f"Node {name} gets the taint `{taint.key}`."))
        elif isinstance(now, ProvisioningRequest) and _is_provisioned(now) > _is_provisioned(was):
            holds = self._holds_of(now.ref)
            verb = "is" if len({each.row for each in holds}) == 1 else "are"
            sentence = (
                f"{_nodes_of(holds) or 'Nodes'} {verb} up, and kept for the request `{name}`."
            )
            self._news.append(("provisioning", sentence))

    def _tell_moment(self) -> None:
        events = self._events.copy()
        self._events.clear()
        told = [*self._news, *filter(None, map(self._of_event, events))]
        told += [*self._starts(events), *self._new_waits()]
        self._news = []
        seconds = self._simulation.now - self._simulation.start
        self._told += [(seconds, by, with_job_names(self._core, text)) for by, text in told]

    def _of_event(self, event: Event) -> Told | None:
        about = event.target
        match about.kind.name, event.reason:
            case "Reservation", "Scheduled":
                holds = self._holds_of(about)
                if holds and not self._is_for_a_move(about):
                    kept = f"`{about.name}` keeps {self._size_of(holds)} on {_nodes_of(holds)}"
                    when = self._later_start_of(about)
                    return "reservations", f"The Reservation {kept} for its owners{when}."
            case "Workload", "Admitted":
                return self._admission(about)
            case "Workload", "Preempted":
                namespace, _, name = (
                    event.message.partition("(")[2].partition(")")[0].partition("/")
                )
                heir = self._job(Ref(Workload.KIND, namespace, name))
                return "queueing", f"{self._job(about)} is preempted for {heir}."
            case "Job", "FinishedWorkload" if about.kind is Job.KIND:
                stored = self._server.find(about)
                has_failed = stored and stored.view.ending and stored.view.ending.type == "Failed"
                return "", f"Job `{about.name}` {'fails' if has_failed else 'finishes'}."
            case _, "ScaledUpGroup":
                verb = "is" if event.message.startswith("raised") else "has"
                return "provisioning", f"The node group `{about.name}` {verb} {event.message}."
            case "Pod", "Descheduled":
                return self._move(about)
            case "Pod", "FailedScheduling":
                return self._refusal(about)
        return None

    def _is_for_a_move(self, reservation: Ref) -> bool:
        stored = self._server.find(reservation)
        return stored is None or read_spec(stored.view, self._core.cluster).is_move

    def _later_start_of(self, booking: Ref) -> str:
        simulation = self._simulation
        start = min(each.span.start for each in simulation.engine.core.holds.owned_by(booking))
        return (
            f", from {format_duration(start - simulation.start)}" if start > simulation.now else ""
        )

    def _admission(self, about: Ref) -> Told:
        holds, stored = self._holds_of(about), self._server.find(about)
        limit = stored and stored.view.spec.maximum_execution_time_seconds
        later = (held for each in holds for held in self._core.ahead.on(each.row))
        passed = next((each for each in later if self._came_after(about, each.unit.owner)), None)
        if limit and passed:
            gap = f"fills the gap before {self._job(passed.unit.owner)}"
            return "planning", f"{self._job(about)} {gap}: its limit is {format_duration(limit)}."
        if not holds:
            return "queueing", f"{self._job(about)} is admitted."
        room = f"{self._size_of(holds)} on {_nodes_of(holds)}"
        return "queueing", f"{self._job(about)} is admitted, with quota and room: {room}."

    def _came_after(self, workload: Ref, other: Ref) -> bool:
        """Whether the Workload is no older than the other object, and so passes it."""
        own, theirs = self._server.find(workload), self._server.find(other)
        if own is None or theirs is None:
            return False
        return bool(own.view.metadata.created_at >= theirs.view.metadata.created_at)

    def _move(self, pod: Ref) -> Told | None:
        occupant = self._ledger.pods.get(pod.uid)
        if occupant is None:
            return None
        owner = occupant.pod.metadata.controller
        heirs = [each for each in self._occupants() if each.pod.metadata.controller == owner]
        newest = max(heirs, key=lambda each: each.pod.metadata.created_at)
        if owner is None or newest.row is occupant.row:
            return "descheduling", f"Pod {pod.name} is evicted from {occupant.row.name}."
        moved = f"{pod.name} moves from {occupant.row.name} to {newest.row.name}"
        held = ", into room held for it" if ALLOCATED in newest.pod.metadata.annotations else ""
        return "descheduling", f"Pod {moved}{held}."

    def _refusal(self, about: Ref) -> Told | None:
        stored = self._server.find(about)
        if stored is None or stored.view.spec.node_name:
            return None
        judged, job = self._simulation.engine.explain(stored.view), job_of(self._core, about)
        who = quoted(job) if job.kind == "Pod" else f"A pod of {quoted(job)}"
        if any(node.fits for node in judged.nodes):
            # It would fit alone, so its gang is what it waits for.
            why = why_pending(stored.view)
        elif gpus := self._core.applicant(stored.view).shape.requests.get(WHOLE_GPU):
            fits = f"0 of {len(judged.nodes)} nodes fit"
            why = f"it wants {counted(gpus, 'GPU')} on one node, and {fits}"
        else:
            why = judged.message
        return "scheduling", f"{who} waits: {why.removesuffix('.')}."

    def _starts(self, events: list[Event]) -> Iterator[Told]:
        """Tell of the pods just bound that are news: gangs, and the owners of Reservations."""
        gangs: dict[str, list[Occupant]] = {}
        owners: dict[str, list[Occupant]] = {}
        bound = (event.target.uid for event in events if event.reason == "Scheduled")
        for occupant in filter(None, map(self._ledger.pods.get, bound)):
            if (gang := self._core.cluster.gangs.of(occupant.pod)) is not None:
                # An operator names its job's gang with a UID.
                owner = gang.group.metadata.controller if gang.group else None
                gangs.setdefault((owner or gang.ref).name, []).append(occupant)
            for hold in occupant.around():
                if hold.policy is RESERVATION and not self._is_for_a_move(hold.owner):
                    owners.setdefault(hold.owner.name, []).append(occupant)
        for name, occupants in gangs.items():
            pods = f"{counted(len(occupants), 'pod')} with {self._size_of(occupants)}"
            yield "gangs", f"The gang `{name}` starts, all or none: {pods}."
        for name, occupants in owners.items():
            pods = f"{counted(len(occupants), 'pod')} with {self._size_of(occupants)}"
            yield "reservations", f"The owners of `{name}` come, and start in it at once: {pods}."

    def _new_waits(self) -> Iterator[Told]:
        waiting = list(
            filter(self._is_worth_telling, self._simulation.engine.status().quota.waiting())
        )
        known, self._waiting = self._waiting, {each.workload for each in waiting}
        self._promised &= self._waiting
        for each in waiting:
            if each.workload not in known:
                why = f" for quota: {self._lack_of(each)}" if each.holders else f": {each.why}"
                yield "queueing", f"{self._job(each.workload)} waits{why.removesuffix('.')}."
            is_told = each.workload in self._promised
            if not is_told and each.planned_start and each.planned_start < math.inf:
                self._promised.add(each.workload)
                by = format_duration(each.planned_start - self._simulation.start)
                yield "planning", f"{self._job(each.workload)} is promised a start by {by}."

    def _is_worth_telling(self, waiting: WaitingWorkload) -> bool:
        return bool(waiting.holders)

    def _lack_of(self, waiting: WaitingWorkload) -> str:
        largest = waiting.holders[0]
        resource, shortages = largest.flavor_resource.resource, waiting.refusal.shortages
        wanted = next(
            it.wanted for it in shortages if it.flavor_resource == largest.flavor_resource
        )
        has = f"{self._job(largest.workload)} has {rounded_amount(resource, largest.amount)}"
        return f"it needs {_amount_of(resource, wanted)}, and {has}"

    def _job(self, workload: Ref) -> str:
        return quoted(job_of(self._core, workload))

    def _size_of(self, occupants: list[Occupant]) -> str:
        """Tell the GPUs that some pods or holds take, or their CPUs if they take none."""
        percent = sum(
            size_of(self._core, each.pod).gpu_percent * each.pods
            if each.shape.wants_devices
            else gpu_percent(each.amounts)
            for each in occupants
        )
        if percent:
            return in_units(rounded_number(percent / FULL), "GPU")
        return _amount_of(CPU, sum(each.amounts.get(CPU, 0) for each in occupants))

    def _occupants(self) -> Iterable[Occupant]:
        return (occupant for row in self._ledger.nodes for occupant in row.occupants)

    def _holds_of(self, owner: Ref) -> list[Occupant]:
        return [hold for held in self._core.holds.owned_by(owner) for hold in held]


def _is_provisioned(request: ProvisioningRequest) -> bool:
    return is_true(request.status.conditions, PROVISIONED)


def _nodes_of(occupants: list[Occupant]) -> str:
    names = sorted({occupant.row.name for occupant in occupants})
    return " and ".join(names) if len(names) < 3 else some_of(names)


def quoted(job: JobName) -> str:
    return f"{job.kind} `{job.name}`"


def in_units(amount: str, unit: str) -> str:
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def _amount_of(resource: str, amount: int) -> str:
    number = rounded_amount(resource, amount)
    return in_units(number, _UNITS[resource]) if resource in _UNITS else f"{number} {resource}"
