"""Priority classes and disruption budgets."""

from datetime import datetime

from moorage.kube.meta import ApiObject, Fields, Kind
from moorage.kube.pod import Priority
from moorage.kube.selectors import LabelSelector

SYSTEM_PRIORITIES = {"system-cluster-critical": 2000000000, "system-node-critical": 2000001000}
"""Every cluster has these classes, though a dump may not."""
LOWEST_SYSTEM_PRIORITY = min(SYSTEM_PRIORITIES.values())
HIGHEST_USER_PRIORITY = 1000000000


class PriorityClass(ApiObject, frozen=True):
    KIND = Kind("scheduling.k8s.io", "PriorityClass", "priorityclasses", namespaced=False)

    value: Priority = 0
    global_default: bool = False
    preemption_policy: str = ""


class BudgetSpec(Fields, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Fields, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, datetime] = {}


class PodDisruptionBudget(ApiObject, frozen=True):
    KIND = Kind("policy", "PodDisruptionBudget", "poddisruptionbudgets")

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def check(self) -> None:
        if self.spec.selector:
            self.spec.selector.check("spec.selector")
