"""A cluster's objects as they are now, for the commands that run the engine offline."""

import logging
from collections.abc import Iterable

import msgspec

from moorage.kube import kinds, rbac
from moorage.kube.document import Document
from moorage.kube.errors import InputError
from moorage.kube.meta import ApiObject
from moorage.live.client import Client, Rejected, RequestFailed
from moorage.live.kubeconfig import Access
from moorage.live.leftovers import remedy_for
from moorage.live.parsing import readable_body, shallow
from moorage.live.preflight import check_server, explained_failures, permissions_of, refuse_missing
from moorage.live.resources import Discovery, path_of, selection_of
from moorage.live.watch import list_pages
from moorage.reading.objects import add_documents, collector_paused

log = logging.getLogger(__name__)


async def dump(
    access: Access, added: Iterable[type[ApiObject]] = (), *, goes_on: bool = False
) -> list[Document]:
    """Raises `InputError`. What only optional features read may be left out, with a warning.

    With `goes_on`, so may any kind.
    """
    essential = {each.subject for each in permissions_of(rbac.needed_rules())}
    documents: list[Document] = []
    denied: list[str] = []
    left_out: list[str] = []
    async with Client(access) as client:
        discovery = Discovery(client)
        with explained_failures(client), collector_paused():
            await check_server(client)
            for type_ in (*added, *kinds.TYPES):
                resource = type_.KIND.resource
                try:
                    documents += await _list(client, discovery, type_)
                except RequestFailed as failure:
                    is_denied = isinstance(failure, Rejected) and failure.code == 403
                    if goes_on:
                        remedy = "check as a user who may" if is_denied else "check the API server"
                        remedy = remedy_for(str(failure)) or remedy
                        log.warning("cannot list %s: %s; %s", resource, failure, remedy)
                        continue
                    if not is_denied and not type_.KIND.poll_seconds:
                        raise
                    (denied if resource in essential else left_out).append(resource)
    refuse_missing([("list", resource) for resource in denied])
    if left_out:
        log.warning("cannot list %s, so going on as if there were none", ", ".join(left_out))
    return documents


async def _list(client: Client, discovery: Discovery, type_: type[ApiObject]) -> list[Document]:
    kind = type_.KIND
    if (version := await discovery.find(kind)) is None:
        return []
    documents: list[Document] = []
    async for page in list_pages(client, path_of(kind, version=version), **selection_of(kind)):
        if page is None:
            documents.clear()
            continue
        for item in page.items or ():
            try:
                _add(documents, type_, version, item)
            except (InputError, RecursionError):
                _add(documents, type_, version, shallow(item))
    return documents


def _add(
    documents: list[Document], type_: type[ApiObject], version: str, data: bytes | msgspec.Raw
) -> None:
    envelope = {"apiVersion": type_.KIND.api_version(version), "kind": type_.KIND.name}
    if body := readable_body(type_, envelope | msgspec.json.decode(data)):
        body["metadata"].pop("managedFields", None)
        add_documents(documents, body, "the cluster")
