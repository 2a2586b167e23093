"""Holds each of moorage's writes to the promises, and blames it only for what it could know.

It could know what its watches and answers had told it when it decided, and all that it or an
earlier process had written. Nothing here looks into the engine.
"""

from moorage.kube.cluster_api import Machine
from moorage.kube.writes import Bind, Create, Delete, Evict, Patch
from tests.clouds.objects import POOL
from tests.faults import facts, promises
from tests.faults.bookings import audit as bookings
from tests.faults.bookings.judge import BookingJudge
from tests.faults.clouds import audit as clouds
from tests.faults.clouds.orders import RecentOrders
from tests.faults.devices.judge import DeviceJudge
from tests.faults.mishaps import FOREIGN
from tests.faults.outcomes.judge import Outcomes
from tests.faults.outcomes.units import is_pledged
from tests.faults.plans.promise import PlannedStarts
from tests.faults.stories import GANG
from tests.provisioning.objects import CONSUME
from tests.support import manifests as m
from tests.support.bookings import FROM, STARTS_AT
from tests.support.reservations import joined

_STOPPED = "TerminationTarget"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Broken(Exception):
    def __init__(self, promise, finding):
        super().__init__(promise, finding)
        self.promise, self.finding = promise, finding

    def __str__(self):
        return f"[{self.promise}] {self.finding}"


def _judges_of(story):
    """Those that only some stories need, and that cost too much for the others."""
    notes = {key for each in story.objects for key in m.dig(each, "metadata", "annotations") or ()}
    if notes & {STARTS_AT, FROM}:
        yield BookingJudge
    if any(each["kind"] == "DeviceClass" for each in story.objects):
        yield DeviceJudge


def _prepared_by(write, known):
    """The UIDs of the pods whose claim a write prepares for a Bind."""
    if type(write) is not Patch or write.target.kind.name != "ResourceClaim":
        return set()
    if m.dig(write.body, "metadata", "finalizers") and write.target.uid in known:
        return facts.owners_of(known[write.target.uid])
    return {each["uid"] for each in m.dig(write.body, "status", "reservedFor") or ()}


def _order_of(write):
    """What is equal for the copies of one order for nodes, of which at most one can land."""
    if type(write) is Create and write.kind.name == "NodeClaim":
        return m.name_of(write.body)
    if type(write) is Patch and write.target.kind.name == "MachineDeployment":
        return write.target.uid, write.resource_version, str(write.body)
    return None


class Referee:
    def __init__(self, world):
        self._world = world
        self._past = promises.Past(world.mishaps.troubled)
        self._binds = {}
        self._has_pools = any(each["kind"] == "NodePool" for each in world.story.objects)
        self._doomed = set()
        """The victims whose deletion was judged, each as its UID and version."""
        self._chosen = set()
        """The UIDs of the pods that moorage has set out to mark as victims."""
        self.outcomes = Outcomes(world, self._past, self.uphold)
        self.planned_starts = PlannedStarts(world, self.uphold)
        self._judges = [each(world, self._past, self.uphold) for each in _judges_of(world.story)]
        self._orders = RecentOrders()
        self._first_sent = {}
        """For each order, the process that last sent it, and what that knew the first time."""
        self.binds_landed = 0
        world.server.listen(self._on_change)

    def uphold(self, promise, findings):
        for finding in findings:
            raise Broken(promise, f"at {self._world.now - self._world.start:g} s: {finding}")

    def note_decisions(self, writes):
        """Of one step, before any of them is sent."""
        self._binds = {each.target.uid: each.node for each, _ in writes if type(each) is Bind}
        self._past.sent_again = self._binds.keys() & self._past.sent
        self._past.sent.update(self._binds)
        self._past.last_sent_to |= self._binds
        for write, knowledge in writes:
            known = knowledge.objects
            self._note_order(write, knowledge)
            for uid in _prepared_by(write, known) & known.keys():
                self.planned_starts.note_room(known[uid])
            for judge in (self.outcomes, *self._judges):
                judge.note_decision(write, known)
            if type(write) is Patch:
                if write.target.kind.name == "Pod" and facts.is_victim(write.body):
                    self._note_chosen(write.target, known)
                self._judge_patch(write, known)
            elif type(write) in (Bind, Delete, Evict) and write.target.uid in known:
                self._judge_act(write, known[write.target.uid], facts.by_kind(known.values()))
        for uid in self._binds:
            self._past.nominations_at_bind[uid] = set(self._past.nominations)

    def note_landing(self, write, before, after, known):
        self.outcomes.note_landing(before, after)
        for judge in self._judges:
            judge.note_landing(write, before, after)
        if type(write) is Bind:
            self.binds_landed += 1
            self._judge_bound(after, known)
        elif after["kind"] == "Workload":
            if facts.has_quota(after) and not facts.has_quota(before):
                self.uphold("quota", promises.quota_is_kept(after, self._world.truth()))
        elif after["kind"] == "MachineDeployment":
            self.uphold("orders", promises.group_is_within_its_maximum(before, after))
            count = after["spec"]["replicas"] - before["spec"]["replicas"]
            self._judge_order(count, known, _order_of(write))
        elif after["kind"] == "Reservation" and facts.holder(after) != facts.holder(before):
            self._judge_held(after, known)

    def note_creation(self, body, known):
        if body.get("kind") == "NodeClaim":
            found = clouds.pool_is_within_its_limits(m.labels_of(body)[POOL], self._world.truth())
            self.uphold("orders", found)
            self._judge_order(1, known, m.name_of(body))

    def note_rest(self):
        for judge in self._judges:
            judge.note_rest()
        self.uphold("holds", clouds.held_nodes_are_guarded(self._world.truth()))
        self.uphold("leaks", clouds.no_drain_is_left(self._world.truth()))
        self.uphold("gangs", promises.gangs_are_whole(self._world.truth(), self._past))
        self.uphold("progress", promises.admitted_work_runs(self._world.truth(), self._past))

    def _note_chosen(self, ref, known):
        """A victim that has ended unseen makes way for its preemptor all the same."""
        self._chosen.add(ref.uid)
        found = self._world.server.find(ref)
        if ref.uid in known and (found is None or facts.has_left(found.body)):
            self._past.preempted_on.add(
                m.node_of(known[ref.uid]) or self._past.last_sent_to.get(ref.uid)
            )

    def _note_displacement(self, pod, node, scene):
        if promises.displaces_a_hold(pod, node, scene, self._past, self._latest_now):
            self._past.gave_way_on.add(node)

    def _note_order(self, write, known):
        line = self._world.line
        if (order := _order_of(write)) and self._first_sent.get(order, (None,))[0] is not line:
            self._first_sent[order] = line, known

    def _judge_order(self, count, known, order):
        """An order that is only tried again is for the pods that waited when it was first sent."""
        if count > 0:
            objects = [*self._first_sent[order][1].objects.values(), *known.objects.values()]
            scene, world = facts.by_kind(objects), self._world
            # The server lists no object that the simulation itself has implied, such as a Machine.
            truth = world.truth() | {"Machine": [each.body for each in world.server[Machine]]}
            self.uphold("orders", self._orders.note(count, scene, truth, world.now))

    def _judge_act(self, write, pod, known):
        if type(write) is Bind:
            self._past.sent_to[m.labels_of(pod).get(GANG)].add(write.node)
            self._note_displacement(pod, write.node, known)
            self.uphold("gangs", promises.gang_is_complete(pod, known, self._past))
            self.uphold("gangs", promises.gang_is_together(pod, self._binds, known, self._chosen))
            self.uphold("quota", promises.pod_was_admitted(pod, known))
            self.uphold("quota", promises.pod_is_on_its_flavor(pod, write.node, known))
        elif type(write) is Evict:
            self.uphold("moves", promises.move_has_a_place(pod, known))
            self.uphold("moves", clouds.drain_is_orderly(pod, known))
        # A pod that goes with its stopped Workload may bear the mark of an earlier eviction.
        elif (mark := facts.true(pod, "DisruptionTarget")) and not facts.true(pod, _STOPPED):
            self._judge_victim(pod, "gang goes whole" in mark["message"], known)

    def _judge_victim(self, pod, goes_whole, known):
        """Of a gang that goes whole, any member may be the one that is in the way.

        A deletion that is only tried again is not judged again: by then others may count on it.
        """
        if (version := (facts.uid_of(pod), pod["metadata"]["resourceVersion"])) in self._doomed:
            return
        self._doomed.add(version)
        gang = promises.gang_of_victim(pod) if goes_whole else None
        mates = [each for each in known["Pod"] if gang and promises.gang_of_victim(each) == gang]
        placed = (each for each in mates if m.node_of(each) and not m.is_finished(each))
        if not any(self._is_in_the_way_of_a_start(each, known) for each in (pod, *placed)):
            self.uphold("evictions", promises.eviction_makes_room(pod, known, self._past))
        if gang:
            self._past.cut.add(gang)

    def _is_in_the_way_of_a_start(self, victim, known):
        causes = (bookings.is_evicted_for_a_booking, bookings.is_evicted_for_a_plan)
        return any(each(victim, known, self._world.now + self._world.skew) for each in causes)

    def _judge_patch(self, write, known):
        conditions = m.dig(write.body, "status", "conditions", default=[])
        target = known.get(write.target.uid)
        if write.target.kind.name == "Reservation":
            self._past.rebooked.add((write.target.uid, m.dig(write.body, "status", "nodeName")))
        if "nominatedNodeName" in (status := write.body.get("status") or {}):
            self._past.last_nominated_to[write.target.uid] = status["nominatedNodeName"]
        if write.target.kind.name == "Workload" and is_pledged(write.body):
            self._past.pledged.add(write.target.uid)
        if nominated := m.dig(write.body, "status", "nominatedNodeName"):
            self._past.nominations.add((write.target.uid, nominated))
        if node := m.dig(write.body, "metadata", "annotations", _SELECTED_NODE):
            self._past.claims_sent_to[write.target.name] = node
        elif write.target.kind.name == "Pod" and conditions and self._has_pools:
            found = clouds.pod_has_one_buyer(target, conditions, facts.by_kind(known.values()))
            self.uphold("orders", found)
        elif write.target.kind.name == "Workload" and not facts.true(target, "Preempted"):
            for each in conditions:
                if (each["type"], each["status"]) == ("Preempted", "True"):
                    found = promises.preemptor_can_fit(
                        each, facts.by_kind(known.values()), self._past
                    )
                    self.uphold("evictions", found)
        elif False in facts.suspend_fields(write.body):
            self.uphold("quota", promises.job_was_admitted(target, facts.by_kind(known.values())))

    def _judge_bound(self, pod, known):
        scene = self._knowable(known)
        self._past.consumed[m.dig(pod, "metadata", "annotations", CONSUME)] += 1
        self._note_displacement(pod, m.node_of(pod), scene)
        self.uphold("room", promises.pod_fits(pod, scene))
        self.uphold("gangs", promises.job_is_in_its_domain(pod, scene))
        self.uphold("holds", promises.holds_are_kept(pod, scene, self._past, self._latest_now))
        self.uphold("holds", promises.nominations_are_kept(pod, scene, self._past))
        if uid := joined(pod, "uid"):
            self.uphold("holds", promises.is_used_once(uid, scene, self._past, known.bound))
            self._past.used_reservations[uid] = facts.uid_of(pod)

    def _judge_held(self, booked, known):
        if node := facts.holder(booked):
            seen = facts.named("Node", node, facts.by_kind(known.objects.values()))
            if seen and facts.uid_of(seen) not in map(facts.uid_of, self._world.truth()["Node"]):
                # The node was deleted while the status was on its way, and a namesake may be back.
                self._past.uprooted.add(facts.uid_of(booked))
            scene = self._knowable(known)
            self.uphold(
                "room", promises.reservations_fit(node, scene, self._past, self._latest_now)
            )

    @property
    def _latest_now(self):
        return self._world.now + max(0, self._world.skew)

    def _knowable(self, known):
        """The truth, but with the nodes as they were known, and no foreign pod that was not."""
        scene = self._world.truth()
        scene["Node"] = [each for each in known.objects.values() if each["kind"] == "Node"]
        scene["Pod"] = [
            pod
            for pod in scene["Pod"]
            if pod["spec"]["schedulerName"] != FOREIGN or pod["metadata"]["uid"] in known.objects
        ]
        return scene

    def _on_change(self, old, new):
        if old is None:
            return
        body = old.body
        if body["kind"] == "Pod":
            has_left = new is None or new.view.is_leaving or new.view.is_finished
            if has_left and GANG in m.labels_of(body):
                self._past.bereaved.add(m.labels_of(body)[GANG])
            # One that a user deletes before the mark lands has made way for a preemptor too.
            is_chosen = has_left and facts.uid_of(body) in self._chosen
            if is_chosen or (new is not None and facts.is_victim(new.body)):
                # A victim's own Bind may be in doubt.
                sent_to = self._past.last_sent_to.get(facts.uid_of(body))
                self._past.preempted_on.add(m.node_of(body) or sent_to)
        elif body["kind"] == "Node" and new is None:
            name = m.name_of(body)
            self._past.troubled.add(name)
            if name not in self._world.mishaps.lost:
                found = promises.node_was_empty(
                    name, self._world.truth(), self._past, self._latest_now
                )
                self.uphold("holds", found)
            booked = self._world.truth()["Reservation"]
            self._past.uprooted |= {facts.uid_of(r) for r in booked if facts.holder(r) == name}
