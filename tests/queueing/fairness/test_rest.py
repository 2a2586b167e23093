"""Generated clusters under fair sharing come to rest, and no refused Workload is overlooked."""

import random

import pytest

from moorage.queueing.admission.planning.plan import Denial
from tests.queueing.fairness import objects as f
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

MOST_PREEMPTIONS = 200
CIRCULAR = 48
"""A seed that never comes to rest by Kueue's rules alone."""


def cluster(seed):
    dice = random.Random(seed)
    one = dice.choice
    strategies = one([[f.FINAL], [f.INITIAL], [f.FINAL, f.INITIAL]])
    past = {"past": f.PAST, "pastUsageWeight": one([0, 1])} if dice.random() < 0.3 else {}
    objects = [
        f.fair(*strategies, minimumRunTime=one(["0", "0", "15s"]), **past),
        k.flavor("spot"),
        k.cohort("org", one([4, 8])),
        *(k.cohort(each, parentName="org", fairSharing={"weight": one([1, 2])}) for each in "xy"),
    ]
    names, flavors = "abcd"[: dice.randint(2, 4)], one([["std"], ["std"], ["std", "spot"]])
    for name in names:
        preemption = {
            "withinClusterQueue": one(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": one(["Any", "Any", "Any", "LowerPriority", "Never"]),
        }
        objects += f.team(
            name,
            weight=one([0, "0.5", 1, 1, 1, 3]),
            cohort=one(["org", "x", "y"]),
            groups=[k.group(**{each: one([0, 0, 2, 3]) for each in flavors})],
            preemption=preemption,
            queueingStrategy=one(["BestEffortFIFO"] * 3 + ["StrictFIFO"]),
            **one([{}, f.BY_USAGE]),
        )
        objects.append(f.local(f"{name}2", name))
    for n in range(dice.randint(8, 16)):
        queue, after = one(names) + one(["", "2"]), f"{dice.randrange(30)}s"
        work = k.workload(
            f"w{n}", dice.randint(1, 5), queue=queue, priority=one([0, 0, 1, 2]), after=after
        )
        objects.append(k.until("40s", work) if dice.random() < 0.2 else work)
    return objects, [b.node("n", cpu=one([10, 100, 100]))]


def preemptions(world):
    return sum(event.reason == "Preempted" for event, *_ in world.simulation.server.events)


def play(objects, nodes):
    """Run until all must be at rest. A loop that takes no time is cut short."""
    world = World(objects, nodes=nodes, until="0s")
    admission = world.simulation.engine.features["queueing"]._admission
    preempt, plans = admission.pending.preempt, []

    def counted(plan):
        plans.append(plan)
        assert len(plans) < MOST_PREEMPTIONS, "the preemptions go round in circles"
        return preempt(plan)

    admission.pending.preempt = counted
    return world.run("10m"), admission


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seed", [CIRCULAR, *range(CIRCULAR), *range(CIRCULAR + 1, 100)])
def test_every_cluster_comes_to_rest(seed):
    world, admission = play(*cluster(seed))
    before = preemptions(world)

    assert not admission.is_busy and not admission._queues.leaving
    for queue in admission._queues.by_name.values():
        for class_ in queue.backlog.classes:
            if class_.refusal and class_.refusal.stage.value != "precedence":
                answer = admission.decide(class_.states[0], queue)
                assert isinstance(answer, Denial), class_.states[0].workload.ref
    world.run("20m")
    assert preemptions(world) == before
