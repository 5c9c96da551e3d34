"""Which things in the cloud are ours, and what we name them."""

import hashlib
import re

from slurm_gcp.config.names import split_name
from slurm_gcp.config.schema import Config
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, InstanceGroup, Policy, region_of

_LONGEST_NAME = 63
_MANAGED = "slurmgcp-managed-"


def is_ours(config: Config, controller: str, instance: Instance) -> bool:
    """VMs from Google's scripts name no controller, and are ours. Another controller's are not."""
    name = split_name(config.slurm_cluster_name, instance.name)
    if name is None or name.nodeset in config.nodeset_dyn:
        return False
    if name.nodeset in config.nodeset_tpu and not (instance.tpu and name.nodeset in config.nodeset):
        return False
    nodeset = config.nodeset.get(name.nodeset)
    named = instance.labels.get(labels.CONTROLLER)
    return (
        instance.labels.get(labels.CLUSTER) == config.slurm_cluster_name
        and instance.labels.get(labels.ROLE) == "compute"
        and (named is None or named == labels.label_value(controller))
        and not (nodeset and nodeset.gke_nodepool)
    )


def may_be_in(config: Config, node: str, zone: str) -> bool:
    """Whether the configuration allows the node's VM to be in the zone."""
    name = split_name(config.slurm_cluster_name, node)
    nodeset = config.nodeset.get(name.nodeset) if name else None
    if nodeset is None or any(zone in entry.zones for entry in nodeset.fallback):
        return True
    allowed = zone in nodeset.zone_policy_allow or not nodeset.zone_policy_allow
    return allowed and region_of(zone) == nodeset.region and zone not in nodeset.zone_policy_deny


def held_until(instance: Instance, now: float) -> float | None:
    """Return the end of the VM's hold, if it is held. A label that we cannot read never ends."""
    value = instance.labels.get(labels.HOLD)
    if value is None:
        return None
    until = int(value) if value.isdecimal() and len(value) < 12 else now + 365 * 86400
    return until if until > now else None


def policy_name(cluster: str, nodeset: str, job: int, number: int) -> str:
    """Name a policy as Google's scripts do, so that the two can share one."""
    name = f"{cluster}-{_MANAGED}{nodeset}-{job}-{number}"
    return (
        name if len(name) <= _LONGEST_NAME else _fitted(f"{cluster}-{nodeset}", f"-{job}-{number}")
    )


def stand_in_name(policy: str, zone_number: int) -> str:
    """Name the policy that takes another's place in a second zone.

    >>> stand_in_name("c-n-0-3", 2)
    'c-n-0-2000003'
    """
    stem, job, number = policy.rsplit("-", 2)
    return _fitted(stem, f"-{job}-{zone_number * 1_000_000 + int(number)}")


def group_name(cluster: str, nodeset: str, job: int | None, random_hex: str) -> str:
    return _fitted(f"{cluster}-{nodeset}", f"-job-{job}-{random_hex}" if job else f"-{random_hex}")


def slice_name(cluster: str, nodeset: str, first_node: int, random_hex: str) -> str:
    return _fitted(f"{cluster}-{nodeset}", f"-slice-{first_node}-{random_hex}")


def _fitted(stem: str, end: str) -> str:
    if len(stem + end) > _LONGEST_NAME:
        digest = hashlib.sha256(stem.encode()).hexdigest()[:6]
        stem = stem[: _LONGEST_NAME - len(end) - len(digest)] + digest
    return stem + end


def policy_purpose(config: Config, signature: str, policy: Policy) -> tuple[str, int] | None:
    """Return the nodeset and job (0 for none) of a policy of ours, and None for anybody else's."""
    parts = re.fullmatch(r"(.+)-(\d{1,10})-\d+", policy.name)
    if not parts:
        return None
    middle = parts[1].removeprefix(f"{config.slurm_cluster_name}-")
    nodeset = middle.removeprefix(_MANAGED)
    fits = middle != parts[1] and (nodeset != middle or nodeset in config.nodeset)
    return (nodeset, int(parts[2])) if _is_ours(signature, policy.signature, fits) else None


def group_job(config: Config, signature: str, group: InstanceGroup) -> int | None:
    """Return the job (0 for none) of an instance group of ours, and None for anybody else's."""
    parts = re.fullmatch(r"(.+?)(?:-job-(\d{1,10}))?-[0-9a-f]{8}", group.name)
    if not parts:
        return None
    fits = any(parts[1] == f"{config.slurm_cluster_name}-{name}" for name in config.nodeset)
    return int(parts[2] or 0) if _is_ours(signature, group.signature, fits) else None


def _is_ours(our_signature: str, its_signature: str, name_fits: bool) -> bool:
    signed = its_signature.startswith(labels.SIGNATURE_PREFIX)
    return its_signature == our_signature if signed else name_fits
