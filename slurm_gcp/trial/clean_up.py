"""The last step of a trial: Slurm powers the node down, and the suspend hook deletes its VM."""

from slurm_gcp import clock
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import SlurmGcpError
from slurm_gcp.model.text import duration
from slurm_gcp.nodes import trial_jobs
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.provision import vms
from slurm_gcp.provision.delete import cancel, delete
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.provision.provisioners import capacity_requests
from slurm_gcp.site import Site
from slurm_gcp.trial.result import StepFailed, TrialResult

_TO_CALL_HOOK, _TO_DELETE = 60, 900


def pause(started: float) -> None:
    """Look often at first, and seldom in a wait that has been long."""
    clock.sleep(min(10, 0.5 + (clock.monotonic() - started) / 30))


def clean_up(site: Site, result: TrialResult, job_name: str) -> None:
    """It may be run again after an interrupt."""
    if not result.node:
        return
    started = clock.monotonic()
    try:
        trial_jobs.cancel(site, job_name)
        _power_down(site, result, job_name)
        if not result.taken_over:
            _wait_for_delete(site, result.node)
            _remove_requests(site, result)
            trial_jobs.give_back(site, result.node)
            result.seconds["delete"] = clock.monotonic() - started
    except StepFailed as failure:
        result.failures.append(failure)
    except SlurmGcpError as error:
        result.failures.append(StepFailed("delete", f"{result.node} may still have a VM: {error}"))


def _power_down(site: Site, result: TrialResult, job_name: str) -> None:
    node, started, calm_looks = result.node, clock.monotonic(), 0
    # Slurm may call resume for a job that was cancelled a moment ago, so one look is not enough.
    while calm_looks < 2:
        resuming = node in claimed(claim for claim in site.state.locks.claims() if claim.alive)
        state = "resuming" if resuming else trial_jobs.power_down(site, node, job_name)
        if state == "taken":
            result.taken_over = True
            return
        calm_looks = calm_looks + 1 if state == "down" else 0
        if clock.monotonic() - started > _TO_DELETE:
            raise StepFailed("delete", f"Slurm has not powered {node} down.")
        pause(started)


def _wait_for_delete(site: Site, node: str) -> None:
    started = clock.monotonic()
    while True:
        found, unknown = vms.of_nodes(site, [node])
        ours = [vm for vm in found if vms.is_ours(site, vm)]
        waited = clock.monotonic() - started
        if not (ours or unknown):
            return
        if waited > _TO_CALL_HOOK and (untouched := [vm for vm in ours if vm.status == "RUNNING"]):
            _delete_for_the_hook(site, untouched)
        if waited > _TO_DELETE:
            why = unknown.get(node) or f"it is still {ours[0].status}"
            raise StepFailed("delete", f"The VM {node} may be left after {duration(waited)}: {why}")
        pause(started)


def _delete_for_the_hook(site: Site, untouched: list[Instance]) -> None:
    name = untouched[0].name
    deletion = delete(site, untouched, Purpose.POWERED_DOWN, wait=_TO_DELETE)
    if why := deletion.failures.get(name) or deletion.left_alone.get(name):
        raise StepFailed("delete", f"The VM {name} is left running: {why}")
    raise StepFailed("delete", f"Suspend did not delete the VM {name}, so doctor has.")


def _remove_requests(site: Site, result: TrialResult) -> None:
    for request in capacity_requests(site, [result.trial.nodeset]):
        if request.job == result.job:
            cancel(site, request, Purpose.POWERED_DOWN, wait=_TO_DELETE)
