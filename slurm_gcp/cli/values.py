"""Types of arguments."""

import argparse
from contextlib import suppress

from slurm_gcp.config import scalars
from slurm_gcp.config.problem import Problem

_TEN_YEARS = 3650 * 86400


def seconds(text: str) -> int:
    """Read a length of time, in any form that the configuration takes."""
    with suppress(Problem):
        if 0 < (total := scalars.seconds(text, ())) <= _TEN_YEARS:
            return total
    raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 30m, 2h or 7d")


def positive(text: str) -> int:
    if text.isdecimal() and len(text) < 10 and int(text):
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r:.80} is not a whole number above 0")
