"""The auditor's recount of quota. Nothing here may be imported from moorage."""

from collections import Counter, defaultdict

from tests.support import manifests as m

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
REPLACES = "kueue.x-k8s.io/workload-slice-replacement-for"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"


def no_quota_is_exceeded(scene):
    """For each Workload whose first pods have just been placed."""
    started = {id(each): each for _, each in _placed_under_quota(scene) if each}
    if not started:
        return
    older = {uid for pod in scene.of_kind["Pod"] if _ran_before(scene, pod) for uid in _uids(pod)}
    for workload in started.values():
        if not older & _owners(workload):
            yield from excess(scene.of_kind, workload)


def no_pod_runs_unadmitted(scene):
    for pod, workload in _placed_under_quota(scene):
        is_ending = m.is_finished(pod) or m.dig(pod, "metadata", "deletionTimestamp")
        if not is_ending and not (workload and _true(workload, "Admitted")):
            yield f"pod {m.key_of(pod)} is in a queue and is bound, but was not admitted"


def no_pod_outgrows_its_charge(scene):
    """What pods ask beyond their pod set fits the quota too, but for sidecars and resizes."""
    named = {m.key_of(each): each for each in scene.of_kind["Workload"]}
    owned = {uid: each for each in named.values() for uid in _owners(each)}
    beyond = defaultdict(Counter)
    for key, pod in scene.placed.items() if named else ():
        name = m.dig(pod, "metadata", "annotations", "kueue.x-k8s.io/workload")
        workload = next((owned[uid] for uid in _uids(pod) if uid in owned), None)
        workload = workload or named.get(f"{key.partition('/')[0]}/{name}")
        if workload and m.dig(pod, "metadata", "generation", default=1) == 1:
            beyond[m.key_of(workload)].update(_beyond(pod, workload))
    for key, more in beyond.items():
        if more:
            yield from excess(scene.of_kind, named[key], more)


def _beyond(pod, workload):
    """Against the pod set that covers most of it."""
    given = m.dig(workload, "status", "admission", "podSetAssignments", default=[])
    found = []
    for pod_set, assigned in zip(workload["spec"]["podSets"], given, strict=False):
        template = pod_set["template"]
        names = {each.get("name") for each in template["spec"]["containers"]}
        containers = pod["spec"]["containers"]
        own = [each for each in containers if each.get("name") in names] or containers
        more = m.requests({"spec": {"containers": own}}) - m.requests(template)
        flavors = assigned.get("flavors", {}).items()
        found.append(+Counter({(flavor, name): more[name] for name, flavor in flavors}))
    return min(found, key=Counter.total, default={})


def excess(of_kind, workload, more=()):
    """Where this Workload and those that got quota no later than it use more than there is."""
    reserved = _true(workload, "QuotaReserved")
    # An import asks for no free quota, and lowering a quota evicts nothing.
    if not reserved or reserved["reason"] == "Imported" or _true(workload, "Finished"):
        return
    specs = {("queue", m.name_of(each)): each for each in of_kind["ClusterQueue"]}
    specs |= {("cohort", m.name_of(each)): each for each in of_kind["Cohort"]}
    if any(m.dig(each, "metadata", "generation", default=1) > 1 for each in specs.values()):
        return
    used = defaultdict(Counter)
    holders = [
        other
        for other in of_kind["Workload"]
        if (since := _true(other, "QuotaReserved"))
        and since["lastTransitionTime"] <= reserved["lastTransitionTime"]
    ]
    # A slice's quota includes that of the Workload which it replaces.
    replaced = {m.dig(each, "metadata", "annotations", REPLACES) for each in holders} - {None}
    for other in holders:
        if "metadata" not in other or m.key_of(other) not in replaced:
            used[_queue_of(other)].update(
                {} if _true(other, "Finished") else usage_of(other, of_kind)
            )
    used[_queue_of(workload)].update(more)
    for stock in +usage_of(workload, of_kind):
        name = _queue_of(workload)
        while name:
            own, taken, limit, _ = _recount(name, stock, specs, used)
            parent = _parent(name, specs)
            if (not parent or limit is not None) and taken > own + (limit or 0):
                yield f"{' '.join(name)} uses {taken} of {stock}, but may use {own + (limit or 0)}"
            is_within_kept = taken <= _kept(name, stock, specs, used)
            name = None if is_within_kept else parent


def _recount(name, stock, specs, used):
    """A subtree's quota, its use, and its borrowing and lending limits."""
    own, borrowing, lending = _quota(specs.get(name, {}), stock)
    taken = used[name][stock]
    for child in _children(name, specs):
        lent, spent, _, _ = _recount(child, stock, specs, used)
        kept = _kept(child, stock, specs, used)
        own, taken = own + lent - kept, taken + max(0, spent - kept)
    return own, taken, borrowing, lending


def _kept(name, stock, specs, used):
    own, _, _, lending = _recount(name, stock, specs, used)
    return 0 if lending is None else max(0, own - lending)


def _quota(holder, stock):
    for group in m.dig(holder, "spec", "resourceGroups", default=[]):
        for flavor in group["flavors"]:
            for each in flavor["resources"]:
                if (flavor["name"], each["name"]) == stock:
                    fields = ("nominalQuota", "borrowingLimit", "lendingLimit")
                    return [m.amount(stock[1], each[f]) if f in each else None for f in fields]
    return 0, None, None


def _parent(name, specs):
    spec = specs.get(name, {}).get("spec", {})
    parent = spec.get("cohortName") or spec.get("cohort") or spec.get("parentName")
    return ("cohort", parent) if parent else None


def _children(name, specs):
    return [each for each in specs if _parent(each, specs) == name]


def _queue_of(workload):
    return "queue", m.dig(workload, "status", "admission", "clusterQueue")


def usage_of(workload, of_kind):
    """From the pod sets, so that a wrong `resourceUsage` cannot hide anything."""
    usage, status = Counter(), workload["status"]
    done = {each["name"]: each["count"] for each in status.get("reclaimablePods", [])}
    given = m.dig(status, "admission", "podSetAssignments", default=[])
    for pod_set, assigned in zip(workload["spec"]["podSets"], given, strict=False):
        left = pod_set.get("count", 1) - done.get(assigned["name"], 0)
        asked = m.requests(pod_set["template"]) + Counter(pods=1)
        for resource, flavor in assigned.get("flavors", {}).items():
            if resource not in asked:
                asked[resource] = _devices(
                    pod_set["template"], workload, of_kind, assigned, resource
                )
            usage[flavor, resource] += asked[resource] * min(left, assigned.get("count", left))
    return usage


def _devices(template, workload, of_kind, assigned, resource):
    """A pod's claimed devices. Mappings are no objects, so only a lone candidate is recounted."""
    entries = template["spec"].get("resourceClaims") or []
    unasked = assigned["flavors"].keys() - m.requested_names(template) - {"pods"}
    if not entries or unasked != {resource}:
        return 0
    known = {m.key_of(each): each["spec"]["spec"] for each in of_kind["ResourceClaimTemplate"]}
    namespace = m.dig(workload, "metadata", "namespace", default="default")
    keys = (f"{namespace}/{e.get('resourceClaimTemplateName')}" for e in entries)
    requests = (r for key in keys for r in m.dig(known, key, "devices", "requests", default=[]))
    return sum(
        r["exactly"].get("count", 1) for r in requests if not r["exactly"].get("adminAccess")
    )


def _placed_under_quota(scene):
    if not scene.of_kind["ClusterQueue"]:
        return
    index, by_owner = controllers_in(scene.of_kind), defaultdict(list)
    for workload in scene.of_kind["Workload"]:
        for uid in _owners(workload):
            by_owner[uid].append(workload)
    for pod in scene.placed.values():
        line = lineage(pod, index)
        if any(QUEUE_NAME in m.labels_of(each) and _uid(each) for each in line):
            uids = [uid for each in line for uid in sorted(_uids(each) - {None})]
            own = [each for uid in uids for each in by_owner[uid] if is_of_group(pod, each)]
            own.sort(key=lambda each: (bool(_true(each, "Finished")), not _true(each, "Admitted")))
            yield pod, next(iter(own), None)


def controllers_in(of_kind):
    """By UID, whatever may stand between a pod and its job."""
    plain = ("Node", "Event", "Workload", "Pod")
    found = (each for kind, bodies in list(of_kind.items()) if kind not in plain for each in bodies)
    drivers = (
        each for each in of_kind.get("Pod", ()) if m.labels_of(each).get("spark-role") == "driver"
    )
    return {_uid(each): each for each in (*found, *drivers) if _uid(each)}


def lineage(obj, index):
    """The object and its owners, upwards."""
    line = [obj]
    for each in line:
        line += [index[uid] for uid in _owners(each) if uid in index and index[uid] not in line]
    return line


def is_of_group(pod, workload):
    """Each group of a LeaderWorkerSet has a Workload of its own."""
    group = m.labels_of(pod).get(GROUP_INDEX)
    return group is None or m.name_of(workload).split("-")[-2:-1] == [group]


def _uid(obj):
    return m.dig(obj, "metadata", "uid")


def _ran_before(scene, pod):
    return m.node_of(pod) and m.key_of(pod) not in scene.placed


def _owners(obj):
    return {
        each["uid"]
        for each in m.dig(obj, "metadata", "ownerReferences", default=[])
        if "uid" in each
    }


def _uids(pod):
    return _owners(pod) | {m.dig(pod, "metadata", "uid")}


def _true(obj, type_):
    conditions = m.dig(obj, "status", "conditions", default=[])
    return next((c for c in conditions if (c["type"], c["status"]) == (type_, "True")), None)
