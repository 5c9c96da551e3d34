"""What Google sells with each machine series: disk types and provisioning models. Pure.

A series that is not named here is given the benefit of the doubt.
"""

from collections.abc import Iterator
from typing import NamedTuple

from slurm_gcp.model.cloud import Template, family_of, last_segment

_HYPERDISK_ONLY = frozenset(
    {"a3-ultragpu", "a4", "a4x", "c4", "c4a", "c4d", "g4", "h4d", "m4", "n4", "n4a", "n4d", "x4"}
)
_HYPERDISK_BY_DEFAULT = _HYPERDISK_ONLY | {"a3", "h3", "z3"}
_BALANCED_BY_DEFAULT = frozenset({"c3", "c3d", "g2", "m3"})
_NOT_ON_DEMAND = frozenset({"a3-ultragpu", "a4", "a4x"})
_PLACED_WITH_FLEX_START = frozenset({"a3-ultragpu", "a4", "h4d"})
# A disk with no size takes its image's, and no image is smaller.
_SMALLEST_DISK_GB = 10


class Disk(NamedTuple):
    type: str
    gigabytes: int


def new_disks(template: Template, machine_type: str) -> Iterator[Disk]:
    """Yield the persistent disks that are made with a VM."""
    for disk in template.properties.get("disks") or ():
        parameters = disk.get("initializeParams")
        if parameters is not None and disk.get("type") != "SCRATCH":
            named = last_segment(parameters.get("diskType") or "")
            size = str(parameters.get("diskSizeGb"))
            gigabytes = int(size) if size.isdecimal() else _SMALLEST_DISK_GB
            yield Disk(named or _default_disk_type(machine_type), gigabytes)


def unusable_disk_type(template: Template, machine_type: str) -> str | None:
    """Return a disk type of the template that this machine type refuses."""
    series = _series(machine_type)
    for disk in new_disks(template, machine_type):
        no_pd = series in _HYPERDISK_ONLY and disk.type.startswith("pd-")
        if no_pd or (disk.type == "pd-standard" and disk.type != _default_disk_type(machine_type)):
            return disk.type
    return None


def is_sold_on_demand(machine_type: str) -> bool:
    """Whether it has standard VMs outside a reservation."""
    return _series(machine_type) not in _NOT_ON_DEMAND


def takes_flex_start(machine_type: str, gpus: int) -> bool:
    series = _series(machine_type)
    return series == "h4d" or (gpus > 0 and series != "a4x")


def takes_workload_policy(machine_type: str) -> bool:
    """Whether its flex-start VMs can be placed compactly."""
    return _series(machine_type) in _PLACED_WITH_FLEX_START


def _default_disk_type(machine_type: str) -> str:
    series = _series(machine_type)
    if series in _HYPERDISK_BY_DEFAULT:
        return "hyperdisk-balanced"
    return "pd-balanced" if series in _BALANCED_BY_DEFAULT else "pd-standard"


def _series(machine_type: str) -> str:
    """Return the family, or "a3-ultragpu", which has more in common with A4 than with A3."""
    return "a3-ultragpu" if machine_type.startswith("a3-ultragpu") else family_of(machine_type)
