"""Where VMs find the controller. The boot script is given this, and doctor judges it."""

from typing import NamedTuple

from slurm_gcp.config.schema import Config
from slurm_gcp.slurm.conf_file import Setting, SlurmConf


class Address(NamedTuple):
    # From where a VM fetches slurm.conf.
    given: str
    # What slurmd looks up once it has slurm.conf, and the setting that says so.
    in_conf: str
    source: Setting | None = None


def addresses(config: Config, conf: SlurmConf, host_name: str) -> list[Address]:
    """Return them in the order in which a VM tries them. An address in config.yaml wins.

    `host_name` stands in if slurm.conf names no controller.
    """
    found = [Address(host.address, host.address, host.source) for host in conf.controller_hosts]
    found = found or [Address(host_name, host_name)]
    configured = [config.slurm_control_addr or config.slurm_control_host]
    if virtual := [setting for setting in conf.find("SlurmctldAddr")[-1:] if setting.value]:
        # It follows the active controller, and slurmd then uses no other.
        found = [Address(virtual[0].value, virtual[0].value, virtual[0])]
    else:
        configured.append(config.slurm_backup_controller_ip or config.slurm_backup_controller_name)
    for rank, address in enumerate(configured):
        if address and rank < len(found):
            found[rank] = found[rank]._replace(given=address)
        elif address:
            found.append(Address(address, address))
    return found
