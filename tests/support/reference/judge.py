"""Runs the filters in order, then the scores.

A filter takes the cluster and the pod, and returns a function from a node to its reasons for
refusing. A score also takes the nodes that fit, and returns their scores, or None to abstain.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from tests.support import manifests as m
from tests.support.reference import affinity, nodes, resources, spread, volumes
from tests.support.reference.cluster import Refused

FILTERS = (
    nodes.cordon_filter,
    nodes.taint_filter,
    nodes.affinity_filter,
    nodes.port_filter,
    resources.fit_filter,
    volumes.conflict_filter,
    volumes.limit_filter,
    volumes.binding_filter,
    volumes.zone_filter,
    spread.spread_filter,
    affinity.affinity_filter,
)


@dataclass(frozen=True)
class Verdict:
    reasons: dict[str, list[str]]
    """For each node that does not fit."""
    scores: dict[str, dict[str, int]]
    """For each node that fits: the weighted score of each plugin that gave one."""
    message: str
    """Empty if some node fits."""

    @property
    def fits(self):
        return sorted(self.scores)

    @property
    def best(self):
        totals = {name: sum(scores.values()) for name, scores in self.scores.items()}
        return sorted(name for name in totals if totals[name] == max(totals.values()))


def judge(cluster, pod, strategy=None):
    """`strategy` is the `scoringStrategy` of NodeResourcesFit's arguments."""
    if not cluster.nodes:
        return Verdict({}, {}, "no nodes available to schedule pods")
    unavailable = f"0/{len(cluster.nodes)} nodes are available"
    try:
        filters = [nodes.name_filter(pod), *(each(cluster, pod) for each in FILTERS)]
    except Refused as refusal:
        reasons = {m.name_of(node): [str(refusal)] for node in cluster.nodes}
        return Verdict(reasons, {}, f"{unavailable}: {refusal}.")
    reasons = {
        m.name_of(node): found
        for node in cluster.nodes
        if (found := next(filter(None, (check(node) for check in filters)), None))
    }
    if fitting := [node for node in cluster.nodes if m.name_of(node) not in reasons]:
        return Verdict(reasons, _scores(cluster, pod, fitting, strategy or {}), "")
    counts = Counter(reason for found in reasons.values() for reason in found)
    summary = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
    return Verdict(reasons, {}, f"{unavailable}: {summary}.")


def _scores(cluster, pod, fitting, strategy):
    plugins = (
        ("TaintToleration", 3, nodes.taint_score),
        ("NodeAffinity", 2, nodes.affinity_score),
        ("NodeResourcesFit", 1, partial(resources.fit_score, strategy=strategy)),
        ("PodTopologySpread", 2, spread.spread_score),
        ("InterPodAffinity", 2, affinity.affinity_score),
        ("NodeResourcesBalancedAllocation", 1, resources.balance_score),
        ("ImageLocality", 1, nodes.image_score),
    )
    scores = {m.name_of(node): {} for node in fitting}
    for plugin, weight, score in plugins:
        for name, value in zip(scores, score(cluster, pod, fitting) or (), strict=False):
            scores[name][plugin] = weight * value
    return scores
