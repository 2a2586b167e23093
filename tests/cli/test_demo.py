from pathlib import Path

from tests.support.acceptance import State
from tests.support.auditor import audit


def test_the_demo_tells_its_story_and_can_be_edited(moorage):
    told = moorage("demo")
    Path("demo.yaml").write_text(moorage("demo", "--manifests").out)

    simulated = moorage("simulate", "demo.yaml", "--until", "30m")

    assert told.code == 0 and told.out.startswith("Half an hour")
    assert told.out.endswith(simulated.out) and "default/notebook" in simulated.out


def test_the_demo_ends_as_its_story_says(moorage):
    state = State(moorage("demo", "-o", "json").json()["items"])

    assert len(state.get("Reservation", "launch", "status", "currentOwners")) == 2
    assert state.get("Job", "finetune", "status", "startTime") == "2030-01-01T00:12:00Z"
    assert state.bound("job-name=finetune") == 3
    assert [name[:6] for name in state.nodes("job-name=pretrain")] == ["burst-"] * 2
    assert state.nodes("app=web") == ["cpu-2"] * 4 and len(state.events("Descheduled")) == 2
    assert state.pending("notebook")
    assert audit(state.objects) == []
