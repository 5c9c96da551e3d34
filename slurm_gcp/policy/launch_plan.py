"""From nodes and jobs to the groups that are launched. Pure."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

from more_itertools import chunked, constrained_batches, map_reduce
from msgspec import Struct
from msgspec.structs import replace

from slurm_gcp.config.names import node_number
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model import labels, slurm_texts
from slurm_gcp.model.cloud import Placement
from slurm_gcp.model.cluster import Job, JobsByNode
from slurm_gcp.policy import charges, ownership, slices

MOST_VMS_A_CALL = 5000
# A larger group is worth the wait for a bulk insert, which makes all its VMs or none.
_MOST_SINGLY = 20

Part = TypeVar("Part")


class JobNodes(Struct, frozen=True):
    """One job's nodes in a nodeset, or with no job the nodes that none asked for."""

    job: Job | None
    nodes: tuple[str, ...]
    # Whether it gets every VM or none, and whether they must be of one zone and machine type.
    all_or_nothing: bool = False
    single_zone: bool = False
    # The job's other nodes here, which are up or booting already.
    nodes_already_up: tuple[str, ...] = ()

    @property
    def constrained(self) -> bool:
        return self.all_or_nothing or self.single_zone


class Group(Struct, frozen=True, dict=True):
    """Nodes that have the same labels, and so can go in one call."""

    nodeset: Nodeset
    jobs_nodes: tuple[JobNodes, ...]
    labels: Mapping[str, str]
    # The nodeset's fallback entries that these jobs may use, by number from 1.
    entries: tuple[int, ...] = ()
    placements: Mapping[str, Placement] = {}
    # For a job of `doctor --launch`, the only entry to try. The nodeset as configured is 0.
    trial_entry: int | None = None
    # Whether it need not wait for a turn among the bulk inserts.
    single_inserts: bool = False
    # By node, labels in place of `labels`, where several jobs' groups were made one.
    own_labels: Mapping[str, Mapping[str, str]] = {}

    @property
    def nodes(self) -> list[str]:
        return nodes_of(self.jobs_nodes)

    @cached_property
    def jobs(self) -> list[Job]:
        return jobs_of(self.jobs_nodes)

    @cached_property
    def jobs_by_node(self) -> JobsByNode:
        return JobsByNode(self.jobs)


def nodes_of(parts: Iterable[JobNodes]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(part.nodes for part in parts)))


def jobs_of(parts: Iterable[JobNodes]) -> list[Job]:
    return [part.job for part in parts if part.job]


def plan_nodeset(
    config: Config,
    nodeset: Nodeset,
    nodes: Sequence[str],
    jobs: Sequence[Job],
    policy_size: int | None,
    names_in_use: Container[str] = (),
    slurm_user: str = "root",
) -> list[Group]:
    """Group a nodeset's nodes. `jobs` are in Slurm's order. No `policy_size`, no placement.

    Jobs that must wait for an old VM's name go in groups of their own.
    """
    parts = list(jobs_nodes(config, nodeset, nodes, jobs))
    placements: dict[str, Placement] = {}
    for part in reversed(parts):
        placements.update(_placements(config, nodeset, part, policy_size))
    parts = [part for part in parts for part in _by_policy(part, placements)]
    alike: dict[tuple[object, ...], Group] = {}
    members: dict[tuple[object, ...], list[JobNodes]] = {}
    # Jobs on one node are in one group, and may use only what all of them may.
    for sharing in linked(parts, lambda part: part.nodes):
        first, policies = sharing[0], {placements.get(node) for node in nodes_of(sharing)}
        its_labels, entries = labels_for(config, nodeset, first.job), _entries(nodeset, sharing)
        # A job that needs several calls can only be all or nothing by itself.
        alone = len(policies) > 1 or nodeset.queues_for_capacity
        waits = any(node in names_in_use for node in nodes_of(sharing))
        trial = trial_entry(first.job, slurm_user)
        if trial is not None:
            alone, entries = True, (trial,) if 0 < trial <= len(nodeset.fallback) else ()
        key = (tuple(its_labels.items()), entries, waits, first.nodes if alone else policies.pop())
        alike.setdefault(key, Group(nodeset, (), its_labels, entries, trial_entry=trial))
        members.setdefault(key, []).extend(sharing)
    order = {job.id: place for place, job in enumerate(jobs)}
    groups = [
        replace(alike[key], jobs_nodes=batch, placements=_only(placements, nodes_of(batch)))
        for key, some in members.items()
        for batch in _calls(
            sorted(some, key=lambda part: order[part.job.id] if part.job else len(jobs))
        )
    ]

    if nodeset.is_tpu or nodeset.has_slice_groups or nodeset.has_static_groups:
        return groups
    return _past_the_queue(groups, config.max_concurrent_inserts)


def _past_the_queue(groups: Sequence[Group], at_once: int) -> list[Group]:
    """If there are more groups than bulk inserts run at once, give the small ones single inserts.

    Those whose jobs take any zone, and what they can get, then fail over as one group.
    """
    if len(groups) <= at_once:
        return list(groups)
    result: list[Group] = []
    loose: dict[tuple[int, ...], list[Group]] = {}
    for group in groups:
        is_small = len(group.nodes) <= _MOST_SINGLY and labels.JOB in group.labels
        if not is_small or group.trial_entry is not None or group.nodeset.dws_flex.enabled:
            result.append(group)
        elif group.placements or any(part.constrained for part in group.jobs_nodes):
            result.append(replace(group, single_inserts=len(result) >= at_once))
        else:
            loose.setdefault(group.entries, []).append(group)
    for first, *others in loose.values():
        every = [first, *others]
        merged = replace(
            first,
            jobs_nodes=tuple(part for group in every for part in group.jobs_nodes),
            single_inserts=True,
            own_labels={node: group.labels for group in every for node in group.nodes},
        )
        result.append(merged if others else first)
    return result


def batches(parts: Iterable[JobNodes]) -> list[list[JobNodes]]:
    """A job that needs all its VMs, or one zone, gets its own calls. The others share."""
    return list(
        map_reduce(parts, lambda part: part.job.id if part.job and part.constrained else 0).values()
    )


def _calls(parts: Sequence[JobNodes]) -> Iterator[tuple[JobNodes, ...]]:
    """Cut the jobs' nodes into calls, never between two that have a node in common."""
    if len(nodes_of(parts)) <= MOST_VMS_A_CALL:
        yield tuple(parts)
        return
    sets = linked(parts, lambda part: part.nodes)
    for batch in constrained_batches(
        sets, MOST_VMS_A_CALL, get_len=lambda members: len(nodes_of(members)), strict=False
    ):
        yield tuple(part for members in batch for part in members)


def linked(parts: Sequence[Part], ties: Callable[[Part], Iterable[Hashable]]) -> list[list[Part]]:
    """Gather the parts that have a tie in common, directly or through others, keeping their order.

    >>> linked(["ab", "x", "cd", "bc"], list)
    [['ab', 'cd', 'bc'], ['x']]
    """
    parents = list(range(len(parts)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    first_with: dict[Hashable, int] = {}
    for number, part in enumerate(parts):
        for other in {first_with.setdefault(tie, number) for tie in ties(part)}:
            parents[root(number)] = root(other)
    return list(map_reduce(range(len(parts)), root, parts.__getitem__).values())


def trial_entry(job: Job | None, slurm_user: str) -> int | None:
    """Return the entry that a job of `doctor --launch` asks for. Anybody can name a job so."""
    trusted = job and job.user in ("root", slurm_user)
    return slurm_texts.trial_entry(job.name) if job and trusted else None


def job_ties(jobs: Iterable[Job]) -> list[int]:
    """A job starts only if all that serves it succeeds, and a heterogeneous one is one job."""
    return [job.whole_id for job in jobs]


def is_exclusive(config: Config, nodeset: Nodeset, job: Job | None) -> bool:
    if job is None:
        return False
    if job.partition:
        partition = config.partitions.get(job.partition)
        return bool(partition and partition.enable_job_exclusive)
    # Before Slurm 23.02 the resume file names no partition, and squeue may not have answered.
    partitions = config.partitions_of(nodeset.nodeset_name)
    return bool(partitions) and all(partition.enable_job_exclusive for partition in partitions)


def jobs_nodes(
    config: Config, nodeset: Nodeset, nodes: Sequence[str], jobs: Sequence[Job]
) -> Iterator[JobNodes]:
    wanted, unclaimed = set(nodes), dict.fromkeys(nodes)
    prefix = f"{config.slurm_cluster_name}-{nodeset.nodeset_name}"
    for job in jobs:
        here = [node for node in job.nodes if node.rpartition("-")[0] == prefix]
        new = tuple(node for node in here if node in wanted)
        if new:
            for node in new:
                unclaimed.pop(node, None)
            single_zone = len(here) > 1 and nodeset.zone_target_shape == "ANY_SINGLE_ZONE"
            all_or_nothing = len(new) > 1 and nodeset.is_all_or_nothing
            yield JobNodes(
                job, new, all_or_nothing, single_zone, tuple(n for n in here if n not in wanted)
            )
    if nodeset.hosts_per_slice > 1:
        yield from (JobNodes(None, hosts, True) for hosts in slices.cut(nodeset, unclaimed))
        return
    for rest in chunked(unclaimed, MOST_VMS_A_CALL):
        yield JobNodes(None, tuple(rest))


def _placements(
    config: Config, nodeset: Nodeset, part: JobNodes, size: int | None
) -> Iterator[tuple[str, Placement]]:
    if size is None:
        return
    job, positions = 0, {node: node_number(node) for node in part.nodes}
    if part.job and is_exclusive(config, nodeset, part.job) and not nodeset.accelerator_topology:
        everyone = sorted((*part.nodes, *part.nodes_already_up), key=node_number)
        if len(everyone) == 1:
            return
        job, positions = part.job.id, {node: place for place, node in enumerate(everyone)}
    for number, members in map_reduce(part.nodes, lambda node: positions[node] // size).items():
        policy = Placement(
            ownership.policy_name(config.slurm_cluster_name, nodeset.nodeset_name, job, number),
            nodeset.region,
            nodeset.placement_max_distance,
            nodeset.accelerator_topology,
            for_group=nodeset.queues_for_capacity or nodeset.has_slice_groups,
        )
        yield from ((node, policy) for node in members)


def _by_policy(part: JobNodes, placements: Mapping[str, Placement]) -> list[JobNodes]:
    if part.job or part.all_or_nothing:
        return [part]
    return [
        JobNodes(None, tuple(members))
        for members in map_reduce(part.nodes, placements.get).values()
    ]


def _only(placements: Mapping[str, Placement], nodes: Iterable[str]) -> dict[str, Placement]:
    return {node: placements[node] for node in nodes if node in placements}


def labels_for(config: Config, nodeset: Nodeset, job: Job | None) -> dict[str, str]:
    partitions = [
        partition.partition_name for partition in config.partitions_of(nodeset.nodeset_name)
    ]
    found = {labels.PARTITION: partitions[0]} if len(partitions) == 1 else {}
    if job and is_exclusive(config, nodeset, job):
        number = job.array_id if job.array_id and len(job.nodes) == 1 else job.id
        found[labels.JOB] = str(number)
        found |= {labels.USER: job.user, labels.ACCOUNT: job.account}
        found[labels.PARTITION] = job.partition or found.get(labels.PARTITION, "")
    elif job:
        # Only a limit is worth splitting a call for: the labels are what rebuilds the ledger.
        if charges.has_account_limit(config, job.partition, job.account):
            found[labels.CHARGED_ACCOUNT] = job.account
        if len(partitions) > 1 and config.limits.partitions.keys() & partitions:
            found[labels.CHARGED_PARTITION] = job.partition
    return {key: labels.label_value(value) for key, value in found.items() if value}


def _entries(nodeset: Nodeset, parts: Sequence[JobNodes]) -> tuple[int, ...]:
    numbered = list(enumerate(nodeset.fallback, 1))
    if all(entry.only_for is None for entry in nodeset.fallback):
        return tuple(number for number, _ in numbered)
    from slurm_gcp.policy.fallback_choice import is_for  # Slow to import, and seldom needed.

    return tuple(n for n, entry in numbered if all(is_for(entry, nodes.job) for nodes in parts))
