"""Whether VMs will be able to find the controller. Pure: our own DNS says nothing of theirs."""

import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from slurm_gcp.config.schema import Config
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.controller_address import addresses
from slurm_gcp.slurm.site_conf import where


def controller_address(config: Config, conf: SlurmConf) -> Iterator[Finding]:
    """Judge each address that VMs are handed, and the one that they then read in slurm.conf."""
    if not (conf.controllers or config.slurm_control_addr or config.slurm_control_host):
        return
    emulated = _is_loopback(urlsplit(config.compute_endpoint or "").hostname or "")
    keys = ("slurm_control_addr", "slurm_backup_controller_ip")
    # slurmd fetches slurm.conf from the first two only.
    for key, address in zip(keys, addresses(config, conf, ""), strict=False):
        check = Check("controller-address", address.given)
        if address.source and _is_loopback(address.in_conf):
            if emulated and address.given == address.in_conf:
                yield check.ok("the cloud is on this machine too")
                continue
            yield check.failed(
                f"{where(address.source)}: a VM's slurmd will look for the controller at "
                f"{address.in_conf}, which to a VM means the VM itself.",
                "Give this host's own IP address there, as in SlurmctldHost=NAME(10.0.0.2).",
            )
        else:
            yield _judge(address.given, key)


def _judge(host: str, key: str) -> Finding:
    check = Check("controller-address", host)
    fix = f"Set {key} to the controller's IP address."
    if _is_loopback(host):
        return check.failed("To a VM, this address means the VM itself.", fix)
    if _address(host):
        return check.ok("VMs need no DNS to find it")
    if "." not in host:
        return check.warning(
            "A VM cannot resolve a short name if the controller is on premises or, under zonal "
            "DNS, in another zone.",
            fix,
        )
    return check.unknown(
        "Whether VMs can resolve this name cannot be seen from here.",
        f"Try `getent hosts {host}` on a VM. Or put an IP address in {key}.",
    )


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return (address.is_loopback or address.is_unspecified) if address else host == "localhost"
