"""Both providers, guards and draining under faults, and that the referee would notice a slip."""

import random

import pytest

from moorage.kube.writes import Create
from tests.clouds import objects as c
from tests.descheduling import helpers as d
from tests.faults.stories import Author, Story
from tests.faults.world import World
from tests.support import builders as b
from tests.support.reservations import reservation

SEEDS = range(103, 295, 16)


@pytest.mark.slow
def test_every_promise_is_kept_while_both_providers_sell_and_nodes_are_drained():
    sent = set()

    def note(_, words, write):
        if words == "sends" and isinstance(write, Create):
            is_drain = "scale-down" in str(write.body["metadata"])
            sent.add("drain" if is_drain else write.kind.name)
        elif words == "sends":
            sent.add(getattr(write, "subresource", ""))

    for seed in SEEDS:
        broken = World(seed, note).play()
        assert not broken, f"{broken}\nreplay it with: python -m tests.faults --replay {seed}"

    assert sent >= {"NodeClaim", "scale", "drain"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "answer", "promise"),
    [
        ("providers.karpenter.provider.Karpenter.allowance", {}, "orders"),
        ("scale_up.sole_buyer.SoleBuyer._buys_for", False, "orders"),
        ("scale_down.guards.NodeGuards._needs_guard", False, "holds"),
        ("scale_down.drain.Drain.delay", None, "moves"),
    ],
)
def test_the_referee_notices(monkeypatch, method, answer, promise):
    monkeypatch.setattr(f"moorage.provisioning.{method}", lambda *_: answer)
    objects = [
        *Author(random.Random(0), []).basics(scaleDownUtilizationThreshold=0.5),
        c.node_pool(boot="5s", limits={"nodes": 2}),
        *c.machine("pool-a", labels={c.TYPE: "m4"}),
        d.pod("web-0", "pool-a"),
        b.node("n0", cpu=8, labels={c.POOL: "theirs"}),
        b.pod("resident", on="n0", cpu=6),
        reservation("room", app="later", cpu="500m", ttl="0s", nodeSelector={c.POOL: "theirs"}),
        *(b.pod(f"wide{n}", cpu=3, arrives_after="100s") for n in range(4)),
    ]
    story = Story(["clouds"], objects, [])

    assert World(0, story=story).play().promise == promise
