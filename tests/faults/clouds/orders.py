"""Nothing is ordered twice, whichever process ordered it first. It looks into no engine."""

from tests.faults import facts
from tests.support import manifests as m

_RECENT_SECONDS = 60
"""Less than a node may take, after which its order is rightly given up and made elsewhere."""


class RecentOrders:
    """Holds the nodes that are on their way against all that could have been waiting for one."""

    def __init__(self):
        self._orders = []

    def note(self, count, known, truth, now):
        """Hear that so many nodes were ordered, by a process that knew these objects."""
        self._orders = [each for each in self._orders if each[0] > now - _RECENT_SECONDS]
        self._orders.append((now, count, dict(_wanted(known))))
        wanted = sum({uid: n for *_, each in self._orders for uid, n in each.items()}.values())
        coming = min(_coming(truth), sum(count for _, count, _ in self._orders))
        if coming > wanted:
            yield f"{coming} nodes are on their way, for {wanted} pods"


def _wanted(known):
    """By UID, for how many pods each object may want nodes."""
    for each in (*filter(facts.is_pending, known["Pod"]), *known["Reservation"]):
        yield facts.uid_of(each), 1
    for each in (*known["ProvisioningRequest"], *known["Workload"]):
        yield facts.uid_of(each), sum(pod_set["count"] for pod_set in each["spec"]["podSets"])


def _coming(truth):
    claims = (each for each in truth["NodeClaim"] if not facts.is_leaving(each))
    booting = sum(not m.dig(each, "status", "nodeName") for each in claims)
    replicas = sum(each["spec"]["replicas"] for each in truth["MachineDeployment"])
    born = sum(bool(m.dig(each, "status", "nodeRef")) for each in truth["Machine"])
    return booting + max(0, replicas - born)
