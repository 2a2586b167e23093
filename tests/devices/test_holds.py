"""Devices are part of every hold, and are what preemption and moves can free."""

import pytest

from moorage.disruption.preemption.victims import NodeSearch
from tests.descheduling import helpers as moves
from tests.devices.scenes import HOLDERS, ONE, TWO, Scene, attribute, having, queue
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.bookings import booking, limited, time_at
from tests.support.plans import planned, protection, started
from tests.support.reservations import reservation

restarts = pytest.mark.parametrize("restarts", [False, pytest.param(True, marks=pytest.mark.slow)])
WEB = {"labels": {"app": "web"}}


def stranger(name="stranger", after="30s", **rest):
    return b.pod(name, arrives_after=after, **(ONE | rest))


def resumed(scene, restarts, until):
    if restarts:
        scene.restart()
    return scene.run(until)


holders = pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)


@restarts
@holders
def test_a_hold_keeps_its_devices_from_strangers_and_writes_no_claim(holder, restarts):
    scene = Scene(having(a=3), holder(), stranger("p"), stranger("q"), until="10s")

    resumed(scene, restarts, "1m")

    assert (scene.node("p"), scene.node("q"), len(scene.in_use())) == ("a", None, 1)
    assert sorted(scene.held() + scene.in_use()) == [("a", f"gpu-{n}") for n in range(3)]


@holders
def test_a_hold_whose_device_vanishes_chooses_again(holder):
    scene = Scene(having(a=3), holder(), stranger(), until="10s")
    left = [d.device("gpu-1"), d.device("gpu-2")]

    scene.change("ResourceSlice", f"a-{d.DRIVER}", {"spec": {"devices": left}})

    assert scene.run("1m").held() == [("a", "gpu-1"), ("a", "gpu-2")]
    assert scene.pending("stranger")


def test_a_place_that_loses_its_devices_moves_and_a_reservation_warns():
    place = Scene(having(a=2, b=2), HOLDERS["place"](), until="10s")
    kept = Scene(having(a=2, b=2), HOLDERS["Reservation"](), until="10s")
    for scene in (place, kept):
        scene.delete("ResourceSlice", f"a-{d.DRIVER}")

    assert place.run("1m").held() == [("b", "gpu-0"), ("b", "gpu-1")]
    assert "devices" in kept.run("1m").events("ReservedRoomTaken")[0]["message"]


@restarts
def test_devices_return_to_a_reservation_with_no_gap(restarts):
    first = b.pod("first", arrives_after="10s", runs_for="1m", **WEB, **ONE)
    strangers = [stranger(f"s{n}", runs_for=f"{n + 1}0s") for n in range(2)]
    later = [stranger("t", "100s"), stranger("u", "100s"), stranger("second", "2m", **WEB, **TWO)]
    scene = Scene(having(a=3), reservation("r", **TWO), first, strangers, later, until="35s")

    resumed(scene, restarts, "3m")

    assert (scene.node("second"), scene.node("t"), scene.node("u")) == ("a", "a", None)


@restarts
def test_a_jobs_next_pod_gets_the_devices_of_the_last(restarts):
    job = k.job("train", completions=3, runs_for="1m", **TWO)
    scene = Scene(having(a=2), queue(), job, stranger(), until="40s")

    assert resumed(scene, restarts, "170s").pending("stranger") and scene.bound("app=train") == 1
    assert scene.run("4m").node("stranger") == "a"


def test_a_workload_gets_no_quota_until_there_are_devices():
    scene = Scene(
        having(a=2),
        queue(),
        b.pod("p", runs_for="1m", **ONE),
        k.job("j", after="5s", **TWO),
        until="30s",
    )
    assert not scene.admitted() and "cannot allocate all claims" in scene.why("j")
    assert scene.run("2m").nodes("app=j") == ["a"]


@restarts
def test_reservations_that_differ_in_their_selectors_all_come_back(restarts):
    devices = [d.device(name, {"model": name}) for name in ("big", "small")]
    picky = d.claim_template("big", d.request(where=f"{attribute('model')} == 'big'"))
    scene = Scene(
        having(a=devices),
        picky,
        g.later(b.pod("early", **d.from_template("big")), deleted="20s"),
        reservation("any", arrives_after="10s", **ONE),
        reservation("picky", app="other", arrives_after="30s", **d.from_template("big")),
        stranger(after="90s"),
        until="1m",
    )
    assert resumed(scene, restarts, "2m").held() == [("a", "big"), ("a", "small")]


@restarts
def test_a_preemptor_gets_its_victims_devices_and_the_free_one_beside_them(restarts):
    low = [b.pod("low", **ONE), b.pod("mid", priority=5, **ONE)]
    urgent = b.pod("urgent", priority=9, arrives_after="10s", **TWO)
    scene = Scene(having(a=3), low, urgent, stranger(after="20s"), until="15s")

    assert resumed(scene, restarts, "30s").pending("stranger") and len(scene.held()) == 2
    assert scene.run("1m").nodes() == ["a", "a"] and g.victims(scene) == ["low"]
    assert scene.node("urgent")


@pytest.mark.parametrize(("priorities", "victims"), [((0, 0), ["p0", "p1"]), ((0, 9), [])])
def test_a_shared_claim_is_freed_only_with_all_its_pods(priorities, victims):
    pods = [b.pod(f"p{n}", priority=each, **d.sharing("c")) for n, each in enumerate(priorities)]
    scene = Scene(having(a=1), d.claim("c"), pods, stranger("urgent", priority=5))
    assert (g.victims(scene), bool(scene.node("urgent"))) == (victims, bool(victims))


def test_a_victim_frees_a_claim_that_listed_it_without_a_uid():
    claim = d.allocated(d.claim("c"), "a", "gpu-0", to={"low": ""})
    low = b.pod("low", on="a", **d.sharing("c"))
    assert Scene(having(a=1), claim, low, stranger("urgent", priority=5)).node("urgent") == "a"


def test_a_victims_replacement_does_not_take_the_claim_back():
    web = b.deployment("web", **d.sharing("c"))
    scene = Scene(having(a=1), d.claim("c"), web, stranger("urgent", priority=5))
    assert (scene.node("urgent"), len(g.victims(scene)), scene.bound("app=web")) == ("a", 1, 0)


def test_a_gang_evicts_for_all_its_devices_or_for_none():
    low = [b.pod(f"low-{n}", **ONE) for n in range(4)]

    def victims(size):
        gang = g.members("g", size, priority=9, arrives_after="10s", **ONE)
        scene = Scene(having(a=2, b=2), low, g.group("g", size), gang)
        return len(g.victims(scene)), scene.bound("app=g")

    assert (victims(3), victims(5)) == ((3, 3), (0, 0))


def test_a_workload_preempts_another_for_its_devices():
    jobs = [k.job("low", **TWO), k.job("high", priority="high", after="10s", **ONE)]
    lower = queue(preemption={"withinClusterQueue": "LowerPriority"})
    scene = Scene(having(a=2), lower, k.priority_class("high", 9), jobs)
    assert (scene.admitted(), scene.nodes("app=high")) == (["high"], ["a"])


@restarts
def test_a_pod_is_moved_only_to_held_devices(restarts):
    nodes = [*having(a=2), *(k.at("5s", each) for each in having(b=0, c=1))]
    web = b.deployment("web", replicas=2, **ONE)
    web["kind"] = "StatefulSet"
    move = k.at("1m", moves.job("move", "web-0"))
    scene = Scene(
        nodes, web, move, stranger(after="70s", nodeSelector={b.HOSTNAME: "c"}), until="61s"
    )

    assert resumed(scene, restarts, "4m").node("web-0") == "c" and scene.pending("stranger")


def moving_web(claim, *others):
    """Move the one pod of three that names the claim from node a."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "w"}
    pods = [b.pod("web-0", cpu=1, **WEB, **d.sharing("c")), *(b.pod(n, **WEB) for n in "xy")]
    for each in pods:
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    nodes = [*having(a=1), *(k.at("5s", each) for each in having(b=1))]
    return Scene(nodes, claim, pods, k.at("1m", moves.job("move", "web-0")), *others, until="61s")


@restarts
def test_the_only_pod_of_a_named_claim_is_moved_and_the_claim_with_it(restarts):
    scene = moving_web(d.claim("c"), stranger(after="70s", nodeSelector={b.HOSTNAME: "b"}))

    assert resumed(scene, restarts, "4m").in_use() == [("b", "gpu-0")]
    assert scene.pending("stranger") and scene.nodes("app=web") == ["a", "a", "b"]


def test_a_pod_is_not_moved_if_its_claim_would_stay_or_another_pod_waits_for_that():
    kept = d.allocated(d.claim("c"), "a", "gpu-0")
    del kept["metadata"]["finalizers"]
    waiting = b.pod("big", cpu=64, arrives_after="10s", **d.sharing("c"))
    for scene in (moving_web(kept), moving_web(d.claim("c"), waiting)):
        assert scene.run("4m").node("web-0") == "a" and not scene.events("Descheduled")


def test_a_pod_that_its_claim_pins_is_not_moved():
    web = b.deployment("web", replicas=2, **d.sharing("c"))
    web["kind"] = "StatefulSet"
    scene = Scene(having(a=1, b=1), d.claim("c"), web, k.at("1m", moves.job("move", "web-0")))
    assert scene.nodes() == ["a", "a"] and not scene.events("Descheduled")
    assert "resourceclaim not available" in str(scene.items("PodMigrationJob"))


def test_defragmentation_gathers_the_devices_that_a_pod_needs():
    small = [b.deployment(name, cpu=1, **ONE) for name in ("x", "y")]
    policy = moves.policy({"Defragment": {}})
    scene = Scene(having(a=2, b=2), policy, small, stranger("wide", **TWO), until="10m")
    assert scene.node("wide") and len(scene.in_use()) == 4


@restarts
def test_a_plan_keeps_devices_from_long_pods_and_not_from_short_ones(restarts):
    others = [limited(f"for-{n}", n, arrives_after=at, **ONE) for n, at in ((90, "3m"), (30, "5m"))]
    wide = b.pod("wide", arrives_after="1m", **TWO)
    first = limited("first", 60, **ONE)
    scene = Scene(having(a=2), protection(), first, wide, others, until="2m")

    resumed(scene, restarts, "4m")

    assert planned(scene, "wide", "Pod") == time_at(60)
    assert "planned for Pod default/wide" in scene.told("for-90")
    assert (scene.run("6m").node("for-30"), scene.node("for-90")) == ("a", None)
    assert started(scene.run("61m"), "wide", "Pod") == time_at(60)


def test_a_plan_takes_the_devices_that_are_busy_and_leaves_the_free_one():
    busy = [g.later(b.pod("brief", **ONE), deleted="30s"), limited("first", 60, **TWO)]
    wide = b.pod("wide", arrives_after="1m", **TWO)
    scene = Scene(having(a=3), protection(), busy, wide, stranger(after="2m"))
    assert planned(scene, "wide", "Pod") == time_at(60) and scene.node("stranger") == "a"


@restarts
def test_a_booking_has_its_devices_at_its_start(restarts):
    pods = [limited(f"for-{n}", n, arrives_after="2m", **ONE) for n in (90, 91, 30)]
    owner = stranger("owner", "61m", **WEB, **TWO)
    scene = Scene(having(a=3), booking("r", 60, **TWO), pods, owner, until="1m")

    resumed(scene, restarts, "3m")

    assert [scene.node(f"for-{n}") for n in (90, 91, 30)] == ["a", None, "a"]
    assert scene.run("62m").node("owner") == "a" and scene.pending("for-91")


@restarts
@pytest.mark.parametrize(("other_ends", "victims"), [(None, ["low"]), ("5m", [])])
def test_a_booking_evicts_only_if_no_device_is_free_by_its_start(other_ends, victims, restarts):
    pods = [stranger("mid", priority=5, runs_for=other_ends), stranger("low", "1m")]
    scene = Scene(having(a=2), booking("r", 10, priority=9, **ONE), pods, until="2m")

    assert scene.bound() == 2 and g.victims(resumed(scene, restarts, "11m")) == victims
    assert sorted(scene.held() + scene.in_use()) == [("a", "gpu-0"), ("a", "gpu-1")]


def test_the_cheapest_victim_is_found_without_judging_every_node(monkeypatch):
    judged, choose = [], NodeSearch.choose
    monkeypatch.setattr(NodeSearch, "choose", lambda *given: judged.append(1) or choose(*given))
    pods = [b.pod(f"p{n}", priority=1 + (n + 5) % 12, **ONE) for n in range(12)]
    nodes = having(**{f"n{n}": 1 for n in range(12)})

    scene = Scene(nodes, pods, b.pod("no-device"), stranger("urgent", priority=99))

    assert g.victims(scene) == ["p7"] and len(judged) <= 2
