"""`moorage hand-back`, followed by the server-side applies that Kueue's controller makes."""

import subprocess
import sys

from tests.queueing.test_live import FLAGS, look, says
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import wait_until


def hand_back(cluster, *flags):
    command = [sys.executable, "-m", "moorage", "hand-back", "--kubeconfig", cluster.kubeconfig]
    ran = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    return ran.returncode, ran.stdout + ran.stderr


def workload_of(cluster, owner):
    return cluster.get("Workload", look(cluster, "Workload").workload(owner))


def evict_as_kueue(cluster, owner):
    """Kueue clears an admission by leaving it out of an apply. Returns what is left of it."""
    seen = workload_of(cluster, owner)
    name, version = seen["metadata"]["name"], seen["apiVersion"]
    conditions = [each | {"status": "False"} for each in seen["status"]["conditions"]]
    body = b.manifest(version, "Workload", name, status={"conditions": conditions})
    path = f"/apis/{version}/namespaces/default/workloads/{name}/status"
    how = {"fieldManager": "kueue-admission", "force": "true"}
    stored = cluster.request("PATCH", path, body, "application/apply-patch+yaml", **how)
    return stored["status"].get("admission")


def test_kueue_can_take_over_running_work(cluster_with_either_crds):
    cluster, solo = cluster_with_either_crds, k.pod("solo", gated=False)
    solo["spec"]["containers"][0] |= {"command": ["serve"], "env": [{"name": "A", "value": "1"}]}
    cluster.create(b.node("n", cpu=16), k.flavor(), *k.queue(cpu=9), k.job("j"), k.job("control"))
    cluster.create(solo, k.member("a", gated=False), k.member("b", 2, gated=False))
    cluster.create(k.pod("waits", 20), k.pod("gateless", 20, gated=False))
    moorage = cluster.run_moorage(*FLAGS)
    wait_until(lambda: cluster.placements().keys() == {"solo", "a", "b"})
    wait_until(lambda: all(says(cluster, each, "Admitted")[0] for each in ("j", "control")))
    wait_until(lambda: all(says(cluster, e, "QuotaReserved")[0] for e in ("waits", "gateless")))
    moorage.kill()
    assert evict_as_kueue(cluster, "control") is not None
    (before,) = workload_of(cluster, "j")["status"]["admission"]["podSetAssignments"]

    assert "Would hand back 6 Workloads and 4 pods." in hand_back(cluster, "--dry-run")[1]
    code, said = hand_back(cluster)
    assert "Handed back 6 Workloads and 4 pods." in said
    assert (code, said.startswith("pod default/gateless: it waits without a gate")) == (1, True)
    cluster.delete("Pod", "gateless")
    assert hand_back(cluster) == (0, "Handed back 0 Workloads and 0 pods.\n")

    assert before.pop("topologyAssignment")
    assert workload_of(cluster, "j")["status"]["admission"]["podSetAssignments"] == [before]
    assert says(cluster, "j", "Admitted")[0] == "True"
    pods = {each["metadata"]["name"]: each for each in cluster.list("Pod")}
    assert [each["metadata"]["labels"][f"{k.K}managed"] for each in pods.values()] == ["true"] * 4
    (pod_set,) = workload_of(cluster, "solo")["spec"]["podSets"]
    assert pod_set["template"]["spec"]["containers"] == pods["solo"]["spec"]["containers"]
    roles = sorted(pods[name]["metadata"]["annotations"][f"{k.K}role-hash"] for name in "ab")
    assert roles == [each["name"] for each in cluster.get("Workload", "group")["spec"]["podSets"]]
    assert [evict_as_kueue(cluster, owner) for owner in ("j", "solo", "a")] == [None] * 3
