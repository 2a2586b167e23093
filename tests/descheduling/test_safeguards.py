"""Plugins leave alone the work that would not survive a move."""

import pytest

from moorage.explaining.inquiry import Inquiry
from moorage.kube.kueue import POD_SET, QUEUE_NAME
from moorage.kube.pod import Pod
from moorage.kube.times import parse_time
from moorage.queueing.workloads.manifests import WORKLOAD
from moorage.reading import read_objects
from tests.descheduling import helpers as d
from tests.support import builders as b
from tests.support import job_kinds
from tests.support import kueue as k
from tests.support.acceptance import START

KEEP_ME = [
    {"karpenter.sh/do-not-disrupt": "true"},
    {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
]
DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
POLICIES = [
    d.policy({d.TAINTS: {}}),
    d.policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 3600}}),
]


def batch(pods, status=None, **spec):
    """A Job whose pods run on the node `bad`."""
    template = b.template(cpu=1, labels={"app": "train"}, restartPolicy="Never")
    spec = {"parallelism": pods, "completions": pods, "template": template, **spec}
    job = b.manifest("batch/v1", "Job", "train", spec=spec, status=status or {})
    job["metadata"]["uid"] = "uid-train"
    return job, *d.pods("train", ["bad"] * pods, kind="Job", age="2h", restartPolicy="Never")


def play(*objects):
    return d.play(d.tainted("bad", cpu=8), b.node("good", cpu=8), *objects, until="20m")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("asks", KEEP_ME)
def test_a_pod_that_asks_to_stay_does_unless_it_also_invites_eviction(policy, asks):
    pods = (
        d.pod("asks-0", "bad", age="2h", annotations=asks),
        d.pod("both-0", "bad", age="2h", annotations=asks | d.EVICT),
    )

    assert d.evicted(play(policy, *pods)) == ["both-0"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("spec", "evictions"),
    [
        ({"backoffLimit": 0}, 0),
        ({"backoffLimit": 2}, 2),
        ({}, 4),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [DISRUPTED | {"action": "Ignore"}]}}, 4),
        ({"podFailurePolicy": {"rules": [DISRUPTED | {"action": "FailJob"}]}}, 0),
    ],
)
def test_a_job_loses_no_more_pods_than_it_outlives(policy, spec, evictions):
    state = play(policy, *batch(4, **spec))

    assert len(d.evicted(state)) == evictions
    assert state.cond("Job", "train", "Failed") != "True"


def test_a_users_own_migration_job_is_carried_out():
    pods = d.pods("web", ["bad", "good", "good"], annotations=KEEP_ME[0])

    assert d.evicted(play(d.job("asked", "web-0"), *pods)) == ["web-0"]


def test_an_annotation_that_comes_while_the_move_is_recorded_stops_it():
    run = d.simulation(POLICIES[0], d.tainted("bad"), b.node("good"), d.pod("web-0", "bad"))
    carry_out = run.connection.carry_out

    def annotate_first(write):
        if getattr(write, "body", {}).get("kind") == "Reservation":
            pod = run.server[Pod].get("web-0", "default")
            run.server.patch(pod, {"metadata": {"annotations": KEEP_ME[0]}})
        return carry_out(write)

    run.connection.carry_out = annotate_first
    state = d.finish(run)

    assert (d.evicted(state), d.held(state), state.node("web-0")) == ([], [], "bad")


def queued(name, pods, cpu, **spec):
    spec = {"suspend": True, "parallelism": pods, "completions": pods, **spec}
    spec["template"] = b.template(cpu=cpu, restartPolicy="Never")
    return b.manifest("batch/v1", "Job", name, labels={QUEUE_NAME: "team"}, spec=spec)


def fragmented(*jobs):
    """Two nodes each run one small pod, and a Job that needs a whole node comes later."""
    version, quota = "kueue.x-k8s.io/v1beta2", [{"name": "cpu", "nominalQuota": 8}]
    groups = [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": quota}]}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups}
    return d.play(
        d.policy({"Defragment": {}}),
        b.manifest(version, "ResourceFlavor", "any"),
        b.manifest(version, "ClusterQueue", "team", spec=spec),
        b.manifest(version, "LocalQueue", "team", spec={"clusterQueue": "team"}),
        *(b.node(name, cpu=4) for name in "ab"),
        *jobs,
        d.later(queued("whole", 1, 4), "1m"),
        until="20m",
    )


def test_defragment_moves_a_lone_pod_but_no_rank_and_no_last_chance():
    assert len(d.evicted(fragmented(queued("one", 1, 1), queued("two", 1, 1)))) == 1
    assert d.evicted(fragmented(queued("ranks", 2, 1))) == []
    fragile = (queued(name, 1, 1, backoffLimit=0) for name in ("one", "two"))
    assert d.evicted(fragmented(*fragile)) == []


@pytest.mark.parametrize(("annotations", "is_offered"), [({}, True), (KEEP_ME[0], False)])
def test_explain_offers_no_move_that_a_plugin_would_not_make(annotations, is_offered):
    nodes = (b.node(name, cpu=4) for name in "ab")
    objects = [*nodes, *d.pods("web", "ab", annotations=annotations), b.pod("whole", cpu=4)]

    [answer] = Inquiry(read_objects(objects, "case"), now=parse_time(START)).answers(
        ["pod/whole"], most_pods=0
    )

    remedies = [each.change.text for each in answer.prospects.remedies]
    assert any(each.startswith("Move") for each in remedies) == is_offered, remedies


@pytest.mark.parametrize(
    ("value", "evictions"), [("3h", 0), ("2h10m", 1), ("1h", 1), ("0s", 1), ("false", 1)]
)
def test_do_not_disrupt_with_a_duration_lasts_that_long_from_the_pods_start(value, evictions):
    asks = d.pod("asks-0", "bad", annotations={"karpenter.sh/do-not-disrupt": value})
    asks["status"] = {"phase": "Running", "startTime": "2029-12-31T22:00:00Z"}

    assert len(d.evicted(play(POLICIES[0], asks))) == evictions


@pytest.mark.parametrize("kind", ["JobSet", "PyTorchJob"])
@pytest.mark.parametrize(("size", "evictions"), [(1, 1), (2, 0), (None, 0)])
def test_a_rank_of_an_operators_job_stays_though_it_has_no_place(kind, size, evictions):
    """With no size, the Workload is Kueue's and is not read."""
    marks = {"labels": {POD_SET: "main"}, "annotations": {WORKLOAD: "w"}}
    rank = d.pod("rank-0", "bad", kind=kind, age="2h")
    for key, added in marks.items():
        rank["metadata"][key] = rank["metadata"].get(key, {}) | added
    workloads = [k.workload("w", count=size)] if size else []

    run = d.simulation(POLICIES[0], d.tainted("bad"), b.node("good"), rank, *workloads)

    assert len(d.evicted(d.finish(run))) == evictions


def test_no_rank_of_a_job_on_elastic_quota_is_moved():
    queue = [k.flavor(annotations={"moorage.dev/elastic": "true"}), *k.queue(cpu=8)]
    nodes = [b.node("n", cpu=8), d.later(d.tainted("n", cpu=8), "1m")]
    ranks = job_kinds.job("PyTorchJob", "train", queue="team")

    state = d.play(
        POLICIES[0], *queue, *nodes, d.later(b.node("good", cpu=8), "1m"), ranks, until="10m"
    )

    assert (d.evicted(state), state.nodes()[:2]) == ([], ["n", "n"])
