"""Tells a small simulation in sentences, each from something that happened in it."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from moorage.holds.policy import RESERVATION
from moorage.kube.conditions import is_true
from moorage.kube.gpu import FULL, WHOLE_GPU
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
from moorage.report.page.tiles import Gpus, gpus_of
from moorage.report.stranded import USABLE, stranded, stranded_lines
from moorage.report.text import counted, rounded_amount, some_of
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored
from moorage.status.loads import NodeLoads

_WIDTH = 100
_MOST_NODES = 64
Told = tuple[str, str]
"""The feature, and the sentence."""


class Story:
    """Collects the sentences of the demo's run. Make it before the simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._server = simulation.server
        self._ledger = simulation.engine.core.ledger
        self._loads = NodeLoads(simulation.engine.core)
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
        self._loads.refresh()
        found = stranded(self._simulation.engine)
        nodes = sorted(each for each in self._loads.by_node.values() if each.devices)
        if not nodes:
            return
        yield "GPUs at the end (# running, h held, x stranded, . free):"
        line = ""
        for node in nodes[:_MOST_NODES]:
            causes = found.cause[:, node.row_index].tolist()
            drawn = printable(f"{node.name} [{''.join(map(_cells, gpus_of(node, causes)))}]")
            if line and len(line) + len(drawn) + 3 > _WIDTH:
                yield line
                line = ""
            line += f"   {drawn}" if line else f"  {drawn}"
        yield line
        if rest := nodes[_MOST_NODES:]:
            yield f"  and {counted(len(rest), 'more node')}; --report draws them all"
        if why := list(stranded_lines(found)):
            yield f"  {' '.join(line.strip() for line in why)}"

    def _on_change(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if old is None or new is None:
            return
        was, now = old.view, new.view
        name = now.metadata.name
        if isinstance(now, Node):
            for taint in (each for each in now.spec.taints if each not in was.spec.taints):
                self._news.append(("", f"Node {name} gets the taint `{taint.key}`."))
        elif isinstance(now, ProvisioningRequest) and _is_provisioned(now) > _is_provisioned(was):
            nodes = _nodes_of(self._holds_of(now.ref))
            sentence = f"{nodes} are up, and kept for the request `{name}`."
            self._news.append(("provisioning", sentence))

    def _tell_moment(self) -> None:
        events = self._events.copy()
        self._events.clear()
        told = [*self._news, *filter(None, map(self._of_event, events))]
        told += [*self._starts(events), *self._new_waits()]
        self._news = []
        seconds = self._simulation.now - self._simulation.start
        self._told += [(seconds, *each) for each in told]

    def _of_event(self, event: Event) -> Told | None:
        about = event.target
        match about.kind.name, event.reason:
            case "Reservation", "Scheduled":
                holds = self._holds_of(about)
                if gpus := _gpus_in(holds):
                    kept = f"`{about.name}` keeps {gpus} on {_nodes_of(holds)}"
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
            case "Job", "FinishedWorkload":
                return "", f"Job `{about.name}` finishes."
            case _, "ScaledUpGroup":
                return "provisioning", f"The node group `{about.name}` is {event.message}."
            case "Pod", "Descheduled":
                return self._move(about)
            case "Pod", "FailedScheduling":
                return self._refusal(about)
        return None

    def _later_start_of(self, booking: Ref) -> str:
        simulation = self._simulation
        start = min(each.span.start for each in simulation.engine.core.holds.owned_by(booking))
        return (
            f", from {format_duration(start - simulation.start)}" if start > simulation.now else ""
        )

    def _admission(self, about: Ref) -> Told:
        holds, stored = self._holds_of(about), self._server.find(about)
        limit = stored and stored.view.spec.maximum_execution_time_seconds
        later = (held for each in holds for held in self._simulation.engine.core.ahead.on(each.row))
        passed = next((each for each in later if self._came_after(about, each.unit.owner)), None)
        if limit and passed:
            gap = f"fills the gap before {self._job(passed.unit.owner)}"
            return "planning", f"{self._job(about)} {gap}: its limit is {format_duration(limit)}."
        if not holds:
            return "queueing", f"{self._job(about)} is admitted."
        cpus = rounded_amount(CPU, sum(each.amounts.get(CPU, 0) for each in holds))
        room = f"{_gpus_in(holds) or f'{cpus} CPUs'} on {_nodes_of(holds)}"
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
        judged = self._simulation.engine.explain(stored.view)
        asked = self._simulation.engine.core.applicant(stored.view).shape.requests
        if gpus := asked.get(WHOLE_GPU):
            wants = f"it wants {counted(gpus, 'GPU')} on one node"
            fits = f"{sum(node.fits for node in judged.nodes)} of {len(judged.nodes)} nodes fit"
            return "scheduling", f"Pod `{about.name}` waits: {wants}, and {fits}."
        return "scheduling", f"Pod `{about.name}` waits: {judged.message}"

    def _starts(self, events: list[Event]) -> Iterator[Told]:
        """Tell of the pods just bound that are news: gangs, and the owners of Reservations."""
        gangs: dict[str, list[Occupant]] = {}
        owners: dict[str, list[Occupant]] = {}
        bound = (event.target.uid for event in events if event.reason == "Scheduled")
        for occupant in filter(None, map(self._ledger.pods.get, bound)):
            if (gang := self._simulation.engine.core.cluster.gangs.of(occupant.pod)) is not None:
                gangs.setdefault(gang.ref.name, []).append(occupant)
            for hold in occupant.around():
                if hold.policy is RESERVATION and _gpus_in([occupant]):
                    owners.setdefault(hold.owner.name, []).append(occupant)
        for name, occupants in gangs.items():
            pods = f"{counted(len(occupants), 'pod')} with {_gpus_in(occupants)}"
            yield "gangs", f"The gang `{name}` starts, all or none: {pods}."
        for name, occupants in owners.items():
            pods = f"{counted(len(occupants), 'pod')} with {_gpus_in(occupants)}"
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
        unit = {WHOLE_GPU: "GPUs", CPU: "CPUs"}.get(resource, resource)
        has = f"{self._job(largest.workload)} has {rounded_amount(resource, largest.amount)}"
        return f"it needs {rounded_amount(resource, wanted)} {unit}, and {has}"

    def _job(self, workload: Ref) -> str:
        stored = self._server.find(workload)
        owner = stored and stored.view.metadata.controller
        return (
            f"{owner.kind} `{owner.name}`" if owner else f"{workload.kind.name} `{workload.name}`"
        )

    def _occupants(self) -> Iterable[Occupant]:
        return (occupant for row in self._ledger.nodes for occupant in row.occupants)

    def _holds_of(self, owner: Ref) -> list[Occupant]:
        return [
            hold for held in self._simulation.engine.core.holds.owned_by(owner) for hold in held
        ]


def _is_provisioned(request: ProvisioningRequest) -> bool:
    return is_true(request.status.conditions, PROVISIONED)


def _nodes_of(occupants: list[Occupant]) -> str:
    names = sorted({occupant.row.name for occupant in occupants})
    return " and ".join(names) if len(names) < 3 else some_of(names)


def _gpus_in(occupants: list[Occupant]) -> str:
    count = sum(occupant.amounts.get(WHOLE_GPU, 0) for occupant in occupants)
    return counted(count, "GPU") if count else ""


def _cells(gpus: Gpus) -> str:
    idle = FULL - gpus.running - gpus.held
    shares = {"#": gpus.running, "h": gpus.held, "." if gpus.cause == USABLE else "x": idle}
    return max(shares, key=shares.__getitem__) * gpus.number
