"""A generated profile of a KubeSchedulerConfiguration."""

from tests.support import manifests as m
from tests.support.generate import dice as words
from tests.support.generate.dice import present
from tests.support.generate.pods import node_term

_BOTH = ("TaintToleration", "NodeAffinity", "NodeResourcesFit", "PodTopologySpread")
_FILTERS = (*_BOTH, "InterPodAffinity", "NodePorts", "NodeUnschedulable", "NodeVolumeLimits")
_SCORES = (*_BOTH, "InterPodAffinity", "NodeResourcesBalancedAllocation", "ImageLocality")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", "example.com/fpga")


def profile(generator):
    dice = generator.dice
    arguments = present(
        NodeResourcesFit=_fit(dice, generator.strategy()),
        NodeResourcesBalancedAllocation=dice.chance(0.5)
        and {"resources": [{"name": name, "weight": 1} for name in dice.subset(_RESOURCES, 4)]},
        InterPodAffinity={
            "hardPodAffinityWeight": dice.pick(0, 1, 40),
            "ignorePreferredTermsOfExistingPods": dice.chance(0.3),
        },
        NodeAffinity=dice.chance(0.4) and {"addedAffinity": _added_affinity(dice)},
        PodTopologySpread=dice.chance(0.5) and _default_spread(dice),
    )
    return {
        "schedulerName": "default-scheduler",
        "plugins": _plugins(dice),
        "pluginConfig": [{"name": name, "args": args} for name, args in arguments.items()],
    }


def _plugins(dice):
    def weighed():
        return [{"name": name, "weight": dice.randint(1, 9)} for name in dice.subset(_SCORES)]

    def some_of(names):
        return [{"name": name} for name in dice.subset(names)]

    everywhere = dice.pick({}, {"enabled": weighed()}, {"disabled": some_of(_FILTERS + _SCORES)})
    off = [each["name"] for each in everywhere.get("disabled", ())]
    enabled = [each for each in weighed() if each["name"] not in off]
    # Only a plugin that scores every node makes kube-scheduler's log tell which nodes fit.
    nothing_else = any(each["name"] == "ImageLocality" for each in enabled) and [{"name": "*"}]
    return {
        "multiPoint": everywhere,
        "filter": present(disabled=dice.chance(0.3) and some_of(_FILTERS)),
        "score": present(
            enabled=enabled,
            disabled=dice.chance(0.4) and (nothing_else or some_of(_SCORES)),
        ),
    }


def _fit(dice, strategy):
    ignored = {"ignoredResources": ["example.com/fpga"]}, {"ignoredResourceGroups": ["nvidia.com"]}
    return {"scoringStrategy": strategy} | dice.pick({}, *ignored)


def _added_affinity(dice):
    required = {m.REQUIRED: {"nodeSelectorTerms": dice.some(lambda: node_term(dice), 3)}}
    preferred = {m.PREFERRED: [{"weight": dice.randint(1, 100), "preference": node_term(dice)}]}
    return dice.pick(required, preferred, required | preferred)


def _default_spread(dice):
    constraints = [
        {
            "topologyKey": key,
            "maxSkew": dice.randint(1, 2),
            "whenUnsatisfiable": dice.pick("DoNotSchedule", "ScheduleAnyway"),
        }
        for key in dice.subset(words.TOPOLOGY_KEYS)
    ]
    return {"defaultingType": "List", "defaultConstraints": dice.pick(constraints, constraints, [])}
