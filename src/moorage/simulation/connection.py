"""The engine's line to the in-memory server: its watch, and the answers to its writes."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from moorage.kube.decode import from_dict
from moorage.kube.device_claims import ResourceClaim
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Fields, Json, Ref
from moorage.kube.pod import Pod, PodStatus
from moorage.kube.policy import PodDisruptionBudget
from moorage.kube.writes import (
    DONE,
    Bind,
    Call,
    Create,
    Delete,
    Event,
    Evict,
    Outcome,
    Patch,
    Read,
    Result,
    Write,
)
from moorage.simulation import pod_status
from moorage.simulation.claim_rules import checked_write
from moorage.simulation.merging import dig, merged, without
from moorage.simulation.server import ApiServer, Exists
from moorage.simulation.shelf import Stored

_SKIPPED = Outcome(Result.SKIPPED)


class Watch:
    """Collects changes. Of several to one object it keeps the last, as a fresh list would."""

    def __init__(self, server: ApiServer, types: Iterable[type[ApiObject]]) -> None:
        self._types = frozenset(types)
        self._changed: dict[str, Stored[Any]] = {}
        self._deleted: list[Ref] = []
        for type_ in self._types:
            server[type_].listen(self._note)
        server.forget_listeners.append(self._note_forgotten)
        for type_ in types:
            self._changed |= {each.view.metadata.uid: each for each in server[type_]}

    def drain(self) -> tuple[list[Ref], list[ApiObject]]:
        """What has gone, and what is new or changed. Objects come in the order of the input."""
        deleted, changed = self._deleted, sorted(self._changed.values(), key=attrgetter("rank"))
        self._deleted, self._changed = [], {}
        return deleted, [each.view for each in changed if type(each.view) in self._types]

    def _note(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if new is not None:
            self._changed[new.view.metadata.uid] = new
        elif old is not None:
            self._changed.pop(old.view.metadata.uid, None)
            self._deleted.append(old.ref)

    def _note_forgotten(self, old: Stored[Any]) -> None:
        self._note(old, None)


class Connection:
    """Carries out writes, and answers as kube-apiserver does."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._schedule = pod_status.Transition(pod_status.scheduled)
        self.skipped_calls: Counter[tuple[str, str]] = Counter()
        """By plugin and extension point."""

    def carry_out(self, write: Write) -> Outcome | None:
        """Apply one write, and return its outcome. An Event has none."""
        if isinstance(write, Event):
            self._server.record(write)
            return None
        if isinstance(write, Call):
            self.skipped_calls[write.plugin, write.point] += 1
            return _SKIPPED
        try:
            return self._create(write) if isinstance(write, Create) else self._change(write)
        except BadValue as fault:
            return Outcome(Result.REFUSED, str(fault), 422)

    def _change(self, write: Bind | Patch | Delete | Evict | Read) -> Outcome:
        ref = write.target
        found = self._server.shelf(ref.kind).by_name.get((ref.namespace, ref.name))
        if found is None:
            return Outcome(Result.GONE, f'{ref.kind.resource} "{ref.name}" not found', 404)
        if ref.uid and ref.uid != found.view.metadata.uid:
            return _conflict(ref, "it has another UID")
        if isinstance(write, Read):
            return Outcome(Result.DONE, stored=found.view)
        if isinstance(write, Bind):
            return self._bind(write, found)
        if isinstance(write, Patch):
            return self._patch(write, found)
        version = found.view.metadata.resource_version
        if isinstance(write, Delete) and write.resource_version not in ("", version):
            return _conflict(ref, "the object has been modified")
        if isinstance(write, Evict) and (refusal := self._spend_budget(found.view)):
            return refusal
        if ref.kind is Pod.KIND:
            why = "EvictionByEvictionAPI" if isinstance(write, Evict) else ""
            self._server.evict(found, write.grace_seconds, why)
        else:
            self._server.delete(found, write.grace_seconds)
        return DONE

    def _create(self, write: Create) -> Outcome:
        kind = write.kind
        body = {"apiVersion": kind.api_version(), "kind": kind.name, **merged({}, write.body)}
        if not (dig(body, "metadata", "name") or dig(body, "metadata", "generateName")):
            raise BadValue("name or generateName is required", "metadata.name")
        if kind.crd.has_status:
            body.pop("status", None)
        try:
            return Outcome(Result.DONE, stored=self._server.create(body).view)
        except Exists as error:
            return Outcome(Result.CONFLICT, str(error), 409)

    def _bind(self, write: Bind, old: Stored[Pod]) -> Outcome:
        pod, server = old.view, self._server
        if pod.spec.node_name:
            return _conflict(write.target, f'it is already assigned to node "{pod.spec.node_name}"')
        if pod.is_leaving or pod.spec.scheduling_gates:
            return _conflict(write.target, "it is being deleted, or has scheduling gates")
        status, typed = self._schedule(old.body["status"], server.clock.now)
        body = {**old.body, "spec": {**old.body["spec"], "nodeName": write.node}, "status": status}
        pod = replace(pod, spec=replace(pod.spec, node_name=write.node), status=typed)
        if write.annotations:
            server.placing_annotations.update(write.annotations)
            body["metadata"] = merged(body["metadata"], {"annotations": write.annotations})
            annotations = pod.metadata.annotations | write.annotations
            pod = replace(pod, metadata=replace(pod.metadata, annotations=annotations))
        server.amend(old, body, pod)
        return DONE

    def _patch(self, write: Patch, old: Stored[Any]) -> Outcome:
        if write.resource_version not in ("", old.view.metadata.resource_version):
            return _conflict(write.target, "the object has been modified")
        if write.subresource == "scale":
            self._server.patch(old, {"spec": {"replicas": dig(write.body, "spec", "replicas")}})
            return DONE
        if write.subresource == "status" and not old.kind.crd.has_status:
            return Outcome(Result.GONE, f"{old.kind.resource} has no status subresource", 404)
        if (status := _new_status(write, old)) is not None:
            return Outcome(Result.DONE, stored=self._server.set_status(old, status).view)
        patch = _reachable(write, old)
        body = merged(old.body, patch, strategic=write.strategic)
        if old.kind is ResourceClaim.KIND:
            body = checked_write(old.body, body, to_status=write.subresource == "status")
        if old.kind is Pod.KIND and patch.keys() == {"status"} and body != old.body:
            status = body["status"]
            new = self._server.set_pod_status(old, status, from_dict(PodStatus, status))
        else:
            new = self._server.update(old, body)
        return Outcome(Result.DONE, stored=new.view)

    def _spend_budget(self, pod: Pod) -> Outcome | None:
        """The Eviction API's refusal, if there is one."""
        if pod.status.phase == "Pending" or pod.is_finished or pod.is_leaving:
            return None
        budgets = [
            each
            for each in self._server[PodDisruptionBudget]
            if each.view.metadata.namespace == pod.metadata.namespace
            and each.view.spec.selector is not None
            and each.view.spec.selector.compiled().matches(pod.metadata.labels)
        ]
        if not budgets:
            return None
        if len(budgets) > 1:
            message = "This pod has more than one PodDisruptionBudget, which eviction cannot honour"
            return Outcome(Result.REFUSED, message, 500)
        spec, status = budgets[0].view.spec, budgets[0].view.status
        is_whole = status.current_healthy >= status.desired_healthy
        if not pod_status.is_ready(pod) and (
            is_whole or spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        ):
            return None
        if status.disruptions_allowed < 1:
            message = "Cannot evict pod as it would violate the pod's disruption budget."
            return Outcome(Result.REFUSED, message, 429)
        left = status.disruptions_allowed - 1
        self._server.patch(budgets[0], {"status": {"disruptionsAllowed": left}})
        return None


def _new_status(write: Patch, old: Stored[Any]) -> Json | None:
    """Return the patched status of a custom object, if nothing else needs a look."""
    given = write.body.get("status") if write.subresource == "status" else None
    if type(given) is not dict or not old.kind.custom or old.kind is ResourceClaim.KIND:
        return None
    if not isinstance(getattr(old.view, "status", None), Fields):
        return None
    return merged(old.body.get("status"), given, strategic=write.strategic)


def _reachable(write: Patch, old: Stored[Any]) -> Json:
    """The part of a patch that its endpoint writes. The rest is dropped in silence."""
    if write.subresource == "status":
        parts = ("status",) if old.kind.custom else ("status", "metadata")
        return {key: write.body[key] for key in parts if key in write.body}
    return without(write.body, ("status",)) if old.kind.crd.has_status else write.body


def _conflict(ref: Ref, why: str) -> Outcome:
    message = f'Operation cannot be fulfilled on {ref.kind.resource} "{ref.name}": {why}'
    return Outcome(Result.CONFLICT, message, 409)
