"""Keeps Karpenter from buying for the pods that moorage can buy for."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from moorage.feature import Core
from moorage.kube.conditions import find_condition, pod_condition_patch
from moorage.kube.karpenter import WAITING_FOR_CAPACITY
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.ledger.shape import Shape
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState, NodeModel
from moorage.provisioning.scale_up.estimates import Estimator
from moorage.provisioning.scale_up.shares import Shares

_UNSCHEDULABLE = "Unschedulable"


class SoleBuyer:
    """Tells which pending pods fit a usable shape, and corrects their reasons when shapes change.

    Karpenter buys for a pod whose `PodScheduled` has the reason `Unschedulable`, within a second.
    Scheduling asks `Core.buys_for` as it writes the condition, so such a pod never has that reason.
    """

    def __init__(
        self, core: Core, groups: NodeGroups, estimator: Estimator, shares: Shares
    ) -> None:
        self._core = core
        self._groups = groups
        self._estimator = estimator
        self._shares = shares
        self._usable: dict[NodeGroupState, NodeModel] = {}
        self._answers: WeakKeyDictionary[Shape, bool] = WeakKeyDictionary()
        groups.on_change.append(self._on_groups)

    def review(self, pods: Iterable[Pod]) -> None:
        """Correct these pods' reasons, while there are shapes."""
        if self._usable:
            self._correct(filter(None, (self._core.cluster.store[Pod].find(p.ref) for p in pods)))

    def _buys_for(self, pod: Pod) -> bool:
        if self._shares.has_share(pod):
            return True
        who = self._core.applicant(pod)
        shape = who.shape
        if (answer := self._answers.get(shape)) is None:
            # The first test is only a sieve. A device that a node does not list may be claimed.
            asked = self._core.placer.profile(shape).checked(shape).items()
            answer = not shape.unsupported and any(
                all(amount <= model.free.allocatable.get(name, amount) for name, amount in asked)
                and self._estimator.fits_empty(who, group)
                for group, model in self._usable.items()
            )
            if not (shape.needs_allocation or shape.affinity_terms or shape.spreads):
                self._answers[shape] = answer
        return answer

    def _on_groups(self) -> None:
        usable = {
            group: model
            for group in self._groups.by_id.values()
            if group.spec.shape and not group.spec.pause and (model := self._groups.model(group))
        }
        before, self._usable = self._usable, usable
        if _offers(usable) != _offers(before):
            self._answers.clear()
            self._core.buys_for = self._buys_for if usable else None
            self._correct(self._core.cluster.store[Pod])

    def _correct(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if not pod.spec.node_name and self._core.serves(pod.spec.scheduler_name):
                self._core.cluster.publisher.publish(pod, self._patch, topic=WAITING_FOR_CAPACITY)

    def _patch(self, pod: Pod) -> Json | None:
        told = find_condition(pod.status.conditions, "PodScheduled")
        if told is None or told.reason not in (_UNSCHEDULABLE, WAITING_FOR_CAPACITY):
            return None
        if pod.spec.node_name or pod.is_finished:
            return None
        reason = WAITING_FOR_CAPACITY if self._usable and self._buys_for(pod) else _UNSCHEDULABLE
        wanted = replace(told, reason=reason)
        return pod_condition_patch(pod.status.conditions, wanted, self._core.cluster.clock.now)


def _offers(models: dict[NodeGroupState, NodeModel]) -> object:
    """Return what the groups' nodes offer, whichever real nodes they are copied from."""
    return {
        group: (each.free._replace(model=""), [(it.driver, len(it.devices)) for it in each.slices])
        for group, each in models.items()
    }
