"""A demand's plan as a report: the VMs, their cost, and what the rest of the queue waits for."""

import re
from collections import Counter
from contextlib import suppress

from slurm_gcp.constraints.values import plain
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.forecast.demand import Forecast, forecast
from slurm_gcp.policy.forecast.inputs import Demand


def report(demand: Demand) -> Json:
    plan = forecast(demand)
    existing = Counter(vm.bucket for vm in demand.nodes)
    return {
        "new_nodes": plan.new_nodes,
        "placed": {job: assignment.placed for job, assignment in plan.jobs.items()},
        "unmatched": plan.unmatched,
        "merge": plan.merged.outcomes,
        "hourly_cost": plan.hourly_cost,
        "failed": plan.failed,
        "first_limit": plan.first_limit,
        "waiting": {
            job: {
                "wanted": assignment.wanted,
                "limits": list(assignment.limits),
                "reasons": list(assignment.reasons),
            }
            for job, assignment in plan.jobs.items()
            if assignment.placed < assignment.wanted
        },
        "buckets": [
            {
                "id": bucket.id,
                "nodeset": bucket.nodeset,
                "machine_type": bucket.machine_type,
                "spot": bucket.spot,
                "existing": existing[bucket.id],
                "new": plan.new_nodes.get(bucket.id, 0),
                "hourly_cost": plan.hourly_cost.get(bucket.id),
            }
            for bucket in demand.buckets
        ],
        "limits": _binding(demand, plan),
    }


def _binding(demand: Demand, plan: Forecast) -> list[Json]:
    """Describe the limits that turned work away. A plan without limits tells by how much."""
    unbounded = {}
    if plan.bound:
        with suppress(UsageError):  # Without limits, a mistyped job is too large to plan.
            unbounded = forecast(demand, lifted=lambda _: plan.meters).meters
    limits = []
    for name, waiting in _waiting_by_limit(demand, plan).items():
        meter = plan.meters[name]
        wanted = unbounded[name].planned if unbounded else 0
        excess = meter.used + wanted - (meter.maximum or 0)
        limits.append(
            {
                "name": name,
                "limit": plain(meter.maximum),
                "used": plain(meter.used),
                "planned": plain(meter.planned),
                "short_by": plain(excess) if wanted and excess > 0 else None,
                "waiting": waiting,
            }
        )
    return limits


def _waiting_by_limit(demand: Demand, plan: Forecast) -> dict[str, list[str]]:
    """A plan names only the tightest limit on a job. Lifting it for that job shows the next."""
    met = {
        job: dict.fromkeys(assignment.limits)
        for job, assignment in plan.jobs.items()
        if assignment.limits
    }
    waiting: dict[str, list[str]] = {name: [] for name in plan.bound}
    with suppress(UsageError):  # As above.
        for _ in plan.meters:
            if not met or not _meet_more_limits(demand, met):
                break
    for job, limits in met.items():
        for name in limits:
            waiting.setdefault(name, []).append(job)
    return waiting


def _meet_more_limits(demand: Demand, met: dict[str, dict[str, None]]) -> bool:
    """Add the limits behind those that each job has met, and say whether there were any."""
    lifted = {job: {*limits, *map(_implied, limits)} for job, limits in met.items()}
    # A job that did fit must go on taking its share, though others now exceed the limits.
    every = set[str]().union(*lifted.values())
    looser = forecast(demand, lifted=lambda job: lifted.get(job, every)).jobs
    for job, limits in met.items():
        limits.update(dict.fromkeys(looser[job].limits))
    return any(looser[job].limits for job in met)


def _implied(limit: str) -> str:
    """A nodeset that is closed or full has no nodes to start, which is the same obstacle."""
    nodeset = re.fullmatch(r"closed\.(.+)|nodesets\.(.+)\.max_nodes", limit)
    return f"startable_nodes.{nodeset[1] or nodeset[2]}" if nodeset else limit
