"""Finds Kueue's `Configuration` in the ConfigMap in which Kueue keeps it."""

from collections.abc import Sequence

from moorage.kube.document import Document
from moorage.kube.errors import BadValue
from moorage.kube.meta import Kind
from moorage.reading.faults import BadText
from moorage.reading.formats import values_in
from moorage.reading.objects import add_documents
from moorage.simulation.merging import dig

CONFIG_MAP = Kind("", "ConfigMap", "configmaps", only_named="kueue-manager-config")
_KEY = "controller_manager_config.yaml"


def kueues_configuration(documents: Sequence[Document]) -> list[Document]:
    """Return the one in Kueue's ConfigMap, unless one is given outright. Raises `InputError`."""
    found: list[Document] = []
    for each in documents:
        body = each.body
        if str(body.get("apiVersion")).startswith("config.kueue.x-k8s.io/"):
            return []
        if body["kind"] == CONFIG_MAP.name and isinstance(text := dig(body, "data", _KEY), str):
            try:
                for value, _ in values_in(text.encode(), each.label):
                    add_documents(found, value, each.label)
            except BadText as fault:
                raise each.error(BadValue(str(fault), f"data.{_KEY}")) from None
    return found
