"""Each promise is guarded: with a fault put into moorage on purpose, the simulation fails.

Each fault has a story aimed at it, so that none depends on a lucky seed.
"""

import pytest

from moorage import cluster
from moorage.binder import binder as gate
from moorage.cycle.quorum import Quorum
from moorage.disruption.moves.mover import Mover
from moorage.holds.ahead import Ahead
from moorage.holds.closed_nodes import ClosedNodes
from moorage.holds.policy import NOMINATION, PLACE, RESERVATION, SLOT
from moorage.ledger.occupants import NO_CHARGE, Hold
from moorage.placement import profile
from moorage.placement.waiting import WaitingRoom
from moorage.provisioning.providers.cluster_api.resizing import Resizer
from moorage.provisioning.providers.karpenter.provider import Karpenter
from moorage.provisioning.scale_down.removal import Removal
from moorage.queueing.admission.places import WorkloadPlaces
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads import demand
from moorage.reservations.holds import ReservationHolds
from moorage.scheduling.gangs import PendingGang
from moorage.scheduling.nominations import PodNominations
from moorage.scheduling.pods import PendingPod
from tests.clouds.objects import node_pool
from tests.descheduling import helpers as d
from tests.faults.line import Weather
from tests.faults.stories import GANG, Story
from tests.faults.world import World
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support import topology as t
from tests.support.bookings import under_maintenance
from tests.support.reservations import reservation

_CHARGE, _SCALE = Hold.charge, Resizer._scale
NODE, STRANGER = b.node("n0"), b.pod("stranger", cpu=2, arrives_after="10s")
QUEUE = [k.flavor(), *k.queue(cpu=4)]
MEMBERS = [g.group("g", 2), *g.members("g", 2, cpu=2, labels={GANG: "g"})]

RIVALS = [NODE, b.pod("first", cpu=4), b.pod("second", cpu=4)]
SHARES = [b.node("n0", shared_gpus=2), *(b.pod(name, gpu_share=70) for name in "ab")]
RESERVED = [NODE, reservation("r", cpu=4, ttl="0s"), STRANGER]
MEMORY = [NODE, reservation("r", memory="16Gi"), b.pod("p", memory="1Gi", arrives_after="10s")]
GPUS = [SHARES[0], reservation("r", gpus=2), b.pod("p", gpu_share=30, arrives_after="10s")]
ZONES = [b.node("n0", zone="a"), b.node("n1", cpu=2, zone="b")]
IN_ONE_ZONE = {"podGroupAffinity": {"required": [{"topologyKey": b.ZONE}]}}
TOGETHER = [
    *ZONES,
    g.group("g", 3, "godel", affinity=IN_ONE_ZONE),
    *g.members("g", 3, "godel", cpu=2, labels={GANG: "g"}),
]
FLAVORED = [*ZONES, k.flavor(nodeLabels={b.ZONE: "b"}), *k.queue(cpu=4), k.pod("p", gated=False)]
BOOKED = [NODE, p.pod_template("r", cpu=4), p.request("r", p.CHECK, r=1), STRANGER]
UNSTARTED = [
    NODE,
    *QUEUE,
    g.group("g", 3),
    k.job("j", 2, parallelism=2, **g.joining("g", labels={GANG: "g"})),
    STRANGER,
]
JOB_SET = t.job_set("j", 1, 3)
JOB_SET["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"]["labels"] |= (
    g.joining("g", labels={GANG: "g"})["labels"]
)
OPERATED = [NODE, *QUEUE, g.group("g", 4), JOB_SET, STRANGER]
TWO_JOBS = [b.node("n0", cpu=8), *QUEUE, k.job("one", 3), k.job("two", 3)]
UNGATED = [NODE, *QUEUE, k.pod("greedy", 1, queue="missing", gated=False)]
GROWING = [p.group(boot="5s"), b.pod("p", cpu=1), p.settings(scaleDownUnneededTime="1m")]
DRAINING = [
    d.policy({d.TAINTS: {}}),
    NODE,
    b.node("n1"),
    b.deployment("web", replicas=2, cpu=1) | {"kind": "ReplicaSet"},
    k.at("5s", d.tainted("n0")),
]
IN_TURN = [NODE, b.pod("first", cpu=4, runs_for="20s"), b.pod("second", cpu=4)]
PREEMPTING = [
    NODE,
    b.pod("low", cpu=2, on="n0"),
    b.pod("urgent", cpu=4, priority=9),
    b.pod("stranger", cpu=2, arrives_after="10s"),
]


def weightless(kind):
    return Hold, "charge", lambda hold: NO_CHARGE if hold.policy is kind else _CHARGE(hold)


def returns(value, owner, name):
    return owner, name, lambda *_, **__: value


def without_recording(holder, held):
    yield from ()
    return True


def unsteered(spec, labels, tolerations):
    return spec


def at_once(mover, move, sponsor):
    yield from mover._evict(move, sponsor)


def case(name, objects, fault, finding, **weather):
    return pytest.param(objects, fault, finding, Weather(**weather), id=name)


@pytest.mark.slow_after(5)
@pytest.mark.parametrize(
    ("objects", "fault", "finding", "weather"),
    [
        case(
            "doubt ends at once",
            RIVALS,
            returns(0, cluster, "doubt_seconds"),
            "[room]",
            unanswered=0.5,
        ),
        case("shares pile up", SHARES, returns((0,), profile, "pick_devices"), "[room]"),
        case("no Reservation", RESERVED, weightless(RESERVATION), "held: {'Reservation"),
        case("no reserved memory", MEMORY, weightless(RESERVATION), "takes memory"),
        case("no reserved GPU", GPUS, weightless(RESERVATION), "takes gpu"),
        case("no slot", BOOKED, weightless(SLOT), "held: {'request"),
        case("no place", UNSTARTED, weightless(PLACE), "held: {'Workload"),
        case("no place for a JobSet", OPERATED, weightless(PLACE), "held: {'Workload jobset"),
        case(
            "no maintenance",
            [under_maintenance(NODE, 1, 2), *QUEUE, k.job("j", 2)],
            returns(True, Ahead, "_is_passed"),
            "admitted into the maintenance",
        ),
        case(
            "orders are forgotten",
            [node_pool(boot="50s"), b.pod("p", cpu=1), p.settings(scaleDownUnneededTime="1m")],
            returns(1, Karpenter, "vacancies"),
            "on their way",
            restart=0.4,
        ),
        case("no nomination", PREEMPTING, weightless(NOMINATION), "the room made"),
        case(
            "nodes seem empty", GROWING, returns(False, ClosedNodes, "is_load"), "scaled down under"
        ),
        case(
            "one node too many",
            [p.group(most=1), b.pod("one", cpu=4), b.pod("two", cpu=4)],
            (
                Resizer,
                "_scale",
                lambda self, group, size, tries: _SCALE(self, group, size + 1, tries),
            ),
            "[orders]",
        ),
        case("endless quota", TWO_JOBS, returns(10**9, ClusterQueueState, "available"), "may use"),
        case("flavors steer nothing", FLAVORED, (demand, "steered", unsteered), "its flavor"),
        case(
            "no topology",
            TOGETHER,
            (PendingGang, "with_topology", lambda _, unit: unit),
            "is spread over",
        ),
        case(
            "no wait for admission",
            UNGATED,
            returns(None, WorkloadPlaces, "access"),
            "not admitted",
        ),
        case(
            "a gang needs nobody",
            [b.node("n0", cpu=2), *MEMBERS],
            returns(Quorum(), PendingGang, "quorum"),
            "starts with",
        ),
        case(
            "a gang's Bind is sent once",
            [NODE, *MEMBERS, b.pod("stranger", cpu=2, arrives_after="1s")],
            (gate, "_MOST_BINDS", 1),
            "is left with",
            lost=0.4,
        ),
        case("no record", PREEMPTING, (PodNominations, "record", without_recording), "[evictions]"),
        case("a move does not wait", DRAINING, (Mover, "_carry_out", at_once), "[moves]"),
        case("places stay", TWO_JOBS, returns(None, WorkloadPlaces, "release"), "[leaks]"),
        case("Reservations stay", RESERVED, returns(None, ReservationHolds, "release"), "[leaks]"),
        case("nodes stay", GROWING, returns(None, Removal, "remove"), "[leaks]"),
        case("nobody wakes", IN_TURN, (WaitingRoom, "is_stirred", False), "[progress]"),
        case("a turn raises", RIVALS, (PendingPod, "attempt", lambda _: 1 / 0), "[exceptions]"),
    ],
)
def test_the_fault_is_noticed(objects, fault, finding, weather, monkeypatch):
    def play(seed):
        world = World(seed, story=Story([], objects, []))
        world.weather = weather
        return world.play()

    with monkeypatch.context() as patched:
        patched.setattr(*fault)
        seeds = range(100 if any(weather) else 1)
        telling = next((seed for seed in seeds if finding in str(play(seed))), None)

    assert telling is not None
    assert not play(telling)
