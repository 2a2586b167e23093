"""The rules that look at a node's own name, labels, taints, ports and images."""

from tests.support import manifests as m
from tests.support.reference.cluster import Refused

MIB = 2**20


def refusing(reason, is_refused):
    return lambda node: [reason] if is_refused(node) else []


def name_filter(pod):
    """If every affinity term lists node names, no other node is even looked at."""
    path = ("affinity", "nodeAffinity", m.REQUIRED, "nodeSelectorTerms")
    listed = [
        [set(each["values"]) for each in term.get("matchFields", []) if each["operator"] == "In"]
        for term in m.dig(pod["spec"], *path, default=[])
    ]
    if not listed or not all(listed):
        return lambda node: []
    names = {name for sets in listed for name in set.intersection(*sets)}
    if not names:
        raise Refused("pod affinity terms conflict")
    reason = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
    return refusing(reason, lambda node: m.name_of(node) not in names)


def cordon_filter(cluster, pod):
    return refusing("node(s) were unschedulable", lambda node: m.is_cordoned_against(pod, node))


def taint_filter(cluster, pod):
    return refusing("node(s) had untolerated taint(s)", lambda node: m.untolerated(pod, node))


def affinity_filter(cluster, pod):
    reason = "node(s) didn't match Pod's node affinity/selector"
    return refusing(reason, lambda node: not m.wants_node(pod, node))


def port_filter(cluster, pod):
    return refusing(
        "node(s) didn't have free ports for the requested pod ports",
        lambda node: any(m.ports_clash(pod, other) for other in cluster.pods_on(node)),
    )


def taint_score(cluster, pod, nodes):
    counts = [len(m.untolerated(pod, node, ["PreferNoSchedule"])) for node in nodes]
    return [100 - score for score in _as_share_of_top(counts)]


def affinity_score(cluster, pod, nodes):
    if not (terms := m.dig(pod["spec"], "affinity", "nodeAffinity", m.PREFERRED)):
        return None
    sums = [
        sum(term["weight"] for term in terms if m.node_term_matches(term["preference"], node))
        for node in nodes
    ]
    return _as_share_of_top(sums)


def _as_share_of_top(values):
    return [100 * value // (max(values) or 1) for value in values]


def image_score(cluster, pod, nodes):
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    wanted = [each["image"] for each in containers]
    wanted = [name if ":" in name.rpartition("/")[2] else f"{name}:latest" for name in wanted]
    least, most = 23 * MIB, 1000 * MIB * len(containers)

    def worth(name, node):
        share = sum(name in _images(other) for other in cluster.nodes) / len(cluster.nodes)
        return int(_images(node).get(name, 0) * share)

    sums = [sum(worth(name, node) for name in wanted) for node in nodes]
    return [100 * (min(max(total, least), most) - least) // (most - least) for total in sums]


def _images(node):
    images = m.dig(node, "status", "images", default=[])
    return {name: image["sizeBytes"] for image in images for name in image["names"]}
