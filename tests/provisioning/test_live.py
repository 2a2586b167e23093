"""`moorage run --enable provisioning` against a real API server, with the sandbox's machines."""

import yaml

from moorage.sandbox.plane import ControlPlane
from tests.live.helpers import ALONE, events, pod, scheduled
from tests.provisioning.objects import (
    CHECK,
    CONSUME,
    GROUP_LABEL,
    REQUEST,
    group,
    pod_template,
    request,
    settings,
)
from tests.support.builders import manifest, node
from tests.support.cluster import Cluster, wait_until

OPTION = "cluster.x-k8s.io/autoscaling-options-"
PROVISIONED, NOT_FOUND = ("True", "CapacityIsProvisioned"), ("False", "CapacityIsNotFound")
WAITING = ("False", "WaitingForNodes")


def run(cluster, tmp_path, *flags, **fields):
    config = tmp_path / "provisioning.yaml"
    config.write_text(yaml.safe_dump(settings(nodeDeleteDelayAfterTaint="0", **fields)))
    return cluster.run_moorage(*ALONE, "--enable=provisioning", f"--config={config}", *flags)


def says(cluster, name, type_="Provisioned"):
    conditions = cluster.get(REQUEST, name)["status"]["conditions"]
    return {each["type"]: (each["status"], each["reason"]) for each in conditions}[type_]


def replicas(cluster, name, kind="MachineDeployment"):
    return cluster.get(kind, name)["spec"]["replicas"]


def nodes_of(cluster, name):
    found = cluster.list("Node", labelSelector=f"pool={name}")
    return sorted(each["metadata"]["name"] for each in found)


def pool(name, **rest):
    """A group, and a template of which one pod fills one of its nodes."""
    template = pod_template(name, cpu=3, nodeSelector={"pool": name})
    return group(name, labels=f"pool={name}", **rest), template


def worker(name, pool, consumes=None, **rest):
    annotations = {CONSUME: consumes} if consumes else None
    return pod(name, cpu=3, nodeSelector={"pool": pool}, annotations=annotations, **rest)


def test_capacity_is_checked_bought_given_back_and_removed(cluster_with_either_crds, tmp_path):
    cluster = cluster_with_either_crds
    impatient = {f"{OPTION}maxnodeprovisiontime": "4s"}
    idle = {f"{OPTION}scaledownunneededtime": "1s"}
    cluster.create(
        node("fixed", labels={"pool": "fixed"}),
        pod_template("fixed", cpu=3, nodeSelector={"pool": "fixed"}),
        *pool("empty", boot="1s"),
        *pool("short", boot="0s", stock=2, annotations=impatient),
        *pool("batch", boot="0s", kind="MachinePool", annotations=idle),
        request("checked", CHECK, fixed=1),
        request("too-late", CHECK, parameters={"noRetry": "true"}, fixed=1),
        request("grown", empty=2),
        request("undone", short=3),
        worker("stranger", "fixed"),
        worker("ordinary", "batch"),
    )
    cluster.start_kubelets()
    run(cluster, tmp_path, scaleDownDelayAfterAdd="0")

    wait_until(lambda: says(cluster, "checked") == ("True", "CapacityIsFound"))
    wait_until(lambda: says(cluster, "too-late", "Failed") == ("True", "CapacityIsNotFound"))
    wait_until(lambda: scheduled(cluster, "stranger").get("status") == "False")
    wait_until(lambda: says(cluster, "grown") == PROVISIONED)
    assert (replicas(cluster, "empty"), len(nodes_of(cluster, "empty"))) == (2, 2)
    cluster.create(worker("a", "fixed", "checked"), *(worker(n, "empty", "grown") for n in "bc"))
    for name in "checked", "grown":
        wait_until(lambda name=name: says(cluster, name, "BookingExpired")[0] == "True")
    placed = wait_until(lambda: "ordinary" in cluster.placements() and cluster.placements())
    assert sorted(placed) == ["a", "b", "c", "ordinary"]
    wait_until(
        lambda: "TriggeredScaleUp" in [each["reason"] for each in events(cluster, "ordinary")]
    )

    cluster.delete("Pod", "ordinary")
    wait_until(lambda: not nodes_of(cluster, "batch"))
    assert replicas(cluster, "batch", "MachinePool") == 0
    wait_until(lambda: says(cluster, "undone") == NOT_FOUND)
    wait_until(lambda: replicas(cluster, "short") == 0 and not nodes_of(cluster, "short"))


def test_a_kill_and_another_writer_while_nodes_boot(cluster_with_either_crds, tmp_path):
    cluster = cluster_with_either_crds
    cluster.create(
        node("fixed", labels={"pool": "slow"}),
        *pool("slow", boot="1h"),
        *pool("shared", boot="1h"),
        request("kept", slow=3),
        request("dropped", shared=2),
    )
    cluster.start_kubelets()
    first = run(cluster, tmp_path)
    wait_until(lambda: (replicas(cluster, "slow"), replicas(cluster, "shared")) == (2, 2))

    first.kill()
    cluster.create(worker("stranger", "slow", priorityClassName=expendable(cluster)))
    cluster.patch("MachineDeployment", "shared", {"spec": {"replicas": 5}}, "scale")
    run(cluster, tmp_path)

    wait_until(lambda: scheduled(cluster, "stranger").get("status") == "False")
    assert says(cluster, "kept") == WAITING
    cluster.delete(REQUEST, "dropped")
    wait_until(lambda: replicas(cluster, "shared") == 3)
    booted = {"metadata": {"annotations": {"moorage.dev/boot-time": "0s"}}}
    cluster.patch("MachineDeployment", "slow", booted)
    wait_until(lambda: says(cluster, "kept") == PROVISIONED)
    cluster.create(*(worker(name, "slow", "kept") for name in "abc"))
    wait_until(lambda: len(cluster.placements()) == 3)
    assert sorted(cluster.placements()) == ["a", "b", "c"]
    # Each generation is one change of `replicas`.
    assert cluster.get("MachineDeployment", "slow")["metadata"]["generation"] == 2
    assert replicas(cluster, "shared") == 3


def expendable(cluster):
    cluster.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "expendable", value=-100))
    return "expendable"


def test_node_groups_may_live_in_a_management_cluster(cluster, tmp_path):
    with ControlPlane() as plane:
        management = Cluster(plane)
        management.use_crds(None)
        plane.install_crds([machine_template_crd()])
        unannotated, template = pool("far", cpu=None, memory=None)
        status = {"capacity": {"cpu": "4", "memory": "8Gi"}}
        version = "infrastructure.cluster.x-k8s.io/v1beta2"
        management.create(
            unannotated, manifest(version, "DockerMachineTemplate", "far", status=status)
        )
        cluster.create(template, group("near"), request(far=1))

        run(cluster, tmp_path, f"--management-kubeconfig={management.moorage_kubeconfig}")

        wait_until(lambda: replicas(management, "far") == 1)
        wait_until(lambda: events(management, "far"))
        cluster.create(node("far-1", labels={GROUP_LABEL: "far", "pool": "far"}))
        wait_until(lambda: says(cluster, "batch") == PROVISIONED)
        assert replicas(cluster, "near") == 0


def machine_template_crd():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "infrastructure.cluster.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "DockerMachineTemplate", "plural": "dockermachinetemplates"},
        "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": schema}],
    }
    name = "dockermachinetemplates.infrastructure.cluster.x-k8s.io"
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


def test_no_node_is_removed_during_a_rollout(cluster_with_either_crds, tmp_path):
    cluster = cluster_with_either_crds
    idle = {f"{OPTION}scaledownunneededtime": "1s"}
    cluster.create(*pool("rolled", boot="0s", annotations=idle), worker("busy", "rolled"))
    cluster.create(*pool("plain", boot="0s", annotations=idle))
    cluster.start_kubelets()
    run(cluster, tmp_path, scaleDownDelayAfterAdd="0")
    old = wait_until(lambda: cluster.placements().get("busy"))
    assert GROUP_LABEL not in cluster.get("Node", old)["metadata"]["labels"]

    on_delete = {"strategy": {"type": "OnDelete"}}
    upgrade = {"template": {"spec": {"version": "v1.99.0"}}, "rollout": on_delete}
    cluster.patch("MachineDeployment", "rolled", {"spec": upgrade})
    cluster.create(worker("brief", "rolled"), worker("later", "plain"))
    wait_until(lambda: len(cluster.placements()) == 3)
    cluster.delete("Pod", "brief")
    wait_until(lambda: "brief" not in cluster.placements())
    cluster.delete("Pod", "later")

    # The other group's node was left later, so by now both have had their turn.
    wait_until(lambda: not nodes_of(cluster, "plain"))
    assert (replicas(cluster, "rolled"), len(nodes_of(cluster, "rolled"))) == (2, 2)
    assert cluster.placements() == {"busy": old}

    cluster.delete("Pod", "busy")
    cluster.delete("Machine", old)
    wait_until(lambda: replicas(cluster, "rolled") == 0)
