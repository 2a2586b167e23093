"""The pods that the Kubernetes descheduler leaves in place by default.

Each function says why the pod must stay, or returns `""`.
"""

from moorage.disruption.moves.pod_index import is_owned_by
from moorage.kube.pod import MIRROR, Pod
from moorage.kube.policy import LOWEST_SYSTEM_PRIORITY

_DAEMONS = frozenset(("DaemonSet",))


def unmanaged(pod: Pod) -> str:
    if annotations := pod.metadata.annotations:
        if MIRROR in annotations:
            return "it is a mirror pod"
        if annotations.get("kubernetes.io/config.source", "api") != "api":
            return "it is a static pod"
    return ""


def bare(pod: Pod) -> str:
    return "" if pod.metadata.owner_references else "it has no owner"


def bare_unless_failed(pod: Pod) -> str:
    return "" if pod.status.phase == "Failed" else bare(pod)


def daemon(pod: Pod) -> str:
    return "it belongs to a DaemonSet" if is_owned_by(pod, _DAEMONS) else ""


def critical(pod: Pod) -> str:
    return "it is system-critical" if (pod.spec.priority or 0) >= LOWEST_SYSTEM_PRIORITY else ""


def local_storage(pod: Pod) -> str:
    for volume in pod.spec.volumes:
        if volume.empty_dir or volume.host_path:
            return "it has local storage"
    return ""


BY_DEFAULT = (unmanaged, bare, daemon, critical, local_storage)
