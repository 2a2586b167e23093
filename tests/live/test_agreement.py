"""Generated pods are offered to the real kube-scheduler, and to the plain reference."""

import pytest

from tests.support import manifests as m
from tests.support import reference
from tests.support.answers import assert_agrees
from tests.support.generate import EFFORT, Generator
from tests.support.kube_scheduler import KubeScheduler, install


@pytest.mark.parametrize("seed", range(3 * EFFORT))
def test_generated_pods_fit_and_score_as_they_do_for_kube_scheduler(cluster, seed):
    # kube-scheduler 1.34 takes a pod's own NotIn or DoesNotExist to select every namespace.
    generator = Generator(seed, without=["negative namespace selectors"])
    objects, strategy = install(cluster, generator.cluster()), generator.strategy()
    kube_scheduler = KubeScheduler(cluster, strategy)

    offers = [kube_scheduler.offer(generator.pod()) for _ in range(30)]

    for pod, answer in offers:
        verdict = reference.judge(reference.Cluster(objects), pod, strategy)
        assert_agrees(verdict, answer, m.key_of(pod))
