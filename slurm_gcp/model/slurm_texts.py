"""Every text that we keep in Slurm: nodes' reasons, and our parts of a job's AdminComment.

These texts outlive an upgrade and a lost database, and are all that a job's owner can see. So
whatever a release has written must still be read here.
"""

import re
import time
from string import digits
from typing import NamedTuple

from slurm_gcp.model.cause import CAUSES, Cause
from slurm_gcp.model.comment_parts import part, with_part
from slurm_gcp.model.text import clock_time, one_line

# How a node's reason starts.
OUR_MARK = "slurm-gcp: "
LAUNCH_ERROR = "GCP Error: "
CLOSED = f"{OUR_MARK}closed: "
HELD = f"{OUR_MARK}held for debugging"
SLICE_SHORT = f"{OUR_MARK}a node of its TPU slice is out of service"
NOT_CONFIGURED = f"{OUR_MARK}it has left the configuration"
RECLAIMED = f"{OUR_MARK}reclaimed"
OVER_BUDGET = f"{OUR_MARK}taken by a job whose budget is spent"
MAKING_ROOM = f"{OUR_MARK}making room under a limit"
WARM = f"{OUR_MARK}powered up to be warm"
REPLACING = f"{OUR_MARK}getting a new VM"
TRIAL_OVER = f"{OUR_MARK}the trial of doctor --launch is over"
REPORTING = f"{OUR_MARK}reporting its host as faulty: "
# After the reason with which an administrator asked for that.
NOT_REPORTED = ", but its host could not be reported: "
# Before the reason of a failure that is over. Slurm 24.11 keeps a reason until the next job.
BYGONE = f"{OUR_MARK}was: "
# Sites that come from Google's scripts watch for these words, and have nodes down with them.
_OUR_REASON = re.compile(
    f"{OUR_MARK}|{LAUNCH_ERROR}|(Preempted instance|Instance terminated|Unbacked instance"
    "|Instance stopped/deleted)($|: | : )"
)
# How the names of our reservations start. One of VM_ENDS begins when its nodes' VMs end.
OUR_RESERVATIONS = "slurm-gcp-"
VM_ENDS = f"{OUR_RESERVATIONS}vm-ends-"
# Slurm's own words.
RESUME_TIMEOUT = "ResumeTimeout reached"

# Why sync took a node from its jobs.
PREEMPTED = "Preempted instance: Compute Engine took the Spot VM back"
VANISHED = "Unbacked instance: the VM vanished"
STOPPED = "Instance terminated: the VM was stopped"
STOPPED_BOOTING = "Instance terminated: the VM stopped while booting"
GONE_WHILE_MARKED = "its VM is gone; the administrator's reason stays"
DOWN_AND_IDLE = "it is down, and its VM does no work"
INVALID_REGISTRATION = "it registered as invalid"
RESUME_DIED = "its resume died"
FAILED_TO_BOOT = "failed to boot"
FAULTY_GPU = f"{FAILED_TO_BOOT}: a GPU is faulty"
FAILED_GPU_CHECK = f"{FAILED_TO_BOOT}: its GPUs did not pass their check"
_LOSSES = {
    PREEMPTED: Cause.PREEMPTION,
    **dict.fromkeys((VANISHED, STOPPED, GONE_WHILE_MARKED, DOWN_AND_IDLE), Cause.VM_LOST),
    **dict.fromkeys((STOPPED_BOOTING, INVALID_REGISTRATION, FAILED_TO_BOOT), Cause.BOOT_FAILURE),
    RESUME_DIED: Cause.RESUME_DIED,
}

# Parts of why a nodeset is closed.
BOOT_FAILURES = "boot failures"
WINDOW = "future reservation"

# Parts of a job's comment.
CLOSED_NOTICE = "closed nodeset "
EARLIER = ". Earlier: "
LOST_A_NODE = "it lost a node: "
QUEUED = "queued for flex-start capacity"
OUTLASTS_VM = "warning: a VM of this job ends"
NEVER_FITS = "It can never fit"
TRYING_UNTIL = "Trying until"
TRIED_AGAIN = "It is tried again"
STARTS_AS_SOON = "It starts as soon as"
ENDS = "The job cannot be requeued, so it ends"

_LEAD_IN = re.compile(rf"(?:{OUR_MARK}|{LAUNCH_ERROR}|nodeset \S+: |{LOST_A_NODE})?")
_WHAT_NEXT = re.compile(
    rf" (?:{TRIED_AGAIN}|{STARTS_AS_SOON}|{ENDS}|{TRYING_UNTIL})[^.]*\.$"
    r"|; launches wait for [^`]*`[^`]*`"
)
_STOP = re.compile(rf"{CLOSED}(.*); launches wait for [^`]*`slurm-gcp reopen(?: (\S+))?`")
_OURS, _SAVED = "slurm-gcp", "slurm-gcp-saved"
_TO_BRACKETS = str.maketrans("()", "[]")
_LONGEST_COMMENT = 900
# What happens next follows a failure's message, and matters more than the end of a long one.
_LONGEST_MESSAGE = 700


class Stated(NamedTuple):
    """What a text of ours gives as the cause."""

    cause: Cause
    message: str
    never_fits: bool = False


class Saved(NamedTuple):
    """What we changed on a job, and the values to put back. Empty fields are left out."""

    # A checksum of the ExcNodeList that we set, and the list that the job had before.
    checksum: str = ""
    exclude: str = ""
    # Its priority, which Slurm sets to 0 if our list leaves the job too few nodes.
    priority: int = 0
    # The start time that we set.
    start: int = 0
    # How many nodes Slurm gave it when it was last refused.
    nodes: int = 0
    # 1 while a job that had Requeue=0 has Requeue=1.
    no_requeue: int = 0
    # The time limit, in minutes, that we gave a job which had none.
    lent_limit: int = 0


def failure(cause: Cause, message: str) -> str:
    return f"{cause}: {message[:_LONGEST_MESSAGE]}"


def failure_reason(cause: Cause, message: str) -> str:
    """Return the reason for a node whose launch failed."""
    our_own_refusal = cause.kind in ("limit", "closed")
    return (OUR_MARK if our_own_refusal else LAUNCH_ERROR) + failure(cause, message)


def failure_notice(nodeset: str | None, cause: Cause, message: str, then: str) -> str:
    """Return the comment for a job whose launch failed. `then` says what happens next."""
    return f"{f'nodeset {nodeset}: ' if nodeset else ''}{failure(cause, message)} {then}."


def stop_reason(failures: int, vms: int, cause: str) -> str:
    return f"{failures} {BOOT_FAILURES} among {vms} new VMs ({one_line(cause, 150)})"


def stop_explanation(reason: str, nodeset: str | None, *, has_trials: bool) -> str:
    trial = "a trial VM to boot, or for " if has_trials else ""
    return (
        f"{reason}; launches wait for {trial}`slurm-gcp reopen{f' {nodeset}' if nodeset else ''}`"
    )


def read_stop(node_reason: str) -> tuple[Cause, str, str | None] | None:
    """Return the cause, reason and nodeset of the pause or stop for which a node is drained.

    >>> read_stop(CLOSED + stop_explanation("paused: new image", "gpu", has_trials=False))[1:]
    ('paused: new image', 'gpu')
    """
    parts = _STOP.fullmatch(node_reason)
    return (_cause_of_closing(parts[1]), parts[1], parts[2]) if parts else None


def is_our_reason(reason: str) -> bool:
    return bool(_OUR_REASON.match(reason))


def marked_as_ours(reason: str) -> str:
    return reason if is_our_reason(reason) else OUR_MARK + reason


def cause_of_loss(words: str) -> Cause | None:
    return next((cause for start, cause in _LOSSES.items() if words.startswith(start)), None)


def read(text: str) -> Stated | None:
    """Read a job's comment or a node's reason.

    >>> read("nodeset n: quota: no quota for 2 VMs. It is tried again at 2030-01-01T10:00:00.")[:2]
    (<Cause.QUOTA: 'quota'>, 'no quota for 2 VMs.')
    """
    if text.startswith(CLOSED):
        closed_reason = text.removeprefix(CLOSED)
        return Stated(_cause_of_closing(closed_reason), without_what_next(closed_reason))
    words = _LEAD_IN.sub("", text, count=1)
    word, _, message = words.partition(": ")
    if word in CAUSES:
        return Stated(CAUSES[word], without_what_next(message), NEVER_FITS in message)
    cause = cause_of_loss(words) or (Cause.BOOT_FAILURE if RESUME_TIMEOUT in words else None)
    return Stated(cause, words) if cause else None


def waits_for(text: str) -> str | None:
    """Name the limit or quota whose room a job was told to wait for, without the numbers.

    >>> waits_for("limit: over limits.max_nodes by 1: ... It starts as soon as there is room.")
    'limit limits.max_nodes'
    """
    stated = read(text) if STARTS_AS_SOON in text else None
    if stated is None:
        return None
    if stated.cause is Cause.BUDGET:
        return stated.message.partition(" has ")[0]
    limit = re.search(r"over (limits\..+?) by ", stated.message)
    return " ".join(
        filter(None, (stated.cause, limit and limit[1], NEVER_FITS * stated.never_fits))
    )


def without_what_next(message: str) -> str:
    return _WHAT_NEXT.sub("", message)


def _cause_of_closing(closed_reason: str) -> Cause:
    if closed_reason.startswith(WINDOW):
        return Cause.WINDOW
    stopped = closed_reason.lstrip(digits).startswith(f" {BOOT_FAILURES}")
    return Cause.STOPPED if stopped else Cause.PAUSE


def trial_job_name(entry: int, invocation: str) -> str:
    return f"slurm-gcp-doctor-{entry}-{invocation}"


def trial_entry(job_name: str) -> int | None:
    """Return the fallback entry that a job of `doctor --launch` is to try; 0 for none.

    >>> trial_entry(trial_job_name(2, "9f")), trial_entry("wrap")
    (2, None)
    """
    found = re.fullmatch(r"slurm-gcp-doctor-([0-9]{1,4})-[0-9a-f]+", job_name)
    return int(found[1]) if found else None


def tried_again_at(moment: float, *, elsewhere_now: bool) -> str:
    others = "on other nodes now, and here " if elsewhere_now else ""
    return f"{TRIED_AGAIN} {others}at {clock_time(moment)}"


def names_moment(comment: str, moment: float) -> bool:
    """Whether a comment ends with this moment, and so speaks of the wait that ends then."""
    try:
        written = time.strptime(comment[-20:], "%Y-%m-%dT%H:%M:%S.")
    except ValueError:
        return False
    # The reader may be in another time zone than the controller, and those differ by quarter hours.
    apart = (moment - time.mktime(written)) % 900
    return min(apart, 900 - apart) <= 3


def our_text(comment: str) -> str:
    """Return what we have told the job. The site may be using the rest of the comment."""
    return part(comment, _OURS) or ""


def with_our_text(comment: str, text: str) -> str:
    """Replace our text, or with no text remove it.

    >>> with_our_text("ticket 7 [slurm-gcp: old]", "no stock for n[0-1]")
    'ticket 7 [slurm-gcp: no stock for n(0-1)]'
    >>> with_our_text("ticket 7 [slurm-gcp: old]", "")
    'ticket 7'
    """
    return with_part(comment, _OURS, one_line(text, _LONGEST_COMMENT))


def saved(comment: str) -> Saved | None:
    found = part(comment, _SAVED)
    if found is None:
        return None
    terms = dict(term.partition("=")[::2] for term in found.translate(_TO_BRACKETS).split())
    words = (terms.get(name, "") for name in Saved._fields[2:])
    numbers = (int(word) if word.isdecimal() and len(word) < 20 else 0 for word in words)
    return Saved(terms.get("checksum", ""), terms.get("exclude", ""), *numbers)


def with_saved(comment: str, values: Saved) -> str:
    """Replace the saved values, or with none remove them.

    >>> with_saved("ticket 7", Saved("1f2e", "n[0-1]"))
    'ticket 7 [slurm-gcp-saved: checksum=1f2e exclude=n(0-1)]'
    >>> saved(_).exclude, with_saved(_, Saved())
    ('n[0-1]', 'ticket 7')
    """
    terms = " ".join(f"{name}={value}" for name, value in values._asdict().items() if value)
    return with_part(comment, _SAVED, terms)
