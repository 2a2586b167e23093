"""Why a Workload's queue is missing or inactive, which Kueue's messages leave unsaid."""

import difflib
from collections.abc import Iterable

from moorage.cluster.store import Store
from moorage.kube.kueue import ClusterQueue, LocalQueue
from moorage.queueing.quota.queues import Queues

_MOST_NAMED = 3
_MOST_COMPARED = 2000


def cause_of(message: str, namespace: str, name: str, store: Store, queues: Queues) -> str:
    """Return the cause behind a refusal's message about a LocalQueue or its ClusterQueue."""
    local = store[LocalQueue].get(name, namespace)
    if local is None:
        is_meant = message == f"LocalQueue {name} doesn't exist"
        return _missing_local(namespace, name, store) if is_meant else ""
    if message == f"LocalQueue {name} is inactive":
        return local.fault or f"its stopPolicy is {local.spec.stop_policy}"
    behind = local.spec.cluster_queue
    if message == f"ClusterQueue {behind} doesn't exist":
        near = near_matches(behind, (each.metadata.name for each in store[ClusterQueue]))
        return f"LocalQueue {local.ref} names it{_suggesting(near)}"
    if message == f"ClusterQueue {behind} is inactive" and (queue := queues.by_name.get(behind)):
        return queue.state.message
    return ""


def near_matches(name: str, names: Iterable[str]) -> list[str]:
    return difflib.get_close_matches(name, sorted(names)[:_MOST_COMPARED], _MOST_NAMED)


def _missing_local(namespace: str, name: str, store: Store) -> str:
    known = [each.metadata for each in store[LocalQueue]]
    beside = sorted(each.name for each in known if each.namespace == namespace)
    text = f"there is none of that name in the namespace {namespace}"
    if elsewhere := sorted(each.namespace for each in known if each.name == name):
        text += f", only in {_some(elsewhere)}"
    if near := near_matches(name, beside):
        return text + _suggesting(near)
    return f"{text}; {namespace} has {_some(beside)}" if beside else text


def _suggesting(near: list[str]) -> str:
    return f"; did you mean {' or '.join(near)}?" if near else ""


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + " and others" * (len(names) > _MOST_NAMED)
