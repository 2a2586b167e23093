"""Idle GPU capacity that no pod can use, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from moorage.engine import Engine
from moorage.kube.gpu import FULL
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.arrays import ALL, Ints, Mask
from moorage.placement.applicant import ANYWHERE, AS_STRANGER, Applicant
from moorage.placement.packing.idle import IdleGpus, idle_gpus
from moorage.placement.verdict import verdict
from moorage.report.text import rounded_amount

CAUSES = (
    "on nodes that such pods may not use",
    "in pieces too small",
    "on nodes short of CPU",
    "on nodes short of memory",
    "on nodes short of something else",
)
"""The hurdles in order. Capacity is stranded by the one that stops the pod which gets furthest."""
USABLE = len(CAUSES)

_MOST_KINDS = 1000


class Stranded(NamedTuple):
    """The GPU capacity that is stranded, in percent of a device."""

    percent: Ints
    """Idle capacity by piece and node. The last piece is all of the node's untouched devices."""
    cause: Ints
    """For each of those, an index into `CAUSES`, or `USABLE`."""
    is_for_waiting: bool
    """Whether it is judged by the GPU pods that wait. If none does, all GPU pods count."""

    @property
    def by_cause(self) -> dict[str, int]:
        sums = (int(self.percent[self.cause == index].sum()) for index in range(USABLE))
        return {cause: amount for cause, amount in zip(CAUSES, sums, strict=True) if amount}


def stranded(engine: Engine) -> Stranded:
    ledger = engine.core.ledger
    idle = idle_gpus(ledger, ALL)
    percent = np.vstack([idle.parts, idle.whole * FULL]) * ledger.nodes.present
    if not percent.any():
        return Stranded(percent, np.full_like(percent, USABLE), False)
    waiting = _gpu_kinds(_waiting(engine))
    kinds = waiting or _gpu_kinds(map(engine.core.applicant, engine.core.cluster.store[Pod]))
    furthest = np.full_like(percent, 0 if kinds else USABLE)
    for who in kinds:
        passed = np.ones(percent.shape, np.bool_)
        for count, hurdle in enumerate(_hurdles(engine, who, idle), 1):
            passed &= hurdle
            np.maximum(furthest, count, out=furthest, where=passed)
    return Stranded(percent, furthest, bool(waiting))


def stranded_lines(found: Stranded) -> Iterator[str]:
    if not (by_cause := found.by_cause):
        return
    whom = "waiting GPU pod" if found.is_for_waiting else "GPU pod of the sizes seen"
    total, idle = gpus(sum(by_cause.values())), gpus(int(found.percent.sum()))
    yield f"  {total} of {idle} idle GPUs can be used by no {whom}:"
    for cause, amount in sorted(by_cause.items(), key=lambda each: -each[1]):
        yield f"    {gpus(amount)} {cause}"


def gpus(percent: int) -> str:
    return rounded_amount(CPU, percent * 1000 // FULL)


def _waiting(engine: Engine) -> Iterator[Applicant]:
    """Yield who waits for room: no gated pod, but those that a Workload with quota is to get."""
    return (each.who for unit in engine.status().waiting_for_room() for each in unit.pod_sets)


def _gpu_kinds(pods: Iterable[Applicant]) -> list[Applicant]:
    counts: Counter[object] = Counter()
    examples: dict[object, Applicant] = {}
    for who in pods:
        if who.shape.gpu is not None:
            key = (
                who.shape.rules,
                who.shape.conflict_keys,
                who.shape.spreads,
                *who.shape.requests.items(),
            )
            counts[key] += 1
            examples.setdefault(key, who)
    return [examples[key] for key, _ in counts.most_common(_MOST_KINDS)]


def _hurdles(engine: Engine, who: Applicant, idle: IdleGpus) -> Iterator[Mask]:
    ledger, gpu, asked = engine.core.ledger, who.shape.gpu, who.shape.requests
    assert gpu is not None
    share, cache = gpu.share, engine.core.placer.profile(who.shape).cache
    yield cache.eligible(who, ANYWHERE) & (ledger.nodes.shares_gpus | (share == FULL))
    yield np.vstack([idle.parts >= share, idle.whole >= gpu.devices])
    yield ledger.columns[CPU].free >= asked.get(CPU, 0)
    yield ledger.columns[MEMORY].free >= asked.get(MEMORY, 0)
    if who.shape.affinity_terms or who.shape.spreads:
        yield verdict(engine.core.placer, who, AS_STRANGER).fits
    else:
        yield cache.has_room(who, ANYWHERE, ALL)
