"""Reservations, as the ledger's pools."""

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model.cloud import (
    Reservation,
)
from slurm_gcp.policy import charges
from slurm_gcp.site import Site
from slurm_gcp.state.ledger import Ledger


def named_reservations(site: Site) -> set[tuple[str, str]]:
    """Return each reservation that the configuration names, with its zone."""
    named = set()
    for nodeset in managed_nodesets(site.config):
        own = tuple(z for z in nodeset.zone_policy_allow if z not in nodeset.zone_policy_deny)
        named.add((nodeset.reservation_name, own))
        named.update(
            (fallback.reservation_name, fallback.zones or own) for fallback in nodeset.fallback
        )
    return {(name, zones[0]) for name, zones in named if name and zones}


def resize_pool(ledger: Ledger, reservation: Reservation, zone: str) -> None:
    if reservation.capacity is not None:
        pool = charges.pool_of(reservation.name, zone)
        ledger.set_reservation(pool, reservation.capacity, reservation.in_use)
