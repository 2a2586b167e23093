"""On any cluster and under any mix of plugins, passes come to rest and strand nobody."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.kube.pod import Pod
from tests.descheduling.helpers import (
    AFFINITY,
    ANTI_AFFINITY,
    PREFERRED,
    REQUIRED,
    SPREAD,
    TAINTS,
    budget,
    evicted,
    finish,
    held,
    koordinator,
    node_metric,
    pod,
    policy,
    prefers,
    profile,
    requires,
    simulation,
)
from tests.support.auditor import audit
from tests.support.builders import HOSTNAME, ZONE, anti_affinity, node, spread, taint

PERCENT = st.sampled_from([10, 25, 40])
LONG_FRESH = {
    "nodeMetricExpirationSeconds": 10**6,
    "anomalyCondition": {"consecutiveAbnormalities": 1},
}
PLUGINS = st.fixed_dictionaries(
    {},
    optional={
        TAINTS: st.fixed_dictionaries({"includePreferNoSchedule": st.booleans()}),
        AFFINITY: st.just({"nodeAffinityType": [REQUIRED, PREFERRED]}),
        ANTI_AFFINITY: st.just({}),
        "RemoveDuplicates": st.just({}),
        SPREAD: st.just({"constraints": ["DoNotSchedule", "ScheduleAnyway"]}),
        "LowNodeUtilization": st.builds(
            lambda low, gap, relative: {
                "thresholds": {"cpu": low},
                "targetThresholds": {"cpu": gap if relative else low + gap},
                "useDeviationThresholds": relative,
            },
            PERCENT,
            PERCENT,
            st.booleans(),
        ),
        "HighNodeUtilization": st.builds(lambda low: {"thresholds": {"cpu": low}}, PERCENT),
        "LowNodeLoad": st.builds(
            lambda low, gap: {
                "lowThresholds": {"cpu": low},
                "highThresholds": {"cpu": low + gap},
                **LONG_FRESH,
            },
            PERCENT,
            PERCENT,
        ),
    },
)
TAINT_LISTS = st.sampled_from([[], [], [taint("hard")], [taint("soft", effect="PreferNoSchedule")]])
POOLS, KEYS = st.sampled_from("xy"), st.sampled_from([ZONE, HOSTNAME])


@st.composite
def rules(draw, app):
    affinity = draw(
        st.one_of(st.just({}), POOLS.map(lambda pool: prefers(**{pool: 10})), POOLS.map(requires))
    )
    if draw(st.integers(0, 3)) == 3:
        affinity = affinity | anti_affinity(
            {"app": draw(st.sampled_from(["app0", app]))}, draw(KEYS)
        )
    keys = draw(st.lists(KEYS, max_size=2, unique=True))
    kinds = st.sampled_from(["ScheduleAnyway", "DoNotSchedule"])
    constraints = [spread({"app": app}, key, when=draw(kinds)) for key in keys]
    return {"affinity": affinity, "topologySpreadConstraints": constraints}


@st.composite
def clusters(draw):
    free = {
        f"n{index}": draw(st.sampled_from([16, 8, 6])) for index in range(draw(st.integers(3, 6)))
    }
    objects = [
        node(
            name,
            cpu=cpu,
            zone=draw(st.sampled_from("123")),
            labels={"pool": draw(POOLS)},
            taints=draw(TAINT_LISTS),
        )
        for name, cpu in free.items()
    ]
    used = {name: {} for name in free}
    for app in (f"app{index}" for index in range(draw(st.integers(2, 4)))):
        cpu, spec = draw(st.integers(1, 3)), draw(rules(app))
        kind = draw(st.sampled_from(["ReplicaSet", "StatefulSet"]))
        for index, on in enumerate(
            draw(st.lists(st.sampled_from(list(free)), min_size=3, max_size=7))
        ):
            if free[on] >= cpu:
                free[on] -= cpu
                used[on][f"{app}-{index}"] = draw(st.integers(0, 3))
                objects.append(pod(f"{app}-{index}", on, kind=kind, cpu=cpu, **spec))
        if draw(st.booleans()):
            objects.append(budget(app, minAvailable=1))
    return objects + [node_metric(name, 0, pods) for name, pods in used.items()]


@st.composite
def configurations(draw):
    mixes = draw(st.lists(PLUGINS.filter(lambda mix: len(mix) > 1), min_size=1, max_size=2))
    if draw(st.booleans()):
        return policy({}, profiles=[profile(mix, f"p{at}") for at, mix in enumerate(mixes)])
    profiles = [profile(mix, f"p{at}", lambda name: {"name": name}) for at, mix in enumerate(mixes)]
    return koordinator({}, profiles=profiles)


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("MOORAGE_EXAMPLES", "30")))
@given(configurations(), clusters())
def test_passes_come_to_rest_and_no_replacement_is_left_pending(configuration, objects):
    before = [each["metadata"]["name"] for each in objects if each["kind"] == "Pod"]
    run = simulation(configuration, *objects, until="1m")
    waited = set()

    def note_waiting():
        pods = [each.view for each in run.server[Pod]]
        if not any(each.is_leaving for each in pods):
            waited.update(each.metadata.name for each in pods if not each.spec.node_name)

    run.moment_listeners.append(note_waiting)
    counters, has_rested = run.engine.counters, False
    for _ in range(3 * len(before) + 3):
        evictions = counters["evictions", "accepted"]
        run.end = run.now + 360
        run.run()
        if counters["evictions", "accepted"] > evictions:
            has_rested = False
        elif has_rested:
            break
        else:
            # Skip the hour for which a pod is kept from the nodes it left, so that a loop shows.
            run.server.clock.now += 3601
            has_rested = True
    else:
        raise AssertionError(f"pods are still being moved: {evicted(finish(run))}")

    state = finish(run)
    assert (waited, held(state), state.bound()) == (set(), [], len(before))
    assert audit(state.objects, foreign={f"default/{name}" for name in before}) == []
