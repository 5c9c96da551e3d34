"""Which machines can be placed compactly, and how many share a policy."""

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import family_of
from slurm_gcp.model.tpu import chips_of
from slurm_gcp.policy.machine_series import takes_workload_policy

_WITHOUT_PLACEMENT = frozenset(
    {"e2", "n1", "n4", "n4a", "n4d", "t2a", "t2d", "c4a", "m1", "m2", "m3", "f1", "g1"}
)
_WITHOUT_DISTANCE = frozenset({"n2", "n2d"})


def supports_placement(nodeset: Nodeset, machine_type: str) -> bool:
    if chips_of(machine_type):
        return False
    if nodeset.queues_for_capacity:
        return takes_workload_policy(machine_type)
    family = family_of(machine_type)
    too_loose = nodeset.placement_max_distance is not None and family in _WITHOUT_DISTANCE
    return family not in _WITHOUT_PLACEMENT and not too_loose


def domain_size(accelerator_topology: str, gpus: int) -> int:
    """Return how many VMs of this many GPUs share an NVLink domain.

    >>> domain_size("1x72", 4)
    18
    """
    domains, _, gpus_in_one = accelerator_topology.partition("x")
    return max(1, int(domains) * int(gpus_in_one) // (gpus or 4))


def policy_size(nodeset: Nodeset, machine_type: str, gpus: int) -> int:
    """Return the most VMs that one policy holds."""
    if nodeset.tpu_topology:
        return nodeset.hosts_per_slice
    if nodeset.accelerator_topology:
        return domain_size(nodeset.accelerator_topology, gpus)
    family = family_of(machine_type)
    if nodeset.placement_max_distance == 1:
        return 16 if family == "z4m" else 22
    if nodeset.placement_max_distance == 2:
        return 256 if family == "a3" else 150
    return 1500
