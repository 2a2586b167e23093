"""Faults that seeds have found, each cut down to the few objects and writes that show it."""

import itertools

import pytest

from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.kube.writes import Bind, Delete, Outcome, Patch, Result
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.descheduling import helpers as d
from tests.faults.line import Weather
from tests.faults.stories import Story
from tests.faults.world import World
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.acceptance import START, State
from tests.support.plans import planned, protection
from tests.support.reservations import ALLOCATED, joined, reservation

LOST, UNSENT = Outcome(Result.IN_DOUBT), Outcome(Result.REFUSED)

_CLASS = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
_CLAIM = {"storageClassName": "cloud", "resources": {"requests": {"storage": "1Gi"}}}
CLOUD_VOLUME = (
    b.manifest("storage.k8s.io/v1", "StorageClass", "cloud", **_CLASS),
    b.manifest("v1", "PersistentVolumeClaim", "data", spec=_CLAIM),
)
VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


class Crash(Exception):
    pass


def play(*objects, when=lambda write: False, then=None, times=1, until="5m"):
    """`then(simulation, write)` answers in the server's stead, the first `times` that `when` holds.

    It may return None, to let the write through, or raise `Crash`. `times=None` means always.
    """
    simulation = Simulation(read_objects(objects, "case"), options_from(START, until, "spread"))
    carry_out, left = simulation.connection.carry_out, [None] * (times or 1)

    def spoiled(write):
        if (left or times is None) and when(write):
            del left[-1:]
            return then(simulation, write) or carry_out(write)
        return carry_out(write)

    simulation.connection.carry_out = spoiled
    try:
        simulation.run()
    except Crash:
        simulation.start_engine()
        simulation.run()
    assert then is None or not left, "the write never came"
    return State([each.body for each in simulation.server])


def binds(name):
    return lambda write: isinstance(write, Bind) and write.target.name == name


def patches(kind, text):
    return lambda w: isinstance(w, Patch) and w.target.kind.name == kind and text in str(w.body)


def remove(simulation, name, type_=Pod):
    simulation.server.remove(next(x for x in simulation.server[type_] if x.ref.name == name))


@pytest.mark.parametrize("outcome", [LOST, UNSENT, Outcome(Result.REFUSED, "throttled", 429)])
def test_a_gang_keeps_the_room_of_a_member_whose_bind_is_lost(outcome):
    gang = [g.group("g", 2), *g.members("g", 2, cpu=2)]

    state = play(
        *(b.node("a"), *gang, b.pod("stranger", cpu=2)),
        when=binds("g-1"),
        then=lambda *_: outcome,
        times=3,
    )

    assert state.nodes("app=g") == ["a", "a"]


@pytest.mark.parametrize("dialect", ["plugins", "godel"])
def test_a_gang_that_a_crash_cut_in_two_is_finished_first(dialect):
    def crash(simulation, write):
        simulation.server.create(reservation("rival", cpu=2))
        raise Crash

    gang = [g.group("g", 2, dialect), *g.members("g", 2, dialect, cpu=2)]

    state = play(b.node("a"), *gang, when=binds("g-1"), then=crash)

    assert state.nodes("app=g") == ["a", "a"]


@pytest.mark.parametrize("is_gang", [False, True])
def test_a_planned_start_outlasts_a_crash_that_loses_the_bind(is_gang):
    def lose(simulation, write):
        def crash():
            simulation.round_listeners.clear()
            raise Crash

        # The step's other writes land first.
        simulation.round_listeners.append(crash)
        return LOST

    first = b.pod("first", cpu=2, on="a", runs_for="50s", activeDeadlineSeconds=600)
    wide = [g.group("g", 2), *g.members("g", 2, cpu=2)] if is_gang else [b.pod("g-0", cpu=4)]
    # Its short limit puts it first, unless the wide unit still has its plan.
    rival = b.pod("rival", cpu=3, arrives_after="10s", activeDeadlineSeconds=3000)
    objects = [protection(), b.node("a"), first, *wide, rival]

    state = play(*objects, when=lambda write: type(write) is Bind, then=lose, times=1 + is_gang)

    assert (state.node("g-0"), state.node("rival")) == ("a", None)
    assert not planned(state, *(("g", "PodGroup") if is_gang else ("g-0", "Pod")))


def test_a_preemptor_keeps_its_room_when_its_bind_is_lost():
    low, urgent = b.pod("low", cpu=4, on="a"), b.pod("urgent", cpu=4, priority=9)
    rival = b.pod("rival", cpu=4, priority=9, arrives_after="1s")

    state = play(b.node("a"), low, urgent, rival, when=binds("urgent"), then=lambda *_: LOST)

    assert state.node("urgent") == "a"


def test_a_nomination_is_taken_back_when_the_bind_fails_for_good():
    def refuse(simulation, write):
        remove(simulation, "a", Node)
        return Outcome(Result.REFUSED, "denied", 403)

    pods = b.pod("low", cpu=4, on="a"), b.pod("urgent", cpu=4, priority=9)

    state = play(b.node("a"), *pods, when=binds("urgent"), then=refuse)

    assert "nominatedNodeName" not in state.get("Pod", "urgent", "status")


@pytest.mark.parametrize(
    ("when", "outcome"),
    [(patches("Pod", "DisruptionTarget"), None), (lambda w: isinstance(w, Delete), UNSENT)],
)
def test_a_victim_is_spared_if_its_preemptor_goes_before_it_is_deleted(when, outcome):
    pods = b.pod("low", cpu=4, on="a"), b.pod("urgent", cpu=4, priority=9)

    state = play(b.node("a"), *pods, when=when, then=lambda s, _: remove(s, "urgent") or outcome)

    assert state.node("low") == "a"
    assert state.cond("Pod", "low", "DisruptionTarget") == "False"


def test_a_nomination_whose_victim_was_never_deleted_does_not_take_a_slot_after_a_restart():
    def crash(simulation, write):
        raise Crash

    state = play(
        *(b.node("a"), b.pod("low", cpu=2, on="a")),
        *(p.pod_template(cpu=2), p.request(class_name=p.CHECK, worker=1)),
        b.pod("urgent", cpu=2, priority=9, arrives_after="10s"),
        p.consumer("consumer", cpu=2, arrives_after="2m"),
        when=patches("Pod", "DisruptionTarget"),
        then=crash,
    )

    assert state.node("urgent") == state.node("consumer") == "a"


def test_only_one_pod_of_a_job_gets_a_single_use_reservation():
    job = k.job("web", 1, parallelism=2, after="10s")

    state = play(b.node("a"), reservation("r", once=True, cpu=2), k.flavor(), *k.queue(cpu=4), job)

    assert sorted(str(joined(pod)) for pod in state.items("Pod")) == ["None", "r"]


def test_a_status_in_doubt_that_lands_after_it_was_given_up_is_corrected():
    def land_late(simulation, write):
        simulation.server.clock.after(9, lambda: simulation.connection.carry_out(write))
        return LOST

    waiting = k.until("10500ms", k.workload("w", 9, after="10s"))

    state = play(
        *(b.node("a"), k.flavor(), *k.queue(cpu=4), waiting),
        when=patches("LocalQueue", "'pendingWorkloads': 1"),
        then=land_late,
    )

    assert state.get("LocalQueue", "team", "status", "pendingWorkloads") == 0


@pytest.mark.parametrize(
    "when", [patches("Machine", "delete-machine"), patches("MachineDeployment", "'replicas': 0")]
)
def test_a_node_that_never_came_is_cancelled_though_a_write_was_not_sent(when):
    waiting = p.timed(b.pod("p", cpu=1), deleted="1m")

    state = play(p.group(stock=0), waiting, when=when, then=lambda *_: UNSENT, until="30m")

    assert state.get("MachineDeployment", "pool", "spec", "replicas") == 0


def test_preemptors_that_displace_one_another_come_to_rest():
    def arrive(simulation, write):
        simulation.server.create(b.pod("high", cpu=2, priority=20))
        return UNSENT

    running = [
        b.pod("a1", cpu=2, on="a"),
        b.pod("a2", cpu=2, on="a"),
        b.pod("b1", cpu=3, on="b"),
    ]

    state = play(
        *(b.node("a"), b.node("b"), *running, b.pod("middle", cpu=3, priority=10)),
        when=patches("Pod", "nominatedNodeName"),
        then=arrive,
    )

    assert state.node("high") and state.node("middle")


def test_a_preemptor_keeps_its_room_when_the_write_for_its_volume_is_lost():
    state = play(
        *CLOUD_VOLUME,
        *(b.node("a"), b.pod("low", cpu=4, on="a")),
        b.pod("urgent", cpu=4, priority=9, volumes=VOLUMES),
        b.pod("rival", cpu=4, priority=9, arrives_after="1s"),
        when=patches("PersistentVolumeClaim", "selected-node"),
        then=lambda *_: LOST,
    )

    assert state.node("urgent") == "a"


def test_a_gang_gets_a_new_node_once_the_rest_of_it_fits_on_the_old_ones():
    gang = [g.group("g", 2), *g.members("g", 2, cpu=3)]

    state = play(b.node("a"), b.pod("first", cpu=4, on="a", runs_for="1m"), p.group(most=1), *gang)

    assert state.bound("app=g") == 2


def test_a_single_use_reservation_whose_member_has_finished_is_not_placed_again():
    booked = reservation("r", once=True, cpu=2)
    booked["metadata"]["uid"] = "r-uid"
    marks = {ALLOCATED: '{"name": "r", "uid": "r-uid"}'}
    member = b.pod(
        "member",
        cpu=1,
        on="a",
        labels={"app": "web"},
        annotations=marks,
        status={"phase": "Succeeded"},
    )

    state = play(b.node("a", unschedulable=True), b.node("b"), booked, member)

    assert state.get("Reservation", "r", "status", "phase") == "Succeeded"


def test_a_consumer_whose_bind_is_in_doubt_is_not_evicted_for_its_slot():
    state = play(
        *(b.node("a"), p.pod_template(cpu=4), p.request(class_name=p.CHECK, worker=1)),
        *(p.consumer("consumer", cpu=4), b.pod("urgent", cpu=4, priority=9, arrives_after="1s")),
        when=binds("consumer"),
        then=lambda *_: LOST,
        times=2,
        until="20s",
    )

    assert not state.node("urgent")


def test_victims_are_spared_if_a_member_of_the_preempting_gang_goes_first():
    gang = [g.group("g", 2), *g.members("g", 2, cpu=2, priority=9)]

    state = play(
        *(b.node("a"), b.pod("low", cpu=4, on="a"), *gang),
        when=patches("Pod", "DisruptionTarget"),
        then=lambda simulation, _: remove(simulation, "g-1"),
    )

    assert state.node("low") == "a"


def test_a_simulated_volume_is_made_once_its_node_is_back():
    def replace_node(simulation, write):
        remove(simulation, "a", Node)
        simulation.server.clock.after(5, lambda: simulation.server.create(b.node("a")))

    state = play(
        *(*CLOUD_VOLUME, b.node("a"), b.pod("p", volumes=VOLUMES)),
        when=patches("PersistentVolumeClaim", "selected-node"),
        then=replace_node,
    )

    assert state.node("p") == "a"


def test_the_rest_of_a_gang_does_not_join_a_single_use_reservation_that_is_used_up():
    status = {"phase": "Available", "nodeName": "a", "allocatable": {"cpu": "2"}}
    booked = reservation("r", app="g", once=True, cpu=2, status=status)
    booked["metadata"]["uid"] = "r-uid"
    marks = {ALLOCATED: '{"name": "r", "uid": "r-uid"}'}
    first = g.member("g-0", cpu=1, on="a", annotations=marks, status={"phase": "Succeeded"})

    state = play(b.node("a"), booked, g.group("g", 2), first, g.member("g-1", cpu=1))

    assert [joined(pod) for pod in state.items("Pod")] == ["r", None]


def test_a_preemptor_keeps_its_room_while_the_last_delete_of_its_victim_may_land():
    def land_the_last_one_late(simulation, write):
        if next(tries) < 3:
            return UNSENT
        simulation.server.clock.after(0.5, lambda: remove(simulation, "low"))
        return LOST

    tries = itertools.count(1)
    pods = b.pod("low", cpu=4, on="a"), b.pod("urgent", cpu=4, priority=9), b.pod("rival", cpu=4)

    state = play(
        *(b.node("a"), *pods),
        when=lambda write: isinstance(write, Delete),
        then=land_the_last_one_late,
        times=3,
        until="20s",
    )

    assert state.node("urgent") == "a"


def test_a_migration_reserves_nothing_for_a_pending_pod_that_is_bound_before_it_begins():
    def bind(simulation, write):
        server = simulation.server
        server.create(b.node("b"))
        server.patch(server[Pod].get("web-1", "default"), {"spec": {"nodeName": "b"}})
        server[Reservation].listen(lambda old, new: made.append(new))

    made = []

    state = play(
        *(b.node("a", cpu=1), *d.pods("web", ["a", None]), d.job("j", "web-1")),
        when=patches("PodMigrationJob", "passed-arbitration"),
        then=bind,
    )

    assert not made and state.get("PodMigrationJob", "j", "status", "phase") == "Succeeded"


@pytest.mark.parametrize("dialect", ["plugins", "volcano", "godel"])
def test_a_gang_that_lacks_a_member_at_a_restart_loses_its_nominations(dialect):
    members = g.members("g", 2, dialect, cpu=1, status={"nominatedNodeName": "a"})

    state = play(b.node("a"), g.group("g", 3, dialect), *members)

    assert "nominatedNodeName" not in str(state.items("Pod"))


def test_a_nomination_is_not_ousted_for_victims_that_only_it_may_evict():
    def wants_port(name, app, **rest):
        return b.pod(name, cpu=1, host_port=80, labels={"app": app}, **rest)

    objects = [
        *(b.node("a"), reservation("r", cpu=2, ttl="0s"), wants_port("member", "web")),
        wants_port("owner", "web", priority=5, arrives_after="10s"),
        wants_port("stranger", "db", priority=9, arrives_after="10s"),
    ]
    world = World(0, story=Story([], objects, []))
    world.weather = Weather()

    assert not world.play()


def test_nobody_is_evicted_on_the_strength_of_an_eviction_that_may_yet_be_called_off():
    def call_off(simulation, write):
        simulation.server.clock.after(0.5, lambda: remove(simulation, "high"))
        return UNSENT

    state = play(
        *(b.node("a"), b.pod("peer", cpu=3, on="a", priority=5), b.pod("low", cpu=1, on="a")),
        *(b.pod("high", cpu=2, priority=9), b.pod("middle", cpu=2, priority=5)),
        when=lambda w: patches("Pod", "nominatedNodeName")(w) and w.target.name == "high",
        then=call_off,
    )

    assert state.node("low") == state.node("peer") == "a"
