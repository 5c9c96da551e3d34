"""The price of a VM, from the Cloud Billing catalogue.

No SKU names a machine type. They are found by their whole descriptions, since custom, flex-start
and sole-tenant SKUs contain the words of the ordinary ones.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from slurm_gcp.model.cloud import Json, MachineType, Template, last_segment
from slurm_gcp.model.prices import HOURS_A_MONTH, Price, Rates, Sku

_PER_HOUR = {
    "h": 1,
    "GiBy.h": 1,
    "GBy.h": 2**30 / 10**9,
    "GiBy.mo": 1 / HOURS_A_MONTH,
    "GBy.mo": 2**30 / 10**9 / HOURS_A_MONTH,
    "mo": 1 / HOURS_A_MONTH,
}
_PLACE = re.compile(r" (?:running )?in .*")
_SERIES: dict[str, tuple[str, ...]] = {
    "n1": ("n1 predefined",),
    "n2d": ("n2d amd",),
    "c2": ("compute optimized",),
    "c2d": ("c2d amd",),
    "t2d": ("t2d amd",),
    "t2a": ("t2a arm",),
    "c4a": ("c4a arm",),
    "m1": ("memory-optimized",),
    "m2": ("memory-optimized",),
    "m3": ("m3 memory-optimized",),
    "m4-ultramem-224": ("m4ultramem224",),
    "a3-megagpu-8g": ("a3plus",),
    "a3-ultragpu-8g": ("a3ultra",),
}
_BILLED_VCPUS = {"e2-micro": 0.25, "e2-small": 0.5, "e2-medium": 1}
# One SKU covers the VM, or with GPUs, each GPU's part of it.
_PRICED_WHOLE = {
    "f1": "micro instance with burstable cpu",
    "g1": "small instance with 1 vcpu",
    "a4": "a4 nvidia b200 (1 gpu slice)",
}
# The GiB a vCPU beyond which a custom type's memory is extended memory.
_USUAL_MEMORY = {"n1": 6.5}
_GPUS = {
    "nvidia-a100-80gb": ("nvidia tesla a100 80gb gpu",),
    "nvidia-h100-mega-80gb": tuple(
        f"nvidia h100 {words} gpu" for words in ("80gb mega", "80gb plus", "mega 80gb")
    ),
    "nvidia-h200-141gb": ("h200 141gb gpu", "nvidia h200 141gb gpu"),
    "nvidia-rtx-pro-6000": ("rtx 6000 96gb", "nvidia rtx 6000 96gb"),
}
_DISKS = {
    "pd-standard": "storage pd",
    "pd-balanced": "balanced pd",
    "pd-ssd": "ssd backed pd",
    "pd-extreme": "extreme pd",
}
# A Hyperdisk Balanced volume has this much performance at no charge.
_FREE_PERFORMANCE = {"iops": 3000, "throughput": 140}
# A template may leave a boot disk's size to its image. Google's own images are at least this.
_LEAST_BOOT_GIB = 10


class _Item(NamedTuple):
    part: str
    quantity: float
    # The descriptions that its SKU may have.
    names: tuple[str, ...]


def rates_by_region(skus: Iterable[Sku], regions: Collection[str]) -> dict[str, Rates]:
    """Where two SKUs of one name cover a region, take the dearer."""
    found: dict[str, Rates] = {region: {} for region in regions}
    for sku in skus:
        if sku.unit in _PER_HOUR:
            name = _PLACE.sub("", " ".join(sku.description.lower().split()))
            for region in found.keys() & sku.regions:
                rates = found[region]
                rates[name] = max(rates.get(name, 0), sku.price * _PER_HOUR[sku.unit])
    return found


def list_price(
    rates: Rates, machine: MachineType, model: str, template: Template, discount: float = 0
) -> Price:
    parts: dict[str, float] = {}
    missing = []
    for item in _items(machine, model, template):
        # A rate of zero is a placeholder: none of these things is free.
        if rate := max((rates.get(name, 0) for name in item.names), default=0):
            parts[item.part] = parts.get(item.part, 0) + item.quantity * rate * (1 - discount)
        elif item.part not in missing:
            missing.append(item.part)
    if missing:
        return Price(None, missing=tuple(missing))
    return Price(sum(parts.values()), "catalogue", tuple(parts.items()))


def priced_fields(disk: Json) -> Json:
    """Return what decides a disk's price. The rest may hold its encryption key."""
    keys = ("diskType", "diskSizeGb", "provisionedIops", "provisionedThroughput")
    given = disk.get("initializeParams") or {}
    return {"type": disk.get("type"), "initializeParams": given and {k: given.get(k) for k in keys}}


def _items(machine: MachineType, model: str, template: Template) -> Iterator[_Item]:
    disks = template.properties.get("disks") or ()
    if whole := _PRICED_WHOLE.get(machine.family):
        names = _machine_names(model, [whole]) + _attached_names(model, [whole])
        yield _Item("machine", machine.gpus or 1, names)
    else:
        yield from _cores_and_memory(machine, model)
        gpu, count = (machine.gpu_model, machine.gpus) if machine.gpus else template.attached_gpus
        if count:
            spellings = _GPUS.get(gpu) or [f"{gpu.replace('-', ' ')} gpu"]
            yield _Item("GPUs", count, _attached_names(model, spellings))
        # A template may list the local SSDs that come with its machine type.
        if partitions := max(machine.local_ssds, sum(map(_is_local, disks))):
            yield _local_ssd(machine.family, model, partitions)
    for disk in disks:
        if not _is_local(disk) and disk.get("initializeParams"):
            yield from _disk(disk["initializeParams"])


def _cores_and_memory(machine: MachineType, model: str) -> Iterator[_Item]:
    family, gib = machine.family, machine.memory_mb / 1024
    stems = _SERIES.get(machine.name) or _SERIES.get(family) or (family,)
    if "custom" in machine.name:
        stems = tuple(f"{stem} custom".removeprefix("n1 predefined ") for stem in stems)

    def names(*endings: str) -> tuple[str, ...]:
        return _machine_names(model, [f"{stem} {ending}" for stem in stems for ending in endings])

    vcpus = _BILLED_VCPUS.get(machine.name, machine.vcpus)
    extended = 0.0
    if machine.name.endswith("-ext"):
        extended = max(0, gib - vcpus * _USUAL_MEMORY.get(family, 8))
    yield _Item("cores", vcpus, names("instance core", "core"))
    yield _Item("memory", gib - extended, names("instance ram", "ram"))
    if extended:
        yield _Item("memory", extended, names("extended instance ram", "extended ram"))
    if family == "m2":
        premium = "memory optimized upgrade premium for memory-optimized instance"
        yield _Item("cores", vcpus, _machine_names(model, [f"{premium} core"]))
        yield _Item("memory", gib, _machine_names(model, [f"{premium} ram"]))


def _machine_names(model: str, names: Iterable[str]) -> tuple[str, ...]:
    prefix = {"SPOT": "spot preemptible ", "FLEX_START": "dws defined duration "}.get(model, "")
    return tuple(prefix + name for name in names)


def _attached_names(model: str, names: Iterable[str]) -> tuple[str, ...]:
    kind = {"SPOT": "spot preemptible", "FLEX_START": "dws defined duration"}.get(model)
    return tuple(f"{name} attached to {kind} vms" if kind else name for name in names)


def _is_local(disk: Json) -> bool:
    kind = last_segment((disk.get("initializeParams") or {}).get("diskType") or "")
    return disk.get("type") == "SCRATCH" or kind == "local-ssd"


def _local_ssd(family: str, model: str, partitions: int) -> _Item:
    own = family in ("c4", "c4a", "c4d")
    name = f"{family} instance local ssd" if own else "ssd backed local storage"
    # Flex-start VMs pay the standard rate for it.
    model = "SPOT" if model == "SPOT" else "STANDARD"
    names = _attached_names(model, [name]) + _machine_names(model, [name])
    return _Item("local SSD", partitions * (3000 if family == "z3" else 375), names)


def _disk(parameters: Json) -> Iterator[_Item]:
    kind = last_segment(parameters.get("diskType") or "pd-standard")
    stem = _DISKS.get(kind) or kind.replace("-", " ")
    gib = int(parameters.get("diskSizeGb") or _LEAST_BOOT_GIB)
    yield _Item("disks", gib, (f"{stem} capacity",))
    for measure, free in _FREE_PERFORMANCE.items():
        provisioned = int(parameters.get(f"provisioned{measure.capitalize()}") or 0)
        if (paid := provisioned - free * (kind == "hyperdisk-balanced")) > 0:
            yield _Item("disks", paid, (f"{stem} {measure}",))
