"""A demand's plan as a report: the VMs, their cost, and what the rest of the queue waits for."""

from collections import Counter
from contextlib import suppress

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
    for name in plan.bound:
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
                "waiting": plan.waiting_for(name),
            }
        )
    return limits
