"""A plan outlives its leader, against a real API server. Bare Workloads need no controllers."""

from tests.faults import facts
from tests.faults.plans.promise import PLANNED_START
from tests.queueing.test_live import look, says
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.cluster import wait_until

FLAGS = (
    "--listen=127.0.0.1:0",
    "--scheduler-name=default-scheduler",
    "--enable=queueing",
    "--protect-after=0s",
)


def limited(name, cpu, seconds):
    return k.workload(name, cpu, maximumExecutionTimeSeconds=seconds)


def promise(cluster):
    return m.dig(cluster.get("Workload", "wide"), "metadata", "annotations", PLANNED_START)


def admission(cluster, name):
    return facts.true(cluster.get("Workload", name), "Admitted")


def test_a_successor_keeps_the_plan_of_the_leader_before_it(cluster):
    cluster.create(b.node("n", cpu=8), k.flavor(), *k.queue(cpu=8), limited("first", 4, 3600))
    leader = cluster.run_moorage(*FLAGS)
    admitted = wait_until(lambda: admission(cluster, "first"))["lastTransitionTime"]
    cluster.create(k.workload("wide", 8))
    promised = wait_until(lambda: promise(cluster))
    assert 3630 <= facts.seconds_of(promised) - facts.seconds_of(admitted) <= 3632

    # These come while nobody leads, so the successor sees them before it has made any plan.
    leader.terminate()
    wait_until(lambda: "stopping" in leader.log)
    cluster.create(limited("long", 2, 7200), b.pod("endless", cpu=1), limited("short", 2, 600))
    successor = cluster.run_moorage(*FLAGS)
    wait_until(lambda: admission(cluster, "short"))
    wait_until(lambda: says(cluster, "long", "QuotaReserved")[0] == "False")
    wait_until(lambda: look(cluster, "Pod").cond("Pod", "endless", "PodScheduled") == "False")
    assert promise(cluster) <= promised

    cluster.delete("Workload", "first")
    wait_until(lambda: promise(cluster) < promised)
    cluster.delete("Workload", "short")
    wait_until(lambda: admission(cluster, "wide") and promise(cluster) is None)
    assert not admission(cluster, "long")
    assert look(cluster, "Pod").pending("endless")
    assert "ERROR" not in leader.log + successor.log
