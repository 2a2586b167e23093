"""The pods that consume each request."""

from collections.abc import Callable

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.provisioning import consumed_request

Name = tuple[str, str]
"""A request's namespace and name. A consumer may come before it, and may outlive it."""


class Consumers:
    """An index from each request's name to its consumers, which tells when one is bound."""

    def __init__(self, core: Core, on_bound: Callable[[Name, Pod], None]) -> None:
        self._on_bound = on_bound
        self._pods: dict[Name, dict[str, Pod]] = {}
        core.cluster.store[Pod].listen(self._on_pod)

    def __bool__(self) -> bool:
        return bool(self._pods)

    def of(self, name: Name) -> list[Pod]:
        return list(self._pods.get(name, {}).values())

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = request_of(old) if self._pods else None, request_of(new)
        if old is not None and before is not None and before != after:
            del self._pods[before][old.metadata.uid]
            if not self._pods[before]:
                del self._pods[before]
        if new is not None and after is not None:
            self._pods.setdefault(after, {})[new.metadata.uid] = new
            was_bound = old is not None and old.spec.node_name and before == after
            if new.spec.node_name and not was_bound:
                self._on_bound(after, new)


def request_of(pod: Pod | None) -> Name | None:
    if pod is None or not pod.metadata.annotations:
        return None
    name = consumed_request(pod.metadata.annotations)
    return None if name is None else (pod.metadata.namespace, name)
