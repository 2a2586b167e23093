import asyncio
import sys
import time

import pytest

from moorage.live import pacing
from moorage.live.client import Client, NoAnswer, NotSent
from moorage.live.kubeconfig import Access, Server, User
from tests.live.mock import client_of, cut, failure, hang, mocked, reply, serving, stream, until


@mocked
async def test_a_throttled_request_is_repeated_when_the_server_says(mock, client):
    mock.will(failure(429, Retry_After="1"), reply({}))
    began = time.monotonic()
    assert (await client.send("POST", "/x", {})).code == 200
    assert time.monotonic() - began >= 1


@mocked
async def test_endless_throttling_ends_in_the_refusal(mock, client):
    mock.will(*[failure(429, Retry_After="0")] * 10)
    assert (await client.send("POST", "/x", {})).code == 429
    assert len(mock.seen) == 6


@pytest.mark.parametrize(
    "answer",
    [
        failure(429, "it would violate the pod's disruption budget"),
        failure(500),
        failure(307, Location="/elsewhere"),
    ],
)
@mocked
async def test_other_failures_are_not_repeated(mock, client, answer):
    mock.will(answer, reply({}))
    assert not (await client.send("POST", "/x", {})).is_ok
    assert len(mock.seen) == 1


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("fault", [cut, hang])
@mocked
async def test_a_request_that_left_and_got_no_answer_may_have_landed(mock, client, fault, method):
    mock.will(reply({}), fault, reply({}))
    await client.send("POST", "/warm", {})
    with pytest.raises(NoAnswer):
        await client.send(method, "/x", {}, seconds=0.3)
    assert len(mock.seen) == 2


@mocked
async def test_a_request_to_a_stopped_server_certainly_did_not(mock, client):
    async with serving(mock.answer) as url:
        pass
    async with client_of(url) as client:
        with pytest.raises(NotSent):
            await client.send("POST", "/x", {})


@mocked
async def test_the_fence_is_asked_again_before_a_repeat(mock, client):
    mock.will(failure(429, Retry_After="0"), reply({}))
    with pytest.raises(NotSent, match="no longer leads"):
        await client.send("POST", "/x", {}, may_send=lambda: not mock.seen)
    assert len(mock.seen) == 1


@pytest.mark.parametrize(
    ("method", "body"), [("GET", None), ("POST", {}), ("PUT", {}), ("DELETE", None)]
)
@mocked
async def test_not_even_the_headers_of_a_fenced_request_leave(mock, client, method, body):
    mock.will(reply({}), reply({}))
    await client.send("POST", "/warm", {})
    with pytest.raises(NotSent, match="no longer leads"):
        await client.send(method, "/fenced", body, may_send=lambda: False)
    await client.send("POST", "/after", {})
    assert [each.path for each in mock.seen] == ["/warm", "/after"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="aiohttp then writes without a pause")
@mocked
async def test_a_lease_that_ends_between_connecting_and_writing_stops_the_write(mock, client):
    mock.will(reply({}), reply({}))
    await client.send("POST", "/warm", {})
    ended = asyncio.Event()
    asyncio.get_running_loop().call_soon(ended.set)
    with pytest.raises(NotSent, match="no longer leads"):
        await client.send("POST", "/x", {}, may_send=lambda: not ended.is_set())
    assert len(mock.seen) == 1


@mocked
async def test_an_urgent_request_does_not_try_the_others_dead_connections(mock, client):
    vanished = set()

    async def note(request):
        vanished.add(request.transport)
        return await reply({})(request)

    async def answer_unless_vanished(request):
        return await (hang if request.transport in vanished else reply({}))(request)

    mock.will(note, note, note, answer_unless_vanished)
    await asyncio.gather(*(client.send("POST", "/x", {}) for _ in range(3)))
    assert (await client.send("PUT", "/lease", {}, seconds=5, urgent=True)).is_ok


@mocked
async def test_the_rate_limit_holds_back_all_but_urgent_requests(mock, unlimited):
    mock.will(*[reply({})] * 6)
    async with client_of(unlimited.server, qps=0.1) as client:
        await client.send("GET", "/first")
        held = asyncio.create_task(client.send("GET", "/second"))
        await client.send("GET", "/lease", urgent=True)
        await asyncio.sleep(0.1)
        held.cancel()
    assert [each.path for each in mock.seen] == ["/first", "/lease"]


@mocked
async def test_a_write_is_answered_in_chunks_or_by_a_server_that_then_hangs_up(mock, client):
    mock.will(stream(("A", 1), chunk_bytes=3), reply(2, Connection="close"), reply(3))
    answers = [(await client.request("POST", "/x", {}))[1] for _ in range(3)]
    assert answers == [{"type": "A", "object": 1}, 2, 3]


@mocked
async def test_a_write_that_is_given_up_does_not_answer_the_next(mock, client):
    mock.will(hang, reply("second"))
    first = asyncio.create_task(client.request("POST", "/x", {}))
    await until(lambda: mock.seen)
    first.cancel()
    assert await client.request("POST", "/x", {}) == (200, "second")


@mocked
async def test_a_path_cannot_add_headers(mock, client):
    with pytest.raises(NotSent, match="control character"):
        await client.send("POST", "/x HTTP/1.1\r\nImpersonate-User: admin", {})


@mocked
async def test_the_kubeconfigs_proxy_carries_writes_too(mock, client):
    mock.will(reply({}))
    async with serving(hang) as behind:
        access = Access(Server(server=behind, proxy_url=client.server), User(), "", "the test")
        async with Client(access) as proxied:
            assert (await proxied.send("POST", "/x", {})).is_ok


def test_the_engines_clock_does_not_jump_with_the_time_of_day(monkeypatch):
    clock = pacing.SteadyClock()
    before, wall = clock.now(), time.time()
    for jump in 3600, -3600:
        monkeypatch.setattr(time, "time", lambda jump=jump: wall + jump)
        assert before <= clock.now() < before + 5
