"""Stories in which wide work is protected, while narrow work keeps coming to fill the gaps."""

import random

from tests.faults.stories import CLASSES, GANG, MISHAPS, STORM_SECONDS, Author, Story
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support import topology as t

_NODE_CPUS = 4


def planned_story(seed):
    """All work ends by itself, so that at rest no plan is left to keep anybody waiting."""
    dice = random.Random(f"plans {seed}")
    objects = _Planner(dice).objects()
    # A foreign pod may never end.
    kinds = [
        *dice.sample([each for each in MISHAPS if each != "foreign"], 2),
        dice.choice(["deactivate", "drain_queue"]),
    ]
    count = dice.choice([0, 0, 0, 2])
    mishaps = [(dice.randrange(STORM_SECONDS), dice.choice(kinds)) for _ in range(count)]
    return Story(["plans"], objects, mishaps)


def protection(after="0s"):
    return {
        "apiVersion": "moorage.dev/v1alpha1",
        "kind": "PlanningConfiguration",
        "protectAfter": after,
    }


def limited_job(name, cpu, limit, **rest):
    marks = {"max-exec-time-seconds": str(limit)} if limit else {}
    return k.job(name, cpu, marks=marks, **rest)


class _Planner(Author):
    """Writes one such story, with its work all queued, all outside queues, or some of each."""

    def __init__(self, dice):
        super().__init__(dice, ["plans"])
        self.zones = self.one("ab", "aab", "abab")
        self.queues = self.one(["team"], ["team"], ["team", "other"], [None], ["team", None])
        self.has_tree = self.one(True, False, False)

    def objects(self):
        nodes = [b.node(f"n{n}", cpu=_NODE_CPUS, zone=zone) for n, zone in enumerate(self.zones)]
        objects = [*nodes, *self.basics(), protection(self.one("0s", "0s", "15s")), *self._queues()]
        for n in range(len(nodes)):
            objects += self._narrow(f"ahead{n}", None, limits=(150, 200, 250, 250, None))
        for n in self.some(1, 2):
            objects += self._wide(f"wide{n}", self.one("5s", "10s", "30s"))
        for n in self.some(3, 7):
            after = f"{self.dice.randrange(12, STORM_SECONDS)}s"
            objects += self._narrow(f"behind{n}", after, limits=(30, 60, 100, 250, None))
        if self.one(True, False, False, False, False):
            shape = {"cpu": 2, "runs_for": "200s", "priorityClassName": "high"}
            objects.append(k.at("50s", b.pod("urgent", **shape)))
        return objects

    def _queues(self):
        names = [each for each in self.queues if each]
        objects = [k.flavor(), *(k.priority_class(*each) for each in CLASSES.items())]
        if self.has_tree:
            objects[:1] = [t.tree((b.ZONE, b.HOSTNAME)), k.flavor(topologyName="dc")]
        whole = _NODE_CPUS * self.one(2, len(self.zones), 9)
        for name in names:
            order = self.one("BestEffortFIFO", "BestEffortFIFO", "StrictFIFO")
            objects += k.queue(name, whole // len(names), cohort="all", queueingStrategy=order)
        return objects

    def _timed(self, limits):
        """A limit, and the keywords of pods that end well before it, just before, or by it."""
        limit = self.one(*limits)
        seconds = self.one(limit // 2, limit - 1, limit + 20) if limit else self.one(40, 200)
        return limit, {"runs_for": f"{seconds}s", "terminationGracePeriodSeconds": self.one(0, 5)}

    def _narrow(self, name, after, limits):
        (limit, shape), cpu = self._timed(limits), self.one(1, 2, 2, 3)
        if queue := self.one(*self.queues):
            return [limited_job(name, cpu, limit, queue=queue, after=after, **shape)]
        return [k.at(after, b.pod(name, cpu=cpu, **shape, **_deadline(limit)))]

    def _wide(self, name, after):
        limit, shape = self._timed((60, 100, None))
        if queue := self.one(*self.queues):
            if self.has_tree and "aa" in "".join(sorted(self.zones)):
                shape["annotations"] = {f"{k.K}podset-required-topology": b.ZONE}
            shape |= {"parallelism": 2, "queue": queue, "after": after}
            return [limited_job(name, _NODE_CPUS, limit, **shape)]
        shape |= {"cpu": _NODE_CPUS, **_deadline(limit)}
        if self.one(True, False):
            return [k.at(after, b.pod(name, **shape))]
        members = g.members(name, 2, labels={GANG: name}, **shape)
        return [g.group(name, 2), *(k.at(after, each) for each in members)]


def _deadline(limit):
    return {"restartPolicy": "Never"} | ({"activeDeadlineSeconds": limit} if limit else {})
