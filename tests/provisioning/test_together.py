"""New nodes for gangs, Reservations and admitted Workloads."""

import pytest

from tests.provisioning.objects import (
    ATOMIC,
    CHECK,
    REQUEST,
    consumer,
    group,
    pod_template,
    request,
    timed,
)
from tests.provisioning.world import World, at
from tests.support.auditor import audit
from tests.support.builders import HOSTNAME, job, manifest, node, pod, template

GANG = "godel.bytedance.com/pod-group-name"
KUEUE = "kueue.x-k8s.io/v1beta2"


def gang(minimum, size=None, *, within=None, cpu=3):
    spec = {"minMember": minimum, "scheduleTimeoutSeconds": 3600}
    if within:
        spec["affinity"] = {"podGroupAffinity": {"required": [{"topologyKey": within}]}}
    members = job("ring", parallelism=size or minimum, cpu=cpu, annotations={GANG: "ring"})
    return manifest(
        "scheduling.godel.kubewharf.io/v1alpha1", "PodGroup", "ring", spec=spec
    ), members


def test_a_gang_keeps_its_room_on_old_nodes_while_the_new_ones_boot():
    rival = pod("rival", cpu=3, priority=0, nodeSelector={HOSTNAME: "a"}, arrives_after="1m")

    state = at("3m", node("a"), group(), *gang(3), rival)

    assert (state.replicas(), state.bound(), state.pending("rival")) == (2, 3, True)


def test_a_gang_gets_nodes_for_as_many_more_than_its_minimum_as_the_group_allows():
    state = at("3m", group(most=3), *gang(2, 5))

    assert (state.replicas(), state.bound()) == (3, 3)


def test_a_gangs_increase_is_undone_if_it_does_not_all_arrive():
    state = at("16m", group(stock=2), *gang(3))

    assert (state.replicas(), state.node_names(), state.bound()) == (0, [], 0)


def test_a_gang_that_needs_one_rack_gets_the_fewest_nodes_in_one():
    racks = [group(name, most=2, labels=f"rack={name}") for name in "ab"]

    state = at("3m", *racks, node("old", labels={"rack": "b"}), *gang(3, within="rack"))
    assert (state.replicas("a"), state.replicas("b"), state.bound()) == (0, 2, 3)
    state = at("3m", *racks, *gang(3, within="rack"))
    assert (state.replicas("a"), state.replicas("b")) == (0, 0)


@pytest.mark.parametrize(("cpu", "nodes"), [(2, 1), (3, 0)])
def test_a_gang_that_needs_one_node_gets_one_or_none(cpu, nodes):
    state = at("3m", group(), node("small", cpu=3), *gang(2, within=HOSTNAME, cpu=cpu))

    assert (state.replicas(), state.bound()) == (nodes, 2 * nodes)


def test_a_pod_that_can_preempt_adds_no_node_for_itself():
    victim = pod("victim", cpu=3, on="a")

    state = at("3m", node("a"), group(), victim, pod("high", cpu=3, priority=10))

    assert (state.replicas(), state.node("high")) == (0, "a")


def test_a_pod_that_has_a_node_coming_evicts_nobody():
    later = pod("low", cpu=3, on="a", arrives_after="1m")
    leaving = timed(pod("top", cpu=3, on="a", priority=100), deleted="61s")
    world = World(node("a", cpu=6), group(cpu=8), leaving, later, pod("high", cpu=5, priority=10))

    state = world.at("3m")

    assert state.node("low") == "a" and state.node("high") not in (None, "a")


def test_a_node_with_a_reservation_is_not_empty():
    spec = {"template": template(cpu=3), "owners": [{"labelSelector": {"matchLabels": {"a": "b"}}}]}
    kept = manifest("scheduling.koordinator.sh/v1alpha1", "Reservation", "kept", spec=spec)
    world = World(group(), timed(kept, deleted="1h"))

    assert [world.at(time).replicas() for time in ("59m", "71m")] == [1, 0]


def queued(class_name=ATOMIC, **rest):
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "c"}
    check = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}
    flavor = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": 100}]}
    queue = {
        "namespaceSelector": {},
        "admissionChecksStrategy": {"admissionChecks": [{"name": "capacity"}]},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
    }
    train = job("train", parallelism=3, cpu=3, suspend=True)
    train["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    return (
        manifest(KUEUE, "ResourceFlavor", "any"),
        manifest(
            KUEUE, "ProvisioningRequestConfig", "c", spec={"provisioningClassName": class_name}
        ),
        manifest(KUEUE, "AdmissionCheck", "capacity", spec=check),
        manifest(KUEUE, "ClusterQueue", "team", spec=queue),
        manifest(KUEUE, "LocalQueue", "team", spec={"clusterQueue": "team"}),
        timed(train, **rest),
    )


def test_a_workloads_request_takes_no_room_beside_its_places():
    state = at("1m", node("a", cpu=9), *queued(CHECK))

    [adopter] = state.items(REQUEST)
    assert state.bound() == 3
    assert state.says("BookingExpired", adopter["metadata"]["name"])[1] == "CapacityBookingConsumed"


def test_a_workload_whose_group_runs_dry_ends_up_on_another():
    state = at("40m", group("cheap", cpu=3, stock=1), group("dear", cpu=5), *queued())

    assert state.bound() == 3
    assert state.replicas("cheap") + state.replicas("dear") == len(state.node_names()) == 3


def test_deleting_a_job_gives_back_the_nodes_that_are_coming_for_it():
    world = World(group(), *queued(deleted="1m"))

    assert (world.at("3m").node_names(), world.sizes) == ([], [3, 0])


@pytest.mark.parametrize("stock", [None, 1])
def test_a_restart_orders_nothing_more_for_a_workload(stock):
    world = World(node("a"), group(stock=stock), *queued())
    world.at("1m")
    world.restart()

    state = world.at("16m")

    assert (max(world.sizes), state.bound()) == (2, 0 if stock else 3)
    assert state.replicas() == (0 if stock else 2)


def test_the_auditor_sees_a_stranger_in_a_slot():
    booked = at("0", node("a"), pod_template(cpu=3), request("batch", CHECK, worker=1)).objects

    assert audit([*booked, pod("x", cpu=1, on="a")]) == []
    assert audit([*booked, consumer("x", cpu=3, on="a")]) == []
    assert "a slot holds" in audit([*booked, pod("x", cpu=2, on="a")])[0]
