"""Nodes on whose existence or size Slurm and the configuration disagree."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from slurm_gcp.config.names import nodeset_of, split_name
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import CloudError, SlurmError
from slurm_gcp.model.slurm_texts import NOT_CONFIGURED
from slurm_gcp.nodes import service
from slurm_gcp.policy import sizing
from slurm_gcp.site import Site

REGENERATE = "Run `slurm-gcp conf`, and restart slurmctld."
# Hooks run hundreds of times a minute, and need not each ask Slurm.
_FIT_HOLDS = 300


def has_left(site: Site, name: str) -> bool:
    """Whether the node was ours to power, and the configuration no longer has it."""
    config = site.config
    if nodeset_of(config, name):
        return False
    parts = split_name(config.slurm_cluster_name, name)
    if parts and (nodeset := config.nodeset.get(parts.nodeset)):
        return not nodeset.gke_nodepool
    if parts and (parts.nodeset in config.nodeset_dyn or parts.nodeset in config.nodeset_tpu):
        return False
    # With a program of the site's own, a nodeset may have been handed to that.
    return not config.site_resume_program and bool(site.last_good and site.last_good.had_node(name))


def left(site: Site, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if "cloud" in node.state and has_left(site, node.name)]


def open_to_jobs(nodes: Iterable[Node]) -> list[str]:
    """Return the nodes that have no VM, and that Slurm would power up for a job."""
    return [node.name for node in nodes if (node.off or node.going_down) and not node.drained]


def keep_off(site: Site, names: Sequence[str]) -> None:
    drained = service.drain(site, names, NOT_CONFIGURED)
    site.record("drain", drained, "drained: it has left the configuration")


def too_small(site: Site, nodeset: Nodeset) -> str | None:
    """Say why the nodeset's VMs cannot be the nodes that Slurm has, if they cannot."""
    name, notes = nodeset.nodeset_name, site.state.notes
    # A launch says what is wrong with the template, and needs no answer from Slurm.
    with suppress(CloudError, SlurmError):
        template = site.cloud.catalog.template(nodeset.instance_template)
        template = template.patched(nodeset.instance_properties)
        machine = site.machine_type(site.allowed_zones(nodeset), template.machine_type)
        terms = repr((sizing.node_size(machine, template), nodeset.node_conf))
        if notes.get(f"fits/{name}", max_age=_FIT_HOLDS) == terms:
            return None
        # One node stands for its nodeset, whose nodes share a line of cloud.conf.
        expected = site.slurm.expected_size(f"{site.config.slurm_cluster_name}-{name}-0")
        if expected and (why := sizing.too_small_for(expected, nodeset, machine, template)):
            return f"{why}. {REGENERATE}"
        notes.put(f"fits/{name}", terms)
    return None
