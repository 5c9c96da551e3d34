"""A demand's plan as a report: the VMs, their cost, and what the rest of the queue waits for."""

from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from slurm_gcp.capacity.demand import Forecast, forecast
from slurm_gcp.capacity.inputs import Demand
from slurm_gcp.capacity.snapshot import summarise
from slurm_gcp.capacity.values import plain
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError


def report(demand: Demand) -> Json:
    plan = forecast(demand)
    existing = Counter(vm.bucket for vm in demand.nodes)
    return {
        **summarise(plan),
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
            unbounded = forecast(demand, within_limits=False).meters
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
    """A plan names only the tightest limit on a job. Lifting those shows the ones behind them."""
    waiting = {name: plan.waiting_for(name) for name in plan.bound}
    stuck = {job for jobs in waiting.values() for job in jobs}
    named, lifted = dict(demand.limits.named), set[str]()
    while stuck and (tightest := waiting.keys() & named.keys() - lifted):
        # A closed nodeset's nodes are drained, which is the same obstacle.
        lifted |= tightest | {name.replace("closed.", "startable_nodes.", 1) for name in tightest}
        named |= {name: replace(named[name], limit=None) for name in lifted & named.keys()}
        try:
            looser = forecast(replace(demand, limits=replace(demand.limits, named=named)))
        except UsageError:  # As above.
            break
        for name in looser.bound:
            jobs = [job for job in looser.waiting_for(name) if job in stuck]
            if jobs:
                waiting[name] = list(dict.fromkeys([*waiting.get(name, ()), *jobs]))
    return waiting
