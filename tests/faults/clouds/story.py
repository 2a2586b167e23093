"""Stories in which both providers sell nodes, some are another autoscaler's, and draining is on."""

import random

from tests.clouds import objects as c
from tests.faults.stories import MISHAPS, STORM_SECONDS, Author, Story
from tests.provisioning import objects as p
from tests.support import builders as b

_THEMES = ("pods", "gangs", "reservations", "requests", "queues")
_MISHAPS = (*MISHAPS, "fail_launch", "fail_launch", "ail_pool", "pause_group")


def cloud_story(seed):
    dice = random.Random(f"clouds {seed}")
    themes = dice.sample(_THEMES, dice.randint(1, 3))
    author = Author(dice, themes + ["moves"] * (dice.random() < 0.2))
    author.has_group, one = True, author.one
    theirs = {c.POOL: "theirs"}
    objects = [
        b.node("n0", zone="a", labels=theirs),
        b.node("n1", zone="b"),
        *author.basics(
            scaleDownUtilizationThreshold=one(0.5, 0.8), guardForClusterAutoscaler=one(True, False)
        ),
        p.group(most=one(1, 2), boot=one("5s", "30s"), labels=f"{b.ZONE}=a"),
        *one([], [], [p.daemon_set()]),
        *([author.descheduler()] if author.deschedules else []),
    ]
    for name in ("pool", "pool-spare")[: one(1, 2)]:
        stock = one({}, {}, {"stock": one(1, 2)})
        shapes = [c.shape(labels={b.ZONE: "a"}, **stock), c.shape("m6", 6, labels={b.ZONE: "b"})]
        limits = one({"nodes": one(1, 3)}, {"cpu": one(10, 14)})
        spec = {"limits": limits, **one({}, {"weight": 5})}
        objects.append(c.node_pool(name, shapes, boot=one("5s", "30s"), **spec))
    # These fill the first nodes for a while, so that the services land on bought ones.
    objects += [b.pod(f"early{n}", on=f"n{n}", cpu=3, runs_for=one("40s", "70s")) for n in (0, 1)]
    for theme in (*themes, "moves"):
        objects += getattr(author, theme)()
    mishaps = [(dice.randrange(STORM_SECONDS), one(*_MISHAPS)) for _ in range(one(0, 2, 4))]
    return Story(["clouds", *themes], objects, mishaps)
