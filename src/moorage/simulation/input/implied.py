"""Settles which of the objects that a batch log implies the rest of the input leaves wanted."""

from moorage.kube.document import Document
from moorage.kube.errors import InputError
from moorage.reading.batch_logs.manifests import IMPLIED
from moorage.simulation.merging import dig, without

_MACHINES = ("Node", "MachineDeployment", "MachineSet", "MachinePool", "NodePool")


def with_implied(documents: list[Document]) -> list[Document]:
    """Drop an implied object if one of its name is given, and implied Nodes if any machine is."""
    marked = [dig(each.body, "metadata", "annotations", IMPLIED) is not None for each in documents]
    if not any(marked):
        return documents
    implied = [each for each, is_implied in zip(documents, marked, strict=True) if is_implied]
    given = [each for each, is_implied in zip(documents, marked, strict=True) if not is_implied]
    if len(logs := list(dict.fromkeys(each.source for each in implied))) > 1:
        raise InputError(f"{logs[1]}: {logs[0]} is a batch log too; join them, such as with cat")
    taken = set(map(_key, given))
    has_machines = any(kind in _MACHINES for kind, _, _ in taken)
    wanted = [
        Document(body | {"metadata": without(body["metadata"], ("annotations",))}, each.source)
        for each in implied
        if _key(each) not in taken
        if (body := each.body)["kind"] != "Node" or not has_machines
    ]
    return wanted + given


def _key(document: Document) -> tuple[str, str, str]:
    namespace, name = (dig(document.body, "metadata", each) for each in ("namespace", "name"))
    return document.body["kind"], str(namespace or "default"), str(name)
