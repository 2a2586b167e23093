"""The writes for a pod's claims: their order, and what a crash or a fault at each one leaves."""

import itertools
from contextlib import suppress

import pytest

from moorage.kube.device_claims import ResourceClaim
from moorage.kube.writes import Bind, Create, Outcome, Patch, Result
from moorage.plugins import Code, Status
from tests.binder.support import Scripted, with_plugins
from tests.devices.scenes import BASICS, HOLDERS, ONE, TWO, Scene, having, queue
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.bookings import booking, limited
from tests.support.devices.audit import leaks
from tests.support.plans import planned, protection

BACKED = d.device_class("backed", extendedResourceName="nvidia.com/gpu")
WORK = {
    "template": [b.pod("p", **ONE)],
    "gang": [g.group("g", 2), *g.members("g", 2, **ONE)],
    "shared": [d.claim("c"), b.pod("p", **d.sharing("c")), b.pod("q", **d.sharing("c"))],
    "extended": [BACKED, b.pod("p", gpus=1)],
}
work = pytest.mark.parametrize("work", WORK.values(), ids=WORK)


class Crash(Exception):
    pass


def kind_of(write):
    if isinstance(write, Bind):
        return "bind"
    if isinstance(write, Create):
        return "create"
    if isinstance(write, Patch) and write.target.kind is ResourceClaim.KIND:
        return write.subresource or "finalizer"
    return "pod" if isinstance(write, Patch) and "extendedRes" in str(write.body) else ""


def intercepted(objects, answer, *others):
    """A scene that is about to start. `answer(kind, carry_out)` stands in for these writes."""
    scene = Scene(
        having(a=2), *others, [g.later(each, arrives="2s") for each in objects], until="1s"
    )
    connection = scene.simulation.connection
    carry_out = connection.carry_out
    connection.carry_out = lambda write: (
        answer(kind, lambda: carry_out(write)) if (kind := kind_of(write)) else carry_out(write)
    )
    return scene


def assert_untouched(scene):
    assert not scene.in_use()
    assert not any(each["metadata"].get("finalizers") for each in scene.items("ResourceClaim"))
    assert not any("extended" in each["metadata"]["name"] for each in scene.items("ResourceClaim"))
    assert not any(each["status"].get("extendedResourceClaimStatus") for each in scene.items("Pod"))


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("gang", ["finalizer", "finalizer", "status", "status", "bind", "bind"]),
        ("extended", ["create", "finalizer", "status", "pod", "bind"]),
    ],
)
def test_the_writes_come_in_their_order(name, order):
    log = []
    intercepted(WORK[name], lambda kind, carry_out: log.append(kind) or carry_out()).run("1m")
    assert log == order


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("has_room", [True, False])
@work
def test_a_crash_after_any_write_leaks_nothing(work, has_room):
    for last in itertools.count(1):
        count = itertools.count(1)

        def answer(kind, carry_out, last=last, count=count):
            outcome = carry_out()
            if next(count) == last:
                raise Crash(kind)
            return outcome

        scene = intercepted(work, answer)
        with pytest.raises(Crash) as crash:
            scene.run("1m")
        if str(crash.value) == "bind":
            break
        scene.change("Node", "a", {"spec": {"unschedulable": not has_room}})
        scene.restart()
        assert not list(leaks(scene.run("2m").objects))
        assert scene.bound() == len(scene.items("Pod")) * has_room
        if not has_room:
            assert_untouched(scene)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("lands", [True, False])
@work
def test_a_write_in_doubt_is_seen_through(work, lands):
    doubted = set()

    def answer(kind, carry_out):
        if kind in doubted:
            return carry_out()
        doubted.add(kind)
        return (lands and carry_out(), Outcome(Result.IN_DOUBT, "timeout"))[1]

    scene = intercepted(work, answer).run("5m")

    assert scene.bound() == len(scene.items("Pod")) and not list(leaks(scene.objects))


@work
def test_refused_binds_give_the_devices_back(work):
    refusal = Outcome(Result.REFUSED, "a webhook says no", 403)
    scene = intercepted(work, lambda kind, carry_out: refusal if kind == "bind" else carry_out())
    assert_untouched(scene.run("2500ms"))
    assert "a webhook says no" in scene.told(scene.items("Pod")[0]["metadata"]["name"])


def test_no_member_is_bound_if_one_claim_cannot_be_written():
    count, refusal = itertools.count(1), Outcome(Result.REFUSED, "forbidden", 403)
    scene = intercepted(
        WORK["gang"], lambda kind, go: refusal if kind == "status" and next(count) == 2 else go()
    )
    assert_untouched(scene.run("2500ms"))
    assert not scene.bound() and scene.run("1m").bound() == 2


def test_devices_stay_taken_while_the_write_for_a_deleted_pod_may_land():
    delayed = []

    def answer(kind, carry_out):
        if kind != "status" or delayed:
            return carry_out()
        delayed.append(carry_out)
        return Outcome(Result.IN_DOUBT, "timeout")

    first = [d.claim("c", d.request(2)), g.later(b.pod("p", **d.sharing("c")), deleted="3s")]
    scene = intercepted([*first, b.pod("q", **ONE)], answer)

    assert scene.run("8s").pending("q")
    assert delayed[0]().result is Result.DONE
    assert scene.run("1m").node("q") == "a" and len(scene.in_use()) == 1


@pytest.mark.parametrize("crashes", [True, False])
@pytest.mark.parametrize("kind", ["place", "slot"])
def test_a_hold_outlives_the_claim_that_its_pod_left_on_its_devices(kind, crashes):
    def answer(write, carry_out):
        if write != "bind":
            return carry_out()
        if crashes and not next(binds):
            raise Crash
        return Outcome(Result.REFUSED, "a webhook says no", 403)

    binds, rival = itertools.count(), b.pod("rival", arrives_after="3s", **ONE)
    holder = [k.job("j", **TWO)]
    if kind == "slot":
        holder = [*HOLDERS["slot"](), p.consumer("consumer", **TWO)]
    scene = intercepted(holder, answer, rival, queue())
    with suppress(Crash):
        scene.run("2s")
    if crashes:
        scene.restart()
        scene.simulation.catch_up()
        scene.simulation.engine.start()
        assert len(scene.held()) == 2

    assert "cannot allocate all claims" in scene.run("20s").told("rival")
    assert len(scene.held()) == 2


def test_a_plan_counts_on_the_device_of_a_pod_whose_claim_is_still_being_written():
    lost = iter([Outcome(Result.IN_DOUBT, "timeout")])
    first, wide = limited("first", 60, **ONE), b.pod("wide", arrives_after="4s", **TWO)
    scene = intercepted(
        [first],
        lambda kind, go: (kind == "status" and next(lost, None)) or go(),
        protection(),
        wide,
    )

    assert scene.run("5s").pending("first") and planned(scene, "wide", "Pod").startswith("2030")


def test_a_device_that_another_scheduler_takes_meanwhile_is_not_given_twice():
    theirs = d.allocated(d.claim("theirs"), "a", "gpu-0")

    def answer(kind, carry_out):
        with suppress(Exception):
            scene.simulation.server.create(theirs)
        return Outcome(Result.CONFLICT, "modified", 409) if not next(tries) else carry_out()

    tries = itertools.count()
    scene = intercepted(WORK["template"], answer)
    assert scene.run("1m").devices("p") == ["gpu-1"]


def test_an_unreserved_allocation_that_bars_every_node_is_cleared():
    stale = d.allocated(d.claim("c"), "gone", "gpu-0")
    scene = Scene(having(a=1), stale, b.pod("p", **d.sharing("c")))
    assert (scene.node("p"), scene.in_use()) == ("a", [("a", "gpu-0")])


@pytest.mark.parametrize(("condition", "node"), [("Attached", "a"), ("Broken", None), ("", None)])
def test_the_binding_waits_for_a_devices_conditions(condition, node):
    slow = d.device("slow", bindingConditions=["Attached"], bindingFailureConditions=["Broken"])
    scene = Scene(having(a=[slow]), d.claim("c"), b.pod("p", **d.sharing("c")), until="1m")
    assert scene.pending("p") and scene.in_use() == [("a", "slow")]

    if condition:
        report = {"driver": d.DRIVER, "pool": "a", "device": "slow"}
        report["conditions"] = [{"type": condition, "status": "True"}]
        scene.change("ResourceClaim", "c", {"status": {"devices": [report]}})

    assert scene.run("60500ms" if condition else "600500ms").node("p") == node
    assert bool(scene.in_use()) == bool(node)


def test_devices_with_binding_conditions_are_tried_last():
    slow = d.device("slow", bindingConditions=["Attached"], bindingFailureConditions=["Broken"])
    assert Scene(having(a=[slow, d.device("ready")]), b.pod("p", **ONE)).devices("p") == ["ready"]


def test_no_claim_is_written_until_the_whole_gang_has_passed_permit():
    def permit(state, pod, node_name):
        return Status(Code.WAIT, timeout_seconds=60) if pod.name == "g-1" else None

    plugin = Scripted("A", [], permit=permit)
    gang = [g.group("g", 2), *(g.member(f"g-{n}", **d.sharing(f"c{n}")) for n in range(2))]
    claims = [d.claim("c0"), d.claim("c1")]
    world = with_plugins({"A": plugin}, *BASICS, *having(a=2), *claims, *gang)

    assert not any(map(kind_of, world.engine.step() + world.engine.step()))
    plugin.handle.allow("g-1")
    assert (
        list(filter(None, map(kind_of, world.engine.step() + world.engine.step())))
        == ["finalizer"] * 2
    )


@pytest.mark.parametrize(("devices", "delay", "node"), [(2, 20, "a"), (2, 90, None), (1, 90, "a")])
def test_a_pod_whose_claim_is_written_late_does_not_run_into_booked_devices(devices, delay, node):
    def answer(kind, carry_out):
        outcome = carry_out()
        if kind == "status" and not late:
            late.append(kind)
            scene.simulation.server.clock.now += delay
        return outcome

    late, asking = [], {1: ONE, 2: TWO}[devices]
    scene = intercepted([limited("p", 4, **ONE)], answer, booking("r", 5, cpu=1, **asking))

    assert scene.run("3m").node("p") == node
