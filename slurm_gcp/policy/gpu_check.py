"""The check of a VM's GPUs at boot: its metadata, and what it leaves on the console. Pure."""

import re
from typing import NamedTuple

from slurm_gcp.model.offering import Offering
from slurm_gcp.model.text import one_line

SCRIPT = "slurm_gcp_gpu_check"
GPUS = "slurm_gcp_gpus"
# The guest agent and systemd go on writing after the script has ended.
CONSOLE_BYTES = 64 * 1024
_FAILED = re.compile(r"slurm-gcp: BOOT FAILED while checking the GPUs: (faulty hardware: )?(.*)")


class GpuFailure(NamedTuple):
    words: str
    # Otherwise the image may be at fault, and the host must not be reported.
    is_hardware: bool


def expected_gpus(offering: Offering) -> int:
    """Where the cloud chooses the machine type, a VM need only have as many as the smallest."""
    return min(choice.gpus for choice in (offering, *offering.alternatives))


def failure_on(console: str) -> GpuFailure | None:
    found = _FAILED.search(console)
    return GpuFailure(one_line(found[2].strip(), 200), bool(found[1])) if found else None
