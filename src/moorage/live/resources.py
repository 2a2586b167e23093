"""Where each kind lives on the API server, and in which version."""

import asyncio
import base64
import hashlib
import math
import time
from urllib.parse import quote

from moorage.kube.cluster_api import is_in_management_cluster
from moorage.kube.meta import Fields, Kind, ObjectMeta
from moorage.live.client import Client
from moorage.live.parsing import parse_answer

DISCOVERY_SECONDS = 3
"""How soon a CRD that was installed later is noticed."""
CRD = Kind("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions")

_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
_DISCOVERY_LAG_SECONDS = 1


def path_of(kind: Kind, namespace: str = "", name: str = "", *, version: str = "") -> str:
    path = f"/{'apis' if kind.group else 'api'}/{kind.api_version(version)}"
    if namespace and kind.namespaced:
        path += f"/namespaces/{_segment(namespace)}"
    return f"{path}/{kind.plural}/{_segment(name)}" if name else f"{path}/{kind.plural}"


def selection_of(kind: Kind) -> dict[str, str]:
    """The query with which a kind is listed and watched."""
    return {"fieldSelector": f"metadata.name={kind.only_named}"} if kind.only_named else {}


def _segment(name: str) -> str:
    return name.replace(".", "%2E") if name in (".", "..") else quote(name, safe="")


class _Version(Fields, frozen=True):
    group_version: str


class _Group(Fields, frozen=True):
    versions: tuple[_Version, ...] = ()


class _Groups(Fields, frozen=True):
    groups: tuple[_Group, ...]


class _Resource(Fields, frozen=True):
    name: str
    storage_version_hash: str = ""
    verbs: tuple[str, ...] = ()


class _Resources(Fields, frozen=True):
    resources: tuple[_Resource, ...] = ()


class _Definition(Fields, frozen=True):
    metadata: ObjectMeta


class Discovery:
    """Which custom kinds the cluster has. It needs no permission to read CRDs."""

    def __init__(self, client: Client, management: Client | None = None) -> None:
        """With `management`, Cluster API's kinds are that cluster's."""
        self._client = client
        self._management = Discovery(management) if management else None
        self._versions: dict[Kind, str | None] = {}
        self._served: set[str] = set()
        self._asked_at = -math.inf
        self._asking = asyncio.Lock()

    def client_for(self, api_group: str) -> Client:
        return self._home_of(api_group)._client

    async def version_of(self, kind: Kind) -> str | None:
        """The version last found, if any was."""
        return self._home_of(kind.group)._versions.get(kind) or await self.find(kind)

    async def find(self, kind: Kind) -> str | None:
        """The storage version if moorage reads it, else one that it reads; None if absent."""
        if not kind.custom:
            return kind.versions[0]
        if (home := self._home_of(kind.group)) is not self:
            return await home.find(kind)
        served = await self._served_versions()
        hashes = {}
        for version in kind.versions:
            is_served = kind.api_version(version) in served
            if is_served and (resource := await self._resource(kind, version)):
                hashes[version] = resource.storage_version_hash
        stored = [each for each in hashes if hashes[each] == _storage_hash(kind, each)]
        found = self._versions[kind] = next(iter(stored or hashes), None)
        return found

    async def crd_uid(self, kind: Kind, version: str) -> str | None:
        """Return the UID of the kind's CRD, "" if we may not know, or `None` if it is going.

        The API server deletes a CRD's objects one by one before the CRD, and a watch shows these
        deletions like any other. Only this tells them apart.
        """
        home = self._home_of(kind.group)
        path = path_of(CRD, name=kind.resource)
        answer = await home._client.send("GET", path, accept=_ONLY_METADATA)
        if answer.code not in (403, 404):
            meta = parse_answer(_Definition, answer).metadata
            return None if meta.deletion_timestamp else meta.uid
        # Anyone may read discovery, which stops offering `create` soon after the deletion begins.
        await asyncio.sleep(_DISCOVERY_LAG_SECONDS)
        resource = await home._resource(kind, version)
        return "" if resource and "create" in resource.verbs else None

    async def _resource(self, kind: Kind, version: str) -> _Resource | None:
        answer = await self._client.send("GET", f"/apis/{kind.api_version(version)}")
        listed = () if answer.code == 404 else parse_answer(_Resources, answer).resources
        return next((each for each in listed if each.name == kind.plural), None)

    def _home_of(self, api_group: str) -> "Discovery":
        management = self._management
        return management if management and is_in_management_cluster(api_group) else self

    async def _served_versions(self) -> set[str]:
        async with self._asking:
            if time.monotonic() - self._asked_at >= DISCOVERY_SECONDS:
                groups = parse_answer(_Groups, await self._client.send("GET", "/apis")).groups
                self._served = {each.group_version for group in groups for each in group.versions}
                self._asked_at = time.monotonic()
        return self._served


def _storage_hash(kind: Kind, version: str) -> str:
    digest = hashlib.sha256(f"{kind.group}/{version}/{kind.name}".encode()).digest()
    return base64.b64encode(digest[:8]).decode()
