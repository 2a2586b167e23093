"""CustomResourceDefinitions, generated from moorage's own types."""

from collections.abc import Iterable

from moorage.kube import kinds
from moorage.kube.meta import ApiObject, Json

_ANYTHING: Json = {"x-kubernetes-preserve-unknown-fields": True}


def definitions(types: Iterable[type[ApiObject]] = kinds.TYPES) -> list[Json]:
    return [_definition(each) for each in types if each.KIND.custom]


def _definition(type_: type[ApiObject]) -> Json:
    kind = type_.KIND
    version = {
        "name": kind.versions[0],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", **_ANYTHING}},
        "subresources": {"status": {}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version],
        },
    }
