"""The API server's admission plugin `ExtendedResourceToleration`, and how to tell that it is on."""

from typing import Literal

from moorage.kube.kueue import QUEUE_NAME
from moorage.kube.meta import Json, Strict
from moorage.kube.pod import Pod, PodSpec
from moorage.kube.taints import Toleration

KIND = "ApiServerConfiguration"

_ADDED_JUST_BEFORE = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
"""The keys of the tolerations that `DefaultTolerationSeconds` appends."""


class ApiServerConfiguration(Strict, frozen=True):
    """What the API server does to pods, where no API object says so."""

    api_version: Literal["moorage.dev/v1alpha1"] = "moorage.dev/v1alpha1"
    kind: str = KIND
    metadata: Json | None = None
    extended_resource_toleration: bool | None = None
    """`None` leaves it to what the cluster's pods show."""


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def toleration_of(resource: str) -> Toleration:
    return Toleration(key=resource, operator="Exists", effect="NoSchedule")


def tolerations_for(spec: PodSpec) -> list[Toleration]:
    """List the tolerations that the plugin gives a pod: one for each extended resource."""
    containers = (*spec.containers, *spec.init_containers)
    names = [name for each in containers for name in each.resources.wanted if "/" in name]
    return (
        [toleration_of(name) for name in sorted(set(names)) if is_extended(name)] if names else []
    )


class TolerationPlugin:
    """Knows whether the plugin is on: by the setting, or else by the newest pod that shows it.

    A pod that lacks the toleration shows that it is off. One that has it after the API server's
    default tolerations shows that it is on, since a pod's own come before those.
    """

    def __init__(self, setting: bool | None = None) -> None:
        self.is_on = bool(setting)
        self._is_set = setting is not None
        self._newest = (float("-inf"), False)
        self._last_plain: object = None
        """The containers of the last pod that asked for no extended resource."""

    def learn_from(self, pod: Pod) -> bool:
        """Take in a new pod, and return whether that changed `is_on`."""
        containers = pod.spec.containers, pod.spec.init_containers
        if self._is_set or containers == self._last_plain:
            return False
        if not (added := tolerations_for(pod.spec)):
            self._last_plain = containers
            return False
        if (shown := _shown_by(pod, added)) is None:
            return False
        self._newest = max(self._newest, (pod.metadata.created_at, shown))
        was_on, self.is_on = self.is_on, self._newest[1]
        return was_on != self.is_on


def _shown_by(pod: Pod, added: list[Toleration]) -> bool | None:
    own = pod.spec.tolerations
    if any(each not in own for each in added):
        return False
    # A flavor's and a RuntimeClass's tolerations are appended too.
    if pod.spec.runtime_class_name or QUEUE_NAME in pod.metadata.labels:
        return None
    earlier = own[: max(map(own.index, added))]
    return (
        any(each.key in _ADDED_JUST_BEFORE and each.toleration_seconds for each in earlier) or None
    )
