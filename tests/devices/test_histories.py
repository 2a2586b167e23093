"""Random histories with devices of every sort, in which the kept answers must stay true."""

import random

import pytest

from moorage.ledger.arrays import ALL
from moorage.ledger.columns import View
from moorage.placement.applicant import ANYWHERE
from tests.devices.scenes import Scene
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support.devices.audit import leaks
from tests.support.reservations import reservation

ZONES = {"a": "east", "b": "east", "c": "west"}
KINDS = ("gpu", "part", "link", "seat")


def cluster():
    def cells(*numbers, key="counterSet"):
        return [{key: "whole", "counters": {f"cell-{n}": {"value": "1"} for n in numbers}}]

    parts = [
        d.device(f"p{at}", consumesCounters=cells(*each))
        for at, each in enumerate([(0, 1), (0,), (1,)])
    ]
    capacity = {"rate": {"value": "5", "requestPolicy": {"default": "2", "validValues": ["2"]}}}
    link = d.device("link", capacity=capacity, allowMultipleAllocations=True)
    east = {"matchExpressions": [{"key": b.ZONE, "operator": "In", "values": ["east"]}]}
    seats = d.resource_slice("east", 2, driver="seat", nodeSelector={"nodeSelectorTerms": [east]})
    del seats["spec"]["nodeName"]
    yield seats
    for name, zone in ZONES.items():
        yield b.node(name, zone=zone)
        yield d.resource_slice(name, 2)
        yield d.resource_slice(name, parts, driver="part", sharedCounters=cells(0, 1, key="name"))
        yield d.resource_slice(name, [link], driver="link")
    for kind in KINDS:
        yield from (d.claim_template(kind, d.request(of=kind)), d.claim(kind, d.request(of=kind)))
    yield from (d.device_class(kind, kind) for kind in KINDS[1:])


def history(rng):
    for n in range(30):
        kind, at = rng.choice(KINDS), rng.randrange(1, 120)
        times = {"arrives": f"{at}s", "deleted": f"{at + rng.randrange(1, 150)}s"}
        if rng.random() < 0.15:
            yield g.later(reservation(f"r{n}", **d.from_template(kind)), **times)
            continue
        claims = (d.sharing if rng.random() < 0.25 else d.from_template)(kind)
        labels = {"app": rng.choice(["web", "other"])}
        made = b.pod(f"p{n}", cpu=1, priority=rng.randrange(3), labels=labels, **claims)
        yield g.later(made, **times)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_kept_answers_equal_fresh_ones_and_no_pod_that_fits_is_left_waiting(seed):
    rng = random.Random(seed)
    scene = Scene(list(cluster()), list(history(rng)), until="1s")
    for seconds in range(15, 300, 15):
        if rng.random() < 0.1:
            scene.restart()
        engine = scene.run(f"{seconds}s").simulation.engine
        core = engine.core
        assert not list(leaks(scene.objects))
        for pod in engine.pending_pods():
            who, vetoes = core.applicant(pod), core.devices.filter.vetoes
            assert pod.status.nominated_node_name or core.placer.find(who) is None, pod.ref
            for scope in (ANYWHERE, ANYWHERE._replace(view=View.SOON)):
                for at in (row.index for row in core.ledger.nodes):
                    kept = {reason for reason, refused in vetoes(who, scope, ALL) if refused[at]}
                    assert kept == {reason for reason, refused in vetoes(who, scope, at) if refused}
    assert not scene.in_use() and not scene.held()
