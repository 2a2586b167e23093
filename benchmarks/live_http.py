"""Plain HTTP to a sandbox, so that neither the ceiling nor the stopwatch is moorage's own code.

Run as `python -m benchmarks.live_http KUBECONFIG PODS NODES`, it is the bare loop of binds.
"""

import asyncio
import base64
import json
import re
import signal
import ssl
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import loads
from moorage.kube.meta import Json

PODS = "/api/v1/namespaces/default/pods"
LANES = 64
_MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
# In a pod's protobuf: the name, then past the UID, the length of the resourceVersion that follows.
_NAME_AND_VERSION = re.compile(rb"(pod-\d{6}).*?\x2a\x24[-0-9a-f]{36}\x32(.)", re.DOTALL)


def connect(kubeconfig: Path) -> aiohttp.ClientSession:
    config = json.loads(kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    ca = base64.b64decode(cluster["certificate-authority-data"]).decode()
    return aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=ca)),
        headers={
            "Authorization": f"Bearer {user['token']}",
            # The cheapest form for the server to answer in.
            "Accept": "application/vnd.kubernetes.protobuf",
        },
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def post(
    session: aiohttp.ClientSession, path: str, body: Json, *, as_patch: bool = False
) -> None:
    method, headers = ("PATCH", _MERGE_PATCH) if as_patch else ("POST", None)
    while True:
        async with session.request(method, path, json=body, headers=headers) as reply:
            answer = await reply.read()
        if reply.ok:
            return
        if reply.status != 429:
            raise RuntimeError(f"{method} {path}: {reply.status} {answer!r}")
        await asyncio.sleep(0.05)


async def post_all(kubeconfig: Path, requests: Iterable[tuple[str, Json]]) -> None:
    remaining = iter(requests)

    async def lane() -> None:
        for path, body in remaining:
            await post(session, path, body)

    async with connect(kubeconfig) as session:
        await asyncio.gather(*(lane() for _ in range(LANES)))


@asynccontextmanager
async def watching_binds(
    session: aiohttp.ClientSession, only: str = ""
) -> AsyncIterator[dict[str, float]]:
    """When each pod was seen bound, by its name. The dictionary fills while the block runs."""
    selector = "spec.nodeName!=" + (f",metadata.name={only}" if only else "")
    bound_at: dict[str, float] = {}

    async def opened(version: str) -> aiohttp.ClientResponse:
        query = {"watch": "true", "resourceVersion": version, "fieldSelector": selector}
        while (reply := await session.get(PODS, params=query)).status == 429:
            reply.close()  # The server is still filling its cache.
            await asyncio.sleep(0.2)
        reply.raise_for_status()
        return reply

    async def follow(reply: aiohttp.ClientResponse) -> None:
        version = "0"
        while True:
            async for frame in _frames(reply):
                if not (pod := _NAME_AND_VERSION.search(frame)):
                    raise RuntimeError(f"the watch failed: {frame!r}")
                bound_at.setdefault(pod[1].decode(), time.monotonic())
                version = frame[pod.end() :][: pod[2][0]].decode()
            reply = await opened(version)  # A busy server drops watches that fall behind.

    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(follow(await opened("0")))
        yield bound_at
        following.cancel()


async def _frames(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    read = reply.content.readexactly
    with closing(reply), suppress(asyncio.IncompleteReadError):
        while True:
            yield await read(int.from_bytes(await read(4)))


def _binds(pods: int, nodes: int) -> Iterable[tuple[str, Json]]:
    """Dealing pods out in order meets the rules of every load."""
    names = [each["metadata"]["name"] for each in loads.nodes(nodes)]
    for index, pod in enumerate(loads.identical(pods)):
        name, target = pod["metadata"]["name"], {"kind": "Node", "name": names[index % nodes]}
        yield f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": target}


if __name__ == "__main__":
    uvloop.run(post_all(Path(sys.argv[1]), _binds(*map(int, sys.argv[2:]))))
    signal.pause()  # Like a scheduler, it stays to be measured and is then killed.
