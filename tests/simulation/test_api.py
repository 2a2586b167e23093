import copy
import gzip
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import moorage
from tests.support.builders import deployment, node, pod


def test_simulate_takes_paths_and_manifests_and_changes_none(tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(node("a")))
    pods = [pod("p", cpu=3), pod("q", cpu=3), pod("late", arrives_after="2m")]
    before = copy.deepcopy(pods)

    result = moorage.simulate(
        tmp_path, pods, start=datetime(2031, 1, 1, tzinfo=UTC), until=timedelta(minutes=1)
    )

    assert result.placed == {"default/p": "a"}
    assert list(result.pending) == ["default/q"]
    assert "Insufficient cpu" in result.pending["default/q"]
    assert result.objects[0]["metadata"]["creationTimestamp"] == "2031-01-01T00:00:00Z"
    assert pods == before


def test_the_same_input_gives_the_same_objects_and_they_share_nothing():
    objects = [node("a"), deployment("web", replicas=2)]
    one, other = moorage.simulate(objects), moorage.simulate(objects)
    assert one == other

    first, second = (each for each in one.objects if each["kind"] == "Pod")
    first["spec"]["containers"].clear()

    assert second["spec"]["containers"]


def test_pods_that_were_copied_with_their_uid_are_still_two():
    twins = [pod(name, cpu=3) for name in "pq"]
    for each in twins:
        each["metadata"]["uid"] = "same"

    result = moorage.simulate(node("a"), twins)

    assert (list(result.placed), list(result.pending)) == (["default/p"], ["default/q"])


def test_a_missing_priority_class_is_learnt_from_other_pods_or_reported():
    dumped = pod("dumped", priorityClassName="high", priority=7)
    new = [pod(name, priorityClassName=name) for name in ("high", "unknown")]

    result = moorage.simulate(node("a"), dumped, new)

    assert [each["spec"]["priority"] for each in result.objects[1:4]] == [7, 7, 0]
    assert ["'unknown'" in note for note in result.not_modelled] == [True]


def test_a_deployment_whose_pods_finish_does_not_run_for_ever():
    result = moorage.simulate(node("a"), deployment("web", replicas=2, runs_for="1m"))

    assert len(result.placed) == 2


@pytest.mark.parametrize(
    ("sources", "options"),
    [((), {}), ((5,), {}), (([5],), {}), ((node("a"),), {"scoring": "best"})],
)
def test_bad_arguments_raise_input_error(sources, options):
    with pytest.raises(moorage.InputError):
        moorage.simulate(*sources, **options)


def test_explain_finds_the_nodes_that_kube_scheduler_found():
    path = Path(__file__).parents[1] / "oracle" / "recordings" / "cluster-1.json.gz"
    recorded = json.loads(gzip.decompress(path.read_bytes()))

    answers = moorage.explain(recorded["objects"])

    fitting = {a["pod"]: sorted(n["name"] for n in a["nodes"] if n["fits"]) for a in answers}
    assert fitting == {name: sorted(each["fits"]) for name, each in recorded["answers"].items()}


@pytest.mark.slow
def test_importing_moorage_loads_no_engine():
    check = "import sys, moorage.cli; assert 'numpy' not in sys.modules"

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_node_that_states_no_room_for_pods_is_pointed_out():
    forgetful = node("a")
    forgetful["status"] = {"allocatable": {"cpu": "4"}}

    result = moorage.simulate(forgetful, pod("p"))

    assert "Too many pods" in result.pending["default/p"]
    assert 'add pods: "110"' in result.not_modelled[0]


def test_text_is_not_taken_for_a_path():
    with pytest.raises(moorage.InputError, match="argument 1 is not a path"):
        moorage.simulate("apiVersion: v1\nkind: Node\n")
