"""The claims of one applicant: those that have yet to get devices, and those that are fixed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.cluster.store import Store
from moorage.kube.device_claims import (
    ADMIN_ACCESS,
    DELETE_PROTECTION,
    IN_PLACE_OF,
    MOST_CONSUMERS,
    ResourceClaim,
    ResourceClaimTemplate,
    claim_name_of,
)
from moorage.kube.meta import Ref
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod, PodResourceClaim
from moorage.ledger.allocation import ClaimChoice
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.devices.claims import AllocatedClaims, key_of
from moorage.placement.devices.extended import (
    ExtendedRequest,
    backed_on,
    extended_claim_of,
    extended_requests,
    extended_spec,
)
from moorage.placement.devices.needs import ClaimNeed, Needs, selector_error

NOT_CREATED = "ResourceClaim not created yet"


class Wanted(NamedTuple):
    """A claim that has yet to get its devices."""

    claim: Ref | None
    """`None` for one that will be made from a template."""
    label: str
    """What messages call it."""
    need: ClaimNeed


@dataclass(slots=True)
class ClaimDemand:
    """All that one applicant asks of devices, as the claims stand just now."""

    fresh: list[Wanted] = field(default_factory=list)
    fixed: list[ClaimChoice] = field(default_factory=list)
    """The claims that are allocated, or that another occupant has chosen devices for."""
    extended: tuple[ExtendedRequest, ...] = ()
    extended_claim: Ref | None = None
    fault: str = ""
    """Why no node can serve it."""
    waits_for: str = ""
    """The message about a claim that does not exist yet."""
    is_typical: bool = True
    """Whether any pod of its shape would get the same answer."""

    def has(self, claim: Ref) -> bool:
        return any(each.claim == claim for each in self.fresh) or any(
            each.claim == claim for each in self.fixed
        )


class ClaimDemands:
    """Reads an applicant's claims. A stand-in, or a pod that lacks them yet, has its templates."""

    def __init__(self, store: Store, ledger: Ledger, needs: Needs, claims: AllocatedClaims) -> None:
        self._ledger = ledger
        self._needs = needs
        self._allocated = claims
        self._pods = store[Pod]
        self._claims = store[ResourceClaim]
        self._templates = store[ResourceClaimTemplate]
        self._namespaces = store[Namespace]
        self.class_by_resource: dict[str, str] = {}
        """For the classes that have an `extendedResourceName`."""
        self.askers: dict[str, list[Ref]] = {}
        """By UID, the pending pods that name or lack a claim, with what they have looked up."""
        self.askers_of: dict[Ref, dict[str, None]] = {}
        self.looked_up: dict[Ref, None] = {}
        """The templates, claims and namespaces that any other answer has depended on."""
        self.on_use: Callable[[], object] = lambda: None

    def of(self, who: Applicant) -> ClaimDemand:
        self.on_use()
        demand, pod = ClaimDemand(), self._pods.find(who.pod.ref)
        pending = pod if pod is not None and not pod.spec.node_name else None
        for entry in who.shape.claims:
            self._add_entry(demand, who.pod, pending, entry)
        if who.shape.is_backed:
            self._add_extended(demand, who.pod, pending)
        for _, label, need in demand.fresh:
            if fault := self._fault_of(need, label, who.pod.metadata.namespace):
                demand.fault = demand.fault or fault
                demand.is_typical &= fault == need.missing_class
        return demand

    def wanted_on(self, demand: ClaimDemand, row: Row) -> list[Wanted]:
        """Return the claims to allocate on a node, with one for the resources that it lacks."""
        if not demand.extended or not (requests := backed_on(demand.extended, row)):
            return demand.fresh
        need = self._needs.of(extended_spec(requests))
        return [*demand.fresh, Wanted(demand.extended_claim, "the extended resources", need)]

    def forget(self, uid: str) -> None:
        """Drop a pod that waits no longer."""
        for ref in self.askers.pop(uid, ()):
            del self.askers_of[ref][uid]
            if not self.askers_of[ref]:
                del self.askers_of[ref]

    def _note(self, ref: Ref, pending: Pod | None) -> None:
        if pending is None:
            self.looked_up[ref] = None
        elif (uid := pending.metadata.uid) not in self.askers_of.setdefault(ref, {}):
            self.askers_of[ref][uid] = None
            self.askers.setdefault(uid, []).append(ref)

    def _add_entry(
        self, demand: ClaimDemand, pod: Pod, pending: Pod | None, entry: PodResourceClaim
    ) -> None:
        namespace, is_named = pod.metadata.namespace, bool(entry.resource_claim_name)
        name = claim_name_of(pending, entry) if pending else entry.resource_claim_name or None
        if name == "":
            demand.is_typical = False
            return
        claim = self._claims.get(name, namespace) if name else None
        if name and (is_named or claim is None):
            self._note(key_of(namespace, name), pending)
        if claim is not None:
            self._add_claim(demand, pod, claim, is_named=is_named)
            return
        if pending is not None:
            missing = f'could not find ResourceClaim "{namespace}/{name}"' if name else NOT_CREATED
            demand.waits_for, demand.is_typical = demand.waits_for or missing, False
        if is_named:
            demand.fault = demand.fault or f'could not find ResourceClaim "{namespace}/{name}"'
            return
        ref = Ref(ResourceClaimTemplate.KIND, namespace, entry.resource_claim_template_name)
        self._note(ref, pending)
        if (template := self._templates.find(ref)) is not None:
            demand.fresh.append(Wanted(None, f"template {ref}", self._needs.of(template.spec.spec)))
        else:
            lacking = f'{NOT_CREATED}: could not find ResourceClaimTemplate "{ref}"'
            if not ref.name:
                lacking = f"resourceClaims entry {entry.name} names no claim and no template"
            demand.fault = demand.fault or lacking

    def _add_claim(
        self, demand: ClaimDemand, pod: Pod, claim: ResourceClaim, *, is_named: bool
    ) -> None:
        meta, uid = claim.metadata, pod.metadata.uid
        key = key_of(meta.namespace, meta.name)
        if is_named and demand.has(key):
            return
        owner, fault = meta.controller, ""
        others = self._other_users(key, uid) if is_named else []
        if meta.deletion_timestamp is not None:
            fault = f'resourceclaim "{meta.name}" is being deleted'
        elif not is_named and owner is not None and owner.uid not in ("", uid):
            fault = f"ResourceClaim {key} was not created for pod {pod.ref}"
        elif is_named and _is_full(claim, uid, others):
            fault = f'resourceclaim "{meta.name}" is in use by {MOST_CONSUMERS} pods, the limit'
        choice = self._allocated.choice_of(key)
        if is_named and choice is not None and choice.reach and self._is_vacated(claim, key, pod):
            choice = None
        elif choice is None and others:
            choice = next(each for each in others[0].allocation.claims if each.claim == key)
        if choice is not None:
            demand.fixed.append(choice)
        else:
            demand.fresh.append(Wanted(key, f"claim {key}", self._needs.of(claim.spec)))
        demand.fault = demand.fault or fault
        demand.is_typical &= not (fault or choice or is_named)

    def _is_vacated(self, claim: ResourceClaim, key: Ref, pod: Pod) -> bool:
        """Whether a claim will be cleared for this pod, by the end of the one that it replaces."""
        replaced, consumers = pod.metadata.annotations.get(IN_PLACE_OF), claim.status.reserved_for
        if len(consumers) != 1 or consumers[0].uid != replaced:
            return False
        old = self._allocated.consumer_pod(key.namespace, consumers[0])
        # Until the old pod leaves, a waiting pod that names the claim is no replacement: it shares.
        waiting = self.askers_of.get(key, {}).keys() - {pod.metadata.uid}
        seated = (each for each in self._ledger.allocated.get(key, ()) if type(each) is PlacedPod)
        return (
            DELETE_PROTECTION in claim.metadata.finalizers
            and all(each.pod.metadata.uid == replaced for each in seated)
            and not (waiting and old is not None and not old.is_leaving)
        )

    def _other_users(self, key: Ref, uid: str) -> list[Occupant]:
        """Return the pods and holds, other than this pod's, that have devices for a claim."""
        return [
            each
            for each in self._ledger.allocated.get(key, ())
            if each.standing
            and (each.standing.now or each.standing.soon)
            and each.pod.metadata.uid != uid
        ]

    def _add_extended(self, demand: ClaimDemand, pod: Pod, pending: Pod | None) -> None:
        demand.extended = extended_requests(pod.spec, self.class_by_resource)
        if not demand.extended:
            return
        if pending is not None:
            key = demand.extended_claim = extended_claim_of(pending)
            if choice := self._allocated.choice_of(key):
                demand.fixed.append(choice)
                demand.extended, demand.is_typical = (), False
                return
        need = self._needs.of(extended_spec(demand.extended))
        demand.fault = demand.fault or need.missing_class

    def _fault_of(self, need: ClaimNeed, label: str, namespace: str) -> str:
        if need.missing_class:
            return need.missing_class
        if need.unusable is not None:
            return selector_error(need.unusable, need.unusable.cel.fault, label)
        if need.is_admin:
            self._note(Ref(Namespace.KIND, "", namespace), None)
            found = self._namespaces.get(namespace)
            if found is None or found.metadata.labels.get(ADMIN_ACCESS) != "true":
                return (
                    f'{label}: adminAccess needs the label {ADMIN_ACCESS}: "true" on its namespace'
                )
        return ""


def _is_full(claim: ResourceClaim, uid: str, others: list[Occupant]) -> bool:
    if len(claim.status.reserved_for) + len(others) < MOST_CONSUMERS:
        return False
    uids = {each.uid for each in claim.status.reserved_for}
    seated = {each.pod.metadata.uid for each in others if type(each) is PlacedPod}
    return uid not in uids and len(uids | seated) >= MOST_CONSUMERS
