"""A recount of every ResourceClaim's allocation, from API objects alone.

Nothing here may be imported from moorage.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support import manifests as m
from tests.support.devices import PROTECTION, cel, results_of


class Published(NamedTuple):
    """A device, and the spec of the slice that lists it."""

    device: dict
    spec: dict

    @property
    def reach(self):
        """The part that says which nodes have the device."""
        return self.device if self.spec.get("perDeviceNodeSelection") else self.spec

    def reaches(self, node):
        if name := self.reach.get("nodeName"):
            return name == m.name_of(node)
        return _admits(self.reach.get("nodeSelector"), node)


def _admits(selector, node):
    return not selector or any(m.node_term_matches(t, node) for t in selector["nodeSelectorTerms"])


def _key(result):
    return result["driver"], result["pool"], result["device"]


def _amount(quantity):
    return m.amount("cpu", quantity)


def claim_names(pod):
    """The claims that a pod needs; None for one that is not made yet."""
    status = pod.get("status") or {}
    made = {e["name"]: e.get("resourceClaimName") for e in status.get("resourceClaimStatuses", [])}
    entries = pod["spec"].get("resourceClaims") or []
    names = [
        each.get("resourceClaimName") or made.get(each["name"])
        for each in entries
        if made.get(each["name"], True)
    ]
    extended = m.dig(status, "extendedResourceClaimStatus", "resourceClaimName")
    return names + [extended] * bool(extended)


def backed_resources(pod):
    """The extended resources that a claim provides, in place of the node."""
    mappings = m.dig(pod, "status", "extendedResourceClaimStatus", "requestMappings", default=[])
    return {each["resourceName"] for each in mappings}


class Inventory:
    """The devices of a cluster, and the claims on them."""

    def __init__(self, of_kind):
        self.nodes = {m.name_of(each): each for each in of_kind["Node"]}
        self.classes = {m.name_of(each): each.get("spec", {}) for each in of_kind["DeviceClass"]}
        self.claims = {m.key_of(each): each for each in of_kind["ResourceClaim"]}
        self.rules = [each["spec"] for each in of_kind["DeviceTaintRule"]]
        self.devices, self.counters, self.broken_pools = {}, {}, set()
        pools = defaultdict(list)
        for each in of_kind["ResourceSlice"]:
            pools[each["spec"]["driver"], each["spec"]["pool"]["name"]].append(each["spec"])
        for pool, specs in pools.items():
            newest = max(each["pool"].get("generation", 0) for each in specs)
            self._add_pool(pool, [s for s in specs if s["pool"].get("generation", 0) == newest])

    def _add_pool(self, pool, specs):
        if len(specs) != specs[0]["pool"]["resourceSliceCount"]:
            self.broken_pools.add(pool)
        for spec in specs:
            for each in spec.get("sharedCounters") or []:
                for name, counter in each["counters"].items():
                    self.counters[*pool, each["name"], name] = _amount(counter["value"])
            for device in spec.get("devices") or []:
                if (*pool, device["name"]) in self.devices:
                    self.broken_pools.add(pool)
                self.devices[*pool, device["name"]] = Published(device, spec)

    def overuse(self, suspects):
        """What is given out twice or beyond its amount, if one of these claims has a part in it."""
        users, taken = defaultdict(list), defaultdict(Counter)
        for name, claim in self.claims.items():
            for result in results_of(claim):
                if not result.get("adminAccess"):
                    users[_key(result)].append((name, result.get("shareID")))
                    for capacity, amount in result.get("consumedCapacity", {}).items():
                        taken[_key(result)][capacity] += _amount(amount)
        counted, suspected = Counter(), set()
        for key, holders in users.items():
            device = self.devices[key].device if key in self.devices else {}
            consumed = {
                (*key[:2], each["counterSet"], name): _amount(counter["value"])
                for each in device.get("consumesCounters") or []
                for name, counter in each["counters"].items()
            }
            counted.update(consumed)
            if not any(name in suspects for name, _ in holders):
                continue
            suspected.update(consumed)
            shares = {share for _, share in holders}
            if len(holders) > 1 and (None in shares or len(shares) < len(holders)):
                yield f"device {'/'.join(key)} is given to {[name for name, _ in holders]}"
            for name, amount in taken[key].items() if device else ():
                if amount > _amount(m.dig(device, "capacity", name, "value", default=0)):
                    yield f"device {'/'.join(key)} has less {name} than its shares take"
        for counter in sorted(suspected):
            if counted[counter] > self.counters.get(counter, 0):
                yield f"counter {'/'.join(counter)} is overdrawn"

    def faults_of(self, claim, node):
        """How a claim's allocation fails its spec, for a pod on this node."""
        wanted, results = claim["spec"].get("devices", {}), results_of(claim)
        if unknown := [_key(each) for each in results if _key(each) not in self.devices]:
            yield f"no slice lists {unknown}"
            return
        by_request = defaultdict(list)
        for each in results:
            by_request[each["request"]].append(each)
        for request in wanted.get("requests") or []:
            name = request["name"]
            ways = {f"{name}/{each['name']}": each for each in request.get("firstAvailable", [])}
            ways = ways or {name: request["exactly"]}
            if len(chosen := ways.keys() & by_request.keys()) != 1:
                yield f"request {name} is answered as {sorted(chosen)}"
            for each in sorted(chosen):
                faults = self._faults_of_request(ways[each], by_request.pop(each), node)
                yield from (f"request {each}: {fault}" for fault in faults)
        if by_request:
            yield f"there is no request {sorted(by_request)}"
        for constraint in wanted.get("constraints") or []:
            yield from self._faults_of_constraint(constraint, results)
        yield from self._faults_of_selector(claim, results)

    def _faults_of_request(self, request, results, node):
        keys = [_key(each) for each in results]
        if len(set(keys)) < len(keys):
            yield "one device counts twice"
        if request.get("allocationMode") != "All":
            if len(keys) != (request.get("count") or 1):
                yield f"it has {len(keys)} devices"
        elif set(keys) != {
            key
            for key, each in self.devices.items()
            if each.reaches(node) and self._matches(request, key)
        }:
            yield "it has not all the devices that match"
        for key, result in zip(keys, results, strict=True):
            yield from self._faults_of_result(request, key, result, node)

    def _faults_of_result(self, request, key, result, node):
        device = self.devices[key].device
        if key[:2] in self.broken_pools:
            yield f"the pool of {key[2]} is incomplete or invalid"
        if not self.devices[key].reaches(node):
            yield f"{key[2]} does not reach {m.name_of(node)}"
        if not self._matches(request, key):
            yield f"{key[2]} does not match"
            return
        if bool(result.get("adminAccess")) != bool(request.get("adminAccess")):
            yield f"adminAccess to {key[2]} is not as asked"
        for taint in self._taints(key):
            if not m.tolerates({"spec": request}, taint):
                yield f"{key[2]} has the taint {taint['key']}"
        for field in ("bindingConditions", "bindingFailureConditions"):
            if result.get(field, []) != device.get(field, []):
                yield f"the {field} of {key[2]} are not copied"
        given = {k: _amount(v) for k, v in result.get("consumedCapacity", {}).items()}
        is_shared = bool(device.get("allowMultipleAllocations"))
        share = _share(request, device) if is_shared else {}
        if given != share or ("shareID" in result) != is_shared:
            yield f"the share of {key[2]} is {given}, not {share}"

    def _matches(self, request, key):
        device, of_class = self.devices[key].device, self.classes.get(request["deviceClassName"])
        if of_class is None:
            return False
        selectors = (of_class.get("selectors") or []) + (request.get("selectors") or [])
        try:
            if not all(cel.selects(e["cel"]["expression"], key[0], device) for e in selectors):
                return False
        except cel.EvaluationError:
            return False
        asked = m.dig(request, "capacity", "requests", default={})
        has = {name: _amount(each["value"]) for name, each in device.get("capacity", {}).items()}
        if any(name not in has or _amount(each) > has[name] for name, each in asked.items()):
            return False
        is_shared = device.get("allowMultipleAllocations")
        return not is_shared or None not in _share(request, device).values()

    def _taints(self, key):
        taints = list(self.devices[key].device.get("taints") or [])
        for rule in self.rules:
            named = dict(zip(("driver", "pool", "device"), key, strict=True))
            if "deviceSelector" in rule and rule["deviceSelector"].items() <= named.items():
                taints.append(rule["taint"])
        return [each for each in taints if each["effect"] in ("NoSchedule", "NoExecute")]

    def _faults_of_constraint(self, constraint, results):
        name = constraint.get("matchAttribute") or constraint["distinctAttribute"]
        scope = set(constraint.get("requests") or [])
        values = [
            cel.attributes_of(each["driver"], self.devices[_key(each)].device).get(name)
            for each in results
            if not scope or scope & {each["request"], each["request"].partition("/")[0]}
        ]
        wanted = min(1, len(values)) if "matchAttribute" in constraint else len(values)
        if None in values or len(set(values)) != wanted:
            yield f"the constraint on {name} is broken by {values}"

    def _faults_of_selector(self, claim, results):
        selector = claim["status"]["allocation"].get("nodeSelector")
        devices = [self.devices[_key(each)] for each in results]
        admitted = [name for name, node in self.nodes.items() if _admits(selector, node)]
        if any(each.device.get("bindsToNode") for each in devices):
            if len(admitted) != 1:
                yield f"it binds to one node, and its selector admits {admitted}"
        elif admitted != [n for n, v in self.nodes.items() if all(d.reaches(v) for d in devices)]:
            yield f"its selector admits {admitted}, which are not the nodes that have its devices"

    def faults_of_pod(self, pod, *, judged):
        """What a bound pod lacks. Of its claims, those in `judged` are held against their specs."""
        node = self.nodes[m.node_of(pod)]
        for name in claim_names(pod):
            key = f"{m.namespace_of(pod)}/{name}"
            claim = self.claims.get(key, {})
            if (allocation := m.dig(claim, "status", "allocation")) is None:
                yield f"claim {name} is not allocated"
                continue
            consumers = claim["status"].get("reservedFor") or []
            if pod["metadata"].get("uid") not in [each.get("uid") for each in consumers]:
                yield f"claim {name} is not reserved for it"
            if not _admits(allocation.get("nodeSelector"), node):
                yield f"claim {name} is not available on {m.name_of(node)}"
            if unmet := _unmet_conditions(claim):
                yield f"claim {name} still waits for {unmet}"
            if key in judged:
                if PROTECTION not in (claim["metadata"].get("finalizers") or []):
                    yield f"claim {name} has no finalizer"
                yield from (f"claim {name}: {each}" for each in self.faults_of(claim, node))
        yield from self._faults_of_extended_resources(pod)

    def _faults_of_extended_resources(self, pod):
        name = m.dig(pod, "status", "extendedResourceClaimStatus", "resourceClaimName")
        if (claim := self.claims.get(f"{m.namespace_of(pod)}/{name}")) is None:
            return
        requests = {each["name"]: each["exactly"] for each in claim["spec"]["devices"]["requests"]}
        given = Counter()
        for each in pod["status"]["extendedResourceClaimStatus"]["requestMappings"]:
            request, resource = requests[each["requestName"]], each["resourceName"]
            given[each["containerName"], resource] += request.get("count") or 1
            of_class = request["deviceClassName"]
            names = m.dig(self.classes, of_class, "extendedResourceName"), _IMPLICIT + of_class
            if resource not in names:
                yield f"class {of_class} does not stand behind {resource}"
        for container in pod["spec"]["containers"] + (pod["spec"].get("initContainers") or []):
            asked = m.requests({"spec": {"containers": [container]}})
            for resource in backed_resources(pod):
                if given[container["name"], resource] < asked[resource]:
                    yield f"container {container['name']} gets too few of {resource}"


_IMPLICIT = "deviceclass.resource.kubernetes.io/"


def _unmet_conditions(claim):
    met = {
        (_key(report), each["type"])
        for report in claim["status"].get("devices") or []
        for each in report.get("conditions") or []
        if each["status"] == "True"
    }
    wanted = [(_key(r), each) for r in results_of(claim) for each in r.get("bindingConditions", [])]
    return [name for key, name in wanted if (key, name) not in met]


def _share(request, device):
    """What a request takes of each capacity of a device; None where its policy refuses."""
    asked = m.dig(request, "capacity", "requests", default={})
    share = {}
    for name, capacity in device.get("capacity", {}).items():
        policy = capacity.get("requestPolicy") or {}
        if name not in asked:
            share[name] = _amount(policy.get("default", capacity["value"]))
            continue
        amount = _amount(asked[name])
        if values := policy.get("validValues"):
            amount = min((each for each in map(_amount, values) if each >= amount), default=None)
        elif bounds := {k: _amount(v) for k, v in policy.get("validRange", {}).items()}:
            amount = max(amount, bounds["min"])
            amount += (bounds["min"] - amount) % bounds.get("step", 1)
            amount = amount if amount <= bounds.get("max", amount) else None
        share[name] = amount
    return share


def every_allocation_is_valid(scene):
    """For `auditor.CHECKS`. A claim that an earlier pod has is not held against today's slices."""
    pods = {key: pod for key, pod in scene.placed.items() if claim_names(pod)}
    if not pods or not scene.has_claims_of_the_time:
        return
    inventory = Inventory(scene.of_kind)
    ours = {f"{m.namespace_of(pod)}/{name}" for pod in pods.values() for name in claim_names(pod)}
    judged = (
        ours
        - scene.earlier_claims
        - {
            f"{m.namespace_of(pod)}/{name}"
            for on_node in scene.running.values()
            for key, pod in on_node.items()
            if key not in pods
            for name in claim_names(pod)
        }
    )
    for key, pod in pods.items():
        yield from (f"pod {key}: {each}" for each in inventory.faults_of_pod(pod, judged=judged))
    yield from inventory.overuse(judged)


def leaks(objects):
    """In a cluster at rest, the claims that hold devices for no pod that runs."""
    pods = {each["metadata"]["uid"]: each for each in objects if each["kind"] == "Pod"}
    for claim in (each for each in objects if each["kind"] == "ResourceClaim"):
        consumers = m.dig(claim, "status", "reservedFor", default=[])
        if results_of(claim) and not consumers:
            yield f"claim {m.key_of(claim)} is allocated for nobody"
        for each in consumers:
            pod = pods.get(each["uid"])
            if pod is None or m.is_finished(pod) or not m.node_of(pod):
                yield f"claim {m.key_of(claim)} is reserved for {each['name']}, which does not run"
