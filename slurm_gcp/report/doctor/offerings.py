"""What a nodeset asks of the cloud, against what the cloud has said. Pure."""

import ipaddress
import re
from collections.abc import Mapping

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import FutureReservation, Json, Reservation, Template, last_segment
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.text import clock_time, counted, duration, some_of, vm_kind
from slurm_gcp.nodes import pauses
from slurm_gcp.policy import machine_series, placement
from slurm_gcp.report.doctor.finding import Check, Finding

# Compute Engine keeps this many addresses of each subnetwork.
_RESERVED_ADDRESSES = 4
# Machine types that take a placement policy, but not at this distance.
_NOT_AT_DISTANCE = {1: ("a3-highgpu", "a3-megagpu", "a4-"), 3: ("a3-ultragpu",)}
# The options of cifs and ceph that hold a password. In cifs, ",," stands for a comma.
SECRET_OPTION = re.compile(r"\b(pass|password2?|secret)=(,,|[^,])+|\buser(name)?=[^,%]*%(,,|[^,])+")
_LEAST_QUEUE_TIME = 3600
_NEW_TEMPLATE = "Point instance_template at a copy"


def template(check: Check, configured: Template) -> Finding:
    disks = configured.properties.get("disks") or ()
    if not any(disk.get("boot") for disk in disks):
        return check.failed("It has no boot disk.", f"{_NEW_TEMPLATE} that has one.")
    if any("initializeParams" in disk and not disk.get("autoDelete") for disk in disks):
        return check.warning(
            "A disk of it outlives its VM. It goes on costing money, and its name is in the way "
            "of the node's next VM.",
            f"{_NEW_TEMPLATE} whose disks have autoDelete.",
        )
    return check.ok(vm_kind(configured.machine_type, configured.model))


def unsold(check: Check, nodeset: Nodeset, offering: Offering) -> Finding | None:
    """Find a combination that Compute Engine refuses whatever its stock."""
    machine, own = offering.machine_type, offering.configured.properties
    if disk_type := machine_series.unusable_disk_type(offering.configured, machine):
        copy = "Give the entry an instance_template" if offering.entry else _NEW_TEMPLATE
        return check.failed(
            f"{machine} cannot use the template's {disk_type} disk.",
            f"{copy} whose disks are hyperdisk-balanced.",
        )
    names_one = (own.get("reservationAffinity") or {}).get("values") and not offering.unreserved
    reserved = offering.reservation or names_one
    on_demand = offering.model == "STANDARD" and not reserved and not nodeset.dws_flex.enabled
    if on_demand and not machine_series.is_sold_on_demand(machine):
        return check.failed(
            f"{machine} is not sold as a standard VM.", "Use a reservation, Spot or dws_flex."
        )
    if offering.model == "FLEX_START" and not machine_series.takes_flex_start(
        machine, offering.gpus
    ):
        return check.failed(
            f"Flex-start is for H4D and GPU machine types other than A4X, and not for {machine}.",
            "Use such a machine type, or remove dws_flex.",
        )
    return None


def exposed_passwords(metadata: Mapping[str, str]) -> Finding | None:
    mounts = (metadata.get(key, "") for key in ("slurm_gcp_mounts", "slurm_gcp_key_mount"))
    rows = [row for table in mounts for row in table.splitlines() if SECRET_OPTION.search(row)]
    if not rows:
        return None
    return Check("mounts", some_of([row.split()[0] for row in rows])).failed(
        "Its mount_options hold a password, which any job can read in its VM's metadata.",
        "Put the password in a file of the image that only root can read, name that with "
        "credentials=FILE, and change the password.",
    )


def subnetwork(check: Check, nodeset: Nodeset, found: Json, configured: Template) -> Finding:
    interface = (configured.properties.get("networkInterfaces") or [{}])[0]
    # The nodeset's key gives only the region. It is the template that connects a VM.
    key = "subnetwork" if interface.get("subnetwork") else "network"
    used = _relative(interface.get(key) or "")
    named = nodeset.subnetwork if key == "subnetwork" else _relative(found.get("network", ""))
    if used and used not in (named, last_segment(named)) and not named.endswith(f"/{used}"):
        problem = f"The template puts VMs in {used}, not in {named}."
        fix = "Make the template and the nodeset's subnetwork agree."
        elsewhere = "regions/" in used and f"regions/{nodeset.region}/" not in used
        return check.failed(problem, fix) if elsewhere else check.warning(problem, fix)
    if cidr := found.get("ipCidrRange"):
        room = ipaddress.ip_network(cidr, strict=False).num_addresses - _RESERVED_ADDRESSES
        if room < nodeset.size:
            return check.warning(
                f"{cidr} has {room:,} addresses, too few for {nodeset.nodeset_name}.",
                "Widen it with `gcloud compute networks subnets expand-ip-range`.",
            )
    return check.ok(f"{cidr or 'IPv6'} in {nodeset.region}")


def _relative(link: str) -> str:
    return f"projects/{link.partition('projects/')[2]}" if "projects/" in link else link


def compact_placement(nodeset: Nodeset, offering: Offering) -> Finding:
    check, machine = Check("placement", nodeset.nodeset_name), offering.machine_type
    distance = nodeset.placement_max_distance
    if offering.reservation and not offering.compact:
        return check.ok("the reservation decides it")
    if nodeset.queues_for_capacity and not offering.compact:
        return check.warning(
            f"Flex-start places only A4, A3 Ultra and H4D compactly, and not {machine}.",
            "Remove enable_placement.",
        )
    at = f" at placement_max_distance {distance}" if distance else ""
    problem = f"{machine} cannot be placed compactly{at}"
    fix = (
        f"Use another machine type, or remove {'the distance' if distance else 'enable_placement'}."
    )
    if not offering.compact:
        return check.warning(f"{problem}, so its VMs are launched with no placement.", fix)
    if machine.startswith(_NOT_AT_DISTANCE.get(distance or 0, ())):
        return check.failed(f"{problem}.", fix)
    size = placement.policy_size(nodeset, machine, offering.gpus)
    return check.ok(f"up to {counted(size, 'VM')} in a group")


def reservation(nodeset: Nodeset, offering: Offering, held: Reservation, ours: int) -> Finding:
    """`ours` is how many of the nodeset's VMs are in it now."""
    check = Check("reservation", held.name.partition("reservations/")[2])
    if offering.model == "SPOT":
        return check.failed("Spot VMs cannot use it.", f"{_NEW_TEMPLATE} that is not Spot.")
    if not held.readable:
        return check.unknown(
            "It may not be read. Launches will name it all the same, which may well work.",
            "Ask its owner for compute.reservations.get, so that its size and policy are known.",
        )
    if held.machine_type not in ("", offering.machine_type):
        return check.failed(
            f"It holds {held.machine_type}, not {offering.machine_type}.",
            "Use the reserved machine type, or another reservation.",
        )
    if held.status not in ("READY", "DEGRADED"):
        return check.failed(f"It is {held.status}.", "Wait until it is READY, or use another.")
    if held.capacity is None:
        return check.unknown("It does not count in VMs.", "Look at its use in the console.")
    room = max(0, held.capacity - held.in_use + ours)
    words = f"room for {room:,} of the {counted(nodeset.size, 'node')} of {nodeset.nodeset_name}"
    if not held.specific:
        return check.ok(f"{words}; it is not specific, so VMs use it without naming it")
    problem = f"It is {held.status}, with {words}."
    if nodeset.fallback:
        if room and held.status == "READY":
            return check.ok(words)
        return check.warning(problem, "Free some of it, or rely on the fallback entries.")
    fix = "Enlarge it, lower the node count, or add a fallback entry with `reservation_name: none`."
    if not room:
        return check.failed(problem, fix)
    return check.warning(problem, fix) if room < nodeset.size else check.ok(words)


def window(future: FutureReservation, now: float, not_checked: tuple[str, ...]) -> Finding:
    check, closed_reason = Check("future-reservation", future.name), pauses.by_window(future, now)
    fix = "Name another future_reservation, or remove the nodeset."
    if closed_reason is None:
        return check.ok(f"open until {clock_time(future.end)}")
    if future.called_off:
        return check.failed(f"Its status is {future.status}.", fix, not_checked)
    problem = f"Its nodes take no jobs: {closed_reason}."
    if now >= future.end:
        return check.failed(problem, fix, not_checked)
    return check.warning(problem, "Wait. Sync opens the nodes by itself.", not_checked)


def flex_start(nodeset: Nodeset, configured: Template, resume_timeout: int) -> Finding:
    check = Check("flex-start", nodeset.nodeset_name)
    if not nodeset.queues_for_capacity:
        if configured.model == "SPOT":
            problem = "The template is Spot, so its VMs can be taken back before their time is up."
            return check.warning(problem, f"{_NEW_TEMPLATE} that is not Spot.")
        return check.ok("a bulk insert with a lifetime, which does not queue")
    if resume_timeout < _LEAST_QUEUE_TIME:
        problem = f"Capacity may take hours, and Slurm gives up after {duration(resume_timeout)}."
        return check.warning(problem, "Set ResumeTimeout=65535 on the partition.")
    return check.ok(f"nodes wait up to {duration(resume_timeout)}")
