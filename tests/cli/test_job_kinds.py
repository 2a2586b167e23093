"""What the commands say of operators' jobs."""

import pytest

from tests.support import job_kinds as jobs
from tests.support.builders import manifest, node

GATE = ("simulate", "--fail-on-pending")


def lines_of(ran):
    return [" ".join(line.split()) for line in ran.out.splitlines()]


def test_the_summary_names_the_job_that_the_user_wrote(moorage):
    bodies = [jobs.runtime("a"), jobs.job("TrainJob", "a"), jobs.job("VolcanoJob", "b")]

    ran = moorage(*GATE, [node("n", cpu=8), *bodies])

    assert ran.code == 0
    assert {
        "TrainJob default/a 3 pods on n",
        "batch.volcano.sh Job default/b 3 pods on n",
        "TrainJobs 1 Active",
    } <= set(lines_of(ran))
    assert not [line for line in lines_of(ran) if line.startswith(("Jobs", "JobSets"))]


@pytest.mark.slow_after(4)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (jobs.job("JobSet", "a", replicatedJobs=[]), "spec.replicatedJobs: there is no pod"),
        (jobs.job("JobSet", "a", managedBy="x.io/other"), "it is managed by x.io/other"),
        (jobs.job("TrainJob", "a"), "the ClusterTrainingRuntime a does not exist"),
        (
            jobs.job("JAXJob", "a", jaxReplicaSpecs={"Worker": {"template": jobs.template("a")}}),
            "no container is named jax",
        ),
        (jobs.job("RayJob", "a", suspend=True, shutdownAfterJobFinishes=False), "spec.suspend"),
        (jobs.job("LeaderWorkerSet", "a", replicas=2**30), "the limit is 150000 pods"),
        (jobs.job("VolcanoJob", "a", minAvailable=4), "4 is not from 0 to its 3 pods"),
        (jobs.job("RayCluster", "a", runs_for="soon"), "moorage.dev/runs-for"),
        (manifest("x.io/v1", "Sweep", "a", spec={"t": jobs.template("a")}), "not modelled"),
        (
            manifest("x.io/v1", "Run", "a", labels={"kueue.x-k8s.io/queue-name": "q"}),
            "not modelled",
        ),
    ],
)
def test_a_job_that_gets_no_pods_fails_the_gate_with_its_cause(moorage, body, cause):
    ran = moorage(*GATE, [node("n", cpu=8), body, jobs.job("TFJob", "sound")])

    assert ran.code == 1
    assert cause in ran.out
    assert "Placed 3 pods." in ran.out


def test_an_unknown_job_whose_pods_are_in_the_dump_is_listed_and_passes(moorage):
    owner = {"apiVersion": "x.io/v1", "kind": "Sweep", "name": "a", "controller": True}
    pod = manifest("v1", "Pod", "p", spec=jobs.template("a")["spec"])
    pod["metadata"]["ownerReferences"] = [owner]
    sweep = manifest("x.io/v1", "Sweep", "a", spec={"t": jobs.template("a")})

    ran = moorage(*GATE, [node("n", cpu=8), sweep, pod])

    assert ran.code == 0
    assert "Sweep.x.io is not played" in ran.out


def test_a_policy_that_is_not_honoured_is_listed(moorage):
    quota = manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "q")
    elastic = jobs.job("PyTorchJob", "a", elasticPolicy={"maxReplicas": 4})

    lines = lines_of(moorage("simulate", [node("n", cpu=8), quota, elastic]))

    assert "ElasticQuotas are not enforced" in lines
    assert "spec.elasticPolicy of a PyTorchJob is not played" in lines


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["JobSet", "RayJob", "MPIJob", "LeaderWorkerSet"])
def test_explain_follows_a_job_to_its_pods(moorage, kind):
    ran = moorage("explain", f"{kind.lower()}/a", "-f", [node("n", cpu=2), jobs.job(kind, "a")])

    assert f"{kind} default/a" in ran.out
    assert "Insufficient cpu" in ran.out


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("names", [["sweep/a"], ["sweeps.x.io/a"], ["sweep", "a"], ["a"]])
def test_explain_finds_a_job_of_a_users_kind(moorage, names):
    described = {
        "kind": "JobKind",
        "for": {"group": "x.io", "kind": "Sweep"},
        "podSets": [{"template": "spec.pod", "count": 3}],
    }
    sweep = manifest("x.io/v1", "Sweep", "a", spec={"pod": jobs.template("a")})

    ran = moorage("explain", *names, "-f", [node("n", cpu=2), described, sweep])

    assert "Sweep default/a" in ran.out
    assert "Insufficient cpu" in ran.out


def test_a_users_kind_with_several_sets_needs_a_pod_label(moorage):
    described = {
        "kind": "JobKind",
        "for": {"group": "x.io", "kind": "Sweep"},
        "podSets": [{"name": name, "template": "spec.pod"} for name in "ab"],
    }
    sweep = manifest("x.io/v1", "Sweep", "a", spec={"pod": jobs.template("a")})

    ran = moorage(*GATE, [node("n", cpu=2), described, sweep])

    assert ran.code == 1
    assert "add a podLabel to its JobKind" in ran.out
