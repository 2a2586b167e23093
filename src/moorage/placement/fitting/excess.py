"""Refuses a unit that is past a limit by arithmetic, before any of its pods is tried."""

import numpy as np

from moorage.kube.gpu import FULL
from moorage.kube.limits import ALLOCATIONS, HOLDS, HOST_PORTS, MOST_PODS, PREEMPTORS, TOO_MANY_PODS
from moorage.ledger.shape import Shape
from moorage.placement.fitting.blocks import never_in_blocks
from moorage.placement.fitting.bounds import Bounds
from moorage.placement.placer import Placer
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit


def past_a_limit(placer: Placer, unit: Unit) -> Shortfall | None:
    """Refuse a unit whose minimum has too many pods, or too many that get no blocks."""
    if (needed := unit.needed) > MOST_PODS:
        largest = max(unit.pod_sets, key=lambda each: each.size, default=None)
        return Shortfall(0, needed, largest, Refusal.because(TOO_MANY_PODS))
    excess = excess_of_singles(placer, unit)
    return Shortfall(0, needed, None, Refusal.because(excess)) if excess else None


def excess_of_singles(placer: Placer, unit: Unit) -> str:
    """Name the limit on pods without blocks that the unit's minimum is past, if any."""
    needed = unit.needed
    why = _excess_of_singles(placer, unit, needed) if needed > ALLOCATIONS.most else ""
    return why or HOST_PORTS.excess(_fewest_ports(unit, needed))


def _fewest_ports(unit: Unit, needed: int) -> int:
    """Count the host ports of the pods that make up the minimum with the fewest."""
    ported = [(len(s.who.shape.ports), s.size) for s in unit.pod_sets if s.who.shape.ports]
    if not ported:
        return 0
    total, spare = 0, max(0, sum(each.size for each in unit.pod_sets) - needed)
    for ports, size in sorted(ported, reverse=True):
        total, spare = total + ports * max(0, size - spare), max(0, spare - size)
    return total


def _excess_of_singles(placer: Placer, unit: Unit, needed: int) -> str:
    def is_single(pod_set: PodSet) -> bool:
        who = pod_set.who
        if never_in_blocks(placer, who.shape) or _has_its_own(who.shape):
            return True
        return any(each.only_holds for each in placer.access.to(who, pod_set.scope or unit.scope))

    others = sum(each.size for each in unit.pod_sets if not _has_its_own(each.who.shape))
    if why := ALLOCATIONS.excess(needed - others):
        return why
    if needed <= HOLDS.most:
        return ""
    return HOLDS.excess(needed - sum(each.size for each in unit.pod_sets if not is_single(each)))


def excess_of_preemptors(placer: Placer, unit: Unit) -> str:
    """Name the limit on pods that need victims, if the unit's minimum is past it.

    No count is known for a unit that may take holds.
    """
    ledger, scope = placer.ledger, unit.scope
    if (needed := unit.needed) <= PREEMPTORS.most or any(
        placer.access.to(each.who, each.scope or scope) for each in unit.pod_sets
    ):
        return ""
    bounds = Bounds(placer, unit, scope, lambda name: ledger.columns[name].free_soon)
    [fitting] = bounds.by_domain(np.zeros(ledger.nodes.size, np.int64), 1)
    return PREEMPTORS.excess(needed - int(fitting))


def _has_its_own(shape: Shape) -> bool:
    """Whether each pod gets a share of a GPU, an ephemeral volume, or devices."""
    if shape.claims or shape.asks_for_class:
        return True
    return any(shape.volumes.values()) or (shape.gpu is not None and shape.gpu.share < FULL)
