"""Idle GPU capacity that no pod can use, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from moorage.engine import Engine
from moorage.feature import Core
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.gpu import FULL
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.arrays import ALL, Ints, Mask
from moorage.placement.applicant import ANYWHERE, AS_STRANGER, Applicant
from moorage.placement.packing.idle import IdleGpus, idle_gpus
from moorage.placement.verdict import verdict
from moorage.report.text import rounded_amount
from moorage.status.loads import NodeLoad
from moorage.status.sizes import size_of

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


def stranded(
    engine: Engine, *, pending: Iterable[Pod] = (), seen: Iterable[Pod] | None = None
) -> Stranded:
    """Judge the idle GPUs by the pods that wait, or else by those `seen`: by default, all.

    An engine that only watches refuses no pod itself, so it is told of those that are `pending`.
    """
    ledger = engine.core.ledger
    idle = idle_gpus(ledger, ALL)
    percent = np.vstack([idle.parts, idle.whole * FULL]) * ledger.nodes.present
    in_slices = ledger.nodes.nowhere()
    for node in _nodes_with_slices(engine):
        in_slices[node.row_index], percent[:, node.row_index] = True, 0
        percent[-1, node.row_index] = node.gpu.capacity - node.gpu.running - node.gpu.held
    if not percent.any():
        return Stranded(percent, np.full_like(percent, USABLE), False)
    core = engine.core
    waiting = _gpu_kinds(core, chain(_waiting(engine), map(core.applicant, pending)))
    pods = core.cluster.store[Pod] if seen is None else seen
    kinds = waiting or _gpu_kinds(core, map(core.applicant, pods))
    furthest = np.full_like(percent, 0 if kinds else USABLE)
    for who in kinds:
        passed = np.ones(percent.shape, np.bool_)
        for count, hurdle in enumerate(_hurdles(engine, who, idle, in_slices), 1):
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


def _nodes_with_slices(engine: Engine) -> list[NodeLoad]:
    if not engine.core.cluster.store[ResourceSlice]:
        return []
    loads = engine.status().nodes
    loads.refresh()
    return [each for each in loads.by_node.values() if each.has_slices and not each.is_ordered]


def _waiting(engine: Engine) -> Iterator[Applicant]:
    """Yield who waits for room: no gated pod, but those that a Workload with quota is to get."""
    return (each.who for unit in engine.status().waiting_for_room() for each in unit.pod_sets)


def _gpu_kinds(core: Core, pods: Iterable[Applicant]) -> list[Applicant]:
    counts: Counter[object] = Counter()
    examples: dict[object, Applicant] = {}
    for who in pods:
        if who.shape.gpu is not None or who.shape.wants_devices:
            key = (
                who.shape.wants_devices and who.shape.row_key,
                who.shape.rules,
                who.shape.conflict_keys,
                who.shape.spreads,
                *who.shape.requests.items(),
            )
            counts[key] += 1
            examples.setdefault(key, who)
    commonest = (examples[key] for key, _ in counts.most_common(_MOST_KINDS))
    return [who for who in commonest if who.shape.gpu or size_of(core, who.pod).gpu_percent]


def _hurdles(engine: Engine, who: Applicant, idle: IdleGpus, in_slices: Mask) -> Iterator[Mask]:
    ledger, gpu, asked = engine.core.ledger, who.shape.gpu, who.shape.requests
    cache = engine.core.placer.profile(who.shape).cache
    suits = has_enough = ledger.nodes.nowhere()
    if gpu is not None:
        suits = ~in_slices & (ledger.nodes.shares_gpus | (gpu.share == FULL))
        has_enough = np.vstack([idle.parts >= gpu.share, idle.whole >= gpu.devices]) & ~in_slices
    if who.shape.wants_devices:
        matching, free = in_slices.copy(), in_slices.copy()
        for reason, refused in engine.core.devices.filter.vetoes(who, ANYWHERE, ALL):
            free &= np.logical_not(refused)
            matching &= reason.is_curable | np.logical_not(refused)
        suits, has_enough = suits | matching, has_enough | free
    yield cache.eligible(who, ANYWHERE) & suits
    yield has_enough
    yield ledger.columns[CPU].free >= asked.get(CPU, 0)
    yield ledger.columns[MEMORY].free >= asked.get(MEMORY, 0)
    if who.shape.affinity_terms or who.shape.spreads:
        yield verdict(engine.core.placer, who, AS_STRANGER).fits
    else:
        yield cache.has_room(who, ANYWHERE, ALL)
