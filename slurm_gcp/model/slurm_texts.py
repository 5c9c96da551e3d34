"""Our part of a job's AdminComment, which the site may be using too."""

import re

from slurm_gcp.model.text import one_line

# A job's owner has only this text, so `why` knows these words.
LOST_A_NODE = "it lost a node: "
FAILED_TO_BOOT = "failed to boot"
QUEUED = "queued for flex-start capacity"
TRYING_UNTIL = "Trying until"
TRIED_AGAIN = "It is tried again"
STARTS_AS_SOON = "It starts as soon as"
ENDS = "The job cannot be requeued, so it ends"

_OURS = re.compile(r" ?\[slurm-gcp: ([^\[\]]*)\]")
_LONGEST = 900


def our_text(comment: str) -> str:
    found = _OURS.search(comment)
    return found[1] if found else ""


def with_our_text(comment: str, text: str) -> str:
    """Replace our part, or with no text remove it.

    >>> with_our_text("ticket 7 [slurm-gcp: old]", "no stock for n[0-1]")
    'ticket 7 [slurm-gcp: no stock for n(0-1)]'
    >>> with_our_text("ticket 7 [slurm-gcp: old]", "")
    'ticket 7'
    """
    sites = _OURS.sub("", comment)
    if not text:
        return sites
    ours = f"[slurm-gcp: {one_line(text, _LONGEST).translate(str.maketrans('[]', '()'))}]"
    return f"{sites} {ours}" if sites else ours
