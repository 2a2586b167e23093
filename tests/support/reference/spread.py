"""PodTopologySpread, with the constraints that a pod gets by default."""

import math
from collections import Counter

from tests.support import manifests as m
from tests.support.builders import HOSTNAME, ZONE

UNEVEN = "node(s) didn't match pod topology spread constraints"


def spread_filter(cluster, pod):
    rules = _own_rules(pod, "DoNotSchedule")
    labelled = [node for node in cluster.nodes if _has_keys(node, rules)]
    tallies = [_tally(cluster, pod, rule, labelled) for rule in rules]

    def reasons(node):
        for rule, tally in zip(rules, tallies, strict=True):
            if not _has_keys(node, [rule]):
                return [f"{UNEVEN} (missing required label)"]
            fewest = min(tally.values()) if len(tally) >= rule.get("minDomains", 1) else 0
            itself = m.selects(rule["labelSelector"], m.labels_of(pod))
            if tally[_value(node, rule)] + itself - fewest > rule["maxSkew"]:
                return [UNEVEN]
        return []

    return reasons


def spread_score(cluster, pod, nodes):
    has_own = bool(pod["spec"].get("topologySpreadConstraints"))
    rules = _own_rules(pod, "ScheduleAnyway") if has_own else _default_rules(cluster, pod)
    if not rules:
        return None
    counted = [node for node in cluster.nodes if not has_own or _has_keys(node, rules)]
    scored = [node for node in nodes if node in counted]
    crowding = dict.fromkeys(map(m.name_of, scored), 0.0)
    for rule in rules:
        by_host = rule["topologyKey"] == HOSTNAME
        tally = _tally(cluster, pod, rule, counted)
        domains = len(scored) if by_host else len({_value(node, rule) for node in scored})
        for node in scored:
            if _has_keys(node, [rule]):
                peers = _peers(cluster, pod, rule, node) if by_host else tally[_value(node, rule)]
                crowding[m.name_of(node)] += peers * math.log(domains + 2) + (rule["maxSkew"] - 1)
    raw = {name: math.floor(value + 0.5) for name, value in crowding.items()}
    low, high = min(raw.values(), default=0), max(raw.values(), default=0)
    scores = {name: 100 * (high + low - raw[name]) // high if high else 100 for name in raw}
    return [scores.get(m.name_of(node), 0) for node in nodes]


def _own_rules(pod, when):
    def selector(rule):
        return m.narrowed(rule.get("labelSelector"), m.labels_of(pod), rule.get("matchLabelKeys"))

    rules = pod["spec"].get("topologySpreadConstraints", [])
    return [r | {"labelSelector": selector(r)} for r in rules if r["whenUnsatisfiable"] == when]


def _default_rules(cluster, pod):
    """Its peers are the pods that its Services and its controller all select."""
    namespace, labels, expressions = m.namespace_of(pod), {}, []
    for service in cluster.all("Service"):
        wanted = service["spec"].get("selector", {})
        if m.namespace_of(service) == namespace and wanted.items() <= m.labels_of(pod).items():
            labels |= wanted
    for owner in pod["metadata"].get("ownerReferences", []):
        found = owner.get("controller") and cluster.get(owner["kind"], owner["name"], namespace)
        if not found or found["apiVersion"] != owner["apiVersion"]:
            continue
        if owner["kind"] == "ReplicationController":
            labels |= found["spec"]["selector"]
        elif owner["kind"] in ("ReplicaSet", "StatefulSet"):
            selector = found["spec"]["selector"]
            own = selector.get("matchLabels", {})
            expressions = m.narrowed(selector, own, list(own))["matchExpressions"]
    if not (labels or expressions):
        return []
    selector = {"matchLabels": labels, "matchExpressions": expressions}
    return [
        {"topologyKey": key, "maxSkew": skew, "labelSelector": selector}
        for key, skew in ((HOSTNAME, 3), (ZONE, 5))
    ]


def _has_keys(node, rules):
    return all(rule["topologyKey"] in m.labels_of(node) for rule in rules)


def _value(node, rule):
    return m.labels_of(node).get(rule["topologyKey"], "")


def _tally(cluster, pod, rule, nodes):
    """The peers in each domain, over the nodes that the rule's policies let in."""
    tally = Counter()
    for node in nodes:
        if rule.get("nodeAffinityPolicy", "Honor") == "Honor" and not m.wants_node(pod, node):
            continue
        if rule.get("nodeTaintsPolicy") == "Honor" and m.untolerated(pod, node):
            continue
        tally[_value(node, rule)] += _peers(cluster, pod, rule, node)
    return tally


def _peers(cluster, pod, rule, node):
    selector = rule["labelSelector"]
    # Here, unlike everywhere else, an empty selector matches nothing.
    if not any((selector or {}).values()):
        return 0
    return sum(
        m.namespace_of(other) == m.namespace_of(pod)
        and not other["metadata"].get("deletionTimestamp")
        and m.selects(selector, m.labels_of(other))
        for other in cluster.pods_on(node)
    )
