import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from moorage.kube.meta import ApiObject, Kind
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.live import resources, watch
from moorage.live.tasks import beside
from tests.live.mock import cut, failure, hang, listing, mocked, reply, stream, until
from tests.support import builders

EXPIRED = ("ERROR", {"code": 410, "message": "too old resource version"})


def pod(name, version="1", uid=None, **spec):
    made = builders.pod(name, **spec)
    made["metadata"] |= {"uid": uid or name, "resourceVersion": version}
    return made


class Log(list):
    def __init__(self):
        self.objects = {}

    def observe(self, seen):
        self.append(f"+{seen.metadata.uid}")
        self.objects[seen.metadata.name] = seen

    def forget(self, ref):
        self.append(f"-{ref.uid}")


@asynccontextmanager
async def watching(client, type_=Pod, **options):
    log = Log()
    log.watch = watch.Watch(client, type_, log.observe, log.forget, **options)
    async with beside(log.watch.run()):
        yield log


async def played(mock, client, *answers, type_=Pod, **options):
    """What a watch has told by the time that it asks for more than these answers."""
    mock.will(*answers)
    async with watching(client, type_, **options) as log:
        await until(lambda: len(mock.seen) > len(answers))
    return log


@mocked
async def test_pages_then_changes_however_they_are_cut_up(mock, client):
    log = await played(
        mock,
        client,
        listing(pod("a"), version="7", more="next"),
        listing(pod("b"), version="7"),
        stream(("ADDED", pod("c", "8")), ("DELETED", pod("a", "9")), chunk_bytes=37),
    )
    assert log == ["+a", "+b", "+c", "-a"]
    assert mock.seen[1].query["continue"] == "next"
    assert [each.query["resourceVersion"] for each in mock.seen[2:]] == ["7", "9"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("ending", [None, cut, hang])
@mocked
async def test_a_watch_resumes_from_its_bookmark_when_ended_cut_or_silent(mock, client, ending):
    bookmark = ("BOOKMARK", {"metadata": {"resourceVersion": "50"}})
    log = await played(mock, client, listing(), stream(bookmark, then=ending), renew_seconds=1)
    assert log == []
    assert mock.seen[1].query["allowWatchBookmarks"] == "true"
    assert mock.seen[2].query["resourceVersion"] == "50"


@pytest.mark.parametrize("expiry", [stream(EXPIRED), failure(410)])
@mocked
async def test_a_relist_notices_what_was_deleted_or_replaced(mock, client, expiry):
    before = listing(pod("kept"), pod("gone"), pod("twice", uid="old"))
    log = await played(mock, client, before, expiry, listing(pod("kept"), pod("twice", uid="new")))
    assert log[3:] == ["+kept", "-old", "+new", "-gone"]


@mocked
async def test_a_list_that_expires_between_pages_starts_again_unpaged(mock, client):
    log = await played(mock, client, listing(pod("a"), more="x"), failure(410), listing(pod("b")))
    assert log == ["+a", "+b", "-a"]
    assert "limit" not in mock.seen[2].query


@mocked
async def test_a_list_that_fails_halfway_is_not_taken_for_complete(mock, client):
    log = await played(mock, client, listing(pod("a"), more="x"), failure(500), reply("<html>"))
    assert not log.watch.listed.is_set()
    assert not log.watch.is_current


@mocked
async def test_an_unreadable_pod_is_reported_and_stops_nothing(mock, client, caplog):
    changes = [
        ("ADDED", pod("pending", "2", tolerations="all")),
        ("ADDED", pod("bound", "3", on="n", cpu="lots")),
        ("ADDED", pod("good", "4")),
    ]
    log = await played(mock, client, listing(), stream(*changes))
    assert log == ["+pending", "+bound", "+good"]
    assert log.objects["pending"].spec.scheduling_gates
    assert log.objects["bound"].spec.containers[0].resources.wanted["cpu"] > 1_000_000
    assert "cannot read Pod default/pending" in caplog.text


@mocked
async def test_an_object_nested_deeper_than_python_can_stops_nothing(mock, client):
    async def deep(_):
        text = json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
        return web.Response(text=text.replace('"DEEP"', '[{"a]":' * 3000 + "1" + "}]" * 3000))

    labels = {"brackets": '\\"' + "[" * 99}
    items = [pod("deep", labels=labels, unknown="DEEP"), pod("good")]
    log = await played(mock, client, deep)
    assert log == ["+deep", "+good"]
    assert log.objects["deep"].metadata.labels == labels


@mocked
async def test_an_unreadable_node_takes_no_pods(mock, client):
    log = await played(mock, client, listing(builders.node("n", taints=7)), type_=Node)
    assert log.objects["n"].spec.unschedulable


class Gauge(ApiObject, frozen=True):
    KIND = Kind("example.test", "Gauge", "gauges", poll_seconds=0.01)


@mocked
async def test_a_kind_that_cannot_be_watched_is_polled_and_may_be_down(mock, client):
    down = await played(mock, client, failure(503), type_=Gauge)
    assert down.watch.listed.is_set()
    mock.seen.clear()
    one, two = ({"metadata": {"name": name, "uid": name}} for name in "ab")
    assert await played(mock, client, listing(one), listing(two), type_=Gauge) == ["+a", "+b", "-a"]
    assert not any("watch" in each.query for each in mock.seen)


class Widget(ApiObject, frozen=True):
    KIND = Kind("example.test", "Widget", "widgets", ("v2", "v1"), custom=True)


@mocked
async def test_a_crd_that_comes_and_goes_is_followed_in_its_stored_version(
    mock, client, monkeypatch
):
    for module in resources, watch:
        monkeypatch.setattr(module, "DISCOVERY_SECONDS", 0)
    none = reply({"groups": []})
    versions = [{"groupVersion": f"example.test/{each}"} for each in ("v1", "v2")]
    stored = resources._storage_hash(Widget.KIND, "v1")
    served = reply({"resources": [{"name": "widgets", "storageVersionHash": stored}]})
    mock.will(none)
    mock.will(reply({"groups": [{"versions": versions}]}), served, served)
    mock.will(listing({"metadata": {"name": "w", "uid": "w"}}), failure(404), none)
    async with watching(client, Widget) as log:
        await asyncio.wait_for(log.watch.listed.wait(), 5)
        await until(lambda: len(log) == 2)
    assert log == ["+w", "-w"]
    assert mock.seen[4].path == "/apis/example.test/v1/widgets"
