"""The labels on our VMs."""

import hashlib
import re

CLUSTER = "slurm_cluster_name"
ROLE = "slurm_instance_role"
CONTROLLER = "slurm_controller"
JOB = "slurm_job_id"
USER = "slurm_user"
ACCOUNT = "slurm_account"
PARTITION = "slurm_partition"
MACHINE_TYPE = "slurm_machine_type"
MODEL = "slurm_provisioning_model"
FALLBACK = "slurm_fallback"
RESERVATION = "slurm_reservation"
PLACEMENT = "slurm_placement"
HOLD = "slurm_hold_until"

_HASH_DIGITS = 10
_VALID = re.compile(r"[a-z0-9_-]{0,63}")
_LOOKS_HASHED = re.compile(rf".*--[0-9a-f]{{{_HASH_DIGITS}}}")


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
