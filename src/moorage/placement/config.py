"""`KubeSchedulerConfiguration`: profiles, their plugins at each point, and plugins' arguments."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from moorage.kube.affinity import NodeAffinity, SpreadConstraint
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.meta import Fields, Json, Strict
from moorage.kube.node import HOSTNAME, ZONE
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.kube.quantity import CPU, MEMORY

T = TypeVar("T")

KIND = "KubeSchedulerConfiguration"
MULTI_POINT = "multiPoint"
POINTS = (
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "checkTopology",
    "checkConflicts",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
)

Percent = Annotated[int, Meta(ge=0, le=100)]


class PluginName(Strict, frozen=True):
    """A plugin in a list, with its weight as a score."""

    name: str
    weight: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 0


class PluginSet(Strict, frozen=True):
    """The plugins that are turned on and off at one extension point."""

    enabled: tuple[PluginName, ...] = ()
    disabled: tuple[PluginName, ...] = ()

    def disables(self, name: str) -> bool:
        return any(each.name in ("*", name) for each in self.disabled)


class PluginConfig(Strict, frozen=True):
    """One plugin's arguments, not yet decoded."""

    name: str
    args: dict[str, Any] = {}  # noqa: RUF012


class ProfileConfig(Strict, frozen=True):
    """One scheduler name's plugins and their arguments."""

    scheduler_name: str = DEFAULT_SCHEDULER
    plugins: dict[str, PluginSet] = {}  # noqa: RUF012
    plugin_config: tuple[PluginConfig, ...] = ()
    percentage_of_nodes_to_score: int = 0
    """Accepted, but every node is scored."""

    def at(self, point: str, defaults: Mapping[str, int]) -> dict[str, int]:
        """The plugins at a point, in order, with their weights; some may lack the point."""
        multi, own = (self.plugins.get(each, PluginSet()) for each in (MULTI_POINT, point))
        everywhere = {name: weight for name, weight in defaults.items() if not multi.disables(name)}
        everywhere |= {each.name: each.weight or 1 for each in multi.enabled}
        here = {name: weight for name, weight in everywhere.items() if not own.disables(name)}
        return here | {each.name: each.weight or 1 for each in own.enabled}

    def raw_args(self, plugin: str) -> Json:
        args = next((each.args for each in self.plugin_config if each.name == plugin), {})
        return {key: value for key, value in args.items() if key not in ("apiVersion", "kind")}

    def args(self, plugin: str, type_: type[T]) -> T:
        with in_field(f"pluginConfig[{plugin}].args"):
            return from_dict(type_, self.raw_args(plugin))


class SchedulerConfig(Fields, frozen=True):
    """The whole `KubeSchedulerConfiguration`."""

    profiles: tuple[ProfileConfig, ...] = ()
    extenders: tuple[Any, ...] = ()
    pod_initial_backoff_seconds: Annotated[int, Meta(ge=1, le=86400)] = 1
    pod_max_backoff_seconds: Annotated[int, Meta(ge=1, le=86400)] = 10

    def __post_init__(self) -> None:
        if self.extenders:
            raise BadValue(
                "moorage calls no extenders; write a filter or score plugin", "extenders"
            )
        names = [each.scheduler_name for each in self.profiles]
        for index, profile in enumerate(self.profiles):
            if profile.scheduler_name in names[:index]:
                problem = f"{shown(profile.scheduler_name)} has two profiles; rename one"
                raise BadValue(problem, f"profiles[{index}].schedulerName")
            for point in profile.plugins.keys() - {MULTI_POINT, *POINTS}:
                problem = f"{shown(point)} is no extension point; use one of {', '.join(POINTS)}"
                raise BadValue(problem, f"profiles[{index}].plugins")


class ResourceWeight(Strict, frozen=True):
    """A resource that a score counts, and how much."""

    name: str
    weight: Percent = 1


_CPU_AND_MEMORY = (ResourceWeight(CPU), ResourceWeight(MEMORY))


class Point(Strict, frozen=True):
    """The score at one percentage of use."""

    utilization: Percent
    score: Annotated[int, Meta(ge=0, le=10)]


class Curve(Strict, frozen=True):
    """The points of `RequestedToCapacityRatio`."""

    shape: tuple[Point, ...] = ()


class ScoringStrategy(Strict, frozen=True):
    """How `NodeResourcesFit` scores a node's fullness."""

    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[ResourceWeight, ...] = _CPU_AND_MEMORY
    requested_to_capacity_ratio: Curve = Curve()

    def __post_init__(self) -> None:
        points = self.requested_to_capacity_ratio.shape
        if self.type == "RequestedToCapacityRatio" and (
            not points or any(a.utilization >= b.utilization for a, b in pairwise(points))
        ):
            problem = "list one or more points, by rising utilization"
            raise BadValue(problem, "requestedToCapacityRatio.shape")


class FitArgs(Strict, frozen=True):
    """The arguments of `NodeResourcesFit`."""

    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy()


class BalanceArgs(Strict, frozen=True):
    """The arguments of `NodeResourcesBalancedAllocation`."""

    resources: tuple[ResourceWeight, ...] = _CPU_AND_MEMORY


class NodeAffinityArgs(Strict, frozen=True):
    """The arguments of `NodeAffinity`."""

    added_affinity: NodeAffinity = NodeAffinity()

    def __post_init__(self) -> None:
        self.added_affinity.check("addedAffinity")


class PodAffinityArgs(Strict, frozen=True):
    """The arguments of `InterPodAffinity`."""

    hard_pod_affinity_weight: Percent = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class SpreadArgs(Strict, frozen=True):
    """The arguments of `PodTopologySpread`."""

    default_constraints: tuple[SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    def __post_init__(self) -> None:
        if self.default_constraints and self.defaulting_type == "System":
            raise BadValue("set it to List to use defaultConstraints", "defaultingType")

    @property
    def constraints(self) -> tuple[SpreadConstraint, ...]:
        if self.defaulting_type == "List":
            return self.default_constraints
        return tuple(
            SpreadConstraint(skew, key, "ScheduleAnyway")
            for key, skew in ((HOSTNAME, 3), (ZONE, 5))
        )


class VolumeBindingArgs(Fields, frozen=True):
    """The arguments of `VolumeBinding`."""

    bind_timeout_seconds: Annotated[int, Meta(ge=0, le=86400)] = 600
