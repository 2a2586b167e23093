"""Rewrites the Workloads and pods that moorage has queued, so that Kueue can take them over.

Each step can be repeated, and the one that marks a Workload as done comes last.
"""

from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from moorage.importer import api
from moorage.importer.unlabelled import missing_label
from moorage.kube import kueue
from moorage.kube.errors import InputError
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.live.client import Client, RequestFailed
from moorage.live.parsing import parse_object
from moorage.live.preflight import check_server, explained_failures
from moorage.live.resources import Discovery, path_of
from moorage.queueing.jobs.pod_groups import IS_GROUP, ROLE_HASH, role_hash_of
from moorage.queueing.jobs.pods import is_gated
from moorage.queueing.workloads.manifests import without_repeats
from moorage.report.text import counted

_OUR_MANAGER = "moorage"
_APPLY = "application/apply-patch+yaml"
_NO_GATE = "it waits without a gate, so Kueue cannot hold it; create it anew once Kueue runs"


async def hand_back(
    client: Client, show: Callable[[Iterable[str]], None], *, is_dry_run: bool
) -> bool:
    """Hand every Workload and queued pod back, and tell whether all went well."""
    async with client:
        with explained_failures(client):
            await check_server(client)
            version = await Discovery(client).find(Workload.KIND)
            if version is None:
                raise InputError("the cluster has no Workload CRD, so nothing is to be handed back")
            handover = _Handover(client, version, is_dry_run=is_dry_run)
            await handover.run()
    counts, failures = handover.counts, handover.failures
    verb = "Would hand" if is_dry_run else "Handed"
    workloads, pods = counted(counts["Workload"], "Workload"), counted(counts["Pod"], "pod")
    show([*failures, f"{verb} back {workloads} and {pods}."])
    if failures:
        show(["Mend those named above, with moorage's queueing off, and run this again."])
    return not failures


class _Handover:
    """One pass over the cluster's Workloads and queued pods."""

    def __init__(self, client: Client, version: str, *, is_dry_run: bool) -> None:
        self._client = client
        self._version = version
        self._is_dry_run = is_dry_run
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []

    async def run(self) -> None:
        pods: dict[str, tuple[Pod, Json]] = {}
        query = {"labelSelector": kueue.QUEUE_NAME, "fieldSelector": api.UNFINISHED}
        async for raw in api.items(self._client, path_of(Pod.KIND), **query):
            if (pod := parse_object(Pod, raw, "v1")) and not pod.is_leaving:
                pods[pod.metadata.uid] = (pod, msgspec.json.decode(raw)["spec"])
        owned: dict[str, Workload] = {}
        async for raw in api.items(self._client, path_of(Workload.KIND, version=self._version)):
            workload = parse_object(Workload, raw, self._version)
            if workload is None or workload.has("Finished"):
                continue
            meta = workload.metadata
            owned |= {each.uid: workload for each in meta.owner_references}
            single = pods.get(meta.controller.uid) if meta.controller else None
            try:
                await self._hand_workload(workload, msgspec.json.decode(raw), single and single[1])
            except RequestFailed as failure:
                self.failures.append(f"Workload {workload.ref}: {failure}")
        for uid, (pod, _) in pods.items():
            try:
                await self._hand_pod(pod, owned.get(uid))
            except RequestFailed as failure:
                self.failures.append(f"pod {pod.ref}: {failure}")

    async def _hand_workload(self, workload: Workload, body: Json, pod_spec: Json | None) -> None:
        if not any(map(_is_our_status, body["metadata"].get("managedFields", ()))):
            return
        if problem := await missing_label(self._client, workload):
            self.failures.append(problem)
            return
        self.counts["Workload"] += 1
        if self._is_dry_run:
            return
        meta = workload.metadata
        path = path_of(Workload.KIND, meta.namespace, meta.name, version=self._version)
        if pod_spec:
            body = await self._patch(path, body, _with_whole_containers(body, pod_spec))
        if admission := _without_places(body):
            body = await self._patch(f"{path}/status", body, {"status": {"admission": admission}})
        status = dict(body.get("status", {}))
        if reclaimable := status.pop("reclaimablePods", None):
            body = await self._apply(
                path, body, "kueue-reclaimable-pods", {"reclaimablePods": reclaimable}
            )
        body = await self._apply(path, body, "kueue-admission", status)
        # An apply of equal values only shares them, and a shared field outlives Kueue's removal.
        others = [each for each in body["metadata"]["managedFields"] if not _is_our_status(each)]
        await self._patch(path, body, {"metadata": {"managedFields": others}})

    async def _hand_pod(self, pod: Pod, workload: Workload | None) -> None:
        if not is_gated(pod) and not (workload and workload.has("Admitted")):
            if workload is not None:
                self.failures.append(f"pod {pod.ref}: {_NO_GATE}")
            return
        meta, annotations = pod.metadata, {}
        if workload and workload.metadata.annotations.get(IS_GROUP) == "true":
            # Kueue hashes a pod's shape differently, and would take the group for another.
            names = [each.name for each in workload.spec.pod_sets]
            known = (meta.labels.get(kueue.POD_SET), role_hash_of(pod))
            annotations[ROLE_HASH] = next((each for each in known if each in names), names[0])
        is_marked = meta.labels.get(kueue.MANAGED) == "true"
        if is_marked and annotations.items() <= meta.annotations.items():
            return
        self.counts["Pod"] += 1
        if not self._is_dry_run:
            marks = {"uid": meta.uid, "labels": {kueue.MANAGED: "true"}, "annotations": annotations}
            path = path_of(Pod.KIND, meta.namespace, meta.name)
            answer = await api.send(self._client, "PATCH", path, {"metadata": marks})
            if answer.code != api.NOT_FOUND:
                answer.checked()

    async def _patch(self, path: str, seen: Json, patch: Json) -> Json:
        metadata = patch.get("metadata", {}) | _unchanged_since(seen)
        answer = await api.send(self._client, "PATCH", path, patch | {"metadata": metadata})
        return msgspec.json.decode(answer.checked(), type=Json)

    async def _apply(self, path: str, seen: Json, manager: str, status: Json) -> Json:
        body = {
            "apiVersion": seen["apiVersion"],
            "kind": Workload.KIND.name,
            "metadata": {"name": seen["metadata"]["name"], **_unchanged_since(seen)},
            "status": status,
        }
        target = f"{path}/status?fieldManager={manager}&force=true"
        answer = await self._client.send("PATCH", target, body, content_type=_APPLY)
        return msgspec.json.decode(answer.checked(), type=Json)


def _unchanged_since(seen: Json) -> Json:
    return {"resourceVersion": seen["metadata"]["resourceVersion"]}


def _is_our_status(entry: Json) -> bool:
    return (entry.get("manager"), entry.get("subresource")) == (_OUR_MANAGER, "status")


def _without_places(body: Json) -> Json | None:
    """Return the admission less the nodes that moorage recorded; `None` if it recorded none."""
    entries = filter(_is_our_status, body["metadata"]["managedFields"])
    written = [each["fieldsV1"].get("f:status", {}).get("f:admission") for each in entries]
    if b'"f:podSetAssignments"' not in msgspec.json.encode(written):
        return None
    assignments = [
        {key: value for key, value in each.items() if key != "topologyAssignment"}
        for each in body["status"]["admission"]["podSetAssignments"]
    ]
    return {"podSetAssignments": assignments}


def _with_whole_containers(body: Json, pod_spec: Json) -> Json:
    """Return the patch that gives a single pod's Workload that pod's containers.

    moorage copies only what decides placement, and Kueue stops a pod whose containers differ.
    """
    first, *others = body["spec"]["podSets"]
    whole = {key: pod_spec[key] for key in ("containers", "initContainers") if key in pod_spec}
    template = first["template"] | {"spec": first["template"]["spec"] | whole}
    return {"spec": {"podSets": [first | {"template": without_repeats(template)}, *others]}}
