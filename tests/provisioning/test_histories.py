"""Seeded histories of demand, stock-outs, lost answers and restarts."""

import random

import pytest

from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.writes import Outcome, Patch, Result
from moorage.ledger.occupants import Hold
from tests.provisioning.objects import (
    ATOMIC,
    CHECK,
    consumer,
    daemon_set,
    group,
    pod_template,
    request,
    timed,
)
from tests.provisioning.world import World
from tests.support.auditor import audit
from tests.support.builders import anti_affinity, job, manifest, node, pod
from tests.support.manifests import key_of

MOST = 6


def demand(dice, name):
    """All of it is gone within the hour."""
    begins = dice.randrange(1, 1800)
    life = {"arrives": f"{begins}s", "deleted": f"{begins + dice.randrange(5, 1800)}s"}
    size = {"cpu": dice.choice([1, 2, 3, 6]), "labels": {"app": name}}
    if dice.random() < 0.2:
        size["affinity"] = anti_affinity({"app": name})
    count, kind = dice.randint(1, 4), dice.choice(["pods", "gang", ATOMIC, ATOMIC, CHECK])
    if kind == "pods":
        priority = dice.choice([0, 0, 10])
        return [timed(pod(f"{name}-{n}", priority=priority, **size), **life) for n in range(count)]
    if kind == "gang":
        spec = {"minMember": count, "scheduleTimeoutSeconds": 3600}
        gang = manifest("scheduling.godel.kubewharf.io/v1alpha1", "PodGroup", name, spec=spec)
        marks = {"godel.bytedance.com/pod-group-name": name}
        return [gang, timed(job(name, parallelism=count, annotations=marks, **size), **life)]
    late = {"arrives": f"{begins + dice.randrange(400)}s", "deleted": "59m"}
    pods = [timed(consumer(f"{name}-{n}", name, **size), **late) for n in range(dice.randint(0, 4))]
    return [pod_template(name, **size), timed(request(name, kind, **{name: count}), **life), *pods]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_no_busy_node_is_removed_and_nothing_is_left_behind(seed):
    dice = random.Random(seed)
    groups = [
        group(
            name, cpu=cpu, most=MOST, boot=dice.choice(["30s", "5m"]), stock=dice.choice([None, 3])
        )
        for name, cpu in (("small", 4), ("large", 8))
    ]
    wanted = [each for n in range(10) for each in demand(dice, f"w{n}")]
    world = World(node("fixed"), daemon_set(cpu="500m"), *groups, *wanted)
    findings = []

    def check_removal(old, new):
        on_it = (
            each.view for each in world.server[Pod] if each.view.spec.node_name == old.ref.name
        )
        if new is None and any("daemon" not in each.metadata.labels for each in on_it):
            findings.append(f"busy node {old.ref.name} was removed")

    def lose_answers(write, carry_out):
        if not isinstance(write, Patch) or dice.random() < 0.9:
            return carry_out(write)
        if dice.random() < 0.5:
            carry_out(write)
        return Outcome(Result.IN_DOUBT)

    world.server[Node].listen(lambda old, new: old and check_removal(old, new))
    world.intercept(lose_answers)
    for second in sorted(dice.sample(range(3600), 4)):
        state = world.at(f"{second}s")
        # They stay on a node that is tainted for removal.
        daemons = [key_of(each) for each in state.items("Pod", "daemon=agent")]
        findings += audit(state.objects, foreign=daemons)
        if dice.random() < 0.5:
            world.restart()
    state = world.at("3h")

    assert findings == []
    assert 0 < max(world.sizes) <= MOST
    assert (state.replicas("small"), state.replicas("large"), state.node_names()) == (
        0,
        0,
        ["fixed"],
    )
    rows = world.simulation.engine.core.ledger.nodes
    assert [row.name for row in rows] == ["fixed"]
    assert not any(isinstance(claim, Hold) for row in rows for claim in row.occupants)
