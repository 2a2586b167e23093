"""Keeps quota for the bookings that name a LocalQueue, from their start until they end."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from moorage.feature import Core
from moorage.holds.hold_set import Change, HoldSet, Seats, Span
from moorage.holds.policy import BOOKING, RESERVATION
from moorage.kube.booking import STARTS_AT
from moorage.kube.gpu import as_placed
from moorage.kube.kueue import QUEUE_NAME, LocalQueue
from moorage.kube.pod import Pod
from moorage.kube.requests import pod_requests
from moorage.kube.times import format_time
from moorage.kube.workload import MAIN
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.applicant import Applicant
from moorage.queueing.admission.planning.flavors import amounts_of
from moorage.queueing.admission.planning.room import FOR_PLACES
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.ahead import KeptQuota
from moorage.queueing.quota.queues import Posting, Queues
from moorage.queueing.workloads.costs import Costs
from moorage.queueing.workloads.pricing import Pricing
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import FlavorResource, Usage


class BookedQuota:
    """Tells whether a booking's quota will be free, and keeps it wherever its room is kept.

    A booking's flavor is the first whose labels its node has. So its status is all the record that
    a restart needs.
    """

    def __init__(
        self, core: Core, queues: Queues, pricing: Pricing, catch_up: Callable[[], object]
    ) -> None:
        """`catch_up` brings the queues and their usage up to date."""
        self._core = core
        self._queues = queues
        self._costs = Costs(core.cluster.store, pricing)
        self._catch_up = catch_up
        self._kept: dict[Hold, KeptQuota | None] = {}
        self._asked: dict[str, None] = {}
        """The UIDs of the Reservations that were answered since quota last changed."""
        core.holds.listeners.append(self._on_set)
        core.ledger.listen_while(self._kept, self._on_occupant)
        core.ledger.node_listeners.append(self._on_row)
        core.cluster.store[LocalQueue].listen(self._on_local_queue)
        queues.posting_listeners.append(self._on_posting)
        queues.ahead.listeners.append(self._wake)

    def nodes_by_flavor(self, stand_in: Pod) -> list[Mask] | str | None:
        """Return each choice of flavors as nodes, or why there is none; `None` with no queue."""
        if not (name := stand_in.metadata.labels.get(QUEUE_NAME)):
            return None
        self._catch_up()
        self._asked[stand_in.metadata.uid] = None
        if (queue := self._queue_of(stand_in)) is None:
            return (
                f"there is no LocalQueue {stand_in.metadata.namespace}/{name} with a ClusterQueue"
            )
        if not queue.is_active:
            return f"ClusterQueue {queue.name} is not active"
        if objection := self._costs.objection(stand_in, MAIN):
            return objection
        amounts = self._cost(queue, stand_in)
        if uncovered := [each for each in amounts if each not in queue.group_of]:
            return f"ClusterQueue {queue.name} has no quota for {', '.join(uncovered)}"
        nodes = self._core.ledger.nodes
        found: dict[tuple[FlavorResource, ...], Mask] = {}
        for row in nodes:
            if (usage := self._usage(queue, amounts, row)) is not None:
                if (flavors := tuple(usage)) not in found:
                    found[flavors] = nodes.nowhere()
                found[flavors][row.index] = True

        def order(flavors: tuple[FlavorResource, ...]) -> list[int]:
            return [queue.flavor_resources_of[each.resource].index(each) for each in flavors]

        masks = [found[each] for each in sorted(found, key=order)]
        return masks or f"no node has a flavor of ClusterQueue {queue.name}"

    def lack(self, seats: Seats, span: Span) -> str:
        """Say which quota these holds would lack during the span; empty if none."""
        wanted: dict[ClusterQueueState, Counter[FlavorResource]] = {}
        for _, hold in seats:
            if (queue := self._queue_of(hold.pod)) is not None:
                usage = self._usage(queue, self._cost(queue, hold.pod), hold.row)
                wanted.setdefault(queue, Counter()).update(usage or {})
        start = max(span.start, self._core.cluster.clock.now)
        for queue, usage in wanted.items():
            if self._queues.ahead.earliest(queue, usage, start, span.until - start) != start:
                return f"the quota of ClusterQueue {queue.name} may not be free then."
        return ""

    def note_new_terms(self) -> None:
        """Work out each booking's quota anew, as the queues have changed."""
        for hold in self._kept:
            self._keep(hold)
        self._wake()

    def _queue_of(self, stand_in: Pod) -> ClusterQueueState | None:
        meta = stand_in.metadata
        return self._queues.behind(meta.namespace, meta.labels.get(QUEUE_NAME, ""))

    def _cost(self, queue: ClusterQueueState, stand_in: Pod) -> Mapping[str, int]:
        return amounts_of(queue, self._costs.of(stand_in, pod_requests(stand_in.spec)))

    def _idle_cost(self, queue: ClusterQueueState, hold: Hold) -> Mapping[str, int]:
        idle, asked = hold.charged.soon, pod_requests(hold.pod.spec).items()
        cost = self._costs.of_requests({k: min(n, idle.get(as_placed(k), 0)) for k, n in asked})
        devices = self._costs.of_claims(hold.pod)
        for member in hold.members if devices else ():
            devices -= self._costs.of_claims(member.pod)
        return amounts_of(queue, cost | {k: n + cost.get(k, 0) for k, n in devices.items()})

    def _usage(
        self, queue: ClusterQueueState, amounts: Mapping[str, int], row: Row
    ) -> Usage | None:
        """Return what the amounts cost on that node; `None` if no flavor has the node."""
        labels, usage = row.node.metadata.labels.items(), {}
        for name, amount in amounts.items():
            for key in queue.flavor_resources_of.get(name, ()):
                flavor = self._queues.flavor(key.flavor)
                if flavor is not None and (flavor.spec.node_labels or {}).items() <= labels:
                    usage[key] = amount
                    break
            else:
                return None
        return usage

    def _keep(self, hold: Hold) -> None:
        """Once it has started, only the idle part is kept: its owners are charged for the rest."""
        held, queue, kept = self._core.holds.set_of[hold], self._queue_of(hold.pod), None
        start, until = held.span
        cost = queue and self._cost(queue, hold.pod)
        if hold.policy is RESERVATION:
            cost = queue and self._idle_cost(queue, hold)
            start, until = 0.0, self._core.ends.of_occupant(hold)
        if queue and cost and (usage := self._usage(queue, cost, hold.row)):
            since = f" from {format_time(start)}" if 0 < start < math.inf else ""
            text = f"booked for Reservation {hold.owner}{since}"
            kept = KeptQuota(queue.name, usage, start, until, text, is_booked=True)
        if kept == self._kept[hold]:
            return
        self._kept[hold] = kept
        if kept is None:
            self._queues.ahead.release(hold)
        else:
            self._queues.ahead.keep(hold, kept._replace(lets_in=partial(self._may_take, hold)))

    def _may_take(self, hold: Hold, state: WorkloadState) -> bool:
        """Whether the booking has started, and is offered to the Workload's pods."""
        members = (Applicant(each.pod, each.shape, is_stand_in=True) for each in state.demands)
        granted = (each for who in members for each in self._core.access.to(who, FOR_PLACES))
        return hold.policy is RESERVATION and any(hold in each.holds for each in granted)

    def _wake(self) -> None:
        if self._asked:
            asked, self._asked = self._asked, {}
            self._core.access.changed(asked)

    def _on_set(self, held: HoldSet[Any], change: Change) -> None:
        if held.policy is not BOOKING and held.policy is not RESERVATION:
            return
        for hold in held:
            meta = hold.pod.metadata
            if held.is_over and hold in self._kept:
                del self._kept[hold]
                self._queues.ahead.release(hold)
            elif (
                change is Change.OPENED
                and STARTS_AT in meta.annotations
                and QUEUE_NAME in meta.labels
            ):
                self._kept[hold] = None
                self._keep(hold)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        self._on_row(occupant.row)

    def _on_row(self, row: Row) -> None:
        for each in row.occupants if self._kept else ():
            if isinstance(each, Hold) and each in self._kept and each in self._core.holds.set_of:
                self._keep(each)

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self.note_new_terms()

    def _on_posting(self, _: WorkloadState, old: Posting | None, new: Posting | None) -> None:
        if self._asked and old and old.holding and old.holding != (new.holding if new else None):
            self._wake()
