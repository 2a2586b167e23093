"""Restarts and lost answers: nothing is ordered twice, and no slot or busy node is lost."""

import itertools

import pytest

from moorage.kube.cluster_api import DELETE_MACHINE, Machine, MachineDeployment
from moorage.kube.writes import Event, Outcome, Patch, Read, Result
from tests.provisioning.objects import (
    CHECK,
    REQUEST,
    SIZE,
    consumer,
    group,
    member,
    pod_template,
    request,
    timed,
)
from tests.provisioning.test_together import gang
from tests.provisioning.world import World
from tests.support.builders import anti_affinity, deployment, manifest, node, pod, spread

PROVISIONED = ("True", "CapacityIsProvisioned")


class Killed(Exception):
    pass


def killed_after(world, writes):
    """The engine dies once so many of its writes have landed, and a new one starts."""
    count = itertools.count(1)

    def meddle(write, carry_out):
        outcome = carry_out(write)
        if not isinstance(write, Event) and next(count) == writes:
            raise Killed
        return outcome

    world.intercept(meddle)


def at_every_crash_point(objects, until):
    for writes in itertools.count(1):
        world = World(*objects)
        killed_after(world, writes)
        try:
            world.at(until)
        except Killed:
            world.restart()
            yield world, world.at(until)
        else:
            assert writes > 3
            return


def is_scale(write):
    return isinstance(write, Patch) and write.subresource == "scale"


@pytest.mark.slow
def test_a_crash_after_any_write_of_a_scale_up_orders_once_and_keeps_every_slot():
    templates = pod_template("large", cpu=3), pod_template("small", cpu=1)
    stranger = pod("stranger", cpu=1, priority=-100)
    pods = [consumer(f"c{n}", cpu=cpu, arrives_after="4m") for n, cpu in enumerate([3, 1] * 3)]
    objects = node("a"), group(), *templates, request(large=3, small=3), stranger, *pods

    for world, state in at_every_crash_point(objects, "5m"):
        assert (world.sizes, state.says("Provisioned")) == ([2], PROVISIONED)
        assert all(state.node(f"c{n}") for n in range(6)) and state.pending("stranger")


def test_a_crash_after_any_write_of_a_scale_down_removes_only_the_empty_nodes():
    nodes = member("busy"), member("idle-1"), member("idle-2"), pod("x", on="busy")

    for _, state in at_every_crash_point((group(replicas=3), *nodes), "30m"):
        assert (state.replicas(), state.node_names()) == (1, ["busy"])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_mark_that_was_left_on_a_busy_machine_does_not_cost_its_node(restarts):
    world = World(group(replicas=2), member("busy"), member("idle"), pod("x", on="busy"))
    world.at("1m")
    [busy] = [each for each in world.server[Machine] if each.view.status.node_ref.name == "busy"]
    world.server.patch(busy, {"metadata": {"annotations": {DELETE_MACHINE: "moorage"}}})
    if restarts:
        world.restart()
        assert DELETE_MACHINE not in str(world.at("2m").items("Machine"))

    state = world.at("30m")

    assert (state.replicas(), state.node_names()) == (1, ["busy"])


@pytest.mark.slow
def test_a_crash_after_any_write_of_a_rollback_leaves_the_group_as_it_was():
    busy = member("busy"), pod("x", cpu=3, on="busy")
    asked = timed(request(worker=3), deleted="15m30s")
    objects = group(replicas=1, stock=2), *busy, pod_template(cpu=3), asked

    for world, state in at_every_crash_point(objects, "1h"):
        assert (state.replicas(), state.node_names(), min(world.sizes)) == (1, ["busy"], 1)


@pytest.mark.parametrize("time", ["1m", "5m"])
def test_a_restart_does_not_put_off_the_rollback(time):
    world = World(group(stock=2), pod_template(cpu=3), request(worker=3))
    world.at(time)
    world.restart()

    state = world.at("15m30s")

    assert (state.replicas(), state.node_names(), max(world.sizes)) == (0, [], 3)


def test_nodes_that_arrive_while_moorage_is_down_get_their_slots():
    stranger = pod("stranger", cpu=3, priority=-100)
    world = World(group(), pod_template(cpu=3), request(worker=2), stranger)
    world.at("1m")
    world.server.clock.now += 120
    world.server.clock.run_due()
    world.restart()

    state = world.at("4m")

    assert (world.sizes, state.says("Provisioned")) == ([2], PROVISIONED)
    assert state.pending("stranger")


def test_a_restart_does_not_order_again_for_ordinary_pods():
    world = World(group(), deployment("web", replicas=3, cpu=3))
    world.at("1m")
    world.restart()

    assert (world.at("3m").bound(), world.sizes) == (3, [3])


def test_after_a_restart_the_nodes_on_order_are_filled_oldest_first():
    apart = deployment("web", replicas=2, cpu=2, affinity=anti_affinity({"app": "web"}))
    pod_group, members = gang(2, cpu=2)
    world = World(group(), apart, pod_group, timed(members, arrives="10s"))
    world.at("1m")
    world.restart()

    assert (world.at("3m").bound(), world.sizes) == (4, [2])


@pytest.mark.parametrize("lost_reads", [0, 2])
@pytest.mark.parametrize("demand", [request(worker=2), deployment("web", replicas=2, cpu=3)])
def test_no_other_group_is_asked_while_an_infrastructure_template_is_read(demand, lost_reads):
    version, status = "infrastructure.cluster.x-k8s.io/v1beta1", {"capacity": {"memory": "8Gi"}}
    template = manifest(version, "DockerMachineTemplate", "pool", status=status)
    world = World(group(memory=None), template, group("big", cpu=5), pod_template(cpu=3), demand)
    world.at("1m")
    reads = itertools.count()
    world.intercept(
        lambda write, carry_out: (
            Outcome(Result.IN_DOUBT)
            if isinstance(write, Read) and next(reads) < lost_reads
            else carry_out(write)
        )
    )
    world.restart()

    state = world.at("3m")

    assert (state.replicas(), state.replicas("big"), world.sizes) == (2, 0, [2])


def test_a_used_slot_stays_used_after_its_pod_is_gone_and_moorage_restarts():
    gone = timed(consumer("gone", cpu=2), arrives="10s", deleted="20s")
    strangers = [pod(name, cpu=2, arrives_after="2m") for name in "xy"]
    world = World(
        node("a"), pod_template(cpu=2), request("batch", CHECK, worker=2), gone, *strangers
    )
    world.at("1m")
    world.restart()

    assert world.at("3m").bound() == 1


def test_slots_return_to_their_own_nodes_after_a_restart():
    requests = request("batch", CHECK, worker=1), timed(node("roomier", cpu=16), arrives="10s")
    world = World(
        node("a"), pod_template(cpu=3), *requests, consumer("x", cpu=3, arrives_after="2m")
    )
    world.at("1m")
    world.restart()

    assert world.at("3m").node("x") == "a"


def test_slots_that_were_spread_evenly_return_to_their_own_nodes_after_a_restart():
    def details(state):
        return state.get(REQUEST, "batch", "status", "provisioningClassDetails")

    even = {"labels": {"app": "w"}, "topologySpreadConstraints": [spread({"app": "w"})]}
    roomier = [timed(node(f"big-{z}", cpu=64, zone=z), arrives="10s") for z in "ab"]
    asked = pod_template(cpu=1, **even), request("batch", CHECK, worker=8)
    world = World(node("a", zone="a"), node("b", zone="b"), *roomier, *asked)
    before = details(world.at("1m"))
    world.restart()

    assert details(world.at("2m")) == before
    assert '{"a":4,"b":4}' in before["moorage.dev/slots-v1.0"]


def test_an_increase_is_not_sent_again_once_its_group_is_no_longer_managed():
    world = World(group(), pod("x", cpu=3))
    healed_at = world.simulation.start + 20
    world.intercept(
        lambda write, carry_out: (
            Outcome(Result.IN_DOUBT)
            if is_scale(write) and world.simulation.now < healed_at
            else carry_out(write)
        )
    )
    world.at("10s")
    world.patch(MachineDeployment, "pool", {"metadata": {"annotations": {f"{SIZE}max-size": None}}})

    assert (world.at("5m").replicas(), world.sizes) == (0, [])


def test_no_node_is_ordered_until_the_record_is_written():
    world = World(group(), pod_template(cpu=3), request(worker=2))
    healed_at = world.simulation.start + 60

    def meddle(write, carry_out):
        is_status = isinstance(write, Patch) and write.subresource == "status"
        is_down = is_status and world.simulation.now < healed_at
        return Outcome(Result.IN_DOUBT) if is_down else carry_out(write)

    world.intercept(meddle)

    assert world.at("59s").replicas() == 0
    assert (world.at("5m").says("Provisioned"), world.sizes) == (PROVISIONED, [2])


@pytest.mark.parametrize("lands", [True, False])
def test_a_change_of_size_in_doubt_is_made_exactly_once(lands):
    world = World(group(replicas=1), member("a"), pod("x", cpu=3), pod("y", cpu=3, runs_for="1m"))
    doubted = set()

    def meddle(write, carry_out):
        if not is_scale(write) or write.resource_version in doubted:
            return carry_out(write)
        doubted.add(write.resource_version)
        if lands:
            carry_out(write)
        return Outcome(Result.IN_DOUBT)

    world.intercept(meddle)

    assert (world.at("20m").node_names(), world.sizes) == (["a"], [2, 1])


def test_an_increase_that_meets_another_writer_is_added_to_theirs():
    world = World(group(), pod_template(cpu=3), request(worker=2))

    def meddle(write, carry_out):
        if is_scale(write) and not world.sizes:
            world.scale(1)
        return carry_out(write)

    world.intercept(meddle)

    assert (world.at("3m").says("Provisioned"), world.sizes) == (PROVISIONED, [1, 3])


def test_a_refused_increase_rests_the_group_and_another_is_tried():
    world = World(group("locked", cpu=3), group("open"), pod_template(cpu=3), request(worker=1))
    world.intercept(
        lambda write, carry_out: (
            Outcome(Result.REFUSED, "forbidden", 403)
            if is_scale(write) and write.target.name == "locked"
            else carry_out(write)
        )
    )

    assert "forbidden" in world.at("1s").why()
    assert world.at("4m").says("Provisioned") == PROVISIONED
