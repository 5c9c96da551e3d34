"""Whether VMs will be able to find the controller. Pure: our own DNS says nothing of theirs."""

import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from slurm_gcp.config.schema import Config
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.slurm.conf_file import SlurmConf


def controller_address(config: Config, conf: SlurmConf) -> Iterator[Finding]:
    """Judge the address that VMs are handed: the configuration's, or else slurm.conf's."""
    if given := config.slurm_control_addr or config.slurm_control_host:
        yield _judge(given)
    elif hosts := conf.find("SlurmctldHost"):
        # The address in brackets, if there is one, or else the name.
        host = hosts[0].value.split(",")[0].rpartition("(")[2].rstrip(")")
        emulated = _is_loopback(urlsplit(config.compute_endpoint or "").hostname or "")
        if emulated and _is_loopback(host):
            yield Check("controller-address", host).ok("the cloud is on this machine too")
        else:
            yield _judge(host)
    elif conf.controllers:
        yield _judge(conf.get("ControlAddr") or conf.controllers[0])


def _judge(host: str) -> Finding:
    check = Check("controller-address", host)
    fix = "Set slurm_control_addr to the controller's IP address."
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
        f"Try `getent hosts {host}` on a VM. Or put an IP address in slurm_control_addr.",
    )


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return (address.is_loopback or address.is_unspecified) if address else host == "localhost"
