"""The objects that group pods: their controllers and Services."""

from msgspec import field

from moorage.kube.decode import from_dict
from moorage.kube.meta import ApiObject, Fields, Json, Kind
from moorage.kube.pod import Pod, PodTemplateSpec
from moorage.kube.selectors import LabelSelector, Selector


class _Labelled(Fields, frozen=True):
    labels: dict[str, str] = {}


class _Pinned(Fields, frozen=True):
    node_name: str = ""


class TemplateHead(Fields, frozen=True):
    """A cluster keeps many old ReplicaSets, so no more of their templates is read."""

    metadata: _Labelled = _Labelled()
    spec: _Pinned = _Pinned()


class SetSpec(Fields, frozen=True):
    replicas: int = 1
    template: TemplateHead = TemplateHead()
    selector: LabelSelector = LabelSelector()


class _Set(ApiObject, frozen=True):
    spec: SetSpec = SetSpec()

    @property
    def selector(self) -> Selector:
        return self.spec.selector.compiled()


class ReplicaSet(_Set, frozen=True):
    KIND = Kind("apps", "ReplicaSet", "replicasets")


class Deployment(_Set, frozen=True):
    KIND = Kind("apps", "Deployment", "deployments")


class StatefulSetSpec(Fields, frozen=True):
    replicas: int = 1
    whole_template: Json = field(default_factory=dict, name="template")
    """Whole, because it is copied into the set's Workload."""
    selector: LabelSelector = LabelSelector()

    @property
    def template(self) -> TemplateHead:
        return from_dict(TemplateHead, self.whole_template)


class StatefulSet(ApiObject, frozen=True):
    KIND = Kind("apps", "StatefulSet", "statefulsets")

    spec: StatefulSetSpec = StatefulSetSpec()

    @property
    def selector(self) -> Selector:
        return self.spec.selector.compiled()


class DaemonSetSpec(Fields, frozen=True):
    template: PodTemplateSpec = PodTemplateSpec()


class DaemonSet(ApiObject, frozen=True):
    KIND = Kind("apps", "DaemonSet", "daemonsets")

    spec: DaemonSetSpec = DaemonSetSpec()


class LabelsSpec(Fields, frozen=True):
    replicas: int = 1
    selector: dict[str, str] = {}
    template: TemplateHead = TemplateHead()


class _ByLabels(ApiObject, frozen=True):
    spec: LabelsSpec = LabelsSpec()

    @property
    def selector(self) -> Selector:
        return Selector.of(self.spec.selector)


class ReplicationController(_ByLabels, frozen=True):
    KIND = Kind("", "ReplicationController", "replicationcontrollers")


class Service(_ByLabels, frozen=True):
    KIND = Kind("", "Service", "services")


def daemon_set_of(pod: Pod) -> str:
    """Return the UID of the DaemonSet that the pod belongs to; empty if there is none."""
    owner = pod.metadata.controller
    return owner.uid or owner.name if owner is not None and owner.kind == "DaemonSet" else ""


def node_of_daemon(pod: Pod) -> str:
    """Return the node that a DaemonSet's pod is for, which its affinity names until it is bound."""
    required = pod.spec.affinity.node_affinity.required if pod.spec.affinity else None
    terms = required.node_selector_terms if required else ()
    names = (name for term in terms for each in term.match_fields for name in each.values)
    return pod.spec.node_name or next(names, "")
