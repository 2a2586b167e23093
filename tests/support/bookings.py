"""Builds bookings, maintenance windows and pods with limits. Times are minutes from the start."""

from datetime import datetime, timedelta

from tests.support import builders as b
from tests.support.reservations import reservation

STARTS_AT = "moorage.dev/starts-at"
FROM, UNTIL = "moorage.dev/maintenance-from", "moorage.dev/maintenance-until"


def time_at(minutes):
    moment = datetime.fromisoformat("2030-01-01T00:00:00Z") + timedelta(minutes=minutes)
    return moment.isoformat().replace("+00:00", "Z")


def booking(name, start, *, cpu=4, ttl="1h", **rest):
    return reservation(name, annotations={STARTS_AT: time_at(start)}, cpu=cpu, ttl=ttl, **rest)


def limited(name, minutes, **rest):
    rest.setdefault("terminationGracePeriodSeconds", 0)
    return b.pod(name, activeDeadlineSeconds=round(minutes * 60), restartPolicy="Never", **rest)


def under_maintenance(node, start, until=None):
    window = {FROM: time_at(start)} | ({} if until is None else {UNTIL: time_at(until)})
    return node | {"metadata": node["metadata"] | {"annotations": window}}
