"""The room that one request holds or waits for: its slots, and the nodes bought for them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, repeat

from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded, Seats
from moorage.holds.policy import PLACE, SLOT, TRIAL
from moorage.holds.restore import reopen
from moorage.holds.soundness import spot_again
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ProvisioningRequest
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.applicant import AS_STRANGER
from moorage.placement.fitting.blocks import widened
from moorage.placement.units import PodSet, Shortfall
from moorage.placement.waiting import Rank
from moorage.provisioning.consumers import Consumers
from moorage.provisioning.groups.state import UpcomingNode
from moorage.provisioning.requests.orders import NodeOrder, Rollbacks, counted_by_group
from moorage.provisioning.requests.records import (
    SlotRecord,
    read_used,
    record_details,
    used_details,
)
from moorage.provisioning.requests.refusal import Unmet
from moorage.provisioning.requests.slots import Slots
from moorage.provisioning.requests.specs import workload_of
from moorage.provisioning.scale_up.supply import Supply


class Booking:
    """Finds room for a request's slots, and writes and reads the record of that room.

    Until the request is provisioned, the booking places missing slots itself, all or none. From
    then on `Holds` moves each lost slot. A request that a Workload owns has no slots of its own,
    and follows the Workload's places.
    """

    def __init__(
        self,
        source: ProvisioningRequest,
        pod_sets: Sequence[PodSet],
        rank: Rank,
        wake: Callable[[], object],
        *,
        core: Core,
        holder: Holder["Booking"],
        supply: Supply,
        rollbacks: Rollbacks,
        consumers: Consumers,
    ) -> None:
        """`wake` gives the request another turn."""
        self.slots = Slots(core.holds, source.ref, pod_sets)
        self.order = NodeOrder(core, supply.groups, wake)
        self._core = core
        self._holder = holder
        self._supply = supply
        self._rollbacks = rollbacks
        self._consumers = consumers
        self._source = source
        self._rank = rank
        self._wake = wake
        self._workload = workload_of(source)
        self._is_adopted = False
        self._is_booked = False
        self._unrestored_slots: SlotRecord | None = None
        """The record that was found at the start, until its slots on named nodes are restored."""
        self._unrestored_order: SlotRecord | None = None
        """The same, until its nodes on order are found again."""
        self._encoded: dict[str, str] | None = None
        """The record as last written; `None` once it has to be worked out again."""

    def holds(self) -> list[Hold]:
        """Return the slots, or the places that serve for them."""
        return self._places() if self._is_adopted else list(self.slots)

    def adopt(self) -> bool:
        """Follow the owning Workload's places from now on, if it has any. Tell whether it does."""
        if not self._is_adopted and self._places():
            self._is_adopted, self._encoded = True, None
            self.slots.release()
        return self._is_adopted

    def use(self, consumer: Pod, placed: PlacedPod | None) -> None:
        self.slots.use(consumer, self._core.shapes.of(consumer), placed)

    def mend(self, *, may_grow: bool) -> Unmet | None:
        """Give a node to every slot that lacks one, or to none of them."""
        if self._is_adopted or not self.slots.lack().pod_sets:
            return None
        if isinstance(seats := self.place(may_grow=may_grow), Unmet):
            return seats
        holds = self._core.holds
        if self.slots.held is None:
            self._keep(holds.open(self._holder, self, self.slots.unit(), seats, rank=self._rank))
        else:
            holds.add(self.slots.held, seats)
        self._encoded = None
        return None

    def place(self, *, may_grow: bool) -> Seats | Unmet:
        """Seat the missing slots on the ledger. They are in no set yet."""
        supply, unit = self._supply, self.slots.lack()
        seat = self._core.holds.seat(SLOT, unit)
        placed = supply.place(unit, seat) if may_grow else supply.place_on_ready(unit, seat)
        if not isinstance(placed, Shortfall):
            return placed
        if not may_grow or placed.pod_set is None:
            return Unmet(placed)
        return Unmet(placed, supply.estimator.verdicts(placed.pod_set, AS_STRANGER))

    def changed(self, held: HoldSet["Booking"], change: Change) -> None:
        """Take note of what became of the slots."""
        if change is Change.RESTORED:
            self._keep(held)
        elif change is Change.MOVED:
            self._encoded = None
            self._wake()
            if self._is_booked:
                self.offer_slots()

    def is_on_ready_nodes(self) -> bool:
        holds, ready = self.holds(), self._core.ledger.nodes.ready
        is_whole = sum(hold.pods for hold in holds) >= self.slots.unused
        return is_whole and all(ready[hold.row.index] for hold in holds)

    def note_coming(self) -> list[UpcomingNode]:
        """Add to the order the nodes to come that hold slots, and return those new to it."""
        self._encoded = None
        return self.order.extend(hold.row for hold in self.holds())

    def progress(self) -> str:
        groups = counted_by_group(new for new in self.order.nodes if new.is_coming)
        return f"waiting for nodes: {groups}" if groups else "waiting for its Workload's places"

    def outlook(self, *, may_grow: bool) -> str | Unmet:
        """Say how the slots would fit, and change nothing."""
        with self._core.ledger.transaction():
            if self.adopt():
                holds = self.holds()
            elif isinstance(seats := self.place(may_grow=may_grow), Unmet):
                return seats
            else:
                holds = [hold for _, hold in seats]
            coming = map(self._supply.groups.coming, dict.fromkeys(hold.row for hold in holds))
            groups = counted_by_group(filter(None, coming))
        return f"it fits with new nodes: {groups}" if groups else "it fits on the nodes there are"

    def book(self) -> None:
        """Keep the nodes for good, and let lost slots move, as the request is provisioned."""
        self._rollbacks.forget(self._workload)
        self.order.clear()
        self._is_booked, self._encoded = True, None
        if self.slots.held is not None:
            self._keep(self.slots.held)

    def offer_slots(self) -> None:
        """Have the consumers that wait tried again."""
        waiting = [pod.metadata.uid for pod in self._consumer_pods() if not pod.spec.node_name]
        self._core.access.changed(waiting)

    def give_up(self) -> None:
        """Release the slots. Nodes that this leaves empty are closed before any pod is tried."""
        self.slots.release()
        self._rollbacks.undo(self.order.nodes, self._workload if self._is_adopted else None)
        self.order.clear()
        self._encoded = None

    def details(self) -> dict[str, str]:
        """Return the record, as `status.provisioningClassDetails` has it."""
        if self._encoded is None:
            self._encoded = record_details(self._record())
        return self._encoded | used_details(self.slots.used)

    def count_earlier_consumers(self, *, was_booked: bool) -> None:
        """Count the used slots. The record may be behind the pods, and some pods may be gone."""
        recorded = read_used(self._source.status.provisioning_class_details)
        if len(recorded) == len(self.slots.pod_sets):
            self.slots.set_used(recorded)
        # Under an undecided request, finished pods are those of an earlier one of its name.
        bound = [pod for pod in self._bound_consumers() if was_booked or not pod.is_finished]
        for consumer in bound[sum(self.slots.used) :]:
            self.use(consumer, None)

    def resume(self, record: SlotRecord, *, is_booked: bool) -> None:
        """Take the record of room that was promised, for `recorded` and `unrecorded` to read."""
        self._is_adopted, self._is_booked = record.is_adopted, is_booked
        self._unrestored_slots = record
        if is_booked:
            self._encoded = record_details(record if record != SlotRecord() else None)
        else:
            self._unrestored_order = record

    def recorded(self) -> Iterator[Recorded["Booking"]]:
        """Yield, once, the slots that are on record on named nodes."""
        record, self._unrestored_slots = self._unrestored_slots, None
        if record is not None and not self.adopt():
            yield Recorded(self, self.slots.unit(), self._named_seats(record), rank=self._rank)

    def unrecorded(self) -> Iterator[Recorded["Booking"]]:
        """Yield, once, the slots on nodes that were on order, so that none is ordered again."""
        if not self.adopt() and (record := self._unrestored_order) is not None:
            self._unrestored_order = None
            seats = (
                seat
                for row, counts in self.order.recall(record, self._takes)
                for seat in self._seats_on(row, counts)
            )
            yield Recorded(self, self.slots.unit(), seats, rank=self._rank, extends=self.slots.held)

    def catch_up(self) -> None:
        """Restore what the start did not: a record that came later, or a Workload's nodes."""
        if self._unrestored_slots is None and self._unrestored_order is None:
            return
        for recorded in chain(self.recorded(), self.unrecorded()):
            reopen(self._core.holds, self._holder, recorded)
        record, self._unrestored_order = self._unrestored_order, None
        if record is not None:
            rows = {place.row for place in self._places()}
            list(self.order.recall(record, lambda row, _: row in rows))

    def _keep(self, held: HoldSet["Booking"]) -> None:
        held.refills = self._is_booked
        self.slots.keep_in(held)

    def _named_seats(self, record: SlotRecord) -> Iterator[tuple[PodSet, Row]]:
        # A booking's record is not rewritten for each consumer, so it still has their slots.
        taken = Counter(pod.spec.node_name for pod in self._bound_consumers() if self._is_booked)
        slots = self.slots
        for pod_set, used, counts in zip(slots.pod_sets, slots.used, record.slots, strict=False):
            for name, count in counts.items():
                spent = min(count, taken[name], used)
                taken[name] -= spent
                if (row := self._core.ledger.nodes.get(name)) is not None:
                    yield from repeat((pod_set, row), min(count - spent, pod_set.size))

    def _seats_on(self, row: Row, counts: Sequence[int]) -> list[tuple[PodSet, Row]]:
        missing = {each.key: each.size for each in self.slots.lack().pod_sets}
        return [
            (pod_set, row)
            for pod_set, count in zip(self.slots.pod_sets, counts, strict=False)
            for _ in range(min(count, missing.get(pod_set.key, 0)))
        ]

    def _takes(self, row: Row, counts: Sequence[int]) -> bool:
        placer = self._core.placer
        with self._core.ledger.transaction():
            for (pod_set, _), run in groupby(self._seats_on(row, counts)):
                who, left = pod_set.who, len(list(run))
                while left:
                    if (spot := spot_again(placer, SLOT, who, row, AS_STRANGER)) is None:
                        return False
                    spot = widened(placer, who, spot, AS_STRANGER, left)
                    left -= placer.hold(who, spot, TRIAL, self._source.ref).pods
        return True

    def _record(self) -> SlotRecord | None:
        by_row = self.slots.counts_by_row()
        if not any(by_row) and not self.order.nodes and not self._is_adopted:
            return None
        slots = tuple(
            {row.name: count for row, count in counts.items() if row.presence is Presence.PRESENT}
            for counts in by_row
        )
        return SlotRecord(
            slots=slots if any(slots) else (),
            orders=self.order.records(by_row),
            ordered_at=self.order.ordered_at,
            is_adopted=self._is_adopted,
        )

    def _places(self) -> list[Hold]:
        held = self._core.holds.of(PLACE, self._workload) if self._workload else None
        return [] if held is None else held.holds

    def _consumer_pods(self) -> list[Pod]:
        meta = self._source.metadata
        return self._consumers.of((meta.namespace, meta.name))

    def _bound_consumers(self) -> list[Pod]:
        return [pod for pod in self._consumer_pods() if pod.spec.node_name]
