"""No unit starts later than its planned start, but for a cause that excuses it.

The promise is the earliest time that the unit's annotation has given since the last such cause, so
a plan that is forgotten in a crash, or made again for later, is still held to it. Nothing here may
be imported from moorage.
"""

from dataclasses import dataclass
from functools import partial

from tests.faults import facts
from tests.faults.stories import CLASSES, GANG
from tests.support import manifests as m

PLANNED_START = "moorage.dev/planned-start"
SLACK_SECONDS = 15
"""For a successor's clock, and for a Bind that landed late and so began its pod's time late."""
_LONGEST_PAUSE = 100
"""A process that is paused at the end of the storm starts nothing and stops nothing until then."""
_LONGEST_GRACE = 30
"""What it stops only then may take so long to go."""
_UNSEEN_SECONDS = 150
"""For so long a watch that lags and a pause may keep a node's failure out of the plans."""
_PLANNED = ("Workload", "PodGroup", "Pod")


@dataclass
class _Promise:
    time: float
    made_at: float
    put_off: float = 0
    """How long the faults have kept units that were planned before it from starting."""


class PlannedStarts:
    """Follows the cluster's objects, and gives each start that is overdue to `uphold`."""

    def __init__(self, world, uphold):
        self._world, self._uphold = world, uphold
        self._promised = {}
        """By UID, what a waiting unit is held to."""
        self._seated_at = {}
        """By UID, when a pod was given room and its claims began to be written."""
        self._lost_at = {}
        """By name, when a gang last lost a running pod."""
        self.kept = 0
        """How many units started while they were held to a time."""
        world.server.listen(self._on_change)

    def note_room(self, pod):
        """Hear that a pod is given room. That ends its plan, even if its Bind has failed."""
        self._seated_at.setdefault(facts.uid_of(pod), self._world.now)
        self._note_start(pod)

    def _note_bound(self, pod):
        """A pod's deadline begins only now, however long the faults have held up its claims."""
        now, seated_at = self._world.now, self._seated_at.pop(facts.uid_of(pod), None)
        if seated_at and now <= self._last_fault and "activeDeadlineSeconds" in pod["spec"]:
            for behind in self._promised.values():
                behind.put_off = max(behind.put_off, now - max(seated_at, behind.made_at))

    def _note_start(self, unit):
        """A unit that the faults made late also ends late, which no plan behind it can undo."""
        now = self._world.now
        for ended in self._release(unit):
            self.kept += 1
            for behind in self._promised.values() if now <= self._last_fault else ():
                if behind.time > ended.time:
                    expected = max(ended.time + ended.put_off, behind.made_at)
                    behind.put_off += max(0, now - expected)

    @property
    def _last_fault(self):
        return self._world.start + self._world.story.storm + _LONGEST_PAUSE

    def _release(self, unit):
        """End the promises to a unit and to its gang, and return them."""
        if not self._promised:
            return []
        gang = facts.named("PodGroup", m.labels_of(unit).get(GANG), self._truth("PodGroup"))
        uids = map(facts.uid_of, filter(None, (unit, gang)))
        return [self._promised.pop(uid) for uid in uids if uid in self._promised]

    def _on_change(self, old, new):
        before, after = old and old.body, new and new.body
        if self._world.now <= self._world.mishaps.troubled_at + _UNSEEN_SECONDS:
            self._promised.clear()
            return
        if self._promised and self._is_cause(before, after):
            self._promised.clear()
        if before and _loses_a_member(before, after):
            self._release(before)
            self._lost_at[m.labels_of(before)[GANG]] = self._world.now
        if after is None or after["kind"] not in _PLANNED:
            return
        if after["kind"] == "Pod" and "SchedulerError" in str(m.dig(after, "status", "conditions")):
            # Its room was there, and the API server refused its Bind or a write to its claims.
            self._release(after)
            self._seated_at.pop(facts.uid_of(after), None)
        if after["kind"] == "PodGroup" and self._lost_at.get(m.name_of(after)) == self._world.now:
            # Its plan may be moved before it is enlarged, so the moment's last word counts.
            self._promised.pop(facts.uid_of(after), None)
            before = None
        if before and not _has_started(before) and _has_started(after):
            self._note_start(after)
            self._note_bound(after)
        elif old and (time := _planned(after)) and time != (before and _planned(before)):
            # A time that an object is created with was copied by its user, and is no promise.
            self._note(new.ref, time)

    def _note(self, ref, time):
        if ref.uid not in self._promised or time < self._promised[ref.uid].time:
            promise = self._promised[ref.uid] = _Promise(time, self._world.now)
            self._judge(ref, promise)

    def _judge(self, ref, promise):
        stored = self._world.server.find(ref)
        if self._promised.get(ref.uid) is not promise:
            return
        time = max(promise.time + promise.put_off, self._last_fault + _LONGEST_GRACE)
        if self._world.now < (due := max(time, promise.made_at) + SLACK_SECONDS):
            self._world.server.clock.at(due, partial(self._judge, ref, promise))
        elif stored and not self._is_excused(stored.body):
            words = f"was promised a start by {promise.time - self._world.start:g} s"
            self._uphold("plans", [f"{ref.kind.name} {ref.name} {words}, and still waits"])

    def _is_cause(self, before, after):
        """Whether this change may rightly make any plan later."""
        if (
            after
            and _priority(after) > 0
            and _claims(after) > (_claims(before) if before else set())
        ):
            return True
        if after and after["kind"] in ("Pod", "Workload") and _has_started(after):
            is_new = not (before and _has_started(before))
            return is_new and (_priority(after) > 0 or self._takes_back_a_loan(after))
        is_stoppable = before and after and after["kind"] in ("LocalQueue", "Workload")
        return bool(is_stoppable) and _is_stopped(before) != _is_stopped(after)

    def _takes_back_a_loan(self, started):
        """Whether a Workload starts within its nominal quota while a borrower has a promise."""
        if started["kind"] != "Workload":
            return False
        scene = self._truth("Workload", "ClusterQueue")
        running = [each for each in scene["Workload"] if _has_started(each)]
        running = [each for each in running if not facts.true(each, "Finished")]
        promised = (each for each in scene["Workload"] if facts.uid_of(each) in self._promised)
        own = started["spec"]["queueName"]
        staying = [e for e in running if not (_is_stopped(e) or facts.true(e, "Evicted"))]
        return not _borrows(own, staying, scene) and any(
            _borrows(each["spec"]["queueName"], [*running, each], scene)
            for each in promised
            if each["spec"]["queueName"] != own
        )

    def _is_excused(self, unit):
        """Whether the unit no longer asks to start, or something that is excused is in its way."""
        scene = self._truth(*_PLANNED)
        if unit["kind"] == "PodGroup":
            members = [
                each for each in scene["Pod"] if m.labels_of(each).get(GANG) == m.name_of(unit)
            ]
            if sum(map(facts.is_pending, members)) < facts.minimum_of(unit):
                return True
        elif _has_started(unit) or facts.is_leaving(unit) or facts.true(unit, "Finished"):
            return True
        return any(_priority(each) > 0 and not m.is_finished(each) for each in scene["Pod"])

    def _truth(self, *kinds):
        return facts.by_kind(each.body for each in self._world.server if each.kind.name in kinds)


def _planned(obj):
    text = m.dig(obj, "metadata", "annotations", PLANNED_START)
    return facts.seconds_of(text) if text and text != "unknown" else None


def _loses_a_member(before, after):
    """Whether a gang's running pod fails or is deleted, so that the gang needs more room."""
    if before["kind"] != "Pod" or GANG not in m.labels_of(before):
        return False
    if not m.node_of(before) or facts.has_left(before):
        return False
    return after is None or facts.is_leaving(after) or after["status"]["phase"] == "Failed"


def _borrows(queue, workloads, scene):
    """For stories in which a LocalQueue has its ClusterQueue's name, and quota is of CPUs."""
    [flavor] = facts.named("ClusterQueue", queue, scene)["spec"]["resourceGroups"][0]["flavors"]
    sets = (s for w in workloads if w["spec"]["queueName"] == queue for s in w["spec"]["podSets"])
    asked = facts.size_of(each["template"] for each in sets for _ in range(each["count"]))
    return asked["cpu"] > 1000 * int(flavor["resources"][0]["nominalQuota"])


def _has_started(obj):
    return bool(facts.has_quota(obj) if obj["kind"] == "Workload" else obj["spec"].get("nodeName"))


def _is_stopped(obj):
    return obj["spec"].get("active") is False or obj["spec"].get("stopPolicy", "None") != "None"


def _claims(obj):
    """Which the object has, of a plan, a known time for it, and a Reservation's room."""
    has = {
        "plan": m.dig(obj, "metadata", "annotations", PLANNED_START),
        "time": _planned(obj),
        "room": obj["kind"] == "Reservation" and facts.holder(obj),
    }
    return {name for name, value in has.items() if value}


def _priority(obj):
    """A Reservation with no priority goes before all."""
    if obj["kind"] == "Reservation":
        return CLASSES.get(obj["spec"]["template"]["spec"].get("priorityClassName"), float("inf"))
    return m.dig(obj, "spec", "priority", default=0)
