"""The proxy that the environment names for a server, by kubectl's rules.

urllib's rules differ: they know no CIDR and no `*.domain`, and take `.domain` for the domain too.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL


def proxy_for(server: URL) -> str | None:
    """Return the URL in `HTTPS_PROXY` or `HTTP_PROXY`, unless `NO_PROXY` exempts the server."""
    proxy = _variable(f"{server.scheme}_proxy")
    exemptions = (each.strip().lower() for each in _variable("no_proxy").split(","))
    if not proxy or is_loopback(server) or any(_exempts(each, server) for each in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(server: URL) -> bool:
    address = _address(server.host or "")
    return address.is_loopback if address else server.host == "localhost"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, server: URL) -> bool:
    """Tell whether one entry of `NO_PROXY` covers the server. A malformed one covers nothing."""
    address = _address(server.host or "")
    if entry == "*":
        return True
    try:
        if "/" in entry:
            return address is not None and address in ip_network(entry, strict=False)
        named = URL(f"//[{entry}]" if ":" in entry and _address(entry) else f"//{entry}")
        if not named.host or named.explicit_port not in (None, server.port):
            return False
    except ValueError:
        return False
    if address is not None:
        return address == _address(named.host)
    host, domain = server.host or "", named.host
    if domain.startswith((".", "*.")):
        return host.endswith(domain.removeprefix("*"))
    return f".{host}".endswith(f".{domain}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        address = ip_address(host)
        return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return None
