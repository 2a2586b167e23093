"""Stories in which features meet on a tight cluster. Each mix sets up one meeting, by dice."""

import random

from tests.descheduling import helpers as d
from tests.faults.facts import JOB_KINDS
from tests.faults.plans.stories import planned_story
from tests.faults.stories import CLASSES, GANG, MISHAPS, REFUSED, STORM_SECONDS, Author, Story
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as j
from tests.support import kueue as k
from tests.support import storage as s
from tests.support import topology as t
from tests.support.reservations import reservation

MIXES = (
    *("zoned_gangs", "timed_gangs", "singly_queued_gangs", "partial_gangs", "self_affinity"),
    *("defragment_and_preempt", "blocked_migration", "long_grace", "fillers", "daemons"),
    *("refused_binds", "shared_claims", "own_volumes", "job_kinds", "elastic_jobs"),
)
A_DAY = 86400
_NODE_CPUS = 4
_THEMES_BESIDE = ("pods", "gangs", "reservations", "requests")


def mixed_story(seed):
    """One mix, which in half of the stories meets a second mix or a theme."""
    if random.Random(f"planned {seed}").random() < 0.15:
        return planned_story(seed)
    dice = random.Random(f"mix {seed}")
    themes = [dice.choice(MIXES)]
    others = [each for each in (*MIXES, *_THEMES_BESIDE) if each not in themes]
    themes += dice.sample(others, dice.randint(0, 1))
    # Its own dice, so that the stories without it stay as they are.
    themes += ["racked_jobs"] * (random.Random(f"racks {seed}").random() < 0.1)
    mixer = _Mixer(dice, themes)
    work = [each for theme in themes for each in getattr(mixer, theme)()]
    kinds = [*dice.sample(MISHAPS, 2), dice.choice(["deactivate", "drain_queue", "resize_job"])]
    count = dice.choice([0, 0, 2, 4])
    mishaps = [(dice.randrange(STORM_SECONDS), dice.choice(kinds)) for _ in range(count)]
    return Story(themes, mixer.cluster() + work, mishaps)


def in_gang(name, dialect="plugins"):
    """The keywords that make a pod template a member."""
    return g.joining(name, dialect, labels={GANG: name})


def within(key, dialect):
    """The fields of a PodGroup that keep its members in one domain."""
    if dialect == "kubernetes":
        return {"schedulingConstraints": {"topology": [{"key": key}]}}
    return {"affinity": {"podGroupAffinity": {"required": [{"topologyKey": key}]}}}


def replicas(name, count, kind="ReplicaSet", **template):
    return b.deployment(name, replicas=count, **template) | {"kind": kind}


def of_kind(kind, name, queue, priority, runs_for):
    """An operator's job, after the runtime that it may need."""
    runs_for = None if kind in ("RayCluster", "RayService", "LeaderWorkerSet") else runs_for
    job = j.job(kind, name, queue=queue, runs_for=runs_for)
    job["metadata"]["labels"][f"{k.K}priority-class"] = priority
    if kind == "RayJob":
        job["spec"]["submitterPodTemplate"] = j.template(name, runs_for)
    return [*[j.runtime(name, runs_for=runs_for)] * (kind == "TrainJob"), job]


def scaled_down(name, **template):
    """A pod that is leaving of its owner's accord, from 8 s on."""
    return [replicas(name, 1, **template), k.at("8s", replicas(name, 0, **template))]


def critical_daemons(**template):
    return p.daemon_set("agent", cpu=1, priorityClassName="system-node-critical", **template)


class _Mixer(Author):
    """Writes the mixes. They settle the zones and the quota, so they come before the cluster."""

    def __init__(self, dice, themes):
        super().__init__(dice, themes)
        self.zones = self.one("aba", "abb", "abab")
        self.nodes = len(self.zones)
        self.quota = 2 * _NODE_CPUS * self.nodes

    def cluster(self):
        nodes = [b.node(f"n{n}", cpu=_NODE_CPUS, zone=zone) for n, zone in enumerate(self.zones)]
        policy = {
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "queueingStrategy": self.one("BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"),
        }
        classes = [k.priority_class(*each) for each in CLASSES.items()]
        groups = [k.group(std=self.quota), k.group("memory", ram="99Gi")]
        queue = [k.flavor(), k.flavor("ram"), *k.queue(groups=groups, **policy)]
        return [*nodes, *self.basics(), *classes, *queue]

    def soon(self):
        return self.one("10s", "20s", "40s", "70s")

    def lasting(self):
        return {"runs_for": self.one(None, None, "60s")}

    def zoned_gangs(self):
        """Queued gangs that must stay in one zone, where some fit in none."""
        objects = [
            k.job(f"resident{n}", self.one(2, 4), parallelism=self.one(1, 2), **self.lasting())
            for n in self.some(0, 2)
        ]
        for n in self.some(1, 2):
            name, least, dialect = f"zoned{n}", self.one(2, 2, 3), self.one("godel", "kubernetes")
            shape = {"cpu": self.one(2, 3, 4), **self.lasting(), **in_gang(name, dialect)}
            job = k.job(name, parallelism=least, priority=self.one(*CLASSES), **shape)
            objects += [g.group(name, least, dialect, **within(b.ZONE, dialect)), self.late(job)]
        return objects

    def racked_jobs(self):
        """Jobs in a queue whose flavor has a tree, which must stay in one zone or in slices."""
        tree = t.tree((b.ZONE, b.HOSTNAME))
        policy = {"preemption": {"withinClusterQueue": "LowerPriority"}}
        queue = k.queue("racks", groups=[k.group(racked=99)], **policy)
        objects = [tree, k.flavor("racked", topologyName="dc"), *queue]
        for n in self.some(1, 3):
            asked = t.asking(b.ZONE, slices=self.one(None, (b.HOSTNAME, 2)))
            shape = {"queue": "racks", "priority": self.one(*CLASSES), **self.lasting()}
            job = t.indexed(f"racked{n}", self.one(2, 2, 4), asked, self.one(1, 2), **shape)
            objects.append(self.late(job))
        return objects

    def timed_gangs(self):
        """A Gödel group's time may run out while its Job waits for quota."""
        self.quota = self.one(4, 6)
        return [
            g.group("timed", 2, "godel", scheduleTimeoutSeconds=self.one(30, 30, 300)),
            k.job("ahead", 4, runs_for=self.one("20s", "60s", "100s")),
            k.job("timed", 2, parallelism=2, after="5s", **in_gang("timed", "godel")),
            self.late(k.job("behind", self.one(1, 3), **self.lasting())),
        ]

    def singly_queued_gangs(self):
        """Each member is a Workload of its own, and the quota may not cover both gangs."""
        self.quota, size = self.one(4, 6, 8), self.one(2, 2, 3)
        dialect, is_gated = self.one("plugins", "volcano", "kubernetes"), self.one(True, False)
        objects = [g.group(name, size, dialect) for name in ("left", "right")]
        for n in range(size):
            for name in ("left", "right"):
                shape = in_gang(name, dialect) | ({"schedulingGates": k.GATE} if is_gated else {})
                shape["labels"][f"{k.K}queue-name"] = "team"
                objects.append(self.late(b.pod(f"{name}-{n}", cpu=2, runs_for="60s", **shape)))
        return objects

    def partial_gangs(self):
        """A Job would run with fewer pods than its gang needs."""
        self.quota, dialect = self.one(4, 6, 8), self.one("plugins", "volcano", "kubernetes")
        notes = {"job-min-parallelism": self.one("1", "2")}
        job = k.job("partial", 2, parallelism=4, notes=notes, **in_gang("partial", dialect))
        rival = k.job("rival", 2, priority=self.one(*CLASSES), **self.lasting())
        return [g.group("partial", self.one(2, 3, 4), dialect), self.late(job), self.late(rival)]

    def self_affinity(self):
        """A Job's or a request's pods must share a zone, and only some zones are large enough."""
        labels, count = {"app": "close"}, self.one(2, 2, 3)
        self.zones = self.one(self.zones, "a".ljust(self.nodes, "b"), "a".ljust(self.nodes, "b"))
        shape = {"cpu": self.one(2, 3, 3), "labels": labels, "affinity": b.affinity(labels, b.ZONE)}
        if self.one(True, False):
            objects = [self.late(k.job("close", parallelism=count, **shape))]
        else:
            asked = p.request("close", p.CHECK, close=count)
            objects = [p.pod_template("close", **shape), self.late(asked)]
        return objects + [b.pod(f"bystander{n}", cpu=self.one(1, 2)) for n in self.some(0, 2)]

    def shared_claims(self):
        """A gang, queued or not, or a queued Job shares a claim that is made in one zone."""
        self.zones = self.one(self.zones, "a".ljust(self.nodes, "b"), "a".ljust(self.nodes, "b"))
        count, is_gang = self.one(2, 2, 3), self.one(True, True, False)
        shape = {"cpu": self.one(2, 3, 3), "volumes": s.mounts("shared"), **self.lasting()}
        shape |= {"priorityClassName": self.one(*CLASSES), **(in_gang("share") if is_gang else {})}
        job = self.one(b.job, k.job) if is_gang else k.job
        return [
            s.storage_class("files"),
            self.late(s.claim("shared", "files", mode="ReadWriteMany")),
            *[g.group("share", count)] * is_gang,
            self.late(job("share", parallelism=count, **shape)),
            *(b.pod(f"neighbour{n}", cpu=self.one(1, 2)) for n in self.some(0, 2)),
        ]

    def own_volumes(self):
        """A queued group's pods have a disk each, and a queued Job's have ephemeral volumes."""
        objects = [s.storage_class()]
        for n, zone in enumerate(self.one("ab", "ba", "bb")):
            member = k.member(f"keeper{n}", 2, volumes=s.mounts(f"own{n}"), **self.lasting())
            objects += [*s.bound(f"own{n}", zone=zone), self.late(member)]
        shape = {"volumes": s.ephemeral(), "priority": self.one(*CLASSES), **self.lasting()}
        if self.one(True, False):
            objects.append(g.group("scratch", 2))
            shape |= in_gang("scratch")
        return [*objects, self.late(k.job("scratch", self.one(2, 3), parallelism=2, **shape))]

    def job_kinds(self):
        """Other operators' jobs, whose children may be seen first, compete for a small quota."""
        self.quota, objects = self.one(4, 7), []
        for n in self.some(2, 3):
            kind, name = self.one(*JOB_KINDS), f"{'abc'[n]}-kind"
            *runtime, job = of_kind(kind, name, "team", self.one(*CLASSES), **self.lasting())
            if kind == "LeaderWorkerSet":
                job["spec"]["replicas"] = self.one(1, 2)
            objects += [*runtime, self.late(job)]
        return [*objects, self.late(k.job("plain", self.one(1, 3), priority=self.one(*CLASSES)))]

    def elastic_jobs(self):
        """A Job or a StatefulSet changes its size twice, beside a rival for the quota."""
        self.quota, is_job, objects = self.one(4, 6), self.one(True, False), []
        for when in (None, self.one("10s", "20s"), self.one("21s", "50s")):
            size = self.one(1, 2, 3, 4)
            if is_job:
                notes = {"elastic-job": "true"}
                built = k.job("elastic", parallelism=size, completions=9, notes=notes)
                del built["spec"]["suspend"]
            else:
                built = replicas("elastic", size, "StatefulSet", cpu=1)
                built["metadata"]["labels"] = {f"{k.K}queue-name": "team"}
            objects.append(k.at(when, built))
        rival = k.job("contender", self.one(1, 3), priority=self.one(*CLASSES), **self.lasting())
        return [*objects, k.at(self.soon(), rival)]

    def defragment_and_preempt(self):
        policy = d.koordinator({"Defragment": {}}, deschedulingInterval=self.one("45s", "2m"))
        waiter = k.job("waiter", _NODE_CPUS, after=self.one("10s", "20s"))
        return [self.one(policy, d.policy({"Defragment": {}})), *self._halves("half"), waiter]

    def blocked_migration(self):
        """A budget may let the migration's eviction through, and mostly does not."""
        allowed = self.one(0, 0, 0, 1)
        migration = d.later(d.job("blocked", "guarded-0", ttl=self.one("3m", "1h")), "8s")
        objects = [d.budget("guarded", maxUnavailable=allowed), migration]
        if self.one(True, True, False):
            return objects + self._halves("guarded")
        shape = {"cpu": _NODE_CPUS, "priorityClassName": "high", **in_gang("broad")}
        return [
            *objects,
            replicas("guarded", self.nodes - 1, "StatefulSet", cpu=2, priorityClassName="high"),
            k.at("3s", replicas("aside", 1, cpu=_NODE_CPUS)),
            g.group("broad", 2),
            k.at(self.soon(), b.job("broad", parallelism=2, **shape)),
        ]

    def _halves(self, name):
        """All nodes but one are half full. A Job has the last, and a wider one would evict it."""
        wide = {"parallelism": self.one(1, 2, 2, 2), "priority": "high", "after": self.soon()}
        return [
            replicas(name, self.nodes - 1, "StatefulSet", cpu=_NODE_CPUS // 2),
            k.job(f"beside-{name}", _NODE_CPUS, after="3s"),
            k.job(f"wider-than-{name}", _NODE_CPUS, **wide),
        ]

    def long_grace(self):
        """The nodes are full, and some of what could be evicted takes a day to stop."""
        is_queued, objects = self.one(True, False), []
        for n in range(self.nodes):
            shape = {"cpu": _NODE_CPUS, "terminationGracePeriodSeconds": self.one(30, A_DAY)}
            name = f"tenant{n}"
            if self.one(True, False, False, False):
                objects += scaled_down(name, **shape)
            else:
                objects.append(k.at(f"{n}s", (k.job if is_queued else b.pod)(name, **shape)))
        shape = {"cpu": self.one(2, 4), "priorityClassName": "high"}
        urgent = k.job("urgent", **shape) if is_queued else b.pod("urgent", **shape)
        return [*objects, k.at(self.soon(), urgent)]

    def fillers(self):
        """Pods that name no queue fill the nodes before the queued work comes."""
        cpu, priority = self.one(2, 4), self.one("low", "low", "middle")
        count = self.nodes * _NODE_CPUS // cpu - self.one(0, 0, 1)
        objects = [replicas("balloon", count, cpu=cpu, priorityClassName=priority)]
        for n in self.some(1, 2):
            shape = {"cpu": self.one(2, 4), "priorityClassName": self.one(*CLASSES)}
            forms = k.pod(f"due{n}", **shape), k.job(f"due{n}", parallelism=self.one(1, 2), **shape)
            objects.append(k.at(self.soon(), self.one(*forms)))
        return objects

    def daemons(self):
        """Holds are wanted that fit only without a critical DaemonSet's pod."""
        if self.one(True, False, False):
            # Nobody answers the check, so the Job's place stays idle until the DaemonSet comes.
            return [
                *(k.check(), *k.queue("checked", 16, **k.checked_by("budget"))),
                k.job("unchecked", 2, parallelism=self.nodes + self.one(0, 1, 1), queue="checked"),
                k.at(self.soon(), critical_daemons()),
            ]
        cpu, count = self.one(2, 3, 4, 4), self.one(1, 2)
        wanted = self.one(
            [k.job("whole", cpu, parallelism=count * self.one(1, 2))],
            [reservation("whole", app="whole", cpu=cpu, ttl="0s")],
            [p.pod_template("whole", cpu=cpu), p.request("whole", p.CHECK, whole=count)],
        )
        rollout = k.at(self.soon(), critical_daemons(annotations={"revision": "2"}))
        return [critical_daemons(), rollout, *wanted[:-1], self.late(wanted[-1])]

    def refused_binds(self):
        """The API server refuses every Bind of pods that have the right to preempt."""
        full = replicas("evictable", self.nodes, cpu=self.one(3, 4), priorityClassName="low")
        shape = {"cpu": self.one(2, 4), "priorityClassName": "high", "labels": {REFUSED: "always"}}
        member = shape | g.joining("barred", labels={REFUSED: "always", GANG: "barred"})
        *others, barred = self.one(
            [b.pod("barred", **shape)],
            [b.job("barred", **shape)],
            [g.group("barred", 2), b.job("barred", parallelism=2, **member)],
        )
        return [full, *others, k.at(self.soon(), barred)]
