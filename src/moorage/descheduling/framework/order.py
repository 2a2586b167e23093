"""Which pod goes first. Each key sorts the first to go lowest."""

from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY, NOTHING

PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_BEST_EFFORT, _BURSTABLE, _GUARANTEED = range(3)
_FREE, _BATCH, _MID, _PROD = range(4)
_CLASS_BY_LABEL = {
    "koord-free": _FREE,
    "koord-batch": _BATCH,
    "koord-mid": _MID,
    "koord-prod": _PROD,
}
_CLASS_BY_THOUSAND = {3: _FREE, 5: _BATCH, 7: _MID, 9: _PROD}
_KOORDINATOR_QOS = {"BE": 0, "LS": 1, "LSR": 2, "LSE": 3, "SYSTEM": 3}


def eviction_order(pod: Pod) -> tuple[int, int, bool]:
    return pod.spec.priority or 0, _qos(pod), PREFER_NO_EVICTION in pod.metadata.annotations


def koordinator_order(pod: Pod) -> tuple[int, ...]:
    """Return Koordinator's sort key. Callers add their own key, and then the newest first."""
    return (
        _class(pod),
        pod.spec.priority or 0,
        _qos(pod),
        _koordinator_qos(pod),
        cost(pod, _DELETION_COST),
        cost(pod, EVICTION_COST),
    )


def is_prod(pod: Pod) -> bool:
    return _class(pod) == _PROD


def cost(pod: Pod, annotation: str) -> int:
    try:
        return int(pod.metadata.annotations.get(annotation, 0))
    except ValueError:
        return 0


def _class(pod: Pod) -> int:
    named = _CLASS_BY_LABEL.get(pod.metadata.labels.get("koordinator.sh/priority-class", ""))
    if named is None:
        named = _CLASS_BY_THOUSAND.get((pod.spec.priority or 0) // 1000)
    if named is None:
        return _BATCH if _koordinator_qos(pod) == _KOORDINATOR_QOS["BE"] else _PROD
    return named


def _koordinator_qos(pod: Pod) -> int:
    """Rank the pod's QoS. With no label, Kubernetes' three classes stand for BE, LS and LSR."""
    named = _KOORDINATOR_QOS.get(pod.metadata.labels.get("koordinator.sh/qosClass", ""))
    return _qos(pod) if named is None else named


def _qos(pod: Pod) -> int:
    spec = pod.spec
    parts = [each.resources for each in (*spec.init_containers, *spec.containers)]
    if spec.resources and spec.resources.wanted:
        parts = [spec.resources]
    asks, is_exact = False, True
    for part in parts:
        requests, limits = part.requests or NOTHING, part.limits or NOTHING
        for name in (CPU, MEMORY):
            limit = limits.get(name, 0)
            request = requests.get(name, limit)
            asks, is_exact = asks or bool(request or limit), is_exact and 0 < limit == request
            if asks and not is_exact:
                return _BURSTABLE
    return _GUARANTEED if asks else _BEST_EFFORT
