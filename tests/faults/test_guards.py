"""Each promise is guarded: with a fault put into moorage on purpose, some seed fails."""

import pytest

from moorage.binder import gate, stages
from moorage.descheduling.mover import Mover
from moorage.ledger.claims import NO_CHARGE, Hold, HoldKind
from moorage.placement import placer
from moorage.placement.waiting import WaitingRoom
from moorage.provisioning.gates import Gates
from moorage.provisioning.removal import Removal
from moorage.queueing.places import Places
from moorage.queueing.queues import Queue
from moorage.reservations.holds import Holds
from moorage.scheduling.gangs import Lack, PendingGang
from moorage.scheduling.nominations import Nominations
from moorage.scheduling.pods import PendingPod
from tests.faults.stories import story_of
from tests.faults.world import World

_CHARGE = Hold.charge


def weightless(kind):
    return Hold, "charge", lambda hold: NO_CHARGE if hold.kind is kind else _CHARGE(hold)


def does_nothing(owner, name):
    return owner, name, lambda *_, **__: None


def without_recording(nominations, pod, node, then=None):
    return then and then()


def at_once(mover, move):
    mover._world.evictions.send(move, lambda *_: None)


FAULTS = {
    "a Bind in doubt is given up at once": ("pods", (stages, "DOUBT_SECONDS", 0), "[room]"),
    "all shares go on one GPU": ("gpus", (placer, "pick_devices", lambda *_: (0,)), "GPU 0"),
    "a Reservation holds nothing": ("reservations", weightless(HoldKind.RESERVATION), "Reserv"),
    "a slot holds nothing": ("requests", weightless(HoldKind.SLOT), "held: {'request"),
    "a place holds nothing": ("queues", weightless(HoldKind.PLACE), "held: {'Workload"),
    "a nomination holds nothing": ("pods", weightless(HoldKind.NOMINATION), "the room made"),
    "every node counts as empty": ("requests", (Gates, "is_load", lambda *_: False), "scaled"),
    "quota has no end": ("queues", (Queue, "available", lambda *_, **__: 10**9), "may use"),
    "pods do not wait for admission": ("queues", does_nothing(Places, "terms"), "not admitted"),
    "a gang needs one pod": ("gangs", (PendingGang, "lack", lambda _: Lack(0, {})), "starts with"),
    "a gang's lost Bind is not sent again": ("gangs", (gate, "_MOST_BINDS", 1), "is left with"),
    "victims go before the record": ("pods", (Nominations, "_write", without_recording), "[evict"),
    "a move evicts before it has a place": ("moves", (Mover, "_advance", at_once), "[moves]"),
    "places are not released": ("queues", does_nothing(Places, "release"), "[leaks]"),
    "Reservations are not released": ("reservations", does_nothing(Holds, "release"), "[leaks]"),
    "nodes are not given back": ("requests", does_nothing(Removal, "remove"), "[leaks]"),
    "nobody is woken": ("pods", (WaitingRoom, "is_stirred", property(lambda _: False)), "[progr"),
    "a pod's turn raises": ("pods", (PendingPod, "attempt", lambda _: 1 / 0), "[exceptions]"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_noticed(fault, monkeypatch):
    theme, patch, finding = FAULTS[fault]
    monkeypatch.setattr(*patch)
    seeds = (seed for seed in range(2000) if seed % 8 and theme in story_of(seed).themes)

    assert any(finding in str(World(seed).play()) for seed in seeds)
