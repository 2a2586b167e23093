"""Queueing goes on when an operator's kind cannot be read, or is uninstalled."""

import pytest

from moorage.kube import job_objects
from tests.live.helpers import ALONE
from tests.support import job_kinds as jobs
from tests.support.builders import manifest, node
from tests.support.cluster import CRD, wait_until

KUEUE = "kueue.x-k8s.io/v1beta2"
FLAGS = (*ALONE, "--enable=queueing", "--scheduler-name=default-scheduler")


@pytest.fixture
def queued(cluster):
    quota = {"name": "f", "resources": [{"name": "cpu", "nominalQuota": "3"}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [quota]}]
    cluster.create(
        node("n", cpu=8),
        manifest(KUEUE, "ResourceFlavor", "f"),
        manifest(
            KUEUE, "ClusterQueue", "q", spec={"namespaceSelector": {}, "resourceGroups": groups}
        ),
        manifest(KUEUE, "LocalQueue", "q", spec={"clusterQueue": "q"}),
    )
    return cluster


def queued_pod():
    labels = {"kueue.x-k8s.io/queue-name": "q"}
    return manifest("v1", "Pod", "p", labels=labels, spec=jobs.template("p")["spec"])


def test_a_role_without_the_operators_kinds_still_starts_and_queues(queued):
    groups = {each.KIND.group for each in job_objects.TYPES}
    rules = queued.get("ClusterRole", "moorage")["rules"]
    fewer = [rule for rule in rules if groups.isdisjoint(rule["apiGroups"])]
    assert len(fewer) < len(rules)
    queued.patch("ClusterRole", "moorage", {"rules": fewer})
    try:
        moorage = queued.run_moorage(*FLAGS)
        queued.create(queued_pod())

        wait_until(lambda: queued.placements() == {"p": "n"})
        assert "cannot watch jobsets.jobset.x-k8s.io" in moorage.last_words(100)
    finally:
        queued.patch("ClusterRole", "moorage", {"rules": rules})


def test_uninstalling_an_operator_frees_its_quota_for_the_others(queued):
    queued.start_controllers()
    queued.run_moorage(*FLAGS)
    queued.create(jobs.job("RayCluster", "a", queue="q"))
    wait_until(lambda: queued.list(f"{KUEUE}/Workload")[0]["status"]["admission"])
    queued.create(queued_pod())

    queued.delete(CRD, job_objects.RayCluster.KIND.resource)

    wait_until(lambda: queued.placements() == {"p": "n"})
