"""Tells the owners of objects that do not parse what is wrong with them."""

from moorage.cluster.clock import Clock
from moorage.cluster.outbox import Outbox
from moorage.cluster.publisher import Publisher
from moorage.cluster.store import Store
from moorage.kube.conditions import Condition, conditions_patch, find_condition
from moorage.kube.encode import to_json
from moorage.kube.kueue import AdmissionCheck
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.migration import PodMigrationJob
from moorage.kube.provisioning import ProvisioningRequest
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.kube.writes import Patch

UNREADABLE = "Unreadable"

WithConditions = Workload | Reservation | ProvisioningRequest | PodMigrationJob | AdmissionCheck
_WITH_CONDITIONS = (Workload, Reservation, ProvisioningRequest, PodMigrationJob, AdmissionCheck)


class UnreadableObjects:
    """Puts each fault in an Event, and in a condition that lasts until the object is corrected.

    Queues need no such condition, as they stay in the store and their `Active` tells the fault.
    """

    def __init__(self, store: Store, outbox: Outbox, publisher: Publisher, clock: Clock) -> None:
        self._store = store
        self._outbox = outbox
        self._publisher = publisher
        self._clock = clock
        self._told: dict[Ref, str] = {}
        """The last Event's message, for each object that is still unreadable."""
        self._followed: set[Kind] = set()
        store.fault_listeners.append(self._on_unreadable)
        for type_ in _WITH_CONDITIONS:
            store.table(type_.KIND).listen(self._on_readable)

    def forget(self, ref: Ref) -> None:
        self._told.pop(ref, None)

    def _on_unreadable(self, seen: ApiObject) -> None:
        message = f"moorage cannot read it: {seen.fault}"
        if seen.KIND not in self._followed:
            self._followed.add(seen.KIND)
            self._store.table(seen.KIND).listen_while(self._told, self._forget_if_corrected)
        if self._told.get(seen.ref) != message:
            self._told[seen.ref] = message
            self._outbox.warn(seen.ref, UNREADABLE, message, action="Reading")
        if isinstance(seen, _WITH_CONDITIONS):
            wanted = Condition(UNREADABLE, "True", "InvalidSpec", message)
            if status := conditions_patch(seen.status.conditions, wanted, now=self._clock.now):
                version = seen.metadata.resource_version
                self._outbox.send(Patch(seen.ref, {"status": status}, "status", version))

    def _forget_if_corrected(self, _: ApiObject | None, new: ApiObject | None) -> None:
        if new is not None and not new.fault:
            self.forget(new.ref)

    def _on_readable(self, old: WithConditions | None, new: WithConditions | None) -> None:
        if new is not None and find_condition(new.status.conditions, UNREADABLE):
            self._publisher.publish(new, _without_fault, topic=UNREADABLE)


def _without_fault(of: WithConditions) -> Json | None:
    if find_condition(of.status.conditions, UNREADABLE) is None:
        return None
    kept = (each for each in of.status.conditions if each.type != UNREADABLE)
    return {"status": {"conditions": [to_json(each) | {"message": each.message} for each in kept]}}
