"""Choose the network interface on which Gloo listens.

By itself Gloo takes the address of the host's name. On Debian and Ubuntu that is 127.0.1.1, a loopback address.
"""

import ipaddress
import socket
import sys

import psutil
from torch import distributed

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_DISCARD_PORT = 9


def _address_towards(host: str) -> str:
    """Return this host's address on the route to another. Connecting a UDP socket sends nothing."""
    family, _, _, _, address = socket.getaddrinfo(host, _DISCARD_PORT, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def interface_towards_peers(store: distributed.Store, master: str, rank: int, world_size: int) -> str:
    """Return the interface on the route to the master's host or, on that host, to another. Every rank must call it."""
    address = _address_towards(master)
    store.set(f"owsmith/address/{rank}", address)
    if _is_loopback(address):
        addresses = (store.get(f"owsmith/address/{other}").decode() for other in range(world_size))
        if not (peer := next((each for each in addresses if not _is_loopback(each)), None)):
            return LOOPBACK_INTERFACE
        address = _address_towards(peer)
    return next(name for name, own in psutil.net_if_addrs().items() if any(each.address == address for each in own))
