from pathlib import Path

import pytest

from tests.support.acceptance import State
from tests.support.auditor import audit

FEATURES = ("reservations", "queueing", "provisioning", "gangs", "planning", "descheduling")


@pytest.mark.slow
def test_the_demo_tells_of_every_feature_on_one_screen_and_offers_the_report(moorage):
    ran = moorage("demo")

    lines = ran.out.splitlines()
    assert (ran.code, ran.err) == (0, "")
    assert 24 <= len(lines) <= 40 and max(map(len, lines)) <= 100
    assert [each for each in FEATURES if f"  {each}  " not in ran.out] == []
    assert "moorage demo --report demo.html" in ran.out


def test_the_readme_quotes_the_demo(moorage):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    quoted = readme.split("```text\n")[1].split("```")[0].splitlines()

    assert [line for line in moorage("demo").out.splitlines() if line in quoted] == quoted


@pytest.mark.slow
def test_the_story_is_what_the_simulation_did(moorage):
    told = " ".join(moorage("demo").out.split())
    state = State(moorage("demo", "-o", "json").json()["items"])

    assert "keeps 4 GPUs on " + state.get("Reservation", "launch", "status", "nodeName") in told
    assert "10m reservations The owners of `launch` come" in told
    assert len(state.get("Reservation", "launch", "status", "currentOwners")) == 3
    assert "21m queueing Job `finetune` is preempted for Job `hotfix`." in told
    assert "21m30s queueing Job `hotfix` is admitted" in told
    assert state.get("Job", "hotfix", "status", "startTime") == "2030-01-01T00:21:30Z"
    assert "Job `wide` is promised a start by 9m30s." in told
    assert "6m planning Job `short` fills the gap before Job `wide`" in told
    starts = [state.get("Job", each, "status", "startTime") for each in ("short", "wide")]
    assert starts == ["2030-01-01T00:06:00Z", "2030-01-01T00:08:00Z"]
    assert state.bound("job-name=finetune") == 0
    assert " and ".join(sorted(state.nodes("job-name=pretrain"))) + " are up" in told
    assert (
        told.count("from cpu-1 to cpu-2, into room held") == len(state.events("Descheduled")) == 2
    )
    assert state.nodes("app=web") == ["cpu-2"] * 4
    assert "Pod `notebook` waits" in told and state.pending("notebook")
    assert told.count("[######xx]") == 2 and "[#######h]" in told
    assert audit(state.objects) == []


@pytest.mark.slow
def test_the_printed_scenario_plays_as_the_demo_does(moorage):
    Path("demo.yaml").write_text(moorage("demo", "--manifests").out)

    simulated = moorage("simulate", "demo.yaml", "--until", "30m", "-o", "json")

    assert simulated.json() == moorage("demo", "-o", "json").json()
