"""Proxies, kubeconfigs and server versions, taken as kubectl takes them. Nothing is contacted
but mocks on loopback: the other names are only parsed."""

import json

import pytest
from yarl import URL

from moorage.live.kubeconfig import find_access
from moorage.live.preflight import warn_of_a_newer_server
from moorage.live.proxies import proxy_for
from tests.live.mock import mocked, reply

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def _only_our_proxy(monkeypatch):
    for name in "http_proxy", "https_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("HTTPS_PROXY", PROXY)


@pytest.mark.parametrize(
    ("no_proxy", "server", "is_direct"),
    [
        ("", "192.0.2.9", False),
        ("", "127.0.0.2", True),
        ("", "127.example.test", False),
        ("", "[::1]", True),
        ("a.test, 192.0.2.1/24", "192.0.2.9:6443", True),
        ("192.0.2.0/29", "192.0.2.9", False),
        ("192.0.2.0/24", "api.example.test", False),
        ("192.0.2.0/24", "[2001:db8::1]", False),
        ("2001:db8::/32", "[2001:db8::1]:6443", True),
        ("2001:db8:0::1", "[2001:db8::1]", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("192.0.2.9:443", "192.0.2.9", True),
        ("192.0.2.9:443", "192.0.2.9:6443", False),
        ("*.example.test", "api.example.test", True),
        ("*.example.test", "example.test", False),
        (".example.test", "a.b.example.test", True),
        (".example.test", "example.test", False),
        ("Example.Test", "example.test", True),
        ("example.test", "api.example.test", True),
        ("example.test", "anexample.test", False),
        ("*.example.test:6443", "api.example.test:6443", True),
        ("example.test:6443", "api.example.test", False),
        ("a.test,*", "api.example.test", True),
        (",:80,[,a/b,x:y,192.0.2.0/99", "192.0.2.9", False),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, server, is_direct):
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(URL(f"https://{server}")) == (None if is_direct else PROXY)


def test_capitals_win_and_each_scheme_has_its_own_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    assert proxy_for(URL("https://example.test")) == PROXY
    assert proxy_for(URL("http://example.test")) is None
    monkeypatch.setenv("HTTPS_PROXY", "")
    assert proxy_for(URL("https://example.test")) == "http://127.0.0.1:1"


@pytest.mark.parametrize("start", ["", "\ufeff", "\n\t"])
def test_a_kubeconfig_may_be_json_with_tabs(tmp_path, start):
    config = {
        "current-context": "⛵🚢",
        "contexts": [{"name": "⛵🚢", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
    }
    (tmp_path / "config").write_text(start + json.dumps(config, indent="\t"), encoding="utf-8")
    assert find_access(tmp_path / "config").server.server == "https://127.0.0.1:1"


@pytest.mark.parametrize(
    ("version", "is_newer"),
    [("v1.9.0", False), ("v1.37.4-eks-1", False), ("v1.38.0-gke.1", True), ("v2.0.0", True)],
)
@mocked
async def test_a_server_newer_than_any_known_is_warned_of(mock, client, caplog, version, is_newer):
    mock.will(reply({"gitVersion": version}))
    await warn_of_a_newer_server(client)
    assert ("knows up to 1.37" in caplog.text) == is_newer
