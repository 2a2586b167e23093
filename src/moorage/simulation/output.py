"""The final state of a simulated cluster, as manifests."""

from collections.abc import Iterator

from moorage.kube.meta import Json
from moorage.kube.times import format_time
from moorage.kube.writes import Event
from moorage.simulation.server import ApiServer


def final_objects(server: ApiServer) -> Iterator[Json]:
    """Every object, then the Events. They share parts, so never change one."""
    for stored in sorted(server, key=lambda each: each.rank or server.version):
        yield stored.body
    for event, when, version in server.events:
        yield _event_json(event, format_time(when), version)


def _event_json(event: Event, time: str, version: int) -> Json:
    kind, namespace, name, uid = event.target
    about = {"apiVersion": kind.api_version(), "kind": kind.name, "name": name, "uid": uid}
    if namespace:
        about["namespace"] = namespace
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{name}.{version:x}",
            "namespace": namespace or "default",
            "resourceVersion": str(version),
            "creationTimestamp": time,
        },
        "involvedObject": about,
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "action": event.action,
        "reportingComponent": event.source,
        "count": 1,
        "firstTimestamp": time,
        "lastTimestamp": time,
    }
