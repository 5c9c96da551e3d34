"""The managed groups of a nodeset's static nodes."""

from collections.abc import Iterator

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.errors import CloudError
from slurm_gcp.policy import group_names
from slurm_gcp.provision.static_groups import group_of, require_our_labels
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.permissions import refusal
from slurm_gcp.site import Site


def static_groups(site: Site, nodeset: Nodeset) -> Iterator[Finding]:
    for first in range(0, nodeset.node_count_static, group_names.nodes_in_a_group(nodeset)):
        check = Check("group", group_names.of_static_node(site.config, nodeset, first))
        try:
            group = group_of(site, nodeset, first)
            if group:
                require_our_labels(site, group)
        except CloudError as error:
            yield refusal(check, error, "Give the group a template with those labels.")
            continue
        fix = "Make the group, or correct mig_name and slice_size."
        if group is None and not first:
            yield check.warning("There is no such group, so the VMs are made outside any.", fix)
            return
        if group is None:
            yield check.failed(f"There is no such group in {nodeset.region}.", fix)
        elif (name := last_segment(group.template)) != last_segment(nodeset.instance_template):
            yield check.warning(
                f"It makes its VMs from {name}, and Slurm's nodes are sized by another template.",
                "Make the group's template and instance_template agree.",
            )
        else:
            yield check.ok(f"in {last_segment(group.location)}")
