"""Judges `moorage.simulate` by what the real Kueue decided. The README describes a scenario."""

import json
from collections import Counter

import moorage

HOST = "kubernetes.io/hostname"


def of_kind(objects, kind):
    return [o for o in objects if o["kind"] == kind]


def key(o):
    return f"{o['metadata']['namespace']}/{o['metadata']['name']}"


def hosts(assignment):
    """Count pods by node, in a topologyAssignment that ends in the hostname."""
    found = Counter({d["values"][-1]: d["count"] for d in assignment.get("domains", [])})
    for part in assignment.get("slices", []):
        names, counts = part["valuesPerLevel"][-1], part["podCounts"]
        each = names.get("individual", {"roots": [names.get("universal")]})
        for i, root in enumerate(each["roots"]):
            found[each.get("prefix", "") + root + each.get("suffix", "")] += (
                counts.get("universal") or counts["individual"][i]
            )
    return dict(found)


def simulate(objects):
    """Return moorage's answers, in the form of Kueue's."""
    answers = {}
    for w in of_kind(moorage.simulate(objects, until="20m").objects, "Workload"):
        status = w.get("status", {})
        conditions = {c["type"]: c for c in status.get("conditions", [])}
        sets = (status.get("admission") or {}).get("podSetAssignments", [])
        answers[key(w)] = {
            "admitted": conditions.get("Admitted", {}).get("status") == "True",
            "evicted": "Evicted" in conditions,
            "flavors": {s["name"]: s.get("flavors", {}) for s in sets},
            "counts": {s["name"]: s.get("count") for s in sets},
            "domains": {s["name"]: hosts(s.get("topologyAssignment", {})) for s in sets},
            "message": conditions.get("QuotaReserved", {}).get("message", ""),
        }
    return answers


def quota_difference(want, got):
    if got is None:
        return "is missing from the output"
    for field in ("admitted", "evicted", "flavors", "counts"):
        if want[field] != got[field]:
            why = f" ({got['message'][:160]})" if want["admitted"] and not got["admitted"] else ""
            return (
                f"{field}: Kueue {json.dumps(want[field])}, moorage {json.dumps(got[field])}{why}"
            )
    return None


def requests(pod_spec):
    return {r: int(n) for r, n in pod_spec["containers"][0]["resources"]["requests"].items()} | {
        "pods": 1
    }


class Cluster:
    """The nodes of a topology scenario, and the room left on them, in whole numbers."""

    def __init__(self, objects):
        nodes = of_kind(objects, "Node")
        self.levels = [
            level["nodeLabel"] for level in of_kind(objects, "Topology")[0]["spec"]["levels"]
        ]
        self.labels = {n["metadata"]["name"]: n["metadata"]["labels"] for n in nodes}
        self.free = {
            n["metadata"]["name"]: {r: int(v) for r, v in n["status"]["allocatable"].items()}
            for n in nodes
        }
        for pod in of_kind(objects, "Pod"):
            for resource, amount in requests(pod["spec"]).items():
                self.free[pod["spec"]["nodeName"]][resource] -= amount

    def by_domain(self, level, pods):
        found = Counter()
        for node, count in pods.items():
            found[self.labels[node][level]] += count
        return found

    def fault(self, sets, answer):
        """Name a hard rule that the placement breaks."""
        used, everywhere = Counter(), Counter()
        for s in sets:
            pods, rule = answer["domains"][s["name"]], s["topologyRequest"]
            if sum(pods.values()) != s["count"] or not pods.keys() <= self.free.keys():
                return f"topologyAssignment does not name a node for each pod of {s['name']}"
            if {self.labels[node]["pool"] for node in pods} != set(
                answer["flavors"][s["name"]].values()
            ):
                return "uses a node outside its flavor"
            size, level = rule.get("podSetSliceSize"), rule.get("podSetSliceRequiredTopology")
            if size and any(n % size for n in self.by_domain(level, pods).values()):
                return f"splits a slice of {size} over {level}"
            everywhere.update(pods)
            used.update(
                {
                    (node, r): n * amount
                    for node, n in pods.items()
                    for r, amount in requests(s["template"]["spec"]).items()
                }
            )
        if "required" in rule and len(self.by_domain(rule["required"], everywhere)) > 1:
            return f"is not within one {rule['required']}"
        return next(
            (
                f"overfills {node} with {r}"
                for (node, r), amount in used.items()
                if amount > self.free[node][r]
            ),
            None,
        )

    def looseness(self, sets, answer):
        """Return measures to compare in order, lower being tighter."""
        rule, want = sets[-1]["topologyRequest"], requests(sets[-1]["template"]["spec"])
        level = rule.get("required") or rule.get("preferred")
        if not level:
            return {}
        pods = sum(map(Counter, answer["domains"].values()), Counter())
        spans = {each: self.by_domain(each, pods) for each in self.levels}
        # Where the level asked for cannot hold the pods, the nearest above that does is judged.
        start = max(
            (
                i
                for i, each in enumerate(self.levels[: self.levels.index(level) + 1])
                if len(spans[each]) == 1
            ),
            default=0,
        )
        measures = {"levels climbed": self.levels.index(level) - start}
        if len(spans[self.levels[start]]) == 1:
            inside = {
                node: min(free[r] // n for r, n in want.items())
                for node, free in self.free.items()
                if self.labels[node][self.levels[start]] in spans[self.levels[start]]
            }
            units = self.by_domain(rule.get("podSetSliceRequiredTopology", HOST), inside)
            measures["room in its domain"] = sum(
                n // rule.get("podSetSliceSize", 1) for n in units.values()
            )
        return measures | {f"{each} domains": len(spans[each]) for each in self.levels[start:]}

    def looser(self, sets, want, got):
        theirs, ours = self.looseness(sets, want), self.looseness(sets, got)

        def spans(measures):
            return (
                measures.get("levels climbed"),
                [n for name, n in measures.items() if name.endswith("domains")],
            )

        room = "room in its domain"
        worse = (
            spans(ours) > spans(theirs)
            if spans(ours) != spans(theirs)
            else len(sets) == 1 and ours.get(room, 0) > theirs.get(room, 0)
        )
        return f"is looser: Kueue {theirs}, moorage {ours}" if worse else None


def topology_differences(scenario):
    """Judge each Workload on the nodes as Kueue had left them.

    Once moorage places one elsewhere, the earlier ones become pods bound where Kueue put them.
    """
    objects = [o for o in scenario["objects"] if o["kind"] != "Workload"]
    waiting, answers = of_kind(scenario["objects"], "Workload"), None
    for i, w in enumerate(waiting):
        answers = answers or simulate(objects + waiting[i:])
        sets, want, got, cluster = (
            w["spec"]["podSets"],
            scenario["answers"][key(w)],
            answers.get(key(w)),
            Cluster(objects),
        )
        difference = quota_difference(want, got)
        if not difference and got["admitted"]:
            difference = cluster.fault(sets, got) or cluster.looser(sets, want, got)
        if difference:
            yield f"{key(w)} {difference}"
        if got is None or got["domains"] != want["domains"]:
            answers = None
        objects += [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {
                    "name": f"{w['metadata']['name']}-{s['name']}-{node}-{n}",
                    "namespace": "default",
                },
                "spec": s["template"]["spec"] | {"nodeName": node},
            }
            for s in sets
            for node, count in want["domains"].get(s["name"], {}).items()
            for n in range(count)
        ]


def differences(scenario):
    if of_kind(scenario["objects"], "Topology"):
        return list(topology_differences(scenario))
    answers = simulate(scenario["objects"])
    return [
        f"{name} {d}"
        for name, want in scenario["answers"].items()
        if (d := quota_difference(want, answers.get(name)))
    ]
