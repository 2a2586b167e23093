"""Every kind of job under quota, against a real API server with the operators' own CRDs.

The operators are played. The kinds go side by side, each in a queue of its own, so that the story
is told once. The folder has no CRD for AppWrapper, Spark and Volcano, so those are the sandbox's.
"""

import time
from contextlib import suppress

import pytest

from moorage.sandbox.admin import Refused
from tests.queueing.test_job_kinds import KINDS, queued
from tests.queueing.test_live import FLAGS, look
from tests.support import builders as b
from tests.support import job_kinds as jobs
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.cluster import wait_until

NAMES = {kind.lower(): kind for kind in KINDS}
NEVER_FINISH = ("RayCluster", "RayService", "LeaderWorkerSet", "StatefulSet")
SERVED = (*FLAGS[:-1], "--scheduler-name=volcano", "--enable=queueing")


def in_own_queue(kind, name):
    *runtime, job = queued(kind, name)
    job["metadata"]["labels"] = {f"{k.K}queue-name": name}
    groups = [k.group(std=4), k.group("memory", ram="1Ti")]
    policy = {"preemption": {"withinClusterQueue": "LowerPriority"}, "stopPolicy": "Hold"}
    return [*k.queue(name, groups=groups, **policy), *runtime, job]


def eventually(probe):
    """Each probe lists sixteen jobs' objects, which must not starve the control plane."""
    wait_until(lambda: probe() or time.sleep(0.5), timeout=180)


def having(cluster, condition):
    """The jobs whose Workloads have the condition, once for each Workload."""
    return sorted(
        owner["name"]
        for each in cluster.list("Workload")
        for owner in each["metadata"].get("ownerReferences", ())
        for one in m.dig(each, "status", "conditions", default=[])
        if f"{one['type']}={one['status']}" == condition
    )


def bound(cluster):
    state = look(cluster, "Pod")
    return {name: state.bound(f"app={name}") for name in NAMES}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("cluster", ["operators-crds"], indirect=True)
def test_each_kind_is_held_admitted_preempted_readmitted_and_finished(cluster):
    cluster.start_controllers()
    cluster.start_kubelets()
    first = cluster.run_moorage(*SERVED)
    cluster.create(b.node("n", cpu=100, memory="1Ti"), k.flavor(), k.flavor("ram"))
    cluster.create(*(each for name, kind in NAMES.items() for each in in_own_queue(kind, name)))
    everyone, none, three = sorted(NAMES), dict.fromkeys(NAMES, 0), dict.fromkeys(NAMES, 3)

    eventually(lambda: having(cluster, "QuotaReserved=False") == everyone)
    eventually(lambda: len(cluster.list("Pod", labelSelector="app=leaderworkerset")) == 3)
    assert bound(cluster) == none

    for name in NAMES:
        cluster.patch("ClusterQueue", name, {"spec": {"stopPolicy": "None"}})
    eventually(lambda: bound(cluster) == three)
    assert having(cluster, "Admitted=True") == everyone

    first.kill()
    cluster.create(*(k.workload(f"urgent-{name}", 4, queue=name, priority=9) for name in NAMES))
    second = cluster.run_moorage(*SERVED)
    eventually(lambda: having(cluster, "Admitted=False") == everyone)
    eventually(lambda: bound(cluster) == none)
    assert having(cluster, "Preempted=True") == everyone

    for name in NAMES:
        cluster.delete("Workload", f"urgent-{name}")
    eventually(lambda: bound(cluster) == three)
    eventually(lambda: having(cluster, "Admitted=True") == everyone)

    lasting = [kind.lower() for kind in NEVER_FINISH]
    for kind in NEVER_FINISH:
        cluster.delete(f"{jobs.API_VERSIONS.get(kind, 'apps/v1')}/{kind}", kind.lower())
    ending = [name for name in everyone if name not in lasting]

    def all_finish():
        ours = f"app notin ({','.join(lasting)},rayjob)"
        for pod in cluster.list("Pod", labelSelector=ours, fieldSelector="status.phase=Running"):
            with suppress(Refused):  # Its operator may have just deleted it.
                cluster.patch("Pod", m.key_of(pod), {"status": {"phase": "Succeeded"}}, "status")
        return having(cluster, "Finished=True") == ending

    eventually(all_finish)
    eventually(lambda: len(cluster.list("Workload")) == len(ending))
    eventually(
        lambda: not any(q["status"]["reservingWorkloads"] for q in cluster.list("ClusterQueue"))
    )
    assert "ERROR" not in first.log + second.log
