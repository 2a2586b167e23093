"""Admission fair sharing among the LocalQueues of one ClusterQueue."""

import pytest

from tests.queueing.fairness.objects import BY_USAGE, PAST, consumed, local, owners, several
from tests.queueing.world import World
from tests.support import kueue as k

STRATEGIES = pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])


def shared(*objects, weights=(1, 1), until="5m", **spec):
    pairs = zip("ab", weights, strict=True)
    queues = [local(name, fairSharing={"weight": weight}) for name, weight in pairs]
    team = k.queue(cpu=4, **BY_USAGE, **spec)
    return World(k.configuration(**PAST), team, queues, *objects, until=until)


@STRATEGIES
@pytest.mark.parametrize(
    ("weights", "given"), [((1, 1), "aabb"), ((1, 3), "abbb"), ((0, 1), "bbbb")]
)
def test_a_burst_takes_turns_by_weight(strategy, weights, given):
    world = shared(several("a", 4), several("b", 4), weights=weights, queueingStrategy=strategy)
    assert owners(world) == given


@pytest.mark.parametrize(
    ("configuration", "mode"), [([], BY_USAGE), ([k.configuration(**PAST)], {})]
)
def test_either_setting_alone_changes_no_order(configuration, mode):
    queues = [*k.queue(cpu=4, **mode), local("a"), local("b")]
    assert owners(World(configuration, queues, several("a", 4), several("b", 4))) == "aaaa"


@STRATEGIES
def test_past_usage_decays_and_survives_a_restart(strategy):
    world = shared(
        k.until("10m30s", k.workload("earlier", 4, queue="a")),
        several("a", 1, 4, priority=9, after="1m"),
        several("b", 1, 4, after="2m"),
        queueingStrategy=strategy,
        until="10m10s",
    )
    assert consumed(world, "a") == pytest.approx(2.134, abs=0.001)
    world.restart()
    assert world.run("20m20s").admitted() == ["b0"]
    assert consumed(world, "a") == pytest.approx(1.1, abs=0.03)


def test_a_strict_queue_blocks_behind_the_lighter_user():
    world = shared(
        k.workload("earlier", 2, queue="a"),
        several("a", 1, 1, priority=9, after="2m"),
        several("b", 1, 4, after="1m"),
        queueingStrategy="StrictFIFO",
    )
    assert world.admitted() == ["earlier"]
    waiting = world.simulation.engine.status().quota.waiting()
    assert [each.workload.name for each in waiting] == ["b0", "a0"]
    assert "behind default/b0" in waiting[1].refusal.message
    assert "ahead of it: default/b (0), default/team (0)" in waiting[1].standings[0]


def test_the_heavier_users_workload_is_the_first_victim():
    world = shared(
        several("a", 1, 2),
        several("b", 1, 2, after="3m"),
        k.workload("urgent", 2, priority=9, after="4m"),
        preemption={"withinClusterQueue": "LowerPriority"},
    )
    assert world.admitted() == ["b0", "urgent"]


def test_a_workload_that_is_never_admitted_pays_no_penalty():
    work = k.until("2m", k.workload("w", 4, queue="a"))
    world = shared(k.check(), work, **k.checked_by("budget"), until="1m")
    scores = world.simulation.engine.status().quota.queue
    assert scores("team").past_usage["default/a"] == pytest.approx(0.268, abs=0.001)
    assert consumed(world.run("5m"), "a") == scores("team").past_usage["default/a"] == 0


def test_memory_without_a_weight_is_warned_of():
    world = shared(groups=[k.group("memory", std="1Gi")])
    assert "UnweightedMemory" in [event.reason for event, *_ in world.simulation.server.events]
