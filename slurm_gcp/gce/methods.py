"""The API methods that we call, as a discovery document for the Google client.

The client's own document is five megabytes, and its API version moves with each release of the
library. This one loads at once and pins the behaviour. A test holds it against Google's.
"""

import re

from slurm_gcp.model.cloud import Json

_ZONE = "projects/{project}/zones/{zone}"
_REGION = "projects/{project}/regions/{region}"
_GLOBAL = "projects/{project}/global"
_INSTANCE = f"{_ZONE}/instances/{{instance}}"
_LIST = "?filter&maxResults&pageToken"


def _operations(resource: str, scope: str) -> dict[str, str]:
    return {
        f"{resource}.get": f"GET {scope}/operations/{{operation}}",
        f"{resource}.wait": f"POST {scope}/operations/{{operation}}/wait",
        f"{resource}.list": f"GET {scope}/operations{_LIST}",
    }


def _groups(managers: str, requests: str, scope: str) -> dict[str, str]:
    group = f"{scope}/instanceGroupManagers/{{instanceGroupManager}}"
    request = f"{group}/resizeRequests/{{resizeRequest}}"
    return {
        f"{managers}.insert": f"POST {scope}/instanceGroupManagers?requestId",
        f"{managers}.list": f"GET {scope}/instanceGroupManagers{_LIST}",
        f"{managers}.delete": f"DELETE {group}?requestId",
        f"{managers}.get": f"GET {group}",
        f"{managers}.createInstances": f"POST {group}/createInstances?requestId",
        f"{managers}.listManagedInstances": f"POST {group}/listManagedInstances?pageToken",
        f"{managers}.deleteInstances": f"POST {group}/deleteInstances?requestId",
        f"{requests}.insert": f"POST {group}/resizeRequests?requestId",
        f"{requests}.list": f"GET {group}/resizeRequests{_LIST}",
        f"{requests}.cancel": f"POST {request}/cancel?requestId",
    }


METHODS = {
    "instances.bulkInsert": f"POST {_ZONE}/instances/bulkInsert?requestId",
    "regionInstances.bulkInsert": f"POST {_REGION}/instances/bulkInsert?requestId",
    "instances.insert": f"POST {_ZONE}/instances?requestId",
    "instances.get": f"GET {_INSTANCE}",
    "instances.list": f"GET {_ZONE}/instances{_LIST}",
    "instances.aggregatedList": (
        f"GET projects/{{project}}/aggregated/instances{_LIST}&returnPartialSuccess"
    ),
    "instances.delete": f"DELETE {_INSTANCE}?requestId",
    "instances.setLabels": f"POST {_INSTANCE}/setLabels?requestId",
    "instances.setMetadata": f"POST {_INSTANCE}/setMetadata?requestId",
    "instances.getSerialPortOutput": f"GET {_INSTANCE}/serialPort?start",
    "instances.performMaintenance": f"POST {_INSTANCE}/performMaintenance?requestId",
    "instances.reportHostAsFaulty": f"POST {_INSTANCE}/reportHostAsFaulty?requestId",
    "instanceTemplates.get": f"GET {_GLOBAL}/instanceTemplates/{{instanceTemplate}}",
    "instanceTemplates.testIamPermissions": (
        f"POST {_GLOBAL}/instanceTemplates/{{resource}}/testIamPermissions"
    ),
    "regionInstanceTemplates.get": f"GET {_REGION}/instanceTemplates/{{instanceTemplate}}",
    "regionInstanceTemplates.insert": f"POST {_REGION}/instanceTemplates?requestId",
    "regionInstanceTemplates.list": f"GET {_REGION}/instanceTemplates{_LIST}",
    "regionInstanceTemplates.delete": (
        f"DELETE {_REGION}/instanceTemplates/{{instanceTemplate}}?requestId"
    ),
    "machineTypes.get": f"GET {_ZONE}/machineTypes/{{machineType}}",
    "machineTypes.list": f"GET {_ZONE}/machineTypes{_LIST}",
    "projects.get": "GET projects/{project}",
    "regions.get": f"GET {_REGION}",
    "subnetworks.get": f"GET {_REGION}/subnetworks/{{subnetwork}}",
    "subnetworks.testIamPermissions": f"POST {_REGION}/subnetworks/{{resource}}/testIamPermissions",
    "reservations.get": f"GET {_ZONE}/reservations/{{reservation}}",
    "futureReservations.get": f"GET {_ZONE}/futureReservations/{{futureReservation}}",
    "resourcePolicies.insert": f"POST {_REGION}/resourcePolicies?requestId",
    "resourcePolicies.list": f"GET {_REGION}/resourcePolicies{_LIST}",
    "resourcePolicies.delete": f"DELETE {_REGION}/resourcePolicies/{{resourcePolicy}}?requestId",
    **_operations("zoneOperations", _ZONE),
    **_operations("regionOperations", _REGION),
    **_groups("instanceGroupManagers", "instanceGroupManagerResizeRequests", _ZONE),
    **_groups("regionInstanceGroupManagers", "regionInstanceGroupManagerResizeRequests", _REGION),
}
# The fields and values of instanceProperties that v1 lacks.
_BETA_ONLY = frozenset(
    {
        "disks.initializeParams.guestOsFeatures",
        "disks.initializeParams.multiWriter",
        "disks.initializeParams.sourceInstantSnapshot",
        "disks.locked",
        "displayDevice",
        "localSsdEncryptionMode=CMEK_ENCRYPTION",
        "networkInterfaces.aliasIpRanges.candidateSubnetworkRangeNames",
        "networkInterfaces.aliasIpRanges.effectiveSubnetworkRangeName",
        "networkInterfaces.aliasIpv6Ranges.candidateSubnetworkRangeNames",
        "networkInterfaces.aliasIpv6Ranges.effectiveSubnetworkRangeName",
        "networkInterfaces.macAddress",
        "partnerMetadata",
        "postKeyRevocationActionType",
        "reservationAffinity.consumeReservationType=ANY_RESERVATION_THEN_FAIL",
        "reservationAffinity.consumeReservationType=SPECIFIC_THEN_ANY_RESERVATION",
        "reservationAffinity.consumeReservationType=SPECIFIC_THEN_NO_RESERVATION",
        "scheduling.maintenanceFreezeDurationHours",
        "scheduling.maintenanceInterval",
        "shieldedVmConfig",
    }
)
_WITH_BODY = (
    ".insert",
    ".bulkInsert",
    ".setLabels",
    ".setMetadata",
    ".reportHostAsFaulty",
    ".createInstances",
    ".deleteInstances",
    ".testIamPermissions",
)


def is_mutation(method: str) -> bool:
    return "requestId" in METHODS[method]


def is_beta(method: str) -> bool:
    """Whether Google documents our use of it for beta only: resize requests that name their VMs."""
    return "ResizeRequests." in method


def needs_beta(properties: object, path: str = "") -> bool:
    """Whether instance properties hold something that v1 does not know."""
    if path in _BETA_ONLY:
        return True
    if isinstance(properties, dict):
        return any(needs_beta(v, f"{path}.{key}".lstrip(".")) for key, v in properties.items())
    if isinstance(properties, list):
        return any(needs_beta(item, path) for item in properties)
    return f"{path}={properties}" in _BETA_ONLY


def scoped(zonal: str, regional: str, location: str) -> tuple[str, Json]:
    """Pick the method and parameter for a location.

    >>> scoped("zoneOperations.get", "regionOperations.get", "regions/us-east1")
    ('regionOperations.get', {'region': 'us-east1'})
    """
    kind, _, name = location.partition("/")
    return (zonal, {"zone": name}) if kind == "zones" else (regional, {"region": name})


def document(method: str, version: str, root: str) -> Json:
    """Describe one method. Batches follow `rootUrl`, which an endpoint option would not move."""
    resource, _, name = method.partition(".")
    verb, _, target = METHODS[method].partition(" ")
    path, _, query = target.partition("?")
    parameters: Json = {
        key: {"type": "string", "location": "path", "required": True}
        for key in re.findall(r"{(\w+)}", path)
    }
    parameters |= {key: {"type": "string", "location": "query"} for key in query.split("&") if key}
    description: Json = {
        "id": f"compute.{method}",
        "httpMethod": verb,
        "path": path,
        "parameters": parameters,
        "response": {"$ref": "Object"},
    }
    if method.endswith(_WITH_BODY):
        description["request"] = {"$ref": "Object"}
    return {
        "name": "compute",
        "version": version,
        "rootUrl": root,
        "servicePath": f"compute/{version}/",
        "batchPath": f"batch/compute/{version}",
        "parameters": {"fields": {"type": "string", "location": "query"}},
        "schemas": {"Object": {"id": "Object", "type": "object"}},
        "resources": {resource: {"methods": {name: description}}},
    }
