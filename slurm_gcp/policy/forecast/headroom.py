"""Headroom: how many more nodes a bucket may have, and which limit says so."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from slurm_gcp.constraints.node import JobContext
from slurm_gcp.constraints.values import Number, exact
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.forecast.inputs import (
    Bucket,
    Demand,
    ForecastLimits,
    ForecastQuota,
    NodesetLimits,
)


class Meter(msgspec.Struct):
    """One limit: what was in use before the plan, and what the plan adds."""

    maximum: Number | None
    used: Number
    planned: Number = 0
    selective: bool = False


class Headroom:
    """Meters by name. A named limit keeps its name, and any other goes by its path."""

    def __init__(self, demand: Demand) -> None:
        self.meters: dict[str, Meter] = {}
        self._draws: dict[str, list[tuple[str, Number]]] = {}
        existing = Counter(node.bucket for node in demand.nodes)
        for bucket in demand.buckets:
            draws = self._draws[bucket.id] = []
            for name, maximum, per_node in _caps(bucket, demand.limits):
                if maximum is not None:
                    meter = self.meters.setdefault(name, Meter(maximum, 0))
                    meter.used += per_node * existing[bucket.id]
                    draws.append((name, per_node))
            for name, quota, amount in _quotas(bucket, demand.limits):
                if quota is not None:
                    limit = None if quota.limit is None else exact(quota.limit)
                    meter = Meter(limit, exact(quota.used), selective=quota.selective)
                    self.meters.setdefault(name, meter)
                    draws.append((name, exact(amount)))

    def of(self, bucket: str, wanted: int, job_context: JobContext) -> tuple[int, str | None]:
        """Return how many of `wanted` new nodes fit, and the tightest limit if not all do."""
        tightest = None
        for name, per_node in self._draws[bucket]:
            meter = self.meters[name]
            applies = not meter.selective or name in job_context.counts_against
            if applies and meter.maximum is not None and per_node:
                room = max(0, (meter.maximum - meter.used - meter.planned) // per_node)
                if room < wanted and name not in job_context.lifted:
                    wanted, tightest = room, name
        return wanted, tightest

    def charge(self, bucket: str, nodes: int, job_context: JobContext) -> None:
        for name, per_node in self._draws[bucket]:
            meter = self.meters[name]
            if not meter.selective or name in job_context.counts_against:
                meter.planned += per_node * nodes


def _caps(bucket: Bucket, limits: ForecastLimits) -> Iterator[tuple[str, int | None, int]]:
    """Yield the limits against which existing nodes have yet to be counted."""
    nodeset = limits.nodesets.get(bucket.nodeset or "", NodesetLimits())
    yield f"buckets.{bucket.id}.max_nodes", bucket.max_nodes, 1
    yield f"nodesets.{bucket.nodeset}.max_nodes", nodeset.max_nodes, 1
    yield f"nodesets.{bucket.nodeset}.max_vcpus", nodeset.max_vcpus, bucket.vcpu_count
    yield "cluster_max_vcpus", limits.cluster_max_vcpus, bucket.vcpu_count


def _quotas(
    bucket: Bucket, limits: ForecastLimits
) -> Iterator[tuple[str, ForecastQuota | None, float]]:
    if bucket.spot:
        yield "spot_vcpus", limits.spot_vcpus, bucket.vcpu_count
    else:
        family = limits.family_vcpus.get(bucket.family or "")
        yield f"family_vcpus.{bucket.family}", family, bucket.vcpu_count
        yield "region_vcpus", limits.region_vcpus, bucket.vcpu_count
    for name, amount in bucket.draws.items():
        if name not in limits.named:
            raise UsageError(
                f"buckets: {bucket.id!r} draws on {name!r}, which is not in limits.named."
                " Add it there; with no limit it binds nothing."
            )
        yield name, limits.named[name], amount
