"""The topology domains in which a gang that must stay together could get new nodes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.kube.node import HOSTNAME
from moorage.kube.selectors import NodeSelector, Requirement, Selector
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Nodes, Row
from moorage.placement.units import Unit
from moorage.provisioning.groups.templates import NodeTemplate


class GrowthDomain(NamedTuple):
    """The nodes that a gang may use. Unlike a mask, it covers rows that are added later."""

    selector: Selector = Selector()
    allowed: NodeSelector | None = None
    only_new: bool = False

    def admits(self, row: Row) -> bool:
        labels = row.node.metadata.labels
        is_allowed = self.allowed is None or self.allowed.matches(row.name, labels)
        return is_allowed and self.selector.matches(labels)

    def mask(self, nodes: Nodes) -> Mask:
        if self.only_new:
            return nodes.nowhere()
        mask = nodes.matching(self.selector)
        return mask if self.allowed is None else mask & nodes.matching_any(self.allowed)


ANY_DOMAIN = GrowthDomain()


def domains_for(unit: Unit, templates: Iterable[NodeTemplate]) -> list[GrowthDomain]:
    """One for each domain that a group makes nodes in."""
    if unit.topology is None:
        return [ANY_DOMAIN]
    required = unit.topology.required
    keys = [key for key in required if key != HOSTNAME]
    domains = {
        tuple(each.labels[key] for key in keys)
        for each in templates
        if all(key in each.labels for key in keys)
    }
    return [
        GrowthDomain(
            Selector(tuple(Requirement(k, "In", (v,)) for k, v in zip(keys, values, strict=True))),
            unit.topology.selector,
            only_new=HOSTNAME in required,
        )
        for values in sorted(domains)
    ]


def is_together(unit: Unit, rows: Sequence[Row]) -> bool:
    """Whether these nodes, and those of the members that have one, are in one domain."""
    if unit.topology is None:
        return True
    keys = unit.topology.required
    domains = {tuple(map(row.node.metadata.labels.get, keys)) for row in (*rows, *unit.pins)}
    return len({each for each in domains if None not in each}) <= 1
