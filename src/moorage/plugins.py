"""The public interface for plugins. `docs/plugins.md` shows how to write and install one."""

from moorage.binder.contracts import (
    BindPlugin,
    CheckConflictsPlugin,
    CheckTopologyPlugin,
    ClusterPrePreemptingPlugin,
    CycleState,
    Handle,
    PermitPlugin,
    PostBindPlugin,
    PostVictimCheckingPlugin,
    PreBindPlugin,
    ReservePlugin,
    VictimCheckingPlugin,
)
from moorage.descheduling.framework.protocols import (
    EVICTION_PLUGIN_NAME,
    EVICTION_REASON,
    BalancePlugin,
    DeschedulePlugin,
    EvictOptions,
    Evictor,
    EvictPlugin,
    PluginsRunner,
    PodFilter,
    Steps,
    all_of,
    context_with_plugin_name,
    eviction_reason,
)
from moorage.descheduling.framework.protocols import FilterPlugin as EvictionFilterPlugin
from moorage.descheduling.framework.protocols import Handle as DeschedulerHandle
from moorage.descheduling.framework.protocols import Status as DeschedulerStatus
from moorage.kube.migration import DeleteOptions
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.placement.contracts import Code, FilterPlugin, NodeInfo, PodInfo, ScorePlugin, Status

__all__ = [
    "EVICTION_PLUGIN_NAME",
    "EVICTION_REASON",
    "BalancePlugin",
    "BindPlugin",
    "CheckConflictsPlugin",
    "CheckTopologyPlugin",
    "ClusterPrePreemptingPlugin",
    "Code",
    "CycleState",
    "DeleteOptions",
    "DeschedulePlugin",
    "DeschedulerHandle",
    "DeschedulerStatus",
    "EvictOptions",
    "EvictPlugin",
    "EvictionFilterPlugin",
    "Evictor",
    "FilterPlugin",
    "Handle",
    "Node",
    "NodeInfo",
    "PermitPlugin",
    "PluginsRunner",
    "Pod",
    "PodFilter",
    "PodInfo",
    "PostBindPlugin",
    "PostVictimCheckingPlugin",
    "PreBindPlugin",
    "ReservePlugin",
    "ScorePlugin",
    "Status",
    "Steps",
    "VictimCheckingPlugin",
    "all_of",
    "context_with_plugin_name",
    "eviction_reason",
]
