"""Plays every node's kubelet. Pods start, finish and stop in their status alone."""

import asyncio
import logging
import time

from moorage.kube.conditions import Condition, condition_json
from moorage.kube.errors import BadValue
from moorage.kube.meta import Json, Ref
from moorage.kube.pod import Pod
from moorage.kube.times import format_time, parse_duration, seconds_of
from moorage.live.client import STRATEGIC_PATCH, Client, RequestFailed
from moorage.live.resources import path_of
from moorage.live.watch import Watch
from moorage.sandbox.acting import RETRY_SECONDS, write
from moorage.simulation.annotations import RUNS_FOR

log = logging.getLogger(__name__)

_WORKERS = 8
_TERMINATED_BY_SIGNAL = 143


class Kubelets:
    """Follows every bound pod, and writes the status that its kubelet would."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods: dict[str, Pod] = {}
        self._started_at: dict[str, float] = {}
        self._due: asyncio.Queue[str] = asyncio.Queue()

    async def run(self) -> None:
        bound = "spec.nodeName!="
        watch = Watch(self._client, Pod, self._observe, self._forget, field_selector=bound)
        await asyncio.gather(watch.run(), *(self._work() for _ in range(_WORKERS)))

    def _observe(self, pod: Pod) -> None:
        self._pods[pod.metadata.uid] = pod
        self._due.put_nowait(pod.metadata.uid)

    def _forget(self, ref: Ref) -> None:
        self._pods.pop(ref.uid, None)
        self._started_at.pop(ref.uid, None)

    async def _work(self) -> None:
        while True:
            if pod := self._pods.get(await self._due.get()):
                try:
                    await self._advance(pod, time.time())
                except RequestFailed as failure:
                    log.warning("cannot update pod %s, trying again: %s", pod.ref, failure)
                    self._return_to(pod, RETRY_SECONDS)

    async def _advance(self, pod: Pod, now: float) -> None:
        """Take one step. Its echo on the watch brings the pod back for the next."""
        if pod.is_finished:
            if pod.is_leaving:
                await self._remove(pod)
        elif pod.is_leaving:
            # A Job's controller keeps its finalizer on a pod until the phase is final.
            await self._report(pod, _ended(pod, _TERMINATED_BY_SIGNAL, now))
        elif pod.status.phase != "Running":
            self._started_at[pod.metadata.uid] = now
            await self._report(pod, _running(pod, now))
        elif (seconds := _runs_for(pod)) is not None:
            # `startTime` has whole seconds only, so it serves just for pods that we did not start.
            recorded = seconds_of(pod.status.start_time) if pod.status.start_time else now
            ends_at = self._started_at.setdefault(pod.metadata.uid, recorded) + seconds
            if ends_at > now:
                self._return_to(pod, ends_at - now)
            else:
                await self._report(pod, _ended(pod, 0, now))

    def _return_to(self, pod: Pod, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._due.put_nowait, pod.metadata.uid)

    async def _report(self, pod: Pod, status: Json) -> None:
        body = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        path = f"{_path(pod)}/status"
        await write(self._client, "PATCH", path, body, patch_type=STRATEGIC_PATCH)

    async def _remove(self, pod: Pod) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        await write(self._client, "DELETE", _path(pod), options)


def _path(pod: Pod) -> str:
    return path_of(Pod.KIND, pod.metadata.namespace, pod.metadata.name)


def _runs_for(pod: Pod) -> float | None:
    text = pod.metadata.annotations.get(RUNS_FOR)
    try:
        return None if text is None else parse_duration(text)
    except BadValue as fault:
        log.warning("pod %s keeps running: %s", pod.ref, fault.under(RUNS_FOR))
        return None


def _running(pod: Pod, now: float) -> Json:
    state = {"running": {"startedAt": format_time(now)}}
    return {"phase": "Running", "startTime": format_time(now), **_containers(pod, state, now)}


def _ended(pod: Pod, exit_code: int, now: float) -> Json:
    phase = "Failed" if exit_code else "Succeeded"
    return {"phase": phase, **_containers(pod, _terminated(exit_code, now), now)}


def _terminated(exit_code: int, now: float) -> Json:
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": format_time(now)}}


def _containers(pod: Pod, state: Json, now: float) -> Json:
    def status(name: str, image: str, state: Json) -> Json:
        is_up = "running" in state
        return {"name": name, "image": image, "state": state, "ready": is_up, "started": is_up}

    ready = str("running" in state)
    conditions = {"Initialized": "True", "ContainersReady": ready, "Ready": ready}
    return {
        "conditions": [
            condition_json(pod.status.conditions, Condition(type=name, status=value), now)
            for name, value in conditions.items()
        ],
        "containerStatuses": [status(each.name, each.image, state) for each in pod.spec.containers],
        "initContainerStatuses": [
            status(each.name, each.image, state if each.is_sidecar else _terminated(0, now))
            for each in pod.spec.init_containers
        ],
    }
