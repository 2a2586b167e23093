"""An exception in one part of the engine stops nothing else, and nothing piles up unseen."""

import gc

import pytest

from moorage.kube.pod import UNREADABLE, Pod
from moorage.queueing.admission.planning.planner import AdmissionPlanner
from moorage.queueing.lifecycle import WorkloadLifecycle
from moorage.scheduling.pods import PendingPod
from tests.support import kueue
from tests.support.builders import node, pod
from tests.support.by_hand import ByHand


def explode(*_):
    raise KeyError("a fault")


def in_a_step(engine):
    engine.features["reservations"].step = explode


def in_a_patch(engine):
    cluster = engine.core.cluster
    cluster.store[Pod].listen(lambda old, new: old or cluster.publisher.publish(new, explode))


SABOTAGE = {
    "store listener": lambda engine: engine.core.cluster.store[Pod]._listeners.insert(
        0, (True, explode)
    ),
    "ledger listener": lambda engine: engine.core.ledger.occupant_listeners.insert(0, explode),
    "timer": lambda engine: engine.core.cluster.clock.at(0, explode),
    "holder": lambda engine: setattr(engine.core.holds.holders[0], "recorded", explode),
    "step": in_a_step,
    "patch": in_a_patch,
}


@pytest.mark.parametrize("place", SABOTAGE)
def test_pods_are_still_placed_and_counted(place):
    faults = []
    world = ByHand(node("n", cpu=4), on_fault=lambda doing, error: faults.append(error))
    SABOTAGE[place](world.engine)

    world.add(pod("first", cpu=3), pod("second", cpu=3))
    assert world.settle() == {"first": "n"}
    assert "Insufficient cpu" in world.conditions["second"]["message"]
    world.delete("first")
    assert world.settle(5) == {"second": "n"}
    assert {type(each) for each in faults} == {KeyError}


def test_offline_a_fault_is_not_hidden():
    world = ByHand(node("n"))
    in_a_step(world.engine)

    with pytest.raises(KeyError):
        world.run()


TURNS = {
    "place": (PendingPod, "attempt", str),
    "queue": (WorkloadLifecycle, "_reconcile", lambda _, owner: str(owner.key)),
    "admit": (AdmissionPlanner, "plan", lambda _, state, queue: str(state.workload.ref)),
}


def writes_beside_a_cursed_object(monkeypatch, turn, **settings):
    """Have one kind of turn raise for the object named `cursed`, which comes before `sound`."""
    type_, method, name_of = TURNS[turn]
    honest = getattr(type_, method)
    monkeypatch.setattr(
        type_, method, lambda *args: explode() if "cursed" in name_of(*args) else honest(*args)
    )
    make = {"place": pod, "queue": kueue.job, "admit": kueue.workload}[turn]
    cluster = [node("n", cpu=4), kueue.flavor(), *kueue.queue(cpu=4)]
    world = ByHand(*cluster, features=frozenset({"queueing"}), **settings)
    # Of different sizes, as Workloads that are alike share one answer.
    world.add(make("cursed", cpu=1), make("sound", cpu=2))
    return [write for _ in range(10) for write in world.engine.step()]


@pytest.mark.parametrize("turn", TURNS)
def test_a_fault_in_one_turn_is_told_and_the_next_turn_is_taken(monkeypatch, turn):
    faults = []
    writes = writes_beside_a_cursed_object(
        monkeypatch, turn, on_fault=lambda doing, _: faults.append(doing)
    )

    assert faults and all(each.startswith(turn) and "cursed" in each for each in faults)
    progress = {"place": "Bind(", "queue": "Create(", "admit": "'admission'"}[turn]
    [made] = [text for text in map(repr, writes) if progress in text]
    assert "sound" in made


@pytest.mark.parametrize("turn", TURNS)
def test_offline_a_fault_in_one_turn_is_not_hidden(monkeypatch, turn):
    with pytest.raises(KeyError, match="a fault"):
        writes_beside_a_cursed_object(monkeypatch, turn)


def test_the_owner_of_an_unreadable_pod_is_told_once():
    world = ByHand(node("n"), pod("odd", schedulingGates=[{"name": UNREADABLE.name}]))

    assert world.settle() == {}
    assert "cannot read" in world.conditions["odd"]["message"]
    assert world.events == [("odd", "FailedScheduling")]


@pytest.mark.slow
def test_names_that_come_and_go_leave_no_columns_behind():
    world = ByHand(node("n"))
    ledger = world.engine.core.ledger
    columns = len(ledger.columns)
    for number in range(300):
        taint = {"key": "draining", "value": str(number), "effect": "PreferNoSchedule"}
        odd = pod("odd", resources={f"x.io/r{number}": 1}, nodeSelector={f"k{number}": "v"})
        world.add(node("n", taints=[taint]), odd)
        assert world.settle() == {}
        world.delete("odd")

    assert len(ledger.columns) == columns
    assert len(ledger.nodes.taints.numbers) < 20
    assert len(ledger.nodes._attributes) < 300

    world.add(pod("late", resources={"x.io/late": 1}))
    assert world.settle() == {}
    world.add(node("m", resources={"x.io/late": 1}))
    assert world.settle() == {"late": "m"}


def test_an_engine_that_never_binds_forgets_the_pods_that_left():
    world = ByHand(node("n"))
    for number in range(500):
        world.add(pod(f"gone-{number}"))
        world.engine.step(may_bind=False)
        world.delete(f"gone-{number}")

    scheduler = world.engine.features["scheduling"]
    kept = [it for it in gc.get_objects() if type(it) is PendingPod and it.core is scheduler.core]
    assert len(kept) < 100
