"""Judges what comes of moorage's decisions: whether work starts, and whether evictions pay.

A decision that is sound by itself can still be repeated without end, or never be made. Only a
history shows the first, and only a recount at rest the second. Nothing here looks into the engine.
"""

import re
from collections import defaultdict

from moorage.kube.writes import Bind, Create, Patch
from tests.faults import facts, promises
from tests.faults.outcomes import admissions, daemons, units, waits
from tests.support import manifests as m

QUIET_SECONDS = 300
"""A story is at rest once moorage has started and stopped nothing for this long."""
_MOST_DENIALS = 2


class Outcomes:
    """Hears of each write from the referee, and gives what it finds wrong to `uphold`."""

    def __init__(self, world, past, uphold):
        self._world, self._past, self._uphold = world, past, uphold
        self._last_change = (world.start, "")
        self._marked = set()
        """The UIDs of the pods that moorage has chosen as victims."""
        self._victims = defaultdict(dict)
        """By waiting unit, when each Workload or controller first lost pods for it in the calm."""
        self._there_at_first = {}
        """By waiting unit and controller, the UIDs of the pods that existed then."""
        self._repeats = {}
        """By waiting unit, a victim that came back and was evicted for it again."""
        world.server.listen(self._on_change)

    @property
    def is_at_rest(self):
        return self._world.now - self._last_change[0] >= QUIET_SECONDS

    def note_decision(self, write, known):
        """`known` has the objects that the process had been told of, by UID."""
        if type(write) is Create and write.kind.name == "Workload":
            self._note_known_group(write.body, facts.by_kind(known.values()))
        if type(write) not in (Bind, Patch) or not (target := known.get(uid := write.target.uid)):
            return
        if type(write) is Bind:
            for unit in _units_of(target, self._world.truth()) if self._victims else ():
                self._victims.pop(unit, None)
                self._repeats.pop(unit, None)
        elif target["kind"] == "Workload" and (cause := facts.true(write.body, "Preempted")):
            if not facts.true(target, "Preempted"):
                self._judge_preemption(cause, target, facts.by_kind(known.values()))
        elif target["kind"] == "Pod" and uid not in self._marked and facts.is_victim(write.body):
            self._marked.add(uid)
            self._judge_victim(target, facts.by_kind(known.values()))

    def note_landing(self, before, after):
        now, kind = self._world.now, after["kind"]
        if what := _started_or_stopped(before, after):
            self._last_change = (now, f"{kind} {m.name_of(after)} {what}")
        cause = kind == "Workload" and facts.true(after, "Preempted")
        if cause and not facts.true(before, "Preempted"):
            self._count(f"Workload {_preemptor(cause)}", f"Workload {m.name_of(after)}", now)
        if daemons.is_holding(after) and not daemons.is_holding(before):
            scene, latest = self._world.truth(), now + max(0, self._world.skew)
            self._uphold("holds", daemons.hold_spares_daemons(after, scene, self._past, latest))
            if kind == "Workload":
                self._uphold("gangs", admissions.admission_suits_the_gang(after, scene, self._past))

    def note_rest(self):
        scene, past = self._world.truth(), self._past
        self._uphold("evictions", self._evicted_twice(scene))
        self._uphold("progress", self._unrest())
        self._uphold("progress", admissions.timed_out_gangs_hold_nothing(scene))
        self._uphold("progress", admissions.admitted_gangs_start(scene, past))
        self._uphold("holds", daemons.idle_places_give_way(scene))
        self._uphold("progress", waits.victims_are_leaving(scene))
        objects = self._world.story.objects
        if not any(m.dig(each, "waitForPodsReady", "blockAdmission") for each in objects):
            self._uphold("progress", waits.workloads_start(scene, past))
        self._uphold("progress", waits.preemptors_start(scene, past))
        self._uphold("progress", waits.capacity_is_found(scene, past))

    def _note_known_group(self, workload, known):
        """A PodGroup that is known before its first Workload is made bears on every admission."""
        gang = units.gang_of(units.template_of(workload))
        others = (units.gang_of(units.template_of(each)) for each in known["Workload"])
        if (group := facts.named("PodGroup", gang, known)) and gang not in others:
            self._past.founded.add(facts.uid_of(group))

    def _judge_preemption(self, cause, victim, known):
        preemptor = facts.named("Workload", _preemptor(cause), known)
        if preemptor:
            self._uphold("evictions", admissions.preemption_is_allowed(preemptor, victim, known))
        if preemptor and not units.may_fit(preemptor, known, self._past):
            finding = f"a Workload is preempted for {m.name_of(preemptor)}, which still cannot fit"
            self._uphold("evictions", [finding])

    def _judge_victim(self, victim, known):
        """No record says whom a pod is evicted for, so blame needs every candidate to be wrong."""
        is_anywhere = units.gang_of(victim) or not m.node_of(victim)
        candidates = units.claimants(victim, known) + [
            pod
            for pod, node, priority in promises.nominees(known)
            if node
            and (is_anywhere or node == m.node_of(victim))
            and priority > units.priority_of(victim)
        ]
        denials = [self._world.line.denials[each["metadata"].get("uid")] for each in candidates]
        if denials and min(denials) >= _MOST_DENIALS:
            finding = (
                f"pod {m.name_of(victim)} is evicted for {m.name_of(candidates[0])}, "
                f"whose Bind was refused {denials[0]} times"
            )
            self._uphold("evictions", [finding])
        if candidates and all(self._is_short(each, known) for each in candidates):
            gang = units.gang_of(candidates[0])
            finding = f"pod {m.name_of(victim)} is evicted for gang {gang}, which still cannot fit"
            self._uphold("evictions", [finding])
        served = {_units_of(each, known)[0] if "kind" in each else None for each in candidates}
        if len(served) == 1 and None not in served:
            for owner in victim["metadata"].get("ownerReferences", ()):
                self._count_pod(*served, f"{owner['kind']} {owner['name']}", victim, known)

    def _is_short(self, nominee, known):
        """Whether a member of the nominee's gang is nominated to a node that will have no room."""
        gang = nominee.get("kind") == "Pod" and units.gang_of(nominee)
        if not gang or self._past.troubled:
            return False
        taken = units.staying(nominee, known, self._past)
        for pod in filter(facts.is_pending, promises.members_of(gang, known)):
            if (node := m.dig(pod, "status", "nominatedNodeName")) in taken:
                taken[node] += facts.size_of([pod])
        return any(facts.lacking(node, size, known) for node, size in taken.items())

    def _count_pod(self, unit, owner, victim, known):
        """A pod that was there at the first eviction is no replacement, however young it is."""
        is_counted = owner in self._victims[unit]
        if not is_counted:
            self._there_at_first[unit, owner] = set(map(facts.uid_of, known["Pod"]))
        if not is_counted or facts.uid_of(victim) not in self._there_at_first[unit, owner]:
            self._count(unit, owner, facts.seconds_of(victim["metadata"]["creationTimestamp"]))

    def _count(self, unit, victim, since):
        """`since` tells a victim that came back from the other victims of one plan.

        Evictions in the storm do not count: a fault or an arrival may rightly undo any plan.
        """
        now = self._world.now
        if now > self._world.start + self._world.story.storm:
            is_known = victim in self._victims[unit]
            if since >= int(self._victims[unit].setdefault(victim, now)) and is_known:
                self._repeats[unit] = victim

    def _evicted_twice(self, scene):
        waiting = {f"Workload {m.name_of(each)}" for each in scene["Workload"]}
        waiting |= {_units_of(pod, scene)[0] for pod in filter(facts.is_pending, scene["Pod"])}
        for unit, victim in self._repeats.items():
            if unit in waiting:
                yield f"{victim} was evicted twice for {unit}, which does not start"

    def _unrest(self):
        if not self.is_at_rest:
            when, what = self._last_change
            yield f"the story never comes to rest: {what} at {when - self._world.start:g} s"

    def _on_change(self, old, new):
        if old is None:
            if new.kind.name in ("PodGroup", "DaemonSet") and self._world.now == self._world.start:
                self._past.founded.add(new.ref.uid)
        elif old.kind.name == "Pod" and (new is None or facts.has_left(new.body)):
            self._past.ended.add(old.ref.uid)


def _preemptor(cause):
    [name] = re.findall(r"\(default/(.*?)\)", cause["message"])
    return name


def _units_of(obj, scene):
    """The names of what a pod or a Workload is part of, the nearest first."""
    gang = units.gang_of(obj)
    own = f"gang {gang}" if gang else f"{obj['kind']} {m.name_of(obj)}"
    return [own, *(f"Workload {m.name_of(each)}" for each in facts.workload_of(obj, scene))]


def _started_or_stopped(before, after):
    if after["kind"] == "Workload" and facts.has_quota(before) != facts.has_quota(after):
        # A provisioning check rightly tries again and again for a group that is out of stock.
        is_checked = any(m.dig(each, "status", "admissionChecks") for each in (before, after))
        if not is_checked or facts.true(before, "Admitted"):
            return "got quota" if facts.has_quota(after) else "gave up its quota"
    if after["kind"] == "Pod" and m.node_of(before) != m.node_of(after):
        return "was bound"
    if after["kind"] == "Pod" and facts.is_leaving(before) != facts.is_leaving(after):
        return "was evicted"
    return None
