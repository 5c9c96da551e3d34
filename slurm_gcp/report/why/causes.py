"""Causes, as the history records them, or as Slurm keeps them in text. Pure."""

import re
from collections.abc import Iterable, Sequence

from more_itertools import unique_everseen

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import LAUNCH_ERROR, NEVER_FITS, OUR_MARK, RESUME_TIMEOUT, Node
from slurm_gcp.model.history import Event
from slurm_gcp.nodes import pauses
from slurm_gcp.report.why.verdict import WORDS, Explanation
from slurm_gcp.sync.rules import RULES

_LEAD_IN = re.compile(rf"(?:{OUR_MARK}|{LAUNCH_ERROR}|nodeset \S+: |{slurm_texts.LOST_A_NODE})?")
_WHAT_NEXT = re.compile(
    f" (?:{slurm_texts.TRIED_AGAIN}|{slurm_texts.STARTS_AS_SOON}|{slurm_texts.ENDS}"
    f"|{slurm_texts.TRYING_UNTIL})"
    r"[^.]*\.$|; launches wait for `[^`]*`"
)
_ZONE = re.compile(r"\b[a-z]{2,20}-[a-z]{2,20}\d{1,3}-[a-z]\b")


def from_event(event: Event) -> Explanation | None:
    cause, never_fits = event.detail.get("cause"), event.detail.get("never_fits", False)
    # After a failed attempt comes another, or else a release that sums them up.
    if cause not in WORDS or event.kind == "attempt_failed":
        return None
    return Explanation(cause, _gist(event.detail.get("reason", event.message)), never_fits)


def from_text(text: str) -> Explanation | None:
    """Read a job's comment or a node's reason. A failed launch gives its cause first.

    >>> from_text("nodeset n: quota: no quota for 2 VMs. It is tried again at 2030-01-01T10:00:00.")
    Explanation(cause='quota', detail='no quota for 2 VMs.', never_fits=False)
    """
    if text.startswith(pauses.CLOSED):
        closed_reason = text.removeprefix(pauses.CLOSED)
        return Explanation(pauses.cause_of(closed_reason), _gist(closed_reason))
    words = _LEAD_IN.sub("", text, count=1)
    cause, _, message = words.partition(": ")
    if cause in WORDS:
        return Explanation(cause, _gist(message), NEVER_FITS in message)
    for rule in RULES:
        if rule.cause and words.startswith(rule.reason):
            return Explanation(rule.cause, words)
    if cause == slurm_texts.FAILED_TO_BOOT or RESUME_TIMEOUT in words:
        return Explanation("boot_failure", words)
    return None


def from_node(node: Node) -> Explanation | None:
    """Say why a node is down or drained. At any other time its reason may be stale."""
    if node.marked_by_administrator:
        return Explanation("drain", node.reason)
    if node.invalid:
        return Explanation("boot_failure", f"it registered as invalid: {node.reason}")
    if node.drained and node.reason == pauses.HELD:
        return Explanation("hold", "")
    if node.out_of_service:
        return from_text(node.reason) or Explanation(
            "node_down", node.reason.removeprefix(OUR_MARK)
        )
    return None


def latest(events: Sequence[Event]) -> Explanation | None:
    return next(filter(None, map(from_event, reversed(events))), None)


def unresolved(events: Sequence[Event]) -> Explanation | None:
    """Return the last trouble, unless VMs have been had since."""
    for event in reversed(events):
        # Sync notes a resume's death after it has started the next, which may have succeeded.
        if event.kind != "resume_died" and (trouble := from_event(event)):
            return trouble
        if event.kind in ("created", "queued"):
            break
    return None


def agreed(troubles: Iterable[Explanation | None]) -> Explanation | None:
    """Return one of several undated accounts, if they all name the same cause."""
    by_cause = {each.cause: each for each in troubles if each}
    return next(iter(by_cause.values())) if len(by_cause) == 1 else None


def without_zones(message: str) -> str:
    """Return what stays the same when the cloud says one thing of several zones."""
    return _ZONE.sub("", message)


def _gist(message: str) -> str:
    """Leave out what happens next, which the verdict says, and what is said twice."""
    accounts = _WHAT_NEXT.sub("", message).split(" Also, ")
    return " Also, ".join(unique_everseen(accounts, without_zones))
