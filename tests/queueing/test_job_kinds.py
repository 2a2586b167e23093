"""Every kind of job under quota: held, admitted, preempted and readmitted as one."""

import logging

import pytest

from moorage.engine import Settings
from moorage.explaining.inquiry import Inquiry
from moorage.kube.job_objects import JobSet
from moorage.kube.pod import Pod
from moorage.kube.writes import Bind, Create, Patch, Read
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as jobs
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.auditor import audit

KINDS = [*jobs.API_VERSIONS, "StatefulSet"]
QUEUE = {f"{k.K}queue-name": "team"}
TOLERATION = {"key": "batch", "operator": "Exists"}


def queue(cpu, flavor="std"):
    groups = [k.group(**{flavor: cpu}), k.group("memory", ram="1Ti")]
    preemption = {"withinClusterQueue": "LowerPriority"}
    return [k.flavor("ram"), *k.queue(groups=groups, preemption=preemption)]


def queued(kind, name="j", **rest):
    if kind != "StatefulSet":
        runtime = [jobs.runtime(name)] * (kind == "TrainJob")
        return [*runtime, jobs.job(kind, name, queue="team", **rest)]
    built = b.deployment(name, replicas=3, cpu=1, labels={"app": name}) | {"kind": kind}
    built["metadata"]["labels"] = QUEUE
    return [built]


def used(world):
    total = ("status", "flavorsUsage", 0, "resources", 0, "total")
    return m.amount("cpu", world.get("ClusterQueue", "team", *total)) / m.amount("cpu", "1")


def uids(world):
    return {each["metadata"]["uid"] for each in world.items("Pod") if "nodeName" in each["spec"]}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_is_held_admitted_preempted_and_readmitted_across_restarts(kind):
    *first, job = queued(kind)
    world = World(
        *(queue(4), k.priority_class("high", 9), first, k.at("10s", job)),
        k.until("1m", k.workload("ahead", 2)),
        k.until("4m", k.workload("urgent", 2, priority=9, after="2m")),
        until="50s",
    )
    assert (world.bound(), world.says("j")) == (0, ("False", "WaitingForQuota"))
    name = world.of("j")
    for until, bound, admitted in (("110s", 3, ["j"]), ("230s", 0, ["urgent"]), ("6m", 3, ["j"])):
        world.restart()
        assert (world.run(until).bound("app=j"), world.admitted()) == (bound, admitted)
        assert not audit(world.objects)
    assert [each["metadata"]["name"] for each in world.items("Workload")] == [name]
    assert used(world) == (3.5 if kind == "RayJob" else 3)


@pytest.mark.parametrize("kind", ["JobSet", "LeaderWorkerSet", "RayJob", "StatefulSet"])
def test_pods_get_their_flavor_though_their_template_does_not(kind):
    nodes = [b.node("roomy", cpu=99), b.node("ours", cpu=4, labels={"pool": "a"})]
    nodes[1]["spec"] = {"taints": [{"key": "batch", "effect": "NoExecute"}]}
    flavor = k.flavor("a", nodeLabels={"pool": "a"}, tolerations=[TOLERATION])
    world = World(flavor, queue(4, "a"), queued(kind), nodes=nodes)
    assert world.nodes("app=j") == ["ours"] * 3
    assert all(TOLERATION in each["spec"]["tolerations"] for each in world.items("Pod"))
    assert "pool" not in str(world.get(kind, "j", "spec"))


def test_a_deployments_pods_get_the_tolerations_of_their_flavor():
    [web] = queued("StatefulSet")
    world = World(
        k.flavor("a", tolerations=[TOLERATION]), queue(2, "a"), web | {"kind": "Deployment"}
    )
    tolerant = [TOLERATION in each["spec"].get("tolerations", ()) for each in world.items("Pod")]
    assert (world.bound(), sum(tolerant)) == (2, 2)


def test_pods_wait_for_what_a_check_adds_to_them():
    world = World(k.check(), k.queue(cpu=4, **k.checked_by("budget")), queued("JobSet"))
    update = {"name": "work", "labels": {"paid": "yes"}, "annotations": {"bill": "7"}}
    [check] = world.field("j", "status", "admissionChecks")
    answer = check | {"state": "Ready", "podSetUpdates": [update]}
    seen = []
    world.simulation.server[Pod].listen(lambda old, new: new and seen.append(new.view))
    world.change("Workload", "j", {"status": {"admissionChecks": [answer]}})
    assert world.run("6m").bound("paid=yes") == 3
    assert all(each.metadata.annotations["bill"] == "7" for each in seen if each.spec.node_name)


def test_a_template_for_another_scheduler_gets_its_flavor_and_loses_it_again():
    [job] = queued("JobSet")
    path = ("spec", "replicatedJobs", 0, "template", "spec", "template", "spec")
    job["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["schedulerName"] = "x"
    flavor, nodes = k.flavor("a", nodeLabels={"pool": "a"}), [b.node("n", labels={"pool": "a"})]
    world = World(flavor, queue(4, "a"), k.at("10s", job), nodes=nodes, until="1s")
    world.simulation.settings = Settings(
        scheduler_names=frozenset(["default-scheduler"]), features=frozenset(["queueing"])
    )
    world.restart()
    assert world.run("1m").get("JobSet", "j", *path, "nodeSelector") == {"pool": "a"}
    world.change("Workload", "j", {"spec": {"active": False}})
    assert not world.run("2m").get("JobSet", "j", *path, "nodeSelector")
    assert not world.field("j", "status", "admission")


def test_an_unsupported_ray_job_is_not_suspended_and_delays_nobody():
    odd = queued("RayJob", shutdownAfterJobFinishes=False)
    world = World(k.queue(cpu=4, queueingStrategy="StrictFIFO"), odd, k.job("next", 4, after="10s"))
    assert world.why("j").startswith("unsupported: spec.shutdownAfterJobFinishes")
    assert not world.get("RayJob", "j", "spec", "suspend")
    assert (world.bound("app=j"), world.admitted()) == (0, ["next"])


def test_a_job_with_too_many_pod_sets_says_so():
    step = jobs.job("JobSet", "j")["spec"]["replicatedJobs"][0]
    steps = [step | {"name": f"s{n}"} for n in range(19)]
    world = World(queue(99), queued("JobSet", replicatedJobs=steps))
    assert (world.why("j")[:24], world.bound()) == ("unsupported: 19 pod sets", 0)


def test_a_job_that_its_operator_rejects_gets_the_cause_and_no_workload():
    world = World(queue(4), queued("JobSet", replicatedJobs=[]), k.job("next", 4))
    assert world.admitted() == ["next"] and len(world.items("Workload")) == 1
    assert "no pod template" in str(world.events("FailedCreateWorkload"))


def test_a_train_job_starts_once_its_runtime_is_there():
    runtime, job = queued("TrainJob")
    world = World(queue(4), job, k.at("6m", runtime))
    assert (world.items("Workload"), world.run("7m").bound()) == ([], 3)


def test_a_users_kind_is_queued_by_its_description():
    described = {
        "kind": "JobKind",
        "for": {"group": "example.com", "kind": "Sweep"},
        "suspend": "spec.paused",
        "podSets": [{"template": "spec.pod", "count": "spec.trials"}],
    }
    spec = {"trials": 3, "pod": jobs.template("sweep")}
    sweeps = [b.manifest("example.com/v1", "Sweep", n, labels=QUEUE, spec=spec) for n in "ab"]
    world = World(queue(4), described, sweeps)
    assert (world.admitted(), world.bound()) == (["a"], 3)
    assert [world.get("Sweep", name, "spec", "paused") for name in "ab"] == [False, True]


def test_frameworks_decide_which_kinds_are_queued(caplog):
    listed = k.configuration(integrations={"frameworks": ["ray.io/raycluster", "x.io/odd"]})
    with caplog.at_level(logging.WARNING):
        world = World(listed, queue(1), queued("JobSet", "free"), queued("RayCluster"))
    assert (world.bound("app=free"), world.bound("app=j")) == (3, 0)
    assert "jobset.x-k8s.io/jobset to integrations" in str(world.events("NotQueued"))
    assert "names x.io/odd" in caplog.text


def test_a_restarted_job_set_queues_anew_for_the_quota_that_it_gave_back():
    steps = [
        jobs.job("JobSet", name, runs_for=runs)["spec"]["replicatedJobs"][0] | {"name": name}
        for name, runs in (("short", "4m"), ("long", None))
    ]
    world = World(queue(6), queued("JobSet", replicatedJobs=steps))
    assert used(world) == 3
    world.delete("Job", "j-short-0")
    assert (world.run("7m").bound("app=short"), world.bound("app=long"), used(world)) == (3, 3, 6)


def test_a_launcher_that_waits_for_its_workers_does_not_stall_their_gang():
    [job] = queued("MPIJob", launcherCreationPolicy="WaitForWorkersReady")
    for role in job["spec"]["mpiReplicaSpecs"].values():
        role["template"]["metadata"]["labels"] |= g.joining("all", "plugins")["labels"]
    assert World(queue(4), g.group("all", 3, "plugins"), job).bound("app=all") == 3


def test_scaling_a_leader_worker_set_adds_and_removes_whole_groups():
    world = World(queue(7), queued("LeaderWorkerSet"))
    world.change("LeaderWorkerSet", "j", {"spec": {"replicas": 3}})
    assert (world.run("6m").bound(), len(world.items("Workload"))) == (6, 3)
    world.change("LeaderWorkerSet", "j", {"spec": {"replicas": 1}})
    assert (world.run("8m").bound(), len(world.items("Workload")), used(world)) == (3, 1, 3)


def test_a_stateful_set_that_is_labelled_while_it_runs_keeps_its_pods():
    [plain] = queued("StatefulSet")
    del plain["metadata"]["labels"]
    world = World(queue(4), plain)
    before = uids(world)
    world.change("StatefulSet", "j", {"metadata": {"labels": QUEUE}})
    assert (uids(world.run("6m")), used(world), len(world.holds())) == (before, 3, 3)


def test_kueues_workload_of_a_stateful_set_is_adopted_and_its_pods_are_ungated():
    [db] = queued("StatefulSet")
    db["metadata"]["uid"] = "db"
    db["spec"]["template"]["spec"]["schedulingGates"] = k.GATE
    theirs = k.workload("statefulset-j-12345", count=3)
    theirs["metadata"] |= {
        "annotations": {f"{k.K}is-group-workload": "true"},
        "ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "j", "uid": "db"}
        ],
    }
    world = World(queue(4), db, theirs)
    names = [each["metadata"]["name"] for each in world.items("Workload")]
    assert (names, world.bound()) == (["statefulset-j-12345"], 3)


@pytest.mark.parametrize("missing", [(), ("Job",), ("JobSet",), ("Job", "JobSet")])
def test_a_dump_is_counted_once_whichever_owners_it_lacks(missing):
    dump = World(queue(4), queued("JobSet")).objects
    kept = [each for each in dump if each["kind"] not in ("Event", *missing)]
    inquiry = Inquiry(read_objects(kept, "dump"))
    [row] = inquiry.simulation.engine.core.ledger.nodes
    idle = [each for each in row.occupants if hasattr(each, "owner") and not each.members]
    assert (len(row.occupants), idle) == (6, [])


def test_nothing_is_bound_or_queued_under_a_parent_that_the_watch_has_yet_to_bring():
    [job] = queued("JobSet")
    job["spec"]["replicatedJobs"][0]["template"]["metadata"] = {"labels": QUEUE}
    simulation = Simulation(read_objects([b.node("n"), k.flavor(), *queue(2), job], "t"), Options())
    engine, observe, writes = simulation.engine, simulation.engine.observe, []
    engine.observe = lambda seen: isinstance(seen, JobSet) or observe(seen)
    for _ in range(10):
        simulation.catch_up()
        for write in engine.step():
            writes.append(write)
            if (outcome := simulation.connection.carry_out(write)) is not None:
                engine.settle(write, outcome)
    assert len(simulation.server[Pod]) == 3
    assert [each.target.kind.name for each in writes if isinstance(each, Read)] == ["JobSet"]
    assert not [each for each in writes if isinstance(each, Bind | Create)]
    assert not [e for e in writes if isinstance(e, Patch) and e.target.kind.name == "Job"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("JobSet", "jobset/j"),
        ("TrainJob", "j"),
        ("LeaderWorkerSet", "lws/j"),
        ("VolcanoJob", "vcjob/j"),
    ],
)
def test_explain_follows_a_job_to_its_quota(kind, name):
    objects = [b.node("n"), k.flavor(), *queue(2), *queued(kind)]
    [answer] = Inquiry(read_objects(objects, "t")).answers([name])
    assert answer.trail.subject.kind.rpartition(" ")[2] == kind.removeprefix("Volcano")
    assert answer.trail.stage.value == "quota"
    assert any("team" in each.change.text for each in answer.prospects.remedies)
