"""What is wrong at the start gets one message, with its remedy."""

import logging
import socket
import sys

import pytest

from moorage.cli import main
from moorage.live.client import run_async
from moorage.live.monitoring import Address, Monitor
from moorage.sandbox.credentials import kubeconfig, write_certificates


@pytest.fixture
def complaint(monkeypatch, capsys):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)

    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["moorage", "run", "--listen=127.0.0.1:0", *flags])
        with pytest.raises(SystemExit) as exited:
            main()
        assert exited.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "pass --kubeconfig or set KUBECONFIG"),
        (["--enable=queuing"], "'queuing' is not a feature"),
        (["--node-selector=a=b=c"], "--node-selector: "),
        (["--lease-duration=0s"], "choose from 1s to 1h"),
        (["--write-timeout=1m"], "choose from 10s to 34s"),
        (["--lease-name=a/b"], "'a/b' is not a name"),
        (["--listen=8080"], "write it like 0.0.0.0:10280"),
        (["--config=no-such-file.yaml"], "no-such-file.yaml"),
    ],
)
def test_bad_flags(complaint, flags, said):
    assert said in complaint(*flags)


@pytest.mark.slow
def test_a_server_that_is_not_running(complaint, tmp_path):
    write_certificates(tmp_path)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        (tmp_path / "config").write_text(kubeconfig(url, tmp_path / "ca.crt", "me", "s3cret"))
        [line] = complaint(f"--kubeconfig={tmp_path / 'config'}").splitlines()
    assert line.startswith(f"moorage: cannot reach the API server at {url}")
    assert "check that it is running" in line and "s3cret" not in line


def test_missing_permissions_are_all_named(complaint, cluster):
    said = complaint(f"--kubeconfig={cluster.shadow_kubeconfig}")
    assert "create pods/binding\n" in said
    assert "leases.coordination.k8s.io in the namespace default" in said
    assert "Helm chart" in said and "list" not in said


def test_credentials_that_are_not_accepted(complaint, cluster, tmp_path):
    plane = cluster.plane
    (tmp_path / "config").write_text(kubeconfig(plane.url, plane.folder / "ca.crt", "me", "old"))
    assert "does not accept these credentials" in complaint(f"--kubeconfig={tmp_path / 'config'}")


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(complaint, cluster, monkeypatch, caplog):
    async def serve_by_default():
        async with Monitor().serving(None):
            pass

    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = Address(*taken.getsockname())
        said = complaint(f"--listen={address}", f"--kubeconfig={cluster.moorage_kubeconfig}")
        monkeypatch.setattr("moorage.live.monitoring.DEFAULT_ADDRESS", address)
        run_async(serve_by_default())
    assert "give --listen another address" in said
    assert "running without them" in caplog.text
