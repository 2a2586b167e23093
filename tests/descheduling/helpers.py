"""Terse descheduler configurations, and the objects that they act on."""

from msgspec import json

from moorage.kube.times import format_time, parse_duration, parse_time
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.support import acceptance, builders
from tests.support.acceptance import START
from tests.support.builders import manifest, node, taint

TAINTS = "RemovePodsViolatingNodeTaints"
AFFINITY = "RemovePodsViolatingNodeAffinity"
ANTI_AFFINITY = "RemovePodsViolatingInterPodAntiAffinity"
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
RESTARTS = "RemovePodsHavingTooManyRestarts"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
EVICT = {"descheduler.alpha.kubernetes.io/evict": ""}
JOB = "PodMigrationJob"

_DESCHEDULE = ("PodLifeTime", "RemoveFailedPods", RESTARTS, TAINTS, AFFINITY, ANTI_AFFINITY)
_BALANCE = (
    "RemoveDuplicates",
    SPREAD,
    "LowNodeUtilization",
    "HighNodeUtilization",
    "LowNodeLoad",
    "Defragment",
)


def profile(plugins, name="main", entry=str):
    """`plugins` maps names to arguments."""
    points = {"deschedule": _DESCHEDULE, "balance": _BALANCE}
    return {
        "name": name,
        "plugins": {
            point: {"enabled": [entry(each) for each in plugins if each in known]}
            for point, known in points.items()
        },
        "pluginConfig": [{"name": each, "args": args} for each, args in plugins.items()],
    }


def policy(plugins, **fields):
    head = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
    return head | {"profiles": [profile(plugins)]} | fields


def koordinator(plugins, **fields):
    head = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerConfiguration"}
    return head | {"profiles": [profile(plugins, entry=lambda name: {"name": name})]} | fields


def at(offset):
    """A time, such as `-1h`, counted from the start."""
    seconds = parse_duration(offset.lstrip("-"))
    return format_time(parse_time(START) + (-seconds if offset[0] == "-" else seconds))


def pod(name, on, *, kind="ReplicaSet", age=None, labels=None, **rest):
    """`web-0` has the label `app: web`, and the controller `web` unless `kind` is None."""
    app = name.rsplit("-", 1)[0]
    built = builders.pod(name, on=on, labels={"app": app, **(labels or {})}, **{"cpu": 1, **rest})
    if kind:
        group = "batch" if kind == "Job" else "apps"
        owner = {"apiVersion": f"{group}/v1", "kind": kind, "name": app, "uid": f"uid-{app}"}
        built["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    if age:
        built["metadata"]["creationTimestamp"] = at(f"-{age}")
    return built


def pods(app, on, **rest):
    """One on each of these nodes."""
    return [pod(f"{app}-{index}", each, **rest) for index, each in enumerate(on)]


def tainted(name, **rest):
    return node(name, taints=[taint("repair", "disk")], **rest)


def prefers(**weights):
    """Weights by the label `pool`."""
    wishes = [{"weight": each, "preference": _pool(name)} for name, each in weights.items()]
    return {"nodeAffinity": {PREFERRED: wishes}}


def requires(pool):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [_pool(pool)]}}}


def _pool(name):
    return {"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]}


def budget(app, name=None, annotations=None, **spec):
    spec = {"selector": {"matchLabels": {"app": app}}, **spec}
    kind = "PodDisruptionBudget"
    return manifest("policy/v1", kind, name or app, annotations=annotations, spec=spec)


def job(name, target, *, annotations=None, labels=None, **spec):
    spec = {"podRef": {"namespace": "default", "name": target}, **spec}
    version = "scheduling.koordinator.sh/v1alpha1"
    return manifest(version, JOB, name, annotations=annotations, labels=labels, spec=spec)


def node_metric(name, system, used=None, time="0s"):
    """`used` maps pods' names to CPUs."""
    status = {
        "updateTime": at(time),
        "nodeMetric": {"systemUsage": {"resources": {"cpu": str(system)}}},
        "podsMetric": [
            {"namespace": "default", "name": each, "podUsage": {"resources": {"cpu": str(cpu)}}}
            for each, cpu in (used or {}).items()
        ],
    }
    built = manifest("slo.koordinator.sh/v1alpha1", "NodeMetric", name, spec={}, status=status)
    return built if time[0] in "-0" else later(built, time)


def later(body, after):
    meta = body["metadata"]
    annotations = meta.get("annotations", {}) | {"moorage.dev/arrives-after": after}
    return body | {"metadata": meta | {"annotations": annotations}}


def play(*objects, until="1m"):
    state = acceptance.play(objects, until)
    assert state.findings == []
    return state


def simulation(*objects, until="1m"):
    return Simulation(read_objects(objects, "case"), options_from(START, until, "spread"))


def evicted(state):
    """The names of the evicted pods, in order."""
    return [each["involvedObject"]["name"] for each in state.events("Descheduled")]


def held(state):
    """The nodes on which a Reservation still holds room."""
    statuses = (each.get("status", {}) for each in state.items("Reservation"))
    return [each["nodeName"] for each in statuses if each.get("phase") == "Available"]


def finish(run):
    run.run()
    return acceptance.State(json.decode(json.encode(list(final_objects(run.server)))))


def spoil(run, kind, outcome, *, lands=False):
    """Answer the first write of this kind with `outcome`."""
    carry_out, left = run.connection.carry_out, [outcome]

    def spoiled(write):
        if not (isinstance(write, kind) and left):
            return carry_out(write)
        if lands:
            carry_out(write)
        return left.pop()

    run.connection.carry_out = spoiled
