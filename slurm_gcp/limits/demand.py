"""What the pending jobs want of the nodesets, and what the nodesets have, for policy/room."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.names import node_number
from slurm_gcp.limits import accounts, charging, quota_ceilings
from slurm_gcp.limits.budget_gate import QueueGate
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import HOLDING_NODES, Cooldown, Job, Node
from slurm_gcp.model.launch import Failure
from slurm_gcp.nodes import cooldowns
from slurm_gcp.policy import charges, job_restrictions
from slurm_gcp.policy.room import Charged, Demand, Option, Supply
from slurm_gcp.site import Site
from slurm_gcp.slurm import fit, hostlist, needs, output, topology_yaml
from slurm_gcp.slurm.fit_reasons import misfits
from slurm_gcp.slurm.inventory import take_inventory


class Pending(NamedTuple):
    demand: Demand
    # The job's ExcNodeList as it is now, and as its owner gave it.
    excluded: frozenset[str]
    own_list: str


def read(site: Site, refused: Mapping[int, int]) -> tuple[list[Pending], Supply]:
    """`refused` has the jobs that a resume has just requeued, with how many nodes they had."""
    slurm, now = site.slurm, clock.now()
    # Jobs first: one that is placed meanwhile then counts twice for a moment, and not never.
    records, lists = needs.pending_records(slurm), slurm.excluded_nodes()
    inventory = take_inventory(slurm)
    pools = [pool for pool in fit.pools(site.config, inventory) if pool.nodeset]
    active = cooldowns.active(slurm)
    cooling = {node for cooldown in active for node in cooldown.nodes}
    closed = _closed_nodes(active, inventory.nodes)
    supply = _supply(site, pools, inventory.nodes, cooling, closed)
    open_nodes = {name: len({*nodes} - closed) for name, nodes in supply.nodes.items()}
    ready = {
        name: sum(node not in cooling and not inventory.nodes[node].out_of_service for node in free)
        for name, free in supply.free.items()
    }
    ceilings = quota_ceilings.current(site)
    accounts.refresh_for_limits(site, {job.account for job, _, _ in records})
    gate = QueueGate(site, (job for job, _, _ in records))
    woken = {deferral.job: deferral for deferral in site.state.deferrals.all() if deferral.need}
    hosts = cache(lambda text: frozenset(output.hosts(text)))

    @cache
    def sizes(wanted: needs.Needs) -> dict[str, int]:
        counts = ((pool, fit.fewest_nodes(wanted, pool.shape)) for pool in pools)
        return {pool.name: n for pool, n in counts if not misfits(wanted, pool, n)}

    def options(job: Job, wanted: needs.Needs) -> Iterator[Option]:
        for pool in pools:
            partitions = [
                name for name in job.partition.split(",") if name in pool.shape.partitions
            ]
            if partitions and (count := sizes(wanted).get(pool.name)):
                scope = charging.scope_for(site, pool.name, replace(job, partition=partitions[0]))
                yield Option(pool.name, scope, count)

    pending = []
    for job, wanted, tasks in records:
        # An update would end a hold for the job's own BadConstraints, and scrontab jobs take none.
        held = not job.priority and not (job.reason == "BadConstraints" and job.saved.checksum)
        if held or job.id not in lists or job.id in slurm.cron_jobs:
            continue
        if job.id in refused:
            job = _with_saved(job, nodes=refused[job.id])
        if job.id in woken and woken[job.id].holds_back(job):
            # An earlier release kept a job waiting by its start time.
            job = _with_saved(job, start=int(woken[job.id].until))
        current = hosts(lists[job.id])
        ours = job_restrictions.is_restricted(job, current)
        own_list = job.saved.exclude if ours else hostlist.fold(current)
        choices = sorted(
            options(job, wanted), key=lambda option: ready[option.nodeset] < option.nodes
        )
        barred: dict[str, Failure] = {
            name: ceilings[name].failure
            for name, _, count in choices
            if name in ceilings and count > ceilings[name].most_vms
        }
        barred |= gate.barred(job, {name: count for name, _, count in choices})
        # Room that was kept for a job in closed nodesets would be of use to nobody.
        is_shut_out = bool(choices) and all(open_nodes[name] < n for name, _, n in choices)
        demand = Demand(
            job,
            tuple(choices),
            tasks=min(tasks, wanted.throttle or tasks),
            runnable=job.id in refused or (_waits_only_for_nodes(job, now) and not is_shut_out),
            required=wanted.required,
            excluded=hosts(own_list),
            barred=barred,
            block_size=topology_yaml.block_size(site.slurm.conf.partitions.get(job.partition, {})),
        )
        pending.append(Pending(demand, current, own_list))
    return pending, supply


def _with_saved(job: Job, **values: int) -> Job:
    comment = slurm_texts.with_saved(job.admin_comment, job.saved._replace(**values))  # type: ignore[arg-type]
    return replace(job, admin_comment=comment)


def _waits_only_for_nodes(job: Job, now: float) -> bool:
    if job_restrictions.is_put_off(job):
        return True
    # Slurm's reason lags by a scheduler pass.
    about_nodes = job.lacks_nodes or job.reason in ("BadConstraints", "BeginTime")
    return (about_nodes or not job.reason) and (job.eligible or 0) <= now + 1


def _closed_nodes(active: Collection[Cooldown], nodes: Mapping[str, Node]) -> set[str]:
    """Return the nodes that a pause, a stop or a shortage keeps jobs off for more than a moment."""
    lasting = (cooldown for cooldown in active if cooldown.kind in ("cooldown", "blocked"))
    drained = (node for node in nodes.values() if node.drained)
    return {
        *(name for cooldown in lasting for name in cooldown.nodes),
        *(node.name for node in drained if node.reason.startswith(slurm_texts.CLOSED)),
    }


def _supply(
    site: Site,
    pools: Collection[fit.NodePool],
    nodes: Mapping[str, Node],
    cooling: set[str],
    closed: set[str],
) -> Supply:
    maxima = charges.maxima(site.config)
    placed = site.slurm.jobs(states=",".join(HOLDING_NODES))
    job_on = {node: job for job in reversed(placed) for node in job.nodes}
    by_end = sorted((job.ends, job.nodes) for job in placed if job.ends and job.time_limit)
    busy_for = {node: ends - clock.now() for ends, names in by_end for node in names}
    with site.state.ledger(maxima) as ledger:
        entries = {entry.key: entry for entry in ledger.entries()}
    charge: dict[str, Mapping[str, int]] = {}
    charged: dict[str, dict[str, Charged]] = {}
    free: dict[str, list[str]] = {}
    for name, nodeset, _, members in pools:
        assert nodeset
        charge[name] = charging.usual_charge(site, nodeset) if maxima else {"nodes": 1}
        charged[name], unused = {}, []
        # Slurm starts from the low numbers, so other jobs seldom take the nodes that we hand out.
        for member in sorted(members, key=node_number, reverse=True):
            node, static = nodes[member], node_number(member) < nodeset.node_count_static
            idle = node.up and not (node.busy or node.out_of_service or node.told_to_go)
            if entry := entries.pop(member, None):
                seconds = busy_for.get(member, 0)
                charged[name][member] = Charged(entry.scope, entry.resources, idle, static, seconds)
            elif member in job_on:
                # Slurm has placed a job there, and its resume has yet to ask for room.
                scope = charging.scope_for(site, name, job_on[member])
                charged[name][member] = Charged(scope, charge[name], open_to_all=static)
            elif not (node.marked_by_administrator or member in closed):
                unused.append(member)
        free[name] = sorted(unused, key=lambda n: n in cooling or nodes[n].out_of_service)
    # VMs that serve no node of Slurm's count too.
    charged[""] = {key: Charged(entry.scope, entry.resources) for key, entry in entries.items()}
    return Supply(
        maxima,
        charge,
        {pool.name: pool.nodes for pool in pools},
        charged,
        free,
        site.config.currency,
    )
