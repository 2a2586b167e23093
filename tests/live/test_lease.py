import asyncio

import pytest

from moorage.live.lease import LeadershipLost, Lease, LeaseTerms
from moorage.live.pacing import uptime
from tests.live.mock import failure, mocked, reply, until

TERMS = LeaseTerms("moorage", "default", 1)


async def echo(request):
    return await reply(await request.json())(request)


def held_by(holder, renewed="2000-01-01T00:00:00.000000Z"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 1, "renewTime": renewed}
    return reply({"metadata": {"resourceVersion": "5"}, "spec": spec})


@mocked
async def test_a_leader_that_hears_nothing_stops_before_its_lease_is_out(mock, client):
    mock.will(failure(404), echo)
    lease = Lease(client, LeaseTerms("moorage", "default", 1.5))
    await lease.acquire()
    assert lease.is_held()
    keeping = asyncio.create_task(lease.keep())
    await asyncio.sleep(1.01)
    assert not lease.is_held()
    with pytest.raises(LeadershipLost, match="could not renew"):
        await keeping


@mocked
async def test_a_leader_whose_lease_was_taken_stops_at_once(mock, client):
    mock.will(held_by(""), echo, failure(409), held_by("another"))
    lease = Lease(client, LeaseTerms("moorage", "default", 3))
    await lease.acquire()
    with pytest.raises(LeadershipLost, match="was taken"):
        await lease.keep()
    assert not lease.is_held()


@mocked
async def test_a_successor_trusts_only_its_own_clock_and_does_not_resign_early(mock, client):
    async def silent_leader(request):
        return await (echo if request.method == "PUT" else held_by("another"))(request)

    mock.will(*[silent_leader] * 100)
    lease, began = Lease(client, TERMS), uptime()
    await lease.acquire()
    assert uptime() - began >= 1
    assert mock.seen[-1].body["metadata"]["resourceVersion"] == "5"
    # The dead leader's writes can still land, and a resignation would say that none can.
    await lease.resign()
    assert mock.seen[-1].body["spec"]["holderIdentity"] == lease.identity


@mocked
async def test_a_standby_is_ready_and_leaves_a_renewed_lease_alone(mock, client):
    mock.will(*(held_by("another", f"renewal {count}") for count in range(100)))
    lease = Lease(client, TERMS)
    assert lease.why_unready()
    standing_by = asyncio.create_task(lease.acquire())
    await until(lambda: len(mock.seen) > 16)
    standing_by.cancel()
    assert not lease.why_unready()
    assert {each.method for each in mock.seen} == {"GET"}
