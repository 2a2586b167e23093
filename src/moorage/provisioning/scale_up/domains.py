"""The topology domains in which a unit that must stay together could get new nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from moorage.cluster.gang_rules import Topology
from moorage.kube.node import HOSTNAME
from moorage.kube.selectors import NodeSelector, Requirement, Selector
from moorage.ledger.arrays import grown
from moorage.ledger.nodes import Nodes, Row
from moorage.placement.applicant import Scope
from moorage.provisioning.groups.templates import NodeTemplate


class GrowthDomain(NamedTuple):
    """The nodes that a unit may use. Unlike a mask, it covers rows that are added later."""

    selector: Selector = Selector()
    allowed: NodeSelector | None = None

    def admits(self, row: Row) -> bool:
        labels = row.node.metadata.labels
        is_allowed = self.allowed is None or self.allowed.matches(row.name, labels)
        return is_allowed and self.selector.matches(labels)

    def narrow(self, nodes: Nodes, scope: Scope) -> Scope:
        """Leave in the scope only those of today's rows that are in the domain."""
        if self == ANY_DOMAIN:
            return scope
        mask = nodes.matching(self.selector)
        if self.allowed is not None:
            mask = mask & nodes.matching_any(self.allowed)
        if scope.among is not None:
            mask = mask & grown(scope.among, nodes.size)
        return scope._replace(among=mask)


ANY_DOMAIN = GrowthDomain()


def domains_for(
    topology: Topology, pins: Sequence[Row], templates: Iterable[NodeTemplate]
) -> list[GrowthDomain]:
    """List the domains that groups make nodes in, or only the one that pinned members have fixed.

    A new node's hostname is not known, so that key is left to the caller.
    """
    keys = [key for key in topology.required if key != HOSTNAME]

    def values_in(labelled: Iterable[Mapping[str, str]]) -> list[tuple[str, ...]]:
        complete = (labels for labels in labelled if all(key in labels for key in keys))
        return [tuple(labels[key] for key in keys) for labels in complete]

    offered = set(values_in(each.labels for each in templates))
    pinned = values_in(row.node.metadata.labels for row in pins)
    return [
        GrowthDomain(
            Selector(tuple(Requirement(k, "In", (v,)) for k, v in zip(keys, values, strict=True))),
            topology.selector,
        )
        for values in pinned[:1] or sorted(offered)
    ]
