"""Turning a nodeset and its fallback entries into offerings, by asking the cloud what they mean."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.schema import Fallback, Nodeset
from slurm_gcp.limits import prices
from slurm_gcp.model.cloud import MachineType, Reservation, Template
from slurm_gcp.model.errors import Closed, CloudError, Invalid
from slurm_gcp.model.offering import Offering
from slurm_gcp.nodes import pauses
from slurm_gcp.policy import group_names, placement, sizing, slices
from slurm_gcp.provision import flex_start, static_groups
from slurm_gcp.provision.properties import takes_our_policy
from slurm_gcp.site import Site

log = logging.getLogger(__name__)


class Offerings:
    """A nodeset's offerings. Fallback entries are looked into only when they are needed."""

    def __init__(self, site: Site, nodeset: Nodeset) -> None:
        self._site = site
        self._nodeset = nodeset
        # Why each unusable fallback entry cannot be used.
        self.refused: dict[int, str] = {}
        self._entries: dict[int, list[Offering]] = {}
        template = site.cloud.catalog.template(nodeset.instance_template)
        zones = site.allowed_zones(nodeset)
        if not zones:
            raise Invalid(f"zone_policy_deny leaves no zone of {nodeset.region}.")
        self.first = self._offering(template, zones, self._reservation(zones[0]), Fallback(), 0)
        if nodeset.has_static_groups:
            self.first = self._in_groups(self.first)

    def _in_groups(self, first: Offering) -> Offering:
        site, nodeset = self._site, self._nodeset
        if static_groups.group_of(site, nodeset, 0) is None:
            name = group_names.of_static_node(site.config, nodeset, 0)
            log.warning("There is no instance group %s, so the VMs are made outside any.", name)
            return first
        # A group brings its own placement.
        compact = first.compact and bool(nodeset.node_count_dynamic_max)
        return replace(first, in_groups=True, compact=compact)

    @property
    def policy_size(self) -> int | None:
        """Return how many VMs share a placement policy, or None if none is ever used."""
        nodeset, first = self._nodeset, self.first
        if first.compact or (nodeset.enable_placement and first.reservation and nodeset.fallback):
            return placement.policy_size(nodeset, first.machine_type, first.gpus)
        return None

    def in_order(self, entries: Iterable[int]) -> Iterable[Offering]:
        """Return the nodeset's own offering and these entries', in the order to try them."""
        listed = self._as_listed(entries)
        if self._nodeset.fallback_order == "listed":
            return listed
        return sorted(listed, key=self._extra_cost)

    def _extra_cost(self, offering: Offering) -> float:
        # A reservation is paid for whether or not it is used.
        hourly = 0 if offering.reservation else prices.of_offering(self._site, offering).hourly
        return math.inf if hourly is None else hourly

    def _as_listed(self, entries: Iterable[int]) -> Iterator[Offering]:
        yield self.first
        for number in entries:
            try:
                if number not in self._entries and number not in self.refused:
                    self._entries[number] = self.entry(number)
            except CloudError as error:
                self.refused[number] = f"fallback {number} is refused: {error}"
                log.error("Nodeset %s: %s", self._nodeset.nodeset_name, self.refused[number])
            yield from self._entries.get(number, ())

    def entry(self, number: int) -> list[Offering]:
        """Return one fallback entry's offerings, best first, or raise why it has none."""
        entry, first, catalog = (
            self._nodeset.fallback[number - 1],
            self.first,
            self._site.cloud.catalog,
        )
        template = catalog.template(entry.instance_template or self._nodeset.instance_template)
        zones = entry.zones or first.zones
        name = first.reservation.name if first.reservation else ""
        name = name if entry.reservation_name is None else entry.reservation_name
        unchanged = first.reservation and (name, zones) == (first.reservation.name, first.zones)
        reservation = first.reservation if unchanged else None
        if name and not reservation:
            reservation = catalog.reservation(name, zones[0])
        offering = self._offering(template, zones, reservation, entry, number)
        if entry.match is not None:
            return self._matches(entry, offering)
        if entry.machine_type or entry.instance_template:
            machine = self._site.machine_type(zones, offering.machine_type)
            size = sizing.node_size(machine, offering.configured)
            if why := sizing.shortfall(size, self._promised()):
                raise Invalid(f"{machine.name} cannot stand in for the node: {why}.")
        return [offering]

    def _offering(
        self,
        template: Template,
        zones: tuple[str, ...],
        reservation: Reservation | None,
        entry: Fallback,
        number: int,
    ) -> Offering:
        configured = template.patched(self._nodeset.instance_properties)
        machine_type = entry.machine_type or configured.machine_type
        machine = None
        with suppress(CloudError):  # The insert will say what is wrong, if anything is.
            machine = self._site.machine_type(zones, machine_type)
        if why := slices.misfit(self._nodeset, machine_type):
            raise Invalid(why)
        model = entry.provisioning_model or self._model(configured, entry)
        return Offering(
            template=template,
            configured=configured,
            machine_type=machine_type,
            model=model,
            zones=zones,
            reservation=reservation,
            unreserved=entry.reservation_name == "",
            compact=self._is_compact(machine_type, model, reservation),
            entry=number,
            machine=machine,
        )

    def _model(self, configured: Template, entry: Fallback) -> str:
        if self._nodeset.queues_for_capacity:
            return flex_start.MODEL
        unbound = entry.reservation_name == "" and configured.model == "RESERVATION_BOUND"
        return "STANDARD" if unbound else configured.model

    def _is_compact(self, machine_type: str, model: str, reservation: Reservation | None) -> bool:
        nodeset = self._nodeset
        return nodeset.has_slice_groups or (
            nodeset.enable_placement
            and placement.supports_placement(nodeset, machine_type)
            and (reservation is None or takes_our_policy(nodeset, reservation))
            # A flex-start nodeset's policies are for groups, and a bulk insert cannot use them.
            and (model == flex_start.MODEL or not nodeset.queues_for_capacity)
        )

    def _matches(self, entry: Fallback, base: Offering) -> list[Offering]:
        from slurm_gcp.policy.fallback_choice import matching_machines  # Slow to import.

        zones_of: dict[MachineType, list[str]] = {}
        for zone in base.zones:
            for machine in self._site.cloud.catalog.machine_types(zone):
                zones_of.setdefault(machine, []).append(zone)
        ranked = matching_machines(
            entry, self._nodeset, base.configured, self._promised(), zones_of
        )
        if not ranked:
            raise Invalid("no machine type in its zones matches and is as large as the node.")
        return [
            replace(
                base,
                machine_type=machine.name,
                machine=machine,
                zones=tuple(zones_of[machine]),
                compact=self._is_compact(machine.name, base.model, base.reservation),
            )
            for machine in ranked
        ]

    def _promised(self) -> sizing.NodeSize:
        machine = self._site.machine_type(self.first.zones, self.first.machine_type)
        size = sizing.node_size(machine, self.first.configured)
        return sizing.promised_size(self._nodeset, size)

    def _reservation(self, zone: str) -> Reservation | None:
        nodeset, catalog = self._nodeset, self._site.cloud.catalog
        if nodeset.future_reservation:
            future = catalog.future_reservation(nodeset.future_reservation)
            if why := pauses.by_window(future, clock.now()):
                raise Closed(why)
            reservation = catalog.reservation(future.reservation or "", zone)
            return replace(reservation, calendar=reservation.calendar or future.calendar)
        return (
            catalog.reservation(nodeset.reservation_name, zone)
            if nodeset.reservation_name
            else None
        )
