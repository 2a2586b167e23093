"""A recount, from API objects alone, of the promises that moorage makes.

Each promise is one function in `CHECKS`, which reads a `Scene` and yields what it finds wrong.
Nothing here may be imported from moorage.
"""

import json
import re
from collections import Counter, defaultdict
from datetime import datetime
from itertools import combinations

from tests.support import manifests as m
from tests.support.devices.audit import backed_resources, every_allocation_is_valid
from tests.support.gang_audit import no_gang_starts_below_its_minimum
from tests.support.quota_audit import (
    no_pod_outgrows_its_charge,
    no_pod_runs_unadmitted,
    no_quota_is_exceeded,
)
from tests.support.reservations import every_member_may_be_one, no_reservation_loses_its_room
from tests.support.slots import no_stranger_takes_a_slot
from tests.support.topology_audit import no_job_leaves_its_domain

WHOLE_GPU = "nvidia.com/gpu"
GPU_CORE = "koordinator.sh/gpu-core"
GPU_MEMORY = "koordinator.sh/gpu-memory-ratio"
GPU_SHARED = "koordinator.sh/gpu.shared"
"""The number of devices that a share is divided over, which no node advertises."""
DEVICE_ALLOCATED = "scheduling.koordinator.sh/device-allocated"


def audit(objects, foreign=(), earlier_claims=()):
    """The broken promises in one state of a cluster.

    Every bound pod counts as moorage's decision, except those named ("namespace/name") in
    `foreign`. These take room, but are not themselves held against it. Nor are the allocations
    of the ResourceClaims in `earlier_claims`.
    """
    scene = Scene(objects, foreign)
    scene.earlier_claims = set(earlier_claims)
    scene.start(pod for pod in scene.of_kind["Pod"] if m.node_of(pod) and not m.is_finished(pod))
    return scene.findings()


def audit_history(objects, foreign=()):
    """The broken promises at any instant of a simulation, by its pods' starts and finishes."""
    starts, finishes = defaultdict(list), defaultdict(list)
    scene = Scene(objects, foreign)
    # Their status tells only how they ended up.
    scene.reservations = scene.provisioning_requests = []
    # Evicted members are not among the final objects.
    scene.gang_candidates = []
    scene.has_claims_of_the_time = False
    for pod in filter(m.node_of, scene.of_kind["Pod"]):
        start, finish = _lifetime(pod)
        # One that lasted less than the timestamps can tell overlaps nothing for certain.
        if start != finish:
            starts[start].append(pod)
            finishes[finish].append(pod)
    found = []
    for instant in sorted((starts.keys() | finishes.keys()) - {None}):
        scene.finish(finishes[instant])
        scene.start(starts[instant])
        found += [f"at {instant:.0f}: {finding}" for finding in scene.findings()]
    return found


def _lifetime(pod):
    status = pod["status"]
    start = datetime.fromisoformat(status["startTime"]).timestamp()
    if not m.is_finished(pod):
        return start, None
    states = status.get("containerStatuses", [])
    if ends := [
        end for each in states if (end := m.dig(each, "state", "terminated", "finishedAt"))
    ]:
        return start, datetime.fromisoformat(max(ends)).timestamp()
    parts = re.findall(
        r"([\d.]+)(ms|h|m|s)", pod["metadata"]["annotations"]["moorage.dev/runs-for"]
    )
    seconds = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return start, start + sum(float(number) * seconds[unit] for number, unit in parts)


class Scene:
    """The pods that run at one instant, and which of them moorage has just placed."""

    def __init__(self, objects, foreign):
        self.of_kind = defaultdict(list)
        for obj in objects:
            self.of_kind[obj["kind"]].append(obj)
        self.nodes = {m.name_of(node): node for node in self.of_kind["Node"]}
        self.namespaces = {m.name_of(ns): m.labels_of(ns) for ns in self.of_kind["Namespace"]}
        self.reservations = self.of_kind["Reservation"]
        self.provisioning_requests = self.of_kind["ProvisioningRequest"]
        self.gang_candidates = self.of_kind["Pod"]
        self.has_claims_of_the_time = True
        self.earlier_claims = set()
        self.foreign = set(foreign)
        self.running = defaultdict(dict)
        self.repelling = {}
        self.requests = {}
        self.placed = {}

    def start(self, pods):
        self.placed = {}
        for pod in pods:
            key = m.key_of(pod)
            # A pod outlives its node until it is collected, and takes no room meanwhile.
            if m.node_of(pod) in self.nodes:
                self.running[m.node_of(pod)][key] = pod
                self.requests[key] = _requests(pod)
                if m.pod_terms(pod, "podAntiAffinity"):
                    self.repelling[key] = pod
                if key not in self.foreign:
                    self.placed[key] = pod

    def finish(self, pods):
        for pod in pods:
            self.running[m.node_of(pod)].pop(m.key_of(pod), None)
            self.repelling.pop(m.key_of(pod), None)

    def touched(self):
        """Each node that got a pod from moorage, with its name and all its pods by key."""
        for name in dict.fromkeys(map(m.node_of, self.placed.values())):
            yield name, self.nodes[name], self.running[name]

    def findings(self):
        return [finding for check in CHECKS for finding in check(self)] if self.placed else []


def _requests(pod):
    asked = m.requests(pod)
    for resource in backed_resources(pod):
        del asked[resource]
    both = asked.pop("koordinator.sh/gpu", 0)
    return asked + Counter({GPU_CORE: both, GPU_MEMORY: both, "pods": 1})


def no_node_is_overcommitted(scene):
    for name, node, pods in scene.touched():
        room = m.allocatable(node)
        room.setdefault(WHOLE_GPU, room.get(GPU_CORE, 0) // 100)
        ours = {resource for key in pods if key in scene.placed for resource in scene.requests[key]}
        for resource in sorted(ours - {GPU_SHARED}):
            used = sum(scene.requests[key][resource] for key in pods)
            if used > room.get(resource, 0):
                yield f"node {name} holds {used} of {resource} but has {room.get(resource, 0)}"


def no_gpu_is_overcommitted(scene):
    for name, node, pods in scene.touched():
        healthy = _healthy_gpus(scene, name, node)
        needs = {key: need for key in pods if (need := _gpu_need(scene.requests[key]))}
        if healthy and needs.keys() & scene.placed.keys():
            yield from _recount_devices(scene, name, healthy, needs)


def _healthy_gpus(scene, name, node):
    for each in scene.of_kind["Device"]:
        if m.name_of(each) == name:
            return {
                d["minor"] for d in each["spec"]["devices"] if d["type"] == "gpu" and d["health"]
            }
    return set(range(m.allocatable(node).get(GPU_CORE, 0) // 100))


def _gpu_need(asked):
    """So many devices, and what is taken of each."""
    if asked[WHOLE_GPU]:
        return asked[WHOLE_GPU], Counter({GPU_CORE: 100, GPU_MEMORY: 100})
    if not (asked[GPU_CORE] or asked[GPU_MEMORY]):
        return None
    devices = asked[GPU_SHARED] or max(1, asked[GPU_CORE] // 100, asked[GPU_MEMORY] // 100)
    return devices, Counter({each: asked[each] / devices for each in (GPU_CORE, GPU_MEMORY)})


def _recount_devices(scene, name, healthy, needs):
    used, unrecorded_whole, count = defaultdict(Counter), 0, len(healthy)
    for key, (devices, share) in needs.items():
        recorded = m.dig(scene.running[name][key], "metadata", "annotations", DEVICE_ALLOCATED)
        minors = {each["minor"] for each in json.loads(recorded)["gpu"]} if recorded else set()
        if not recorded and max(share.values()) == 100:
            unrecorded_whole += devices
        elif key in scene.placed and len(minors & healthy) != devices:
            yield f"pod {key} needs {devices} of node {name}'s GPUs but records {sorted(minors)}"
        for minor in minors:
            used[minor] += share
    for minor, taken in sorted(used.items()):
        if max(taken.values()) > 100:
            yield f"GPU {minor} of node {name} is {max(taken.values()):.0f}% used"
    if unrecorded_whole and len(used) + unrecorded_whole > count:
        yield f"node {name} has {count} GPUs but {len(used) + unrecorded_whole} are in use"


def no_host_port_is_shared(scene):
    for name, _, pods in scene.touched():
        listening = [key for key, pod in pods.items() if m.host_ports(pod)]
        for one, other in combinations(listening, 2):
            is_ours = one in scene.placed or other in scene.placed
            if is_ours and m.ports_clash(pods[one], pods[other]):
                yield f"pods {one} and {other} share a host port on node {name}"


def every_pod_is_on_a_node_it_may_use(scene):
    for key, pod in scene.placed.items():
        node = scene.nodes[m.node_of(pod)]
        if not m.wants_node(pod, node):
            yield f"pod {key} does not select its node {m.name_of(node)}"
        for taint in m.untolerated(pod, node):
            yield f"pod {key} does not tolerate {taint['key']} on its node {m.name_of(node)}"
        if m.is_cordoned_against(pod, node):
            yield f"pod {key} is on the cordoned node {m.name_of(node)}"
        if pod["spec"].get("schedulingGates"):
            yield f"pod {key} is bound but has a scheduling gate"


def no_pod_is_beside_one_that_repels_it(scene):
    domains = defaultdict(list)
    for name, node in scene.nodes.items() if scene.repelling else ():
        for label in m.labels_of(node).items():
            domains[label].append(name)
    for key, pod in scene.repelling.items():
        for term in m.pod_terms(pod, "podAntiAffinity"):
            topology = term["topologyKey"]
            value = m.labels_of(scene.nodes[m.node_of(pod)]).get(topology)
            near = (
                each for name in domains[topology, value] for each in scene.running[name].items()
            )
            for other_key, other in near:
                is_ours = other_key != key and (key in scene.placed or other_key in scene.placed)
                if is_ours and m.pod_term_matches(term, pod, other, scene.namespaces):
                    yield f"pod {key} repels {other_key}, yet both are in {topology}={value}"


CHECKS = (
    no_node_is_overcommitted,
    no_gpu_is_overcommitted,
    every_allocation_is_valid,
    no_host_port_is_shared,
    every_pod_is_on_a_node_it_may_use,
    no_pod_is_beside_one_that_repels_it,
    no_gang_starts_below_its_minimum,
    no_quota_is_exceeded,
    no_pod_outgrows_its_charge,
    no_pod_runs_unadmitted,
    no_reservation_loses_its_room,
    every_member_may_be_one,
    no_stranger_takes_a_slot,
    no_job_leaves_its_domain,
)
