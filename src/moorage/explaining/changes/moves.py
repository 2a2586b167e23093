"""Which running pods could move, so that a subject starts in the room that they leave."""

from collections.abc import Sequence

from moorage.descheduling.advice import moves_for
from moorage.descheduling.descheduler import Descheduler
from moorage.explaining.trail import Trail
from moorage.placement.units import Unit
from moorage.report.text import some_of
from moorage.simulation.driver import Simulation

_MOST_TOLD = 5


def begin_moves(trail: Trail, simulation: Simulation) -> Sequence[str]:
    """Have the engine begin the moves that `Defragment` would make. Returns each in words."""
    descheduler = simulation.engine.features["descheduling"]
    assert isinstance(descheduler, Descheduler)
    uids = {pod.metadata.uid for pod in trail.pending}
    if trail.waiting is not None:
        uids.add(trail.waiting.workload.uid)
    if stored := trail.subject.stored(simulation.server):
        uids.add(stored.ref.uid)

    def is_meant(unit: Unit) -> bool:
        members = (each.who.pod.metadata.uid for each in unit.pod_sets)
        return unit.owner.uid in uids or not uids.isdisjoint(members)

    return [
        f"{hop.occupant.pod.ref} from {hop.occupant.row.name} to {hop.to.name}"
        for hop in moves_for(descheduler, is_meant, begin=True)
    ]


def told(moves: Sequence[str]) -> str:
    return f"Move {some_of(moves, _MOST_TOLD)}, as the Defragment plugin would"
