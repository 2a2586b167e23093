"""A refused Workload is tried again whenever it might pass, and told only what is new."""

import random

import pytest

from moorage.queueing.workloads.refusal import differ_only_in_amounts
from tests.queueing.test_histories import QUEUES, some_queue
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

WORKLOADS = 14


def some_workload(index, dice):
    sets = [k.pod_set(name, dice.randint(1, 2), cpu=dice.randint(1, 4)) for name in "xy"]
    made = k.workload(
        f"w{index}",
        queue=dice.choice(QUEUES),
        priority=dice.randint(0, 2),
        sets=sets[: dice.choice([1, 1, 1, 2])],
        after=f"{index + 1}m",
    )
    return k.until(dice.choice([None, None, f"{index + dice.randint(2, 6)}m"]), made)


def some_world(dice):
    late = {name: dice.choice([None, None, f"{dice.randint(1, 10)}m"]) for name in QUEUES}
    return World(
        k.flavor("spare"),
        k.cohort("left", (dice.randint(0, 2), None, dice.choice([None, 3])), parentName="root"),
        k.cohort("right", **dice.choice([{}, {"parentName": "root"}])),
        *([k.at(late[name], each) for each in some_queue(name, dice)] for name in QUEUES),
        [some_workload(index, dice) for index in range(WORKLOADS)],
        nodes=[b.node(f"n{index}", cpu=7) for index in range(dice.randint(2, 6))],
        until="1s",
    )


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seed", range(30))
def test_a_fresh_engine_admits_no_more(seed):
    dice = random.Random(seed)
    world = some_world(dice)
    for minute in sorted(dice.sample(range(4, WORKLOADS + 6), 3)):
        admitted = world.run(f"{minute}m20s").admitted()
        world.restart()
        assert world.run(f"{minute}m40s").admitted() == admitted


def test_a_workload_that_takes_freed_room_can_become_the_victim():
    world = World(
        k.queue(cpu=100, preemption={"withinClusterQueue": "LowerPriority"}),
        k.until("1m", b.pod("first", cpu=2, on="n")),
        k.until("3m", b.pod("second", cpu=2, on="n")),
        k.workload("large", 4, priority=1),
        k.workload("small", 2, after="2m"),
        nodes=[b.node("n", cpu=4)],
    )
    assert world.admitted() == ["large"]


def test_a_new_queue_lends_to_one_that_asked_for_more_than_there_was():
    world = World(
        k.queue(cpu=1, cohort="all"),
        k.workload("w", 3),
        [k.at("1m", each) for each in k.queue("second", cpu=1, cohort="all")],
        [k.at("2m", each) for each in k.queue("third", cpu=1, cohort="all")],
        until="90s",
    )
    assert world.says("w") == ("False", "ExceedsMaxQuota")
    assert world.run("3m").admitted() == ["w"]


def test_borrowers_get_freed_quota_in_the_order_of_rank():
    world = World(
        k.queue("lender", cpu=4, cohort="all"),
        *(k.queue(name, cpu=0, cohort="all") for name in "abc"),
        k.until("1m", k.workload("first", 4, queue="lender")),
        k.workload("small", 1, queue="a", after="30s"),
        k.workload("large", 3, queue="b", after="10s"),
        k.workload("medium", 2, queue="c", after="20s"),
    )
    assert world.admitted() == ["large", "small"]


def test_a_message_is_not_rewritten_when_only_an_amount_moves():
    world = World(
        k.queue(cpu=4),
        k.until("1m", k.workload("brief", 1)),
        k.workload("lasting", 3),
        k.workload("w", 4, after="10s"),
        until="30s",
    )
    version = world.field("w", "metadata", "resourceVersion")
    world.run("5m").restart()
    assert "4 more needed" in world.run("10m").why("w")
    assert world.field("w", "metadata", "resourceVersion") == version


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("memory in flavor a, 2Gi more needed", "memory in flavor a, 512Mi more needed", True),
        ("0/3 nodes: 1 too small, 2 tainted", "0/4 nodes: 1 tainted, 3 too small", True),
        ("request (5) > maximum capacity (4)", "request (5) > maximum capacity (1500m)", True),
        ("cpu in flavor a100, 2 more needed", "cpu in flavor a10, 2 more needed", False),
        ("cpu in flavor a, 2 more needed", "memory in flavor a, 2 more needed", False),
    ],
)
def test_amounts_are_told_from_reasons(first, second, is_same):
    assert differ_only_in_amounts(first, second) == is_same


def test_a_wide_workload_is_not_tried_for_each_node_that_comes_free():
    nodes = [b.node(f"n{index}", cpu=1) for index in range(20)]
    leaving = [k.until(f"{index + 2}m", k.workload(f"w{index}")) for index in range(20)]
    world = World(k.queue(cpu=100), leaving, k.workload("wide", count=20, after="1m"), nodes=nodes)
    world.run("30m")

    assert world.cond("Workload", "wide", "Admitted") == "True"
    assert world.simulation.engine.counters["admission_attempts", "inadmissible"] == 1
