"""The promises, recounted from API objects. Nothing here may be imported from moorage.

Each function takes objects by kind, and yields what it finds wrong.
"""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from tests.faults.facts import (
    claims_of,
    has_left,
    has_quota,
    holder,
    is_leaving,
    is_pending,
    is_victim,
    labels_of_node,
    lacking,
    line_of,
    minimum_of,
    owners_of,
    pods_on,
    required_keys,
    room_of,
    size_of,
    true,
    uid_of,
    workload_of,
)
from tests.faults.held import idle_reserved, idle_room
from tests.faults.outcomes.units import claimants, may_fit
from tests.faults.stories import CLASSES, GANG
from tests.provisioning.objects import CONSUME, SIZE
from tests.support import auditor, quota_audit
from tests.support import manifests as m
from tests.support.bookings import STARTS_AT
from tests.support.job_kinds import API_VERSIONS
from tests.support.reservations import every_member_may_be_one, joined

_GODEL = "godel.bytedance.com/pod-group-name"
_NOMINATED = "moorage.dev/nominated-node-v1"
_REQUIRED_LEVEL = "kueue.x-k8s.io/podset-required-topology"
_MOVE = "moorage.dev/move-v1"
_OF_ONE_NODE = (
    auditor.no_node_is_overcommitted,
    auditor.no_gpu_is_overcommitted,
    auditor.no_host_port_is_shared,
    auditor.every_pod_is_on_a_node_it_may_use,
    auditor.no_pod_is_beside_one_that_repels_it,
)


@dataclass
class Past:
    """What the objects no longer tell."""

    troubled: set
    """Nodes that were lost, cordoned, tainted, not Ready or given a foreign pod."""
    preempted_on: set = field(default_factory=set)
    gave_way_on: set = field(default_factory=set)
    """Nodes where a DaemonSet's pod took the room of a slot or a place."""
    used_reservations: dict = field(default_factory=dict)
    """The last member of each, by their UIDs."""
    rebooked: set = field(default_factory=set)
    """Each Reservation's UID with every node that a status was sent for."""
    uprooted: set = field(default_factory=set)
    """The UIDs of the Reservations whose node was deleted, though a namesake may be back."""
    consumed: Counter = field(default_factory=Counter)
    """By request, how many of its consumers were ever bound."""
    sent: set = field(default_factory=set)
    """The UIDs of the pods for which a Bind was ever sent."""
    claims_sent_to: dict = field(default_factory=dict)
    """By name, the node that was chosen for each claim's volume: its pod's Bind comes next."""
    nominations: set = field(default_factory=set)
    """Each nomination that was ever sent, as the pod's UID and the node."""
    last_nominated_to: dict = field(default_factory=dict)
    """By a pod's UID, the `nominatedNodeName` that was last sent, even if that was null."""
    pledged: set = field(default_factory=set)
    """The UIDs of the Workloads for which a wait for victims was sent."""
    nominations_at_bind: dict = field(default_factory=dict)
    """By a pod's UID, those that had been sent by the end of the step of its last Bind."""
    last_sent_to: dict = field(default_factory=dict)
    """By a pod's UID, the node of its last Bind."""
    sent_again: set = field(default_factory=set)
    bereaved: set = field(default_factory=set)
    """The gangs of which a member has ended or was deleted."""
    founded: set = field(default_factory=set)
    """The UIDs of the PodGroups and DaemonSets that were known before any decision on them."""
    ended: set = field(default_factory=set)
    """The UIDs of the pods that have finished or were deleted."""
    cut: set = field(default_factory=set)
    """The gangs that are going whole, as a member was rightly evicted: the rest must follow."""
    sent_to: dict = field(default_factory=lambda: defaultdict(set))
    """By gang, the nodes that its Binds named."""


def pod_fits(pod, scene):
    """No node, GPU or port is overcommitted, and the pod may be where it is."""
    audited = _audited(pod, scene)
    for check in _OF_ONE_NODE:
        yield from check(audited)
    claims = {m.name_of(each): each for each in scene["PersistentVolumeClaim"]}
    volumes = {m.name_of(each): each for each in scene["PersistentVolume"]}
    for name in claims_of(pod):
        if (bound := volumes.get(m.dig(claims.get(name, {}), "spec", "volumeName"))) is None:
            yield f"pod {m.name_of(pod)} is bound before its claim {name}"
        elif terms := m.dig(bound, "spec", "nodeAffinity", "required", "nodeSelectorTerms"):
            node = audited.nodes[m.node_of(pod)]
            if not any(m.node_term_matches(term, node) for term in terms):
                yield f"pod {m.name_of(pod)} cannot reach the volume of its claim {name}"


def _audited(pod, scene):
    others = [each for each in pods_on(m.node_of(pod), scene) if uid_of(each) != uid_of(pod)]
    objects = [*scene["Node"], *scene["Reservation"], *others, pod]
    audited = auditor.Scene(objects, foreign=map(m.key_of, others))
    audited.start([*others, pod])
    return audited


def holds_are_kept(pod, scene, past, now):
    """The pod leaves the room of every recorded hold on its node that it may not take."""
    node = m.node_of(pod)
    booked = [_unplaced_if_moving(each, node, past) for each in scene["Reservation"]]
    yield from every_member_may_be_one(_audited(pod, scene | {"Reservation": booked}))
    kept = idle_room(node, scene, past, now)
    # Slots and places give way to a DaemonSet's pod. A Reservation does not.
    if _is_daemon(pod) or node in past.gave_way_on:
        kept = dict(idle_reserved(node, scene, past, now))
    # One that stays within a hold takes nothing from the others, even on a crowded node.
    if joined(pod) or _is_within_a_hold(pod, scene):
        kept = {} if node in past.troubled else kept
    for name in _outranked_by_booking_of(pod, scene):
        kept.pop(f"Workload {name}", None)
    held = sum(kept.values(), Counter())
    short = lacking(node, size_of(pods_on(node, scene)) + held, scene)
    for resource in sorted(short & held.keys() & size_of([pod]).keys()):
        yield f"pod {m.name_of(pod)} takes {resource} on {node} that is held: {kept}"


def _outranked_by_booking_of(pod, scene):
    """The Workloads whose idle places give way when the pod's booking starts."""
    own = (each for each in scene["Reservation"] if uid_of(each) == joined(pod, "uid"))
    for booked in (each for each in own if m.dig(each, "metadata", "annotations", STARTS_AT)):
        for each in scene["Workload"]:
            if _class_of(each["spec"]["podSets"][0]["template"]) < _class_of(
                booked["spec"]["template"]
            ):
                yield m.name_of(each)


def _class_of(template):
    return CLASSES.get(template["spec"].get("priorityClassName"), 0)


def _unplaced_if_moving(booked, node, past):
    """A booking may move at its start, and its member's Bind overtake the status that says so."""
    status = booked.get("status", {})
    has_left = status.get("nodeName") in past.troubled or (uid_of(booked), node) in past.rebooked
    is_moving = status.get("phase") == "Waiting" and has_left
    return booked | {"status": {"phase": "Pending"}} if is_moving else booked


def displaces_a_hold(pod, node, scene, past, now):
    """Whether it is a DaemonSet's pod, and does not fit beside what is held on the node."""
    if not _is_daemon(pod):
        return False
    others = [each for each in pods_on(node, scene) if uid_of(each) != uid_of(pod)]
    # Which slots the consumers so far have settled is not known, so any may still be here.
    held = sum(idle_room(node, scene, replace(past, consumed=Counter()), now).values(), Counter())
    return bool(lacking(node, size_of([*others, pod]) + held, scene))


def _is_daemon(pod):
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences", ()))


def nominations_are_kept(pod, scene, past):
    """For a lone, plain nominee that nothing can have made give up its node."""
    node = m.node_of(pod)
    nominees = [
        each
        for each in scene["Pod"]
        if is_pending(each) and m.dig(each, "status", "nominatedNodeName") == node
    ]
    if len(nominees) != 1 or node in past.troubled or scene["Reservation"]:
        return
    [nominee] = nominees
    # A Bind that was on its way already cannot be called back. Its pod is a victim like any other.
    if (uid_of(nominee), node) in past.nominations - past.nominations_at_bind[uid_of(pod)]:
        return
    # A higher priority has taken the room, and the records have yet to follow.
    if max(_rivals(nominee, node, scene, past), default=0) > nominee["spec"]["priority"]:
        return
    is_plain = GANG not in m.labels_of(nominee) and not _is_within_a_hold(nominee, scene)
    others = [each for each in pods_on(node, scene) if each is not pod and not is_leaving(each)]
    is_first = all(
        each["spec"]["priority"] <= nominee["spec"]["priority"] for each in [*others, pod]
    )
    # While those that are to be its victims are there, nothing tells which they are.
    has_room = not lacking(node, size_of([*others, nominee]), scene)
    staying = [each for each in others if each["spec"]["priority"] >= nominee["spec"]["priority"]]
    staying.append(pod)
    claims = claims_of(nominee)
    has_begun = uid_of(nominee) in past.sent or any(
        past.claims_sent_to.get(c, node) != node for c in claims
    )
    is_waiting = not has_begun and node in past.preempted_on
    is_short = lacking(node, size_of([*staying, nominee]), scene)
    is_taken = is_short and not _is_within_a_hold(pod, scene)
    if is_plain and is_first and has_room and is_waiting and is_taken:
        yield f"pod {m.name_of(pod)} takes the room made on {node} for {m.name_of(nominee)}"


def _rivals(nominee, node, scene, past):
    """The priorities of the preemptors that may have taken a nominee's room on this node."""
    for each in filter(is_pending, scene["Pod"]):
        if (uid_of(each), node) in past.nominations:
            yield each["spec"]["priority"]
    # A Workload's status names no node, so it counts only if the nominee was sent away.
    if past.last_nominated_to.get(uid_of(nominee)) != node:
        for each in scene["Workload"]:
            if uid_of(each) in past.pledged and not m.dig(each, "status", "admission"):
                yield _class_of(each["spec"]["podSets"][0]["template"])


def _is_within_a_hold(pod, scene):
    return CONSUME in pod["metadata"].get("annotations", {}) or workload_of(pod, scene)


def reservations_fit(node, scene, past, now):
    kept = dict(idle_reserved(node, scene, past, now))
    ours = [pod for pod in pods_on(node, scene) if not m.name_of(pod).startswith("foreign")]
    if lacking(node, sum(kept.values(), size_of(ours)), scene):
        yield f"node {node} has no room for its Reservations: {kept}"


def is_used_once(uid, scene, past, seen_bound):
    """A member that came and went unseen leaves no trace."""
    if (earlier := past.used_reservations.get(uid)) not in {
        *seen_bound,
        *map(uid_of, scene["Pod"]),
    }:
        return
    for each in scene["Reservation"]:
        if uid_of(each) == uid and each["spec"]["allocateOnce"]:
            yield f"Reservation {m.name_of(each)} is single-use, but had the pod {earlier}"


def node_was_empty(node, scene, past, now):
    held = [name for name, _ in idle_reserved(node, scene, past, now)]
    ours = [m.name_of(pod) for pod in pods_on(node, scene) if not is_leaving(pod)]
    if lost := held + [name for name in ours if not name.startswith(("foreign", "agent"))]:
        yield f"node {node} was scaled down under {lost}"


def quota_is_kept(workload, scene):
    """Against all that hold quota when its admission lands, whichever was decided first."""
    last = true(workload, "QuotaReserved") | {"lastTransitionTime": "9999"}
    admitted = workload | {"status": workload["status"] | {"conditions": [last]}}
    return quota_audit.excess(scene, admitted)


def pod_was_admitted(pod, known):
    bearers = line_of(pod, known)
    if any(quota_audit.QUEUE_NAME in m.labels_of(each) for each in bearers):
        yield from job_was_admitted(pod, known)


def pod_is_on_its_flavor(pod, node, known):
    labels = labels_of_node(node, known)
    flavors = {m.name_of(each): each["spec"] for each in known["ResourceFlavor"]}
    for each in filter(has_quota, workload_of(pod, known)):
        given = each["status"]["admission"]["podSetAssignments"]
        wanted = [flavors[one["flavors"]["cpu"]].get("nodeLabels", {}) for one in given]
        if labels and not any(one.items() <= labels.items() for one in wanted):
            yield f"pod {m.name_of(pod)} goes to {node}, which is not of its flavor: {wanted}"


def job_was_admitted(job, known):
    if not any(true(each, "Admitted") for each in workload_of(job, known)):
        yield f"{job['kind']} {m.name_of(job)} is started, but was not admitted"


def members_of(name, scene):
    return [pod for pod in scene["Pod"] if m.labels_of(pod).get(GANG) == name]


def _minimum(name, scene):
    groups = (each for each in scene["PodGroup"] if m.name_of(each) == name)
    return next((minimum_of(each) for each in groups), float("inf"))


def gang_is_complete(pod, known, past):
    """Binds go out only for a whole gang."""
    if name := m.labels_of(pod).get(GANG):
        members = members_of(name, known)
        started = sum(bool(m.node_of(each)) or uid_of(each) in past.sent for each in members)
        if _goes_singly(pod, members):
            return
        is_carried_on = uid_of(pod) in past.sent_again and name in past.bereaved
        if started < _minimum(name, known) and not is_carried_on:
            yield f"gang {name} starts with {started} pods"


def gang_is_together(pod, bound_now, known, chosen):
    """In its required domain. `bound_now` has the nodes of this step's Binds, by UID.

    A victim is as good as gone. `chosen` has the UIDs of those whose mark may not show yet.
    """
    name = m.labels_of(pod).get(GANG)
    for group in (each for each in known["PodGroup"] if m.name_of(each) == name):
        running = [
            each
            for each in members_of(name, known)
            if not (has_left(each) or is_victim(each) or uid_of(each) in chosen)
        ]
        nodes = {bound_now.get(uid_of(each)) or m.node_of(each) for each in running}
        found = [labels for node in nodes if (labels := labels_of_node(node, known))]
        for key in required_keys(group):
            if len({labels.get(key) for labels in found}) > 1:
                yield f"gang {name} is spread over several of {key}"


def job_is_in_its_domain(pod, scene):
    """A Job's running pods share the level that they require of a tree."""
    mates = [each for each in scene["Pod"] if owners_of(each) & owners_of(pod)]
    for level in {m.dig(each, "metadata", "annotations", _REQUIRED_LEVEL) for each in mates}:
        found = (labels_of_node(m.node_of(each), scene) for each in mates if not has_left(each))
        if level and len({labels.get(level) for labels in found if labels}) > 1:
            yield f"pod {m.name_of(pod)} is in another {level} than the rest of its Job"


def _goes_singly(pod, members):
    """Gödel's rule, once any member has been bound."""
    return _GODEL in pod["metadata"].get("annotations", {}) and any(map(m.node_of, members))


def admitted_work_runs(scene, past):
    """Unless it lost a node or a pod's place. A gang may wait for a group that was deleted."""
    for pod in filter(is_pending, scene["Pod"]):
        workloads = [each for each in workload_of(pod, scene) if has_quota(each)]
        is_admitted = any(true(each, "Admitted") for each in workloads)
        is_excused = past.troubled or past.preempted_on or GANG in m.labels_of(pod)
        if is_admitted and not is_excused and not _waits_to_grow(pod, workloads, scene):
            yield f"pod {m.name_of(pod)} is admitted, but does not start"


def _waits_to_grow(pod, admitted, scene):
    """Its job runs all the pods that it was admitted with, and has asked for more."""
    if all(true(each, "Admitted") for each in workload_of(pod, scene)):
        return False
    mates = (each for each in scene["Pod"] if owners_of(each) == owners_of(pod))
    running = sum(bool(m.node_of(each)) and not has_left(each) for each in mates)
    # A job that shrinks has its counts edited, and its admission left as it was.
    counts = (
        min(asked["count"], given["count"])
        for each in admitted
        for asked, given in zip(
            each["spec"]["podSets"], each["status"]["admission"]["podSetAssignments"], strict=True
        )
    )
    return running >= sum(counts)


def group_is_within_its_maximum(before, after):
    size, most = after["spec"]["replicas"], int(after["metadata"]["annotations"][f"{SIZE}max-size"])
    if size > max(most, before["spec"]["replicas"]):
        yield f"group {m.name_of(after)} is raised to {size}, past its maximum"


def gangs_are_whole(scene, past):
    """No Bind here fails for good, so a gang that has lost no pod and no node ends up whole."""
    for name in (m.name_of(each) for each in scene["PodGroup"]):
        bound = sum(bool(m.node_of(each)) for each in members_of(name, scene))
        is_excused = name in past.bereaved or past.sent_to[name] & past.troubled
        if 0 < bound < _minimum(name, scene) and not is_excused:
            yield f"gang {name} is left with {bound} pods"


def move_has_a_place(pod, known):
    """Unless nothing will come to take it."""
    if m.is_finished(pod) or not owners_of(pod):
        return
    records = (
        m.dig(each, "metadata", "annotations", _MOVE, default="{}")
        for each in known["Reservation"]
        if holder(each) not in (None, m.node_of(pod))
    )
    if uid_of(pod) not in (json.loads(each).get("uid") for each in records):
        yield f"pod {m.name_of(pod)} is evicted with no place recorded for it"


def eviction_makes_room(victim, known, past):
    """A pod of higher priority is nominated, and fits once all that it may evict are gone.

    A pod that names no queue may also go for a Workload, whose status is then the record.
    """
    gang = gang_of_victim(victim)
    if gang in past.cut or any(may_fit(each, known, past) for each in claimants(victim, known)):
        return
    # A gang may go whole, and a victim's own Bind may be in doubt.
    is_anywhere = gang or not m.node_of(victim)
    for pod, node, priority in nominees(known):
        if (
            node
            and (is_anywhere or node == m.node_of(victim))
            and priority > victim["spec"]["priority"]
        ):
            # Another preemptor's victim is deleted first, though the watch may not show it yet.
            here = (
                each for each in pods_on(node, known) if not (is_leaving(each) or is_victim(each))
            )
            staying = [each for each in here if each["spec"]["priority"] >= priority]
            fits = not lacking(node, size_of([*staying, pod]), known)
            if (fits or node in past.troubled) and _may_start(pod, known, past):
                return
    yield f"pod {m.name_of(victim)} is evicted for no pod that would then fit"


def gang_of_victim(pod):
    """A Volcano Job's pods are a gang too, though no story labels them as one."""
    owners = pod["metadata"].get("ownerReferences", ())
    jobs = (each["uid"] for each in owners if each["apiVersion"] == API_VERSIONS["VolcanoJob"])
    return m.labels_of(pod).get(GANG) or next(jobs, None)


def nominees(known):
    for pod in known["Pod"]:
        yield pod, m.dig(pod, "status", "nominatedNodeName"), pod["spec"]["priority"]
    for each in known["Reservation"]:
        template, node = (
            each["spec"]["template"],
            m.dig(each, "metadata", "annotations", _NOMINATED),
        )
        yield template, node, CLASSES.get(template["spec"].get("priorityClassName"), 0)


def _may_start(pod, known, past):
    if not (name := m.labels_of(pod).get(GANG)):
        return True
    if _goes_singly(pod, members := members_of(name, known)):
        return True
    placed = sum(
        uid_of(each) in past.sent or bool(m.dig(each, "status", "nominatedNodeName"))
        for each in members
    )
    return placed >= _minimum(name, known)


def preemptor_can_fit(condition, known, past):
    """Its pledge is recorded, and its pods would fit if the cluster were empty."""
    [name] = re.findall(r"\(default/(.*?)\)", condition["message"])
    for each in (each for each in known["Workload"] if m.name_of(each) == name):
        for pod_set in each["spec"]["podSets"]:
            size = size_of([pod_set["template"]])
            room = sum(min(room_of(node)[r] // size[r] for r in size) for node in known["Node"])
            if room < pod_set["count"] and not (known["MachineDeployment"] or past.troubled):
                yield f"a Workload is preempted for {name}, which cannot fit"
