"""For `explain`: a pod's judgement, with what its gang and preemption add to it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from moorage.kube.pod import Pod
from moorage.placement.contracts import PluginFailed
from moorage.placement.units import Shortfall
from moorage.placement.verdict import GangOutlook, Judgement, PreemptionOutlook, judge
from moorage.scheduling.gangs import PendingGang, describe_shortfall
from moorage.scheduling.pending import Bid, Obstacle, PendingUnit

if TYPE_CHECKING:
    from moorage.scheduling.scheduler import Scheduler

_Outlook = tuple[GangOutlook | None, PreemptionOutlook | None]


class Outlooks:
    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self._core = scheduler.core
        self._known: dict[object, _Outlook] = {}
        """A gang is tried once for all its members, as long as nothing else changes."""
        self._known_at: object = None

    def judge(self, pod: Pod) -> Judgement:
        scheduler, ledger = self._scheduler, self._core.ledger
        if scheduler.gang_queue.is_busy or self._known_at != (
            ledger.cursor,
            self._core.cluster.clock.now,
        ):
            self._known.clear()
        scheduler.gang_queue.review()
        pending = scheduler.pending.get(pod.metadata.uid)
        gang = pending.gang if pending and not pending.goes_singly else None
        tied = scheduler.gang_queue.tied_to(gang)[0] if gang else []
        with ledger.transaction():
            if (occupant := ledger.pods.get(pod.metadata.uid)) is not None:
                ledger.remove(occupant)
            for owner in tied or filter(None, [pending]):
                for hold in owner.nomination.holds if owner.nomination else ():
                    ledger.remove(hold)
            judgement = judge(self._core.placer, self._core.applicant(pod))
            outlook: _Outlook = (None, None)
            if gang is not None:
                if gang not in self._known:
                    self._known[gang] = self._of_gang(gang)
                outlook = self._known[gang]
            elif pending is not None and pending.gang and pending.gang.gang.rules.topology:
                outlook = self._of_bid(pending, pending.gang, pending.next_bid())
            elif pending is not None and judgement.node is None:
                outlook = (None, self._preemption(pending, pending.next_bid()))
        self._known_at = (ledger.cursor, self._core.cluster.clock.now)
        return replace(judgement, gang=outlook[0], preemption=outlook[1])

    def _of_gang(self, gang: PendingGang) -> _Outlook:
        gang_queue, name = self._scheduler.gang_queue, str(gang.gang.key)
        tied, missing = gang_queue.tied_to(gang)
        short = [each for each in tied if gang_queue.is_short(each)] or [gang]
        needed = sum(each.lack().needed for each in short)
        bid = gang_queue.obstacle(short, missing) or short[0].bid(short)
        if isinstance(bid, Obstacle):
            return GangOutlook(name, needed, 0, bid.message), None
        if deficit := short[0].deficit(bid):
            return GangOutlook(name, needed, 0, deficit.message), None
        return self._of_bid(short[0], gang, bid)

    def _of_bid(self, owner: PendingUnit, gang: PendingGang, bid: Bid) -> _Outlook:
        name, needed = str(gang.gang.key), bid.unit.needed
        try:
            with self._core.ledger.transaction():
                placed = self._scheduler.remedies.seat(bid)
        except PluginFailed as error:
            return GangOutlook(name, needed, 0, str(error)), None
        if isinstance(placed, Shortfall):
            message = f"{gang}: {describe_shortfall(placed)}"
            preemption = self._preemption(owner, bid)
            return GangOutlook(name, needed, placed.placed, message), preemption
        message = f"{gang}: all of the {needed} pods that must start together fit."
        return GangOutlook(name, needed, needed, message), None

    def _preemption(self, owner: PendingUnit, bid: Bid) -> PreemptionOutlook | None:
        remedies = self._scheduler.remedies
        if not (remedies.outranks_some(bid) and remedies.may_preempt(bid)):
            return None
        try:
            plan = remedies.plan(bid)
        except PluginFailed as error:
            return PreemptionOutlook({}, [], str(error))
        if isinstance(plan, Shortfall):
            return PreemptionOutlook({}, [], owner.describe_failed_plan(bid, plan))
        nodes = {str(each.who.pod.ref): spot.row.name for each, spot in plan.seats}
        victims = [str(occupant.pod.ref) for occupant in plan.victims]
        return PreemptionOutlook(nodes, victims, remedies.describe(plan))
