"""Generated trees and work, with restarts. `World` audits every admission."""

import random

import pytest

from moorage.queueing.refusal import Stage
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

QUEUES = "abcd"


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


@pytest.mark.parametrize("seed", range(8))
def test_all_work_ends_within_quota_and_nobody_waits_who_could_run(seed, caplog):
    dice = random.Random(seed)
    world = World(
        k.flavor("spare", nodeLabels={"pool": "spare"}),
        k.cohort("left", dice.randint(0, 2), parentName="root"),
        k.cohort("right", parentName="root"),
        [k.priority_class(f"p{value}", value) for value in range(3)],
        *(some_queue(name, dice) for name in QUEUES),
        [some_job(index, dice) for index in range(30)],
        nodes=[
            b.node("s", labels={"pool": "spare"}),
            *(b.node(f"n{n}", cpu=5) for n in range(dice.randint(2, 6))),
        ],
        until="1s",
    )
    for moment in sorted(dice.sample(range(2, 500), 8)):
        world.run(f"{moment}s")
        waiting = world.simulation.engine.features["queueing"].overview.waiting()
        overlooked = [
            each
            for each in waiting
            if each.refusal.stage is Stage.ORDER and not each.refusal.waits_for
        ]
        assert not [each for each in overlooked if each.refusal.message.startswith("judged alone")]
        if dice.random() < 0.3:
            world.restart()

    world.run("3h")
    assert {world.cond("Job", f"j{index}", "Complete") for index in range(30)} == {"True"}
    assert world.holds() == []
    assert {world.get("ClusterQueue", name, "status", "reservingWorkloads") for name in QUEUES} == {
        0
    }
    assert not caplog.records
