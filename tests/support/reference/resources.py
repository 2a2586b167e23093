"""NodeResourcesFit and NodeResourcesBalancedAllocation."""

import math
from collections import Counter
from itertools import pairwise

from tests.support import manifests as m

ASSUMED = {"cpu": 100, "memory": 200 * 2**20}
"""What the fit score takes a container to need when it does not say."""


def fit_filter(cluster, pod):
    wanted = m.requests(pod, with_status=False)

    def reasons(node):
        room, others = m.allocatable(node), cluster.pods_on(node)
        used = sum(map(m.requests, others), Counter())
        full = ["Too many pods"] if len(others) >= room.get("pods", 0) else []
        short = [name for name in wanted if wanted[name] > room.get(name, 0) - used[name]]
        return full + [f"Insufficient {name}" for name in short]

    return reasons


def fit_score(cluster, pod, nodes, strategy):
    listed = strategy.get("resources") or [{"name": "cpu"}, {"name": "memory"}]
    weights = {each["name"]: each.get("weight", 1) for each in listed}
    # In 1.34 this score alone overlooks the pod-level resources of the pod being placed.
    wanted = m.requests(pod, if_missing=ASSUMED, with_pod_level=False)

    def score(node):
        room = m.allocatable(node)
        used = sum(map(_assumed_of_running, cluster.pods_on(node)), wanted)
        parts = [
            (_rate(strategy, min(used[name], room[name]), room[name]), weight)
            for name, weight in weights.items()
            if room.get(name) and (wanted[name] or name == "ephemeral-storage" or name in ASSUMED)
        ]
        is_curve = strategy.get("type") == "RequestedToCapacityRatio"
        parts = [(rate, weight) for rate, weight in parts if rate or not is_curve]
        total = sum(rate * weight for rate, weight in parts)
        divisor = sum(weight for _, weight in parts) or 1
        return math.floor(total / divisor + 0.5) if is_curve else total // divisor

    return [score(node) for node in nodes]


def _assumed_of_running(pod):
    assumed = ASSUMED
    if m.dig(pod["spec"], "resources", "requests"):
        asked = m.requested_names(pod)
        assumed = {name: value for name, value in ASSUMED.items() if name not in asked}
    return m.requests(pod, if_missing=assumed)


def _rate(strategy, used, room):
    match strategy.get("type", "LeastAllocated"):
        case "LeastAllocated":
            return (room - used) * 100 // room
        case "MostAllocated":
            return used * 100 // room
    shape = strategy["requestedToCapacityRatio"]["shape"]
    points = [(each["utilization"], each["score"] * 10) for each in shape]
    percent = used * 100 // room
    if percent <= points[0][0]:
        return points[0][1]
    for (x0, y0), (x1, y1) in pairwise(points):
        if percent <= x1:
            return y0 + math.trunc((y1 - y0) * (percent - x0) / (x1 - x0))
    return points[-1][1]


def balance_score(cluster, pod, nodes):
    wanted = m.requests(pod)
    if not (wanted["cpu"] or wanted["memory"]):
        return None

    def score(node):
        room, used = m.allocatable(node), sum(map(m.requests, cluster.pods_on(node)), wanted)
        shares = [min(used[name] / room[name], 1) for name in ASSUMED if room.get(name)]
        deviation = abs((shares[0] - shares[1]) / 2) if len(shares) == 2 else 0
        return int((1 - deviation) * 100)

    return [score(node) for node in nodes]
