"""Play the ResourceClaim controller, and the drivers that report on binding conditions."""

from functools import partial
from typing import Any

from moorage.kube.decode import from_dict
from moorage.kube.device_claims import (
    DELETE_PROTECTION,
    POD_CLAIM_NAME,
    ResourceClaim,
    ResourceClaimTemplate,
)
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.meta import Json, Ref
from moorage.kube.pod import Pod, PodStatus
from moorage.simulation import pod_status
from moorage.simulation.actors.queue import Chores, Reconciler, is_frozen
from moorage.simulation.annotations import ATTACH_TIME, seconds_in
from moorage.simulation.claim_rules import DEVICE_FIELDS, device_key, reserved_for, results_of
from moorage.simulation.merging import dig, without
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored, owner_reference

Claim = Stored[ResourceClaim]
Key = tuple[str, str]
"""A namespace and a name."""


class ResourceClaims:
    """Makes pods' claims from templates, and frees or deletes the claims of pods that are done."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._pods, self._claims = server[Pod], server[ResourceClaim]
        self._is_started = False
        self._claims_of: dict[Key, dict[str, None]] = {}
        """By pod, the claims that it owns or is listed in."""
        self._waiting: dict[tuple[str, str, str], dict[str, None]] = {}
        """The pods that act on news of a template or claim, by its kind, namespace and name."""
        self._changed_pods = Chores(server, self._serve_pods)
        self._reconciler = Reconciler(server, ResourceClaim.KIND, self._reconcile)
        self._claims.listen(self._on_claim)
        server[ResourceClaimTemplate].listen(lambda old, new: self._wake_pods(old or new))

    def _wake_pods(self, changed: Any) -> None:
        if not self._is_started:
            # A cluster without claims pays nothing for each pod.
            self._is_started = True
            self._pods.listen(self._on_pod)
            for pod in self._pods:
                self._on_pod(None, pod)
        kind, namespace, name, _ = changed.ref
        for pod_name in self._waiting.pop((kind.name, namespace, name), ()):
            self._changed_pods.add((namespace, pod_name))

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        latest = new or old
        assert latest is not None
        key = namespace, _ = latest.view.metadata.namespace, latest.view.metadata.name
        if new is None or old is None or _is_done(new.view):
            for name in self._claims_of.get(key, ()):
                self._reconciler.wake(namespace, name)
        if new is not None and new.view.spec.resource_claims:
            self._changed_pods.add(key)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if old is not None:
            for key in _pods_named_in(old):
                del self._claims_of[key][old.view.metadata.name]
                if not self._claims_of[key]:
                    del self._claims_of[key]
        if new is not None:
            for key in _pods_named_in(new):
                self._claims_of.setdefault(key, {})[new.view.metadata.name] = None
        self._wake_pods(old or new)

    def _serve_pods(self, keys: list[Key]) -> None:
        for key in keys:
            pod = self._pods.by_name.get(key)
            if pod is not None and not pod.view.is_finished and not pod.view.is_leaving:
                self._serve(pod)

    def _serve(self, pod: Stored[Pod]) -> None:
        """Make the claims that a pod lacks, and list a bound pod in those that are allocated."""
        given = pod.body["status"].get("resourceClaimStatuses") or ()
        before = {each.get("name", ""): each.get("resourceClaimName") for each in given}
        after = dict(before)
        for entry in pod.body["spec"].get("resourceClaims") or ():
            name = entry.get("name", "")
            if entry.get("resourceClaimName"):
                self._follow(pod, entry["resourceClaimName"])
            elif (recorded := before.get(name, "")) is not None and (
                claim := self._generated(pod, entry, recorded)
            ):
                after[name] = claim.view.metadata.name
                self._follow(pod, after[name])
        if after != before:
            listed = [
                {"name": name} | ({"resourceClaimName": claim_name} if claim_name else {})
                for name, claim_name in after.items()
            ]
            status = {**pod.body["status"], "resourceClaimStatuses": listed}
            self._server.set_pod_status(pod, status, from_dict(PodStatus, status))

    def _generated(self, pod: Stored[Pod], entry: Json, recorded: str) -> Claim | None:
        """Return the pod's claim for one entry, which is made if its template is there."""
        server, (_, namespace, pod_name, _) = self._server, pod.ref
        if (claim := self._claims.get(recorded, namespace)) is not None:
            return claim
        for name in self._claims_of.get((namespace, pod_name), ()):
            claim = self._claims.by_name[namespace, name]
            meta = claim.view.metadata
            is_own = meta.controller is not None and meta.controller.uid == pod.ref.uid
            if is_own and meta.annotations.get(POD_CLAIM_NAME) == entry.get("name"):
                return claim
        if recorded and pod.view.spec.node_name:
            server.note("a running pod's ResourceClaim is not in the input; its devices seem free")
            return None
        template_name = entry.get("resourceClaimTemplateName", "")
        if (template := server[ResourceClaimTemplate].get(template_name, namespace)) is None:
            self._wait(pod, ResourceClaimTemplate.KIND.name, template_name)
            return None
        if pod.view.spec.node_name:
            server.note("a pod that is given a nodeName gets no devices for its claims")
        return server.create(_claim_from(template.body, pod, entry.get("name", "")), pod.rank)

    def _wait(self, pod: Stored[Pod], kind: str, name: str) -> None:
        meta = pod.view.metadata
        self._waiting.setdefault((kind, meta.namespace, name), {})[meta.name] = None

    def _follow(self, pod: Stored[Pod], name: str) -> None:
        self._wait(pod, ResourceClaim.KIND.name, name)
        meta = pod.view.metadata
        claim = self._claims.get(name, meta.namespace)
        if claim is None or not pod.view.spec.node_name or claim.view.metadata.deletion_timestamp:
            return
        listed = reserved_for(claim.body)
        is_listed = any(each.get("uid") == meta.uid for each in listed)
        if dig(claim.body, "status", "allocation") and not is_listed:
            # A file may list the pod without the UID that it has been given since.
            others = [each for each in listed if not _is_pod(each) or each.get("name") != meta.name]
            own = {"resource": "pods", "name": meta.name, "uid": meta.uid}
            self._server.patch(claim, {"status": {"reservedFor": [*others, own]}})

    def _reconcile(self, claim: Claim) -> None:
        server, meta = self._server, claim.view.metadata
        listed = reserved_for(claim.body)
        staying = [each for each in listed if not self._has_left(meta.namespace, each)]
        if staying:
            if len(staying) < len(listed):
                server.patch(claim, {"status": {"reservedFor": staying}})
            return
        if DELETE_PROTECTION in meta.finalizers and (listed or meta.deletion_timestamp):
            status = without(claim.body.get("status", {}), ("reservedFor", "allocation", "devices"))
            claim = server.update(claim, {**claim.body, "status": status})
            others = [each for each in meta.finalizers if each != DELETE_PROTECTION]
            server.patch(claim, {"metadata": {"finalizers": others or None}})
        elif listed:
            server.patch(claim, {"status": {"reservedFor": None}})
            if not meta.controller:
                server.note(f"a ResourceClaim without {DELETE_PROTECTION} is never freed")
        elif (owner := meta.controller) and owner.is_of(Pod.KIND) and not meta.deletion_timestamp:
            # The garbage collector sees to the claims of a pod that is gone.
            pod = server.find(Ref(Pod.KIND, meta.namespace, owner.name, owner.uid))
            if pod is not None and _is_done(pod.view):
                server.delete(claim)

    def _has_left(self, namespace: str, consumer: Json) -> bool:
        if not _is_pod(consumer):
            return False
        ref = Ref(Pod.KIND, namespace, consumer.get("name", ""), consumer.get("uid", ""))
        pod = self._server.find(ref)
        return pod is None or _is_done(pod.view)


class Attachments:
    """Reports a device's binding conditions as met, `attach-time` after it was allocated."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._allocations: dict[str, int] = {}
        """How often each claim with such devices has been allocated, by UID."""
        self._allocated = Chores(server, self._start)
        server[ResourceClaim].listen(self._on_claim)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if new is None or (old is not None and results_of(old.body)):
            return
        if any(each.get("bindingConditions") for each in results_of(new.body)):
            self._allocations[new.ref.uid] = self._allocations.get(new.ref.uid, 0) + 1
            self._allocated.add(new.ref)

    def _start(self, refs: list[Ref]) -> None:
        server = self._server
        for claim in filter(None, map(server.find, refs)):
            for result in results_of(claim.body):
                if result.get("bindingConditions") and not is_frozen(server, claim):
                    self._plan(claim.ref, result)

    def _plan(self, ref: Ref, result: Json) -> None:
        if (seconds := self._attach_seconds(result)) is not None:
            report = partial(self._report, ref, self._allocations[ref.uid], result)
            self._server.clock.after(seconds, report, awaited=True)
        else:
            self._server.note(
                f"no driver reports the binding conditions of {result['driver']}'s devices; "
                f"annotate their ResourceSlices with {ATTACH_TIME}"
            )

    def _attach_seconds(self, result: Json) -> float | None:
        for each in self._server[ResourceSlice]:
            spec = each.body["spec"]
            if (spec.get("driver"), dig(spec, "pool", "name")) == device_key(result)[:2] and any(
                device.get("name") == result["device"] for device in spec.get("devices") or ()
            ):
                return seconds_in(each.view.metadata.annotations, ATTACH_TIME)
        return None

    def _report(self, ref: Ref, attempt: int, result: Json) -> None:
        server = self._server
        claim = server.find(ref)
        if claim is None or self._allocations[ref.uid] != attempt or not results_of(claim.body):
            return
        report = {key: value for key, value in result.items() if key in DEVICE_FIELDS}
        report["conditions"] = [
            pod_status.condition(each, "True", server.clock.now, reason="Attached", message="")
            for each in result["bindingConditions"]
        ]
        given = claim.body["status"].get("devices") or ()
        others = [each for each in given if device_key(each) != device_key(result)]
        server.patch(claim, {"status": {"devices": [*others, report]}})


def _is_done(pod: Pod) -> bool:
    return pod.is_finished or (pod.is_leaving and not pod.spec.node_name)


def _is_pod(consumer: Json) -> bool:
    return consumer.get("resource") == "pods" and not consumer.get("apiGroup")


def _pods_named_in(claim: Claim) -> dict[Key, None]:
    meta = claim.view.metadata
    names = [each.get("name", "") for each in reserved_for(claim.body) if _is_pod(each)]
    if (owner := meta.controller) is not None and owner.is_of(Pod.KIND):
        names.append(owner.name)
    return {(meta.namespace, name): None for name in names}


def _claim_from(template: Json, pod: Stored[Pod], entry: str) -> Json:
    given = dig(template, "spec", "metadata") or {}
    meta = {
        "generateName": f"{pod.ref.name}-{entry}-",
        "namespace": pod.ref.namespace,
        "annotations": {**(given.get("annotations") or {}), POD_CLAIM_NAME: entry},
        "ownerReferences": [owner_reference(pod)],
    }
    if labels := given.get("labels"):
        meta["labels"] = labels
    return {
        "apiVersion": ResourceClaim.KIND.api_version(),
        "kind": ResourceClaim.KIND.name,
        "metadata": meta,
        "spec": dig(template, "spec", "spec") or {},
        "status": {},
    }
