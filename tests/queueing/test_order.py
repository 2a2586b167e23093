import pytest

from moorage.queueing.workloads.refusal import AdmissionStage
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

STRICT = {"queueingStrategy": "StrictFIFO"}


def test_a_head_within_its_quota_goes_before_a_higher_priority_that_borrows():
    world = World(
        k.queue(cpu=4, cohort="c"),
        k.queue("guest", 0, cohort="c"),
        k.workload("borrower", 4, queue="guest", priority=9),
        k.workload("owner", 4),
    )
    assert world.admitted() == ["owner"]


def test_jobs_and_bare_workloads_that_arrive_together_compete_together():
    world = World(
        k.queue(cpu=4),
        k.priority_class("high", 9),
        k.workload("bare", 4),
        k.job("running", 4, priority="high", suspend=False),
    )
    assert world.admitted() == ["running"]
    assert world.bound("app=running") == 1


def test_strict_fifo_admits_nothing_behind_a_head_that_lacks_room():
    world = World(
        k.queue(cpu=20, **STRICT),
        k.until("10m", k.workload("wide", 6)),
        k.workload("small"),
        nodes=[b.node("n")],
    )
    assert world.admitted() == []
    assert world.run("11m").admitted() == ["small"]


@pytest.mark.parametrize(("strategy", "admitted"), [({}, ["first", "second"]), (STRICT, ["first"])])
def test_only_a_strict_head_keeps_borrowers_off_its_unused_quota(strategy, admitted):
    world = World(
        k.queue(cpu=4, cohort="c", **strategy),
        k.queue("guest", 0, cohort="c"),
        k.workload("first", 2, queue="guest"),
        k.until("10m", k.workload("owner", 4, after="1m")),
        k.workload("second", 2, queue="guest", after="1m"),
    )
    assert world.admitted() == admitted
    assert world.run("11m").admitted() == ["first", "second"]


def test_a_missing_priority_class_means_no_workload_yet():
    world = World(
        k.queue(cpu=4), k.job("j", priority="late"), k.at("10m", k.priority_class("late", 7))
    )
    assert world.items("Workload") == []
    assert "no WorkloadPriorityClass 'late'" in world.events("FailedCreateWorkload")[0]["message"]

    world.run("11m")
    assert world.field("j", "spec", "priorityClassRef")["name"] == "late"
    assert world.bound("app=j") == 1


def test_a_v1beta1_queue_gets_v1beta1_workloads_with_the_global_default_priority():
    usual = b.manifest(
        "scheduling.k8s.io/v1", "PriorityClass", "usual", value=3, globalDefault=True
    )
    world = World(usual, k.queue(cpu=4, version=k.V1), k.job("j"))
    assert world.field("j", "apiVersion") == k.V1
    spec = world.field("j", "spec")
    assert (spec["priority"], spec["priorityClassName"]) == (3, "usual")
    assert spec["priorityClassSource"] == "scheduling.k8s.io/priorityclass"


def test_a_waiting_workload_knows_its_place_what_it_lacks_and_who_has_that():
    world = World(k.queue(cpu=4), *(k.workload(name, 3) for name in ("holder", "next", "last")))
    _, last = world.simulation.engine.status().quota.waiting()
    assert (last.workload.name, last.position, last.refusal.stage) == (
        "last",
        2,
        AdmissionStage.QUOTA,
    )
    assert [(each.wanted, each.available) for each in last.refusal.shortages] == [(3000, 1000)]
    assert [(each.workload.name, each.amount) for each in last.holders] == [("holder", 3000)]
