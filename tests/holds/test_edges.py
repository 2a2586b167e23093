"""Hold sets at the edges of their life, in a core that has no features."""

import pytest

from moorage.feature import Core, Settings
from moorage.holds import holds as holds_module
from moorage.holds.hold_set import Holder, Recorded
from moorage.holds.policy import NEW_NODE, PLACE
from moorage.holds.restore import restore
from moorage.kube.decode import from_dict
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Presence
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, Unit
from tests.support import builders as b


class Bench:
    """A core with one holder, and the faults that it has reported."""

    def __init__(self, policy=PLACE):
        self.faults = []
        self.core = Core(Settings(on_fault=lambda _, error: self.faults.append(error)), 0.0)
        self.holds, self.holder = self.core.holds, Holder()
        self.holder.policy = policy
        self.holds.register(self.holder)

    def observe(self, type_, body):
        body["metadata"]["uid"] = body["metadata"]["name"]
        self.core.cluster.store.observe(seen := from_dict(type_, body))
        return seen

    def node(self, name, **more):
        self.observe(Node, b.node(name, **more))
        return self.core.ledger.row(name)

    def pod_set(self, name, size=1, *, cpu=1):
        body = b.pod(name, cpu=cpu)
        body["metadata"]["uid"] = name
        return PodSet(self.core.applicant(from_dict(Pod, body), is_stand_in=True), size)

    def open(self, pod_sets, spots):
        unit = Unit(pod_sets[0].who.pod.ref, pod_sets)
        seat = self.holds.seat(self.holder.policy, unit)
        seats = [(pod_sets[0], seat(pod_sets[0], spot)) for spot in spots]
        return self.holds.open(self.holder, None, unit, seats)

    def keep_up(self):
        while self.core.hold_upkeep.is_busy:
            self.core.hold_upkeep.step()


def test_a_hold_whose_pod_leaves_a_cordoned_node_moves_without_other_news():
    bench = Bench()
    first, second = bench.node("a"), bench.node("b")
    held = bench.open([pod_set := bench.pod_set("p")], [Spot(first)])
    pod = bench.observe(Pod, b.pod("p", cpu=1, nodeName="a"))
    bench.holds.settle(held, pod_set.key, bench.core.ledger.pods["p"])
    bench.observe(Node, b.node("a") | {"spec": {"unschedulable": True}})
    bench.keep_up()
    assert held.rows == [first]

    bench.core.cluster.store.forget(pod.ref)
    bench.keep_up()
    assert held.rows == [second] and not bench.faults


def test_a_set_that_is_short_of_one_pod_set_still_gets_more_of_another():
    bench = Bench()
    bench.node("a", cpu=4)
    huge, small = bench.pod_set("huge", cpu=100), bench.pod_set("small", 0)
    held = bench.open([huge, small], [])
    bench.holds.resize(held, {huge.key: 1})
    bench.keep_up()
    assert held.shortfall is not None

    bench.holds.resize(held, {huge.key: 0, small.key: 1})
    bench.keep_up()
    assert (held.pods(small.key), held.shortfall) == (1, None)


def test_a_set_that_is_short_does_not_look_again_if_it_wants_no_more():
    bench = Bench()
    bench.node("a", cpu=4)
    held = bench.open([huge := bench.pod_set("huge", cpu=100)], [])
    bench.holds.resize(held, {huge.key: 1})
    bench.keep_up()

    bench.holds.resize(held, {huge.key: 1})
    assert held.shortfall is not None and not bench.core.hold_upkeep.is_busy


@pytest.mark.parametrize("policy", [NEW_NODE, PLACE], ids=lambda each: each.when_lost)
def test_a_record_that_fails_half_way_leaves_no_hold_behind(policy):
    bench = Bench(policy)
    row, pod_set = bench.node("a"), bench.pod_set("p", 2)

    def seats():
        yield pod_set, row
        raise ValueError("the second seat cannot be read")

    bench.holder.recorded = lambda: [Recorded(None, Unit(pod_set.who.pod.ref, [pod_set]), seats())]
    restore(bench.holds, bench.core.cluster.on_fault)
    assert [type(each) for each in bench.faults] == [ValueError]
    assert not row.occupants and not list(bench.holds)


def test_a_released_block_is_not_handed_over_to_a_smaller_node(monkeypatch):
    monkeypatch.setattr(holds_module, "_MOST_REMOVED", 0)
    bench = Bench(NEW_NODE)
    ordered = bench.core.ledger.put_node(from_dict(Node, b.node("to-be", cpu=8)), Presence.ORDERED)
    real = bench.node("real", cpu=4)
    bench.holds.release(bench.open([bench.pod_set("p", 8)], [Spot(ordered, pods=8)]))

    assert bench.holds.hand_over(ordered, real) == 0
    assert not real.occupants


@pytest.mark.parametrize("other_takes_holds", [False, True])
def test_a_place_leaves_with_its_pod_only_while_somebody_wants_that(other_takes_holds):
    bench = Bench()
    held = bench.open([pod_set := bench.pod_set("p")], [Spot(bench.node("a"))])
    bench.observe(Pod, b.pod("p", cpu=1, nodeName="a"))
    bench.holds.settle(held, pod_set.key, placed := bench.core.ledger.pods["p"])
    departures = bench.core.departures

    departures.expect("p", "other", with_holds=other_takes_holds)
    departures.expect("p", "preemptor", is_sure=True)
    departures.cancel("p", "preemptor")
    [place] = held
    assert not placed.standing.soon
    assert departures.takes_holds("p") is other_takes_holds
    assert place.standing.soon is not other_takes_holds


def test_a_task_does_not_wait_for_a_record_that_has_raised():
    bench = Bench()
    held, answers = bench.open([bench.pod_set("p")], [Spot(bench.node("a"))]), []

    def wait():
        answers.append((yield from bench.holds.on_record(held)))

    bench.core.cluster.tasks.start(wait(), doing="test")
    assert [type(each) for each in bench.faults] == [NotImplementedError]
    assert answers == [False] and not held.listeners
