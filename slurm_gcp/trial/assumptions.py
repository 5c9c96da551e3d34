"""Settling, for this project, what the emulator can only hold as switches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from slurm_gcp.model.errors import CloudError
from slurm_gcp.provision.probe import Probe, can_probe
from slurm_gcp.site import Site
from slurm_gcp.trial.result import TrialResult


@dataclass(slots=True)
class Assumptions:
    seen: dict[str, object] = field(default_factory=dict)
    # Why the probe did not begin, or ended early.
    obstacle: str = ""
    vms_left: list[str] = field(default_factory=list)


def settle(site: Site, results: Sequence[TrialResult]) -> Assumptions:
    """Probe with the smallest kind of VM that a trial has got."""
    usable = [
        (offering, result.trial.nodeset, result.vm.zone)
        for result in results
        if result.vm and "delete" in result.seconds and (offering := result.trial.offering)
        if can_probe(offering) and offering.machine_type == result.vm.machine_type
    ]
    if not usable:
        return Assumptions(obstacle="no trial got a standard or Spot VM outside a reservation.")
    offering, nodeset, zone = min(usable, key=lambda kind: (kind[0].gpus, kind[0].vcpus))
    found, probe = Assumptions(), Probe(site, nodeset, offering, zone)
    try:
        try:
            for name, value in probe.observations():
                found.seen[name] = value
        except CloudError as error:
            found.obstacle = str(error)
        found.vms_left = probe.clean_up()
    except BaseException:
        probe.clean_up()
        raise
    return found
