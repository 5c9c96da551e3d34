"""Whether a nodeset's GPU check will run."""

from collections.abc import Iterator, Sequence

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import gpu_check
from slurm_gcp.provision.boot_metadata import boot_metadata
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.site import Site


def gpu_check_runs(
    site: Site, nodeset: Nodeset, offerings: Sequence[Offering]
) -> Iterator[Finding]:
    if not nodeset.gpu_health_check:
        return
    check = Check("gpu-check", nodeset.nodeset_name)
    templates = {offering.template.link: offering.template for offering in offerings}
    unchecked = [
        last_segment(link)
        for link, template in templates.items()
        if gpu_check.SCRIPT not in boot_metadata(site, nodeset, template)
    ]
    if not any(offering.gpus for offering in offerings):
        yield check.warning("Its VMs have no GPUs to check.", "Remove gpu_health_check.")
    elif "metadata" in nodeset.instance_properties:
        yield check.warning(
            "instance_properties replaces the metadata, so the GPUs are not checked.",
            "Move those items to the template.",
        )
    elif unchecked:
        yield check.warning(
            f"VMs of template {', '.join(unchecked)} run another startup script than ours, so "
            "their GPUs are not checked.",
            "Move that script to startup.d in slurm_scripts_dir.",
        )
    else:
        yield check.ok("each VM checks its GPUs before slurmd starts")
