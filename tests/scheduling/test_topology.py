import pytest

from tests.scheduling.helpers import play, why
from tests.support.builders import affinity, node, pod
from tests.support.gangs import group, members, victims


def racked(**cpus):
    """A node `x1` is in zone `x` and rack `x1`."""
    return [node(n, cpu=cpu, labels={"zone": n[0], "rack": n[:2]}) for n, cpu in cpus.items()]


def gang(size, minimum=None, *, required=(), preferred=(), on=(), priority=0, **more):
    terms = {"required": required, "preferred": preferred}
    wanted = {kind: [{"topologyKey": key} for key in keys] for kind, keys in terms.items()}
    spec = {"affinity": {"podGroupAffinity": wanted | more}}
    pods = members("g", size, "godel", cpu=2, on=on, priority=priority)
    return [group("g", minimum or size, "godel", **spec), *pods]


@pytest.mark.parametrize(
    ("rules", "chosen"),
    [
        ([], "x2"),
        ([{"resource": "CPU", "order": "Descending"}], "x3"),
        ([{"resource": "CPU", "dimension": "Available", "order": "Ascending"}], "x3"),
        ([{"resource": "CPU", "dimension": "Available", "order": "Descending"}], "x1"),
        ([{"resource": r, "order": "Descending"} for r in ("GPU", "CPU")], "x3"),
    ],
)
def test_sort_rules_order_the_domains(rules, chosen):
    busy = pod("busy", cpu=12, on="x3")

    state = play(racked(x1=8, x2=6, x3=16), busy, gang(2, required=["rack"], sortRules=rules))

    assert state.nodes("app=g") == [chosen] * 2


@pytest.mark.parametrize(
    ("size", "expected"),
    [(2, ["y1", "y1"]), (3, ["y1", "y1", "y2"]), (5, ["x1", "x2", "y1", "y1", "y2"])],
)
def test_every_fine_domain_is_tried_before_any_coarser_one(size, expected):
    state = play(racked(x1=2, x2=2, y1=4, y2=2), gang(size, preferred=["zone", "rack"]))

    assert state.nodes("app=g") == expected


def test_a_preference_never_leaves_the_required_domain():
    state = play(racked(x1=2, x2=2, y1=2), gang(3, required=["zone"], preferred=["rack"]))

    assert state.bound("app=g") == 0
    assert "2 of the 3" in why(state, "g-0") and "outside the domain zone=x" in why(state, "g-0")


def test_no_domain_no_gang():
    state = play(racked(x1=8), gang(2, required=["rack", "row"]))

    assert state.bound("app=g") == 0 and "no domain of rack, row" in why(state, "g-0")


def test_running_members_pin_the_required_domain():
    state = play(racked(x1=4, x2=64), gang(3, 1, required=["rack"], on=["x1"]))

    assert state.nodes("app=g") == ["x1", "x1"]


def test_later_members_try_the_preferred_domain_of_the_running_ones_first():
    state = play(racked(x1=2, y1=64), gang(2, 1, preferred=["rack"], on=["y1"]))

    assert state.nodes("app=g") == ["y1", "y1"]


def test_the_node_selector_narrows_the_nodes_first():
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["y"]}]}]

    state = play(racked(x1=64, y1=4), gang(2, nodeSelector={"nodeSelectorTerms": terms}))

    assert state.nodes("app=g") == ["y1", "y1"]


def test_kubernetes_topology_is_required():
    constraints = {"topology": [{"key": "zone"}]}
    native = group("g", 2, "kubernetes", schedulingConstraints=constraints)

    state = play(racked(x1=3, y1=2, y2=2), native, members("g", 2, "kubernetes", cpu=2))

    assert state.nodes("app=g") == ["y1", "y2"]


def test_a_gang_evicts_only_if_no_domain_is_free_and_only_in_one():
    low = [pod(f"low-{name}", cpu=2, on=name) for name in ("x1", "y1", "y2")]
    wanted = gang(2, required=["zone"], priority=9)

    assert victims(play(racked(x1=2, y1=2, y2=2, z1=9), low, wanted)) == []
    state = play(racked(x1=2, y1=2, y2=2, z1=3), low, wanted)
    assert victims(state) == ["low-y1", "low-y2"] and state.nodes("app=g") == ["y1", "y2"]


def test_members_that_go_singly_evict_only_in_the_domain_that_they_will_share():
    full = [pod(f"on-{name}", cpu=2, on=name) for name in ("x1", "y1")]
    wanted = group("g", 0, "kubernetes", schedulingConstraints={"topology": [{"key": "zone"}]})
    wanted["spec"]["schedulingPolicy"] = {"basic": {}}

    state = play(racked(x1=2, y1=2), full, wanted, members("g", 2, "kubernetes", cpu=2, priority=9))

    assert (state.nodes("app=g"), victims(state)) == (["x1"], ["on-x1"])


@pytest.mark.parametrize(("taken", "evicted"), [(["x2"], []), (["y1"], ["on-y1"])])
def test_a_gang_with_affinity_to_itself_looks_past_its_first_members_domain(taken, evicted):
    cluster = racked(x1=8, y1=3, y2=3, y3=3, **({} if evicted else {"x2": 3}))
    full = [pod(f"on-{name}", cpu=3, on=name) for name in taken]
    pods = members("g", 3, cpu=3, priority=9, affinity=affinity({"app": "g"}, "zone"))

    state = play(cluster, full, group("g", 3), pods)

    assert (state.nodes("app=g"), victims(state)) == (["y1", "y2", "y3"], evicted)
