"""Imports one pod: its Workload, that Workload's admission, and only then its labels.

A controller that sees a queue label with no admitted Workload behind it may stop the pod. In this
order none ever does, wherever the import is interrupted.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from moorage.importer import check
from moorage.importer.api import ATTEMPTS, NOT_FOUND, send
from moorage.importer.check import Checker, Failed, Plan, Skipped
from moorage.importer.snapshot import state_of
from moorage.kube import kueue
from moorage.kube.conditions import Condition, with_conditions
from moorage.kube.meta import Fields, Json, Ref
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.quantity import format_amounts
from moorage.kube.workload import MAIN, Workload
from moorage.live.client import Answer, Client, RequestFailed
from moorage.live.parsing import ObjectT, parse_answer, parse_envelope
from moorage.live.resources import path_of
from moorage.queueing.workloads.manifests import (
    owner_reference,
    pod_set_json,
    without_finalizer,
    workload_body,
)

_CONFLICT, _INVALID = 409, 422
_BUSY = "it keeps changing; run the import again"


class _WholeSpec(Fields, frozen=True):
    spec: msgspec.Raw


class _Gone(Skipped):
    def __init__(self) -> None:
        super().__init__("as having ended during the import")


class PodImporter:
    """Makes the writes of a `Plan`, and finishes what an interrupted import began."""

    def __init__(self, client: Client, checker: Checker) -> None:
        self._client = client
        self._checker = checker
        self._version = checker.api_version.rpartition("/")[2]

    async def plan(self, pod: Pod) -> Plan:
        """As the checker's, but a node that is newer than the snapshot is fetched first."""
        name, snapshot = pod.spec.node_name, self._checker.snapshot
        if name and snapshot.store[Node].get(name) is None:
            with _errors_starting("reading its node", pod):
                if node := await self._read(Node, Ref(Node.KIND, "", name)):
                    snapshot.add(node)
        return self._checker.plan(pod)

    async def carry_out(self, plan: Plan, listed: msgspec.Raw) -> None:
        """Raises `Skipped` or `Failed`. `listed` is the pod as the server gave it."""
        with _errors_starting("creating workload", plan.pod, plan.name):
            workload = await self._create(plan, listed)
        try:
            if workload.status.admission is None:
                with _errors_starting("admitting workload", plan.pod, plan.name):
                    plan = await self._admit(plan, workload)
            with _errors_starting("cannot add queue label", plan.pod):
                await self._label(plan)
        except _Gone:
            with _errors_starting("deleting the workload of a pod that ended", plan.pod, plan.name):
                await self._delete(workload)
            raise

    async def _create(self, plan: Plan, listed: msgspec.Raw) -> Workload:
        pod, added = plan.pod, self._checker.options.added_labels
        metadata = {
            "name": plan.name,
            "labels": {**added, kueue.JOB_UID: pod.metadata.uid},
            "ownerReferences": [owner_reference(pod.ref)],
        }

        async def create(pod_set: Json) -> Answer:
            spec = plan.spec | {"podSets": [pod_set]}
            body = workload_body(pod, self._checker.api_version, metadata, spec)
            path = path_of(Workload.KIND, pod.metadata.namespace, version=self._version)
            return await send(self._client, "POST", path, body)

        template = {"spec": parse_envelope(_WholeSpec, listed).spec}
        answer = await create({"name": MAIN, "count": 1, "template": template})
        if answer.code == _INVALID:
            # Kueue's CRD refuses some of what a pod may have, such as a variable set twice.
            answer = await create(pod_set_json(MAIN, 1, pod))
        if answer.code != _CONFLICT:
            return parse_answer(Workload, answer)
        found = await self._existing(plan)
        if not added.items() <= found.metadata.labels.items():
            patch = {"metadata": {"labels": dict(added)}}
            found = parse_answer(Workload, await self._send("PATCH", found.ref, patch))
        return found

    async def _existing(self, plan: Plan) -> Workload:
        """The Workload that an earlier attempt, or a running moorage, made for the pod."""
        meta = plan.pod.metadata
        found = await self._read(Workload, Ref(Workload.KIND, meta.namespace, plan.name))
        if found is None:
            raise Failed("its Workload has just been deleted; run the import again")
        if (owner := found.metadata.controller) is None or owner.uid != meta.uid:
            raise Failed(
                "another owner's Workload has its Workload's name; delete that, or skip it"
            )
        if found.spec.queue_name != plan.local_queue:
            raise Failed(check.IN_ANOTHER_QUEUE)
        state = state_of(found)
        if state != "admitted" and check.is_queued(plan.pod):
            raise Skipped(check.QUEUED)
        if state == "ending":
            raise Failed(check.ENDING)
        return found

    async def _admit(self, plan: Plan, workload: Workload) -> Plan:
        for _ in range(ATTEMPTS):
            if not plan.pod.spec.node_name:
                # It may have been bound since it was listed, and then its node decides its flavor.
                plan = await self.plan(await self._fresh(plan.pod))
            answer = await self._send("PATCH", workload.ref, _admission(plan, workload), "/status")
            if answer.code not in (_CONFLICT, NOT_FOUND):
                answer.checked()
                return plan
            await self._fresh(plan.pod)
            workload = await self._existing(plan)
            if workload.status.admission is not None:
                return plan
        raise Failed(f"admitting workload: {_BUSY}")

    async def _label(self, plan: Plan) -> None:
        pod = plan.pod
        for _ in range(ATTEMPTS):
            meta = pod.metadata
            if plan.labels.items() <= meta.labels.items():
                return
            patch = {"metadata": {"resourceVersion": meta.resource_version, "labels": plan.labels}}
            answer = await self._send("PATCH", pod.ref, patch)
            if answer.code not in (_CONFLICT, NOT_FOUND):
                answer.checked()
                return
            pod = await self._fresh(pod)
            check.check_queue_label(pod, plan.local_queue)
        raise Failed(f"cannot add queue label: {_BUSY}")

    async def _delete(self, workload: Workload) -> None:
        """Delete a Workload, and lift its finalizer, which would keep the quota charged."""
        patch = without_finalizer(kueue.RESOURCE_IN_USE, workload) or {}
        options = {"preconditions": {"uid": workload.metadata.uid}}
        for method, body in ("PATCH", patch), ("DELETE", options):
            answer = await self._send(method, workload.ref, body)
            if answer.code not in (_CONFLICT, NOT_FOUND):
                answer.checked()

    async def _fresh(self, pod: Pod) -> Pod:
        now = await self._read(Pod, pod.ref)
        if now is None or now.ref != pod.ref or now.is_finished or now.is_leaving:
            raise _Gone
        return now

    async def _read(self, type_: type[ObjectT], ref: Ref) -> ObjectT | None:
        answer = await self._send("GET", ref)
        return None if answer.code == NOT_FOUND else parse_answer(type_, answer)

    async def _send(self, method: str, to: Ref, body: Json | None = None, part: str = "") -> Answer:
        version = self._version if to.kind is Workload.KIND else ""
        path = path_of(to.kind, to.namespace, to.name, version=version)
        return await send(self._client, method, path + part, body)


def _admission(plan: Plan, workload: Workload) -> Json:
    assignment = {
        "name": MAIN,
        "count": 1,
        "flavors": {stock.resource: stock.flavor for stock in plan.usage},
        "resourceUsage": format_amounts({stock.resource: n for stock, n in plan.usage.items()}),
    }
    message = f"Imported into ClusterQueue {plan.queue.name}"
    news = (Condition(each, "True", "Imported", message) for each in ("QuotaReserved", "Admitted"))
    return {
        "metadata": {"resourceVersion": workload.metadata.resource_version},
        "status": {
            "admission": {"clusterQueue": plan.queue.name, "podSetAssignments": [assignment]},
            "conditions": with_conditions(workload.status.conditions, *news, now=time.time()),
        },
    }


@contextmanager
def _errors_starting(action: str, pod: Pod, workload_name: str = "") -> Iterator[None]:
    try:
        yield
    except RequestFailed as failure:
        # The server names the object, which would make each pod's error a group of its own.
        text = str(failure)
        for name in filter(None, (workload_name, pod.metadata.name)):
            text = text.replace(f'"{name}"', '"..."')
        raise Failed(f"{action}: {text}") from None
