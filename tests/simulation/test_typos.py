import gzip
import json
from pathlib import Path

import pytest

import moorage
from moorage.kube.kinds import type_named
from moorage.reading import read_paths
from moorage.simulation.input.unknown_fields import unknown_fields
from tests.support import kueue as k
from tests.support.builders import manifest, node, pod, template
from tests.support.cluster import upstream_crds, upstream_folder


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


def test_an_unknown_field_of_a_queue_is_named_with_its_near_match():
    queue, local = k.queue(cpu=4)
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowLimit"] = 0
    local["spec"] |= {"zzz": 1, "fairSharing": {"weight": 2}}

    first, second = moorage.simulate(node("a"), k.flavor(), queue, local).not_modelled

    assert "spec.resourceGroups.flavors.resources.borrowLimit" in first
    assert "write borrowingLimit" in first
    assert "a LocalQueue has no field spec.zzz" in second


DEVICES = Path(__file__).parents[2] / "examples" / "devices.yaml"


@pytest.mark.parametrize(
    ("right", "wrong", "told"),
    [
        ("count: 2", "Count: 2", "spec.spec.devices.requests.exactly.Count, so it does nothing"),
        ("\n  spec:\n    devices:", "\n    devices:", "Template has no field spec.devices,"),
        ("selectors: [{cel", "selector: [{cel", "write selectors"),
    ],
)
def test_an_unknown_field_of_a_device_manifest_is_named(right, wrong, told, tmp_path):
    (tmp_path / "typed.yaml").write_text(DEVICES.read_text().replace(right, wrong))

    [note] = moorage.simulate(tmp_path / "typed.yaml", until="1s").not_modelled

    assert told in note


def test_no_device_field_that_a_real_server_kept_is_taken_for_a_slip():
    folder = Path(__file__).parents[1] / "oracle" / "device_recordings"
    recordings = (json.loads(gzip.decompress(each.read_bytes())) for each in folder.glob("*.gz"))
    bodies = [
        body
        for each in recordings
        for body in each["objects"]
        if body["apiVersion"].startswith("resource.k8s.io/")
    ]

    assert len(bodies) > 20
    for body in bodies:
        assert list(unknown_fields(type_named(body["apiVersion"], body["kind"]), body)) == []


def test_a_pool_that_is_left_out_is_named_with_its_fault():
    shapes = {"moorage.dev/shapes": '[{"instanceType": "g8", "allocateable": {"cpu": "8"}}]'}
    pool = manifest("karpenter.sh/v1", "NodePool", "gpu", annotations=shapes, spec={})

    [note] = moorage.simulate(pool, pod("p", cpu=1)).not_modelled

    assert "allocateable is not a known field" in note
    assert note.endswith("(NodePool gpu)")


def with_every_field(schema):
    if "items" in schema:
        return [with_every_field(schema["items"])]
    return {name: with_every_field(each) for name, each in schema.get("properties", {}).items()}


@pytest.mark.slow
def test_no_field_of_upstreams_is_taken_for_a_slip():
    checked = 0
    for crd in upstream_crds(upstream_folder()):
        spec = crd["spec"]
        type_ = type_named(f"{spec['group']}/v1", spec["names"]["kind"])
        for version in spec["versions"] if type_ and type_.KIND.is_served else ():
            body = with_every_field(version["schema"]["openAPIV3Schema"])
            assert list(unknown_fields(type_, body)) == []
            checked += 1
    assert checked > 15


@pytest.mark.parametrize("text", ["", "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"])
def test_an_empty_trace_beside_other_input_is_pointed_out(text, tmp_path, caplog):
    (tmp_path / "pods.csv").write_text(text)
    (tmp_path / "nodes.json").write_text(json.dumps(node("a")))

    read_paths([tmp_path / "nodes.json", tmp_path / "pods.csv"])

    assert "pods.csv: passed over; it holds no objects" in caplog.text
