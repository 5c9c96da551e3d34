"""From instance properties to what each VM of one request is made of."""

import re
from collections import Counter
from dataclasses import dataclass

from slurm_gcp.sandbox.emulator import checks, lookups, policies, reservations, series
from slurm_gcp.sandbox.emulator.capacity import Claim
from slurm_gcp.sandbox.emulator.catalogue import MachineType, find_machine_type
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import ApiError, backend_error, invalid, stockout
from slurm_gcp.sandbox.emulator.wire import Json, link, path_of

TEMPLATE = re.compile(r"projects/[^/]+/(?:global|regions/([^/]+))/instanceTemplates/[^/]+")
# The permission that using each property takes.
PERMISSIONS = {
    "disks": ("compute.disks.create", "compute.images.useReadOnly"),
    "networkInterfaces": ("compute.subnetworks.use",),
    "labels": ("compute.instances.setLabels",),
    "metadata": ("compute.instances.setMetadata",),
    "tags": ("compute.instances.setTags",),
    "serviceAccounts": ("compute.instances.setServiceAccount",),
}


@dataclass(frozen=True)
class Blueprint:
    project: str
    properties: Json
    machine: MachineType
    gpus: dict[str, int]
    policy: str | None = None
    reservation: re.Match[str] | None = None
    # Among the machine types of one request, the lowest is tried first.
    rank: int = 0


@dataclass(frozen=True)
class Site:
    """A blueprint in one zone."""

    blueprint: Blueprint
    zone: str
    claims: list[Claim]
    reservation: str | None = None

    @property
    def scope(self) -> str:
        return f"projects/{self.blueprint.project}/zones/{self.zone}"


def template_properties(cloud: Cloud, reference: str, project: str, region: str) -> Json:
    path = path_of(reference, project)
    match = TEMPLATE.fullmatch(path)
    if not match:
        raise invalid("instanceTemplate", reference, "The URL is malformed.")
    if match[1] not in (None, region):
        raise invalid("instanceTemplate", reference, f"The template must be in {region}.")
    cloud.require("compute.instanceTemplates.useReadOnly", path)
    properties: Json = cloud.store.get(path)["properties"]
    return properties


def draw(cloud: Cloud, project: str, region: str, properties: Json) -> Blueprint:
    """Check all that does not depend on the zone."""
    for name, permissions in PERMISSIONS.items():
        for permission in permissions if properties.get(name) else ():
            cloud.require(permission, f"projects/{project}")
    machine = _machine_type(properties.get("machineType", ""))
    gpus = gpus_of(machine, properties)
    checks.check_labels(properties.get("labels", {}))
    checks.check_metadata(properties.get("metadata", {}).get("items", []))
    checks.check_disks(properties.get("disks", []))
    series.check_disk_types(machine, properties)
    series.check_listed_gpus(machine, properties)
    if machine.tpu_chips and properties.get("advancedMachineFeatures", {}).get("threadsPerCore"):
        why = f"{machine.name} does not support it."
        raise invalid("resource.advancedMachineFeatures.threadsPerCore", "", why)
    for tag in properties.get("tags", {}).get("items", []):
        checks.check_name(tag, "resource.tags.items")
    scheduling = checks.effective_scheduling(properties.get("scheduling", {}), machine, bool(gpus))

    reservation = reservations.target(properties)
    model = scheduling["provisioningModel"]
    if model != "STANDARD" and bool(reservation) != (model == "RESERVATION_BOUND"):
        why = "It cannot use a reservation." if reservation else "It needs a specific reservation."
        raise invalid("resource.scheduling.provisioningModel", model, why)
    if cloud.switches.refuses_unsold_models:
        series.check_model(machine, model, has_gpus=bool(gpus), reserved=bool(reservation))
    named = properties.get("resourcePolicies", [])
    if len(named) > 1:
        raise invalid(policies.FIELD, named, "A VM can have only one placement policy.")
    policy = policies.resolve(cloud, named[0], project, region) if named else None
    placeable = machine.name.startswith(series.FLEX_START_WORKLOAD_POLICY)
    if policy and model == "FLEX_START" and cloud.switches.refuses_unsold_models and not placeable:
        raise invalid(policies.FIELD, named[0], f"A flex-start {machine.name} cannot have one.")

    interfaces = properties.get("networkInterfaces")
    if not interfaces:
        raise invalid("resource.networkInterfaces", "", "At least one interface is required.")
    resolved = {
        "scheduling": scheduling,
        "networkInterfaces": [
            _interface(cloud, project, region, interface) for interface in interfaces
        ],
    }
    return Blueprint(project, properties | resolved, machine, gpus, policy, reservation)


def gpus_of(machine: MachineType, properties: Json) -> dict[str, int]:
    if machine.gpus:
        return {machine.gpu_type: machine.gpus}
    gpus: Counter[str] = Counter()
    for attached in properties.get("guestAccelerators", []):
        gpus[attached.get("acceleratorType") or ""] += attached.get("acceleratorCount") or 0
    return +gpus


def sites(cloud: Cloud, blueprint: Blueprint, zones: list[str]) -> list[Site]:
    """Those of the zones where the VM could ever run. If there is none, say why."""
    found, refusals = [], []
    for zone in zones:
        try:
            found += _sites_in(cloud, blueprint, zone)
        except ApiError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    return found


def _sites_in(cloud: Cloud, blueprint: Blueprint, zone: str) -> list[Site]:
    """Reservations that need no naming come before capacity on demand."""
    project, machine, properties = blueprint.project, blueprint.machine, blueprint.properties
    scheduling = properties["scheduling"]
    if zone in cloud.unreachable:
        raise stockout(project, zone, machine.name)
    if not lookups.offered(cloud, zone, machine.name):
        why = f"Machine type with name '{machine.name}' does not exist in zone '{zone}'."
        raise invalid("resource.machineType", machine.name, why)
    if machine.family != "n1" and not machine.gpus and blueprint.gpus:
        why = f"GPUs cannot be attached to {machine.name}."
        raise invalid("resource.guestAccelerators", ", ".join(blueprint.gpus), why)
    claims = cloud.quotas.attachment_claims(zone, machine, properties)
    if blueprint.policy:
        claims.append(policies.claim(cloud, blueprint.policy, zone, machine, scheduling))
    if blueprint.reservation:
        # Stock and quota were taken when the reservation was made.
        reservation = reservations.resolve(cloud, blueprint.reservation, project, zone)
        claims.append(reservations.claim(cloud, reservation, properties, blueprint.policy))
        return [Site(blueprint, zone, claims, reservation)]
    automatic = reservations.automatic(cloud, zone, properties, blueprint.policy)
    reserved = [Site(blueprint, zone, [*claims, slot], path) for path, slot in automatic.items()]
    model = scheduling["provisioningModel"]
    claims += cloud.quotas.claims(zone, machine, blueprint.gpus, model)
    claims += cloud.stock.claims(project, zone, machine.name, model)
    return [*reserved, Site(blueprint, zone, claims)]


def _machine_type(name: str) -> MachineType:
    if "/" in name:
        raise backend_error()  # What the discovery document promises for a URL here.
    machine = find_machine_type(name)
    if machine is None:
        why = f"Machine type with name '{name}' does not exist."
        raise invalid("resource.machineType", name, why)
    return machine


def _interface(cloud: Cloud, project: str, region: str, interface: Json) -> Json:
    field = "resource.networkInterfaces.subnetwork"
    reference = interface.get("subnetwork") or f"regions/{region}/subnetworks/default"
    path = path_of(reference, project)
    if not re.fullmatch(r"projects/[^/]+/regions/[^/]+/subnetworks/[^/]+", path):
        raise invalid(field, reference, "The URL is malformed.")
    if f"/regions/{region}/" not in path:
        raise invalid(field, reference, f"The subnetwork must be in the VM's region, {region}.")
    if interface.get("networkIP"):
        raise invalid("resource.networkInterfaces.networkIP", "", "VMs cannot share an address.")
    try:
        network = lookups.subnetwork(cloud, path)["network"]
    except ApiError:
        raise invalid(field, reference, "The referenced subnetwork cannot be found.") from None
    given = {key: value for key, value in interface.items() if value is not None}
    return given | {"network": network, "subnetwork": link(path)}
