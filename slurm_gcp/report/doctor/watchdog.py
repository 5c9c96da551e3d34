"""Whether a nodeset's VMs will stop by themselves when the controller dies."""

from collections.abc import Iterator, Sequence

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.text import duration
from slurm_gcp.policy import watchdog
from slurm_gcp.provision.boot_metadata import boot_metadata
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.site import Site

_BILLED = "so its VMs have no watchdog. If the controller dies, they run until somebody stops them."
_OR_OFF = "To do without it, set controller_timeout: 0."


def watchdog_installed(
    site: Site, nodeset: Nodeset, offerings: Sequence[Offering]
) -> Iterator[Finding]:
    check, timeout = Check("watchdog", nodeset.nodeset_name), site.config.controller_timeout
    templates = {
        offering.template.link: offering.template
        for offering in offerings
        if not watchdog.is_hard_to_get_back(nodeset, offering)
    }
    if not (timeout and nodeset.node_count_dynamic_max and templates):
        return
    if "metadata" in nodeset.instance_properties:
        yield check.warning(
            f"instance_properties replaces the metadata and with it our startup script, {_BILLED}",
            f"Move those items to the template. {_OR_OFF}",
        )
        return
    for link, template in templates.items():
        metadata = boot_metadata(site, nodeset, template)
        if "startup-script" not in metadata:
            yield check.warning(
                f"Template {last_segment(link)} has its own startup script, {_BILLED}",
                f"Move that script to startup.d in slurm_scripts_dir. {_OR_OFF}",
            )
        elif watchdog.SCRIPT not in metadata:
            yield check.warning(
                f"startup.sh in slurm_scripts_dir replaces our startup script, {_BILLED}",
                f"Copy install_watchdog from our startup.sh into it. {_OR_OFF}",
            )
        else:
            yield check.ok(f"idle VMs power off after {duration(timeout)} without the controller")
