"""Cluster Autoscaler's ProvisioningRequest, and the PodTemplates that it names."""

from collections.abc import Mapping

from moorage.kube.conditions import Condition
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind
from moorage.kube.pod import Named, PodTemplateSpec

CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"

CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
CLASS_NAME = "autoscaling.x-k8s.io/provisioning-class-name"
_ONCE_CONSUMES = "cluster-autoscaler.kubernetes.io/consume-provisioning-request"

ACCEPTED = "Accepted"
PROVISIONED = "Provisioned"
BOOKING_EXPIRED = "BookingExpired"
FAILED = "Failed"
CAPACITY_REVOKED = "CapacityRevoked"


class PodTemplate(ApiObject, frozen=True):
    KIND = Kind("", "PodTemplate", "podtemplates")

    template: PodTemplateSpec = PodTemplateSpec()

    def check(self) -> None:
        self.template.spec.check("template.spec")


class ExpanderPriorities(ApiObject, frozen=True):
    """The one ConfigMap that moorage reads: it ranks node groups for the `priority` expander."""

    KIND = Kind("", "ConfigMap", "configmaps", only_named="cluster-autoscaler-priority-expander")

    data: dict[str, str] = {}


class RequestedPods(Fields, frozen=True):
    pod_template_ref: Named = Named()
    count: int = 0


class RequestSpec(Fields, frozen=True):
    provisioning_class_name: str = ""
    pod_sets: tuple[RequestedPods, ...] = ()
    parameters: dict[str, str] = {}


class RequestStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()
    provisioning_class_details: dict[str, str] = {}


class ProvisioningRequest(ApiObject, frozen=True):
    KIND = Kind(
        "autoscaling.x-k8s.io",
        "ProvisioningRequest",
        "provisioningrequests",
        ("v1", "v1beta1"),
        custom=True,
        crd=Crd(
            short_names=("provreq", "provreqs"),
            columns=(
                Column("Provisioned", '.status.conditions[?(@.type=="Provisioned")].status'),
                Column("Reason", '.status.conditions[?(@.type=="Provisioned")].reason'),
                Column("Expired", '.status.conditions[?(@.type=="BookingExpired")].status'),
                Column("Failed", '.status.conditions[?(@.type=="Failed")].status'),
            ),
        ),
    )

    spec: RequestSpec = RequestSpec()
    status: RequestStatus = RequestStatus()


def is_our_class(class_name: str, parameters: Mapping[str, str]) -> bool:
    """Whether moorage answers such a request. Any other belongs to another controller."""
    if class_name == CHECK_CAPACITY:
        return not parameters.get("processorInstance")
    return class_name == ATOMIC_SCALE_UP


def consumed_request(annotations: Mapping[str, str]) -> str | None:
    """The name of the request, in its own namespace, that a pod with these annotations consumes."""
    return annotations.get(CONSUMES, annotations.get(_ONCE_CONSUMES))
