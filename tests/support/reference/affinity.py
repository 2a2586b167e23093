"""InterPodAffinity: the pod's own terms, and the terms of running pods about it."""

from collections import Counter

from tests.support import manifests as m


def _domain(term, node):
    """The node's label for the term's topology key, as a list of one pair or none."""
    return [label for label in m.labels_of(node).items() if label[0] == term["topologyKey"]]


def affinity_filter(cluster, pod):
    def about(term, owner, other):
        return m.pod_term_matches(term, owner, other, cluster.namespaces)

    attracting = m.pod_terms(pod, "podAffinity")
    welcome, avoided, barred = set(), set(), set()
    for other, node in cluster.placed():
        # One and the same pod must answer every term.
        if all(about(term, pod, other) for term in attracting):
            welcome.update(label for term in attracting for label in _domain(term, node))
        for term in m.pod_terms(pod, "podAntiAffinity"):
            avoided.update(_domain(term, node) if about(term, pod, other) else ())
        for term in m.pod_terms(other, "podAntiAffinity"):
            barred.update(_domain(term, node) if about(term, other, pod) else ())
    is_first_of_its_kind = not welcome and all(about(term, pod, pod) for term in attracting)

    def reasons(node):
        for domain in (_domain(term, node) for term in attracting):
            if not (domain and (is_first_of_its_kind or domain[0] in welcome)):
                return ["node(s) didn't match pod affinity rules"]
        if avoided & m.labels_of(node).items():
            return ["node(s) didn't match pod anti-affinity rules"]
        if barred & m.labels_of(node).items():
            return ["node(s) didn't satisfy existing pods anti-affinity rules"]
        return []

    return reasons


def affinity_score(cluster, pod, nodes):
    worth = Counter()
    for other, node in cluster.placed():
        theirs = _preferences(other) + [(1, term) for term in m.pod_terms(other, "podAffinity")]
        for terms, owner, subject in ((_preferences(pod), pod, other), (theirs, other, pod)):
            for weight, term in terms:
                if m.pod_term_matches(term, owner, subject, cluster.namespaces):
                    worth.update(dict.fromkeys(_domain(term, node), weight))
    if not worth:
        return None
    sums = [sum(worth[label] for label in m.labels_of(node).items()) for node in nodes]
    span = max(sums) - min(sums) or 1
    return [int(100 * ((total - min(sums)) / span)) for total in sums]


def _preferences(pod):
    return [
        (sign * each["weight"], each["podAffinityTerm"])
        for sign, kind in ((1, "podAffinity"), (-1, "podAntiAffinity"))
        for each in m.pod_terms(pod, kind, m.PREFERRED)
    ]
