"""No count or list in one object makes a step long."""

import random

import pytest

from tests.steps.search import MOST_CALLS, cases, most_work

CASES = {str(each): each for each in cases()}
ONCE_LONG = [
    "Job spec.parallelism 149999",
    "wide Job spec.template.spec.topologySpreadConstraints 100",
    "wide Job spec.template.spec.containers.ports 4000",
    "Workload spec.podSets.count 149999",
    "ProvisioningRequest spec.podSets.count 149999",
    "Pod spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution 4000",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ONCE_LONG)
def test_an_object_that_asks_for_very_much_takes_little_work(name):
    assert most_work(CASES[name]) <= MOST_CALLS


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_sample_of_all_fields(seed):
    work = {name: most_work(CASES[name]) for name in random.Random(seed).sample(list(CASES), 8)}
    assert any(work.values())
    assert not {name: calls for name, calls in work.items() if calls and calls > MOST_CALLS}
