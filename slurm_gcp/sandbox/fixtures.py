"""The cloud resources that a configuration names but does not describe, invented."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model import labels, tpu
from slurm_gcp.model.cloud import Json, MachineType, Template, last_segment, region_of
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import counted
from slurm_gcp.policy import group_names
from slurm_gcp.policy.sizing import NodeSize, node_size, promised_size, shortfall
from slurm_gcp.sandbox.emulator import Emulator, catalogue
from slurm_gcp.sandbox.emulator.arranging import DEFAULT_MACHINE_TYPE

EVERY_NODESET = ""
_WEEK = 7 * 86400


@dataclass(frozen=True)
class Choices:
    """What the user says of the templates, by nodeset or for EVERY_NODESET."""

    machine_types: Mapping[str, str] = field(default_factory=dict)
    models: Mapping[str, str] = field(default_factory=dict)


class MachineShape(NamedTuple):
    """What an invented template holds."""

    machine_type: str
    spot: bool

    def __str__(self) -> str:
        return f"{'Spot ' if self.spot else ''}{self.machine_type}"


def choose_shapes(config: Config, choices: Choices) -> dict[str, MachineShape]:
    """Return a shape for each template's link. What the user did not say is a guess."""
    for name in (*choices.machine_types, *choices.models):
        if name not in (EVERY_NODESET, *config.nodeset):
            known = ", ".join(config.nodeset)
            raise UsageError(f"The sandbox has no nodeset {name!r}. Choose from: {known}.")
    for name in choices.machine_types.values():
        require_machine_type(name)
    shapes = {}
    for link, users in map_reduce(
        config.nodeset.values(), lambda nodeset: nodeset.instance_template
    ).items():
        if users[0].is_tpu:
            spot = config.nodeset_tpu[users[0].nodeset_name].preemptible
            shapes[link] = MachineShape(last_segment(link), spot)
            continue
        machine_type = _said(choices.machine_types, users) or _likely_type(config, users)
        model = _said(choices.models, users)
        shapes[link] = MachineShape(machine_type, model == "SPOT" if model else _likely_spot(users))
    for nodeset in config.nodeset.values():
        own = shapes[nodeset.instance_template]
        for entry in nodeset.fallback:
            if entry.instance_template:
                shapes.setdefault(entry.instance_template, own._replace(spot=False))
    return shapes


def require_machine_type(name: str) -> None:
    if not catalogue.find_machine_type(name):
        nearest = ", ".join(get_close_matches(name, catalogue.PREDEFINED, cutoff=0))
        raise UsageError(f"The emulator has no machine type {name!r}. The nearest: {nearest}.")


def size_of(nodeset: Nodeset, machine_type: str) -> NodeSize:
    """Return the size that Slurm is told, for a template of this machine type."""
    return promised_size(nodeset, _natural_size(nodeset, machine_type))


def zones_of(config: Config) -> dict[str, list[str]]:
    """Return each region's zones: three, and any other that the configuration names."""
    zones = set()
    for nodeset in config.nodeset.values():
        zones |= {f"{nodeset.region}-{letter}" for letter in "abc"}
        zones |= {*nodeset.zone_policy_allow, *nodeset.zone_policy_deny}
        zones |= {zone for entry in nodeset.fallback for zone in entry.zones}
    return dict(map_reduce(sorted(zones), region_of))


def furnish(cloud: Emulator, config: Config, shapes: Mapping[str, MachineShape]) -> Iterator[str]:
    """Add all that the configuration names to the emulator, and yield a line for each thing."""
    for region, zones in zones_of(config).items():
        cloud.set_zones(region, zones)
        yield f"zones {', '.join(zones)}"
    for link in dict.fromkeys(nodeset.subnetwork for nodeset in config.nodeset.values()):
        _, project, _, region, _, name = link.split("/")
        cloud.add_subnetwork(region, name, project)
        yield f"subnetwork {name} in {region}"
    for link, shape in shapes.items():
        if tpu.is_type_link(link):
            continue
        add_template(cloud, config, link, shape)
        users = [
            name for name, nodeset in config.nodeset.items() if nodeset.instance_template == link
        ]
        owner = f"of nodeset {', '.join(users)}" if users else last_segment(link)
        yield f"template {owner}: {shape}"
    for nodeset in (nodeset for nodeset in config.nodeset.values() if nodeset.has_static_groups):
        for first in range(0, nodeset.node_count_static, group_names.nodes_in_a_group(nodeset)):
            name = group_names.of_static_node(config, nodeset, first)
            zones_allowed = [{"zone": f"zones/{zone}"} for zone in nodeset.zone_policy_allow]
            spread = {"zones": zones_allowed}
            cloud.add_group(
                name, nodeset.region, nodeset.instance_template, distributionPolicy=spread
            )
            yield f"instance group {name}"
    for booking, nodesets in map_reduce(
        _bookings(config, shapes), lambda pair: pair[0], lambda pair: pair[1]
    ).items():
        yield _reserve(cloud, booking, dict(nodesets))


def add_template(cloud: Emulator, config: Config, link: str, shape: MachineShape) -> None:
    _, project, scope, *rest = link.split("/")
    cloud.add_template(
        rest[-1],
        shape.machine_type,
        spot=shape.spot,
        region=rest[0] if scope == "regions" else None,
        project=project,
        labels={labels.CLUSTER: config.slurm_cluster_name, labels.ROLE: "compute"},
    )


def unsold_types(config: Config) -> list[str]:
    """Return the fallback machine types that the emulator does not know."""
    named = {
        entry.machine_type for nodeset in config.nodeset.values() for entry in nodeset.fallback
    }
    return sorted(name for name in named if name and not catalogue.find_machine_type(name))


class _Booking(NamedTuple):
    project: str
    zone: str
    name: str
    future: bool


class _Use(NamedTuple):
    machine_type: str
    nodes: int
    dense: bool


def _bookings(
    config: Config, shapes: Mapping[str, MachineShape]
) -> Iterator[tuple[_Booking, tuple[str, _Use]]]:
    for name, nodeset in config.nodeset.items():
        allowed = [
            zone for zone in nodeset.zone_policy_allow if zone not in nodeset.zone_policy_deny
        ]
        own = (nodeset.reservation_name or nodeset.future_reservation, allowed, None, None)
        entries = [
            (
                fallback.reservation_name,
                fallback.zones or allowed,
                fallback.machine_type,
                fallback.instance_template,
            )
            for fallback in nodeset.fallback
        ]
        for link, zones, machine_type, template in (own, *entries):
            if not link:
                continue
            parts = link.split("/")
            future = parts[2] == "zones"
            use = _Use(
                machine_type or shapes[template or nodeset.instance_template].machine_type,
                nodeset.size,
                dense="reservationBlocks" in parts or bool(nodeset.accelerator_topology),
            )
            yield _Booking(parts[1], zones[0], parts[5 if future else 3], future), (name, use)


def _reserve(cloud: Emulator, booking: _Booking, uses: Mapping[str, _Use]) -> str:
    first, count = next(iter(uses.values())), sum(use.nodes for use in uses.values())
    fields: Json = {"count": count, "machine_type": first.machine_type, "project": booking.project}
    if first.dense:
        fields["deploymentType"] = "DENSE"
    what = f"{booking.name} in {booking.zone}: {counted(count, f'{first.machine_type} VM')}"
    if not booking.future:
        cloud.add_reservation(booking.name, booking.zone, **fields)
        return f"reservation {what}"
    now = time.time()
    cloud.add_future_reservation(
        booking.name, booking.zone, start=now - 3600, end=now + _WEEK, **fields
    )
    return f"future reservation {what}, open for a week"


def _said(chosen: Mapping[str, str], users: list[Nodeset]) -> str | None:
    names = [nodeset.nodeset_name for nodeset in users]
    values = {chosen[name] for name in names if name in chosen}
    if len(values) > 1:
        raise UsageError(
            f"Nodesets {', '.join(names)} share a template, which cannot be both "
            f"{' and '.join(sorted(values))}. Choose one."
        )
    return values.pop() if values else chosen.get(EVERY_NODESET)


def _likely_type(config: Config, users: list[Nodeset]) -> str:
    """Guess a type for which every fallback can stand in, so that each is seen at work."""
    if topology := next((nodeset.tpu_topology for nodeset in users), None):
        return "tpu7x-standard-4t" if topology.count("x") == 2 else "ct6e-standard-4t"
    if any(nodeset.accelerator_topology for nodeset in users):
        return "a4x-highgpu-4g"
    named = {entry.machine_type for nodeset in users for entry in nodeset.fallback}
    spares = [
        _natural_size(users[0], name)
        for name in named
        if name and catalogue.find_machine_type(name)
    ]
    largest_first = sorted(
        (sold for sold in catalogue.PREDEFINED.values() if not sold.tpu_chips),
        key=lambda machine: -machine.cpus,
    )
    for name in (
        *config.prices,
        DEFAULT_MACHINE_TYPE,
        *(machine.name for machine in largest_first),
    ):
        if name not in named and catalogue.find_machine_type(name):
            size = _natural_size(users[0], name)
            if not any(shortfall(spare, size) for spare in spares):
                return name
    return DEFAULT_MACHINE_TYPE


def _likely_spot(users: list[Nodeset]) -> bool:
    if any(
        nodeset.reservation_name or nodeset.future_reservation or nodeset.dws_flex.enabled
        for nodeset in users
    ):
        return False
    return any(
        "spot" in nodeset.nodeset_name
        or any(entry.provisioning_model == "STANDARD" for entry in nodeset.fallback)
        for nodeset in users
    )


def _natural_size(nodeset: Nodeset, machine_type: str) -> NodeSize:
    if kind := tpu.tpu_type(machine_type):
        return node_size(MachineType(kind.name, kind.vcpus, kind.memory_mb), Template("", {}))
    sold = catalogue.find_machine_type(machine_type)
    assert sold
    architecture = "ARM64" if sold.family in catalogue.ARM_FAMILIES else "X86_64"
    memory_mb = int(sold.memory_gb * 1024)
    machine = MachineType(sold.name, sold.cpus, memory_mb, sold.gpus, sold.gpu_type, architecture)
    return node_size(machine, Template(nodeset.instance_template, nodeset.instance_properties))
