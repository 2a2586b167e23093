"""A claim's spec, parsed once for all claims that have it, and the devices that suit a request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from moorage.cluster.store import Store
from moorage.kube.device_claims import DeviceRequest, ExactRequest, ResourceClaimSpec
from moorage.kube.device_slices import DeviceCapacity, DeviceClass, DeviceTaint, amount_of
from moorage.ledger.allocation import Amount, Share
from moorage.placement.devices.inventory import DeviceInventory, NodeDevices, PoolDevice, qualified
from moorage.placement.devices.selectors import CelSelector

_MOST_NEEDS = 4096
_MOST_OFFERS = 256

_encode = msgspec.json.Encoder().encode


class Tie(NamedTuple):
    """A constraint of a claim, by its place in the list."""

    number: int
    attribute: str
    must_match: bool
    """Otherwise the values must all differ."""


class NumberedSelector(NamedTuple):
    """A selector of a class or a request, with its place there."""

    cel: CelSelector
    number: int
    class_name: str
    """Empty for the request's own."""


@dataclass(slots=True, eq=False)
class RequestOption:
    """One way to serve a request: its `exactly`, or one of its alternatives."""

    name: str
    """As an allocation's results have it."""
    rank: int | None
    """Its place among the alternatives."""
    spec: ExactRequest
    selectors: list[NumberedSelector]
    ties: list[Tie]
    has_failed: bool = False
    """Whether a selector has given an error on some device."""


@dataclass(slots=True, eq=False)
class ClaimNeed:
    """What a claim asks for. Equal specs are one object."""

    requests: list[list[RequestOption]] = field(default_factory=list)
    missing_class: str = ""
    """The message about a class that does not exist."""
    unusable: NumberedSelector | None = None
    """A selector that can be evaluated on no device."""
    is_admin: bool = False
    has_alternatives: bool = False


class Candidate(NamedTuple):
    """A device that suits a request, with what the request would consume of it."""

    device: PoolDevice
    share: Share | None
    """`None` takes the device whole."""


Error = tuple[NumberedSelector | None, str]
"""What went wrong, with the selector if it was one."""


class Offer(NamedTuple):
    """What one node's devices, free or not, are to one option."""

    usable: Sequence[Candidate] = ()
    matching: Sequence[Candidate] = ()
    """With those that lack a toleration or a constraint's attribute."""
    error: Error | None = None


class Needs:
    """Interns what claims ask for."""

    def __init__(self, store: Store, inventory: DeviceInventory) -> None:
        self._classes = store[DeviceClass]
        self._inventory = inventory
        self._known: dict[bytes, ClaimNeed] = {}

    def of(self, spec: ResourceClaimSpec) -> ClaimNeed:
        key = _encode((spec.devices.requests, spec.devices.constraints))
        if (need := self._known.get(key)) is None:
            if len(self._known) >= _MOST_NEEDS:
                self._known.clear()
            need = self._known[key] = ClaimNeed()
            for request in spec.devices.requests:
                need.requests.append(self._options(need, spec, request))
        return need

    def forget(self) -> None:
        self._known.clear()

    def _options(
        self, need: ClaimNeed, spec: ResourceClaimSpec, request: DeviceRequest
    ) -> list[RequestOption]:
        options = []
        for index, exact in enumerate(request.alternatives):
            name = request.name if request.exactly else f"{request.name}/{exact.name}"
            class_name = exact.device_class_name
            if (found := self._classes.get(class_name)) is None:
                missing = f"request {name}: device class {class_name} does not exist"
                need.missing_class = need.missing_class or missing
            lists = ((found.spec.selectors if found else (), class_name), (exact.selectors, ""))
            selectors = [
                NumberedSelector(self._inventory.selector(each.cel.expression), number, whose)
                for listed, whose in lists
                for number, each in enumerate(listed)
            ]
            ties = [
                Tie(n, each.match_attribute or each.distinct_attribute, bool(each.match_attribute))
                for n, each in enumerate(spec.devices.constraints)
                if not each.requests or request.name in each.requests or name in each.requests
            ]
            need.unusable = need.unusable or next((s for s in selectors if s.cel.fault), None)
            need.is_admin |= exact.admin_access
            need.has_alternatives |= not request.exactly
            options.append(
                RequestOption(name, None if request.exactly else index, exact, selectors, ties)
            )
        return options


def offer_of(supply: NodeDevices, option: RequestOption) -> Offer:
    offer: Offer | None = supply.offers.get(option)
    if offer is None:
        if len(supply.offers) >= _MOST_OFFERS:
            supply.offers.clear()
        offer = supply.offers[option] = _offer(supply, option)
    return offer


def selector_error(selector: NumberedSelector | None, problem: str, claim: str) -> str:
    """Word a selector's failure as kube-scheduler does."""
    whose = f"class {selector.class_name}" if selector and selector.class_name else claim
    place = f"{whose}: selector #{selector.number}" if selector else whose
    if problem.startswith("unsupported: "):
        return f"unsupported: {place}: {problem.removeprefix('unsupported: ')}"
    return f"{place}: {problem}"


def untolerated(device: PoolDevice, option: RequestOption) -> DeviceTaint | None:
    tolerations = option.spec.tolerations
    return next((t for t in device.taints if not any(e.tolerates(t) for e in tolerations)), None)


def value_for(tie: Tie, device: PoolDevice) -> tuple[type, object] | None:
    value = device.facts.attributes.get(qualified(tie.attribute, device.facts.driver))
    return None if value is None else (type(value), value)


def _offer(supply: NodeDevices, option: RequestOption) -> Offer:
    matching = []
    for device in supply.devices:
        if isinstance(answer := _selects(option, device), tuple):
            option.has_failed = True
            return Offer(error=answer)
        if answer and (candidate := _candidate(device, option.spec)) is not None:
            matching.append(candidate)
    usable = [
        each
        for each in matching
        if not (each.device.taints and untolerated(each.device, option))
        and all(value_for(tie, each.device) for tie in option.ties)
    ]
    return Offer(usable, matching)


def _selects(option: RequestOption, device: PoolDevice) -> bool | Error:
    for selector in option.selectors:
        for name in device.lists:
            if re.search(rf"\b{re.escape(name)}\b", selector.cel.text):
                return selector, f"unsupported: attribute {name} is a list"
        if (answer := selector.cel.answer(device.facts)) is not True:
            return (selector, answer) if isinstance(answer, str) else False
    for tie in option.ties:
        if tie.attribute.rpartition("/")[2] in device.lists:
            return None, f"unsupported: attribute {tie.attribute} is a list"
    if device.spec.node_allocatable_resource_mappings:
        return None, "unsupported: devices that stand for CPU or memory"
    return True


def _candidate(device: PoolDevice, request: ExactRequest) -> Candidate | None:
    """`None` if the device, even unused, lacks the capacity that is asked for."""
    is_shared, driver = device.facts.allows_multiple, device.facts.driver
    if not (is_shared or request.capacity.requests):
        return Candidate(device, None)
    asked = {qualified(n, driver): amount_of(a) for n, a in request.capacity.requests.items()}
    if not asked.keys() <= device.facts.capacity.keys():
        return None
    share = []
    for name, capacity in device.spec.capacity.items():
        amount = asked.get(qualified(name, driver))
        taken = _consumed(capacity, amount) if is_shared else amount or 0
        if taken is None or taken > device.capacity[name]:
            return None
        share.append((name, taken))
    return Candidate(device, tuple(share) if is_shared else None)


def _consumed(capacity: DeviceCapacity, asked: Amount | None) -> Amount | None:
    """Round what is asked for up to what the policy allows; `None` if that is too much."""
    policy = capacity.request_policy
    if asked is None:
        return amount_of(capacity.value if not policy or policy.default is None else policy.default)
    if policy and (span := policy.valid_range):
        least = amount_of(span.min)
        asked = max(asked, least)
        if span.step is not None:
            asked += -(asked - least) % amount_of(span.step)
        return asked if span.max is None or asked <= amount_of(span.max) else None
    if policy and policy.valid_values:
        return min((a for a in map(amount_of, policy.valid_values) if a >= asked), default=None)
    return asked
