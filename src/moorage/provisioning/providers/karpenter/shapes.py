"""The shapes that a NodePool lists, and the NodeClaim and the node that each of them stands for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from moorage.cluster.node_groups import DEFAULT_PODS, Outline
from moorage.kube.decode import from_dict
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.karpenter import (
    CAPACITY_TYPE,
    DO_NOT_DISRUPT,
    INSTANCE_TYPE,
    NODES,
    ORDERED,
    POOL_HASHES,
    SHAPES,
    NodeClaim,
    NodeClaimSpec,
    NodePool,
    PoolRequirement,
)
from moorage.kube.meta import Json, Strict
from moorage.kube.node import HOSTNAME, ZONE, Node
from moorage.kube.quantity import PODS, Amounts
from moorage.provisioning.groups.templates import is_healthy

MOST_SHAPES = 500
NARROWED = (INSTANCE_TYPE, ZONE, CAPACITY_TYPE)
"""The labels to which a claim's requirements are narrowed, if its shape gives them."""

_MOST_REQUIREMENTS = 100
_LONGEST_TEXT = 262_144
_EXAMPLE = '[{"instanceType": "m5.large", "allocatable": {"cpu": "1930m", "memory": "7Gi"}}]'


class WrittenShape(Strict, frozen=True):
    """One item of the annotation."""

    instance_type: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?\Z")]
    allocatable: Amounts
    capacity: Amounts | None = None
    labels: dict[str, str] | None = None
    stock: Annotated[int, Meta(ge=0)] | None = None
    """How many nodes a played cloud can ever launch."""


@dataclass(frozen=True, slots=True)
class NodeShape:
    """One kind of node that can be bought from a pool."""

    written: WrittenShape
    marks: Mapping[str, str]
    """The labels that tell its claims from those of the pool's other shapes."""
    claim_labels: Mapping[str, str]
    claim_spec: NodeClaimSpec
    outline: Outline
    capacity: Mapping[str, int]

    @property
    def name(self) -> str:
        return "/".join(self.marks.values())

    def example_among(self, newest_first: Iterable[Node]) -> Node | None:
        """Return the first healthy Node of the pool that shows what such a node is really like."""
        own, promised = (self.written.labels or {}).items(), self.outline.labels
        for node in newest_first:
            labels = node.metadata.labels
            if (
                self.marks.items() <= labels.items()
                and own <= labels.items()
                # Otherwise the node is older than the pool's template.
                and all(labels.get(key, value) == value for key, value in promised.items())
                and is_healthy(node, self.outline)
            ):
                return node
        return None

    def charge(self, example: Node | None) -> dict[str, int]:
        """Return what one more node counts against the pool's limits."""
        seen = capacity_of(example) if example else {}
        larger = {name: max(amount, seen.get(name, 0)) for name, amount in self.capacity.items()}
        return {**seen, **larger, NODES: 1}

    def claim(self, pool: NodePool, name: str) -> Json:
        """Return the NodeClaim that buys one such node."""
        meta = pool.metadata
        hashes = {key: meta.annotations[key] for key in POOL_HASHES if key in meta.annotations}
        owner = {"apiVersion": pool.KIND.api_version(), "kind": pool.KIND.name}
        return {
            "apiVersion": NodeClaim.KIND.api_version(),
            "kind": NodeClaim.KIND.name,
            "metadata": {
                "name": name,
                "labels": dict(self.claim_labels),
                # Karpenter sees no holds, so only moorage may judge that the node can go.
                "annotations": pool.spec.template.metadata.annotations
                | hashes
                | {DO_NOT_DISRUPT: "true"},
                "ownerReferences": [owner | {"name": meta.name, "uid": meta.uid}],
            },
            "spec": to_json(self.claim_spec),
        }


class PoolShapes:
    """The usable shapes of one pool, and why the others are not. It never raises."""

    def __init__(self, pool: NodePool) -> None:
        self.by_name: dict[str, NodeShape] = {}
        self.faults: list[str] = []
        self._by_type: dict[str, list[NodeShape]] = {}
        try:
            listed = written_shapes(pool)
            _check_pool(pool, listed)
        except BadValue as fault:
            self.faults.append(f"not scaled: {fault}")
            return
        for written in listed:
            try:
                self._add(shape_of(pool, written))
            except BadValue as fault:
                self.faults.append(f"shape {written.instance_type} is not used: {fault}")
        for alike in self._by_type.values():
            alike.sort(key=lambda each: -len(each.marks))

    def of(self, claim: NodeClaim) -> NodeShape | None:
        """Return the most particular shape that the claim is of."""
        labels = claim.node_labels
        alike = self._by_type.get(labels.get(INSTANCE_TYPE, ""), ())
        fitting = [each for each in alike if each.marks.items() <= labels.items()]
        # A launch adds a zone to the labels, which must not pass the claim to another shape.
        asked = claim.spec.settled_labels
        as_asked = (
            each for each in fitting if all(key in asked for key in NARROWED if key in each.marks)
        )
        return next(as_asked, fitting[0] if fitting else None)

    def _add(self, shape: NodeShape) -> None:
        if shape.name in self.by_name:
            raise BadValue(
                f"an earlier one is {shape.name} too, and Karpenter could not tell them apart; "
                "drop one, or give them different zones"
            )
        self.by_name[shape.name] = shape
        self._by_type.setdefault(shape.written.instance_type, []).append(shape)


def written_shapes(pool: NodePool) -> list[WrittenShape]:
    """Read the pool's annotation, if it has one. Raises `BadValue`."""
    if (text := pool.metadata.annotations.get(SHAPES)) is None:
        return []
    with in_field(SHAPES):
        try:
            listed = msgspec.json.decode(text) if len(text) <= _LONGEST_TEXT else None
        except (ValueError, RecursionError):
            listed = None
        if not isinstance(listed, list):
            raise BadValue(f"{shown(text)} is not a JSON list; write it like {_EXAMPLE}")
        if len(listed) > MOST_SHAPES:
            raise BadValue(f"it lists {len(listed):,} shapes; keep at most {MOST_SHAPES}")
        try:
            return from_dict(list[WrittenShape], listed)
        except RecursionError:
            raise BadValue(f"it is nested too deeply; write it like {_EXAMPLE}") from None


def shape_of(pool: NodePool, written: WrittenShape) -> NodeShape:
    """Work out a shape's claim and node. Raises `BadValue` if the pool could not make it."""
    spec, given = pool.spec.template.spec, written.labels or {}
    labels = {**given, INSTANCE_TYPE: written.instance_type}
    _check_shape(pool, written, labels)
    # Karpenter's provisioner would choose a value for a required label. Here the shape does.
    required = sorted({each.key for each in spec.requirements} - {*NARROWED, *pool.node_labels})
    marks = {key: labels[key] for key in (*NARROWED, *required) if key in labels}
    narrowed = [PoolRequirement(key, "In", (marks[key],)) for key in NARROWED if key in marks]
    kept = [each for each in spec.requirements if not (each.key in NARROWED and each.key in marks)]
    if len(kept) + len(narrowed) > _MOST_REQUIREMENTS:
        raise BadValue(f"its claims would have over {_MOST_REQUIREMENTS} requirements; drop some")
    claim_labels = pool.node_labels | marks | {ORDERED: "true"}
    room = {PODS: DEFAULT_PODS, **written.allocatable}
    startup = tuple(each.key for each in spec.startup_taints)
    return NodeShape(
        written,
        marks,
        claim_labels,
        replace(spec, requirements=(*kept, *narrowed), resources=None),
        Outline(room, labels | claim_labels, spec.taints, startup_taints=startup, is_promised=True),
        room | (written.capacity or {}),
    )


def capacity_of(node: Node) -> Mapping[str, int]:
    return node.status.capacity or node.allocatable


def newest_first(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (-node.metadata.created_at, node.metadata.name))


def _check_pool(pool: NodePool, listed: list[WrittenShape]) -> None:
    of_class = pool.spec.template.spec.node_class_ref
    if SHAPES in pool.metadata.annotations and pool.spec.replicas is not None:
        problem = "Karpenter chooses which nodes of a static pool go; use a pool without it"
        raise BadValue(problem, "spec.replicas")
    if listed and not (of_class.group and of_class.kind and of_class.name):
        raise BadValue("give its group, kind and name", "spec.template.spec.nodeClassRef")


def _check_shape(pool: NodePool, written: WrittenShape, labels: Mapping[str, str]) -> None:
    if not written.allocatable:
        raise BadValue("it offers nothing; give its cpu and memory", "allocatable")
    for name, amount in (written.capacity or {}).items():
        if amount < written.allocatable.get(name, 0):
            raise BadValue("it is below the allocatable amount; raise it", f"capacity.{name}")
    if HOSTNAME in labels:
        raise BadValue("each node has its own; drop it", f"labels.{HOSTNAME}")
    for each in pool.spec.template.spec.requirements:
        if each.key in labels and not each.allows(labels[each.key]):
            rule = f"{each.key} {each.operator} {', '.join(each.values)}".strip()
            raise BadValue(
                f"{shown(labels[each.key])} contradicts the pool's requirement {shown(rule)}; "
                "correct one of them"
            )
    for key, value in (*pool.node_labels.items(), *(written.labels or {}).items()):
        if labels.get(key, value) != value:
            raise BadValue(
                f"{shown(labels[key])} contradicts the label {key}={value}; correct one of them"
            )
