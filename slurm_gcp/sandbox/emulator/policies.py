"""Placement and workload policies."""

import math
import re

from slurm_gcp.sandbox.emulator.capacity import Claim, Pool
from slurm_gcp.sandbox.emulator.catalogue import MachineType
from slurm_gcp.sandbox.emulator.checks import check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud, Policy
from slurm_gcp.sandbox.emulator.errors import ApiError, already_exists, in_use, invalid, not_ready
from slurm_gcp.sandbox.emulator.operations import operate
from slurm_gcp.sandbox.emulator.wire import Json, Request, link, name_of, path_of

FIELD = "resource.resourcePolicies"
TOPOLOGY = re.compile(r"[1-9]\d{0,3}(x[1-9]\d{0,3})+")
WORKLOAD_DISTANCES = {"SUBBLOCK": 1, "BLOCK": 2, "CLUSTER": 3}
MAX_VMS = {None: 1500, 3: 1500, 2: 150, 1: 22}
MAX_A3_VMS_IN_A_BLOCK = 256
# The distances that a series supports, by the start of its machine types' names.
DISTANCES: dict[tuple[str, ...], set[int | None]] = {
    ("n2-", "n2d-", "a4x-", "ct5p-", "ct6e-", "tpu7x-"): {None},
    ("a3-ultra",): {None, 1, 2},
    ("a3-high", "a3-mega", "a4-"): {None, 2, 3},
    ("c2-", "c2d-", "c3-", "c3d-", "c4-", "h3-", "h4d-", "a2-", "g2-"): {None, 1, 2, 3},
}


def insert(cloud: Cloud, request: Request) -> Json:
    name = request.body.get("name", "")
    check_name(name)
    path = f"{request.path}/{name}"
    add(cloud, path, request.body | {"status": "CREATING"})
    return operate(cloud, request, path, lambda: cloud.store.update(path, status="READY"))


def add(cloud: Cloud, path: str, fields: Json) -> Json:
    if path in cloud.policies:
        raise already_exists(path)
    if ("groupPlacementPolicy" in fields) == ("workloadPolicy" in fields):
        raise invalid("resource", name_of(path), "Exactly one kind of policy must be given.")
    distance, topology = _shape(fields)
    if distance not in MAX_VMS:
        raise invalid("resource.groupPlacementPolicy.maxDistance", distance, "Must be 1, 2 or 3.")
    if topology and (distance or not TOPOLOGY.fullmatch(topology)):
        raise invalid("resource", topology, "A topology has the form 1x72 and takes no distance.")
    cloud.policies[path] = Policy(Pool(0))
    return cloud.store.add(path, "resourcePolicy", {"status": "READY"} | fields)


def delete(cloud: Cloud, request: Request) -> Json:
    path = request.path

    def refuse_if_used() -> None:
        if cloud.store.get(path)["status"] == "CREATING":
            raise not_ready(path)
        kinds = ["reservations", "instanceGroupManagers"]
        for kind in ["instances"] if cloud.policies[path].members.used else kinds:
            for user in cloud.store.every(kind):
                named = user.get("resourcePolicies", [])
                if link(path) in (named.values() if isinstance(named, dict) else named):
                    raise in_use(path, path_of(user["selfLink"], request.project))

    def remove() -> None:
        refuse_if_used()
        cloud.store.remove(path)
        del cloud.policies[path]

    refuse_if_used()
    return operate(cloud, request, path, remove)


def resolve(cloud: Cloud, reference: str, project: str, region: str) -> str:
    """Return the path of a usable policy, given its name or link."""
    home = f"projects/{project}/regions/{region}/resourcePolicies/"
    path = path_of(reference, project) if "/" in reference else home + reference
    if not path.startswith(home):
        raise invalid(FIELD, reference, f"The policy must be in {region} of project {project}.")
    if cloud.store.get(path)["status"] != "READY":
        raise not_ready(path)
    cloud.require("compute.resourcePolicies.use", path)
    return path


def claim(cloud: Cloud, path: str, zone: str, machine: MachineType, scheduling: Json) -> Claim:
    """A place in a policy for one VM, if the policy suits it."""
    resource, policy, name = cloud.store.get(path), cloud.policies[path], name_of(path)
    distance, topology = _shape(resource)
    supported = next((d for start, d in DISTANCES.items() if machine.name.startswith(start)), ())
    if distance not in supported or bool(topology) != bool(
        machine.family == "a4x" or machine.tpu_chips
    ):
        raise invalid(FIELD, name, f"{machine.name} does not support this placement policy.")
    if distance in (1, 2) and scheduling["onHostMaintenance"] != "TERMINATE":
        raise invalid(FIELD, name, "This policy needs onHostMaintenance to be TERMINATE.")
    if cloud.switches.policy_needs_one_zone and policy.members.used and policy.zone != zone:
        raise invalid(FIELD, name, f"The policy's VMs are in {policy.zone}, not in {zone}.")

    if topology:
        size = math.prod(map(int, topology.split("x"))) // (machine.gpus or machine.tpu_chips)
    elif distance == 2 and machine.family == "a3":
        size = MAX_A3_VMS_IN_A_BLOCK
    else:
        size = MAX_VMS[distance]
    policy.members.limit = min(size, resource.get("groupPlacementPolicy", {}).get("vmCount", size))

    def full() -> ApiError:
        return invalid(FIELD, name, f"The policy holds at most {policy.members.limit} VMs.")

    return Claim(policy.members, 1, full, outlasts_stop=True)


def _shape(policy: Json) -> tuple[int | None, str | None]:
    if workload := policy.get("workloadPolicy"):
        distance = WORKLOAD_DISTANCES.get(workload.get("maxTopologyDistance"))
        return distance, workload.get("acceleratorTopology")
    placement = policy.get("groupPlacementPolicy", {})
    return placement.get("maxDistance"), placement.get("gpuTopology")
