"""Ports and addresses for clusters that share one machine."""

import socket
from pathlib import Path

from slurm_gcp.sandbox.install import SlurmUnavailable

LOOPBACK = "127.0.0.1"
_FIRST_PORT = 10240
_BLOCK = 64


class PortClaim:
    """Free ports that no other claim holds and that the kernel gives to no outgoing connection.

    The locks are abstract sockets: like ports they are shared by all users of a network
    namespace, and they vanish with their holder.
    """

    def __init__(self, count: int) -> None:
        self.ports: list[int] = []
        self._locks: list[socket.socket] = []
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        firsts = range(_FIRST_PORT, 65536, _BLOCK)
        # The ephemeral range is a last resort, for machines that have widened it to everything.
        for first in [f for f in firsts if f + _BLOCK <= low or f > high] or firsts:
            self._claim(first)
            if len(self.ports) >= count:
                del self.ports[count:]
                return
        self.close()
        raise SlurmUnavailable(
            f"The cluster needs {count} ports, one for each node that can boot, but only "
            f"{len(self.ports)} are free. Use fewer such nodes."
        )

    @property
    def locks(self) -> list[int]:
        return [lock.fileno() for lock in self._locks]

    def close(self) -> None:
        for lock in self._locks:
            lock.close()

    def _claim(self, first: int) -> None:
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0slurm-gcp-ports-{first}")
        except OSError:
            lock.close()
            return
        self._locks.append(lock)
        self.ports.extend(filter(_is_free, range(first, first + _BLOCK)))


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def can_bind_to_loopback() -> bool:
    """Slurm listens either everywhere or on the host name's address, and only this one works."""
    try:
        return socket.gethostbyname(socket.gethostname()) == LOOPBACK
    except OSError:
        return False


def require_addresses() -> None:
    """Look loopback up as Slurm will, which fails on a machine with no other IPv4 address."""
    try:
        socket.getaddrinfo(LOOPBACK, None, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
    except OSError:
        raise SlurmUnavailable(
            f"Slurm cannot run while {LOOPBACK} is this machine's only IPv4 address. "
            "Join any network, or run: sudo ip address add 127.0.0.2/8 dev lo"
        ) from None
