"""One write as an HTTP request, and the answer as an outcome."""

import asyncio
import math
import secrets
import socket
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from moorage.kube import rbac
from moorage.kube.cluster_api import infrastructure_type
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.writes import (
    DONE,
    Bind,
    Call,
    Create,
    Delete,
    Event,
    Evict,
    Outcome,
    Patch,
    Read,
    Result,
)
from moorage.live.client import (
    JSON,
    MERGE_PATCH,
    STRATEGIC_PATCH,
    Answer,
    Client,
    NoAnswer,
    NotSent,
    RequestFailed,
)
from moorage.live.leftovers import with_remedy
from moorage.live.pacing import micro_time, uptime
from moorage.live.parsing import parse_object
from moorage.live.resources import Discovery, path_of

EVENT = Kind("events.k8s.io", "Event", "events")
CALL_SECONDS = 30

_NOTE_BYTES = 1024
_ANSWER_SECONDS = 2
"""How long the answer may take after the server's own time limit."""
_RESULTS = {404: Result.GONE, 409: Result.CONFLICT}
# The server gives these a 500, though it stops before it stores anything.
_REFUSALS = ("failed calling webhook", "more than one PodDisruptionBudget")

Direct = Bind | Patch | Create | Delete | Evict | Read


class _Request(NamedTuple):
    method: str
    path: str
    body: Json | None = None
    content_type: str = JSON


class Sender:
    """It is also the `Api` that plugins get, so their writes are fenced and timed like ours."""

    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        types: Iterable[type[ApiObject]],
        may_send: Callable[[], bool],
        write_seconds: float,
    ) -> None:
        self.write_seconds = write_seconds
        self.calm_at = -math.inf
        """The `uptime` after which no unanswered write can land."""
        self._client, self._discovery, self._may_send = client, discovery, may_send
        self._types = {each.KIND: each for each in types}
        self._host = socket.gethostname()

    async def send(self, write: Direct) -> Outcome:
        kind = write.kind if isinstance(write, Create) else write.target.kind
        try:
            version = await self._discovery.version_of(kind)
        except RequestFailed as failure:
            return Outcome(Result.REFUSED, str(failure))
        if version is None:
            return Outcome(Result.REFUSED, f"the cluster has no CRD for {kind.name}; install it")
        try:
            client = self._discovery.client_for(kind.group)
            answer = await self._exchange(client, _request_for(write, version))
        except NotSent as failure:
            return Outcome(Result.REFUSED, str(failure))
        except NoAnswer as failure:
            return Outcome(Result.IN_DOUBT, str(failure))
        if not answer.is_ok:
            return _failed(answer)
        type_ = self._types.get(kind) or infrastructure_type(kind.name)
        if not _returns_object(write) or type_ is None:
            return DONE
        outcome = self._with_stored(write, type_, answer, version)
        is_going = outcome.stored and outcome.stored.metadata.deletion_timestamp
        if is_going and kind.custom and kind.resource not in rbac.readable([]):
            # As on a watch, the engine must not take a kind's removal for one object's.
            try:
                if await self._discovery.crd_uid(kind, version) is None:
                    return Outcome(Result.IN_DOUBT, "its CRD is being deleted")
            except RequestFailed as failure:
                return Outcome(Result.IN_DOUBT, str(failure))
        return outcome

    async def call(self, write: Call) -> Outcome:
        try:
            async with asyncio.timeout(CALL_SECONDS):
                return Outcome(Result.DONE, returned=await write.run(self))
        except TimeoutError:
            return Outcome(Result.IN_DOUBT, f"{write.plugin} did not finish in time")
        except (Exception, asyncio.CancelledError) as error:
            # A plugin that awaits a cancelled task raises this too, and must still get its answer.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            result = Result.IN_DOUBT if isinstance(error, NoAnswer) else Result.REFUSED
            return Outcome(result, f"{write.plugin} raised {type(error).__name__}: {error}")

    async def request(
        self, method: str, path: str, body: Json | None = None, *, content_type: str = JSON
    ) -> tuple[int, Any]:
        if not path.startswith("/"):
            raise NotSent("a path on the API server starts with /")
        answer = await self._exchange(self._client, _Request(method, path, body, content_type))
        return answer.code, answer.decoded()

    async def record(self, event: Event, at: float) -> Outcome:
        """An Event that lands late harms nobody, so it does not move `calm_at`."""
        try:
            version = await self._discovery.version_of(event.target.kind) or ""
            path = path_of(EVENT, event.target.namespace or "default")
            body = _event_json(event, version, at, self._host)
            answer = await self._discovery.client_for(event.target.kind.group).send(
                "POST",
                self._timed(path),
                body,
                seconds=self.write_seconds + _ANSWER_SECONDS,
                may_send=self._may_send,
            )
        except RequestFailed as failure:
            result = Result.IN_DOUBT if isinstance(failure, NoAnswer) else Result.REFUSED
            return Outcome(result, str(failure))
        return DONE if answer.is_ok else _failed(answer)

    async def _exchange(self, client: Client, request: _Request) -> Answer:
        is_in_doubt = request.method != "GET"
        try:
            answer = await client.send(
                request.method,
                self._timed(request.path),
                request.body,
                content_type=request.content_type,
                seconds=self.write_seconds + _ANSWER_SECONDS,
                may_send=self._may_send,
            )
            is_in_doubt &= _leaves_doubt(answer)
            return answer
        except NotSent:
            is_in_doubt = False
            raise
        finally:
            if is_in_doubt:
                self.calm_at = uptime() + self.write_seconds

    def _with_stored(
        self, write: Direct, type_: type[ApiObject], answer: Answer, version: str
    ) -> Outcome:
        try:
            stored = parse_object(type_, answer.body, version)
        except ValueError:
            return Outcome(Result.IN_DOUBT, "the answer is not JSON", answer.code)
        if isinstance(write, Read) and stored and write.target.uid not in ("", stored.metadata.uid):
            return Outcome(Result.CONFLICT, "another object has that name now")
        return Outcome(Result.DONE, code=answer.code, stored=stored)

    def _timed(self, path: str) -> str:
        return f"{path}{'&' if '?' in path else '?'}timeout={self.write_seconds:g}s"


def _returns_object(write: Direct) -> bool:
    if isinstance(write, Patch):
        return write.subresource != "scale"
    return isinstance(write, Create | Read)


def _request_for(write: Direct, version: str) -> _Request:
    if isinstance(write, Create):
        body = _typed(write.kind.api_version(version), write.kind.name, write.body)
        namespace = body["metadata"].get("namespace", "")
        version = body["apiVersion"].rpartition("/")[2]
        return _Request("POST", path_of(write.kind, namespace, version=version), body)
    target = write.target
    path = path_of(target.kind, target.namespace, target.name, version=version)
    match write:
        case Bind():
            meta = {"name": target.name, "uid": target.uid, "annotations": write.annotations}
            body = {"metadata": meta, "target": {"kind": "Node", "name": write.node}}
            return _Request("POST", f"{path}/binding", _typed("v1", "Binding", body))
        case Patch():
            guards = {"uid": target.uid, "resourceVersion": write.resource_version}
            meta = write.body.get("metadata", {}) | {k: v for k, v in guards.items() if v}
            path = f"{path}/{write.subresource}" if write.subresource else path
            content_type = STRATEGIC_PATCH if write.strategic else MERGE_PATCH
            return _Request("PATCH", path, write.body | {"metadata": meta}, content_type)
        case Delete():
            options = _delete_options(target, write.grace_seconds)
            if write.resource_version:
                options.setdefault("preconditions", {})["resourceVersion"] = write.resource_version
            return _Request("DELETE", path, options)
        case Evict():
            options = _delete_options(target, write.grace_seconds)
            body = {"metadata": {"name": target.name}, "deleteOptions": options}
            return _Request("POST", f"{path}/eviction", _typed("policy/v1", "Eviction", body))
        case Read():
            return _Request("GET", path)


def _typed(api_version: str, kind: str, fields: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, **fields}


def _delete_options(target: Ref, grace_seconds: int | None) -> Json:
    options: Json = {"propagationPolicy": "Background"}
    if target.uid:
        options["preconditions"] = {"uid": target.uid}
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    return options


def _leaves_doubt(answer: Answer) -> bool:
    return answer.code >= 500 and not any(refusal in answer.message for refusal in _REFUSALS)


def _failed(answer: Answer) -> Outcome:
    code, message = answer.code, answer.message
    if _leaves_doubt(answer):
        result = Result.IN_DOUBT
    elif code == 422 and "metadata.uid" in message:
        # A patch has no preconditions, so a stale UID reads as an attempt to change it.
        result = Result.CONFLICT
    else:
        result = _RESULTS.get(code, Result.REFUSED)
    return Outcome(result, with_remedy(message), code)


def _event_json(event: Event, version: str, at: float, host: str) -> Json:
    target, note = event.target, event.message.encode(errors="replace")
    if len(note) > _NOTE_BYTES:
        note = note[: _NOTE_BYTES - 4] + b" ..."
    name = f"{target.name[:230].rstrip('.-')}.{int(at * 1e6):x}{secrets.token_hex(3)}"
    controller = event.source[:63].rstrip(".-")
    fields = {
        "metadata": {"name": name},
        "eventTime": micro_time(at),
        "reportingController": controller,
        "reportingInstance": f"{controller}-{host}"[:128],
        "action": event.action,
        "reason": event.reason,
        "type": event.type,
        "note": note.decode(errors="ignore"),
        "regarding": {
            "apiVersion": target.kind.api_version(version),
            "kind": target.kind.name,
            "namespace": target.namespace,
            "name": target.name,
            "uid": target.uid,
        },
    }
    return _typed(EVENT.api_version(), EVENT.name, fields)
