"""A Compute Engine emulator on loopback."""

from slurm_gcp.sandbox.emulator.api import Call
from slurm_gcp.sandbox.emulator.emulator import Emulator
from slurm_gcp.sandbox.emulator.faults import Fault
from slurm_gcp.sandbox.emulator.switches import Switches

__all__ = ["Call", "Emulator", "Fault", "Switches"]
