"""The plugins for pods that are at odds with their node's taints or labels."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from moorage.descheduling.framework.args import Scoped, read_args
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.kube.errors import BadValue
from moorage.kube.node import Node
from moorage.kube.taints import Taint, is_tolerated
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import NodeRules


class _TaintsArgs(Scoped, frozen=True):
    include_prefer_no_schedule: bool = False
    excluded_taints: frozenset[str] = frozenset()
    included_taints: frozenset[str] = frozenset()


class RemovePodsViolatingNodeTaints(Strategy):
    """Moves the pods that do not tolerate a taint of their node."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        args = self._args = read_args(_TaintsArgs, given)
        self._scope = args.scope()
        if args.excluded_taints and args.included_taints:
            raise BadValue("it is given beside excludedTaints; keep one", "includedTaints")

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        for row in self.profile.area.rows:
            if not (taints := row.node.spec.taints):
                continue
            for occupant in (
                self.occupancy.staying_on(row) if any(map(self._counts, taints)) else ()
            ):
                broken = self._broken(row.node.spec.taints, occupant.shape.rules)
                if broken and occupant.pod in self._scope:
                    taint = max(broken, key=lambda each: each.is_hard)
                    reason = f"it does not tolerate the taint {taint.key}:{taint.effect}"
                    clean = ~self._tainted_for(occupant.shape.rules)
                    self.evictor.attempt(
                        Wish(occupant.pod, reason, clean, is_soft=not taint.is_hard)
                    )
                    yield
            yield
        return None

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        if occupant.pod not in self._scope or not self.evictor.is_evictable(occupant.pod):
            return None
        tainted = self._tainted_for(occupant.shape.rules) & self.profile.area.mask()
        return None if tainted[occupant.row.index] else tainted

    def _tainted_for(self, rules: NodeRules) -> Mask:
        return self.ledger.nodes.taints.where(lambda each: bool(self._broken(each or (), rules)))

    def _broken(self, taints: Sequence[Taint], rules: NodeRules) -> list[Taint]:
        counted = filter(self._counts, taints)
        return [taint for taint in counted if not is_tolerated(taint, rules.tolerations)]

    def _counts(self, taint: Taint) -> bool:
        args = self._args
        if taint.effect == "NoExecute" or not (taint.is_hard or args.include_prefer_no_schedule):
            return False
        names = (taint.key, f"{taint.key}={taint.value}")
        if args.included_taints:
            return not args.included_taints.isdisjoint(names)
        return args.excluded_taints.isdisjoint(names)


_AffinityType = Literal[
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
]


class _AffinityArgs(Scoped, frozen=True, kw_only=True):
    node_affinity_type: Annotated[tuple[_AffinityType, ...], Meta(min_length=1)]


class RemovePodsViolatingNodeAffinity(Strategy):
    """Moves the pods whose node fails their affinity, or that prefer another."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        args = read_args(_AffinityArgs, given)
        self._scope = args.scope()
        judges = {"required": self._unmet, "preferred": self._outbid}
        kinds = [each.partition("During")[0] for each in args.node_affinity_type]
        self._judges = {judges[kind]: attrgetter(f"rules.affinity.{kind}") for kind in kinds}
        self._weights: dict[NodeRules, tuple[Ints, int]] = {}
        self._weights_version = -1

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        for judge, has_term in self._judges.items():
            for row in self.profile.area.rows:
                for occupant in self.occupancy.staying_on(row, has_term):
                    if occupant.pod in self._scope and (wish := judge(occupant)):
                        self.evictor.attempt(wish)
                        yield
                yield
        return None

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        if (
            self._outbid not in self._judges
            or not occupant.shape.rules.affinity.preferred
            or occupant.pod not in self._scope
            or not self.evictor.is_evictable(occupant.pod)
        ):
            return None
        weights, _ = self._weigh(occupant.shape.rules)
        worse: Mask = weights < weights[occupant.row.index]
        return worse & self.profile.area.mask()

    def forget(self) -> None:
        self._weights.clear()

    def _unmet(self, occupant: PlacedPod) -> Wish | None:
        rules, row = occupant.shape.rules, occupant.row
        required, labels = rules.affinity.required, row.node.metadata.labels
        if required is None or (
            rules.selector.matches(labels) and required.matches(row.name, labels)
        ):
            return None
        return Wish(occupant.pod, "its node does not meet its required affinity", is_soft=False)

    def _outbid(self, occupant: PlacedPod) -> Wish | None:
        weights, greatest = self._weigh(occupant.shape.rules)
        here = weights[occupant.row.index]
        if here >= greatest:
            return None
        return Wish(occupant.pod, "it prefers another node", weights > here, weights)

    def _weigh(self, rules: NodeRules) -> tuple[Ints, int]:
        """Return each node's sum of matched weights, and the greatest."""
        nodes = self.ledger.nodes
        if self._weights_version != nodes.version or len(self._weights) > 1024:
            self._weights, self._weights_version = {}, nodes.version
        if rules not in self._weights:
            weights = np.zeros(nodes.size, np.int64)
            for wish in rules.affinity.preferred:
                weights += wish.weight * nodes.matching_term(wish.preference)
            self._weights[rules] = weights, int(weights.max(initial=0, where=nodes.ready))
            self.effort.spent += 20 * len(rules.affinity.preferred)
        return self._weights[rules]
