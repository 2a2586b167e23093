"""The room that one request holds or waits for: its slots, and the nodes bought for them."""

from collections import Counter
from collections.abc import Callable, Sequence

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ProvisioningRequest
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import AS_STRANGER
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.provisioning.consumers import Consumers
from moorage.provisioning.groups.state import UpcomingNode
from moorage.provisioning.requests.orders import NodeOrder, counted_by_group
from moorage.provisioning.requests.places import FollowedPlaces
from moorage.provisioning.requests.records import SlotRecord, details_of, read_used
from moorage.provisioning.requests.refusal import Unmet
from moorage.provisioning.requests.slots import Slots
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_up.supply import Supply


class Booking:
    """Finds room for a request's slots, keeps it, and writes and reads the record of it."""

    def __init__(
        self,
        source: ProvisioningRequest,
        pod_sets: Sequence[PodSet],
        wake: Callable[[], object],
        *,
        core: Core,
        supply: Supply,
        removal: Removal,
        consumers: Consumers,
        places: FollowedPlaces,
    ) -> None:
        """`wake` gives the request another turn."""
        self.slots = Slots(core.placer, source.ref, pod_sets)
        self.order = NodeOrder(core, supply.groups, wake)
        self.doubted: dict[Hold, None] = {}
        """Slots whose nodes have changed."""
        self._core = core
        self._supply = supply
        self._groups = supply.groups
        self._removal = removal
        self._consumers = consumers
        self._places = places
        self._source = source
        owner = source.metadata.controller
        self._owner_uid = owner.uid if owner else ""
        self._is_adopted = False
        self._unrestored: SlotRecord | None = None
        self._encoded: dict[str, str] | None = None

    def adopt(self) -> bool:
        """If its owner is a Workload that has places, those are its slots from now on."""
        self._is_adopted = self._is_adopted or bool(self._places.of(self._owner_uid))
        return self._is_adopted

    def use(self, consumer: Pod, occupant: Occupant | None) -> None:
        self.slots.use(self._core.shapes.of(consumer), occupant)

    def count_earlier_consumers(self, *, was_booked: bool) -> None:
        """The record may be behind the pods, and some of the pods may be gone."""
        recorded = read_used(self._source.status.provisioning_class_details)
        if len(recorded) == len(self.slots.used):
            self.slots.used = [
                min(count, each.size)
                for count, each in zip(recorded, self.slots.pod_sets, strict=True)
            ]
        # Under an undecided request, finished pods are those of an earlier one of its name.
        bound = [pod for pod in self._bound_consumers() if was_booked or not pod.is_finished]
        for consumer in bound[sum(self.slots.used) :]:
            self.use(consumer, None)

    def mend(self, *, may_grow: bool) -> Unmet | None:
        """Give every slot that lacks a node one, or none of them."""
        self._release_misfits()
        unit = self.slots.wanted()
        if self._is_adopted or not unit.pod_sets:
            return None
        placed = self.place(unit, may_grow=may_grow)
        if isinstance(placed, Unmet):
            return placed
        for hold in placed:
            self.slots.keep(hold)
        self._encoded = None
        return None

    def place(self, unit: Unit, *, may_grow: bool) -> list[Hold] | Unmet:
        """The holds are on the ledger, but are not slots yet."""
        supply, seat = self._supply, self.slots.seat
        placed = (
            supply.place(unit._replace(scope=AS_STRANGER), seat)
            if may_grow
            else supply.place_on_ready(unit, seat)
        )
        if not isinstance(placed, Shortfall):
            return [hold for _, hold in placed]
        if not may_grow or placed.pod_set is None:
            return Unmet(placed)
        return Unmet(placed, supply.estimator.verdicts(placed.pod_set, AS_STRANGER))

    def rehouse(self) -> tuple[int, Unmet | None]:
        """Of a booking: move as many homeless slots as there is room for on Ready nodes."""
        self._release_misfits()
        missing = sum(each.size for each in self.slots.wanted().pod_sets)
        if self._is_adopted or not missing or (unmet := self.mend(may_grow=False)) is None:
            return 0 if self._is_adopted else missing, None
        moved = 0
        for pod_set in self.slots.wanted().pod_sets:
            one = Unit(self._source.ref, [pod_set._replace(size=1)])
            while self.slots.missing(self.slots.number_of(pod_set)) and not isinstance(
                placed := self.place(one, may_grow=False), Unmet
            ):
                self.slots.keep(placed[0])
                self._encoded = None
                moved += 1
        return moved, unmet if moved < missing else None

    def is_on_ready_nodes(self) -> bool:
        holds, ready = self.holds(), self._core.ledger.nodes.ready
        return len(holds) >= self.slots.unused and all(ready[hold.row.index] for hold in holds)

    def note_coming(self) -> list[UpcomingNode]:
        """Add to the order the nodes to come that hold slots, and return those new to it."""
        self._encoded = None
        return self.order.extend(hold.row for hold in self.holds())

    def progress(self) -> str:
        groups = counted_by_group(new for new in self.order.nodes if new.is_coming)
        return f"waiting for nodes: {groups}" if groups else "waiting for its Workload's places"

    def outlook(self, holds: list[Hold]) -> str:
        coming = (self._groups.coming(row) for row in dict.fromkeys(hold.row for hold in holds))
        groups = counted_by_group(new for new in coming if new is not None)
        return f"it fits with new nodes: {groups}" if groups else "it fits on the nodes there are"

    def settle(self) -> None:
        """It is provisioned, so its nodes are no longer its to give back."""
        self._places.keep_nodes(self._owner_uid)
        self.order.clear()
        self._encoded = None

    def give_up(self) -> None:
        """Release the slots. Nodes that this leaves empty are closed before any pod is tried."""
        self.slots.release_all()
        self.doubted.clear()
        self._removal.undo(self.order.nodes)
        if self._is_adopted:
            self._places.leave_behind(self._owner_uid, self.order.nodes)
        self.order.clear()
        self._encoded = None

    def details(self) -> dict[str, str]:
        if self._encoded is None:
            self._encoded = details_of([], self._record())
        return self._encoded | details_of(self.slots.used, None)

    def restore_slots(self, record: SlotRecord, *, is_booked: bool) -> None:
        """Hold again the slots whose nodes are recorded. The rest wait for `mend`."""
        self._is_adopted = record.is_adopted
        self._unrestored = None if is_booked else record
        if self.adopt():
            return
        # A booking's record is not rewritten for each consumer, so it still has their slots.
        taken = Counter(pod.spec.node_name for pod in self._bound_consumers() if is_booked)
        nodes = self._core.ledger.nodes
        for number, counts in enumerate(record.slots[: len(self.slots.pod_sets)]):
            for name, count in counts.items():
                spent = min(count, taken[name], self.slots.used[number])
                taken[name] -= spent
                if (row := nodes.get(name)) is not None and nodes.ready[row.index]:
                    wanted = min(count - spent, self.slots.missing(number))
                    for hold in self.slots.seat_on(row, number, wanted):
                        self.slots.keep(hold)

    def restore_orders(self) -> None:
        """Find the nodes that were ordered before a restart, so that none is ordered again."""
        record, self._unrestored = self._unrestored, None
        if record is not None:
            list(self.order.recall(record, self._seat_all))

    def _seat_all(self, row: Row, counts: Sequence[int]) -> bool:
        if self._is_adopted:
            return any(
                isinstance(c, Hold) and c.owner.uid == self._owner_uid for c in row.occupants
            )
        holds: list[Hold] = []
        with self._core.ledger.transaction() as transaction:
            for number, count in enumerate(counts[: len(self.slots.pod_sets)]):
                wanted = min(count, self.slots.missing(number))
                holds += (seated := self.slots.seat_on(row, number, wanted))
                if len(seated) < wanted:
                    return False
            transaction.keep()
        for hold in holds:
            self.slots.keep(hold)
        return True

    def _record(self) -> SlotRecord | None:
        by_row = self.slots.counts_by_row()
        if not any(by_row) and not self.order.nodes and not self._is_adopted:
            return None
        slots = tuple(
            {row.name: count for row, count in counts.items() if row.presence is Presence.PRESENT}
            for counts in by_row
        )
        orders = self.order.records(by_row)
        return SlotRecord(
            slots if any(slots) else (), orders, self.order.ordered_at, self._is_adopted
        )

    def holds(self) -> list[Hold]:
        return self._places.of(self._owner_uid) if self._is_adopted else list(self.slots)

    def offer_slots(self) -> None:
        """Have the consumers that wait tried again."""
        meta = self._source.metadata
        consumers = self._consumers.of((meta.namespace, meta.name))
        self._core.access.changed([pod.metadata.uid for pod in consumers if not pod.spec.node_name])

    def _bound_consumers(self) -> list[Pod]:
        meta = self._source.metadata
        consumers = self._consumers.of((meta.namespace, meta.name))
        return [pod for pod in consumers if pod.spec.node_name]

    def _release_misfits(self) -> None:
        doubted, self.doubted = self.doubted, {}
        nodes = self._core.ledger.nodes
        for slot in doubted:
            if slot not in self.slots or slot.row.presence is Presence.ORDERED:
                continue
            is_lost = not nodes.ready[slot.row.index]
            if is_lost or (not slot.members and self._core.placer.conflicts(slot)):
                self.slots.release(slot)
                self._encoded = None
