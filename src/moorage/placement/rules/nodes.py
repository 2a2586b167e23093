"""The rules that read only the Node object: its name, cordon, taints, labels and features."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from moorage.kube.affinity import NodeAffinity
from moorage.kube.reservation import STAND_IN
from moorage.kube.selectors import NodeSelector
from moorage.kube.taints import CORDON, is_tolerated
from moorage.ledger.arrays import Floats, Mask, Rows
from moorage.ledger.nodes import Nodes
from moorage.ledger.shape import NodeRules
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.contracts import TOP_SCORE, Rating
from moorage.placement.rules.memo import NodeMemo

_OTHER_NAME = Reason("node(s) didn't match the requested node name", Subject.NODE)
_NOT_BOOKED = Reason("node(s) didn't match the nodeName specified by reservation", Subject.NODE)
_CORDONED = Reason("node(s) were unschedulable", Subject.NODE)
_TAINTED = Reason("node(s) had untolerated taint(s)", Subject.NODE)
_UNSELECTED = Reason("node(s) didn't match Pod's node affinity/selector", Subject.NODE)
_UNENFORCED = Reason("node(s) didn't match scheduler-enforced node affinity", Subject.NODE)
_UNLISTED = Reason("node(s) didn't satisfy plugin(s) [NodeAffinity]", Subject.NODE)
_UNDECLARED = Reason("node(s) didn't match Pod's required features", Subject.NODE)
_NONE_LISTED = Reason("pod affinity terms conflict", Subject.NODE, is_about_pod=True)


def selected_by(nodes: Nodes, rules: NodeRules) -> Mask:
    mask = nodes.matching(rules.selector)
    if rules.affinity.required is not None:
        mask &= nodes.matching_any(rules.affinity.required)
    return mask


def taints_in_the_way(nodes: Nodes, rules: NodeRules, refused: Mapping[Reason, Mask]) -> list[str]:
    """Name the taints for which nodes were refused that the pod's selector would take."""
    if (tainted := refused.get(_TAINTED)) is None:
        return []
    present = set(nodes.taints.of_row[tainted & selected_by(nodes, rules)].tolist())
    names = {
        f"{each.key}={each.value}:{each.effect}" if each.value else f"{each.key}:{each.effect}"
        for number, taints in enumerate(nodes.taints.numbers)
        if number in present
        for each in taints or ()
        if each.is_hard and not is_tolerated(each, rules.tolerations)
    }
    return sorted(names)


def tainted_against(nodes: Nodes, rules: NodeRules) -> Mask:
    return nodes.taints.where(
        lambda taints: any(
            taint.is_hard and not is_tolerated(taint, rules.tolerations) for taint in taints or ()
        )
    )


class _NodeFilter:
    """What the filters that read only the Node object have in common."""

    subject = Subject.NODE
    tells_all = False

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes


class NodeName(_NodeFilter):
    """Refuses every node but the one that a stand-in names."""

    subject = Subject.TERMS

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if who.is_stand_in and who.pod.spec.node_name:
            reason = _NOT_BOOKED if STAND_IN in who.pod.metadata.annotations else _OTHER_NAME
            yield reason, ~self._nodes.named((who.pod.spec.node_name,))[rows]


class ListedNodes(_NodeFilter):
    """Refuses the nodes that are not listed, where every affinity term lists node names.

    kube-scheduler looks at no other node then, and so gives those a reason of their own.
    """

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        required = who.shape.rules.affinity.required
        if required is not None and (names := _listed_names(required)) is not None:
            yield _UNLISTED if names else _NONE_LISTED, ~self._nodes.named(names)[rows]


class Cordon(_NodeFilter):
    """Refuses an unschedulable node, unless the pod tolerates that."""

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if not is_tolerated(CORDON, who.shape.rules.tolerations):
            yield _CORDONED, self._nodes.cordoned[rows]


class DeclaredFeatures(_NodeFilter):
    """Keeps a pod from the nodes whose kubelets lack a feature that it uses."""

    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes)
        self._lacking = NodeMemo(nodes, self._lacking_for)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if who.shape.rules.features:
            yield _UNDECLARED, self._lacking[who.shape.rules][rows]

    def _lacking_for(self, rules: NodeRules) -> Mask:
        needed, mask = set(rules.features), self._nodes.nowhere()
        for row in self._nodes:
            mask[row.index] = not needed.issubset(row.node.status.declared_features)
        return mask


class Taints(_NodeFilter):
    """The filter and the score of `TaintToleration`."""

    if_indifferent: int | None = TOP_SCORE

    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes)
        self._hard = NodeMemo(nodes, partial(tainted_against, nodes))
        self._ratings = NodeMemo(nodes, self._rating)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        yield _TAINTED, self._hard[who.shape.rules][rows]

    def rating(self, who: Applicant, scope: Scope) -> Rating | None:
        return self._ratings[who.shape.rules]

    def _rating(self, rules: NodeRules) -> Rating | None:
        taints = self._nodes.taints
        counts = [
            sum(not (each.is_hard or is_tolerated(each, rules.tolerations)) for each in of or ())
            for of in taints.numbers
        ]
        if not any(counts):
            return None
        unwelcome = np.array(counts, np.float64)[taints.of_row]
        return lambda fits: TOP_SCORE - _as_share_of_top(unwelcome, fits)


class NodeAffinities(_NodeFilter):
    """The filter and the score of `NodeAffinity`, which covers the node selector too."""

    if_indifferent: int | None = None

    def __init__(self, nodes: Nodes, added: NodeAffinity) -> None:
        super().__init__(nodes)
        self._added = added
        self._unselected = NodeMemo[NodeRules, Mask](nodes, lambda of: ~selected_by(nodes, of))
        self._ratings = NodeMemo(nodes, self._rating)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if self._added.required is not None:
            yield _UNENFORCED, ~self._nodes.matching_any(self._added.required)[rows]
        yield _UNSELECTED, self._unselected[who.shape.rules][rows]

    def rating(self, who: Applicant, scope: Scope) -> Rating | None:
        rules = who.shape.rules
        return self._ratings[rules] if rules.affinity.preferred or self._added.preferred else None

    def _rating(self, rules: NodeRules) -> Rating:
        weights = np.zeros(self._nodes.size)
        for wish in rules.affinity.preferred + self._added.preferred:
            weights += wish.weight * self._nodes.matching_term(wish.preference)
        return partial(_as_share_of_top, weights)


def _as_share_of_top(values: Floats, fits: Mask) -> Floats:
    shares: Floats = np.floor(values * TOP_SCORE / ((values * fits).max() or 1))
    return shares


def _listed_names(required: NodeSelector) -> tuple[str, ...] | None:
    names: list[str] = []
    for term in required.node_selector_terms:
        lists = [each.values for each in term.match_fields if each.operator == "In"]
        if not lists:
            return None
        names += [name for name in lists[0] if all(name in other for other in lists)]
    return tuple(names) if required.node_selector_terms else None
