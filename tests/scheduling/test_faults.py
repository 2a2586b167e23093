"""Gangs and preemptions whose writes fail, come late or are cut off by a restart."""

import pytest

from moorage.kube.pod import Pod
from moorage.kube.writes import Bind, Delete, Outcome, Patch, Result
from moorage.plugins import Code, Status
from moorage.reading import read_objects
from moorage.scheduling.gangs import PendingGang
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.binder.support import Scripted, with_plugins
from tests.scheduling.helpers import nodes
from tests.support.acceptance import START, State
from tests.support.builders import node, pod
from tests.support.by_hand import ByHand
from tests.support.gangs import group, members, owned, victims


class Run:
    """A simulation whose writes pass through `meddle`, which may answer in the server's stead."""

    def __init__(self, objects, meddle=lambda write: None, until="3m"):
        self.simulation = Simulation(
            read_objects(objects, "case"), options_from(START, until, "spread")
        )
        self.writes, carry_out = [], self.simulation.connection.carry_out

        def intercept(write):
            self.writes.append(write)
            return meddle(write) or carry_out(write)

        self.simulation.connection.carry_out = intercept

    def finish(self):
        self.simulation.run()
        return State(list(final_objects(self.simulation.server)))


def is_nomination(write):
    return isinstance(write, Patch) and "nominatedNodeName" in write.body.get("status", {})


def crowded():
    low = [owned(pod(f"low-{name}", cpu=4, on=name)) for name in "bc"]
    return [*nodes("abc"), *low, group("g", 3), *members("g", 3, cpu=4, priority=9)]


def test_nobody_is_evicted_until_every_nomination_is_on_record():
    def refuse_one(write):
        if is_nomination(write) and write.target.name == "g-1" and run.simulation.now < start + 20:
            return Outcome(Result.REFUSED)
        assert not isinstance(write, Delete) or run.simulation.now >= start + 20
        return None

    run = Run(crowded(), refuse_one)
    start = run.simulation.start

    assert run.finish().nodes("app=g") == ["a", "b", "c"]


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("cut", range(14))
def test_after_a_crash_at_any_write_the_gang_gets_its_room_and_nobody_else_is_evicted(cut):
    class Crash(Exception):
        pass

    def crash(write):
        if len(run.writes) == cut + 1:
            raise Crash

    run = Run([*crowded(), node("d"), pod("bystander", cpu=4, on="d", priority=1)], crash)
    with pytest.raises(Crash):
        run.finish()
    run.simulation.start_engine()

    state = run.finish()

    assert state.nodes("app=g") == ["a", "b", "c"] and state.node("bystander") == "d"


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("cut", range(10))
def test_a_crash_does_not_leave_part_of_a_victim_gang_running(cut):
    def crash(write):
        if len(run.writes) == cut + 1:
            raise InterruptedError

    gang = [group("v", 3), *members("v", 3, on="abc", cpu=4)]
    run = Run([*nodes("abc"), *gang, pod("urgent", cpu=4, priority=9)], crash)
    with pytest.raises(InterruptedError):
        run.finish()
    run.simulation.start_engine()

    state = run.finish()

    assert state.node("urgent") and state.bound("app=v") == 0


def test_a_victim_that_cannot_be_deleted_is_spared_and_another_is_taken():
    def refuse(write):
        if isinstance(write, Delete) and write.target.name == "a1":
            return Outcome(Result.REFUSED, "denied by a webhook")
        return None

    pods = [pod("a1", cpu=4, on="a"), pod("b1", cpu=4, on="b", priority=1)]
    run = Run([*nodes("ab"), *pods, pod("urgent", cpu=4, priority=9)], refuse)

    state = run.finish()

    assert victims(state) == ["b1"] and state.node("urgent") == "b"
    assert state.cond("Pod", "a1", "DisruptionTarget") == "False"
    assert sum(isinstance(each, Delete) for each in run.writes) == 4


def test_a_victim_that_could_not_be_deleted_is_tried_again_ten_minutes_later():
    def refuse(write):
        if isinstance(write, Delete) and run.simulation.now - run.simulation.start < 120:
            return Outcome(Result.REFUSED, "denied by a webhook")
        return None

    pods = [pod("low", cpu=4, on="a"), pod("urgent", cpu=4, priority=9)]
    run = Run([node("a"), *pods], refuse, until="13m")

    assert run.finish().node("urgent") == "a"


def test_a_victim_is_spared_if_its_preemptor_goes_before_the_record_is_written():
    def delete_preemptor(write):
        if is_nomination(write):
            server = run.simulation.server
            server.remove(next(each for each in server[Pod] if each.ref.name == "urgent"))

    pods = [pod("low", cpu=4, on="a"), pod("urgent", cpu=4, priority=9)]
    run = Run([node("a"), *pods], delete_preemptor)

    assert run.finish().node("low") == "a"
    assert all(
        claim.standing.soon for claim in run.simulation.engine.core.ledger.nodes[0].occupants
    )


def test_after_a_failed_bind_the_rest_are_planned_again_at_once_and_then_back_off():
    times = []

    def refuse(write):
        if isinstance(write, Bind) and write.target.name == "g-1":
            times.append(run.simulation.now - run.simulation.start)
            return Outcome(Result.REFUSED, "denied by a webhook", 403)
        return None

    waiting = pod("next", cpu=2, arrives_after="5s")
    run = Run([node("a"), group("g", 2), *members("g", 2, cpu=2), waiting], refuse, until="1m")

    state = run.finish()

    assert times[0] == times[1] < times[2]
    assert state.node("g-0") == state.node("next") == "a"


def test_no_member_goes_singly_while_the_minimum_may_still_be_undone():
    gate = Scripted("Gate", [], permit=Status(Code.WAIT, timeout_seconds=30))
    world = with_plugins({"Gate": gate}, node("a"), group("g", 2), *members("g", 3))

    assert world.settle() == {} and len(world.claims) == 2
    gate.handle.reject("g-0", "no")
    assert world.settle() == {} and world.claims == {}


def test_a_victim_that_waits_at_permit_gives_its_room_back_and_is_not_deleted():
    def permit(state, pod, node):
        return Status(Code.WAIT, timeout_seconds=300) if pod.name == "low" else None

    world = with_plugins(
        {"Gate": Scripted("Gate", [], permit=permit)}, node("a"), pod("low", cpu=4)
    )
    world.settle()
    world.add(pod("urgent", cpu=4, priority=9))

    assert world.settle() == {"urgent": "a"}


def test_a_victim_that_a_plugin_refuses_is_passed_over():
    def check(state, common, pod, victim):
        return Status(Code.PREEMPTION_FAIL if victim.name == "a1" else Code.PREEMPTION_NOT_SURE)

    collections = [{"plugins": [{"name": "Guard"}]}]
    config = {
        "apiVersion": "godelbinder.config.kubewharf.io/v1beta1",
        "kind": "GodelBinderConfiguration",
        "profile": {"plugins": {"victimChecking": {"pluginCollections": collections}}},
    }
    pods = [pod("a1", cpu=4, on="a"), pod("b1", cpu=4, on="b", priority=1)]
    plugins = {"Guard": Scripted("Guard", [], victim_checking=check)}
    world = ByHand(config, *nodes("ab"), *pods, pod("urgent", cpu=4, priority=9), plugins=plugins)

    assert [(type(each), each.target.name) for each in world.run()] == [(Delete, "b1")]


def test_a_victim_that_never_leaves_is_given_up_on():
    pods = [pod("a1", cpu=4, on="a"), pod("b1", cpu=4, on="b", priority=1)]
    world = ByHand(*nodes("ab"), *pods, pod("urgent", cpu=4, priority=9))
    [delete] = world.run()
    world.answer(delete)
    stuck = world.manifests["a1"]
    stuck["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:30Z"
    world.add(stuck)

    assert world.run(629) == []
    assert [(type(each), each.target.name) for each in world.run(1)] == [(Delete, "b1")]


@pytest.mark.parametrize("priority", [0, 5])
@pytest.mark.parametrize("spec", [{}, {"minResources": {"cpu": "9"}}])
def test_a_blocked_gang_sleeps_until_the_cluster_could_take_all_of_it(priority, spec, monkeypatch):
    running = [pod("big", cpu=2, on="b", priority=9), pod("small", cpu="500m", on="a")]
    cluster = [node("a"), node("b"), *running, *([] if spec else [node("c", cpu=2)])]
    hand = ByHand(*cluster, group("g", 2, **spec), *members("g", 2, cpu=3, priority=priority))
    assert hand.settle() == {}
    tries, attempt = [], PendingGang.attempt
    monkeypatch.setattr(PendingGang, "attempt", lambda gang: tries.append(gang) or attempt(gang))

    hand.delete("small")
    assert (hand.settle(), tries) == ({}, [])

    hand.delete("big")
    hand.add(node("d", cpu=1))
    assert sorted(hand.settle().values()) == ["a", "b"]
