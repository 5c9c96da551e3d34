"""Every reason that a pending job cannot run in a nodeset. It asks Slurm, and never the cloud."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from slurm_gcp.model.cluster import Job
from slurm_gcp.model.text import counted, one_line
from slurm_gcp.site import Site
from slurm_gcp.slurm import fit, hostlist, needs
from slurm_gcp.slurm.fit import NodePool
from slurm_gcp.slurm.fit_reasons import barriers, misfits, not_modelled
from slurm_gcp.slurm.inventory import Inventory, take_inventory
from slurm_gcp.slurm.needs import Needs


def obstacles(site: Site, job: Job) -> dict[str, list[str]]:
    """Return the reasons for each nodeset of the job's partitions. With none, it can run there.

    A job that is not pending gives no nodesets.
    """
    found = needs.pending(site.slurm, job.id)
    if not found:
        return {}
    job, wanted = next((pair for pair in found if pair[0].id == job.id), found[0])
    inventory = take_inventory(site.slurm)
    asked = job.partition.split(",")
    everywhere = [*_licences(wanted, inventory), *not_modelled(wanted)]
    reasons = {
        name: ["Slurm has none of its nodes in this partition; see `slurm-gcp conf`"]
        for partition in asked
        if partition in site.config.partitions
        for name in site.config.partitions[partition].partition_nodeset
    }
    for pool in fit.pools(site.config, inventory):
        partitions = [name for name in asked if name in pool.shape.partitions]
        if pool.nodeset and partitions:
            nodes = fit.fewest_nodes(wanted, pool.shape)
            barred = [
                [*_closed(name, rules), *barriers(job, nodes, name, rules)]
                for name in partitions
                for rules in [inventory.partitions.get(name, {})]
            ]
            reasons[pool.name] = [
                *_misfits_in_doubt(wanted, pool, nodes, inventory),
                *_too_few(wanted, pool, nodes, inventory),
                *(reason for listed in barred if all(barred) for reason in listed),
                *everywhere,
            ]
    return {name: [one_line(reason, 400) for reason in found] for name, found in reasons.items()}


def _misfits_in_doubt(wanted: Needs, pool: NodePool, nodes: int, inventory: Inventory) -> list[str]:
    """Mark what would not hold if the job's one node is only Slurm's guess."""
    reasons = misfits(wanted, pool, nodes)
    if wanted.max_nodes != 1 or not inventory.guesses_look_given:
        return reasons
    free = replace(wanted, max_nodes=None)
    if misfits(free, pool, fit.fewest_nodes(free, pool.shape)):
        return reasons
    return [f"{reason}, if the job gave -N1, which Slurm does not show" for reason in reasons]


def _closed(partition: str, rules: Mapping[str, str]) -> Iterator[str]:
    if rules.get("State") in ("DOWN", "INACTIVE"):
        yield f"partition {partition} is {rules['State']}"


def _too_few(wanted: Needs, pool: NodePool, nodes: int, inventory: Inventory) -> Iterator[str]:
    allowed = [inventory.nodes[name] for name in pool.nodes - wanted.excluded]
    out = {node.name for node in allowed if node.out_of_service}
    start = f"the job needs {counted(nodes, 'node')}"
    if nodes > len(allowed):
        which = " that it does not exclude" if len(allowed) < len(pool.nodes) else ""
        yield f"{start}; the nodeset has {len(allowed)}{which}"
    elif nodes > len(allowed) - len(out):
        yield f"{start}; {len(out)} of the nodeset's {len(allowed)} are down or drained"
    elif named := out & wanted.required:
        yield f"the job asks for {hostlist.fold(named)} by name, which is down or drained"


def _licences(wanted: Needs, inventory: Inventory) -> Iterator[str]:
    for name, count in wanted.licences:
        free = inventory.free_licences.get(name, 0)
        if free < count:
            yield f"the job needs {count} of licence {name}; {free} free"
