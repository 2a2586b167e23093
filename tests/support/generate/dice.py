"""Chance, and the small vocabularies that make generated objects collide."""

import random
from functools import cache

from tests.support.builders import HOSTNAME, ZONE

NAMESPACES = ("default", "default", "default", "red", "blue")
NODE_LABELS = {
    ZONE: ("a", "b", "c"),
    "rack": ("r1", "r2", "r3", ""),
    "disk": ("ssd", "hdd"),
    "gen": ("1", "7", "12", "x"),
}
POD_LABELS = {"app": ("web", "db", "train"), "rev": ("1", "2"), "tier": ("front", "back")}
NAMESPACE_LABELS = {"team": ("red", "blue"), "kubernetes.io/metadata.name": NAMESPACES}
TOPOLOGY_KEYS = (HOSTNAME, HOSTNAME, ZONE, ZONE, "rack", "disk")
TAINT_KEYS = ("dedicated", "spot", "node.kubernetes.io/unschedulable")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule")
IMAGE_BYTES = {"cuda:12": 5 * 10**9, "app:1": 4 * 10**8, "tool:latest": 9 * 10**8, "h:5/x:1": 10**7}


class Dice(random.Random):
    def __init__(self, seed, banned):
        super().__init__(seed)
        self._seed = seed
        self._banned = banned

    def chance(self, probability):
        return self.random() < probability

    def uses(self, feature, probability):
        """By chance, but never if this seed has the feature switched off."""
        is_on = feature not in self._banned and _is_switched_on(self._seed, feature)
        return is_on and self.chance(probability)

    def pick(self, *options):
        return self.choice(options)

    def some(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def subset(self, options, most=2):
        options = list(dict.fromkeys(options))
        return self.sample(options, self.randint(1, min(most, len(options))))

    def labels(self, vocabulary, probability):
        return {key: self.choice(vocabulary[key]) for key in vocabulary if self.chance(probability)}

    def expression(self, vocabulary):
        key = self.choice(list(vocabulary))
        operator = self.pick("In", "In", "NotIn", "Exists", "DoesNotExist")
        values = {"values": self.subset(vocabulary[key])} if "In" in operator else {}
        return {"key": key, "operator": operator, **values}

    def selector(self, vocabulary):
        key = self.choice(list(vocabulary))
        labels = {"matchLabels": {key: self.choice(vocabulary[key])}}
        expressions = {"matchExpressions": self.some(lambda: self.expression(vocabulary))}
        return self.pick(labels, labels, labels, labels, expressions, labels | expressions, {})


@cache
def _is_switched_on(seed, feature):
    return random.Random(f"{seed} {feature}").random() < 0.6


def present(**fields):
    """Without the fields whose chance did not come up."""
    return {key: value for key, value in fields.items() if value is not False and value is not None}
