"""`moorage run` against a real API server, under its own role."""

import json

from tests.live.helpers import ALONE, endpoint, events, metric, pod, scheduled
from tests.support.builders import HOSTNAME, manifest, node
from tests.support.cluster import wait_until


def test_pods_are_bound_or_told_why_not_exactly_once(cluster):
    cluster.create(node("a", cpu=2), pod("theirs", cpu=1, on="a"), pod("small", cpu=1))
    cluster.create(pod("big", cpu=2), pod("not-ours", schedulerName="another"))
    moorage = cluster.run_moorage(*ALONE, "--log-format=json")

    wait_until(lambda: events(cluster, "big") and events(cluster, "small"))
    refusal = wait_until(lambda: scheduled(cluster, "big"))
    assert cluster.placements() == {"theirs": "a", "small": "a"}
    assert (refusal["status"], refusal["reason"]) == ("False", "Unschedulable")
    assert refusal["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")
    assert endpoint(moorage, "/healthz") == endpoint(moorage, "/readyz") == "ok\n"
    assert metric(moorage, 'moorage_writes_total{result="done",verb="bind"}') == 1
    assert metric(moorage, 'moorage_attempts_total{result="scheduled"}') == 1
    assert {json.loads(line)["level"] for line in moorage.log.splitlines()} == {"info"}

    # Neither a restart nor room that is still too little gives anything new to say.
    version = cluster.get("Pod", "big")["metadata"]["resourceVersion"]
    moorage.kill()
    cluster.run_moorage(*ALONE)
    cluster.delete("Pod", "theirs")
    cluster.create(pod("later"))
    wait_until(lambda: events(cluster, "later"))
    assert cluster.get("Pod", "big")["metadata"]["resourceVersion"] == version

    cluster.delete("Pod", "small")
    wait_until(lambda: events(cluster, "big")[-1]["reason"] == "Scheduled")
    assert [(each["type"], each["reason"], each["message"]) for each in events(cluster, "big")] == [
        ("Warning", "FailedScheduling", refusal["message"]),
        ("Normal", "Scheduled", "Successfully assigned default/big to a"),
    ]
    assert not scheduled(cluster, "not-ours")


def test_a_shard_uses_only_its_pool_and_has_its_own_lease(cluster):
    cluster.create(node("big", cpu=64), node("mine", cpu=1, labels={"pool": "x"}))
    cluster.create(*(pod(name, cpu=1, schedulerName="pool-x") for name in "ab"))
    cluster.run_moorage("--node-selector=pool=x", "--scheduler-name=pool-x", "--listen=127.0.0.1:0")
    wait_until(lambda: scheduled(cluster, "a") and scheduled(cluster, "b"))
    assert list(cluster.placements().values()) == ["mine"]
    assert cluster.get("Lease", "pool-x")["spec"]["holderIdentity"]


def test_volumes_that_wait_for_a_pod_are_bound_or_provisioned_first(cluster):
    cluster.start_controllers()
    cluster.create(node("a"), node("b"))
    cluster.create(_class("local", "kubernetes.io/no-provisioner"), _class("cloud", "example.test"))
    cluster.create(_volume("large", "local", "b", "9Gi"), _volume("snug", "local", "b", "2Gi"))
    for name in "local", "cloud":
        claim = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
        cluster.create(_claim(name), pod(name, volumes=[claim]))
    cluster.run_moorage(*ALONE)

    def claim(name):
        return cluster.get("PersistentVolumeClaim", name)

    def selected():
        return claim("cloud")["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]

    assert wait_until(lambda: cluster.placements()["local"]) == "b"
    assert claim("local")["spec"]["volumeName"] == "snug"

    # The test is the provisioner. It fails once, which it tells by taking the choice back.
    wait_until(selected)
    back = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": None}}}
    cluster.patch("PersistentVolumeClaim", "cloud", back)
    chosen = wait_until(selected)
    assert "cloud" not in cluster.placements()
    owner = {"namespace": "default", "name": "cloud", "uid": claim("cloud")["metadata"]["uid"]}
    cluster.create(_volume("made", "cloud", chosen, "1Gi", claimRef=owner))
    assert wait_until(lambda: cluster.placements()["cloud"]) == chosen


def _class(name, provisioner):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **fields)


def _claim(name):
    spec = {
        "storageClassName": name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    return manifest("v1", "PersistentVolumeClaim", name, namespace="default", spec=spec)


def _volume(name, storage_class, on, size, **more):
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [on]}]}
    spec = {
        "storageClassName": storage_class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return manifest("v1", "PersistentVolume", name, spec=spec | more)
