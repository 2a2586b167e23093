"""Small GPU clusters and Jobs, for the tests of waits and use."""

import random

from tests.support import builders as b
from tests.support import kueue as k

HOUR = 3600
GPU = "nvidia.com/gpu"
AT_ONCE = {"terminationGracePeriodSeconds": 0}


def queue(name, gpus, **spec):
    return k.queue(name, groups=[k.group(GPU, std=gpus)], **spec)


def job(name, gpus, runs_for, **rest):
    return k.job(name, None, gpus=gpus, runs_for=runs_for, **AT_ONCE, **rest)


def cluster(gpus=8):
    preempting = queue("team", gpus, preemption={"withinClusterQueue": "LowerPriority"})
    return [b.node("n", gpus=gpus), k.flavor(), *preempting, k.priority_class("high", 9)]


def busy_day(seed):
    chance = random.Random(seed)
    policy = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    objects = [k.flavor(), k.priority_class("high", 9), b.node("a", gpus=8), b.node("b", gpus=8)]
    objects += [it for name in "xy" for it in queue(name, 8, cohort="all", preemption=policy)]
    for number in range(14):
        pods = chance.randint(1, 3)
        made = job(
            f"j{number}",
            chance.choice([1, 2, 4]),
            f"{chance.randint(600, 9000)}s",
            queue=chance.choice("xy"),
            priority=chance.choice([None, None, "high"]),
            after=f"{chance.randint(1, 4 * HOUR)}s",
            parallelism=pods,
            completions=pods + chance.choice([0, 0, 1, 4]),
        )
        objects.append(made)
    return objects
