"""Changes by which a subject gets a queue that exists and admits."""

from collections.abc import Iterator

from moorage.explaining.changes.edits import Edit, Templates, patch
from moorage.explaining.changes.sized import SizedChange
from moorage.explaining.changes.workload import queue_labels
from moorage.explaining.trail import Trail
from moorage.kube.kueue import QUEUE_NAME, ClusterQueue, LocalQueue
from moorage.kube.workload import Workload
from moorage.queueing.causes import near_matches
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.simulation.server import ApiServer

_MOST_TRIED = 3


def usable_queue(trail: Trail, templates: Templates, server: ApiServer) -> Iterator[SizedChange]:
    if (waiting := trail.waiting) is None:
        return
    if server[LocalQueue].get(waiting.local_queue, waiting.workload.namespace) is None:
        yield from _in_place_of_a_missing_one(waiting, templates, server)
    yield from _opened(waiting, server)


def _in_place_of_a_missing_one(
    waiting: WaitingWorkload, templates: Templates, server: ApiServer
) -> Iterator[SizedChange]:
    """Suggest a near match, else a twin of another namespace's queue, else any that is there."""
    name, namespace = waiting.local_queue, waiting.workload.namespace
    beside = [each.ref.name for each in server[LocalQueue] if each.ref.namespace == namespace]

    def moved_to(other: str) -> SizedChange:
        edits = [
            patch(each, {"spec": {"queueName": other}})
            if isinstance(each.view, Workload)
            else patch(each, queue_labels(each, {QUEUE_NAME: other}))
            for each in templates.objects
        ]
        return SizedChange.single(f"Submit it to LocalQueue {other} instead of {name}", edits)

    near = near_matches(name, beside)
    yield from map(moved_to, near)
    twins = {
        each.view.spec.cluster_queue: each for each in server[LocalQueue] if each.ref.name == name
    }
    for queue, twin in list(twins.items())[:_MOST_TRIED]:
        body = {key: twin.body[key] for key in ("apiVersion", "kind")}
        body |= {
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"clusterQueue": queue},
        }
        text = f"Create LocalQueue {name} in the namespace {namespace}, for ClusterQueue {queue}"
        yield SizedChange.single(text, [Edit("submit", body)])
    yield from map(moved_to, [each for each in beside if each not in near][:_MOST_TRIED])


def _opened(waiting: WaitingWorkload, server: ApiServer) -> Iterator[SizedChange]:
    local = server[LocalQueue].get(waiting.local_queue, waiting.workload.namespace)
    queue = server[ClusterQueue].get(local.view.spec.cluster_queue) if local else None
    stopped = [each for each in (local, queue) if each and each.view.spec.stop_policy != "None"]
    texts = [f"stopPolicy: None on {each.kind.name} {each.ref}" for each in stopped]
    edits = [patch(each, {"spec": {"stopPolicy": "None"}}) for each in stopped]
    if (workload := server.find(waiting.workload)) and not workload.view.spec.active:
        texts.append(f"active: true on Workload {workload.ref}")
        edits.append(patch(workload, {"spec": {"active": True}}))
    if edits:
        yield SizedChange.single(f"Set {' and '.join(texts)}", edits)
