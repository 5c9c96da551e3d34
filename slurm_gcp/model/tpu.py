"""The kinds of TPU: the TPU API's types, and Compute Engine's machine types that have TPU chips."""

import math
import re
from typing import NamedTuple

# Each host of a slice that has several.
CHIPS_PER_HOST = 4


class _Generation(NamedTuple):
    # Its name in an `accelerator_config`.
    version: str
    # A type's number counts cores up to v5p, and chips in v5e and v6e.
    counted_per_chip: int
    # By the chips of one worker, its vCPUs and GB of memory.
    workers: dict[int, tuple[int, int]]


_GENERATIONS = {
    "v2": _Generation("V2", 2, {4: (96, 334)}),
    "v3": _Generation("V3", 2, {4: (96, 334)}),
    "v4": _Generation("V4", 2, {4: (240, 400)}),
    "v5p": _Generation("V5P", 2, {4: (208, 448)}),
    "v5litepod": _Generation("V5LITE_POD", 1, {1: (24, 48), 4: (112, 192), 8: (224, 384)}),
    "v6e": _Generation("V6E", 1, {1: (44, 176), 4: (180, 720), 8: (180, 1440)}),
}
_FLAT_TOPOLOGIES = frozenset({"1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"})
_TOPOLOGY = re.compile(r"[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}")
_MACHINE_TYPE = re.compile(r"(?:ct\d|tpu\d)[a-z]*-[a-z]+-([1-9])t(?:-[a-z]+)?")


class TpuType(NamedTuple):
    """A type of the TPU API. The sizes are those of one worker."""

    name: str
    workers: int
    vcpus: int
    memory_mb: int


def tpu_type(name: str) -> TpuType | None:
    """
    >>> [tpu_type(name).workers for name in ("v2-8", "v3-32", "v6e-8", "v6e-16")]
    [1, 4, 1, 4]
    """
    parts = re.fullmatch(r"(\w+)-([1-9][0-9]{0,4})", name)
    if not parts or parts[1] not in _GENERATIONS:
        return None
    generation = _GENERATIONS[parts[1]]
    chips, half = divmod(int(parts[2]), generation.counted_per_chip)
    on_a_worker = chips if chips in generation.workers else CHIPS_PER_HOST
    if half or chips % on_a_worker:
        return None
    vcpus, gigabytes = generation.workers[on_a_worker]
    return TpuType(name, chips // on_a_worker, vcpus, gigabytes * 1024)


def configured_type(version: str, topology: str) -> TpuType | None:
    """
    >>> configured_type("V4", "2x2x4").name
    'v4-32'
    """
    for name, generation in _GENERATIONS.items():
        if generation.version == version.upper() and _TOPOLOGY.fullmatch(topology):
            return tpu_type(f"{name}-{chips_in(topology) * generation.counted_per_chip}")
    return None


def is_topology(topology: str) -> bool:
    """Whether TPU slices come in this shape. A GPU domain's, such as 1x72, is not one."""
    is_cube = bool(_TOPOLOGY.fullmatch(topology)) and topology.count("x") == 2
    return topology in _FLAT_TOPOLOGIES or (is_cube and chips_in(topology) % CHIPS_PER_HOST == 0)


def chips_in(topology: str) -> int:
    return math.prod(map(int, topology.split("x")))


def chips_of(machine_type: str) -> int:
    """Return the TPU chips of a Compute Engine machine type.

    >>> chips_of("ct6e-standard-8t"), chips_of("tpu7x-standard-4t"), chips_of("c2-standard-8")
    (8, 4, 0)
    """
    found = _MACHINE_TYPE.fullmatch(machine_type)
    return int(found[1]) if found else 0


def tpu_gres(machine_type: str) -> str:
    """
    >>> tpu_gres("tpu7x-standard-4t"), tpu_gres("c2-standard-8")
    ('tpu:tpu7x:4', '')
    """
    chips = chips_of(machine_type)
    return f"tpu:{machine_type.partition('-')[0]}:{chips}" if chips else ""


def type_link(project: str, zone: str, name: str) -> str:
    """Return what a TPU nodeset has in the place of an instance template."""
    return f"projects/{project}/locations/{zone}/acceleratorTypes/{name}"


def is_type_link(link: str) -> bool:
    return "/acceleratorTypes/" in link
