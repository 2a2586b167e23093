"""A cluster's finished Workloads, turned into load that arrives as they did."""

from collections import Counter
from typing import NamedTuple

from moorage.kube import kueue, pod_group
from moorage.kube.conditions import find_true
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError
from moorage.kube.meta import Json
from moorage.kube.workload import Workload
from moorage.simulation.annotations import ARRIVES_AFTER, RUNS_FOR
from moorage.simulation.merging import dig, without

_GANG_MARKS = (
    pod_group.GODEL_NAME,
    pod_group.PLUGINS_NAME,
    pod_group.VOLCANO_NAME,
    pod_group.KOORDINATOR_NAME,
    pod_group.SIGS_GROUP,
    pod_group.SIGS_NAME,
)
_OF_ITS_DAY = ("nodeName", "schedulingGates", "schedulingGroup", "workloadRef", "volumes")
"""The fields of a pod that name objects which may be gone by now."""


class Replay(NamedTuple):
    """The cluster without its queued work, and the finished part of that work as new load."""

    documents: list[Document]
    start: float
    """When the first of them was submitted."""
    replayed: int
    left_out: int
    """The Workloads that have not finished, or never ran."""


def replay_of(documents: list[Document]) -> Replay:
    """Raises `InputError`."""
    workloads = [(it, _typed(it)) for it in documents if _is_workload(it.body)]
    runs = [(it, typed, run) for it, typed in workloads if (run := _run_seconds(typed)) is not None]
    if not runs:
        raise InputError(
            "--replay: there is no finished Workload that ran; one goes when its job is deleted, "
            "so keep finished jobs longer, or give a batch log"
        )
    runs.sort(key=lambda each: each[1].metadata.created_at)
    start, uses = runs[0][1].metadata.created_at, Counter[tuple[str, str]]()
    load = []
    for document, workload, seconds in runs:
        meta = workload.metadata
        name = meta.controller.name if meta.controller else meta.name
        uses[meta.namespace, name] += 1
        name += f".run{count}" if (count := uses[meta.namespace, name]) > 1 else ""
        timing = {ARRIVES_AFTER: f"{meta.created_at - start:.0f}s", RUNS_FOR: f"{seconds:.0f}s"}
        load.append(Document(_anew(document.body, name, timing), document.source))
    owners = {each.uid for _, it in workloads for each in it.metadata.owner_references}
    rest = _without_queued_work(documents, owners)
    return Replay([*rest, *load], start, len(runs), len(workloads) - len(runs))


def _is_workload(body: Json) -> bool:
    return body["kind"] == "Workload" and str(body.get("apiVersion")).startswith(kueue.GROUP)


def _typed(document: Document) -> Workload:
    try:
        workload = from_dict(Workload, document.body)
        workload.check()
    except BadValue as fault:
        raise document.error(fault) from None
    return workload


def _run_seconds(workload: Workload) -> float | None:
    """Return how long the last run of a finished Workload took; the evicted ones do not count."""
    admitted, finished = (
        find_true(workload.status.conditions, t) for t in ("Admitted", "Finished")
    )
    if not (admitted and finished and admitted.changed_at and workload.metadata.created_at):
        return None
    return max(0, finished.changed_at - admitted.changed_at)


def _anew(body: Json, name: str, timing: dict[str, str]) -> Json:
    given = body["metadata"]
    meta = {
        "name": name,
        "namespace": given.get("namespace", "default"),
        "labels": without(given.get("labels", {}), (kueue.JOB_UID,)),
        "annotations": timing,
    }
    pod_sets = [it | {"template": _template(it.get("template"))} for it in body["spec"]["podSets"]]
    spec = without(body["spec"], ("active",)) | {"podSets": pod_sets}
    return {"apiVersion": body["apiVersion"], "kind": "Workload", "metadata": meta, "spec": spec}


def _template(given: Json | None) -> Json:
    meta = {
        field: without(dig(given, "metadata", field) or {}, _GANG_MARKS)
        for field in ("labels", "annotations")
    }
    return {"metadata": meta, "spec": without(dig(given, "spec") or {}, _OF_ITS_DAY)}


def _without_queued_work(documents: list[Document], owners: set[str]) -> list[Document]:
    """Drop the Workloads, the objects above and below their owners, and pods that do not run."""
    parents = {str(dig(it.body, "metadata", "uid")): _owner_uids(it.body) for it in documents}
    gone: set[str] = set()
    rising = owners - {""}
    while rising:
        gone |= rising
        rising = {above for uid in rising for above in parents.get(uid, ())} - gone
    gone |= {str(dig(it.body, "metadata", "uid")) for it in documents if _is_past(it.body)}
    gone.discard("None")
    while below := {uid for uid, above in parents.items() if gone & above} - gone - {"None"}:
        gone |= below
    return [
        each
        for each in documents
        if not (_is_past(each.body) or gone & _owner_uids(each.body))
        and str(dig(each.body, "metadata", "uid")) not in gone
    ]


def _is_past(body: Json) -> bool:
    if _is_workload(body) or dig(body, "metadata", "labels", kueue.QUEUE_NAME) is not None:
        return True
    return body["kind"] == "Pod" and dig(body, "status", "phase") in ("Succeeded", "Failed")


def _owner_uids(body: Json) -> set[str]:
    owners = dig(body, "metadata", "ownerReferences")
    return {str(dig(each, "uid")) for each in owners} if isinstance(owners, list) else set()
