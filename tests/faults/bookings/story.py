"""Stories in which bookings and maintenance windows meet work with and without limits."""

import random

from tests.faults.plans.stories import protection
from tests.faults.stories import CLASSES, MISHAPS, STORM_SECONDS, Author, Story
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.bookings import booking, limited, under_maintenance


def booked_story(seed):
    dice = random.Random(f"bookings {seed}")
    author = Author(dice, ["bookings"])
    one, late = author.one, author.late
    nodes = [b.node(f"n{n}", cpu=4) for n in range(one(2, 3))]
    if one(True, False):
        nodes[0] = under_maintenance(nodes[0], start := one(1, 2, 4), start + one(1, 3))
    objects = [*nodes, *author.basics(), k.flavor(), *k.queue(cpu=one(6, 12))]
    is_charged, is_protected = one(True, False), one(True, False)
    objects += [protection(one("0s", "15s"))] * is_protected
    for n in author.some(1, 3):
        shape = one({}, {"priorityClassName": one(*CLASSES)})
        if is_charged:
            shape["labels"] = {f"{k.K}queue-name": "team"}
        start, ttl = one(1, 2, 3, 5), one("0s", "60s", "120s")
        objects.append(late(booking(f"r{n}", start, cpu=one(2, 4), ttl=ttl, app=f"r{n}", **shape)))
        owner = limited(f"owner{n}", 0.5, cpu=2, labels={"app": f"r{n}"})
        objects.append(k.at(f"{60 * start + one(-20, 0, 10)}s", owner))
    if one(True, False, False):
        labels, start = g.joining("booked", "plugins")["labels"], one(2, 4)
        members = [booking(f"m{n}", start, cpu=2, ttl="60s", labels=labels) for n in range(2)]
        objects += [g.group("booked", 2), *members]
    for n in author.some(3, 7):
        shape = {"cpu": one(1, 2, 4), "priorityClassName": one(*CLASSES)}
        shape["terminationGracePeriodSeconds"] = one(0, 10, 30)
        job = k.job(f"j{n}", runs_for=one("20s", "200s"), **shape)
        job["metadata"]["labels"][f"{k.K}max-exec-time-seconds"] = one("45", "300")
        forms = (b.pod(f"p{n}", **shape), *[limited(f"p{n}", one(0.5, 1, 3), **shape)] * 2, job)
        objects.append(late(one(*forms)))
    mishaps = [(dice.randrange(STORM_SECONDS), one(*MISHAPS)) for _ in range(one(0, 0, 2))]
    return Story(["bookings"], objects, mishaps)
