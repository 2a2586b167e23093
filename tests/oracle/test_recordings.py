"""What the real kube-scheduler 1.34.3 decided on generated clusters, each pod offered alone.

A recording holds `objects` and, for each pending pod, an answer: the nodes that it `fits`, the
`best` of them, each plugin's weighted `scores` (if two or more fit) and the `message` (if none do).
"""

import gzip
import json
from pathlib import Path

import pytest

import moorage
from tests.support import manifests as m
from tests.support import reference
from tests.support.answers import assert_agrees, verdict_of

RECORDINGS = sorted((Path(__file__).parent / "recordings").glob("*.json.gz"))


@pytest.fixture(params=RECORDINGS, ids=lambda path: path.name.partition(".")[0])
def recording(request):
    return json.loads(gzip.decompress(request.param.read_bytes()))


@pytest.mark.slow_after(2)
def test_moorage_gives_kube_schedulers_answers(recording):
    explained = {each["pod"]: each for each in moorage.explain(recording["objects"])}

    assert explained.keys() == recording["answers"].keys()
    for key, answer in recording["answers"].items():
        assert_agrees(verdict_of(explained[key]), answer, key)
        assert explained[key]["node"] in (answer["best"] or [None]), key


@pytest.mark.slow
def test_the_reference_gives_kube_schedulers_answers(recording):
    cluster = reference.Cluster(recording["objects"])
    pods = {m.key_of(pod): pod for pod in cluster.pending}
    for key, answer in recording["answers"].items():
        verdict = reference.judge(cluster, pods[key])

        assert verdict.fits == answer["fits"], key
        assert verdict.best == answer.get("best", []), key
        assert verdict.message == answer.get("message", ""), key
        assert verdict.scores == answer.get("scores", verdict.scores), key
