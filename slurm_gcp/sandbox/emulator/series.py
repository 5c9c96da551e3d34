"""What a machine series cannot be combined with: disks, GPUs and provisioning models."""

from slurm_gcp.sandbox.emulator.catalogue import MachineType
from slurm_gcp.sandbox.emulator.errors import bad_request, invalid
from slurm_gcp.sandbox.emulator.wire import Json

# Each holds the starts of machine types' names.
HYPERDISK_ONLY = ("n4-", "c4-", "c4a-", "h4d-", "a3-ultra", "a4-", "a4x-")
BALANCED_BY_DEFAULT = ("c3-", "c3d-", "g2-")
HYPERDISK_BY_DEFAULT = (*HYPERDISK_ONLY, "a3-", "h3-")
NO_STANDARD_MODEL = ("a3-ultra", "a4-", "a4x-")
FLEX_START_WORKLOAD_POLICY = ("a4-", "a3-ultra", "h4d-")
SMALLEST_DISK_GB = 10


def new_disks(machine: MachineType, properties: Json) -> list[tuple[str, int]]:
    """The type and size of each persistent disk that is made with a VM."""
    default = "pd-balanced" if machine.name.startswith(BALANCED_BY_DEFAULT) else "pd-standard"
    if machine.name.startswith(HYPERDISK_BY_DEFAULT):
        default = "hyperdisk-balanced"
    return [
        (params.get("diskType") or default, int(params.get("diskSizeGb") or SMALLEST_DISK_GB))
        for disk in properties.get("disks", [])
        if (params := disk.get("initializeParams")) and disk.get("type") != "SCRATCH"
    ]


def check_disk_types(machine: MachineType, properties: Json) -> None:
    newer = machine.name.startswith((*BALANCED_BY_DEFAULT, *HYPERDISK_BY_DEFAULT))
    for disk_type, _ in new_disks(machine, properties):
        no_pd = disk_type.startswith("pd-") and machine.name.startswith(HYPERDISK_ONLY)
        if no_pd or (newer and disk_type == "pd-standard"):
            message = f"{disk_type} disk type cannot be used by {machine.name} machine type."
            raise bad_request(message)


def check_listed_gpus(machine: MachineType, properties: Json) -> None:
    """A machine type's built-in GPUs may be listed, but only exactly."""
    listed = [
        ((gpu.get("acceleratorType") or "").removesuffix("-vws"), gpu.get("acceleratorCount"))
        for gpu in properties.get("guestAccelerators", [])
    ]
    if machine.gpus and listed not in ([], [(machine.gpu_type, machine.gpus)]):
        why = f"{machine.name} has {machine.gpus} of {machine.gpu_type}, and no others."
        raise invalid("resource.guestAccelerators", listed[0][0], why)


def check_model(machine: MachineType, model: str, *, has_gpus: bool, reserved: bool) -> None:
    field = "resource.scheduling.provisioningModel"
    if model == "STANDARD" and not reserved and machine.name.startswith(NO_STANDARD_MODEL):
        raise invalid(field, model, f"{machine.name} is not sold on demand.")
    queues = (has_gpus or machine.family == "h4d") and machine.family != "a4x"
    if model == "FLEX_START" and not queues:
        raise invalid(field, model, f"{machine.name} does not support it.")
