"""Keys, certificates and kubeconfigs, made afresh for each control plane."""

import base64
import json
import os
from pathlib import Path

import trustme

LOOPBACK = "127.0.0.1"


def write_private(path: Path, content: str | bytes) -> Path:
    """Write a file that only its owner can read, at no moment anyone else."""
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return path


def write_certificates(folder: Path) -> None:
    """Write `ca.crt`, `server.crt`, `server.key` and `accounts.key`.

    The authority's key is thrown away. So the servers' one certificate is also the only
    one that etcd will ever accept from a client.
    """
    authority = trustme.CA(path_length=0)
    server = authority.issue_cert(LOOPBACK, "localhost", common_name="moorage-sandbox")
    write_private(folder / "ca.crt", authority.cert_pem.bytes())
    write_private(folder / "server.crt", server.cert_chain_pems[0].bytes())
    write_private(folder / "server.key", server.private_key_pem.bytes())
    # Any new key will do to sign service accounts' tokens.
    write_private(folder / "accounts.key", trustme.CA().private_key_pem.bytes())


def kubeconfig(url: str, ca: Path, user: str, token: str) -> str:
    name = "moorage-sandbox"
    cluster = {
        "server": url,
        "certificate-authority-data": base64.b64encode(ca.read_bytes()).decode(),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    }
    return json.dumps(config, indent=2)
