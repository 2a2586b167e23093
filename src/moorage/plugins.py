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
from moorage.placement.contracts import Code, FilterPlugin, NodeInfo, PodInfo, ScorePlugin, Status

__all__ = [
    "BindPlugin",
    "CheckConflictsPlugin",
    "CheckTopologyPlugin",
    "ClusterPrePreemptingPlugin",
    "Code",
    "CycleState",
    "FilterPlugin",
    "Handle",
    "NodeInfo",
    "PermitPlugin",
    "PodInfo",
    "PostBindPlugin",
    "PostVictimCheckingPlugin",
    "PreBindPlugin",
    "ReservePlugin",
    "ScorePlugin",
    "Status",
    "VictimCheckingPlugin",
]
