"""On generated clusters, `moorage.explain` says of every node just what the reference says."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import moorage
from tests.support import manifests as m
from tests.support import reference
from tests.support.answers import assert_same, verdict_of
from tests.support.builders import scheduler_configuration
from tests.support.generate import EFFORT, Generator


def as_dump(objects):
    """No simulated controller acts on what an API server has stored."""
    return [
        obj | {"metadata": obj["metadata"] | {"uid": f"uid-{n}", "resourceVersion": str(n)}}
        for n, obj in enumerate(objects, 1)
    ]


@pytest.mark.slow
@settings(max_examples=40 * EFFORT)
@given(st.integers(0, 2**32))
def test_every_reason_and_score_is_the_references(seed):
    generator = Generator(seed)
    objects, strategy = generator.cluster(), generator.strategy()
    pods = {m.key_of(pod): pod for pod in (generator.pod() for _ in range(12))}

    explained = moorage.explain(
        as_dump([*objects, *pods.values()]), scheduler_configuration(strategy)
    )

    assert sorted(each["pod"] for each in explained) == sorted(pods)
    cluster = reference.Cluster(objects)
    for each in explained:
        expected = reference.judge(cluster, pods[each["pod"]], strategy)
        assert_same(verdict_of(each), expected, each["pod"])
