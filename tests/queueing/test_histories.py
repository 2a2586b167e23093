"""Generated trees and work, with restarts and lost writes. `World` audits every admission."""

import random

import pytest

from moorage.kube.writes import Event, Outcome, Result
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

QUEUES = "abcd"
JOBS = 24
SEEDS = range(3)


def some_queue(name, dice):
    reclaim = dice.choice(["Never", "LowerPriority", "Any"])
    preemption = {
        "withinClusterQueue": dice.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        "reclaimWithinCohort": reclaim,
    }
    if reclaim != "Never" and dice.random() < 0.3:
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority"}
    quota = (dice.randint(4, 7), dice.choice([None, 2]), dice.choice([None, 1, 3]))
    return k.queue(
        name,
        groups=[k.group(std=quota, spare=dice.randint(0, 3))],
        cohort=dice.choice(["left", "right", "root"]),
        preemption=preemption,
        queueingStrategy=dice.choice(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
    )


def some_job(index, dice):
    parallelism = dice.randint(1, 2)
    return k.job(
        f"j{index}",
        dice.randint(1, 2),
        queue=dice.choice(QUEUES),
        priority=dice.choice(["p0", "p1", "p2"]),
        parallelism=parallelism,
        completions=parallelism + dice.randint(0, 1),
        runs_for=f"{dice.randint(20, 200)}s",
        suspend=dice.random() < 0.8,
        after=f"{dice.randint(0, 10) * 15}s",
    )


def some_pods(index, dice):
    how = {
        "queue": dice.choice(QUEUES),
        "gated": dice.random() < 0.7,
        "runs_for": f"{dice.randint(20, 200)}s",
        "after": f"{dice.randint(0, 10) * 15}s",
    }
    return [
        k.pod(f"p{index}", **how),
        *(k.member(f"g{index}-{n}", of=f"g{index}", **how) for n in "ab"),
    ]


def some_world(dice):
    nodes = [b.node(f"n{index}", cpu=5) for index in range(dice.randint(2, 6))]
    return World(
        k.flavor("spare", nodeLabels={"pool": "spare"}),
        k.cohort("left", dice.randint(0, 2), parentName="root"),
        k.cohort("right", parentName="root"),
        [k.priority_class(f"p{value}", value) for value in range(3)],
        *(some_queue(name, dice) for name in QUEUES),
        [some_job(index, dice) for index in range(JOBS)],
        *(some_pods(index, dice) for index in range(3)),
        nodes=[b.node("s", labels={"pool": "spare"}), *nodes],
        until="1s",
    )


def make_unreliable(world, dice):
    """Writes are refused, lost or unanswered, and sometimes all that follow are lost in a crash."""
    simulation, carry_out = world.simulation, world.simulation.connection.carry_out
    crashes = []

    def perhaps(write):
        luck = dice.random()
        if crashes or luck < 0.003:
            crashes.append(write)
            return None
        if isinstance(write, Event) or luck > 0.1:
            return carry_out(write)
        if luck > 0.06:
            carry_out(write)
        return Outcome(Result.IN_DOUBT if luck > 0.03 else Result.REFUSED)

    def restart_if_crashed():
        if crashes:
            crashes.clear()
            world.restart()

    simulation.connection.carry_out = perhaps
    simulation.round_listeners.append(restart_if_crashed)


def assert_all_done(world, caplog):
    world.run("3h")
    assert {world.cond("Job", f"j{index}", "Complete") for index in range(JOBS)} == {"True"}
    assert {pod["status"]["phase"] for pod in world.items("Pod")} == {"Succeeded"}
    assert world.holds() == []
    assert {world.get("ClusterQueue", name, "status", "reservingWorkloads") for name in QUEUES} == {
        0
    }
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_all_work_ends_within_quota_and_nobody_waits_who_could_run(seed, caplog):
    dice = random.Random(seed)
    world = some_world(dice)
    for moment in sorted(dice.sample(range(2, 500), 8)):
        world.run(f"{moment}s")
        waiting = world.simulation.engine.status().quota.waiting()
        assert not [each for each in waiting if each.refusal.message.startswith("judged alone")]
        if dice.random() < 0.3:
            world.restart()
    assert_all_done(world, caplog)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_faults_and_crashes_leak_nothing_and_exceed_no_quota(seed, caplog):
    dice = random.Random(seed)
    world = some_world(dice)
    make_unreliable(world, dice)
    assert_all_done(world, caplog)
