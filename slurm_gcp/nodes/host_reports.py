"""Taking over the drain that asks for a host to be reported, and handing it back."""

from slurm_gcp.model import slurm_texts
from slurm_gcp.policy import faulty_hosts
from slurm_gcp.site import Site


def set_drain(site: Site, name: str, reason: str) -> None:
    """Leave alone a node that an administrator has since marked for something else."""
    node = site.slurm.states([name]).get(name)
    if node is None or (node.drained and node.reason == reason):
        return
    is_about_host = faulty_hosts.fault_named(node.reason) or faulty_hosts.has_lost_reason(node)
    if is_about_host or not node.marked_by_administrator:
        site.slurm.set_state([name], "DRAIN", reason)


def hand_back(site: Site, name: str, fault: faulty_hosts.Fault, why: str) -> None:
    """Leave the node drained as by an administrator, in words that ask for no second report."""
    set_drain(site, name, f"{fault.reason}{slurm_texts.NOT_REPORTED}{why}")
