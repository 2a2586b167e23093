"""A request's conditions, timers and slots."""

import tracemalloc

import pytest

from moorage.kube.node import Node
from tests.provisioning.objects import (
    ATOMIC,
    CHECK,
    CONSUME,
    REQUEST,
    condition,
    consumer,
    group,
    pod_template,
    request,
    settings,
    timed,
)
from tests.provisioning.world import World, at
from tests.support.builders import HOSTNAME, anti_affinity, manifest, node, pod

FOUND, NOT_FOUND = ("True", "CapacityIsFound"), ("False", "CapacityIsNotFound")
CONSUMED = ("True", "CapacityBookingConsumed")
BOOKED = {"conditions": [condition("Provisioned", "CapacityIsFound", "2029-12-31T23:54:00Z")]}


def check(name="batch", **rest):
    return request(name, CHECK, **rest)


def test_the_oldest_request_is_decided_first():
    older = check("older", worker=1)
    older["metadata"]["creationTimestamp"] = "2029-12-31T00:00:00Z"

    state = at("1s", node("a"), pod_template(cpu=3), check("younger", worker=1), older)

    assert state.says("Provisioned", "older") == FOUND
    assert state.says("Provisioned", "younger") == NOT_FOUND


def test_a_v1beta1_request_is_answered_in_its_own_version():
    old = check(worker=1) | {"apiVersion": "autoscaling.x-k8s.io/v1beta1"}

    state = at("1s", node("a"), pod_template(cpu=3), old)

    assert state.says("Provisioned") == FOUND
    assert state.get(REQUEST, "batch", "apiVersion").endswith("v1beta1")
    assert state.get(REQUEST, "batch", "status", "conditions", 0, "observedGeneration") == 1


@pytest.mark.parametrize(
    ("class_name", "parameters", "answer"),
    [
        (CHECK, {"noRetry": "true"}, "Failed"),
        (CHECK, {"noRetry": "True"}, "Provisioned"),
        (ATOMIC, {"noRetry": "true"}, "Provisioned"),
        (CHECK, {"processorInstance": "other"}, None),
        (ATOMIC, {"processorInstance": "other"}, "Provisioned"),
    ],
)
def test_parameters_apply_to_their_own_class(class_name, parameters, answer):
    asked = request("batch", class_name, parameters=parameters, worker=2)

    state = at("1m", node("a"), pod_template(cpu=3), asked)

    types = [each["type"] for each in state.get(REQUEST, "batch", "status", "conditions") or ()]
    assert types == (["Accepted", answer] if answer else [])


@pytest.mark.parametrize(
    ("value", "fails"), [("90", True), ("0", False), ("1.5", False), ("-1", False)]
)
def test_valid_until_seconds_ends_the_wait(value, fails):
    world = World(pod_template(cpu=3), check(parameters={"ValidUntilSeconds": value}, worker=1))

    assert world.at("89s").says("Failed") == (None, None)
    assert world.at("91s").says("Failed") == (("True", "Expired") if fails else (None, None))


def test_valid_until_seconds_rolls_back_nodes_that_are_too_slow():
    slow = request(parameters={"ValidUntilSeconds": "60"}, worker=2)

    state = at("3m", group(), pod_template(cpu=3), slow)

    assert state.says("Failed") == ("True", "Expired")
    assert (state.replicas(), state.node_names()) == (0, [])


def test_attempts_back_off_from_one_minute_to_ten():
    world = World(pod_template(cpu=3), check(worker=1))
    engine, times = world.simulation.engine, []
    engine.core.placer.on_blocked.append(lambda: times.append(world.simulation.now))

    world.at("36m")

    assert [(each - times[0]) / 60 for each in times] == [0, 1, 3, 7, 15, 25, 35]


def test_a_request_whose_answer_is_unknown_is_passed_over():
    unknown = {"conditions": [condition("Provisioned", "Elsewhere", status="Unknown")]}

    state = at("2m", node("a"), pod_template(cpu=3), check(status=unknown, worker=1))

    assert state.says("Provisioned") == ("Unknown", "Elsewhere")


def test_its_pods_count_against_each_other():
    apart = pod_template(cpu=1, labels={"app": "w"}, affinity=anti_affinity({"app": "w"}))
    objects = node("a"), node("b"), apart

    assert at("1s", *objects, check(worker=3)).says("Provisioned") == NOT_FOUND
    twins = [
        consumer(
            name,
            cpu=1,
            labels={"app": "w"},
            affinity=anti_affinity({"app": "w"}),
            arrives_after="1s",
        )
        for name in "xy"
    ]
    state = at("2s", *objects, check(worker=2), *twins)
    assert (state.nodes("app=w"), state.says("BookingExpired")) == (["a", "b"], CONSUMED)


def test_a_node_that_is_not_ready_gets_no_slot():
    sick = node("a")
    sick["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    tolerant = pod_template(cpu=1, tolerations=[{"operator": "Exists"}])

    assert at("1s", sick, tolerant, check(worker=1)).says("Provisioned") == NOT_FOUND


def test_no_priority_gets_a_stranger_into_a_slot():
    urgent = pod("urgent", cpu=3, priority=2_000_000_000, arrives_after="1s")
    elsewhere = consumer("elsewhere", cpu=3, namespace="other", arrives_after="1s")

    state = at("5m", node("a"), pod_template(cpu=3), check(worker=1), urgent, elsewhere)

    assert state.pending("urgent") and state.pending("other/elsewhere")


def test_the_new_annotation_wins_over_the_old():
    both = {
        CONSUME: "ghost",
        "cluster-autoscaler.kubernetes.io/consume-provisioning-request": "batch",
    }
    torn = pod("torn", cpu=3, annotations=both, arrives_after="1s")

    assert at("1m", node("a"), pod_template(cpu=3), check(worker=1), torn).pending("torn")


def test_a_consumer_takes_the_smallest_slot_that_covers_it():
    templates = pod_template("large", cpu=3), pod_template("small", cpu=1)
    pods = consumer("little", cpu=1, arrives_after="1s"), consumer("big", cpu=3, arrives_after="2s")

    state = at("3s", node("a"), *templates, check(large=1, small=1), *pods)

    assert (state.bound(), state.says("BookingExpired")) == (2, CONSUMED)


def test_a_consumer_too_large_for_its_slot_binds_elsewhere_and_still_cancels_it():
    large = consumer("large", cpu=6, arrives_after="1s")
    stranger = pod("stranger", cpu=3, nodeSelector={HOSTNAME: "a"}, arrives_after="1s")
    pinned = pod_template(cpu=3, nodeSelector={HOSTNAME: "a"})

    state = at("2s", node("a"), node("b", cpu=6), pinned, check(worker=1), large, stranger)

    assert (state.node("large"), state.node("stranger")) == ("b", "a")
    assert state.says("BookingExpired") == CONSUMED


def test_a_used_slot_does_not_return_when_its_pod_ends():
    brief = consumer("brief", cpu=2, runs_for="10s", arrives_after="1s")
    strangers = [pod(name, cpu=2, arrives_after="30s") for name in "xy"]

    state = at("1m", node("a"), pod_template(cpu=2), check(worker=2), brief, *strangers)

    assert (state.node("x"), state.pending("y")) == ("a", True)


def test_surplus_consumers_get_no_slot():
    pods = [consumer(name, cpu=2, arrives_after="1s") for name in "xyz"]

    state = at("1m", node("a"), pod_template(cpu=2), check(worker=2), *pods)

    assert (state.bound(), state.says("BookingExpired")) == (2, CONSUMED)
    assert len(state.events("NotTriggerScaleUp", "z")) == 1


def test_consumers_bound_earlier_reduce_what_it_needs():
    state = at("1s", node("a"), consumer("x", cpu=2, on="a"), pod_template(cpu=2), check(worker=2))

    assert (state.says("Provisioned"), state.says("BookingExpired")) == (FOUND, (None, None))


def test_slots_are_held_against_its_own_consumers_until_all_nodes_are_there():
    world = World(node("a"), group(), pod_template(cpu=3), request(worker=2), consumer("x", cpu=3))

    early = world.at("1m")
    assert early.says("Provisioned") == ("False", "WaitingForNodes") and early.pending("x")
    assert world.at("2m").node("x")


def test_the_ten_minutes_start_when_the_nodes_are_there():
    world = World(group(boot="5m"), pod_template(cpu=3), request(worker=1))

    assert world.at("14m59s").says("BookingExpired") == (None, None)
    assert world.at("15m").says("BookingExpired") == ("True", "CapacityReservationTimeExpired")


def test_deleting_a_request_frees_its_slots_and_its_name():
    first = timed(check(worker=1), deleted="1m")
    again = timed(check(worker=1), arrives="2m")

    state = at(
        "3m", node("a"), pod_template(cpu=3), first, again, pod("x", cpu=3, arrives_after="1s")
    )

    assert (state.node("x"), state.says("Provisioned")) == ("a", NOT_FOUND)


@pytest.mark.parametrize("blow", ["deleted", "cordoned", "taken"])
def test_a_slot_that_loses_its_node_moves(blow):
    world = World(
        timed(node("a"), deleted="1m" if blow == "deleted" else None),
        timed(node("b"), arrives="30s"),
        pod_template(cpu=3),
        check(worker=1),
        *([pod("foreign", cpu=3, on="a", arrives_after="1m")] if blow == "taken" else []),
        pod("stranger", cpu=3, arrives_after="2m"),
        consumer("x", cpu=3, arrives_after="3m"),
    )
    world.at("1m")
    if blow == "cordoned":
        world.patch(Node, "a", {"spec": {"unschedulable": True}})

    state = world.at("4m")

    assert (state.node("x"), state.pending("stranger")) == ("b", True)


def test_a_homeless_slot_gets_the_next_free_room_before_any_pod():
    nodes = timed(node("a"), deleted="1m"), timed(node("b"), arrives="3m")
    stranger = pod("stranger", cpu=3, arrives_after="2m")

    state = at("4m", *nodes, pod_template(cpu=3), check(worker=1), stranger)

    assert state.pending("stranger") and state.says("Provisioned") == FOUND


def test_a_request_found_booked_is_held_again_less_its_consumers_and_expires_on_time():
    strangers = [pod(name, cpu=2, labels={"is": "stranger"}) for name in "xy"]
    booked = check(status=BOOKED, worker=2)
    world = World(
        node("a", cpu=6), *strangers, consumer("c", cpu=2, on="a"), pod_template(cpu=2), booked
    )

    assert world.at("3m59s").bound("is=stranger") == 1
    assert world.at("4m").bound("is=stranger") == 2


def test_a_booking_whose_template_is_gone_at_a_restart_fails():
    state = at("3m", node("a"), check(status=BOOKED, worker=1))

    assert state.says("Failed") == ("True", "FailedToBookCapacity")


def test_a_template_is_remembered_once_read():
    template = timed(pod_template(cpu=3), deleted="10s")

    state = at("5m", timed(node("a"), arrives="4m"), template, check(worker=1))

    assert state.says("Provisioned") == FOUND


def test_a_missing_template_is_named_at_once():
    assert "no PodTemplate 'worker' in the namespace default" in at("0", check(worker=1)).why()


def test_slots_get_the_defaults_that_the_pods_will():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    limit_range = manifest("v1", "LimitRange", "usual", spec=limits)

    state = at("1s", node("a"), limit_range, pod_template(), check(worker=2))

    assert state.says("Provisioned") == NOT_FOUND


def test_an_unsupported_field_is_named_once_and_gets_no_nodes():
    state = at("5m", group(), pod_template(tolerations=[{"key": "k"}] * 1001), request(worker=1))

    assert "unsupported: 1001 tolerations" in state.why()
    assert (len(state.events("CapacityIsNotFound")), state.replicas()) == (1, 0)


@pytest.mark.parametrize("counts", [{"worker": 0}, {}, {f"t{n}": 1 for n in range(33)}])
def test_what_upstreams_crd_would_refuse_fails_with_the_field(counts):
    state = at("0", pod_template(), check(**counts))

    assert state.says("Failed") == ("True", "FailedToCreatePods")
    assert "spec.podSets" in state.message(REQUEST, "batch", "Failed")


@pytest.mark.parametrize("count", [2**31 - 1, 10**30])
@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
def test_an_absurd_count_is_refused_without_placing_a_pod(class_name, count):
    roomy = node("a", pods=10**9), group(most=10**6, maxPods=10**9)
    world = World(*roomy, pod_template(), request("batch", class_name, worker=count))
    tracemalloc.start()

    state = world.at("1s")

    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert state.says("Provisioned") == NOT_FOUND
    assert f"of {count} pods" in state.why() and "the limit is 150000 pods" in state.why()
    assert (state.replicas(), peak < 2_000_000) == (0, True)


def test_a_provisioned_request_is_deleted_after_its_retention_and_a_foreign_one_never():
    foreign = request("foreign", "example.com/racks", status=BOOKED, worker=1)
    brief = settings(requestRetentionTime="1h")
    world = World(brief, node("a"), pod_template(cpu=1), check(worker=1), foreign)

    assert world.at("59m").exists(REQUEST, "batch")
    assert [each["metadata"]["name"] for each in world.at("61m").items(REQUEST)] == ["foreign"]


def test_consumer_events_come_fifty_at_a_time_and_once_each():
    world = World(*(consumer(f"c{n}", cpu=1) for n in range(120)))

    counts = [len(world.at(time).events("NotTriggerScaleUp")) for time in ("9s", "19s", "10m")]

    assert counts == [50, 100, 120]
