"""Small stories in which moorage holds room, with the end that each must reach after a restart.

Recordings of these stay for good, so change no story's cast: add another story.
"""

from dataclasses import dataclass, field

from tests.support import builders as b
from tests.support import kueue as k

MOVE = "moorage.dev/move-v1"
NODE_SHARE = "moorage.dev/node-share-v1"
NOMINATED_RESERVATION = "moorage.dev/nominated-node-v1"
SLOTS = "moorage.dev/slots-v1."
USED_SLOTS = "moorage.dev/used-slots-v1"
NOMINATED_POD = "nominatedNodeName"
PLACES = "topologyAssignment"
PREEMPTING = "WaitingForPreemptedWorkloads"
MOVING = "WaitingForMovedPods"
BOOTING = "WaitingForNodes"
WHOLE_GANG = "; its gang goes whole"

_KOORDINATOR = "scheduling.koordinator.sh/v1alpha1"
_AVAILABLE = '"phase": "Available"'
_CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"


@dataclass(frozen=True)
class Story:
    """What is played, and how it ends."""

    objects: list
    running: dict
    """By the label `app`, how many pods have a node at the end."""
    held_by: dict
    """The room is on record once the cluster has each of these texts so many times."""
    stranger: dict
    """Keywords for a pod that would fit in the held room, and nowhere else."""
    has_decoy: bool = False
    """Whether empty nodes come with the stranger, to draw off holds that are placed afresh."""
    victims: tuple = ()
    """Patterns for the names of the only pods that may be evicted."""
    ordered: int = 0
    """The size of the node group at the end."""
    phases: dict = field(default_factory=dict)
    """By kind and name, the `status.phase` at the end."""


def _pod(name, cpu=4, *, gang=False, **rest):
    """`web-0` has the label `app: web`."""
    app = name.split("-")[0]
    labels = {"app": app} | ({"scheduling.x-k8s.io/pod-group": app} if gang else {})
    return b.pod(name, cpu=cpu, labels=labels, **rest)


def _replica(name, cpu, on):
    """A pod that is replaced when it is evicted."""
    built = _pod(name, cpu, on=on)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "uid-web"}
    built["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return built


def _gang(name, size):
    return b.manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": size})


def _reservation(name, **template):
    owners = [{"labelSelector": {"matchLabels": {"app": name}}}]
    spec = {"owners": owners, "template": b.template(cpu=4, **template)}
    return b.manifest(_KOORDINATOR, "Reservation", name, spec=spec)


def _request(class_name, count):
    pod_sets = [{"podTemplateRef": {"name": "worker"}, "count": count}]
    spec = {"provisioningClassName": class_name, "podSets": pod_sets}
    return [
        b.manifest("v1", "PodTemplate", "worker", template=b.template(cpu=4)),
        b.manifest("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "batch", spec=spec),
    ]


def _consumers(class_name, count):
    """Pods for the request's slots, which come one by one from 100 s on."""
    consumes = {
        "autoscaling.x-k8s.io/consume-provisioning-request": "batch",
        "autoscaling.x-k8s.io/provisioning-class-name": class_name,
    }
    return [
        _pod(f"worker-{index}", annotations=consumes, arrives_after=f"{100 + 10 * index}s")
        for index in range(count)
    ]


def _policy(point, plugin):
    profile = {"name": "main", "plugins": {point: {"enabled": [plugin]}}}
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [profile],
    }


def _nodes(names):
    return [b.node(name) for name in names]


_CLASSES = [
    b.manifest("scheduling.k8s.io/v1", "PriorityClass", "mid", value=50),
    b.manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100),
    b.manifest(
        "scheduling.k8s.io/v1", "PriorityClass", "polite", value=100, preemptionPolicy="Never"
    ),
]
_HIGH = {"priorityClassName": "high"}
_BYSTANDER = [b.node("z"), _pod("bystander", on="z", priorityClassName="mid")]
_EQUAL_STRANGER = {"cpu": 4, "priorityClassName": "polite"}
_PREEMPTING_RESERVATIONS = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "profiles": [{"pluginConfig": [{"name": "Reservation", "args": {"enablePreemption": True}}]}],
}
_GROUP = k.burst_group(most=9, boot="1m")
_FRAGMENTED = [
    _policy("balance", "Defragment"),
    *_nodes("ab"),
    _replica("web-0", 1, on="a"),
    _pod("bystander", 3, on="b"),
]
_ONLY_ON_A = {"cpu": 4, "nodeSelector": {b.HOSTNAME: "a"}}
_ONLY_ON_B = {"cpu": 4, "nodeSelector": {b.HOSTNAME: "b"}}

STORIES = {
    "pod-preempts": Story(
        [*_CLASSES, *_BYSTANDER, b.node("a"), _pod("victim", on="a"), _pod("urgent", **_HIGH)],
        running={"urgent": 1, "bystander": 1},
        victims=("victim",),
        held_by={NOMINATED_POD: 1},
        stranger=_EQUAL_STRANGER,
    ),
    "gang-preempts": Story(
        [
            *_CLASSES,
            *_BYSTANDER,
            *_nodes("abc"),
            _pod("victim-0", on="a", terminationGracePeriodSeconds=5),
            _pod("victim-1", on="b", terminationGracePeriodSeconds=60),
            _gang("train", 3),
            *(_pod(f"train-{index}", gang=True, **_HIGH) for index in range(3)),
        ],
        running={"train": 3, "bystander": 1},
        victims=("victim-*",),
        # Until every victim is deleted, a successor plans afresh.
        held_by={NOMINATED_POD: 3, "deletionTimestamp": 2},
        stranger=_EQUAL_STRANGER,
    ),
    "pod-preempts-a-whole-gang": Story(
        [
            *_CLASSES,
            *_BYSTANDER,
            b.node("a"),
            b.node("b", cpu=2),
            _gang("victim", 2),
            _pod("victim-0", gang=True, on="a"),
            _pod("victim-1", 2, gang=True, on="b"),
            _pod("urgent", **_HIGH),
        ],
        running={"urgent": 1, "bystander": 1},
        victims=("victim-*",),
        held_by={NOMINATED_POD: 1},
        stranger=_EQUAL_STRANGER,
    ),
    "reservation-preempts": Story(
        [
            _PREEMPTING_RESERVATIONS,
            *_CLASSES,
            *_BYSTANDER,
            b.node("a"),
            _pod("victim", on="a"),
            _reservation("api", **_HIGH),
            _pod("api", arrives_after="100s"),
        ],
        running={"api": 1, "bystander": 1},
        victims=("victim",),
        phases={("Reservation", "api"): "Succeeded"},
        held_by={NOMINATED_RESERVATION: 1},
        stranger=_EQUAL_STRANGER,
    ),
    "pods-order-nodes": Story(
        [_GROUP, _pod("web-0", 3), _pod("web-1", 2), _pod("web-2", 2, arrives_after="20s")],
        running={"web": 3},
        ordered=2,
        held_by={NODE_SHARE: 3},
        stranger={"cpu": 2},
    ),
    "gang-orders-nodes": Story(
        [_GROUP, b.node("a"), _gang("train", 3), *(_pod(f"train-{n}", gang=True) for n in "012")],
        running={"train": 3},
        ordered=2,
        held_by={NODE_SHARE: 3, '"replicas": 2': 1},
        stranger={"cpu": 4},
    ),
    "reservation-orders-a-node": Story(
        [_GROUP, _reservation("api"), _pod("api", arrives_after="150s")],
        running={"api": 1},
        ordered=1,
        phases={("Reservation", "api"): "Succeeded"},
        held_by={NODE_SHARE: 1, '"replicas": 1': 1},
        stranger={"cpu": 4},
    ),
    "request-checks-capacity": Story(
        [*_nodes("ab"), *_request(_CHECK_CAPACITY, 2), *_consumers(_CHECK_CAPACITY, 2)],
        running={"worker": 2},
        held_by={SLOTS: 1},
        stranger=_ONLY_ON_A,
        has_decoy=True,
    ),
    "used-slot-is-not-held-again": Story(
        [
            *_nodes("ab"),
            *_request(_CHECK_CAPACITY, 2),
            k.until("120s", *_consumers(_CHECK_CAPACITY, 1)),
            _pod("late", arrives_after="130s"),
        ],
        running={"late": 1},
        victims=("worker-0",),
        held_by={SLOTS: 1},
        stranger={"cpu": 4, "nodeSelector": {b.HOSTNAME: "b"}},
    ),
    "request-orders-nodes": Story(
        [_GROUP, b.node("a"), *_request(k.ATOMIC, 3), *_consumers(k.ATOMIC, 3)],
        running={"worker": 3},
        ordered=2,
        held_by={SLOTS: 1, '"replicas": 2': 1},
        stranger=_ONLY_ON_A,
        has_decoy=True,
    ),
    "job-is-admitted": Story(
        [*_nodes("ab"), k.flavor(), *k.queue(cpu=8), k.job("train", 4, parallelism=2)],
        running={"train": 2},
        held_by={PLACES: 1},
        stranger=_ONLY_ON_A,
        has_decoy=True,
    ),
    "job-preempts": Story(
        [
            *_nodes("abc"),
            k.flavor(),
            *k.queue(cpu=12, preemption={"withinClusterQueue": "LowerPriority"}),
            k.priority_class("mid", 50),
            k.priority_class("high", 100),
            k.job("victim", 4, parallelism=2),
            k.job("bystander", 4, priority="mid"),
            k.job("urgent", 4, parallelism=2, priority="high", after="20s"),
        ],
        running={"urgent": 2, "bystander": 1},
        victims=("victim-*",),
        held_by={PREEMPTING: 1},
        stranger={"cpu": 4},
    ),
    "job-orders-nodes": Story(
        [
            _GROUP,
            k.flavor(nodeLabels={"pool": "burst"}),
            *k.provisioning_check(k.ATOMIC),
            *k.queue(cpu=8, **k.checked_by("capacity")),
            k.job("train", 4, parallelism=2),
        ],
        running={"train": 2},
        ordered=2,
        held_by={SLOTS: 1},
        stranger={"cpu": 4},
    ),
    "job-checks-capacity": Story(
        [
            *_nodes("ab"),
            k.flavor(),
            *k.provisioning_check(_CHECK_CAPACITY),
            *k.queue(cpu=8, **k.checked_by("capacity")),
            k.job("train", 4, parallelism=2),
        ],
        running={"train": 2},
        held_by={SLOTS: 1},
        stranger=_ONLY_ON_A,
        has_decoy=True,
    ),
    "policy-moves-a-pod": Story(
        [
            _policy("deschedule", "RemovePodsViolatingNodeTaints"),
            b.node("a", taints=[b.taint("repair")]),
            b.node("b"),
            _replica("web-0", 4, on="a"),
        ],
        running={"web": 1},
        victims=("web-0",),
        held_by={MOVE: 1, _AVAILABLE: 1},
        stranger=_ONLY_ON_B,
    ),
    "migration-job-moves-a-pod": Story(
        [
            *_nodes("ab"),
            b.node("c"),
            _replica("web-0", 4, on="a"),
            _replica("web-1", 4, on="c"),
            b.manifest(
                _KOORDINATOR,
                "PodMigrationJob",
                "move",
                spec={"podRef": {"namespace": "default", "name": "web-0"}},
            ),
        ],
        running={"web": 2},
        victims=("web-0",),
        phases={("PodMigrationJob", "move"): "Succeeded"},
        held_by={MOVE: 1, _AVAILABLE: 1},
        stranger=_ONLY_ON_B,
    ),
    "defragment-for-a-pod": Story(
        [*_FRAGMENTED, _pod("big")],
        running={"big": 1, "web": 1, "bystander": 1},
        victims=("web-0",),
        held_by={MOVE: 1, _AVAILABLE: 1, NOMINATED_POD: 1},
        stranger={"cpu": 1},
    ),
    "defragment-for-a-job": Story(
        [*_FRAGMENTED, k.flavor(), *k.queue(cpu=4), k.job("big", 4)],
        running={"big": 1, "web": 1, "bystander": 1},
        victims=("web-0",),
        held_by={MOVE: 1, _AVAILABLE: 1, MOVING: 1},
        stranger={"cpu": 1},
    ),
}
