"""Which VMs may power themselves off when they lose their controller."""

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.offering import Offering

# Metadata items, which unlike labels a VM can read with no permission.
SCRIPT = "slurm_gcp_watchdog"
HOLD_UNTIL = "slurm_gcp_hold_until"


def is_hard_to_get_back(nodeset: Nodeset, offering: Offering) -> bool:
    """Whether the VM is reserved or flex-start, and so stays up without its controller."""
    affinity = offering.configured.properties.get("reservationAffinity") or {}
    by_template = str(affinity.get("consumeReservationType")).startswith("SPECIFIC")
    return bool(
        offering.reservation
        or (by_template and not offering.unreserved)
        or offering.model in ("FLEX_START", "RESERVATION_BOUND")
        or (nodeset.dws_flex.enabled and nodeset.dws_flex.use_bulk_insert)
    )
