"""A unit: pod shapes with counts and a minimum, and where they may go together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from moorage.cluster.gang_rules import Topology
from moorage.kube.gpu import GPU_CORE, WHOLE_GPU
from moorage.kube.meta import Ref
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.ledger.shape import Shape
from moorage.placement.applicant import ANYWHERE, Applicant, Scope
from moorage.placement.placer import Spot
from moorage.placement.refusal import Refusal

C = TypeVar("C", bound=Occupant)


class PodSet(NamedTuple):
    """Pods that are alike. A gang has one for each member."""

    who: Applicant
    size: int = 1
    name: str = ""
    """The pod set's name, or the member's role."""
    scope: Scope | None = None
    """In place of the unit's."""
    variants: Sequence[Applicant] = ()
    """One for each pod, if the pods differ in their volumes. `who` has only those of them all."""

    @property
    def key(self) -> str:
        """The pod's UID, which tells the set from the unit's others where a name does not."""
        return self.who.pod.metadata.uid


class Unit(NamedTuple):
    """Pods that are placed together or not at all."""

    owner: Ref
    pod_sets: Sequence[PodSet]
    minimum: int | None = None
    """How many pods to place; `None` means all."""
    minimum_by_name: Mapping[str, int] = {}
    priority: int = 0
    scope: Scope = ANYWHERE
    topology: Topology | None = None
    """The domains, such as racks, within one of which the pods must or should stay."""
    pins: Sequence[Row] = ()
    """The nodes of members that have one already, which fix the domain."""

    @property
    def needed(self) -> int:
        return sum(each.size for each in self.pod_sets) if self.minimum is None else self.minimum

    def viewed(self, view: View) -> "Unit":
        """Return the same unit, to be placed in that view of the nodes."""
        return (
            self if view is self.scope.view else self._replace(scope=self.scope._replace(view=view))
        )


class Shortfall(NamedTuple):
    """Why a unit did not reach its minimum."""

    placed: int
    """How many pods fitted."""
    needed: int
    pod_set: PodSet | None
    """The one whose pod did not; `None` if the unit has too few pods."""
    refusal: Refusal


Seat = Callable[[PodSet, Spot], C]
"""Puts one occupant on the ledger, with `Placer.seat` or `Placer.hold`."""

Find = Callable[[Applicant, Scope], Spot | None]


class NodeSupply(Protocol):
    """Places units on nodes that could be ordered, too."""

    listeners: list[Callable[[], object]]
    """Called when a node group may be able to help where it could not."""

    def place(self, unit: Unit, seat: Seat[C]) -> list[tuple[PodSet, C]] | Shortfall:
        """Like `place_unit`. Rows that it adds are undone with the transaction, go when their
        last hold does, and are ordered only once a ProvisioningRequest adopts their holds."""

    def growth(self) -> Mapping[str, int]:
        """Sum what the nodes would offer that the groups lack of their maximum sizes."""


def pods_in(seats: Iterable[tuple[PodSet, Occupant]]) -> int:
    """Count the pods that these seats are for."""
    return sum(occupant.pods for _, occupant in seats)


def spelled_out(ledger: Ledger, pod_sets: Sequence[PodSet]) -> Sequence[PodSet]:
    """Give each pod that has its own volumes a pod set of its own, with the same key.

    A set that is only part of its pods stands for those that have no room yet.
    """
    if not any(each.variants for each in pod_sets):
        return pod_sets
    spelled = []
    for pod_set in pod_sets:
        variants = unseated(ledger, pod_set)[: pod_set.size]
        spelled += [each._replace(size=1) for each in variants]
        if rest := pod_set.size - len(variants):
            spelled.append(pod_set._replace(size=rest, variants=()))
    return spelled


def unseated(ledger: Ledger, pod_set: PodSet) -> list[PodSet]:
    """Return a pod set for each variant that has no hold yet."""
    seated = {each.shape: _holds_with(ledger, each.shape) for each in pod_set.variants}
    found = []
    for who in pod_set.variants:
        seated[who.shape] -= 1
        if seated[who.shape] < 0:
            found.append(pod_set._replace(who=who, variants=()))
    return found


def _holds_with(ledger: Ledger, shape: Shape) -> int:
    """Count the holds, and the pods in holds, that mount just these claims."""
    tallies = map(ledger.pod_counts.carrying, shape.volumes)
    rows = min((each.rows[View.SOON] if each else {} for each in tallies), key=len, default={})
    return sum(
        each.charged.seen_soon
        and (isinstance(each, Hold) or each.inside is not None)
        and each.shape.volumes.keys() == shape.volumes.keys()
        for index in rows
        for each in ledger.nodes[index].occupants
    )


def bulk(shape: Shape) -> tuple[int, int, int]:
    """Return a key that sorts shapes by size."""
    asked = shape.requests.get
    return asked(WHOLE_GPU, 0) * 100 + asked(GPU_CORE, 0), asked(CPU, 0), asked(MEMORY, 0)
