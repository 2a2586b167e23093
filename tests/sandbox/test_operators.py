"""The played operators against a real API server, with moorage as the scheduler."""

import pytest

from moorage.sandbox.nodes import fake_nodes
from tests.support import job_kinds as jobs
from tests.support.cluster import wait_until

ENDINGS = {
    "JobSet": ("conditions", "Completed"),
    "TrainJob": ("conditions", "Complete"),
    "PyTorchJob": ("conditions", "Succeeded"),
    "MPIJob": ("conditions", "Succeeded"),
    "RayJob": ("jobStatus", "SUCCEEDED"),
}


@pytest.mark.parametrize("cluster", ["own-crds", "operators-crds"], indirect=True)
def test_each_kind_makes_its_pods_and_comes_to_its_end(cluster):
    cluster.start_controllers()
    cluster.start_kubelets()
    cluster.run_moorage("--scheduler-name=default-scheduler", "--scheduler-name=volcano")
    bodies = [jobs.job(kind, kind.lower(), runs_for="1s") for kind in ENDINGS]
    lasting = ["RayService", "LeaderWorkerSet", "SparkApplication", "AppWrapper", "VolcanoJob"]
    bodies += [jobs.job(kind, kind.lower()) for kind in lasting]

    cluster.create(*fake_nodes(2, 0), jobs.runtime("trainjob", runs_for="1s"), *bodies)

    for kind, (field, word) in ENDINGS.items():
        wait_until(lambda k=kind, f=field, w=word: w in str(cluster.get(k, k.lower())["status"][f]))
    for kind in lasting:
        running = {"labelSelector": f"app={kind.lower()}", "fieldSelector": "status.phase=Running"}
        wait_until(lambda query=running: len(cluster.list("Pod", **query)) == 3)
    wait_until(lambda: not cluster.list("Pod", labelSelector="app=rayjob"))
