"""Tells placement which reservations a pod may use, and `explain` what they did to it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, partial

import numpy as np

from moorage.holds.policy import RESERVATION
from moorage.kube.quantity import PODS, format_amount
from moorage.kube.reservation import IGNORED, OPERATING_MODE
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.ledger.shape import Shape
from moorage.placement.access import Access
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.placer import Placer, Spot
from moorage.reservations.matching.affinity import Requirements, requirements_of
from moorage.reservations.matching.directory import Directory, OwnerGroup, best_first
from moorage.reservations.state import ReservationState

_NO_MATCH = "node(s) no reservations match reservation affinity"
_TAKEN = "is taken by another pod"


class ReservationAccess:
    """Answers placement for the Reservations: which a pod may use, and why not the others."""

    def __init__(self, placer: Placer, directory: Directory) -> None:
        self._placer = placer
        self._directory = directory

    def access(self, who: Applicant) -> Access | None:
        labels, required = who.pod.metadata.labels, requirements_of(who.pod)
        if required.fault:
            return Access(waits_for=required.fault)
        if labels.get(OPERATING_MODE) == "Reservation":
            return Access(waits_for=f"unsupported: label {OPERATING_MODE}")
        if labels.get(IGNORED) == "true":
            return Access(ignores=self._in_sight(who))
        groups = self._directory.owned_by(who.pod)
        if not groups and required.affinity is None:
            return None
        among = None
        if required.affinity is not None and not self._has_any(who, required, groups):
            # Not even in another feature's hold, which may have outlived the reservation.
            among = self._placer.ledger.nodes.nowhere()
        return Access(
            self._usable(who, required, groups),
            among=among,
            outside=_NO_MATCH,
            only_holds=_NO_MATCH if required.affinity else "",
            notes=_notes(who, required, groups),
            overlooks=self._overlooked(who, required, groups),
        )

    def remarks(self, who: Applicant) -> Iterator[tuple[Row, str]]:
        required = requirements_of(who.pod)
        if required.fault or who.pod.metadata.labels.get(IGNORED) == "true":
            return
        owned = {each: None for of in self._directory.owned_by(who.pod) for each in of.states}
        named = self._directory.by_name.get(required.affinity.name) if required.affinity else None
        if named is not None and named not in owned:
            yield _hold(named).row, f"{named} does not have the pod among its owners"
        for state in owned:
            if why := self._why_unusable(who, required, state):
                yield _hold(state).row, f"the pod owns {state} but cannot use it: {why}"
        others: dict[Row, list[ReservationState]] = {}
        for state in self._directory.by_name.values() if required.affinity is None else ():
            if state not in owned:
                others.setdefault(_hold(state).row, []).append(state)
        for row, states in others.items():
            if self._keep_out(who, row, states):
                yield from ((row, f"{each} keeps {_idle(each)} for its owners") for each in states)

    def _named(
        self, required: Requirements, groups: list[OwnerGroup]
    ) -> list[ReservationState] | None:
        """List the Reservation that the pod names, if it is an owner; `None` if it names none."""
        if required.affinity is None or not required.affinity.name:
            return None
        named = self._directory.by_name.get(required.affinity.name)
        return [named] if named and any(named in each.states for each in groups) else []

    def _has_any(self, who: Applicant, required: Requirements, groups: list[OwnerGroup]) -> bool:
        """Whether the pod has any Reservation that it may use, room aside.

        Taken ones count, as the pod's own place may be what took one.
        """
        named = self._named(required, groups)
        owned = (each for of in groups for each in of.states) if named is None else named
        return any(not required.objection(each, who.shape) for each in owned)

    def _usable(
        self, who: Applicant, required: Requirements, groups: list[OwnerGroup]
    ) -> Iterator[Hold]:
        requests, named = who.shape.requests, self._named(required, groups)
        for state in best_first(groups, requests) if named is None else named:
            if not (_is_taken_from(who, state) or required.objection(state, who.shape)):
                yield _hold(state)

    def _overlooked(
        self, who: Applicant, required: Requirements, groups: list[OwnerGroup]
    ) -> list[Hold]:
        """Return the holds that the pod must not see: those that it may use, if it would notice."""
        shape = who.shape
        states: Iterable[ReservationState] | None = self._named(required, groups)
        if states is None:
            if shape.conflict_keys or shape.spreads:
                notices = cache(partial(self._notices, shape))
                every = (each for of in groups for each in of.states)
                states = [each for each in every if notices(_hold(each).shape)]
            else:
                states = [each for of in groups for each in of.with_terms]
        # A move's stand-in counts in place of a pod that is leaving, so its siblings must see it.
        unseen = (each for each in states if not each.spec.is_move)
        return [_hold(each) for each in unseen if not required.objection(each, shape)]

    def _notices(self, shape: Shape, stand_in: Shape) -> bool:
        includes = self._placer.ledger.pod_counts.includes
        peers = [each.peers for each in shape.affinity_terms] + [
            each.peers for each in shape.spreads
        ]
        return bool(stand_in.conflict_keys) or any(
            includes(each, stand_in.identity) for each in peers
        )

    def _in_sight(self, who: Applicant) -> list[Hold]:
        """Every reservation that could make a difference to the pod."""
        shape, every = who.shape, self._directory.by_name
        nodes, pod_counts = self._placer.ledger.nodes, self._placer.ledger.pod_counts
        rows = np.flatnonzero(self._placer.profile(shape).cache.eligible(who, ANYWHERE))
        looks_far = shape.affinity_terms or shape.spreads or pod_counts.terms_on(shape.identity)
        if looks_far or len(rows) >= len(every):
            return [_hold(each) for each in every.values()]
        return [
            occupant
            for index in rows.tolist()
            for occupant in nodes[index].occupants
            if isinstance(occupant, Hold) and occupant.policy is RESERVATION
        ]

    def _why_unusable(self, who: Applicant, required: Requirements, state: ReservationState) -> str:
        if objection := _objection(who, required, state):
            return f"it {objection}"
        answer = self._placer.try_hold(who, _hold(state), ANYWHERE)
        return "" if isinstance(answer, Spot) else ", ".join(reason.text for reason in answer)

    def _keep_out(self, who: Applicant, row: Row, states: list[ReservationState]) -> bool:
        """Whether the node would take the pod but for these Reservations."""
        if not self._placer.check(who, row):
            return False
        with self._placer.ledger.transaction():
            self._placer.ledger.lift(map(_hold, states))
            return not self._placer.check(who, row)


def _hold(state: ReservationState) -> Hold:
    assert state.hold is not None
    return state.hold


def _is_taken_from(who: Applicant, state: ReservationState) -> bool:
    """Whether another pod has taken a single-use Reservation.

    A pod's own nomination does not bar it. A stand-in's holds do: each is for another pod.
    """
    hold, uid = _hold(state), None if who.is_stand_in else who.pod.metadata.uid
    if not (hold.members and state.is_single_use):
        return False
    return any(each.charged.seen and each.pod.metadata.uid != uid for each in hold.within())


def _objection(who: Applicant, required: Requirements, state: ReservationState) -> str:
    taken = _is_taken_from(who, state)
    return _TAKEN if taken else required.objection(state, who.shape)


def _notes(who: Applicant, required: Requirements, groups: list[OwnerGroup]) -> Iterator[str]:
    counts = Counter(_objection(who, required, each) for of in groups for each in of.states)
    yield from (f"{count} Reservation(s) {why}" for why, count in sorted(counts.items()) if why)
    if counts:
        yield f"{counts.total()} Reservation(s) matched owner total"


def _idle(state: ReservationState) -> str:
    hold = _hold(state)
    idle = [
        f"{format_amount(name, amount)} {name}"
        for name in sorted(hold.shape.requests)
        if name != PODS and (amount := hold.charged.now.get(name, 0))
    ]
    idle += ["devices"] * bool(hold.allocation.claims)
    return " and ".join(idle) or "its place"
