"""What a failed launch means for jobs and for the nodeset. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Cooldown, Job
from slurm_gcp.model.launch import Failure

# Long enough for a scheduler pass to place the job elsewhere.
DETOUR_SECONDS = 20
SHORTEST_WAIT = 5
# Sync lifts a limit's deferral as soon as there is room. This is for when sync does not run.
LIMIT_WAIT = 1800


class Casualties(NamedTuple):
    """The jobs that lose a node, and their other nodes that no surviving job needs."""

    jobs: dict[int, Failure]
    spare: dict[str, Failure]


def casualties(failures: Mapping[str, Failure], jobs: Sequence[Job]) -> Casualties:
    doomed = {
        job.id: failures[node] for job in jobs for node in reversed(job.nodes) if node in failures
    }
    # A heterogeneous job would otherwise start without its failed part.
    leaders = {job.het_id: doomed[job.id] for job in jobs if job.het_id and job.id in doomed}
    doomed = {job.id: leaders[job.het_id] for job in jobs if job.het_id in leaders} | doomed
    needed = {node for job in jobs if job.id not in doomed for node in job.nodes}
    spare = {
        node: doomed[job.id]
        for job in jobs
        if job.id in doomed
        for node in job.nodes
        if node not in needed and node not in failures
    }
    return Casualties(doomed, spare)


def worth_retrying(failures: Mapping[str, Failure], jobs: Sequence[Job]) -> set[str]:
    """Return the failed nodes of jobs that a release would end, if they may yet get VMs."""
    retry: set[str] = set()
    for job in jobs:
        failed = [node for node in job.nodes if node in failures]
        if not job.requeueable and all(failures[node].retryable for node in failed):
            retry.update(failed)
    return retry


def cooldown(nodeset: Nodeset) -> int:
    return max(nodeset.capacity_cooldown, SHORTEST_WAIT)


def fences(
    nodeset: Nodeset,
    failures: Mapping[str, Failure],
    off: Iterable[str],
    *,
    detour: bool,
    now: float,
) -> list[Cooldown]:
    """Return the fences for a nodeset's failed nodes. `off` are its free, powered-down nodes.

    When n VMs could not be had, n - 1 nodes stay open: too few for that job, and as many as a
    smaller one could hope for. With `detour` those are closed too, for a moment, or Slurm would
    give the job some of them along with another nodeset's.
    """
    name, until = nodeset.nodeset_name, now + cooldown(nodeset)
    taken = [node for node, why in failures.items() if why.scope == "node"]
    causes = [why for why in failures.values() if calls_for_fence(why) and why.scope != "node"]
    sizes = [why.size for why in causes if why.scope == "nodeset"]
    failed = (node for node, why in failures.items() if why.scope != "node")
    candidates = [*(node for node in off if node not in failures), *failed] if causes else []
    left_open = min(sizes) - 1 if sizes else len(candidates)
    wanted = [
        Cooldown("blocked", name, taken, until),
        Cooldown("cooldown", name, candidates[left_open:], until),
        Cooldown(
            "detour",
            name,
            candidates[:left_open] if detour else (),
            min(until, now + DETOUR_SECONDS),
        ),
    ]
    return [each for each in wanted if each.nodes]


def calls_for_fence(failure: Failure) -> bool:
    return failure.cause.kind in ("stockout", "quota", "invalid", "conflict")


def next_start(
    failure: Failure, nodeset: Nodeset, *, elsewhere: bool, restless: bool, now: float
) -> float | None:
    """Return when a requeued job may start again, or None to leave Slurm's own delay.

    `restless` says that no fence holds it, so starting at once would only fail again.
    """
    if failure.cause is Cause.LIMIT:
        # If only a fallback was refused, what ran out before it may be back sooner.
        return now + (cooldown(nodeset) if failure.retryable else LIMIT_WAIT)
    if not calls_for_fence(failure):
        return None
    fenced_in_full = failure.scope == "node" or (failure.scope == "nodeset" and failure.size == 1)
    return now if (elsewhere or fenced_in_full) and not restless else now + cooldown(nodeset)


def notice(job: Job, why: Failure, nodeset: Nodeset | None, start: float | None, now: float) -> str:
    """Tell a job why it lost its nodes, and what happens next."""
    if not job.requeueable:
        then = slurm_texts.ENDS
    elif why.cause is Cause.LIMIT:
        condition = "the limit is raised" if why.never_fits else "there is room"
        then = f"{slurm_texts.STARTS_AS_SOON} {condition}"
    elif start is None or nodeset is None:
        then = f"{slurm_texts.TRIED_AGAIN} in about two minutes"
    else:
        then = slurm_texts.tried_again_at(now + cooldown(nodeset), elsewhere_now=start <= now)
    name = nodeset.nodeset_name if nodeset else None
    return slurm_texts.failure_notice(name, why.cause, why.message, then)


def has_elsewhere(job: Job, nodeset_size: int, partition_sizes: Mapping[str, int]) -> bool:
    """Whether the job's partition has enough nodes outside the nodeset that failed it."""
    return partition_sizes.get(job.partition, 0) - nodeset_size >= len(job.nodes)
