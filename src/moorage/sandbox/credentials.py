"""Keys, certificates and kubeconfigs, made afresh for each control plane."""

import base64
import ipaddress
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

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
    ca_key, key, accounts_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    signs = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    ca = (
        _certificate("moorage-sandbox-ca", key=ca_key, issuer=ca_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs, critical=True)
    )
    names = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    server = (
        _certificate("moorage-sandbox", key=key, issuer=ca_key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    )
    pem = serialization.Encoding.PEM
    for name, certificate in ("ca.crt", ca), ("server.crt", server):
        write_private(folder / name, certificate.sign(ca_key, hashes.SHA256()).public_bytes(pem))
    form, plain = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    for name, private in ("server.key", key), ("accounts.key", accounts_key):
        write_private(folder / name, private.private_bytes(pem, form, plain))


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


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, issuer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=moorage-sandbox-ca"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(authority, critical=False)
    )
