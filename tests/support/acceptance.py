"""Runs acceptance cases in this process. docs/simulate.md describes their format.

Besides a case's own expectations, the independent auditor checks each moment at which a pod was
bound.
"""

import json
from collections import Counter, defaultdict
from fractions import Fraction

import msgspec

from moorage.kube.device_claims import ResourceClaim
from moorage.kube.pod import Pod
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.support import manifests as m
from tests.support.auditor import audit
from tests.support.devices.audit import backed_resources

START = "2030-01-01T00:00:00Z"


def play(objects, until=None, *, start=START, scoring="spread"):
    """The final `State` of a simulation, with the auditor's findings."""
    simulation = Simulation(read_objects(objects, "case"), options_from(start, until, scoring))
    just_bound, given_claims, findings = set(), set(), []

    def note_claim(old, new):
        if new and not new.view.results:
            given_claims.discard(str(new.ref))
        elif new and not old:
            given_claims.add(str(new.ref))

    def note_binding(old, new):
        if old and new and new.view.spec.node_name and not old.view.spec.node_name:
            just_bound.add(str(new.ref))

    def audit_moment():
        if just_bound:
            earlier = {str(pod.ref) for pod in simulation.server[Pod]} - just_bound
            found = audit([each.body for each in simulation.server], earlier, given_claims)
            findings.extend(f"after {simulation.now - simulation.start:g}s: {f}" for f in found)
            just_bound.clear()

    simulation.server[Pod].listen(note_binding)
    simulation.server[ResourceClaim].listen(note_claim)
    simulation.moment_listeners.append(audit_moment)
    simulation.run()
    state = State(msgspec.json.decode(msgspec.json.encode(list(final_objects(simulation.server)))))
    state.findings = findings
    return state


def problems_of(case):
    state = play(case["objects"], case["until"])
    problems = [why for line in case["expect"] if (why := _failure(line, state))]
    problems += state.findings
    if not case.get("overcommitted"):
        problems += state.overcommitted()
    untouched = State(case["objects"])
    if not case.get("unchanged") and not any(_failure(line, untouched) for line in case["expect"]):
        problems.append("the input meets every expectation as it stands")
    return problems


def _failure(line, state):
    words = {word: getattr(state, word) for word in _WORDS} | {"qty": _quantity, "json": json}
    try:
        return None if eval(line, words) else f"false: {line}"
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return f"{error!r}: {line}"


def _quantity(text):
    return Fraction(m.amount("cpu", text or 0), 1000)


_WORDS = [
    *("get", "exists", "items", "node", "pending", "nodes", "bound"),
    *("cond", "reason", "message", "workload", "events"),
]


class State:
    """A name is `name` or `namespace/name`, and a selector is `k=v,k=v`."""

    def __init__(self, objects):
        self.objects = objects
        self.findings = []

    def items(self, kind, selector=""):
        wanted = dict(term.split("=", 1) for term in selector.split(",") if term)
        return [
            each
            for each in self.objects
            if each["kind"] == kind and wanted.items() <= m.labels_of(each).items()
        ]

    def get(self, kind, name, *path):
        key = name if "/" in name else f"default/{name}"
        value = next((each for each in self.items(kind) if m.key_of(each) == key), None)
        for step in path:
            try:
                value = value[step]
            except (LookupError, TypeError):
                return None
        return value

    def exists(self, kind, name):
        return self.get(kind, name) is not None

    def node(self, pod):
        return self.get("Pod", pod, "spec", "nodeName") or None

    def pending(self, pod):
        return self.exists("Pod", pod) and not self.node(pod)

    def nodes(self, selector=""):
        unfinished = (pod for pod in self.items("Pod", selector) if not m.is_finished(pod))
        return sorted(filter(None, map(m.node_of, unfinished)))

    def bound(self, selector=""):
        return len(self.nodes(selector))

    def cond(self, kind, name, type_):
        return self._condition(kind, name, type_).get("status")

    def reason(self, kind, name, type_):
        return self._condition(kind, name, type_).get("reason")

    def message(self, kind, name, type_):
        return self._condition(kind, name, type_).get("message", "")

    def workload(self, owner):
        for each in self.items("Workload"):
            if owner in [ref["name"] for ref in each["metadata"].get("ownerReferences", [])]:
                return m.key_of(each)
        return "-"

    def events(self, reason, name=None):
        return [
            each
            for each in self.items("Event")
            if each.get("reason") == reason and name in (None, each["involvedObject"]["name"])
        ]

    def overcommitted(self):
        used = defaultdict(Counter)
        for pod in self.items("Pod"):
            if not m.is_finished(pod):
                used[m.node_of(pod)].update(m.requests(pod) + Counter(pods=1))
                for resource in backed_resources(pod):
                    used[m.node_of(pod)][resource] -= m.requests(pod)[resource]
        return [
            f"node {m.name_of(node)} is overcommitted on {resource}"
            for node in self.items("Node")
            for resource, amount in used[m.name_of(node)].items()
            # The auditor counts these: one has two other names on nodes, and one is no amount.
            if resource not in ("koordinator.sh/gpu", "koordinator.sh/gpu.shared")
            and amount > m.allocatable(node).get(resource, 0)
        ]

    def _condition(self, kind, name, type_):
        conditions = self.get(kind, name, "status", "conditions") or []
        return next((each for each in conditions if each.get("type") == type_), {})
