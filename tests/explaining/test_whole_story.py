"""An answer leaves out no cause, victim or cheaper remedy, and does not contradict itself."""

import pytest

import moorage
from tests.explaining.answers import QUEUE, diagnose, lines, remedies
from tests.support import kueue as k
from tests.support.builders import deployment, job, manifest, node, pod, taint


def steps(name, objects):
    return {each["stage"]: each["message"] for each in diagnose(name, objects)["steps"]}


def test_pods_that_a_queued_job_made_unadmitted_are_not_judged():
    objects = [*QUEUE, k.job("train", suspend=False)]

    assert lines("job/train", objects) == [
        "Job default/train can start now.",
        "  would be  on node a",
    ]
    assert [each["pod"] for each in moorage.explain(objects, names="job/train")] == [None]


def test_a_queued_pod_that_can_start_is_not_said_to_have_no_node():
    assert lines("p", [*QUEUE, k.pod("p")])[1:] == ["  would be  on node a"]


def test_a_victim_with_no_pods_is_named():
    queue = k.queue(cpu=4, preemption={"withinClusterQueue": "LowerPriority"})
    objects = [node("a", cpu=8), k.flavor(), *queue, k.workload("one", 3), k.workload("two", 3)]

    assert remedies("wl/two", objects)["priority"]["evicts"] == ["Workload default/one"]


@pytest.mark.parametrize(("runs_for", "wait"), [("2h", None), ("6h", 3600)])
def test_a_pod_that_has_outrun_its_declared_time_has_no_end(runs_for, wait):
    status = {"phase": "Running", "startTime": "2030-01-01T05:00:00Z"}
    late = pod("late", cpu=4)
    late["metadata"]["creationTimestamp"] = "2030-01-01T10:00:00Z"
    objects = [node("a"), pod("old", cpu=4, on="a", runs_for=runs_for, status=status), late]

    assert diagnose("late", objects)["estimatedWaitSeconds"] == wait
    assert "nodes" in remedies("late", objects)


def test_each_resource_shrinks_only_as_far_as_it_must():
    taken = pod("old", cpu=3, gpus=1, on="a")
    objects = [node("a", cpu=8, gpus=8), taken, pod("p", cpu=8, gpus=8)]

    advice = remedies("p", objects)["request"]["message"]

    assert advice == "Request 7 nvidia.com/gpu instead of 8 and 5 cpu instead of 8"


@pytest.mark.parametrize(("given", "cpu"), [({}, "2"), ({"uid": "applied"}, "1")])
def test_only_an_applied_deployment_needs_room_for_a_rollout(given, cpu):
    web = deployment("web", replicas=4, cpu=3)
    web["metadata"] |= given

    advice = remedies("deploy/web", [node("a", cpu=8), web])["request"]["message"]

    assert advice == f"Request {cpu} cpu instead of 3"


def test_a_job_with_a_provisioning_check_is_told_why_no_group_can_help():
    check = k.provisioning_check("best-effort-atomic-scale-up.autoscaling.x-k8s.io")
    queue = k.queue(cpu=64, **k.checked_by("capacity"))
    objects = [k.flavor(), *queue, *check, k.burst_group(2), k.job("train", 4, parallelism=3)]

    assert "its maximum size is 2" in steps("job/train", objects)["provisioning"]


def test_a_labelled_deployment_waits_by_its_pods_workload():
    web = deployment("web", cpu=6)
    web["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}

    assert lines("deploy/web", [*QUEUE, web])[1].startswith("  queue  Deployment default/web is")


def test_a_gang_ends_with_its_job():
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 2})
    train = job("train", parallelism=2, cpu=2, labels={"scheduling.x-k8s.io/pod-group": "g"})
    train["spec"]["activeDeadlineSeconds"] = 600
    objects = [node("a"), pod("old", cpu=4, on="a", runs_for="2h"), group, train]

    assert lines("pg/g", objects)[-1].endswith(
        "never. It fails or expires in about 10m (an estimate)."
    )


def test_a_barred_node_that_is_too_small_as_well_is_said_to_be():
    objects = [node("a"), node("b", gpus=8, taints=[taint("gpu")]), pod("p", gpus=16)]

    nearest = diagnose("p", objects)["nearestNodes"][0]

    assert nearest["name"] == "b"
    assert nearest["message"].startswith("it has only 8 nvidia.com/gpu, and a pod needs 16; untol")


def test_no_replicas_and_no_such_node_are_named():
    objects = [node("a"), deployment("web", replicas=0), pod("ghost", on="gone")]

    assert steps("web", objects) == {"owner": "it is scaled to 0 replicas"}
    assert steps("ghost", objects) == {"started": "there is no Node named gone"}
