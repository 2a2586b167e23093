"""What idle GPU capacity is worth to the mix, as tables that any node's state can look up."""

from collections.abc import Mapping

import numpy as np

from moorage.kube.gpu import FULL, MOST_DEVICES
from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.ledger.nodes import Nodes
from moorage.ledger.shape import NodeRules
from moorage.placement.packing.mix import GpuKind
from moorage.placement.rules.nodes import selected_by, tainted_against

_MOST_RULES = 60
_MOST_RATIOS = 24
# How much capacity counts as lost if CPU or memory would strand it: for the average pod, and for
# a pod drawn from the mix. The result is flat for anything from about half to twice these.
_STRANDED_FOR_AVERAGE = 0.3
_STRANDED_FOR_ONE = 0.2


class Worth:
    """Prices idle GPU capacity by the pods in the mix.

    Idle capacity is worth its size times the part of the mix that could use it.

    A kind weighs its count over its size. Small pods are the only ones that can fill what others
    leave, so room for them is scarcer than their count suggests.
    """

    def __init__(self, nodes: Nodes, counts: Mapping[GpuKind, int]) -> None:
        weights = {kind: count / (kind.devices * kind.share) for kind, count in counts.items()}
        total = sum(weights.values())
        weights = {kind: weight / total for kind, weight in weights.items()}
        self.class_of_row, self._sharing, allowed = _classes(nodes, weights)
        by_share = np.zeros((len(self._sharing), FULL + 1))
        by_count = np.zeros((len(self._sharing), MOST_DEVICES + 1))
        for kind, weight in weights.items():
            usable = allowed.get(kind.rules, True) & (self._sharing | (kind.share == FULL))
            if kind.devices == 1:
                by_share[:, kind.share] += weight * usable
            elif kind.devices <= MOST_DEVICES:
                by_count[:, kind.devices] += weight * usable
        self._of_part = by_share.cumsum(axis=1) * np.arange(FULL + 1)
        several = by_count.cumsum(axis=1) * FULL
        self._of_whole = (several + self._of_part[:, FULL:]) * np.arange(MOST_DEVICES + 1)
        self._per_cpu, self._per_memory, self._ratio_weights = _ratios(counts, weights)

    def of_part(self, classes: Ints, percent: Ints | int) -> Floats:
        """The worth of what is left of one partly taken device."""
        worth: Floats = self._of_part[classes, percent]
        return worth

    def of_whole(self, classes: Ints, count: Ints) -> Floats:
        """The worth of a node's untouched devices, which also serve pods that need several."""
        worth: Floats = self._of_whole[classes, np.minimum(np.maximum(count, 0), MOST_DEVICES)]
        return worth

    def stranded(self, idle: Ints, cpu: Floats, memory: Floats) -> Floats:
        """The idle capacity that the node's CPU and memory would run out before."""
        # One unit more, so that a kind which asks for none is not stopped by there being none.
        fed = (cpu + 1) * self._per_cpu
        np.minimum(fed, (memory + 1) * self._per_memory, out=fed)
        unfed = np.maximum(np.subtract(idle, fed, out=fed), 0, out=fed)
        stranded: Floats = np.multiply(unfed, self._ratio_weights, out=unfed).sum(axis=0)
        return stranded


def _classes(
    nodes: Nodes, weights: Mapping[GpuKind, float]
) -> tuple[Ints, Mask, dict[NodeRules, Mask]]:
    """Nodes that the same kinds may use are one class. Rare rules count as allowing any node."""
    by_rules: dict[NodeRules, float] = {}
    for kind, weight in weights.items():
        by_rules[kind.rules] = by_rules.get(kind.rules, 0) + weight
    common = sorted(by_rules, key=by_rules.__getitem__, reverse=True)[:_MOST_RULES]
    bits = nodes.shares_gpus.astype(np.int64)
    for bit, rules in enumerate(common, 1):
        bits |= (selected_by(nodes, rules) > tainted_against(nodes, rules)).astype(np.int64) << bit
    distinct, class_of_row = np.unique(bits, return_inverse=True)
    allowed = {rules: distinct >> bit & 1 > 0 for bit, rules in enumerate(common, 1)}
    return class_of_row, distinct & 1 > 0, allowed


def _ratios(
    counts: Mapping[GpuKind, int], weights: Mapping[GpuKind, float]
) -> tuple[Floats, Floats, Floats]:
    """The GPU capacity that a unit of CPU and of memory feeds, and the weight of each ratio."""
    sizes: dict[tuple[int, int, int], float] = {}
    totals = np.zeros(3)
    for kind, weight in weights.items():
        size = (kind.devices * kind.share, kind.cpu, kind.memory)
        sizes[size] = sizes.get(size, 0) + weight
        totals += np.array(size, np.float64) * counts[kind]
    common = sorted(sizes.items(), key=lambda each: -each[1])[:_MOST_RATIOS]
    gpu, cpu, memory = np.array([totals, *(size for size, _ in common)], np.float64).T[..., None]
    own = np.array([weight for _, weight in common], np.float64)
    ratio_weights = np.append(_STRANDED_FOR_AVERAGE, _STRANDED_FOR_ONE * own / own.sum())
    return gpu / np.maximum(cpu, 1e-9), gpu / np.maximum(memory, 1e-9), ratio_weights[:, None]
