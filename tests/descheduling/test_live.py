"""Against a real API server, with the real ReplicaSet, StatefulSet and disruption controllers."""

import asyncio
import json
import threading
import time

import pytest

from moorage.kube.times import format_time
from tests.descheduling.helpers import JOB, TAINTS, budget, job, koordinator, policy, profile
from tests.live.helpers import ALONE, pod, scheduled
from tests.live.mock import cut
from tests.live.proxy import Proxy
from tests.support.builders import manifest, node, taint, template
from tests.support.cluster import wait_until
from tests.support.gangs import group, members

DIRECT = {"disabled": [{"name": "*"}], "enabled": [{"name": "DefaultEvictor"}]}


@pytest.fixture
def flags(tmp_path):
    def flags(document):
        (tmp_path / "policy.json").write_text(json.dumps(document))
        return *ALONE, "--enable=descheduling", f"--config={tmp_path / 'policy.json'}"

    return flags


def every_second(plugins):
    """The default evictor, in the format that can set an interval."""
    direct = profile(plugins, entry=lambda name: {"name": name})
    direct["plugins"] |= {"evict": DIRECT, "filter": DIRECT}
    return koordinator({}, profiles=[direct], deschedulingInterval="1s")


def workload(kind, name, replicas):
    pods = template(
        labels={"app": name}, cpu=1, schedulerName="moorage", terminationGracePeriodSeconds=1
    )
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pods}
    return manifest("apps/v1", kind, name, spec=spec)


def start(cluster, *objects):
    cluster.start_controllers()
    cluster.start_kubelets()
    cluster.create(*objects)


def running(cluster, app):
    pods = cluster.list("Pod", labelSelector=f"app={app}", fieldSelector="status.phase=Running")
    return sorted(each["spec"]["nodeName"] for each in pods)


def told(cluster, reason="Descheduled"):
    return cluster.list("v1/Event", fieldSelector=f"reason={reason}")


def phases(cluster, kind):
    return sorted(each.get("status", {}).get("phase", "") for each in cluster.list(kind))


def drain(cluster, name):
    cluster.patch("Node", name, {"spec": {"taints": [taint("repair")]}})


def test_a_budget_refuses_and_then_moves_and_a_job_complete(cluster_with_either_crds, flags):
    cluster = cluster_with_either_crds
    strict = budget("web", minAvailable=2), budget("db", minAvailable=2)
    start(
        cluster,
        node("a"),
        workload("ReplicaSet", "web", 2),
        workload("StatefulSet", "db", 2),
        *strict,
    )
    cluster.run_moorage(
        *flags(every_second({TAINTS: {"labelSelector": {"matchLabels": {"app": "web"}}}}))
    )
    wait_until(lambda: running(cluster, "web") == running(cluster, "db") == ["a", "a"])
    cluster.create(node("b", cpu=3))
    drain(cluster, "a")

    cluster.create(job("move", "db-0"))
    wait_until(lambda: cluster.get(JOB, "move")["status"]["reason"] == "FailedEvict")
    assert "disruption budget" in cluster.get(JOB, "move")["status"]["message"]
    assert (phases(cluster, "Reservation"), told(cluster)) == (["Available"], [])

    for app in ("web", "db"):
        cluster.patch("PodDisruptionBudget", app, {"spec": {"minAvailable": 1}})
    wait_until(lambda: running(cluster, "web") == ["b", "b"])
    wait_until(lambda: phases(cluster, JOB) == ["Succeeded"])
    wait_until(lambda: phases(cluster, "Reservation") == ["Succeeded"] * 3)
    assert running(cluster, "db") == ["a", "b"]
    wait_until(lambda: len(told(cluster)) == 3)


@pytest.mark.parametrize(
    ("kind", "document"),
    [
        ("ReplicaSet", policy({TAINTS: {}})),
        (
            "StatefulSet",
            koordinator({TAINTS: {}, "MigrationController": {"skipCheckExpectedReplicas": True}}),
        ),
    ],
    ids=["ReplicaSet", "StatefulSet by a job"],
)
def test_a_move_survives_kills_before_the_eviction_and_before_the_bind(
    cluster, flags, kind, document
):
    start(cluster, node("a", cpu=1), workload(kind, "web", 1))
    [old] = wait_until(lambda: cluster.list("Pod"))
    name = old["metadata"]["name"]
    binding = manifest("v1", "Binding", name, target={"name": "a"})
    cluster.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)
    wait_until(lambda: running(cluster, "web"))
    cluster.create(node("b", cpu=1))
    drain(cluster, "a")
    wait_until(lambda: not cluster.get("Node", "b")["spec"].get("taints"))

    kill_at(cluster, "/eviction", flags(document))
    assert (phases(cluster, "Reservation"), running(cluster, "web")) == (["Available"], ["a"])
    cluster.create(pod("rival", cpu=1))
    kill_at(cluster, "/binding", flags(document))
    assert phases(cluster, "Reservation") == ["Available"]
    assert "b" not in cluster.placements().values()
    cluster.run_moorage(*flags(document))

    wait_until(lambda: running(cluster, "web") == ["b"])
    wait_until(lambda: phases(cluster, "Reservation") == ["Succeeded"])
    wait_until(lambda: phases(cluster, JOB) == ["Succeeded"] * (kind == "StatefulSet"))
    assert wait_until(lambda: scheduled(cluster, "rival"))["status"] == "False"
    assert [each["involvedObject"]["uid"] for each in told(cluster)] in (
        [],
        [old["metadata"]["uid"]],
    )


def kill_at(cluster, ending, flags):
    """Run moorage until it sends such a request, which never arrives."""
    is_killed = threading.Event()

    async def swallow(request):
        if not request.path.endswith(ending):
            return await proxy.forward(request)
        await asyncio.to_thread(is_killed.wait, 60)
        return await cut(request)

    with Proxy(cluster.plane, "moorage").running() as proxy:
        proxy.meddle = swallow
        moorage = cluster.run_moorage(*flags, "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: proxy.count("POST", ending))
        moorage.kill()
        moorage.wait()
        is_killed.set()


def test_metrics_that_appear_later_are_polled_and_acted_on(cluster, flags):
    args = {
        "thresholds": {"cpu": 20},
        "targetThresholds": {"cpu": 70},
        "metricsUtilization": {"source": "KubernetesMetrics"},
    }
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "web",
        "uid": "u",
        "controller": True,
    }
    busy = pod("web-0", on="a")
    busy["metadata"]["ownerReferences"] = [owner]

    def sample(kind, name, **fields):
        return manifest(
            "metrics.k8s.io/v1beta1", kind, name, timestamp=format_time(time.time()), **fields
        )

    cluster.create(
        node("a"),
        node("b"),
        busy,
        sample("PodMetrics", "web-0", containers=[{"usage": {"cpu": "1"}}]),
    )
    moorage = cluster.run_moorage(*flags(every_second({"LowNodeUtilization": args})))
    wait_until(lambda: "no recent figures" in moorage.log)
    assert told(cluster) == []

    cluster.create(
        sample("NodeMetrics", "a", usage={"cpu": "3500m"}),
        sample("NodeMetrics", "b", usage={"cpu": "0"}),
    )

    [event] = wait_until(lambda: told(cluster))
    assert "cpu at 88%" in event["message"]


def test_a_gang_starts_after_its_moves_and_a_restart(cluster_with_either_crds, flags):
    cluster = cluster_with_either_crds
    web = workload("ReplicaSet", "web", 3)
    web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 300
    cluster.start_controllers()
    kubelets = cluster.start_kubelets()
    cluster.create(node("a"), node("b"), node("c"), web)
    arguments = flags(every_second({"Defragment": {}}))
    moorage = cluster.run_moorage(*arguments)
    wait_until(lambda: running(cluster, "web") == ["a", "b", "c"])

    # They end an evicted pod at once, and the room is to be held across the restart.
    kubelets.kill()
    cluster.create(group("train", 2), *members("train", 2, cpu=4, schedulerName="moorage"))
    wait_until(lambda: len(told(cluster)) == 2)
    moorage.kill()
    # It would fit beside a pod that is leaving.
    cluster.create(pod("rival", cpu=2, schedulerName="moorage"))
    cluster.run_moorage(*arguments)
    assert wait_until(lambda: scheduled(cluster, "rival"))["status"] == "False"
    assert scheduled(cluster, "train-0")["status"] == "False"
    cluster.start_kubelets()

    wait_until(lambda: len(running(cluster, "train")) == 2)
    [left] = {"a", "b", "c"}.difference(running(cluster, "train"))
    wait_until(lambda: running(cluster, "web") == [left] * 3)
    assert len(told(cluster)) == 2
