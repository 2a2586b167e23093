"""A plan outlives its leader, against a real API server and the real Job controller."""

from tests.faults import facts
from tests.faults.plans.promise import PLANNED_START
from tests.faults.plans.stories import limited_job
from tests.queueing.test_live import look, nodes, says
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.auditor import audit
from tests.support.cluster import wait_until

FLAGS = (
    "--listen=127.0.0.1:0",
    "--scheduler-name=default-scheduler",
    "--enable=queueing",
    "--protect-after=0s",
    "--lease-duration=6s",
)


def workload(cluster, job):
    owned = cluster.list("Workload")
    return next((w for w in owned if w["metadata"]["ownerReferences"][0]["name"] == job), {})


def promise(cluster, job):
    return m.dig(workload(cluster, job), "metadata", "annotations", PLANNED_START)


def finish(cluster, job):
    for pod in cluster.list("Pod", labelSelector=f"app={job}"):
        ending = {"metadata": {"annotations": {"moorage.dev/runs-for": "0s"}}}
        cluster.patch("Pod", m.name_of(pod), ending)


def test_a_successor_keeps_the_plan_of_a_leader_that_was_killed(cluster):
    cluster.create(b.node("n", cpu=8), k.flavor(), *k.queue(cpu=8), limited_job("first", 4, 3600))
    leader = cluster.run_moorage(*FLAGS)
    cluster.start_controllers()
    cluster.start_kubelets()
    wait_until(lambda: nodes(cluster, "app=first") == ["n"])
    cluster.create(k.job("wide", 8))
    promised = wait_until(lambda: promise(cluster, "wide"))
    admitted = facts.true(workload(cluster, "first"), "Admitted")["lastTransitionTime"]
    assert 3630 <= facts.seconds_of(promised) - facts.seconds_of(admitted) <= 3632

    # These come while nobody leads, so the successor sees them before it has made any plan.
    leader.kill()
    cluster.create(limited_job("long", 2, 7200), b.pod("endless", cpu=1))
    successor = cluster.run_moorage(*FLAGS)
    wait_until(lambda: says(cluster, "long", "QuotaReserved")[0] == "False")
    wait_until(lambda: look(cluster, "Pod").cond("Pod", "endless", "PodScheduled") == "False")
    cluster.create(limited_job("short", 4, 600))
    wait_until(lambda: nodes(cluster, "app=short") == ["n"])
    assert promise(cluster, "wide") <= promised
    state = look(cluster, "Workload")
    assert "wide" in state.message("Workload", state.workload("long"), "QuotaReserved")

    finish(cluster, "first")
    wait_until(lambda: promise(cluster, "wide") < promised)
    finish(cluster, "short")
    wait_until(lambda: nodes(cluster, "app=wide") == ["n"])
    wait_until(lambda: promise(cluster, "wide") is None)
    assert cluster.get("Job", "long")["spec"]["suspend"]
    assert look(cluster, "Pod").pending("endless")
    assert audit(look(cluster).objects) == []
    assert "ERROR" not in leader.log + successor.log
