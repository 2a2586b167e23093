"""What runs is what is charged."""

import pytest

from moorage.kube.decode import from_dict
from moorage.kube.job import Job
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.auditor import audit


def naming(workload, name, cpu=1, sidecar=None, **rest):
    pod = b.pod(name, cpu=cpu, annotations={f"{k.K}workload": workload}, arrives_after="1m", **rest)
    if sidecar:
        pod["spec"]["containers"].append(b.container("proxy", cpu=sidecar))
    return pod


def used(world):
    return world.get("ClusterQueue", "team", "status", "flavorsUsage", 0, "resources", 0, "total")


def resize(world, name, cpu):
    world.change("Pod", name, {"spec": {"containers": [b.container(cpu=cpu)]}})


def test_a_larger_pod_waits_until_there_is_quota_for_its_excess():
    world = World(
        k.queue(cpu=4), k.workload("w"), k.until("6m", k.workload("other", 2)), naming("w", "p", 3)
    )
    assert "2 more cpu than Workload default/w" in world.message("Pod", "p", "PodScheduled")
    assert (world.run("7m").node("p"), used(world)) == ("n", "3")


def test_larger_pods_do_not_share_the_same_unused_quota():
    pods = [naming("w", name, 3) for name in "abc"]
    world = World(k.queue(cpu=6), k.workload("w", count=3), pods)
    assert (world.bound(), used(world)) == (1, "5")


@pytest.mark.parametrize(
    ("cpu", "sidecar", "bound", "total"), [(4, "500m", 1, "4500m"), (4, 60, 0, "4"), (5, 1, 0, "4")]
)
def test_only_a_small_sidecar_starts_in_a_full_queue(cpu, sidecar, bound, total):
    world = World(k.queue(cpu=4), k.workload("w", 4), naming("w", "p", cpu, sidecar))
    assert (world.bound(), used(world)) == (bound, total)


def test_a_pod_cannot_add_a_resource_that_its_queue_does_not_cover():
    pod = naming("w", "p", gpus=1)
    world = World(k.queue(cpu=4), k.workload("w"), pod, nodes=[b.node("n", gpus=1)])
    assert world.pending("p")


def test_the_count_binds_where_there_are_no_places():
    world = World(
        k.flavor("cloud", annotations={"moorage.dev/elastic": "true"}),
        k.queue(groups=[k.group(cloud=9)]),
        k.workload("w", count=2),
        [naming("w", name) for name in "abc"],
    )
    assert world.bound() == 2
    world.delete("Pod", "a")
    assert world.run("7m").node("c") == "n"


def test_an_extra_pod_that_came_bound_is_charged():
    world = World(k.queue(cpu=4), k.workload("w"), [naming("w", name, on="n") for name in "ab"])
    assert used(world) == "2"


def test_a_resize_is_charged_across_a_restart_and_until_it_is_undone():
    world = World(k.queue(cpu=4), k.pod("p"), k.job("next", 3, after="6m"))
    resize(world, "p", 5)
    world.restart()
    assert (world.run("7m").admitted(), used(world)) == (["p"], "5")
    resize(world, "p", 1)
    assert world.run("8m").admitted() == ["next", "p"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("kind", "names", "work"),
    [
        ("Job", "j", k.job("j", 4, runs_for="10m")),
        ("Pod", "p", k.pod("p", 4, runs_for="10m")),
        ("Pod", "ab", [k.member(name, 2, runs_for="10m") for name in "ab"]),
    ],
)
def test_work_that_loses_its_labels_keeps_its_charge_until_it_ends(kind, names, work, restarts):
    world = World(k.queue(cpu=4), work, k.job("next", 4, after="1m"))
    for name in names:
        world.change(kind, name, {"metadata": {"labels": None}})
    if restarts:
        world.restart()
    assert (world.run("9m").bound("app=next"), world.bound()) == (0, len(names))
    assert world.run("12m").bound("app=next") == 1


def test_a_job_that_lost_its_label_can_still_be_preempted():
    world = World(
        k.queue(cpu=4, preemption={"withinClusterQueue": "LowerPriority"}),
        k.job("j", 4),
        k.workload("high", 4, priority=1, after="6m"),
    )
    world.change("Job", "j", {"metadata": {"labels": None}})
    assert (world.run("8m").admitted(), world.bound()) == (["high"], 0)


@pytest.mark.parametrize("suspend", [True, False])
@pytest.mark.parametrize("size", [{"cpu": 2}, {"parallelism": 2}])
def test_a_job_that_outgrows_its_prebuilt_workload_is_out_of_sync(size, suspend):
    job = k.job("j", marks={"prebuilt-workload-name": "made"}, suspend=suspend, **size)
    world = World(k.queue(cpu=4), k.workload("made"), job)
    assert world.says("made", "Finished") == ("True", "OutOfSync")
    assert (world.get("Job", "j", "spec", "suspend"), world.bound(), used(world)) == (True, 0, "0")


def test_an_admitted_job_whose_requests_grow_is_charged_anew():
    world = World(k.queue(cpu=4), k.job("j"))
    template = {"spec": {"containers": [b.container(cpu=3)]}}
    world.change("Job", "j", {"spec": {"suspend": True, "template": template}})
    assert world.run("7m").given("j")["resourceUsage"] == {"cpu": "3"}
    assert world.bound() == 1


@pytest.mark.parametrize(("quota", "bound"), [(5, 0), (6, 2)])
def test_pods_that_share_a_role_are_charged_as_the_largest(quota, bound):
    role = {"notes": {"role-hash": "same"}}
    world = World(k.queue(cpu=quota), k.member("a", 1, **role), k.member("b", 3, **role))
    assert world.bound() == bound


def test_the_auditor_sees_a_pod_that_outgrows_its_charge():
    world = World(k.queue(cpu=4), k.workload("w"), naming("w", "p"))
    assert audit(world.objects) == []
    world.get("Pod", "p", "spec")["containers"] = [b.container(cpu=5)]
    assert audit(world.objects) == ["queue team uses 5000 of ('std', 'cpu'), but may use 4000"]


@pytest.mark.parametrize(
    ("completed", "failed", "over"), [("", "0,1", 2), ("0-2", "2-4,7", 6), ("1", "8-20", 3)]
)
def test_each_index_that_is_over_counts_once(completed, failed, over):
    status = {"completedIndexes": completed, "failedIndexes": failed}
    job = from_dict(Job, b.job("j", completions=10) | {"status": status})
    assert job.completions_over == over


SHARE = {"koordinator.sh/gpu": "50"}
SPELLED_OUT = {"koordinator.sh/gpu-core": "50", "koordinator.sh/gpu-memory-ratio": "50"}


@pytest.mark.parametrize(
    "template", [SHARE, SPELLED_OUT, SPELLED_OUT | {"koordinator.sh/gpu.shared": "1"}]
)
def test_what_koordinators_webhook_adds_to_a_share_needs_no_quota(template):
    queue, workload, pod, node = k.queue(cpu=4), k.workload("w"), naming("w", "p"), b.node("n")
    [group] = queue[0]["spec"]["resourceGroups"]
    for name in sorted(template.keys() - {"koordinator.sh/gpu.shared"}):
        group["coveredResources"].append(name)
        group["flavors"][0]["resources"].append({"name": name, "nominalQuota": 50})
    [container] = workload["spec"]["podSets"][0]["template"]["spec"]["containers"]
    container["resources"]["requests"] |= template
    added = SPELLED_OUT | {"koordinator.sh/gpu.shared": "1"}
    pod["spec"]["containers"][0]["resources"]["requests"] |= added
    node["status"]["allocatable"] |= dict.fromkeys(SHARE | SPELLED_OUT, "100")

    assert World(queue, workload, pod, nodes=[node]).node("p") == "n"


def test_a_resource_that_needs_no_quota_makes_nobody_a_borrower():
    reclaims = {"reclaimWithinCohort": "Any"}
    queues = [k.queue(name, 4, cohort="all", preemption=reclaims) for name in ("team", "other")]
    [group] = queues[0][0]["spec"]["resourceGroups"]
    for name in SPELLED_OUT:
        group["coveredResources"].append(name)
        group["flavors"][0]["resources"].append({"name": name, "nominalQuota": 50})
    within, node = k.workload("within", 4), b.node("n", cpu=64)
    [container] = within["spec"]["podSets"][0]["template"]["spec"]["containers"]
    container["resources"]["requests"] |= SPELLED_OUT | {"koordinator.sh/gpu.shared": "1"}
    node["status"]["allocatable"] |= dict.fromkeys(SPELLED_OUT, "100")

    world = World(*queues, k.workload("borrower", 8, queue="other"), within, nodes=[node])

    assert (world.admitted(), world.events("Preempted")) == (["within"], [])
