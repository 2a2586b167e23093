"""`moorage run --enable queueing` against a real API server and the real Job controller.

Each test is one long story, because starting the controllers takes seconds.
"""

import json
import subprocess
import sys

from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.acceptance import State
from tests.support.auditor import audit
from tests.support.cluster import wait_until

FLAGS = ("--no-leader-elect", "--listen=127.0.0.1:0", "--scheduler-name=default-scheduler")
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
KINDS = ("Node", "Pod", "Job", "Workload", "ClusterQueue", "LocalQueue", "ProvisioningRequest")
SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"


def look(cluster, *kinds):
    """In the words of the acceptance cases."""
    return State([each | {"kind": kind} for kind in kinds or KINDS for each in cluster.list(kind)])


def says(cluster, owner, type_):
    state = look(cluster, "Workload")
    name = owner if state.exists("Workload", owner) else state.workload(owner)
    return state.cond("Workload", name, type_), state.reason("Workload", name, type_)


def nodes(cluster, selector):
    return look(cluster, "Pod").nodes(selector)


def burst_group():
    annotations = {
        f"{SIZE}min-size": "0",
        f"{SIZE}max-size": "4",
        f"{CAPACITY}cpu": "4",
        f"{CAPACITY}memory": "16Gi",
        f"{CAPACITY}labels": "pool=burst",
        "moorage.dev/boot-time": "2s",
    }
    infrastructure = {
        "apiGroup": "infrastructure.cluster.x-k8s.io",
        "kind": "Machine",
        "name": "burst",
    }
    machine = {
        "clusterName": "main",
        "bootstrap": {"dataSecretName": "join"},
        "infrastructureRef": infrastructure,
    }
    spec = {"clusterName": "main", "replicas": 0, "selector": {}, "template": {"spec": machine}}
    return b.manifest(
        "cluster.x-k8s.io/v1beta2",
        "MachineDeployment",
        "burst",
        namespace="default",
        annotations=annotations,
        spec=spec,
    )


def test_a_restart_admission_preemption_and_readmission(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    tolerations = [{"key": "batch", "operator": "Exists"}]
    cluster.create(
        b.node("n", labels={"pool": "main"}),
        k.flavor(nodeLabels={"pool": "main"}, tolerations=tolerations),
        *k.queue(cpu=4, preemption={"withinClusterQueue": "LowerPriority"}),
        k.priority_class("high", 100),
        k.job("low", 2, parallelism=2, suspend=False),
    )
    moorage = cluster.run_moorage(*FLAGS, "--enable=queueing")
    wait_until(lambda: says(cluster, "low", "Admitted")[0] == "True")

    # No controller runs yet, so the Job has no pods: only its status says that the room is its.
    moorage.kill()
    cluster.create(b.pod("stranger", cpu=3))
    moorage = cluster.run_moorage(*FLAGS, "--enable=queueing")
    wait_until(lambda: look(cluster, "Pod").cond("Pod", "stranger", "PodScheduled") == "False")
    cluster.start_controllers()
    cluster.start_kubelets()
    wait_until(lambda: nodes(cluster, "app=low") == ["n", "n"])

    cluster.create(k.job("high", 4, priority="high"))
    wait_until(lambda: nodes(cluster, "app=high") == ["n"])
    assert says(cluster, "low", "Preempted") == ("True", "InClusterQueue")
    template = cluster.get("Job", "low")["spec"]["template"]["spec"]
    assert not {"nodeSelector", "tolerations"} & template.keys()
    assert look(cluster, "Pod").pending("stranger")
    command = [sys.executable, "-m", "moorage", "queues", "-o", "json", "--kubeconfig"]
    shown = json.loads(subprocess.check_output([*command, cluster.shadow_kubeconfig]))
    assert [each["heldBy"] for each in shown["waiting"]] == [[look(cluster).workload("high")]]

    cluster.delete("Pod", "stranger")
    (pod,) = cluster.list("Pod", labelSelector="app=high")
    cluster.patch(
        "Pod", m.name_of(pod), {"metadata": {"annotations": {"moorage.dev/runs-for": "0s"}}}
    )
    wait_until(lambda: nodes(cluster, "app=low") == ["n", "n"])
    assert says(cluster, "high", "Finished") == ("True", "Succeeded")
    assert says(cluster, "low", "Evicted") == ("False", "QuotaReserved")

    cluster.create(k.member("a"), k.member("b", 2), k.pod("solo"))
    wait_until(lambda: cluster.get("ClusterQueue", "team")["status"]["pendingWorkloads"] == 2)
    cluster.delete("Job", "low")
    wait_until(lambda: {"a", "b", "solo"} <= cluster.placements().keys())
    wait_until(lambda: look(cluster, "Workload").workload("low") == "-")
    assert audit(look(cluster).objects) == []
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log


def test_a_provisioning_check_orders_holds_admits_and_binds(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    cluster.start_controllers()
    cluster.start_kubelets()
    cluster.create(
        burst_group(),
        *k.provisioning_check(ATOMIC),
        k.flavor(nodeLabels={"pool": "burst"}),
        *k.queue(cpu=20, **k.checked_by("capacity")),
        k.job("train", 3, parallelism=2),
    )
    moorage = cluster.run_moorage(*FLAGS, "--enable=queueing,provisioning")
    wait_until(lambda: cluster.get("MachineDeployment", "burst")["spec"]["replicas"] == 2)
    assert says(cluster, "train", "QuotaReserved")[0] == "True"

    wait_until(lambda: len(set(nodes(cluster, "app=train"))) == 2)
    state = look(cluster)
    (request,) = state.items("ProvisioningRequest")
    assert state.cond("ProvisioningRequest", m.name_of(request), "Provisioned") == "True"
    assert cluster.get("MachineDeployment", "burst")["spec"]["replicas"] == 2
    assert audit(state.objects) == []

    cluster.delete("Job", "train")
    wait_until(lambda: not look(cluster, "Workload", "ProvisioningRequest", "PodTemplate").objects)
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log
