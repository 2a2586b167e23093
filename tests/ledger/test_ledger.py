import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.holds.policy import NOMINATION, PLACE, RESERVATION
from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold, PlacedPod, Standing
from tests.support.builders import node, pod
from tests.support.by_hand import ByHand

GATED = {"schedulingGates": [{"name": "held"}]}


def claim_of(world, name, *, policy=None, **asked):
    world.add(pod(name, **asked, **GATED))
    core, typed = world.engine.core, world.typed(name)
    parts = (typed, core.shapes.of(typed), core.ledger.row("n"))
    return Hold(*parts, policy=policy, owner=typed.ref) if policy else PlacedPod(*parts)


def free_cpus(ledger, view=View.BOTH):
    return ledger.columns["cpu"].room(view)[ledger.row("n").index] // 1000


def test_a_hold_and_what_lies_inside_it_count_once():
    world = ByHand(node("n", cpu=16))
    ledger = world.engine.core.ledger
    reservation = claim_of(world, "r", cpu=8, policy=RESERVATION)
    place = claim_of(world, "w", cpu=4, policy=PLACE)

    ledger.add(reservation)
    ledger.add(place, Standing(inside=reservation))
    ledger.add(claim_of(world, "p", cpu=3), Standing(inside=place))
    assert free_cpus(ledger) == 8
    ledger.add(claim_of(world, "q", cpu=6), Standing(inside=reservation))
    assert free_cpus(ledger) == 6
    ledger.remove(place)
    assert free_cpus(ledger) == 7


def test_a_preemptors_hold_overlaps_its_victim():
    world = ByHand(node("n", cpu=8))
    ledger = world.engine.core.ledger

    ledger.add(claim_of(world, "victim", cpu=6), Standing(soon=False))
    ledger.add(claim_of(world, "p", cpu=5, policy=NOMINATION), Standing(now=False))

    assert (free_cpus(ledger), free_cpus(ledger, View.SOON)) == (2, 3)


def test_listeners_hear_only_of_what_is_kept():
    world = ByHand(node("n"))
    ledger, heard = world.engine.core.ledger, []
    ledger.occupant_listeners.append(lambda claim, before: heard.append(claim.pod.metadata.name))
    kept, undone = claim_of(world, "kept"), claim_of(world, "undone")

    with ledger.transaction() as outer:
        ledger.add(kept)
        with ledger.transaction():
            ledger.add(undone)
        assert heard == []
        outer.keep()

    assert heard == ["kept"]


CHANGES = st.lists(st.tuples(st.integers(0, 5), st.sampled_from("+-ins")), max_size=12)


@pytest.mark.slow
@given(CHANGES, CHANGES)
def test_undoing_restores_every_amount_and_count(kept, undone):
    world = ByHand(node("n", cpu=64))
    ledger = world.engine.core.ledger
    claims = [
        claim_of(world, f"c{i}", cpu=6 - i, host_port=80, policy=PLACE if i < 3 else None)
        for i in range(6)
    ]

    def change(index, how):
        holds = [each for each in claims[: min(index, 3)] if each.standing]
        inside = holds[-1] if holds and how == "i" else None
        if how == "-":
            ledger.remove(claims[index])
        else:
            ledger.add(claims[index], Standing(how != "n", how != "s", inside))

    def state():
        port = ledger.pod_counts.carrying(("port", "TCP", 80))
        counts = port and [dict(each) for each in port.rows.values()]
        return [free_cpus(ledger, view) for view in View], counts, [c.standing for c in claims]

    for each in kept:
        change(*each)
    before = state()
    with ledger.transaction():
        for each in undone:
            change(*each)
    assert state() == before

    for claim in claims:
        ledger.remove(claim)
    assert state() == ([64, 64], None, [None] * 6)
