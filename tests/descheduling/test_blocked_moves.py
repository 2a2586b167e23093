"""Nobody counts on a moving pod's room until its eviction is accepted."""

import pytest

from moorage.kube.writes import Evict, Outcome, Result
from tests.descheduling.helpers import (
    TAINTS,
    budget,
    evicted,
    finish,
    job,
    later,
    play,
    pod,
    pods,
    policy,
    simulation,
    tainted,
)
from tests.support import builders as b
from tests.support import gangs
from tests.support import kueue as k

DEFRAGMENT = policy({"Defragment": {}})


def migrating(*, until=None):
    """A budget blocks the move of `web-0` from `a` to `c`, which has room for just that pod."""
    ends = {"moorage.dev/deleted-after": until} if until else None
    return [
        *(b.node(name, cpu=8) for name in "ac"),
        *pods("web", "ac", cpu=4, priority=100),
        budget("web", minAvailable=2, annotations=ends),
        later(job("move", "web-0", ttl="1h"), "5s"),
    ]


def victim(on, cpu):
    return pod("victim", on, kind=None, cpu=cpu, priority=0)


def lone_pod():
    return [later(b.pod("wide", labels={"app": "wide"}, cpu=8, priority=50), "20s")]


def gang():
    members = gangs.members("wide", 2, cpu=8, priority=50)
    return [later(each, "20s") for each in (gangs.group("wide", 2), *members)]


def preempted(state):
    return [each["involvedObject"]["name"] for each in state.events("Preempted")]


def beside_the_mover():
    """`a` is of use to the pod only if `web-0` goes too."""
    return [victim("a", cpu=4), *lone_pod()]


def on_another_node():
    """The gang needs `b`, and `a` as well."""
    return [b.node("b", cpu=8), victim("b", cpu=8), *gang()]


PREEMPTORS = pytest.mark.parametrize(
    "rest", [beside_the_mover(), on_another_node()], ids=["pod", "gang"]
)


@pytest.mark.slow
@PREEMPTORS
def test_nobody_is_preempted_for_room_that_a_blocked_migration_would_free(rest):
    state = play(*migrating(), *rest, until="30m")

    assert (preempted(state), evicted(state), state.nodes("app=wide")) == ([], [], [])


@PREEMPTORS
def test_the_preemptor_goes_ahead_once_the_migration_does(rest):
    state = play(*migrating(until="2m"), *rest, until="4m")

    assert (preempted(state), evicted(state)) == (["victim"], ["web-0"])
    assert "a" in state.nodes("app=wide")


def test_a_preemptor_takes_a_victim_rather_than_wait_for_a_blocked_migration():
    state = play(*migrating(), b.node("b", cpu=8), victim("b", cpu=8), *lone_pod(), until="2m")

    assert (preempted(state), state.node("wide")) == (["victim"], "b")


def test_a_pod_that_cannot_be_moved_can_still_be_preempted():
    urgent = later(b.pod("urgent", cpu=8, priority=1000, nodeSelector={b.HOSTNAME: "a"}), "20s")

    state = play(*migrating(), urgent, until="2m")

    assert (preempted(state), state.node("urgent")) == (["web-0"], "a")


def crowded_later():
    """These come once the migration has its destination. `other` could move to `d`."""
    objects = b.node("b", cpu=8), pod("other", "b", cpu=2), b.node("d", cpu=2)
    return [later(each, "10s") for each in objects]


def fragmented():
    """`a` and `b` would do for the gang if `web-0` and `other` moved."""
    members = gangs.members("wide", 2, cpu=8)
    waiting = [later(each, "20s") for each in (gangs.group("wide", 2), *members)]
    return [DEFRAGMENT, *crowded_later(), *waiting]


@pytest.mark.slow
def test_defragment_moves_nothing_for_a_plan_that_needs_a_blocked_migration():
    state = play(*migrating(), *fragmented(), until="30m")

    assert (evicted(state), state.nodes("app=wide")) == ([], [])


def test_defragment_goes_ahead_once_the_migration_does():
    state = play(*migrating(until="3m"), *fragmented(), until="6m")

    assert (evicted(state), state.nodes("app=wide")) == (["web-0", "other"], ["a", "b"])


def test_defragment_makes_other_room_rather_than_wait_for_a_blocked_migration():
    waiting = later(b.pod("wide", cpu=8), "20s")

    state = play(DEFRAGMENT, *migrating(), *crowded_later(), waiting, until="5m")

    assert (evicted(state), state.node("wide")) == (["other"], "b")


def refusing_to_evict(run, name):
    carry_out = run.connection.carry_out

    def refuse(write):
        is_refused = isinstance(write, Evict) and write.target.name == name
        return Outcome(Result.REFUSED, "a webhook says no", 403) if is_refused else carry_out(write)

    run.connection.carry_out = refuse
    return run


def two_plans():
    """`second` fits once `small` moves only with what `large`'s move for `first` leaves over."""
    waiting = [b.pod(name, cpu=3, nodeSelector={b.HOSTNAME: "a"}) for name in ("first", "second")]
    running = pod("large", "a", cpu=4), pod("small", "a", cpu=2)
    return simulation(
        DEFRAGMENT, b.node("a", cpu=6), b.node("b", cpu=6), *running, *waiting, until="5m"
    )


def test_a_plan_does_not_count_on_an_earlier_plan_of_the_same_pass():
    assert evicted(finish(refusing_to_evict(two_plans(), "large"))) == []


def test_the_next_pass_counts_on_the_earlier_plan():
    state = finish(two_plans())

    assert (evicted(state), state.node("first"), state.node("second")) == (
        ["large", "small"],
        "a",
        "a",
    )


def test_a_plan_does_not_count_on_another_plugins_move():
    picky = {"tolerations": [{"operator": "Exists"}]}
    running = pod("large", "a", cpu=4), pod("small", "a", cpu=2, **picky)
    waiting = b.pod("wide", cpu=6, nodeSelector={b.HOSTNAME: "a"}, **picky)
    objects = policy({TAINTS: {}, "Defragment": {}}), tainted("a", cpu=6), b.node("b", cpu=6)

    def run():
        return simulation(*objects, *running, waiting, until="5m")

    assert evicted(finish(refusing_to_evict(run(), "large"))) == []
    assert finish(run()).node("wide") == "a"


def test_a_moved_pods_place_still_counts_as_leaving_after_a_restart():
    small = [k.job(name, 1) for name in ("one", "two")]
    for each in small:
        each["spec"]["podReplacementPolicy"] = "Failed"
    objects = [
        b.node("a"),
        b.node("b"),
        k.flavor(),
        *k.queue(cpu=8),
        *small,
        k.job("train", 4, after="10s"),
    ]
    stranger = later(b.pod("stranger", cpu=3), "125s")
    run = simulation(DEFRAGMENT, *objects, stranger, until="121s")
    assert len(evicted(finish(run))) == 1
    run.start_engine()
    run.end = run.start + 200

    state = finish(run)

    assert (len(state.nodes("app=train")), state.node("stranger")) == (1, None)
