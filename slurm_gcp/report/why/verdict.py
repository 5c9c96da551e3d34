"""Each cause in words, and the verdict that is made of them."""

from typing import NamedTuple

from slurm_gcp.model.cause import Cause


class Explanation(NamedTuple):
    cause: Cause
    # In the words of whoever saw it.
    detail: str
    # Whether a quota or limit would refuse the job even with nothing else in use.
    never_fits: bool = False

    @property
    def clause(self) -> str:
        return self._words[0]

    @property
    def advice(self) -> str:
        return self._words[1]

    @property
    def _words(self) -> tuple[str, str]:
        return (WORDS | _TOO_SMALL if self.never_fits else WORDS)[self.cause]


class Verdict(NamedTuple):
    # A Cause, or else a word for what the job or node is doing.
    cause: str
    sentence: str
    detail: str = ""
    next: str = ""
    # When what comes next is due, if that is known.
    due: float | None = None
    advice: str = ""
    # Trouble that is over, but that cost time.
    earlier: Explanation | None = None


_REOPEN = "then run `slurm-gcp reopen`"
# By cause: what completes "because ...", and what to do.
WORDS = {
    Cause.STOCKOUT: (
        "Compute Engine had no capacity",
        "Nothing, if it can wait. An administrator can allow more zones or `fallback` entries.",
    ),
    Cause.QUOTA: (
        "the project ran out of quota",
        "Wait for other VMs to end, ask for fewer nodes, or have the quota raised.",
    ),
    Cause.LIMIT: (
        "it would go over one of this cluster's limits",
        "Wait for other VMs to end, ask for fewer nodes, or have an administrator raise the limit.",
    ),
    Cause.BUDGET: (
        "a budget does not cover it",
        "Wait for the budget's next period, or have an administrator raise its amount.",
    ),
    Cause.INVALID: (
        "the request for VMs is invalid",
        f"An administrator must fix what the message names (see `slurm-gcp doctor`), {_REOPEN}.",
    ),
    Cause.PERMISSION: (
        "the cluster lacks a permission or credentials in Google Cloud",
        f"An administrator must grant it (`slurm-gcp doctor` checks them all), {_REOPEN}.",
    ),
    Cause.TRANSIENT: (
        "the launch met a temporary error",
        "Nothing, unless it repeats. Then an administrator should read resume.log.",
    ),
    Cause.OUT_OF_TIME: (
        "its launch ran out of time before ResumeTimeout",
        "Nothing: the next launch goes on from there. If it repeats, raise ResumeTimeout.",
    ),
    Cause.CONFLICT: (
        "another VM has the node's name",
        f"An administrator must delete or rename that VM, {_REOPEN}.",
    ),
    Cause.COOLDOWN: (
        "a launch failed in the nodeset a moment ago",
        "An administrator can see the cause with `slurm-gcp status`.",
    ),
    Cause.PAUSE: (
        "an administrator has paused launches",
        "An administrator ends the pause with `slurm-gcp reopen`.",
    ),
    Cause.STOPPED: (
        "most of the nodeset's new VMs failed",
        f"An administrator must read a saved console, fix the image or startup script, {_REOPEN}.",
    ),
    Cause.WINDOW: ("the nodeset is outside its reserved window", "Wait, or use another partition."),
    Cause.CANCELLED: (
        "its flex-start request was cancelled",
        "Nothing: a job that still waits gets a new request.",
    ),
    Cause.LIFETIME: (
        "the VMs that it could use end before its time limit would",
        "Ask for less time, if the job needs less.",
    ),
    Cause.REPLACEMENT: (
        "a VM is being replaced",
        "Nothing. `slurm-gcp status` shows how far the replacement has come.",
    ),
    Cause.BOOT_FAILURE: (
        "a VM failed to boot",
        "An administrator should read the saved console, and check the image and startup script.",
    ),
    Cause.PREEMPTION: (
        "a Spot VM was preempted",
        "Nothing. Work that cannot bear a restart needs a nodeset without Spot VMs.",
    ),
    Cause.VM_LOST: (
        "a VM was stopped or deleted while in use",
        "An administrator can find who or what ended it in the project's audit log.",
    ),
    Cause.RESUME_DIED: (
        "the program that creates its VMs (resume.py) died",
        "If it repeats, an administrator should read resume.log and run `slurm-gcp doctor`.",
    ),
    Cause.DRAIN: (
        "an administrator has taken it out of service",
        "An administrator puts it back with `scontrol update nodename=NODE state=RESUME`.",
    ),
    Cause.HOLD: (
        "a VM is held for debugging",
        "An administrator ends that with `slurm-gcp release`.",
    ),
    Cause.NODE_DOWN: (
        "Slurm has marked a node down",
        "Nothing, if it is a cloud node: sync replaces its VM.",
    ),
}
# In place of the above, where waiting for other VMs to end would make no room.
_TOO_SMALL = {
    Cause.STOCKOUT: (
        "Compute Engine had no capacity for one choice, and a quota is too small for another",
        "Have that quota raised, or ask for fewer nodes. Otherwise it must wait for capacity.",
    ),
    Cause.QUOTA: (
        "the project's quota is too small for the job",
        "Have that quota raised, or ask for fewer nodes. It is too small even with no other VM.",
    ),
    Cause.LIMIT: (
        "the job is larger than one of this cluster's limits",
        "Ask for fewer nodes, or have an administrator raise the limit.",
    ),
}
# These strike one VM. The others would strike the next launch too.
ACCIDENTS = (
    Cause.CANCELLED,
    Cause.BOOT_FAILURE,
    Cause.PREEMPTION,
    Cause.VM_LOST,
    Cause.RESUME_DIED,
)


def because(start: str, trouble: Explanation, then: str) -> Verdict:
    sentence = f"{start} because {trouble.clause}."
    return Verdict(trouble.cause, sentence, trouble.detail, then, advice=trouble.advice)


def after(start: str, trouble: Explanation, what: str = "its last attempt") -> Verdict:
    """Give a failure that is in the past, so that nothing comes next."""
    sentence = f"{start}; {what} failed because {trouble.clause}."
    return Verdict(trouble.cause, sentence, trouble.detail)
