"""The controller's IAM role. Doctor's check, docs/role.yaml and the docs all follow this table."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Template
from slurm_gcp.policy.faulty_hosts import is_reportable


class Feature(NamedTuple):
    purpose: str
    permissions: tuple[str, ...]
    # Whether a nodeset cannot work without them. None if it always can.
    needed_by: Callable[[Nodeset, Template], object] | None = None


def _on(resource: str, verbs: str, service: str = "compute") -> tuple[str, ...]:
    return tuple(f"{service}.{resource}.{verb}" for verb in verbs.split())


def _has_external_address(_: Nodeset, template: Template) -> bool:
    interfaces = template.properties.get("networkInterfaces") or ()
    return any(interface.get("accessConfigs") for interface in interfaces)


def _reports_failed_gpu_checks(nodeset: Nodeset, template: Template) -> bool:
    reserved = nodeset.reservation_name or nodeset.future_reservation
    model = "RESERVATION_BOUND" if reserved else template.model
    return nodeset.gpu_health_check and is_reportable(template.machine_type, model)


FEATURES = (
    Feature(
        "Create VMs",
        (
            *_on("instances", "create setLabels setMetadata"),
            *_on("disks", "create setLabels"),
            *_on("images", "useReadOnly"),
            *_on("instanceTemplates", "get useReadOnly"),
            *_on("subnetworks", "use"),
            *_on("machineTypes", "get"),
            *_on("regions", "get"),
            *_on("regionOperations", "get list"),
            *_on("zoneOperations", "get list"),
        ),
        lambda nodeset, template: True,
    ),
    Feature(
        "Watch and delete them",
        _on("instances", "get list delete getSerialPortOutput"),
        lambda nodeset, template: True,
    ),
    Feature(
        "The checks of `doctor`",
        (
            *_on("instanceTemplates", "list"),
            *_on("subnetworks", "get list"),
            *_on("projects", "get"),
        ),
    ),
    Feature(
        "A template with a service account",
        _on("instances", "setServiceAccount"),
        lambda nodeset, template: template.properties.get("serviceAccounts"),
    ),
    Feature(
        "A template with network tags",
        _on("instances", "setTags"),
        lambda nodeset, template: (template.properties.get("tags") or {}).get("items"),
    ),
    Feature(
        "A template with an external address",
        _on("subnetworks", "useExternalIp"),
        _has_external_address,
    ),
    Feature(
        "Choosing machine types with `match`",
        _on("machineTypes", "list"),
        lambda nodeset, template: any(entry.match is not None for entry in nodeset.fallback),
    ),
    Feature(
        "Compact placement, and TPU slices of machine types",
        _on("resourcePolicies", "create delete list use"),
        lambda nodeset, template: nodeset.enable_placement or nodeset.has_slice_groups,
    ),
    Feature("Reservations", (*_on("reservations", "get"), *_on("futureReservations", "get"))),
    Feature(
        "Static nodes in managed groups",
        _on("instanceGroupManagers", "get update"),
        lambda nodeset, template: nodeset.has_static_groups,
    ),
    Feature(
        "Flex-start and TPU slices of machine types, with the two above",
        (
            *_on("instanceGroupManagers", "create delete get list update"),
            *_on("instanceGroups", "create delete update"),
            *_on("instanceTemplates", "create delete list"),
        ),
        lambda nodeset, template: nodeset.queues_for_capacity or nodeset.has_slice_groups,
    ),
    # Compute Engine cannot be asked about these, so doctor's own check of TPUs tries them.
    Feature(
        "TPU nodesets",
        (
            *_on("nodes", "create delete get list start stop update", "tpu"),
            *_on("operations", "get", "tpu"),
            *_on("acceleratortypes", "get", "tpu"),
            *_on("runtimeversions", "get", "tpu"),
        ),
    ),
    Feature(
        "Opportunistic maintenance",
        _on("instances", "performMaintenance"),
        lambda nodeset, template: nodeset.enable_opportunistic_maintenance,
    ),
    Feature("Reporting faulty hosts", _on("instances", "update"), _reports_failed_gpu_checks),
)


def needed(nodeset: Nodeset, template: Template) -> set[str]:
    return {
        permission
        for feature in FEATURES
        if feature.needed_by and feature.needed_by(nodeset, template)
        for permission in feature.permissions
    }


def role_file() -> str:
    """Return the role as `gcloud iam roles create --file` reads it."""
    lines = ["title: slurm-gcp controller", "stage: GA", "includedPermissions:"]
    for feature in FEATURES:
        listed = (f"- {permission}" for permission in feature.permissions)
        lines += [f"# {feature.purpose}", *(line for line in listed if line not in lines)]
    return "".join(f"{line}\n" for line in lines)
