"""Third parties' filters and scores, which are asked one node at a time."""

from functools import partial

import numpy as np

from moorage.ledger.arrays import Floats, Mask
from moorage.ledger.nodes import Nodes, Row
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.contracts import (
    Code,
    FilterPlugin,
    NodeInfo,
    PluginFailed,
    PodInfo,
    ScorePlugin,
    ask,
)
from moorage.placement.refusal import Reason, Subject
from moorage.placement.rules.contracts import TOP_SCORE, Rating


class PluginFilters:
    """Asks third parties' filters, last, about the nodes that every built-in filter passed."""

    def __init__(self, nodes: Nodes, plugins: dict[str, FilterPlugin]) -> None:
        self._nodes = nodes
        self._plugins = plugins

    def reason(self, who: Applicant, row: Row) -> Reason | None:
        pod, node = PodInfo(who.pod, who.shape), NodeInfo(row)
        for name, plugin in self._plugins.items():
            status = ask(name, plugin.filter, pod, node)
            if status.is_unschedulable:
                text = status.message or f"node(s) didn't satisfy plugin(s) [{name}]"
                return Reason(text, Subject.PLUGIN, status.code is Code.UNSCHEDULABLE)
            if status.code not in (Code.SUCCESS, Code.SKIP):
                raise PluginFailed(f'running Filter plugin "{name}": {status.message}')
        return None

    def vetoes_among(self, who: Applicant, fits: Mask) -> dict[Reason, Mask]:
        vetoes: dict[Reason, Mask] = {}
        for index in np.flatnonzero(fits).tolist():
            if (reason := self.reason(who, self._nodes[index])) is not None:
                if reason not in vetoes:
                    vetoes[reason] = self._nodes.nowhere()
                vetoes[reason][index] = True
        return vetoes


class PluginScore:
    """Asks one third party's score about each node that fits."""

    if_indifferent: int | None = None

    def __init__(self, nodes: Nodes, name: str, plugin: ScorePlugin) -> None:
        self._nodes = nodes
        self._name = name
        self._plugin = plugin

    def rating(self, who: Applicant, scope: Scope) -> Rating:
        return partial(self._rate, PodInfo(who.pod, who.shape))

    def _rate(self, pod: PodInfo, fits: Mask) -> Floats:
        scores = np.zeros(len(fits))
        try:
            for index in np.flatnonzero(fits).tolist():
                score = self._plugin.score(pod, NodeInfo(self._nodes[index]))
                if not 0 <= score <= TOP_SCORE:
                    raise ValueError(f"{score} is not from 0 to {TOP_SCORE}")
                scores[index] = int(score)
        except Exception as error:
            raise PluginFailed(f'running Score plugin "{self._name}": {error!r}') from error
        return scores
