"""The pods that a simulation left without a node, and the reasons recorded for them."""

from moorage.kube.conditions import find_condition
from moorage.kube.pod import Pod
from moorage.simulation.server import ApiServer


def pending_reasons(server: ApiServer) -> dict[str, str]:
    """By `namespace/name`."""
    pods = (each.view for each in server[Pod] if not each.view.spec.node_name)
    return {str(pod.ref): _reason(pod) for pod in pods if not (pod.is_finished or pod.is_leaving)}


def _reason(pod: Pod) -> str:
    if gates := pod.spec.scheduling_gates:
        return f"held by the scheduling gate {', '.join(gate.name for gate in gates)}"
    found = find_condition(pod.status.conditions, "PodScheduled")
    return (found and (found.message or found.reason)) or "waiting to be tried"
