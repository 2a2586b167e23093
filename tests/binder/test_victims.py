import pytest

from moorage.plugins import Code, Status
from tests.binder.support import Scripted
from tests.support.builders import manifest, node, pod
from tests.support.by_hand import ByHand

YES, NO = Status(Code.PREEMPTION_SUCCEED), Status(Code.PREEMPTION_FAIL)
UNSURE = Status(Code.PREEMPTION_NOT_SURE)
PODS = (node("n"), *(pod(name, on="n", labels={"app": "db"}) for name in "vw"), pod("p"))


def configured(plugins, *collections):
    listed = [
        {"plugins": [{"name": name} for name in names.rstrip("!")], "enableQuickPass": "!" in names}
        for names in collections
    ]
    config = {
        "apiVersion": "godelbinder.config.kubewharf.io/v1beta1",
        "kind": "GodelBinderConfiguration",
        "profile": {"plugins": {"victimChecking": {"pluginCollections": listed}}},
    }
    return ByHand(config, *PODS, plugins=plugins)


def refusal(world, victims, may_break=()):
    core = world.engine.core
    who = core.applicant(world.typed("p"))
    plan = [(who, [core.ledger.pods[name]]) for name in victims]
    return core.binder.pipeline(who.shape).victims.refusal(plan, may_break)


@pytest.mark.parametrize(
    ("answers", "collections", "asked", "passes"),
    [
        ((UNSURE, UNSURE, UNSURE), ("AB", "C"), "ABC", True),
        ((YES, NO, UNSURE), ("AB", "C"), "AC", True),
        ((YES, NO, NO), ("AB", "C"), "AC", False),
        ((YES, NO, NO), ("AB!", "C"), "A", True),
        ((UNSURE, NO, YES), ("AB!", "C"), "AB", False),
        ((UNSURE, UNSURE, NO), ("AB!", "C"), "ABC", False),
        ((None, YES, YES), ("AB", "C"), "A", False),
    ],
)
def test_collections_and_quick_pass(answers, collections, asked, passes):
    log = []
    pairs = zip("ABC", answers, strict=True)
    plugins = {name: Scripted(name, log, victim_checking=answer) for name, answer in pairs}

    assert (refusal(configured(plugins, *collections), "v") is None) == passes
    assert "".join(entry[0] for entry in log) == asked


def test_the_stages_share_one_state_for_the_unit():
    def charge(state, common, pod, victim):
        common["A"] = common.get("A", 0) + 1
        return Status(Code.ERROR, "over the limit") if common["A"] > 1 else None

    log = []
    stages = {
        "cluster_pre_preempting": None,
        "victim_checking": YES,
        "post_victim_checking": charge,
    }
    status, victim = refusal(configured({"A": Scripted("A", log, **stages)}, "A"), "vw")

    assert log == [f"A.{stage}" for stage in stages] * 2
    assert (status.message, victim.pod.metadata.name) == ("over the limit", "w")


def budget(allowed):
    spec, status = {"selector": {"matchLabels": {"app": "db"}}}, {"disruptionsAllowed": allowed}
    return manifest(
        "policy/v1", "PodDisruptionBudget", "db", namespace="default", spec=spec, status=status
    )


def test_one_allowance_is_spent_across_a_units_victims():
    world = ByHand(*PODS, budget(1))

    assert refusal(world, "v") is None
    assert refusal(world, "vw")[0].message == "it would break the budget default/db"
    assert refusal(world, "vw", may_break={"db"}) is None


def test_an_eviction_counts_once_before_and_after_the_status_shows_it():
    world = ByHand(*PODS, budget(2))
    budgets = world.engine.core.cluster.budgets

    budgets.spend(world.typed("v"))
    assert budgets.allowance(world.typed("db")) == 1
    world.add(budget(1))
    assert budgets.allowance(world.typed("db")) == 1
