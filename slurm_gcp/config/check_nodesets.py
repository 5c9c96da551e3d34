"""Settings of a nodeset that Compute Engine could never satisfy together."""

import re

from slurm_gcp.config.check_groups import check_groups
from slurm_gcp.config.problem import KeyPath, Problem, quoted
from slurm_gcp.config.schema import Fallback, Nodeset
from slurm_gcp.model.cloud import model_of, region_of

_FLEX_RUN_SECONDS = range(600, 604_801)
_LEAVE = "Add `reservation_name: none` to the entry."


def check_nodeset(nodeset: Nodeset, warnings: list[Problem]) -> None:
    path = ("nodeset", nodeset.nodeset_name)
    _check_zones(nodeset, nodeset.zone_policy_allow, (*path, "zone_policy_allow"))
    _check_zones(nodeset, nodeset.zone_policy_deny, (*path, "zone_policy_deny"))
    # With none allowed by name, this is empty and means the whole region.
    open_zones = set(nodeset.zone_policy_allow) - set(nodeset.zone_policy_deny)
    if nodeset.zone_policy_allow and not open_zones:
        denied = quoted(", ".join(nodeset.zone_policy_allow))
        problem = f"denies every allowed zone, {denied}. Take one of them off this list."
        raise Problem((*path, "zone_policy_deny"), problem)
    _check_template(nodeset, nodeset.instance_template, path)
    _check_reservation(nodeset, open_zones, path)
    _check_placement(nodeset, path, warnings)
    check_groups(nodeset, path, warnings)
    lifetime = nodeset.dws_flex.max_run_duration
    if nodeset.dws_flex.enabled and lifetime not in _FLEX_RUN_SECONDS:
        problem = f"{lifetime} is out of range. Write from 600 seconds to 604800, which is 7 days."
        raise Problem((*path, "dws_flex", "max_run_duration"), problem)
    for index, entry in enumerate(nodeset.fallback):
        _check_fallback(nodeset, open_zones, entry, (*path, "fallback", index), warnings)


def _check_zones(nodeset: Nodeset, zones: tuple[str, ...], path: KeyPath) -> None:
    for index, zone in enumerate(zones):
        if zone == nodeset.region:
            raise Problem((*path, index), f"{quoted(zone)} is a region. Name a zone in it.")
        if region_of(zone) != nodeset.region:
            raise Problem(
                (*path, index),
                f"{quoted(zone)} is outside {nodeset.region}, the subnetwork's region. "
                "Pick a zone there, or add a nodeset.",
            )


def _check_template(nodeset: Nodeset, link: str, path: KeyPath) -> None:
    _, _, scope, region, *_ = link.split("/")
    if scope == "regions" and region != nodeset.region:
        raise Problem(
            (*path, "instance_template"),
            f"{quoted(link)} is outside {nodeset.region}, the subnetwork's region. "
            "Use a template of that region, or a global one.",
        )


def _check_reservation(nodeset: Nodeset, open_zones: set[str], path: KeyPath) -> None:
    reservation = nodeset.reservation_name or nodeset.future_reservation
    if not reservation:
        return
    here = (*path, "reservation_name" if nodeset.reservation_name else "future_reservation")
    name = quoted(reservation)
    if nodeset.reservation_name and nodeset.future_reservation:
        raise Problem(here, f"{name} cannot go with future_reservation. Keep one of them.")
    if nodeset.dws_flex.enabled:
        raise Problem(here, f"{name} cannot go with dws_flex. Keep one of them.")
    scheduling = nodeset.instance_properties.get("scheduling")
    if isinstance(scheduling, dict) and model_of(scheduling) == "SPOT":
        raise Problem(here, f"{name} cannot hold Spot VMs. Remove Spot from instance_properties.")
    if len(open_zones) != 1:
        raise Problem(here, f"{name} needs exactly one zone. Set zone_policy_allow to its zone.")


def _check_placement(nodeset: Nodeset, path: KeyPath, warnings: list[Problem]) -> None:
    if (topology := nodeset.accelerator_topology) and not nodeset.tpu_topology:
        here = (*path, "accelerator_topology")
        if not re.fullmatch(r"[1-9][0-9]{0,3}x[1-9][0-9]{0,3}", topology):
            raise Problem(
                here, f"{quoted(topology)} is not a topology. Write it as in 1x72 or 2x2x4."
            )
        if not nodeset.enable_placement:
            raise Problem(here, f"{quoted(topology)} needs placement. Set enable_placement: true.")
    if nodeset.placement_max_distance and not nodeset.enable_placement:
        message = f"{nodeset.placement_max_distance} has no effect. Set enable_placement: true."
        warnings.append(Problem((*path, "placement_max_distance"), message))


def _check_fallback(
    nodeset: Nodeset, open_zones: set[str], entry: Fallback, path: KeyPath, warnings: list[Problem]
) -> None:
    _check_zones(nodeset, entry.zones, (*path, "zones"))
    if entry.instance_template:
        _check_template(nodeset, entry.instance_template, path)
    if entry.machine_type and entry.match is not None:
        problem = f"{quoted(entry.machine_type)} cannot go with match. Make them two entries."
        raise Problem((*path, "machine_type"), problem)

    own = nodeset.reservation_name or nodeset.future_reservation or ""
    reservation = own if entry.reservation_name is None else entry.reservation_name
    zones = set(entry.zones) or open_zones
    other_machine = entry.machine_type or entry.match is not None
    if not (
        other_machine
        or entry.provisioning_model
        or entry.instance_template not in (None, nodeset.instance_template)
        or (reservation, zones) != (own, open_zones)
    ):
        raise Problem(
            path,
            "changes nothing. Give it another machine_type, match, provisioning_model, zones, "
            "reservation_name or instance_template, or remove it.",
        )
    if not reservation:
        return

    name = quoted(reservation)
    if entry.provisioning_model == "SPOT":
        remedy = "Make them two entries." if entry.reservation_name else _LEAVE
        problem = f'"SPOT" cannot use the reservation {name}. {remedy}'
        raise Problem((*path, "provisioning_model"), problem)
    if nodeset.dws_flex.enabled:
        problem = f"{name} cannot go with dws_flex. Give the reservation a nodeset of its own."
        raise Problem((*path, "reservation_name"), problem)
    if len(zones) != 1:
        remedy = "Set zones to its zone." if entry.reservation_name else _LEAVE
        raise Problem((*path, "zones"), f"the reservation {name} needs exactly one zone. {remedy}")
    if other_machine and entry.reservation_name is None:
        message = f"stays in the reservation {name}, which holds one machine type. {_LEAVE}"
        warnings.append(Problem(path, message))
