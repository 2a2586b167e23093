"""A reserved host port goes only to a pod that joins the Reservation that keeps it."""

from tests.support import builders as b
from tests.support.acceptance import play
from tests.support.reservations import joined, reservation


def owner(name, **rest):
    return b.pod(name, labels={"app": "web"}, arrives_after="10s", **rest)


def test_each_owner_joins_the_reservation_of_its_port():
    booked = [reservation(f"r{port}", cpu=1, host_port=port) for port in (8001, 8002)]
    pods = [owner(f"p{port}", cpu=1, host_port=port) for port in (8002, 8001)]
    state = play([b.node("a"), *booked, *pods])
    assert [joined(state.get("Pod", f"p{port}")) for port in (8001, 8002)] == ["r8001", "r8002"]


def test_an_owner_that_cannot_join_does_not_get_the_port():
    booked = reservation("r", cpu=1, host_port=8001, allocatePolicy="Restricted")
    state = play([b.node("a"), booked, owner("large", cpu=2, host_port=8001)])
    assert state.pending("large")
