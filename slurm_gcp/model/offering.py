"""Ways to get a VM for a node, and what we remember when one runs out."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from more_itertools import map_reduce
from msgspec import Struct
from msgspec.structs import replace

from slurm_gcp.model.cloud import Instance, MachineType, Reservation, Template, family_of
from slurm_gcp.model.text import vm_kind


class Stock(NamedTuple):
    """A kind of VM in one zone: the narrowest thing that can run out."""

    machine_type: str
    zone: str
    model: str
    reservation: str = ""
    attached_gpu: str = ""
    compact: bool = False


class Offering(Struct, frozen=True):
    template: Template
    # The template as the nodeset's raw properties leave it.
    configured: Template
    machine_type: str
    model: str
    zones: tuple[str, ...]
    reservation: Reservation | None = None
    # Whether a fallback entry asked to do without the reservation, the template's too.
    unreserved: bool = False
    # Whether our placement policy goes on it.
    compact: bool = False
    # 0 for the nodeset as configured, otherwise the number of the fallback entry.
    entry: int = 0
    # None when the machine type could not be read, which only a limit minds.
    machine: MachineType | None = None
    # Whether its static nodes' VMs are made by the site's managed groups.
    in_groups: bool = False
    # Other machine types that the same call lets the cloud choose from, best first.
    alternatives: tuple["Offering", ...] = ()

    @property
    def family(self) -> str:
        return family_of(self.machine_type)

    @property
    def vcpus(self) -> int:
        return self.machine.vcpus if self.machine else 0

    @property
    def gpus(self) -> int:
        built_in = self.machine.gpus if self.machine else 0
        return built_in or self.configured.gpus_on(self.machine_type)[1]

    def of_type(self, machine_type: str) -> "Offering":
        """Return the one among this and its alternatives that gave a VM of this type."""
        others = (other for other in self.alternatives if other.machine_type == machine_type)
        return next(others, replace(self, alternatives=()))

    def sort_out(self, made: Iterable[Instance]) -> Iterator[tuple["Offering", list[Instance]]]:
        for machine_type, alike in map_reduce(made, lambda vm: vm.machine_type).items():
            yield self.of_type(machine_type), alike

    def stock(self, zone: str) -> Stock:
        reservation = self.reservation.name if self.reservation else ""
        gpu, _ = self.configured.gpus_on(self.machine_type) if self.family == "n1" else ("", 0)
        return Stock(self.machine_type, zone, self.model, reservation, gpu, self.compact)

    @property
    def kind(self) -> str:
        reserved = f" from {self.reservation.short_name}" if self.reservation else ""
        return vm_kind(self.machine_type, self.model) + reserved

    def __str__(self) -> str:
        others = "".join(f" or {other.machine_type}" for other in self.alternatives)
        return f"{self.kind}{others} in {', '.join(self.zones)}"


class Shortage(Struct, frozen=True):
    """A request for `size` VMs failed. That says nothing about a smaller one."""

    stock: Stock
    size: int
    kind: Literal["stockout", "quota"]
    until: float
    message: str
