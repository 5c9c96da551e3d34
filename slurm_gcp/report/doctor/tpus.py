"""TPU nodesets."""

from collections.abc import Iterator

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.config.tpu_nodesets import fault
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.errors import CloudError, ConfigError, Forbidden
from slurm_gcp.provision.boot_metadata import boot_metadata
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.permissions import GRANT, refusal
from slurm_gcp.site import Site


def findings(site: Site) -> Iterator[Finding]:
    for name, settings in site.config.nodeset_tpu.items():
        check = Check("tpu", name)
        if why := fault(settings):
            yield check.failed(f"It makes no TPUs: {why}", f"Correct nodeset_tpu.{name}.")
        else:
            yield from _boot(site, check, site.config.nodeset[name])
            yield _in_cloud(site, check, site.config.nodeset[name])


def _boot(site: Site, check: Check, nodeset: Nodeset) -> Iterator[Finding]:
    if "cloud_dns" in site.slurm.conf.words("SlurmctldParameters"):
        problem = "Slurm looks nodes up in DNS, which does not know the names of TPU workers."
        yield check.failed(problem, "Take cloud_dns out of SlurmctldParameters.")
    try:
        template = site.cloud.catalog.template(nodeset.instance_template)
        metadata = boot_metadata(site, nodeset, template)
    except ConfigError as error:
        problem, _, fix = str(error).rpartition(". ")
        yield check.failed(f"{problem}.", fix)
        return
    if metadata.get("slurm_gcp_scripts") == "":
        yield check.failed(
            "A TPU's runtime has no Slurm, and nothing installs it.",
            f"Put a script that does in startup.d/{nodeset.nodeset_name}; see docs/tpus.md.",
        )


def _in_cloud(site: Site, check: Check, nodeset: Nodeset) -> Finding:
    tpus, (zone,) = site.cloud.tpus, nodeset.zone_policy_allow
    kind = last_segment(nodeset.instance_template)
    runtime = site.config.nodeset_tpu[nodeset.nodeset_name].runtime
    fix = "Correct zone."
    try:
        tpus.workers(zone)
        fix = f"Choose a type that {zone} has: `gcloud compute tpus accelerator-types list`."
        tpus.require_type(zone, kind)
        fix = "Correct tf_version or runtime_version: `gcloud compute tpus versions list`."
        tpus.require_runtime(zone, runtime)
    except Forbidden as error:
        return check.failed(str(error), f"Enable the Cloud TPU API. {GRANT}")
    except CloudError as error:
        return refusal(check, error, fix)
    return check.ok(f"{kind} with {runtime} is offered in {zone}")
