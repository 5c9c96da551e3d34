"""What a bulk insert lays over the template. The API applies it as a JSON merge patch."""

import copy
from collections.abc import Mapping
from typing import Any

import addict
from msgspec import Struct

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import labels as label
from slurm_gcp.model.cloud import Json, Reservation, Template, family_of, last_segment, region_of
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.tpu import chips_of
from slurm_gcp.policy.outdated import Origin


class Identity(Struct, frozen=True):
    """What makes a VM a node of this cluster."""

    cluster: str
    controller: str
    universe_domain: str = "googleapis.com"
    # Boot scripts and their settings, where the template's own do not stand.
    metadata: Mapping[str, str] = {}
    origin: Origin | None = None

    @property
    def labels(self) -> dict[str, str]:
        return label.ownership_labels(self.cluster, self.controller)

    @property
    def all_metadata(self) -> dict[str, str]:
        return {**self.metadata, label.CLUSTER: self.cluster, label.ROLE: "compute"}


def instance_properties(
    identity: Identity,
    nodeset: Nodeset,
    template: Template,
    *,
    placement: str | None = None,
    reservation: Reservation | None = None,
    labels: Mapping[str, str] | None = None,
    run_seconds: int | None = None,
) -> Json:
    """Return the properties for one group of VMs. Nothing in the result is shared."""
    ours = identity.labels | dict(labels or {})
    body = addict.Dict()
    body.labels = {**template.properties.get("labels", {}), **ours}
    body.metadata["items"] = _metadata(template, identity.all_metadata)
    if "disks" in template.properties:
        body.disks = [_labelled(disk, ours) for disk in template.properties["disks"]]

    policies = [placement] if placement else []
    if reservation:
        body.reservationAffinity = _affinity(reservation, identity.universe_domain)
        if not takes_our_policy(nodeset, reservation):
            policies = list(reservation.policies)
        if reservation.dense or reservation.calendar:
            action = template.properties.get("scheduling", {}).get("instanceTerminationAction")
            body.scheduling.provisioningModel = "RESERVATION_BOUND"
            body.scheduling.instanceTerminationAction = action or "DELETE"
            body.scheduling.onHostMaintenance = "TERMINATE"
    if policies or reservation:
        body.resourcePolicies = policies
    if policies:
        body.scheduling.onHostMaintenance = "TERMINATE"
        body.scheduling.automaticRestart = False
    if run_seconds:
        body.scheduling.maxRunDuration.seconds = str(run_seconds)
        body.scheduling.instanceTerminationAction = "DELETE"
        body.scheduling.onHostMaintenance = "TERMINATE"
        body.reservationAffinity = _unnamed("NO_RESERVATION")
    features = template.properties.get("advancedMachineFeatures") or {}
    if chips_of(template.machine_type) and "threadsPerCore" in features:
        # Google's templates set it for every machine type, and a TPU host takes none.
        body.advancedMachineFeatures.threadsPerCore = None
    if nodeset.maintenance_interval:
        body.scheduling.maintenanceInterval = nodeset.maintenance_interval

    properties: Json = body.to_dict() | copy.deepcopy(nodeset.instance_properties)
    properties["labels"] = (properties["labels"] or {}) | ours
    return properties


def takes_our_policy(nodeset: Nodeset, reservation: Reservation) -> bool:
    """VMs must match their reservation's policy, and only a dense one leaves the choice to us."""
    # A GPU topology exists only on dense reservations, so it tells what we could not read.
    dense = reservation.dense or (not reservation.readable and bool(nodeset.accelerator_topology))
    return dense and not reservation.policies


def with_fallback(properties: Json, offering: Offering) -> Json:
    """Lay a fallback's machine type and provisioning model over the properties."""
    changed, configured = dict(properties), offering.configured
    scheduling = dict(properties.get("scheduling") or {})
    if offering.machine_type != configured.machine_type:
        changed["machineType"] = offering.machine_type
        new_family = offering.family != family_of(configured.machine_type)
        if new_family and configured.properties.get("minCpuPlatform"):
            changed["minCpuPlatform"] = "AUTOMATIC"
        if configured.attached_gpus[1]:
            changed["guestAccelerators"] = _accelerators(offering)
        if offering.gpus:
            scheduling["onHostMaintenance"] = "TERMINATE"
    if offering.model != configured.model:
        scheduling["provisioningModel"] = offering.model
        scheduling["preemptible"] = offering.model == "SPOT"
        limits = {**configured.properties.get("scheduling", {}), **scheduling}
        if offering.model == "SPOT":
            scheduling |= {"onHostMaintenance": "TERMINATE", "automaticRestart": False}
        elif not {"maxRunDuration", "terminationTime"} & limits.keys():
            scheduling["instanceTerminationAction"] = None
        if offering.model != "SPOT" and configured.preemption_notice:
            scheduling["preemptionNoticeDuration"] = None
    if offering.entry and offering.family == "e2" and offering.model == "STANDARD":
        scheduling["onHostMaintenance"] = "MIGRATE"  # E2 refuses anything else.
    affinity = configured.properties.get("reservationAffinity", {})
    if offering.unreserved and affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION":
        changed["reservationAffinity"] = _unnamed("NO_RESERVATION")
    return changed | ({"scheduling": scheduling} if scheduling else {})


def source_fields(template: Template, patch: Json) -> Json:
    """Return the fields of a bulk insert that say what its VMs are made of.

    Google's own scripts lay additions over a global template. Nobody is known to name a regional
    one, or to remove a field with a null, so for those we merge here and name no template.
    """
    if "/global/" in template.link and not _removes(patch, template.properties):
        additions = Template(template.link, {}).patched(patch).properties
        return {"sourceInstanceTemplate": template.link, "instanceProperties": additions}
    return {"instanceProperties": template.patched(patch).properties}


def as_instance(properties: Mapping[str, Any], project: str, zone: str) -> Json:
    """Turn a template's properties into an instance's, which has links in place of names."""

    def linked(holder: Mapping[str, Any], key: str, collection: str) -> Json:
        place = f"projects/{project}/zones/{zone}/{collection}"
        return {**holder, key: _link(place, holder[key])} if holder.get(key) else dict(holder)

    def with_policies(holder: Json) -> Json:
        place = f"projects/{project}/regions/{region_of(zone)}/resourcePolicies"
        names = holder.get("resourcePolicies")
        return holder | ({"resourcePolicies": [_link(place, n) for n in names]} if names else {})

    def disk(given: Json) -> Json:
        if parameters := given.get("initializeParams"):
            parameters = with_policies(linked(parameters, "diskType", "diskTypes"))
            return given | {"initializeParams": parameters}
        return linked(given, "source", "disks")

    instance = with_policies(linked(properties, "machineType", "machineTypes"))
    instance["disks"] = [disk(given) for given in instance.get("disks", ())]
    if gpus := instance.get("guestAccelerators"):
        instance["guestAccelerators"] = [
            linked(gpu, "acceleratorType", "acceleratorTypes") for gpu in gpus
        ]
    if tags := instance.pop("resourceManagerTags", None):
        instance["params"] = {"resourceManagerTags": tags}
    return instance


def _link(collection: str, name: str) -> str:
    return name if "/" in name else f"{collection}/{name}"


def _removes(patch: Json, target: object) -> bool:
    return isinstance(target, Mapping) and any(
        _removes(value, target.get(key))
        if isinstance(value, dict)
        else value in (None, []) and bool(target.get(key))
        for key, value in patch.items()
    )


def _affinity(reservation: Reservation, universe_domain: str) -> Json:
    if not reservation.specific:
        return _unnamed("ANY_RESERVATION")
    return {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": f"compute.{universe_domain}/reservation-name",
        "values": [reservation.name],
    }


def _unnamed(affinity: str) -> Json:
    return {"consumeReservationType": affinity, "key": None, "values": None}


def _accelerators(offering: Offering) -> list[Json] | None:
    """Return the GPUs of a fallback's machine type. The cloud refuses any other list."""
    machine, (listed, _) = offering.machine, offering.configured.attached_gpus
    model = listed
    # A variant, such as nvidia-l4-vws, is the site's choice.
    if machine and machine.gpus and listed != f"{machine.gpu_model}-vws":
        model = machine.gpu_model
    return (
        [{"acceleratorType": model, "acceleratorCount": offering.gpus}] if offering.gpus else None
    )


def _metadata(template: Template, ours: Mapping[str, str]) -> list[Json]:
    # A list is replaced whole, so the template's items must be sent again.
    items = template.properties.get("metadata", {}).get("items", ())
    values = {item["key"]: item.get("value", "") for item in items} | dict(ours)
    return [{"key": key, "value": value} for key, value in values.items()]


def _labelled(disk: Json, ours: Mapping[str, str]) -> Json:
    disk = copy.deepcopy(disk)
    parameters = disk.get("initializeParams", {})
    local = (
        disk.get("type") == "SCRATCH" or last_segment(parameters.get("diskType", "")) == "local-ssd"
    )
    if not local:
        parameters["labels"] = {**parameters.get("labels", {}), **ours}
    return disk
