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

    assert state.bound("app=inference") == 2
    assert state.bound("app=web") == 4
    assert state.pending("notebook")
    assert (
        audit(
            state.objects,
            foreign=[f"default/{p['metadata']['name']}" for p in state.items("Pod", "app=web")],
        )
        == []
    )
