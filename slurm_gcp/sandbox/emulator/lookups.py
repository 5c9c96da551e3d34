"""What clients only read: regions, zones, machine types, subnetworks and permissions."""

from slurm_gcp.sandbox.emulator.catalogue import PREDEFINED, MachineType, find_machine_type
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import not_found
from slurm_gcp.sandbox.emulator.listing import list_resources
from slurm_gcp.sandbox.emulator.wire import Json, Request, link, name_of, region_of, without_empty


def get_stored(cloud: Cloud, request: Request) -> Json:
    return cloud.store.get(request.path)


def get_region(cloud: Cloud, request: Request) -> Json:
    zones = cloud.zones(request.region)
    return {
        "kind": "compute#region",
        "name": request.region,
        "status": "UP",
        "zones": [link(f"projects/{request.project}/zones/{zone}") for zone in zones],
        "quotas": cloud.quotas.listed(request.region),
        "selfLink": link(request.path),
    }


def get_project(cloud: Cloud, request: Request) -> Json:
    return {
        "kind": "compute#project",
        "name": request.project,
        "quotas": cloud.quotas.listed(""),
        "selfLink": link(request.path),
    }


def get_image(cloud: Cloud, request: Request) -> Json:
    """Every image and image family exists."""
    name = name_of(request.path)
    return {
        "kind": "compute#image",
        "name": name,
        "status": "READY",
        "selfLink": link(request.path),
    }


def get_zone(cloud: Cloud, request: Request) -> Json:
    return _zone(request.project, request.params["zone"])


def list_zones(cloud: Cloud, request: Request) -> Json:
    zones = {zone: _zone(request.project, zone) for zone in cloud.all_zones()}
    cloud.store.collections[request.path].by_name = zones
    return list_resources(cloud, request)


def _zone(project: str, zone: str) -> Json:
    return {
        "kind": "compute#zone",
        "name": zone,
        "status": "UP",
        "region": link(f"projects/{project}/regions/{region_of(zone)}"),
        "selfLink": link(f"projects/{project}/zones/{zone}"),
    }


def get_machine_type(cloud: Cloud, request: Request) -> Json:
    machine = offered(cloud, request.params["zone"], name_of(request.path))
    if machine is None:
        raise not_found(request.path)
    return machine.as_resource(request.scope)


def list_machine_types(cloud: Cloud, request: Request) -> Json:
    cloud.store.collections[request.path].by_name = {
        name: machine.as_resource(request.scope)
        for name in PREDEFINED
        if (machine := offered(cloud, request.params["zone"], name))
    }
    return list_resources(cloud, request)


def offered(cloud: Cloud, zone: str, machine_type: str) -> MachineType | None:
    missing = (zone, machine_type) in cloud.missing_machine_types
    return None if missing else find_machine_type(machine_type)


def get_subnetwork(cloud: Cloud, request: Request) -> Json:
    return subnetwork(cloud, request.path)


def subnetwork(cloud: Cloud, path: str) -> Json:
    """Every region has a subnetwork named "default", as in a new project."""
    if path.endswith("/subnetworks/default") and not cloud.store.find(path):
        add_subnetwork(cloud, path)
    return cloud.store.get(path)


def add_subnetwork(cloud: Cloud, path: str) -> Json:
    fields = {
        "network": link(f"projects/{path.split('/')[1]}/global/networks/default"),
        "ipCidrRange": "10.0.0.0/8",
        "privateIpGoogleAccess": True,
    }
    return cloud.store.add(path, "subnetwork", fields)


def held_permissions(cloud: Cloud, request: Request) -> Json:
    cloud.require(f"compute.{request.method.partition('.')[0]}.list", request.parent)
    if "/subnetworks/" in request.path:
        subnetwork(cloud, request.parent)
    cloud.store.get(request.parent)
    asked = request.body.get("permissions", [])
    return without_empty(
        permissions=[permission for permission in asked if cloud.allows(permission)]
    )
