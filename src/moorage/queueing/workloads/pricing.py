"""What a pod's requests cost in quota, under the `resources` of Kueue's `Configuration`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal

from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.kueue import Quantity
from moorage.kube.meta import Strict
from moorage.kube.quantity import LARGEST, PODS, parse_number, scale_of


class Transformation(Strict, frozen=True):
    """One entry of `resources.transformations`, as written."""

    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] | None = None


class Pricing:
    """Drops the excluded resources from a pod's requests, and transforms the rest."""

    def __init__(
        self, excluded_prefixes: tuple[str, ...] = (), rules: Sequence[Transformation] = ()
    ) -> None:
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
