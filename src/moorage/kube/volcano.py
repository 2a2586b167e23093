"""Volcano's Queue."""

from moorage.kube.meta import ApiObject, Crd, Fields, Kind
from moorage.kube.pod import Present
from moorage.kube.quantity import Amounts

QUEUE_NAME = "scheduling.volcano.sh/queue-name"
"""The annotation by which a pod that has no PodGroup names a Queue."""
DEFAULT_QUEUE = "default"
ROOT_QUEUE = "root"


class Guarantee(Fields, frozen=True):
    resource: Amounts | None = None


class VolcanoQueueSpec(Fields, frozen=True):
    deserved: Amounts | None = None
    capability: Amounts | None = None
    guarantee: Guarantee = Guarantee()
    parent: str = ""
    dequeue_strategy: str = ""
    weight: int = 1
    priority: int = 0
    reclaimable: bool = True
    affinity: Present | None = None
    extend_clusters: tuple[Present, ...] = ()
    type: str = ""


class VolcanoQueueStatus(Fields, frozen=True):
    state: str = ""


class VolcanoQueue(ApiObject, frozen=True):
    KIND = Kind(
        "scheduling.volcano.sh",
        "Queue",
        "queues",
        ("v1beta1",),
        namespaced=False,
        custom=True,
        crd=Crd(("q",), is_foreign=True),
        keeps_stand_in=True,
    )

    spec: VolcanoQueueSpec = VolcanoQueueSpec()
    status: VolcanoQueueStatus = VolcanoQueueStatus()
