"""`moorage run` against a real API server, when a kind cannot be listed or is removed."""

import base64

import pytest

from moorage.kube import crds
from moorage.kube.workload import Workload
from moorage.live.resources import _storage_hash
from tests.live.helpers import ALONE, metric, pod, scheduled
from tests.live.mock import failure, hang
from tests.live.proxy import Proxy
from tests.support import kueue as k
from tests.support.builders import manifest, node
from tests.support.cluster import CRD, wait_until

FLAGS = (*ALONE, "--enable=queueing", "--scheduler-name=moorage")
HELD_UP = 'moorage_held_up{feature="queueing"}'
WORKLOADS = "workloads.kueue.x-k8s.io"
GONE = {"namespace": "kueue-system", "name": "kueue-webhook-service"}
OURS = {"schedulerName": "moorage"}


@pytest.fixture(params=["may look", "may not look"])
def may_look(request, cluster):
    """The second role is an older chart's, without the right to read CRDs and webhooks."""
    rules = cluster.get("ClusterRole", "moorage")["rules"]
    if request.param == "may not look":
        groups = {"apiextensions.k8s.io", "admissionregistration.k8s.io"}
        fewer = [rule for rule in rules if groups.isdisjoint(rule["apiGroups"])]
        cluster.patch("ClusterRole", "moorage", {"rules": fewer})
    yield request.param == "may look"
    cluster.patch("ClusterRole", "moorage", {"rules": rules})


def is_suspended(cluster, name):
    return cluster.get("Job", name)["spec"]["suspend"]


def pod_of(job, name, **spec):
    made = pod(name, **spec)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
    made["metadata"]["ownerReferences"] = [
        owner | {key: job["metadata"][key] for key in ("name", "uid")}
    ]
    return made


def webhook(cluster):
    authority = base64.b64encode((cluster.plane.folder / "ca.crt").read_bytes()).decode()
    return {"service": GONE, "caBundle": authority}


def store_in(cluster, version):
    """Serve two versions of one shape, and wait until Workloads are written in this one."""
    shape = cluster.get(CRD, WORKLOADS)["spec"]["versions"][0]
    versions = [shape | {"name": it, "storage": it == version} for it in ("v1beta2", "v1beta1")]
    cluster.patch(CRD, WORKLOADS, {"spec": {"versions": versions}})
    wanted = _storage_hash(Workload.KIND, version)
    wait_until(lambda: wanted in str(cluster.request("GET", f"/apis/{k.V2}")))


def install_workloads(cluster):
    [definition] = [each for each in crds.definitions() if each["metadata"]["name"] == WORKLOADS]
    cluster.plane.install_crds([definition])


def test_an_unconvertible_workload_holds_up_queueing_alone(cluster, may_look):
    cluster.create(node("a", cpu=4), k.flavor(), *k.queue(cpu=2), k.job("first", 2, **OURS))
    earlier = cluster.run_moorage(*FLAGS)
    wait_until(lambda: not is_suspended(cluster, "first"))
    earlier.kill()
    store_in(cluster, "v1beta1")
    [workload] = cluster.list("Workload")
    cluster.patch("Workload", workload["metadata"]["name"], {"metadata": {"labels": {"old": "1"}}})
    store_in(cluster, "v1beta2")
    hook = {"clientConfig": webhook(cluster), "conversionReviewVersions": ["v1"]}
    conversion = {"strategy": "Webhook", "webhook": hook}
    cluster.patch(CRD, WORKLOADS, {"spec": {"conversion": conversion}})
    try:
        eager = cluster.create(k.job("eager", suspend=False, **OURS))
        cluster.create(pod_of(eager, "eager-0", cpu=1), k.pod("lone", gated=False, **OURS))
        cluster.create(pod("web", cpu=1))
        moorage = cluster.run_moorage(*FLAGS)
        wait_until(cluster.placements)
        for name in "eager-0", "lone":
            said = wait_until(lambda name=name: scheduled(cluster, name))["message"]
            assert f"queueing is held up: cannot list {WORKLOADS}" in said
        assert cluster.placements() == {"web": "a"}
        assert metric(moorage, HELD_UP) == 1
        assert "Kueue seems half removed: start Kueue again" in moorage.log
        assert (f"the CRD {WORKLOADS} converts through" in moorage.log) == may_look
    finally:
        none = {"strategy": "None", "webhook": None}
        cluster.patch(CRD, WORKLOADS, {"spec": {"conversion": none}})

    wait_until(lambda: is_suspended(cluster, "eager"))
    assert metric(moorage, HELD_UP) == 0
    # Of 4 CPUs, 1 is used and 2 are the first Job's place again.
    cluster.create(pod("rival", cpu=2))
    assert wait_until(lambda: scheduled(cluster, "rival"))["status"] == "False"
    cluster.create(pod_of(cluster.get("Job", "first"), "first-0", cpu=2))
    wait_until(lambda: cluster.placements() == {"web": "a", "first-0": "a"})
    assert "ERROR" not in moorage.log


@pytest.mark.parametrize("answer", [hang, failure(500)], ids=["hangs", "fails"])
def test_any_list_that_does_not_come_holds_up_only_its_feature(cluster, answer):
    async def spoil_machines(request):
        return await (answer if request.path.endswith("/machines") else proxy.forward)(request)

    cluster.create(node("a"), pod("web"), k.flavor(), *k.queue(cpu=2), k.job("train", **OURS))
    with Proxy(cluster.plane, "moorage").running() as proxy:
        proxy.meddle = spoil_machines
        moorage = cluster.run_moorage(*ALONE, "--enable=all", "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: cluster.placements() and not is_suspended(cluster, "train"))
        assert "provisioning is held up" in moorage.log
        assert metric(moorage, HELD_UP) == 0
        moorage.terminate()
        assert moorage.wait(30) == 0


def test_deleting_kueues_crds_stops_nothing_that_runs(cluster, may_look):
    cluster.create(node("a"), k.flavor(), *k.queue(cpu=4), k.pod("lone", **OURS))
    cluster.create(k.job("train", **OURS), k.job("dropped", **OURS))
    moorage = cluster.run_moorage(*FLAGS)
    wait_until(lambda: cluster.placements() and not is_suspended(cluster, "train"))
    wait_until(lambda: not is_suspended(cluster, "dropped"))
    workloads = {
        each["metadata"]["ownerReferences"][0]["name"]: each["metadata"]["name"]
        for each in cluster.list("Workload")
    }

    def goes_on(marker):
        cluster.create(pod(marker))
        wait_until(lambda: marker in cluster.placements())
        lone = cluster.get("Pod", "lone")
        is_running = lone and not lone["metadata"].get("deletionTimestamp")
        return is_running and cluster.get("Job", "train")["metadata"]["generation"] == generation

    generation = cluster.get("Job", "train")["metadata"]["generation"]
    # To delete one Workload still stops its Job.
    cluster.delete("Workload", workloads["dropped"])
    wait_until(lambda: cluster.get("Job", "dropped")["metadata"]["generation"] > generation)

    cluster.delete(CRD, "localqueues.kueue.x-k8s.io")
    wait_until(lambda: moorage.log.count("listed") > 1 and "queueing can start" in moorage.log)
    assert goes_on("without-queues")

    cluster.delete(CRD, WORKLOADS)
    wait_until(lambda: f"the CRD {WORKLOADS} is being deleted" in moorage.log)
    assert goes_on("meanwhile")
    for each in cluster.list("Workload") if cluster.get(CRD, WORKLOADS) else ():
        cluster.patch("Workload", each["metadata"]["name"], {"metadata": {"finalizers": None}})
    wait_until(lambda: f"has no CRD {WORKLOADS}" in moorage.log)
    assert goes_on("afterwards")

    moorage.kill()
    successor = cluster.run_moorage(*FLAGS)
    assert goes_on("after-a-restart")
    install_workloads(cluster)
    wait_until(lambda: "queueing can start" in successor.log)
    assert "ERROR" not in moorage.log + successor.log


def test_webhooks_that_kueue_left_behind_are_named(cluster, may_look):
    rule = {"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"]}
    hook = {
        "name": "mworkload.kb.io",
        "clientConfig": webhook(cluster),
        "rules": [rule | {"resources": ["workloads"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    group, kind = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    cluster.create(manifest(group, kind, "kueue-hooks", webhooks=[hook]))
    moorage = cluster.run_moorage(*FLAGS)
    wait_until(lambda: "listed" in moorage.log)
    remedy = f"kubectl delete {kind.lower()} kueue-hooks" if may_look else f"delete its {kind}"
    assert "half removed" in moorage.log and remedy in moorage.log

    cluster.create(k.job("train", **OURS))
    wait_until(lambda: "Kueue seems half removed" in moorage.log.partition("is refused")[2])
