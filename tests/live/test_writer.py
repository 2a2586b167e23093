import asyncio
import math
from contextlib import asynccontextmanager, suppress

import pytest

from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.writes import Bind, Call, Event, Patch, Result
from moorage.live import sender, writer
from moorage.live.resources import Discovery
from tests.live.mock import cut, failure, mocked, reply, until

POD = Ref(Pod.KIND, "team", "web", "uid-1")


def sender_of(client, may_send=lambda: True):
    return sender.Sender(client, Discovery(client), [Pod], may_send, 10)


@asynccontextmanager
async def writing(client):
    settled = []
    async with asyncio.TaskGroup() as tasks:
        yield writer.Writer(tasks, sender_of(client), lambda *it: settled.append(it)), settled


def after(gate):
    async def answer(request):
        await gate.wait()
        return await reply({})(request)

    return answer


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (reply({}, 201), Result.DONE),
        (failure(409), Result.CONFLICT),
        (failure(404), Result.GONE),
        (failure(403), Result.REFUSED),
        (failure(500, 'failed calling webhook "x"'), Result.REFUSED),
        (failure(500), Result.IN_DOUBT),
        (failure(504), Result.IN_DOUBT),
        (cut, Result.IN_DOUBT),
    ],
)
@mocked
async def test_every_answer_to_a_bind_has_its_outcome(mock, client, answer, result):
    mock.will(answer)
    sending = sender_of(client)
    assert (await sending.send(Bind(POD, "n", {}))).result is result
    assert (sending.calm_at > -math.inf) == (result is Result.IN_DOUBT)
    [seen] = mock.seen
    assert seen.body["metadata"]["uid"] == "uid-1"
    assert seen.query == {"timeout": "10s"}


@mocked
async def test_a_deposed_leader_sends_nothing_nor_do_its_plugins(mock, client):
    async def plugin(api):
        await api.request("POST", "/x", {})

    fenced = sender_of(client, may_send=lambda: False)
    outcomes = [
        await fenced.send(Bind(POD, "n", {})),
        await fenced.call(Call(POD, "mine", "PreBind", plugin)),
        await fenced.record(Event(POD, "Normal", "r", "m", "a", "s"), 0),
    ]
    assert {each.result for each in outcomes} == {Result.REFUSED}
    assert mock.seen == []


@mocked
async def test_a_call_returns_its_value_or_runs_out_of_time(mock, client, monkeypatch):
    monkeypatch.setattr(sender, "CALL_SECONDS", 0.5)
    mock.will(reply({"a": 1}))
    call = Call(POD, "mine", "PreBind", lambda api: api.request("GET", "/x"))
    assert (await sender_of(client).call(call)).returned == (200, {"a": 1})
    assert (await sender_of(client).call(call)).result is Result.IN_DOUBT


@mocked
async def test_every_write_is_answered_whatever_it_raises(mock, client):
    async def cancelled(api):
        raise asyncio.CancelledError

    async with writing(client) as (lanes, settled):
        lanes.submit([Call(POD, "A", "PreBind", cancelled), Patch(POD, {"spec": object()})])
    assert [outcome.result for _, outcome in settled] == [Result.REFUSED, Result.IN_DOUBT]


@mocked
async def test_under_a_backlog_placement_pauses_and_events_wait(mock, client, monkeypatch):
    monkeypatch.setattr(writer, "_EVENT_TRICKLE_SECONDS", 60)
    gate, binds = asyncio.Event(), [Bind(POD, "n", {}) for _ in range(writer.MOST_ACTS)]
    mock.will(*[after(gate)] * (len(binds) + 1))
    async with writing(client) as (lanes, settled):
        lanes.submit([*binds, Event(POD, "Normal", "r", "m", "a", "s")])
        assert not lanes.has_room
        gate.set()
        await until(lambda: lanes.is_idle)
        assert lanes.has_room
    assert [each.path.rpartition("/")[2] for each in mock.seen[-2:]] == ["binding", "events"]
    assert {write for write, _ in settled} == set(binds)


@mocked
async def test_a_flood_of_conditions_does_not_hold_up_a_bind(mock, client):
    gate = asyncio.Event()
    refusal = {"status": {"conditions": [{"type": "PodScheduled"}]}}
    mock.will(*[after(gate)] * 8, reply({}))
    async with writing(client) as (lanes, settled):
        lanes.submit(Patch(POD, refusal, "status") for _ in range(1000))
        await until(lambda: len(mock.seen) == 8)
        lanes.submit([bind := Bind(POD, "n", {})])
        await until(lambda: settled)
        assert settled[0][0] is bind
        gate.set()
        await lanes.close()
    assert len(mock.seen) == len(settled) == 9


@mocked
async def test_a_deposed_leader_ends_though_a_plugin_swallows_its_cancellation(mock, client):
    started = []

    async def stubborn(api):
        started.append(api)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(5)

    async def lead():
        async with writing(client) as (lanes, _):
            lanes.submit(Call(POD, "mine", "PreBind", stubborn) for _ in range(200))
            await asyncio.sleep(60)

    leading = asyncio.create_task(lead())
    await until(lambda: started)
    under_way = len(started)
    leading.cancel()
    await asyncio.wait([leading])

    assert len(started) == under_way < 200
