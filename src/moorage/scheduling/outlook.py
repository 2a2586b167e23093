"""For `explain`: a pod's judgement, with what its gang and preemption add to it."""

from collections.abc import Mapping
from dataclasses import replace

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.placement.contracts import PluginFailed
from moorage.placement.placing import place_unit
from moorage.placement.units import Shortfall, Unit
from moorage.placement.verdict import GangOutlook, Judgement, PreemptionOutlook, judge
from moorage.scheduling.gang_queue import GangQueue
from moorage.scheduling.gangs import PendingGang, describe_shortfall
from moorage.scheduling.pending import Obstacle, PendingUnit
from moorage.scheduling.pods import PendingPod

_Outlook = tuple[GangOutlook | None, PreemptionOutlook | None]


class Outlooks:
    """Judges pending pods as their turns would, and changes nothing."""

    def __init__(
        self, core: Core, gang_queue: GangQueue, pending: Mapping[str, PendingPod]
    ) -> None:
        self._core = core
        self._gang_queue = gang_queue
        self._pending = pending
        self._known: dict[object, _Outlook] = {}
        """A gang is tried once for all its members, as long as nothing else changes."""
        self._known_at: object = None

    def judge(self, pod: Pod) -> Judgement:
        ledger = self._core.ledger
        if self._gang_queue.is_busy or self._known_at != (
            ledger.cursor,
            self._core.cluster.clock.now,
        ):
            self._known.clear()
        self._gang_queue.review()
        pending = self._pending.get(pod.metadata.uid)
        own = self._gang_queue.of(pending) if pending else None
        gang = own if pending and not pending.goes_singly else None
        tied = self._gang_queue.tied_to(gang)[0] if gang else []
        with ledger.transaction():
            if (placed := ledger.pods.get(pod.metadata.uid)) is not None:
                ledger.remove(placed)
            for owner in tied or filter(None, [pending]):
                self._core.holds.take_off(owner.nomination or ())
            judgement = judge(self._core.placer, self._core.applicant(pod))
            outlook: _Outlook = (None, None)
            if gang is not None:
                if gang not in self._known:
                    self._known[gang] = self._of_gang(gang)
                outlook = self._known[gang]
            elif pending is not None and own and own.gang.rules.topology:
                outlook = self._of_unit(pending, own, pending.next_unit())
            elif pending is not None and judgement.node is None:
                outlook = (None, self._preemption(pending, pending.next_unit()))
        self._known_at = (ledger.cursor, self._core.cluster.clock.now)
        return replace(judgement, gang=outlook[0], preemption=outlook[1])

    def _of_gang(self, gang: PendingGang) -> _Outlook:
        gang_queue, name = self._gang_queue, str(gang.gang.key)
        tied, missing = gang_queue.tied_to(gang)
        short = [each for each in tied if gang_queue.is_short(each)] or [gang]
        needed = sum(each.quorum().needed for each in short)
        unit = gang_queue.obstacle(short, missing) or short[0].unit_for(short)
        if isinstance(unit, Obstacle):
            return GangOutlook(name, needed, 0, unit.message), None
        if deficit := short[0].deficit(unit):
            return GangOutlook(name, needed, 0, deficit.message), None
        return self._of_unit(short[0], gang, unit)

    def _of_unit(self, owner: PendingUnit, gang: PendingGang, unit: Unit) -> _Outlook:
        name, needed = str(gang.gang.key), unit.needed
        try:
            with self._core.ledger.transaction():
                placed = place_unit(self._core.placer, unit, owner.seat)
        except PluginFailed as error:
            return GangOutlook(name, needed, 0, str(error)), None
        if isinstance(placed, Shortfall):
            message = f"{gang}: {describe_shortfall(placed)}"
            preemption = self._preemption(owner, unit)
            return GangOutlook(name, needed, placed.placed, message), preemption
        message = f"{gang}: all of the {needed} pods that must start together fit."
        return GangOutlook(name, needed, needed, message), None

    def _preemption(self, owner: PendingUnit, unit: Unit) -> PreemptionOutlook | None:
        cycle, rights = self._core.cycle, owner.rights(unit)
        if not (rights.may_preempt and cycle.outranks_some(unit)) or cycle.awaits_nodes(unit):
            return None
        try:
            plan = self._core.preemption.plan(unit, rights.preemptor(unit))
        except PluginFailed as error:
            return PreemptionOutlook({}, [], str(error))
        if isinstance(plan, Shortfall):
            return PreemptionOutlook({}, [], owner.describe_failed_plan(unit, plan))
        nodes = {str(each.who.pod.ref): spot.row.name for each, spot in plan.seats}
        victims = [str(placed.pod.ref) for placed in plan.victims]
        return PreemptionOutlook(nodes, victims, str(plan))
