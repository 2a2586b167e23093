"""One scheduler name's filters and scores, built from its configuration."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from moorage.cluster.store import Store
from moorage.ledger.gpus import pick_devices
from moorage.ledger.ledger import Ledger
from moorage.ledger.shape import Shape
from moorage.placement import config
from moorage.placement.allocator import Allocator
from moorage.placement.cache import ShapeCache
from moorage.placement.devices.allocator import DeviceAllocator
from moorage.placement.packing.mix import Mix
from moorage.placement.packing.score import Packing
from moorage.placement.refusal import Subject
from moorage.placement.rules import nodes, room
from moorage.placement.rules.affinity import PodAffinities
from moorage.placement.rules.allocation import BalanceScore, Fullness
from moorage.placement.rules.contracts import Filter, NodeScore, RelativeScore
from moorage.placement.rules.daemons import DaemonRoom
from moorage.placement.rules.default_spread import DefaultSpreads
from moorage.placement.rules.gpus import GpuAllocator
from moorage.placement.rules.images import Images
from moorage.placement.rules.spread import Spreading
from moorage.placement.rules.third_party import PluginFilters, PluginScore
from moorage.placement.volumes import filters as volumes
from moorage.placement.volumes.allocator import VolumeAllocator
from moorage.placement.volumes.limits import VolumeLimits

DEFAULT_PLUGINS = {
    "SchedulingGates": 1,
    "PrioritySort": 1,
    "NodeUnschedulable": 1,
    "NodeName": 1,
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodePorts": 1,
    "NodeResourcesFit": 1,
    "VolumeRestrictions": 1,
    "NodeVolumeLimits": 1,
    "VolumeBinding": 1,
    "VolumeZone": 1,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "DynamicResources": 2,
    "NodeDeclaredFeatures": 1,
    "DefaultPreemption": 1,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
    "DefaultBinder": 1,
}
"""kube-scheduler's, in its order, with their weights as scores."""


class Profile:
    """The filters and scores of one scheduler name, sorted by what they read, with their cache."""

    def __init__(
        self,
        settings: config.ProfileConfig,
        plugins: Mapping[str, Any],
        store: Store,
        ledger: Ledger,
        volume_allocator: VolumeAllocator,
        devices: DeviceAllocator,
        mix: Mix | None,
        daemon_room: DaemonRoom,
    ) -> None:
        """Build the profile's filters and scores.

        `plugins` are the third parties' that the configuration names. With `mix` the profile packs.
        """
        self.settings = settings
        self.preempts = "DefaultPreemption" in settings.at("postFilter", DEFAULT_PLUGINS)
        built_in = _BuiltIn(settings, store, ledger, volume_allocator, mix)
        built_in.relative_scores["DynamicResources"] = devices.filter
        self.spreading = built_in.spreading
        self.packing = built_in.packing

        filtering = settings.at("filter", DEFAULT_PLUGINS)
        pick = self.packing.devices if self.packing else pick_devices
        self.allocators: list[Allocator] = [GpuAllocator(pick)]
        if "VolumeBinding" in filtering:
            self.allocators.append(volume_allocator)
        # No configuration turns devices off: a pod that is bound without them never starts.
        self.allocators.append(devices)
        self.checks_ports = "NodePorts" in filtering
        self.checks_pod_affinity = "InterPodAffinity" in filtering
        self.fit = built_in.fit if "NodeResourcesFit" in filtering else None
        self.filters = [each for name in filtering for each in built_in.filters.get(name, ())]
        if "NodeAffinity" in settings.at("preFilter", DEFAULT_PLUGINS):
            self.filters.insert(0, nodes.ListedNodes(ledger.nodes))
        if self.fit is not None:
            self.filters.append(daemon_room)
        self.filters.append(devices.filter)
        theirs = {name: plugins[name] for name in filtering if hasattr(plugins.get(name), "filter")}
        self.plugin_filters = PluginFilters(ledger.nodes, theirs) if theirs else None

        self.node_scores: list[tuple[str, int, NodeScore]] = []
        self.relative_scores: list[tuple[str, int, RelativeScore]] = []
        for name, weight in settings.at("score", DEFAULT_PLUGINS).items():
            if name in built_in.node_scores:
                self.node_scores.append((name, weight, built_in.node_scores[name]))
            elif name in built_in.relative_scores:
                self.relative_scores.append((name, weight, built_in.relative_scores[name]))
            elif hasattr(plugins.get(name), "score"):
                score = PluginScore(ledger.nodes, name, plugins[name])
                self.relative_scores.append((name, weight, score))

        self.peer_filters = self.reading(Subject.PEERS)
        self.volume_filters = self.reading(Subject.VOLUMES)
        self.device_filters = self.reading(Subject.DEVICES)
        self.hold_filters = self.reading(Subject.TERMS)
        self.cache = ShapeCache(
            ledger, self.reading(Subject.NODE), self.reading(Subject.ROOM), self.node_scores
        )
        if mix is not None:
            mix.listeners.append(self.cache.forget_scores)

    def checked(self, shape: Shape) -> dict[str, int]:
        """The requests that a node must have room for."""
        if (fit := self.fit) is None:
            return {}
        return {name: amount for name, amount in shape.requests.items() if not fit.ignores(name)}

    def reading(self, *subjects: Subject) -> list[Filter]:
        return [each for each in self.filters if each.subject in subjects]


class _BuiltIn:
    """One instance of each built-in filter and score, for a profile to choose from."""

    def __init__(
        self,
        settings: config.ProfileConfig,
        store: Store,
        ledger: Ledger,
        volume_allocator: VolumeAllocator,
        mix: Mix | None,
    ) -> None:
        fit = settings.args("NodeResourcesFit", config.FitArgs)
        balance = settings.args("NodeResourcesBalancedAllocation", config.BalanceArgs)
        spread = settings.args("PodTopologySpread", config.SpreadArgs)
        added = settings.args("NodeAffinity", config.NodeAffinityArgs).added_affinity
        strategy = fit.scoring_strategy
        catalog = volume_allocator.catalog
        taints = nodes.Taints(ledger.nodes)
        node_affinity = nodes.NodeAffinities(ledger.nodes, added)
        pod_affinity = PodAffinities(
            ledger, settings.args("InterPodAffinity", config.PodAffinityArgs)
        )
        # Packing keeps what pods and the configuration ask for, but not the built-in spreading.
        defaults = DefaultSpreads(store, spread.default_constraints if mix else spread.constraints)
        self.spreading = Spreading(
            ledger, defaults, are_built_in=spread.defaulting_type == "System"
        )
        self.fit = room.Resources(ledger, fit.ignored_resources, fit.ignored_resource_groups)
        self.filters: dict[str, list[Filter]] = {
            "NodeUnschedulable": [nodes.Cordon(ledger.nodes)],
            "NodeName": [nodes.NodeName(ledger.nodes)],
            "TaintToleration": [taints],
            "NodeAffinity": [node_affinity],
            "NodePorts": [room.Ports(ledger)],
            "NodeResourcesFit": [self.fit, room.GpuDevices(ledger)],
            "VolumeRestrictions": [volumes.VolumeRestrictions(catalog, ledger)],
            "NodeVolumeLimits": [VolumeLimits(catalog, ledger)],
            "VolumeBinding": [volume_allocator.binding_filter],
            "VolumeZone": [volume_allocator.zone_filter],
            "PodTopologySpread": [self.spreading],
            "InterPodAffinity": [pod_affinity],
            "NodeDeclaredFeatures": [nodes.DeclaredFeatures(ledger.nodes)],
        }
        self.packing: Packing | None = None
        self.node_scores: dict[str, NodeScore] = {"ImageLocality": Images(ledger.nodes)}
        if mix is None:
            evenness = BalanceScore(ledger, {each.name: 1 for each in balance.resources})
            self.node_scores["NodeResourcesFit"] = Fullness(ledger, strategy)
            self.node_scores["NodeResourcesBalancedAllocation"] = evenness
        else:
            fullness = Fullness(ledger, replace(strategy, type="MostAllocated"))
            self.packing = self.node_scores["NodeResourcesFit"] = Packing(ledger, mix, fullness)
        self.relative_scores: dict[str, RelativeScore] = {
            "TaintToleration": taints,
            "NodeAffinity": node_affinity,
            "PodTopologySpread": self.spreading,
            "InterPodAffinity": pod_affinity,
        }
