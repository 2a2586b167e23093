"""The nodes as they will be once a plan's victims have left, and the preemption that this gives."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple

from moorage.disruption.preemption.planner import PreemptionPlan
from moorage.feature import Core
from moorage.holds.departures import own_holds
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod, Standing
from moorage.placement.units import Shortfall
from moorage.queueing.admission.planning.room import BatchPods, RoomFinder
from moorage.queueing.admission.planning.unqueued import UnqueuedPods
from moorage.queueing.admission.planning.victims import WorkloadVictim
from moorage.queueing.workloads.state import WorkloadState

_Saved = list[tuple[Occupant, Standing]]


class WorkloadPreemption(NamedTuple):
    """Who must leave before a batch can be admitted."""

    victims: Sequence[WorkloadVictim]
    needs_room: bool
    """False if the victims have only quota to give, and the places are free now."""
    of_pods: PreemptionPlan | None
    """The plan for unqueued pods and lesser nominations, if it needs their room."""
    gone_by: float
    """It counts on no pod that goes later than this."""
    free_at: float
    """When the last pod that it waits for should be gone."""
    rows: Sequence[Row] = ()
    """Where its places would be, if it needs room."""

    @property
    def pods(self) -> Collection[PlacedPod]:
        return self.of_pods.victims if self.of_pods else ()


class Vacancy:
    """Tries a batch's pods on the nodes with some Workloads gone.

    It counts on the room of the victims' pods, and of others only if their going is sure. In both
    cases they must be gone by `gone_by`.
    """

    def __init__(
        self,
        core: Core,
        room: RoomFinder,
        pods: BatchPods,
        *,
        gone_by: float,
        is_crowded: bool = True,
        unqueued: UnqueuedPods | None = None,
    ) -> None:
        """`is_crowded` is false if room may be free already. With `unqueued`, such pods may go."""
        self._ledger = core.ledger
        self._departures = core.departures
        self._evictor = core.preemption.evictor
        self._clock = core.cluster.clock
        self._room = room
        self._pods = pods
        self._gone_by = gone_by
        self._unqueued = unqueued
        # Its pods may have affinity to a victim's, so room that is there now may not stay.
        demands = (each for state in pods.owners.values() for each in state.demands)
        is_needed = is_crowded or any(map(attrgetter("depends_on_others"), demands))
        self._is_needed: bool | None = is_needed or None
        """Whether the pods need anybody's room. The first question settles it."""
        self._discounted: _Saved | None = None
        self._cleared: dict[WorkloadState, _Saved] = {}
        self._rows: list[Row] = []
        self._of_pods: PreemptionPlan | None = None

    def fits_without(self, states: Sequence[WorkloadState]) -> bool:
        """Tell whether the pods fit once these Workloads are gone. Call it in a transaction."""
        pods = self._pods
        if self._is_needed is None:
            self._is_needed = self._room.lack(pods) is not None
        if not (self._is_needed and pods.units):
            return True
        self._clear(states)
        if not self._room.excess(pods, View.SOON):
            with self._ledger.transaction():
                if not isinstance(seats := self._room.place(pods, View.SOON), Shortfall):
                    self._rows, self._of_pods = [hold.row for _, hold in seats], None
                    return True
        if self._unqueued is None or (plan := self._unqueued.plan(pods)) is None:
            return False
        if pods.min_resources:
            with self._ledger.transaction():
                self._restand(plan.victims, stays=False)
                if self._room.deficit(pods, View.SOON):
                    return False
        self._rows, self._of_pods = [spot.row for _, spot in plan.seats], plan
        return True

    def preemption(
        self, victims: Sequence[WorkloadVictim], *, for_quota: bool
    ) -> WorkloadPreemption:
        """Describe the latest fit, which was the one without these victims."""
        awaited = list(self._of_pods.victims if self._of_pods else ())
        if self._rows:
            self._clear([each.state for each in victims])
            awaited += self._departures.leaving(self._rows)
        times = [self._departures.gone_at(each.pod) for each in awaited]
        times += [self.quota_free_at(each.state) for each in victims if for_quota]
        return WorkloadPreemption(
            victims,
            needs_room=bool(self._is_needed),
            of_pods=self._of_pods,
            gone_by=self._gone_by,
            free_at=max(times, default=-math.inf),
            rows=self._rows,
        )

    def quota_free_at(self, state: WorkloadState) -> float:
        """Return when a Workload that is evicted now should have given its quota back."""
        if not state.progress.stops_once_gone:
            return -math.inf
        pods = self._placed_pods(state)
        return max((self._departures.gone_at(each.pod) for each in pods), default=-math.inf)

    @contextmanager
    def kept(self, states: Sequence[WorkloadState]) -> Iterator[None]:
        """Show the nodes without these Workloads for a while, and keep what is held meanwhile."""
        with self._ledger.transaction() as transaction:
            self._clear(states)
            yield
            self._clear(())
            self._put_back(self._discounted or [])
            transaction.keep()

    def _clear(self, states: Sequence[WorkloadState]) -> None:
        """Count these Workloads, and no others, as gone."""
        if self._discounted is None:
            with self._ledger.transaction():
                doubtful = self._departures.discount(gone_by=self._gone_by)
            with_holds = (each for pod in doubtful for each in (pod, *own_holds(pod)))
            self._discounted = self._restand(with_holds, stays=True)
        wanted = dict.fromkeys(states)
        for state in [each for each in self._cleared if each not in wanted]:
            self._put_back(self._cleared.pop(state))
        for state in wanted:
            if state not in self._cleared:
                places = (hold for demand in state.demands for hold in state.places_of(demand))
                pods = filter(self._goes_in_time, self._placed_pods(state))
                self._cleared[state] = self._restand((*places, *pods), stays=False)
                self._cleared[state] += self._restand(self._spared_with(state), stays=True)

    def _spared_with(self, state: WorkloadState) -> list[Occupant]:
        """List what stays after all if this Workload, itself a preemptor, loses its places."""
        held = state.quota.places if state.quota else None
        if held is None or not held.is_waiting:
            return []
        spared = self._evictor.spared_without([held])
        return [each for pod in spared for each in (pod, *own_holds(pod))]

    def _placed_pods(self, state: WorkloadState) -> Iterator[PlacedPod]:
        return filter(None, map(self._ledger.pods.get, state.pods))

    def _goes_in_time(self, placed: PlacedPod) -> bool:
        is_overdue = self._departures.overdue_at(placed.pod) <= self._clock.now
        return self._departures.gone_at(placed.pod) <= self._gone_by and not is_overdue

    def _restand(self, occupants: Iterable[Occupant], *, stays: bool) -> _Saved:
        saved = [(each, each.standing) for each in occupants if each.standing]
        for occupant, standing in saved:
            self._ledger.add(occupant, standing._replace(soon=stays))
        return saved

    def _put_back(self, saved: _Saved) -> None:
        for occupant, standing in saved:
            if (present := occupant.standing) is not None:
                self._ledger.add(occupant, present._replace(soon=standing.soon))
