import re
from datetime import datetime
from typing import Literal

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.kube import kinds
from moorage.kube.crds import definitions
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind
from moorage.kube.pod import PodTemplateSpec
from moorage.kube.quantity import Amounts
from moorage.sandbox.admin import Refused
from tests.support.cluster import upstream_crds, upstream_folder

QUANTITIES = [
    *[
        "1",
        "+1",
        "-1",
        "1.",
        ".5",
        "1.5Gi",
        "5n",
        "3u",
        "2k",
        "1K",
        "1ki",
        "1e3",
        "1E-3",
        "1e.5",
        "1e",
        "1Ei",
        "1E",
        "lots",
        ".",
        "1GB",
    ],
    "",
]


class Deck(Fields, frozen=True):
    name: str
    below: tuple["Deck", ...] = ()


class BoatSpec(Fields, frozen=True):
    owner: str
    replicas: int = 1
    rig: Literal["Sloop", "Ketch"] = "Sloop"
    spare: int | str = 0
    launched: datetime | None = None
    stores: Amounts | None = None
    deck: Deck | None = None
    template: PodTemplateSpec | None = None


class Boat(ApiObject, frozen=True):
    KIND = Kind(
        "harbour.sigs.k8s.io",
        "Boat",
        "boats",
        ("v2", "v1"),
        custom=True,
        crd=Crd(short_names=("bt",), columns=(Column("Rig", ".spec.rig"),), has_scale=True),
    )

    spec: BoatSpec | None = None


class Buoy(ApiObject, frozen=True):
    KIND = Kind(
        "example.com",
        "Buoy",
        "buoys",
        namespaced=False,
        custom=True,
        crd=Crd(has_status=False, is_foreign=True),
    )


class PodSet(Fields, frozen=True):
    template: PodTemplateSpec


class WorkloadSpec(Fields, frozen=True):
    pod_sets: tuple[PodSet, ...]


class Workload(ApiObject, frozen=True):
    """Upstream spells out a whole pod template here, against which ours is checked."""

    KIND = Kind("kueue.x-k8s.io", "Workload", "workloads", ("v1beta2",), custom=True)

    spec: WorkloadSpec


def boat(name, **spec):
    head = {"apiVersion": "harbour.sigs.k8s.io/v2", "kind": "Boat", "metadata": {"name": name}}
    return {**head, "spec": spec, "status": {"replicas": 2}}


def test_the_api_server_serves_a_kind_as_its_type_declares_it(cluster):
    cluster.plane.install_crds(definitions([Boat, Buoy], with_foreign=True))
    container = {"name": "c", "env": [{"name": "A"}], "resources": {"limits": {"cpu": 0.5}}}
    spec = {
        "rig": "Ketch",
        "spare": "10%",
        "stores": {"cpu": 1, "memory": "1Gi"},
        "deck": {"below": [{"below": [{"unknown": 1}]}]},
        "template": {"metadata": {"generateName": "x"}, "spec": {"containers": [container]}},
        "unknown": {"too": [1]},
    }

    stored = cluster.create(boat("loose", **spec))

    assert (stored["spec"], stored["status"]) == (spec, {"replicas": 2})
    cluster.patch("Boat", "loose", {"spec": {"replicas": 3}}, "scale")
    after = cluster.patch("Boat", "loose", {"status": {"replicas": 9}})
    assert (after["spec"]["replicas"], after["status"]["replicas"]) == (3, 2)
    with pytest.raises(Refused, match=r"spec\.replicas.*integer"):
        cluster.create(boat("mistyped", replicas="many"))
    with pytest.raises(Refused, match=r"spec\.rig.*Ketch"):
        cluster.create(boat("misrigged", rig="Junk"))
    served = cluster.get("CustomResourceDefinition", "boats.harbour.sigs.k8s.io")
    assert served["status"]["acceptedNames"]["shortNames"] == ["bt"]
    [version] = served["spec"]["versions"]
    assert [each["name"] for each in version["additionalPrinterColumns"]] == ["Rig", "Age"]
    buoy = {"apiVersion": "example.com/v1", "kind": "Buoy", "metadata": {"name": "red"}}
    assert cluster.create({**buoy, "status": {"lit": True}})["status"] == {"lit": True}


def test_neither_built_in_nor_foreign_kinds_are_defined():
    [only] = definitions([kinds.TYPES[0], Boat, Buoy])

    assert only["metadata"]["name"] == "boats.harbour.sigs.k8s.io"


@pytest.mark.slow
def test_the_command_prints_every_definition():
    printed = CliRunner().invoke(app, ["crds"], catch_exceptions=False)

    assert printed.exit_code == 0
    assert list(yaml.safe_load_all(printed.stdout)) == definitions()


@pytest.mark.slow
def test_no_schema_refuses_a_type_of_value_that_upstream_allows():
    upstream = {
        (crd["metadata"]["name"], version["name"]): version["schema"]["openAPIV3Schema"]
        for crd in upstream_crds(upstream_folder())
        for version in crd["spec"]["versions"]
    }
    pairs = []
    for crd in definitions([*kinds.TYPES, Workload], with_foreign=True):
        name, [version] = crd["metadata"]["name"], crd["spec"]["versions"]
        if theirs := upstream.get((name, version["name"])):
            pairs += stated_types(version["schema"]["openAPIV3Schema"], theirs, name)

    assert len(pairs) > 100
    assert [
        pair for pair in pairs if pair[1] != pair[2] and pair[1:] != ("number", "integer")
    ] == []


def stated_types(ours, theirs, path):
    # Upstream leaves some templates without a schema, though its controllers need the types.
    if "type" in ours and ("type" in theirs or "x-kubernetes-int-or-string" in theirs):
        yield path, ours["type"], theirs.get("type")
    if "enum" in ours:
        yield path, True, set(theirs.get("enum", [None])) <= set(ours["enum"])
    if "pattern" in ours:
        allowed = [each for each in QUANTITIES if re.search(theirs.get("pattern", ""), each)]
        yield path, allowed, [each for each in QUANTITIES if re.search(ours["pattern"], each)]
    for part in {"items", "additionalProperties"} & ours.keys() & theirs.keys():
        yield from stated_types(ours[part], theirs[part], f"{path}[]")
    for name in ours.get("properties", {}).keys() & theirs.get("properties", {}).keys():
        yield from stated_types(
            ours["properties"][name], theirs["properties"][name], f"{path}.{name}"
        )


def test_every_field_of_a_spec_is_described():
    for crd in definitions():
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        spec = fields.get("spec", {}).get("properties", {})
        assert [name for name, each in spec.items() if "description" not in each] == []
