"""Holds another controller's admissions, such as Kueue's, against those that moorage would make."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from moorage.engine import Engine
from moorage.kube.conditions import find_condition
from moorage.kube.kueue import ClusterQueue
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.live.shadow.benefit import Benefit
from moorage.live.shadow.findings import SECOND_LOOK_SECONDS, Misadmission
from moorage.queueing.overview import FITS
from moorage.queueing.workloads.refusal import AdmissionStage, WaitingWorkload
from moorage.status.naming import maker_of, parentage_of

_OF_SUBSTANCE = (AdmissionStage.FLAVOR, AdmissionStage.QUOTA, AdmissionStage.ROOM)
_SECONDS_PER_SURVEY = 1


class _Doubt(NamedTuple):
    """An admission that moorage would have refused."""

    due_at: float
    refused: WaitingWorkload


class AdmissionJudge:
    """Judges each admission as it is made, and each second the Workloads that still wait."""

    def __init__(self, engine: Engine, benefit: Benefit) -> None:
        self.agreed = self.disagreed = 0
        self._engine, self._benefit = engine, benefit
        self._store, self._quota = engine.core.cluster.store, engine.status().quota
        self._doubts: list[_Doubt] = []
        self._fitting_since: dict[str, float] = {}
        self._told: set[str] = set()
        self._survey_at = 0.0

    def first_look(self, seen: Workload, now: float) -> None:
        """Judge a Workload's new state. Call it before the engine observes that."""
        old = self._store[Workload].find(seen.ref)
        if old is None or old.status.admission or not seen.status.admission:
            return
        self._engine.take_in()
        waiting = self._quota.waiting_for(old)
        if waiting is not None and waiting.refusal.stage in _OF_SUBSTANCE:
            self._doubts.append(_Doubt(now + SECOND_LOOK_SECONDS, waiting))
        else:
            self.agreed += 1

    def review(self, now: float) -> Iterator[Misadmission]:
        if now < self._survey_at:
            return
        self._survey_at = now + _SECONDS_PER_SURVEY
        self._engine.take_in()
        due = [each.refused for each in self._doubts if each.due_at <= now]
        del self._doubts[: len(due)]
        for refused in due:
            workload = self._store[Workload].find(refused.workload)
            if workload is not None and self._still_holds(refused, workload):
                yield self._finding(workload, refused, "admitted", refused.why)
            else:
                self.agreed += 1
        yield from self._kept_waiting(now)

    def _still_holds(self, refused: WaitingWorkload, workload: Workload) -> bool:
        """Whether quota or room is missing even now, which no lag of our watches explains."""
        if not workload.status.admission or workload.has("Finished"):
            return False
        if refused.refusal.stage is not AdmissionStage.ROOM:
            queue = self._quota.queue(refused.cluster_queue)
            is_over = queue is not None and any(use.available < 0 for use in queue.flavor_resources)
            return is_over or refused.refusal.stage is AdmissionStage.FLAVOR
        core, namespace = self._engine.core, workload.metadata.namespace
        pods = (each for each in self._store[Pod] if each.metadata.namespace == namespace)
        owners = (core.workload_of(each) for each in pods if each.spec.node_name)
        bound = sum(each is not None and each.ref == workload.ref for each in owners)
        return bound < sum(each.count for each in workload.spec.pod_sets)

    def _kept_waiting(self, now: float) -> Iterator[Misadmission]:
        before, fitting = self._fitting_since, {each.workload.uid: each for each in self._fitting()}
        self._fitting_since = {uid: before.get(uid, now) for uid in fitting}
        for uid in before.keys() - fitting.keys():
            self._benefit.waits_rightly(uid)
            self._told.discard(uid)
        for uid, waiting in fitting.items():
            if uid in self._told or now < self._fitting_since[uid] + SECOND_LOOK_SECONDS:
                continue
            if (workload := self._store[Workload].find(waiting.workload)) is not None:
                self._told.add(uid)
                self._benefit.could_start(self._engine.core, workload)
                said = find_condition(workload.status.conditions, "QuotaReserved")
                reason = (said and said.message) or "it has not been tried"
                yield self._finding(workload, waiting, "queued", reason)

    def _fitting(self) -> Iterator[WaitingWorkload]:
        """Yield the first Workload of each cohort that fits. Others might need the same quota."""
        roots = {each.name: (each.name, *each.cohorts)[-1] for each in self._quota.queues()}
        served: set[str] = set()
        for each in self._quota.waiting():
            root, queue = (
                roots.get(each.cluster_queue),
                self._store[ClusterQueue].get(each.cluster_queue),
            )
            if root is None or root in served or queue is None or not each.position:
                continue
            has_turn = each.position == 1 or queue.spec.queueing_strategy != "StrictFIFO"
            if has_turn and each.refusal is FITS:
                served.add(root)
                yield each

    def _finding(
        self,
        workload: Workload,
        waiting: WaitingWorkload,
        action: Literal["admitted", "queued"],
        reason: str,
    ) -> Misadmission:
        self.disagreed += 1
        job = str(parentage_of(self._engine.core, workload, maker_of(workload)).name)
        return Misadmission(str(workload.ref), job, waiting.cluster_queue, action, reason)
