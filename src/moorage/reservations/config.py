"""The arguments of the scheduler plugin `Reservation`."""

from typing import Annotated

from msgspec import Meta

from moorage.feature import Core
from moorage.kube.errors import BadValue
from moorage.kube.meta import Strict
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.placement.config import KIND

Seconds = Annotated[int, Meta(ge=0, le=2**32)]


class PreAllocationConfig(Strict, frozen=True):
    """How a pre-allocating Reservation chooses the running pods to adopt."""

    enable_cluster_mode: bool = False
    cluster_label_key: str = ""
    cluster_priority_annotation_key: str = ""
    """Both matter only in Cluster mode."""
    prefer_no_pre_allocated_pods: bool = False

    def __post_init__(self) -> None:
        if self.enable_cluster_mode:
            problem = "moorage has no Cluster mode of pre-allocation; remove it"
            raise BadValue(problem, "enableClusterMode")


class ReservationArgs(Strict, frozen=True):
    """The arguments of the plugin `Reservation`, as the configuration gives them."""

    enable_preemption: bool = False
    gc_duration_seconds: Seconds = 86400
    gc_interval_seconds: Seconds = 60
    disable_garbage_collection: bool = False
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    pre_allocation_config: PreAllocationConfig = PreAllocationConfig()
    # Accepted, but every node is searched and nothing is polled.
    min_candidate_nodes_percentage: int = 0
    min_candidate_nodes_absolute: int = 0
    controller_workers: int = 0
    resync_interval_seconds: int = 0

    def ignores(self, resource: str) -> bool:
        group, slash, _ = resource.partition("/")
        is_listed = resource in self.ignored_resources or group in self.ignored_resource_groups
        return bool(slash) and is_listed


class ReservationConfig:
    """The `ReservationArgs` of each scheduler name."""

    def __init__(self, core: Core) -> None:
        """Read the arguments of every profile. Raises `InputError`."""
        try:
            self._args = {
                each.scheduler_name: each.args("Reservation", ReservationArgs)
                for each in core.config.profiles
            }
        except BadValue as error:
            document = core.settings.document(KIND)
            assert document is not None
            raise document.error(error) from None
        self._fallback = self._args.get(DEFAULT_SCHEDULER, ReservationArgs())

    def of(self, scheduler_name: str) -> ReservationArgs:
        return self._args.get(scheduler_name, self._fallback)
