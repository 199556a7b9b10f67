"""Decides which URLs and addresses `webfetch` may reach."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_network

from yarl import URL

from trunkline.agents.tools.tool import ToolError

MAX_LENGTH = 8000
Address = IPv4Address | IPv6Address
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_NEVER_PUBLIC = (  # `is_global` passes some of each, depending on the Python release
    ip_network("168.63.129.16/32"),  # Azure's host services
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("2001::/23"),  # protocol assignments, Teredo among them
    ip_network("3fff::/20"),  # documentation
)


def normalise(written: str, base: URL | None = None) -> URL:
    """Spell a URL, typed or linked from `base`, in the one way that rules see and we fetch."""
    if len(written) > MAX_LENGTH:
        raise ToolError(f"A URL may have at most {MAX_LENGTH} characters.")
    text = written.strip()
    if base is None and not re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?!\d)", text):
        text = f"https://{text}"
    try:
        url = base.join(URL(text)) if base else URL(text)
        if url.scheme not in ("http", "https") or not url.host:
            raise ToolError("Only http:// and https:// URLs that name a host can be fetched.")
        if url.raw_user is not None or url.raw_password is not None:
            # https://docs.example.com:x@elsewhere would pass for the host that it starts with
            raise ToolError("A URL with a user name or password in it cannot be fetched.")
        origin = url.origin().with_host(url.host.rstrip("."))
        return URL(f"{origin}{url.raw_path_qs}")
    except ValueError as error:
        raise ToolError(f"That is not a valid URL: {error}") from None


def is_public(address: Address) -> bool:
    """Say whether an address, or the IPv4 address that it wraps, is one host on the internet."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if wrapped := address.ipv4_mapped or address.sixtofour:
            return is_public(wrapped)
        if address not in _GLOBAL_UNICAST:
            return False
    special = address.is_multicast or any(address in network for network in _NEVER_PUBLIC)
    return address.is_global and not special


def permits(host: str, address: Address, allow_private: bool | Sequence[str]) -> bool:
    """Say whether `host` may be reached at `address`, given the setting of that name."""
    if isinstance(allow_private, bool):
        return allow_private or is_public(address)
    networks = (ip_network(entry) for entry in allow_private if "/" in entry)
    return is_public(address) or host in allow_private or any(address in n for n in networks)
