"""Full clusters for a lone preemptor, and kube-scheduler's choice worked out the slow way."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tests.support import manifests as m
from tests.support.builders import anti_affinity, node, pod, taint
from tests.support.gangs import budget, priority_class

PRIORITIES = (-5, 0, 3, 7, 20)
APPS = ("web", "db", "batch")


class Choice(NamedTuple):
    cost: tuple
    node: str
    victims: list


def full_cluster(dice, size, *, with_rules, prefix=""):
    """No two pods started at the same time, so few choices are ties."""
    objects = [priority_class(f"class{value}", value) for value in PRIORITIES]
    starts = iter(dice.sample(range(3600), 8 * size))
    for index in range(size):
        name, left = f"{prefix}n{index:03}", 8
        objects.append(node(name, cpu=8, taints=[taint("x")] * (dice.random() < 0.1)))
        while left:
            cpu, (minute, second) = dice.randint(1, min(left, 3)), divmod(next(starts), 60)
            status = {"phase": "Running", "startTime": f"2020-01-01T00:{minute:02}:{second:02}Z"}
            status["conditions"] = [{"type": "Ready", "status": "True"}]
            port = 80 if with_rules and left == 8 and dice.random() < 0.6 else None
            spec = {"cpu": cpu, "memory": f"{dice.randint(1, 2) * cpu}Gi", "host_port": port}
            spec |= _priority(dice.choice(PRIORITIES)) | {"labels": {"app": dice.choice(APPS)}}
            objects.append(pod(f"{name}-{left}", on=name, status=status, **spec))
            left -= cpu
    if with_rules:
        healthy = sum(m.labels_of(each).get("app") == "db" for each in objects)
        least = max(0, healthy - dice.randrange(2))
        status = {"currentHealthy": healthy, "expectedPods": healthy, "desiredHealthy": least}
        status["disruptionsAllowed"] = healthy - least
        objects.append(budget("db", minAvailable=least) | {"status": status})
    return objects


def preemptor(dice, name, *, with_rules):
    spec = {"cpu": dice.randint(1, 6), "memory": f"{dice.randint(1, 10)}Gi"}
    if with_rules:
        spec |= dice.choice([{}, {"host_port": 80}, {"affinity": anti_affinity({"app": "web"})}])
    return pod(name, **spec, **_priority(dice.choice(PRIORITIES[1:])))


def choices(objects, preemptor):
    """For each node where evicting helps, best first."""
    pods = [each for each in objects if each["kind"] == "Pod"]
    guards = [each for each in objects if each["kind"] == "PodDisruptionBudget"]
    allowed = guards[0]["status"]["disruptionsAllowed"] if guards else len(pods)
    found = (
        _choice(each, [p for p in pods if m.node_of(p) == m.name_of(each)], preemptor, allowed)
        for each in objects
        if each["kind"] == "Node" and not m.untolerated(preemptor, each)
    )
    return sorted(filter(None, found))


def _choice(host, pods, preemptor, allowed):
    lower = [each for each in pods if _rank(each) < _rank(preemptor)]
    lower.sort(key=lambda each: (-_rank(each), _start(each)))
    staying = [each for each in pods if each not in lower]
    if not _fits(host, staying, preemptor):
        return None
    guarded = [each for each in lower if m.labels_of(each)["app"] == "db"][allowed:]
    victims = []
    for each in guarded + [each for each in lower if each not in guarded]:
        (staying if _fits(host, [*staying, each], preemptor) else victims).append(each)
    top = max(map(_rank, victims))
    cost = (
        sum(each in guarded for each in victims),
        top,
        sum(_rank(each) + 2**31 for each in victims),
        len(victims),
        -min(_start(each) for each in victims if _rank(each) == top),
    )
    return Choice(cost, m.name_of(host), sorted(map(m.key_of, victims)))


def _fits(host, pods, preemptor):
    used, room = sum(map(m.requests, [*pods, preemptor]), Counter()), m.allocatable(host)
    terms = m.pod_terms(preemptor, "podAntiAffinity")
    return all(amount <= room[name] for name, amount in used.items()) and not any(
        m.ports_clash(each, preemptor)
        or any(m.pod_term_matches(term, preemptor, each, {}) for term in terms)
        for each in pods
    )


def _priority(value):
    return {"priority": value, "priorityClassName": f"class{value}"}


def _rank(each):
    return each["spec"]["priority"]


def _start(each):
    return datetime.fromisoformat(each["status"]["startTime"]).timestamp()
