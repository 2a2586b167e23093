"""The pods that are to leave their nodes, and whose room a plan may count on."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from moorage.cluster import Cluster
from moorage.kube.pod import Pod
from moorage.kube.times import seconds_of
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing

PATIENCE_SECONDS = 600
"""How long after its grace period a pod is still expected to leave, and how much later than a
victim's room other room may free and still be waited for."""


@dataclass(slots=True)
class _Expected:
    """One pod that somebody means to evict."""

    causes: dict[object, bool] = field(default_factory=dict)
    """Who means it to go, and whether that is sure."""
    takers: set[object] = field(default_factory=set)
    """Those of the causes that mean its place to go with it."""
    holds: dict[Hold, None] = field(default_factory=dict)
    """Those that count as leaving with it, even once it is gone."""

    @property
    def is_sure(self) -> bool:
        return any(self.causes.values())


class Departures:
    """Makes pods count as leaving, and tells those that will from those that only may.

    A pod counts as leaving in the ledger's *soon* view from the moment that it is terminating or
    that somebody `expect`s it to go. But an eviction can be refused, so whoever plans on *soon*
    does so inside `counting_on`, which puts back the pods whose going is not sure.
    """

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._clock = cluster.clock
        self._ledger = ledger
        self._expected: dict[str, _Expected] = {}
        """By the pod's UID."""
        self._leaving: dict[PlacedPod, None] = {}
        self.listeners: list[Callable[[PlacedPod], object]] = []
        """Hear of each pod whose going has become sure."""
        ledger.pod_listeners.append(self._on_occupant)
        cluster.store[Pod].listen_while(self._expected, self._on_pod)

    def expect(
        self, uid: str, by: object, *, is_sure: bool = False, with_holds: bool = True
    ) -> None:
        """Count the pod as leaving, with a place that it has, until `by` cancels that.

        Call it again with `is_sure` once the eviction is accepted. No transaction undoes it.
        Without `with_holds` the place stays, for a replacement that may come back to it.
        """
        was_unsure = self.is_unsure(uid)
        expected = self._expected.setdefault(uid, _Expected())
        expected.causes[by] = is_sure
        if with_holds:
            expected.takers.add(by)
        if (placed := self._ledger.pods.get(uid)) is not None:
            self.refresh(placed)
            if was_unsure and is_sure:
                self._announce(placed)

    def refresh(self, placed: PlacedPod) -> None:
        """Have an expected pod count as leaving, after it got a new entry or a new hold."""
        if (expected := self._expected.get(placed.pod.metadata.uid)) is not None:
            if expected.takers:
                expected.holds.update(dict.fromkeys(own_holds(placed)))
            _set_soon(self._ledger, (placed, *expected.holds), soon=False)
            # The ledger tells of this only when the outermost transaction ends.
            self._leaving[placed] = None

    def cancel(self, uid: str, by: object) -> None:
        """Let the pod count as staying again, unless it is terminating or others expect it gone."""
        expected = self._expected.get(uid)
        if expected is None or expected.causes.pop(by, None) is None:
            return
        expected.takers.discard(by)
        if not expected.takers:
            holds, expected.holds = expected.holds, {}
            _set_soon(self._ledger, holds, soon=True)
        if expected.causes:
            return
        del self._expected[uid]
        if (placed := self._ledger.pods.get(uid)) is not None and not placed.pod.is_leaving:
            _set_soon(self._ledger, (placed,), soon=True)
            self._leaving.pop(placed, None)

    def is_unsure(self, uid: str) -> bool:
        """Whether the pod counts as leaving only because somebody may yet evict it."""
        if (expected := self._expected.get(uid)) is None or expected.is_sure:
            return False
        return (placed := self._ledger.pods.get(uid)) is not None and not placed.pod.is_leaving

    def takes_holds(self, uid: str) -> bool:
        """Whether the pod is expected to go, and a place that it has to go with it."""
        return (expected := self._expected.get(uid)) is not None and bool(expected.takers)

    def is_there(self, placed: PlacedPod) -> bool:
        """Whether the pod still occupies its node. The ledger may have a new entry for it."""
        now = self._ledger.pods.get(placed.pod.metadata.uid)
        return now is placed or bool(now and now.row is placed.row and placed.pod.spec.node_name)

    def gone_at(self, pod: Pod) -> float:
        """Return when the pod's grace period ends, if it is terminating or is deleted now."""
        if (ends := pod.metadata.deletion_timestamp) is not None:
            return seconds_of(ends)
        return self._clock.now + min(pod.spec.termination_grace_period_seconds, 2**31)

    def overdue_at(self, pod: Pod) -> float:
        """Return when to stop waiting for a pod that is leaving, or that is deleted now."""
        return self.gone_at(pod) + PATIENCE_SECONDS

    def worth_evicting_by(self, free_at: float) -> float | None:
        """For room that frees at that time: by when other pods must be gone to be the better
        choice. `None` if the room is soon enough to wait for."""
        soon = self._clock.now + PATIENCE_SECONDS
        return max(soon, free_at - PATIENCE_SECONDS) if free_at > soon else None

    def leaving(self, rows: Iterable[Row]) -> list[PlacedPod]:
        """Return the pods on these nodes that count as leaving."""
        occupants = (each for row in dict.fromkeys(rows) for each in row.occupants)
        return [
            each for each in occupants if type(each) is PlacedPod and not each.charged.seen_soon
        ]

    @contextmanager
    def counting_on(
        self, own: Collection[str] = (), *, gone_by: float = math.inf
    ) -> Iterator[None]:
        """Try things, and undo them, with `discount` applied."""
        with self._ledger.transaction():
            self.discount(own, gone_by=gone_by)
            yield

    def discount(self, own: Collection[str] = (), *, gone_by: float = math.inf) -> list[PlacedPod]:
        """In a transaction, put back the pods whose room must not be counted on, and return them.

        Those are the overdue, those that go later than `gone_by`, and those that may stay after
        all. `own` has the UIDs of the plan's own victims, which it may count on in any case.
        """
        now, back = self._clock.now, []
        for placed in self._leaving:
            uid, gone_at = placed.pod.metadata.uid, self.gone_at(placed.pod)
            is_late = gone_at + PATIENCE_SECONDS <= now or gone_at > gone_by
            if uid not in own and (is_late or self.is_unsure(uid)):
                set_staying(self._ledger, placed, stays=True)
                back.append(placed)
        return back

    def _announce(self, placed: PlacedPod) -> None:
        for listener in self.listeners:
            listener(placed)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if (standing := occupant.standing) is None or standing.soon:
            if self._leaving and type(occupant) is PlacedPod:
                self._leaving.pop(occupant, None)
        elif type(occupant) is PlacedPod:
            self._leaving[occupant] = None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (expected := self._expected.get(uid := old.metadata.uid)) is None:
            return
        if new is None:
            if not any(hold.standing for hold in expected.holds):
                del self._expected[uid]
        elif (placed := self._ledger.pods.get(uid)) is not None:
            self.refresh(placed)
            if new.is_leaving and not old.is_leaving and not expected.is_sure:
                self._announce(placed)


def set_staying(ledger: Ledger, placed: PlacedPod, *, stays: bool, with_holds: bool = True) -> None:
    """Have a pod count as leaving, or no longer, with its own holds. Outside a trial, use
    `Departures.expect`."""
    has_holds = with_holds and placed.inside is not None
    _set_soon(ledger, (placed, *own_holds(placed)) if has_holds else (placed,), soon=stays)


def _set_soon(ledger: Ledger, occupants: Iterable[Occupant], *, soon: bool) -> None:
    for each in occupants:
        if each.standing is not None:
            ledger.add(each, each.standing._replace(soon=soon))


def own_holds(placed: PlacedPod) -> list[Hold]:
    """Return the holds around a pod that go to its preemptor."""
    return [hold for hold in placed.around() if hold.policy.leaves_with_victim]
