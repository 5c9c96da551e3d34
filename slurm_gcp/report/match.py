"""A constraint tried on the nodesets, or on a zone's machine types."""

from collections.abc import Sequence

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.constraints import tree
from slurm_gcp.constraints.hints import hints
from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import Constraint
from slurm_gcp.constraints.values import MIB
from slurm_gcp.model.cloud import Json, Template, last_segment, region_of
from slurm_gcp.model.errors import Closed, CloudError, Forbidden, Invalid, UsageError
from slurm_gcp.policy import sizing
from slurm_gcp.policy.fallback_choice import machine_node
from slurm_gcp.resume.offerings import Offerings
from slurm_gcp.site import Site


def on_nodesets(site: Site, constraint: Constraint) -> Json:
    nodes, unknown = [], {}
    for nodeset in managed_nodesets(site.config):
        try:
            nodes.append(_empty_node(site, nodeset))
        except (CloudError, Closed) as error:
            unknown[nodeset.nodeset_name] = str(error)
    return _tried(constraint, nodes) | {"unknown": unknown}


def on_zone(site: Site, constraint: Constraint, zone: str) -> Json:
    try:
        machines = site.cloud.catalog.machine_types(zone)
    except Forbidden:
        raise
    except Invalid as error:
        raise UsageError(f"--zone {zone}: {error}") from None
    nodes = []
    for machine in sorted(
        machines, key=lambda machine: (machine.vcpus, machine.memory_mb, machine.name)
    ):
        size = sizing.node_size(machine, Template("", {}))
        nodes.append(machine_node(machine, size, nodeset=None, region=region_of(zone), spot=False))
        nodes[-1].zone = zone
    return _tried(constraint, nodes) | {"unknown": {}}


def _empty_node(site: Site, nodeset: Nodeset) -> NodeProfile:
    """Describe a node as Slurm is told of it, on the machine that is tried first."""
    first, name = Offerings(site, nodeset).first, nodeset.nodeset_name
    machine = site.machine_type(first.zones, first.machine_type)
    configured = sizing.node_size(machine, first.configured)
    size = sizing.promised_size(nodeset, configured)
    node = machine_node(
        machine, size, nodeset=name, region=nodeset.region, spot=first.model == "SPOT"
    )
    listed = nodeset.node_setting("Features") or nodeset.node_setting("Feature")
    features = filter(None, listed.split(","))
    node.resources = {**dict.fromkeys(features, True), **node.resources}
    node.resources["mem"] = size.memory_mb * MIB
    node.bucket = name
    node.zone = first.zones[0] if len(first.zones) == 1 else None
    node.reservation = last_segment(first.reservation.name) if first.reservation else None
    node.placement_group = name if first.compact else None
    now, stocks = clock.now(), set(map(first.stock, first.zones))
    ends = [
        shortage.until for shortage in site.state.shortages.current(now) if shortage.stock in stocks
    ]
    if ends:
        node.last_capacity_failure = max(0, round(now - max(ends)) + nodeset.capacity_cooldown)
    return node.blank()


def _tried(constraint: Constraint, nodes: Sequence[NodeProfile]) -> Json:
    fits: list[Json] = []
    misfits: list[Json] = []
    for node in nodes:
        about = {"name": node.label, "machine_type": node.machine_type}
        verdict = constraint.evaluate(node, JobContext())
        if verdict.satisfied:
            liking = tree.preference(constraint, node, JobContext())
            fits.append(about | {"preference": liking, "slots": verdict.slots})
        else:
            reasons = tree.objections(constraint, node)
            misfits.append(about | {"status": verdict.status, "reasons": reasons})
    return {
        "fits": sorted(fits, key=lambda fit: -fit["preference"]),
        "misfits": misfits,
        "hints": hints(constraint, nodes),
    }
