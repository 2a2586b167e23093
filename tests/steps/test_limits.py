"""What is past a limit is refused by name, and what is at it is served."""

import re
from pathlib import Path

import pytest

from benchmarks import long_inputs
from moorage import simulate
from moorage.kube import limits
from tests.support import builders as b
from tests.support.acceptance import State

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def absent(count):
    return [{"key": f"k{n}", "operator": "DoesNotExist"} for n in range(count)]


def outside(count):
    return [{"key": "k", "operator": "NotIn", "values": [f"v{n}" for n in range(count)]}]


def shunning(*selectors):
    terms = [
        {"topologyKey": b.HOSTNAME, "labelSelector": {"matchExpressions": s}} for s in selectors
    ]
    return {"affinity": {"podAntiAffinity": {REQUIRED: terms}}}


def on_nodes(requirements):
    terms = [{"matchExpressions": requirements}]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


SPECS = {
    limits.CONTAINERS: lambda n: {"initContainers": [b.container(f"c{i}") for i in range(n - 1)]},
    limits.PORTS: lambda n: {
        "containers": [b.container(ports=[{"containerPort": 1 + i} for i in range(n)])]
    },
    limits.VOLUMES: lambda n: {
        "volumes": [{"name": f"v{i}", "iscsi": {"iqn": f"d{i}"}} for i in range(n)]
    },
    limits.RESOURCE_NAMES: lambda n: {"resources": {f"example.com/r{i}": 0 for i in range(n)}},
    limits.TOLERATIONS: lambda n: {"tolerations": [{"key": f"k{i}"} for i in range(n)]},
    limits.PEER_TERMS: lambda n: shunning(*([each] for each in absent(n))),
    limits.PEER_REQUIREMENTS: lambda n: shunning(absent(n)),
    limits.PEER_VALUES: lambda n: shunning(outside(n)),
    limits.NODE_REQUIREMENTS: lambda n: on_nodes(absent(n - 1)),
    limits.NODE_COMPARISONS: lambda n: on_nodes(
        [{"key": "size", "operator": "Gt", "values": ["0"]}] * n
    ),
    limits.NODE_VALUES: lambda n: on_nodes(outside(n)),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("limit", SPECS, ids=lambda each: each.what)
def test_a_pod_is_served_at_the_limit_and_refused_past_it(limit):
    at, past = (
        b.pod(name, **SPECS[limit](limit.most + n)) for n, name in enumerate(("at", "past"))
    )
    result = simulate([b.node("n", labels={"size": "1"}), past, at])
    assert result.placed == {"default/at": "n"}
    assert (
        f"{limit.most + 1} {limit.what}; the limit is {limit.most}"
        in result.pending["default/past"]
    )


def test_a_bound_pod_past_a_limit_takes_its_room_and_shuns_nobody():
    rules = SPECS[limits.PEER_TERMS](limits.PEER_TERMS.most + 1)
    pods = [b.pod("past", on="n", cpu=3, **rules), b.pod("large", cpu=2), b.pod("small", cpu=1)]
    result = simulate([b.node("n", cpu=4), *pods])
    assert list(result.pending) == ["default/large"]


def test_a_job_past_the_limit_stays_suspended_and_its_workload_says_why():
    before, job = long_inputs.job(200_000)
    state = State(simulate([b.node("n", pods=10**6), *before, job]).objects)
    assert state.get("Job", "wide", "spec", "suspend")
    why = state.message("Workload", state.workload("wide"), "QuotaReserved")
    assert why.endswith("the limit is 150000 pods, and it has 200000")


@pytest.mark.parametrize(
    ("field", "item"), [("owners", {"labelSelector": {}}), ("taints", b.taint("k"))]
)
def test_a_reservation_past_a_limit_says_so(field, item):
    most = getattr(limits, field.upper()).most
    spec = {"template": b.template(), "owners": [{"labelSelector": {}}], field: [item] * (most + 1)}
    booking = b.manifest("scheduling.koordinator.sh/v1alpha1", "Reservation", "r", spec=spec)
    assert f"{field}; the limit is {most}" in str(simulate([b.node("n"), booking]).objects)


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {
        what: int(n.replace(",", "")) for n, what in re.findall(r"\| ([\d,]+) \| (.*) \|", page)
    }
    known = {each.what: each.most for each in vars(limits).values() if type(each) is limits.Limit}
    assert stated == known | {"pods that are placed together": limits.MOST_PODS}


def test_owners_with_too_many_requirements_fit_no_pod():
    owners = [{"labelSelector": {"matchExpressions": absent(501)}}] * 2
    spec = {"template": b.template(), "owners": owners}
    booking = b.manifest("scheduling.koordinator.sh/v1alpha1", "Reservation", "r", spec=spec)
    assert "1002 requirements in pod selectors" in str(simulate([b.node("n"), booking]).objects)


@pytest.mark.parametrize(("count", "victim"), [(999, "low"), (1000, "higher")])
def test_a_budget_past_a_limit_protects_its_whole_namespace(count, victim):
    selector = {"matchLabels": {"app": "none"}, "matchExpressions": absent(count)}
    spec, status = {"selector": selector, "maxUnavailable": 0}, {"disruptionsAllowed": 0}
    budget = b.manifest("policy/v1", "PodDisruptionBudget", "b", spec=spec, status=status)
    low = b.pod("low", on="a", cpu=4, labels={"app": "low"})
    higher = b.pod("higher", namespace="other", on="b", cpu=4, priority=1)
    urgent = b.pod("urgent", cpu=4, priority=9)
    result = simulate([b.node("a"), b.node("b"), budget, low, higher, urgent])
    assert result.placed["default/urgent"] == {"low": "a", "higher": "b"}[victim]
