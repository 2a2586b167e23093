"""Reads a cluster for `check`, and finds what only a live API server can show."""

from collections.abc import Sequence

import msgspec

from moorage.checking.findings import Effect, Finding, finding, warnings_into
from moorage.checking.kueue_config import CONFIG_MAP
from moorage.job_kinds import JobKinds
from moorage.kube import kinds, kueue, rbac
from moorage.kube.document import Document
from moorage.kube.meta import Json, Kind
from moorage.live.client import Client, RequestFailed
from moorage.live.dump import dump
from moorage.live.kubeconfig import Access
from moorage.live.leftovers import CONVERSION_REMEDY, running_webhooks, warn_of_leftovers
from moorage.live.preflight import (
    GRANT,
    explained_failures,
    missing_permissions,
    permissions_of,
    warn_of_a_newer_server,
)
from moorage.live.resources import CRD, Discovery, path_of, selection_of
from moorage.live.watch import list_pages
from moorage.reading.objects import add_documents
from moorage.simulation.input import unmodelled

_SOURCE = "the cluster"


async def read_cluster(
    access: Access, config: Sequence[Document]
) -> tuple[list[Document], list[Finding]]:
    """Return the objects to judge, and the findings so far. Raises `InputError`."""
    found: list[Finding] = []
    job_kinds = JobKinds(config)
    with warnings_into(found, Effect.OBSTACLE):
        documents = await dump(access, job_kinds.added_types, goes_on=True)
        async with Client(access) as client:
            discovery = Discovery(client)
            with explained_failures(client):
                await warn_of_a_newer_server(client)
                await warn_of_leftovers(client, discovery, is_queueing=True)
                found += await _of_permissions(discovery)
                for name in await running_webhooks(client):
                    message = (
                        "Kueue is running; stop it before queueing is on, as docs/kueue.md says"
                    )
                    found.append(finding(Effect.OBSTACLE, name, message))
            for item in await _listed(client, CONFIG_MAP, found, **selection_of(CONFIG_MAP)):
                add_documents(documents, item | {"apiVersion": "v1", "kind": "ConfigMap"}, _SOURCE)
            for crd in await _listed(client, CRD, found):
                found += _of_stored_versions(crd)
                kind = _kind_of(crd)
                if kind and not (
                    kinds.type_named(kind.api_version(), kind.name) or job_kinds.of(kind)
                ):
                    documents += await _strangers(client, kind, found)
    return documents, found


async def _of_permissions(discovery: Discovery) -> list[Finding]:
    needed = permissions_of(rbac.needed_rules(["queueing"]))
    verbs: dict[str, list[str]] = {}
    known = (each.KIND for each in kinds.TYPES)
    for verb, subject in await missing_permissions(discovery, known, needed):
        verbs.setdefault(subject, []).append(verb)
    remedy = f"check with the credentials that moorage will have, or {GRANT}"
    return [
        Finding(Effect.OBSTACLE, subject, f"this user may not {', '.join(denied)} these", remedy)
        for subject, denied in verbs.items()
    ]


def _of_stored_versions(crd: Json) -> list[Finding]:
    spec, name = crd["spec"], crd["metadata"]["name"]
    current = [each["name"] for each in spec["versions"] if each["storage"]]
    old = [each for each in crd["status"].get("storedVersions") or () if each not in current]
    if spec["group"] != kueue.GROUP or not old:
        return []
    problem = f"objects may still be stored as {', '.join(old)}, which only Kueue can convert"
    remedy = f"{CONVERSION_REMEDY}, and take the old version out of status.storedVersions"
    return [Finding(Effect.OBSTACLE, f"{CRD.name} {name}", problem, remedy)]


def _kind_of(crd: Json) -> Kind | None:
    spec = crd["spec"]
    served = sorted((v for v in spec["versions"] if v["served"]), key=lambda v: not v["storage"])
    names, versions = spec["names"], tuple(each["name"] for each in served)
    return Kind(spec["group"], names["kind"], names["plural"], versions) if served else None


async def _strangers(client: Client, kind: Kind, found: list[Finding]) -> list[Document]:
    """List the objects of a kind that moorage does not read, if they are policy or name a queue."""
    is_policy = unmodelled.lost_policy(kind)
    query = {} if is_policy else {"labelSelector": kueue.QUEUE_NAME}
    documents: list[Document] = []
    for item in await _listed(client, kind, found, **query):
        body = {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": item["metadata"]}
        add_documents(documents, body, _SOURCE)
    return documents


async def _listed(client: Client, kind: Kind, found: list[Finding], **query: str) -> list[Json]:
    items: list[Json] = []
    try:
        async for page in list_pages(client, path_of(kind), **query):
            if page is None:
                items.clear()
            else:
                items += map(msgspec.json.decode, page.items or ())
    except RequestFailed as failure:
        problem = f"these cannot be listed, so they were not checked: {failure}"
        found.append(Finding(Effect.OBSTACLE, kind.resource, problem, "check as a user who can"))
    return items
