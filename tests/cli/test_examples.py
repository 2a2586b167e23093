"""Each example is run by the command in its own header, and ends as the header says."""

from pathlib import Path

import pytest

from tests.support.acceptance import State

ROOT = Path(__file__).parents[2]


@pytest.fixture
def play(moorage):
    def run(name, *more):
        lines = (ROOT / "examples" / f"{name}.yaml").read_text().splitlines()
        _, _, command, path, *flags = next(each for each in lines if "  moorage " in each).split()
        ran = moorage(command, ROOT / path, *flags, *more, "-o", "json")
        assert (ran.code, ran.err, Path(path).stem) == (0, "", name)
        state = State(ran.json()["items"])
        assert not state.overcommitted()
        return state

    return run


def minutes_started(state, selector):
    return [pod["status"]["startTime"][14:16] for pod in state.items("Pod", selector)]


def test_every_example_has_a_test():
    examples = (ROOT / "examples").glob("*.yaml")

    assert [path.name for path in examples if f"test_{path.stem}" not in globals()] == []


def test_reservations(play):
    state = play("reservations")

    assert state.pending("batch")
    assert minutes_started(state, "app=api") == ["10"]


def test_devices(play):
    state = play("devices")

    assert len(state.events("Preempted", "batch")) == 1
    assert state.node("urgent") and minutes_started(state, "app=serve") == ["05"]


def test_queueing(play):
    state = play("queueing")

    assert len(state.events("Preempted")) == 1
    assert minutes_started(state, "job-name=finetune") == ["10"]
    assert minutes_started(state, "job-name=sweep") == ["30"] * 4


def test_provisioning(play):
    state = play("provisioning")

    assert len(state.items("Node")) == state.bound("job-name=train") == 2
    assert state.cond("ProvisioningRequest", "too-big", "Provisioned") == "False"


def test_gangs(play):
    assert minutes_started(play("gangs"), "job-name=train") == ["10"] * 4


def test_descheduling(play):
    state = play("descheduling")

    assert sorted(state.nodes("app=web")) == ["new", "old"]
    assert len(state.events("Descheduled")) == 1


def test_packing(play):
    assert play("packing").bound() == 3
    assert play("packing", "--scoring", "spread").pending("train")
