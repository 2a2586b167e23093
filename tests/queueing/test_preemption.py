import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

WITHIN = {"withinClusterQueue": "LowerPriority"}
RECLAIM = {"reclaimWithinCohort": "Any"}
HIGH = k.priority_class("high", 100)


def test_a_lack_of_room_alone_preempts_and_what_was_freed_is_kept():
    world = World(
        k.queue(cpu=100, preemption=WITHIN),
        HIGH,
        k.job("low", 3),
        b.pod("stranger", cpu=3, arrives_after="10s"),
        k.job("high", 3, priority="high", after="1m"),
        nodes=[b.node("n")],
        until="75s",
    )
    assert world.says("high") == ("False", "WaitingForPreemptedWorkloads")
    assert world.says("low", "Preempted") == ("True", "InClusterQueue")

    world.run("2m")
    assert world.nodes("app=high") == ["n"]
    assert world.pending("stranger")


def test_a_restart_while_the_victim_leaves_does_not_lose_the_room():
    world = World(
        k.queue(cpu=4, cohort="c", preemption=RECLAIM),
        k.queue("guest", 0, cohort="c"),
        HIGH,
        k.job("borrower", 4, queue="guest", priority="high"),
        b.pod("stranger", cpu=3, arrives_after="10s"),
        k.job("owner", 4, after="1m"),
        nodes=[b.node("n")],
        until="75s",
    )
    world.restart()
    assert world.run("5m").admitted() == ["owner"]
    assert world.pending("stranger")
    assert len(world.events("Preempted")) == 1


def test_a_victim_comes_back_when_the_preemptor_is_done():
    world = World(
        k.queue(cpu=4, preemption=WITHIN),
        HIGH,
        k.job("low", 4),
        k.job("high", 4, priority="high", after="1m", runs_for="1m"),
    )
    assert world.admitted() == ["low"]
    assert (
        world.says("low", "Evicted") == world.says("low", "Preempted") == ("False", "QuotaReserved")
    )
    assert world.says("low", "Requeued") == ("True", "Preempted")
    assert world.field("low", "status", "accumulatedPastExecutionTimeSeconds") == 60


@pytest.mark.parametrize(
    ("policy", "admitted"), [("LowerPriority", "newer"), ("LowerOrNewerEqualPriority", "older")]
)
def test_an_equal_priority_falls_only_if_it_is_newer(policy, admitted):
    world = World(
        k.queue(cpu=4, preemption={"withinClusterQueue": policy}),
        k.until("1m", k.workload("blocker", 2, priority=5)),
        k.workload("older", 4, after="1s"),
        k.workload("newer", 2, after="2s"),
    )
    assert world.admitted() == [admitted]


def test_a_queue_that_would_borrow_does_not_reclaim():
    world = World(
        k.queue(cpu=2, cohort="c", preemption=RECLAIM),
        k.queue("idle", 4, cohort="c"),
        k.queue("guest", 0, cohort="c"),
        k.workload("borrower", 6, queue="guest"),
        k.workload("w", 3, priority=9, after="1m"),
    )
    assert world.admitted() == ["borrower"]


@pytest.mark.parametrize(("priority", "admitted"), [(5, "w"), (6, "borrower")])
def test_preempting_while_borrowing_stops_at_the_threshold(priority, admitted):
    policy = RECLAIM | {
        "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 5}
    }
    world = World(
        k.queue(cpu=2, cohort="c", preemption=policy),
        k.queue("idle", 4, cohort="c"),
        k.queue("guest", 0, cohort="c"),
        k.workload("borrower", 6, queue="guest", priority=priority),
        k.workload("w", 3, priority=9, after="1m"),
    )
    assert world.admitted() == [admitted]
    if admitted == "w":
        assert world.says("borrower", "Preempted") == ("True", "InCohortReclaimWhileBorrowing")


def test_a_subtree_reclaims_its_quota_for_a_queue_that_has_none():
    world = World(
        k.cohort("research", 4, parentName="root"),
        k.queue(cpu=0, cohort="research", preemption=RECLAIM),
        k.queue("outsider", 0, cohort="root"),
        k.workload("borrower", 4, queue="outsider", priority=9),
        k.workload("w", 4, after="1m"),
    )
    assert world.admitted() == ["w"]
    assert world.says("borrower", "Preempted") == ("True", "InCohortReclamation")


def test_a_borrower_is_safe_while_its_own_cohort_is_not_borrowing():
    world = World(
        k.cohort("left", 4, parentName="root"),
        k.queue("sheltered", 0, cohort="left"),
        k.queue("guest", 0, cohort="root"),
        k.queue(cpu=4, cohort="root", preemption=RECLAIM),
        k.workload("exposed", 4, queue="guest", priority=9),
        k.workload("sheltered", 4, queue="sheltered", after="1s"),
        k.workload("w", 4, after="1m"),
    )
    assert world.admitted() == ["sheltered", "w"]


def test_borrowers_go_before_the_own_queue_and_only_while_they_borrow():
    world = World(
        k.queue(cpu=4, cohort="c", preemption=RECLAIM | WITHIN),
        k.queue("guest", 2, cohort="c"),
        k.workload("own", 2),
        k.workload("within", 2, queue="guest", priority=5, after="1s"),
        k.workload("beyond", 2, queue="guest", priority=5, after="2s"),
        k.workload("w", 2, priority=1, after="1m"),
    )
    assert world.admitted() == ["own", "w", "within"]


def test_two_preemptors_at_once_take_one_victim_each():
    queues = [k.queue(name, 4, cohort="c", preemption=WITHIN) for name in "ab"]
    lows = [k.job(f"{name}{n}", 2, queue=name) for name in "ab" for n in (1, 2)]
    highs = [k.job(name, 2, queue=name, priority="high", after="1m") for name in "ab"]
    world = World(HIGH, *queues, *lows, *highs, nodes=[b.node("n", cpu=8)])
    assert world.admitted() == ["a", "a1", "b", "b1"]
    assert len(world.events("Preempted")) == 2


def test_a_higher_priority_takes_over_what_a_preemptor_waits_for():
    world = World(
        k.queue(cpu=4, preemption=WITHIN),
        k.job("low", 4),
        k.workload("middle", 4, priority=1, after="60s"),
        k.workload("top", 4, priority=2, after="70s"),
        nodes=[b.node("n")],
    )
    assert world.admitted() == ["top"]
    assert world.says("middle", "Evicted") == (None, None)


def test_one_that_can_never_fit_does_not_delay_a_preemptor_behind_it():
    world = World(
        k.queue(cpu=8, preemption=WITHIN),
        k.workload("low", 4, count=2),
        k.workload("giant", 8, priority=9, after="1m"),
        k.workload("w", 4, priority=1, after="1m"),
        nodes=[b.node("a"), b.node("b")],
        until="1m",
    )
    assert world.admitted() == ["w"]


def test_a_deleted_preemptor_leaves_nothing_held():
    world = World(
        k.queue(cpu=4, preemption=WITHIN),
        k.job("low", 4),
        k.until("70s", k.workload("high", 4, priority=1, after="1m")),
        nodes=[b.node("n")],
    )
    assert (world.admitted(), world.holds(), world.nodes("app=low")) == (["low"], ["n"], ["n"])


def test_a_preempted_pod_is_told_and_deleted():
    world = World(
        k.queue(cpu=4, preemption=WITHIN),
        k.pod("low", 4),
        k.workload("high", 4, priority=1, after="1m"),
        until="70s",
    )
    assert world.cond("Pod", "low", "TerminationTarget") == "True"
    assert world.says("high")[1] == "WaitingForPreemptedWorkloads"
    world.run("2m")
    assert not world.exists("Pod", "low")
    assert (
        [each["metadata"]["name"] for each in world.items("Workload")]
        == world.admitted()
        == ["high"]
    )
