"""What VMs use up: stock in a zone, quota in a region, and room in a reservation or policy."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from slurm_gcp.sandbox.emulator.catalogue import MachineType
from slurm_gcp.sandbox.emulator.errors import ApiError, quota_exceeded, stockout
from slurm_gcp.sandbox.emulator.series import new_disks
from slurm_gcp.sandbox.emulator.wire import Json, region_of

PLENTY = 100_000_000
PREEMPTIBLE = ("SPOT", "FLEX_START")
# A VM's CPUs count against one metric alone. A family that is not named has CPUS_PER_VM_FAMILY.
FAMILY_METRICS = {
    "e2": "CPUS",
    "n1": "CPUS",
    **{f: f"{f.upper()}_CPUS" for f in ("c2", "c2d", "c3", "n2", "n2d", "t2a", "t2d")},
}
WITHOUT_CPU_QUOTA = ("a2", "a3", "a4", "a4x", "g2", "g4")
GPU_METRICS = {
    "nvidia-l4": "NVIDIA_L4_GPUS",
    "nvidia-tesla-a100": "NVIDIA_A100_GPUS",
    "nvidia-a100-80gb": "NVIDIA_A100_80GB_GPUS",
    "nvidia-tesla-t4": "NVIDIA_T4_GPUS",
    "nvidia-tesla-v100": "NVIDIA_V100_GPUS",
    "nvidia-tesla-p100": "NVIDIA_P100_GPUS",
    "nvidia-tesla-p4": "NVIDIA_P4_GPUS",
}
PREEMPTIBLE_GPU_METRICS = {
    "nvidia-h100-80gb": "PREEMPTIBLE_NVIDIA_H100_GPUS",
    **{gpu: f"PREEMPTIBLE_{metric}" for gpu, metric in GPU_METRICS.items()},
}
DISK_METRICS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
}
ZONAL_METRICS = ("HDB_TOTAL_GB",)
GLOBAL_METRICS = ("CPUS_ALL_REGIONS", "GPUS_ALL_REGIONS")
LISTED_METRICS = (
    *dict.fromkeys(FAMILY_METRICS.values()),
    "PREEMPTIBLE_CPUS",
    "A2_CPUS",  # Listed, though nothing counts against it.
    "INSTANCES",
    "DISKS_TOTAL_GB",
    "SSD_TOTAL_GB",
    "IN_USE_ADDRESSES",
    *GPU_METRICS.values(),
    *PREEMPTIBLE_GPU_METRICS.values(),
)
# Counted for each family apart, and absent from regions.get.
PER_FAMILY_METRICS = {"CPUS_PER_VM_FAMILY": "vm_family", "GPUS_PER_GPU_FAMILY": "gpu_family"}


@dataclass
class Pool:
    limit: float
    used: int = 0


@dataclass(frozen=True)
class Claim:
    """What one VM takes from one pool, and what is said when the pool cannot give it."""

    pool: Pool
    amount: int
    refusal: Callable[[], ApiError]
    outlasts_stop: bool = False

    @property
    def room(self) -> int:
        return max(0, int(self.pool.limit - self.pool.used) // self.amount)


def room(claims: list[Claim]) -> int:
    return min((claim.room for claim in claims), default=PLENTY)


def refusal(claims: list[Claim]) -> ApiError:
    return min(claims, key=lambda claim: claim.room).refusal()


def take(claims: list[Claim], vms: int = 1) -> None:
    for claim in claims:
        claim.pool.used += claim.amount * vms


def give_back(claims: list[Claim], vms: int = 1) -> None:
    take(claims, -vms)


@dataclass
class Stock:
    """Pools of scarce VMs, by zone, machine type and provisioning model; None means any."""

    scarce: dict[tuple[str | None, str | None, str | None], Pool] = field(default_factory=dict)

    def claims(self, project: str, zone: str, machine_type: str, model: str) -> list[Claim]:
        wanted = (zone, machine_type, model)
        return [
            Claim(pool, 1, lambda: stockout(project, zone, machine_type))
            for key, pool in self.scarce.items()
            if all(part in (None, ours) for part, ours in zip(key, wanted, strict=True))
        ]


class Quotas:
    def __init__(self) -> None:
        self._limits: dict[tuple[str, str], float] = {}
        self._pools: dict[tuple[str, str, str], Pool] = {}

    def set_limit(self, region: str, metric: str, limit: float) -> None:
        known = (*LISTED_METRICS, *PER_FAMILY_METRICS, *ZONAL_METRICS, *GLOBAL_METRICS)
        if metric not in known:
            raise ValueError(f"No VM counts against {metric}. Use one of {', '.join(known)}.")
        region = "" if metric in GLOBAL_METRICS else region
        self._limits[region, metric] = limit
        for key, pool in self._pools.items():
            if key[:2] == (region, metric):
                pool.limit = limit

    def listed(self, region: str) -> list[Json]:
        """A region's quotas or, for "", the project's."""
        metrics = LISTED_METRICS if region else GLOBAL_METRICS
        pools = {metric: self._pool(region, metric, "") for metric in metrics}
        return [
            {"metric": metric, "limit": float(pool.limit), "usage": float(pool.used)}
            for metric, pool in pools.items()
        ]

    def claims(
        self, zone: str, machine: MachineType, gpus: dict[str, int], model: str
    ) -> list[Claim]:
        region = region_of(zone)

        def charged(ordinary: str, preemptible: str | None) -> str:
            # A project that was never granted preemptible quota spends the ordinary kind.
            granted = preemptible and self._limits.get((region, preemptible)) != 0
            return preemptible if preemptible and granted and model in PREEMPTIBLE else ordinary

        claims = [self._claim(region, "INSTANCES", 1)]
        if machine.family not in WITHOUT_CPU_QUOTA:
            metric = FAMILY_METRICS.get(machine.family, "CPUS_PER_VM_FAMILY")
            metric = charged(metric, "PREEMPTIBLE_CPUS")
            claims.append(self._claim(region, metric, machine.cpus, machine.family))
            claims.append(self._claim("", "CPUS_ALL_REGIONS", machine.cpus))
        for gpu, count in gpus.items():
            metric = GPU_METRICS.get(gpu, "GPUS_PER_GPU_FAMILY")
            metric = charged(metric, PREEMPTIBLE_GPU_METRICS.get(gpu))
            claims.append(self._claim(region, metric, count, gpu))
            claims.append(self._claim("", "GPUS_ALL_REGIONS", count))
        return claims

    def attachment_claims(self, zone: str, machine: MachineType, properties: Json) -> list[Claim]:
        """Disks and external addresses, which a reservation does not cover."""
        amounts: Counter[str] = Counter()
        for disk_type, size in new_disks(machine, properties):
            if disk_type in DISK_METRICS:
                amounts[DISK_METRICS[disk_type]] += size
        for interface in properties.get("networkInterfaces", []):
            amounts["IN_USE_ADDRESSES"] += len(interface.get("accessConfigs") or ())
        return [self._claim(region_of(zone), m, amount, zone) for m, amount in (+amounts).items()]

    def _claim(self, region: str, metric: str, amount: int, share: str = "") -> Claim:
        """`share` is the family or zone, for a metric that each has apart."""
        dimensions = {"region": region} if region else {}
        if metric in PER_FAMILY_METRICS:
            dimensions[PER_FAMILY_METRICS[metric]] = share.upper()
        elif metric in ZONAL_METRICS:
            dimensions = {"zone": share}
        else:
            share = ""
        pool = self._pool(region, metric, share)
        return Claim(
            pool,
            amount,
            lambda: quota_exceeded(metric, pool.limit, dimensions),
            outlasts_stop=metric in ("INSTANCES", *DISK_METRICS.values()),
        )

    def _pool(self, region: str, metric: str, family: str) -> Pool:
        limit = self._limits.get((region, metric), PLENTY)
        return self._pools.setdefault((region, metric, family), Pool(limit))
