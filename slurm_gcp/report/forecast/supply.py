"""What the cloud could give each nodeset, and every limit on it, in the planner's terms."""

from collections.abc import Iterator, Mapping

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits import prices, reconcile
from slurm_gcp.model.cloud import Json, last_segment
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import Closed, CloudError, StateError
from slurm_gcp.model.limit_scopes import LimitScope
from slurm_gcp.model.offering import Offering
from slurm_gcp.nodes import pauses
from slurm_gcp.policy import charges
from slurm_gcp.policy.forecast.inputs import Bucket, ForecastLimits, ForecastQuota, NodesetLimits
from slurm_gcp.report import quotas
from slurm_gcp.resume.offerings import Offerings
from slurm_gcp.site import Site
from slurm_gcp.slurm.fit import NodePool


def resources(pool: NodePool) -> Json:
    """Describe a node as Slurm schedules it, whatever machine is behind it."""
    shape = pool.shape
    return {
        "pool": pool.name,
        "ncpus": shape.cpus,
        "mem": f"memory::{shape.memory_mb}m",
        "ngpus": dict(shape.gres).get("gpu", 0),
    }


class Supply:
    """Gathers buckets and limits. What cannot be read binds nothing, and earns a warning."""

    def __init__(self, site: Site, nodes: Mapping[str, Node]) -> None:
        self.buckets: list[Bucket] = []
        self.warnings: list[str] = []
        self.selective: dict[LimitScope, list[str]] = {}
        self._site = site
        self._nodes = nodes
        self._named: dict[str, ForecastQuota] = {}
        self._sizes: dict[str, NodesetLimits] = {}
        self._closed = pauses.by_stops(site.config, site.state.stops.all())
        shortages = sorted(
            site.state.shortages.current(clock.now()), key=lambda shortage: -shortage.size
        )
        self._least_failed = {shortage.stock: shortage.size for shortage in shortages}
        self._ours = dict(self._our_limits())

    @property
    def limits(self) -> ForecastLimits:
        return ForecastLimits(nodesets=self._sizes, named=self._named)

    def add(self, pool: NodePool, nodeset: Nodeset) -> None:
        """Add the nodeset as configured, under its own name, and then its fallbacks."""
        name, offerings = pool.name, self._offerings(nodeset)
        self._sizes[name] = NodesetLimits(max_nodes=len(pool.nodes))
        first: dict[str, float] = {}
        if name in self._closed:
            self.warnings.append(f"Nodeset {name} is closed: {self._closed[name]}.")
            first = self._limit(f"closed.{name}", ForecastQuota(0), 1)
        off = (self._nodes[node] for node in pool.nodes if self._nodes[node].off)
        usable = sum(not node.out_of_service for node in off)
        # Of limits that leave the same room the first is named, so a cause precedes its effect.
        last = self._limit(f"startable_nodes.{name}", ForecastQuota(usable), 1)
        common: Json = {"nodeset": name, "region": nodeset.region}
        if not offerings:
            self.buckets.append(
                Bucket(id=name, resources=resources(pool), draws=first | last, **common)
            )
        for offering in offerings:
            entry, machine_type = offering.entry, offering.machine_type
            bucket = f"{name}/fallback{entry}/{machine_type}" if entry else name
            draws = self._cooldown(bucket, offering) | self._quotas(nodeset, offering)
            draws |= self._reservation(offering) | self._charges(offering)
            self.buckets.append(
                Bucket(
                    id=bucket,
                    machine_type=machine_type,
                    family=offering.family,
                    spot=offering.model == "SPOT",
                    vcpu_count=offering.vcpus,
                    gpu_count=offering.gpus,
                    resources=resources(pool) | ({"fallback": str(entry)} if entry else {}),
                    draws=first | draws | last,
                    hourly_cost=prices.of_offering(self._site, offering).hourly,
                    **common,
                )
            )

    def _offerings(self, nodeset: Nodeset) -> list[Offering]:
        try:
            menu = Offerings(self._site, nodeset)
        except Closed as why:
            self._closed.setdefault(nodeset.nodeset_name, str(why))
            return []
        except CloudError as error:
            self.warnings.append(
                f"Nodeset {nodeset.nodeset_name} is planned without its quotas, limits and price: "
                f"{error}"
            )
            return []
        return list(menu.in_order(range(1, len(nodeset.fallback) + 1)))

    def _limit(self, name: str, quota: ForecastQuota, amount: float) -> dict[str, float]:
        self._named[name] = quota
        return {name: amount}

    def _cooldown(self, bucket: str, offering: Offering) -> dict[str, float]:
        """A failed request rules out as many VMs as it asked for, and no fewer."""
        failed = [self._least_failed.get(offering.stock(zone), 0) for zone in offering.zones]
        return (
            self._limit(f"cooldown.{bucket}", ForecastQuota(max(failed) - 1), 1)
            if all(failed)
            else {}
        )

    def _quotas(self, nodeset: Nodeset, offering: Offering) -> dict[str, float]:
        region = nodeset.region
        try:
            known = self._site.cloud.catalog.region(region).quotas
        except CloudError as error:
            self.warnings.append(f"The quotas of {region} are unknown: {error}")
            return {}
        if quotas.is_unreadable(offering, known):
            self.warnings.append(
                f"A quota on {offering.family} in {region} cannot be read, and may bind sooner."
            )
        draws: dict[str, float] = {}
        for metric, amount in quotas.metrics_of(offering, known).items():
            quota = ForecastQuota(known[metric].limit, known[metric].usage)
            draws |= self._limit(f"quota.{region}.{metric}", quota, amount)
        return draws

    def _reservation(self, offering: Offering) -> dict[str, float]:
        reservation = offering.reservation
        if reservation is None:
            return {}
        if reservation.capacity is None:
            self.warnings.append(f"The size of {last_segment(reservation.name)} is unknown.")
            return {}
        name = f"reservation.{charges.pool_of(reservation.name, offering.zones[0])}"
        return self._limit(name, ForecastQuota(reservation.capacity, reservation.in_use), 1)

    def _charges(self, offering: Offering) -> dict[str, float]:
        hourly = prices.of_offering(self._site, offering).hourly
        amounts = charges.charge(hourly, offering.vcpus, offering.gpus)
        if "cost" in self._ours.values() and hourly is None:
            self.warnings.append(f"{offering.kind} has no price, so max_hourly_cost refuses it.")
        return {
            name: charges.as_configured(resource, amounts[resource])
            for name, resource in self._ours.items()
        }

    def _our_limits(self) -> Iterator[tuple[str, str]]:
        """Record the configuration's limits, and yield the resource that each one counts."""
        maxima = charges.maxima(self._site.config)
        if not maxima:
            return
        usage = {}
        try:
            reconcile.rebuild_if_new(self._site)
            with self._site.state.ledger(maxima) as ledger:
                usage = ledger.usage()
        except (CloudError, StateError) as error:
            self.warnings.append(f"What is in use under `limits` is unknown: {error}")
        for queue, amounts in maxima.items():
            for resource, maximum in amounts.items():
                name, used = charges.limit_key(queue, resource), usage.get(queue, {})
                self._named[name] = ForecastQuota(
                    charges.as_configured(resource, maximum),
                    charges.as_configured(resource, used.get(resource, 0)),
                    selective=len(queue) > 1,
                )
                if len(queue) > 1:
                    self.selective.setdefault(queue, []).append(name)
                yield name, resource
