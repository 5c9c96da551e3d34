"""Finding the booting VMs whose GPU check has failed. Only their consoles can tell."""

from slurm_gcp.policy import gpu_check
from slurm_gcp.policy.gpu_check import GpuFailure
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot


def failures(site: Site, snapshot: Snapshot) -> dict[str, GpuFailure]:
    """Return them by instance id. One whose console cannot be read ends at ResumeTimeout."""
    checked = {name for name, nodeset in site.config.nodeset.items() if nodeset.gpu_health_check}
    booting = [
        vm
        for vm in (snapshot.all_instances() if checked else ())
        if vm.status == "RUNNING" and (node := snapshot.nodes.get(vm.name)) and node.booting
        if site.nodeset_name(vm.name) in checked
    ]
    consoles = site.cloud.instances.consoles(booting, gpu_check.CONSOLE_BYTES) if booting else {}
    return {key: found for key, text in consoles.items() if (found := gpu_check.failure_on(text))}
