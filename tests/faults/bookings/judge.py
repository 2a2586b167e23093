"""Holds moorage to the promises of bookings and maintenance windows."""

from moorage.kube.writes import Bind
from tests.faults import facts
from tests.faults.bookings import audit
from tests.support import manifests as m


class BookingJudge:
    """Hears of each write from the referee, and gives what it finds wrong to `uphold`."""

    def __init__(self, world, past, uphold):
        self._world, self._past, self._uphold = world, past, uphold

    def note_decision(self, write, known):
        if type(write) is not Bind or not (pod := known.get(write.target.uid)):
            return
        if self._world.server.find(write.target) is None:
            # It takes no room, and the owners that tied it to a Workload may be gone too.
            return
        if write.target.uid not in self._past.sent_again and write.node not in self._past.troubled:
            now, scene = self._world.now + self._world.skew, facts.by_kind(known.values())
            self._uphold("bookings", audit.pod_minds_what_is_ahead(pod, write.node, scene, now))

    def note_landing(self, write, before, after):
        world = self._world
        if after["kind"] == "Workload" and facts.has_quota(after) and not facts.has_quota(before):
            self._uphold("bookings", audit.places_mind_maintenance(after, world.truth()))
        if after["kind"] in ("Reservation", "Workload"):
            found = audit.booked_quota_is_kept(world.truth(), world.now, self._past.troubled)
            self._uphold("booked quota", found)
        if after["kind"] != "Reservation":
            return
        if (node := m.dig(after, "status", "nodeName")) not in self._past.troubled:
            self._uphold("bookings", audit.bookings_fit(node, world.truth()))
        if facts.holder(after) and world.now + audit.SKEW_SECONDS < audit.start_of(after):
            self._uphold("bookings", [f"{m.name_of(after)} is Available before its start"])

    def note_rest(self):
        scene = self._world.truth()
        left = (each for node in scene["Node"] for each in audit.waiting_on(m.name_of(node), scene))
        self._uphold("bookings", (f"{m.name_of(each)} never starts" for each in left))
