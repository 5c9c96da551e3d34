"""Whether jobs get the whole of a Spot VM's preemptionNoticeDuration."""

from collections.abc import Iterator, Sequence

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.offering import Offering
from slurm_gcp.provision.boot_metadata import NOTICE_SCRIPT, boot_metadata
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.site import Site
from slurm_gcp.slurm.cloud_conf import kill_wait


def notice_reaches_jobs(
    site: Site, nodeset: Nodeset, offerings: Sequence[Offering]
) -> Iterator[Finding]:
    longest = max(offerings, key=lambda offering: offering.configured.preemption_notice)
    if not (seconds := longest.configured.preemption_notice):
        return
    check, allowed = Check("preemption-notice", nodeset.nodeset_name), kill_wait(site.slurm.conf)
    has_our_script = NOTICE_SCRIPT in boot_metadata(site, nodeset, longest.template)
    if "metadata" in nodeset.instance_properties or not has_our_script:
        yield check.warning(
            f"Its Spot VMs get {seconds} s of notice, but only our startup script watches for it.",
            "Move your own startup script to startup.d in slurm_scripts_dir.",
        )
    elif allowed < seconds:
        yield check.warning(
            f"Its Spot VMs get {seconds} s of notice, but Slurm kills a job {allowed} s after "
            "warning it.",
            f"Set KillWait={seconds} in slurm.conf.",
        )
    else:
        yield check.ok(f"jobs get {seconds} s to save their work")
