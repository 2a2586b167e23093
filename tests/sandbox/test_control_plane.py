import socket
import ssl
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from moorage.kube.errors import InputError
from moorage.sandbox import binaries
from moorage.sandbox.admin import Admin, Refused
from tests.support.cluster import is_alive, wait_until


def manifest(kind, name, namespace="", **fields):
    meta = {"name": name, "namespace": namespace, "finalizers": ["example.com/keep"]}
    return {"apiVersion": "v1", "kind": kind, "metadata": meta, **fields}


def pod(name, namespace="default", **spec):
    return manifest(
        "Pod", name, namespace, spec={"containers": [{"name": "c", "image": "i"}], **spec}
    )


def listeners(process):
    connections = psutil.Process(process.pid).net_connections()
    return [each.laddr for each in connections if each.status == psutil.CONN_LISTEN]


def test_what_was_stored_survives_a_killed_api_server(cluster):
    cluster.create(pod("web"))
    idle = cluster.plane.connect()
    idle.request("GET", "/readyz")
    cluster.kill_api_server()
    with pytest.raises(ConnectionRefusedError):
        cluster.get("Pod", "web")

    cluster.start_api_server()

    assert cluster.get("Pod", "web")
    assert idle.request("GET", "/readyz") == "ok", "it notices that the server hung up"
    idle.close()


def test_a_test_leaves_nothing_for_the_next(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    cluster.create(manifest("Namespace", "team"), manifest("Node", "a"))
    cluster.create({**pod("web", "team", nodeName="a"), "status": {"phase": "Running"}})

    cluster.clean_up()

    assert cluster.list("Pod") == cluster.list("Node") == []
    assert cluster.get("Namespace", "team") is None


def test_the_real_kube_scheduler_can_be_started(cluster):
    cluster.create(manifest("Node", "a", status={"allocatable": {"pods": "1"}}))
    cluster.create(pod("web", schedulerName="other"))

    cluster.start_kube_scheduler({"profiles": [{"schedulerName": "other"}]})

    assert wait_until(cluster.placements) == {"web": "a"}


def test_other_users_of_the_machine_are_kept_out(cluster):
    plane = cluster.plane
    secret = [*plane.folder.glob("*.key"), *plane.folder.glob("*.kubeconfig")]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [*secret, plane.folder / "tokens.csv"]}
    assert modes == {0o600}
    assert stat.S_IMODE(plane.folder.stat().st_mode) == 0o700
    addresses = listeners(plane.etcd) + listeners(plane.api_server)
    assert [each.ip for each in addresses] == ["127.0.0.1"] * 3

    with pytest.raises(Refused, match="401"):
        Admin(plane.port, plane.folder / "ca.crt", "wrong").request("GET", "/version")
    without_certificate = ssl.create_default_context(cafile=plane.folder / "ca.crt")
    for address in listeners(plane.etcd):
        with pytest.raises(ssl.SSLError, match=r"(?i)bad.certificate|certificate.required"):
            read_one_byte(without_certificate, address)


def read_one_byte(context, address):
    plain = socket.create_connection(address, timeout=30)
    with context.wrap_socket(plain, server_hostname=address.ip) as secure:
        secure.recv(1)


@pytest.mark.slow
def test_a_killed_parent_leaves_no_process_and_no_folder():
    script = (
        "from moorage.sandbox.processes import Family\n"
        "family = Family()\n"
        "family.start('sleeper', 'sleep', '300')\n"
        "print(family.folder, flush=True)\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as parent:
        folder = Path(parent.stdout.readline().strip())
        children = psutil.Process(parent.pid).children()
        assert len(children) == 2 and folder.is_dir()

        parent.kill()

    wait_until(lambda: not any(map(is_alive, children)))
    assert not folder.exists()


def test_a_missing_program_names_the_variable_to_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))

    with pytest.raises(InputError, match=r"KUBEBUILDER_ASSETS: there is no program .*etcd"):
        binaries.server("etcd")
