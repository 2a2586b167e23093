"""Objects that moorage cannot read: refused by its CRDs, or else told what is wrong."""

from moorage.kube import rbac
from moorage.kube.crds import definitions
from moorage.sandbox.admin import Refused
from tests.live.helpers import ALONE, events, pod
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import CRD, wait_until

LIMITS = ("enum", "pattern")


def queue(name, quota="8", **spec):
    flavor = {"name": "f", "resources": [{"name": "cpu", "nominalQuota": quota}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups, **spec}
    return kueue("ClusterQueue", name, spec)


def kueue(kind, name, spec):
    return b.manifest("kueue.x-k8s.io/v1beta2", kind, name, spec=spec)


def without_limits(schema):
    """As the first release's CRDs were."""
    if isinstance(schema, dict):
        return {key: without_limits(each) for key, each in schema.items() if key not in LIMITS}
    return [*map(without_limits, schema)] if isinstance(schema, list) else schema


def condition(cluster, kind, name, type_):
    found = cluster.get(kind, name).get("status", {}).get("conditions", ())
    return next((each for each in found if each["type"] == type_), {})


def test_a_bad_queue_is_refused_but_one_that_is_stored_stays_usable(cluster):
    name = "clusterqueues.kueue.x-k8s.io"
    [versions] = (e["spec"]["versions"] for e in definitions() if e["metadata"]["name"] == name)

    def is_refused(body):
        path = "/apis/kueue.x-k8s.io/v1beta2/clusterqueues"
        try:
            cluster.request("POST", path, body, dryRun="All")
        except Refused as error:
            return error.code == 422
        return False

    bad = queue("old", "lots", queueingStrategy="FIFO")
    cluster.patch(CRD, name, {"spec": {"versions": without_limits(versions)}})
    try:
        wait_until(lambda: not is_refused(bad))
        cluster.create(bad)
    finally:
        cluster.patch(CRD, name, {"spec": {"versions": versions}})

    wait_until(lambda: is_refused(queue("q", "lots")))
    assert is_refused(queue("q", queueingStrategy="FIFO"))
    assert is_refused(queue("q", preemption={"withinClusterQueue": "lower"}))
    assert not any(is_refused(queue("q", quota)) for quota in (8, 0.5, "1.5Gi"))
    cluster.patch("ClusterQueue", "old", {"metadata": {"labels": {"a": "b"}}})
    stored = cluster.patch("ClusterQueue", "old", {"status": {"pendingWorkloads": 1}}, "status")
    assert (stored["spec"], stored["status"]) == (bad["spec"], {"pendingWorkloads": 1})


def test_an_object_that_does_not_parse_says_why_until_it_is_corrected(cluster):
    pod_set = {"name": "main", "count": 1, "template": b.template(cpu=1)}
    cluster.create(
        b.node("a"),
        k.flavor("f"),
        queue("q", "-8"),
        kueue("LocalQueue", "q", {"clusterQueue": "q"}),
        kueue("Workload", "good", {"queueName": "q", "podSets": [pod_set]}),
        kueue("Workload", "twice", {"queueName": "q", "podSets": [pod_set, pod_set]}),
        kueue("ResourceFlavor", "odd", {"nodeTaints": [{"key": "k", "effect": "Never"}]}),
    )
    cluster.run_moorage(*ALONE, "--enable=queueing")

    def says(kind, name, type_, text):
        return wait_until(lambda: text in condition(cluster, kind, name, type_)["message"])

    says("ClusterQueue", "q", "Active", "'-8' is negative")
    says("Workload", "good", "QuotaReserved", "ClusterQueue q is inactive")
    says("Workload", "twice", "Unreadable", "'main' is used twice")
    assert "nodeTaints" in wait_until(lambda: events(cluster, "odd"))[0]["message"]

    cluster.patch("ClusterQueue", "q", {"spec": queue("q")["spec"]})
    cluster.patch("Workload", "twice", {"spec": {"podSets": [pod_set]}})
    wait_until(lambda: condition(cluster, "Workload", "twice", "Admitted")["status"] == "True")
    wait_until(lambda: not condition(cluster, "Workload", "twice", "Unreadable"))

    cluster.patch("ClusterQueue", "q", {"spec": queue("q", "-1")["spec"]})
    says("ClusterQueue", "q", "Active", "'-1' is negative")
    assert cluster.get("ClusterQueue", "q")["status"]["flavorsUsage"][0]["name"] == "f"
    assert condition(cluster, "Workload", "twice", "Admitted")["status"] == "True"


def test_a_role_without_the_kinds_that_were_added_later_still_schedules(cluster):
    rules = cluster.get("ClusterRole", "moorage")["rules"]
    cluster.patch("ClusterRole", "moorage", {"rules": rbac.needed_rules()})
    try:
        cluster.create(b.node("a"), pod("p"))
        process = cluster.run_moorage(*ALONE)

        wait_until(lambda: cluster.placements() == {"p": "a"})
        assert "jobs.batch" in process.log
    finally:
        cluster.patch("ClusterRole", "moorage", {"rules": rules})
