"""The cluster of the live soak, and the batches of work that keep coming to it."""

from tests.clouds.objects import node_pool
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import job_kinds as j
from tests.support import kueue as k
from tests.support.plans import protection
from tests.support.reservations import reservation

NODES = 8
NODE_CPUS = 8
BURST = {"pool": "burst"}
BOUGHT = {"pool": "karpenter"}
BATCH = "soak/batch"

CONFIGURATION = [
    protection("20s"),
    p.settings(scaleDownUnneededTime="20s", scaleDownDelayAfterAdd="20s"),
    {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [
            {
                "name": "main",
                "plugins": {"deschedule": {"enabled": ["PodLifeTime"]}},
                "pluginConfig": [
                    {
                        "name": "PodLifeTime",
                        "args": {
                            "maxPodLifeTimeSeconds": 60,
                            "labelSelector": {"matchLabels": {"app": "service"}},
                        },
                    }
                ],
            }
        ],
    },
]


def furniture():
    return [
        *(b.node(f"n{index}", cpu=NODE_CPUS, shared_gpus=2) for index in range(NODES)),
        b.manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000),
        k.burst_group(most=6, boot="5s"),
        node_pool(boot="5s", labels=BOUGHT, limits={"nodes": 3}),
        d.device_class(),
        d.claim_template("pair", d.request(2)),
        *(d.resource_slice(f"n{index}", 3) for index in range(NODES // 2)),
        k.flavor(),
        k.flavor("burst", nodeLabels=BURST),
        *k.queue("team", cpu=12),
        *k.provisioning_check(k.ATOMIC),
        *k.queue("elastic", groups=[k.group(burst=12)], **k.checked_by("capacity")),
    ]


def service():
    """What the descheduler keeps moving."""
    return b.deployment("service", replicas=6, cpu=1)


def plain(name, life):
    return [b.pod(f"{name}-{index}", cpu=2, runs_for=life) for index in range(4)]


def shares(name, life):
    sizes = (30, 50, 70, 100)
    return [b.pod(f"{name}-{size}", cpu="500m", gpu_share=size, runs_for=life) for size in sizes]


def claiming(name, life):
    return [b.pod(f"{name}-{i}", cpu=1, runs_for=life, **d.from_template("pair")) for i in range(3)]


def bought(name, life):
    return [b.pod(name, cpu=3, runs_for=life, nodeSelector=BOUGHT)]


def jobset(name, life):
    return [j.job("JobSet", name, queue="team", runs_for=life)]


def urgent(name, life):
    return [b.pod(name, cpu=6, runs_for=life, priorityClassName="urgent")]


def gang(name, life):
    # Its members are bare pods, so one that was preempted would leave the rest waiting for ever.
    members = g.members(name, 3, cpu=3, runs_for=life, priorityClassName="urgent")
    return [g.group(name, 3), *members]


def reserved(name, life):
    owners = [b.pod(f"{name}-{i}", cpu=2, runs_for=life, labels={"app": name}) for i in range(2)]
    return [reservation(name, app=name, cpu=4), *owners]


def requested(name, life):
    asked = {"cpu": 3, "nodeSelector": BURST}
    consumers = [p.consumer(f"{name}-{i}", of=name, runs_for=life, **asked) for i in range(2)]
    return [p.request(name, **{name: 2}), p.pod_template(name, **asked), *consumers]


def queued(name, life):
    # The limit gives plans a time, and is longer than any batch may take.
    limit = {"max-exec-time-seconds": "600"}
    return [k.job(name, cpu=2, parallelism=3, runs_for=life, marks=limit)]


def checked(name, life):
    return [k.job(name, cpu=3, queue="elastic", parallelism=2, runs_for=life)]


THEMES = (
    *(plain, plain, shares, claiming, urgent, gang, reserved),
    *(requested, bought, queued, queued, jobset, checked),
)


def batch(number, dice):
    """Its name, and its objects. It is done when its pods and jobs are."""
    theme = dice.choice(THEMES)
    name = f"{theme.__name__}{number}"
    objects = theme(name, f"{dice.randrange(5, 15)}s")
    for each in objects:
        each["metadata"]["labels"] = {**each["metadata"].get("labels", {}), BATCH: name}
    return name, objects
