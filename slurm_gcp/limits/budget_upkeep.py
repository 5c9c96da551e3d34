"""What each pass of sync does for the budgets, once the jobs' shares are up to date."""

from collections.abc import Collection, Sequence

from slurm_gcp import clock
from slurm_gcp.limits.budget_gate import REFUSED_PARTS
from slurm_gcp.model.budgets import Commitment, Standing
from slurm_gcp.model.shares import Allocation
from slurm_gcp.policy.budgets import covering
from slurm_gcp.site import Site

_SPENT_SINCE = "budgets_spent_since"


def renew_commitments(
    site: Site, standings: Sequence[Standing], jobs: Collection[Allocation], seen: float
) -> None:
    """Put what the running jobs have yet to cost in place of what was known. `jobs` were `seen`."""
    state, now = site.state, clock.now()
    safe = [budget for budget in standings if budget.safe and budget.active]
    by_handle = {job.payer.job: job for job in jobs}
    running = []
    for share in state.shares.open() if safe else ():
        if (job := by_handle.get(share.job)) and (budgets := covering(safe, share.account)):
            last = max(budget.end for budget in budgets)
            end = last if job.time_limit is None else job.started + job.time_limit
            amount = share.held * (share.hourly or 0) * max(0, end - now) / 3600
            running.append(Commitment(share.job, share.instance_id, share.account, amount, 0))
    # A job that has just started has no share until the next pass.
    about_to_run = {job.payer.job for job in jobs if job.state in ("CONFIGURING", "RUNNING")}
    with state.database.transaction():
        state.commitments.drop_older(seen, about_to_run - {promise.job for promise in running})
        state.commitments.add(running)
        if refused := state.notes.get(REFUSED_PARTS):
            ids = {job.payer.job.partition("_")[0] for job in jobs} | {str(job.id) for job in jobs}
            state.notes.put(REFUSED_PARTS, {key: refused[key] for key in refused.keys() & ids})


def nodes_slipped_onto(
    site: Site, standings: Sequence[Standing], jobs: Collection[Allocation], since: float
) -> set[str]:
    """Return the nodes of jobs that came after their budget was spent, and have just been placed.

    Slurm gives a new job a node that is up before any pass can keep it off. Unless that node then
    goes, its account could keep it for ever.
    """
    notes, now = site.state.notes, clock.now()
    known = notes.get(_SPENT_SINCE) or {}
    spent = [budget for budget in standings if budget.active and budget.state == "spent"]
    spent_since = {budget.name: known.get(budget.name, now) for budget in spent}
    if spent_since != known:
        notes.put(_SPENT_SINCE, spent_since)
    return {
        node
        for job in jobs
        if job.nodes and job.state != "PENDING" and job.started >= since
        for budget in covering(spent, job.payer.account)
        if job.submitted >= spent_since[budget.name]
        for node in job.nodes
    }
