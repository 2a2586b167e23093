"""The binder's extension points, in the order in which a pod meets them.

A plugin has the methods of the points that it wants. `pre_bind`, `bind`, `post_bind` and
`unreserve` may be `async`; all others must be quick and do no I/O.
"""

from collections.abc import Awaitable, Mapping
from typing import Any, Protocol

from moorage.kube.errors import BadValue, shown
from moorage.kube.writes import Api
from moorage.placement.contracts import NodeInfo, PodInfo, Status

_RESOURCE_TYPE = "godel.bytedance.com/pod-resource-type"
_LAUNCHER = "godel.bytedance.com/pod-launcher"
_QOS_LEVEL = "katalyst.kubewharf.io/qos_level"
_TYPE_OF_LEVEL = {
    "reclaimed_cores": "best-effort",
    "shared_cores": "guaranteed",
    "dedicated_cores": "guaranteed",
    "system_cores": "guaranteed",
}


class CycleState(dict[str, Any]):
    """Plugins' notes on one attempt to bind one pod, or on one unit. Key them by plugin name."""

    resource_type = "guaranteed"
    launcher = "kubelet"


def initial_state(annotations: Mapping[str, str]) -> CycleState:
    """Make a pod's first state from its annotations. Raises `BadValue`."""
    state = CycleState()
    if annotations:
        by_level = _TYPE_OF_LEVEL.get(annotations.get(_QOS_LEVEL, ""))
        state.resource_type = by_level or _one_of(
            annotations, _RESOURCE_TYPE, "guaranteed", "best-effort"
        )
        state.launcher = _one_of(annotations, _LAUNCHER, "kubelet", "node-manager")
    return state


def _one_of(annotations: Mapping[str, str], key: str, default: str, other: str) -> str:
    value = annotations.get(key) or default
    if value not in (default, other):
        raise BadValue(f"{shown(value)} is not known; write {default} or {other}", key)
    return value


class Handle(Protocol):
    """A plugin's way to reach moorage, which its factory is given beside the plugin's `args`."""

    @property
    def api(self) -> Api:
        """The API server. Only inside an `async` step."""

    def allow(self, pod_uid: str) -> None:
        """End this plugin's Permit wait for the pod. It may come before the wait begins."""

    def reject(self, pod_uid: str, message: str) -> None:
        """End the pod's Permit wait as unschedulable."""

    def list_plugins(self) -> dict[str, list[str]]:
        """The names at each of the seven points from `CheckTopology` to `PostBind`."""

    def has_plugin(self, name: str) -> bool:
        """Whether the name is at any of those points."""


class ClusterPrePreemptingPlugin(Protocol):
    """A plugin that may refuse a preemptor before its victims are checked."""

    def cluster_pre_preempting(
        self, state: CycleState, common: CycleState, pod: PodInfo
    ) -> Status | None:
        """Check a pod that has victims, once. Any status but success fails the pod."""


class VictimCheckingPlugin(Protocol):
    """A plugin that accepts or refuses each victim."""

    def victim_checking(
        self, state: CycleState, common: CycleState, pod: PodInfo, victim: PodInfo
    ) -> Status:
        """Judge one victim.

        `PREEMPTION_SUCCEED`, `PREEMPTION_FAIL`, or `PREEMPTION_NOT_SURE` to ask the next.
        """


class PostVictimCheckingPlugin(Protocol):
    """A plugin that keeps count of the victims that were accepted."""

    def post_victim_checking(
        self, state: CycleState, common: CycleState, pod: PodInfo, victim: PodInfo
    ) -> Status | None:
        """Charge `common` for an accepted victim. Any status but success fails the pod."""


class CheckTopologyPlugin(Protocol):
    """A plugin that checks a unit's placement by rules that span nodes."""

    def check_topology(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        """Check the pod by rules across nodes. `state` is one for the whole unit."""


class CheckConflictsPlugin(Protocol):
    """A plugin that checks a pod against the others on its node."""

    def check_conflicts(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        """Check the pod on its node, which is shown with the members that have passed."""


class ReservePlugin(Protocol):
    """A plugin that sets something aside for a pod, and gives that back if the pod is not bound."""

    def reserve(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        """Set aside what the pod needs on the node. Any status but success is an error."""

    def unreserve(self, state: CycleState, pod: PodInfo, node_name: str) -> Awaitable[None] | None:
        """Undo `reserve`, after any failure from that point on, even if this one never ran."""


class PermitPlugin(Protocol):
    """A plugin that may refuse a pod's binding, or make the pod wait."""

    def permit(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        """Allow, refuse or delay the binding.

        `WAIT` parks the pod, with its room, until `Handle.allow`, `reject` or the timeout.
        """


class PreBindPlugin(Protocol):
    """A plugin that prepares a pod's node before the pod is bound."""

    def pre_bind(
        self, state: CycleState, pod: PodInfo, node_name: str
    ) -> Status | Awaitable[Status | None] | None:
        """Prepare for the binding. Any status but success is an error. Volumes are bound by now."""


class BindPlugin(Protocol):
    """A plugin that binds pods itself."""

    def bind(
        self, state: CycleState, pod: PodInfo, node_name: str
    ) -> Status | Awaitable[Status | None] | None:
        """Post the Binding, with `state["annotations"]`, or answer `SKIP` to ask the next."""


class PostBindPlugin(Protocol):
    """A plugin that hears of each pod that was bound."""

    def post_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Awaitable[None] | None:
        """Hear that the pod was bound. Nothing here can fail the pod."""
