"""The room that moves free is the unit's until it starts, and the moved pods keep their places."""

import pytest

from moorage.descheduling.advice import moves_for
from tests.descheduling.helpers import evicted, finish, play, pod, policy, simulation
from tests.support import builders as b
from tests.support import gangs

ON = policy({"Defragment": {}})


@pytest.mark.parametrize("grace", [29, 30, 60])
def test_one_whose_turn_is_earlier_does_not_take_it_as_the_last_pod_ends(grace):
    mover = pod("one", "a", terminationGracePeriodSeconds=grace)
    waiting = [b.pod(name, cpu=4) for name in ("rival", "big")]
    run = simulation(b.node("a"), b.node("b", cpu=1), mover, *waiting, until="0s")
    run.run()
    moves_for(run.engine.features["descheduling"], lambda u: u.owner.name == "big", begin=True)
    run.end = run.start + 100

    state = finish(run)

    assert (state.node("big"), state.node("rival"), evicted(state)) == ("a", None, ["one"])


@pytest.mark.parametrize("cpu", [1, 2])
def test_a_pod_moves_with_the_one_that_it_needs_whichever_is_larger(cpu):
    web = pod("web", "a", cpu=cpu, affinity=b.affinity({"app": "db"}))

    state = play(ON, b.node("a"), b.node("b", cpu=3), pod("db", "a"), web, b.pod("big", cpu=4))

    assert (state.node("big"), state.nodes("app=db"), state.nodes("app=web")) == ("a", ["b"], ["b"])


def web_needs_db():
    """`web` can go only to `c`, and `db` only to `d`, which is in another zone."""
    pool = {"pool": "db"}
    return [
        *(b.node(name, zone="x", labels=pool if name == "b" else None) for name in "ab"),
        b.node("c", cpu=2, zone="x"),
        b.node("d", cpu=1, zone="y", labels=pool),
        pod("web", "a", cpu=2, affinity=b.affinity({"app": "db"}, b.ZONE)),
        pod("db", "b", nodeSelector=pool),
    ]


GANG = [gangs.group("train", 2), *gangs.members("train", 2, cpu=4)]


def test_no_move_takes_away_what_another_of_the_set_needs():
    assert evicted(play(ON, *web_needs_db(), *GANG)) == []


def test_the_search_goes_round_such_a_move():
    near = b.node("e", cpu=1, zone="x", labels={"pool": "db"})

    state = play(ON, *web_needs_db(), near, *GANG)

    assert (state.nodes("app=train"), state.nodes("app=web")) == (["a", "b"], ["c"])
    assert state.nodes("app=db") == ["e"]


def test_a_later_plan_leaves_what_an_earlier_unit_needs():
    first = b.pod("first", cpu=4, affinity=b.affinity({"app": "db"}, b.ZONE))
    cluster = [b.node("a", zone="x"), b.node("b", zone="x"), b.node("c", cpu=2, zone="y")]
    running = [pod("one", "a"), pod("db", "b")]

    state = play(ON, *cluster, *running, first, b.pod("second", cpu=4))

    assert state.node("first") == "a"


def test_a_replacement_and_its_place_count_once_in_the_spread_of_the_next():
    rule = [b.spread({"app": "web"}, b.HOSTNAME, max_skew=2)]
    web = [pod(f"web-{on}", on, topologySpreadConstraints=rule) for on in "ab"]

    state = play(ON, b.node("a"), b.node("b"), b.node("c", cpu=2), *web, *GANG)

    assert (state.nodes("app=train"), state.nodes("app=web")) == (["a", "b"], ["c", "c"])
