"""Generated pods are offered to the real kube-scheduler, to moorage and to the plain reference."""

import json
import subprocess
import sys

import pytest

from tests.support import manifests as m
from tests.support import reference
from tests.support.answers import assert_agrees, verdict_of
from tests.support.builders import scheduler_configuration
from tests.support.generate import EFFORT, Generator
from tests.support.generate.profiles import profile
from tests.support.kube_scheduler import KubeScheduler, install

# kube-scheduler 1.34 takes a pod's own NotIn or DoesNotExist to select every namespace.
WHERE_IT_ERRS = ["negative namespace selectors"]


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_all_three_agree_under_the_default_plugins(cluster, tmp_path, seed):
    generator = Generator(seed, without=WHERE_IT_ERRS)
    objects, strategy = install(cluster, generator.cluster()), generator.strategy()

    offers = offer_to_both(cluster, tmp_path, generator, scheduler_configuration(strategy))

    for pod, answer, moorages in offers:
        plain = reference.judge(reference.Cluster(objects), pod, strategy)
        assert_agrees(plain, answer, f"the reference on {m.key_of(pod)}")
        assert_agrees(moorages, answer, f"moorage on {m.key_of(pod)}")


@pytest.mark.parametrize("seed", range(1000, 1000 + 2 * EFFORT))
def test_moorage_agrees_under_other_weights_plugins_and_arguments(cluster, tmp_path, seed):
    generator = Generator(seed, without=WHERE_IT_ERRS)
    install(cluster, generator.cluster())
    config = scheduler_configuration({}) | {"profiles": [profile(generator)]}

    for pod, answer, moorages in offer_to_both(cluster, tmp_path, generator, config):
        assert_agrees(moorages, answer, (m.key_of(pod), config))


def offer_to_both(cluster, folder, generator, config):
    """Each pod as stored, kube-scheduler's answer and moorage's verdict."""
    pods = [generator.pod() for _ in range(30)]
    kube_scheduler = KubeScheduler(cluster, config)
    offers = [kube_scheduler.offer(pod) for pod in pods]
    kube_scheduler.process.kill()

    cluster.create(*pods)
    (folder / "config.json").write_text(json.dumps(config))
    flags = "--kubeconfig", cluster.shadow_kubeconfig, "--config", folder / "config.json"
    command = [sys.executable, "-m", "moorage", "explain", "-o", "json", *flags]
    explained = {each["pod"]: each for each in json.loads(subprocess.check_output(command))}
    return [(pod, answer, verdict_of(explained[m.key_of(pod)])) for pod, answer in offers]
