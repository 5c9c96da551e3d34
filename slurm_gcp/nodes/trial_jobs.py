"""The job of a trial launch, and its node."""

from typing import Literal

from slurm_gcp.model import slurm_texts
from slurm_gcp.nodes import service
from slurm_gcp.nodes.take_down import take_down
from slurm_gcp.policy.take_down import Target, VmState
from slurm_gcp.site import Site

_MEANT_TO_STAY = (slurm_texts.HELD, slurm_texts.CLOSED)


def submit(site: Site, name: str, partition: str, node: str, lifetime: int) -> int:
    """Submit a job that does nothing. Should we be killed, Slurm drops it after `lifetime`."""
    return site.slurm.submit(
        f"--job-name={name}",
        f"--partition={partition}",
        f"--nodelist={node}",
        f"--deadline=now+{lifetime}",
        "--exclusive",
        "--no-requeue",
        "--time=1",
        "--chdir=/",
        "--output=/dev/null",
        "--wrap=true",
    )


def cancel(site: Site, name: str) -> None:
    """Go by name, because an interrupt may have cost us the id."""
    site.slurm.cancel(job for job in site.slurm.jobs() if job.name == name)


def power_down(site: Site, name: str, job_name: str) -> Literal["down", "going", "taken"]:
    """Take the next step towards a powered-down node, unless another job has been given it."""
    node = site.slurm.nodes([name])[name]
    if node.off or node.going_down:
        return "down"
    jobs = [job for job in site.slurm.jobs() if name in job.nodes]
    if any(job.name != job_name for job in jobs):
        return "taken"
    if node.booting or node.invalid or node.down:
        target = Target(VmState.UNWANTED, slurm_texts.TRIAL_OVER)
        take_down(site, {name: target}, lambda _: "", agreed=[job.id for job in jobs])
    elif node.up and "power_down" not in node.state:
        service.power_down_when_idle(site, [name], slurm_texts.TRIAL_OVER)
    return "going"


def give_back(site: Site, name: str) -> None:
    """Let a node whose VM is gone take jobs at once. On a first day, sync may not be running."""
    node = site.slurm.nodes([name])[name]
    if (node.off or node.going_down) and not node.reason.startswith(_MEANT_TO_STAY):
        service.restore(site, [node], vms_are_gone=True)
