import ssl
import sys

import pytest
import yaml

from moorage.kube.errors import InputError
from moorage.live import credentials
from moorage.live.client import Client, NotSent
from moorage.live.kubeconfig import find_access, in_cluster
from moorage.sandbox.credentials import write_certificates
from tests.live.mock import failure, mocked, reply, serving

PLUGIN = """
import json, pathlib, sys
runs = pathlib.Path(sys.argv[1])
runs.write_text(runs.read_text() + "x" if runs.exists() else "x")
print(json.dumps({"status": {"token": runs.read_text(), "expirationTimestamp": sys.argv[2]}}))
"""


@pytest.fixture
def tls(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_SHORTEST_LIFE_SECONDS", 0)
    write_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    context.load_verify_locations(tmp_path / "ca.crt")
    return context


def kubeconfig(folder, url, user, cluster=None, name="c"):
    cluster = {"certificate-authority": "ca.crt"} if cluster is None else cluster
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": url, **cluster}}],
        "users": [{"name": name, "user": user}],
    }
    (folder / name).write_text(yaml.safe_dump(config))
    return folder / name


def plugin(*arguments):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", *arguments]}}


def tokens(mock):
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in mock.seen]


@pytest.mark.parametrize("method", ["GET", "POST"])
@mocked
async def test_a_server_is_verified_unless_the_kubeconfig_says_not(
    mock, client, tls, tmp_path, method
):
    mock.will(reply({}))
    async with serving(mock.answer, tls) as url:
        async with Client(find_access(kubeconfig(tmp_path, url, {"token": "t"}, {}))) as client:
            with pytest.raises(NotSent, match="certificate is not trusted"):
                await client.send(method, "/api")
        assert mock.seen == []
        trusting = kubeconfig(tmp_path, url, {"token": "t"}, {"insecure-skip-tls-verify": True})
        async with Client(find_access(trusting)) as client:
            await client.send(method, "/api")
    assert tokens(mock) == ["t"]


@pytest.mark.parametrize("method", ["GET", "POST"])
@mocked
async def test_a_certificate_for_another_name_is_not_trusted(mock, client, tls, tmp_path, method):
    cluster = {"certificate-authority": "ca.crt", "tls-server-name": "another.test"}
    async with (
        serving(mock.answer, tls) as url,
        Client(find_access(kubeconfig(tmp_path, url, {}, cluster))) as client,
    ):
        with pytest.raises(NotSent, match="certificate is not trusted"):
            await client.send(method, "/api")


@mocked
async def test_a_client_certificate_is_presented(mock, client, tls, tmp_path):
    tls.verify_mode = ssl.CERT_REQUIRED
    mock.will(reply({}), reply({}))
    user = {"client-certificate": "server.crt", "client-key": "server.key"}
    async with (
        serving(mock.answer, tls) as url,
        Client(find_access(kubeconfig(tmp_path, url, user))) as client,
    ):
        assert (await client.send("GET", "/api")).is_ok
        assert (await client.send("POST", "/api")).is_ok


@mocked
async def test_a_pods_token_is_read_again_when_it_rotates(mock, client, tls, tmp_path, monkeypatch):
    (tmp_path / "namespace").write_text("ours")
    (tmp_path / "token").write_text("old\n")
    mock.will(reply({}), failure(401), reply({}))
    async with serving(mock.answer, tls) as url:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
        async with Client(in_cluster(tmp_path)) as client:
            await client.send("GET", "/api")
            (tmp_path / "token").write_text("new\n")
            assert (await client.send("GET", "/api")).is_ok
    assert tokens(mock) == ["old", "old", "new"]


@pytest.mark.parametrize(("year", "expected"), [(2999, ["x", "x"]), (2001, ["x", "xx"])])
@mocked
async def test_a_plugin_runs_again_only_when_its_token_expires(
    mock, client, tls, tmp_path, year, expected
):
    mock.will(reply({}), reply({}))
    user = plugin(PLUGIN, str(tmp_path / "runs"), f"{year}-01-01T00:00:00Z")
    async with (
        serving(mock.answer, tls) as url,
        Client(find_access(kubeconfig(tmp_path, url, user))) as client,
    ):
        await client.send("GET", "/api")
        await client.send("GET", "/api")
    assert tokens(mock) == expected


@pytest.mark.parametrize("user", [plugin("print('s3' + 'cret')"), {"token": "s3cret\nmore"}])
@mocked
async def test_a_bad_credential_is_never_quoted(mock, client, tmp_path, user):
    async with Client(find_access(kubeconfig(tmp_path, client.server, user, {}))) as bad:
        with pytest.raises(NotSent) as caught:
            await bad.send("GET", "/api")
    assert "s3cret" not in str(caught.value)


def test_nor_is_a_line_of_a_broken_kubeconfig(tmp_path):
    (tmp_path / "c").write_text("users:\n- token: s3cret: [\n")
    with pytest.raises(InputError, match=r"c:2: this is not YAML") as caught:
        find_access(tmp_path / "c")
    assert "s3cret" not in str(caught.value)


def test_several_kubeconfigs_merge_as_for_kubectl(tmp_path, monkeypatch):
    paths = [kubeconfig(tmp_path, f"https://127.0.0.1/{name}", {}, name=name) for name in "ab"]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, paths)))
    assert find_access().server.server.endswith("/a")
    assert find_access(context="b").server.server.endswith("/b")
    with pytest.raises(InputError, match="it has: a, b"):
        find_access(context="c")


@mocked
async def test_every_group_is_impersonated(mock, client, tls, tmp_path):
    async def groups(request):
        return await reply(request.headers.getall("Impersonate-Group"))(request)

    mock.will(groups)
    user = {"as": "ann", "as-groups": ["a", "b"]}
    async with (
        serving(mock.answer, tls) as url,
        Client(find_access(kubeconfig(tmp_path, url, user))) as client,
    ):
        assert await client.request("POST", "/x", {}) == (200, ["a", "b"])


@mocked
async def test_a_line_break_in_a_user_name_is_refused(mock, client, tls, tmp_path):
    async with (
        serving(mock.answer, tls) as url,
        Client(find_access(kubeconfig(tmp_path, url, {"as": "ann\r\nX-Other: 1"}))) as client,
    ):
        with pytest.raises(NotSent, match=r"^a header holds a control character$"):
            await client.send("POST", "/x", {})
