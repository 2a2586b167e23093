"""The pools of devices that the ResourceSlices describe, and which of them reach each node."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from moorage.cluster.store import Store
from moorage.kube.device_slices import (
    DeviceAttribute,
    DeviceClass,
    DeviceTaint,
    DeviceTaintRule,
    ResourcePool,
    ResourceSlice,
    ResourceSliceSpec,
    SliceDevice,
    amount_of,
)
from moorage.kube.node import Node
from moorage.ledger.allocation import Amount, PoolName
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Presence, Row
from moorage.placement.devices import cel_library
from moorage.placement.devices.selectors import CelSelector, DeviceFacts

CounterName = tuple[str, str]
"""The name of a counter set, and of one of its counters."""

_MOST_SELECTORS = 4096
_LIST = DeviceAttribute()


class PoolDevice:
    """One device of a pool, parsed."""

    __slots__ = (
        "capacity",
        "counters",
        "facts",
        "lists",
        "name",
        "node_name",
        "node_selector",
        "pool",
        "spec",
        "taints",
    )

    def __init__(self, pool: "Pool", spec: SliceDevice, listed_in: ResourceSliceSpec) -> None:
        self.pool = pool
        self.name = spec.name
        self.spec = spec
        reach = spec if listed_in.per_device_node_selection else listed_in
        self.node_name = reach.node_name
        self.node_selector = reach.node_selector
        self.capacity = {name: amount_of(each.value) for name, each in spec.capacity.items()}
        self.counters: dict[CounterName, Amount] = {
            (consumed.counter_set, name): amount_of(counter.value)
            for consumed in spec.consumes_counters
            for name, counter in consumed.counters.items()
        }
        self.taints = [each for each in spec.taints if each.is_hard]
        """Those that need a toleration, with the rules'."""
        self.lists = [n.rpartition("/")[2] for n, each in spec.attributes.items() if each == _LIST]
        """The names of the attributes that are lists."""
        driver = listed_in.driver
        values = ((name, _value_of(each)) for name, each in spec.attributes.items())
        self.facts = DeviceFacts(
            driver,
            spec.allow_multiple_allocations,
            {qualified(name, driver): value for name, value in values if value is not None},
            {qualified(n, driver): cel_library.quantity(a) for n, a in self.capacity.items()},
        )

    def __str__(self) -> str:
        return f"{self.pool.name.driver}/{self.pool.name.pool}/{self.name}"

    def reaches(self, name: str, node: Node) -> bool:
        if self.node_selector is not None:
            return self.node_selector.matches(name, node.metadata.labels)
        return self.node_name in ("", name)


class Pool:
    """The devices and counters of a pool's highest generation."""

    def __init__(self, name: PoolName, specs: Iterable[ResourceSliceSpec]) -> None:
        self.name = name
        specs = list(specs)
        newest = max(each.pool.generation for each in specs)
        self._slices = [each for each in specs if each.pool.generation == newest]
        listed = [PoolDevice(self, one, each) for each in self._slices for one in each.devices]
        self.devices = {each.name: each for each in listed}
        sets = [one for each in self._slices for one in each.shared_counters]
        self.counters: dict[CounterName, Amount] = {
            (each.name, name): amount_of(counter.value)
            for each in sets
            for name, counter in each.counters.items()
        }
        self.set_sizes = {each.name: len(each.counters) for each in sets}
        self.is_wide = len(names := {each.node_name for each in listed}) > 1 or "" in names
        """Whether what is used on one node can change what another node has."""
        self.fault = ""
        """Why none of its devices may be given out."""
        if len(self._slices) != (count := self._slices[0].pool.resource_slice_count):
            self.fault = f"has {len(self._slices)} of its {count} slices"
        elif len(self.devices) < len(listed) or len({each.name for each in sets}) < len(sets):
            self.fault = "lists a name twice"
        elif any(not each.counters.keys() <= self.counters.keys() for each in listed):
            self.fault = "lacks a counter that a device consumes"
        self.uses: dict[Hashable, tuple[int, Any]] = {}
        """For `DeviceUsage`: what it last worked out in each view, and for which version."""

    def reaches(self, name: str, node: Node) -> bool:
        return any(
            each.node_name == name
            or each.all_nodes
            or (each.node_selector and each.node_selector.matches(name, node.metadata.labels))
            for spec in self._slices
            for each in _reaches_of(spec)
        )


class NodeDevices:
    """What reaches one node. Nodes with no pool of their own may have the same one."""

    __slots__ = ("broken", "devices", "has_wide", "offers")

    def __init__(self, devices: Sequence[PoolDevice], broken: Sequence[Pool]) -> None:
        self.devices = devices
        """In the order in which they are tried."""
        self.broken = broken
        """The pools that have a fault."""
        self.has_wide = any(each.pool.is_wide for each in devices)
        self.offers: dict[Hashable, Any] = {}
        """For `needs`: the devices that suit each request."""


class DeviceInventory:
    """Follows the slices and taint rules. A pool is parsed when it is first asked about."""

    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rules = store[DeviceTaintRule]
        self._classes = store[DeviceClass]
        self._slices: dict[PoolName, dict[str, ResourceSliceSpec]] = {}
        self._pools: dict[PoolName, Pool] = {}
        self._by_node: dict[str, dict[PoolName, None]] = {}
        """The pools that have a slice with this `nodeName`, which may be empty."""
        self._imagined: dict[str, Sequence[ResourceSliceSpec]] = {}
        self._supplies: dict[str, tuple[object, bool, NodeDevices]] = {}
        """With the node's labels, and whether it was only ordered."""
        self._alike: dict[Hashable, NodeDevices] = {}
        self.selector: Callable[[str], CelSelector] = lru_cache(_MOST_SELECTORS)(CelSelector)
        self.listeners: list[Callable[[Iterable[Row]], object]] = []
        """Hear of the nodes whose devices have changed."""
        store[ResourceSlice].listen(self._on_slice)
        store[Node].listen_while(self._supplies, self._on_node)
        self._rules.listen(self._on_rule)

    @property
    def has_wide_slices(self) -> bool:
        """Whether any slice is not one node's own."""
        return "" in self._by_node

    def on(self, row: Row) -> Sequence[PoolDevice]:
        """Return the devices that reach a node, whether they are free or not."""
        return self.supply(row).devices

    def supply(self, row: Row) -> NodeDevices:
        if row.presence is Presence.ABSENT:
            return NodeDevices((), ())
        name, labels = row.name, row.node.metadata.labels
        is_ordered = row.presence is Presence.ORDERED
        known = self._supplies.get(name)
        if (
            known is None
            or known[1] != is_ordered
            or not (known[0] is labels or known[0] == labels)
        ):
            if len(self._supplies) > 2 * self._ledger.nodes.size:
                self._supplies.clear()
            known = self._supplies[name] = (labels, is_ordered, self._gather(row, is_ordered))
        return known[2]

    def slices_of(self, node_name: str) -> list[ResourceSliceSpec]:
        """Return the slices that name a node, of whichever generation."""
        pools = self._by_node.get(node_name, ())
        return [
            s for each in pools for s in self._slices[each].values() if s.node_name == node_name
        ]

    def imagine(self, row_name: str, specs: Sequence[ResourceSliceSpec]) -> None:
        """Give a row the slices that its node will publish, for as long as it is only ordered.

        Call it before the row is put on the ledger. The slices may be copies of another node's.
        """
        nodes = self._ledger.nodes
        if len(self._imagined) > 2 * nodes.size + 64:
            self._imagined = {k: v for k, v in self._imagined.items() if nodes.get(k)}
        if self._imagined.get(row_name, ()) != specs:
            self._imagined[row_name] = specs
            self._supplies.pop(row_name, None)

    def pool(self, name: PoolName) -> Pool | None:
        if (pool := self._pools.get(name)) is None and (slices := self._slices.get(name)):
            pool = self._pools[name] = self._parse(name, map(slices.__getitem__, sorted(slices)))
        return pool

    def rows_of(self, name: PoolName) -> list[Row]:
        """Return the nodes that a pool may reach."""
        return self._rows_reached(self._slices.get(name, {}).values())

    def forget(self) -> None:
        """Parse every pool afresh, after a change to a rule or a class."""
        self._pools.clear()
        self._supplies.clear()
        self._alike.clear()
        self._tell(list(self._ledger.nodes))

    def _rows_reached(self, specs: Iterable[ResourceSliceSpec]) -> list[Row]:
        nodes, rows = self._ledger.nodes, list[Row | None]()
        for spec in specs:
            for each in _reaches_of(spec):
                if each.node_name:
                    rows.append(nodes.get(each.node_name))
                elif each.node_selector is None:
                    return list(nodes)
                else:
                    mask = nodes.matching_any(each.node_selector) & (nodes.present | nodes.ordered)
                    rows += map(nodes.__getitem__, np.flatnonzero(mask).tolist())
        return list(dict.fromkeys(filter(None, rows)))

    def _gather(self, row: Row, is_ordered: bool) -> NodeDevices:
        names = {
            *self._by_node.get("", ()),
            *(() if is_ordered else self._by_node.get(row.name, ())),
        }
        pools = [pool for each in sorted(names) if (pool := self.pool(each))]
        if is_ordered:
            pools += self._imagined_pools(row.name)
        pools = [each for each in pools if each.reaches(row.name, row.node)]
        broken = [each for each in pools if each.fault]
        usable = (one for each in pools if not each.fault for one in each.devices.values())
        devices = [each for each in usable if each.reaches(row.name, row.node)]
        devices.sort(key=lambda each: bool(each.spec.binding_conditions))
        if is_ordered or any(each.node_name for each in devices):
            return NodeDevices(devices, broken)
        return self._alike.setdefault((*devices, *broken), NodeDevices(devices, broken))

    def _imagined_pools(self, row_name: str) -> list[Pool]:
        by_pool: dict[PoolName, list[ResourceSliceSpec]] = {}
        for spec in self._imagined.get(row_name, ()):
            name = PoolName(spec.driver, f"{row_name} {spec.pool.name}")
            by_pool.setdefault(name, []).append(spec)
        pools = []
        for name, specs in by_pool.items():
            newest = max(each.pool.generation for each in specs)
            specs = [each for each in specs if each.pool.generation == newest]
            whole = ResourcePool(name.pool, newest, len(specs))
            pools.append(
                self._parse(name, (replace(s, node_name=row_name, pool=whole) for s in specs))
            )
        return pools

    def _parse(self, name: PoolName, specs: Iterable[ResourceSliceSpec]) -> Pool:
        pool = Pool(name, specs)
        for device in pool.devices.values() if len(self._rules) else ():
            device.taints += filter(None, (self._taint(rule, device) for rule in self._rules))
        return pool

    def _taint(self, rule: DeviceTaintRule, device: PoolDevice) -> DeviceTaint | None:
        chosen, (driver, pool) = rule.spec.device_selector, device.pool.name
        if chosen is None or not rule.spec.taint.is_hard:
            return None
        given = ((chosen.driver, driver), (chosen.pool, pool), (chosen.device, device.name))
        if any(wanted not in ("", own) for wanted, own in given):
            return None
        selectors = chosen.selectors
        if chosen.device_class_name:
            if (device_class := self._classes.get(chosen.device_class_name)) is None:
                return None
            selectors = device_class.spec.selectors + selectors
        answers = (self.selector(each.cel.expression).answer(device.facts) for each in selectors)
        return rule.spec.taint if all(each is True for each in answers) else None

    def _on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old is not None and new is not None and old.spec == new.spec:
            return
        changed: list[ResourceSliceSpec] = []
        for each in filter(None, (old, new)):
            name = PoolName(each.spec.driver, each.spec.pool.name)
            slices = self._slices.setdefault(name, {})
            changed += (*slices.values(), each.spec)
            if each is new:
                slices[each.metadata.name] = each.spec
                self._by_node.setdefault(each.spec.node_name, {})[name] = None
            else:
                del slices[each.metadata.name]
                self._unlist(name, each.spec.node_name)
            self._pools.pop(name, None)
        self._alike.clear()
        rows = self._rows_reached(changed)
        for node_name in (*(each.name for each in rows), *(each.node_name for each in changed)):
            self._supplies.pop(node_name, None)
        self._tell(rows)

    def _unlist(self, name: PoolName, node_name: str) -> None:
        if all(each.node_name != node_name for each in self._slices[name].values()):
            del self._by_node[node_name][name]
            if not self._by_node[node_name]:
                del self._by_node[node_name]
        if not self._slices[name]:
            del self._slices[name]

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        # A slice may change unseen while the node is away, or has other labels.
        if old is not None and (new is None or old.metadata.labels != new.metadata.labels):
            self._supplies.pop(old.metadata.name, None)

    def _on_rule(self, old: DeviceTaintRule | None, new: DeviceTaintRule | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self.forget()

    def _tell(self, rows: list[Row]) -> None:
        for listener in self.listeners:
            listener(rows)


def qualified(name: str, driver: str) -> tuple[str, str]:
    """Split the name of an attribute or capacity. One without a domain is in the driver's."""
    domain, _, bare = name.rpartition("/")
    return domain or driver, bare


def _reaches_of(spec: ResourceSliceSpec) -> Sequence[ResourceSliceSpec | SliceDevice]:
    """Return the parts of a slice that select nodes."""
    return spec.devices if spec.per_device_node_selection else (spec,)


def _value_of(attribute: DeviceAttribute) -> Hashable:
    if attribute.version is not None:
        with suppress(ValueError):
            return cel_library.version(attribute.version)
    values = (attribute.string, attribute.integer, attribute.boolean)
    return next((each for each in values if each is not None), None)
