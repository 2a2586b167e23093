"""Headers and TLS settings for a request, kept fresh as tokens and certificates rotate.

`kubeconfig` says why no client library does this.
"""

import asyncio
import base64
import math
import os
import ssl
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from moorage.kube.errors import InputError
from moorage.kube.meta import Fields, Json
from moorage.kube.times import seconds_of
from moorage.live.kubeconfig import Access, ExecPlugin, User

_REREAD_SECONDS = 60
_EARLY_SECONDS = 10
_PLUGIN_SECONDS = 120
_SHORTEST_LIFE_SECONDS = 1
"""However often the server says 401, a plugin runs no more often than this."""


class CredentialError(InputError):
    """A file or plugin gave no usable credential. The message never holds one."""


class Identity(NamedTuple):
    """What one request presents to the server."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext


class _Issued(Fields, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Fields, frozen=True):
    status: _Issued


class Credentials:
    """Gives the current `Identity`, reading its files or running its plugin again when due."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._identity: Identity | None = None
        self._pems: tuple[bytes, bytes, bytes] | None = None
        self._loaded_at = self._stale_at = 0.0
        self._issued = _Issued()
        self._issued_until = 0.0
        self._loading = asyncio.Lock()

    async def current(self) -> Identity:
        if self._identity is None or time.time() >= self._stale_at:
            async with self._loading:
                if self._identity is None or time.time() >= self._stale_at:
                    self._identity = await self._load()
        return self._identity

    async def renew(self, rejected: Identity) -> bool:
        """After a 401: whether there is now something else to try."""
        if rejected is self._identity and time.time() >= self._loaded_at + _SHORTEST_LIFE_SECONDS:
            self._stale_at = self._issued_until = 0.0
        return await self.current() != rejected

    async def _load(self) -> Identity:
        server, user = self._access.server, self._access.user
        authority = self._pem(server.certificate_authority_data, server.certificate_authority)
        certificate = self._pem(user.client_certificate_data, user.client_certificate)
        key = self._pem(user.client_key_data, user.client_key)
        token = (
            self._pem("", user.token_file).decode(errors="replace").strip() or user.token.strip()
        )
        fresh_until = math.inf
        if user.exec and not token and not certificate:
            if time.time() >= self._issued_until:
                self._issued = await self._run(user.exec, authority)
                expiry = self._issued.expiration_timestamp
                self._issued_until = seconds_of(expiry) - _EARLY_SECONDS if expiry else math.inf
            token, fresh_until = self._issued.token, self._issued_until
            certificate = self._issued.client_certificate_data.encode()
            key = self._issued.client_key_data.encode()
        if not (token.isascii() and token.isprintable()):
            raise self._error("the token is not one line of plain text; replace it")
        pems = (authority, certificate, key)
        # Connections are pooled by TLS context, so only a new certificate gets a new one.
        tls = self._identity.tls if self._identity and pems == self._pems else self._tls(*pems)
        self._pems, self._loaded_at = pems, time.time()
        life = min(_REREAD_SECONDS, max(_SHORTEST_LIFE_SECONDS, fresh_until - self._loaded_at))
        self._stale_at = self._loaded_at + life
        # As for kubectl, no secret travels in the clear.
        return Identity(_headers(user, token) if server.server.startswith("https") else (), tls)

    def _pem(self, data: str, path: str) -> bytes:
        try:
            return base64.b64decode(data) if data or not path else Path(path).read_bytes()
        except ValueError:
            raise self._error("a certificate's or key's data is not base64; replace it") from None
        except OSError as error:
            raise self._error(f"cannot read {path}: {error.strerror}; correct the path") from None

    def _tls(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self._access.server.insecure_skip_tls_verify:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            elif authority:
                context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
                context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
            else:
                context.load_default_certs()
            if certificate:
                _load_chain(context, certificate + b"\n" + key)
        except (OSError, ValueError) as error:
            raise self._error(f"a certificate or key is unusable ({error}); replace it") from None
        return context

    async def _run(self, plugin: ExecPlugin, authority: bytes) -> _Issued:
        interactive = plugin.interactive_mode != "Never" and os.isatty(0)
        spec: Json = {"interactive": interactive}
        if plugin.provide_cluster_info:
            spec["cluster"] = self._cluster_info(authority)
        info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        env = os.environ | {each.name: each.value for each in plugin.env}
        env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
        label = f"the credential plugin {plugin.command}"
        try:
            process = await asyncio.create_subprocess_exec(
                plugin.command,
                *plugin.args,
                env=env,
                stdin=None if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                # A person needs its prompts; a log must not get what else it may print.
                stderr=None if sys.stderr.isatty() else asyncio.subprocess.DEVNULL,
            )
        except OSError as error:
            remedy = plugin.install_hint.strip() or "install it"
            raise self._error(f"cannot run {label}: {error.strerror}; {remedy}") from None
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                output, _ = await process.communicate()
            if process.returncode == 0:
                return msgspec.json.decode(output, type=_ExecCredential).status
            problem = f"exited with status {process.returncode}"
        except TimeoutError:
            problem = "did not answer"
        except msgspec.DecodeError:
            problem = "printed no ExecCredential"
        finally:
            if process.returncode is None:
                process.kill()
        raise self._error(f"{label} {problem}; run it by hand to see why, or log in again")

    def _cluster_info(self, authority: bytes) -> Json:
        server = self._access.server
        extensions = {each.name: each.extension for each in server.extensions}
        return {
            "server": server.server,
            "tls-server-name": server.tls_server_name,
            "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
            "certificate-authority-data": authority,
            "proxy-url": server.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }

    def _error(self, problem: str) -> CredentialError:
        return CredentialError(f"{self._access.source}: {problem}")


def _headers(user: User, token: str) -> tuple[tuple[str, str], ...]:
    basic = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    headers = [
        ("Authorization", f"Bearer {token}" if token else user.username and f"Basic {basic}"),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
    ]
    for key, values in (user.as_user_extra or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((name, value) for name, value in headers if value)


def _load_chain(context: ssl.SSLContext, pem: bytes) -> None:
    """OpenSSL takes a key only from a file. On Linux that file need never touch a disk."""
    if sys.platform == "linux":
        with open(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "client.pem")
            path.write_bytes(pem)
            context.load_cert_chain(path, password="")
