import pytest

import moorage
from tests.support.builders import manifest, node, pod, template


def job(spec, **fields):
    return manifest("batch/v1", "Job", "j", spec={"template": spec}, **fields)


def asking(**fields):
    return pod("p") | {"spec": {"containers": [{"name": "c", "image": "x", **fields}]}}


@pytest.mark.parametrize(
    ("written", "told"),
    [
        (pod("p", annotations={"moorage.dev/run-for": "1m"}), "write moorage.dev/runs-for"),
        (job(template(annotations={"moorage.dev/runsFor": "1m"})), "write moorage.dev/runs-for"),
        (job(template(), annotations={"moorage.dev/runs-for": "1m"}), "put it on spec.template"),
        (job(template()["spec"]), "makes no pods"),
        (asking(resources={"cpu": "8"}), "resources.requests"),
        (asking(resources=None, limits={"cpu": "8"}), "resources.requests"),
    ],
)
def test_a_slip_that_changes_the_answer_is_pointed_out(written, told):
    [note] = moorage.simulate(node("a"), written).not_modelled

    assert told in note
    assert "argument 2" in note


def test_sound_manifests_draw_no_remark():
    sound = job(template(cpu=1, runs_for="1m")), pod("p", gpus=1, arrives_after="1m")

    assert moorage.simulate(node("a"), *sound).not_modelled == []
