"""Each kind of job, in no queue, under its played operator."""

import copy
import random
from functools import reduce
from operator import getitem

import pytest

import moorage
from moorage.job_kinds import JobKinds
from moorage.kube.decode import from_dict
from tests.support import job_kinds as jobs
from tests.support.acceptance import play
from tests.support.builders import manifest, node, pod

KINDS = list(jobs.API_VERSIONS)
ENDLESS = ("RayCluster", "RayService", "LeaderWorkerSet")
SUSPEND = {
    **{kind: {"runPolicy": {"suspend": True}} for kind in KINDS[2:8]},
    **{kind: {"suspend": True} for kind in (*KINDS[:2], "RayJob", "RayCluster")},
    **{kind: {"suspend": True} for kind in ("AppWrapper", "SparkApplication")},
}
OWN_KIND = {
    "kind": "JobKind",
    "for": {"group": "example.com", "kind": "Sweep"},
    "suspend": "spec.paused",
    "podSets": [
        {
            "each": "spec.stages",
            "name": "id",
            "template": "pod",
            "count": ["trials", 2],
            "podLabel": "example.com/stage",
            "rank": "example.com/rank",
        }
    ],
    "succeeded": {"path": "status.state", "in": ["Done"]},
}


def world(*objects, cpu=16, runs_for=None):
    return [node("n", cpu=cpu, memory="64Gi"), jobs.runtime("a", runs_for=runs_for), *objects]


def later(body, after, **spec):
    metadata = body["metadata"] | {"annotations": {"moorage.dev/arrives-after": after}}
    return body | {"metadata": metadata, "spec": body["spec"] | spec}


def names(state):
    return sorted(each["metadata"]["name"] for each in state.items("Pod"))


def verdict_in(state, body):
    (found,) = (
        each
        for each in state.objects
        if each["apiVersion"] == body["apiVersion"] and each["kind"] == body["kind"]
    )
    kind = JobKinds().named(body["apiVersion"], body["kind"])
    return kind.verdict(from_dict(kind.object_type, found))


@pytest.mark.slow_after(6)
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_gets_its_pods_and_its_dump_gets_no_more(kind):
    state = play(world(jobs.job(kind, "a")))

    assert state.bound("app=a") == 3
    assert not state.findings
    assert names(play(state.objects)) == names(state)


@pytest.mark.parametrize("kind", [each for each in KINDS if each not in ENDLESS])
def test_a_job_succeeds_when_its_pods_have_run(kind):
    body = jobs.job(kind, "a", runs_for="1m")

    state = play(world(body, runs_for="1m"))

    assert verdict_in(state, body).has_succeeded
    assert state.bound() == 0


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("kind", SUSPEND)
def test_suspension_takes_the_pods_and_resuming_brings_them_back(kind):
    body = jobs.job(kind, "a")
    objects = world(body, later(body, "1m", **SUSPEND[kind]), later(body, "5m"))

    assert names(play(objects, "4m")) == []
    assert play(objects, "6m").bound("app=a") == 3


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("kind", KINDS)
def test_a_preempted_pod_is_made_again_once(kind):
    urgent = pod("urgent", cpu=2, priority=9, arrives_after="1m", runs_for="1m")

    state = play(world(jobs.job(kind, "a"), urgent, cpu=4), "10m")

    assert state.get("Pod", "urgent", "status", "phase") == "Succeeded"
    assert state.bound("app=a") == len(state.items("Pod", "app=a")) == 3


def test_a_job_set_makes_a_step_only_once_its_dependency_has_completed():
    first = {"name": "fetch", "template": {"spec": {"template": jobs.template("fetch", "1m")}}}
    second = {
        "name": "train",
        "replicas": 2,
        "dependsOn": [{"name": "fetch", "status": "Complete"}],
    }
    second["template"] = {"spec": {"template": jobs.template("train")}}
    objects = world(jobs.job("JobSet", "a", replicatedJobs=[first, second]))

    assert play(objects, "30s").bound("app=train") == 0
    assert play(objects, "90s").bound("app=train") == 2


def test_a_job_set_restarts_as_often_as_it_may_and_then_fails():
    spec = {"activeDeadlineSeconds": 60, "template": jobs.template("a")}
    steps = [{"name": "work", "template": {"spec": spec}}]

    state = play(
        world(jobs.job("JobSet", "a", replicatedJobs=steps, failurePolicy={"maxRestarts": 2}))
    )

    assert state.get("JobSet", "a", "status", "restarts") == 2
    assert state.cond("JobSet", "a", "Failed") == "True"


@pytest.mark.parametrize(("policy", "left"), [("None", 2), ("Running", 0)])
def test_an_mpi_jobs_workers_outlive_it_unless_its_policy_cleans_them(policy, left):
    body = jobs.job("MPIJob", "a", runPolicy={"cleanPodPolicy": policy})
    body["spec"]["mpiReplicaSpecs"]["Launcher"]["template"] = jobs.template("a", "1m")

    assert play(world(body)).bound() == left


def test_a_leader_worker_set_remakes_the_whole_group_that_lost_a_pod():
    urgent = pod("urgent", cpu=1, priority=9, arrives_after="1m", runs_for="1m")

    state = play(world(jobs.job("LeaderWorkerSet", "a", replicas=2), urgent, cpu=6), "10m")

    made = [each["metadata"]["creationTimestamp"][-6:] for each in state.items("Pod", "app=a")]
    assert (len(made), made.count("00:00Z")) == (6, 3)


def test_ray_clamps_replicas_and_follows_them():
    body = jobs.job("RayCluster", "a")
    (group,) = body["spec"]["workerGroupSpecs"]
    grown = later(body, "1m", workerGroupSpecs=[group | {"replicas": 9, "maxReplicas": 4}])
    shrunk = later(body, "2m", workerGroupSpecs=[group | {"replicas": 0, "minReplicas": 1}])

    assert play(world(body, grown)).bound("ray.io/node-type=worker") == 4
    assert play(world(body, grown, shrunk)).bound("ray.io/node-type=worker") == 1


@pytest.mark.parametrize(
    "objects",
    [
        [jobs.job("VolcanoJob", "a")],
        [jobs.job("PyTorchJob", "a", runPolicy={"schedulingPolicy": {"minAvailable": 3}})],
        [jobs.runtime("a", podGroupPolicy={"coscheduling": {}}), jobs.job("TrainJob", "a")],
        [jobs.runtime("a", podGroupPolicy={"volcano": {}}), jobs.job("TrainJob", "a")],
    ],
)
def test_an_operators_pod_group_starts_whole_or_not_at_all(objects):
    assert play(world(*objects, cpu=2), "1m").bound() == 0
    assert play(world(*objects, cpu=3), "1m").bound() == 3


def test_volcanos_job_and_kubernetes_own_may_share_a_name():
    own = jobs.job("AppWrapper", "a", runs_for="1m")["spec"]["components"][0]["template"]

    state = play(world(jobs.job("VolcanoJob", "a"), own))

    assert state.bound("volcano.sh/job-name=a") == 3
    assert len(state.items("Pod", "batch.kubernetes.io/job-name=a")) == 3


def test_a_train_job_starts_when_its_runtime_arrives():
    objects = [node("n", cpu=8), jobs.job("TrainJob", "a"), later(jobs.runtime("a"), "1m")]

    assert play(objects, "30s").bound() == 0
    assert play(objects).bound() == 3


def test_a_users_kind_is_played_as_far_as_it_is_described():
    stage = {"id": "fit", "trials": 2, "pod": jobs.template("s", "1m")}
    sweep = manifest("example.com/v3", "Sweep", "s", spec={"stages": [stage]})

    running = play(world(OWN_KIND, sweep), "30s")

    assert running.bound("example.com/stage=fit") == 4
    assert running.bound("example.com/rank=3") == 1
    assert play(world(OWN_KIND, sweep)).get("Sweep", "s", "status", "state") == "Done"
    assert play(world(OWN_KIND, sweep, later(sweep, "1s", paused=True)), "50s").bound() == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"for": {"group": "example.com"}}, "for: kind is missing"),
        ({"for": {"group": "batch", "kind": "Job"}}, "for: moorage reads a Job in its own way"),
        ({"suspend": "paused"}, "suspend: 'paused' must start at spec; write spec.paused"),
        ({"podSets": [{"template": "spec.t[0]"}]}, r"podSets\[0\].template: .* is no path"),
        ({"podSets": [{"template": "spec.t", "lable": "x"}]}, "lable is not a known field"),
        ({"suspend": "spec.stages"}, "suspend: 'spec.stages' overlaps spec.stages"),
        ({"suspend": "spec"}, "suspend: 'spec' overlaps spec.stages"),
        ({"podSets": [{"template": "spec.t", "count": ""}]}, "count: this is empty"),
        ({"failed": {"path": "status.state"}}, "failed: give either a condition"),
    ],
)
def test_a_bad_job_kind_is_refused_with_its_place(change, words):
    with pytest.raises(moorage.InputError, match=words):
        moorage.simulate([node("n"), OWN_KIND | change])


def spots_in(value, path=()):
    items = enumerate(value) if isinstance(value, list) else value.items()
    for key, each in items:
        yield (*path, key)
        if isinstance(each, dict | list):
            yield from spots_in(each, (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_malformed_field_in_a_job_stops_the_run(kind):
    dump = play(world(jobs.job(kind, "a"))).objects
    wanted = (jobs.API_VERSIONS[kind], kind.removeprefix("Volcano"))
    (body,) = (each for each in dump if (each["apiVersion"], each["kind"]) == wanted)
    spots = [spot for spot in spots_in(body) if spot[0] in ("spec", "status") and spot[1:]]
    dice = random.Random(kind)

    for spot in dice.sample(spots, min(len(spots), 25)):
        broken = copy.deepcopy(body)
        holder = reduce(getitem, spot[:-1], broken)
        holder[spot[-1]] = dice.choice([None, "x", -1, 1.5, [], [None], [7], {}, {"x": 1}, True])

        assert play(world(broken, pod("other", cpu=1)), "1m").node("other") == "n", spot
