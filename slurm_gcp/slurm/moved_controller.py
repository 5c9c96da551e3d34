"""A slurmctld that another program moves from host to host, as in SlurmctldHost=a,b(address)."""

import socket
from pathlib import Path

from slurm_gcp.config.names import short_name
from slurm_gcp.slurm.conf_file import SlurmConf

_USUAL_PID_FILE = "/var/run/slurmctld.pid"


def runs_elsewhere(conf: SlurmConf) -> str | None:
    """Return its address, if this is one of its hosts and it is not here.

    `scontrol ping` cannot tell. The address may be a load balancer's, and the pid file may be
    missing, so either sign of it is enough: two syncs do less harm than none.
    """
    for host in conf.controller_hosts[:1]:
        one_of_several = len(host.names) > 1 and short_name(socket.gethostname()) in host.names
        if one_of_several and not (_has_process(conf) or _is_ours(host.address)):
            return host.address
    return None


def _has_process(conf: SlurmConf) -> bool:
    try:
        pid = int(Path(conf.get("SlurmctldPidFile") or _USUAL_PID_FILE).read_text())
    except (OSError, ValueError):
        return False
    return Path("/proc", str(pid)).exists()


def _is_ours(address: str) -> bool:
    try:
        family, kind, _, _, place = socket.getaddrinfo(address, 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as unused:
            unused.bind(place)
    except (OSError, UnicodeError):
        return False
    return True
