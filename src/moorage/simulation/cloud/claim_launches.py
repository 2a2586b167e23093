"""What a played Karpenter makes of a NodeClaim, in a simulation and in the sandbox."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from moorage.cluster.node_groups import Outline, annotated
from moorage.kube.conditions import Condition, condition_json
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue
from moorage.kube.karpenter import NODE_POOL, NODES, SHAPES, NodeClaim, NodePool
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.quantity import format_amounts
from moorage.kube.times import parse_duration
from moorage.provisioning.groups.templates import template_of
from moorage.provisioning.providers.karpenter.shapes import NodeShape, PoolShapes, newest_first
from moorage.simulation.cloud.machine_types import BOOT_TIME, DEFAULT_BOOT_SECONDS, MachineType

NO_STOCK = "InsufficientCapacityError"
"""The reason of the Event that a claim leaves when it is deleted for want of a machine."""

_CONDITIONS = ("Launched", "Registered", "Initialized", "Ready")


class Launch(NamedTuple):
    """The machine that answers one claim."""

    claim: NodeClaim
    shape: NodeShape
    boot_seconds: float
    stock_key: tuple[str, str]
    """Equal for the launches that draw on one stock."""

    @classmethod
    def of(cls, claim: NodeClaim, pool: NodePool | None) -> Self:
        """Raises `BadValue` if nothing says what the claim's node is like."""
        if pool is None or (shape := PoolShapes(pool).of(claim)) is None:
            raise BadValue(f"it is of no shape that a NodePool lists in {SHAPES}")
        return cls(claim, shape, boot_seconds(pool), (pool.metadata.uid, shape.name))

    @property
    def stock(self) -> float:
        stock = self.shape.written.stock
        return math.inf if stock is None else stock

    @property
    def provider_id(self) -> str:
        return self.claim.status.provider_id or f"played://{self.claim.metadata.name}"

    def launched(self, now: float) -> Json:
        """Return the claim's status once it has a machine."""
        return {
            "providerID": self.provider_id,
            "capacity": format_amounts(self.shape.capacity),
            "allocatable": format_amounts(self.shape.outline.capacity),
            "conditions": _true(_CONDITIONS[:1], now),
        }

    def registered(self, now: float) -> Json:
        """Return the claim's status once its Node has started."""
        named = {"nodeName": self.claim.metadata.name, "conditions": _true(_CONDITIONS, now)}
        return self.launched(now) | named

    @property
    def machine_type(self) -> MachineType:
        return MachineType(self.shape.outline, self.boot_seconds, self.stock)

    def examples_among(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        """Return the Nodes of the claim's pool that its own is to be like."""
        of_pool = (each for each in nodes if each.metadata.labels.get(NODE_POOL) == self.claim.pool)
        return self.shape.examples_among(newest_first(of_pool))

    def node(self, examples: Sequence[Node], now: float) -> Json:
        """Return a Ready Node of the claim's name, which is like the examples if there are any."""
        claim, shape, name = self.claim, self.shape, self.claim.metadata.name
        outline = Outline(shape.outline.capacity, shape.written.labels or {}, (), is_promised=True)
        template = template_of(outline, examples, trusts_members=False)
        assert template is not None
        # Labels that moorage's own claims put on the example belong only on the nodes of such.
        labels = {k: v for k, v in template.labels.items() if k not in shape.claim_labels}
        labels |= {**shape.marks, **claim.node_labels}
        labels |= dict.fromkeys((*template.own_keys, HOSTNAME), name)
        capacity = {k: v for k, v in shape.charge(examples).items() if k != NODES}
        taints = {(each.key, each.effect): each for each in (*template.taints, *claim.spec.taints)}
        spec = {"taints": to_json(tuple(taints.values()))} if taints else {}
        ready = Condition(type="Ready", status="True", reason="KubeletReady")
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": labels,
                "annotations": dict(claim.metadata.annotations),
            },
            "spec": {"providerID": self.provider_id, **spec},
            "status": {
                "capacity": format_amounts(capacity),
                "allocatable": format_amounts(template.allocatable),
                "conditions": [condition_json((), ready, now)],
            },
        }


def boot_seconds(pool: NodePool) -> float:
    """Read how long the pool's nodes take. Raises `BadValue`."""
    given = annotated(pool.metadata.annotations, BOOT_TIME, parse_duration)
    return DEFAULT_BOOT_SECONDS if given is None else given


def _true(types: Iterable[str], now: float) -> list[Json]:
    return [condition_json((), Condition(each, "True", each), now) for each in types]
