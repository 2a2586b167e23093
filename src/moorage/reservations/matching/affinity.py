"""What a pod asks of the reservation that it joins, and what that asks of the pod."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import field

from moorage.kube.errors import BadValue
from moorage.kube.gpu import as_placed
from moorage.kube.limits import AFFINITY_ITEMS, RESOURCE_NAMES
from moorage.kube.meta import Fields
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.kube.reservation import AFFINITY, EXACT_MATCH
from moorage.kube.selectors import NodeSelector, NodeSelectorTerm
from moorage.kube.taints import CORDON, Toleration, is_tolerated
from moorage.ledger.shape import Shape
from moorage.reservations.spec import read_annotation
from moorage.reservations.state import ReservationState

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _Terms(Fields, frozen=True):
    """The node selector terms by which a pod selects Reservations."""

    reservation_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class ReservationAffinity(Fields, frozen=True):
    """The annotation by which a pod requires a Reservation, by name or by labels."""

    name: str = ""
    reservation_selector: dict[str, str] | None = None
    required: _Terms | None = field(default=None, name=_REQUIRED)
    tolerations: tuple[Toleration, ...] = ()

    def __post_init__(self) -> None:
        for index, term in enumerate(
            self.required.reservation_selector_terms if self.required else ()
        ):
            term.check(f"{_REQUIRED}.reservationSelectorTerms[{index}]")

    @property
    def items(self) -> int:
        """How many terms, requirements and tolerations are held against each Reservation."""
        terms = self.required.reservation_selector_terms if self.required else ()
        listed = sum(1 + len(each.match_expressions) + len(each.match_fields) for each in terms)
        return listed + len(self.reservation_selector or ()) + len(self.tolerations)

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        if not (self.reservation_selector or {}).items() <= labels.items():
            return False
        return self.required is None or (
            NodeSelector(self.required.reservation_selector_terms).matches(name, labels)
        )


class _ExactMatch(Fields, frozen=True):
    """The annotation that lists the resources in which pod and Reservation must be equal."""

    resource_names: tuple[str, ...] = ()


class Requirements(NamedTuple):
    """All that a pod's annotations ask of a Reservation, or what is wrong with them."""

    affinity: ReservationAffinity | None = None
    """With it, the pod runs nowhere but in a reservation."""
    exact: tuple[str, ...] = ()
    fault: str = ""

    def objection(self, state: ReservationState, shape: Shape) -> str:
        """Why an owner may not use the reservation, whatever room it has; empty if it may."""
        assert state.hold is not None
        held, requests, affinity = state.hold.shape.requests, shape.requests, self.affinity
        has_devices = shape.wants_devices and state.hold.shape.wants_devices
        if affinity is not None:
            if why := _against_affinity(affinity, state):
                return why
        elif state.is_cordoned:
            return "is unschedulable"
        elif len(held.keys() & requests.keys()) == 1 and not (has_devices or state.spec.is_move):
            # Every shape has `pods`.
            return "holds none of the requested resources"
        for name in map(as_placed, self.exact):
            if name != PODS and held.get(name, 0) != requests.get(name, 0):
                return "didn't exactly match the requested resources"
        return ""


_NO_REQUIREMENTS = Requirements()


def requirements_of(pod: Pod) -> Requirements:
    annotations = pod.metadata.annotations
    if AFFINITY in annotations or EXACT_MATCH in annotations:
        return _parsed(annotations.get(AFFINITY, ""), annotations.get(EXACT_MATCH, ""))
    return _NO_REQUIREMENTS


@lru_cache(maxsize=256)
def _parsed(affinity: str, exact: str) -> Requirements:
    annotations = {AFFINITY: affinity, EXACT_MATCH: exact}
    try:
        match = read_annotation(_ExactMatch, annotations, EXACT_MATCH) or _ExactMatch()
        if excess := RESOURCE_NAMES.excess(len(match.resource_names)):
            raise BadValue(excess, f"annotation {EXACT_MATCH}")
        required = read_annotation(ReservationAffinity, annotations, AFFINITY)
        if required is not None and (excess := AFFINITY_ITEMS.excess(required.items)):
            raise BadValue(excess, f"annotation {AFFINITY}")
        return Requirements(required, match.resource_names)
    except BadValue as error:
        return Requirements(fault=str(error))


def _against_affinity(affinity: ReservationAffinity, state: ReservationState) -> str:
    assert state.hold is not None
    meta = state.reservation.metadata
    if affinity.name:
        return "" if affinity.name == meta.name else "didn't match the requested reservation name"
    if state.is_cordoned and not is_tolerated(CORDON, affinity.tolerations):
        return "is unschedulable"
    for taint in state.spec.taints:
        if taint.is_hard and not is_tolerated(taint, affinity.tolerations):
            return f"had untolerated taint {{{taint.key}: {taint.value}}}"
    labels = state.hold.row.node.metadata.labels | meta.labels
    return "" if affinity.selects(meta.name, labels) else "didn't match affinity rules"
