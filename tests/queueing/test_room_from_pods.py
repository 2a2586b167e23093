"""Room that a Workload gets from pods outside the queues, and how long it waits for room."""

import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k

LOWER = {"withinClusterQueue": "LowerPriority"}
CLASSES = [
    g.priority_class("spare", -5),
    g.priority_class("middle", 10),
    g.priority_class("high", 100),
    g.priority_class("patient", 100, preemptionPolicy="Never"),
    k.priority_class("first", 1000),
]
DAY = 86400


def nodes(*names):
    return [b.node(name, labels={"rack": name[0]}) for name in names]


def filler(on, priority="spare", cpu=4, **rest):
    return b.pod(f"filler-{on}", cpu=cpu, on=on, priorityClassName=priority, **rest)


def urgent(pod_class="high", cpu=4, **rest):
    return k.job("urgent", cpu, priorityClassName=pod_class, after="1m", **rest)


def low(name, on, **rest):
    return k.job(name, 4, nodeSelector={b.HOSTNAME: on}, **rest)


def evicted(world):
    """Pods by name, and Workloads by their Job's."""
    names = (each["involvedObject"]["name"] for each in world.events("Preempted"))
    return sorted(name[4:-6] if name.startswith("job-") else name for name in names)


@pytest.mark.parametrize(
    ("job", "quota", "victims"),
    [
        (urgent(), 8, ["filler-a"]),
        (urgent(parallelism=2), 8, ["filler-a", "filler-b"]),
        (urgent(parallelism=3), 12, []),
        (urgent(), 3, []),
        (urgent("patient"), 8, []),
        (urgent("spare", priority="first"), 8, []),
    ],
    ids=["cheapest", "both", "still no room", "no quota", "never", "only workload priority"],
)
def test_unqueued_pods_go_by_pod_priority_and_only_if_the_job_then_starts(job, quota, victims):
    fillers = [filler("a"), filler("b", "middle")]
    world = World(CLASSES, k.queue(cpu=quota), fillers, job, nodes=nodes("a", "b"))
    assert evicted(world) == victims
    assert world.bound("app=urgent") == len(victims)


def test_pod_priority_takes_nothing_from_another_workload():
    running = low("low", "a", priorityClassName="spare")
    world = World(
        CLASSES,
        k.queue(cpu=8),
        running,
        filler("b", cpu=1),
        urgent(nodeSelector={"rack": "a"}),
        nodes=nodes("a", "b"),
    )
    assert (evicted(world), world.admitted()) == ([], ["low"])


def test_a_flavor_with_free_room_comes_before_evicting_pods():
    world = World(
        CLASSES,
        [k.flavor(name, nodeLabels={"rack": name}) for name in "ab"],
        k.queue(groups=[k.group(a=4, b=4)]),
        [filler("a"), urgent()],
        nodes=nodes("a", "b"),
    )
    assert (evicted(world), world.nodes("app=urgent")) == ([], ["b"])


def test_a_workload_gives_the_quota_and_a_pod_the_rest_of_the_room():
    world = World(
        CLASSES,
        k.queue(cpu=8, preemption=LOWER),
        [low("low", "a"), filler("b"), urgent(parallelism=2)],
        nodes=nodes("a", "b"),
    )
    assert (evicted(world), world.nodes("app=urgent")) == (["filler-b", "low"], ["a", "b"])


@pytest.mark.parametrize(("priority", "victim"), [("spare", "filler-b"), ("middle", "low")])
def test_of_a_workload_and_a_pod_the_lower_pod_priority_goes(priority, victim):
    world = World(
        CLASSES,
        k.queue(cpu=8, preemption=LOWER),
        [low("low", "a"), filler("b", priority), urgent()],
        nodes=nodes("a", "b"),
    )
    assert (evicted(world), world.bound("app=urgent")) == ([victim], 1)


def test_a_gang_evicts_pods_in_one_rack():
    topology = {"topology": [{"key": "rack"}]}
    world = World(
        CLASSES,
        k.queue(cpu=8),
        [filler("a1"), filler("b1", "middle"), filler("b2", "middle")],
        g.group("urgent", 2, "kubernetes", schedulingConstraints=topology),
        urgent(parallelism=2, **g.joining("urgent", "kubernetes")),
        nodes=nodes("a1", "b1", "b2"),
    )
    assert (evicted(world), world.nodes("app=urgent")) == (["filler-b1", "filler-b2"], ["b1", "b2"])


def test_a_pod_is_evicted_when_its_protection_ends():
    protected = {"godel.bytedance.com/protection-duration-from-preemption": "600"}
    world = World(
        CLASSES, k.queue(cpu=4), filler("a", annotations=protected), urgent(), nodes=nodes("a")
    )
    assert evicted(world) == []
    assert world.run("12m").bound("app=urgent") == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_the_freed_room_is_kept_from_the_victims_replacements(restarts):
    def balloon(name, seconds):
        spec = {"priorityClassName": "spare", "terminationGracePeriodSeconds": seconds}
        return b.deployment(name, cpu=2, **spec)

    world = World(
        CLASSES,
        k.queue(cpu=4),
        [balloon("quick", 30), balloon("slow", 300), urgent()],
        nodes=nodes("a"),
        until="2m",
    )
    assert world.says("urgent") == ("False", "WaitingForPreemptedWorkloads")
    if restarts:
        world.restart()
    assert world.run("10m").nodes() == world.nodes("app=urgent") == ["a"]
    assert len(evicted(world)) == 2


@pytest.mark.parametrize(("pod_class", "winner"), [("high", "urgent"), ("middle", "nominee")])
def test_only_a_higher_pod_priority_displaces_a_nomination(pod_class, winner):
    nominee = b.pod(
        "nominee", cpu=4, priorityClassName="middle", labels={"app": "nominee"}, arrives_after="10s"
    )
    world = World(
        CLASSES,
        k.queue(cpu=4),
        [filler("a", terminationGracePeriodSeconds=120), nominee],
        urgent(pod_class, priority="first"),
        nodes=nodes("a"),
    )
    assert (world.bound(f"app={winner}"), evicted(world)) == (1, ["filler-a"])


@pytest.mark.parametrize(("ends", "victims"), [("01T00:05", []), ("02T00:00", ["low"])])
def test_a_terminating_pod_is_awaited_unless_a_victim_is_ten_minutes_sooner(ends, victims):
    leaving = filler("a", "high")
    leaving["metadata"]["deletionTimestamp"] = f"2030-01-{ends}:00Z"
    world = World(
        CLASSES,
        k.queue(cpu=8, preemption=LOWER),
        [leaving, low("low", "b"), urgent()],
        nodes=nodes("a", "b"),
        until="10m",
    )
    assert (evicted(world), world.bound("app=urgent")) == (victims, 1)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("older", "newer", "victim"),
    [(30, 300, "newer"), (30, DAY, "older"), (3600, DAY, "older"), (DAY, DAY + 60, "newer")],
)
def test_the_usual_victim_is_passed_over_for_one_that_is_ten_minutes_sooner(older, newer, victim):
    world = World(
        CLASSES,
        k.queue(cpu=8, preemption=LOWER),
        low("older", "a", terminationGracePeriodSeconds=older),
        low("newer", "b", terminationGracePeriodSeconds=newer, after="5s"),
        urgent(),
        nodes=nodes("a", "b"),
        until="30m",
    )
    assert evicted(world) == [victim]


def test_a_plain_pod_that_would_keep_its_quota_for_a_day_is_passed_over():
    world = World(
        CLASSES,
        k.queue(cpu=8, preemption=LOWER),
        k.pod("quick", 4),
        k.pod("slow", 4, terminationGracePeriodSeconds=DAY, after="5s"),
        urgent(),
    )
    assert world.admitted() == ["slow", "urgent"]


def test_a_sooner_victim_is_found_in_the_next_flavor():
    world = World(
        CLASSES,
        [k.flavor(name, nodeLabels={"rack": name}) for name in "ab"],
        k.queue(groups=[k.group(a=4, b=4)], preemption=LOWER),
        k.job("slow", 4, terminationGracePeriodSeconds=DAY),
        k.job("quick", 4, after="5s"),
        urgent(),
        nodes=nodes("a", "b"),
    )
    assert (evicted(world), world.nodes("app=urgent")) == (["quick"], ["b"])


@pytest.mark.parametrize(("make", "stays"), [(k.job, True), (k.pod, False)])
def test_a_system_class_preempts_only_once_a_pod_has_it(make, stays):
    work = make("w", 4, after="1m", priorityClassName="system-node-critical")
    running = b.pod("db", cpu=4, on="n", priority=1000)
    world = World(k.queue(cpu=4), running, work, nodes=[b.node("n")])
    assert world.exists("Pod", "db") == stays
