"""Defragment against a brute force that shares no code with it."""

import os
import random
from itertools import combinations, product
from typing import NamedTuple

import pytest

from tests.descheduling.helpers import budget, evicted, play, pod, policy
from tests.support import gangs
from tests.support.builders import node

SEEDS = 18 * int(os.environ.get("MOORAGE_TEST_EFFORT", "1"))
CAPACITY = (8, 16, 1)


class Item(NamedTuple):
    name: str
    asks: tuple[int, int, int]
    """GPUs, CPUs, and whether it takes the port."""
    on: int = -1
    can_move: bool = True

    @property
    def keywords(self):
        gpus, cpu, port = self.asks
        return {"gpus": gpus or None, "cpu": cpu, "host_port": 80 * port}


class Case(NamedTuple):
    racks: list[int]
    running: list[Item]
    members: list[Item]
    minimum: int
    allowance: int
    """Of the budget over the app `guarded`."""


def fits(*loads):
    totals = {}
    for where, item in (each for load in loads for each in load):
        totals[where] = [
            a + b for a, b in zip(totals.get(where, (0, 0, 0)), item.asks, strict=True)
        ]
    return all(a <= b for each in totals.values() for a, b in zip(each, CAPACITY, strict=True))


def generate(dice):
    count, running = dice.randint(3, 4), []
    for index in range(dice.randint(count + 2, 9)):
        asks = (dice.choice((0, 1, 1, 2, 2, 3, 4)), dice.randint(1, 6), int(dice.random() < 0.15))
        app = "guarded" if dice.random() < 0.3 else f"app{index}"
        item = Item(f"{app}-{index}", asks, index % count, dice.random() < 0.9)
        if fits([(each.on, each) for each in (*running, item)]):
            running.append(item)
    size = dice.randint(1, 3)
    sizes = {1: (7, 8, 8), 2: (5, 6, 7, 8), 3: (3, 4, 6, 7)}[size]
    members = [
        Item(f"g-{index}", (dice.choice(sizes), dice.randint(2, 12), int(dice.random() < 0.2)))
        for index in range(size)
    ]
    racks = [dice.randint(0, 1) for _ in range(count)] if dice.random() < 0.3 else [0] * count
    return Case(racks, running, members, max(1, size - (dice.random() < 0.2)), dice.randint(0, 2))


def fewest_moves(case):
    """A pod moves only into room that is free before anybody leaves."""
    nodes, before = range(len(case.racks)), [(each.on, each) for each in case.running]
    seatings = [
        list(zip(where, chosen, strict=True))
        for chosen in combinations(case.members, case.minimum)
        for where in product(nodes, repeat=case.minimum)
        if len({case.racks[each] for each in where}) == 1
    ]
    seatings = [each for each in seatings if fits(each)]
    least = sorted(each.asks[0] for each in case.members)[: case.minimum]
    if sum(least) + sum(each.asks[0] for each in case.running) > CAPACITY[0] * len(nodes):
        return None
    movable = [each for each in case.running if each.can_move]
    for count in range(len(movable) + 1):
        for movers in combinations(movable, count):
            if sum(each.name.startswith("guarded") for each in movers) > case.allowance:
                continue
            staying = [(on, each) for on, each in before if each not in movers]
            possible = [each for each in seatings if fits(staying, each)]
            elsewhere = ([n for n in nodes if n != each.on] for each in movers)
            for where in product(*elsewhere) if possible else ():
                moved = list(zip(where, movers, strict=True))
                if fits(before, moved) and any(fits(staying, moved, each) for each in possible):
                    return count
    return None


def objects_of(case):
    yield policy({"Defragment": {}})
    for index, rack in enumerate(case.racks):
        yield node(f"n{index}", gpus=CAPACITY[0], cpu=CAPACITY[1], labels={"rack": f"r{rack}"})
    for each in case.running:
        kind = "ReplicaSet" if each.can_move else None
        yield pod(each.name, f"n{each.on}", kind=kind, **each.keywords)
    guarded = sum(each.name.startswith("guarded") for each in case.running)
    yield budget("guarded", minAvailable=max(0, guarded - case.allowance))
    one_rack = {"podGroupAffinity": {"required": [{"topologyKey": "rack"}]}}
    yield gangs.group("g", case.minimum, "godel", affinity=one_rack)
    for each in case.members:
        yield gangs.member(each.name, "godel", **each.keywords)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_it_makes_the_fewest_moves_or_none(seed):
    dice = random.Random(seed)
    # Two cases in three need several moves, and the rest are as they come.
    while True:
        case = generate(dice)
        fewest = fewest_moves(case)
        if fewest != 0 and (seed % 3 == 0 or (fewest or 0) > 1):
            break

    state = play(*objects_of(case), until="100s")

    for_the_minimum = [
        each for each in state.events("Descheduled") if "PodGroup" in each["message"]
    ]
    assert len(for_the_minimum) == (fewest or 0)
    assert (state.bound("app=g") >= case.minimum) == (fewest is not None)
    assert fewest or not evicted(state)
