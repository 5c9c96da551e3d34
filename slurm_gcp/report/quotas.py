"""The quotas that a VM draws on, among those that a region or the project shows."""

from collections import Counter
from collections.abc import Mapping

from slurm_gcp.model.cloud import Quota
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy.machine_series import new_disks

# These share the metric CPUS. Any other family has its own.
_POOLED_FAMILIES = frozenset({"n1", "e2", "f1", "g1"})
# These count only against the quota of their GPUs.
_NO_CPU_QUOTA = frozenset({"a2", "a3", "a4", "a4x", "g2", "g4"})
_PREEMPTIBLE_MODELS = ("SPOT", "FLEX_START")
_DISK_METRICS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
}
_GPU_NAMES = {"nvidia-h100-80gb": "NVIDIA_H100", "nvidia-h100-mega-80gb": "NVIDIA_H100_MEGA"}


def metrics_of(offering: Offering, quotas: Mapping[str, Quota]) -> dict[str, int]:
    """Return how much one VM takes of each metric that has a limit in `quotas`."""
    draws = _draws(offering, quotas) | _attachments(offering) | _in_all_regions(offering)
    return {
        metric: amount
        for metric, amount in draws.items()
        # A negative limit means that there is none.
        if amount and metric in quotas and quotas[metric].limit >= 0
    }


def is_unreadable(offering: Offering, quotas: Mapping[str, Quota]) -> bool:
    """Whether its CPUs or GPUs draw on a quota that the region lacks, or by an unknown amount."""
    draws = _draws(offering, quotas)
    return bool(draws) and (offering.machine is None or not draws.keys() <= quotas.keys())


def _attachments(offering: Offering) -> dict[str, int]:
    """Count disks and external addresses, which a reservation does not cover."""
    draws: Counter[str] = Counter()
    for disk in new_disks(offering.configured, offering.machine_type):
        if disk.type in _DISK_METRICS:
            draws[_DISK_METRICS[disk.type]] += disk.gigabytes
    for interface in offering.configured.properties.get("networkInterfaces") or ():
        draws["IN_USE_ADDRESSES"] += len(interface.get("accessConfigs") or ())
    return dict(draws)


def _in_all_regions(offering: Offering) -> dict[str, int]:
    cpus = 0 if offering.family in _NO_CPU_QUOTA else offering.vcpus
    return (
        {}
        if offering.reservation
        else {"CPUS_ALL_REGIONS": cpus, "GPUS_ALL_REGIONS": offering.gpus}
    )


def _draws(offering: Offering, quotas: Mapping[str, Quota]) -> dict[str, int]:
    if offering.reservation:
        return {}  # It was charged when the reservation was made.

    def pool(ordinary: str, preemptible: str) -> str:
        # A project that was never granted preemptible quota spends the ordinary kind.
        granted = preemptible in quotas and quotas[preemptible].limit != 0
        return preemptible if granted and offering.model in _PREEMPTIBLE_MODELS else ordinary

    family = "CPUS" if offering.family in _POOLED_FAMILIES else f"{offering.family.upper()}_CPUS"
    draws = {"INSTANCES": 1}
    if offering.family not in _NO_CPU_QUOTA:
        draws[pool(family, "PREEMPTIBLE_CPUS")] = offering.vcpus
    if offering.gpus:
        built_in = offering.machine.gpu_model if offering.machine else ""
        gpus = _gpu_metric(built_in or offering.configured.attached_gpus[0])
        draws[pool(gpus, f"PREEMPTIBLE_{gpus}")] = offering.gpus
    return draws


def _gpu_metric(model: str) -> str:
    """
    >>> _gpu_metric("nvidia-tesla-t4"), _gpu_metric("nvidia-a100-80gb")
    ('NVIDIA_T4_GPUS', 'NVIDIA_A100_80GB_GPUS')
    """
    name = _GPU_NAMES.get(model) or model.replace("tesla-", "").replace("-", "_").upper()
    return f"{name}_GPUS"
