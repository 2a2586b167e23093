"""Where each kind lives on the API server, and in which version."""

import asyncio
import base64
import hashlib
import math
import time
from urllib.parse import quote

from moorage.kube.cluster_api import is_in_management_cluster
from moorage.kube.meta import Fields, Kind
from moorage.live.client import Client
from moorage.live.parsing import parse_answer

DISCOVERY_SECONDS = 3
"""How soon a CRD that was installed later is noticed."""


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


class _Resources(Fields, frozen=True):
    resources: tuple[_Resource, ...] = ()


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
            if kind.api_version(version) in served:
                answer = await self._client.send("GET", f"/apis/{kind.api_version(version)}")
                listed = () if answer.code == 404 else parse_answer(_Resources, answer).resources
                for resource in listed:
                    if resource.name == kind.plural:
                        hashes[version] = resource.storage_version_hash
        stored = [each for each in hashes if hashes[each] == _storage_hash(kind, each)]
        found = self._versions[kind] = next(iter(stored or hashes), None)
        return found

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
