"""The room that moves free is the unit's until it starts, and the moved pods keep their places."""

import pytest

from moorage.descheduling.defragmentation.advice import moves_for
from tests.descheduling.helpers import evicted, finish, pod, simulation
from tests.support import builders as b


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
