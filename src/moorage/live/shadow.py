"""Beside another scheduler: judge what it does, and write nothing.

The other scheduler counts pods before their binds show, and our watches run apart from one another.
So a verdict against it is reported only if it still holds a few seconds later.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple, NoReturn

import msgspec
from prometheus_client.core import Metric

from moorage.engine import Engine
from moorage.kube.conditions import find_condition
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.pod import Pod
from moorage.kube.text import printable
from moorage.kube.writes import Outcome, Result
from moorage.live.client import Client
from moorage.live.logs import LogFormat, survive
from moorage.live.monitoring import Monitor, counter
from moorage.live.resources import Discovery
from moorage.live.watches import Watches

log = logging.getLogger(__name__)

_SECOND_LOOK_SECONDS = 3


class Disagreement(msgspec.Struct, frozen=True):
    pod: str
    scheduler: str
    action: Literal["bound", "refused"]
    node: str
    """Where the other scheduler bound the pod, or where moorage would have."""
    reason: str
    """Of whichever of the two says no."""

    def __str__(self) -> str:
        if self.action == "bound":
            what = f"bound it to {self.node}, which moorage refuses: {self.reason}"
        else:
            what = f"refused it, but moorage finds room on {self.node}: {self.reason}"
        return printable(f"{self.pod}: {self.scheduler} {what}")


class _Doubt(NamedTuple):
    due_at: float
    pending: Pod
    latest: Pod


class Shadow:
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

    async def run(self, monitor: Monitor) -> NoReturn:
        monitor.why_unready = self._watches.why_unready
        monitor.sources += [self._metrics, self._watches.metrics]
        try:
            async with self._watches.following():
                for ref in list(self._pending):
                    if (pod := self._pending.get(ref)) and _refusal(pod):
                        self._first_look(pod, pod)
                        await asyncio.sleep(0)
                while True:
                    await asyncio.sleep(0.5)
                    self._keep_house()
                    await self._look_again()
        finally:
            agreed, disagreed = self._verdicts["agreed",], self._verdicts["disagreed",]
            log.info("agreed with %d decisions and disagreed with %d", agreed, disagreed)

    def _keep_house(self) -> None:
        """Holds expire, and the engine drops what it no longer needs, only in a step."""
        self._engine.advance(time.time())
        for write in self._engine.step(may_bind=False):
            self._engine.settle(write, Outcome(Result.SKIPPED))

    def _observe(self, seen: ApiObject) -> None:
        if isinstance(seen, Pod) and (not self._names or seen.spec.scheduler_name in self._names):
            ref = seen.ref
            old = self._pending.pop(ref, None)
            if not seen.spec.node_name and not seen.is_leaving:
                self._pending[ref] = seen
            if doubt := self._doubts.get(ref):
                self._doubts[ref] = doubt._replace(latest=seen)
            if old and self._watches.is_listed and _is_decided_anew(old, seen):
                # The engine has yet to hear of the bind, so it sees what the other one saw.
                self._first_look(old, seen)
        self._engine.observe(seen)

    def _forget(self, ref: Ref) -> None:
        self._pending.pop(ref, None)
        self._doubts.pop(ref, None)
        self._engine.forget(ref)

    def _first_look(self, pending: Pod, decided: Pod) -> None:
        ref = pending.ref
        self._doubts.pop(ref, None)
        if self._objection(pending, decided):
            self._doubts[ref] = _Doubt(time.monotonic() + _SECOND_LOOK_SECONDS, pending, decided)
        else:
            self._verdicts["agreed",] += 1

    async def _look_again(self) -> None:
        while self._doubts and self._watches.knows_the_room:
            ref, doubt = next(iter(self._doubts.items()))
            if doubt.due_at > time.monotonic():
                break
            del self._doubts[ref]
            objection = self._objection_in_hindsight(doubt.pending, doubt.latest)
            self._verdicts["disagreed" if objection else "agreed",] += 1
            if objection:
                as_json = self._format == "json"
                print(msgspec.json.encode(objection).decode() if as_json else objection, flush=True)
            await asyncio.sleep(0)

    def _objection_in_hindsight(self, pending: Pod, latest: Pod) -> Disagreement | None:
        if not latest.spec.node_name:
            return self._objection(latest, latest) if _refusal(latest) else None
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
            return Disagreement(name, scheduler, "refused", judgement.node, _refusal(decided))
        verdict = next((each for each in judgement.nodes if each.name == node), None)
        if verdict is not None and verdict.fits:
            return None
        reason = "; ".join(verdict.reasons) if verdict else judgement.message
        return Disagreement(name, scheduler, "bound", node, reason or "it is not a known node")

    def _metrics(self) -> Iterable[Metric]:
        meaning = "The other scheduler's decisions, by moorage's verdict."
        yield counter("shadow_decisions", meaning, ("verdict",), self._verdicts)


def _refusal(pod: Pod) -> str:
    condition = find_condition(pod.status.conditions, "PodScheduled")
    if condition is None or condition.reason != "Unschedulable":
        return ""
    return condition.message or condition.reason


def _is_decided_anew(old: Pod, new: Pod) -> bool:
    return bool(new.spec.node_name) or _refusal(new) not in ("", _refusal(old))
