"""Generated clusters and histories, checked by plain recounts."""

import random

import pytest

import moorage
from moorage.ledger.occupants import Hold
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.support import preemption
from tests.support.acceptance import START, play
from tests.support.builders import node, pod
from tests.support.gangs import budget, group, later, members, owned
from tests.support.generate import EFFORT


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_the_victims_are_those_of_a_search_of_every_node(seed):
    dice = random.Random(seed)
    objects = preemption.full_cluster(dice, 150 if seed % 6 == 0 else 6, with_rules=seed % 6 > 0)
    preemptors = [
        preemption.preemptor(dice, f"urgent-{n}", with_rules=seed % 6 > 0) for n in range(8)
    ]

    for pod_, told in zip(preemptors, moorage.explain(objects + preemptors), strict=True):
        if told["node"] is None:
            choices = preemption.choices(objects, pod_)
            found = sorted(told.get("preemption", {}).get("victims", []))
            assert found == (choices[0].victims if choices else []), told["pod"]


def unit_of(pod):
    return pod.metadata.name.partition("-")[0]


def history(dice):
    objects = [
        later(
            node(f"n{index}", cpu=dice.choice([4, 8]), labels={"rack": f"r{index % 2}"}),
            arrives=dice.choice([None, None, "50s"]),
        )
        for index in range(5)
    ]
    for index in range(14):
        spec = {
            "cpu": dice.randint(1, 4),
            "priority": dice.randrange(4),
            "arrives_after": f"{dice.randrange(1, 120)}s",
            "runs_for": f"{dice.randrange(30, 200)}s",
            "terminationGracePeriodSeconds": dice.choice([0, 10, 40]),
            "host_port": dice.choice([None, None, None, 80]),
        }
        if dice.random() < 0.5:
            lone = pod(f"p{index}", labels={"app": "lone"}, **spec)
            objects.append(later(lone, deleted=dice.choice([None, None, "125s"])))
            continue
        dialect, size = (
            dice.choice(["godel", "plugins", "volcano", "kubernetes"]),
            dice.randint(2, 3),
        )
        more = {}
        if dialect == "kubernetes":
            more["schedulingConstraints"] = {"topology": [{"key": "rack"}]}
        objects.append(group(f"g{index}", size - dice.randrange(2), dialect, **more))
        objects += map(owned, members(f"g{index}", size, dialect, **spec))
    return [*objects, budget("lone", maxUnavailable=1)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10 * EFFORT))
def test_every_promise_holds_through_a_history(seed):
    assert play(history(random.Random(seed)), "1h").findings == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 100 + 10 * EFFORT))
def test_no_wake_up_is_missed_and_nothing_leaks_across_restarts(seed, caplog):
    dice = random.Random(seed)
    simulation = Simulation(
        read_objects(history(dice), "case"), options_from(START, "1h", "spread")
    )

    def at_rest():
        engine = simulation.engine
        pending = engine.pending_pods()
        promised = {unit_of(each) for each in pending if each.status.nominated_node_name}
        for each in pending:
            told = engine.explain(each)
            if unit_of(each) not in promised:
                is_placeable = told.gang.fitting >= told.gang.needed > 0 if told.gang else told.node
                assert not is_placeable, (each.ref, told)
                assert not (told.preemption and told.preemption.nodes), (each.ref, told)
        if dice.random() < 0.1:
            simulation.start_engine()

    simulation.moment_listeners.append(at_rest)
    simulation.run()

    claims = [claim for row in simulation.engine.core.ledger.nodes for claim in row.occupants]
    assert not [each for each in claims if isinstance(each, Hold)]
    assert not caplog.records
