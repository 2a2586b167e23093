"""The modes that only read."""

import json
import re
import subprocess
import sys

from tests.live.helpers import metric, pod
from tests.live.mock import failure
from tests.live.proxy import Proxy
from tests.support import gangs, kueue
from tests.support.builders import deployment, manifest, node
from tests.support.cluster import wait_until


def test_a_shadow_reports_wrong_decisions_and_writes_nothing(cluster):
    def bind(name):
        binding = manifest("v1", "Binding", name, target={"name": "a"})
        cluster.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)

    def refuse(name):
        no = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}
        cluster.patch("Pod", name, {"status": {"conditions": [no]}}, "status")

    def verdicts():
        names = ("agreed", "disagreed")
        return [metric(shadow, f'moorage_shadow_decisions_total{{verdict="{n}"}}') for n in names]

    cluster.create(node("a", cpu=2), pod("for-moorage"))
    sizes = {"fits": 1, "too-big": 3, "rightly": 3, "wrongly": 0, "raced": 1}
    cluster.create(*(pod(name, cpu=cpu, schedulerName="other") for name, cpu in sizes.items()))
    gang = {"scheduling.x-k8s.io/pod-group": "absent"}
    cluster.create(pod("member", cpu=0, labels=gang, schedulerName="other"))
    refuse("member")
    refuse("wrongly")
    with Proxy(cluster.plane, "shadow").running() as proxy:
        filling = [failure(429)]

        async def fill_a_cache_first(request):
            is_early = filling and request.path == "/api/v1/nodes" and "watch" in request.query
            return await (filling.pop() if is_early else proxy.forward)(request)

        proxy.meddle = fill_a_cache_first
        flags = ("--shadow", "--enable=all", "--listen=127.0.0.1:0")
        shadow = cluster.run_moorage(*flags, "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: "listed 1 nodes" in shadow.log)
        bind("fits")
        refuse("rightly")
        refuse("raced")  # For room that the other scheduler has given away, by the next line.
        bind("too-big")
        wait_until(lambda: sum(verdicts()) == len(sizes) + 1)
        assert verdicts() == [4, 2]
        shadow.terminate()
        assert shadow.wait(30) == 0

    assert {method for method, _ in proxy.requests} == {"GET"} and not filling
    assert [line for line in shadow.log.splitlines() if line.startswith("default/")] == [
        "default/wrongly: other refused it, but moorage finds room on a: no",
        "default/too-big: other bound it to a, which moorage refuses: Insufficient cpu",
    ]
    assert "agreed with 4 decisions and disagreed with 2" in shadow.log


def test_a_shadow_reports_split_gangs_and_wrong_admissions_and_totals_them(cluster):
    def total(name):
        return metric(shadow, f"moorage_shadow_{name}_total")

    def admit(name, cpu):
        given = {
            "name": "main",
            "flavors": {"cpu": "std"},
            "resourceUsage": {"cpu": cpu},
            "count": 1,
        }
        admission = {"clusterQueue": "team", "podSetAssignments": [given]}
        said = {"status": "True", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}
        conditions = [{"type": t, "reason": t, **said} for t in ("QuotaReserved", "Admitted")]
        status = {"admission": admission, "conditions": conditions}
        cluster.patch(f"{kueue.V2}/Workload", name, {"status": status}, "status")

    cluster.create(node("a", cpu=4, gpus=8), node("b", cpu=4, gpus=2))
    cluster.create(kueue.flavor(), *kueue.queue(cpu=8), *kueue.queue("other", cpu=1))
    cluster.create(kueue.workload("wide", 6), kueue.workload("fine", 1))
    cluster.create(kueue.workload("forgotten", 1, queue="other"))
    cluster.create(gangs.group("whole", 2), gangs.group("split", 8))
    flags = ("--shadow", "--enable=queueing", "--listen=127.0.0.1:0")
    shadow = cluster.run_moorage(*flags, user="shadow")
    wait_until(lambda: "listed 2 nodes" in shadow.log)
    admit("wide", "6")
    admit("fine", "1")
    cluster.start_kube_scheduler()
    cluster.create(*gangs.members("whole", 2, cpu=0), *gangs.members("split", 8, cpu=0, gpus=4))

    wait_until(lambda: total("stranded_gpu_seconds") >= 8 and total("sooner_seconds"))
    wait_until(lambda: metric(shadow, 'moorage_shadow_decisions_total{verdict="disagreed"}') == 2)
    assert (total("gangs_split"), total("jobs_sooner")) == (1, 1)
    assert metric(shadow, 'moorage_shadow_admissions_total{verdict="agreed"}') == 1
    shadow.terminate()
    assert shadow.wait(30) == 0

    forgotten, wide, split = sorted(re.findall(r"^(?:gang|Workload) .*", shadow.log, re.MULTILINE))
    assert split == (
        "gang default/split: default-scheduler split it, binding 2 of the 8 pods that must start "
        "together, which strands 8 GPUs"
    )
    assert wide.startswith("Workload default/wide: ClusterQueue team admitted it, which moorage")
    assert "no room" in wide
    assert "default/forgotten: ClusterQueue other keeps it waiting" in forgotten
    assert "gangs split: 1; GPU-hours that they stranded: 0.0" in shadow.log


def test_explain_finds_the_pool_of_the_scheduler_that_serves_a_pod(cluster):
    cluster.create(node("inside", cpu=1, labels={"pool": "batch"}), node("outside", cpu=8))
    cluster.create(pod("ours", cpu=4), pod("theirs", cpu=4, schedulerName="other"))
    cluster.run_moorage("--node-selector=pool=batch", "--listen=127.0.0.1:0")
    wait_until(lambda: cluster.get("Pod", "ours")["status"]["conditions"])

    told = moorage("explain", "ours", "theirs", "--kubeconfig", cluster.kubeconfig).stdout

    assert "Pod default/ours waits for a node that fits." in told
    assert "only the nodes with pool=batch" in told
    assert "Pod default/theirs can start now." in told


def moorage(*arguments):
    command = [sys.executable, "-m", "moorage", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_explain_and_simulate_read_a_cluster_and_leave_it_alone(cluster, tmp_path):
    cluster.create(node("a", cpu=3), pod("running", cpu=1, on="a"), pod("big", cpu=3))
    (tmp_path / "new.json").write_text(json.dumps(deployment("web", replicas=3, cpu=1)))
    with Proxy(cluster.plane, "shadow").running() as proxy:
        flags = ("--kubeconfig", proxy.kubeconfig, "-o", "json")
        explained = moorage("explain", "big", *flags)
        simulated = moorage("simulate", "--from-cluster", tmp_path / "new.json", *flags)

    assert {method for method, _ in proxy.requests} == {"GET"}
    assert explained.stderr == simulated.stderr == ""
    [big] = json.loads(explained.stdout)
    assert (big["pod"], big["node"]) == ("default/big", None)
    assert big["nodes"][0]["reasons"] == ["Insufficient cpu"]
    pods = [each for each in json.loads(simulated.stdout)["items"] if each["kind"] == "Pod"]
    new = [each for each in pods if each["metadata"]["name"].startswith("web-")]
    assert sorted(each["spec"].get("nodeName", "") for each in new) == ["", "a", "a"]


def test_reading_without_permission_names_what_is_missing(cluster):
    with Proxy(cluster.plane, "kube-scheduler").running() as proxy:

        async def hide_nodes(request):
            is_hidden = request.path == "/api/v1/nodes"
            return await (failure(403) if is_hidden else proxy.forward)(request)

        proxy.meddle = hide_nodes
        for command in ["explain"], ["run", "--shadow", "--listen=127.0.0.1:0"]:
            refused = moorage(*command, "--kubeconfig", proxy.kubeconfig)
            assert refused.returncode == 2
            assert "permissions are missing" in refused.stderr
            assert "  list nodes\n" in refused.stderr
