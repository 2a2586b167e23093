"""What the API server adds to a pod's requests, which its template does not show."""

from moorage.kube.meta import ApiObject, Fields, Kind
from moorage.kube.quantity import Amounts
from moorage.kube.taints import Toleration


class Limit(Fields, frozen=True):
    type: str = ""
    default: Amounts | None = None
    default_request: Amounts | None = None
    max: Amounts | None = None
    min: Amounts | None = None


class LimitRangeSpec(Fields, frozen=True):
    limits: tuple[Limit, ...] = ()


class LimitRange(ApiObject, frozen=True):
    KIND = Kind("", "LimitRange", "limitranges")

    spec: LimitRangeSpec = LimitRangeSpec()

    @property
    def default_requests(self) -> dict[str, int]:
        """What a container asks for where it gives neither a request nor a limit."""
        found: dict[str, int] = {}
        for limit in self.spec.limits:
            if limit.type == "Container":
                for amounts in (limit.min, limit.max, limit.default, limit.default_request):
                    found |= amounts or {}
        return found


class Overhead(Fields, frozen=True):
    pod_fixed: Amounts | None = None


class RuntimeScheduling(Fields, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(ApiObject, frozen=True):
    KIND = Kind("node.k8s.io", "RuntimeClass", "runtimeclasses", namespaced=False)

    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()
