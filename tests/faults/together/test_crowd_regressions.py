"""The smallest stories of the faults that showed only with many features at once."""

from functools import partial

import pytest

from moorage.kube.writes import Patch
from moorage.simulation.merging import merged
from tests.devices.scenes import GATED, TWO, Scene, having, queue
from tests.faults import facts
from tests.faults import world as faults
from tests.faults.line import Weather
from tests.faults.outcomes.test_mix_regressions import cluster, play
from tests.faults.stories import Story
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.bookings import booking, limited, under_maintenance
from tests.support.plans import protection
from tests.support.reservations import reservation


def test_a_preemptor_keeps_its_victims_devices_while_plans_on_the_node_change():
    scene = Scene(
        having(a=2),
        [protection(), k.priority_class("high", 9)],
        queue(preemption={"withinClusterQueue": "LowerPriority"}),
        k.job("victim", marks={"max-exec-time-seconds": "600"}, **TWO),
        b.pod("planned", arrives_after="5s", **TWO),
        k.job("urgent", priority="high", after="10s", **TWO),
        until="2m",
    )

    assert scene.bound("app=urgent") == 1


@pytest.mark.parametrize(("attach_time", "node"), [("5s", "a"), ("40s", None)])
def test_a_pod_whose_devices_are_slow_to_attach_does_not_run_into_a_booking(attach_time, node):
    host, pool = having(a=2)
    pool["metadata"]["annotations"] = {"moorage.dev/attach-time": attach_time}
    for device in pool["spec"]["devices"]:
        device |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    short = limited("short", 1.5, cpu=1, arrives_after="5s", **TWO)

    scene = Scene([host, pool], booking("all", 2, cpu=64), short, until="90s")

    assert scene.node("short") == node


def test_a_preemptor_does_not_count_on_the_victims_of_one_that_it_displaces():
    """`second` may evict the filler, and `first` may not. Without its room `first` cannot fit."""
    objects = [
        *cluster("aa"),
        b.pod("filler", cpu=2, on="n0"),
        k.job("resident", 4, priority="middle"),
        k.job("first", 4, parallelism=2, priority="high", after="10s"),
        k.job("second", 3, priority="low", priorityClassName="middle", after="20s"),
    ]

    assert not play(objects)


def test_a_place_survives_a_restart_beside_a_reservation_whose_expiry_was_not_written():
    world = World(
        k.queue(cpu=4),
        reservation("old", cpu=4, ttl="30s"),
        k.job("heir", 4, after="5s", **GATED),
        b.pod("stranger", cpu=4, arrives_after="35s"),
        nodes=[b.node("n", cpu=4)],
        until="40s",
    )
    world.change("Reservation", "old", {"status": {"phase": "Available", "nodeName": "n"}})

    world.restart()
    world.run("50s")

    assert world.get("Reservation", "old", "status", "phase") == "Failed"
    assert not world.get("Pod", "stranger", "spec").get("nodeName")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_deleted_pods_place_is_kept_for_its_replacement(restarts):
    world = World(
        k.queue(cpu=8),
        k.job("own", 4, terminationGracePeriodSeconds=30),
        k.job("rival", 4, after="15s"),
        b.pod("stranger", cpu=4, priority=9, preemptionPolicy="Never", arrives_after="15s"),
        nodes=[b.node("n", cpu=4)],
        until="10s",
    )
    server = world.simulation.server
    server.evict(next(each for each in server if each.kind.name == "Pod"), 30, "")
    world.run("11s")

    if restarts:
        world.restart()
    world.run("12s")
    assert world.holds() == ["n"]
    world.run("1m")

    assert (world.admitted(), world.bound("app=own")) == (["own"], 1)


def test_a_preemptor_does_not_start_beside_its_victim_in_the_room_of_an_absent_daemon():
    world = World(
        k.priority_class("high", 9),
        k.queue(cpu=9, preemption={"withinClusterQueue": "LowerPriority"}),
        k.job("victim", 1, terminationGracePeriodSeconds=30),
        k.job("urgent", 3, priority="high", after="10s"),
        b.pod("agent", cpu=1, on="n", terminationGracePeriodSeconds=0),
        nodes=[b.node("n", cpu=4)],
        until="5s",
    )
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}
    world.change("Pod", "agent", {"metadata": {"ownerReferences": [owner | {"controller": True}]}})
    world.run("6s").delete("Pod", "agent")

    world.run("12s")

    assert world.admitted() == ["urgent"]
    assert world.says("victim", "Evicted") == ("True", "Preempted")


def test_a_preemptor_that_is_held_up_does_not_run_into_maintenance():
    """Its limit would end in time, but the process is paused while its victim leaves."""

    def pause():
        world._asleep_until = world.start + 60

    node, *rest = cluster("a")
    shape = {"cpu": 4, "terminationGracePeriodSeconds": 10}
    limit = {"max-exec-time-seconds": "80"}
    heir = k.job("heir", after="5s", marks=limit, priorityClassName="high", **shape)
    objects = [under_maintenance(node, 2, 3), *rest, b.pod("victim", on="n0", **shape), heir]
    world = faults.World(0, story=Story([], objects, []))
    world.weather = Weather()
    world.server.clock.after(7, pause)

    assert not world.play()


def victim_after(change, objects):
    """Change the cluster as `victim` is marked. The mark lands a second later."""
    world = faults.World(0, story=Story([], objects, []))
    world.weather = Weather()
    send, marks = world._send, []

    def send_marks_late(writes):
        for write, known in writes:
            is_mark = type(write) is Patch and facts.is_victim(write.body)
            if is_mark:
                marks.append(write.target.name)
                change(world.server, {each.ref.name: each for each in world.server})
            world.server.clock.after(int(is_mark), partial(send, [(write, known)]))

    world._send = send_marks_late
    world._play_until(world.start + 180)
    assert marks == ["victim"]
    return facts.named("Pod", "victim", world.truth())


def call_off(server, named):
    server.delete(named["wide"])


def put_off(server, named):
    first = named["first"]
    server.update(first, merged(first.body, {"spec": {"activeDeadlineSeconds": 3000}}))


@pytest.mark.parametrize(
    ("cause", "change"), [("plan", call_off), ("plan", put_off), ("booking", call_off)]
)
def test_a_victim_is_spared_if_the_start_that_it_was_marked_for_is_off(cause, change):
    victim = b.pod("victim", cpu=2, arrives_after="10s")
    if cause == "plan":
        wide = b.pod("wide", cpu=4, priorityClassName="high", arrives_after="5s")
        first = limited("first", 2, cpu=2, priorityClassName="high")
        objects = [protection(), first, wide]
    else:
        objects = [booking("wide", 2, ttl="120s", priorityClassName="high")]

    left = victim_after(change, [*cluster("a"), *objects, victim])

    assert left
    assert not (facts.is_leaving(left) or facts.is_victim(left))


def test_a_marked_victim_goes_for_the_heir_to_its_room_only_once_that_is_on_record():
    """The booking is called off while the mark is on its way, and a pod then waits for the room."""
    objects = [booking("wide", 2, ttl="120s", priorityClassName="high"), *cluster("a")]
    victim = b.pod("victim", cpu=2, arrives_after="10s")
    heir = b.pod("heir", cpu=4, priorityClassName="high", arrives_after="86s")
    world = faults.World(0, story=Story([], [*objects, victim, heir], []))
    world.weather, send, order = Weather(), world._send, []

    def note_and_send(name, *sent):
        order.append(name)
        send([sent])

    def send_late(writes):
        for write, known in writes:
            body, after = getattr(write, "body", {}), world.server.clock.after
            if type(write) is Patch and facts.is_victim(body):
                world.server.delete(next(e for e in world.server if e.ref.name == "wide"))
                after(3, partial(note_and_send, "mark", write, known))
            elif "nominatedNodeName" in body.get("status", ()):
                after(8, partial(note_and_send, "nomination", write, known))
            else:
                note_and_send(type(write).__name__, write, known)

    world._send = send_late
    world._play_until(world.start + 180)

    steps = [each for each in order if each != "Patch"]
    assert steps[:5] == ["Bind", "mark", "nomination", "Delete", "Bind"]


def test_a_victim_is_spared_if_its_booking_expires_while_it_is_marked():
    def pause(server, _):
        server.clock.now += 60

    objects = [*cluster("a"), booking("wide", 2, ttl="10s", priorityClassName="high")]

    left = victim_after(pause, [*objects, b.pod("victim", cpu=2, arrives_after="10s")])

    assert left
    assert not (facts.is_leaving(left) or facts.is_victim(left))
