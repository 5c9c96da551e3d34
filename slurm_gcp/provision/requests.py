"""The bodies of the requests that create VMs. Pure."""

from collections.abc import Collection, Mapping

import addict
from msgspec import Struct
from msgspec.structs import replace

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import labels as label
from slurm_gcp.model.cloud import Json, Placement
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import gpu_check, watchdog
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.provision.properties import (
    Identity,
    as_instance,
    instance_properties,
    source_fields,
    with_fallback,
)

_LONGEST_BASE_NAME = 58


class CreateRequest(Struct, frozen=True):
    """One call's worth of VMs."""

    identity: Identity
    nodeset: Nodeset
    offering: Offering
    nodes: tuple[str, ...]
    all_or_nothing: bool
    placement: Placement | None
    labels: Mapping[str, str]
    job: int | None
    # A flex-start VM's lifetime.
    run_seconds: int | None
    # VMs that had these names before.
    old_ids: Collection[str]
    deadlines: Deadlines
    # By node, labels in place of `labels`. Only single inserts can give those.
    own_labels: Mapping[str, Mapping[str, str]] = {}

    @property
    def location(self) -> str:
        zones = self.offering.zones
        return f"zones/{zones[0]}" if len(zones) == 1 else f"regions/{self.nodeset.region}"


def bulk_insert(request: CreateRequest) -> Json:
    offering, nodeset = request.offering, request.nodeset
    body: Json = {
        "count": len(request.nodes),
        "minCount": len(request.nodes) if request.all_or_nothing else 1,
        "perInstanceProperties": {node: {} for node in request.nodes},
        **source_fields(offering.template, _properties(request)),
    }
    if len(offering.zones) > 1:
        # The other way to choose zones, `locations`, is refused if it names an AI zone.
        body["locationPolicy"] = {
            "targetShape": "ANY_SINGLE_ZONE" if request.placement else nodeset.zone_target_shape,
            "zones": [{"zone": f"zones/{zone}"} for zone in offering.zones],
        }
    if offering.alternatives:
        selections = {
            f"choice-{rank}": {"machineTypes": [choice.machine_type], "rank": rank}
            for rank, choice in enumerate((offering, *offering.alternatives), 1)
        }
        body["instanceFlexibilityPolicy"] = {"instanceSelections": selections}
    return body


def single_inserts(request: CreateRequest, project: str) -> list[Json]:
    """Return a body for each node: the VM that a bulk insert would make, in the one zone."""
    offering, bodies = request.offering, []
    for node in request.nodes:
        own = replace(request, labels=request.own_labels.get(node, request.labels))
        properties = offering.template.patched(_properties(own)).properties
        bodies.append({"name": node, **as_instance(properties, project, offering.zones[0])})
    return bodies


def choice_labels(offering: Offering) -> dict[str, str]:
    """Return the labels that say which machine type and fallback entry a VM came from."""
    entry = {label.FALLBACK: str(offering.entry)} if offering.entry else {}
    return {label.MACHINE_TYPE: offering.machine_type, **entry}


def group_template(request: CreateRequest, name: str, signature: str) -> Json:
    """Return the template of one flex-start group: the nodeset's, as a bulk insert would see it."""
    offering, nodeset = request.offering, request.nodeset
    membership = _membership(request, name)
    ours = instance_properties(
        identity_of(request), nodeset, offering.template, labels=vm_labels(request) | membership
    )
    ours = with_fallback(ours, offering)
    required = {
        "scheduling": {
            "provisioningModel": offering.model,
            "preemptible": False,
            "onHostMaintenance": "TERMINATE",
            "instanceTerminationAction": "DELETE",
            "maxRunDuration": {"seconds": str(request.run_seconds)},
            "terminationTime": None,
        },
        "reservationAffinity": {
            "consumeReservationType": "NO_RESERVATION",
            "key": None,
            "values": None,
        },
        # Placement comes from the group's workload policy.
        "resourcePolicies": None,
    }
    properties = offering.template.patched(ours).patched(required).properties
    return {"name": name, "description": signature, "properties": properties}


def slice_template(request: CreateRequest, name: str, description: str) -> Json:
    """Return the template of one TPU slice's group. Its placement comes from the group."""
    ours = _properties(replace(request, labels={**request.labels, **_membership(request, name)}))
    template = request.offering.template.patched(ours).patched({"resourcePolicies": None})
    return {"name": name, "description": description, "properties": template.properties}


def _membership(request: CreateRequest, group: str) -> dict[str, str]:
    return {label.GROUP: group, label.GROUP_SCOPE: request.location.partition("/")[0]}


def instance_group(request: CreateRequest, name: str, project: str, signature: str) -> Json:
    region = f"projects/{project}/regions/{request.nodeset.region}"
    body = addict.Dict(name=name, description=signature, targetSize=0)
    # Unused, since the request names its VMs, but the default could be too long.
    body.baseInstanceName = name[:_LONGEST_BASE_NAME].rstrip("-")
    body.instanceTemplate = f"{region}/instanceTemplates/{name}"
    body.instanceLifecyclePolicy.defaultActionOnFailure = "DO_NOTHING"
    body.updatePolicy.type = "OPPORTUNISTIC"
    if len(request.offering.zones) > 1:
        body.distributionPolicy.zones = [{"zone": f"zones/{z}"} for z in request.offering.zones]
        body.distributionPolicy.targetShape = "ANY_SINGLE_ZONE"
        body.updatePolicy.instanceRedistributionType = "NONE"
    if request.placement:
        body.resourcePolicies.workloadPolicy = f"{region}/resourcePolicies/{request.placement.name}"
    return dict(body.to_dict())


def resize_request(request: CreateRequest, name: str) -> Json:
    return {
        "name": name,
        "instances": [{"name": node} for node in request.nodes],
        "requestedRunDuration": {"seconds": str(request.run_seconds)},
    }


def _properties(request: CreateRequest) -> Json:
    offering, nodeset = request.offering, request.nodeset
    properties = instance_properties(
        identity_of(request),
        nodeset,
        offering.template,
        placement=request.placement.name if request.placement else None,
        reservation=offering.reservation,
        labels=vm_labels(request),
        run_seconds=request.run_seconds if nodeset.dws_flex.use_bulk_insert else None,
    )
    return with_fallback(properties, offering)


def identity_of(request: CreateRequest) -> Identity:
    metadata = dict(request.identity.metadata)
    if gpu_check.SCRIPT in metadata:
        metadata[gpu_check.GPUS] = str(gpu_check.expected_gpus(request.offering))
    if watchdog.SCRIPT in metadata and watchdog.is_hard_to_get_back(
        request.nodeset, request.offering
    ):
        metadata[watchdog.SCRIPT] = ""
    return replace(request.identity, metadata=metadata)


def vm_labels(request: CreateRequest) -> dict[str, str]:
    """Add to the group's labels what was used."""
    offering = request.offering
    used = {label.MODEL: offering.model.lower()}
    # Where the cloud chooses, these are added once it has.
    if not offering.alternatives:
        used |= choice_labels(offering)
    if offering.reservation:
        used[label.RESERVATION] = offering.reservation.short_name
    if origin := request.identity.origin:
        used |= {label.TEMPLATE: origin.template, label.SETTINGS: origin.settings}
    if request.placement:
        used[label.PLACEMENT] = request.placement.name
    return {**request.labels, **{key: value for key, value in used.items() if value}}
