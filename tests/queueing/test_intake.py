"""Work that is queued without a label: by Volcano's Queues, the default queue, or by decree."""

import json
from dataclasses import replace

import pytest

from moorage.kube import crds
from moorage.kube.volcano import VolcanoQueue
from moorage.report.summary import not_modelled
from tests.queueing.test_live import FLAGS, says
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as j
from tests.support import kueue as k
from tests.support.cluster import wait_until

DEFAULTING = {"featureGates": {"LocalQueueDefaulting": True}}


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def volcano_queue(name, status=None, **spec):
    for field in {"deserved", "capability"} & spec.keys():
        spec[field] = {"cpu": spec[field]}
    if "guarantee" in spec:
        spec["guarantee"] = {"resource": {"cpu": spec["guarantee"]}}
    queue = b.manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)
    return queue | ({"status": status} if status else {})


def gang(name, count, queue, after=None):
    group = g.group(name, count, "volcano", queue=queue)
    return [k.at(after, each) for each in (group, *g.members(name, count, "volcano", cpu=1))]


def bound(world):
    pods = (each for each in world.items("Pod") if each["spec"].get("nodeName"))
    return sorted(each["metadata"]["name"].partition("-")[0] for each in pods)


class VolcanoWorld(World):
    def _audit(self, old, new):
        """The auditor reads ClusterQueues from the server, which has none here."""


def ten_cpus(*objects):
    return VolcanoWorld(*objects, nodes=[b.node("n", cpu=10)])


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("queues", "most"),
    [
        ([volcano_queue("q", deserved=2, capability=4)], 4),
        ([volcano_queue("q", deserved=2)], 10),
        ([volcano_queue("q"), volcano_queue("other", deserved=6, guarantee=3)], 7),
        ([volcano_queue("q", parent="org", deserved=1), volcano_queue("org", capability=5)], 5),
        ([volcano_queue("q", deserved=1), volcano_queue("root", capability=6)], 6),
        (
            [
                volcano_queue("q"),
                volcano_queue("org", guarantee=4),
                volcano_queue("team", parent="org", guarantee=1),
            ],
            6,
        ),
    ],
)
def test_a_gang_starts_only_within_what_its_volcano_queue_may_have(queues, most):
    assert len(bound(ten_cpus(queues, gang("a", most, "q")))) == most
    assert not bound(ten_cpus(queues, gang("a", most + 1, "q")))


def test_a_volcano_queue_takes_back_what_it_deserves():
    queues = [volcano_queue("ours", deserved=6), volcano_queue("theirs", deserved=4)]
    borrowers = [gang(name, 4, "theirs") for name in "xy"]

    world = ten_cpus(queues, *borrowers, gang("a", 6, "ours", after="1m"))

    assert bound(world) in ([*"aaaaaa", *"xxxx"], [*"aaaaaa", *"yyyy"])


def test_volcano_quota_is_charged_again_after_a_restart():
    world = ten_cpus(volcano_queue("q", capability=3), gang("a", 2, "q"), gang("b", 2, "q", "6m"))
    world.restart()

    assert bound(world.run("10m")) == ["a", "a"]
    world.change("Queue", "q", {"spec": {"capability": {"cpu": 4}}})
    assert bound(world.run("11m")) == [*"aabb"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "size", "nodes"),
    [
        ({"deserved": 1}, 18, 3),
        ({"deserved": 1}, 26, 5),
        ({"deserved": 1}, 27, 1),
        ({"capability": 14}, 14, 2),
        ({"capability": 14}, 15, 1),
    ],
)
def test_nodes_are_bought_for_a_gang_that_its_volcano_queue_allows(terms, size, nodes):
    world = ten_cpus(volcano_queue("q", **terms), k.burst_group(boot="6m"), gang("a", size, "q"))
    world.restart()
    world.run("9m")

    assert (len(world.items("Node")), len(bound(world))) == (nodes, size if nodes > 1 else 0)


def test_a_volcano_queue_takes_back_what_it_deserves_once_the_groups_are_full():
    queues = [volcano_queue("ours", deserved=6), volcano_queue("theirs", deserved=4)]
    work = gang("x", 7, "theirs"), gang("y", 7, "theirs"), gang("a", 6, "ours", after="6m")

    world = ten_cpus(queues, k.burst_group(most=1, boot="1m"), *work)

    assert len(bound(world)) == 14
    assert bound(world.run("9m")) in ([*"a" * 6, *"x" * 7], [*"a" * 6, *"y" * 7])


def test_a_resource_that_no_volcano_queue_names_is_free():
    pod = b.pod("a", cpu=1, memory="1Gi", annotations={"scheduling.volcano.sh/queue-name": "q"})

    world = ten_cpus(volcano_queue("q", capability=1), pod)

    assert world.given("a")["resourceUsage"] == {"cpu": "1"}


@pytest.mark.parametrize(
    "queue",
    [
        volcano_queue("q", status={"state": "Closed"}),
        volcano_queue("q", deserved=5, parent="missing"),
        volcano_queue("q", deserved=5, parent="q"),
        volcano_queue("another", deserved=5),
    ],
)
def test_a_closed_lost_or_missing_volcano_queue_admits_nothing(queue):
    world = ten_cpus(queue, gang("a", 1, "q"))

    assert not bound(world)
    assert "ClusterQueue volcano-q" in world.why("a-0")


def test_volcano_queues_with_no_amounts_queue_nothing_and_their_weights_are_named():
    world = ten_cpus(volcano_queue("q", weight=3), gang("a", 2, "q"))

    assert bound(world) == ["a", "a"] and not world.items("Workload")
    (note,) = not_modelled(world.simulation)
    assert "weight has no effect" in note and "Queue q" in note


def test_the_default_queue_takes_nothing_unless_asked_and_says_so():
    world = World(k.queue("default", cpu=1), b.job("a", cpu=2))

    assert bound(world) == ["a"]
    assert "LocalQueueDefaulting" in not_modelled(world.simulation)[0]
    off = configuration(featureGates={"LocalQueueDefaulting": False})
    assert not not_modelled(World(off, k.queue("default", cpu=1)).simulation)


def test_the_default_queue_keeps_its_work_across_a_restart_and_writes_no_label():
    jobs = b.job("a", cpu=2), k.at("1m", b.job("b", cpu=2)), k.at("1m", b.pod("c", cpu=2))
    world = World(configuration(**DEFAULTING), k.queue("default", cpu=3), *jobs)
    world.restart()

    assert bound(world.run("6m")) == world.admitted() == ["a"]
    assert not world.get("Job", "a", "metadata").get("labels", {}).get(f"{k.K}queue-name")
    world.delete("Job", "a")
    world.delete("Job", "b")
    assert bound(world.run("8m")) == world.admitted() == ["c"]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("kind", j.API_VERSIONS)
def test_the_default_queue_takes_each_kind_of_job_once(kind):
    def run(quota, **label):
        queue = k.queue("default", groups=[k.group(std=quota), k.group("memory", mem="1Ti")])
        given = j.runtime("a"), k.flavor("mem"), j.job(kind, "a", **label)
        return World(configuration(**DEFAULTING), queue, *given)

    assert not bound(run(0))
    world, labelled = run(50), run(50, queue="default")
    assert bound(world) == bound(labelled) != []
    assert len(world.items("Workload")) == len(labelled.items("Workload"))
    world.restart()
    assert len(world.run("6m").admitted()) == len(labelled.admitted())


def test_the_default_queue_takes_a_deployments_pods_singly():
    given = k.queue("default", cpu=2), b.deployment("d", replicas=3, cpu=1)

    world = World(configuration(**DEFAULTING), *given)

    assert bound(world) == ["d", "d"] and len(world.items("Workload")) == 3


def test_volcanos_job_is_one_workload_in_its_queue():
    jobs = [j.job("VolcanoJob", name, runs_for="10m") for name in "ab"]
    for each in jobs:
        each["spec"]["queue"] = "q"
    size = sum(task["replicas"] for task in jobs[0]["spec"]["tasks"])

    world = ten_cpus(volcano_queue("q", capability=size), *jobs)

    assert bound(world) == ["a"] * size and len(world.items("Workload")) == 2
    assert world.run("15m").admitted() == ["b"]


def test_unlabelled_work_waits_while_queueing_is_held_up():
    later = [k.at("6m", each) for each in (b.job("a", cpu=1), b.pod("b", cpu=1))]
    world = World(
        configuration(**DEFAULTING), *later, k.at("6m", b.pod("s", namespace="kube-system"))
    )
    simulation = world.simulation
    simulation.settings = replace(simulation.settings, held_up={"queueing": "no Workloads"})
    world.restart()

    assert bound(world.run("7m")) == ["s"]


def test_unlabelled_work_and_volcanos_queues_in_a_cluster(cluster_with_either_crds, tmp_path):
    cluster, config = cluster_with_either_crds, tmp_path / "kueue.json"
    config.write_text(json.dumps(configuration(manageJobsWithoutQueueName=True)))
    if not cluster.get("CustomResourceDefinition", VolcanoQueue.KIND.resource):
        cluster.plane.install_crds(crds.definitions([VolcanoQueue], with_foreign=True))
    cluster.create(b.node("n", cpu=10), k.flavor(), *k.queue(cpu=1), b.pod("p", cpu=1))
    cluster.create(volcano_queue("q", capability=3), *gang("a", 2, "q"))
    moorage = cluster.run_moorage(*FLAGS, f"--config={config}")

    wait_until(lambda: set(cluster.placements()) == {"a-0", "a-1"})
    cluster.create(*gang("b", 2, "q"))
    for name in "p", "b-0":
        wait_until(lambda name=name: says(cluster, name, "QuotaReserved")[0] == "False")
    assert len(cluster.placements()) == 2
    cluster.patch("Pod", "p", {"metadata": {"labels": {f"{k.K}queue-name": "team"}}})
    cluster.patch("scheduling.volcano.sh/v1beta1/Queue", "q", {"spec": {"capability": {"cpu": 4}}})
    wait_until(lambda: len(cluster.placements()) == 5)
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log


def test_the_default_queue_leaves_alone_what_was_there_before_it():
    queue = [k.at("1m", each) for each in k.queue("default", cpu=1)]
    older = b.job("a", cpu=60, parallelism=2)

    world = World(configuration(**DEFAULTING), queue, older, k.at("2m", b.node("m", cpu=60)))

    assert bound(world) == ["a", "a"] and not world.items("Workload")


def test_unlabelled_work_waits_until_it_is_labelled():
    world = World(configuration(manageJobsWithoutQueueName=True), k.queue(cpu=2), b.job("a", cpu=1))

    assert not bound(world) and "names no queue" in world.why("a")
    assert "queueName" not in world.field("a", "spec")
    world.change("Job", "a", {"metadata": {"labels": {f"{k.K}queue-name": "team"}}})
    assert bound(world.run("6m")) == ["a"]


def test_system_work_and_other_namespaces_are_never_taken():
    daemons = b.deployment("d", cpu=1) | {"kind": "DaemonSet"}
    del daemons["spec"]["replicas"]
    selector = {"matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]}
    world = World(
        configuration(manageJobsWithoutQueueName=True, managedJobsNamespaceSelector=selector),
        b.namespace("free", {"free": "yes"}),
        daemons,
        b.pod("f", cpu=1, namespace="free"),
        b.pod("r", cpu=1, on="n"),
        b.pod("s", cpu=1, namespace="kube-system"),
    )

    assert bound(world) == [*"dfrs"] and not world.items("Workload")


def test_a_job_that_lost_a_pod_for_good_is_requeued_whole():
    nodes = [b.node("n", cpu=8), k.until("10m", b.node("m", cpu=8))]
    jobs = k.job("a", 8, parallelism=2), k.job("b", 8, after="20m")
    timeouts = configuration(waitForPodsReady={"recoveryTimeout": "30m"})
    world = World(timeouts, k.queue(cpu=16), *jobs, nodes=nodes, until="39m")

    assert world.admitted() == ["a"]
    world.simulation.end = None
    world.simulation.run()
    assert world.simulation.now - world.simulation.start >= 40 * 60
    assert bound(world.run("50m")) == world.admitted() == ["b"]


@pytest.mark.parametrize("takes_all", [False, True])
def test_pods_that_come_before_their_pod_group_end_in_its_queue(takes_all):
    group, *pods = gang("a", 2, "q")
    config = configuration(manageJobsWithoutQueueName=takes_all)

    world = ten_cpus(config, volcano_queue("q", capability=2), *pods, k.at("1m", group))

    assert bound(world) == ["a", "a"] and world.admitted() == ["a-0", "a-1"]
