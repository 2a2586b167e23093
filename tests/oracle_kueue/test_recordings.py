"""moorage decides as the real Kueue did, on the scenarios that the README describes."""

import gzip
import json
from pathlib import Path

import pytest

from tests.oracle_kueue.judge import differences


def family(name):
    path = Path(__file__).parent / "recordings" / f"{name}.json.gz"
    scenarios = json.loads(gzip.decompress(path.read_bytes()))
    return pytest.mark.parametrize("scenario", scenarios, ids=lambda each: each["name"])


def assert_agrees(scenario):
    found = differences(scenario)

    assert not found, "\n".join([*scenario["story"], *found])


@pytest.mark.slow_after(3)
@family("classic")
def test_cohorts_flavors_and_preemption(scenario):
    assert_agrees(scenario)


@pytest.mark.slow_after(4)
@family("fair")
def test_fair_sharing(scenario):
    assert_agrees(scenario)


@pytest.mark.slow_after(8)
@family("topology")
def test_topology(scenario):
    assert_agrees(scenario)
