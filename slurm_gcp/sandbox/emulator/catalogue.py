"""Machine types, with the sizes that Google publishes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from slurm_gcp.sandbox.emulator.wire import Json, link

ARM_FAMILIES = {"t2a", "c4a", "a4x"}
SHARED_CORE = {"e2-micro": 1, "e2-small": 2, "e2-medium": 4}
CUSTOM = re.compile(r"(?:(?:e2|n2|n2d|n4)-)?custom-([1-9]\d{0,2})-([1-9]\d{2,6})(?:-ext)?")

# Family: (vCPU counts, GB per vCPU for each kind).
REGULAR: dict[str, tuple[tuple[int, ...], dict[str, float]]] = {
    "e2": ((2, 4, 8, 16, 32), {"standard": 4, "highmem": 8, "highcpu": 1}),
    "n1": ((1, 2, 4, 8, 16, 32, 64, 96), {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9}),
    "n2": ((2, 4, 8, 16, 32, 48, 64, 80, 96, 128), {"standard": 4, "highmem": 8, "highcpu": 1}),
    "n2d": (
        (2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224),
        {"standard": 4, "highmem": 8, "highcpu": 1},
    ),
    "n4": ((2, 4, 8, 16, 32, 48, 64, 80), {"standard": 4, "highmem": 8, "highcpu": 2}),
    "c2": ((4, 8, 16, 30, 60), {"standard": 4}),
    "c2d": ((2, 4, 8, 16, 32, 56, 112), {"standard": 4, "highmem": 8, "highcpu": 2}),
    "c3": ((4, 8, 22, 44, 88, 176), {"standard": 4, "highmem": 8, "highcpu": 2}),
    "c3d": ((4, 8, 16, 30, 60, 90, 180, 360), {"standard": 4, "highmem": 8, "highcpu": 2}),
    "c4": ((2, 4, 8, 16, 32, 48, 96, 192), {"standard": 3.75, "highmem": 7.75, "highcpu": 2}),
    "c4a": ((1, 2, 4, 8, 16, 32, 48, 64, 72), {"standard": 4, "highmem": 8, "highcpu": 2}),
    "t2a": ((1, 2, 4, 8, 16, 32, 48), {"standard": 4}),
    "t2d": ((1, 2, 4, 8, 16, 32, 48, 60), {"standard": 4}),
    "h3": ((88,), {"standard": 4}),
    "h4d": ((192,), {"standard": 3.75, "highmem": 7.75}),
}
NOT_SOLD = re.compile(r"e2-highmem-32|n1-high...-1|n2-highcpu-128|n2d-highmem-(128|224)")
IRREGULAR_GB = {
    "n2-highmem-128": 864,
    "c4-standard-2": 7,
    "c4-highmem-2": 15,
    **{f"c3d-highcpu-{cpus}": cpus // 30 * 59 for cpus in (30, 60, 90, 180, 360)},
}
TPU_HOSTS = {
    "ct5p-hightpu-4t": (208, 448),
    "ct6e-standard-1t": (44, 176),
    "ct6e-standard-4t": (180, 720),
    "ct6e-standard-8t": (360, 1440),
    "tpu7x-standard-4t": (224, 960),
}
G2_GPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}


@dataclass(frozen=True)
class MachineType:
    name: str
    cpus: int
    memory_gb: float
    gpu_type: str = ""
    gpus: int = 0
    local_ssds: int = 0
    tpu_chips: int = 0

    @property
    def family(self) -> str:
        family = self.name.partition("-")[0]
        return "n1" if family == "custom" else family

    @property
    def can_migrate(self) -> bool:
        return not (self.gpus or self.tpu_chips) and self.family not in ("h3", "h4d")

    def as_resource(self, zone_path: str) -> Json:
        resource = {
            "kind": "compute#machineType",
            "name": self.name,
            "description": f"{self.cpus} vCPUs, {self.memory_gb:g} GB RAM",
            "guestCpus": self.cpus,
            "memoryMb": int(self.memory_gb * 1024),
            "isSharedCpu": self.name in SHARED_CORE,
            "architecture": "ARM64" if self.family in ARM_FAMILIES else "X86_64",
            "zone": zone_path.rpartition("/")[2],
            "selfLink": link(f"{zone_path}/machineTypes/{self.name}"),
        }
        if self.gpus:
            resource["accelerators"] = [
                {"guestAcceleratorType": self.gpu_type, "guestAcceleratorCount": self.gpus}
            ]
        if self.tpu_chips:
            resource["accelerators"] = [
                {"guestAcceleratorType": self.family, "guestAcceleratorCount": self.tpu_chips}
            ]
        if self.local_ssds:
            bundled = {"defaultInterface": "NVME", "partitionCount": self.local_ssds}
            resource["bundledLocalSsds"] = bundled
        return resource


def _predefined() -> Iterator[MachineType]:
    for name, memory_gb in SHARED_CORE.items():
        yield MachineType(name, 2, memory_gb)
    for family, (sizes, kinds) in REGULAR.items():
        for kind, gb_per_cpu in kinds.items():
            for cpus in sizes:
                name = f"{family}-{kind}-{cpus}"
                if not NOT_SOLD.fullmatch(name):
                    yield MachineType(name, cpus, IRREGULAR_GB.get(name, cpus * gb_per_cpu))
    yield MachineType("c3-standard-8-lssd", 8, 32, local_ssds=2)
    yield MachineType("c4d-standard-8", 8, 31)
    for cpus, gpus in G2_GPUS.items():
        yield MachineType(f"g2-standard-{cpus}", cpus, cpus * 4, "nvidia-l4", gpus)
    for n in (1, 2, 4, 8):
        yield MachineType(f"a2-highgpu-{n}g", 12 * n, 85 * n, "nvidia-tesla-a100", n)
        yield MachineType(f"a2-ultragpu-{n}g", 12 * n, 170 * n, "nvidia-a100-80gb", n, n)
        yield MachineType(f"a3-highgpu-{n}g", 26 * n, 234 * n, "nvidia-h100-80gb", n, 2 * n)
    yield MachineType("a2-megagpu-16g", 96, 1360, "nvidia-tesla-a100", 16)
    yield MachineType("a3-megagpu-8g", 208, 1872, "nvidia-h100-mega-80gb", 8, 16)
    yield MachineType("a3-ultragpu-8g", 224, 2952, "nvidia-h200-141gb", 8, 32)
    yield MachineType("a4-highgpu-8g", 224, 3968, "nvidia-b200", 8, 32)
    yield MachineType("a4x-highgpu-4g", 140, 884, "nvidia-gb200", 4)
    for name, (cpus, memory_gb) in TPU_HOSTS.items():
        yield MachineType(name, cpus, memory_gb, tpu_chips=int(name[-2]))


PREDEFINED = {machine.name: machine for machine in _predefined()}


def find_machine_type(name: str) -> MachineType | None:
    if (custom := CUSTOM.fullmatch(name)) and int(custom[2]) % 256 == 0:
        return MachineType(name, int(custom[1]), int(custom[2]) / 1024)
    return PREDEFINED.get(name)
