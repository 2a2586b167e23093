"""A cluster's objects as they are now, for the commands that run the engine offline."""

import logging

import msgspec

from moorage.kube import kinds, rbac
from moorage.kube.document import Document
from moorage.kube.meta import ApiObject, Json
from moorage.live.client import Client, Rejected, RequestFailed
from moorage.live.kubeconfig import Access
from moorage.live.parsing import readable_body
from moorage.live.preflight import check_server, explained_failures, permissions_of, refuse_missing
from moorage.live.resources import Discovery, path_of, selection_of
from moorage.live.watch import list_pages
from moorage.reading.objects import add_documents, collector_paused

log = logging.getLogger(__name__)


async def dump(access: Access) -> list[Document]:
    """Raises `InputError`. What only optional features read may be left out, with a warning."""
    essential = {each.subject for each in permissions_of(rbac.rules())}
    documents: list[Document] = []
    denied, left_out = [], []
    async with Client(access) as client:
        discovery = Discovery(client)
        with explained_failures(client), collector_paused():
            await check_server(client)
            for type_ in kinds.TYPES:
                resource = type_.KIND.resource
                try:
                    add_documents(documents, await _list(client, discovery, type_), "the cluster")
                except RequestFailed as failure:
                    is_denied = isinstance(failure, Rejected) and failure.code == 403
                    if not is_denied and not type_.KIND.poll_seconds:
                        raise
                    (denied if resource in essential else left_out).append(resource)
    refuse_missing([("list", resource) for resource in denied])
    if left_out:
        log.warning("cannot list %s, so going on as if there were none", ", ".join(left_out))
    return documents


async def _list(client: Client, discovery: Discovery, type_: type[ApiObject]) -> list[Json]:
    kind = type_.KIND
    if (version := await discovery.find(kind)) is None:
        return []
    bodies: list[Json] = []
    envelope = {"apiVersion": kind.api_version(version), "kind": kind.name}
    async for page in list_pages(client, path_of(kind, version=version), **selection_of(kind)):
        if page is None:
            bodies.clear()
            continue
        for item in page.items or ():
            if body := readable_body(type_, envelope | msgspec.json.decode(item)):
                body["metadata"].pop("managedFields", None)
                bodies.append(body)
    return bodies
