"""`moorage run --enable queueing` against a real API server and the real Job controller.

It is one long story, because starting the controllers takes seconds.
"""

import json
import subprocess
import sys

from moorage.queueing.workloads.topology import recorded_hosts, topology_json
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.acceptance import State
from tests.support.auditor import audit
from tests.support.cluster import wait_until

FLAGS = (
    "--no-leader-elect",
    "--listen=127.0.0.1:0",
    "--scheduler-name=default-scheduler",
    "--enable=queueing,provisioning",
)
KINDS = ("Node", "Pod", "Job", "Workload", "ClusterQueue", "LocalQueue", "ProvisioningRequest")


def look(cluster, *kinds):
    """In the words of the acceptance cases."""
    return State([each | {"kind": kind} for kind in kinds or KINDS for each in cluster.list(kind)])


def says(cluster, owner, type_):
    state = look(cluster, "Workload")
    name = owner if state.exists("Workload", owner) else state.workload(owner)
    return state.cond("Workload", name, type_), state.reason("Workload", name, type_)


def nodes(cluster, selector):
    return look(cluster, "Pod").nodes(selector)


def test_queueing(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    moorage = admit_and_restart_before_the_bind(cluster)
    preempt_and_readmit(cluster)
    admit_pods(cluster)
    order_nodes(cluster)
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log


def admit_and_restart_before_the_bind(cluster):
    tolerations = [{"key": "batch", "operator": "Exists"}]
    cluster.create(
        b.node("n", labels={"pool": "main"}),
        k.flavor(nodeLabels={"pool": "main"}, tolerations=tolerations),
        *k.queue(cpu=4, preemption={"withinClusterQueue": "LowerPriority"}),
        k.priority_class("high", 100),
        k.job("low", 2, parallelism=2, suspend=False),
    )
    moorage = cluster.run_moorage(*FLAGS)
    wait_until(lambda: says(cluster, "low", "Admitted")[0] == "True")

    # No controller runs yet, so the Job has no pods: only its status says that the room is its.
    moorage.kill()
    cluster.create(b.pod("stranger", cpu=3))
    moorage = cluster.run_moorage(*FLAGS)
    wait_until(lambda: look(cluster, "Pod").cond("Pod", "stranger", "PodScheduled") == "False")
    cluster.start_controllers()
    cluster.start_kubelets()
    wait_until(lambda: nodes(cluster, "app=low") == ["n", "n"])
    return moorage


def preempt_and_readmit(cluster):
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


def admit_pods(cluster):
    cluster.create(k.member("a"), k.member("b", 2), k.pod("solo"))
    wait_until(lambda: cluster.get("ClusterQueue", "team")["status"]["pendingWorkloads"] == 2)
    cluster.delete("Job", "low")
    wait_until(lambda: {"a", "b", "solo"} <= cluster.placements().keys())
    wait_until(lambda: look(cluster, "Workload").workload("low") == "-")
    assert audit(look(cluster).objects) == []


def order_nodes(cluster):
    cluster.create(
        k.burst_group(boot="1s"),
        *k.provisioning_check(k.ATOMIC),
        k.flavor("burst", nodeLabels={"pool": "burst"}),
        *k.queue("burst", groups=[k.group(burst=20)], **k.checked_by("capacity")),
        k.job("train", 3, queue="burst", parallelism=2),
    )
    wait_until(lambda: cluster.get("MachineDeployment", "burst")["spec"]["replicas"] == 2)
    assert says(cluster, "train", "QuotaReserved")[0] == "True"

    wait_until(lambda: len(set(nodes(cluster, "app=train"))) == 2)
    state = look(cluster)
    (request,) = state.items("ProvisioningRequest")
    assert state.cond("ProvisioningRequest", m.name_of(request), "Provisioned") == "True"
    assert cluster.get("MachineDeployment", "burst")["spec"]["replicas"] == 2
    assert audit(state.objects) == []

    cluster.delete("Job", "train")
    wait_until(lambda: not look(cluster, "ProvisioningRequest", "PodTemplate").objects)


def test_the_places_of_the_largest_workload_can_be_recorded(cluster_with_either_crds):
    cluster, names = cluster_with_either_crds, [f"set-{index}" for index in range(18)]
    hosts = ["0" * 100, *(f"{index:060}" for index in range(5000))]
    for served in cluster.request("GET", "/apis/kueue.x-k8s.io")["versions"]:
        version = served["groupVersion"]
        topology = topology_json(
            [b.HOSTNAME],
            {(each,): 1 for each in hosts},
            v1beta1=version == k.V1,
            pod_sets=len(names),
        )
        assignments = [{"name": name, "topologyAssignment": topology} for name in names]
        status = {"admission": {"clusterQueue": "team", "podSetAssignments": assignments}}
        sets = [k.pod_set(name, len(hosts)) for name in names]
        workload = k.workload(served["version"], sets=sets)
        stored = cluster.create(workload | {"apiVersion": version, "status": status})
        assert len(stored["status"]["admission"]["podSetAssignments"]) == len(names)
        assert recorded_hosts(topology)[:300] == [(name, 1) for name in hosts[1:301]]
