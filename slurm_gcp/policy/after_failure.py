"""What follows a failed launch, for the jobs, their other nodes and the nodeset. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slurm_gcp.config.names import node_number, nodeset_of
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Cooldown, Job
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.policy.launch_plan import trial_entry

# Long enough for a scheduler pass to place the job elsewhere.
DETOUR_SECONDS = 20
SHORTEST_WAIT = 5
# How long Slurm keeps a requeued job back.
USUAL_DELAY = 120
ENDED_BY_REOPEN = (Cause.PAUSE, Cause.STOPPED)
# A job that fails this often within one cooldown is getting round whatever should hold it.
_MOST_FAILURES = 6
# Nothing was refused, so the next launch may well work.
_RETRIED_AT_ONCE = (Cause.OUT_OF_TIME, Cause.CANCELLED)
_NEED_A_COOLDOWN = (Cause.STOCKOUT, Cause.QUOTA, Cause.INVALID, Cause.PERMISSION, Cause.CONFLICT)


class Impact(NamedTuple):
    # By id, the jobs that lose a node.
    failed_jobs: dict[int, Failure]
    # Their other nodes, that no surviving job needs.
    sibling_nodes: dict[str, Failure]


def impact(failures: Mapping[str, Failure], jobs: Sequence[Job]) -> Impact:
    failed = {
        job.id: failures[node] for job in jobs for node in reversed(job.nodes) if node in failures
    }
    # A heterogeneous job would otherwise start without its failed part.
    leaders = {job.het_id: failed[job.id] for job in jobs if job.het_id and job.id in failed}
    failed = {job.id: leaders[job.het_id] for job in jobs if job.het_id in leaders} | failed
    needed = {node for job in jobs if job.id not in failed for node in job.nodes}
    siblings = {
        node: failed[job.id]
        for job in jobs
        if job.id in failed
        for node in job.nodes
        if node not in needed and node not in failures
    }
    return Impact(failed, siblings)


def siblings_to_take_down(
    config: Config, siblings: Mapping[str, Failure], outcome: Outcome
) -> dict[str, Failure]:
    def goes_too(node: str, why: Failure) -> bool:
        nodeset = nodeset_of(config, node)
        if not isinstance(nodeset, Nodeset):
            return False
        if node in outcome.skipped:
            return True
        if node in outcome.made or node in outcome.queued:
            return nodeset.is_all_or_nothing
        # An older VM would tie the job to its zone again.
        return why.pinned and node_number(node) >= nodeset.node_count_static

    return {node: why for node, why in siblings.items() if goes_too(node, why)}


def worth_retrying(failures: Mapping[str, Failure], jobs: Sequence[Job]) -> set[str]:
    """Return the failed nodes of jobs that cannot be requeued, if they may yet get VMs."""
    retry: set[str] = set()
    for job in jobs:
        failed = [node for node in job.nodes if node in failures]
        if not job.requeueable and all(failures[node].retryable for node in failed):
            retry.update(failed)
    return retry


def with_trials(
    failures: Mapping[str, Failure], jobs: Iterable[Job], slurm_user: str
) -> dict[str, Failure]:
    """Make the failure of a trial launch final, and its own."""
    trials = (job for job in jobs if trial_entry(job, slurm_user) is not None)
    return dict(failures) | {
        node: replace(failures[node], trial=True, scope="job", retryable=False, quotas={})
        for job in trials
        for node in job.nodes
        if node in failures
    }


def waits_for_room(failure: Failure) -> bool:
    """Whether the job is to be kept off new nodes until a limit or a quota has room for it."""
    return bool(failure.quotas) or (failure.cause.kind == "limit" and not failure.retryable)


def needs_cooldown(failure: Failure) -> bool:
    """Whether Slurm must be kept off the nodeset, or the job would be placed there again."""
    return failure.cause in _NEED_A_COOLDOWN and not (waits_for_room(failure) or failure.trial)


def may_detour(failure: Failure) -> bool:
    return needs_cooldown(failure) or failure.cause is Cause.OUT_OF_TIME


def cooldown_seconds(nodeset: Nodeset) -> int:
    return max(nodeset.capacity_cooldown, SHORTEST_WAIT)


def cooldowns(
    nodeset: Nodeset,
    failures: Mapping[str, Failure],
    off: Iterable[str],
    *,
    detour: bool,
    now: float,
) -> list[Cooldown]:
    """Return the cooldowns for a nodeset's failed nodes. `off` are its free, powered-down nodes.

    If a 4-node job failed, 3 nodes stay open, so that smaller jobs can still start. With `detour`
    those are closed too, for a moment, or Slurm would give the job some of them along with another
    nodeset's.
    """
    name, until = nodeset.nodeset_name, now + cooldown_seconds(nodeset)
    taken = [node for node, why in failures.items() if why.scope == "node"]
    causes = [why for why in failures.values() if may_detour(why) and why.scope != "node"]
    sizes = [why.size for why in causes if needs_cooldown(why) and why.scope == "nodeset"]
    failed = (node for node, why in failures.items() if why.scope != "node")
    candidates = [*(node for node in off if node not in failures), *failed] if causes else []
    smaller = min(sizes, default=1) - 1
    left_open = smaller - smaller % nodeset.hosts_per_slice if sizes else len(candidates)
    detour_until = min(until, now + DETOUR_SECONDS)
    wanted = [
        Cooldown("blocked", name, taken, until),
        Cooldown("cooldown", name, candidates[left_open:], until),
        Cooldown("detour", name, candidates[:left_open] if detour else (), detour_until),
    ]
    return [cooldown for cooldown in wanted if cooldown.nodes]


def is_looping(recent_failures: int) -> bool:
    return recent_failures > _MOST_FAILURES


def next_start(
    failure: Failure, nodeset: Nodeset, *, elsewhere: bool, looping: bool, now: float
) -> float | None:
    """Return when a requeued job may start again, or None for Slurm's usual delay.

    `looping` says that nothing holds the job back, so starting at once would only fail again.
    """
    if waits_for_room(failure) or failure.cause in _RETRIED_AT_ONCE:
        return None if looping else now
    if failure.cause.kind == "limit":
        # Only a fallback was refused, and what ran out before it may be back by then.
        return now + cooldown_seconds(nodeset)
    if failure.cause in ENDED_BY_REOPEN:
        # As long as Slurm's delay, but ours, so that a reopening may cut it short.
        return now + USUAL_DELAY
    if not needs_cooldown(failure):
        return None
    all_closed = failure.scope == "node" or (
        failure.scope == "nodeset" and failure.size <= nodeset.hosts_per_slice
    )
    return now if (elsewhere or all_closed) and not looping else now + cooldown_seconds(nodeset)


def notice(job: Job, why: Failure, nodeset: Nodeset | None, start: float | None, now: float) -> str:
    """Tell a job why it lost its nodes, and what happens next."""
    if not job.requeueable:
        then = slurm_texts.ENDS
    elif why.cause.kind == "limit" or waits_for_room(why):
        then = when_there_is_room(why)
    elif start is None or nodeset is None or why.cause in ENDED_BY_REOPEN:
        then = f"{slurm_texts.TRIED_AGAIN} in about two minutes"
    elif why.cause in _RETRIED_AT_ONCE:
        then = f"{slurm_texts.TRIED_AGAIN} at once"
    else:
        moment = now + cooldown_seconds(nodeset)
        then = slurm_texts.tried_again_at(moment, elsewhere_now=start <= now)
    name = nodeset.nodeset_name if nodeset else None
    return slurm_texts.failure_notice(name, why.cause, why.message, then)


def when_there_is_room(why: Failure) -> str:
    if why.cause is Cause.BUDGET:
        return f"{slurm_texts.STARTS_AS_SOON} the budget allows"
    condition = f"the {why.cause} is raised" if why.never_fits else "there is room"
    return f"{slurm_texts.STARTS_AS_SOON} {condition}"


def has_elsewhere(job: Job, nodeset_size: int, partition_sizes: Mapping[str, int]) -> bool:
    """Whether the job's partition has enough nodes outside the nodeset that failed it."""
    return partition_sizes.get(job.partition, 0) - nodeset_size >= len(job.nodes)
