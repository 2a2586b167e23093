"""Why pending pods fit, or do not fit, each node."""

from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

from moorage.kube.text import printable
from moorage.placement.verdict import Judgement
from moorage.report.text import counted, table

_MOST_NODES = 20
_MOST_VICTIMS = 20


class NodeVerdict(TypedDict):
    """One node's answer to a pod."""

    name: str
    fits: bool
    score: int | None
    """None where the pod does not fit."""
    reasons: list[str]
    scores: dict[str, int]
    """By plugin, weighted."""


class GangVerdict(TypedDict):
    """How many members a pod's gang needs, and how many would fit."""

    name: str
    needed: int
    """How many more pods must start together."""
    fitting: int
    message: str


class PreemptionVerdict(TypedDict):
    """Where preemption would put a pod, and whom that would evict."""

    node: str | None
    """Where this pod would go."""
    victims: list[str]
    """Of its whole gang, if it has one."""
    message: str


class Remark(TypedDict):
    """What one stage had to say."""

    stage: str
    message: str


class NearNode(TypedDict):
    """A node that nearly fits, and what it lacks."""

    name: str
    message: str


class Suggestion(TypedDict):
    """A change that would start the subject."""

    kind: str
    message: str
    evicts: list[str]
    startsAfterSeconds: float


class Diagnosis(TypedDict):
    """Where a subject waits, what would start it, and when it would start unaided."""

    kind: str
    name: str
    stage: str
    steps: list[Remark]
    position: int | None
    """In its ClusterQueue, from 1."""
    nearestNodes: list[NearNode]
    remedies: list[Suggestion]
    estimatedWaitSeconds: float | None
    cutShort: list[str]
    """The kinds of remedy, and `estimate`, that took too much work to simulate to the end."""
    plannedStart: NotRequired[str]
    """The promise of its plan: an RFC 3339 time, or `unknown`."""


class Explanation(TypedDict):
    """One item of `explain`'s JSON output."""

    pod: str | None
    """As `namespace/name`. None for a named object that has no pending pod."""
    node: str | None
    """The best one."""
    message: str
    nodes: list[NodeVerdict]
    gang: NotRequired[GangVerdict]
    preemption: NotRequired[PreemptionVerdict]
    diagnosis: NotRequired[Diagnosis]
    """Of the object that was named."""


def explanation(judgement: Judgement) -> Explanation:
    nodes: list[NodeVerdict] = [
        {"name": name, "fits": fits, "score": score, "reasons": reasons, "scores": scores}
        for name, fits, score, reasons, scores in judgement.nodes
    ]
    pod, message = str(judgement.pod.ref), judgement.message
    made: Explanation = {"pod": pod, "node": judgement.node, "message": message, "nodes": nodes}
    if (gang := judgement.gang) is not None:
        name, needed, fitting, message = gang
        made["gang"] = {"name": name, "needed": needed, "fitting": fitting, "message": message}
    if (plan := judgement.preemption) is not None:
        node = plan.nodes.get(pod)
        made["preemption"] = {"node": node, "victims": plan.victims, "message": plan.message}
    return made


def explanation_lines(judgements: Iterable[Judgement], *, with_nodes: bool) -> Iterator[str]:
    told = None
    for judgement in judgements:
        verdict = f"fits best on {judgement.node}" if judgement.node else "has no node"
        if (gang := judgement.gang) is not None and gang.is_short:
            verdict = f"waits for its gang {gang.name}; alone it {verdict}"
        yield printable(f"{judgement.pod.ref} {verdict}")
        yield printable(f"  {judgement.message}")
        if gang is None or gang != told:
            yield from (printable(f"  {line}") for line in _outlook_lines(judgement))
        told = gang
        if with_nodes and judgement.nodes:
            yield from ("", *_node_lines(judgement), "")


def _outlook_lines(judgement: Judgement) -> Iterator[str]:
    if judgement.gang is not None:
        yield judgement.gang.message
    if (plan := judgement.preemption) is not None:
        yield f"preemption: {plan.message}"
        if plan.victims:
            more = len(plan.victims) - _MOST_VICTIMS
            rest = f" and {more} more; -o json has them all" if more > 0 else ""
            yield f"it would evict {', '.join(plan.victims[:_MOST_VICTIMS])}{rest}"


def _node_lines(judgement: Judgement) -> Iterator[str]:
    """Yield the nodes' lines: the best nodes first, then those that miss by the least."""
    nodes = sorted(
        judgement.nodes,
        key=lambda each: (each.name != judgement.node, len(each.reasons), -(each.score or 0)),
    )
    fitting = [each.scores for each in nodes if each.fits]
    # A score that is the same everywhere decided nothing.
    telling = [
        plugin
        for plugin in (fitting[0] if fitting else ())
        if any(scores.get(plugin) != fitting[0][plugin] for scores in fitting)
    ]
    rows = [("node", "score", "why")]
    for each in nodes[:_MOST_NODES]:
        if each.fits:
            parts = ", ".join(f"{plugin} {each.scores.get(plugin, 0)}" for plugin in telling)
            rows.append((each.name, str(each.score), parts or "fits"))
        else:
            rows.append((each.name, "-", "; ".join(each.reasons)))
    yield from table(rows, "<><")
    if len(nodes) > _MOST_NODES:
        yield f"  and {counted(len(nodes) - _MOST_NODES, 'more node')}; -o json has them all"
