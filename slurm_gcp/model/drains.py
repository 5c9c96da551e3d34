"""Who took a node out of service. Only its reason can tell: a reconfigure rewrites the user."""

import re
from enum import Enum
from functools import lru_cache

from slurm_gcp.model.slurm_texts import RESUME_TIMEOUT, is_our_reason

# Slurm sets a node down with these when it has not heard from it as it should.
SILENCE = frozenset({RESUME_TIMEOUT, "Not responding", "Node unexpectedly rebooted"})
_SHORTFALL = (
    r"Low (RealMemory|CPUs|TmpDisk|socket\*core\*thread count)( \(reported:[^()]*\))?"
    r"|gres/\S+ count (reported lower than configured|too low) \(\d+ < \d+\)"
)
# It drains a node with these when something on it fails.
_FAULT = re.compile(
    "Prolog error|Epilog error|Prolog/Epilog failure|Job env setup error|Duplicate jobid"
    r"|SlurmdSpoolDir is full|batch job complete failure|Kill task failed( \(.*\))?"
    f"|({_SHORTFALL})(, ({_SHORTFALL}))*"
)
# Slurm has many more words for a bad registration. Beside its flag, their start is enough.
_BAD_REGISTRATION = re.compile("$|Low |gres/|Invalid |Bad core|CoreSpec|Reported ")
# From 23.11, Slurm adds its own reason to the one that is there.
_APPENDED = " : "


class Author(Enum):
    US = "slurm-gcp"
    SLURM = "slurm"
    HEALTH_CHECK = "health_check"
    PERSON = "person"


@lru_cache(maxsize=1024)
def author_of(reason: str, *, drained: bool, invalid: bool, of_health_check: bool) -> Author:
    """Say who set a node down or drained it. In doubt it was a person, whose mark stays."""
    if is_our_reason(reason):
        return Author.US
    faults = [part for part in reason.split(_APPENDED) if part not in SILENCE]
    # Silence never drains a node, so somebody else would have added the drain.
    by_slurm = all(map(_FAULT.fullmatch, faults)) if faults else invalid or not drained
    if by_slurm or (invalid and _BAD_REGISTRATION.match(reason)):
        return Author.SLURM
    return Author.HEALTH_CHECK if of_health_check else Author.PERSON


def slurms_finding(reason: str) -> str | None:
    """Return what Slurm found wrong on a node, if that is what the reason says."""
    first = reason.partition(_APPENDED)[0]
    return first if _FAULT.fullmatch(first) else None
