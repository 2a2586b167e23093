"""Blocking requests to a sandbox's API server, for setting it up."""

import http.client
import selectors
import ssl
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from moorage.kube.meta import Json
from moorage.sandbox.credentials import LOOPBACK


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, request: str, code: int, message: str) -> None:
        super().__init__(f"{request}: {code} {message}")
        self.code = code


class Resource(NamedTuple):
    """A kind, as the server's discovery describes it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        scope = f"namespaces/{namespace}" if self.namespaced and namespace else ""
        parts = (_root(self.api_version), scope, self.plural, quote(name, safe=""), subresource)
        return "/".join(filter(None, parts))


class Admin:
    """A blocking client of the API server. It has one connection, so it serves one thread."""

    def __init__(self, port: int, ca: Path, token: str) -> None:
        context = ssl.create_default_context(cafile=ca)
        self._connection = http.client.HTTPSConnection(LOOPBACK, port, timeout=90, context=context)
        self._headers = {"Authorization": f"Bearer {token}"}
        self._resources: dict[tuple[str, str], Resource] = {}

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        *,
        accept: str = "*/*",
        **query: str,
    ) -> Any:
        """The decoded answer. Raises `Refused`, or `OSError` if there is none."""
        target = f"{path}?{urlencode(query)}" if query else path
        data = None if body is None else msgspec.json.encode(body)
        headers = {**self._headers, "Content-Type": content_type, "Accept": accept}
        self._drop_if_closed()
        try:
            self._connection.request(method, target, data, headers)
            response = self._connection.getresponse()
            content = response.read()
        except BaseException:
            self.close()
            raise
        is_json = "json" in response.headers.get("Content-Type", "")
        answer: Any = msgspec.json.decode(content) if is_json else content.decode()
        if response.status >= 400:
            message = answer.get("message", "") if is_json else answer
            raise Refused(f"{method} {path}", response.status, message)
        return answer

    def resources(self, api_version: str) -> list[Resource]:
        """The kinds in one version of a group that can be listed and deleted."""
        return [
            Resource(api_version, each["kind"], each["name"], each["namespaced"])
            for each in self.request("GET", _root(api_version))["resources"]
            if {"list", "delete"} <= set(each["verbs"])
        ]

    def resource(self, api_version: str, kind: str) -> Resource:
        if (api_version, kind) not in self._resources:
            self._resources |= {(api_version, r.kind): r for r in self.resources(api_version)}
        return self._resources[api_version, kind]

    def create(self, body: Json, **query: str) -> Json:
        resource = self.resource(body["apiVersion"], body["kind"])
        path = resource.path(body["metadata"].get("namespace") or "default")
        created: Json = self.request("POST", path, body, **query)
        return created

    def close(self) -> None:
        """The next request connects again."""
        self._connection.close()

    def _drop_if_closed(self) -> None:
        """The server hangs up on an idle connection, which then has its end to be read."""
        if (sock := self._connection.sock) is not None:
            with selectors.DefaultSelector() as selector:
                selector.register(sock, selectors.EVENT_READ)
                if selector.select(0):
                    self.close()


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
