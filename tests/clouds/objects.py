"""Builders of NodePools, NodeClaims and their Nodes, valid under upstream's CRDs too."""

import json

from tests.support import builders as b
from tests.support import gangs as g

POOL, ORDERED = "karpenter.sh/nodepool", "moorage.dev/ordered"
TYPE, CAPACITY_TYPE = "node.kubernetes.io/instance-type", "karpenter.sh/capacity-type"
KEEP, GUARD = "karpenter.sh/do-not-disrupt", "moorage.dev/guard"
SHAPES = "moorage.dev/shapes"
NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}


def shape(name="m4", cpu=4, **rest):
    return {"instanceType": name, "allocatable": {"cpu": str(cpu), "memory": "16Gi"}, **rest}


def requirement(key, operator, *values, **rest):
    return {"key": key, "operator": operator, "values": list(values), **rest}


def node_pool(name="pool", shapes=(shape(),), *, boot=None, labels=None, claims=None, **spec):  # noqa: B008
    """`claims` is more of the template's spec. With `shapes=None` the pool has not opted in."""
    listed = shapes if isinstance(shapes, str | None) else json.dumps(shapes)
    notes = {SHAPES: listed, "moorage.dev/boot-time": boot}
    template = {"spec": {"nodeClassRef": NODE_CLASS, "requirements": [], **(claims or {})}}
    template |= {"metadata": {"labels": labels}} if labels else {}
    notes = {key: value for key, value in notes.items() if value is not None}
    spec = {"template": template, **spec}
    return b.manifest("karpenter.sh/v1", "NodePool", name, annotations=notes, spec=spec)


def claim(name, pool="pool", type_="m4", *, ours=True, labels=None, **status):
    labels = {POOL: pool, **({ORDERED: "true"} if ours else {}), **(labels or {})}
    spec = {"nodeClassRef": NODE_CLASS, "requirements": [requirement(TYPE, "In", type_)]}
    built = b.manifest("karpenter.sh/v1", "NodeClaim", name, labels=labels, spec=spec)
    return built | ({"status": status} if status else {})


def machine(name, pool="pool", type_="m4", *, ours=True, labels=None, **node):
    """A claim and its Node."""
    made = claim(name, pool, type_, ours=ours, labels=labels, nodeName=name)
    return made, b.node(name, labels={**made["metadata"]["labels"], TYPE: type_}, **node)


def gang(name="train", size=2, **pod):
    return g.group(name, size), *g.members(name, size, **{"cpu": 3, **pod})


def claims_of(state, selector=""):
    return sorted(each["metadata"]["name"] for each in state.items("NodeClaim", selector))


def labels_of(state, key):
    """The value of one label on each claim."""
    return sorted(each["metadata"]["labels"].get(key, "") for each in state.items("NodeClaim"))
