"""`moorage shapes`"""

import json
import shlex
from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

import typer

from moorage.cli.connection import Context, Files, Kubeconfig, Source
from moorage.cli.offline import prepare_process, print_lines, warn
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.meta import ApiObject

T = TypeVar("T", bound=ApiObject)


def shapes(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="POOL", help="NodePools.  [default: all]")
    ] = None,
    files: Files = None,
    output: Annotated[Literal["kubectl", "json"], typer.Option("--output", "-o")] = "kubectl",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the shapes of Karpenter's pools, from their nodes. With no -f, read the cluster."""
    prepare_process()
    from moorage.kube.encode import to_json
    from moorage.kube.karpenter import SHAPES, NodeClaim, NodePool
    from moorage.kube.node import Node
    from moorage.provisioning.providers.karpenter.observed import observed_shapes, sightings

    documents = Source(files, kubeconfig, context).read()
    pools = {each.metadata.name: each for each in _all(NodePool, documents)}
    for name in sorted({*(names or ())} - pools.keys()):
        known = ", ".join(sorted(pools)) or "the input has none"
        raise InputError(f"there is no NodePool {shown(name)}; name another ({known})")
    if not pools:
        raise InputError("there is no NodePool; give the pools with their Nodes or NodeClaims")
    seen, found = sightings(_all(Node, documents), _all(NodeClaim, documents)), {}
    for name in names or sorted(pools):
        listed, notes = observed_shapes(pools[name], seen.get(name, []))
        if pools[name].spec.replicas is not None:
            notes = ["it has replicas, so moorage cannot buy from it"]
        elif listed:
            found[name] = to_json(tuple(listed))
        else:
            notes.append("no node shows what it makes; add an older dump with -f, or write a shape")
        for note in notes:
            warn(f"NodePool {name}: {note}")
    if output == "json":
        print_lines(json.dumps(found, indent=2).splitlines())
    else:
        annotate = ("kubectl", "annotate", "--overwrite", NodePool.KIND.resource)
        print_lines(
            shlex.join([*annotate, name, f"{SHAPES}={json.dumps(each)}"])
            for name, each in found.items()
        )
    raise typer.Exit(0 if found else 1)


def _all(type_: type[T], documents: Iterable[Document]) -> list[T]:
    found = []
    for each in documents:
        body = each.body
        if (body.get("apiVersion"), body.get("kind")) == (
            type_.KIND.api_version(),
            type_.KIND.name,
        ):
            try:
                found.append(from_dict(type_, body))
            except BadValue as fault:
                raise each.error(fault) from None
    return found
