import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

POOLS = [k.flavor(name, nodeLabels={"pool": name}) for name in ("a", "b")]
NEVER_READY = {"schedulingGates": [{"name": "example.com/wait"}]}


def test_a_jobs_life_leaves_its_events_and_nothing_held():
    world = World(k.queue(cpu=4), k.job("j", runs_for="1m"))
    assert world.says("j", "Finished") == ("True", "Succeeded")
    assert world.given("j")["count"] == 1
    assert not world.field("j", "metadata", "finalizers")
    assert world.holds() == []
    for reason in ("CreatedWorkload", "Started", "FinishedWorkload"):
        assert len(world.events(reason, "j")) == 1
    assert len(world.events("QuotaReserved")) == len(world.events("Admitted")) == 1
    labels = world.get("Job", "j", "spec", "template", "metadata", "labels")
    assert (labels[f"{k.K}podset"], labels[f"{k.K}cluster-queue-name"]) == ("main", "team")


def test_quota_and_room_of_pods_that_will_not_come_are_free_at_once():
    world = World(
        k.queue(cpu=4),
        k.job("j", 2, parallelism=2, completions=3, runs_for="1m"),
        k.job("next", 2),
        nodes=[b.node("n")],
        until="90s",
    )
    assert world.field("j", "status", "reclaimablePods") == [{"name": "main", "count": 1}]
    assert world.bound("app=j") == world.bound("app=next") == 1


def test_an_evicted_job_can_take_another_flavor():
    world = World(
        POOLS,
        k.queue(groups=[k.group(a=4, b=4)], preemption={"withinClusterQueue": "LowerPriority"}),
        k.job("low", 4),
        k.workload(
            "high", sets=[k.pod_set(cpu=4, nodeSelector={"pool": "a"})], priority=1, after="1m"
        ),
        nodes=[b.node(name, labels={"pool": name}) for name in "ab"],
    )
    assert world.admitted() == ["high", "low"]
    assert world.nodes("app=low") == ["b"]


def test_a_job_that_was_not_created_suspended_runs_only_in_its_flavor():
    world = World(
        POOLS,
        k.queue(groups=[k.group(b=4)]),
        k.job("j", suspend=False),
        nodes=[b.node(name, labels={"pool": name}) for name in "ab"],
    )
    assert [pod["spec"]["nodeSelector"] for pod in world.items("Pod")] == [{"pool": "b"}]
    assert len(world.events("Scheduled")) == 1


def test_deleting_a_job_frees_its_quota():
    world = World(k.queue(cpu=4), k.until("1m", k.job("gone", 4)), k.job("next", 4))
    assert (len(world.items("Workload")), world.admitted()) == (1, ["next"])


def test_deleting_a_workload_stops_its_job_and_queues_it_anew():
    world = World(k.queue(cpu=4), k.job("first", 4), k.job("second", 4))
    world.delete("Workload", "first")
    assert world.run("10m").admitted() == ["second"]
    assert (world.says("first")[0], world.bound("app=first")) == ("False", 0)


def test_a_waiting_job_can_change_its_size_and_its_queue():
    world = World(k.queue(cpu=1), k.queue("roomy", 2), k.job("j", parallelism=3))
    labels = {f"{k.K}queue-name": "roomy"}
    world.change("Job", "j", {"metadata": {"labels": labels}, "spec": {"parallelism": 2}})
    assert world.run("10m").field("j", "status", "admission", "clusterQueue") == "roomy"
    assert world.bound("app=j") == 2


def test_a_running_job_cannot_grow_past_its_quota():
    world = World(k.queue(cpu=2), k.job("j", parallelism=2, completions=9))
    world.change("Job", "j", {"spec": {"parallelism": 3}})
    assert world.run("10m").says("j") == ("False", "ExceedsMaxQuota")
    assert len(world.events("Scheduled")) == 2


def test_execution_time_adds_up_over_admissions():
    world = World(
        k.queue(cpu=4, preemption={"withinClusterQueue": "LowerPriority"}),
        k.job("j", 4, marks={"max-exec-time-seconds": "100"}),
        k.until("2m", k.workload("high", 4, priority=1, after="1m")),
        until="159s",
    )
    assert world.admitted() == ["j"]
    assert world.run("160s").field("j", "spec", "active") is False
    assert world.says("j", "Evicted") == ("True", "Deactivated")
    assert "maximum execution time" in world.why("j", "Evicted")

    world.change("Workload", "j", {"spec": {"active": True}})
    assert world.run("250s").admitted() == ["j"]


def test_pods_that_are_not_ready_in_time_back_off_and_are_given_up():
    policy = {"timeout": "1m", "requeuingStrategy": {"backoffLimitCount": 2}}
    world = World(
        k.configuration(waitForPodsReady=policy),
        k.queue(cpu=4),
        k.job("stuck", **NEVER_READY),
        k.job("fine"),
        until="90s",
    )
    assert world.says("stuck", "Evicted") == ("True", "PodsReadyTimeout")
    again = {"count": 1, "requeueAt": "2030-01-01T00:02:00Z"}
    assert world.field("stuck", "status", "requeueState") == again
    assert world.run("150s").admitted() == ["fine", "stuck"]
    assert world.run("4m").field("stuck", "status", "requeueState", "requeueAt").endswith("05:00Z")
    assert world.run("10m").says("stuck", "Evicted") == ("True", "Deactivated")
    assert world.says("fine", "PodsReady") == ("True", "Started")


def test_block_admission_waits_until_the_admitted_are_ready_or_evicted():
    world = World(
        k.configuration(waitForPodsReady={"timeout": "10m", "blockAdmission": True}),
        k.queue(cpu=4),
        k.job("stuck", **NEVER_READY),
        k.job("second"),
        k.job("third"),
    )
    assert world.admitted() == ["stuck"]
    assert world.run("10m30s").admitted() == ["second", "third"]


def test_a_job_takes_over_the_workload_that_was_built_for_it():
    world = World(
        k.queue(cpu=4),
        k.job("j", 3, marks={"prebuilt-workload-name": "made"}),
        k.workload("made", 3, after="1m"),
        nodes=[b.node("n")],
    )
    assert (len(world.items("Workload")), world.of("j"), world.bound("app=j")) == (1, "made", 1)


def test_a_jobs_pods_repel_one_another_by_the_labels_that_kubernetes_gives_them():
    apart = b.anti_affinity({"batch.kubernetes.io/job-name": "j"})
    job = k.job("j", parallelism=3, affinity=apart)
    world = World(k.queue(cpu=9), job, nodes=[b.node("a"), b.node("b"), k.at("9m", b.node("c"))])
    assert world.admitted() == []
    assert world.run("10m").nodes("app=j") == ["a", "b", "c"]


@pytest.mark.parametrize(("kind", "build"), [("Job", k.job), ("Pod", k.pod)])
def test_admission_waits_while_another_controller_gates_it(kind, build):
    world = World(k.queue(cpu=2), build("j", notes={"admission-gated-by": "example.com/scan"}))
    assert world.says("j") == ("False", "AdmissionGated")
    world.change(kind, "j", {"metadata": {"annotations": {f"{k.K}admission-gated-by": None}}})
    assert world.run("6m").bound() == 1


def test_a_reservation_that_kueue_made_is_kept_though_it_lacks_the_jobs_own_labels():
    job = k.job("j", labels={"app": "j", "job-name": "j"})
    job["metadata"]["uid"] = "uid-j"
    made = k.workload("made", sets=[k.pod_set(cpu=1, labels={"app": "j"}, restartPolicy="Never")])
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "uid-j"}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    shares = [{"name": "main", "flavors": {"cpu": "std"}}]
    made["status"] = {"admission": {"clusterQueue": "team", "podSetAssignments": shares}}
    world = World(k.check(), k.queue(cpu=2, **k.checked_by("budget")), job, made)
    assert (world.of("j"), world.says("j")[0]) == ("made", "True")


def test_pods_of_a_template_that_kueue_gated_for_topology_start():
    world = World(k.queue(cpu=2), k.job("j", schedulingGates=[{"name": f"{k.K}topology"}]))
    assert world.bound("app=j") == 1
