"""The shapes that a NodePool lists, and the NodeClaim and the node that each of them stands for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from moorage.cluster.node_groups import DEFAULT_PODS, PLATFORM, Outline, gpu_slice
from moorage.kube.decode import from_dict
from moorage.kube.device_slices import MOST_DEVICES_IN_SLICE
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
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_EXAMPLE = '[{"instanceType": "m5.large", "allocatable": {"cpu": "1930m", "memory": "7Gi"}}]'


class WrittenShape(Strict, frozen=True):
    """One item of the annotation."""

    instance_type: Annotated[str, Meta(min_length=1)]
    allocatable: Amounts
    capacity: Amounts | None = None
    labels: dict[str, str] | None = None
    dra_gpus: dict[str, Annotated[int, Meta(ge=1, le=MOST_DEVICES_IN_SLICE)]] | None = None
    """By DRA driver, how many GPUs a node offers in ResourceSlices."""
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

    def examples_among(self, newest_first: Sequence[Node]) -> tuple[Node, ...]:
        """Return the newest and the oldest of the pool's healthy Nodes of this shape.

        The oldest shows the ResourceSlices that the newest may have yet to publish.
        """
        if (newest := next(filter(self._is_example, newest_first), None)) is None:
            return ()
        oldest = next(filter(self._is_example, reversed(newest_first)))
        return (newest,) if oldest is newest else (newest, oldest)

    def _is_example(self, node: Node) -> bool:
        labels = node.metadata.labels
        return (
            self.marks.items() <= labels.items()
            and (self.written.labels or {}).items() <= labels.items()
            # Otherwise the node is older than the pool's template.
            and all(labels.get(key, value) == value for key, value in self.outline.labels.items())
            and is_healthy(node, self.outline)
        )

    def charge(self, examples: Sequence[Node]) -> dict[str, int]:
        """Return what one more node counts against the pool's limits."""
        seen = capacity_of(examples[0]) if examples else {}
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
                self.faults.append(f"shape {written.instance_type[:63]} is not used: {fault}")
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
        except ValueError as fault:
            raise BadValue(f"it is not a JSON list ({fault}); write it like {_EXAMPLE}") from None
        except RecursionError:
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
    _check_amounts(written)
    _check_labels(pool, written, labels)
    marks = {key: labels[key] for key in marking_keys(pool) if key in labels}
    narrowed = [PoolRequirement(key, "In", (marks[key],)) for key in NARROWED if key in marks]
    kept = [each for each in spec.requirements if not (each.key in NARROWED and each.key in marks)]
    if len(kept) + len(narrowed) > _MOST_REQUIREMENTS:
        raise BadValue(f"its claims would have over {_MOST_REQUIREMENTS} requirements; drop some")
    claim_labels = pool.node_labels | marks | {ORDERED: "true"}
    room = {PODS: DEFAULT_PODS, **written.allocatable}
    startup = tuple(each.key for each in spec.startup_taints)
    slices = tuple(gpu_slice(driver, n) for driver, n in (written.dra_gpus or {}).items())
    return NodeShape(
        written,
        marks,
        claim_labels,
        replace(spec, requirements=(*kept, *narrowed), resources=None),
        Outline(
            room,
            labels | claim_labels,
            spec.taints,
            slices,
            startup_taints=startup,
            is_promised=True,
        ),
        room | (written.capacity or {}),
    )


def marking_keys(pool: NodePool) -> tuple[str, ...]:
    """Return the labels by which the pool's claims may differ.

    Karpenter's provisioner would choose a value for each required label. Here the shape does.
    """
    required = {each.key for each in pool.spec.template.spec.requirements}
    return (*NARROWED, *sorted(required - {*NARROWED, *pool.node_labels}))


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


def _check_amounts(written: WrittenShape) -> None:
    if not written.allocatable:
        raise BadValue("it offers nothing; give its cpu and memory", "allocatable")
    for name, amount in (written.capacity or {}).items():
        if amount < written.allocatable.get(name, 0):
            raise BadValue("it is below the allocatable amount; raise it", f"capacity.{name}")


def _check_labels(pool: NodePool, written: WrittenShape, labels: Mapping[str, str]) -> None:
    if HOSTNAME in labels:
        raise BadValue("each node has its own; drop it", f"labels.{HOSTNAME}")
    for key, value in labels.items():
        if not _LABEL_VALUE.fullmatch(value):
            raise BadValue(
                f"{shown(value)} cannot be the value of the label {key}; use up to 63 letters, "
                "digits and `-_.`, with a letter or digit at each end"
            )
    for each in pool.spec.template.spec.requirements:
        rule = shown(f"{each.key} {each.operator} {', '.join(each.values)}".strip())
        if each.key in labels:
            if not each.allows(labels[each.key]):
                problem = f"{shown(labels[each.key])} contradicts the pool's requirement {rule}"
                raise BadValue(f"{problem}; correct one of them")
        elif each.key in PLATFORM and not each.allows((PLATFORM | pool.node_labels)[each.key]):
            problem = f"the pool's requirement {rule} rules out the usual {PLATFORM[each.key]}"
            raise BadValue(f"{problem}; give the label", f"labels.{each.key}")
    for key, value in (*pool.node_labels.items(), *(written.labels or {}).items()):
        if labels.get(key, value) != value:
            raise BadValue(
                f"{shown(labels[key])} contradicts the label {key}={value}; correct one of them"
            )
