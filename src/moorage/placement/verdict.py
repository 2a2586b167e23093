"""Every node's answer to one pod, from the same filters and scores that place it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from moorage.kube.pod import Pod
from moorage.ledger.arrays import ALL, Floats, Mask
from moorage.ledger.nodes import Row
from moorage.placement.access import Access
from moorage.placement.applicant import ANYWHERE, Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Placer, Spot
from moorage.placement.refusal import Reason, Refusal, Subject
from moorage.placement.rules.contracts import Filter
from moorage.placement.rules.nodes import taints_in_the_way

_MOST_REMARKS = 3


class Verdict:
    """Every node's answer to one pod: the reasons of the first filter that refused the node."""

    def __init__(self, asked: Mask) -> None:
        self.asked = asked
        self.fits = asked.copy()
        self.refused: dict[Reason, Mask] = {}
        self.notes: list[str] = []
        self.bar = ""
        """Set if no node was asked."""

    @property
    def refusal(self) -> Refusal:
        if self.bar:
            return Refusal.because(self.bar)
        counts = {reason: int(np.count_nonzero(mask)) for reason, mask in self.refused.items()}
        counts = {reason: count for reason, count in counts.items() if count}
        return Refusal.counting(int(np.count_nonzero(self.asked)), counts, self.notes)

    @property
    def curable(self) -> Mask:
        """The refusing nodes on which evicting pods might help."""
        mask = self.asked > self.fits
        for reason, refused in self.refused.items():
            if not reason.is_curable:
                mask &= ~refused
        return mask

    def refuse(self, vetoes: list[tuple[Reason, Mask]]) -> None:
        """Add reasons that stand side by side, for nodes that have none yet."""
        hits = [(reason, refused & self.fits) for reason, refused in vetoes]
        for reason, hit in hits:
            self.fits &= ~hit
            self.refused[reason] = hit | self.refused[reason] if reason in self.refused else hit

    def overrule(self, row: int, reasons: list[Reason]) -> None:
        for refused in self.refused.values():
            refused[row] = False
        self.fits[row] = not reasons
        for reason in reasons:
            if reason not in self.refused:
                self.refused[reason] = np.zeros_like(self.fits)
            self.refused[reason][row] = True


def refusal(placer: Placer, who: Applicant, scope: Scope = ANYWHERE) -> Refusal:
    """Why `find` found nothing. Ask before the ledger changes or is rolled back."""
    found = verdict(placer, who, scope)
    # A pod's message is kube-scheduler's, which names no taint.
    if who.is_stand_in:
        taints = taints_in_the_way(placer.ledger.nodes, who.shape.rules, found.refused)
        found.notes += [f"its template does not tolerate {each}" for each in taints[:_MOST_REMARKS]]
    return found.refusal


def verdict(placer: Placer, who: Applicant, scope: Scope = ANYWHERE) -> Verdict:
    found = Verdict(placer.ledger.nodes.open_to(with_ordered=scope.with_ordered))
    granted = placer.access.to(who, scope)
    unsupported = who.shape.unsupported and f"unsupported: {who.shape.unsupported}"
    found.bar = unsupported or next((each.waits_for for each in granted if each.waits_for), "")
    if found.bar:
        found.refuse([(Reason(found.bar, Subject.TERMS, is_about_pod=True), found.asked)])
        return found
    with placer.seen_under(granted, scope) as scope:
        if scope.among is not None:
            found.refuse([(Reason(scope.outside, Subject.TERMS), ~scope.among)])
        for access in granted:
            found.notes += access.notes
            if access.only_holds:
                found.refuse([(Reason(access.only_holds, Subject.TERMS), found.asked)])
        profile = placer.profile(who.shape)
        if _run_filters(found, profile.filters, who, scope):
            if placer.ahead is not None and scope.minds_ahead:
                for veto in placer.ahead.vetoes(who, found.fits):
                    found.refuse([veto])
            if profile.plugin_filters is not None:
                found.refuse(list(profile.plugin_filters.vetoes_among(who, found.fits).items()))
            _try_holds(found, placer, who, scope, granted)
    return found


def _run_filters(found: Verdict, filters: list[Filter], who: Applicant, scope: Scope) -> bool:
    """Note each filter's refusals in the verdict. Return false if the pod itself is at fault."""
    for each in filters:
        vetoes = list(each.vetoes(who, scope, ALL))
        for reason, _ in vetoes:
            if reason.is_about_pod:
                found.refused, found.fits = {reason: found.asked}, np.zeros_like(found.fits)
                return False
        for together in [vetoes] if each.tells_all else [[veto] for veto in vetoes]:
            found.refuse(together)
    return True


def _try_holds(
    found: Verdict, placer: Placer, who: Applicant, scope: Scope, granted: list[Access]
) -> None:
    for access in granted:
        for hold in access.holds:
            row = hold.row.index
            if found.asked[row] and not found.fits[row]:
                answer = placer.try_hold(who, hold, scope)
                found.overrule(row, [] if isinstance(answer, Spot) else answer)


class NodeJudgement(NamedTuple):
    """One node's answer to a pod, with its reasons or its scores."""

    name: str
    fits: bool
    score: int | None
    reasons: list[str]
    scores: dict[str, int]
    """By plugin, weighted."""


class GangOutlook(NamedTuple):
    """How many members a pod's gang needs, and how many would fit."""

    name: str
    needed: int
    """How many more pods must start together, with those of the gangs tied to it."""
    fitting: int
    message: str

    @property
    def is_short(self) -> bool:
        return self.fitting < max(1, self.needed)


class PreemptionOutlook(NamedTuple):
    """What preemption would do for a pod: on which nodes, and to whom."""

    nodes: dict[str, str]
    """Where each pod would go. Empty if evicting would not help."""
    victims: list[str]
    message: str


@dataclass(frozen=True, slots=True)
class Judgement:
    """All that `explain` says of one pending pod."""

    pod: Pod
    node: str | None
    message: str
    nodes: list[NodeJudgement]
    gang: GangOutlook | None = None
    """For a pod that cannot start without others."""
    preemption: PreemptionOutlook | None = None
    """For a pod or gang that does not fit and outranks somebody."""


def judge(placer: Placer, who: Applicant) -> Judgement:
    """Judge the pod alone against the ledger as it stands. Nothing changes."""
    try:
        spot, found = placer.find(who), verdict(placer, who)
        scores = _scores(placer, who, found.fits) if spot else {}
    except PluginFailed as error:
        return Judgement(who.pod, None, str(error), [])
    reasons: dict[int, list[str]] = {}
    for reason, refused in found.refused.items():
        for index in np.flatnonzero(refused).tolist():
            reasons.setdefault(index, []).append(reason.text)
            if reason.subject is Subject.DEVICES and not reason.is_about_pod:
                reasons[index] += map(str, placer.devices.causes(who, placer.ledger.nodes[index]))
    remarks = [each for remarker in placer.access.remarkers for each in remarker(who)]
    for row, remark in remarks:
        if row.index in reasons:
            reasons[row.index].append(remark)
    listed = {name: values.astype(np.int64).tolist() for name, values in scores.items()}
    nodes = []
    for index in np.flatnonzero(found.asked).tolist():
        name = placer.ledger.nodes[index].name
        if index in reasons:
            nodes.append(NodeJudgement(name, False, None, reasons[index], {}))
        else:
            own = {plugin: values[index] for plugin, values in listed.items()}
            nodes.append(NodeJudgement(name, True, sum(own.values()), [], own))
    if spot is None:
        return Judgement(who.pod, None, _with_remarks(found.refusal.message, remarks), nodes)
    message = f"{len(nodes) - len(reasons)}/{len(nodes)} nodes are available."
    return Judgement(who.pod, spot.row.name, _with_remarks(message, remarks), nodes)


def _with_remarks(message: str, remarks: list[tuple[Row, str]]) -> str:
    told = [f"On {row.name}, {remark}." for row, remark in remarks[:_MOST_REMARKS]]
    if len(remarks) > len(told):
        told.append(f"And {len(remarks) - len(told)} more.")
    return " ".join([message, *told])


def _scores(placer: Placer, who: Applicant, fits: Mask) -> dict[str, Floats]:
    profile, scores = placer.profile(who.shape), {}
    for name, weight, node_score in profile.node_scores:
        values = node_score.scores(who.shape, ALL)
        scores[name] = np.zeros(len(fits)) if values is None else weight * values
    for name, weight, relative in profile.relative_scores:
        if (rating := relative.rating(who, ANYWHERE)) is not None:
            scores[name] = weight * rating(fits)
        elif relative.if_indifferent is not None:
            scores[name] = np.full(len(fits), weight * relative.if_indifferent)
    return scores
