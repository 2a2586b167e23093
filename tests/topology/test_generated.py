"""On generated racks, a job is admitted just if plain counting finds room, and keeps its slices."""

import random
from collections import Counter

import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import topology as t


def domain(node, level):
    return tuple(node.split("-")[: t.LEVELS.index(level) + 1])


@pytest.mark.slow_after(6)
@pytest.mark.parametrize("seed", range(25))
def test_a_job_is_admitted_if_it_fits_and_each_slice_is_whole(seed):
    dice = random.Random(seed)
    hosts = {
        f"{block}_{rack}": [dice.randint(0, 4) for _ in range(dice.randint(1, 3))]
        for block in "ab"
        for rack in "rs"
    }
    level = dice.choice(("block", "rack"))
    inner = dice.choice(("rack", b.HOSTNAME))
    size = dice.randint(1, 3)
    count = size * dice.randint(1, 4)
    nodes, pods, slices = t.racks(**hosts), Counter(), Counter()
    for node in nodes:
        pods[domain(node["metadata"]["name"], inner)] += int(node["status"]["allocatable"]["cpu"])
    for path, room in pods.items():
        slices[domain("-".join(path), level)] += room // size

    job = t.indexed("j", count, t.asking(level, slices=(inner, size)))
    ranked = t.by_rank(World(t.team(), job, nodes=nodes, until="10s"), "j")

    able = [each for each in slices.values() if each * size >= count]
    assert len(ranked) == (count if able else 0)
    assert {slices[domain(each, level)] for each in ranked} == set(sorted(able)[:1])
    assert len({domain(each, level) for each in ranked}) <= 1
    for first in range(0, len(ranked), size):
        assert len({domain(each, inner) for each in ranked[first : first + size]}) == 1
