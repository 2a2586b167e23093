"""The Reservation that records a move, and the annotation that lets a successor resume it."""

import hashlib

import msgspec

from moorage.disruption.moves.move import Move, MoveCause
from moorage.kube.decode import from_annotation
from moorage.kube.encode import to_json
from moorage.kube.meta import ApiObject, Fields, Json, ObjectMeta, OwnerReference
from moorage.kube.migration import MOVE, DeleteOptions
from moorage.kube.pod import Pod
from moorage.kube.reservation import ORDER, Reservation


class MoveRecord(Fields, frozen=True):
    """The content of the annotation."""

    namespace: str
    pod: str
    uid: str
    source: str
    destination: str = ""
    controller: OwnerReference | None = None
    profile: str = ""
    plugin: str = ""
    reason: str = ""
    grace_seconds: int | None = None
    job: str = ""
    """The PodMigrationJob that carries it out, if one does."""
    unit: str = ""
    """The unit that it makes room for, if any."""

    @classmethod
    def of(cls, move: Move, job: str = "") -> "MoveRecord":
        meta, cause = move.pod.metadata, move.cause
        return cls(
            namespace=meta.namespace,
            pod=meta.name,
            uid=meta.uid,
            source=move.source.name,
            destination=move.destination.name if move.destination else "",
            controller=meta.controller,
            profile=cause.profile,
            plugin=cause.asker,
            reason=cause.reason,
            grace_seconds=move.delete_options.grace_period_seconds,
            job=job,
            unit=move.set.unit if move.set else "",
        )

    @property
    def annotation(self) -> dict[str, str]:
        return {MOVE: msgspec.json.encode(self).decode()}

    @property
    def cause(self) -> MoveCause:
        return MoveCause(self.plugin, self.reason, DeleteOptions(self.grace_seconds), self.profile)

    def stand_in(self) -> Pod:
        """Return what is known of the pod, for when it is gone."""
        owners = (self.controller,) if self.controller else ()
        meta = ObjectMeta(self.pod, self.namespace, self.uid, owner_references=owners)
        return Pod(metadata=meta)


def record_on(holder: ApiObject) -> MoveRecord | None:
    return from_annotation(MoveRecord, holder.metadata.annotations.get(MOVE, ""))


def name_for(move: Move) -> str:
    """Name one try of a move, as the last try's objects may still be there."""
    attempt = f"{move.uid} {move.began_at} {move.destination.name if move.destination else ''}"
    return "move-" + hashlib.sha256(attempt.encode()).hexdigest()[:20]


def reservation_json(name: str, pod: Pod, ttl: str, now: float, given: Json | None = None) -> Json:
    """Return a single-use Reservation for the pod's replacement, or for a pod with no node.

    `given` is a user's template, whose fields win.
    """
    meta, own = (given or {}).get("metadata", {}), (given or {}).get("spec", {})
    labels = {
        "app.kubernetes.io/created-by": "koord-descheduler",
        ORDER: str(int(now * 1000)),
    }
    spec = {"template": _template(pod), "owners": [_owner(pod)], "allocateOnce": True}
    return {
        "apiVersion": Reservation.KIND.api_version(),
        "kind": Reservation.KIND.name,
        "metadata": {
            "name": name,
            "labels": labels | meta.get("labels", {}),
            "annotations": dict(meta.get("annotations", {})),
        },
        "spec": spec | ({"ttl": ttl} if ttl else {}) | own | {"allocateOnce": True},
    }


def as_move(reservation: Json, record: MoveRecord) -> Json:
    """Mark a Reservation as a move's, and pin it if the destination is known."""
    reservation["metadata"]["annotations"] |= record.annotation
    if record.destination:
        template = reservation["spec"]["template"]
        pinned = template.get("spec", {}) | {"nodeName": record.destination}
        reservation["spec"]["template"] = template | {"spec": pinned}
    return reservation


def _template(pod: Pod) -> Json:
    spec = to_json(msgspec.structs.replace(pod.spec, node_name="", scheduling_group=None))
    if pod.spec.node_name:
        elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": [pod.spec.node_name]}
        nodes = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        required = nodes.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        for term in required.setdefault("nodeSelectorTerms", [{}]):
            term.setdefault("matchFields", []).append(dict(elsewhere))
    meta = {"namespace": pod.metadata.namespace, "labels": dict(pod.metadata.labels)}
    return {"metadata": meta, "spec": spec}


def _owner(pod: Pod) -> Json:
    meta = pod.metadata
    if meta.controller is not None and pod.spec.node_name:
        return {"controller": to_json(meta.controller) | {"namespace": meta.namespace}}
    return {"object": pod_reference(pod)}


def pod_reference(pod: Pod) -> Json:
    meta = pod.metadata
    return {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
