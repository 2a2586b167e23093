"""A small story without faults for each way in which features that meet can break a promise."""

import pytest

from tests.descheduling import helpers as d
from tests.faults.line import Weather
from tests.faults.mixes import A_DAY, critical_daemons, in_gang, replicas, scaled_down, within
from tests.faults.stories import CLASSES, GANG, REFUSED, Story
from tests.faults.world import World
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.reservations import reservation

CLOSE = {"labels": {"app": "close"}, "affinity": b.affinity({"app": "close"}, b.ZONE)}
HIGH = {"priorityClassName": "high"}
SLOW = {"terminationGracePeriodSeconds": A_DAY}
WIDE = k.job("wide", 4, parallelism=2, priority="high", after="20s")


def cluster(zones, quota=32):
    """A node of 4 CPUs for each letter, which is its zone, and a queue that preempts."""
    return [
        *(b.node(f"n{n}", zone=zone) for n, zone in enumerate(zones)),
        *(g.priority_class(*each) for each in CLASSES.items()),
        *(k.priority_class(*each) for each in CLASSES.items()),
        k.flavor(),
        *k.queue(cpu=quota, preemption={"withinClusterQueue": "LowerPriority"}),
    ]


def zoned_gang(size, dialect, **job):
    return [
        g.group("g", size, dialect, **within(b.ZONE, dialect)),
        k.job("g", 4, parallelism=size, **in_gang("g", dialect), **job),
    ]


def queued_member(name):
    shape = in_gang(name.partition("-")[0])
    shape["labels"][f"{k.K}queue-name"] = "team"
    return b.pod(name, cpu=2, runs_for="60s", **shape)


STORIES = {
    "Defragment and a preemptor do not take turns": [
        *cluster("aaa"),
        d.policy({"Defragment": {}}),
        replicas("web", 2, cpu=2),
        k.job("victim", 4, after="3s"),
        k.job("waiter", 4, after="10s"),
        WIDE,
    ],
    "a blocked migration frees no room": [
        *cluster("aaa"),
        replicas("web", 2, "StatefulSet", cpu=2),
        d.budget("web", maxUnavailable=0),
        k.job("victim", 4, after="3s"),
        d.later(d.job("move", "web-0", ttl="1h"), "5s"),
        WIDE,
    ],
    "a blocked migration frees no room for a gang": [
        *cluster("aaa"),
        replicas("web", 2, "StatefulSet", cpu=2, **HIGH),
        d.budget("web", maxUnavailable=0),
        k.at("3s", replicas("victim", 1, cpu=4)),
        d.later(d.job("move", "web-0", ttl="1h"), "5s"),
        g.group("g", 2),
        k.at("20s", b.job("g", parallelism=2, cpu=4, **HIGH, **in_gang("g"))),
    ],
    "a Kubernetes gang is admitted in one zone": [*cluster("abab"), *zoned_gang(2, "kubernetes")],
    "a Godel gang is admitted in one zone": [*cluster("abab"), *zoned_gang(2, "godel")],
    "nobody is evicted for a gang that fits no zone": [
        *cluster("abab"),
        k.job("victim", 4, parallelism=4),
        *zoned_gang(3, "kubernetes", priority="high", after="20s"),
    ],
    "partial admission keeps a gang's minimum": [
        *cluster("aa", quota=4),
        g.group("g", 3),
        k.job("g", 2, parallelism=4, notes={"job-min-parallelism": "1"}, **in_gang("g")),
    ],
    "a timed-out gang holds no quota": [
        *cluster("aa", quota=4),
        k.job("ahead", 4, runs_for="60s"),
        g.group("g", 2, "godel", scheduleTimeoutSeconds=30),
        k.job("g", 2, parallelism=2, after="5s", **in_gang("g", "godel")),
    ],
    "a Job with affinity to itself finds its zone": [
        *cluster("abb"),
        k.job("close", 3, parallelism=2, **CLOSE),
    ],
    "a request with affinity to itself finds its zone": [
        *cluster("abb"),
        p.pod_template("close", cpu=3, **CLOSE),
        p.request("close", p.CHECK, close=2),
    ],
    "singly queued gangs do not deadlock": [
        *cluster("aa", quota=4),
        *(g.group(name, 2) for name in "xy"),
        *(
            k.at(f"{n}s", queued_member(each))
            for n, each in enumerate(["x-0", "y-0", "x-1", "y-1"])
        ),
    ],
    "a Workload does not wait a day for its victim": [
        *cluster("aa"),
        k.job("quick", 4),
        k.job("slow", 4, after="5s", **SLOW),
        k.job("urgent", 4, priority="high", after="20s"),
    ],
    "a Workload does not wait a day for a stranger": [
        *cluster("aa"),
        k.job("quick", 4),
        *scaled_down("slow", cpu=4, **SLOW),
        k.job("urgent", 4, priority="high", after="20s"),
    ],
    "a pod does not wait a day for its victim": [
        *cluster("aa"),
        b.pod("quick", cpu=4),
        b.pod("slow", cpu=4, arrives_after="5s", **SLOW),
        b.pod("urgent", cpu=4, arrives_after="20s", **HIGH),
    ],
    "fillers do not block admission": [
        *cluster("a"),
        replicas("balloon", 1, cpu=4),
        k.job("due", 4, after="20s", **HIGH),
    ],
    "a place leaves room for a DaemonSet": [
        *cluster("a"),
        critical_daemons(),
        k.job("whole", 4, after="10s"),
        k.at("20s", critical_daemons(annotations={"revision": "2"})),
    ],
    "a Reservation leaves room for a DaemonSet": [
        *cluster("a"),
        critical_daemons(),
        reservation("whole", cpu=4, ttl="0s"),
    ],
    "a slot leaves room for a DaemonSet": [
        *cluster("a"),
        critical_daemons(),
        p.pod_template("whole", cpu=4),
        p.request("whole", p.CHECK, whole=1),
    ],
    "an idle place gives way to a DaemonSet": [
        *cluster("a"),
        k.check(),
        *k.queue("checked", 8, **k.checked_by("budget")),
        k.job("unchecked", 4, queue="checked"),
        k.at("10s", b.node("large", cpu=8)),
        k.at("20s", critical_daemons()),
    ],
    "a pod whose Binds are refused stops preempting": [
        *cluster("a"),
        replicas("evictable", 1, cpu=4),
        b.pod("barred", cpu=4, labels={REFUSED: "always"}, arrives_after="10s", **HIGH),
    ],
    "a gang whose Binds are refused stops preempting": [
        *cluster("a"),
        replicas("evictable", 1, cpu=4),
        g.group("g", 2),
        *g.members(
            "g", 2, cpu=2, labels={REFUSED: "always", GANG: "g"}, arrives_after="9s", **HIGH
        ),
    ],
}


def play(objects):
    world = World(0, story=Story([], objects, []))
    world.weather = Weather()
    return world.play()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", STORIES)
def test_every_promise_is_kept(name):
    broken = play(STORIES[name])

    assert not broken, str(broken)
