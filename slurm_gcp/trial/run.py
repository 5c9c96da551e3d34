"""Submit a job for one powered-down node, and watch Slurm and the hooks do the rest."""

from collections.abc import Callable
from contextlib import suppress

from slurm_gcp import clock
from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, SlurmError
from slurm_gcp.model.text import duration
from slurm_gcp.nodes import trial_jobs
from slurm_gcp.provision import vms
from slurm_gcp.site import Site
from slurm_gcp.trial.clean_up import clean_up, pause
from slurm_gcp.trial.plan import Trial
from slurm_gcp.trial.result import Step, StepFailed, TrialResult

# Seconds that a healthy site needs at most. Slurm starts a job on a 30 s tick.
_TO_SCHEDULE, _TO_CALL_HOOK, _TO_RUN_JOB = 120, 60, 180
_TO_COME_BACK = 1800
# We give up this long before Slurm would, so that the node is not left down.
_BEFORE_RESUME_TIMEOUT = 5
_CONSOLE_BYTES, _CONSOLE_INTERVAL = 16_384, 10
_BOOT_FAILED = "slurm-gcp: BOOT FAILED"
_UNFINISHED = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")


def run_trial(site: Site, trial: Trial, on_step: Callable[[Step], None]) -> TrialResult:
    """Whatever happens, an interrupt included, the job and the VM are gone when this ends."""
    result = TrialResult(trial)
    name = slurm_texts.trial_job_name(trial.entry, site.invocation)
    try:
        try:
            _Watch(site, result, name).follow(on_step)
        except StepFailed as failure:
            result.failures.append(failure)
        on_step("delete")
        clean_up(site, result, name)
    except BaseException:
        on_step("delete")
        clean_up(site, result, name)
        raise
    return result


class _Watch:
    def __init__(self, site: Site, result: TrialResult, job_name: str) -> None:
        self._site = site
        self._result = result
        self._job_name = job_name
        self._nodeset = result.trial.nodeset
        self._resume_timeout = site.resume_timeout(self._nodeset)
        self._console_read = float("-inf")
        self._job = Job(0, "")

    def follow(self, on_step: Callable[[Step], None]) -> None:
        on_step("submit")
        try:
            self._submit()
        except SlurmError as error:
            raise StepFailed("submit", str(error)) from None
        self._until("submit", self._is_placed, _TO_SCHEDULE)
        last_moment = clock.monotonic() + self._resume_timeout - _BEFORE_RESUME_TIMEOUT
        steps: dict[Step, Callable[[], bool]] = {
            "resume": self._hook_ran,
            "create": self._has_vm,
            "boot": self._is_running,
            "register": self._has_registered,
            "job": lambda: self._job.state == "COMPLETED",
        }
        for step, is_done in steps.items():
            on_step(step)
            left = last_moment - clock.monotonic()
            limits = {"resume": min(left, _TO_CALL_HOOK), "job": _TO_RUN_JOB}
            self._until(step, is_done, limits.get(step, left))

    def _submit(self) -> None:
        site, result = self._site, self._result
        result.node = _free_node(site, self._nodeset)
        partition = site.config.partitions_of(self._nodeset.nodeset_name)[0].partition_name
        lifetime = _TO_SCHEDULE + self._resume_timeout + _TO_RUN_JOB
        result.job = trial_jobs.submit(site, self._job_name, partition, result.node, lifetime)

    def _until(self, step: Step, is_done: Callable[[], bool], limit: float) -> None:
        started, silence = clock.monotonic(), ""
        while True:
            try:
                (self._job,) = self._site.slurm.jobs(states="all", ids=[self._result.job or 0])
                # A quick job may be over between two looks.
                if is_done() or self._job.state == "COMPLETED":
                    self._result.seconds[step] = clock.monotonic() - started
                    return
                self._check_job(step)
                silence = ""
            except SlurmError as error:
                silence = f" {error}"
            except ValueError:
                raise StepFailed(step, "Slurm no longer knows the job.") from None
            if clock.monotonic() - started > limit:
                raise StepFailed(step, self._overdue(step, duration(limit)) + silence)
            pause(started)

    def _check_job(self, step: Step) -> None:
        job = self._job
        if stated := slurm_texts.read(slurm_texts.our_text(job.admin_comment)):
            # Resume may have come and gone before we saw the job placed.
            failed: Step = "create" if step in ("submit", "resume") else step
            raise StepFailed(failed, stated.message, stated.cause)
        if job.state not in _UNFINISHED:
            raise StepFailed(step, f"Job {job.id} ended as {job.state} ({job.reason}).")

    def _overdue(self, step: Step, waited: str) -> str:
        job, node = self._job, self._result.node
        return {
            "submit": f"Slurm has not given job {job.id} its node in {waited}: {job.reason}.",
            "resume": f"Slurm gave job {job.id} its node, and no resume was recorded in {waited}.",
            "create": f"{node} has no VM after {waited}.",
            "boot": f"The VM is not running after {waited}.",
            "register": f"The VM has run for {waited}, and its slurmd has not registered.",
            "job": f"{node} is up, and job {job.id} is still {job.state} after {waited}.",
        }[step]

    def _is_placed(self) -> bool:
        return self._job.state != "PENDING"

    def _hook_ran(self) -> bool:
        return bool(self._site.state.events.of_job(str(self._job.id)))

    def _has_vm(self) -> bool:
        return self._look_at_vm() is not None

    def _is_running(self) -> bool:
        vm = self._look_at_vm()
        return vm is not None and vm.status == "RUNNING"

    def _has_registered(self) -> bool:
        result = self._result
        node = self._site.slurm.nodes([result.node])[result.node]
        if node.invalid:
            raise StepFailed("register", f"Slurm refused the node: {node.reason}.")
        if node.up and not node.down:
            return True
        if result.vm and clock.monotonic() - self._console_read >= _CONSOLE_INTERVAL:
            # Read as we go, because a VM that has failed is soon deleted.
            self._console_read = clock.monotonic()
            with suppress(CloudError):
                result.console = self._site.cloud.instances.console(result.vm, _CONSOLE_BYTES)
        if _BOOT_FAILED in result.console:
            raise StepFailed("register", "The startup script gave up.")
        return False

    def _look_at_vm(self) -> Instance | None:
        found, _ = vms.of_nodes(self._site, [self._result.node])
        # One that is stopped was preempted at its start, or is the node's previous VM.
        vm = next((vm for vm in found if vms.is_ours(self._site, vm) and not vm.stopped), None)
        self._result.vm = vm or self._result.vm
        return vm


def _free_node(site: Site, nodeset: Nodeset) -> str:
    """Choose the node that Slurm would choose last. An earlier trial's may be on its way back."""
    names = node_names(site.config, nodeset)[nodeset.node_count_static :]
    started = clock.monotonic()
    while True:
        known = site.slurm.nodes(names)
        nodes = [known[name] for name in reversed(names) if name in known]
        # A job must not run into a reservation that is about to start, either.
        soon = clock.now() + _TO_COME_BACK
        reservations = (held for held in site.slurm.reservations() if held.start < soon)
        reserved = {name for held in reservations if held.end > clock.now() for name in held.nodes}
        usable = [node for node in nodes if not (node.out_of_service or node.name in reserved)]
        if free := next((node.name for node in usable if node.off), None):
            return free
        returning = any(node.going_down or node.told_to_go for node in usable)
        if not returning or clock.monotonic() - started > _TO_COME_BACK:
            raise StepFailed("submit", "No dynamic node is powered down and free to be used.")
        pause(started)
