"""Causes, as the history records them, or as Slurm keeps them in text. Pure."""

import re
from collections.abc import Iterable, Sequence

from more_itertools import unique_everseen

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import CAUSES, Cause
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.history import Event
from slurm_gcp.model.slurm_texts import OUR_MARK
from slurm_gcp.report.why.verdict import Explanation

_ZONE = re.compile(r"\b[a-z]{2,20}-[a-z]{2,20}\d{1,3}-[a-z]\b")


def from_event(event: Event) -> Explanation | None:
    cause, never_fits = event.detail.get("cause"), event.detail.get("never_fits", False)
    # After a failed attempt comes another, or else a release that sums them up.
    if cause not in CAUSES or event.kind == "attempt_failed":
        return None
    return Explanation(CAUSES[cause], _gist(event.detail.get("reason", event.message)), never_fits)


def from_text(text: str) -> Explanation | None:
    """Explain a job's comment or a node's reason."""
    stated = slurm_texts.read(text)
    return stated and Explanation(stated.cause, _gist(stated.message), stated.never_fits)


def from_node(node: Node) -> Explanation | None:
    """Say why a node is down or drained. At any other time its reason may be stale."""
    if node.marked_by_administrator:
        return Explanation(Cause.DRAIN, node.reason)
    if node.invalid:
        return Explanation(Cause.BOOT_FAILURE, f"{slurm_texts.INVALID_REGISTRATION}: {node.reason}")
    if node.drained and node.reason == slurm_texts.HELD:
        return Explanation(Cause.HOLD, "")
    if node.drained and node.reason.startswith(slurm_texts.REPLACING):
        return Explanation(Cause.REPLACEMENT, node.reason.removeprefix(OUR_MARK))
    if node.out_of_service:
        return from_text(node.reason) or Explanation(
            Cause.NODE_DOWN, node.reason.removeprefix(OUR_MARK)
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
    by_cause = {explanation.cause: explanation for explanation in troubles if explanation}
    return next(iter(by_cause.values())) if len(by_cause) == 1 else None


def without_zones(message: str) -> str:
    """Return what stays the same when the cloud says one thing of several zones."""
    return _ZONE.sub("", message)


def _gist(message: str) -> str:
    """Leave out what happens next, which the verdict says, and what is said twice."""
    accounts = slurm_texts.without_what_next(message).split(" Also, ")
    return " Also, ".join(unique_everseen(accounts, without_zones))
