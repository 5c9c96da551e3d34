"""Instance templates that a client makes and deletes."""

from slurm_gcp.sandbox.emulator.blueprint import draw
from slurm_gcp.sandbox.emulator.checks import check_name
from slurm_gcp.sandbox.emulator.cloud import HOME_REGION, Cloud
from slurm_gcp.sandbox.emulator.errors import already_exists, in_use
from slurm_gcp.sandbox.emulator.operations import operate
from slurm_gcp.sandbox.emulator.wire import Json, Request, link, path_of


def insert(cloud: Cloud, request: Request) -> Json:
    name = request.body.get("name", "")
    check_name(name)
    path = f"{request.path}/{name}"
    if cloud.store.find(path):
        raise already_exists(path)
    properties = request.body.get("properties", {})
    subnetwork = (properties.get("networkInterfaces") or [{}])[0].get("subnetwork", "")
    home = subnetwork.partition("regions/")[2].partition("/")[0] or HOME_REGION
    draw(cloud, request.project, request.params.get("region", home), properties)
    cloud.store.add(path, "instanceTemplate", request.body)
    return operate(cloud, request, path, lambda: None)


def delete(cloud: Cloud, request: Request) -> Json:
    path = request.path
    cloud.store.get(path)
    for group in cloud.store.every("instanceGroupManagers"):
        if group["instanceTemplate"] == link(path):
            raise in_use(path, path_of(group["selfLink"], request.project))
    return operate(cloud, request, path, lambda: cloud.store.remove(path))
