"""The one answer to which LocalQueue a job or pod is in."""

from collections.abc import Callable

from moorage.cluster import Cluster
from moorage.feature import Core
from moorage.kube import kueue
from moorage.kube.job import Job
from moorage.kube.meta import ApiObject
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod
from moorage.queueing.config import QueueingConfig
from moorage.queueing.intake.unlabelled import UnlabelledWork
from moorage.queueing.intake.volcano import VolcanoQueues


class Intake:
    """Finds an object's queue by its label, by its Volcano Queue, or by the rules for the rest."""

    def __init__(self, core: Core, config: QueueingConfig) -> None:
        self._cluster = core.cluster
        self._namespaces = config.managed_namespaces
        self._types: list[type[ApiObject]] = [Job, Pod]
        self._types += (each.object_type for each in core.job_kinds)
        self.listeners: list[Callable[[ApiObject], None]] = []
        """Hear of each job or pod whose queue may have changed although the object has not."""
        self.volcano = VolcanoQueues(core, self._reconsider)
        self.unlabelled = UnlabelledWork(core, config, self._types, self._reconsider)
        if self._namespaces is not None:
            core.cluster.store[Namespace].listen(self._on_namespace)

    def queue_of(self, of: ApiObject) -> str | None:
        """Return the LocalQueue's name; empty if the object must wait for one; else `None`."""
        if not self.may_take(of) or not self._is_managed(of.metadata.namespace):
            return None
        named = of.metadata.labels.get(kueue.QUEUE_NAME) or self.volcano.queue_of(of)
        return named or self.unlabelled.queue_of(of)

    def may_take(self, of: ApiObject) -> bool:
        """Tell quickly, and whatever the order of the news, whether `queue_of` is worth asking."""
        return (
            kueue.QUEUE_NAME in of.metadata.labels
            or self.unlabelled.is_on
            or self.volcano.may_take(of)
        )

    def may_be_queued(self, of: ApiObject) -> bool:
        """Tell whether the object could be in a queue, while queues or Workloads cannot be read."""
        return self.queue_of(of) is not None or (
            self._is_managed(of.metadata.namespace) and self.unlabelled.reaches(of)
        )

    def _is_managed(self, namespace: str) -> bool:
        selector = self._namespaces
        return selector is None or selector.matches(namespace_labels(self._cluster, namespace))

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new is not None and (old is None or old.metadata.labels != new.metadata.labels):
            self._reconsider(new.metadata.name)

    def _reconsider(self, what: ApiObject | str | None) -> None:
        """Tell the listeners of one object, of those of a namespace, or of all."""
        if isinstance(what, ApiObject):
            found = [what]
        else:
            every = (each for type_ in self._types for each in self._cluster.store[type_])
            found = [each for each in every if what in (None, each.metadata.namespace)]
        for each in found:
            if self.may_take(each):
                for listener in self.listeners:
                    listener(each)


def namespace_labels(cluster: Cluster, name: str) -> dict[str, str]:
    found = cluster.store[Namespace].get(name)
    return {**(found.metadata.labels if found else {}), "kubernetes.io/metadata.name": name}
