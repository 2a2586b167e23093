"""What a seed stands for: a small cluster, the work that comes to it, and its mishaps."""

import random
from typing import NamedTuple

from tests.descheduling import helpers as d
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.reservations import reservation

STORM_SECONDS = 120
"""All work arrives, and all faults happen, within this time, unless a story has its own."""
BOOKING_SECONDS = 90
GANG = "gang"
"""A label for the checks, whichever dialect makes the pod a member."""
REFUSED = "binds-refused"
"""The label of the pods whose Binds an admission policy refuses."""
CLASSES = {"low": 0, "middle": 10, "high": 20}

THEMES = (
    *("pods", "gpus", "volumes", "gangs", "reservations"),
    *("requests", "queues", "moves", "fragments"),
)
MISHAPS = ("delete", "recreate", "fail", "foreign", "lose", "reregister", "cordon", "ail")
_MISHAPS_OF = {
    "queues": ("deactivate", "drain_queue", "resize_job"),
    "requests": ("resize_group",),
    "moves": ("taint", "migrate"),
}


class Story(NamedTuple):
    themes: list[str]
    objects: list[dict]
    mishaps: list[tuple[int, str]]
    """When each happens, and its name in `mishaps.py`."""
    storm: int = STORM_SECONDS


def story_of(seed):
    """A multiple of eight has every theme. The others dwell on a few, which digs deeper."""
    dice = random.Random(f"story {seed}")
    themes = list(THEMES) if seed % 8 == 0 else dice.sample(THEMES, dice.randint(1, 3))
    author = Author(dice, themes)
    objects = author.cluster()
    for theme in themes:
        objects += getattr(author, theme)()
    kinds = dice.sample(MISHAPS, 2) + [each for t in themes for each in _MISHAPS_OF.get(t, ())]
    count = dice.choice([0, 2, 4, 6])
    mishaps = [(dice.randrange(STORM_SECONDS), dice.choice(kinds)) for _ in range(count)]
    if "moves" in themes:
        mishaps.append((dice.randrange(10, 40), "taint"))
    if author.has_group and dice.random() < 0.5:
        mishaps.append((dice.randrange(STORM_SECONDS), dice.choice(["roll_out", "pause_group"])))
    if "queues" in themes:
        objects = shared_fairly(objects, random.Random(f"fair {seed}"))
    return Story(themes, objects, mishaps)


def shared_fairly(objects, dice):
    """Turn fair sharing on in half of the stories, with past usage in some of those."""
    if dice.random() < 0.5:
        return objects
    final, initial = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
    fair = {
        "preemptionStrategies": dice.choice([[final], [initial], [final, initial]]),
        "minimumRunTime": dice.choice(["0", "0", "20s"]),
    }
    configuration = next((o for o in objects if o["kind"] == "Configuration"), k.configuration())
    objects = [each for each in objects if each is not configuration]
    configuration, scope = configuration | {"fairSharing": fair}, {}
    if dice.random() < 0.5:
        fair["pastUsageWeight"] = dice.choice([0, 1])
        configuration["admissionFairSharing"] = {
            "usageHalfLifeTime": "1m",
            "usageSamplingInterval": "30s",
            "resourceWeights": {"memory": 0},
        }
        scope = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
    for each in objects:
        if each["kind"] == "ClusterQueue":
            each["spec"] |= {"fairSharing": {"weight": dice.choice([0, 1, 1, 3])}, **scope}
    return [configuration, *objects]


class Author:
    """Writes a story's cluster, and the work of each theme."""

    def __init__(self, dice, themes):
        self.dice = dice
        self.themes = themes
        self.deschedules = "moves" in themes or "fragments" in themes
        self.has_group = dice.random() < (0.8 if "requests" in themes else 0.2)

    def some(self, least, most):
        return range(least if len(self.themes) > 3 else self.dice.randint(least, most))

    def one(self, *choices):
        return self.dice.choice(choices)

    def late(self, obj):
        return k.at(self.one(None, None, "10s", "20s", "40s", "70s", "100s"), obj)

    def memory(self):
        """A node has 16Gi, so at times this runs out before its CPUs do."""
        return self.one(None, None, "4Gi", "10Gi")

    def shape(self, app=None, **given):
        """The keywords of a pod template."""
        app = app or self.one("web", "db")
        return {
            "cpu": self.one(1, 1, 2, 3),
            "memory": self.memory(),
            "labels": {"app": app},
            "priorityClassName": self.one("low", "low", "middle", "high"),
            "terminationGracePeriodSeconds": self.one(0, 5, 30),
            "runs_for": self.one(None, "20s", "60s"),
            **({"gpu_share": self.one(None, None, 40, 60)} if "gpus" in self.themes else {}),
            **given,
        }

    def cluster(self):
        shared_gpus = 2 * ("gpus" in self.themes)
        objects = [
            b.node(f"n{n}", cpu=self.one(4, 4, 6), zone="ab"[n % 2], shared_gpus=shared_gpus)
            for n in range(self.dice.randint(2, 3) + self.deschedules)
        ]
        objects += self.basics()
        if self.has_group:
            boot, stock = self.one("5s", "30s"), self.one(None, None, None, 1)
            zone = f"{b.ZONE}={self.one('a', 'b')}"
            objects.append(p.group(most=self.one(1, 2, 3), boot=boot, stock=stock, labels=zone))
            objects += self.one([], [], [p.daemon_set()])
        if self.one(True, False, False):
            objects.append(d.budget("web", maxUnavailable=1))
        if self.deschedules:
            objects.append(self.descheduler())
        fillers = (self.shape(priorityClassName="low") for _ in self.some(0, 3))
        return objects + [b.pod(f"filler{n}", **each) for n, each in enumerate(fillers)]

    def basics(self, **settings):
        """The priority classes, and provisioning's timers cut down to a story's length."""
        objects = [
            b.manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
            for name, value in CLASSES.items()
        ]
        objects.append(
            p.settings(
                maxNodeProvisionTime="90s",
                initialNodeGroupBackoffDuration="1m",
                maxNodeGroupBackoffDuration="2m",
                scaleDownUnneededTime=self.one("20s", "1m"),
                scaleDownDelayAfterAdd="20s",
                requestInitialBackoffTime="20s",
                requestMaxBackoffTime="2m",
                requestBookingTime=f"{BOOKING_SECONDS}s",
                **settings,
            )
        )
        return objects

    def pods(self):
        def rule():
            repels = {"affinity": b.anti_affinity({"app": "db"})}
            return self.one({}, {}, {}, {"host_port": 80}, repels)

        return [self.late(b.pod(f"pod{n}", **self.shape(**rule()))) for n in self.some(2, 8)]

    def gpus(self):
        def need():
            return self.one({"gpu_share": 30}, {"gpu_share": 70}, {"gpu_share": None, "gpus": 1})

        shapes = (self.shape(cpu=1, **need()) for _ in self.some(2, 6))
        return [self.late(b.pod(f"gpu{n}", **each)) for n, each in enumerate(shapes)]

    def volumes(self):
        def storage_class(name, provisioner):
            fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
            return b.manifest("storage.k8s.io/v1", "StorageClass", name, **fields)

        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
        objects = [
            storage_class("local", "kubernetes.io/no-provisioner"),
            storage_class("cloud", "disk.example.com"),
        ]
        for node in ("n0", "n1"):
            here = {"matchExpressions": [{"key": b.HOSTNAME, "operator": "In", "values": [node]}]}
            spec = {"storageClassName": "local", "capacity": size, **modes}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
            objects.append(b.manifest("v1", "PersistentVolume", f"disk-{node}", spec=spec))
        for n in self.some(1, 4):
            spec = {"storageClassName": self.one("local", "cloud"), **modes}
            spec["resources"] = {"requests": size}
            claim = {"claimName": f"data{self.one(n, n, 0)}"}
            volumes = [{"name": "data", "persistentVolumeClaim": claim}]
            objects += [
                self.late(b.manifest("v1", "PersistentVolumeClaim", f"data{n}", spec=spec)),
                self.late(b.pod(f"store{n}", **self.shape(volumes=volumes))),
            ]
        return objects

    def gangs(self):
        objects = []
        for n in self.some(1, 3):
            name, least = f"gang{n}", self.one(2, 2, 3)
            shape, size = self.shape(), least + self.one(0, 0, 1)
            dialect = self.one("plugins", "plugins", "volcano", "godel", "godel")
            shape |= g.joining(name, dialect, labels=shape["labels"] | {GANG: name})
            topology = self._topology() if dialect == "godel" else {}
            objects.append(self.late(g.group(name, least, dialect, **topology)))
            if "queues" in self.themes and self.one(True, False):
                objects.append(self.late(k.job(name, parallelism=size, queue="a", **shape)))
            elif self.one(True, False):
                objects.append(self.late(b.job(name, parallelism=size, **shape)))
            else:
                objects += [self.late(b.pod(f"{name}-{m}", **shape)) for m in range(size)]
        return objects

    def _topology(self):
        zone, host = [{"topologyKey": b.ZONE}], [{"topologyKey": b.HOSTNAME}]
        terms = self.one(
            None, {"required": zone}, {"required": zone, "preferred": host}, {"preferred": zone}
        )
        return {"affinity": {"podGroupAffinity": terms}} if terms else {}

    def reservations(self):
        booked = [
            reservation(
                f"room{n}",
                app=self.one("web", "db"),
                once=self.one(True, False),
                cpu=self.one(1, 2, 3),
                memory=self.memory(),
                ttl=self.one("0s", "0s", "50s"),
                priorityClassName=self.one("low", "high"),
                allocatePolicy=self.one("Aligned", "Restricted"),
                gpu_share=self.one(None, 60) if "gpus" in self.themes else None,
            )
            for n in self.some(1, 3)
        ]
        shapes = (self.shape(self.one("web", "db", "stranger")) for _ in self.some(2, 5))
        guests = [b.pod(f"guest{n}", **each) for n, each in enumerate(shapes)]
        args = {"name": "Reservation", "args": {"enablePreemption": self.one(True, False)}}
        configuration = b.scheduler_configuration({}, pluginConfig=[args])
        return [configuration, *map(self.late, booked + guests)]

    def requests(self):
        objects = []
        for n in self.some(1, 3):
            name, count = f"batch{n}", self.one(1, 2, 3)
            size = {"cpu": self.one(2, 3), "memory": self.memory()}
            asked = p.request(name, self.one(p.ATOMIC, p.ATOMIC, p.CHECK), **{name: count})
            objects += [p.pod_template(name, **size), self.late(asked)]
            shape = self.shape("batch", gpu_share=None, **size)
            consumers = range(self.dice.randint(0, count))
            objects += [self.late(p.consumer(f"{name}-{m}", name, **shape)) for m in consumers]
        return objects

    def queues(self):
        zoned = {f"zone-{zone}": {"nodeLabels": {b.ZONE: zone}} for zone in "ab"}
        flavors = self.one({"std": {}}, zoned)
        objects = [k.flavor("ram"), *(k.flavor(name, **spec) for name, spec in flavors.items())]
        objects += [k.priority_class(*each) for each in CLASSES.items()]
        checked = {}
        if self.one(True, False, False):
            retry = {"backoffLimitCount": 1, "backoffBaseSeconds": 10}
            policy = {"timeout": "80s", "requeuingStrategy": retry}
            policy["blockAdmission"] = self.one(True, False)
            objects.append(k.configuration(waitForPodsReady=policy))
        if self.has_group or self.one(True, False, False):
            retry = {"backoffLimitCount": 1, "backoffBaseSeconds": 20}
            class_name = p.ATOMIC if self.has_group else p.CHECK
            objects += k.provisioning_check(class_name, retryStrategy=retry)
            checked = k.checked_by("capacity")
        for name, checks in ("a", {}), ("b", dict(checked)):
            preemption = {
                "withinClusterQueue": self.one("Never", "LowerPriority"),
                "reclaimWithinCohort": self.one("Never", "LowerPriority", "Any"),
            }
            order, most = self.dice.sample(list(flavors), len(flavors)), 9 - 2 * len(flavors)
            quotas = {each: (self.dice.randint(3, most), self.one(None, 2)) for each in order}
            checks["groups"] = [k.group(**quotas), k.group("memory", ram="24Gi")]
            checks["flavorFungibility"] = {
                "whenCanBorrow": self.one("MayStopSearch", "TryNextFlavor"),
                "whenCanPreempt": self.one("MayStopSearch", "TryNextFlavor"),
            }
            checks |= {"queueingStrategy": self.one("BestEffortFIFO", "StrictFIFO")}
            objects += k.queue(name, cohort="all", preemption=preemption, **checks)
        for n in self.some(2, 5):
            objects += self._queued(f"work{n}")
        return objects

    def _queued(self, name):
        shape = self.shape(queue=self.one("a", "b"))
        form, size = self.one("job", "job", "job", "pod", "group"), self.one(1, 2)
        if form == "job":
            counts = {"parallelism": size, "completions": size + self.one(0, 1)}
            suspend = self.dice.random() < 0.8
            priority = self.one(*CLASSES)
            return [self.late(k.job(name, priority=priority, suspend=suspend, **counts, **shape))]
        del shape["labels"]
        if form == "pod":
            return [self.late(k.pod(name, gated=self.one(True, False), **shape))]
        return [self.late(k.member(f"{name}-{m}", of=name, **shape)) for m in range(2)]

    def descheduler(self):
        plugins = {"Defragment": {}} if "fragments" in self.themes else {}
        if "moves" in self.themes:
            plugins |= {d.TAINTS: {}} | self.one({}, {"RemoveDuplicates": {}})
        interval = self.one("25s", "45s")
        return self.one(d.policy(plugins), d.koordinator(plugins, deschedulingInterval=interval))

    def fragments(self):
        """Small pods spread over the nodes, and then comes work that needs most of one."""
        small = self.shape("crumbs", cpu=1, memory=None, runs_for=None)
        spread = b.deployment("crumbs", replicas=self.one(2, 3, 4), **small)
        objects = [spread | {"kind": self.one("ReplicaSet", "StatefulSet")}]
        for n in self.some(1, 2):
            name, shape = f"wide{n}", self.shape(cpu=4, priorityClassName="low")
            form = self.one("pod", "gang", "job" if "queues" in self.themes else "pod")
            if form == "gang":
                shape |= g.joining(name, labels=shape["labels"] | {GANG: name})
                objects.append(g.group(name, 2))
                wide = b.job(name, parallelism=2, **shape)
            else:
                wide = b.pod(name, **shape) if form == "pod" else k.job(name, queue="a", **shape)
            objects.append(k.at(self.one("10s", "20s", "40s"), wide))
        return objects

    def moves(self):
        objects = []
        for n in self.some(1, 2):
            name = f"service{n}"
            shape = self.shape(name, cpu=self.one(1, 2), runs_for=None)
            made = b.deployment(name, replicas=self.one(2, 3), **shape)
            objects.append(made | {"kind": self.one("ReplicaSet", "StatefulSet")})
            if self.one(True, False, False):
                objects.append(d.budget(name, maxUnavailable=1))
        return objects
