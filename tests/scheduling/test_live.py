"""Gangs and preemption against the real API server, and beside the real kube-scheduler."""

import json
import random
import subprocess
import sys

import pytest

from tests.live.helpers import ALONE, events, scheduled
from tests.live.proxy import Proxy
from tests.scheduling.helpers import nodes
from tests.support import manifests as m
from tests.support import preemption
from tests.support.builders import job, manifest, node, pod
from tests.support.cluster import wait_until
from tests.support.gangs import API_VERSIONS, group, joining, members, priority_class
from tests.support.generate import EFFORT

FLAGS = (*ALONE, "--scheduler-name=default-scheduler")

GATE = '''
import asyncio, pathlib
from moorage.plugins import Code, Status

class Gate:
    """The last member of each gang stops in PreBind until a file says how to go on."""

    def __init__(self, args, handle):
        self.folder = pathlib.Path(args["folder"])

    async def pre_bind(self, state, pod, node_name):
        if pod.name.endswith("-1"):
            (self.folder / f"{pod.name}.arrived").touch()
            while not (self.folder / f"{pod.name}.go").exists():
                await asyncio.sleep(0.05)
            if pod.name.startswith("refused"):
                return Status(Code.ERROR, "the licence server said no")
'''


def phase(cluster, dialect, name):
    return cluster.get(f"{API_VERSIONS[dialect]}/PodGroup", name)["status"]["phase"]


def test_gangs_start_whole_and_each_dialect_gets_its_status(cluster_with_either_crds):
    cluster, others = cluster_with_either_crds, ("godel", "volcano", "sigs")
    cluster.start_kubelets()
    cluster.start_controllers()
    cluster.create(
        node("a"), group("train", 2), job("train", parallelism=2, cpu=3, **joining("train"))
    )
    for dialect in others:
        cluster.create(group(dialect, 2, dialect), *members(dialect, 2, dialect))
    cluster.run_moorage(*FLAGS)

    def trainers():
        return cluster.list("Pod", labelSelector="app=train")

    wait_until(lambda: "1 of the 2 pods" in scheduled(cluster, m.name_of(trainers()[1]))["message"])
    assert not any(map(m.node_of, trainers()))
    cluster.create(node("b"))

    wait_until(lambda: phase(cluster, "plugins", "train") == "Running")
    assert sorted(map(m.node_of, trainers())) == ["a", "b"]
    wanted = ["Scheduled", "Running", "Running"]
    wait_until(lambda: [phase(cluster, each, each) for each in others] == wanted)


def test_kubernetes_own_pod_group_starts_whole_and_gets_its_condition(cluster):
    """This API server is too old for it. The proxy passes off a CRD as the kind, and turns the
    pods' `subdomain` into the `schedulingGroup` that the server would drop."""
    real, stand_in = API_VERSIONS["kubernetes"], "example.com/v1alpha2"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha2", "served": True, "storage": True, "subresources": {"status": {}}}
    definition = manifest(
        *("apiextensions.k8s.io/v1", "CustomResourceDefinition", "podgroups.example.com"),
        spec={
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    )
    cluster.plane.install_crds([definition])
    pods = [pod(f"g-{index}", cpu=3, subdomain="g") for index in range(2)]
    cluster.create(node("a"), group("g", 2, "kubernetes") | {"apiVersion": stand_in}, *pods)

    def says():
        found = cluster.get(f"{stand_in}/PodGroup", "g")
        return [(c["type"], c["status"], c["reason"]) for c in found["status"]["conditions"]]

    def redirect(request):
        return proxy.forward(request.clone(rel_url=request.path_qs.replace(real, stand_in)))

    def rewrite(line):
        line = line.replace(b'"subdomain":"g"', b'"schedulingGroup":{"podGroupName":"g"}')
        return line.replace(stand_in.encode(), real.encode())

    with Proxy(cluster.plane, "admin").running() as proxy:
        proxy.meddle, proxy.rewrite = redirect, rewrite
        moorage = cluster.run_moorage(*FLAGS, "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: says() == [("PodGroupScheduled", "False", "Unschedulable")])
        assert cluster.placements() == {}
        cluster.create(node("b"))

        wait_until(lambda: says() == [("PodGroupScheduled", "True", "Scheduled")])
        assert cluster.placements() == {"g-0": "a", "g-1": "b"}
        moorage.kill()


def test_a_gang_that_fails_in_mid_commit_leaves_nothing_bound_or_held(
    cluster_with_either_crds, tmp_path, monkeypatch
):
    cluster = cluster_with_either_crds
    cluster.create(*nodes("ab"))
    cluster.create(
        *(e for g in ("deleted", "refused") for e in (group(g, 2), *members(g, 2, cpu=2)))
    )
    cluster.run_moorage(*FLAGS, f"--config={install_gate(tmp_path, monkeypatch)}")
    wait_until(lambda: len(list(tmp_path.glob("*.arrived"))) == 2)
    cluster.create(pod("p", cpu=4), pod("q", cpu=4))
    wait_until(lambda: all("Insufficient cpu" in scheduled(cluster, n)["message"] for n in "pq"))

    cluster.delete("Pod", "deleted-0")
    wait_until(lambda: "1 can be placed" in scheduled(cluster, "deleted-1")["message"])
    for name in ("deleted-1", "refused-1"):
        (tmp_path / f"{name}.go").touch()

    wait_until(lambda: len(cluster.placements()) >= 2)
    assert cluster.placements().keys() == {"p", "q"}
    wait_until(lambda: any("licence server" in e["message"] for e in events(cluster, "refused-0")))


def install_gate(folder, monkeypatch):
    record = folder / "gate-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: gate\n")
    (record / "entry_points.txt").write_text("[moorage.plugins]\nGate = gate:Gate\n")
    (folder / "gate.py").write_text(GATE)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    profile = {
        "plugins": {"preBind": {"enabled": [{"name": "Gate"}]}},
        "pluginConfig": [{"name": "Gate", "args": {"folder": str(folder)}}],
    }
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (folder / "config.json").write_text(json.dumps(config | {"profiles": [profile]}))
    return folder / "config.json"


def test_after_a_restart_between_eviction_and_bind_the_gang_gets_its_room(cluster_with_either_crds):
    cluster, high = cluster_with_either_crds, {"cpu": 4, "priorityClassName": "high"}
    cluster.create(priority_class("high", 100), *nodes("ab"), pod("low", cpu=4, on="b"))
    cluster.create(group("g", 2, "godel"), *members("g", 2, "godel", **high))
    first = cluster.run_moorage(*FLAGS)
    wait_until(lambda: [each["reason"] for each in events(cluster, "low")] == ["Preempted"])
    first.kill()
    [mark] = cluster.get("Pod", "low")["status"]["conditions"]
    assert (mark["type"], mark["reason"]) == ("DisruptionTarget", "PreemptionByScheduler")

    cluster.create(pod("thief", cpu=4))
    cluster.run_moorage(*FLAGS)
    wait_until(lambda: "2 Insufficient cpu" in scheduled(cluster, "thief")["message"])
    assert cluster.placements() == {"low": "b"}
    cluster.delete("Pod", "low")

    wait_until(lambda: cluster.placements() == {"g-0": "a", "g-1": "b"})


@pytest.mark.parametrize("first_seed", range(0, 4 * EFFORT, 4))
def test_lone_pods_evict_whom_kube_scheduler_evicts(cluster, first_seed):
    """Each generated cluster is a pool of nodes and a namespace of its own, with one preemptor."""
    pools = [pool(seed) for seed in range(first_seed, first_seed + 4)]
    cluster.create(*(priority_class(f"class{value}", value) for value in preemption.PRIORITIES))
    for objects, preemptor, _ in pools:
        cluster.create(*objects, preemptor)
    flags = "explain", "-o", "json", "--kubeconfig", cluster.shadow_kubeconfig
    told = json.loads(subprocess.check_output([sys.executable, "-m", "moorage", *flags]))
    ours = {each["pod"]: each["preemption"] for each in told}

    cluster.start_kube_scheduler()

    for _, preemptor, best in pools:
        key, namespace = m.key_of(preemptor), m.namespace_of(preemptor)
        theirs = wait_until(lambda key=key: cluster.get("Pod", key)["status"]["nominatedNodeName"])
        assert ours[key]["node"] == theirs == best.node
        wanted = sorted(ours[key]["victims"])
        wait_until(lambda ns=namespace, wanted=wanted: leaving(cluster, ns) == wanted)


def leaving(cluster, namespace):
    pods = cluster.list("Pod", namespace)
    return sorted(m.key_of(each) for each in pods if "deletionTimestamp" in each["metadata"])


def pool(seed):
    """A cluster and a preemptor with a choice of nodes that is no tie, and the best choice."""
    dice, name = random.Random(seed), f"pool{seed}"
    while True:
        made = preemption.full_cluster(dice, 4, with_rules=True, prefix=name)
        objects = [each for each in made if each["kind"] != "PriorityClass"]
        preemptor = preemption.preemptor(dice, "urgent", with_rules=True)
        preemptor["spec"]["nodeSelector"] = {"pool": name}
        for each in [*objects, preemptor]:
            if each["kind"] == "Node":
                each["metadata"]["labels"]["pool"] = name
            else:
                each["metadata"]["namespace"] = name
        choices = preemption.choices(objects, preemptor)
        if len(choices) > 1 and choices[0].cost != choices[1].cost:
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            return [namespace, *objects], preemptor, choices[0]
