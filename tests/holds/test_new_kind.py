"""A new kind of hold is one policy and one `Holder`. This one keeps a seat for a gated pod."""

from moorage.cluster.tasks import all_true
from moorage.holds.hold_set import Change, Holder, Recorded
from moorage.kube.pod import Pod
from moorage.ledger.hold_policy import HoldPolicy
from moorage.placement.access import Access
from moorage.placement.placing import place_unit
from moorage.placement.units import PodSet, Unit
from moorage.reading.objects import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.acceptance import START, State

SEAT = HoldPolicy("seat", depth=45, after_use="ends", when_lost="moves", recheck="node and room")
RECORD = "example.com/seat"


class Seats(Holder):
    policy = SEAT

    def __init__(self, core):
        self.core = core
        core.holds.register(self)

    def keep_for(self, pod):
        holds, unit = self.core.holds, self.unit_of(pod)
        held = holds.open(self, pod, unit, place_unit(holds.placer, unit, holds.seat(SEAT, unit)))
        self.changed(held, Change.MOVED, None)

    def unit_of(self, pod):
        return Unit(pod.ref, [PodSet(self.core.applicant(pod))])

    def access(self, who):
        held = self.core.holds.of(SEAT, who.pod.ref)
        return held and Access(held.holds)

    def record(self, held):
        def patch(pod):
            node = next((hold.row.name for hold in held), None)
            is_news = pod.metadata.annotations.get(RECORD) != node
            return {"metadata": {"annotations": {RECORD: node}}} if is_news else None

        return all_true([self.core.cluster.publisher.written(held.subject, patch, subresource="")])

    def recorded(self):
        for pod in self.core.cluster.store[Pod]:
            row = self.core.ledger.nodes.get(pod.metadata.annotations.get(RECORD, ""))
            if row and not pod.spec.node_name:
                unit = self.unit_of(pod)
                yield Recorded(pod, unit, [(unit.pod_sets[0], row)])

    def changed(self, held, change, by):
        if change is Change.MOVED:
            self.core.cluster.tasks.start(self.core.holds.on_record(held), doing="record a seat")
        elif change is Change.USED:
            self.core.holds.release(held)


def test_it_is_recorded_moved_restored_taken_and_released():
    guest = b.pod("guest", cpu=4, schedulingGates=[{"name": "example.com/late"}])
    objects = [
        k.until("10s", b.node("a")),
        k.at("5s", b.node("b")),
        guest,
        b.pod("stranger", cpu=4, arrives_after="40s"),
        k.at("60s", b.pod("guest", cpu=4, annotations={RECORD: "b"})),
    ]
    simulation = Simulation(read_objects(objects, "case"), options_from(START, "0s", "spread"))

    def play_until(seconds):
        simulation.end = simulation.start + seconds
        simulation.run()
        held = [(each.kind, *each.nodes) for each in simulation.engine.status().held_room()]
        return State([each.body for each in simulation.server]), held

    seats = Seats(simulation.engine.core)
    play_until(0)
    seats.keep_for(simulation.server[Pod].get("guest", "default").view)
    assert play_until(1)[0].get("Pod", "guest", "metadata", "annotations", RECORD) == "a"
    assert play_until(20)[0].get("Pod", "guest", "metadata", "annotations", RECORD) == "b"

    simulation.start_engine()
    Seats(simulation.engine.core)
    state, held = play_until(50)
    assert state.pending("stranger") and held == [("seat", "b")]

    state, held = play_until(70)
    assert state.node("guest") == "b" and held == []
