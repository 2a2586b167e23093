import pytest

from moorage.queueing.admission.planning.flavors import FlavorSearch
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

POOLS = [k.flavor(name, nodeLabels={"pool": name}) for name in ("a", "b")]
NODES = [b.node(name, cpu=8, labels={"pool": name}) for name in ("a", "b")]
SPOT = b.taint("spot", "yes")
WITHIN = {"withinClusterQueue": "LowerPriority"}


def two_flavors(a=4, b=4, **spec):
    return [*POOLS, *k.queue(groups=[k.group(a=a, b=b)], **spec)]


def test_a_flavors_taint_counts_whatever_the_nodes_carry():
    tolerant = k.pod_set(cpu=1, tolerations=[{"key": "spot", "operator": "Exists"}])
    world = World(
        k.flavor("spot", nodeTaints=[SPOT]),
        k.queue(groups=[k.group(spot=4)]),
        k.workload("plain"),
        k.workload("tolerant", sets=[tolerant]),
    )
    assert world.admitted() == ["tolerant"]
    assert world.says("plain") == ("False", "NoMatchingFlavor")
    assert world.why("plain").endswith("untolerated taint spot=yes:NoSchedule in flavor spot")


def test_only_the_keys_of_a_flavor_are_held_against_a_selector():
    nodes = [b.node(name, labels={"pool": name, "disk": "ssd"}) for name in "ab"]
    picky = k.pod_set(cpu=1, nodeSelector={"pool": "b", "disk": "ssd"})
    world = World(two_flavors(), k.workload("w", sets=[picky]), nodes=nodes)
    assert world.given("w")["flavors"] == {"cpu": "b"}


def test_pod_sets_see_what_earlier_ones_took_and_all_must_fit():
    sets = [k.pod_set(name, cpu=3) for name in ("one", "two", "three")]
    world = World(
        two_flavors(), k.workload("three", sets=sets), k.workload("two", sets=sets[:2]), nodes=NODES
    )
    assert [world.given("two", index)["flavors"]["cpu"] for index in (0, 1)] == ["a", "b"]
    assert world.why("three").startswith("couldn't assign flavors to pod set three: ")


def test_flavors_of_two_groups_must_meet_on_one_node():
    gpu = "nvidia.com/gpu"
    world = World(
        POOLS,
        k.flavor("any"),
        k.queue(groups=[k.group(a=8, b=8), k.group(gpu, any=8)]),
        k.workload("w", sets=[k.pod_set(cpu=1, gpus=1)]),
        nodes=[NODES[0], b.node("b", gpus=1, labels={"pool": "b"})],
    )
    assert world.given("w")["flavors"] == {"cpu": "b", gpu: "any"}


@pytest.mark.parametrize(("rule", "flavor"), [("MayStopSearch", "a"), ("TryNextFlavor", "b")])
def test_whether_borrowing_ends_the_search(rule, flavor):
    world = World(
        two_flavors(a=0, cohort="c", flavorFungibility={"whenCanBorrow": rule}),
        k.queue("lender", groups=[k.group(a=4)], cohort="c"),
        k.workload("w", 2),
        nodes=NODES,
    )
    assert world.given("w")["flavors"] == {"cpu": flavor}


@pytest.mark.parametrize(
    ("rules", "admitted"),
    [
        ({}, ["high", "low"]),
        ({"whenCanPreempt": "MayStopSearch"}, ["high"]),
        ({"whenCanBorrow": "TryNextFlavor"}, ["high", "low"]),
        ({"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"}, ["high"]),
    ],
)
def test_preempting_in_one_flavor_against_borrowing_in_the_next(rules, admitted):
    low = k.pod_set(cpu=4, nodeSelector={"pool": "a"})
    world = World(
        two_flavors(b=0, cohort="c", preemption=WITHIN, flavorFungibility=rules),
        k.queue("lender", groups=[k.group(b=4)], cohort="c"),
        k.workload("low", sets=[low]),
        k.workload("high", 4, priority=9, after="1m"),
        nodes=NODES,
    )
    assert world.admitted() == admitted


@pytest.mark.parametrize(
    ("cpu", "count", "reason", "text"),
    [
        (3, 1, "WaitingForQuota", "insufficient unused quota for cpu in flavor std, 1 more needed"),
        (9, 1, "ExceedsMaxQuota", "request (9) > maximum capacity (8)"),
        (2, 1, "WaitingForQuota", "no room in flavor std: 0/2 nodes are available"),
    ],
)
def test_the_reason_tells_waiting_from_never(cpu, count, reason, text):
    world = World(
        k.queue(cpu=8),
        k.workload("first", 3, count=2),
        k.workload("w", cpu, count=count, after="1s"),
        nodes=[b.node("a"), b.node("b")],
    )
    assert world.says("w") == ("False", reason)
    assert text in world.why("w")


def test_a_workload_too_large_for_empty_nodes_is_admitted_when_a_node_comes():
    late = k.at("10m", b.node("large", cpu=8))
    world = World(k.queue(cpu=8), k.workload("w", 6), nodes=[b.node("small"), late])
    assert world.says("w") == ("False", "TopologyPlacementFailed")
    assert world.run("11m").admitted() == ["w"]


def test_partial_admission_takes_the_most_that_has_quota_and_room():
    notes = {"job-min-parallelism": "2", "job-completions-equal-parallelism": "true"}
    job = k.job("j", parallelism=10, notes=notes)
    job["spec"]["completionMode"] = "Indexed"
    world = World(k.queue(cpu=7), job, nodes=[b.node("n", cpu=5)])
    assert world.given("j")["count"] == world.bound("app=j") == 5
    assert world.get("Job", "j", "spec", "completions") == 5

    world.change("Workload", "j", {"spec": {"active": False}})
    spec = world.run("10m").get("Job", "j", "spec")
    assert (spec["parallelism"], spec["completions"], spec["suspend"]) == (10, 10, True)


def test_preemption_comes_before_partial_admission():
    world = World(
        k.queue(cpu=4, preemption=WITHIN),
        k.workload("low", 2),
        k.workload("high", sets=[k.pod_set(count=4, min_count=1, cpu=1)], priority=1, after="1m"),
    )
    assert (world.admitted(), world.given("high")["count"]) == (["high"], 4)


def test_quota_counts_limit_range_defaults_and_overhead():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]}
    world = World(
        b.manifest("v1", "LimitRange", "r", namespace="default", spec=limits),
        b.manifest("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": "250m"}}),
        k.queue(cpu=8),
        k.job("j", None, parallelism=2, runtimeClassName="vm"),
    )
    assert world.given("j")["resourceUsage"] == {"cpu": "4500m"}


def test_an_elastic_flavor_admits_on_quota_alone():
    world = World(
        k.flavor("cloud", annotations={"moorage.dev/elastic": "true"}),
        k.queue(groups=[k.group(cloud=8)]),
        k.job("j", 6),
        nodes=[],
    )
    assert world.admitted() == ["j"]
    assert (len(world.items("Pod")), world.bound()) == (1, 0)


def test_a_topology_request_passes_over_a_flavor_without_one():
    wish = k.pod_set(cpu=1) | {"topologyRequest": {"required": "rack"}}
    world = World(k.queue(cpu=8), k.workload("w", sets=[wish]))
    assert world.why("w").endswith('Flavor "std" does not support TopologyAwareScheduling')


def test_a_like_workload_is_not_kept_out_by_anti_affinity_to_the_one_ahead():
    world = World(
        b.pod("loner", on="n", affinity=b.anti_affinity({"app": "first"})),
        k.queue(cpu=8),
        k.job("first"),
        k.job("second"),
    )
    assert world.admitted() == ["second"]
    world.delete("Pod", "loner")
    assert world.run("10m").admitted() == ["first", "second"]


@pytest.mark.parametrize(
    "work",
    [
        [k.job("j", annotations={f"{k.K}podset-required-topology": "rack"})],
        [k.pod("j", notes={"podset-preferred-topology": "rack"})],
        [k.member(name, notes={"podset-required-topology": "rack"}) for name in "jk"],
    ],
)
def test_a_topology_annotation_passes_over_a_flavor_without_one(work):
    world = World(k.queue(cpu=4), work)
    assert world.why("j").endswith("does not support TopologyAwareScheduling")
    assert world.bound() == 0


def test_editing_a_flavor_does_not_strand_the_next_pod_of_an_admitted_job():
    world = World(k.queue(cpu=2), k.job("j", 2, completions=3, runs_for="4m"))
    world.change("ResourceFlavor", "std", {"spec": {"nodeLabels": {"pool": "new"}}})
    assert world.run("20m").says("j", "Finished") == ("True", "Succeeded")


def head_and_workers(workers=2):
    return k.workload("w", sets=[k.pod_set("head", cpu=1), k.pod_set("workers", workers, cpu=2)])


def test_an_earlier_pod_set_takes_its_next_flavor_to_leave_room():
    world = World(
        [k.flavor(name, nodeLabels={"pool": name}) for name in "ab"],
        k.queue(groups=[k.group(a=10, b=10)]),
        head_and_workers(),
        nodes=[b.node(name, cpu=cpu, labels={"pool": name}) for name, cpu in (("a", 4), ("b", 1))],
    )
    assert [world.given("w", index)["flavors"]["cpu"] for index in (0, 1)] == ["b", "a"]


def test_a_workload_waits_for_the_flavor_that_its_first_pod_set_would_need():
    world = World(
        k.flavor("small"),
        k.queue(groups=[k.group(std=4, small=1)]),
        k.until("1m", k.workload("other", 4)),
        k.at("10s", head_and_workers()),
        until="30s",
    )
    assert world.says("w") == ("False", "WaitingForQuota")
    assert world.run("2m").admitted() == ["w"]


def test_going_back_over_many_pod_sets_and_flavors_is_bounded(monkeypatch):
    trials, attempt = [], FlavorSearch._attempt

    def counted(search, choices, *, seats):
        trials.append(choices)
        return attempt(search, choices, seats=seats)

    monkeypatch.setattr(FlavorSearch, "_attempt", counted)
    names = [f"f{index}" for index in range(8)]
    sets = [k.pod_set(f"s{index}", cpu=1) for index in range(7)]
    world = World(
        [k.flavor(name) for name in names],
        k.queue(groups=[k.group(**dict.fromkeys(names, 8))]),
        k.workload("w", sets=[*sets, k.pod_set("last", cpu=9)]),
    )
    assert world.says("w") == ("False", "ExceedsMaxQuota")
    assert "pod set last" in world.why("w")
    assert 8 < len(trials) < 300
