"""What must be true of a cluster that has come to rest."""

from collections import Counter

from moorage.engine import Engine
from moorage.kube.writes import Bind, Create, Patch
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold
from tests.faults import facts, promises
from tests.faults.clouds import audit as clouds
from tests.faults.outcomes.waits import is_behind_a_plan
from tests.faults.plans.promise import PLANNED_START
from tests.faults.stories import GANG
from tests.provisioning.objects import CONSUME
from tests.support import manifests as m
from tests.support.quota_audit import QUEUE_NAME

_MADE_FOR_WORK = ("Pod", "Job", "Workload", "ProvisioningRequest", "Reservation", *facts.JOB_KINDS)


def overlooked(world):
    """All that can run does: by a recount, and by the word of a process with no history."""
    scene = world.truth()
    yield from _pods_that_fit(scene)
    yield from _stuck(scene)
    engine = Engine(world.settings, world.now + world.skew)
    for type_ in engine.types:
        for each in world.server[type_]:
            engine.observe(each.view)
    engine.start()
    yield from _differences(world, engine)
    for _ in range(50):
        for write in engine.step():
            if what := _starts(write, world):
                yield f"a new process would at once {what}"
        if not engine.is_busy:
            break


def _differences(world, fresh):
    """A process that has been through the faults must count the same pods and holds."""

    def tally(engine):
        return Counter(
            (claim.policy.name, claim.owner.name)
            if isinstance(claim, Hold)
            else (claim.pod.metadata.name, claim.row.name, claim.standing.soon)
            for claim in _claims(engine)
        )

    if not _may_back_off(world) and (old := tally(world.engine)) != (new := tally(fresh)):
        yield f"the ledger has {list(old - new)} where a new process has {list(new - old)}"


def _starts(write, world):
    if isinstance(write, Bind):
        return f"bind {write.target.name}"
    if isinstance(write, Create) and write.kind.name == "Workload":
        return f"create the Workload {write.body['metadata']['name']}"
    if not isinstance(write, Patch):
        return None
    old, status = world.server.find(write.target).body, write.body.get("status", {})
    if old["kind"] == "Workload" and status.get("admission") and not facts.has_quota(old):
        return None if _may_back_off(world) or _has_a_tie(world) else f"admit {write.target.name}"
    if status.get("phase") == "Timeout":
        # Only the old process knows that the gang was once proposed, which stops Gödel's clock.
        return None
    if old["kind"].endswith("Queue") and (_may_back_off(world) or _has_a_tie(world)):
        return None
    if old["kind"] in ("Reservation", "ClusterQueue", "LocalQueue", "Job", "PodGroup"):
        changed = {k: v for k, v in status.items() if old.get("status", {}).get(k) != v}
        if changed.keys() - {"conditions"} or "spec" in write.body:
            return f"correct {old['kind']} {write.target.name}: {changed or write.body}"
    if write.subresource == "scale" and not _may_back_off(world):
        return f"resize {write.target.name}: {write.body}"
    return None


def _has_a_tie(world):
    """Which of two equals leads a StrictFIFO queue, or had its plan first, is not on record."""
    scene = world.truth()
    strict = {m.name_of(q) for q in scene["ClusterQueue"] if "StrictFIFO" in q["spec"].values()}
    ranks = [
        (each["spec"]["queueName"], each["spec"]["priority"], each["metadata"]["creationTimestamp"])
        for each in scene["Workload"]
        if each["spec"]["queueName"] in strict and not m.dig(each, "status", "admission")
    ]
    ranks += [
        each["spec"]["priority"]
        for each in (*scene["Workload"], *scene["Pod"])
        if m.dig(each, "metadata", "annotations", PLANNED_START) == "unknown"
    ]
    return len(set(ranks)) < len(ranks)


def _may_back_off(world):
    """A group that runs out of stock fails again and again, and a new process forgets that."""
    annotations = (m.dig(each, "metadata", "annotations") or {} for each in world.story.objects)
    return any("moorage.dev/stock" in each or '"stock"' in str(each) for each in annotations)


def _pods_that_fit(scene):
    """For plain pods, on nodes where nothing is held."""
    held = {facts.holder(each) for each in scene["Reservation"]}
    held |= {m.dig(pod, "status", "nominatedNodeName") for pod in scene["Pod"]}
    for each in filter(facts.has_quota, scene["Workload"]):
        for given in each["status"]["admission"]["podSetAssignments"]:
            held.update(facts.recorded_places(given))
    if any(map(facts.may_hold_slots, scene["ProvisioningRequest"])):
        return
    for pod in filter(facts.is_pending, scene["Pod"]):
        marks = {*m.labels_of(pod), *pod["metadata"].get("annotations", ()), *pod["spec"]}
        if marks & {GANG, QUEUE_NAME, CONSUME, "volumes"} or facts.workload_of(pod, scene):
            continue
        if facts.has_uncounted_claims(pod) or is_behind_a_plan([pod], scene):
            continue
        for node in sorted({m.name_of(each) for each in scene["Node"]} - held):
            size = facts.size_of([pod, *facts.pods_on(node, scene)])
            if facts.DEVICES in facts.lacking(node, size, scene):
                continue
            if not any(promises.pod_fits(_placed(pod, node), scene)):
                yield f"pod {m.name_of(pod)} waits, but fits on {node}"


def _placed(pod, node):
    """The pod as if it were bound, with a claim behind any extended resource that needs one."""
    backed = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": facts.DEVICES}]}}
    return pod | {"spec": pod["spec"] | {"nodeName": node}, "status": pod["status"] | backed}


def _stuck(scene):
    for pod in scene["Pod"]:
        if facts.is_leaving(pod) and "pod-group-name" not in str(m.labels_of(pod)):
            yield f"pod {m.name_of(pod)} is deleted, but does not go"
        elif facts.is_pending(pod) and m.dig(pod, "status", "nominatedNodeName"):
            yield f"pod {m.name_of(pod)} is still nominated"
    for job in (each for kind in facts.JOB_KINDS for each in scene[kind]):
        own = [each for each in facts.workload_of(job, scene) if not facts.true(each, "Finished")]
        suspend = True in facts.suspend_fields(job)
        admitted = any(facts.true(each, "Admitted") for each in own)
        if (
            own
            and job["kind"] not in ("LeaderWorkerSet", "Job")
            and suspend == admitted
            and not facts.owners_of(job)
        ):
            yield f"{job['kind']} {m.name_of(job)} has suspend: {suspend}, and Admitted: {admitted}"
    for job in (each for each in scene["Job"] if not facts.owners_of(each)):
        # A slice that was replaced stays Admitted, beside its Finished.
        own = [each for each in facts.workload_of(job, scene) if not facts.true(each, "Finished")]
        admitted = any(facts.true(each, "Admitted") for each in own)
        is_over = facts.true(job, "Complete") or facts.true(job, "Failed")
        if (
            QUEUE_NAME in m.labels_of(job)
            and not is_over
            and job["spec"].get("suspend", False) == admitted
        ):
            yield f"Job {m.name_of(job)} has suspend: {admitted}, and Admitted: {admitted}"
        if is_over and any(map(facts.has_quota, facts.workload_of(job, scene))):
            yield f"Job {m.name_of(job)} is over, but has quota"
    for each in scene["PodMigrationJob"]:
        if m.dig(each, "status", "phase") == "Running" and not scene["PodDisruptionBudget"]:
            yield f"PodMigrationJob {m.name_of(each)} never ends"


def orphaned_holds(world):
    for hold in _claims(world.engine):
        if isinstance(hold, Hold) and hold.owner.uid and not world.server.find(hold.owner):
            yield f"a {hold.policy.name} on {hold.row.name} outlives {hold.owner}"


def leftovers(world):
    """Once the users have deleted all their work."""
    scene = world.truth()
    for claim in _claims(world.engine):
        yield f"the ledger still has {getattr(claim, 'owner', claim.pod.ref)} on {claim.row.name}"
    for row in world.engine.core.ledger.nodes:
        if row.presence is Presence.ORDERED:
            yield f"node {row.name} is still on order"
    for each in (each for kind in _MADE_FOR_WORK for each in scene[kind]):
        # A move's used Reservation holds nothing, and stays for an hour for people to see.
        if each["kind"] != "Reservation" or each["status"]["phase"] != "Succeeded":
            yield f"{each['kind']} {m.name_of(each)} is left"
    claims = (
        it for it in scene["ResourceClaim"] if facts.owners_of(it) or any(it["status"].values())
    )
    yield from (f"ResourceClaim {m.name_of(each)} is left: {each['status']}" for each in claims)
    for queue in scene["ClusterQueue"]:
        status = queue["status"]
        used = (r["total"] for each in status["flavorsReservation"] for r in each["resources"])
        if status["reservingWorkloads"] or status["pendingWorkloads"] or set(used) != {"0"}:
            yield f"ClusterQueue {m.name_of(queue)} is still in use: {status}"
    for group in scene["MachineDeployment"]:
        if group["spec"]["replicas"]:
            yield f"group {m.name_of(group)} still has {group['spec']['replicas']} replicas"
    yield from clouds.nothing_is_left(scene)
    for node in scene["Node"]:
        if m.name_of(node).startswith("pool-"):
            yield f"node {m.name_of(node)} was never given back"


def _claims(engine):
    return [claim for row in engine.core.ledger.nodes for claim in row.occupants]
