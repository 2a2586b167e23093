"""The answers of the in-memory API server, with its actors but without the engine."""

import pytest

from moorage.kube.gpu import DEVICE_ALLOCATED
from moorage.kube.job import Job
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.writes import Bind, Call, Create, Delete, Evict, Patch, Read, Result
from moorage.simulation.actors import start_actors
from moorage.simulation.connection import Connection, Watch
from moorage.simulation.limits import MOST_AWAITED_EVICTIONS
from moorage.simulation.server import ApiServer
from tests.support.builders import job, manifest, node, pod


class World:
    def __init__(self, *objects):
        self.server = ApiServer(1_000_000.0)
        start_actors(self.server)
        self.connection = Connection(self.server)
        self.send = self.connection.carry_out
        for each in (node("a"), *objects):
            self.server.create(each)
        self.wait(0)

    def wait(self, seconds):
        self.server.clock.now += seconds
        self.server.clock.run_due()

    def pod(self, name):
        return self.server[Pod].get(name, "default")

    def ref(self, name):
        return self.pod(name).ref

    def pods(self):
        return [each.view.metadata.name for each in self.server[Pod]]


def owned(body, kind, name="owner"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "u", "controller": True}
    body["metadata"]["ownerReferences"] = [owner]
    return body


def budget(name="web", **spec):
    spec["selector"] = {"matchLabels": {"app": "web"}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)


def web(name, **rest):
    return pod(name, labels={"app": "web"}, on="a", **rest)


def test_a_bind_sets_the_node_and_annotations_in_both_forms():
    world = World(pod("p", annotations={"own": "x"}, status={"nominatedNodeName": "a"}))

    assert world.send(Bind(world.ref("p"), "a", {"added": "y"})).result is Result.DONE
    world.wait(0)

    bound = world.pod("p")
    assert bound.body["spec"]["nodeName"] == bound.view.spec.node_name == "a"
    assert bound.body["metadata"]["annotations"] == {"own": "x", "added": "y"}
    assert bound.view.metadata.annotations == {"own": "x", "added": "y"}
    assert bound.view.status.phase == "Running"
    assert "nominatedNodeName" not in bound.body["status"]


def test_a_bind_is_refused_as_the_api_server_refuses_it():
    world = World(pod("bound", on="a"), pod("gated", schedulingGates=[{"name": "g"}]), pod("p"))
    refs = (
        world.ref("bound"),
        world.ref("gated"),
        world.ref("p")._replace(uid="another"),
        world.ref("p")._replace(name="absent"),
    )

    assert [world.send(Bind(ref, "a", {})).code for ref in refs] == [409, 409, 409, 404]


def test_each_endpoint_patches_only_its_part_and_checks_the_version():
    world = World({**job("j", suspend=True), "unknown": {"kept": 1}})
    first = world.server[Job].get("j", "default")
    both = {"spec": {"parallelism": 5}, "status": {"succeeded": 7}}

    main = world.send(Patch(first.ref, both)).stored
    stale = world.send(Patch(first.ref, both, "status", first.view.metadata.resource_version))
    status = world.send(Patch(first.ref, {**both, "spec": {"parallelism": 9}}, "status")).stored

    assert (main.spec.parallelism, main.status.succeeded, main.metadata.generation) == (5, 0, 2)
    assert stale.result is Result.CONFLICT
    assert (status.spec.parallelism, status.status.succeeded) == (5, 7)
    assert status.metadata.generation == 2
    assert world.server.find(first.ref).body["unknown"] == {"kept": 1}
    assert world.send(Patch(first.ref, {"spec": {"parallelism": "x"}})).code == 422


@pytest.mark.parametrize(("strategic", "count"), [(True, 4), (False, 1)])
def test_only_a_strategic_patch_keeps_other_conditions(strategic, count):
    world = World(pod("p", on="a"))
    patch = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}

    stored = world.send(Patch(world.ref("p"), patch, "status", strategic=strategic)).stored

    assert len(stored.status.conditions) == count


def test_creation_generates_names_and_refuses_a_taken_one():
    world = World(pod("p"))
    nameless = {**pod(""), "metadata": {"generateName": "w-"}}

    names = {world.send(Create(Pod.KIND, nameless)).stored.metadata.name for _ in range(3)}

    assert len(names) == 3 and all(name.startswith("w-") for name in names)
    assert world.send(Create(Pod.KIND, pod("p"))).result is Result.CONFLICT


def test_a_finalizer_keeps_a_stopped_pod_until_it_is_removed():
    held = pod("p", on="a")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    world = World(held)
    ref = world.ref("p")

    world.send(Delete(ref))
    world.wait(29)
    assert world.pod("p").view.status.phase == "Running"
    world.wait(1)
    assert world.pod("p").view.status.phase == "Failed"
    world.send(Patch(ref, {"metadata": {"finalizers": None}}))
    assert world.send(Read(ref)).result is Result.GONE


@pytest.mark.parametrize("node_name", ["a", None])
def test_the_job_controllers_finalizer_keeps_no_deleted_pod(node_name):
    tracked = pod("p", on=node_name)
    tracked["metadata"]["finalizers"] = ["batch.kubernetes.io/job-tracking"]
    world = World(tracked)
    ref = world.ref("p")

    world.send(Delete(ref))
    world.wait(30)

    assert world.send(Read(ref)).result is Result.GONE


def test_one_eviction_makes_one_replacement_without_what_placing_added():
    annotations = {"own": "x", DEVICE_ALLOCATED: "{}"}
    world = World(owned(web("p", annotations=annotations), "ReplicaSet"))

    world.send(Evict(world.ref("p")))
    world.send(Evict(world.ref("p")))
    _, name = world.pods()
    world.wait(30)

    new = world.pod(name).view
    assert world.pods() == [name]
    assert (new.spec.node_name, new.status.phase) == ("", "Pending")
    assert (new.metadata.labels, new.metadata.annotations) == ({"app": "web"}, {"own": "x"})


def test_a_stateful_sets_pod_comes_back_under_its_name_once_it_is_gone():
    world = World(owned(web("db-0", terminationGracePeriodSeconds=5), "StatefulSet"))
    old = world.ref("db-0")

    world.send(Evict(old))
    world.wait(4)
    assert world.ref("db-0") == old
    world.wait(1)

    assert world.pods() == ["db-0"] and world.ref("db-0").uid != old.uid


def test_an_evicted_pod_of_a_listed_job_is_replaced_once():
    world = World(job("j", on="a"))
    (name,) = world.pods()

    world.send(Evict(world.ref(name)))
    world.wait(30)

    assert len(world.pods()) == 1 and world.pods() != [name]


def test_evictions_use_up_a_budget_but_a_pod_that_is_not_ready_does_not():
    sick = web("sick", status={"conditions": [{"type": "Ready", "status": "False"}]})
    world = World(web("one"), web("two"), sick, budget(minAvailable=1))

    codes = [world.send(Evict(world.ref(name))).code for name in ("sick", "one", "two")]

    assert codes == [0, 0, 429]
    assert not world.pod("two").view.is_leaving


def test_two_budgets_refuse_an_eviction_however_generous():
    world = World(web("p"), budget("x", minAvailable=0), budget("y", minAvailable=0))

    outcome = world.send(Evict(world.ref("p")))

    assert (outcome.result, outcome.code) == (Result.REFUSED, 500)
    assert not world.pod("p").view.is_leaving


def test_a_read_does_not_give_a_later_pod_of_the_same_name():
    world = World(pod("p"))
    ref = world.ref("p")

    assert world.send(Read(ref._replace(uid="an-earlier-uid"))).result is Result.CONFLICT
    assert world.send(Read(ref._replace(uid=""))).stored.ref == ref


def test_a_call_is_skipped_and_counted():
    world = World(pod("p"))

    assert world.send(Call(world.ref("p"), "Webhook", "PreBind", None)).result is Result.SKIPPED
    assert world.connection.skipped_calls == {("Webhook", "PreBind"): 1}


def test_a_watch_lists_first_and_then_gives_the_last_of_each_objects_changes():
    world = World(pod("p"), pod("q"))
    watch, doomed = Watch(world.server, [Node, Pod]), world.ref("q")
    assert [each.metadata.name for each in watch.drain()[1]] == ["a", "p", "q"]

    world.send(Bind(world.ref("p"), "a", {}))
    world.send(Delete(doomed))
    world.wait(0)

    assert watch.drain() == ([doomed], [world.pod("p").view])


def test_a_pod_that_is_evicted_without_end_stops_holding_up_the_run():
    world = World(owned(web("p"), "ReplicaSet"))
    awaited = []

    for _ in range(MOST_AWAITED_EVICTIONS + 1):
        (name,) = world.pods()
        world.send(Bind(world.ref(name), "a", {}))
        world.send(Evict(world.ref(name)))
        awaited.append(world.server.clock.next_awaited_at is not None)
        world.wait(30)

    assert awaited == [True] * MOST_AWAITED_EVICTIONS + [False]
    assert "evicted again and again" in next(iter(world.server.notes))
