from dataclasses import replace

import pytest

from moorage.kube.reservation import Reservation
from moorage.kube.writes import Create, Evict, Outcome, Result
from tests.descheduling.helpers import (
    AFFINITY,
    JOB,
    PREFERRED,
    TAINTS,
    evicted,
    finish,
    held,
    job,
    koordinator,
    later,
    play,
    pod,
    pods,
    policy,
    prefers,
    simulation,
    spoil,
    tainted,
)
from tests.support import builders
from tests.support.builders import ZONE, anti_affinity, manifest, node, template

DRAIN = policy({TAINTS: {}})
SMALL = tainted("a"), node("b", cpu=1)


def stateful_set(name, replicas):
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": template(labels={"app": name}, cpu=1),
    }
    built = manifest("apps/v1", "StatefulSet", name, spec=spec)
    built["metadata"]["uid"] = f"uid-{name}"
    return built


def test_a_move_is_recorded_as_a_pinned_reservation_and_leaves_one_event():
    state = play(DRAIN, *SMALL, pod("web-0", "a"))

    [reservation], [event] = state.items("Reservation"), state.events("Descheduled")
    assert reservation["spec"]["template"]["spec"]["nodeName"] == "b"
    assert reservation["status"]["phase"] == "Succeeded"
    assert event["type"] == "Normal"
    assert TAINTS in event["message"] and "repair" in event["message"]
    assert play(DRAIN, *SMALL, pod("web-0", "a"), until="61m").items("Reservation") == []


def test_the_place_outlasts_a_stateful_pods_grace_period_against_a_higher_priority():
    slow = pod("db-0", "a", kind="StatefulSet", terminationGracePeriodSeconds=600)
    rival = pod("rival-0", None, priority=9, preemptionPolicy="Never", arrives_after="1m")

    state = play(DRAIN, *SMALL, stateful_set("db", 1), slow, rival, until="11m")

    assert (state.node("db-0"), state.pending("rival-0")) == ("b", True)


def test_a_replacement_waits_for_the_old_pod_that_repels_it_and_then_takes_its_place():
    nodes = tainted("a", zone="1"), node("b", zone="1", labels={"pool": "x"}), node("c", zone="2")
    document = policy({TAINTS: {}, "DefaultEvictor": {"nodeSelector": "pool=x"}})

    state = play(document, *nodes, pod("web-0", "a", affinity=anti_affinity({"app": "web"}, ZONE)))

    assert state.nodes() == ["b"]


def test_a_pod_that_asks_for_nothing_still_goes_where_it_was_sent():
    document = policy({TAINTS: {}, "DefaultEvictor": {"nodeSelector": "pool=x"}})
    nodes = tainted("a"), node("b", cpu=64), node("c", labels={"pool": "x"})

    state = play(document, *nodes, pod("web-0", "a", cpu=None))

    assert (state.nodes(), held(state)) == (["c"], [])


def test_the_hold_is_given_back_five_minutes_after_a_pod_that_nothing_replaces():
    scaled_down = later(stateful_set("db", 0), "10s")
    objects = (
        DRAIN,
        *SMALL,
        stateful_set("db", 1),
        pod("db-0", "a", kind="StatefulSet"),
        scaled_down,
    )

    assert held(play(*objects, until="5m29s")) == ["b"]
    assert play(*objects, until="5m31s").items("Reservation") == []


def test_the_policys_grace_period_overrides_the_pods():
    state = play(policy({TAINTS: {}}, gracePeriodSeconds=5), *SMALL, pod("web-0", "a"), until="6s")

    assert state.nodes() == ["b"]


@pytest.mark.parametrize(
    ("kind", "outcome", "warnings"),
    [
        (Evict, Outcome(Result.REFUSED, "no budget", 429), 1),
        (Evict, Outcome(Result.IN_DOUBT, "two budgets", 500), 1),
        (Evict, Outcome(Result.IN_DOUBT, "timed out"), 1),
        (Evict, Outcome(Result.CONFLICT, "another uid", 409), 0),
        (Create, Outcome(Result.REFUSED, "forbidden", 403), 0),
    ],
)
def test_a_failed_write_gives_the_hold_back_and_the_next_pass_tries_again(kind, outcome, warnings):
    document = policy({TAINTS: {}}, evictionFailureEventNotification=True)
    run = simulation(document, *SMALL, pod("web-0", "a"))
    spoil(run, kind, outcome)

    state = finish(run)

    assert evicted(state) == state.items("Reservation") == []
    assert len(state.events("EvictionFailed")) == warnings
    run.end += 120
    assert finish(run).nodes() == ["b"]


@pytest.mark.parametrize("kind", [Evict, Create])
def test_a_write_in_doubt_that_landed_completes_the_move(kind):
    run = simulation(DRAIN, *SMALL, pod("web-0", "a"))
    spoil(run, kind, Outcome(Result.IN_DOUBT, "timed out"), lands=True)

    state = finish(run)

    assert (state.nodes(), evicted(state)) == (["b"], ["web-0"])


def test_no_pod_is_evicted_before_its_place_is_on_record():
    run = simulation(DRAIN, tainted("a"), node("b"), *pods("web", "aaa"))
    carry_out, recorded = run.connection.carry_out, []

    def watching(write):
        if isinstance(write, Evict):
            records = (each.view for each in run.server[Reservation])
            mine = next(
                each for each in records if write.target.uid in str(each.metadata.annotations)
            )
            recorded.append(mine.status.phase)
        return carry_out(write)

    run.connection.carry_out = watching
    run.run()

    assert recorded == ["Available"] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "documents",
    [
        [DRAIN],
        [koordinator({TAINTS: {}})],
        [job("move", "db-0")],
        [job("move", "db-0", mode="EvictDirectly")],
    ],
    ids=["policy", "filed job", "user's job", "direct job"],
)
def test_a_crash_after_any_write_still_ends_in_one_eviction_and_no_hold(documents):
    objects = [
        *documents,
        tainted("a"),
        node("b", cpu=2),
        stateful_set("db", 2),
        *pods("db", "ab", kind="StatefulSet"),
    ]
    for survived in range(100):
        state, evictions, crashed = crash_after(survived, simulation(*objects, until="4m"))

        assert (state.nodes(), evictions, held(state)) == (["b", "b"], 1, []), survived
        assert [each["status"]["phase"] for each in state.items(JOB)] in ([], ["Succeeded"]), (
            survived
        )
        if not crashed:
            break
    assert 4 < survived < 99


class Crash(Exception):
    pass


def crash_after(survived, run):
    carry_out, writes, evictions = run.connection.carry_out, [], []

    def crashing(write):
        outcome = carry_out(write)
        writes.append(write)
        if isinstance(write, Evict):
            evictions.append(write)
        if len(writes) == survived + 1:
            raise Crash
        return outcome

    run.connection.carry_out = crashing
    try:
        run.run()
    except Crash:
        run.start_engine()
    return finish(run), len(evictions), len(writes) > survived


def test_a_successor_without_the_policy_gives_the_hold_back():
    run = simulation(DRAIN, *SMALL, pod("web-0", "a"))
    carry_out = run.connection.carry_out

    def crashing(write):
        if isinstance(write, Evict):
            raise Crash
        return carry_out(write)

    run.connection.carry_out = crashing
    with pytest.raises(Crash):
        run.run()
    assert len(list(run.server[Reservation])) == 1
    run.settings = replace(run.settings, config=())
    run.start_engine()

    state = finish(run)
    assert (state.nodes(), state.items("Reservation")) == (["a"], [])


def test_only_pods_that_moorage_schedules_are_moved():
    run = simulation(
        DRAIN,
        tainted("a"),
        node("b"),
        pod("ours-0", "a", schedulerName="moorage"),
        pod("theirs-0", "a"),
    )
    run.settings = replace(run.settings, scheduler_names=frozenset({"moorage"}))
    run.start_engine()

    assert evicted(finish(run)) == ["ours-0"]


def test_each_replacement_takes_the_place_of_a_pod_that_has_been_evicted():
    paced = koordinator(
        {"MigrationController": {"objectLimiters": {"workload": {}}, "evictQPS": 0.1}}
    )
    members = pods("web", "aaaa")
    members[0]["spec"]["priority"] = 1

    state = play(paced, node("a"), node("b"), *members, job("x", "web-0"), job("y", "web-1"))

    assert [each["status"]["phase"] for each in state.items(JOB)] == ["Succeeded"] * 2


def test_a_pod_of_an_admitted_workload_moves_and_its_place_follows():
    kueue = "kueue.x-k8s.io/v1beta2"
    quota = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": "8"}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [quota]}]
    batch = builders.job("run", cpu=1, suspend=True)
    batch["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    objects = [
        manifest(kueue, "ResourceFlavor", "any"),
        manifest(
            kueue, "ClusterQueue", "q", spec={"namespaceSelector": {}, "resourceGroups": groups}
        ),
        manifest(kueue, "LocalQueue", "q", spec={"clusterQueue": "q"}),
        *(node("a", cpu=1), batch, later(node("b", labels={"pool": "x"}), "10s")),
        pod(
            "after-0",
            None,
            kind=None,
            nodeSelector={"kubernetes.io/hostname": "a"},
            arrives_after="3m",
        ),
    ]
    batch["spec"]["template"]["spec"]["affinity"] = prefers(x=1)

    state = play(policy({AFFINITY: {"nodeAffinityType": [PREFERRED]}}), *objects, until="5m")

    assert (state.nodes(), state.node("after-0"), len(evicted(state))) == (["a", "b"], "a", 1)


def test_a_later_move_does_not_skew_the_place_held_for_an_earlier_one():
    rule = {"topologySpreadConstraints": [builders.spread({"app": "db"}, max_skew=2)]}
    nodes = [
        *(tainted("p", zone="x"), node("q", zone="x", cpu=3, labels={"pool": "x"})),
        *(tainted("r", zone="y"), node("s", zone="z", cpu=2)),
    ]
    members = pods("db", "pqqrs", kind="StatefulSet", **rule)
    members[0]["spec"]["affinity"] = prefers(x=100)

    state = play(DRAIN, *nodes, *members)

    assert (evicted(state), state.nodes()) == (["db-0"], list("qqqrs"))
