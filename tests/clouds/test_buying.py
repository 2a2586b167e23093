"""What is bought from a NodePool, for whom, and what is not."""

import pytest

from moorage.kube.karpenter import NodeClaim, NodePool
from moorage.kube.pod import Pod
from tests.clouds.objects import (
    CAPACITY_TYPE,
    POOL,
    SHAPES,
    TYPE,
    claim,
    claims_of,
    gang,
    labels_of,
    machine,
    node_pool,
    requirement,
    shape,
)
from tests.provisioning import objects as p
from tests.provisioning.world import World, at
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.reservations import reservation

WAITING, ARCH = "WaitingForCapacity", "kubernetes.io/arch"
UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}


def reasons_written(world):
    """Every reason that any pod's PodScheduled is given from now on."""
    seen = set()

    def note(_, new):
        seen.update(each.reason for each in new.view.status.conditions if each.status == "False")

    world.server[Pod].listen(lambda old, new: new and note(old, new))
    return seen


def warnings(state):
    return [each["message"] for each in state.events("InvalidNodeGroup")]


def test_a_claim_is_narrowed_to_its_shape_and_asks_for_no_variety():
    wide = [
        requirement(TYPE, "In", "m4", "m8", minValues=2),
        requirement("team", "In", "red", "blue"),
        requirement("example.com/generation", "Gte", "5"),
    ]
    labels = {b.ZONE: "a", CAPACITY_TYPE: "spot", "team": "red", "example.com/generation": "5"}
    pool = node_pool(shapes=[shape(labels=labels)], claims={"requirements": wide})

    state = at("3m", pool, b.pod("x", cpu=1, nodeSelector={"team": "red"}))

    [made] = state.items("NodeClaim")
    narrowed = [
        requirement(key, "In", (labels | {TYPE: "m4"})[key])
        for key in (TYPE, b.ZONE, CAPACITY_TYPE)
    ]
    assert made["spec"]["requirements"] == [*wide[1:], *narrowed]
    assert made["metadata"]["labels"]["team"] == "red"
    assert [each["status"] for each in made["status"]["conditions"]] == ["True"] * 4
    assert state.node("x") == made["metadata"]["name"]


def test_weight_comes_before_waste_and_waste_chooses_among_shapes():
    snug = node_pool("snug", [shape("m2", 2)])
    heavy = node_pool("heavy", [shape("m16", 16), shape("m4", 4)], weight=1)

    state = at("1m", snug, heavy, p.group(cpu=2), b.pod("x", cpu=2))

    assert (labels_of(state, POOL), labels_of(state, TYPE)) == (["heavy"], ["m4"])


@pytest.mark.parametrize(
    ("limits", "bought"),
    [({"nodes": 4}, 2), ({"nodes": 2}, 0), ({"cpu": 18}, 2), ({"cpu": 17}, 1), ({"cpu": 0}, 0)],
)
def test_limits_count_each_machine_once_by_its_capacity(limits, bought):
    """A claim with its Node counts 4 CPUs, a bare Node 4, and each new node 5."""
    pool = node_pool(shapes=[shape(capacity={"cpu": "5"})], limits=limits)
    theirs = *machine("a", ours=False, unschedulable=True), machine("b", unschedulable=True)[1]

    state = at("5m", pool, *theirs, *(b.pod(f"p{n}", cpu=3) for n in range(3)))

    assert len(claims_of(state)) - 1 == bought
    assert state.reason("Pod", "p2", "PodScheduled") == WAITING


def test_shapes_share_their_pools_limit():
    zones = [shape(labels={b.ZONE: zone}) for zone in "ab"]
    pods = [b.pod(f"in-{zone}", cpu=3, nodeSelector={b.ZONE: zone}) for zone in "ab"]

    assert len(claims_of(at("5m", node_pool(shapes=zones, limits={"nodes": 1}), *pods))) == 1
    assert claims_of(at("5m", node_pool(shapes=zones, limits={"nodes": 2}), *gang(size=3))) == []


def test_a_raised_limit_lets_the_gang_buy():
    world = World(node_pool(limits={"nodes": 1}), *gang())
    assert claims_of(world.at("1m")) == []

    world.patch(NodePool, "pool", {"spec": {"limits": {"nodes": 2}}})

    assert world.at("4m").bound("app=train") == 2


def test_a_request_a_queued_job_and_a_reservation_get_their_nodes():
    queue = k.queue(cpu=99, **k.checked_by("capacity"))
    queued = k.flavor(), *queue, *k.provisioning_check(p.ATOMIC), k.job("j", 3, parallelism=2)
    asked = p.pod_template(cpu=3), p.request(worker=2)

    state = at("3m", node_pool(), *queued, *asked, reservation("r", cpu=3))

    assert (state.bound("app=j"), state.says("Provisioned")[0]) == (2, "True")
    assert state.get("Reservation", "r", "status", "phase") == "Available"
    assert len(claims_of(state)) == 5


def test_a_stock_out_undoes_a_request_which_then_takes_another_shape():
    pool = node_pool(shapes=[shape(stock=1), shape("m5", 5)])
    world = World(pool, p.pod_template(cpu=3), p.request(worker=2))

    assert claims_of(early := world.at("10s")) == []
    assert "was deleted before its node arrived" in early.why()
    state = world.at("4m")
    assert (labels_of(state, TYPE), state.says("Provisioned")[0]) == (["m5", "m5"], "True")


def test_a_stock_out_spares_the_claims_of_other_units():
    late = [k.at("30s", each) for each in gang()]

    state = at("3m", node_pool(shapes=[shape(stock=2)]), b.pod("first", cpu=3), *late)

    assert claims_of(state) == [state.node("first")]


def test_a_node_that_never_comes_is_given_up_and_the_stuck_claim_goes():
    world = World(node_pool(boot="1h"), b.pod("x", cpu=3), b.pod("y", cpu=3, arrives_after="10m"))
    [stuck] = claims_of(world.at("1m"))

    left = claims_of(world.at("16m"))

    assert len(left) == 1 and stuck not in left


def test_a_claim_found_at_the_start_is_waited_for_only_if_it_is_ours():
    for ours, total in (True, 1), (False, 2):
        state = at("1m", node_pool(), claim("c", ours=ours), b.pod("x", cpu=3))
        assert len(claims_of(state)) == total


def test_a_node_with_a_startup_taint_has_not_arrived():
    starting = b.taint("example.com/starting")
    pool = node_pool(claims={"startupTaints": [starting]})

    made, node = machine("a", taints=[starting])

    state = at("5m", pool, made, node, b.pod("x", cpu=3))

    assert claims_of(state) == ["a"]
    assert state.pending("x")


def test_a_healthy_node_overrides_the_shape_whoever_bought_it():
    real = machine("real", ours=False, cpu=6)

    state = at("3m", node_pool(), *real, b.pod("on", on="real", cpu=6), b.pod("x", cpu=5))

    assert state.node("x") not in (None, "real")


def test_only_our_empty_nodes_are_removed_even_once_their_shape_is_unlisted():
    nodes = *machine("ours"), *machine("old", type_="m1"), *machine("theirs", ours=False)

    state = at("11m", node_pool(), *nodes, *machine("busy"), b.pod("x", on="busy"))

    assert claims_of(state) == state.node_names() == ["busy", "theirs"]


def test_a_pod_that_fits_a_shape_is_never_unschedulable():
    world = World(node_pool(shapes=[shape(stock=0)]), b.pod("x", cpu=3), *gang()[:2])
    seen = reasons_written(world)

    world.at("20m")

    assert seen == {WAITING}


def test_pods_that_fit_no_shape_are_left_to_karpenter():
    pool = node_pool(claims={"taints": [b.taint("team")]}, limits={"nodes": 0})
    welcome = {"tolerations": [{"operator": "Exists"}]}
    pods = (
        b.pod("fits", cpu=3, **welcome),
        b.pod("large", cpu=4, **welcome),
        b.pod("gpu", gpus=1, **welcome),
        b.pod("intolerant", cpu=1),
    )

    state = at("1m", pool, p.daemon_set(cpu=1, **welcome), *pods)

    reasons = [state.reason("Pod", each["metadata"]["name"], "PodScheduled") for each in pods]
    assert reasons == [WAITING, *["Unschedulable"] * 3]


def test_the_reason_follows_the_pools_shapes_and_readiness():
    world = World(node_pool(shapes=None, limits={"nodes": 0}), b.pod("x", cpu=3))
    reasons = [world.at("1m").reason("Pod", "x", "PodScheduled")]
    for time, change in ("2m", {"metadata": node_pool()["metadata"]}), ("3m", UNREADY):
        world.patch(NodePool, "pool", change)
        reasons.append(world.at(time).reason("Pod", "x", "PodScheduled"))

    assert reasons == ["Unschedulable", WAITING, "Unschedulable"]


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        (node_pool(shapes="m4, m8"), "is not a JSON list"),
        (node_pool(shapes="[" * 9999 + "]" * 9999), SHAPES),
        (node_pool(shapes=[shape(), {"instanceType": "m8"}]), "allocatable is missing"),
        (node_pool(shapes=[shape(cpu="lots")]), "is not a quantity"),
        (node_pool(shapes=[shape(lables={})]), "lables is not a known field"),
        (node_pool(shapes=[shape(f"m{n}") for n in range(501)]), "keep at most 500"),
        (node_pool(shapes=[shape(capacity={"cpu": "1"})]), "below the allocatable"),
        (node_pool(shapes=[shape(labels={"a": "1"})], labels={"a": "2"}), "contradicts the label"),
        (node_pool(claims={"requirements": [requirement(TYPE, "NotIn", "m4")]}), "contradicts"),
        (node_pool(shapes='[{"instanceType": "m4",}]'), "byte 23"),
        (node_pool(shapes=[shape(cpu=-1)]), f"{SHAPES}[0].allocatable.cpu"),
        (node_pool(shapes=[shape(labels={b.ZONE: "a b"})]), "cannot be the value of the label"),
        (
            node_pool(claims={"requirements": [requirement(ARCH, "NotIn", "amd64")]}),
            "give the label",
        ),
        (node_pool(replicas=2), "spec.replicas"),
    ],
)
def test_a_pool_with_bad_shapes_is_left_out_with_one_event(pool, words):
    state = at("5m", pool, b.pod("x", cpu=1))

    [warning] = warnings(state)
    assert words in warning
    assert (claims_of(state), state.reason("Pod", "x", "PodScheduled")) == ([], "Unschedulable")


def test_one_contradicting_shape_leaves_the_others_in_use():
    only = {"requirements": [requirement(TYPE, "In", "m8")]}

    state = at("1m", node_pool(shapes=[shape(), shape("m8", 8)], claims=only), b.pod("x", cpu=1))

    assert labels_of(state, TYPE) == ["m8"] and "shape m4 is not used" in warnings(state)[0]


def test_a_claim_that_is_deleted_later_is_bought_again_after_the_rest():
    world = World(node_pool(), b.pod("x", cpu=3))
    world.at("1m")
    world.server.remove(next(iter(world.server[NodeClaim])))

    assert claims_of(world.at("5m")) == []
    assert world.at("9m").node("x")


def test_a_queued_job_falls_back_whole_after_a_stock_out():
    pool = node_pool(shapes=[shape(stock=1), shape("m5", 5)])
    queued = k.flavor(), *k.queue(cpu=99, **k.checked_by("capacity")), k.job("j", 3, parallelism=2)

    state = at("5m", pool, *queued, *k.provisioning_check(p.ATOMIC))

    assert (labels_of(state, TYPE), state.bound("app=j")) == (["m5", "m5"], 2)


def test_a_gang_that_must_share_a_zone_buys_in_the_zone_that_has_stock():
    shapes = [shape(labels={b.ZONE: "a"}, stock=1), shape(labels={b.ZONE: "b"})]
    together = b.affinity({"app": "train"}, b.ZONE)

    state = at("3m", node_pool(shapes=shapes), *gang(affinity=together))

    assert (labels_of(state, b.ZONE), state.bound("app=train")) == (["b", "b"], 2)


@pytest.mark.parametrize("keys", [[b.ZONE], [b.ZONE, b.HOSTNAME]], ids=["zone", "node"])
def test_weight_chooses_the_zone_of_a_gang_that_must_stay_together(keys):
    light = node_pool("light", [shape(cpu=8, labels={b.ZONE: "a"})])
    heavy = node_pool("heavy", [shape(cpu=8, labels={b.ZONE: "b"})], weight=1)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = [b.affinity({"app": "train"}, key)["podAffinity"][required][0] for key in keys]

    state = at("1m", light, heavy, *gang(affinity={"podAffinity": {required: terms}}))

    assert labels_of(state, POOL) == ["heavy"]


def test_a_pool_that_is_past_one_limit_sells_no_shape():
    theirs = machine("a", type_="g8", ours=False, gpus=8, unschedulable=True)

    state = at("1m", node_pool(limits={"nvidia.com/gpu": 4}), *theirs, b.pod("x", cpu=1))

    assert claims_of(state) == ["a"]


def test_a_claim_in_flight_is_waited_for_though_its_pool_is_not_ready():
    state = at("3m", node_pool() | UNREADY, claim("c"), node_pool("other"), b.pod("x", cpu=3))

    assert claims_of(state) == [state.node("x")] == ["c"]


def test_a_node_that_has_only_the_name_of_a_claims_node_is_not_ours():
    made, node = machine("a")
    made["status"]["providerID"], node["spec"] = "cloud://old", {"providerID": "cloud://new"}

    assert at("30m", node_pool(), made, node).node_names() == ["a"]
