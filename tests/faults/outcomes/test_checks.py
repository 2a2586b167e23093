"""Each check of `outcomes` can fail, whatever the engine is like inside.

moorage plays a story rightly, but the referee is shown one kind of object altered, so that the
same decisions look wrong.
"""

from collections import defaultdict

import pytest

from moorage.kube.workload import Workload
from moorage.simulation.merging import merged
from tests.faults import facts, line
from tests.faults.line import Weather
from tests.faults.mixes import in_gang, within
from tests.faults.outcomes.test_mix_regressions import HIGH, WIDE, cluster, play
from tests.faults.stories import Story
from tests.faults.world import World
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as j
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support import topology as t
from tests.support.reservations import reservation

CRITICAL = {"priorityClassName": "system-node-critical", "containers": [b.container(cpu=1)]}
PLEDGED = p.condition("QuotaReserved", "WaitingForPreemptedWorkloads", status="False")

AS_ZONED = "PodGroup", "", {"spec": within(b.ZONE, "godel")}
AS_LARGER = "Node", "", {"status": {"allocatable": {"cpu": "8"}}}
AS_LESSER = "Pod", "equal", {"spec": {"priority": -1}}
AS_CRITICAL = "DaemonSet", "", {"spec": {"template": {"spec": CRITICAL}}}


def gang(**job):
    return [g.group("g", 2), k.job("g", **{"cpu": 4, "parallelism": 2, **in_gang("g"), **job})]


def case(finding, objects, *disguises):
    return pytest.param(objects, disguises, finding, id=finding)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("objects", "disguises", "finding"),
    [
        case("across its gang's", [*cluster("ab"), *gang()], AS_ZONED),
        case(
            "with 2 pods, but its gang needs 3",
            [
                *cluster("a", quota=4),
                *gang(cpu=2, parallelism=4, notes={"job-min-parallelism": "1"}),
            ],
            ("PodGroup", "", {"spec": {"minMember": 3}}),
        ),
        case(
            "is preempted for job-g",
            [*cluster("ab"), k.job("victim", 4), *gang(priority="high", after="20s")],
            AS_ZONED,
        ),
        case(
            "is evicted for gang g, which still cannot fit",
            [
                *(*cluster("aa"), b.pod("victim", cpu=4, on="n0"), b.pod("peer", on="n1", **HIGH)),
                *(g.group("g", 2), b.job("g", parallelism=2, cpu=4, **HIGH, **in_gang("g"))),
            ],
            ("Pod", "peer", {"spec": {"containers": [b.container(cpu=1)]}}),
        ),
        case(
            "has timed out",
            [*cluster("aa"), *gang()],
            ("PodGroup", "", {"status": {"phase": "Timeout"}}),
            ("Pod", "", {"spec": {"nodeName": None}}),
        ),
        case(
            "its gang g never starts",
            [*cluster("aa"), *gang()],
            ("Pod", "", {"spec": {"nodeName": None}}),
        ),
        case(
            "across its gang's",
            [*cluster("ab"), *map(k.at, ("5s", "10s"), gang())],
            AS_ZONED,
        ),
        case(
            "than the rest of its Job",
            [*cluster("ab"), k.job("pair", 4, parallelism=2)],
            ("Pod", "", {"metadata": {"annotations": t.asking(b.ZONE)}}),
        ),
        case(
            "against withinClusterQueue: Never",
            [*cluster("a"), k.job("victim", 4), k.job("due", 4, priority="high", after="10s")],
            ("ClusterQueue", "", {"spec": {"preemption": {"withinClusterQueue": "Never"}}}),
        ),
        case(
            "job-beside",
            [*cluster("a"), reservation("r", cpu=2, ttl="0s"), k.job("beside", 3, after="5s")],
            AS_LARGER,
        ),
        case(
            "Workload pytorchjob-",
            [*cluster("a"), b.pod("p", cpu=2, on="n0"), j.job("PyTorchJob", "t", queue="team")],
            AS_LARGER,
        ),
        case("has quota and fits", [*cluster("a"), k.job("large", 6)], AS_LARGER),
        case(
            "request large waits",
            [*cluster("a"), p.pod_template("large", cpu=6), p.request("large", p.CHECK, large=1)],
            AS_LARGER,
        ),
        case(
            "may evict pods that name no queue",
            [*cluster("a"), b.pod("equal", cpu=4, on="n0"), k.job("due", 4)],
            AS_LESSER,
        ),
        case(
            "pod due waits, but may evict",
            [*cluster("a"), b.pod("equal", cpu=4, on="n0"), b.pod("due", cpu=4)],
            AS_LESSER,
        ),
        case(
            "may preempt Workloads",
            [*cluster("a"), k.job("equal", 4), k.job("due", 4, after="10s")],
            ("Workload", "job-equal", {"spec": {"priority": -1}}),
        ),
        case(
            "but no pod is leaving",
            [*cluster("a"), WIDE],
            ("Workload", "", {"status": {"conditions": [PLEDGED]}}),
        ),
        case("Workload job-all", [*cluster("a"), p.daemon_set(), k.job("all", 4)], AS_CRITICAL),
        case(
            "Reservation all holds room",
            [*cluster("a"), p.daemon_set(), reservation("all", cpu=4, ttl="0s")],
            AS_CRITICAL,
        ),
        case(
            "request all holds room",
            [
                *(*cluster("a"), p.daemon_set()),
                *(p.pod_template("all", cpu=4), p.request("all", p.CHECK, all=1)),
            ],
            AS_CRITICAL,
        ),
        case(
            "which could move",
            [
                *(*cluster("a"), k.check(), *k.queue("checked", 8, **k.checked_by("budget"))),
                *(k.job("unchecked", 4, queue="checked"), k.at("10s", b.node("spare"))),
                b.pod("agent", cpu=1, nodeSelector={b.HOSTNAME: "n0"}, arrives_after="20s"),
            ],
            ("Pod", "agent", {"spec": CRITICAL}),
        ),
    ],
)
def test_the_disguise_is_noticed(objects, disguises, finding, monkeypatch):
    def disguised(body):
        for kind, prefix, patch in disguises:
            if body["kind"] == kind and m.name_of(body).startswith(prefix):
                body = merged(body, patch)
        return body

    assert not play(objects)

    by_kind = facts.by_kind
    monkeypatch.setattr(facts, "by_kind", lambda bodies: by_kind(map(disguised, bodies)))

    assert finding in str(play(objects))


def test_an_eviction_after_two_refused_binds_is_noticed(monkeypatch):
    objects = [*cluster("a"), b.pod("victim", cpu=4, on="n0"), b.pod("urgent", cpu=4, **HIGH)]
    assert not play(objects)

    monkeypatch.setattr(line, "Counter", lambda: defaultdict(lambda: 2))

    assert "whose Bind was refused 2 times" in str(play(objects))


@pytest.mark.parametrize(("minutes", "is_at_rest"), [(40, True), (70, False)])
def test_a_story_has_an_hour_to_come_to_rest(minutes, is_at_rest):
    broken = play([*cluster("a"), b.job("serial", completions=minutes // 2, runs_for="2m")])

    assert not broken if is_at_rest else "never comes to rest" in str(broken)


@pytest.mark.parametrize(
    ("times", "is_noticed"), [([200, 400], True), ([200], False), ([50, 100], False)]
)
def test_a_second_eviction_in_the_calm_is_noticed(times, is_noticed):
    def report_an_eviction():
        [waiting] = world.server[Workload]
        cause = p.condition("Preempted", "InClusterQueue") | {"message": f"for ({waiting.ref})"}
        victim = k.workload("victim")
        world.referee.outcomes.note_landing(victim, victim | {"status": {"conditions": [cause]}})

    world = World(0, story=Story([], [*cluster("a"), WIDE], []))
    world.weather = Weather()
    for seconds in times:
        world.server.clock.after(seconds, report_an_eviction)

    broken = world.play()

    assert "evicted twice for Workload job-wide" in str(broken) if is_noticed else not broken
