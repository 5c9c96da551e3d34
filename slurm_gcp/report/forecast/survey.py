"""A snapshot of a live site for the planner: its queue, its nodes and its limits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from slurm_gcp.limits import accounts
from slurm_gcp.model.cloud import Instance, Listing
from slurm_gcp.model.cluster import Job, JobsByNode, Node
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.text import counted
from slurm_gcp.policy.forecast.inputs import CloudNode, Demand, SchedulerNode
from slurm_gcp.policy.job_restrictions import is_put_off
from slurm_gcp.provision import vms
from slurm_gcp.report.forecast import queue
from slurm_gcp.report.forecast.supply import Supply, resources
from slurm_gcp.site import Site
from slurm_gcp.slurm import fit, needs
from slurm_gcp.slurm.fit import NodePool
from slurm_gcp.slurm.fit_reasons import not_modelled
from slurm_gcp.slurm.inventory import Inventory, take_inventory
from slurm_gcp.slurm.needs import Needs


class Survey(NamedTuple):
    demand: Demand
    # Why each pending job that is not in the demand is not.
    left_out: dict[str, str]
    warnings: list[str]


def survey(site: Site, *, everything: bool) -> Survey:
    """With `everything`, include the jobs that wait for something other than nodes."""
    pending = needs.pending(site.slurm)
    inventory = take_inventory(site.slurm)
    running = site.slurm.jobs(states="CONFIGURING,RUNNING,SUSPENDED,COMPLETING")
    # A job that started between the two questions already shows in its nodes' use.
    started = {job.handle for job in running}
    pending = [pair for pair in pending if pair[0].handle not in started]

    pools = fit.pools(site.config, inventory)
    supply = Supply(site, inventory.nodes)
    for pool in pools:
        if pool.nodeset:
            supply.add(pool, pool.nodeset)
    instances, unseen = _instances(site, pools)
    jobs, left_out = queue.translate(
        queue.Translator(inventory, pools, supply.selective, partial(accounts.scope, site)),
        pending,
        running,
        {job.id for job, _ in pending} if everything else _put_off_by_us(site, pending),
    )
    cloud = {vm.name: vm for vm in _cloud_nodes(pools, inventory, instances, bool(unseen))}
    recorded = {life.node: key for key, life in site.state.usage.live().items()}
    demand = Demand(
        buckets=tuple(supply.buckets),
        jobs=tuple(jobs),
        limits=supply.limits,
        nodes=tuple(cloud.values()),
        scheduler_nodes=tuple(_scheduler_nodes(pools, inventory, running, cloud, recorded)),
        shared=dict(inventory.free_licences),
    )
    warnings = [*supply.warnings, *unseen]
    if rough := [j for j, wanted in pending if j.handle not in left_out and not_modelled(wanted)]:
        warnings.append(
            f"Options that are not modelled are ignored in {counted(len(rough), 'job')}; "
            f"see `slurm-gcp why {rough[0].handle}`."
        )
    return Survey(demand, left_out, list(dict.fromkeys(warnings)))


def _put_off_by_us(site: Site, pending: Iterable[tuple[Job, Needs]]) -> set[int]:
    """Return the jobs whose reason for waiting is our doing. They do wait for nodes."""
    deferrals = {deferral.job: deferral for deferral in site.state.deferrals.all()}
    return {
        job.id
        for job, _ in pending
        if (job.reason == "BeginTime" and job.id in deferrals and deferrals[job.id].holds_back(job))
        or ((job.reason == "BadConstraints" or job.lacks_nodes) and job.saved.checksum)
        or is_put_off(job)
    }


def _instances(site: Site, pools: Iterable[NodePool]) -> tuple[dict[str, Instance], list[str]]:
    """Return our VMs by name, and a warning if some may be missing."""
    regions = sorted({pool.nodeset.region for pool in pools if pool.nodeset})
    try:
        listing = vms.with_tpu_workers(
            site, [z for region in regions for z in site.region_zones(region)]
        )
    except CloudError as error:
        listing = Listing([], {", ".join(regions): error})
    return {vm.name: vm for vm in listing.instances if vms.is_ours(site, vm)}, [
        f"VMs in {where} cannot be listed, so Slurm's word is taken: {error}"
        for where, error in listing.unreachable.items()
    ]


def _takes_work(node: Node) -> bool:
    return not (node.off or node.going_down or node.out_of_service)


def _cloud_nodes(
    pools: Sequence[NodePool],
    inventory: Inventory,
    instances: Mapping[str, Instance],
    partial: bool,
) -> Iterator[CloudNode]:
    """Every VM is in its nodeset's first bucket, since Slurm cannot tell a fallback from it."""
    for pool in pools:
        for name in sorted(pool.nodes) if pool.nodeset else ():
            node, vm = inventory.nodes[name], instances.get(name)
            on_its_way = _takes_work(node) and not node.up
            if vm or on_its_way or (partial and _takes_work(node)):
                failed = not _takes_work(node) or (vm and vm.stopped and node.up)
                yield CloudNode(
                    name=name,
                    bucket=pool.name,
                    instance_id=vm.id if vm else None,
                    state="failed" if failed else "booting" if on_its_way else "ready",
                )


def _scheduler_nodes(
    pools: Sequence[NodePool],
    inventory: Inventory,
    running: Iterable[Job],
    cloud: Mapping[str, CloudNode],
    recorded: Mapping[str, str],
) -> Iterator[SchedulerNode]:
    jobs = JobsByNode(running)
    for pool in pools:
        totals = resources(pool)
        for name in sorted(pool.nodes):
            node, use = inventory.nodes[name], inventory.use[name]
            # A node that is not ours may be powered down by Slurm, and is still there to be used.
            if not (_takes_work(node) if pool.nodeset else not node.out_of_service):
                continue
            ours = cloud[name].instance_id if name in cloud else recorded.get(name, "unknown")
            left = {
                "ncpus": max(0, totals["ncpus"] - use.cpus_in_use),
                "mem": f"memory::{max(0, pool.shape.memory_mb - use.memory_in_use_mb)}m",
                "ngpus": max(0, totals["ngpus"] - use.gpus_in_use),
            }
            yield SchedulerNode(
                name=name,
                instance_id=ours if pool.nodeset else None,
                group=None if pool.nodeset else pool.name,
                resources=totals,
                available={key: value for key, value in left.items() if value != totals[key]},
                jobs=tuple(job.handle for job in jobs.on([name])),
            )
