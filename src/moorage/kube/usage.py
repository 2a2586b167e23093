"""Measured use: Koordinator's NodeMetric, and the metrics.k8s.io API."""

from datetime import datetime

from moorage.kube.meta import ApiObject, Crd, Fields, Kind
from moorage.kube.quantity import Amounts

_SERVED_BY_METRICS_SERVER = Crd(has_status=False, is_foreign=True)


class ResourceUse(Fields, frozen=True):
    resources: Amounts | None = None


class NodeUse(Fields, frozen=True):
    system_usage: ResourceUse = ResourceUse()


class PodUse(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    pod_usage: ResourceUse = ResourceUse()


class NodeMetricStatus(Fields, frozen=True):
    update_time: datetime | None = None
    node_metric: NodeUse | None = None
    pods_metric: tuple[PodUse, ...] = ()


class NodeMetric(ApiObject, frozen=True):
    """Koordinator's node agent writes one for each node."""

    KIND = Kind(
        "slo.koordinator.sh",
        "NodeMetric",
        "nodemetrics",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=Crd(is_foreign=True),
    )

    status: NodeMetricStatus = NodeMetricStatus()


class NodeMetrics(ApiObject, frozen=True):
    KIND = Kind(
        "metrics.k8s.io",
        "NodeMetrics",
        "nodes",
        ("v1beta1",),
        namespaced=False,
        custom=True,
        crd=_SERVED_BY_METRICS_SERVER,
        poll_seconds=5,
    )

    timestamp: datetime | None = None
    usage: Amounts | None = None


class ContainerUse(Fields, frozen=True):
    usage: Amounts | None = None


class PodMetrics(ApiObject, frozen=True):
    KIND = Kind(
        "metrics.k8s.io",
        "PodMetrics",
        "pods",
        ("v1beta1",),
        custom=True,
        crd=_SERVED_BY_METRICS_SERVER,
        poll_seconds=60,
    )

    timestamp: datetime | None = None
    containers: tuple[ContainerUse, ...] = ()
