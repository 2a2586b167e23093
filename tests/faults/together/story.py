"""Stories in which every feature is on, and ten minutes bring more work than the nodes can run."""

import random

from tests.clouds import objects as c
from tests.faults.devices.story import with_devices
from tests.faults.facts import JOB_KINDS
from tests.faults.mixes import in_gang, of_kind, replicas, within
from tests.faults.plans.stories import limited_job, protection
from tests.faults.stories import CLASSES, MISHAPS, Author, Story, shared_fairly
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support import topology as t
from tests.support.bookings import booking, limited, under_maintenance

_STORM_SECONDS = 600
_NODE_CPUS = 4
_FORMS = ("narrow", "narrow", "wide", "operated", "operated", "unqueued", "gang", "request")
_MISHAPS = (
    # A foreign pod may never end.
    *(each for each in MISHAPS if each != "foreign"),
    *("deactivate", "drain_queue", "fail_launch", "ail_pool", "pause_group", "migrate"),
)


def crowded_story(seed):
    """All work but one service ends, so that at rest no plan is left to keep anybody waiting."""
    dice = random.Random(f"together {seed}")
    author = _Crowd(dice)
    objects = shared_fairly([*author.cluster(), *author.bookings(), *author.stream()], dice)
    count = dice.choice([0, 0, 2, 4])
    mishaps = [(dice.randrange(_STORM_SECONDS), dice.choice(_MISHAPS)) for _ in range(count)]
    story = Story(["together"], objects, mishaps, _STORM_SECONDS)
    return with_devices(story, dice) if dice.random() < 0.5 else story


class _Crowd(Author):
    """Writes one such story. Each form of work is a method that takes a name."""

    def __init__(self, dice):
        super().__init__(dice, ["together"])
        self.zones = self.one("aa", "aab")
        self.priorities = self.one(["low"], ["low", "low", "middle", "high"])

    def cluster(self):
        nodes = [b.node(f"n{n}", cpu=_NODE_CPUS, zone=zone) for n, zone in enumerate(self.zones)]
        if self.one(True, False):
            nodes[-1] = under_maintenance(nodes[-1], start := self.one(3, 6), start + 2)
        shape = c.shape(labels={b.ZONE: self.one("a", "b")}, **self.one({}, {}, {"stock": 1}))
        return [
            *nodes,
            *self.basics(scaleDownUtilizationThreshold=self.one(0.5, 0.8)),
            p.group(most=1, boot=self.one("5s", "30s"), labels=f"{b.ZONE}=b"),
            c.node_pool(shapes=[shape], boot=self.one("5s", "30s"), limits={"nodes": 1}),
            protection(self.one("0s", "15s", "60s")),
            *self._queues(),
            self.late(replicas("service", 2, cpu=1, labels={"app": "service"})),
        ]

    def _queues(self):
        objects = [t.tree((b.ZONE, b.HOSTNAME)), k.flavor(topologyName="dc")]
        objects += [k.priority_class(*each) for each in CLASSES.items()]
        for name in "ab":
            # A queue with a second flavor would keep the tree for the jobs that ask for a level.
            group = k.group(std=self.one(4, 6))
            group["coveredResources"].append("memory")
            group["flavors"][0]["resources"].append({"name": "memory", "nominalQuota": "64Gi"})
            spec = {
                "groups": [group],
                "queueingStrategy": self.one("BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"),
                "preemption": {
                    "withinClusterQueue": self.one("Never", "LowerPriority"),
                    "reclaimWithinCohort": self.one("Never", "LowerPriority", "Any"),
                },
            }
            objects += k.queue(name, cohort="all", **spec)
        return objects

    def bookings(self):
        objects = []
        for n in self.some(1, 2):
            name, start = f"booked{n}", self.one(3, 5, 8)
            shape = self.one({}, {"priorityClassName": self.one(*self.priorities)})
            shape |= self.one({}, {"labels": {f"{k.K}queue-name": "a"}})
            booked = booking(name, start, cpu=self.one(2, 4), ttl="120s", app=name, **shape)
            owner = limited(f"owner{n}", 0.5, cpu=2, labels={"app": name})
            objects += [self.late(booked), k.at(f"{60 * start + self.one(-20, 10)}s", owner)]
        return objects

    def stream(self):
        """Most of the work comes in the first minute, so that the rest meets a backlog."""
        objects = []
        for n in self.some(6, 9):
            form, after = (
                self.one(*_FORMS),
                self.dice.randrange(self.one(60, 60, _STORM_SECONDS - 60)),
            )
            *before, work = getattr(self, form)(f"{form}{n}")
            objects += [*before, k.at(f"{after}s", work)]
        return objects

    def _timed(self):
        """A limit, and the keywords of pods that end well before it, just before, or by it."""
        limit = self.one(100, 200, 280, None)
        seconds = self.one(limit // 2, limit - 1, limit + 20) if limit else self.one(100, 250)
        return limit, {"runs_for": f"{seconds}s", "terminationGracePeriodSeconds": self.one(0, 5)}

    def _queued(self):
        return {"queue": self.one("a", "b"), "priority": self.one(*self.priorities)}

    def narrow(self, name):
        limit, shape = self._timed()
        return [limited_job(name, self.one(2, 3), limit, **self._queued(), **shape)]

    def wide(self, name):
        limit, shape = self._timed()
        shape |= {"parallelism": 2, "annotations": self.one(None, t.asking(b.ZONE))}
        return [limited_job(name, self.one(2, 3, 4), limit, **self._queued(), **shape)]

    def operated(self, name):
        limit, shape = self._timed()
        kind = self.one(*JOB_KINDS)
        *runtime, job = of_kind(kind, name, runs_for=shape["runs_for"], **self._queued())
        if limit:
            job["metadata"]["labels"][f"{k.K}max-exec-time-seconds"] = str(limit)
        # Some kinds never end by themselves.
        return [*runtime, k.until(f"{_STORM_SECONDS + self.one(100, 250)}s", job)]

    def unqueued(self, name):
        return [b.pod(name, restartPolicy="Never", **self._plain(self.one(2, 3, 4)))]

    def gang(self, name):
        dialect = self.one("plugins", "volcano", "kubernetes")
        group = g.group(name, 2, dialect, **within(b.ZONE, dialect) if dialect[0] == "k" else {})
        shape = self._plain(self.one(2, 3)) | in_gang(name, dialect)
        # A gang that has lost a member may wait for ever, with a plan.
        job = b.job(name, parallelism=2, **shape)
        return [group, k.until(f"{_STORM_SECONDS + 250}s", job)]

    def request(self, name):
        return [p.pod_template(name, cpu=3), p.request(name, p.ATOMIC, **{name: self.one(1, 2)})]

    def _plain(self, cpu):
        limit, shape = self._timed()
        shape |= {"cpu": cpu, "priorityClassName": self.one(*self.priorities)}
        return shape | ({"activeDeadlineSeconds": limit} if limit else {})
