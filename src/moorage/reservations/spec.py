"""What a Reservation asks for, parsed once for each edit."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.cluster import Cluster
from moorage.holds.hold_set import Span
from moorage.kube import reservation as api
from moorage.kube.booking import STARTS_AT
from moorage.kube.decode import from_annotation, from_dict, from_json
from moorage.kube.device_claims import in_place_of
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.limits import ANNOTATION, RESOURCE_NAMES, TAINTS
from moorage.kube.meta import Fields, ObjectMeta
from moorage.kube.migration import MOVE
from moorage.kube.planning import PLANNED_START
from moorage.kube.pod import DEFAULT_SCHEDULER, SHARE, Pod, PodSpec, PodTemplateSpec
from moorage.kube.pod_group import GangKey, gang_key
from moorage.kube.policy import SYSTEM_PRIORITIES, PriorityClass
from moorage.kube.reservation import Reservation
from moorage.kube.taints import Taint
from moorage.kube.times import format_time, parse_duration, parse_zoned_time, seconds_of
from moorage.reservations.matching.owners import OwnerEntry, read_owners

T = TypeVar("T")

HIGHEST_PRIORITY = 2**31 - 1

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)
_RESTRICTED = "Restricted"


class Expiry(NamedTuple):
    """When a Reservation expires, and what its status will say then."""

    at: float
    message: str
    warning: str = ""
    """Set if that is sooner than its `expires` leads one to think."""


class _RestrictedOptions(Fields, frozen=True):
    """The annotation that lists the resources to which `Restricted` applies."""

    resources: tuple[str, ...] = ()


@dataclass(slots=True)
class Spec:
    """One Reservation's spec and annotations, parsed.

    A fault spoils only its own part, so a bad edit never frees room that is booked.
    """

    stand_in: Pod
    is_move: bool
    order: float
    is_restricted: bool
    gang: GangKey | None
    has_priority: bool = False
    """If so it queues among the pods, and else before them."""
    owners: tuple[OwnerEntry, ...] = ()
    taints: tuple[Taint, ...] = ()
    restricted_to: tuple[str, ...] = ()
    starts_at: float | None = None
    expiry: Expiry | None = None
    invalid: str = ""
    """Why it cannot be placed."""
    unusable: str = ""
    """Why it fits no pod."""

    @property
    def span(self) -> Span:
        """From when and until when it keeps its room."""
        start = -math.inf if self.starts_at is None else self.starts_at
        return Span(start, self.expiry.at if self.expiry else math.inf)

    @property
    def scheduler_name(self) -> str:
        return self.stand_in.spec.scheduler_name


def read_spec(reservation: Reservation, cluster: Cluster) -> Spec:
    given, meta = reservation.spec, reservation.metadata
    faults = _omissions(reservation)
    try:
        template = given.read_template()
    except BadValue as error:
        faults.append(str(error))
        template = PodTemplateSpec(spec=PodSpec(scheduler_name=_scheduler_in(given.raw_template)))
    is_move = MOVE in meta.annotations
    if not is_move and any(each.resource_claim_name for each in template.spec.resource_claims):
        faults.append("unsupported: a resourceClaimName; use a resourceClaimTemplateName")
    stand_in = _stand_in(reservation, template, cluster)
    if is_move and (moved := from_annotation(ObjectMeta, meta.annotations[MOVE])):
        stand_in = in_place_of(stand_in, moved.uid)
    spec = Spec(
        stand_in,
        is_move,
        -math.inf if is_move else _integer(meta.labels.get(api.ORDER)) or math.inf,
        given.allocate_policy == _RESTRICTED,
        None if is_move else gang_key(stand_in),
    )
    for read in (_read_priority, _read_start, _read_expiry, _read_admission):
        try:
            read(spec, reservation, cluster)
        except BadValue as error:
            faults.append(str(error))
            if read is _read_admission:
                spec.unusable = str(error)
    try:
        spec.owners = () if spec.unusable else read_owners(given.owners)
    except BadValue as error:
        spec.unusable = str(error)
    spec.invalid = "; ".join(faults)
    return spec


def given_annotations(meta: ObjectMeta) -> Mapping[str, str]:
    """Return the annotations, less moorage's own records, as these are no edits."""
    records = (api.NOMINATED, SHARE, PLANNED_START)
    return {key: text for key, text in meta.annotations.items() if key not in records}


def read_annotation(type_: type[T], annotations: Mapping[str, str], key: str) -> T | None:
    """Decode an annotation's JSON; `None` if there is none. Raises `BadValue`."""
    if not (text := annotations.get(key)):
        return None
    if excess := ANNOTATION.excess(len(text)):
        raise BadValue(excess, f"annotation {key}")
    try:
        return from_json(type_, text.encode(errors="replace"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadValue(f"this is not JSON ({error}); correct it", f"annotation {key}") from None
    except BadValue as error:
        raise BadValue(str(error), f"annotation {key}") from None


def _omissions(reservation: Reservation) -> list[str]:
    given, faults = reservation.spec, []
    if given.raw_template is None:
        faults.append("the reservation misses the template spec")
    if not given.owners:
        faults.append("the reservation misses the owner spec")
    if given.pre_allocation and (mode := given.pre_allocation_policy.mode) not in ("", "Default"):
        faults.append(f"unsupported: spec.preAllocationPolicy.mode {shown(mode)}")
    return faults


def _scheduler_in(template: Any) -> str:
    """Find the scheduler name in a template that cannot be read, so that somebody says so."""
    spec = template.get("spec") if isinstance(template, dict) else None
    name = spec.get("schedulerName") if isinstance(spec, dict) else None
    return name if isinstance(name, str) else DEFAULT_SCHEDULER


def _stand_in(reservation: Reservation, template: PodTemplateSpec, cluster: Cluster) -> Pod:
    own, inner = reservation.metadata, template.metadata
    meta = replace(
        inner,
        namespace=inner.namespace or "default",
        name=own.name,
        uid=own.uid,
        creation_timestamp=own.creation_timestamp,
        deletion_timestamp=None,
        labels=inner.labels | own.labels,
        annotations={**inner.annotations, **given_annotations(own), api.STAND_IN: "true"},
    )
    return Pod(spec=cluster.templates.defaulted(template.spec, meta.namespace), metadata=meta)


def _read_priority(spec: Spec, _: Reservation, cluster: Cluster) -> None:
    pod = spec.stand_in
    priority = pod.spec.priority
    policy = pod.spec.preemption_policy
    name = pod.spec.priority_class_name
    if name and (found := cluster.store[PriorityClass].get(name)) is not None:
        priority = found.value if priority is None else priority
        policy = policy or ("Never" if found.preemption_policy == "Never" else "")
    elif name and priority is None and (priority := SYSTEM_PRIORITIES.get(name)) is None:
        problem = f"no PriorityClass is named {shown(name)}; create it, or name another"
        raise BadValue(problem, "spec.template.spec.priorityClassName")
    if priority is None:
        labelled = _integer(pod.metadata.labels.get(api.PRIORITY))
        priority = labelled if labelled is not None and abs(labelled) <= HIGHEST_PRIORITY else None
    spec.has_priority = priority is not None
    priority = HIGHEST_PRIORITY if priority is None else priority
    spec.stand_in = replace(
        pod, spec=replace(pod.spec, priority=priority, preemption_policy=policy)
    )


def _read_start(spec: Spec, reservation: Reservation, _: Cluster) -> None:
    given, text = reservation.spec, reservation.metadata.annotations.get(STARTS_AT)
    if text is None or spec.is_move:
        return
    with in_field(f"annotation {STARTS_AT}"):
        starts_at = parse_zoned_time(text)
        if given.pre_allocation:
            raise BadValue("spec.preAllocation adopts pods that run now; remove one of the two")
        if given.expires is not None and seconds_of(given.expires) <= starts_at:
            raise BadValue("this is not before spec.expires; change one of the two")
    spec.starts_at = starts_at


def _read_expiry(spec: Spec, reservation: Reservation, _: Cluster) -> None:
    given = reservation.spec
    if given.expires is not None:
        at = seconds_of(given.expires)
        spec.expiry = Expiry(at, f"its expires time, {format_time(max(at, 0))}, was reached")
    ttl = given.ttl or api.DEFAULT_TTL
    with in_field("spec.ttl"):
        seconds = parse_duration(ttl)
    at = (reservation.metadata.created_at if spec.starts_at is None else spec.starts_at) + seconds
    if not seconds:
        spec.expiry = None
    elif spec.expiry is None:
        spec.expiry = Expiry(at, f"its ttl of {ttl} ran out")
    elif at < spec.expiry.at:
        warning = (
            f"its ttl of {ttl}{' (the default)' * (ttl == api.DEFAULT_TTL)} ends it at "
            f"{format_time(max(at, 0))}, before its expires time of {format_time(spec.expiry.at)}; "
            "set a ttl that reaches that far"
        )
        spec.expiry = Expiry(at, f"its ttl of {ttl} ran out before its expires time", warning)


def _read_admission(spec: Spec, reservation: Reservation, _: Cluster) -> None:
    given = reservation.spec
    if given.allocate_policy not in ("", "Aligned", _RESTRICTED):
        problem = f"{shown(given.allocate_policy)} is no policy; use Aligned or Restricted"
        raise BadValue(problem, "spec.allocatePolicy")
    if excess := TAINTS.excess(len(given.taints)):
        raise BadValue(excess, "spec.taints")
    for index, each in enumerate(given.taints):
        with in_field(f"spec.taints[{index}]"):
            spec.taints += (from_dict(Taint, each),)
    annotations = reservation.metadata.annotations
    if spec.is_restricted and (
        options := read_annotation(_RestrictedOptions, annotations, api.RESTRICTED_OPTIONS)
    ):
        if excess := RESOURCE_NAMES.excess(len(options.resources)):
            raise BadValue(excess, f"annotation {api.RESTRICTED_OPTIONS}")
        spec.restricted_to = options.resources


def _integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None
