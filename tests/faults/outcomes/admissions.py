"""Quota goes only to work that can start. Nothing here may be imported from moorage."""

from tests.faults import facts, promises
from tests.faults.outcomes.units import gang_of, group_of, is_barred, pods_of, template_of
from tests.support import manifests as m


def admission_suits_the_gang(workload, scene, past):
    """A Job's places lie in one required domain, and number at least its gang's minimum."""
    pod_set, name = workload["spec"]["podSets"][0], m.name_of(workload)
    if not (group := group_of(pod_set["template"], scene, past)):
        return
    given = workload["status"]["admission"]["podSetAssignments"][0]
    count, least = given.get("count", pod_set["count"]), facts.minimum_of(group)
    has_begun = workload["status"].get("reclaimablePods") or any(
        map(m.node_of, promises.members_of(m.name_of(group), scene))
    )
    if count < least <= pod_set["count"] and not has_begun:
        yield f"Workload {name} is admitted with {count} pods, but its gang needs {least}"
    places = facts.recorded_places(given)
    found = [labels for node in places if (labels := facts.labels_of_node(node, scene))]
    for key in facts.required_keys(group):
        if len({labels.get(key) for labels in found}) > 1:
            yield f"Workload {name} is admitted on {sorted(places)}, across its gang's {key}"


def preemption_is_allowed(preemptor, victim, known):
    """For stories in which a LocalQueue has its ClusterQueue's name."""
    own, other = (each["spec"] for each in (preemptor, victim))
    field = (
        "withinClusterQueue" if own["queueName"] == other["queueName"] else "reclaimWithinCohort"
    )
    queue = facts.named("ClusterQueue", own["queueName"], known)
    policy = m.dig(queue, "spec", "preemption", field, default="Never")
    if policy == "Never" or (policy == "LowerPriority" and own["priority"] <= other["priority"]):
        yield f"{m.name_of(preemptor)} preempts {m.name_of(victim)}, against {field}: {policy}"


def timed_out_gangs_hold_nothing(scene):
    for each in filter(facts.has_quota, scene["Workload"]):
        name = gang_of(template_of(each))
        group = facts.named("PodGroup", name, scene) or {}
        has_begun = any(map(m.node_of, promises.members_of(name, scene)))
        if m.dig(group, "status", "phase") == "Timeout" and not has_begun:
            yield f"Workload {m.name_of(each)} has quota, but its gang {name} has timed out"


def admitted_gangs_start(scene, past):
    """At rest, unless the gang lost a member or a place, or a Job is too small for its gang."""
    if past.troubled or past.preempted_on:
        return
    for each in filter(facts.has_quota, scene["Workload"]):
        template, pods = template_of(each), pods_of(each, scene)
        group = group_of(template, scene, past)
        if not group or m.name_of(group) in past.bereaved or any(map(is_barred, pods)):
            continue
        if facts.true(each, "Admitted") and pods and all(map(facts.is_pending, pods)):
            is_job = any(map(facts.owners_of, pods))
            if not is_job or each["spec"]["podSets"][0]["count"] >= facts.minimum_of(group):
                name = m.name_of(each)
                yield f"Workload {name} is admitted, but its gang {m.name_of(group)} never starts"
