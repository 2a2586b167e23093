"""What a pod's requests cost in quota, under the `resources` of Kueue's `Configuration`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal

from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.meta import Json, Strict
from moorage.kube.quantity import LARGEST, PODS, Quantity, parse_number, scale_of


class Transformation(Strict, frozen=True):
    """One entry of `resources.transformations`, as written."""

    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] | None = None


class DeviceClassMapping(Strict, frozen=True):
    """One entry of `resources.deviceClassMappings`, as written."""

    name: str
    device_class_names: tuple[str, ...] = ()
    sources: tuple[Json, ...] = ()


class Pricing:
    """Drops the excluded resources from a pod's requests, and transforms the rest."""

    def __init__(
        self,
        excluded_prefixes: tuple[str, ...] = (),
        rules: Sequence[Transformation] = (),
        mappings: Sequence[DeviceClassMapping] = (),
    ) -> None:
        self.resource_of_class: dict[str, str] = {}
        """The resource in quota that each device of a DeviceClass costs one of."""
        for index, mapping in enumerate(mappings):
            with in_field(f"resources.deviceClassMappings[{index}]"):
                self._add_mapping(mapping)
        self._excluded_prefixes = excluded_prefixes
        self._rules: dict[str, tuple[Transformation, dict[str, Fraction]]] = {}
        for index, rule in enumerate(rules):
            with in_field(f"resources.transformations[{index}]"):
                if rule.input in self._rules:
                    raise BadValue(f"{shown(rule.input)} is listed twice; merge its outputs")
                outputs = rule.outputs or {}
                if PODS in (rule.input, rule.multiply_by, *outputs):
                    raise BadValue("pods are counted and not requested; name another resource")
                factors = {name: parse_number(each) for name, each in outputs.items()}
            self._rules[rule.input] = (rule, factors)

    def _add_mapping(self, mapping: DeviceClassMapping) -> None:
        if mapping.name in ("", PODS) or scale_of(mapping.name) != 1:
            raise BadValue("devices cannot count as this; write it like example.com/gpu", "name")
        if not mapping.device_class_names:
            raise BadValue("it is empty; list a DeviceClass", "deviceClassNames")
        for name in mapping.device_class_names:
            if name in self.resource_of_class:
                raise BadValue(f"{shown(name)} is mapped twice; keep one", "deviceClassNames")
            self.resource_of_class[name] = mapping.name

    def cost(self, requests: Mapping[str, int]) -> dict[str, int]:
        excluded = self._excluded_prefixes
        counted = {name: n for name, n in requests.items() if not name.startswith(excluded)}
        if not self._rules:
            return counted
        cost, made = dict(counted), defaultdict[str, Fraction](Fraction)
        for name in filter(self._rules.__contains__, counted):
            rule, factors = self._rules[name]
            units = Fraction(counted[name], scale_of(name))
            if rule.multiply_by in counted:
                units *= Fraction(counted[rule.multiply_by], scale_of(rule.multiply_by))
            for output, factor in factors.items():
                made[output] += units * factor
            if rule.strategy == "Replace":
                del cost[name]
        for name, units in made.items():
            cost[name] = min(LARGEST, cost.get(name, 0) + max(0, math.ceil(units * scale_of(name))))
        return cost
