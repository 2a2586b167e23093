"""etcd, kube-apiserver and their optional companions, on loopback and closed to other users."""

import json
import secrets
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, Self

from moorage.kube import rbac
from moorage.kube.errors import InputError
from moorage.kube.meta import Json, Kind
from moorage.sandbox import binaries, credentials
from moorage.sandbox.admin import Admin, Refused
from moorage.sandbox.credentials import LOOPBACK, write_private
from moorage.sandbox.processes import Family, Process, free_ports

NAMESPACE = "moorage-system"
"""Where moorage's service accounts live."""

User = Literal["admin", "moorage", "shadow", "kube-scheduler"]

_ACCOUNT_GROUPS = f"system:serviceaccounts,system:serviceaccounts:{NAMESPACE}"
# Schedulers get the identities that they have in a real cluster, and so the same flow control.
_IDENTITIES: dict[User, tuple[str, str]] = {
    "admin": ("admin", "system:masters"),
    "moorage": (f"system:serviceaccount:{NAMESPACE}:moorage", _ACCOUNT_GROUPS),
    "shadow": (f"system:serviceaccount:{NAMESPACE}:shadow", _ACCOUNT_GROUPS),
    "kube-scheduler": ("system:kube-scheduler", "system:authenticated"),
}
# Each of these waits for a controller or a kubelet that may not be there.
_ADMISSION_OFF = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
# Alpha in this version of Kubernetes, and beta from 1.36.
_DEVICE_GATES = ",".join(
    f"DRA{name}=true"
    for name in (
        "ConsumableCapacity",
        "DeviceBindingConditions",
        "DeviceTaints",
        "ExtendedResource",
        "PartitionableDevices",
    )
)
_TAINT_RULES = {"runtime-config": "resource.k8s.io/v1alpha3=true"}
_PATIENCE_SECONDS = 180


class ControlPlane:
    """etcd and kube-apiserver, for the length of a `with` block.

    `data` is an etcd folder from `save`, to start from.
    """

    def __init__(
        self,
        data: Path | None = None,
        *,
        admission_plugins: Iterable[str] = (),
        with_device_features: bool = False,
    ) -> None:
        self._gates = {"feature-gates": _DEVICE_GATES} if with_device_features else {}
        self._data = data
        self._admission_on = ",".join(["OwnerReferencesPermissionEnforcement", *admission_plugins])
        self._tokens = {user: secrets.token_urlsafe(32) for user in _IDENTITIES}

    def __enter__(self) -> Self:
        etcd = binaries.server("etcd")
        self.family = Family()
        self.folder = self.family.folder
        try:
            self.port, etcd_port, peer_port = free_ports(3)
            self.url = f"https://{LOOPBACK}:{self.port}"
            self.etcd_url = f"https://{LOOPBACK}:{etcd_port}"
            self._write_credentials()
            self.admin = self.connect()
            self.etcd = self._start_etcd(etcd, peer_port)
            self.start_api_server()
            if self._data is None:
                self._grant_roles()
        except BaseException:
            self.family.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.admin.close()
        self.family.close()

    def kubeconfig(self, user: User = "admin") -> Path:
        return self.folder / f"{user}.kubeconfig"

    def connect(self, user: User = "admin") -> Admin:
        return Admin(self.port, self.folder / "ca.crt", self._tokens[user])

    def start_api_server(self, more_flags: dict[str, str] | None = None) -> None:
        """Start it, or start it again on the same port, and wait until it is ready."""
        flags = {
            "etcd-servers": self.etcd_url,
            "etcd-cafile": self.folder / "ca.crt",
            "etcd-certfile": self.folder / "server.crt",
            "etcd-keyfile": self.folder / "server.key",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "endpoint-reconciler-type": "none",  # Endpoints may not be on loopback.
            "secure-port": self.port,
            "tls-cert-file": self.folder / "server.crt",
            "tls-private-key-file": self.folder / "server.key",
            "token-auth-file": self.folder / "tokens.csv",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": self.folder / "accounts.key",
            "service-account-signing-key-file": self.folder / "accounts.key",
            "service-cluster-ip-range": "10.96.0.0/16",
            "disable-admission-plugins": _ADMISSION_OFF,
            "enable-admission-plugins": self._admission_on,
            "profiling": "false",
            **(_TAINT_RULES if self._gates else {}),
        }
        self.api_server = self._start("kube-apiserver", {**flags, **(more_flags or {})})
        self.wait_for("kube-apiserver", lambda: self.admin.request("GET", "/readyz"))
        path = "/api/v1/namespaces/default"
        self.wait_for("the default namespace", lambda: self.admin.request("GET", path))

    def kill_api_server(self) -> None:
        self.api_server.kill()
        self.admin.close()

    def start_controllers(self) -> Process:
        """Start kube-controller-manager, which makes pods for Deployments, Jobs and the rest."""
        flags = {
            "kubeconfig": self.kubeconfig(),
            "secure-port": 0,
            "leader-elect": "false",
            # Fake nodes send no heartbeats, and this controller would declare them lost.
            "controllers": "*,-node-lifecycle-controller",
            "flex-volume-plugin-dir": self.folder / "volume-plugins",
            "kube-api-qps": 500,
            "kube-api-burst": 1000,
        }
        return self._start("kube-controller-manager", flags)

    def start_kube_scheduler(self, config: Json | None = None) -> Process:
        """`config` holds fields of a KubeSchedulerConfiguration."""
        config = config or {}
        connection = {"kubeconfig": str(self.kubeconfig("kube-scheduler"))}
        whole = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            **config,
            "clientConnection": connection | config.get("clientConnection", {}),
        }
        path = self.folder / f"kube-scheduler-{len(self.family.children)}.json"
        write_private(path, json.dumps(whole))
        return self._start("kube-scheduler", {"config": path, "secure-port": 0})

    def install_crds(self, definitions: Iterable[Json]) -> None:
        """Create them, and wait until their objects are served."""
        for created in [self.admin.create(each) for each in definitions]:
            self._wait_until_served(created["spec"])

    def grant_job_kinds(self, kinds: Iterable[Kind]) -> None:
        """Let moorage read and suspend the kinds that a user has described."""
        verbs = [*rbac.READ.split(), "patch"]
        if rules := [
            {"apiGroups": [k.group], "resources": [k.plural], "verbs": verbs} for k in kinds
        ]:
            self._grant("ClusterRole", "moorage", rules, name="moorage-job-kinds")

    def save(self, data: Path) -> None:
        """Stop for good, and move what was stored to `data`."""
        self.kill_api_server()
        self.etcd.terminate()
        self.etcd.wait()
        shutil.move(self.folder / "etcd", data)

    def wait_for(self, what: str, probe: Callable[[], object]) -> None:
        """Until `probe` returns something true, without an error from the API server."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self.etcd.check()
            self.api_server.check()
            try:
                if probe():
                    return
            except (OSError, Refused):
                pass
            time.sleep(0.05)
        raise InputError(
            f"{what} was not ready after {_PATIENCE_SECONDS} s; "
            f"kube-apiserver last said:\n{self.api_server.last_words()}"
        )

    def _wait_until_served(self, spec: Json) -> None:
        version = next(each["name"] for each in spec["versions"] if each["storage"])
        api_version, kind = f"{spec['group']}/{version}", spec["names"]["kind"]
        self.wait_for(kind, lambda: kind in {r.kind for r in self.admin.resources(api_version)})

    def _write_credentials(self) -> None:
        credentials.write_certificates(self.folder)
        rows = []
        for user, (name, groups) in _IDENTITIES.items():
            token = self._tokens[user]
            rows.append(f'{token},{name},{user},"{groups}"\n')
            config = credentials.kubeconfig(self.url, self.folder / "ca.crt", user, token)
            write_private(self.kubeconfig(user), config)
        write_private(self.folder / "tokens.csv", "".join(rows))

    def _start_etcd(self, program: Path, peer_port: int) -> Process:
        if self._data is not None:
            shutil.copytree(self._data, self.folder / "etcd")
        clients, peers = self.etcd_url, f"https://{LOOPBACK}:{peer_port}"
        flags: dict[str, object] = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",  # Nothing here is meant to survive the machine.
            "heartbeat-interval": 20,
            "election-timeout": 100,  # A lone member waits this long to elect itself.
        }
        for side in "", "peer-":
            flags[f"{side}cert-file"] = self.folder / "server.crt"
            flags[f"{side}key-file"] = self.folder / "server.key"
            flags[f"{side}trusted-ca-file"] = self.folder / "ca.crt"
            flags[f"{side}client-cert-auth"] = "true"
        return self.family.start("etcd", program, *_arguments(flags))

    def _start(self, name: str, flags: dict[str, object]) -> Process:
        return self.family.start(name, binaries.server(name), *_arguments({**self._gates, **flags}))

    def _grant_roles(self) -> None:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
        self.admin.create(namespace)
        for account, rules in (
            ("moorage", rbac.rules(rbac.FEATURES)),
            ("shadow", rbac.shadow_rules()),
        ):
            self._grant("ClusterRole", account, rules)
        self._grant("Role", "moorage", rbac.lease_rules(), rbac.LEASE_NAMESPACE)

    def _grant(
        self, kind: str, account: str, rules: list[Json], namespace: str = "", name: str = ""
    ) -> None:
        name = name or account
        group = "rbac.authorization.k8s.io"
        shared = {
            "apiVersion": f"{group}/v1",
            "metadata": {"name": name, "namespace": namespace},
        }
        self.admin.create({**shared, "kind": kind, "rules": rules})
        self.admin.create(
            {
                **shared,
                "kind": f"{kind}Binding",
                "roleRef": {"apiGroup": group, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
            }
        )


def _arguments(flags: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items()]
