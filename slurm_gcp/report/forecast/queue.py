"""Slurm's pending jobs, in the planner's terms. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.policy import fallback_choice
from slurm_gcp.policy.forecast import inputs
from slurm_gcp.slurm import fit
from slurm_gcp.slurm.fit import NodePool
from slurm_gcp.slurm.fit_reasons import barriers, misfits
from slurm_gcp.slurm.inventory import Inventory
from slurm_gcp.slurm.needs import Needs

# Slurm's reasons for waiting that more nodes would not cure.
_NOT_FOR_NODES = re.compile(
    r"JobHeld|Dependency|BeginTime|Assoc|QOS|Account|Invalid|Max|JobArrayTaskLimit|DeadLine"
    r"|Partition(Down|Inactive|TimeLimit|NodeLimit)|Reservation$|.*(not permitted|requeued held)"
)


@dataclass(frozen=True)
class Translator:
    inventory: Inventory
    pools: Sequence[NodePool]
    # The names of our limits that concern only some partitions or accounts.
    selective: Mapping[LimitScope, Sequence[str]]
    # From a partition and an account.
    scope_of: Callable[[str, str], LimitScope]

    def job(self, job: Job, needs: Needs) -> inputs.ForecastJob | str:
        """Translate a job, or say why no node could take it."""
        asked = job.partition.split(",")
        there = [pool for pool in self.pools if set(asked) & set(pool.shape.partitions)]
        counts = {pool.name: _nodes(needs, pool) for pool in there}
        faults = {pool.name: misfits(needs, pool, counts[pool.name]) for pool in there}
        fitting = [pool for pool in there if not faults[pool.name]]
        if not fitting:
            why = "; ".join(f"{name}: {reasons[0]}" for name, reasons in faults.items())
            return f"it fits no node ({why or 'its partition has none'})"

        # Slurm's own reason has not barred the job, so where our reading would, it gives way.
        rules = self.inventory.partitions
        admitting = [p for p in asked if not any(barriers(job, 1, p, rules.get(p, {})))]
        fitting = [p for p in fitting if set(admitting) & set(p.shape.partitions)] or fitting
        best = next((p for p in fitting if len(p.nodes) >= counts[p.name]), fitting[0])
        nodes = None if _packs_by_task(needs) else counts[best.name]
        choices = [
            self._on(pool, job, needs, nodes)
            for pool in fitting
            if nodes is None or counts[pool.name] <= nodes
        ]
        licences = [
            {"shared": {"pools": [name], "amount": count, "once": True}}
            for name, count in needs.licences
        ]
        partition = next(p for p in (*admitting, *asked) if p in best.shape.partitions)
        queues = ancestors(self.scope_of(partition, job.account))
        return inputs.ForecastJob(
            id=job.handle,
            constraints=[choices[0] if len(choices) == 1 else {"or": choices}, *licences],
            nodes=nodes,
            slots=None if nodes else needs.tasks,
            colocated=not nodes,
            counts_against=tuple(
                name for partitions in queues for name in self.selective.get(partitions, ())
            ),
        )

    def _on(self, pool: NodePool, job: Job, needs: Needs, nodes: int | None) -> Json:
        """Write what one slot takes in this pool: a node's share, or with no count one task."""
        selection, threads = self.inventory.selection, pool.shape.threads_per_core
        taken = fit.share(needs, nodes or needs.tasks)
        cpus = taken.cpus
        if nodes and "CR_CORE" in selection:
            cpus = min(fit.divided(cpus, threads) * threads, pool.shape.cpus)
        terms: Json = {"pool": pool.name, "ncpus": cpus}
        if gpus := fit.gpus_in(taken.gres):
            terms["ngpus"] = gpus
        counts_memory = "MEMORY" in selection
        if counts_memory and taken.memory_mb:
            terms["mem"] = f"memory::{taken.memory_mb}m"
        whole_nodes = any(
            _gives_whole_nodes(self.inventory.partitions.get(name, {}))
            for name in job.partition.split(",")
            if name in pool.shape.partitions
        )
        all_memory = counts_memory and not taken.memory_mb
        if needs.exclusive or whole_nodes or all_memory or "LINEAR" in selection:
            terms["exclusive_task"] = True
        fallback = pool.nodeset.fallback if pool.nodeset else ()
        barred = [
            str(n) for n, entry in enumerate(fallback, 1) if not fallback_choice.is_for(entry, job)
        ]
        return terms | {"not": {"fallback": barred}} if barred else terms


def translate(
    translator: Translator,
    pending: Iterable[tuple[Job, Needs]],
    running: Iterable[Job],
    regardless: Collection[int],
) -> tuple[list[inputs.ForecastJob], dict[str, str]]:
    """Return the jobs to plan, and why the rest are left out.

    Jobs in `regardless` are planned whatever Slurm says that they wait for.
    """
    planned: list[inputs.ForecastJob] = []
    left_out: dict[str, str] = {}
    started = Counter(job.array_id for job in running)
    known: dict[tuple[object, ...], inputs.ForecastJob | str] = {}
    for job, needs in pending:
        if job.id not in regardless and _NOT_FOR_NODES.match(job.reason):
            left_out[job.handle] = job.reason
        elif needs.throttle and started[job.array_id] >= needs.throttle:
            left_out[job.handle] = "JobArrayTaskLimit"
        else:
            key = (needs, job.partition, job.user, job.account, job.qos, job.time_limit)
            if key not in known:
                known[key] = translator.job(job, needs)
            if isinstance(alike := known[key], str):
                left_out[job.handle] = alike
            else:
                planned.append(msgspec.structs.replace(alike, id=job.handle))
                started[job.array_id] += 1
    return planned, left_out


def _gives_whole_nodes(rules: Mapping[str, str]) -> bool:
    # Slurm 26.05 shows the second in place of the first.
    return rules.get("OverSubscribe") == "EXCLUSIVE" or rules.get("Exclusive") in ("NODE", "TOPO")


def _nodes(needs: Needs, pool: NodePool) -> int:
    """Given a range, Slurm takes as many nodes as it can."""
    fewest = fit.fewest_nodes(needs, pool.shape)
    return max(fewest, min(needs.likely_nodes, len(pool.nodes))) if needs.max_nodes else fewest


def _packs_by_task(needs: Needs) -> bool:
    """Whether Slurm may put the tasks anywhere, and all that they take goes by the task."""
    by_node = (
        needs.max_nodes,
        needs.min_nodes > 1,
        needs.tasks_per_node,
        needs.cpus_per_node > needs.cpus_per_task,
        needs.gres_per_node,
        needs.gres_per_job,
        needs.required,
        needs.memory_mb and not needs.memory_is_per_cpu,
    )
    return needs.tasks > 1 and not any(by_node)
