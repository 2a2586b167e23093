"""What `shapes`, `explain`, `check` and `simulate` say about autoscalers."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from tests.clouds.objects import (
    CAPACITY_TYPE,
    SHAPES,
    claim,
    gang,
    machine,
    node_pool,
    shape,
)
from tests.provisioning import objects as p
from tests.provisioning.world import at
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.reservations import reservation

QUEUED = k.flavor(), *k.queue(cpu=99), k.job("j", 3)
CHECKED = k.flavor(), *k.queue(cpu=99, **k.checked_by("capacity")), k.job("j", 3)
CHECKED += (*k.provisioning_check(p.ATOMIC),)
SET_SHAPES, ADD_CHECK = (
    f"set {SHAPES} on NodePool pool",
    "give ClusterQueue team an admission check",
)


@pytest.fixture
def moorage(tmp_path):
    def run(objects, *arguments):
        path = tmp_path / "cluster.yaml"
        path.write_text(objects if isinstance(objects, str) else yaml.safe_dump_all(objects))
        return CliRunner().invoke(app, [*arguments, str(path)], catch_exceptions=False)

    return run


def test_shapes_come_from_nodes_and_launched_claims_and_can_be_bought_from(moorage):
    spot = {b.ZONE: "a", CAPACITY_TYPE: "spot", "kubernetes.io/arch": "arm64"}
    objects = (
        node_pool(shapes=[shape("gone", 1)]),
        *machine("a", ours=False, cpu=4, labels=spot | {"example.com/rack": "1"}),
        *machine("b", ours=False, cpu="3900m", labels=spot),
        claim("c", type_="m8", allocatable={"cpu": "7"}, capacity={"cpu": "8"}),
        claim("unlaunched", type_="m16"),
    )

    *command, annotation = shlex.split(moorage(objects, "shapes", "-f").stdout)

    assert command == ["kubectl", "annotate", "--overwrite", "nodepools.karpenter.sh", "pool"]
    listed = json.loads(annotation.removeprefix(f"{SHAPES}="))
    room = {"cpu": "3900m", "memory": "16Gi", "pods": "110"}
    assert listed == [
        shape("gone", 1),
        {"instanceType": "m4", "allocatable": room, "capacity": {"cpu": "4"}, "labels": spot},
        {"instanceType": "m8", "allocatable": {"cpu": "7"}, "capacity": {"cpu": "8"}},
    ]
    again = moorage((node_pool(shapes=listed), *objects[1:]), "shapes", "-o", "json", "-f")
    assert json.loads(again.stdout) == {"pool": listed}
    assert at("3m", node_pool(shapes=listed), b.pod("x", cpu=3, nodeSelector=spot)).node("x")


def test_shapes_fails_for_a_pool_that_has_had_no_node(moorage):
    result = moorage([node_pool(shapes=None)], "shapes", "-f")

    assert (result.exit_code, result.stdout) == (1, "")
    assert "no node shows what it makes" in result.stderr


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("objects", "name", "said", "unsaid"),
    [
        ((node_pool(shapes=None), *QUEUED), "job/j", [SET_SHAPES, ADD_CHECK], []),
        ((node_pool(shapes=None), *CHECKED), "job/j", [SET_SHAPES], [ADD_CHECK]),
        ((node_pool(), *QUEUED), "job/j", [ADD_CHECK], [SET_SHAPES]),
        ((node_pool(shapes=None), reservation("r", cpu=1)), "reservation/r", [SET_SHAPES], []),
        (
            (node_pool(shapes=None), p.pod_template(cpu=1), p.request(worker=1)),
            "provreq/batch",
            [SET_SHAPES],
            [],
        ),
        (
            (b.node("n", cpu=1, labels={"cloud.google.com/gke-nodepool": "a"}), *QUEUED),
            "job/j",
            [ADD_CHECK, "--enable guards"],
            [SET_SHAPES],
        ),
        ((node_pool(shapes=[shape(cpu="x")]), *QUEUED), "job/j", ["allocatable.cpu"], []),
        ((node_pool(shapes="[{"), b.pod("x", cpu=1)), "pod/x", ["is not a JSON list"], []),
        (
            (node_pool(shapes=None, claims={"taints": [b.taint("other")]}), *QUEUED),
            "job/j",
            [],
            ["Karpenter buys", ADD_CHECK],
        ),
    ],
)
def test_explain_and_check_say_what_to_set(moorage, objects, name, said, unsaid):
    for told in moorage(objects, "explain", name, "-f"), moorage(objects, "check", "-f"):
        assert [each for each in (*said, *unsaid) if each in told.stdout] == said


@pytest.mark.slow
def test_explain_warns_that_karpenter_would_buy_for_part_of_a_gang(moorage):
    told = moorage((node_pool(shapes=None), *gang()), "explain", "podgroup/train", "-f").stdout

    assert "only a part of the gang" in told and SET_SHAPES in told


@pytest.mark.slow
def test_explain_finds_the_limit_that_the_pool_needs(moorage):
    told = moorage(
        (node_pool(limits={"cpu": 4}), *gang()), "explain", "podgroup/train", "-f"
    ).stdout

    assert "spec.limits limits cpu" in told
    assert "Add 2 nodes of shape m4 to NodePool pool, raising its limit on cpu from 4 to 8" in told


def test_check_has_nothing_against_a_pool_that_is_set_up(moorage):
    assert moorage((node_pool(), *CHECKED), "check", "-f").exit_code == 0


def test_the_manuals_example_prints_what_it_says(moorage):
    page = (Path(__file__).parents[2] / "docs" / "clouds.md").read_text()
    example, summary = (re.search(rf"```{of}\n(.*?)```", page, re.S)[1] for of in ("yaml", "text"))

    assert summary in moorage(example, "simulate", "--until", "2h").stdout
