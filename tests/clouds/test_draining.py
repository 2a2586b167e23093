"""Which underused nodes are drained, in what order, and what ends a drain."""

import pytest

from moorage.kube.node import Node
from moorage.kube.reservation import Reservation
from moorage.kube.writes import Evict, Outcome, Patch, Result
from tests.clouds.objects import KEEP, machine, node_pool
from tests.descheduling import helpers as d
from tests.provisioning import objects as p
from tests.provisioning.world import World, at
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.reservations import reservation

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DRAINS = p.settings(scaleDownUtilizationThreshold=0.5)
FULL = b.node("full", cpu=8), b.pod("resident", on="full", cpu=5)


def cluster(*more, settings=DRAINS, **node):
    """Our node `a`, and a node of no group with three CPUs free."""
    return settings, node_pool(), *machine("a", **node), *FULL, *more


def web(on, count=1, **rest):
    return d.pods("web", [on] * count, **rest)


def moved(state):
    return [each["involvedObject"]["name"] for each in state.events("Descheduled")]


def test_places_are_recorded_and_the_node_is_tainted_before_any_eviction():
    world, at_evictions = World(*cluster(*web("a", 2, cpu="500m"))), []

    def meddle(write, carry_out):
        if isinstance(write, Evict):
            phases = [each.view.status.phase for each in world.server[Reservation]]
            at_evictions.append((phases, len(world.server[Node].get("a").view.spec.taints)))
        return carry_out(write)

    world.intercept(meddle)
    assert moved(world.at("9m59s")) == []
    state = world.at("10m31s")

    assert at_evictions == [(["Available", "Available"], 1)] * 2
    assert (state.node_names(), state.nodes("app=web")) == (["full"], ["full", "full"])


def test_nothing_is_drained_by_default_or_at_the_threshold():
    assert moved(at("30m", *cluster(*web("a"), settings=p.settings()))) == []
    assert moved(at("30m", *cluster(*web("a", cpu=2)))) == []
    assert moved(at("30m", *cluster(*web("a", memory="8Gi")))) == []


def test_a_gpu_node_is_measured_by_its_gpus_alone():
    assert moved(at("11m", *cluster(*web("a", cpu=3), gpus=8))) == ["web-0"]


def test_a_break_in_the_low_use_starts_the_wait_again():
    burst = b.pod("burst", on="a", cpu=2, arrives_after="5m", runs_for="1m")
    world = World(*cluster(*web("a"), burst))

    assert (moved(world.at("15m")), moved(world.at("17m"))) == ([], ["web-0"])


@pytest.mark.parametrize(
    "blocker",
    [
        [d.pod("x-0", "a", cpu=None, kind="Job")],
        [d.pod("x-0", "a", cpu=None, kind=None, annotations={SAFE: "true"})],
        [d.pod("x-0", "a", cpu=None, annotations={SAFE: "on-completion"})],
        [d.pod("x-0", "a", cpu=None, annotations={KEEP: "true", **d.EVICT})],
        [d.pod("x-0", "a", cpu=None, volumes=[{"name": "v", "emptyDir": {}}])],
        [d.pod("x-0", "a", cpu=None, labels={"leaderworkerset.sigs.k8s.io/name": "x"})],
        [d.pod("x-0", "a", cpu=None, nodeSelector={b.HOSTNAME: "a"})],
        [g.group("g", 1), *map(g.owned, g.members("g", 2, on=["a", "full"]))],
        [d.budget("web", maxUnavailable=0)],
        [reservation("r", cpu="100m", ttl="1h", nodeSelector={b.HOSTNAME: "a"})],
    ],
    ids=[
        "job",
        "bare",
        "other-value",
        "kept",
        "local",
        "rank",
        "placeless",
        "gang",
        "budget",
        "hold",
    ],
)
def test_one_pod_or_hold_that_must_stay_keeps_all(blocker):
    state = at("12m", *cluster(*web("a"), *blocker))

    assert moved(state) == [] and not state.get("Node", "a", "spec", "taints")
    assert [each["metadata"]["name"] for each in state.items("Reservation")] in ([], ["r"])


def test_a_jobs_pod_moves_only_by_its_own_leave_and_never_as_a_rank():
    safe = {"annotations": {SAFE: "true"}}
    assert moved(at("11m", *cluster(d.pod("x-0", "a", kind="Job", **safe)))) == ["x-0"]

    ranks = k.flavor(), *k.queue(cpu=9), k.job("j", "500m", parallelism=2, **safe)
    state = at("12m", *cluster(*ranks))
    assert "a" in state.nodes("app=j") and moved(state) == []


def test_ranks_that_are_not_queued_never_move_either():
    of_set = {"labels": {"jobset.sigs.k8s.io/jobset-name": "x"}, "annotations": {SAFE: "true"}}
    assert moved(at("11m", *cluster(d.pod("x-0", "a", kind="Job", **of_set)))) == []

    late = [k.at("1m", each) for each in FULL]
    for mode, moves in ("NonIndexed", 2), ("Indexed", 0):
        job = b.job("j", cpu="500m", parallelism=2, annotations={SAFE: "true"})
        job["spec"] |= {"completionMode": mode, "backoffLimit": 6}
        assert len(moved(at("12m", DRAINS, node_pool(), *machine("a"), job, *late))) == moves


def test_a_queued_replica_moves_with_its_place():
    labels = {"app": "web", f"{k.K}queue-name": "team"}
    queued = k.flavor(), *k.queue(cpu=9), b.deployment("web", labels=labels, cpu=1)
    late = [k.at("1m", each) for each in FULL]

    state = at("13m", DRAINS, node_pool(), *machine("a"), *queued, *late)

    assert (state.node_names(), state.nodes("app=web")) == (["full"], ["full"])


def test_an_empty_node_is_no_destination_and_a_node_that_is_not_ours_stays():
    assert moved(at("12m", DRAINS, node_pool(), *machine("a"), b.node("empty"), *web("a"))) == []
    assert moved(at("12m", *cluster(*web("a"), ours=False))) == []


def test_nodes_go_one_at_a_time_emptiest_first_and_no_pod_moves_twice():
    others = *machine("b"), d.pod("db-0", "b", cpu="500m")
    world = World(*cluster(*web("a"), *others))

    assert moved(world.at("10m20s")) == ["db-0"]
    state = world.at("1h")
    assert (moved(state), state.node_names()) == (["db-0", "web-0"], ["full"])


@pytest.mark.parametrize(("least", "left"), [(0, 0), (1, 1)])
def test_a_cluster_api_group_is_drained_down_to_its_minimum(least, left):
    state = at("12m", DRAINS, p.group(replicas=1, least=least), p.member("a"), *FULL, *web("a"))

    assert (state.replicas(), len(moved(state))) == (left, 1 - left)


def test_room_that_appears_later_is_used():
    world = World(*cluster(*web("a"), b.pod("crowd", on="full", cpu=3, runs_for="20m")))

    assert (moved(world.at("19m")), moved(world.at("21m"))) == ([], ["web-0"])


def test_a_refused_eviction_ends_the_drain_and_lifts_the_taint():
    world, refusal = World(*cluster(*web("a"))), Outcome(Result.REFUSED, "a webhook says no", 403)
    world.intercept(lambda write, do: refusal if isinstance(write, Evict) else do(write))

    state = world.at("15m")

    assert state.node("web-0") == "a" and not state.get("Node", "a", "spec", "taints")
    [told] = state.events("ScaleDownFailed")
    assert "a webhook says no" in told["message"] and state.items("Reservation") == []


def test_a_node_that_gets_a_pod_during_its_drain_stays():
    state = at("15m", *cluster(*web("a"), b.pod("intruder", on="a", arrives_after="10m10s")))

    assert state.node("intruder") == "a" and not state.get("Node", "a", "spec", "taints")


def test_the_engine_comes_to_rest_if_a_node_is_deleted_while_its_drain_taints_it():
    world = World(*cluster(*web("a")))

    def meddle(write, carry_out):
        if isinstance(write, Patch) and write.target.kind == Node.KIND:
            world.server.remove(world.server[Node].get("a"))
        return carry_out(write)

    world.intercept(meddle)
    state = world.at("15m")

    assert (state.node_names(), state.items("Reservation")) == (["full"], [])
    assert not world.simulation.engine.is_busy
