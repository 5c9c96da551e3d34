"""The labels on our VMs."""

import hashlib
import re
from functools import lru_cache

CLUSTER = "slurm_cluster_name"
ROLE = "slurm_instance_role"
CONTROLLER = "slurm_controller"
JOB = "slurm_job_id"
USER = "slurm_user"
ACCOUNT = "slurm_account"
PARTITION = "slurm_partition"
# A shared VM goes on to serve others, so these say only whose limit it counts against.
CHARGED_PARTITION = "slurm_charged_partition"
CHARGED_ACCOUNT = "slurm_charged_account"
MACHINE_TYPE = "slurm_machine_type"
MODEL = "slurm_provisioning_model"
FALLBACK = "slurm_fallback"
RESERVATION = "slurm_reservation"
PLACEMENT = "slurm_placement"
GROUP = "slurm_instance_group"
GROUP_SCOPE = "slurm_instance_group_scope"
# The numbers of the first and last node of a VM's slice, as in 4-7.
SLICE = "slurm_slice"
# When a TPU that had been stopped was started again.
RESTARTED = "slurm_restarted"
HOLD = "slurm_hold_until"
# Digests of what the VM was made from.
TEMPLATE = "slurm_template"
SETTINGS = "slurm_settings"
HOST_REPORT = "slurm_host_report"

SIGNATURE_PREFIX = "Managed by slurm-gcp for cluster "

_HASH_DIGITS = 10
_VALID = re.compile(r"[a-z0-9_-]{0,63}")
_LOOKS_HASHED = re.compile(rf".*--[0-9a-f]{{{_HASH_DIGITS}}}")


@lru_cache
def label_value(text: str) -> str:
    """Make text valid as a label. Text that must change gets a hash, so that no two collide.

    >>> label_value("physics"), label_value("Physics/2")[:11]
    ('physics', 'physics-2--')
    """
    if _VALID.fullmatch(text) and not _LOOKS_HASHED.fullmatch(text):
        return text
    stem = re.sub(r"[^a-z0-9_-]", "-", text.lower())[: 61 - _HASH_DIGITS]
    return f"{stem}--{hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]}"


def ownership_labels(cluster: str, controller: str) -> dict[str, str]:
    return {CLUSTER: cluster, ROLE: "compute", CONTROLLER: label_value(controller)}


def signature(cluster: str, controller: str) -> str:
    """Return the description that marks our policies and groups, which take no labels."""
    return f"{SIGNATURE_PREFIX}{cluster} on {label_value(controller)}"
