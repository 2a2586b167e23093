"""Why a node cannot serve a pod's claims: the request, and the selector or holder that stops it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.ledger.allocation import ClaimChoice
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import Hold
from moorage.placement.devices.inventory import NodeDevices, PoolDevice
from moorage.placement.devices.needs import RequestOption, offer_of, untolerated, value_for
from moorage.placement.devices.search import Failure, Lack
from moorage.placement.devices.usage import DeviceUsage

_MOST_NAMED = 3
_LONGEST_EXPRESSION = 160


class Cause(NamedTuple):
    """What stops one request, or one of its alternatives, on one node."""

    claim: str
    """Such as "claim default/c" or "template default/t"."""
    request: str
    """Empty if only the requests together fail."""
    lack: Lack
    text: str
    selector: str = ""
    """The expression that leaves too few devices, if one does."""
    holders: tuple[str, ...] = ()
    """Who has the devices that would do, such as "pod default/p" or "Reservation r"."""

    def __str__(self) -> str:
        whose = f"request {self.request} of {self.claim}" if self.request else self.claim
        return f"{whose}: {self.text}"


class Causes:
    """Words the failures of searches."""

    def __init__(self, ledger: Ledger, usage: DeviceUsage) -> None:
        self._ledger = ledger
        self._usage = usage

    def of(
        self, failure: Failure, claim: str, supply: NodeDevices, all_options: list[RequestOption]
    ) -> list[Cause]:
        """Return a cause for each alternative of the request that failed."""
        if failure.error is not None:
            selector, problem = failure.error
            source = selector.cel.text if selector else ""
            text = f"{_shown(source)} fails: {problem}" if source else problem
            return [Cause(claim, failure.request[0].name, Lack.ERROR, text, source)]
        if failure.lack is Lack.WORK:
            text = "the search for devices gave up; ask for fewer, or with fewer constraints"
            return [Cause("its claims", "", Lack.WORK, text)]
        if failure.request:
            return [self._of_option(each, claim, supply) for each in failure.request]
        names = ", ".join(dict.fromkeys(each.name for each in all_options))
        devices = [c.device for each in all_options for c in offer_of(supply, each).usable]
        holders = self._holders(devices)
        text = f"each of {names} can be served alone, but not all together{_tied(all_options)}"
        return [Cause("its requests", "", Lack.COMBINATION, text + _held(holders), "", holders)]

    def _of_option(self, option: RequestOption, claim: str, supply: NodeDevices) -> Cause:
        offer, is_all = offer_of(supply, option), option.spec.allocation_mode == "All"
        count = max(1, len(offer.matching) if is_all else option.spec.count)
        if len(offer.usable) < count or (is_all and supply.broken):
            text, selector = _why_too_few(option, supply, count)
            return Cause(claim, option.name, Lack.DEVICES, text, selector)
        taken = [
            device
            for device, share in offer.usable
            if not all(use.admits(device, share) for use in self._usage.of(device.pool, View.BOTH))
        ]
        free, holders = len(offer.usable) - len(taken), self._holders(taken)
        if free < count and not option.spec.admin_access:
            text = f"it needs {count}, and {free} of the {len(offer.usable)} that match are free"
            return Cause(claim, option.name, Lack.FREE_DEVICES, text + _held(holders), "", holders)
        limit = _tied([option]) or " within their counters and the limit of 32"
        text = f"no {count} of the {free} free devices that match go together{limit}"
        return Cause(claim, option.name, Lack.COMBINATION, text + _held(holders), "", holders)

    def _holders(self, devices: Sequence[PoolDevice]) -> tuple[str, ...]:
        names: dict[str, None] = {}
        for pool in dict.fromkeys(each.pool for each in devices):
            own = [each for each in devices if each.pool is pool]
            counters = {name for each in own for name in each.counters}
            rivals = {each.name for each in own}
            rivals.update(n for n, d in pool.devices.items() if not counters.isdisjoint(d.counters))
            for name, choice in self._users(own[0]):
                grants = (each for each in choice.grants if not each.is_admin)
                if any(each.pool == pool.name and each.device in rivals for each in grants):
                    names[name] = None
        return tuple(names)

    def _users(self, device: PoolDevice) -> Iterator[tuple[str, ClaimChoice]]:
        carried = set()
        for occupant in self._ledger.allocated.get(device.pool.name, ()):
            name = f"pod {occupant.pod.ref}"
            if isinstance(occupant, Hold):
                kind, owner = occupant.policy.name, occupant.owner
                name = f"{owner.kind.name} {owner}"
                name = name if kind == owner.kind.name else f"the {kind} of {name}"
            for choice in occupant.allocation.claims:
                carried.add(choice.claim)
                yield name, choice
        for choice in self._usage.loose_on(device.pool.name, staying=False):
            if choice.claim not in carried:
                yield f"claim {choice.claim}", choice


def _why_too_few(option: RequestOption, supply: NodeDevices, count: int) -> tuple[str, str]:
    """Return the words for the first test that leaves too few devices, and its expression."""
    left, offer = list(supply.devices), offer_of(supply, option)
    broken = [f"pool {each.name.pool} of {each.name.driver} {each.fault}" for each in supply.broken]
    note = f"; {broken[0]}" if broken else ""
    if len(offer.usable) >= count:
        return f"it asks for all devices, and {broken[0]}", ""
    if not left:
        return f"the node has no devices{note}", ""
    for selector in option.selectors:
        passing = [each for each in left if selector.cel.answer(each.facts) is True]
        if len(passing) < min(count, len(left)):
            whose = f" of class {selector.class_name}" if selector.class_name else ""
            test = f"selector #{selector.number}{whose}, {_shown(selector.cel.text)}"
            text = f"it needs {count}, and {len(passing)} of {len(left)} devices pass {test}"
            return text + note, selector.cel.text
        left = passing
    if len(left) < count:
        return f"it needs {count}, and the node has {len(left)} such devices{note}", ""
    if len(offer.matching) < count:
        return f"it needs {count}, and {len(offer.matching)} have the capacity that it asks for", ""
    for device, _ in offer.matching:
        if taint := untolerated(device, option):
            return f"it does not tolerate the taint {taint.key} of device {device.name}", ""
    tie = next(t for t in option.ties for each in offer.matching if not value_for(t, each.device))
    return f"too few devices have the attribute {tie.attribute}, which a constraint names", ""


def _tied(options: Sequence[RequestOption]) -> str:
    ties = (tie for each in options for tie in each.ties)
    words = (f"{'the same' if t.must_match else 'a different'} {t.attribute}" for t in ties)
    return f" with {listed}" if (listed := " and ".join(dict.fromkeys(words))) else ""


def _held(holders: Sequence[str]) -> str:
    more = f" and {len(holders) - _MOST_NAMED} more" if len(holders) > _MOST_NAMED else ""
    return f"; devices are taken by {', '.join(holders[:_MOST_NAMED])}{more}" if holders else ""


def _shown(expression: str) -> str:
    text = " ".join(expression.split())
    return f"`{text if len(text) <= _LONGEST_EXPRESSION else text[:_LONGEST_EXPRESSION] + '...'}`"
