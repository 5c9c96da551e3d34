"""Causes, read from the words that a failure leaves in Slurm or in the history. Pure."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from more_itertools import unique_everseen

from slurm_gcp.fleet import closures
from slurm_gcp.model.cluster import (
    LAUNCH_ERROR,
    OUR_MARK,
    PREEMPTED,
    RESUME_TIMEOUT,
    STOPPED,
    VANISHED,
    Node,
)
from slurm_gcp.model.history import Event


class Trouble(NamedTuple):
    cause: str
    # In the words of whoever saw it.
    detail: str

    @property
    def never_fits(self) -> bool:
        """Whether a quota or limit would refuse the job even with nothing else in use."""
        return self.cause in _TOO_SMALL and "It can never fit" in self.detail

    @property
    def clause(self) -> str:
        return (_TOO_SMALL if self.never_fits else _WORDS)[self.cause][0]

    @property
    def advice(self) -> str:
        return (_TOO_SMALL if self.never_fits else _WORDS)[self.cause][1]


class Verdict(NamedTuple):
    cause: str
    sentence: str
    detail: str = ""
    next: str = ""
    # When what comes next is due, if that is known.
    due: float | None = None
    advice: str = ""
    # Trouble that is over, but that cost time.
    earlier: Trouble | None = None


_REOPEN = "then run `slurm-gcp reopen`"
# By cause: what completes "because ...", and what to do.
_WORDS = {
    "stockout": (
        "Compute Engine had no capacity",
        "Nothing, if it can wait. An administrator can allow more zones or add a `fallback`.",
    ),
    "quota": (
        "the project ran out of quota",
        "Wait for other VMs to end, ask for fewer nodes, or have the quota raised.",
    ),
    "limit": (
        "it would go over one of this cluster's limits",
        "Wait for other VMs to end, ask for fewer nodes, or have an administrator raise the limit.",
    ),
    "invalid": (
        "the request for VMs is invalid",
        f"An administrator must fix what the message names (see `slurm-gcp doctor`), {_REOPEN}.",
    ),
    "permission": (
        "the cluster lacks a permission or credentials in Google Cloud",
        f"An administrator must grant it (`slurm-gcp doctor` checks them all), {_REOPEN}.",
    ),
    "transient": (
        "the launch met a passing error",
        "Nothing, unless it repeats. Then an administrator should read resume.log.",
    ),
    "conflict": (
        "another VM has the node's name",
        f"An administrator must delete or rename that VM, {_REOPEN}.",
    ),
    "cooldown": (
        "a launch failed in the nodeset a moment ago",
        "An administrator can see the cause with `slurm-gcp status`.",
    ),
    "pause": (
        "an administrator has paused launches",
        "An administrator ends the pause with `slurm-gcp reopen`.",
    ),
    "stopped": (
        "too many VMs in a row failed to boot",
        f"An administrator must read a saved console, fix the image or startup script, {_REOPEN}.",
    ),
    "window": ("the nodeset is outside its reserved window", "Wait, or use another partition."),
    "boot_failure": (
        "a VM failed to boot",
        "An administrator should read the saved console, and check the image and startup script.",
    ),
    "preemption": (
        "a Spot VM was preempted",
        "Nothing. Work that cannot bear a restart needs a nodeset without Spot VMs.",
    ),
    "vm_lost": (
        "a VM was stopped or deleted while in use",
        "An administrator can find who or what ended it in the project's audit log.",
    ),
    "resume_died": (
        "the resume that should create the VMs died",
        "If it repeats, an administrator should read resume.log and run `slurm-gcp doctor`.",
    ),
    "drain": (
        "an administrator has taken it out of service",
        "An administrator puts it back with `scontrol update nodename=NODE state=RESUME`.",
    ),
    "hold": ("a VM is held for debugging", "An administrator ends that with `slurm-gcp release`."),
    "node_down": (
        "Slurm has marked a node down",
        "Nothing, if it is a cloud node: sync replaces its VM.",
    ),
}
# In place of the above, where waiting for other VMs to end would make no room.
_TOO_SMALL = {
    "stockout": (
        "Compute Engine had no capacity for one choice, and a quota is too small for another",
        "Have that quota raised, or ask for fewer nodes. Otherwise it must wait for capacity.",
    ),
    "quota": (
        "the project's quota is too small for the job",
        "Have that quota raised, or ask for fewer nodes. It is too small even with no other VM.",
    ),
    "limit": (
        "the job is larger than one of this cluster's limits",
        "Ask for fewer nodes, or have an administrator raise the limit.",
    ),
}
# These strike one VM. The others would strike the next launch too.
ACCIDENTS = ("boot_failure", "preemption", "vm_lost", "resume_died")

_LEAD_IN = re.compile(
    rf"(?:{closures.CLOSED}|{OUR_MARK}|{LAUNCH_ERROR}|(?:closed )?nodeset \S+: |it lost a node: )*"
)
_WHAT_NEXT = re.compile(
    r" (?:It is tried again|It starts as soon as|The job cannot be requeued|Trying until)"
    r"[^.]*\.$|; launches wait for `[^`]*`"
)
# The first match wins. Most look only at the start, which is ours and not the cloud's.
_SIGNS = (
    (r"no capacity for |flex-start", "stockout"),
    (r"no quota for ", "quota"),
    (r"over limits\.", "limit"),
    (r"paused\b", "pause"),
    (r"\d+ boot failures in a row", "stopped"),
    (r"future reservation \S+ (opens|ended|is )", "window"),
    (PREEMPTED, "preemption"),
    (rf"{STOPPED}: the VM stopped while booting|it registered as invalid", "boot_failure"),
    (rf"failed to boot|.*{RESUME_TIMEOUT}", "boot_failure"),
    (rf"{STOPPED}|{VANISHED}|its VM is gone|it is down, and its VM", "vm_lost"),
    (r"its resume died", "resume_died"),
    (r"the leftover VM |VM \S+ (already exists|is held)", "conflict"),
    (r".*(?i:\bpermissions?\b|credentials|authentication scopes)", "permission"),
    (r".*It is tried again in about two minutes", "transient"),
)
_ZONE = re.compile(r"\b[a-z]{2,20}-[a-z]{2,20}\d{1,3}-[a-z]\b")
_ENDS_A_LIFE = ("take_down", "fail_boot", "end_jobs", "release", "relaunch")


def because(start: str, trouble: Trouble, then: str) -> Verdict:
    sentence = f"{start} because {trouble.clause}."
    return Verdict(trouble.cause, sentence, trouble.detail, then, advice=trouble.advice)


def from_text(text: str, otherwise: str = "invalid") -> Trouble:
    """Read a job's comment, a node's reason or a rule's.

    >>> from_text("nodeset n: no quota for 2 VMs. It is tried again at 2030-01-01T10:00:00.")
    Trouble(cause='quota', detail='no quota for 2 VMs.')
    """
    words = _LEAD_IN.sub("", text, count=1)
    cause = next((cause for sign, cause in _SIGNS if re.match(sign, words)), otherwise)
    accounts = _WHAT_NEXT.sub("", words).split(" Also, ")
    return Trouble(cause, " Also, ".join(unique_everseen(accounts, without_zones)))


def without_zones(message: str) -> str:
    """Return what stays the same when the cloud says one thing of several zones."""
    return _ZONE.sub("", message)


def from_comment(comment: str) -> Trouble | None:
    """Return the failure that a job was told of. Notices of what still stands are not that."""
    notice = comment.startswith(("closed nodeset", "queued for"))
    return from_text(comment) if comment and not notice else None


def from_node(node: Node) -> Trouble | None:
    """Say why a node is down or drained. At any other time its reason may be stale."""
    if node.marked_by_administrator:
        return Trouble("drain", node.reason)
    if node.invalid:
        return Trouble("boot_failure", f"it registered as invalid: {node.reason}")
    if node.drained and node.reason == closures.HELD:
        return Trouble("hold", "")
    if node.down or node.drained:
        launch = node.reason.startswith(LAUNCH_ERROR)
        return from_text(node.reason, "invalid" if launch else "node_down")
    return None


def from_event(event: Event) -> Trouble | None:
    if event.kind == "released":
        kind, read = event.detail.get("cause"), from_text(event.message, "")
        if kind in ("invalid", "closed"):
            return read._replace(
                cause=read.cause or ("invalid" if kind == "invalid" else "transient")
            )
        return read._replace(cause=kind if kind in _WORDS else "transient")
    if event.kind == "boot_failed":
        return Trouble("boot_failure", event.message)
    if event.kind == "resume_died":
        return Trouble("resume_died", event.message)
    if event.kind in _ENDS_A_LIFE:
        return from_text(event.message.partition(": ")[2], "vm_lost")
    return None


def latest(events: Sequence[Event]) -> Trouble | None:
    return next(filter(None, map(from_event, reversed(events))), None)


def unresolved(events: Sequence[Event]) -> Trouble | None:
    """Return the last trouble, unless VMs have been had since."""
    for event in reversed(events):
        # Sync notes a resume's death after it has started the next, which may have succeeded.
        if event.kind != "resume_died" and (trouble := from_event(event)):
            return trouble
        if event.kind in ("created", "queued"):
            break
    return None


def agreed(troubles: Iterable[Trouble]) -> Trouble | None:
    """Return one of several undated accounts, if they all name the same cause."""
    by_cause = {each.cause: each for each in troubles}
    return next(iter(by_cause.values())) if len(by_cause) == 1 else None
