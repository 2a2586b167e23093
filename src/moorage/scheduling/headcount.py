"""How many members of one sort must have room before a gang is worth another try."""

import math
from functools import partial

from moorage.cluster.gang_rules import Topology
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.feature import Core
from moorage.kube.meta import Ref
from moorage.ledger.arrays import Floats
from moorage.placement.applicant import ANYWHERE
from moorage.placement.fitting.bounds import AlikePods, slots_of, sorts_of
from moorage.placement.fitting.domains import most_in_a_domain
from moorage.placement.thresholds import Threshold
from moorage.placement.units import Unit

_MOST_SORTS = 4


def headcount(core: Core, unit: Unit) -> Threshold | None:
    """Return the count for a gang that takes no holds; `None` if none explains its wait."""
    topology = unit.topology
    priority = unit.priority if core.cycle.outranks_some(unit) else None
    spare = sum(each.size for each in unit.pod_sets) - unit.needed
    for size, sort in sorts_of(core.placer, unit)[:_MOST_SORTS]:
        shape = sort.who.shape
        key = (shape.row_key, shape.scheduler_name, sort.shunned_keys, topology, priority)
        measure = partial(_most, core, sort, topology, unit.owner, priority)
        if measure() < size - spare:
            return Threshold(key, measure, size - spare)
    return None


def _most(
    core: Core, sort: AlikePods, topology: Topology | None, owner: Ref, priority: int | None
) -> float:
    def room(name: str) -> Floats:
        if priority is None:
            return core.ledger.columns[name].left
        return core.preemption.planner.reclaimable(Preemptor(priority), name)

    if priority is not None and core.displacement.lesser(owner, priority):
        return math.inf
    return most_in_a_domain(core.ledger, topology, slots_of(core.placer, sort, ANYWHERE, room))
