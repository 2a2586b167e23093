"""Keeps the ledger equal to the cluster's Nodes and bound Pods, whoever bound them."""

from moorage.cluster.store import Store
from moorage.kube.gpu import MOST_DEVICES, Device, recorded_devices
from moorage.kube.node import Namespace, Node
from moorage.kube.pod import Pod
from moorage.kube.selectors import Selector
from moorage.ledger.allocation import NO_ALLOCATION, Allocation
from moorage.ledger.columns import View
from moorage.ledger.gpus import device_room, guess_devices
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import SETTLED, Hold, PlacedPod, Standing
from moorage.ledger.shape import Shape, Shapes


class LedgerSync:
    """Listens to the store, and adds, changes and removes the ledger's nodes and bound pods."""

    def __init__(self, store: Store, ledger: Ledger, shapes: Shapes, pool: Selector | None) -> None:
        self._ledger = ledger
        self._shapes = shapes
        self._pool = pool
        store[Node].listen(self._on_node)
        store[Device].listen(self._on_device)
        store[Pod].listen(self._on_pod)
        store[Namespace].listen(self._on_namespace)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new is not None and (old is None or old.metadata.labels != new.metadata.labels):
            self._ledger.pod_counts.label_namespace(new.metadata.name, new.metadata.labels)
        elif old is not None and new is None:
            self._ledger.pod_counts.label_namespace(old.metadata.name, None)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new is not None and (self._pool is None or self._pool.matches(new.metadata.labels)):
            gpus = self._ledger.row(new.metadata.name).gpus
            row = self._ledger.put_node(new)
            if row.gpus != gpus:
                self._reseat(row)
        elif old is not None and (known := self._ledger.nodes.get(old.metadata.name)):
            self._ledger.remove_node(known)

    def _on_device(self, old: Device | None, new: Device | None) -> None:
        if (device := new or old) is not None:
            row = self._ledger.nodes.get(device.metadata.name)
            gpus = row.gpus if row else {}
            self._ledger.put_gpus(device.metadata.name, new.gpus if new else None)
            if row is not None and row.gpus != gpus:
                self._reseat(row)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.is_finished:
            pod = new or old
            if pod and (occupant := self._ledger.pods.get(pod.metadata.uid)):
                self._ledger.remove(occupant)
        elif new.spec.node_name:
            self._count(new)

    def _count(self, pod: Pod) -> None:
        ledger = self._ledger
        row, shape = ledger.row(pod.spec.node_name), self._shapes.of(pod)
        occupant = ledger.pods.get(pod.metadata.uid)
        inside = occupant.inside if occupant and occupant.row is row else None
        named = _named_devices(pod, shape, row)
        if (
            occupant
            and occupant.row is row
            and occupant.shape is shape
            and named in ((), occupant.minors)
        ):
            occupant.pod = pod
            if occupant.allocation.volumes:
                # Its claims are bound by now, and say themselves which volumes they have.
                ledger.reallocate(occupant, occupant.allocation._replace(volumes=()))
            # A victim counts as leaving from the decision on, before its deletion is seen.
            stays = occupant.standing is not None and occupant.standing.soon and not pod.is_leaving
            ledger.add(occupant, _standing(stays, inside))
            return
        if occupant is None and not named:
            self._seat(pod, shape, row, inside)
            return
        with ledger.transaction() as transaction:
            if occupant:
                ledger.remove(occupant)
            self._seat(pod, shape, row, inside)
            if named and any(min(room) < 0 for room in device_room(row, View.BOTH)):
                self._reseat(row)
            transaction.keep()

    def _seat(self, pod: Pod, shape: Shape, row: Row, inside: Hold | None) -> None:
        minors: tuple[int, ...] = ()
        if shape.gpu and row.minor_count:
            minors = _named_devices(pod, shape, row) or guess_devices(row, shape.gpu)
        allocation = Allocation(minors) if minors else NO_ALLOCATION
        if self._ledger.reserved and (claims := self._ledger.reserved.get(pod.metadata.uid)):
            allocation = allocation._replace(claims=claims)
        occupant = PlacedPod(pod, shape, row, allocation)
        self._ledger.add(occupant, _standing(not pod.is_leaving, inside))

    def _reseat(self, row: Row) -> None:
        """Guess devices afresh, after those of the pods that name theirs."""
        for occupant in row.occupants:
            if occupant.minors:
                # What a share takes of a device depends on the device's size.
                self._ledger.reallocate(occupant, occupant.allocation)
        bound = [
            (occupant, occupant.inside)
            for occupant in row.occupants
            if isinstance(occupant, PlacedPod)
            and occupant.shape.gpu
            and occupant.pod.spec.node_name
        ]
        bound.sort(key=lambda each: not _named_devices(each[0].pod, each[0].shape, row))
        with self._ledger.transaction() as transaction:
            for occupant, _ in bound:
                self._ledger.remove(occupant)
            for occupant, inside in bound:
                self._seat(occupant.pod, occupant.shape, row, inside)
            transaction.keep()


def _standing(stays: bool, inside: Hold | None) -> Standing:
    return SETTLED if stays and inside is None else Standing(True, stays, inside)


def _named_devices(pod: Pod, shape: Shape, row: Row) -> tuple[int, ...]:
    if shape.gpu is None or not row.minor_count:
        return ()
    named = recorded_devices(pod.metadata.annotations)
    usable = len(named) == shape.gpu.devices and all(0 <= each < MOST_DEVICES for each in named)
    # A pod stays on its GPU when that fails, but without a Device object only a count is known.
    usable = usable and (max(named) < row.minor_count or row.lists_gpus)
    return tuple(sorted(named)) if usable else ()
