"""`moorage import` against a real API server."""

import asyncio
import json
import signal
import subprocess
import sys
import threading

import pytest
from aiohttp import web

from moorage.importer import api
from tests.live.helpers import ALONE
from tests.live.mock import cut
from tests.live.proxy import Proxy
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import wait_until
from tests.support.kueue import K

MAPPING = ("import", "-n", "default", "--queuelabel=src", "--queuemapping=x=team", "--qps=0")
LABELS = {"src": "x", f"{K}queue-name": "team", f"{K}managed": "true"}


def furnish(cluster, quota=100, **queue):
    cluster.create(
        b.node("old", cpu=100, labels={"pool": "old"}),
        b.node("new", cpu=100, labels={"pool": "new"}),
        k.flavor("old", nodeLabels={"pool": "old"}),
        k.flavor("new", nodeLabels={"pool": "new"}),
        *k.queue(groups=[k.group(old=quota, new=quota)], **queue),
    )


def pod(name, labels=None, **spec):
    return b.pod(name, labels={"src": "x", **(labels or {})}, **{"cpu": 1, "on": "new", **spec})


def workloads(cluster):
    """By their pods' names."""
    listed = cluster.list("Workload")
    return {each["metadata"]["ownerReferences"][0]["name"]: each for each in listed}


def flavors(cluster):
    """Of the admitted Workloads."""
    return {
        name: admission["podSetAssignments"][0]["flavors"]["cpu"]
        for name, each in workloads(cluster).items()
        if (admission := each.get("status", {}).get("admission"))
    }


def labelled(cluster):
    return {each["metadata"]["name"] for each in cluster.list("Pod", labelSelector=f"{K}managed")}


def refusal(code, message="", **metadata):
    return web.json_response({"message": message, "metadata": metadata}, status=code)


@pytest.fixture
def proxy(_shared_cluster):
    with Proxy(_shared_cluster.plane, "moorage").running() as running:
        yield running


@pytest.fixture
def run_import(moorage, proxy):
    return lambda *flags: moorage(*MAPPING, "--kubeconfig", proxy.kubeconfig, *flags)


def writes(proxy):
    return [it for it in proxy.requests if it[0] != "GET" and "accessreviews" not in it[1]]


def test_it_checks_first_and_writes_what_kueue_would(cluster_with_either_crds, proxy, run_import):
    cluster = cluster_with_either_crds
    furnish(cluster)
    twice = b.container(cpu=1, env=[{"name": "A", "value": "1"}, {"name": "A", "value": "2"}])
    stored = cluster.create(
        b.manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=7),
        b.pod("stray"),
        pod("twice", containers=[twice]),
        pod("named", {f"{K}prebuilt-workload-name": "given"}, on="old"),
        pod(
            "a",
            {f"{K}max-exec-time-seconds": "60"},
            annotations={f"provreq.{K}x": "1", "other": "2"},
            priorityClassName="high",
        ),
    )

    refused = run_import("--dry-run=false")
    assert refused.code == 1 and "Nothing was imported" in refused.out
    cluster.delete("Pod", "stray")
    dry = run_import()
    assert dry.code == 0 and "--dry-run=false" in dry.out and writes(proxy) == []

    assert run_import("--dry-run=false", f"--add-labels=by=me,{K}managed=no").code == 0
    assert flavors(cluster) == {"a": "new", "twice": "new", "named": "old"}
    assert workloads(cluster)["named"]["metadata"]["name"] == "given"
    after, made = cluster.get("Pod", "a"), workloads(cluster)["a"]
    assert after["spec"] == stored["spec"] and "finalizers" not in after["metadata"]
    assert after["metadata"]["labels"] == stored["metadata"]["labels"] | LABELS | {"by": "me"}
    assert made["metadata"]["labels"][f"{K}job-uid"] == stored["metadata"]["uid"]
    assert made["metadata"]["annotations"] == {f"provreq.{K}x": "1"}
    assert made["metadata"]["finalizers"] == [f"{K}resource-in-use"]
    spec, status = made["spec"], made["status"]
    assert spec["podSets"][0]["template"] == {"spec": stored["spec"]}
    assert (spec["priority"], spec["priorityClassRef"]["name"]) == (7, "high")
    assert (spec["queueName"], spec["maximumExecutionTimeSeconds"]) == ("team", 60)
    assert status["admission"]["podSetAssignments"][0]["resourceUsage"] == {"cpu": "1"}
    assert [(c["type"], c["status"], c["reason"]) for c in status["conditions"]] == [
        ("QuotaReserved", "True", "Imported"),
        ("Admitted", "True", "Imported"),
    ]

    proxy.requests.clear()
    assert "3 imported before" in run_import("--dry-run=false").out and writes(proxy) == []
    assert run_import("--dry-run=false", "--add-labels=by=you").code == 0
    again = workloads(cluster)["a"]
    assert again["metadata"]["labels"]["by"] == "you" and again["status"] == status
    assert cluster.get("Pod", "a")["metadata"]["labels"]["by"] == "you"


# A shell's background job inherits an ignored SIGINT.
AS_IN_A_TERMINAL = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "from moorage.cli import main; main()"
)


def kill_halfway(cluster, proxy, by=signal.SIGKILL):
    """Leaves p3 with a bare Workload, p4 with an admitted one, and p5 with nothing."""
    stalled, all_stalled = set(), threading.Event()

    async def stall(request):
        path, body = request.path, await request.read()
        is_admission = "pod-p3-" in path and path.endswith("/status")
        if is_admission or path.endswith("/pods/p4") or b"pod-p5-" in body:
            stalled.add(path)
            if len(stalled) == 3:
                all_stalled.set()
            while request.transport:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            return refusal(500)
        return await proxy.forward(request)

    proxy.meddle = stall
    flags = (*MAPPING, "--kubeconfig", proxy.kubeconfig, "--dry-run=false", "-c3")
    process = cluster.start("import", "-c", AS_IN_A_TERMINAL, *flags)
    assert all_stalled.wait(60)
    process.send_signal(by)
    process.wait(60)
    proxy.meddle = proxy.forward
    return process


@pytest.mark.parametrize("by", [signal.SIGKILL, signal.SIGINT])
def test_an_import_that_was_killed_is_finished_by_the_next(
    cluster_with_either_crds, proxy, run_import, monkeypatch, by
):
    cluster, names = cluster_with_either_crds, [f"p{n}" for n in range(10)]
    furnish(cluster)
    cluster.create(*map(pod, names))

    ended = kill_halfway(cluster, proxy, by)
    if by == signal.SIGINT:
        assert ended.returncode == 130 and ended.log.endswith("Run the same command again.\n")
    assert labelled(cluster) == {"p0", "p1", "p2"}
    assert workloads(cluster).keys() - flavors(cluster).keys() == {"p3"}
    before = {name: each["metadata"]["uid"] for name, each in workloads(cluster).items()}

    monkeypatch.setattr(api, "PAGE_SIZE", 3)
    ran = run_import("--dry-run=false")
    assert ran.code == 0 and "after importing 6 pods" in ran.out
    assert "Import done: 10 checked, 0 skipped, 0 failed, 3 imported before" in ran.out
    assert flavors(cluster) == dict.fromkeys(names, "new") and labelled(cluster) == set(names)
    assert len(cluster.list("Workload")) == 10
    assert all(workloads(cluster)[name]["metadata"]["uid"] == uid for name, uid in before.items())


def test_beside_a_running_moorage_no_pod_is_restarted(cluster_with_either_crds, proxy, run_import):
    cluster = cluster_with_either_crds
    furnish(cluster, quota=2, preemption={"withinClusterQueue": "LowerPriority"})
    # The import stops with this pod's Workload unadmitted, and that must not compete.
    urgent = {"on": None, "priorityClassName": "high"}
    cluster.create(
        b.manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=7),
        *(pod(f"p{n}") for n in (0, 1, 4, 5)),
        pod("p2", on="old", cpu=99),
        pod("p3", cpu=2, nodeSelector={"pool": "old"}, **urgent),
        *(pod(name, {f"{K}pod-group-name": "g"}) for name in ("p6", "p7")),
    )
    cluster.patch("Node", "old", {"spec": {"unschedulable": True}})
    uids = {each["metadata"]["uid"] for each in cluster.list("Pod")}
    flags = (*ALONE, "--enable=queueing", "--scheduler-name=default-scheduler")
    moorage = cluster.run_moorage(*flags)

    def counted():
        return cluster.get("ClusterQueue", "team")["status"]["admittedWorkloads"]

    wait_until(lambda: counted() == 0)
    kill_halfway(cluster, proxy)
    wait_until(lambda: counted() == 4)
    assert cluster.get("ClusterQueue", "team")["status"]["pendingWorkloads"] == 0
    ran = run_import("--dry-run=false")
    assert ran.code == 0 and "Over quota by 4 cpu in new" in ran.out
    wait_until(lambda: counted() == 8)

    moorage.kill()
    cluster.create(k.pod("late", gated=False))
    moorage = cluster.run_moorage(*flags)
    wait_until(lambda: "insufficient" in json.dumps(workloads(cluster)["late"]))
    assert "1 pod as already waiting" in run_import("--queuemapping==team", "--dry-run=false").out
    assert "late" not in flavors(cluster) and len(cluster.list("Workload")) == 9

    # Deleting a Workload undoes an import.
    cluster.delete("Workload", workloads(cluster)["p0"]["metadata"]["name"])
    wait_until(lambda: counted() == 7)
    pods = cluster.list("Pod", labelSelector="src")
    assert {each["metadata"]["uid"] for each in pods} == uids
    assert not any("deletionTimestamp" in each["metadata"] for each in pods)
    assert "Evicted" not in json.dumps(cluster.list("Workload"))
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log


def test_pods_that_change_under_the_import_and_requests_that_fail(cluster, proxy, run_import):
    furnish(cluster)
    cluster.create(*map(pod, ("busy", "lost", "no1", "no2", "reborn")), pod("bound", on=None))
    binding = {"metadata": {"name": "bound"}, "target": {"kind": "Node", "name": "newest"}}
    meanwhile = {
        "busy": lambda: cluster.patch("Pod", "busy", {"metadata": {"labels": {"a": "b"}}}),
        "reborn": lambda: (cluster.delete("Pod", "reborn"), cluster.create(b.pod("reborn"))),
        "bound": lambda: (
            cluster.create(b.node("newest", labels={"pool": "new"})),
            cluster.request("POST", "/api/v1/namespaces/default/pods/bound/binding", binding),
        ),
    }
    unanswered = set()

    async def meddle(request):
        body = await request.read()
        if request.method == "POST" and request.path.endswith("/workloads"):
            name = json.loads(body)["metadata"]["ownerReferences"][0]["name"]
            meanwhile.pop(name, lambda: None)()
            if name == "lost" and not unanswered:
                unanswered.add(name)
                cluster.create(json.loads(body))
                return await cut(request)
        if request.method == "PATCH" and "/pods/no" in request.path:
            return refusal(403, f'pods "{request.path[-3:]}" is forbidden')
        return await proxy.forward(request)

    proxy.meddle = meddle
    ran = run_import("--dry-run=false", "-c1")

    assert ran.code == 1 and "Import done: 6 checked, 1 skipped, 2 failed" in ran.out
    assert "for 2 pods (first: default/no1)\n    cannot add queue label: " in ran.out
    assert labelled(cluster) == {"busy", "lost", "bound"}
    assert workloads(cluster).keys() == {"busy", "lost", "bound", "no1", "no2"}
    assert set(flavors(cluster).values()) == {"new"}


def test_an_expired_list_goes_on_and_a_failed_one_fails(cluster, proxy, run_import, monkeypatch):
    furnish(cluster)
    cluster.create(*(pod(f"p{n}") for n in range(5)))
    monkeypatch.setattr(api, "PAGE_SIZE", 2)

    async def expire(request):
        token = request.query.get("continue", "")
        if not token or not request.path.endswith("/pods"):
            return await proxy.forward(request)
        if not token.startswith("fresh"):
            return refusal(410, "too old", **{"continue": f"fresh{token}"})
        query = {"continue": token.removeprefix("fresh"), "limit": "2"}
        return web.json_response(cluster.request("GET", request.path, **query))

    async def refuse(request):
        is_later_page = "continue" in request.query and request.path.endswith("/pods")
        return refusal(400, "no") if is_later_page else await proxy.forward(request)

    proxy.meddle = expire
    assert "Check done: 5 checked" in run_import().out
    proxy.meddle = refuse
    ran = run_import("--dry-run=false")
    assert ran.code == 2 and "listing pods in default" in ran.err and writes(proxy) == []
    assert "Check interrupted: 2 checked" in ran.out


def test_reading_is_enough_for_a_dry_run_and_only_for_that(cluster):
    furnish(cluster)
    cluster.create(pod("a"))
    command = [sys.executable, "-m", "moorage", *MAPPING, "--kubeconfig", cluster.shadow_kubeconfig]

    assert b"after importing 1 pod" in subprocess.check_output(command)
    ran = subprocess.run([*command, "--dry-run=false"], capture_output=True, text=True)
    assert ran.returncode == 2 and "patch pods in the namespace default" in ran.stderr
