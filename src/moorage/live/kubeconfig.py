"""Where the API server is and who we are to it: from a kubeconfig, or from inside a pod.

This module and `credentials` are not a client library's, because each one loses something that
kubectl does: kubernetes-asyncio lacks impersonation and token refresh, and lightkube refuses `v1`
exec plugins.
"""

import codecs
import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import yaml
from yarl import URL

from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.meta import Fields

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Section(msgspec.Struct, rename="kebab", frozen=True):
    def __repr__(self) -> str:
        # Sections hold secrets, which must not reach a log or a traceback.
        return f"{type(self).__name__}(...)"


class Extension(_Section, frozen=True):
    """A named value on a kubeconfig's cluster, which an exec plugin may be given."""

    name: str = ""
    extension: Any = None


class Server(_Section, frozen=True):
    """A kubeconfig's `cluster`: the API server's address, and how to reach and verify it."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Fields, frozen=True):
    """An environment variable for an exec plugin."""

    name: str
    value: str = ""


class ExecPlugin(Fields, frozen=True):
    """A program that prints credentials."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(_Section, frozen=True):
    """A kubeconfig's `user`: the credentials, and whom to impersonate."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] | None = None


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section, frozen=True):
    name: str = ""
    cluster: Server = Server()
    user: User = User()
    context: _Context = _Context()


class _File(_Section, frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True, slots=True)
class Access:
    """One context, with every path in it made absolute."""

    server: Server
    user: User
    namespace: str
    source: str
    """Where it came from, for messages."""


@dataclass(frozen=True, slots=True, repr=False)
class Overrides:
    """What kubectl's flags put in place of the chosen context's own."""

    cluster: str = ""
    user: str = ""
    of_server: Mapping[str, Any] = field(default_factory=dict)
    of_user: Mapping[str, Any] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    """The flags that said so, for a child process that must reach the cluster in the same way."""

    def server_for(self, given: Server) -> Server:
        changes = dict(self.of_server)
        if changes.get("certificate_authority") or changes.get("insecure_skip_tls_verify"):
            unset = {"certificate_authority": "", "certificate_authority_data": ""}
            changes = {**unset, "insecure_skip_tls_verify": False, **changes}
        return msgspec.structs.replace(given, **changes)

    def user_for(self, given: User) -> User:
        changes = dict(self.of_user)
        if "token" in changes:
            changes |= {"token_file": "", "exec": None, "auth_provider": None}
        for name in changes.keys() & {"client_certificate", "client_key"}:
            changes[f"{name}_data"] = ""
        return msgspec.structs.replace(given, **changes)


OVERRIDES: ContextVar[Overrides | None] = ContextVar("overrides", default=None)
"""Set once, by `kubectl moorage`, for whichever command it runs."""


def find_access(kubeconfig: Path | None = None, context: str | None = None) -> Access:
    """Look where kubectl does: the given file, `KUBECONFIG`, `~/.kube/config`, then the pod."""
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    named = [kubeconfig] if kubeconfig else listed
    paths = [Path(os.path.expanduser(each)) for each in named or [Path("~/.kube/config")]]
    flags = OVERRIDES.get() or Overrides()
    if present := [path for path in paths if os.path.exists(path)]:
        return _from_files(present, context, flags)
    if not (kubeconfig or context) and "server" in flags.of_server:
        return _from_flags(flags, "--server")
    if not named and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        own = in_cluster()
        return replace(own, server=flags.server_for(own.server), user=flags.user_for(own.user))
    raise InputError(
        f"no kubeconfig at {', '.join(map(str, paths))}; pass --kubeconfig or set KUBECONFIG "
        "(`moorage sandbox` starts a local cluster to try)"
    )


def in_cluster(folder: Path = SERVICE_ACCOUNT) -> Access:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    host = f"[{host}]" if ":" in host else host
    try:
        namespace = (folder / "namespace").read_text().strip()
    except OSError:
        raise InputError(
            f"this pod has no service account in {folder}; set automountServiceAccountToken: true "
            "on it, or pass --kubeconfig"
        ) from None
    server = Server(
        server=f"https://{host}:{os.environ.get('KUBERNETES_SERVICE_PORT') or 443}",
        certificate_authority=str(folder / "ca.crt"),
    )
    return Access(server, User(token_file=str(folder / "token")), namespace, "the service account")


def _from_flags(flags: Overrides, source: str) -> Access:
    server = _checked_server(flags.server_for(Server()), Path.cwd(), source)
    return Access(server, flags.user_for(User()), "", source)


def _from_files(paths: list[Path], chosen: str | None, flags: Overrides) -> Access:
    """As for kubectl, the first file to give a name or the current context wins."""
    files = {path: _read(path) for path in paths}
    source = ", ".join(map(str, paths))

    def entry(section: str, name: str) -> tuple[_Entry, Path]:
        entries = [(each, path) for path, file in files.items() for each in getattr(file, section)]
        for each, path in entries:
            if each.name == name:
                return each, path.absolute().parent
        known = ", ".join(dict.fromkeys(each.name for each, _ in entries)) or "none"
        raise InputError(f"{source}: {shown(name)} is not among its {section}; it has: {known}")

    chosen = chosen or next((f.current_context for f in files.values() if f.current_context), "")
    if not (chosen or flags.cluster):
        if "server" in flags.of_server:
            return _from_flags(flags, "--server")
        raise InputError(f"{source}: no current-context is set; pass --context")
    context = entry("contexts", chosen)[0].context if chosen else _Context()
    cluster, folder = entry("clusters", flags.cluster or context.cluster)
    server = _checked_server(flags.server_for(cluster.cluster), folder, source)
    user = User()
    if name := flags.user or context.user:
        named, folder = entry("users", name)
        user = named.user
    user = _checked_user(flags.user_for(user), folder, source)
    return Access(server, user, context.namespace, source)


def _read(path: Path) -> _File:
    try:
        return from_dict(_File, _decoded(path.read_bytes()) or {})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; pass a kubeconfig that can be read") from None
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{where}: this is not YAML; correct the kubeconfig") from None
    except BadValue as fault:
        raise InputError(f"{path}: this is not a kubeconfig: {fault}") from None


def _decoded(data: bytes) -> Any:
    """Read JSON as JSON, since PyYAML refuses its tabs, and anything else as YAML."""
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return yaml.safe_load(data)


def _checked_server(server: Server, folder: Path, source: str) -> Server:
    address = server.server if "://" in server.server else f"https://{server.server}"
    if not _is_http(address):
        raise InputError(
            f"{source}: the cluster's server is no URL; write it like https://host:6443"
        )
    if server.proxy_url and not _is_http(server.proxy_url):
        raise InputError(f"{source}: proxy-url is not an http:// or https:// URL; use such a proxy")
    return msgspec.structs.replace(
        server,
        server=str(URL(address).with_user(None)).rstrip("/"),
        certificate_authority=_under(folder, server.certificate_authority),
    )


def _is_http(address: str) -> bool:
    try:
        url = URL(address)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _checked_user(user: User, folder: Path, source: str) -> User:
    if user.auth_provider:
        raise InputError(
            f"{source}: auth-provider is not supported; use the provider's exec plugin "
            "(kubelogin for OIDC), a token or a certificate"
        )
    plugin = user.exec
    if plugin and os.sep in plugin.command:
        plugin = msgspec.structs.replace(plugin, command=_under(folder, plugin.command))
    return msgspec.structs.replace(
        user,
        exec=plugin,
        token_file=_under(folder, user.token_file),
        client_certificate=_under(folder, user.client_certificate),
        client_key=_under(folder, user.client_key),
    )


def _under(folder: Path, path: str) -> str:
    return path and str(folder / path)
