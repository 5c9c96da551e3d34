"""What a trial launch showed, as findings."""

from collections.abc import Iterator
from dataclasses import replace

from slurm_gcp import clock
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.text import clock_time, duration, one_line, vm_kind
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.permissions import GRANT, WIDEN_SCOPES
from slurm_gcp.trial.assumptions import Assumptions
from slurm_gcp.trial.result import Step, StepFailed, TrialResult

# While one of these has failed, a VM could not be made, or could not be deleted again.
PREREQUISITES = frozenset(
    {"slurm-conf", "slurm", "hooks", "hook-python", "hook-config"}
    | {"credentials", "cloud", "permissions", "folders"}
)

LAST_LAUNCH = "doctor/launch"
DOING: dict[Step, str] = {
    "submit": "submitting a job",
    "resume": "waiting for Slurm to call resume",
    "create": "waiting for the VM",
    "boot": "waiting for the VM to start",
    "register": "waiting for slurmd to register",
    "job": "waiting for the job to run",
    "delete": "cleaning up, which can take a few minutes",
}

# What we rely on, and what follows if it is not so. With the rest we are right either way.
_RELIED_ON = {
    "keeps_to_listed_zones": "A VM was made outside the zones that its request listed. Give each "
    "nodeset one zone, or use fallback entries of one zone each.",
    "lists_inserts_by_user": "The operation of a single VM could not be found, so a failed launch "
    "may not name its cause.",
}
_CONSOLE_LINES = 10
_BY_CAUSE = {
    Cause.QUOTA: "Ask for more of that quota under IAM & Admin > Quotas, or use a smaller VM.",
    Cause.STOCKOUT: "Nothing may be wrong. Try again later, or allow more zones.",
    Cause.PREEMPTION: "Nothing may be wrong, since a Spot VM can go at any time. Try again.",
    Cause.PERMISSION: GRANT,
    Cause.LIMIT: "Try again when other VMs have ended, or raise that limit.",
    Cause.CONFLICT: "Delete or rename the VM that has the node's name.",
    Cause.TRANSIENT: "Try again. If it repeats, read resume.log.",
}
_BY_STEP: dict[Step, str] = {
    "submit": "See `slurm-gcp status` and `sinfo`. If jobs need an account or a QOS, set "
    "SBATCH_ACCOUNT or SBATCH_QOS, and run doctor as a user who has it.",
    "resume": "Look for ResumeProgram in slurmctld's log, and read resume.log.",
    "create": "Correct what the message names, in the template or in config.yaml.",
    "boot": "Check that the image boots on this machine type.",
    "register": "Check that the image starts slurmd with the cluster's key, and that VMs reach "
    "SlurmctldPort on this host; see docs/node-images.md. If it is only slow, raise ResumeTimeout.",
    "job": "Check that this host reaches SlurmdPort on the VMs, that they have the same user ids, "
    "and that the prolog works there.",
    "delete": "Read suspend.log. `slurm-gcp suspend NODE` deletes a VM that is left.",
}


def findings(result: TrialResult) -> Iterator[Finding]:
    trial, vm = result.trial, result.vm
    check = Check("launch", trial.subject)
    if trial.obstacle:
        yield check.unknown(f"It was not tried: {trial.obstacle}", "Fix that, and try again.")
    for failure in result.failures:
        message = f"The step `{failure.step}` failed. {_sentence(str(failure))}"
        failed = check.failed(message, _remedy(failure, trial.entry))
        on_the_way_up = failure.step in ("boot", "register")
        yield replace(failed, console=_last_lines(result.console)) if on_the_way_up else failed
    if result.passed:
        kind = f" ({vm_kind(vm.machine_type, vm.model)} in {vm.zone})" if vm else ""
        times = ", ".join(f"{step} {duration(took)}" for step, took in result.seconds.items())
        yield check.ok(f"{result.node}{kind} ran a job: {times}")
    if result.taken_over:
        yield check.warning(
            f"Slurm gave {result.node} to another job, so its VM was left alone.",
            "Nothing: it is deleted when it has been idle for SuspendTime.",
        )


def assumed(assumptions: Assumptions) -> Iterator[Finding]:
    for name, value in assumptions.seen.items():
        check = Check("assumption", name)
        if name in _RELIED_ON and not value:
            fix = "Please report it, with the file from `slurm-gcp doctor --bundle FILE`."
            yield check.warning(_RELIED_ON[name], fix)
        else:
            yield check.ok(str(value))
    check = Check("assumption", "probe")
    if assumptions.obstacle:
        yield check.unknown(
            f"Not all were settled: {assumptions.obstacle}", "Nothing: launches do not need it."
        )
    if assumptions.vms_left:
        yield check.failed(
            f"These VMs may be left: {', '.join(assumptions.vms_left)}.",
            "Delete them, or wait: each deletes itself after ten minutes.",
        )


def dated(details: Json) -> Json:
    return {"time": clock_time(clock.now()), **details}


def as_json(result: TrialResult) -> Json:
    trial, offering = result.trial, result.trial.offering
    failure = result.failures[0] if result.failures else None
    made = result.vm or offering
    return {
        "nodeset": trial.nodeset.nodeset_name,
        "entry": trial.entry,
        "machine_type": made.machine_type if made else None,
        "provisioning_model": made.model if made else None,
        "hourly": trial.hourly,
        "node": result.node or None,
        "zone": result.vm.zone if result.vm else None,
        "job": result.job,
        "passed": result.passed,
        "seconds": {step: round(took, 1) for step, took in result.seconds.items()},
        "failed_step": failure.step if failure else None,
        "cause": failure.cause if failure else None,
        "message": str(failure) if failure else trial.obstacle or None,
    }


def _last_lines(console: str) -> tuple[str, ...]:
    lines = [*filter(None, (one_line(line, 300) for line in console.splitlines()))]
    return tuple(lines[-_CONSOLE_LINES:])


def _remedy(failure: StepFailed, entry: int) -> str:
    if "authentication scopes" in str(failure):
        return WIDEN_SCOPES
    if failure.cause is Cause.INVALID and entry:
        return f"Correct fallback entry {entry}, or remove it. Launches would pass over it."
    return (failure.cause and _BY_CAUSE.get(failure.cause)) or _BY_STEP[failure.step]


def _sentence(words: str) -> str:
    # A node's name or a command keeps its case.
    first = words.partition(" ")[0]
    return (first.capitalize() + words[len(first) :]) if first in ("no", "it", "the") else words
