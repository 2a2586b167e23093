"""Queued Jobs and their Workloads against a real API server."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.queueing.test_live import FLAGS, says
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.cluster import wait_until


def some(elements):
    return st.lists(elements, min_size=1, max_size=3)


def shaped(optional=None, **required):
    return st.fixed_dictionaries(required, optional=optional)


NAMES = st.sampled_from("ab")
SELECTORS = st.sampled_from([{}, {"matchLabels": {"app": "a"}}])
NODE_TERMS = st.sampled_from([{}, {"matchExpressions": [{"key": "a", "operator": "Exists"}]}])
POD_TERMS = shaped({"labelSelector": SELECTORS}, topologyKey=st.just(b.ZONE))
REQUIRED, PREFERRED = (
    f"{e}DuringSchedulingIgnoredDuringExecution" for e in ("required", "preferred")
)
POD_AFFINITIES = shaped(
    {
        REQUIRED: some(POD_TERMS),
        PREFERRED: some(shaped(weight=st.just(1), podAffinityTerm=POD_TERMS)),
    }
)
NODE_AFFINITIES = shaped(
    {
        REQUIRED: shaped(nodeSelectorTerms=some(NODE_TERMS)),
        PREFERRED: some(shaped(weight=st.just(1), preference=NODE_TERMS)),
    }
)
SPREADS = shaped(
    {"labelSelector": SELECTORS},
    maxSkew=st.just(1),
    topologyKey=st.sampled_from([b.ZONE, b.HOSTNAME]),
    whenUnsatisfiable=st.sampled_from(["DoNotSchedule", "ScheduleAnyway"]),
)
PORTS = shaped({"protocol": st.sampled_from(["TCP", "UDP"])}, containerPort=st.integers(80, 81))
VOLUMES = st.sampled_from(
    [
        {"emptyDir": {}},
        {"hostPath": {"path": "/data"}},
        {"persistentVolumeClaim": {"claimName": "data"}},
    ]
)


def containers(name):
    parts = {"env": some(shaped(name=NAMES, value=NAMES)), "ports": some(PORTS)}
    return shaped(parts).map(lambda fields: [b.container(name, cpu=1, **fields)])


SPECS = shaped(
    {
        "initContainers": containers("first"),
        "affinity": shaped(
            {
                "nodeAffinity": NODE_AFFINITIES,
                "podAffinity": POD_AFFINITIES,
                "podAntiAffinity": POD_AFFINITIES,
            }
        ),
        "topologySpreadConstraints": SPREADS.map(lambda spread: [spread]),
        "hostAliases": some(shaped(ip=st.just("10.0.0.1"), hostnames=some(NAMES))),
        "imagePullSecrets": some(shaped(name=NAMES)),
        "tolerations": some(shaped({"key": NAMES}, operator=st.just("Exists"))),
        "volumes": VOLUMES.map(lambda source: [{"name": "data", **source}]),
    },
    containers=containers("main"),
)


@pytest.mark.parametrize("cluster", ["upstream-crds"], indirect=True)
def test_upstreams_crd_takes_the_workload_of_any_job_or_pod(cluster):
    create = cluster.plane.admin.create

    @settings(max_examples=60)
    @given(SPECS)
    def check(spec):
        owners = [k.job("j", **spec), k.pod("p", **spec)]
        for each in owners:
            create(each, dryRun="All")
        world = World(k.queue(cpu=0), owners, until="1m")
        assert len(world.events("CreatedWorkload")) == 2
        for each in world.items("Workload"):
            body = b.manifest(k.V2, "Workload", m.name_of(each), spec=each["spec"])
            create(body, dryRun="All", fieldValidation="Strict")

    check()


def test_failed_indexes_return_their_quota(cluster):
    sweep = k.job("sweep", 2, parallelism=4)
    sweep["spec"] |= {"completionMode": "Indexed", "backoffLimitPerIndex": 0}
    cluster.create(b.node("n", cpu=8), k.flavor(), *k.queue(cpu=8), sweep)
    cluster.start_controllers()
    cluster.start_kubelets()
    cluster.run_moorage(*FLAGS)
    wait_until(lambda: len(cluster.list("Pod", fieldSelector="status.phase=Running")) == 4)
    cluster.create(k.job("next", 4))
    wait_until(lambda: says(cluster, "next", "QuotaReserved")[0] == "False")

    for pod in cluster.list("Pod")[:2]:
        cluster.patch("Pod", m.name_of(pod), {"status": {"phase": "Failed"}}, "status")

    wait_until(lambda: cluster.get("Job", "next")["spec"]["suspend"] is False)
    assert cluster.get("Job", "sweep")["status"]["failedIndexes"] == "0,1"


def test_a_queues_default_limit_is_written_and_enforced(cluster_with_either_crds):
    cluster, queue = cluster_with_either_crds, k.queue(cpu=8)
    queue[0]["metadata"]["annotations"] = {"moorage.dev/default-time-limit": "2s"}
    cluster.create(b.node("n", cpu=8), k.flavor(), *queue, k.job("endless"))
    cluster.run_moorage(*FLAGS)

    wait_until(lambda: any(e["spec"].get("active") is False for e in cluster.list("Workload")))
    [workload] = cluster.list("Workload")
    assert workload["spec"]["maximumExecutionTimeSeconds"] == 2
