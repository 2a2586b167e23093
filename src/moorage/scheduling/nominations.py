"""Keeps the room that victims free for the unit that evicted them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from moorage.cluster.clock import Timer
from moorage.disruption.preemption.eligibility import overdue_at
from moorage.disruption.preemption.eviction import DISRUPTION_TARGET, VictimEviction, is_there
from moorage.disruption.preemption.planner import PreemptionPlan, nominate, still_fits
from moorage.feature import Core
from moorage.kube.conditions import is_true
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.ledger.columns import View
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import Code, PluginFailed, Status
from moorage.placement.domains import is_kept_by
from moorage.placement.placer import Spot
from moorage.placement.units import Shortfall
from moorage.scheduling.pending import Bid, PendingUnit
from moorage.scheduling.remedies import Remedies

_TOPIC = "nominatedNodeName"
_SOON = ANYWHERE._replace(view=View.SOON)


class Nomination:
    """One unit's holds on room that its victims have yet to leave."""

    def __init__(self, owner: PendingUnit, holds: list[Hold], victims: Iterable[PlacedPod]) -> None:
        self.owner = owner
        self.holds = holds
        self.victims = list(victims)
        """Those that may still be there."""
        self.by_row: dict[Row, list[Hold]] = {occupant.row: [] for occupant in self.victims}
        """The nodes that it watches."""
        self.vacated = [row.index for row in self.by_row]
        for hold in holds:
            self.by_row.setdefault(hold.row, []).append(hold)
        self.unrecorded = len(holds)
        self.eviction: VictimEviction | None = None
        self.on_record: Callable[[], object] | None = None
        self.timer: Timer | None = None


class Nominations:
    def __init__(self, core: Core, remedies: Remedies) -> None:
        self._core = core
        self._ledger = core.ledger
        self._placer = core.placer
        self._remedies = remedies
        self._watching: dict[Row, dict[Nomination, None]] = {}
        self._changed: dict[Nomination, set[Row]] = {}
        core.ledger.occupant_listeners.append(self._on_occupant)
        core.ledger.node_listeners.append(self._on_row)

    @property
    def is_busy(self) -> bool:
        return bool(self._changed)

    def open(self, owner: PendingUnit, bid: Bid, plan: PreemptionPlan) -> bool:
        """Nobody is evicted until every member's nomination is on record.

        False if the plan counted on the victims of a nomination that it has just ended.
        """
        on_failure = partial(self._fail, owner)
        eviction = self._core.evictor.prepare(plan, on_failure)
        holds = [nominate(self._placer, bid.unit, each.who, spot) for each, spot in plan.seats]
        if self._remedies.oust(bid, holds) and not all(map(self._is_sound, holds)):
            eviction.cancel()
            for hold in holds:
                self._ledger.remove(hold)
            return False
        nomination = self._register(owner, holds, plan.victims)
        nomination.eviction = eviction
        self._core.cluster.counters["preemptions", "planned"] += 1
        self._limit(nomination)
        self._record(nomination, eviction.start)
        return True

    def adopt(
        self,
        owner: PendingUnit,
        holds: list[Hold],
        movers: Iterable[PlacedPod],
        on_record: Callable[[], object],
    ) -> None:
        """For room that moves free. Whoever makes them also says how long they may take."""
        self._record(self._register(owner, holds, movers), on_record)

    def restore(self, owner: PendingUnit, bid: Bid) -> None:
        """From what its pods say. If the victims were not deleted yet, the next step finds that
        it does not fit, and the unit plans again."""
        holds = []
        for who in (each.who for each in bid.unit.pod_sets):
            row = self._ledger.nodes.get(who.pod.status.nominated_node_name)
            if row is not None and row.presence is Presence.PRESENT:
                holds.append(nominate(self._placer, bid.unit, who, self._spot(who, row)))
        if holds:
            leaving = _leaving(hold.row for hold in holds)
            victims = [c for c in leaving if is_true(c.pod.status.conditions, DISRUPTION_TARGET)]
            gangs = dict.fromkeys(self._core.cluster.gangs.of(occupant.pod) for occupant in victims)
            mates = (self._ledger.pods.get(uid) for gang in gangs if gang for uid in gang.pods)
            victims += [
                occupant for occupant in mates if occupant and not occupant.charged.seen_soon
            ]
            nomination = self._register(owner, holds, victims)
            self._limit(nomination)
            self._changed[nomination] = set(nomination.by_row)

    def serves(self, nomination: Nomination, bid: Bid) -> bool:
        """Whether its holds are still just what the unit needs."""
        unit, holds = bid.unit, nomination.holds
        wanted = {each.who.pod.metadata.uid: each for each in unit.pod_sets}
        lacking = Counter(unit.minimum_by_name)
        for hold in holds:
            pod_set = wanted.get(hold.pod.metadata.uid)
            if pod_set is None or pod_set.who.shape is not hold.shape or hold.standing is None:
                return False
            lacking[pod_set.name] -= 1
        rows = [hold.row for hold in holds]
        is_in_domain = is_kept_by(self._ledger, unit, rows)
        return len(holds) >= unit.needed and not +lacking and is_in_domain

    def take_room(self, nomination: Nomination, bid: Bid) -> list[PlacedPod] | None:
        """Seat the unit in its holds once all victims are gone, or else in other free room."""
        scope = ANYWHERE
        if self._has_victims(nomination):
            among = self._ledger.nodes.everywhere()
            among[nomination.vacated] = False
            scope = scope._replace(among=among)
        elif occupants := self._take_holds(nomination, bid):
            self.end(nomination)
            return occupants
        with self._ledger.transaction() as transaction:
            for hold in nomination.holds:
                self._ledger.remove(hold)
            if isinstance(placed := self._remedies.seat(bid, scope), Shortfall):
                return None
            transaction.keep()
        self.end(nomination)
        return placed

    def end(self, nomination: Nomination) -> None:
        nomination.owner.nomination = None
        for row in nomination.by_row:
            del self._watching[row][nomination]
            if not self._watching[row]:
                del self._watching[row]
        self._changed.pop(nomination, None)
        if nomination.timer is not None:
            nomination.timer.cancel()
        if nomination.eviction is not None:
            nomination.eviction.cancel()
        for hold in nomination.holds:
            self._ledger.remove(hold)
            occupant = self._ledger.pods.get(hold.pod.metadata.uid)
            if occupant is None or occupant.row is not hold.row:
                self.retract(hold.pod)

    def retract(self, pod: Pod) -> None:
        self._write(pod, "")

    def step(self) -> None:
        # The end of one may undo another. None of them may plan again until all is settled.
        while self._changed:
            self._review_changed()

    def _review_changed(self) -> None:
        # The least important first: once it is gone, a better one on its node may fit again.
        for nomination in sorted(self._changed, key=lambda each: each.owner.rank, reverse=True):
            rows = self._changed.pop(nomination)
            if not all(self._is_sound(hold) for row in rows for hold in nomination.by_row[row]):
                self._give_up(nomination)
            elif not self._has_victims(nomination):
                self._core.queue.wake(nomination.owner)

    def _spot(self, who: Applicant, row: Row) -> Spot:
        try:
            spot = self._placer.find_on(who, row, _SOON)
        except PluginFailed:
            spot = None
        return spot or self._placer.spot_on(who, row, _SOON)

    def _is_sound(self, hold: Hold) -> bool:
        try:
            return hold.standing is not None and still_fits(self._placer, hold)
        except PluginFailed:
            return False

    def _has_victims(self, nomination: Nomination) -> bool:
        victims = nomination.victims
        while victims and not is_there(self._ledger, victims[-1]):
            victims.pop()
        return bool(victims)

    def _take_holds(self, nomination: Nomination, bid: Bid) -> list[PlacedPod] | None:
        members = {each.who.pod.metadata.uid: each.who for each in bid.unit.pod_sets}
        occupants = []
        with self._ledger.transaction() as transaction:
            for hold in nomination.holds:
                self._ledger.remove(hold)
                who = members[hold.pod.metadata.uid]
                if (spot := self._placer.find_on(who, hold.row)) is None:
                    return None
                occupants.append(self._placer.seat(who, spot))
            transaction.keep()
        return occupants

    def _register(
        self, owner: PendingUnit, holds: list[Hold], victims: Iterable[PlacedPod]
    ) -> Nomination:
        nomination = owner.nomination = Nomination(owner, holds, victims)
        for row in nomination.by_row:
            self._watching.setdefault(row, {})[nomination] = None
        return nomination

    def _limit(self, nomination: Nomination) -> None:
        clock = self._core.cluster.clock
        ends = (overdue_at(occupant.pod, clock.now) for occupant in _leaving(nomination.by_row))
        if deadline := max(ends, default=None):
            nomination.timer = clock.at(deadline, partial(self._give_up, nomination))

    def _record(self, nomination: Nomination, then: Callable[[], object]) -> None:
        nomination.on_record = then
        for hold in nomination.holds:
            self._write(hold.pod, hold.row.name, partial(self._on_record, nomination))

    def _on_record(self, nomination: Nomination) -> None:
        nomination.unrecorded -= 1
        is_current = nomination.owner.nomination is nomination
        if is_current and not nomination.unrecorded and nomination.on_record is not None:
            nomination.on_record()

    def _give_up(self, nomination: Nomination) -> None:
        self.end(nomination)
        self._core.queue.add(nomination.owner)

    def _fail(self, owner: PendingUnit, why: str) -> None:
        if owner.nomination is not None:
            owner.back_off(Status(Code.ERROR, f"preemption: {why}"))

    def _write(self, pod: Pod, node: str, then: partial[None] | None = None) -> None:
        self._core.cluster.publisher.publish(pod, partial(_patch, node), topic=_TOPIC, then=then)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if self._watching:
            self._on_row(occupant.row)

    def _on_row(self, row: Row) -> None:
        for nomination in self._watching.get(row, ()):
            self._changed.setdefault(nomination, set()).add(row)


def _leaving(rows: Iterable[Row]) -> Sequence[PlacedPod]:
    occupants = (occupant for row in dict.fromkeys(rows) for occupant in row.occupants)
    return [
        each for each in occupants if isinstance(each, PlacedPod) and not each.charged.seen_soon
    ]


def _patch(node: str, pod: Pod) -> Json | None:
    # The API server refuses to nominate a pod that is bound.
    if pod.status.nominated_node_name == node or (node and pod.spec.node_name):
        return None
    return {"status": {"nominatedNodeName": node or None}}
