"""Follows the cluster, judges another scheduler's decisions on pods, and prints all findings."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import msgspec
from prometheus_client.core import Metric

from moorage.engine import Engine
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.kube.writes import Outcome, Result
from moorage.live.client import Client
from moorage.live.logs import LogFormat, survive
from moorage.live.monitoring import Monitor, counter
from moorage.live.resources import Discovery
from moorage.live.shadow.admissions import AdmissionJudge
from moorage.live.shadow.benefit import Benefit
from moorage.live.shadow.findings import SECOND_LOOK_SECONDS, Disagreement, Finding
from moorage.live.shadow.gangs import GangJudge, refusal_of
from moorage.live.watches import Watches

log = logging.getLogger(__name__)

_SECONDS_PER_TOTAL = 3600


class _Doubt(NamedTuple):
    """A decision on a pod that is due a second look."""

    due_at: float
    pending: Pod
    latest: Pod


class Shadow:
    """The driver of `run --shadow`."""

    def __init__(
        self,
        engine: Engine,
        client: Client,
        discovery: Discovery,
        scheduler_names: frozenset[str] | None,
        log_format: LogFormat,
    ) -> None:
        self._engine, self._names, self._format = engine, scheduler_names, log_format
        self._watches = Watches(client, discovery, engine, self._observe, self._forget)
        self._pending: dict[Ref, Pod] = {}
        self._doubts: dict[Ref, _Doubt] = {}
        self._verdicts: Counter[tuple[str, ...]] = Counter()
        self._benefit = Benefit()
        self._gangs = GangJudge(engine.core, self._is_judged, self._benefit)
        is_queueing = "queueing" in engine.features
        self._admissions = AdmissionJudge(engine, self._benefit) if is_queueing else None
        self._reviewed_at = self._totalled_at = time.monotonic()

    async def run(self, monitor: Monitor) -> NoReturn:
        monitor.why_unready = self._watches.why_unready
        monitor.sources += [self._metrics, self._benefit.metrics, self._watches.metrics]
        try:
            async with self._watches.following():
                for ref in list(self._pending):
                    if (pod := self._pending.get(ref)) and refusal_of(pod):
                        self._first_look(pod, pod)
                        await asyncio.sleep(0)
                while True:
                    await asyncio.sleep(0.5)
                    self._keep_house()
                    await self._look_again()
                    self._review()
        finally:
            agreed, disagreed = self._verdicts["agreed",], self._verdicts["disagreed",]
            log.info("agreed with %d decisions and disagreed with %d", agreed, disagreed)
            log.info("%s", self._benefit)

    def _review(self) -> None:
        """Judge the gangs and admissions, and add the time since the last review to the totals."""
        now = time.monotonic()
        if self._watches.knows_the_room:
            self._benefit.add_time(now - self._reviewed_at, self._gangs.stranded_gpus)
            try:
                admissions = self._admissions.review(now) if self._admissions else ()
                for finding in (*self._gangs.review(now), *admissions):
                    self._print(finding)
            except Exception as error:
                survive("judge gangs and admissions", error)
        self._reviewed_at = now
        if now >= self._totalled_at + _SECONDS_PER_TOTAL:
            self._totalled_at = now
            log.info("%s", self._benefit)

    def _print(self, finding: Finding) -> None:
        print(
            msgspec.json.encode(finding).decode() if self._format == "json" else finding, flush=True
        )

    def _is_judged(self, pod: Pod) -> bool:
        return not self._names or pod.spec.scheduler_name in self._names

    def _keep_house(self) -> None:
        """Step the engine and drop its writes, as only a step lets holds expire."""
        self._engine.advance(time.time())
        for write in self._engine.step(may_bind=False):
            self._engine.settle(write, Outcome(Result.SKIPPED))

    def _observe(self, seen: ApiObject) -> None:
        if isinstance(seen, Pod) and self._is_judged(seen):
            ref = seen.ref
            old = self._pending.pop(ref, None)
            if not seen.spec.node_name and not seen.is_leaving:
                self._pending[ref] = seen
            else:
                self._benefit.waits_rightly(ref.uid)
            if doubt := self._doubts.get(ref):
                self._doubts[ref] = doubt._replace(latest=seen)
            if old and self._watches.is_listed and _is_decided_anew(old, seen):
                # The engine has yet to hear of the bind, so it sees what the other one saw.
                self._first_look(old, seen)
        elif isinstance(seen, Workload) and self._admissions and self._watches.is_listed:
            try:
                self._admissions.first_look(seen, time.monotonic())
            except Exception as error:
                survive(f"judge Workload {seen.ref}", error)
        self._engine.observe(seen)

    def _forget(self, ref: Ref) -> None:
        self._pending.pop(ref, None)
        self._doubts.pop(ref, None)
        self._benefit.waits_rightly(ref.uid)
        self._engine.forget(ref)

    def _first_look(self, pending: Pod, decided: Pod) -> None:
        ref = pending.ref
        self._doubts.pop(ref, None)
        is_member = bool(decided.spec.node_name) and self._engine.core.cluster.gangs.of(pending)
        if is_member or self._objection(pending, decided):
            self._doubts[ref] = _Doubt(time.monotonic() + SECOND_LOOK_SECONDS, pending, decided)
        else:
            self._verdicts["agreed",] += 1
            self._benefit.waits_rightly(ref.uid)

    async def _look_again(self) -> None:
        while self._doubts and self._watches.knows_the_room:
            ref, doubt = next(iter(self._doubts.items()))
            if doubt.due_at > time.monotonic():
                break
            del self._doubts[ref]
            objection = self._objection_in_hindsight(doubt.pending, doubt.latest)
            # A split gang gets one line for all its members.
            is_split = bool(doubt.latest.spec.node_name) and self._gangs.is_split(doubt.latest)
            self._verdicts["disagreed" if objection or is_split else "agreed",] += 1
            if objection:
                self._print(objection)
            if objection and objection.action == "refused":
                self._benefit.could_start(self._engine.core, doubt.latest)
            else:
                self._benefit.waits_rightly(ref.uid)
            await asyncio.sleep(0)

    def _objection_in_hindsight(self, pending: Pod, latest: Pod) -> Disagreement | None:
        if not latest.spec.node_name:
            return self._objection(latest, latest) if refusal_of(latest) else None
        return self._objection(pending, latest)

    def _objection(self, pending: Pod, decided: Pod) -> Disagreement | None:
        self._engine.advance(time.time())
        try:
            judgement = self._engine.explain(pending)
        except Exception as error:
            survive(f"judge pod {pending.ref}", error)
            return None
        name, scheduler, node = (
            str(pending.ref),
            pending.spec.scheduler_name,
            decided.spec.node_name,
        )
        if not node:
            if judgement.node is None or (judgement.gang and judgement.gang.is_short):
                return None
            return Disagreement(name, scheduler, "refused", judgement.node, refusal_of(decided))
        verdict = next((each for each in judgement.nodes if each.name == node), None)
        if verdict is not None and verdict.fits:
            return None
        reason = "; ".join(verdict.reasons) if verdict else judgement.message
        return Disagreement(name, scheduler, "bound", node, reason or "it is not a known node")

    def _metrics(self) -> Iterable[Metric]:
        meaning = "The other scheduler's decisions, by moorage's verdict."
        yield counter("shadow_decisions", meaning, ("verdict",), self._verdicts)
        if judge := self._admissions:
            meaning = "Another controller's decisions on Workloads, by moorage's verdict."
            yield counter(
                "shadow_admissions",
                meaning,
                ("verdict",),
                {("agreed",): judge.agreed, ("disagreed",): judge.disagreed},
            )


def _is_decided_anew(old: Pod, new: Pod) -> bool:
    return bool(new.spec.node_name) or refusal_of(new) not in ("", refusal_of(old))
