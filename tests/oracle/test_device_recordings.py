"""What kube-scheduler 1.34.3 decided for pods with ResourceClaims, each offered alone.

The recordings are like those of `test_recordings`. `best` lacks the later score for alternatives,
and a `message` that does not start with `0/` is an error that ended the pod's whole attempt.
"""

import gzip
import json
from pathlib import Path

import pytest

import moorage

RECORDINGS = sorted((Path(__file__).parent / "device_recordings").glob("*.json.gz"))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name.partition(".")[0])
def test_moorage_finds_kube_schedulers_nodes(path):
    recording = json.loads(gzip.decompress(path.read_bytes()))

    explained = {each["pod"]: each for each in moorage.explain(recording["objects"])}

    assert explained.keys() == recording["answers"].keys()
    for key, answer in recording["answers"].items():
        fitting = [each for each in explained[key]["nodes"] if each["fits"]]
        assert sorted(each["name"] for each in fitting) == answer["fits"], key
        if fitting:
            totals = {
                e["name"]: e["score"] - e["scores"].get("DynamicResources", 0) for e in fitting
            }
            best = sorted(name for name in totals if totals[name] == max(totals.values()))
            assert best == answer["best"], key
        elif answer["message"].startswith("0/"):
            assert explained[key]["message"] == answer["message"], key
        else:
            error = answer["message"].partition("plugin: ")[2].partition(": unsupported native")[0]
            assert error in explained[key]["message"], key
